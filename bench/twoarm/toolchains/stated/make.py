"""Follows `make`, `just` and `task` into their recipes."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from twoarm.toolchains.stated.documents import line_of, line_with, listed, read_yaml, table
from twoarm.toolchains.stated.expansion import bounded
from twoarm.toolchains.stated.launchers import count_options, operands, values_of
from twoarm.toolchains.stated.model import UNKNOWN, Source
from twoarm.toolchains.stated.shell import ASSIGNMENT, Shell

_SETTING = re.compile(r"((?:export|override) +)*([\w.-]+) *(:{0,2}|[?+!])= *(.*)")
_LITERAL = r"""(?:"[^"\\\n]*"|'[^'\n]*')"""


@dataclass
class _Rule:
    source: Source
    prerequisites: list[str] = field(default_factory=list)
    settings: list[re.Match[str]] = field(default_factory=list)
    recipe: list[tuple[int, str]] = field(default_factory=list)


def follow_make(shell: Shell, words: Sequence[str]) -> bool:
    shell.folder = shell.place("".join(values_of(words, "-C|--directory")[:1]))
    path = shell.first_file(*values_of(words, "-f|--file") or ("GNUmakefile", "makefile", "Makefile"))
    named = [word for word in operands(words[1:], "-[Cf]|--directory|--file") if not word.isdigit()]
    given = {match[1]: match[2] for match in map(ASSIGNMENT.fullmatch, named) if match}
    makefile = _Makefile(shell, given)
    makefile.read(path)
    targets = [word for word in named if "=" not in word] or [
        makefile.value(".DEFAULT_GOAL") or next(iter(makefile.rules), "")
    ]
    for target in targets:
        makefile.make(shell, target)
    return any(target in makefile.rules for target in targets)


