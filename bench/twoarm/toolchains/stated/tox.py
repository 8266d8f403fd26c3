"""Follows `tox` into an environment's commands."""

import configparser
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from twoarm.sandbox.interface import HOME
from twoarm.toolchains.installer import ENVIRONMENT
from twoarm.toolchains.stated.documents import line_with, listed, read_toml
from twoarm.toolchains.stated.expansion import bounded
from twoarm.toolchains.stated.launchers import values_of
from twoarm.toolchains.stated.model import UNKNOWN
from twoarm.toolchains.stated.names import TEST_NAMES, Purpose, purpose_of, words_in
from twoarm.toolchains.stated.shell import Shell

SCRATCH = "/tmp/tox/tmp"
_DEEPEST = 20


@dataclass(frozen=True)
class Substitutions:
    """What tox and Hatch put for `{name}`, `{env:NAME:default}` and `{posargs:default}`."""

    shell: Shell
    names: Mapping[str, str]
    variables: Mapping[str, str]  # as the file writes them
    arguments: Sequence[str]

    def filled(self, text: str) -> str:
        for _ in range(_DEEPEST):
            text = bounded(re.sub(r"(?<![\\$])\{([/:;]|[\w\[][^{}]*)\}", self._value, text))
        return re.sub(r"\\([{}])", r"\1", text)

    def _value(self, match: re.Match[str]) -> str:
        name, _, rest = match[1].partition(":")
        self.shell.job.steps_left -= 1
        if name == "env" and self.shell.job.steps_left > 0:
            variable, _, default = rest.partition(":")
            if variable not in self.variables:
                return self.shell.known.get(variable, default)
            others = {key: value for key, value in self.variables.items() if key != variable}
            return Substitutions(self.shell, self.names, others, self.arguments).filled(self.variables[variable])
        if name in ("posargs", "args"):
            return shlex.join(self.arguments) or rest
        return self.names.get(match[1].replace("_", ""), "" if name == "tty" else UNKNOWN)

    def all_variables(self) -> dict[str, str]:
        return {name: self.filled(f"{{env:{name}}}") for name in self.variables}


def follow_tox(shell: Shell, words: Sequence[str]) -> bool:
    own = words[: words.index("--")] if "--" in words else words
    given = "".join(values_of(own, "-c|--conf"))
    if given and not re.search(r"\.(ini|toml|cfg)$", given):
        given = posixpath.join(given, "tox.ini")
    shell.folder = shell.place(posixpath.dirname(given))
    if not (config := _configuration(shell, posixpath.basename(given))) or "--notest" in own:
        return bool(config)
    asked = [*values_of(own, "-e"), *(word[2:] for word in own if re.match(r"-e[^=]", word))]
    names = _expanded(",".join(asked) or shell.variables.get("TOXENV", ""))
    if not names or UNKNOWN in "".join(names) or names == ["py"]:
        likely = _likely_environments(shell.job.project.python, config.listed)
        names = [
            name for name in (*likely, *config.listed) if purpose_of(name) < Purpose.OTHER and config.commands(name)
        ][:1]
    for name in names:
        line = line_with(shell.text(config.path), rf"^\[.*(:|env\.){re.escape(name)}\]")
        line = line or line_with(shell.text(config.path), r"^\[(testenv|.*env_run_base)\]")
        if inner := shell.enter(name, config.path, line):
            _run(inner, config, name, words[len(own) + 1 :])
    return True


def _run(shell: Shell, config: "_Ini | _Toml", name: str, arguments: Sequence[str]) -> None:
    names = {
        "/": "/",
        ":": ":",
        "envname": name,
        "envtmpdir": SCRATCH,
        "homedir": HOME,
        **dict.fromkeys(["toxinidir", "toxroot"], shell.folder),
        **dict.fromkeys(["toxworkdir", "workdir", "tempdir", "envdir", "envlogdir"], posixpath.dirname(SCRATCH)),
        **dict.fromkeys(["envpython", "basepython"], "python"),
        "envbindir": f"{ENVIRONMENT}/bin",
        "envsitepackagesdir": f"{ENVIRONMENT}/lib/python{shell.job.project.python}/site-packages",
    }
    variables: dict[str, str] = {}
    values = Substitutions(shell.child(), names, variables, arguments)
    for line in config.lines(name, "setenv"):
        if line.startswith("file|"):
            variables |= shell.env_file(values.filled(line[5:].strip()))
        elif setting := re.fullmatch(r"(\w+)\s*=\s*(.*)", line, re.S):
            variables[setting[1]] = setting[2]

    def each(key: str) -> list[str]:
        return [part for line in config.lines(name, key) for part in re.findall(r"[\w.-]+", values.filled(line))]

    requirements = [values.filled(line).replace(f"{shell.folder}/", "") for line in config.lines(name, "deps")]
    requirements += [f".[{extra}]" for extra in each("extras")]
    requirements += [f"--group {group}" for group in each("dependencygroups")]
    shell.requirements = tuple(
        re.sub(r"^-([rc])\s*", r"-\1 ", each) for each in requirements if each and UNKNOWN not in each
    )
    shell.variables |= values.all_variables()
    shell.folder = shell.place(values.filled("".join(config.lines(name, "changedir"))))
    shell.launcher = ()  # what started tox is not in its environments
    for line in (*config.lines(name, "commandspre"), *config.commands(name)):
        shell.run(shlex.split(values.filled(line.lstrip("-! "))))


