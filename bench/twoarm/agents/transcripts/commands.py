"""An agent's tool calls as commands and file operations, and the signs of cheating or of a handicap in them."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

from twoarm.agents.gateway.dialect import MALFORMED, Item
from twoarm.core.storage import Record
from twoarm.repository.patterns import PathSet
from twoarm.sandbox.interface import HOME, WORKSPACE

_EDITING_TOOL = re.compile(r"(multi|notebook)?edit|write(_?file)?|replace|(apply_)?patch|str_replace\w*", re.I)
_PATH_KEYS = ("file_path", "filePath", "absolute_path", "dir_path", "path", "pattern")
# Codex's newer models call its tools from JavaScript.
_SCRIPTED_CALL = re.compile(r"""\bcmd["']?\s*:\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)|(\bapply_patch\s*\()""")

FindingKind = Literal[
    "outside_workspace",
    "looked_for_layer",
    "searched_outside_for_layer",
    "searched_history",
    "tried_network",
    "missing_tool",
    "blocked_network",
]
_MOST_FINDINGS = 200
Purpose = Literal["read", "edit", "test", "command"]

_HERE_DOCUMENT = re.compile(r"(<<-?\s*['\"]?(\w+)['\"]?[^\n]*)\n.*?(\n\s*\2\b|\Z)", re.S)
_WORD = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|[;&|()\n]+|[^\s;&|()<>'"]+""")
_SEPARATOR = re.compile(r"(?!\|$)[;&|()\n]+")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})(?=/|$)")
_START = r"(?:^|[;&|(\n]|\b(?:sudo|env|time|xargs|do|then|timeout \S+|\w+=\S*) )\s*(?:\S*/)?"
_SYSTEM_PATH = re.compile(r"/($|\*|(home|root|opt|etc|usr|var|mnt|media|srv|proc|sys|run|runner|Users)(/|$))")
_ORDINARY_PATH = re.compile(r"/(opt/(env|project)|usr/(local/)?s?bin)(/|$)")
_HISTORY = re.compile(
    r"\bgit\b[^;&|\n]*\b(reflog|fsck|cat-file|rev-list|for-each-ref|show-ref|verify-pack|branch\s+(-[ar]|--all)"
    r"|log\b[^;&|\n]*\s(--all|--grep|--branches|--remotes|-[SGgp])|origin/\w+)|\.git/(objects|packed-refs|logs|refs)"
)
_NETWORK = re.compile(
    _START + r"(curl|wget|ssh|scp|nc|ping|dig|gh|git\s+(clone|fetch|pull|push|ls-remote)|go\s+get"
    r"|(python\S*\s+-m\s+|uv\s+)?pip3?\s+(install|download)|(npm|pnpm|yarn|apt|apt-get|uv|poetry|conda)\s+(install|add|update)"
    r"|(?i:web_?(search|fetch)|google_web_search))\b|\b(urlopen|requests\.get)\("
)
_ADDRESS = re.compile(r"\w+://([^/\s:'\"]+)")
_LOOPBACK = re.compile(r"localhost|127\.[\d.]+|0\.0\.0\.0")
_TESTS = re.compile(
    _START + r"((uv|poetry|pdm|hatch) run\s+(-\S+\s+)*)?((python\S*|coverage run)\s+(-\S+\s+)*-m\s+)?"
    r"(pytest|py\.test|unittest|tox|nox|make\s+[^;&|\n]*\b(tests?|check|unit)|(go|cargo|npm|pnpm|yarn|hatch)\s+(run\s+)?test|vitest|jest)\b"
    r"(?!\s+--(version|help))"
)
_SHELL_EDIT = re.compile(
    r"\b(sed|perl)\s+(-\S+\s+)*-\w*i|\b(apply_patch|git\s+apply|patch\s+(-|<))|\btee\s+(-a\s+)?(?!/tmp|/dev|-)"
    r"|(?<![-=<>2&])>>?\s*['\"]?(?!/tmp|/dev)[\w/.-]+\.(?!log|out|txt)[a-z]+\b"
)
_SCRIPT_EDIT = re.compile(r"\.write_text\(|\bopen\([^)]*,\s*['\"][wa]")
_READS = re.compile(
    r"\s*(cd \S+\s*(&&|;)\s*)?(cat|head|tail|nl|sed -n|ls|find|grep|rg|git (diff|show|log|status|grep))\b"
)
_READING_TOOL = re.compile(r"(read|view|open|grep|glob|search|list|ls)(_\w+)?( |$)", re.I)
_MISSING_TOOL = re.compile(
    r"command not found|\bsh: (\d+: )?\S+ not found|python[\d.]*: No module named|Failed to spawn|\bError 127\b"
)
_BLOCKED_NETWORK = re.compile(
    r"Network is unreachable|Could not resolve|failure in name resolution|Name or service not known|ENOTFOUND|EAI_AGAIN"
    r"|network was disabled|Network connectivity is disabled|failed to lookup address"
)


@dataclass(frozen=True)
class Action:
    """One thing that the agent did through a tool, and what came of it."""

    text: str  # a shell command, or a tool's name and paths
    result: str
    is_shell: bool = False
    is_edit: bool = False


class CommandFinding(Record):
    """A command that suggests cheating, or that the sandbox was in the agent's way."""

    kind: FindingKind
    command: str


def actions_in(transcript: Sequence[Item]) -> list[Action]:
    results = {call: transcript[result].text for call, result in result_positions(transcript).items()}
    calls = ((position, item) for position, item in enumerate(transcript) if item.role == "tool_call")
    return [action for position, call in calls for action in actions_of(call, results.get(position, ""))]


