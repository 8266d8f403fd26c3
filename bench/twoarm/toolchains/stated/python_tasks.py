"""Follows Hatch, nox, and the task runners that live in pyproject.toml."""

import ast
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from twoarm.sandbox.interface import HOME
from twoarm.toolchains.stated.documents import line_with, listed, read_toml, table
from twoarm.toolchains.stated.expansion import bounded, expanded
from twoarm.toolchains.stated.launchers import count_options, values_of
from twoarm.toolchains.stated.model import UNKNOWN, Source
from twoarm.toolchains.stated.names import TEST_NAMES
from twoarm.toolchains.stated.shell import Shell
from twoarm.toolchains.stated.tox import Substitutions

# The programs, and their tables under [tool].
TASK_RUNNERS = {"pdm": "pdm", "rye": "rye", "poe": "poe", "task": "taskipy", "pixi": "pixi"}


def _tools(shell: Shell) -> dict[str, Any]:
    return table(read_toml(shell.text("pyproject.toml")).get("tool"))


def _line_of_key(shell: Shell, path: str, key: str) -> int:
    return line_with(shell.text(path), rf"""^["']?{re.escape(key)}["']? *[=.]|^\[.*\.{re.escape(key)}\]""")


def hatch_environments(shell: Shell) -> dict[str, Any]:
    return table({**_tools(shell).get("hatch", {}), **read_toml(shell.text("hatch.toml"))}.get("envs"))


def follow_hatch(shell: Shell, words: Sequence[str]) -> bool:
    name = "".join(values_of(words[:5], "-e|--env")) or shell.variables.get("HATCH_ENV", "default")
    rest = [word for word in words[1 + count_options(words[1:], "-e|--env") :] if not word.startswith("+")]
    environments = hatch_environments(shell)
    if rest[0] == "test":  # whose environment inherits nothing, and has a script of its own
        own = environments.get("hatch-test", {})
        options = shlex.join(own.get("extra-args", []))
        lineage, command = [{"scripts": {"run": f"pytest {options} {{args}}"}}, own], ["run"]
    elif "run" in rest[:2]:
        rest = rest[rest.index("run") + 1 :]
        first, *arguments = rest[count_options(rest, "-e|--env") :]
        prefix, _, program = first.rpartition(":")
        name = re.sub(r"\.(py|\d|\0).*", "", prefix or name)
        own, command = environments.get(name, {}), [program, *arguments]
        lineage = [] if own.get("detached") else [environments.get(own.get("template", "default"), {})]
        lineage.append(own)
    else:
        return False
    variables, scripts = (
        {k: v for each in lineage for k, v in each.get(key, {}).items()} for key in ("env-vars", "scripts")
    )
    settings = {key: value for each in lineage for key, value in each.items()}
    path = shell.first_file("hatch.toml", "pyproject.toml")
    if inner := shell.enter(name, path, _line_of_key(shell, path, command[0])):
        names = {"root": shell.folder, "root:real": shell.folder, "home": HOME, "/": "/", ";": ":"}
        inner.variables |= Substitutions(shell, names, variables, ()).all_variables()
        inner.launcher = ()
        inner.requirements = (
            *settings.get("dependencies", ()),
            *settings.get("extra-dependencies", ()),
            *(f".[{extra}]" for extra in settings.get("features", ())),
            *(f"--group {group}" for group in settings.get("dependency-groups", ())),
        )
        _hatch_command(inner, shlex.join(command), scripts, names)
    return True


def _hatch_command(shell: Shell, line: str, scripts: Mapping[str, Any], names: Mapping[str, str]) -> None:
    name, _, rest = line.removeprefix("- ").partition(" ")
    if name not in scripts or shell.job.steps_left < 0:
        shell.child().script(line.removeprefix("- "))
        return
    values, others = Substitutions(shell, names, {}, shlex.split(rest)), {k: v for k, v in scripts.items() if k != name}
    for each in listed(scripts[name]):
        shell.job.steps_left -= 1
        _hatch_command(shell, values.filled(each), others, names)


def follow_task(shell: Shell, words: Sequence[str]) -> bool:
    """Those of PDM, Rye, Poe, taskipy and Pixi, which differ only in their keys."""
    rest = words[1 + (words[1:2] == ["run"]) :]
    name, *arguments = rest[count_options(rest, "-e|--environment") :]
    tool = _tools(shell).get(TASK_RUNNERS[words[0]], {})
    tasks = tool.get("scripts") or tool.get("tasks", {})
    if name not in tasks:
        return False
    if not (inner := shell.enter(name, "pyproject.toml", _line_of_key(shell, "pyproject.toml", name))):
        return True
    task = tasks[name]
    if not isinstance(task, dict):
        task = {"sequence" if isinstance(task, list) and words[0] == "poe" else "cmd": task}
    tables = [tool, tasks.get("_", {}), task]
    options = {key.replace("-", "").replace("_", ""): value for each in tables for key, value in each.items()}
    if isinstance(options.get("envfile"), str):
        inner.variables |= inner.env_file(options["envfile"])
    for variable, value in (pair for each in tables for pair in each.get("env", {}).items()):
        text = str(value.get("default", UNKNOWN) if isinstance(value, dict) else value)
        inner.variables[variable] = expanded(text, inner.known)
    for step in (each for key in ("dependson", "composite", "chain", "sequence") for each in options.get(key, ())):
        if isinstance(step, str) and not follow_task(inner.child(), [words[0], *shlex.split(step)]):
            inner.child().script(step)
    line = options.get("cmd") or options.get("shell", "")
    line = line if isinstance(line, str) else shlex.join(line)
    line, has_place = re.subn(r"\{args:?([^}]*)\}", lambda place: shlex.join(arguments) or place[1], line)
    inner.folder = inner.place(options.get("workingdir") or options.get("cwd", ""))
    inner.script(line if has_place or not line else f"{line.strip()} {shlex.join(arguments)}")
    return True


