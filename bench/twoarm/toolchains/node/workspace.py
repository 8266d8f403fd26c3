"""A tree's packages: which of them starts a test file and how, and which have to be built first."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from twoarm.core.files import parent_folders
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree
from twoarm.toolchains.node.project import MANIFESTS, dependency_names, read_package, runner_of
from twoarm.toolchains.node.runners import RUNNERS, runners_imported_by
from twoarm.toolchains.node.scripts import ScriptStep, scripts_of, steps_of, unquoted

TEST_FILE = re.compile(r"(.*/)?((tests?|specs?|__tests__)/.*|([^/]*[._-])?(test|spec)(-d)?)\.[cm]?[jt]sx?")
_LISTS_PROJECTS = re.compile(r"""\b(projects|workspace)["']?\s*[:,]|defineWorkspace""")
_UNUSUAL_SCRIPT = re.compile(r"watch|debug|bench|browser|update|dev\b|ui\b|bun\b|deno")
_RARER_SCRIPT = re.compile(r"e2e|integration|cov|types")
_BUILD_SCRIPTS = ("build", "compile")
_OUTPUT = re.compile(r"(dist|build|out|lib|es|esm|cjs|umd)/")
_IMPORTED = re.compile(r"""(?:\bfrom|\bimport|\brequire)\s*\(?\s*["']((?:@[\w.-]+/)?[\w.-]+)""")
_LOADERS = {"tsx": "--import=tsx", "ts-node": "--require=ts-node/register"}


class Line(NamedTuple):
    """A line for the shell, and the folder of the package in which it runs."""

    folder: str
    text: str


