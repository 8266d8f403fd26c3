"""Whole trials, against the bare tests. The quicker of two baselines counts, so that a slow one flatters nothing."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import docker

from benchmarks.repositories import project
from benchmarks.setting import TRIAL_TASKS, Setting, beside, cost_of, opened, seconds_of, twoarm
from twoarm.core.files import write_folder
from twoarm.core.work import Progress
from twoarm.protocol.experiment import TaskInstance
from twoarm.protocol.frozen import Frozen
from twoarm.sandbox.bubblewrap import FolderStore
from twoarm.sandbox.choice import default_image
from twoarm.sandbox.interface import WORKSPACE
from twoarm.study.context import StudyContext, open_context
from twoarm.toolchains.python.venvs import ensure_venv
from twoarm.trials.score import TaskScorer

_REPEATS, _WAIT = 2, 20


def in_bubblewrap(setting: Setting) -> Iterator[str]:
    study = setting.frozen("bubblewrap", TRIAL_TASKS, _REPEATS)
    before, (seconds, what), after = bare_tests(setting, study), mean_trial(study, jobs=1), bare_tests(setting, study)
    yield beside(what, seconds, "The bare tests", min(before, after))


def in_docker(setting: Setting) -> Iterator[str]:
    study, local = setting.frozen("docker", TRIAL_TASKS, _REPEATS), setting.frozen("bubblewrap", TRIAL_TASKS, 1)
    containers = docker.from_env().containers

    def baseline() -> float:
        run = seconds_of(lambda: containers.run(default_image(), "true", network_mode="none", remove=True), 3)
        return bare_tests(setting, local) + 2 * run

    before, (seconds, what), after = baseline(), mean_trial(study, jobs=1), baseline()
    yield beside(what, seconds, "The bare tests and two bare containers", min(before, after))


def two_jobs(setting: Setting) -> Iterator[str]:
    one, two = (mean_trial(setting.frozen("bubblewrap", TRIAL_TASKS, _REPEATS), jobs)[0] for jobs in (1, 2))
    yield beside("A trial at one job", one, "At two", two, "1.7 or more")


def whole_run(setting: Setting) -> Iterator[str]:
    tiny = setting.of(project(setting.new_folder(), functions=2))
    study = tiny.frozen("bubblewrap", TRIAL_TASKS, _REPEATS)
    trials = opened(study).lock.trials
    before, cost, after = bare_tests(tiny, study), cost_of(study, "run", "p", "--jobs", 1), bare_tests(tiny, study)
    yield beside(
        f"A whole run of {trials} trials", cost.seconds, "Their bare tests", trials * min(before, after), "1.5"
    )


def waiting_agents(setting: Setting) -> Iterator[str]:
    study = setting.frozen("bubblewrap", TRIAL_TASKS, 2 * _REPEATS, wait=_WAIT)
    trials, cost = opened(study).lock.trials, cost_of(study, "run", "p")
    what = f"A whole run of {trials} trials whose agents wait {_WAIT} s"
    yield beside(what, cost.seconds, "Their summed waits", trials * _WAIT, "0.125")


def mean_trial(study: Path, jobs: int) -> tuple[float, str]:
    """The mean time of a trial, from the ledger's first line to its last."""
    twoarm(study, "run", "p", "--jobs", jobs)
    lines = [json.loads(line) for line in (study / "results/p/ledger.jsonl").read_bytes().splitlines()]
    verdicts = [line["event"]["resolved"] for line in lines if "resolved" in line["event"]]
    taken = datetime.fromisoformat(lines[-1]["at"]) - datetime.fromisoformat(lines[0]["at"])
    return taken.total_seconds() / len(verdicts), f"A trial (of {len(verdicts)}, {verdicts.count(True)} resolved)"


def bare_tests(setting: Setting, study: Path) -> float:
    frozen = opened(study)
    with open_context(frozen.files.study, Progress()) as context:
        return statistics.mean(
            _tests(setting, context, frozen, instance) for instance in frozen.experiment.instances.values()
        )


def _tests(setting: Setting, context: StudyContext, frozen: Frozen, instance: TaskInstance) -> float:
    """pytest with no sandbox, in a fresh checkout of the fix. For other toolchains, the test command alone in a box."""
    repository, environments, environment = context.repository, context.environments, instance.environment
    base = instance.base_in(repository)
    reference = repository.apply(base, instance.reference_patch)
    if environment.dependencies.toolchain != "python":
        scorer = TaskScorer(environments, instance, frozen.lock.limits, base, reference)
        return scorer.judge(scorer.reference_fix).runs[0].exit.seconds
    checkout, installed = setting.new_folder(), setting.new_folder()
    write_folder(checkout, repository.files(environments.workspace(environment, reference)))
    moved = [replace(f, content=f.content.replace(WORKSPACE.encode(), bytes(checkout))) for f in environment.installed]
    write_folder(installed, moved)
    # A .pth file is read only in a site folder.
    paths = [line for file in moved if file.path.endswith(".pth") for line in file.content.decode().splitlines()]
    paths = [str(installed), str(checkout), *filter(os.path.isdir, paths)]
    store = context.sandbox.store
    assert isinstance(store, FolderStore)
    volume = store.path(ensure_venv(context.sandbox, environment.dependencies, []).volume)
    variables = {"PATH": os.defpath, "HOME": str(installed), "LANG": "C.UTF-8", "PYTHONPATH": ":".join(paths)}
    command = [str(volume / "bin/python"), "-m", "pytest", "-q", *instance.validation.test_files]
    began = time.perf_counter()
    result = subprocess.run(command, cwd=checkout, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode not in (0, 1):
        raise SystemExit(f"The bare tests did not run:\n{(result.stdout + result.stderr)[-2000:].decode()}")
    return time.perf_counter() - began
