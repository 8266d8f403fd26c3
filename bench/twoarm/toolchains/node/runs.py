"""Runs some test files as the project's `test` script does, with the reference's configuration."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from twoarm.core.files import File, parent_folders
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.environment import REPORTS
from twoarm.toolchains.interface import TestPlan, TestRequest
from twoarm.toolchains.node.project import read_package, runner_of
from twoarm.toolchains.node.runners import RUNNERS
from twoarm.toolchains.node.scripts import ScriptStep, steps_of, unquoted

_TRANSPILER_CONFIG = ("babel.config.*", ".babelrc*", ".swcrc")
_CONFIG = PathSet([*(each for runner in RUNNERS.values() for each in runner.config_files), *_TRANSPILER_CONFIG])
_TEST_KEYS = ("jest", "babel", "scripts", "config", "dependencies", "devDependencies", "optionalDependencies")


def pinned_config(repository: Repository, tree: Tree, reference: Tree) -> Changes:
    """The changes that give a tree the reference's test configuration.

    package.json also holds things that a fix may change, so only its keys that steer the tests are put back.
    """
    paths = [path for path in {*tree, *reference} if posixpath.basename(path) == "package.json"]
    texts, wanted = (repository.texts(side, paths) for side in (tree, reference))
    changes = {path: reference.get(path) for path in {*tree, *reference} if path in _CONFIG}
    # A package that an agent forces into its patch would stand in for the installed one, or keep it from being linked.
    installed = tuple(posixpath.join(posixpath.dirname(path), "node_modules/") for path in wanted)
    changes |= {path: None for path in tree if path not in reference and f"{path}/".startswith(installed)}
    merged = []
    for path in paths:
        package, theirs = read_package(texts.get(path, "")), read_package(wanted.get(path, ""))
        named = _named_paths(posixpath.dirname(path), theirs) - {*paths}
        changes |= {each: reference.get(each) for each in named if each in tree or each in reference}
        if path in wanted and not package:
            changes[path] = reference[path]
        elif any(package.get(key) != theirs.get(key) for key in _TEST_KEYS):
            package = {k: v for k, v in package.items() if k not in _TEST_KEYS} | {
                k: theirs[k] for k in _TEST_KEYS if k in theirs
            }
            merged.append(File(path, json.dumps(package, indent=2).encode()))
    return {**changes, **repository.store(merged)}


def _named_paths(folder: str, package: Mapping[str, Any]) -> set[str]:
    """What the test runner's command may name: its configuration, set-up files, a file of variables, or a folder."""
    steps = [step for step in steps_of(package) if step.runner]
    words = [word for step in steps for word in (*" ".join(step.shell).split(), *step.words, *step.options)]
    return {posixpath.normpath(posixpath.join(folder, unquoted(word).rpartition("=")[2])) for word in words}


def plan_for(repository: Repository, request: TestRequest) -> TestPlan:
    """A plan with one run of the `test` script for each configured folder and test runner."""
    tree, dependencies = request.tree, request.environment.dependencies
    manifests = repository.texts(tree, [path for path in tree if posixpath.basename(path) == "package.json"])
    packages = {posixpath.dirname(path): read_package(text) for path, text in manifests.items()}
    runners = {folder: runner_of(package) for folder, package in packages.items()}
    # A configuration that a script names is used from that script's folder.
    named = {path for folder, package in packages.items() for path in _named_paths(folder, package)}
    configs = [path for path in tree if path in _CONFIG]
    configured = {posixpath.dirname(path) for path in configs if "babel" not in path and path not in named} - named
    configured |= {folder for folder, package in packages.items() if runners[folder] or "jest" in package}
    groups: dict[tuple[str, str], list[str]] = {}
    overlay = []
    for file in repository.files({path: tree[path] for path in request.test_files}):
        above = list(reversed(["", *parent_folders(file.path)]))
        runner = next(filter(None, map(runners.get, above)), "vitest")
        groups.setdefault((next((f for f in above if f in configured), ""), runner), []).append(file.path)
        canaries = RUNNERS[runner].canaries(file.content, request.canary)
        overlay.append(File(file.path, file.content + canaries.encode(), file.mode))
    lines = []
    if dependencies.before_tests:
        lines.append(f"(cd {shlex.quote(dependencies.folder)} && {{ {dependencies.before_tests}\n}})")
    pinned = [*request.test_files, *configs, *sorted(named & tree.keys())]
    for number, ((folder, runner), paths) in enumerate(groups.items()):
        package = packages.get(folder, {})
        lines += ["(", *_enter(folder, package), *_group(number, folder, runner, package, paths, pinned), ")"]
    reporters = dict.fromkeys(RUNNERS[runner].reporter for _, runner in groups)
    return TestPlan("\n".join(lines), "events", overlay, job=list(reporters))


def programs_path(folder: str) -> str:
    """The PATH that npm gives a script in that folder."""
    folders = dict.fromkeys(reversed(["", *parent_folders(f"{folder}/")]))
    return ":".join(posixpath.join(WORKSPACE, each, "node_modules/.bin") for each in folders)


def _enter(folder: str, package: Mapping[str, Any]) -> Iterator[str]:
    """Gives the folder and the variables that npm gives a script."""
    config = package.get("config")
    values = {"name": package.get("name"), "version": package.get("version")}
    values |= {f"config_{key}": value for key, value in config.items()} if isinstance(config, dict) else {}
    yield f"cd {shlex.quote(f'{WORKSPACE}/{folder}')} || exit"
    yield f'export PATH={shlex.quote(programs_path(folder))}:"$PATH" INIT_CWD="$PWD"'
    for key, value in values.items():
        if isinstance(value, str | int) and re.fullmatch(r"\w+", key, re.A):
            yield f"export npm_package_{key}={shlex.quote(str(value))}"


def _group(
    number: int, folder: str, runner: str, package: Mapping[str, Any], paths: Sequence[str], pinned: Sequence[str]
) -> Iterator[str]:
    """The script's steps, up to the last that runs one of the files. Only the runner's own results decide."""
    steps = steps_of(package)
    if not any(step.runner == runner for step in steps):
        steps = [*steps_of(package, "pretest"), ScriptStep((), (runner,), runner)]
    runs = {place: list[str]() for place, step in enumerate(steps) if step.runner == runner}
    for path in paths:
        for place in [place for place in runs if steps[place].chooses(path)] or [min(runs)]:
            runs[place].append(f"{WORKSPACE}/{path}")
    last = max(place for place in runs if runs[place])
    # A build step may be the agent's code, so the tests are put back after it.
    is_built = any(not step.runner for step in steps[:last])
    if is_built:
        yield f"pinned=$(tar -cf - -C {WORKSPACE} -- {shlex.join(pinned)} | base64)"
    for place, step in enumerate(steps[: last + 1]):
        if not step.runner:
            yield step.command()
        elif runs.get(place):
            if is_built:
                yield f'echo "$pinned" | base64 -d | tar -xf - -C {WORKSPACE} --no-same-owner'
            name = shlex.quote(f"{folder or '.'}, {runner} run {list(runs).index(place) + 1}")
            variables = f"TWOARM_REPORT={REPORTS}/{number}-{place}.jsonl TWOARM_PLACE={name}"
            yield f"{variables} {step.command(*RUNNERS[runner].options.split(), *runs[place])}"
