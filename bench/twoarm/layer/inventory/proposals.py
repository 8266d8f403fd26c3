"""Finds the rules in a layer's instructions, and proposes a check for each. It goes by patterns of words."""

import posixpath
import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import yaml

from twoarm.core.files import is_inside
from twoarm.layer.inventory.snapshot import Snapshot
from twoarm.layer.inventory.startup import all_skills
from twoarm.layer.kinds import Kind, is_prose, layer_kinds
from twoarm.layer.markdown import passages

_SENTENCE = re.compile(r"(?:`[^`]*`|[^`])+?(?:(?<!e\.g)(?<!i\.e)[.!?](?=\s|$)|$)")
_CODE = re.compile(r"`([^`]+)`")
_ORDERS = re.compile(
    r"(?:^|[,:] )\W*(?:run|add|write|update|use|include|record|note|document|format|lint|check|test|keep|verify)\b"
    r"|\b(?:always|must|should|needs?|requires?|required|make sure|ensure|before|after)\b",
    re.I,
)
_FORBIDS = re.compile(r"\b(?:never|do not|don['\u2019]t|must not|should not|avoid)\b", re.I)
_IS_FIRM = re.compile(r"(?:^|[,:] )\W*(?:always|never|do not|don['\u2019]t|avoid|keep|prefer)\b|\bmust\b", re.I)
_EXCUSES = re.compile(r"\b(?:no need|not (?:needed|required|necessary)|optional)\b", re.I)
_WANTS_TEST = re.compile(
    r"\b(?:add|write|include|with|needs?|requires?|has|have)\b(?: [\w/-]+){0,4}? tests?\b(?! (?:suite|runner|run))",
    re.I,
)
_WANTS_EDIT = re.compile(r"\b(?:update|add|record|note|document|describe|bump|entry|line)", re.I)
_WANTS_CHANGELOG = re.compile(r"change ?log|changeset|release notes?|news fragment", re.I)
_CHANGELOG = re.compile(
    r"(?:docs?/)?(?:change(?:log|s)|history|news|newsfragments|releasenotes)(?:\.\w+)?|\.changeset", re.I
)
# A rule that names a source file seldom holds for every task.
_DOCUMENT = re.compile(r"[\w./-]*\.(?:mdx?|rst|adoc)|(?:[\w-]+/)*(?:docs?|\.?(?:change|news)[\w.]*)", re.I)
_WRAPPER = re.compile(
    r"(?:(?:uv|poetry|pdm|pipenv) run|python3? -m|uvx|npx|pnpm exec|bundle exec|(?:ba)?sh|python3?) +"
)
# The part of a command that stays the same however an agent words the rest.
_COMMAND = re.compile(
    r"(?:(?:make|just|task|cargo|go|ruff|biome|golangci-lint|pre-commit|(?:npm|pnpm|yarn|bun|hatch)(?: run)?)"
    r" [a-z][\w:-]*"
    r"|pytest|unittest|tox|nox|mypy|pyright|flake8|pylint|black|isort|ruff|eslint|prettier|tsc|vitest|jest|gofmt"
    r"|staticcheck|rubocop|rspec|shellcheck)(?=\s|$)"
)
_NOT_A_RULE = re.compile(r"\b(?:install|add|sync|ci|get|dev|serve|start|watch|publish|release|deploy|clean|setup)\b")
# These judge the code and leave it as it is, so that they can also be run on the agent's change.
_JUDGES = re.compile(r"lint|check|mypy|pyright|flake8|tsc|vet|rubocop")
# A model that sees only the change cannot say how it was made.
_ABOUT_PROCESS = re.compile(r"\b(?:invok|start|push|commit|branch|review|pull request|ask|wait|skill|(?:re)?run)", re.I)
_MOST_QUESTIONS, _LONGEST_RULE = 5, 300

Settings = dict[str, str]


class Proposal(NamedTuple):
    """A check for a protocol, and where its rule is written."""

    settings: Settings
    file: str
    line: int


def proposed_checks(snapshot: Snapshot, project_folder: str) -> dict[str, Proposal]:
    """A check for each rule that it can recognise, and for each skill, by a name. Equal checks are listed once."""
    kinds, found = layer_kinds(snapshot.repository, snapshot.layer), []
    files = {snapshot.file(path) for path, kind in kinds.items() if kind is Kind.INSTRUCTIONS and is_prose(path, kind)}
    for file in sorted(filter(None, files), key=lambda path: (path.count("/"), path)):
        folders = [each for each in (posixpath.dirname(file), project_folder) if each]
        for rule, line, commands in _rules(snapshot.text(file)):
            for name, settings in _checks_for(rule, commands, snapshot, [*folders, ""]):
                found.append((name, Proposal(settings | {"rule": rule}, file, line)))
    for skill in all_skills(snapshot):
        if not skill.by_hand_only:
            found.append((f"opened {skill.name}", Proposal({"skill": skill.name}, skill.path, 1)))
    questions = [each for each in found if "ask" in each[1].settings]
    proposals: dict[str, Proposal] = {}
    seen = set()
    for name, proposal in [*(each for each in found if each not in questions), *questions[:_MOST_QUESTIONS]]:
        if (asked := next(iter(proposal.settings.items()))) not in seen:
            seen.add(asked)
            plain = "_".join(re.findall(r"[a-z0-9]+", name.lower()))[:56]
            names = (f"{plain}_{number}" if number > 1 else plain for number in count(1))
            proposals[next(each for each in names if each not in proposals)] = proposal
    return proposals