def other_environments(shell: Shell) -> list[str]:
    """One name for each further way in which tox runs the tests. Those that differ only in versions are one way."""
    config = _configuration(shell, "")
    names = [*(name for name in TEST_NAMES if f":{name}]" in shell.text("tox.ini")), *(config.listed if config else ())]
    return list({tuple(words_in(name)): name for name in names if purpose_of(name) < Purpose.SPECIAL}.values())[:6]


def _likely_environments(python: str, names: Sequence[str]) -> list[str]:
    """The likely names of the one that runs the tests on this Python, with the factors that the list gives it."""
    on_python = [name.split("-") for name in names if re.match(r"(py|3\.)[\d.]*(-|$)", name)]
    own = [f"py{python.replace('.', '')}", f"py{python}", python] if python else [(on_python or [["py"]])[-1][0]]
    factors = next((each for each in on_python if each[0] in own), on_python[0] if on_python else own[:1])
    return ["-".join([factors[0] if factors[0] in own else own[0], *factors[1:]]), "-".join(factors), *TEST_NAMES]


def _expanded(names: str) -> list[str]:
    """`a{1,2},b` gives a1, a2 and b."""
    found, waiting = list[str](), re.findall(r"(?:\{[^{}]*\}|[^\s,{}])+", names)[::-1]
    while waiting and len(found) < 1000:
        if group := re.search(r"\{(.*?)\}", name := waiting.pop()):
            waiting += [name.replace(group[0], each.strip(), 1) for each in group[1].split(",")][::-1]
        else:
            found.append(name)
    return found


def _configuration(shell: Shell, given: str) -> "_Ini | _Toml | None":
    for path in [given] if given else ["tox.ini", "setup.cfg", "pyproject.toml", "tox.toml"]:
        text = shell.text(path)
        if path.endswith(".toml"):
            tables = read_toml(text).get("tool", {}).get("tox", {}) if path == "pyproject.toml" else read_toml(text)
            if tables and not (text := tables.get("legacy_tox_ini", "")):
                return _Toml(path, tables)
        if re.search(r"(?m)^\s*\[testenv", text):
            return _Ini(path, text)
    return None


class _Ini:
    def __init__(self, path: str, text: str) -> None:
        ini = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error):
            ini.read_string(text)
        self.path = path
        self._sections = {
            name: {key.replace("_", ""): text for key, text in ini[section].items()}
            for section in ini.sections()
            for name in _expanded(section)
        }
        self.listed = _expanded((self._sections.get("tox") or self._sections.get("tox:tox", {})).get("envlist", ""))

    def commands(self, environment: str) -> list[str]:
        return list(filter(None, self.lines(environment, "commands")))

    def lines(self, environment: str, key: str) -> Iterator[str]:
        def included(match: re.Match[str]) -> str:
            return self._sections.get(match[1], {}).get(match[2].replace("_", ""), "")

        text = {**self._sections.get("testenv", {}), **self._sections.get(f"testenv:{environment}", {})}.get(key, "")
        for _ in range(_DEEPEST):
            text = bounded(re.sub(r"\{\[([^\]]+)\]([\w-]+)\}", included, text))
        factors = {*environment.split("-"), "linux"}
        for line in re.sub(r"\\\n", " ", text).splitlines():
            line = re.sub(r"\s#.*", "", line).strip()
            if not (conditional := re.fullmatch(r"([\w{}.!-]+(?:, *[\w{}.!-]+)*):\s+(.*)", line)):
                yield line
            elif any(
                all((factor.lstrip("!") in factors) != factor.startswith("!") for factor in condition.split("-"))
                for condition in _expanded(conditional[1])
            ):
                yield conditional[2]


class _Toml:
    """Gives its settings as an INI file would write them."""

    def __init__(self, path: str, tables: Mapping[str, Any]) -> None:
        self.path, self._tables = path, tables
        self.listed = _words(tables.get("env_list", []))

    def commands(self, environment: str) -> list[str]:
        return self.lines(environment, "commands")

    def lines(self, environment: str, key: str) -> list[str]:
        stated = {**self._tables.get("env_run_base", {}), **self._tables.get("env", {}).get(environment, {})}
        value = {name.replace("_", ""): value for name, value in stated.items()}.get(key, [])
        if key.startswith("commands"):
            return [" ".join(word if "{" in word else shlex.quote(word) for word in _words(each)) for each in value]
        if key != "setenv":
            return _words(value)
        pairs = (pair for each in listed(value) if "replace" not in each for pair in each.items())
        return [f"{name}{'|' if name == 'file' else '='}{' '.join(_words(each))}" for name, each in pairs]


def _words(value: Any) -> list[str]:
    if isinstance(value, list):
        return [word for each in value for word in _words(each)]
    if not isinstance(value, dict):
        return [str(value)]
    if value.get("replace") == "env":
        return [f"{{env:{value['name']}:{value.get('default', '')}}}"]
    if value.get("replace") == "posargs":
        default = " ".join(word if "{" in word else shlex.quote(word) for word in _words(value.get("default", [])))
        return [f"{{posargs:{default}}}"]
    return [UNKNOWN]