class Workspace:
    """The packages of one tree, by their folders."""

    def __init__(self, repository: Repository, tree: Tree) -> None:
        self._repository, self.tree = repository, tree
        manifests = repository.texts(tree, [path for path in tree if posixpath.basename(path) == "package.json"])
        self.packages = {posixpath.dirname(path): read_package(text) for path, text in manifests.items()}
        self._steps: dict[Line, list[ScriptStep]] = {}

    def steps(self, line: Line) -> list[ScriptStep]:
        if line not in self._steps:
            self._steps[line] = steps_of(self.packages.get(line.folder, {}), line.text)
        return self._steps[line]

    def test_scripts(self, folder: str) -> list[Line]:
        """A package's scripts that start a runner, the usual one first."""
        names = [name for name in scripts_of(self.packages.get(folder, {})) if re.fullmatch(r"\w[\w:.+-]*", name)]
        names.sort(key=lambda name: (name != "test", "unit" not in name, bool(_RARER_SCRIPT.search(name))))
        lines = [Line(folder, f"npm run {name}") for name in names if not _UNUSUAL_SCRIPT.search(name)]
        return [line for line in lines if any(step.runner for step in self.steps(line))]

    def runner_steps(self) -> list[tuple[str, ScriptStep]]:
        """Each step of a script that starts a runner, after its package's folder."""
        lines = [line for folder in self.packages for line in self.test_scripts(folder)]
        return [(line.folder, step) for line in lines for step in self.steps(line) if step.runner]

    def named_tests(self) -> set[str]:
        """The files that a script hands to its runner last, by their names. Earlier ones may be set-up."""
        named = ((folder, unquoted(each)) for folder, step in self.runner_steps() for each in step.filters[-1:])
        return {posixpath.normpath(posixpath.join(folder, name)) for folder, name in named}

    def starts(self, path: str, text: str) -> list[Line]:
        """The ways in which the project may start a test file, the likeliest first."""
        above = list(reversed(["", *parent_folders(path)]))
        ranked = []
        for distance, line in ((above.index(each.folder), each) for f in above for each in self.test_scripts(f)):
            if steps := self.runs(line, path, text):
                step, is_usual = self.steps(line)[steps[0]], line.text == "npm run test"
                is_chosen = step.chooses(_below(line.folder, path))
                rank = (
                    not (runners_imported_by(text) or RUNNERS[step.runner or ""].has_globals),
                    -distance if is_usual and self._lists_projects(line.folder, step) else distance,
                    not (is_chosen and (is_usual or step.filters)),
                )
                ranked.append((rank, line))
        scripts = [line for _, line in sorted(ranked, key=lambda each: each[0])]
        return [*scripts, *self._bare_starts(path, text, above)]

    def runs(self, line: Line, path: str, text: str) -> list[int]:
        """The places of the steps that run a file. If no step's filters choose it, that is the first that could."""
        imported, steps = runners_imported_by(text), self.steps(line)
        able = [place for place, step in enumerate(steps) if step.runner and step.runner in (imported or RUNNERS)]
        able = [place for place in able if RUNNERS[steps[place].runner or ""].has_globals] or able
        chosen = [place for place in able if steps[place].chooses(_below(line.folder, path))] or able[:1]
        return [place for place in chosen if steps[place].runner == steps[chosen[0]].runner]

    def _lists_projects(self, folder: str, step: ScriptStep) -> bool:
        """Whether a runner's configuration in that folder gathers the tests of the packages below it."""
        configs = self._repository.texts(self.tree, self.configs(folder, step.runner or ""))
        texts = [*configs.values(), str(self.packages[folder].get(step.runner or "", ""))]
        return any("workspace" in path for path in configs) or any(map(_LISTS_PROJECTS.search, texts))

    def configs(self, folder: str, runner: str) -> list[str]:
        """The files in a folder that configure the runner."""
        named = PathSet(RUNNERS[runner].config_files)
        return [path for path in self._by_folder.get(folder, ()) if path in named]

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in self.tree:
            paths.setdefault(posixpath.dirname(path), []).append(path)
        return paths

    def _bare_starts(self, path: str, text: str, above: Sequence[str]) -> Iterator[Line]:
        """The runner with no options of the project's, where it is configured and where the package is."""
        packages = [self.packages[folder] for folder in above if folder in self.packages]
        runner = next(filter(None, [*runners_imported_by(text), *map(runner_of, packages)]), "vitest")
        tools = set[str]().union(*map(dependency_names, packages))
        needs_loader = runner in ("node", "mocha") and path.endswith("ts")
        loaders = [option for name, option in _LOADERS.items() if needs_loader and name in tools]
        configured = [f for f in above if self.configs(f, runner) or runner in self.packages.get(f, {})]
        for folder in dict.fromkeys([*configured, *[f for f in above if f in self.packages][:1]] or [""]):
            # A wrapper that is not known still shows which variables the tests need.
            steps = self.steps(Line(folder, "npm run test"))
            exports = [line for step in steps[-1:] for line in step.shell if line.startswith("export ")]
            prepare = ["npm run pretest"] if "pretest" in scripts_of(self.packages.get(folder, {})) else []
            command = " ".join([runner, RUNNERS[runner].mode, *loaders[:1]])
            yield Line(folder, "; ".join([*prepare, *exports, command]))

    def package_of(self, path: str) -> str:
        """The folder of the nearest package that has a name or scripts. Others only set a folder's kind of module."""
        above = reversed(parent_folders(path))
        return next((f for f in above if self.packages.get(f, {}).keys() & {"name", "scripts"}), "")

    @cached_property
    def by_name(self) -> dict[str, str]:
        """The folders of the packages that others can depend on."""
        own = [folder for folder in self.packages if posixpath.join(folder, "package.json") in MANIFESTS]
        return {str(self.packages[f]["name"]): f for f in sorted(own, key=len)[::-1] if "name" in self.packages[f]}

    def imported_by(self, text: str) -> set[str]:
        """The folders of the packages that some code imports."""
        return {self.by_name[name] for name in _IMPORTED.findall(text) if name in self.by_name}

    def with_dependencies(self, folders: Iterable[str]) -> list[str]:
        """These packages and the workspace's that they depend on, each after its own dependencies."""
        seen: set[str] = set()

        def visit(folder: str) -> Iterator[str]:
            if folder not in seen:
                seen.add(folder)
                package = self.packages.get(folder, {})
                for name in sorted(dependency_names(package, "peerDependencies") & self.by_name.keys()):
                    yield from visit(self.by_name[name])
                yield folder

        return [each for folder in folders for each in visit(folder)]

    def builds(self, folders: Iterable[str], names: Sequence[str] = _BUILD_SCRIPTS) -> list[Line]:
        """For each of these packages, the first of the scripts that it has."""
        found = ((f, [name for name in names if name in scripts_of(self.packages.get(f, {}))]) for f in folders)
        return [Line(folder, f"npm run {has[0]}") for folder, has in found if has]

    def is_unbuilt(self, folder: str) -> bool:
        """Whether an entry of the package is missing from the tree."""
        entries = [posixpath.join(folder, entry) for entry in self._entries(folder)]
        return not all(any(f"{entry}{end}" in self.tree for end in ("", ".js", "/index.js")) for entry in entries)

    def committed_output(self, folder: str) -> list[str]:
        """The folders of a package that its build writes, though they are committed."""
        has_source = any(posixpath.join(folder, name) in self._by_folder for name in ("src", "source"))
        outputs = {found[1] for entry in self._entries(folder) if (found := _OUTPUT.match(entry))}
        paths = [posixpath.join(folder, name, "") for name in sorted(outputs) if has_source or name == "dist"]
        return [path for path in paths if any(each.startswith(path) for each in self.tree)]

    def _entries(self, folder: str) -> list[str]:
        package = self.packages.get(folder, {})
        entries = _strings([package.get(key) for key in ("main", "module", "exports", "bin")])
        return [posixpath.normpath(entry) for entry in entries if "*" not in entry] or ["index.js"]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _below(folder: str, path: str) -> str:
    return posixpath.relpath(path, folder or ".")