class _Makefile:
    def __init__(self, shell: Shell, given: Mapping[str, str]) -> None:
        self._shell, self._given = shell, given
        known = {**shell.known, "CURDIR": shell.folder, "MAKE": "make"}
        self._values = {name: value.replace("$", "$$") for name, value in {**known, **given}.items()}
        self._exported = {*shell.variables, *given}
        self._read, self._made, self._open = set[str](), set[str](), set[str]()
        self.rules: dict[str, _Rule] = {}

    def read(self, path: str) -> None:
        self._read.add(path)
        rules: list[_Rule] = []
        for number, line, is_sure in self._lines(self._shell.text(path)):
            if line.startswith("\t"):
                for rule in rules:
                    rule.recipe.append((number, line))
            elif setting := _SETTING.fullmatch(line := re.sub(r"(?<!\\)#.*", "", line).strip()):
                self._set(setting, is_sure)
            elif re.match(r"[-s]?include ", line):
                for other in self.filled(line).split()[1:]:
                    if other not in self._read:
                        self.read(other)
            elif re.match(r"export\b|\.EXPORT_ALL_VARIABLES", line):
                self._exported |= {*line.split()[1:]} or {"*"}
            elif heading := re.fullmatch(r"([^:]+)::?(.*)", line):
                source = Source(self._shell.in_repository(path), number)
                targets = [target for target in self.filled(heading[1]).split() if not re.match(r"\.[A-Z]", target)]
                rules = [self.rules.setdefault(target, _Rule(source)) for target in targets]
                for rule in rules:
                    self._extend(rule, heading[2].strip(), number)

    def _extend(self, rule: _Rule, text: str, number: int) -> None:
        if setting := _SETTING.fullmatch(text):
            rule.settings.append(setting)
            return
        prerequisites, _, command = text.partition(";")
        rule.prerequisites += self.filled(prerequisites).split()
        rule.recipe += [(number, command)] if command else []

    def _lines(self, text: str) -> Iterator[tuple[int, str, bool]]:
        """The logical lines that its conditionals may let through, and whether they surely do."""
        number, blocks = 1, list[list[bool | None]]()  # for each open conditional, the results of its branches
        for written in re.findall(r"(?ms)^define .*?^endef\b[^\n]*\n?|(?:\\\n|[^\n])*\n?", text):
            line = re.sub(r"\\\n\s*", " ", written).rstrip()
            keyword = re.match(r" *(else\b)? *(?:(ifn?eq|ifn?def)\b *(.*)|(endif)\b)?", line)
            assert keyword
            if keyword[4]:
                blocks = blocks[:-1]
            elif keyword[1] or keyword[2]:
                blocks += [] if keyword[1] and blocks else [[]]
                blocks[-1].append(self._holds(keyword[2], keyword[3]) if keyword[2] else True)
            elif not any(True in block[:-1] or block[-1] is False for block in blocks):
                line = re.sub(r"(?s)^define +([\w.-]+).*", rf"\1 = {UNKNOWN}", line)
                yield number, line, not any(None in block for block in blocks)
            number += written.count("\n")

    def _holds(self, keyword: str, text: str) -> bool | None:
        if keyword.endswith("def"):
            return bool(self._values.get(text.strip())) == (keyword == "ifdef")
        sides = [self.filled(side).strip(" \"'") for side in _arguments(text.strip()[1:-1])]
        return None if len(sides) != 2 or UNKNOWN in "".join(sides) else (sides[0] == sides[1]) == (keyword == "ifeq")

    def _set(self, setting: re.Match[str], is_sure: bool = True) -> None:
        modifier, name, how, text = setting.groups()
        self._exported |= {name} if "export" in (modifier or "") else set()
        if name in self._given or (how == "?" and name in self._values):
            return
        if how == "!" or not is_sure:
            text = UNKNOWN
        elif how == "+":
            text = f"{self._values.get(name, '')} {text}".strip()
        self._values[name] = self.filled(text).replace("$", "$$") if ":" in how else bounded(text)

    def value(self, name: str) -> str:
        self._shell.job.steps_left -= name in self._values
        if name in self._open or self._shell.job.steps_left < 0:
            return UNKNOWN
        self._open.add(name)
        value = self.filled(self._values.get(name, ""))
        self._open.remove(name)
        return value

    def filled(self, text: str) -> str:
        result = ""
        while (start := text.find("$")) >= 0:
            end = start + 1 + (_closing(text[start + 1 :]) if text[start + 1 : start + 2] in ("(", "{") else 0)
            name = text[start + 2 : end] if end > start + 1 else text[end : end + 1]
            result += text[:start] + ("$" if name == "$" else self._reference(name))
            text = text[end + 1 :]
        return bounded(result + text)

    def _reference(self, text: str) -> str:
        function, is_call, rest = text.partition(" ")
        if not is_call:
            return UNKNOWN if ":" in text or text in ("<", "^", "*") else self.value(self.filled(text))
        match function, [self.filled(each).strip() for each in _arguments(rest)]:
            case "shell", ["pwd"]:
                return self._shell.folder
            case "shell", ["uname" | "uname -s"]:
                return "Linux"
            case "shell", [command] if program := re.fullmatch(r"(?:which|command -v) ([\w.-]+)(?: 2>.*)?", command):
                return program[1]
            case "if", [condition, then, *otherwise] if UNKNOWN not in condition:
                return then if condition else "".join(otherwise)
            case "or" | "strip", values:
                return next(filter(None, values), "")
            case "abspath" | "realpath", [path]:
                return self._shell.place(path)
        return UNKNOWN

    def make(self, shell: Shell, target: str) -> None:
        patterns = (name for name in self.rules if re.fullmatch(re.escape(name).replace("%", ".+"), target))
        rule = self.rules.get(target) or self.rules.get(next((name for name in patterns if name != "%"), ""))
        if not rule or target in self._made:
            return
        self._made.add(target)
        if not (inner := shell.enter(target, posixpath.join(shell.job.checkout, rule.source.path), rule.source.line)):
            return
        outer = {**self._values}, {*self._exported}
        for setting in rule.settings:
            self._set(setting)
        for prerequisite in rule.prerequisites:
            self.make(inner, prerequisite)
        self._values["@"] = target
        names = self._values.keys() - {*shell.known, "MAKE", "CURDIR"} if "*" in self._exported else set()
        inner.variables |= {name: self.value(name) for name in sorted(names | self._exported) if name in self._values}
        for number, line in rule.recipe:  # each has a shell of its own
            inner.child(source=Source(rule.source.path, number)).script(self.filled(line).lstrip("\t@-+ "))
        self._values, self._exported = outer


def _closing(text: str) -> int:
    """The place of the bracket that closes the text's first character."""
    depth = 0
    for place, character in enumerate(text):
        depth += (character in "({") - (character in ")}")
        if not depth:
            return place
    return len(text)