def as_yaml(proposals: dict[str, Proposal]) -> str:
    """The lines to paste into a protocol. Each `ask` is a comment, since it pays a model."""
    lines = ["checks:"]
    for name, (settings, file, line) in proposals.items():
        written = yaml.safe_dump(settings, default_flow_style=True, sort_keys=False, width=float("inf")).strip()
        lines.append(f"  {'# ' if 'ask' in settings else ''}{name}: {written}  # {file!a}, line {line}")
    return "\n".join(lines)


def _rules(text: str) -> Iterator[tuple[str, int, list[str]]]:
    """Each sentence that gives an order, its line, and its code, with that of a block or list which it introduces."""
    lead = ""  # a sentence such as "Before you commit, run:"
    for passage in passages(text):
        if passage.form == "block":
            command = passage.text.strip().removeprefix("$ ").partition(" #")[0].strip()
            yield from [(f"{lead} {command}"[:_LONGEST_RULE], passage.line, [command])] if lead and command else ()
            continue
        is_item = bool(lead) and passage.text.startswith("`")
        for sentence in map(str.strip, _SENTENCE.findall(passage.text[:2000])):
            prose = _CODE.sub("`", sentence)
            is_rule = bool(_ORDERS.search(prose) or _IS_FIRM.search(prose)) and not _EXCUSES.search(prose)
            if is_rule or is_item:
                yield (
                    (sentence if is_rule else f"{lead} {sentence}")[:_LONGEST_RULE],
                    passage.line,
                    _CODE.findall(sentence),
                )
            if not is_item:
                lead = sentence if is_rule and sentence.rstrip("*_").endswith(":") else ""


def _checks_for(rule: str, code: list[str], snapshot: Snapshot, folders: list[str]) -> Iterator[tuple[str, Settings]]:
    # In "Use `a`, never `b`", only what comes first is asked for.
    wanted = _FORBIDS.split(rule)[0]
    code = [each for each in code if each in wanted]
    checks = [check for command in code for check in _command_checks(command, snapshot)]
    if _WANTS_TEST.search(_CODE.sub("", wanted)) and not wanted.startswith("Run"):
        checks.append(("added_test", {"builtin": "added_failing_test"}))
    elif _WANTS_EDIT.search(wanted) and not checks:
        paths = _documents_meant(wanted, code, snapshot, folders)
        for path in [path for path in paths if snapshot.exists(path) and path not in snapshot.layer][:1]:
            pattern = re.sub(r"[][*?\\]", r"\\\g<0>", path) + ("" if snapshot.file(path) else "/")
            checks.append((f"changed {posixpath.splitext(path)[0]}", {"changed": f"/{pattern}"}))
    if not checks and _IS_FIRM.search(rule) and not (rule.endswith(":") or _ABOUT_PROCESS.search(rule)):
        checks.append(("follows_rule", {"ask": f"Does the change follow this rule? {rule}"}))
    yield from checks


def _documents_meant(rule: str, code: list[str], snapshot: Snapshot, folders: list[str]) -> list[str]:
    """The paths that the rule may ask an edit to, the likeliest first. It may mean them from any of `folders`."""
    names = list(filter(_DOCUMENT.fullmatch, (each.removeprefix("./").strip("/") for each in code)))
    named = [(folder, posixpath.join(folder, name)) for name in names for folder in folders]
    changelogs = []
    if _WANTS_CHANGELOG.search(rule):
        known = sorted({*snapshot.tree, *snapshot.folders}, key=lambda path: (len(path), path))
        inside = [(folder, path) for folder in folders for path in known if is_inside(path, folder)]
        changelogs = [
            path for folder, path in (*named, *inside) if _CHANGELOG.fullmatch(path.removeprefix(folder).lstrip("/"))
        ]
    return [*changelogs, *(path for _, path in named)]


def _command_checks(command: str, snapshot: Snapshot) -> Iterator[tuple[str, Settings]]:
    plain = _WRAPPER.sub("", command).strip()
    script = plain.partition(" ")[0].removeprefix("./")
    is_script = (
        "/" in plain.partition(" ")[0] and snapshot.file(script) and (plain != command or script.endswith(".sh"))
    )
    known = _COMMAND.match(plain)
    core = known[0] if known else script if is_script else ""
    if core and not _NOT_A_RULE.search(core):
        expression = re.sub(r"[^\w /:-]", r"\\\g<0>", core).replace(" run ", " (run )?")
        yield f"ran {core}", {"ran": rf"\b{expression}" if core[0].isalnum() else expression}
        is_whole = not re.search(r"[<>\[\]{}$]|\.\.\.(?<!/\.\.\.)|path/to|--fix|--write", command)
        if _JUDGES.search(plain) and is_whole and script not in snapshot.layer:
            yield f"passes {core}", {"command": command}
