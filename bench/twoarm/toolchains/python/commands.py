"""How a project runs its tests, as its task runners say. To learn from a further kind of file, add a reader."""

import ast
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise
from typing import Any

import yaml

from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree, folders_of, subtree
from twoarm.sandbox.interface import HOME, WORKSPACE
from twoarm.toolchains.environment import TestCommand
from twoarm.toolchains.installer import ENVIRONMENT
from twoarm.toolchains.python.requirements import read_ini, read_toml

SCRATCH = "/tmp/tox/tmp"
_UNKNOWN = "\0"  # stands for what cannot be told without running the project's code
_TEST_NAMES = ("tests", "test", "pytest", "unit")
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_ASSIGNMENT = re.compile(rf"({_NAME})\s*=\s*(.*)", re.S)
_WORKFLOW = re.compile(r"\.github/workflows/[^/]+\.ya?ml")
_TEST_SCRIPTS = ("scripts/test", "scripts/test.sh", "script/test", "test.sh", "run_tests.sh", "run-tests.sh")
# The only variables that a project's files can read. The box's own PATH is put in later.
_INHERITED = {"PATH": "$PATH", "HOME": HOME}


@dataclass(frozen=True)
class _Project:
    text: Callable[[str], str]  # of a file, by its path from the project's folder; empty if there is none
    folder: str  # in a box
    python: str  # such as 3.12
    workflows: Sequence[str]  # the texts of the repository's GitHub workflows


@dataclass(frozen=True)
class _Job:
    """A tox environment, a nox session, a Makefile's target, or their like."""

    commands: Sequence[Sequence[str]]
    variables: Mapping[str, str]
    folder: str = ""
    is_one_of_several: bool = False  # among which the tests may be shared out


def find_command(repository: Repository, tree: Tree, root: str, runtime: str) -> TestCommand | None:
    """The project's test command, as its task runners give it. CI comes last, since it may rest on services."""
    inside, top = subtree(tree, root), posixpath.join(WORKSPACE, root).rstrip("/")
    project = _Project(
        lambda path: repository.texts(inside, [path]).get(path, ""),
        top,
        runtime.rpartition(".")[0],
        list(repository.texts(tree, sorted(filter(_WORKFLOW.fullmatch, tree))).values()),
    )
    task_runners = (_tox_ini, _tox_toml, _hatch, _nox, _make, _just, _pyproject_tasks, _test_script)
    command = _first_command(project, task_runners) or _first_command(project, [_workflows])
    if not command:
        return None
    variables = {
        name: value
        for name, value in command.variables.items()
        if re.fullmatch(_NAME, name) and _UNKNOWN not in value and (name != "PATH" or "$PATH" in value)
    }
    is_sure = _UNKNOWN not in "".join([*command.python_options, *command.options])
    if not is_sure or command.folder not in {None, WORKSPACE, *(f"{WORKSPACE}/{each}" for each in folders_of(tree))}:
        command = TestCommand()
    command = command.model_copy(update={"variables": variables})
    return command if command != TestCommand() else None


def _first_command(project: _Project, readers: Sequence[Callable[[_Project], Iterator[_Job]]]) -> TestCommand | None:
    """The command of the first job that runs pytest. Failing that, the variables of the first job that has any."""
    jobs: list[_Job] = []
    for reader in readers:
        # A file that its own tool would refuse says nothing.
        with suppress(ValueError, TypeError, AttributeError, LookupError, SyntaxError, RecursionError, yaml.YAMLError):
            jobs += list(reader(project))
    commands = [command for job in jobs if (command := _pytest_command(job, project.folder))]
    return next(iter(commands or [TestCommand(variables=job.variables) for job in jobs if job.variables]), None)


def _pytest_command(job: _Job, top: str) -> TestCommand | None:
    found, folder, variables = [], posixpath.join(top, job.folder), dict(job.variables)
    for words in job.commands:
        if words[:1] == ["cd"]:
            folder = posixpath.join(folder, *words[1:2])
        elif words[:1] == ["export"]:
            variables |= _assigned(words)
        before = words[: _place_of_pytest(words)]
        launcher = [word for word in before if word != "env" and not _ASSIGNMENT.fullmatch(word)]
        if len(before) < len(words) and (not launcher or launcher[-1] == "-m" or "run" in launcher):
            python = list(dropwhile(lambda word: not re.fullmatch(r"(.*/)?python[\d.]*", word), launcher))
            found.append(
                TestCommand(
                    folder=None if (place := posixpath.normpath(folder)) == top else place,
                    python_options=tuple(python[1 : python.index("-m")] if "-m" in python else ()),
                    options=tuple(words[len(before) + 1 :]),
                    variables=variables | _assigned(before),
                )
            )
    if len(found) > 1 or (found and job.is_one_of_several):  # what this one deselects, another runs
        return found[0].model_copy(update={"options": _without_selection(found[0].options)})
    return next(iter(found), None)


