"""The Python projects in a tree, and what each says it needs in its files and its built metadata."""

import configparser
import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.markers import Marker
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree, subtree
from twoarm.toolchains.stated.documents import MALFORMED, listed, read_toml, table

DECLARES_BUILD = ("pyproject.toml", "setup.py", "setup.cfg")
DECLARING_FILES = PathSet(
    [
        *(f"/{name}" for name in (*DECLARES_BUILD, "tox.ini", "uv.lock", "poetry.lock", "pdm.lock", ".python-version")),
        *("/Pipfile", "/Pipfile.lock", "/*requirements*.txt", "/*/*requirements*.txt", "/requirements*/**/*.txt"),
        *("/*/requirements/*.txt", "/.github/**/*requirements*.txt"),
    ]
)
# The words that the names of extras, groups and requirements files are made of.
_TEST_WORDS = frozenset({"test", "tests", "testing", "unit", "pytest"})
_TOOL_WORDS = frozenset(
    ["dev", "develop", "development", "local", "lint", "linting", "style", "format", "types", "typing", "mypy"]
)
_PLAIN_WORDS = frozenset({"", "requirements", "txt", "base", "main", "common"})
_SETUPTOOLS = {"requires": ["setuptools>=40.8"], "build-backend": "setuptools.build_meta:__legacy__"}
_TESTS_REQUIRE = re.compile(r"""tests_require\s*=\s*[\[(]((?:[^\])"']|"[^"]*"|'[^']*')*)""")
_RUNTIME = ""
_EXTRA_CLAUSE = re.compile(r"""extra == "([^"]+)\"""")
_MODULE = re.compile(r"(?:src/|lib/)?(\w+)(?:/__init__)?\.py")
_NOT_THE_PROJECT = re.compile(r"setup|conftest|noxfile|tasks|docs?|examples?|scripts|tools|tests?(_.*)?|__\w+__")
_MANIFEST = re.compile(
    r"(?!(.*/)?(tests?|examples?|docs?|testdata|fixtures|vendor)/)(.*/)?(pyproject\.toml|setup\.(py|cfg))"
)
# Modules whose names say little about their packages'.
_PACKAGES = {
    "pil": "pillow",
    "bs4": "beautifulsoup4",
    "sklearn": "scikitlearn",
    "cv2": "opencv",
    "mysqldb": "mysqlclient",
}
_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")


@dataclass(frozen=True)
class Needs:
    """A project's requirements, before they are resolved."""

    own: tuple[str, ...]  # the names of the projects that come from the workspace
    required: tuple[str, ...]  # by the code
    tools: tuple[str, ...]  # for the tests, and then for development; installed where they resolve
    locked: tuple[str, ...]  # versions that the project's lock file prefers
    overrides: tuple[str, ...] = ()  # of what its dependencies ask for
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # every extra, group and requirements file

    def joined(self, later: "Needs") -> "Needs":
        """For an environment in which both a base and its fix can run. The later one wins a conflict."""

        def union(old: Iterable[str], new: tuple[str, ...]) -> tuple[str, ...]:
            replaced = set(map(name_of, new))
            return (*new, *(text for text in old if name_of(text) not in replaced))

        groups = {name: union(self.groups.get(name, ()), texts) for name, texts in later.groups.items()}
        required, tools = union(self.required, later.required), union(self.tools, later.tools)
        return replace(later, required=required, tools=tools, groups={**self.groups, **groups})

    @property
    def wanted(self) -> set[str]:
        return {*self.required, *self.tools}

    @property
    def names(self) -> list[str]:
        return [name_of(text) for text in (*self.required, *self.tools)]

    def with_stated(self, texts: Sequence[str]) -> "Needs":
        """With the groups that are named in brackets, and those other requirements of which it says nothing yet."""
        groups = (self.groups.get(canonicalize_name(text[1:-1]), ()) for text in texts if text.startswith("["))
        needs = replace(self, tools=tuple(dict.fromkeys([*self.tools, *(text for group in groups for text in group)])))
        known = {*needs.names, *needs.own}
        others = {name_of(str(each)): str(each) for each in _parsed(texts)}
        return replace(needs, tools=(*needs.tools, *(text for name, text in others.items() if name not in known)))

    def with_sibling(self, name: str, sibling: "Needs") -> "Needs":
        extras = {
            extra for each in _parsed(self.wanted) if canonicalize_name(each.name) == name for extra in each.extras
        }
        more = (text for extra in sorted(extras) for text in sibling.groups.get(canonicalize_name(extra), ()))
        required = (*self.required, *sibling.required)
        needs = self.with_groups_of(name, sibling)
        return replace(needs, own=(*self.own, name), required=required, tools=(*self.tools, *more))

    def with_groups_of(self, name: str, other: "Needs") -> "Needs":
        """With another project's lists to choose from, should the tests turn out to need one."""
        groups = {f"{name}-{group}".rstrip("-"): texts for group, texts in other.groups.items()}
        return replace(self, groups={**groups, **self.groups}, overrides=self.overrides or other.overrides)


