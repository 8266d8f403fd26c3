"""The ways in which a project's tests may run: those that it states, and then the usual ones."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from twoarm.core.files import folders_of
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree, subtree
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.environment import TestCommand
from twoarm.toolchains.python.requirements import group_of_file, project_at
from twoarm.toolchains.stated.launchers import count_options, operands, values_of
from twoarm.toolchains.stated.model import UNKNOWN, Stated, StatedCommand

SETTINGS_MODULE = "DJANGO_SETTINGS_MODULE"
_MOST_STATED = 3
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_MANAGES_DJANGO = re.compile(r"django|(.*[./])?(\w*manage|django-admin)(\.py)?")
_RUNS_TESTS = re.compile(r"unittest|(.*[./])?((run|quick|load)[_-]?tests?|tests?)(\.py)?")
# pytest runs their tests, with their variables.
_OTHER_RUNNERS = ("nosetests", "nose", "nose2", "green", "stestr", "trial", "twisted.trial", "unittest-parallel")
_SELECTS = re.compile(r"-[mk]")
_SHARES_OUT = re.compile(r"--(splits|group|shard[\w-]*|num-shards|test-group[\w-]*)")
_TEST_SETTINGS = re.compile(
    r"(.*/)?(test\w*/(\w*/)?\w*settings|test\w*_settings|settings[/_]test(s|ing)?)(/__init__)?\.py"
)
_INSTALLS = re.compile(r"(.* )?(pip[\d.]* install|uv sync|(poetry|pdm) (install|sync))( .*)?")
_TAKES_VALUE = r"-[rcifCEGp]|--(requirement|constraint|[\w-]*(url|links|binary|settings?|strategy)|python|group|extra)"
_NOT_FOR_TESTS = re.compile(
    r"(?i)(pip|pipx|uv|tox|nox|hatch|poetry|pdm|pipenv|virtualenv|flit|build|twine|codecov|coveralls|\[docs?)\b.*"
)
_PREPARES = re.compile(
    r"(cp|mkdir|touch|ln|createdb|createuser|psql|mysql) .*"
    r"|.* (collectstatic|compile\w+|migrate|loaddata|init[-_]?db)( .*)?"
    r"|(.* )?(alembic|aerich|db) (.* )?upgrade( .*)?"
    r"|python\S* \S*(init|seed|migrat|creat|populat)\w*\.py( .*)?"
)


@dataclass(frozen=True)
class Way:
    """One way to run the tests, and where the project states it if it does."""

    command: TestCommand
    stated: StatedCommand | None = None
    variables: Mapping[str, str] = field(default_factory=dict)  # beyond those that are stated

    def __str__(self) -> str:
        words = [*(f"{name}={value}" for name, value in self.variables.items()), "python"]
        words += [*(self.command.program or ("-m", "pytest")), *self.command.options]
        return shlex.join(words) + (f" ({self.stated.sources[-1]})" if self.stated else "")

    @property
    def requirements(self) -> list[str]:
        """What its job installs first: requirements, and the names of extras and groups, each in brackets."""
        if not (stated := self.stated):
            return []
        installs = [each.words for each in stated.before if _INSTALLS.fullmatch(" ".join(each.words))]
        listed = [each.split(None, 1) if each.startswith("-") else [each] for each in stated.requirements]
        found = values_of(stated.launcher, "--with|-w")
        for words in (*installs, *listed, stated.launcher):
            groups = values_of(words, r"--(extras?|(only-)?group|with|only)|-[EG]")
            files = re.findall(r"(?:^| )(?:-r|--requirement)[ =]?(\S+)", " ".join(words))
            groups += [*re.findall(r"\[([\w, -]+)\]", " ".join(words)), *map(group_of_file, files)]
            found += [f"[{name}]" for names in groups for name in re.findall(r"[\w.-]+", names)]
        named = [words[words.index("install") + 1 :] for words in installs if "pip" in " ".join(words[:3])]
        found += [word for words in (*named, *listed) for word in operands(words, _TAKES_VALUE)]
        return [each for each in found if not (_NOT_FOR_TESTS.fullmatch(each) or "://" in each or UNKNOWN in each)]

    @property
    def preparation(self) -> str | None:
        """Its job's earlier commands that make files, databases or tables, for the shell."""
        earlier = (each for each in self.stated.before if each.is_sure) if self.stated else ()
        steps = (each for each in earlier if _PREPARES.fullmatch(" ".join(each.words)))
        return "\n".join(f"(cd {shlex.quote(each.folder)} && {shlex.join(each.words)})" for each in steps) or None