def follow_nox(shell: Shell, words: Sequence[str]) -> bool:
    own = words[: words.index("--")] if "--" in words else words
    path = "".join(values_of(own, "-f|--noxfile")) or "noxfile.py"
    noxfile = _Noxfile(ast.parse(shell.text(path)), words[len(own) + 1 :])
    asked = "".join(values_of(own, "-R?[se]|--sessions?")[:1]) or shell.variables.get("NOXSESSION", "")
    name = re.sub(r"(-(pypy|\d|\0)|\().*", "", asked).replace("-", "_")
    sessions = [each for each in ([name] if name.strip(UNKNOWN) else TEST_NAMES) if each in noxfile.functions][:1]
    for session in sessions:
        if inner := shell.enter(session, path):
            inner.launcher = ()
            noxfile.call(inner, session)
    return bool(sessions)


class _Noxfile:
    """Follows plain statements, with the values of literals and of the names that hold them."""

    def __init__(self, module: ast.Module, arguments: Sequence[str]) -> None:
        self.functions = {each.name: each for each in module.body if isinstance(each, ast.FunctionDef)}
        self._arguments = list(arguments)
        self._values: dict[str, Any] = {}
        for statement in module.body:
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                self._values[statement.targets[0].id] = self._value(statement.value)

    def call(self, shell: Shell, name: str, keywords: Sequence[ast.keyword] = ()) -> None:
        function = self.functions.pop(name)  # so that it cannot call itself
        defaults = zip(reversed(function.args.args), reversed(function.args.defaults), strict=False)
        given = {keyword.arg or "": self._value(keyword.value) for keyword in keywords}
        self._values |= {parameter.arg: self._value(default) for parameter, default in defaults} | given
        self._follow(shell, function.body)
        self.functions[name] = function

    def _follow(self, shell: Shell, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            shell.source = Source(shell.source.path, statement.lineno)
            shell.job.steps_left -= 1
            match statement:
                case _ if shell.job.steps_left < 0:
                    return
                case ast.Assign([ast.Subscript(ast.Attribute(attr="env"), name)], value):
                    shell.variables[self._text(name)] = self._text(value)
                case ast.Assign([ast.Name(name)], value):
                    self._values[name] = UNKNOWN if shell.is_conditional else self._value(value)
                case ast.Expr(ast.Call(ast.Name(name), _, keywords)) if name in self.functions:
                    self.call(shell, name, keywords)
                case ast.Expr(ast.Call(ast.Attribute(attr=method), arguments, keywords)):
                    env = [self._value(keyword.value) for keyword in keywords if keyword.arg == "env"]
                    self._method(shell, method, self._words(arguments), table(next(iter(env), None)))
                case ast.With(items, body):
                    inner = shell.child()
                    self._follow(
                        inner, [*(ast.Expr(each.context_expr, lineno=statement.lineno) for each in items), *body]
                    )
                case ast.Try(body):
                    self._follow(shell, body)
                case ast.If(_, body, otherwise) | ast.For(body=body, orelse=otherwise):
                    for branch in (body, otherwise):
                        self._follow(shell.child(is_conditional=True), branch)

    @staticmethod
    def _method(shell: Shell, method: str, words: list[str], variables: Mapping[str, str]) -> None:
        if method in ("chdir", "cd"):
            shell.folder = shell.place("".join(words))
        elif method == "install":
            joined = re.sub(r"(?m)^(-r|-c|--group)\n", r"\1 ", "\n".join(word for word in words if word != "-e"))
            shell.requirements += tuple(each for each in joined.splitlines() if UNKNOWN not in each)
        elif method in ("run", "run_install", "run_always") and words:
            shell.child(variables={**shell.variables, **variables}).run(words)

    def _words(self, nodes: Sequence[ast.expr]) -> list[str]:
        values = (self._value(node.value) if isinstance(node, ast.Starred) else [self._text(node)] for node in nodes)
        return [word for value in values for word in (value if isinstance(value, list) else [UNKNOWN])][:200]

    def _text(self, node: ast.expr | None) -> str:
        return value if isinstance(value := self._value(node), str) else UNKNOWN

    def _value(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value):
                return str(value)
            case ast.Name(name):
                return self._values.get(name, UNKNOWN)
            case ast.Attribute(attr="posargs"):
                return self._arguments
            case ast.List(items) | ast.Tuple(items):
                return self._words(items)
            case ast.Dict(keys, values):
                return dict(zip(map(self._text, keys), map(self._text, values), strict=True))
            case ast.BoolOp(ast.Or(), choices):
                return next(filter(None, map(self._value, choices)), [])
            case ast.IfExp(orelse=ast.Tuple([]) | ast.List([])):  # an optional argument
                return []
            case ast.JoinedStr(parts):
                return bounded(
                    "".join(self._text(part.value if isinstance(part, ast.FormattedValue) else part) for part in parts)
                )
        return UNKNOWN