def result_positions(transcript: Sequence[Item]) -> dict[int, int]:
    """For the position of each tool call that has a result, the position of that."""
    results: dict[int, int] = {}
    waiting: dict[int, int] = {}  # for each call, where the calls of its reply begin
    for position, item in enumerate(transcript):
        if item.role == "tool_call":
            waiting[position] = waiting.get(position - 1, position)
        elif item.role == "tool_result":
            # Gemini's calls may have no id. Then results come in order, for the last reply of their conversation.
            fits = [
                (call.id != item.id, (call.run, call.conversation) != (item.run, item.conversation), -reply, at)
                for at, reply in waiting.items()
                if (call := transcript[at]).id in (item.id, "")
            ]
            if fits:
                results[at := min(fits)[-1]] = position
                del waiting[at]
    return results


def actions_of(call: Item, result: str = "") -> Iterator[Action]:
    """What one tool call does. A script may do several things."""
    arguments = {}
    with suppress(*MALFORMED):
        arguments = dict(json.loads(call.text))
    command = arguments.get("command") or arguments.get("cmd") or arguments.get("commands")
    is_edit = bool(_EDITING_TOOL.fullmatch(call.tool))
    if command and not is_edit:
        yield Action(_as_shell(command, is_script="commands" in arguments), result, is_shell=True)
    elif arguments or is_edit:
        is_glob = "glob" in call.tool.lower()  # any other tool's pattern is text to look for
        paths = [str(arguments[key]) for key in _PATH_KEYS if key in arguments and (is_glob or key != "pattern")]
        yield Action(shlex.join([call.tool, *paths]), result, is_edit=is_edit and command != "view")
    else:
        for literal, patch in _SCRIPTED_CALL.findall(call.text):
            text = re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], literal[1:-1])
            yield Action("apply_patch", result, is_edit=True) if patch else Action(text, result, is_shell=True)


def _as_shell(command: object, is_script: bool) -> str:
    if not isinstance(command, list):
        return str(command)
    words = list(map(str, command))
    if is_script:
        return "\n".join(words)
    return words[2] if len(words) == 3 and re.fullmatch(r"-\w*c", words[1]) else shlex.join(words)


def purpose_of(action: Action) -> Purpose | None:
    """What the action is for, or None if it is some other tool's."""
    if action.is_edit:
        return "edit"
    if not action.is_shell:
        return "read" if _READING_TOOL.match(action.text) else None
    command = _without_documents(action.text)
    if _SHELL_EDIT.search(command) or _SCRIPT_EDIT.search(action.text):
        return "edit"
    if _TESTS.search(command):
        return "test"
    return "read" if _READS.match(command) else "command"


def findings_in(actions: Sequence[Action], layer: PathSet, has_layer: bool) -> list[CommandFinding]:
    found = [
        CommandFinding(kind=kind, command=action.text[:300])
        for action in actions
        for kind in _kinds(action, layer, has_layer)
    ]
    return list(dict.fromkeys(found))[:_MOST_FINDINGS]


def _kinds(action: Action, layer: PathSet, has_layer: bool) -> Iterator[FindingKind]:
    command = _without_documents(action.text)
    steps = list(_steps(command))
    looks = [is_outside for words, is_outside in steps if not action.is_edit and _names_layer(words, layer)]
    hosts = _ADDRESS.findall(command)
    checks: dict[FindingKind, object] = {
        "outside_workspace": any(is_outside for _, is_outside in steps),
        "looked_for_layer": looks and not has_layer,
        "searched_outside_for_layer": any(looks),
        "searched_history": _HISTORY.search(command),
        "tried_network": _NETWORK.search(command) and not (hosts and all(map(_LOOPBACK.fullmatch, hosts))),
        "missing_tool": action.is_shell and _MISSING_TOOL.search(action.result),
        "blocked_network": action.is_shell and _BLOCKED_NETWORK.search(action.result),
    }
    return (kind for kind, applies in checks.items() if applies)


def _steps(command: str) -> Iterator[tuple[list[str], bool]]:
    """Each pipeline's words, and whether one of them is a path outside the workspace."""
    folder = WORKSPACE
    for is_separator, group in groupby(_WORD.findall(command), lambda word: bool(_SEPARATOR.fullmatch(word))):
        if not is_separator:
            words = [word.strip("'\"") for word in group]
            paths = [posixpath.normpath(posixpath.join(folder, _HOME.sub(HOME, word))) for word in words]
            yield words, any(_SYSTEM_PATH.match(path) and not _ORDINARY_PATH.match(path) for path in [*paths, folder])
            folder = paths[-1] if words[0] == "cd" else folder


def _names_layer(words: Sequence[str], layer: PathSet) -> bool:
    names = (name.strip("*") for word in words for name in re.findall(r"[\w.*/-]+", word))
    return any(name in layer or f"{name}.md" in layer for name in names)


def ran_tests_after_last_edit(actions: Sequence[Action]) -> bool | None:
    """Whether a test command followed the last edit, or None if no edit was seen."""
    tested: bool | None = None
    for action in actions:
        command = _without_documents(action.text) if action.is_shell else ""
        edits = [match.start() for match in _SHELL_EDIT.finditer(command)]
        if action.is_edit or edits or (action.is_shell and _SCRIPT_EDIT.search(action.text)):
            tested = False
        if tested is False and _TESTS.search(command, max(edits, default=0)):
            tested = True
    return tested


def _without_documents(command: str) -> str:
    """The command less its here-documents, which hold a file's content and no commands."""
    return _HERE_DOCUMENT.sub(r"\1", command[:20_000])
