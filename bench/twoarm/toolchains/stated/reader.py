"""Gathers what a tree states, and puts first what is likeliest to run the project's ordinary tests."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.stated import servers
from twoarm.toolchains.stated.circleci import circleci_jobs
from twoarm.toolchains.stated.containers import Compose, follow_docker
from twoarm.toolchains.stated.documents import MALFORMED
from twoarm.toolchains.stated.github import github_jobs
from twoarm.toolchains.stated.gitlab import gitlab_jobs
from twoarm.toolchains.stated.job import Job, Project
from twoarm.toolchains.stated.make import follow_just, follow_make, follow_taskfile
from twoarm.toolchains.stated.model import UNKNOWN, Source, Stated, StatedCommand, StatedService
from twoarm.toolchains.stated.names import TEST_NAMES, Purpose, speaks_of_tests, words_in
from twoarm.toolchains.stated.package_scripts import follow_manager, follow_many
from twoarm.toolchains.stated.python_tasks import (
    TASK_RUNNERS,
    follow_hatch,
    follow_nox,
    follow_task,
    hatch_environments,
)
from twoarm.toolchains.stated.shell import Follower, Shell, usable
from twoarm.toolchains.stated.tox import follow_tox, other_environments

_CI_READERS = (github_jobs, gitlab_jobs, circleci_jobs)
# To learn from a further kind of file, add the program that reads it here, and its usual call to `_usual_calls`.
_FOLLOWERS: dict[str, Follower] = {
    **dict.fromkeys(["make", "gmake"], follow_make),
    **dict.fromkeys(["npm", "pnpm", "yarn", "bun", "node"], follow_manager),
    **dict.fromkeys(["npm-run-all", "npm-run-all2", "run-s", "run-p", "concurrently"], follow_many),
    **dict.fromkeys(["docker", "docker-compose", "podman", "podman-compose"], follow_docker),
    **dict.fromkeys(TASK_RUNNERS, follow_task),
    "task": lambda shell, words: follow_taskfile(shell, words) or follow_task(shell, words),
    "just": follow_just,
    "tox": follow_tox,
    "nox": follow_nox,
    "hatch": follow_hatch,
}
_TEST_SCRIPTS = ("scripts/test", "scripts/test.sh", "script/test", "test.sh", "run_tests.sh", "run-tests.sh")
_COMPOSE_FILE = re.compile(
    r"((tests?|docker|dev|ci|\.devcontainer)/)?((docker-)?compose([.-](test\w*|ci|dev\w*|local))?|local)\.ya?ml"
)
_EXAMPLE_FILES = (
    ".env.dist",
    ".env.template",
    ".env.sample",
    "example.env",
    "env.example",
    ".env.example",
    ".env.test",
)
_TEST_WORD = re.compile(r"test|jest|mocha")
_TEST_FOLDER = re.compile(r"tests?|testing|src|test_?(proj|app)\w*")


def read_stated(repository: Repository, tree: Tree, root: str = "", python: str = "") -> Stated:
    """What the tree states for the project in the folder `root`. `python`, such as 3.12, chooses among environments."""
    project = Project(repository, tree, root, python)
    in_ci = [job for read in _CI_READERS for job in read(project, _new_shell) if _concerns(project, job)]
    in_ci.sort(key=lambda job: (job.purpose, -sum(map(speaks_of_tests, job.name.split())), len(words_in(job.name))))
    composed = _composed(project)
    examples, addressed = _example_variables(project, {service.host for service in composed})
    likely = _likely_services(in_ci, [*composed, *addressed])
    from_ci = _ranked(project, in_ci)
    models = [command for rank, command in from_ci if not rank.is_special or command.services]
    from_runners = _ranked(project, _task_runner_jobs(project))
    from_runners = [(rank, _in_surroundings(command, models, likely)) for rank, command in from_runners]
    distinct: dict[object, StatedCommand] = {}
    for _, command in sorted([*from_ci, *from_runners], key=lambda pair: pair[0]):
        kinds = tuple(service.kind for service in command.services)
        distinct.setdefault((command.words, command.folder, *sorted(command.variables.items()), kinds), command)
    everywhere = [*likely, *(service for job in in_ci for service in job.services), *composed, *addressed]
    return Stated(list(distinct.values()), likely, examples, _one_of_each(everywhere))


class _Rank(NamedTuple):
    """The lowest comes first."""

    distance: int
    is_special: bool
    is_outside_ci: bool  # CI is known to work, whereas a task runner's file can go stale
    purpose: Purpose
    is_conditional: bool
    lacking_services: int
    services: int


def _new_shell(job: Job) -> Shell:
    return Shell(job, _FOLLOWERS, job.project.folder, Source(""))


def _usual_calls(shell: Shell) -> Iterator[list[str]]:
    """How a developer would start the tests, with each task runner."""
    yield ["tox"]
    with suppress(*MALFORMED):
        yield from (["tox", "-e", name] for name in other_environments(shell))
    with suppress(*MALFORMED):
        environments = hatch_environments(shell)
        yield from [["hatch", "test"]] * ("hatch-test" in environments)
        for name in filter(environments.__contains__, (*TEST_NAMES, "default")):
            scripts = {**environments.get("default", {}).get("scripts", {}), **environments[name].get("scripts", {})}
            yield from (["hatch", "run", f"{name}:{each}"] for each in (*TEST_NAMES, "run", "cov") if each in scripts)
    yield ["nox"]
    yield from ([program, name] for program in ("make", "just", *TASK_RUNNERS) for name in TEST_NAMES)
    yield from (["npm", "run", name] for name in ("test", "test:unit", "unit"))
    yield from (["sh", path] for path in _TEST_SCRIPTS)


def _task_runner_jobs(project: Project) -> Iterator[Job]:
    for folder in dict.fromkeys([project.folder, WORKSPACE]):
        for words in _usual_calls(_new_shell(Job(project)).child(folder=folder)):
            job = Job(project)
            _new_shell(job).child(folder=folder).run(words)
            job.commands = [(command, purpose) for command, purpose in job.commands if command.sources[0].path]
            yield job


def _distance(project: Project, command: StatedCommand, is_own: bool = False) -> int | None:
    """How far from the project's folder a command runs. None if it is for another project."""
    folder, own = f"{command.folder}/", f"{project.folder}/"
    if UNKNOWN in folder or not folder.startswith(f"{WORKSPACE}/"):
        return None
    if folder[len(WORKSPACE) + 1 : -1] not in project.folders:  # the job makes it, as to try an installed copy
        return 4 if folder.startswith(own) else None
    if folder.startswith(own):
        return 0 if is_own or folder == own or _TEST_FOLDER.fullmatch(folder[len(own) : -1]) else 2
    if own.startswith(folder):
        return 1 if any(posixpath.basename(project.root) in word for word in (*command.launcher, *command.words)) else 3
    return 3 if is_own else None


