"""Starting up, screening a history, and validating tasks."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.repositories import project
from benchmarks.setting import TRIAL_TASKS, Setting, beside, cost_of, seconds_of, twoarm
from benchmarks.trials import bare_tests
from screening import screen_history
from twoarm.repository.git import open_repository
from twoarm.sandbox.bubblewrap import FolderStore
from twoarm.study.study import Study, ValidationSettings
from twoarm.study.tasks import TaskStore

_TASKS, _COMMITS = 20, 8000


def help_page(setting: Setting) -> Iterator[str]:
    folder = setting.new_folder()
    start = seconds_of(lambda: subprocess.run([sys.executable, "-c", ""], check=True), 9)
    yield beside("twoarm --help", seconds_of(lambda: twoarm(folder, "--help"), 9), "Python alone", start, "under 0.3 s")


def screen(setting: Setting) -> Iterator[str]:
    path = setting.given or project(setting.new_folder(), _COMMITS)
    twoarm(study := setting.new_folder(), "init", path)
    commits = int(subprocess.check_output(["git", "-C", path, "rev-list", "--count", "HEAD"]))
    log = seconds_of(lambda: subprocess.check_output(["git", "-C", path, "log", "--numstat"]))
    with open_repository(path) as repository:
        seconds = seconds_of(lambda: screen_history(Study(study).projects[0], repository))
    yield beside(f"Screening {commits:,} commits", seconds, "git log --numstat", log, "under 1")


def mine(setting: Setting) -> Iterator[str]:
    first = cost_of(setting.new_study("bubblewrap"), "mine", "--limit", _TASKS, "--jobs", 2)
    # Only the package cache stays.
    stores = [FolderStore(switch_user) for switch_user in (False, True)]
    environments = [(store, name) for store in stores for name in store.sizes() if name.startswith("env-")]
    for store, name in environments:
        store.remove(name)
    study = setting.new_study("bubblewrap")
    cost = cost_of(study, "mine", "--limit", _TASKS, "--jobs", 2)
    tasks = TaskStore(Study(study))
    count = len(tasks.accepted())
    bare = count * bare_tests(setting, setting.frozen("bubblewrap", count, 1, mined=study))
    what = f"{count} tasks from {len(tasks.validated())} candidates, two jobs, {len(environments)} environments"
    yield beside(what, cost.seconds, "The tasks' bare tests, twice, at two jobs", bare, "18 s on click")
    yield f"The time before, which filled the package cache: {first.seconds:.1f} s."
    yield f"Mining again: {seconds_of(lambda: twoarm(study, 'mine', '--limit', _TASKS), 3):.2f} s, target under 2 s."


def default_validation(setting: Setting) -> Iterator[str]:
    bare = bare_tests(setting, setting.frozen("bubblewrap", TRIAL_TASKS, 1))
    cost = cost_of(setting.new_study("bubblewrap", ValidationSettings().passes), "mine", "--limit", TRIAL_TASKS)
    what = "A task, with default validation and its environment built"
    yield beside(what, cost.seconds / TRIAL_TASKS, "Its bare tests, twice", 2 * bare) + " Target on sqlglot: 30 s."