def _arguments(text: str) -> list[str]:
    """The text, parted at the commas that no bracket encloses."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "({") - (character in ")}")
        if character == "," and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def follow_just(shell: Shell, words: Sequence[str]) -> bool:
    path = shell.first_file(*values_of(words, "-f|--justfile") or ("justfile", "Justfile", ".justfile"))
    text, rest = shell.text(path), list(words[1 + count_options(words[1:], "-[fd]|--justfile") :])
    values: dict[str, str] = {}
    if re.search(r"(?m)^set dotenv-load", text):
        shell.variables = shell.env_file(".env") | shell.variables
    settings = re.findall(r"(?m)^(export +)?([\w-]+) *:= *(.*?)\s*$", text)
    given = dict(word.split("=", 1) for word in rest if word.partition("=")[0] in (name for _, name, _ in settings))
    for export, name, expression in settings:
        values[name] = given.get(name, _just_value(shell, expression, values))
        if export or re.search(r"(?m)^set export", text):
            shell.variables[name] = values[name]
    name, *arguments = rest[len(given) :]
    return _just_recipe(shell, path, name, arguments, values)


def _just_recipe(shell: Shell, path: str, name: str, arguments: Sequence[str], values: Mapping[str, str]) -> bool:
    text = shell.text(path)
    name = dict(re.findall(r"(?m)^alias +([\w-]+) *:= *([\w-]+)", text)).get(name, name)
    call = rf"\((?:{_LITERAL}|\([^()]*\)|[^()])*+\)"
    heading = rf"^@?{re.escape(name)}((?: (?:{_LITERAL}|[^:\n])*+)?):(?!=)((?:{call}|.)*+)\n((?:[ \t].*\n?|\n)*)"
    if not (recipe := re.search(heading, text, re.M)):
        return False
    if not (inner := shell.enter(name, path, line_with(text, heading) + 1)):
        return True
    own = {**values}
    parameters = re.findall(rf"([*+]?)(\$?)([\w-]+)(?:=({_LITERAL}|\S+))?", recipe[1])
    for place, (is_many, is_exported, parameter, default) in enumerate(parameters):
        given = " ".join(arguments[place : None if is_many else place + 1])
        own[parameter] = given or (_just_value(shell, default, own) if default else "")
        inner.variables |= {parameter: own[parameter]} if is_exported else {}
    for dependency in re.findall(rf"{call}|[\w-]+", recipe[2].partition("#")[0]):
        other, *passed = re.findall(rf"{_LITERAL}|\S+", dependency.removeprefix("(").removesuffix(")"))
        _just_recipe(inner, path, other, [_just_value(shell, each, own) for each in passed], values)
    body = re.sub(r"(?s)\{\{ *(.*?) *\}\}", lambda match: _just_value(shell, match[1], own), recipe[3])
    inner.script(re.sub(r"(?m)(?<!\\\n)^[ \t]*[@-]+", "", body), arguments)
    return True


def _just_value(shell: Shell, expression: str, values: Mapping[str, str]) -> str:
    """The value of literals, names and variables, joined by `+` or `/`."""
    result = ""
    for term in re.findall(rf"{_LITERAL}|[\w-]+(?:\(.*?\))?|\S", expression):
        if variable := re.fullmatch(rf"env\w*\(({_LITERAL}), *({_LITERAL})\)", term):
            result += shell.known.get(variable[1][1:-1], variable[2][1:-1])
        elif re.fullmatch(_LITERAL, term):
            result += term[1:-1]
        else:
            result += {"+": "", "/": "/", "justfile_directory()": shell.folder, **values}.get(term, UNKNOWN)
    return UNKNOWN if UNKNOWN in result else bounded(result)


def follow_taskfile(shell: Shell, words: Sequence[str]) -> bool:
    path = shell.first_file("Taskfile.yaml", "Taskfile.yml", "taskfile.yml")
    taskfile, name = read_yaml(shell.text(path)), operands(words[1:], "")[0]
    if not (task := table(taskfile.get("tasks")).get(name)):
        return False
    task = task if isinstance(task, dict) else {"cmds": task}
    values = {"CLI_ARGS": shlex.join(words[words.index("--") + 1 :]) if "--" in words else "", "ROOT_DIR": shell.folder}

    def filled(text: Any) -> str:
        if not isinstance(text, str):
            return UNKNOWN
        return bounded(re.sub(r"\{\{ *\.?(.*?) *\}\}", lambda match: values.get(match[1], UNKNOWN), text))

    if not (inner := shell.enter(name, path)):
        return True
    for each in (taskfile, task):
        for variable, text in table(each.get("vars")).items():
            values[variable] = filled(text)
        inner.variables |= {variable: filled(text) for variable, text in table(each.get("env")).items()}
    others = [{"task": each} if isinstance(each, str) else each for each in listed(task.get("deps"))]
    for step in (*others, *listed(task.get("cmds") or task.get("cmd"))):
        if "task" in table(step):
            follow_taskfile(inner, ["task", step["task"]])
        elif line := step.get("cmd") if isinstance(step, dict) else step:
            folder = inner.place(filled(task.get("dir", "")))
            inner.child(folder=folder, source=Source(inner.source.path, line_of(line))).script(filled(line))
    return True
