"""Follows shell commands on paper: tracks folder and variables, enters scripts and tasks, and notes the rest."""

import posixpath
import re
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from typing import Any

from twoarm.sandbox.interface import HOME, WORKSPACE
from twoarm.toolchains.stated import servers, syntax
from twoarm.toolchains.stated.documents import MALFORMED, read_env
from twoarm.toolchains.stated.expansion import bounded, expanded, holds, positional, words_of
from twoarm.toolchains.stated.job import Job
from twoarm.toolchains.stated.launchers import launched, operands, values_of
from twoarm.toolchains.stated.model import UNKNOWN, Source, StatedCommand
from twoarm.toolchains.stated.names import Purpose, purpose_of

# Follows a call of its program into the project's files, and says whether it could.
Follower = Callable[["Shell", Sequence[str]], bool]
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
# All that a project's files can read of their surroundings. The box's own PATH is put in later.
_SURROUNDINGS = {"PATH": "$PATH", "HOME": HOME, "GITHUB_WORKSPACE": WORKSPACE, "CI_PROJECT_DIR": WORKSPACE}
_SURROUNDINGS |= {"RUNNER_TEMP": "/tmp", "TMPDIR": "/tmp", "RUNNER_OS": "Linux", "OSTYPE": "linux-gnu"}
# These steer CI's installers, or name places on its machines.
_FOR_CI_ONLY = re.compile(
    r"(UV|PIP|PIPENV|POETRY|PDM|TOX|NOX|HATCH|CODECOV|COVERALLS)_\w*=|(TOXENV|VIRTUAL_ENV)="
    r"|GO(PATH|ROOT|BIN|PROXY|TOOLCHAIN|(MOD)?CACHE)=|.*(/home/runner|/opt/hostedtoolcache)"
)
_INERT = ("set", "trap", "exit", "return", "shopt", "wait", "sleep", "true", ":", "read", "umask", "popd", "command")
_INSTALLS = re.compile(r"(apt|apt-get|apt-fast|dnf|yum) install|apk add")
_NOT_WORTH_ENTERING = ("gradlew", "mvnw", "configure")


