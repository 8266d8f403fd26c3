"""An agent's tool calls as commands and file operations, whatever its tools are called."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from twoarm.gateway.dialect import MALFORMED, Item

_EDITING_TOOL = re.compile(r"(multi|notebook)?edit|write(_?file)?|replace|(apply_)?patch|str_replace\w*", re.I)
_PATH_KEYS = ("file_path", "filePath", "absolute_path", "dir_path", "path", "pattern")
# Codex's newer models call its tools from JavaScript.
_SCRIPTED_CALL = re.compile(r"""\bcmd["']?\s*:\s*("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|`[^`]*`)|(\bapply_patch\s*\()""")


@dataclass(frozen=True)
class Action:
    text: str  # a shell command, or a tool's name and paths
    is_shell: bool
    is_edit: bool
    result: str


def actions_in(transcript: Sequence[Item]) -> list[Action]:
    return [action for call, result in _calls_with_results(transcript) for action in _actions(call, result)]


def _calls_with_results(transcript: Sequence[Item]) -> list[tuple[Item, str]]:
    calls: list[tuple[Item, str]] = []
    waiting: list[int] = []
    for item in transcript:
        if item.role == "tool_call":
            waiting.append(len(calls))
            calls.append((item, ""))
        elif item.role == "tool_result":
            # Gemini's calls may have no id, and then results come in order.
            for index in [i for i in waiting if calls[i][0].id == item.id][:1] or [
                i for i in waiting if not calls[i][0].id
            ][:1]:
                waiting.remove(index)
                calls[index] = (calls[index][0], item.text)
    return calls


def _actions(call: Item, result: str) -> Iterator[Action]:
    arguments = {}
    with suppress(*MALFORMED):
        arguments = dict(json.loads(call.text))
    command = arguments.get("command") or arguments.get("cmd") or arguments.get("commands")
    is_edit = bool(_EDITING_TOOL.fullmatch(call.tool))
    if command and not is_edit:
        yield Action(_as_shell(command, is_script="commands" in arguments), True, False, result)
    elif arguments or is_edit:
        is_glob = "glob" in call.tool.lower()  # any other tool's pattern is text to look for
        paths = [str(arguments[key]) for key in _PATH_KEYS if key in arguments and (is_glob or key != "pattern")]
        yield Action(shlex.join([call.tool, *paths]), False, is_edit and command != "view", result)
    else:
        for literal, patch in _SCRIPTED_CALL.findall(call.text):
            text = re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], literal[1:-1])
            yield Action("apply_patch" if patch else text, not patch, bool(patch), result)


def _as_shell(command: object, is_script: bool) -> str:
    if not isinstance(command, list):
        return str(command)
    words = list(map(str, command))
    if is_script:
        return "\n".join(words)
    return words[2] if len(words) == 3 and re.fullmatch(r"-\w*c", words[1]) else shlex.join(words)