def test_command(stated: StatedCommand) -> TestCommand | None:
    """A stated command as the test runner's, if it is a run of Python's tests."""
    words, python_options = [stated.words[0], *_sure(stated.words[1:])], []
    if _PYTHON.fullmatch(stated.program):
        python_options = words[1 : 1 + count_options([w.removeprefix("-m") or "_" for w in words[1:]], "-[WX]")]
        words = words[1 + len(python_options) :]
    elif not stated.program.endswith(".py") or stated.program == "django-admin.py":
        words = ["-m", {"py.test": "pytest"}.get(stated.program, stated.program.partition("-admin")[0]), *words[1:]]
    length = 2 if words[:1] == ["-m"] else 1
    program, options = words[:length], words[length:]
    if len(program) < length or (length == 1 and not program[0].endswith(".py")):
        return None
    if program[-1] in _OTHER_RUNNERS:
        return TestCommand()
    if program[-1] == "pytest":
        program, options = [], _without(options, _SHARES_OUT)
        # What this one deselects, another runs.
        options = _without(options, _SELECTS) if stated.is_one_of_several else options
    elif _MANAGES_DJANGO.fullmatch(program[-1]):
        if "test" not in options:
            return None
    elif not _RUNS_TESTS.fullmatch(program[-1]) or program[-1] == "test":
        return None
    return TestCommand(
        folder=stated.folder, python_options=tuple(python_options), program=tuple(program), options=tuple(options)
    )


def _sure(words: Sequence[str]) -> list[str]:
    """Less each word that is not known, and the option that it may be the value of."""
    pairs = pairwise([*words, ""])
    return [word for word, then in pairs if UNKNOWN not in word + (then if re.fullmatch(r"-[\w-]+", word) else "")]


def _without(options: Sequence[str], unwanted: re.Pattern[str]) -> list[str]:
    def is_unwanted(word: str) -> bool:
        return bool(unwanted.fullmatch(word.partition("=")[0] if word.startswith("--") else word[:2]))

    return [word for before, word in pairwise(["", *options]) if not (unwanted.fullmatch(before) or is_unwanted(word))]