class PythonProject:
    """What the files in a project's folder declare."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        """`texts` holds the DECLARING_FILES of the project's folder."""
        self.texts = texts
        self._pyproject = read_toml(texts.get("pyproject.toml", ""))
        self._poetry: dict[str, Any] = self._pyproject.get("tool", {}).get("poetry", {})

    def has_build_of(self, other: "PythonProject") -> bool:
        """Whether building the two gives the same requirements. A build may read them from any of the lists."""

        def read_by_build(texts: Mapping[str, str]) -> dict[str, str]:
            return {path: text for path, text in texts.items() if path in DECLARES_BUILD or path.endswith(".txt")}

        return read_by_build(self.texts) == read_by_build(other.texts)

    @property
    def build_requirements(self) -> list[str]:
        system = self._pyproject.get("build-system", _SETUPTOOLS)
        implied = [] if "build-backend" in system else _SETUPTOOLS["requires"]
        return list(map(str, _parsed([*implied, *system.get("requires", [])])))

    @property
    def backend(self) -> list[str]:
        """The name of its build backend, and then the folders that hold it."""
        system = {**_SETUPTOOLS, **table(self._pyproject.get("build-system"))}
        return list(map(str, [system["build-backend"], *listed(system.get("backend-path"))]))

    @property
    def name(self) -> str | None:
        in_script = re.search(r"""\bname\s*=\s*["']([\w.-]+)""", self.texts.get("setup.py", ""))
        declared = self._pyproject.get("project", {}).get("name") or self._poetry.get("name")
        declared = declared or read_ini(self.texts.get("setup.cfg", "")).get("metadata", "name", fallback="")
        return canonicalize_name(str(declared or (in_script[1] if in_script else ""))) or None

    @property
    def is_installable(self) -> bool:
        if self._pyproject.get("tool", {}).get("uv", {}).get("package") is False:
            return False
        if self._poetry.get("package-mode") is False:
            return False
        return "setup.py" in self.texts or "build-system" in self._pyproject or "project" in self._pyproject

    @property
    def is_application(self) -> bool:
        """It has no name or no way to build it, so its tests may well run from the source folder alone."""
        return "setup.py" not in self.texts and not (self.name and "build-system" in self._pyproject)

    @property
    def requires_python(self) -> str:
        declared = self._pyproject.get("project", {}).get("requires-python")
        declared = declared or read_ini(self.texts.get("setup.cfg", "")).get("options", "python_requires", fallback="")
        in_script = re.search(r"""python_requires\s*=\s*["']([^"']+)""", self.texts.get("setup.py", ""))
        poetry = str(self._poetry.get("dependencies", {}).get("python", ""))
        used = re.match(r"3\.\d+", self.texts.get(".python-version", ""))
        declared = declared or (in_script[1] if in_script else "") or _poetry_specifier(poetry)
        return str(declared or (f">={used[0]}" if used else ""))

    def needs(self, metadata: bytes | None) -> Needs:
        name, extras = self._declared_by_project(metadata)
        groups = [*extras.items(), *self._dependency_groups(), *self._requirement_files(), *self._test_runners()]

        def expanded(texts: Iterable[str], seen: frozenset[str] = frozenset()) -> Iterator[str]:
            for requirement in _parsed(texts):
                if canonicalize_name(requirement.name) != name:
                    yield str(requirement)
                    continue
                # The project asks for its own extras. A released copy of it must never be installed.
                for extra in sorted(set(map(canonicalize_name, requirement.extras)) - seen):
                    yield from expanded(extras.get(extra, []), seen | {extra})

        lists: dict[str, tuple[str, ...]] = {}
        for group, texts in groups:
            key = canonicalize_name(group)
            lists[key] = tuple(sorted({*lists.get(key, ()), *expanded(texts)}))

        def of(names: Iterable[str]) -> list[str]:
            return sorted({text for each in names for text in lists.get(canonicalize_name(each), ())})

        def made_of(words: frozenset[str]) -> list[str]:
            return [group for group in lists if (own := set(group.split("-")) - _PLAIN_WORDS) and own <= words]

        uv = self._pyproject.get("tool", {}).get("uv", {})
        by_default = self._pyproject.get("dependency-groups", {}) if uv.get("default-groups") == "all" else []
        tools = of([*made_of(_TEST_WORDS | _TOOL_WORDS), *(by_default or listed(uv.get("default-groups")))])
        return Needs(
            own=(name,) if name else (),
            required=lists.get(_RUNTIME, ()),
            tools=tuple(dict.fromkeys([*of(made_of(_TEST_WORDS)), *tools])),
            locked=self._locked(),
            overrides=tuple(map(str, _parsed(uv.get("override-dependencies", [])))),
            groups=lists,
        )

    def _declared_by_project(self, metadata: bytes | None) -> tuple[str | None, dict[str, list[str]]]:
        if metadata is None:
            project = self._pyproject.get("project", {})
            poetry = _poetry_requirements(self._poetry.get("dependencies", {}))
            name = self.name
            extras = {
                _RUNTIME: [*project.get("dependencies", []), *poetry],
                **project.get("optional-dependencies", {}),
            }
        else:
            fields, _ = parse_email(metadata)
            name, extras = fields.get("name"), {}
            for requirement in _parsed(fields.get("requires_dist", [])):
                marker = str(requirement.marker or "")
                if found := _EXTRA_CLAUSE.findall(marker):
                    # The extra is being asked for, so its clause holds; the rest of the marker stays.
                    requirement.marker = Marker(_EXTRA_CLAUSE.sub('python_version >= "3"', marker))
                for extra in found or [_RUNTIME]:
                    extras.setdefault(extra, []).append(str(requirement))
        return name and canonicalize_name(name), {canonicalize_name(k): v for k, v in extras.items()}

    def _dependency_groups(self) -> Iterator[tuple[str, list[str]]]:
        groups = {canonicalize_name(k): v for k, v in self._pyproject.get("dependency-groups", {}).items()}

        def members(group: str, seen: frozenset[str]) -> Iterator[str]:
            for item in groups.get(canonicalize_name(group), []) if group not in seen else []:
                yield from ([item] if isinstance(item, str) else members(item.get("include-group", ""), seen | {group}))

        for group in groups:
            yield group, list(members(group, frozenset()))
        tools = self._pyproject.get("tool", {})
        for tool in ("uv", "rye"):
            yield "dev", tools.get(tool, {}).get("dev-dependencies", [])
        yield from tools.get("pdm", {}).get("dev-dependencies", {}).items()
        yield "dev", _poetry_requirements(self._poetry.get("dev-dependencies", {}))
        for name, group in self._poetry.get("group", {}).items():
            yield name, _poetry_requirements(group.get("dependencies", {}))
        pipfile = read_toml(self.texts.get("Pipfile", ""))
        for name, key in ((_RUNTIME, "packages"), ("dev", "dev-packages")):
            yield name, _poetry_requirements(table(pipfile.get(key)))

    def _requirement_files(self) -> Iterator[tuple[str, list[str]]]:
        def lines(path: str, seen: frozenset[str]) -> Iterator[str]:
            for line in self.texts.get(path, "").replace("\r\n", "\n").replace("\\\n", " ").splitlines():
                if included := re.match(r"\s*(?:-r|--requirement)[\s=]*(\S+)", line):
                    other = posixpath.normpath(posixpath.join(posixpath.dirname(path), included[1]))
                    yield from lines(other, seen | {path}) if other not in seen else []
                else:
                    yield re.sub(r"(^|\s)(#|--hash).*", "", line).strip()

        for path in self.texts:
            if path.endswith(".txt"):
                yield group_of_file(path), list(lines(path, frozenset()))

    def _test_runners(self) -> Iterator[tuple[str, list[str]]]:
        for name, hatch in self._pyproject.get("tool", {}).get("hatch", {}).get("envs", {}).items():
            if name in ("default", "hatch-test", *_TEST_WORDS):
                yield "dev", [*hatch.get("dependencies", []), *hatch.get("extra-dependencies", [])]
        for file, section, key in (("tox.ini", "testenv", "deps"), ("setup.cfg", "options", "tests_require")):
            yield "dev", read_ini(self.texts.get(file, "")).get(section, key, fallback="").splitlines()
        for inside in _TESTS_REQUIRE.findall(self.texts.get("setup.py", "")):
            yield "dev", [text for _, text in re.findall(r"""(["'])(.*?)\1""", inside)]

    def _locked(self) -> tuple[str, ...]:
        locks = [read_toml(self.texts.get(path, "")) for path in _LOCKS]
        packages = [package for lock in locks for package in lock.get("package", []) if "version" in package]
        pins = {f"{package['name']}=={package['version']}" for package in packages}
        with suppress(*MALFORMED):
            pipenv = json.loads(self.texts.get("Pipfile.lock", ""))
            entries = (*pipenv["default"].items(), *pipenv["develop"].items())
            pins |= {name + entry["version"] for name, entry in entries if "version" in entry}
        return tuple(sorted(pins))