@dataclass
class Shell:
    """Where a job stands."""

    job: Job
    followers: Mapping[str, Follower]  # by the program's name
    folder: str
    source: Source
    variables: dict[str, str] = field(default_factory=dict)  # those that are exported
    private: dict[str, str] = field(default_factory=dict)
    functions: dict[str, tuple[syntax.Node, Source]] = field(default_factory=dict)
    callers: tuple[Source, ...] = ()
    entered: frozenset[tuple[str, str]] = frozenset()
    launcher: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    purpose: Purpose = Purpose.PLAIN
    is_conditional: bool = False
    printed: list[str] = field(default_factory=list)  # what `echo` and `cat` have put out

    def child(self, **changes: Any) -> "Shell":
        """A shell whose changes end with it."""
        copies = {"variables": {**self.variables}, "private": {**self.private}, "functions": {**self.functions}}
        return replace(self, **{**copies, **changes})

    def enter(self, name: str, path: str, line: int = 0) -> "Shell | None":
        """A shell for the task or script that is defined there. None if it has another purpose, or calls itself."""
        source, purpose = Source(self.in_repository(path), line), purpose_of(name)
        if purpose is Purpose.OTHER or (source.path, name) in self.entered or self.job.steps_left < 0:
            return None
        self.job.steps_left -= 1
        return self.child(
            source=source,
            private={},
            callers=(*self.callers, self.source) if self.source.path else (),
            entered=self.entered | {(source.path, name)},
            purpose=max(self.purpose, purpose if purpose is Purpose.SPECIAL else Purpose.PLAIN),
        )

    @property
    def known(self) -> Mapping[str, str]:
        return ChainMap({"PWD": self.folder}, self.private, self.variables, _SURROUNDINGS)

    def place(self, path: str) -> str:
        """Where a path leads in a box."""
        place = UNKNOWN if UNKNOWN in path else posixpath.normpath(posixpath.join(self.folder, path))
        return re.sub(rf"^{re.escape(self.job.checkout)}(?=/|$)", WORKSPACE, place)

    def in_repository(self, path: str) -> str:
        place = f"{self.place(path)}/"
        return place.removeprefix(f"{WORKSPACE}/").rstrip("/") if place.startswith(f"{WORKSPACE}/") else UNKNOWN

    def exists(self, path: str) -> bool:
        inside, project = self.in_repository(path), self.job.project
        return inside in project.tree or inside in project.folders or self.place(path) in self.job.written

    def text(self, path: str) -> str:
        written = self.job.written.get(self.place(path))
        return self.job.project.text(self.in_repository(path)) if written is None else written

    def first_file(self, *paths: str) -> str:
        """The first of these that exists, or else the last."""
        return next(filter(self.exists, paths), paths[-1])

    def env_file(self, path: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for name, value in read_env(self.text(path)).items():
            found[name] = expanded(value, {**self.known, **found}) if "${" in value else value
        return found

    def script(self, text: str, arguments: Sequence[str] | None = None) -> None:
        """Follows a script that starts at `source`."""
        if arguments is not None:
            self.private |= positional(arguments)
        start = self.source
        with suppress(*MALFORMED):
            self._execute(syntax.parse(text), start)
        self.source = start

    def _execute(self, node: syntax.Node, start: Source, success: bool | None = True) -> bool | None:
        """Whether it succeeds, or None if that cannot be told. A program's result is taken to be `success`."""
        self.job.steps_left -= 1
        match node:
            case _ if self.job.steps_left < 0:
                return None
            case syntax.Simple(words, line):
                self.source = Source(start.path, start.line and start.line + line)
                return self._simple(words, success)
            case syntax.Group(body, is_subshell):
                shell = self.child() if is_subshell else self
                return [True, *(shell._execute(each, start, success) for each in body)][-1]
            case syntax.Chain():
                return self._chain(node, start, success)
            case syntax.Redirected():
                return self._redirected(node, start, success)
            case syntax.If(condition, then, otherwise):
                result = self._execute(condition, start, None)
                self._branch(then, start, result)
                self._branch(otherwise, start, None if result is None else not result)
            case syntax.For(name, words, body):
                for value in self._expand(words)[:8]:
                    self.private[name] = value
                    self._execute(body, start)
            case syntax.Case():
                self._case(node, start)
            case syntax.Function(name, body):
                self.functions[name] = body, start
        return success

    def _branch(self, node: syntax.Node, start: Source, is_taken: bool | None) -> None:
        if is_taken is not False:
            (self if is_taken else self.child(is_conditional=True, printed=[]))._execute(node, start)

    def _chain(self, chain: syntax.Chain, start: Source, success: bool | None) -> bool | None:
        if chain.operator == "|":
            piped = self.child(printed=[])
            piped._execute(chain.left, start)
            if isinstance(chain.right, syntax.Simple) and chain.right.words[:1] == ["tee"]:
                self._write(self._expand(chain.right.words)[-1], piped.printed, "-a" in chain.right.words)
            return self._execute(chain.right, start, success)
        left, goes_on = self._execute(chain.left, start, success), chain.operator == "&&"
        if left is None:
            right = self.child(is_conditional=True)._execute(chain.right, start, success)
            return None if right == goes_on else right
        return self._execute(chain.right, start, success) if left == goes_on else left

    def _redirected(self, node: syntax.Redirected, start: Source, success: bool | None) -> bool | None:
        outer, self.printed = self.printed, [expanded(line, self.known) for line in node.document]
        result = self._execute(node.body, start, success)
        if node.target:
            self._write("".join(self._expand([node.target])), self.printed, node.appends)
        else:
            outer += self.printed
        self.printed = outer
        return result

    def _write(self, path: str, lines: Sequence[str], appends: bool) -> None:
        if not self.is_conditional:
            self.job.written[self.place(path)] = bounded("\n".join([self.text(path) if appends else "", *lines]))

    def _case(self, case: syntax.Case, start: Source) -> None:
        word = "".join(self._expand([case.word], unset=""))
        for patterns, body in case.arms:
            if UNKNOWN in word:
                self._branch(body, start, None)
            elif any(fnmatchcase(word, pattern) for pattern in self._expand(patterns)):
                self._execute(body, start)
                break

    def _expand(self, written: Sequence[str], unset: str = UNKNOWN) -> list[str]:
        known = self.known
        return [each for word in written for each in words_of(word, known, unset, not ASSIGNMENT.match(word))]

    def _simple(self, written: Sequence[str], success: bool | None) -> bool | None:
        if all(map(ASSIGNMENT.match, written)):
            for word in written:
                self._assign(self._expand([re.sub(r"(?s)=\((.*)\)$", r'="\1"', word)]), exports=False)
            return True
        if written[0] == "!":
            return None if (result := self._simple(written[1:], None)) is None else not result
        if written[0].startswith("[[ "):
            written = ["[", *re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", written[0][2:-2]), "]"]
        if written[0] in ("[", "test"):
            return holds(self._expand(written[1 : -1 if written[0] == "[" else None], unset=""), self.exists)
        if (words := self._expand(written)) and not self._built_in(words):
            self.run(words)
        return success

    def _assign(self, words: Sequence[str], exports: bool) -> None:
        for name, has_value, value in (word.partition("=") for word in words if not word.startswith("-")):
            if exports or name in self.variables or "-a" in self.private:
                earlier = self.private.pop(name, self.variables.get(name, UNKNOWN))
                self.variables[name] = value if has_value else earlier
            else:
                self.private[name] = value

    def _built_in(self, words: Sequence[str]) -> bool:
        match words:
            case ["cd" | "pushd", *_, folder]:
                self.private["OLDPWD"], self.folder = self.folder, self.place(self._folder_named(folder))
            case ["popd"]:
                self.folder = self._folder_named("-")
            case ["export" | "local" | "readonly" | "declare", *assignments]:
                self._assign(assignments, exports=words[0] == "export" or "-x" in assignments)
            case ["unset", *names]:
                self.variables = {name: value for name, value in self.variables.items() if name not in names}
            case ["set", "-a"] | ["set", "-o", "allexport"]:
                self.private["-a"] = ""
            case ["set", "+a"] | ["set", "+o", "allexport"]:
                self.private.pop("-a", None)
            case ["shift"]:
                self.private |= positional(self._expand(['"$@"'])[1:])
            case ["echo" | "printf", *text]:
                self.printed.append(" ".join(operands(text, "")).removesuffix("\\n"))
            case ["cat", *paths]:
                self.printed += map(self.text, paths)
            case ["source" | ".", path, *_]:
                if inner := self.enter(path, path, 1):
                    inner.private = self.private
                    inner.script(self.text(path))
                    self.variables, self.functions, self.folder = inner.variables, inner.functions, inner.folder
            case [name, *arguments] if name in self.functions:
                (body, start), outer = self.functions.pop(name), self._expand(['"$@"'])  # so that it cannot call itself
                self.private |= positional(arguments)
                self._execute(body, start)
                self.private |= positional(outer)
                self.functions[name] = body, start
            case _:
                return words[0] in _INERT
        return True

    def _folder_named(self, word: str) -> str:
        return self.private.get("OLDPWD", self.folder) if word == "-" else word

    def run(self, words: Sequence[str]) -> None:
        """Follows one command, whose words have their values."""
        assignments = list(takewhile(ASSIGNMENT.match, words))
        shell, words = self.child(), words[len(assignments) :]
        shell._assign(assignments, exports=True)
        if not words or shell._follow(words):
            return
        launcher, inner = launched(words)
        if not (launcher and inner):
            shell._note(words)
            return
        loads_env = launcher[0] in ("dotenv", "env-cmd")
        for path in values_of(launcher, "-[ef]" if loads_env else "--env-file") or [".env"] * loads_env:
            shell.variables = shell.env_file(path) | shell.variables
        shell.folder = shell.place("".join(values_of(launcher, "--directory")))
        shell.launcher += tuple(launcher)
        shell.run(inner)

    def _follow(self, words: Sequence[str]) -> bool:
        program = posixpath.basename(words[0]).partition("@")[0]
        if program in self.followers:
            with suppress(*MALFORMED):
                if self.followers[program](self.child(), [program, *words[1:]]):
                    return True
        if is_shell := program in ("sh", "bash", "zsh", "dash"):
            if scripts := values_of(words, "-[a-z]*c"):
                self.child(private={}).script(scripts[0], ())
                return True
            words = words[
                1 + len(list(takewhile(lambda word: word.startswith("-") or word == "pipefail", words[1:]))) :
            ]
        if not words or not (is_shell or "/" in words[0]) or program in _NOT_WORTH_ENTERING:
            return False
        text = self.text(words[0])
        if not (text and (is_shell or words[0].endswith(".sh") or re.match(r"#!.*\b(ba|z|da)?sh\b", text))):
            return False
        if inner := self.enter(posixpath.basename(words[0]), words[0], 1):
            inner.private = dict.fromkeys(["0", "BASH_SOURCE"], self.place(words[0]))
            inner.script(text, words[1:])
        return True

    def _note(self, words: Sequence[str]) -> None:
        job, named = self.job, operands(words, "-[ot]")
        if _INSTALLS.fullmatch(" ".join(named[:2])):
            job.system_packages += [name.partition("=")[0] for name in named[2:] if UNKNOWN not in name]
        if words[0] in ("cp", "mv", "ln") and len(named) == 3 and (text := self.text(named[1])):
            self._write(named[2], [text], appends=False)
        job.services = servers.after_command(job.services, [*words, *self.printed[-50:]], self.source)
        # An env file that the job made is there for the project's code to load.
        made = [path for path in (f"{WORKSPACE}/.env", self.place(".env")) if path in job.written]
        variables = {name: value for path in made for name, value in self.env_file(path).items()} | self.variables
        variables = {name: servers.on_loopback(name, value, job.hosts) for name, value in usable(variables).items()}
        command = StatedCommand(
            words=tuple(servers.on_loopback("", word, job.hosts) for word in words),
            sources=(*self.callers, self.source),
            launcher=self.launcher,
            folder=self.folder,
            variables=variables,
            before=tuple(earlier for earlier, _ in job.commands),
            services=servers.as_addressed(job.services, variables),
            system_packages=tuple(dict.fromkeys(job.system_packages)),
            requirements=self.requirements,
            runtimes={**job.runtimes},
            is_conditional=self.is_conditional,
        )
        job.commands.append((command, max(job.purpose, self.purpose)))


def usable(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables whose values are known, and mean something in a box."""
    return {
        str(name): str(value)
        for name, value in variables.items()
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.A) and not _FOR_CI_ONLY.match(f"{name}={value}")
        if UNKNOWN not in value and (name != "PATH" or "$PATH" in value)
    }