def _assigned(words: Sequence[str]) -> dict[str, str]:
    return {match[1]: match[2] for match in map(_ASSIGNMENT.fullmatch, words) if match}


def _place_of_pytest(words: Sequence[str]) -> int:
    for place, (previous, word) in enumerate(pairwise(["", *words])):
        if posixpath.basename(word) in ("pytest", "py.test") and previous not in ("--with", "--group", "--extra"):
            return place
    return len(words)


def _without_selection(options: Sequence[str]) -> tuple[str, ...]:
    pairs = pairwise(["", *options])
    return tuple(word for previous, word in pairs if previous not in ("-m", "-k") and word[:2] not in ("-m", "-k"))


def _shell_commands(line: str) -> list[list[str]]:
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    commands: list[list[str]] = [[]]
    for word in words:
        if re.fullmatch(r"[;&|<>()]+", word):
            commands.append([])
        else:
            commands[-1].append(word)
    return commands


def _shell_job(project: _Project, script: str, variables: Mapping[str, str], folder: str = "") -> _Job:
    """The commands that a shell script always runs, with its variables and theirs filled in."""
    known = {**_INHERITED, "PWD": posixpath.normpath(posixpath.join(project.folder, folder))}
    known |= dict.fromkeys(["@", "*", "PYTHONPATH"], "")

    def filled(word: str) -> str:
        def value(match: re.Match[str]) -> str:
            name, default = match[1] or match[2], match[3]
            return known.get(name, _UNKNOWN) if default is None else known.get(name) or default

        return re.sub(r"\$(?:(\w+|[@*])|\{(\w+|[@*])(?::?-([^${}]*))?\}|\{.*\})", value, word)

    variables = {name: filled(text) for name, text in variables.items()}
    known |= variables
    script = re.sub(r"(?ms)^[ \t]*(if|case|for|while)\b.*?\b(fi|esac|done)[ \t]*$", "", script.replace("\r", ""))
    script = re.sub(r"\$\(.*\)|`.*`", _UNKNOWN, re.sub(r"\$\(pwd\)|`pwd`", "${PWD}", script.replace("\\\n", " ")))
    commands = []
    for words in (words for line in script.splitlines() for words in _shell_commands(line)):
        commands.append(command := list(filter(None, map(filled, words))))
        if all(word == "export" or _ASSIGNMENT.fullmatch(word) for word in command):
            known |= _assigned(command)
    return _Job(commands, variables, folder)


def _filled(text: str, names: Mapping[str, str], variables: Mapping[str, str]) -> str:
    """The text, with what tox and Hatch put for `{name}`, `{env:NAME:default}` and `{posargs:default}`."""

    def value(match: re.Match[str]) -> str:
        name, _, rest = match[1].partition(":")
        if name == "env":
            variable, has_default, default = rest.partition(":")
            if variable in variables:
                return _filled(variables[variable], names, {k: v for k, v in variables.items() if k != variable})
            return _INHERITED.get(variable, default if has_default else "")
        if name in ("posargs", "args"):
            return rest
        return names.get(match[1].replace("_", ""), _UNKNOWN)

    while (filled := re.sub(r"(?<!\\)\{([/:]|[\w\[][^{}]*)\}", value, text)) != text:
        text = filled
    return re.sub(r"\\([{}])", r"\1", text)