class Ways:
    """The ways to run some test files of a tree."""

    def __init__(self, repository: Repository, tree: Tree, stated: Stated, root: str, tests: Sequence[str]) -> None:
        self._repository, self._tree, self.stated, self._root = repository, tree, stated, root
        self._top, self._inside = posixpath.join(WORKSPACE, root).rstrip("/"), subtree(tree, root)
        self._tests = [f"{WORKSPACE}/{path}" for path in tests]

    def nearest_to(self, way: Way) -> Way:
        """The one that is most like a way of another tree."""
        return _counterpart(way, self.likeliest_first)

    @cached_property
    def likeliest_first(self) -> list[Way]:
        stated = sorted(self._as_stated(), key=self._names_other_tests)
        # A job that runs the tests in some unknown way may still have the variables that they need.
        others = (Way(TestCommand(), each) for each in self.stated.commands if each.variables and not stated)
        return _distinct([*_distinct(stated)[:_MOST_STATED], *self._usual(), *list(others)[-1:]])

    def _as_stated(self) -> Iterator[Way]:
        folders = {WORKSPACE, *(f"{WORKSPACE}/{each}" for each in folders_of(self._tree))}
        for stated in self.stated.commands:
            if not (command := test_command(stated)):
                continue
            if command.folder in (None, self._top):
                command = command.model_copy(update={"folder": None})
            elif command.folder not in folders:
                command = TestCommand(program=command.program)
            elif not (command.program or self._holds_tests(stated.folder)):
                continue
            script = posixpath.join(command.folder or self._top, *command.program)
            if len(command.program) != 1 or self._is_runner(posixpath.relpath(script, WORKSPACE)):
                yield Way(command, stated)

    def _holds_tests(self, place: str) -> bool:
        return not self._tests or any(f"{test}/".startswith(f"{place}/") for test in self._tests)

    def _names_other_tests(self, way: Way) -> bool:
        """Whether its command lists tests, and none of ours."""
        labels = [word for word in way.command.options if not word.startswith("-") and word != "test"]
        paths = [posixpath.join(way.command.folder or self._top, word) for word in labels]
        paths += [re.sub(r"\.(?=\w)", "/", path) + ending for path in paths for ending in ("", ".py")]
        known = [posixpath.normpath(path) for path in paths if self._has(posixpath.relpath(path, WORKSPACE))]
        return bool(known) and not any(map(self._holds_tests, known))

    def _has(self, path: str) -> bool:
        return path in self._tree or bool(subtree(self._tree, path))

    def _is_runner(self, path: str) -> bool:
        """Whether a script starts Django's or unittest's runner. One that starts pytest is passed over."""
        text = self._repository.texts(self._tree, [path]).get(path, "")
        is_manage = bool(_MANAGES_DJANGO.fullmatch(path))
        return bool(text) and (is_manage or (bool(re.search("django|unittest", text)) and "pytest" not in text))

    def _usual(self) -> list[Way]:
        settings, scripts = self._test_settings(), list[Way]()
        named = (path for path in self._inside if re.fullmatch(r"(.*/)?(manage|run_?tests)\.py", path))
        for path in sorted(named, key=self._distance)[:2]:
            if self._is_runner(posixpath.join(self._root, path)):
                is_manage = bool(_MANAGES_DJANGO.fullmatch(path))
                command = TestCommand(program=(path,), options=("test",) * is_manage)
                if is_manage and (module := self._test_settings(posixpath.dirname(path))):
                    scripts.append(Way(command, variables={SETTINGS_MODULE: module}))
                scripts.append(Way(command))
        if settings:
            scripts.append(
                Way(TestCommand(program=("-m", "django"), options=("test",)), None, {SETTINGS_MODULE: settings})
            )
        declared = project_at(self._repository, self._tree, self._root).texts.values()
        uses_pytest = any("pytest" in text for text in declared) or any(p.endswith("conftest.py") for p in self._inside)
        return [Way(TestCommand()), *scripts] if uses_pytest else [*scripts, Way(TestCommand())]

    def _distance(self, path: str) -> tuple[bool, int, bool]:
        folder = posixpath.join(self._top, posixpath.dirname(path)).rstrip("/")
        return not self._holds_tests(folder), path.count("/"), path.endswith("manage.py")

    def _test_settings(self, folder: str = "") -> str | None:
        """The module of Django's settings for tests, as it is imported from a folder of the project."""
        inside = subtree(self._inside, folder)
        texts = self._repository.texts(inside, filter(_TEST_SETTINGS.fullmatch, inside))
        found = [
            path for path, text in texts.items() if re.search(r"(?m)^(INSTALLED_APPS|DATABASES)\b|import \*", text)
        ]
        path = min(found, key=lambda path: (path.count("/"), len(path)), default=None)
        return path and re.sub(r"^src/|(/__init__)?\.py$", "", path).replace("/", ".")

    def unmentioned(self, names: Iterable[str]) -> set[str]:
        """Those of the names that no file of the tree holds."""
        left = set(names)
        for file in self._repository.files(self._tree) if left else ():
            left = {name for name in left if name.encode() not in file.content}
        return left

    def django_settings(self) -> str | None:
        """The likeliest module of Django's settings: that for tests, or else the one that manage.py names."""
        scripts = sorted((path for path in self._inside if _MANAGES_DJANGO.fullmatch(path)), key=self._distance)
        text = "".join(self._repository.texts(self._inside, scripts).values())
        return self._test_settings() or next(iter(re.findall(rf"""{SETTINGS_MODULE}\W+([\w.]+)["']""", text)), None)


def _distinct(ways: Sequence[Way]) -> list[Way]:
    """The first of each program with the same servers. Jobs that differ in less mostly fail alike."""
    first: dict[object, Way] = {}
    for way in ways:
        servers = way.stated and tuple(each.kind for each in way.stated.services)
        first.setdefault((way.command.program, way.command.folder, servers, *way.variables.values()), way)
    return list(first.values())


def _counterpart(way: Way, of_base: Sequence[Way]) -> Way:
    stated = way.stated.variables if way.stated else {}

    def likeness(other: Way) -> tuple[bool, ...]:
        variables = other.stated.variables if other.stated else {}
        return (
            other.command.program == way.command.program,
            bool(other.stated) == bool(way.stated),
            other.variables == way.variables,
            *(variables.get(name) == value for name, value in stated.items()),
            other.command == way.command,
        )

    return max(of_base, key=likeness)