def group_of_file(path: str) -> str:
    """The name that a requirements file goes by, such as `dev` for requirements/dev.txt."""
    return "-".join(sorted(set(re.split(r"[-_./]", path.lower())) - _PLAIN_WORDS - {"workspace"}))


def read_ini(text: str) -> configparser.RawConfigParser:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        parser.read_string(text)
    return parser


def _parsed(texts: Iterable[str]) -> Iterator[Requirement]:
    """Options, blank lines and bare paths are not requirements that an index can meet."""
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if (requirement.url or "").startswith("file:"):
            requirement.url = None  # a sibling in the repository, which is known by its name
        yield requirement


def name_of(requirement: str) -> str:
    """The package's name, in the form in which names are compared."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def bare_name(name: str) -> str:
    """A package's or module's name, in the form in which the two are compared."""
    letters = re.sub(r"[\W_]", "", name.lower())
    return _PACKAGES.get(letters, letters)


def is_in(module: str, package: str) -> bool:
    """Whether, by their names, a package may hold a module, as PyYAML holds `yaml`."""
    package = bare_name(package)
    names = [name for name in map(bare_name, module.split(".")[:2]) if len(name) > 2]
    return any(name in package or (len(package) > 3 and package in name) for name in names)


def _poetry_requirements(entries: Mapping[str, Any]) -> list[str]:
    requirements = []
    for name, entry in entries.items():
        details = entry if isinstance(entry, dict) else {"version": entry if isinstance(entry, str) else "*"}
        if name != "python" and "version" in details and not details.get("optional"):
            requirements.append(f"{name}[{','.join(details.get('extras', []))}]{_poetry_specifier(details['version'])}")
    return requirements


def _poetry_specifier(constraint: str) -> str:
    match = re.fullmatch(r"([~^]?)\s*(\d+(?:\.\d+)*)", constraint.strip())
    if not match:
        return constraint if re.fullmatch(r"[<>=!~][^|^]*", constraint) else ""
    operator, numbers = match[1], match[2].split(".")
    if not operator:
        return f"=={match[2]}"
    held = 2 if operator == "~" else next((i + 1 for i, n in enumerate(numbers) if int(n)), len(numbers))
    return f">={match[2]},=={'.'.join(numbers[:held])}.*"


def project_at(repository: Repository, tree: Tree, folder: str) -> PythonProject:
    inside = subtree(tree, folder)
    # A workspace's members share the lock file at its top.
    return PythonProject(
        repository.texts(tree, _LOCKS) | repository.texts(inside, [p for p in inside if p in DECLARING_FILES])
    )


def project_folders(repository: Repository, tree: Tree) -> dict[str, str]:
    """By each project's name."""
    named = {}
    for path, text in repository.texts(tree, filter(_MANIFEST.fullmatch, tree)).items():
        if name := PythonProject({posixpath.basename(path): text}).name:
            named[name] = posixpath.dirname(path)
    return named


def modules_in(tree: Tree, folder: str) -> set[str]:
    """The top-level packages, or the top-level modules of a project that has no package."""
    matches = filter(None, map(_MODULE.fullmatch, subtree(tree, folder)))
    found = [match for match in matches if not _NOT_THE_PROJECT.fullmatch(match[1])]
    packages = [match for match in found if match[0].endswith("/__init__.py")]
    return {match[1] for match in packages or found}
