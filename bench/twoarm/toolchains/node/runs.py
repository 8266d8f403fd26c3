"""Runs some test files as the project's script does, with the reference's configuration."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby, takewhile

from twoarm.core.files import File, is_inside, parent_folders
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Changes, Tree, changes_between
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.environment import JOB, REPORTS, TestCommand, guarded, inside_file
from twoarm.toolchains.interface import TestPlan, TestRequest
from twoarm.toolchains.node.builds import BUILD_FAILURES, built_once
from twoarm.toolchains.node.runners import RUNNERS, Canaries
from twoarm.toolchains.node.scripts import ScriptStep, unquoted
from twoarm.toolchains.node.workspace import TEST_FILE, Line, Workspace

_TOOLS_CONFIG = ("babel.config.*", ".babelrc*", ".swcrc", ".nycrc*", "nyc.config.*")
_CONFIG = PathSet([*(each for runner in RUNNERS.values() for each in runner.config_files), *_TOOLS_CONFIG])
_TYPES_CONFIG = PathSet(["tsconfig*.json"])
_TEST_KEYS = (
    *("jest", "mocha", "ava", "nyc", "babel", "scripts", "config"),
    *("dependencies", "devDependencies", "optionalDependencies"),
)
_STEP_OUTPUT = f"{JOB}/step.log"


def pinned_config(repository: Repository, tree: Tree, reference: Tree, checks_types: bool = False) -> Changes:
    """The changes that give a tree the reference's test configuration.

    package.json also holds things that a fix may change, so only its keys that steer the tests are put back.
    """
    ours, theirs = Workspace(repository, tree), Workspace(repository, reference)
    named = _named_paths(theirs)
    paths = {*tree, *reference}
    changes = {
        p: reference.get(p) for p in paths if p in _CONFIG or p in named or (checks_types and p in _TYPES_CONFIG)
    }
    # A package that an agent forces into its patch would stand in for the installed one, or keep it from being linked.
    installed = tuple(posixpath.join(folder, "node_modules/") for folder in theirs.packages)
    changes |= {path: None for path in tree if path not in reference and f"{path}/".startswith(installed)}
    merged = []
    for folder in {*ours.packages, *theirs.packages}:
        path = posixpath.join(folder, "package.json")
        package, wanted = ours.packages.get(folder, {}), theirs.packages.get(folder, {})
        if path in reference and not package:
            changes[path] = reference[path]
        elif any(package.get(key) != wanted.get(key) for key in _TEST_KEYS):
            package = {k: v for k, v in package.items() if k not in _TEST_KEYS}
            package |= {key: wanted[key] for key in _TEST_KEYS if key in wanted}
            merged.append(File(path, json.dumps(package, indent=2).encode()))
    return {**changes, **repository.store(merged)}


def _named_paths(workspace: Workspace) -> set[str]:
    """What the test runners' commands may name: their configuration, set-up files, or a file of variables."""
    steps = workspace.runner_steps()
    words = {
        (f, word) for f, step in steps for word in (*" ".join(step.shell).split(), *step.words[:-1], *step.options)
    }
    paths = {posixpath.normpath(posixpath.join(folder, unquoted(word).rpartition("=")[2])) for folder, word in words}
    # Node adds the extension of a module that is named without one.
    return {path + end for path in paths if not path.endswith("package.json") for end in ("", ".js")}


def plan_for(repository: Repository, request: TestRequest, base: Tree) -> TestPlan:
    """A plan with one run of each script that starts some of the files. Only the runners' own results decide."""
    tree, needs = request.tree, request.environment.dependencies
    command, workspace = needs.command or TestCommand(), Workspace(repository, tree)
    runs: dict[Line, dict[int, list[str]]] = {}  # the files, by the place of the script's step that runs them
    overlay, job = [], [inside_file("node_events.cjs"), _description(request, command)]
    for file in repository.files({path: tree[path] for path in request.test_files}):
        line, places = _start_of(workspace, file, command)
        for place in places:
            runs.setdefault(line, {}).setdefault(place, []).append(f"{WORKSPACE}/{file.path}")
        runner = RUNNERS[workspace.steps(line)[places[0]].runner or ""]
        marker = f"{request.canary}_{request.test_files.index(file.path)}_"
        skipped = [test.partition("::")[2] for test in sorted(request.skip) if test.startswith(f"{file.path}::")]
        lines = runner.canaries(Canaries(file, request.canary, marker, skipped))
        overlay.append(_with_canaries(file, lines, request.canary if command.checks_types else ""))
        job += [each for each in runner.job if each not in job]

    named = _named_paths(workspace)
    pinned = [*request.test_files, *(path for path in tree if path in _CONFIG or path in named)]
    builds = dict.fromkeys([*_newly_needed(repository, workspace, base), *map(Line._make, command.builds)])
    build = [_building(workspace, line.folder, workspace.steps(line)) for line in builds]
    typed = [f"(cd {shlex.quote(line.folder or '.')} && {line.text})" for line in builds]
    script = [f"cat {BUILD_FAILURES} 2>/dev/null"]
    is_prepared = needs.scoring_setup.before_tests or needs.before_tests
    for number, (line, files) in enumerate(runs.items()):
        steps = workspace.steps(line)[: max(files) + 1]
        # A server that a step leaves running has to last through the tests, and `before_tests` precedes every step.
        first = [] if is_prepared else list(takewhile(lambda step: not step.runner and step.words[-1] != "&", steps))
        build += [_building(workspace, line.folder, first)] if first else []
        script.append(_in(workspace, line.folder, _run(number, line, steps, len(first), files, pinned)))
        typed += [steps[place].as_typed(line.folder, paths) for place, paths in files.items()]
    build = guarded(list(built_once(build, request)), pinned)
    return TestPlan("\n".join(script), "events", overlay, job, build="\n".join(build), command="; ".join(typed))