def _all_filled(variables: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    return {name: _filled(f"{{env:{name}}}", names, variables) for name in variables}


def _tox_names(project: _Project, environment: str) -> dict[str, str]:
    return {
        "/": "/",
        ":": ":",
        "envname": environment,
        "envtmpdir": SCRATCH,
        "homedir": HOME,
        **dict.fromkeys(["toxinidir", "toxroot"], project.folder),
        **dict.fromkeys(["toxworkdir", "workdir", "tempdir", "envdir", "envlogdir"], posixpath.dirname(SCRATCH)),
        **dict.fromkeys(["envpython", "basepython"], "python"),
        "envbindir": f"{ENVIRONMENT}/bin",
        "envsitepackagesdir": f"{ENVIRONMENT}/lib/python{project.python}/site-packages",
    }


def _tox_environments(project: _Project, listed: Sequence[str]) -> list[str]:
    """The likely names of the one that runs the tests on this Python, with the factors that the list gives it."""
    own = [f"py{project.python.replace('.', '')}", f"py{project.python}", project.python]
    on_python = [name.split("-") for name in listed if re.match(r"(py|3\.)[\d.]*(-|$)", name)]
    factors = next((each for each in on_python if each[0] in own), on_python[0] if on_python else own[:1])
    return ["-".join([factors[0] if factors[0] in own else own[0], *factors[1:]]), "-".join(factors), *_TEST_NAMES]


def _expanded(names: str) -> list[str]:
    """`a{1,2},b` gives a1, a2 and b."""
    expanded = []
    for name in re.findall(r"(?:\{[^{}]*\}|[^\s,{}])+", names):
        if group := re.search(r"\{(.*?)\}", name):
            expanded += _expanded(",".join(name.replace(group[0], each.strip(), 1) for each in group[1].split(",")))
        else:
            expanded.append(name)
    return expanded


def _tox_ini(project: _Project) -> Iterator[_Job]:
    legacy = read_toml(project.text("pyproject.toml")).get("tool", {}).get("tox", {}).get("legacy_tox_ini", "")
    ini = read_ini(project.text("tox.ini") or legacy or project.text("setup.cfg"))
    sections = {
        name: {key.replace("_", ""): text for key, text in ini[section].items()}
        for section in ini.sections()
        for name in _expanded(section)
    }

    def included(text: str) -> str:
        def other(match: re.Match[str]) -> str:
            return included(sections.get(match[1], {}).get(match[2].replace("_", ""), ""))

        return re.sub(r"\{\[([^\]]+)\]([\w-]+)\}", other, text)

    def lines(environment: str, key: str) -> Iterator[str]:
        text = {**sections.get("testenv", {}), **sections.get(f"testenv:{environment}", {})}.get(key, "")
        factors = {*environment.split("-"), "linux"}
        for line in re.sub(r"\\\n", " ", included(text)).splitlines():
            line = re.sub(r"\s#.*", "", line).strip()
            if not (conditional := re.fullmatch(r"([\w{}.!-]+(?:, *[\w{}.!-]+)*):\s+(.*)", line)):
                yield line
            elif any(
                all((factor.lstrip("!") in factors) != factor.startswith("!") for factor in condition.split("-"))
                for condition in _expanded(conditional[1])
            ):
                yield conditional[2]

    listed = _expanded((sections.get("tox") or sections.get("tox:tox", {})).get("envlist", ""))
    for environment in _tox_environments(project, listed):
        names, variables = _tox_names(project, environment), dict[str, str]()
        for line in lines(environment, "setenv"):
            variables |= _env_file(project, line[5:], names) if line.startswith("file|") else _assigned([line])
        commands = [
            shlex.split(_filled(line.lstrip("-! "), names, variables)) for line in lines(environment, "commands")
        ]
        folder = _filled("".join(lines(environment, "changedir")), names, variables)
        yield _Job(commands, _all_filled(variables, names), folder)


def _env_file(project: _Project, path: str, names: Mapping[str, str]) -> dict[str, str]:
    place = posixpath.join(project.folder, _filled(path.strip(), names, {}))
    lines = project.text(posixpath.relpath(place, project.folder)).splitlines()
    return _assigned([line.strip().removeprefix("export ") for line in lines])


def _tox_toml(project: _Project) -> Iterator[_Job]:
    tox = read_toml(project.text("pyproject.toml")).get("tool", {}).get("tox") or read_toml(project.text("tox.toml"))

    def words(value: Any) -> list[str]:
        if isinstance(value, list):
            return [word for each in value for word in words(each)]
        if not isinstance(value, dict):
            return [str(value)]
        if value.get("replace") == "env":
            return [f"{{env:{value['name']}:{value.get('default', '')}}}"]
        return words(value.get("default", [])) if value.get("replace") == "posargs" else [_UNKNOWN]

    for environment in _tox_environments(project, words(tox.get("env_list", []))):
        table = {**tox.get("env_run_base", {}), **tox.get("env", {}).get(environment, {})}
        names, variables = _tox_names(project, environment), dict[str, str]()
        settings = table.get("set_env", table.get("setenv", {}))
        for setting in settings if isinstance(settings, list) else [settings]:
            if "replace" not in setting:
                variables |= {name: " ".join(words(value)) for name, value in setting.items()}
        if "file" in variables:
            variables = _env_file(project, variables.pop("file"), names) | variables
        commands = [
            [filled for word in words(command) if (filled := _filled(word, names, variables))]
            for command in table.get("commands", [])
        ]
        folder = _filled("".join(words(table.get("change_dir", table.get("changedir", "")))), names, variables)
        yield _Job(commands, _all_filled(variables, names), folder)


def _hatch(project: _Project) -> Iterator[_Job]:
    hatch = read_toml(project.text("pyproject.toml")).get("tool", {}).get("hatch", {})
    environments = {**hatch, **read_toml(project.text("hatch.toml"))}.get("envs", {})
    names = {"root": project.folder, "root:real": project.folder, "home": HOME, "/": "/", ";": ":"}
    for name in filter(environments.__contains__, ("hatch-test", *_TEST_NAMES, "default")):
        tables = [environments.get("default", {}), environments[name]]
        if name == "hatch-test":  # which inherits nothing, and has a script of its own
            tables[0] = {"scripts": {"run": shlex.join(["pytest", *tables[1].get("extra-args", [])])}}
        variables, scripts = ({**tables[0].get(key, {}), **tables[1].get(key, {})} for key in ("env-vars", "scripts"))
        script: str | list[str] = next((scripts[key] for key in (*_TEST_NAMES, "run") if key in scripts), [])
        lines = [_filled(line, names, variables) for line in ([script] if isinstance(script, str) else script)]
        yield _Job([words for line in lines for words in _shell_commands(line)], _all_filled(variables, names))


def _nox(project: _Project) -> Iterator[_Job]:
    """Reads only the statements that a session always runs."""

    def text(node: ast.expr | None) -> str:
        return str(node.value) if isinstance(node, ast.Constant) else _UNKNOWN

    def table(node: ast.expr) -> dict[str, str]:
        return (
            dict(zip(map(text, node.keys), map(text, node.values), strict=True)) if isinstance(node, ast.Dict) else {}
        )

    for session in ast.parse(project.text("noxfile.py")).body:
        if not (isinstance(session, ast.FunctionDef) and session.name in _TEST_NAMES):
            continue
        commands, variables = [], {}
        for statement in session.body:
            match statement:
                case ast.Assign(targets=[ast.Subscript(value=ast.Attribute(attr="env"), slice=name)], value=value):
                    variables[text(name)] = text(value)
                case ast.Expr(ast.Call(func=ast.Attribute(attr="chdir" | "cd"), args=[folder])):
                    commands.append(["cd", text(folder)])
                case ast.Expr(ast.Call(func=ast.Attribute(attr="run"), args=arguments, keywords=keywords)):
                    given = [table(keyword.value) for keyword in keywords if keyword.arg == "env"]
                    words = [text(each) for each in arguments if "posargs" not in ast.unparse(each)]
                    commands.append([*(f"{name}={value}" for each in given for name, value in each.items()), *words])
        yield _Job(commands, variables)


def _make(project: _Project) -> Iterator[_Job]:
    text = re.sub(r"\\\r?\n\s*", " ", project.text("GNUmakefile") or project.text("Makefile"))
    # What a conditional sets is not sure.
    sure = re.sub(r"(?ms)^if(n?eq|n?def)\b.*?^endif", lambda block: block[0].replace("=", f"={_UNKNOWN}"), text)
    values, exported = {**_INHERITED, "CURDIR": project.folder, "PWD": project.folder}, set()

    def filled(line: str) -> str:
        line = re.sub(r"\$\$?[({](\w+)[)}]", lambda match: values.get(match[1], "").replace("$", "\1"), line)
        return line.replace("$", _UNKNOWN).replace("\1", "$")

    for export, name, how, value in re.findall(r"(?m)^(export +)?(\w+) *([:?+]*)= *([^#\r\n]*)", sure):
        values[name] = f"{values.get(name, '') if how == '+' else ''} {filled(value)}".strip()
        exported |= {name} if export else set()
    for target in _TEST_NAMES:
        for recipe in re.findall(rf"(?m)^{target} *:(?!=).*\n((?:\t.*\n?)+)", text):
            commands = []
            for line in recipe.splitlines():  # each has a shell of its own
                commands += [["cd", project.folder], *_shell_commands(filled(line).lstrip("\t@-+ "))]
            yield _Job(commands, {name: values[name] for name in exported})


def _just(project: _Project) -> Iterator[_Job]:
    text = project.text("justfile") or project.text("Justfile") or project.text(".justfile")
    literal = r"""(?:"([^"\\\n]*)"|'([^'\n]*)')"""
    settings = re.findall(rf"(?m)^(export +)?([\w-]+) *:= *{literal}\s*$", text)
    exported = {name: one + other for export, name, one, other in settings if export}
    for name in _TEST_NAMES:
        for parameters, recipe in re.findall(rf"(?m)^@?{name}( [^:\n]*)?:(?!=).*\n((?:[ \t].*\n?)+)", text):
            values = {each: one + other for _, each, one, other in settings}
            values |= {each: one + other for each, one, other in re.findall(rf"([\w-]+)(?:={literal})?", parameters)}
            parts = re.split(r"\{\{ *(.*?) *\}\}", re.sub(r"(?m)^\s*[@-]", "", recipe))
            parts[1::2] = [values.get(each, _UNKNOWN) for each in parts[1::2]]
            yield _shell_job(project, "".join(parts), exported)


def _pyproject_tasks(project: _Project) -> Iterator[_Job]:
    """Those of PDM, Rye, Poe, taskipy and Pixi, which differ only in their keys."""
    tools = read_toml(project.text("pyproject.toml")).get("tool", {})
    for tool in (tools.get(name, {}) for name in ("pdm", "rye", "poe", "taskipy", "pixi")):
        tasks = tool.get("scripts") or tool.get("tasks", {})
        for task in (tasks[name] for name in _TEST_NAMES if name in tasks):
            tables = [tool, tasks.get("_", {}), task if isinstance(task, dict) else {"cmd": task}]
            options = {key: value for table in tables for key, value in table.items()}
            variables = {}
            if isinstance(path := options.get("env_file") or options.get("env-file") or options.get("envfile"), str):
                variables = {name: value.strip("\"'") for name, value in _env_file(project, path, {}).items()}
            for name, value in (each for table in tables for each in table.get("env", {}).items()):
                variables[name] = str(value.get("default", _UNKNOWN) if isinstance(value, dict) else value)
            line = options.get("cmd") or options.get("shell", "")
            line = re.sub(r"\{args:?([^}]*)\}", r"\1", line if isinstance(line, str) else shlex.join(line))
            yield _shell_job(project, line, variables, options.get("working_dir") or options.get("cwd", ""))


def _test_script(project: _Project) -> Iterator[_Job]:
    yield _shell_job(project, next(filter(None, map(project.text, _TEST_SCRIPTS)), ""), {})


def _workflows(project: _Project) -> Iterator[_Job]:
    """The steps that run pytest in the project's folder for every change, on Linux, with no service."""
    for text in (text for text in project.workflows if "pytest" in text):
        text = re.sub(r"\$\{\{\s*github\.workspace\s*\}\}|\$GITHUB_WORKSPACE", WORKSPACE, text)
        workflow = yaml.load(re.sub(r"\$\{\{.*?\}\}", "$EXPRESSION", text), yaml.BaseLoader)
        if not any(event in workflow["on"] for event in ("push", "pull_request", "workflow_call")):
            continue
        for job in workflow["jobs"].values():
            steps, machine = job.get("steps", []), job.get("runs-on")
            is_elsewhere = isinstance(machine, str) and machine.startswith(("windows", "macos"))
            if is_elsewhere or "services" in job or any("docker" in step.get("run", "") for step in steps):
                continue
            for step in (step for step in steps if "pytest" in step.get("run", "") and "if" not in step):
                options = {**workflow.get("defaults", {}).get("run", {}), **job.get("defaults", {}).get("run", {})}
                folder = posixpath.join(WORKSPACE, {**options, **step}.get("working-directory", ""))
                variables = {**workflow.get("env", {}), **job.get("env", {}), **step.get("env", {})}
                found = replace(_shell_job(project, step["run"], variables), is_one_of_several=True)
                command = _pytest_command(found, project.folder)
                if posixpath.normpath(folder) == project.folder and command and not command.folder:
                    yield found