def _concerns(project: Project, job: Job) -> bool:
    return not job.commands or any(_distance(project, command) is not None for command, _ in job.commands)


def _ranked(project: Project, jobs: Iterable[Job]) -> list[tuple[_Rank, StatedCommand]]:
    ranked = []
    for job in jobs:
        is_ci, runs = bool(job.name), Counter(_tool(command) for command, _ in job.commands)
        for command, purpose in job.commands:
            runners = [each.path for each in command.sources if not (is_ci and each.path == command.sources[0].path)]
            is_own = posixpath.dirname(runners[0]) == project.root if runners else False
            if (distance := _distance(project, command, is_own)) is None:
                continue
            is_special, services = purpose >= Purpose.SPECIAL, command.services
            lacking = sum(service.kind not in servers.USUAL_PORTS for service in services)
            rank = _Rank(distance, is_special, not is_ci, purpose, command.is_conditional, lacking, len(services))
            ranked.append((rank, replace(command, is_one_of_several=is_ci or runs[_tool(command)] > 1)))
    return sorted(ranked, key=lambda pair: pair[0])


def _likely_services(in_ci: Sequence[Job], for_development: Sequence[StatedService]) -> tuple[StatedService, ...]:
    """Those of CI, or where it runs no tests, a developer's. A job named after its database is only an alternative."""
    words = (word for job in in_ci for command, _ in job.commands for word in command.words[:3])
    if not (any(job.services for job in in_ci) or any(map(_TEST_WORD.search, words))):
        return _one_of_each(for_development)
    general = [job for job in in_ci if not servers.kind_in(job.name)]
    if not any(speaks_of_tests(job.name) or job.services for job in general):
        general = list(in_ci[:1])
    return _one_of_each(service for job in general for service in job.services)


def _tool(command: StatedCommand) -> str:
    """What the command runs, however that is spelled: pytest, manage.py, go test."""
    named = [posixpath.basename(word) for word in command.words if not word.startswith("-")]
    if re.fullmatch(r"python[\d.]*", command.program):
        return command.words[command.words.index("-m") + 1] if "-m" in command.words[:-1] else "".join(named[1:2])
    return " ".join(named[: 2 if command.program in ("go", "cargo") else 1])


def _in_surroundings(
    command: StatedCommand, from_ci: Sequence[StatedCommand], spare: Sequence[StatedService]
) -> StatedCommand:
    """A task runner's command, with what CI provides where it runs the same tool. Failing that, with any services."""
    if not (model := next((each for each in from_ci if _tool(each) == _tool(command)), None)):
        wanted = servers.addressed(command.variables, command.sources[-1])
        return replace(command, services=command.services or _one_of_each([*spare, *wanted]))
    return replace(
        command,
        variables={**model.variables, **command.variables},
        services=command.services or model.services,
        system_packages=command.system_packages or model.system_packages,
        runtimes=model.runtimes,
    )


def _one_of_each(services: Iterable[StatedService]) -> tuple[StatedService, ...]:
    """The first on each kind's usual port, of the kinds that can be provided."""
    first: dict[int, StatedService] = {}
    for service in services:
        if service.kind in servers.USUAL_PORTS:
            first.setdefault(servers.USUAL_PORTS[service.kind], service)
    return tuple(first.values())


def _composed(project: Project) -> list[StatedService]:
    """The servers of the compose files that are for development, those for tests first."""
    job = Job(project)
    for prefix in dict.fromkeys([f"{project.root}/".lstrip("/"), ""]):
        paths = [
            path for path in project.tree if path.startswith(prefix) and _COMPOSE_FILE.fullmatch(path, len(prefix))
        ]
        for path in sorted(paths, key=lambda path: ("test" not in path, len(path))):
            with suppress(*MALFORMED):
                compose = Compose(_new_shell(job).child(folder=WORKSPACE), [path])
                compose.start(list(compose.containers))
    return job.services


def _example_variables(project: Project, hosts: Collection[str]) -> tuple[dict[str, str], list[StatedService]]:
    """The variables of the example env files, and the servers that they address."""
    shell = _new_shell(Job(project))
    variables, services = dict[str, str](), list[StatedService]()
    for path in (posixpath.join(folder, name) for folder in (WORKSPACE, project.folder) for name in _EXAMPLE_FILES):
        stated = {name: servers.on_loopback(name, value, hosts) for name, value in usable(shell.env_file(path)).items()}
        variables |= stated
        services[:0] = servers.addressed(stated, Source(shell.in_repository(path)))
    return variables, services
