"""What `init` and `add` can tell of a project in seconds, with no sandbox and no network."""

import time
from copy import copy
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from twoarm.core.work import Progress, doing
from twoarm.mining.history import resolve_range
from twoarm.mining.screens import HistoryScan
from twoarm.mining.sources import Sources
from twoarm.repository.git import Repository
from twoarm.study.study import Project
from twoarm.toolchains.registry import TOOLCHAINS
from twoarm.toolchains.stated.model import StatedCommand, StatedService
from twoarm.toolchains.stated.reader import read_stated

_YEAR = timedelta(days=365)
_MOST_SECONDS = 15


@dataclass(frozen=True)
class StatedTests:
    """How a project says at HEAD that its tests run."""

    command: StatedCommand | None
    services: tuple[StatedService, ...]


@dataclass(frozen=True)
class LastYear:
    """What the screens make of the 365 days up to the newest commit."""

    since: date
    until: date
    changes: int
    screened: int  # fewer than `changes` if the time ran out
    candidates: int


def stated_tests(project: Project, repository: Repository) -> StatedTests:
    stated = read_stated(repository, repository.tree(repository.commit("HEAD")), project.settings.folder)
    toolchain = TOOLCHAINS.get(project.settings.toolchain)
    command = next(iter(stated.test_runs(toolchain.is_test_run)), None) if toolchain else None
    return StatedTests(command, tuple((command and command.services) or stated.services))


@doing("Counting the last year's candidates")
def last_year(project: Project, repository: Repository) -> LastYear:
    offline = copy(project)
    offline.settings = project.settings.model_copy(update={"github": "off"})
    newest = int(repository.git("log", "-1", "--format=%ct", repository.commit("HEAD")))
    until = datetime.fromtimestamp(newest, UTC).date()
    since = until - _YEAR
    scan = HistoryScan(offline, repository, Sources(offline, Progress()), resolve_range(repository, "HEAD", since))
    screened, candidates, deadline = 0, 0, time.monotonic() + _MOST_SECONDS
    for candidate in scan:
        screened, candidates = screened + 1, candidates + (not candidate.dropped)
        if time.monotonic() > deadline:
            break
    return LastYear(since, until, len(scan.changes), screened, candidates)
