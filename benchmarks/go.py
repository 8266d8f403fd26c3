"""Mining a large Go repository, against running the same tests by hand with one build cache."""

import os
import posixpath
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.repositories import go_project
from benchmarks.setting import Setting, beside, cost_of, seconds_of, twoarm
from twoarm.core.cache import cache_folder, size_of
from twoarm.study.study import Study, ValidationSettings
from twoarm.study.tasks import Task, TaskStore
from twoarm.toolchains.go.releases import Release, go_on_this_machine

_FURTHER = 10


def further_candidates(setting: Setting) -> Iterator[str]:
    if not (setting.given and (setting.given / "go.mod").exists()):
        setting = setting.of(go_project(setting.new_folder(), 1 + _FURTHER))
    cache, passes = cache_folder("locks").parent, ValidationSettings().passes
    twoarm(setting.new_study("bubblewrap"), "mine", "--limit", 1)  # Go itself is installed
    first, size = setting.new_study("bubblewrap", passes), size_of(cache)
    start = cost_of(first, "mine", "--limit", 1, "--jobs", 1)
    study = setting.new_study("bubblewrap", passes)
    cost = cost_of(study, "mine", "--limit", 1 + _FURTHER, "--jobs", 1)
    store, grown = TaskStore(Study(study)), size_of(cache) - size
    further = len(store.validated()) - len(TaskStore(Study(first)).validated())
    by_hand = _by_hand(setting, store, store.accepted())
    what = f"A further candidate (of {further}, at one job)"
    yield beside(what, (cost.seconds - start.seconds) / further, "A task's tests by hand", by_hand, "3, and 15 s")
    yield f"The first task: {start.seconds:.1f} s. Peak memory of one process: {cost.megabytes:.0f} MB."
    yield f"Cache for each further task: {grown / _FURTHER / 1024**2:.1f} MB, target 50 MB."


def _by_hand(setting: Setting, store: TaskStore, tasks: list[Task]) -> float:
    """The mean time to test a task's packages before and after its fix. The first task only warms the cache."""
    checkout, cache = setting.new_folder(), setting.new_folder()
    subprocess.run(["git", "clone", "--quiet", "--shared", setting.repository, checkout], check=True)

    def test(task: Task, commit: str) -> float:
        assert task.validation
        needs = store.environment(task, task.validation).dependencies
        packages = {str(checkout / posixpath.dirname(path)) for path in task.validation.test_files}
        for arguments in ([commit], [task.commit, "--", *task.validation.test_files]):
            subprocess.run(["git", "-C", checkout, "checkout", "--quiet", "--force", *arguments], check=True)
        command = [go_on_this_machine(Release.of(needs)), "test", "-count=1", "-vet=off", *packages]
        variables = {**os.environ, **needs.variables, "GOCACHE": str(cache), "GOTOOLCHAIN": "local", "CC": "gcc"}
        folder = Path(checkout, needs.root)
        return seconds_of(lambda: subprocess.run(command, cwd=folder, env=variables, capture_output=True))

    _, *further = (test(task, task.base) + test(task, task.commit) for task in tasks)
    return sum(further) / len(further)
