"""What single features cost, each on a usual input and on one ten times as large."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.repositories import extension, project, wordy_history
from benchmarks.setting import Setting, beside, seconds_of, twoarm
from benchmarks.trials import mean_trial
from screening import screen_history
from twoarm import api
from twoarm.repository.git import open_repository
from twoarm.study.study import Study, ValidationSettings
from twoarm.study.tasks import TaskStore


def _tiny(setting: Setting, **settings: object) -> Setting:
    return setting.of(project(setting.new_folder(), functions=2), **settings)


def _trial(setting: Setting, **protocol: object) -> str:
    return f"{mean_trial(setting.frozen('bubblewrap', 1, 2, 0, None, **protocol), jobs=1)[0]:.2f} s"


def services(setting: Setting) -> Iterator[str]:
    yield f"A trial with no service: {_trial(_tiny(setting))}."
    for tables in (30, 300):
        migrate = f"seq {tables} | sed 's/.*/create table t& (id serial primary key);/' | psql -q"
        served = _tiny(setting, services=["postgresql", "redis"], before_tests=migrate)
        yield f"With PostgreSQL and Redis, and {tables} tables made before the tests: {_trial(served)}."


def rebuilds(setting: Setting) -> Iterator[str]:
    for functions in (100, 1000):
        repository = extension(setting.new_folder(), functions)
        gcc = ["gcc", "-O3", "-g", "-shared", "-fPIC", "-o", setting.new_folder() / "out.so", "-x", "c", "-"]
        source = subprocess.check_output(["git", "-C", repository, "show", "main:sums.c"])
        by_hand = seconds_of(partial(subprocess.run, gcc, input=source, check=True))
        trial = _trial(setting.of(repository))
        yield f"A trial whose patch changes {functions:,} functions' C file: {trial}. gcc alone: {by_hand:.2f} s."


def checks(setting: Setting) -> Iterator[str]:
    tiny, kinds = _tiny(setting), [{"changed": "src/"}, {"command": "true"}]
    for count in (0, 2, 20):
        named = {f"check{number}": kinds[number % 2] for number in range(count)}
        yield f"A trial with {count} checks, half on paths and half commands: {_trial(tiny, checks=named)}."


def statements(setting: Setting) -> Iterator[str]:
    for paragraphs in (3, 30):
        path = wordy_history(setting.new_folder(), 200, paragraphs)
        twoarm(study := setting.new_folder(), "init", path)
        with open_repository(path) as repository:
            seconds = seconds_of(partial(screen_history, Study(study).projects[0], repository))
        log = seconds_of(partial(subprocess.check_output, ["git", "-C", path, "log", "--patch"]))
        yield beside(f"Screening and wording 200 fixes of {paragraphs} paragraphs", seconds, "git log --patch", log)


def review(setting: Setting) -> Iterator[str]:
    mined = setting.mined("bubblewrap")
    for count in (100, 1000):
        study = shutil.copytree(mined, setting.new_folder() / "study")
        _copy_tasks(study, count)
        page, table = seconds_of(partial(twoarm, study, "tasks", "--html")), seconds_of(partial(api.tasks, study))
        read = seconds_of(partial(_read_tasks, study))
        yield beside(f"`tasks --html` for {count:,} tasks", page, "Reading their files", read)
        yield beside("`api.tasks`", table, "Reading their files", read)


def _read_tasks(study: Path) -> list[bytes]:
    return [path.read_bytes() for path in study.glob("tasks/*/*") if path.is_file()]


def _copy_tasks(study: Path, count: int) -> None:
    tasks = TaskStore(Study(study)).accepted()
    for number in range(count - len(tasks)):
        folder = shutil.copytree(study / "tasks" / tasks[0].id, study / f"tasks/t{number:010}")
        stored = json.loads((folder / "task.json").read_bytes())
        (folder / "task.json").write_text(json.dumps(stored | {"id": folder.name}))


def projects(setting: Setting) -> Iterator[str]:
    _tiny(setting).mined("bubblewrap")  # or the first figure would include the environment
    passes = ValidationSettings().passes  # which an added project has
    for count in (2, 20):
        study, single = (_tiny(setting).new_study("bubblewrap", passes) for _ in range(2))
        for number in range(1, count):
            # Each has another newest fix, or they would be duplicates.
            twoarm(study, "add", project(setting.new_folder(), 24 + number, functions=2), "--name", f"p{number}")
        mine = partial(twoarm, study, "mine", "--limit", count)
        first, again, table = seconds_of(mine), seconds_of(mine), seconds_of(partial(api.tasks, study))
        alone = seconds_of(partial(twoarm, single, "mine", "--limit", count))
        yield beside(f"A task from each of {count} projects", first, "As many from one project", alone)
        yield f"Again: {again:.2f} s. `api.tasks`: {table:.2f} s."