def _start_of(workspace: Workspace, file: File, command: TestCommand) -> tuple[Line, list[int]]:
    """The line that starts a test file, and the places of its steps that run it."""
    text = file.content.decode(errors="replace")
    settled = [Line(*command.start)] if command.start and is_inside(file.path, command.start[0]) else []
    starts = [*settled, *workspace.starts(file.path, text)]
    return next((line, places) for line in starts if (places := workspace.runs(line, file.path, text)))


def _description(request: TestRequest, command: TestCommand) -> File:
    """What node_events.cjs knows of the run."""
    facts = {"canary": request.canary, "paths": list(request.test_files), "checksTypes": command.checks_types}
    return File("tests.json", json.dumps({**facts, "skip": sorted(request.skip)}).encode())


def _with_canaries(file: File, lines: Iterable[str], type_canary: str) -> File:
    """With lines at its end, which move no other, and which linters and type checks are told to pass over."""
    code = "\n/* eslint-disable */\n" + "".join(f"// prettier-ignore\n// @ts-ignore\n{line}\n" for line in lines)
    if type_canary and re.search(r"\.[cm]?tsx?$", file.path):
        code += f'void ((): "{type_canary}" => 0);\n'
    return File(file.path, file.content + code.encode(), file.mode)


def _newly_needed(repository: Repository, workspace: Workspace, base: Tree) -> list[Line]:
    """The builds of the packages that a change starts to import. The reference fix may have done without them."""
    changed = [path for path in changes_between(base, workspace.tree) if re.search(r"\.[cm]?[jt]sx?$", path)]
    old, new = (repository.texts(tree, changed) for tree in (base, workspace.tree))
    folders: set[str] = set()
    for path in (path for path in new if not TEST_FILE.fullmatch(path)):
        added = workspace.imported_by(new[path]) - workspace.imported_by(old.get(path, ""))
        folders |= added - {workspace.package_of(path)}
    return workspace.builds(filter(workspace.is_unbuilt, workspace.with_dependencies(sorted(folders))))


def programs_path(folder: str) -> str:
    """The PATH that npm gives a script in that folder."""
    folders = dict.fromkeys(reversed(["", *parent_folders(f"{folder}/")]))
    return ":".join(posixpath.join(WORKSPACE, each, "node_modules/.bin") for each in folders)


def _in(workspace: Workspace, folder: str, commands: Iterable[str]) -> str:
    """The commands, in the folder and with the variables that npm gives a package's script."""
    package = workspace.packages.get(folder, {})
    config = package.get("config")
    values = {"name": package.get("name"), "version": package.get("version")}
    values |= {f"config_{key}": value for key, value in config.items()} if isinstance(config, dict) else {}
    lines = [f"cd {shlex.quote(f'{WORKSPACE}/{folder}')} || exit"]
    lines.append(f'export PATH={shlex.quote(programs_path(folder))}:"$PATH" INIT_CWD="$PWD"')
    for key, value in values.items():
        if isinstance(value, str | int) and re.fullmatch(r"\w+", key, re.A):
            lines.append(f"export npm_package_{key}={shlex.quote(str(value))}")
    return "\n".join(["(", *lines, *commands, ")"])


def _building(workspace: Workspace, folder: str, steps: Iterable[ScriptStep]) -> str:
    """A build's steps. What one prints is shown with the tests' output, if it fails."""
    lines = []
    for step in (step for step in steps if not step.runner):
        heading = shlex.quote(f"This step of the build failed: {' '.join(step.words)}")
        note = f"{{ echo {heading}; tail -n 15 {_STEP_OUTPUT}; }} >>{BUILD_FAILURES}"
        lines.append(f"{step.command()} >{_STEP_OUTPUT} 2>&1 || {note}")
    return _in(workspace, folder, lines)


def _run(
    number: int,
    line: Line,
    steps: Sequence[ScriptStep],
    start: int,
    files: Mapping[int, Sequence[str]],
    pinned: Sequence[str],
) -> Iterator[str]:
    """A script's steps from `start` on. `files` are by the place of the step that runs them."""
    done: list[str] = []
    places = [place for place in range(start, len(steps)) if place in files or not steps[place].runner]
    for is_runner, group in groupby(places, files.__contains__):
        if not is_runner:
            yield from guarded([steps[place].command() for place in group], pinned)
            continue
        for place in group:
            if (command := steps[place].command(*files[place])) not in done:
                done.append(command)
                name = shlex.quote(f"{line.folder or '.'}, {steps[place].runner} run {len(done)}")
                yield f"TWOARM_REPORT={REPORTS}/{number}-{place}.jsonl TWOARM_PLACE={name} {command}"
