"""`twoarm mine`: screens history, then validates candidates, newest first, for as long as their environments work."""

import math
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import date
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from textwrap import shorten
from typing import Literal

from twoarm.core.errors import BadInput, TwoarmError
from twoarm.core.storage import Record, digest, write_durably
from twoarm.core.text import counted
from twoarm.core.work import Cancelled, Progress, doing, exclusively, in_parallel
from twoarm.mining.candidate import Candidate
from twoarm.mining.duplicates import Duplicates
from twoarm.mining.faults import Diagnosis, Streak, cause_of, diagnose, is_fault, is_proof
from twoarm.mining.history import list_changes, resolve_range
from twoarm.mining.reasons import REASONS, TRANSIENT, WORDING_REASONS, Dropped
from twoarm.mining.records import TaskRecords, drop_lost
from twoarm.mining.screens import HistoryScan, screen_stored
from twoarm.mining.sources import Sources
from twoarm.mining.validation.validator import Grading, ValidationRequest, Validator
from twoarm.sandbox.clean import is_trim_due, trim
from twoarm.sandbox.interface import SandboxError
from twoarm.study.context import ProjectContext, StudyContext
from twoarm.study.study import Project
from twoarm.study.tasks import Decisions, Task, TaskStore
from twoarm.toolchains.installer import BuildError, IndexUnreachable
from twoarm.toolchains.registry import toolchain_for
from twoarm.toolchains.test_run import BEFORE_TESTS_FAILED

ACTIVITY = "mining this study"
_SCREENS_VERSION = 4  # raise it when a screen changes, so that studies are screened again
_PROBED = (4, 12)  # how many candidates further back to look, when the environment is in doubt
_TITLE_SHOWN = 40


class _Finished(Record):
    """What the last whole pass rested on, so that mining again with nothing changed costs nothing."""

    format: Literal[1] = 1
    inputs: str  # the digest of all that the last whole pass read and left
    limit: int | None

    def covers(self, inputs: str, limit: int | None) -> bool:
        return inputs == self.inputs and (self.limit is None or (limit is not None and limit <= self.limit))


def mine(
    context: StudyContext,
    projects: Sequence[Project],
    jobs: int,
    revisions: str = "HEAD",
    limit: int | None = None,
    exports: Sequence[Path] = (),
    since: date | None = None,
    keeps_going: bool = False,
) -> list[Diagnosis]:
    """Mines a range of each project's history, until they have `limit` accepted tasks between them.

    Returns what is wrong with each project that it gave up on, or that has only failures.
    """
    if exports and len(projects) > 1:
        raise BadInput("An issue's number means something else in each project. With --issues, give --project NAME.")
    study, finished = context.study, context.study.tasks / "finished.json"
    passes = [_Pass(context.of(project), jobs, revisions, since, keeps_going) for project in projects]

    def inputs() -> str:
        store = TaskStore(study)
        tasks = (Decisions(study).all, sorted(store.frozen()), store.state())
        return digest(_SCREENS_VERSION, [each.inputs() for each in passes], tasks)

    with exclusively(study.tasks, ACTIVITY):
        drop_lost(context)
        for each in passes:
            if exports:
                each.sources.add_exports(exports)
            each.sources.say_what_is_missing()
            each.say_if_period_is_empty()
        if not (finished.exists() and _Finished.load(finished).covers(inputs(), limit)):
            finished.unlink(missing_ok=True)
            with ExitStack() as stack:
                for each in passes:
                    stack.callback(each.records.save_dropped)
                    each.screen(is_whole=limit is None)
                _validate_new(passes, limit, context.progress)
            are_settled = [each.end() for each in passes]
            if all(are_settled):
                write_durably(finished, _Finished(inputs=inputs(), limit=limit).to_json())
        return list(filter(None, (each.diagnosis() for each in passes)))


def _validate_new(passes: Sequence["_Pass"], limit: int | None, progress: Progress) -> None:
    """What a project's history cannot fill of its share goes to the others."""

    def accepted() -> int:
        return sum(each.accepted for each in passes)

    if limit is None:
        progress.start("Validating candidates", sum(len(each.screened) for each in passes))
        for each in passes:
            each.validate(None)
        return
    if accepted() < limit:
        progress.start("Accepted tasks", limit, accepted())
    while passes_left := [each for each in passes if not each.has_run_out and accepted() < limit]:
        targets = shared_out([each.accepted for each in passes_left], limit - accepted())
        for each, target in zip(passes_left, targets, strict=True):
            each.validate(target)


def shared_out(counts: Sequence[int], more: int) -> list[int]:
    """The counts with `more` added in all, as evenly as can be without taking from any."""
    left, shares = sum(counts) + more, list(counts)
    largest_first = sorted(range(len(counts)), key=lambda index: -counts[index])
    for done, index in enumerate(largest_first):
        shares[index] = max(counts[index], math.ceil(left / (len(counts) - done)))
        left -= shares[index]
    return shares


def refresh(context: StudyContext, tasks: Sequence[Task], jobs: int) -> None:
    """Validates again the tasks that were accepted under another sandbox, other settings or other words."""
    for project in context.study.projects_with(task.project for task in tasks):
        Miner(context.of(project), jobs).refresh([task for task in tasks if task.project == project.id])


class _Pass:
    """One project's part in `mine`: its candidates, newest first, which are screened as they are wanted."""

    def __init__(
        self, context: ProjectContext, jobs: int, revisions: str, since: date | None, keeps_going: bool
    ) -> None:
        self._context, self._jobs, self._miner = context, jobs, Miner(context, jobs)
        self._span = resolve_range(context.repository, revisions, since)
        self._waiting: Iterator[Candidate] = iter(())
        self.sources = Sources(context.project, context.progress)
        self.screened: list[Candidate] = []  # new ones that passed, before any validation
        self.accepted = 0
        self._keeps_going = keeps_going
        self.has_run_out = self.has_stopped = False

    @cached_property
    def records(self) -> TaskRecords:
        return self._miner.records()

    def inputs(self) -> tuple[object, ...]:
        """All that it reads, beside the study's tasks."""
        project = self._context.project
        return project.id, self._span, project.settings, self._miner.conditions, self.sources.state()

    def say_if_period_is_empty(self) -> None:
        context, span = self._context, self._span
        if not span.since:
            return
        changes = list_changes(context.repository, span.tip, span.excluded)
        if not any(map(span.is_in_period, changes)):
            newest = f" The newest is from {changes[0].commit.date.date()}." if changes else ""
            context.progress.note(f"No change{context.project.in_words} was merged on or after {span.since}.{newest}")

    def screen(self, is_whole: bool) -> None:
        """Brings the stored tasks up to date. Only if `is_whole` are all other changes screened at once."""
        context, records = self._context, self.records
        with doing("Reading the history"):
            scan = HistoryScan(context.project, context.repository, self.sources, self._span)
        if is_whole:
            context.progress.note(f"Screening {counted(len(scan.changes), 'change')}{context.project.in_words}.")
        # Whatever the limit, the tasks that are there meet the screens again, since these may know more by now.
        in_range = {each.commit.id for each in scan.changes}
        unseen = {task.commit for task in records.stored.values()} & in_range
        stream, again = _said_if_slow(scan), list[Candidate]()

        def take(screened: Candidate) -> None:
            if candidate := records.take(screened):
                stored = records.stored.get(candidate.id)
                (again if stored and stored.status == "accepted" else self.screened).append(candidate)

        others = [task for task in records.stored.values() if task.commit not in in_range]
        reworded = [task for task in others if task.is_imported and task.reason in WORDING_REASONS]
        for task in (*records.stale(others), *reworded):
            take(screen_stored(context, task))
        while (unseen or is_whole) and (screened := next(stream, None)):
            unseen.discard(screened.commit)
            take(screened)
        if again:
            self._miner.validate_again(again, records)
        self.accepted = sum(task.status == "accepted" for task in records.stored.values())
        self._waiting = chain(self.screened, filter(None, map(records.take, stream)))

    def validate(self, target: int | None) -> None:
        """Validates further candidates, until the project has `target` accepted tasks or none is worth trying."""
        progress, streak = self._context.progress, self._streak

        def done(task: Task) -> None:
            if is_proof(task) and not streak.is_proven:
                progress.note(f"The environment works{self._context.project.in_words}: tests ran on {task.commit[:8]}.")
            streak.add(task)
            self.accepted += task.status == "accepted"
            progress.advance(_news(task), steps=int(target is None or task.status == "accepted"))

        def width() -> int:
            # Never more than are still wanted, so that any number of jobs picks the same tasks.
            wanted = self._jobs if target is None else min(self._jobs, target - self.accepted)
            return wanted if self._keeps_going or (streak.is_proven and streak.room) else min(wanted, streak.room)

        if width():
            self._check_disk()
        while not self.has_stopped:
            self._miner.validate(self._waiting, self.records, width, done)
            if self._keeps_going or streak.room:
                break
            self._settle_doubt()
        self.has_run_out = target is None or self.accepted < target

    def _ahead(self, count: int) -> list[Candidate]:
        """The next candidates, which stay in line."""
        ahead = list(islice(self._waiting, count))
        self._waiting = chain(ahead, self._waiting)
        return ahead

    def _check_disk(self) -> None:
        for candidate in self._ahead(1):
            self._context.check_disk(self._context.repository.tree(candidate.base), self._jobs)

    @cached_property
    def _streak(self) -> Streak:
        return Streak(task for task in self.records.stored.values() if task.conditions == self._miner.conditions)

    def _settle_doubt(self) -> None:
        """Stops, unless a candidate further back shows that only a few commits are at fault."""
        ahead = self._ahead(_PROBED[-1])
        if len(ahead) <= len(_PROBED):  # trying them all costs no more
            self._keeps_going = True
            return
        note = self._context.progress.note
        note(f"{len(self._streak.tasks)} candidates in a row have failed. Trying older ones, to see whether all would.")
        untried = dict(enumerate(ahead, 1))
        for distance in _PROBED:
            for place in sorted(untried, key=lambda place: abs(place - distance)):
                failure = self._miner.failure_of(candidate := untried.pop(place))
                if not failure or is_proof(failure):
                    note(f"The tests of {candidate.commit[:8]} run, so mining goes on.")
                    self._streak.excuse_until(candidate.id)
                    return
                note(_news(failure))
                if is_fault(failure):
                    break
        self.has_stopped = True

    def diagnosis(self) -> Diagnosis | None:
        """How its candidates fail, if that stopped the pass or left the project with no task."""
        project, miner = self._context.project, self._miner
        tasks = [task for task in TaskStore(project.study).validated() if task.project == project.id]
        if self.has_stopped:
            tasks = [task for task in tasks if task.id in self._streak.tasks]
        elif any(task.status == "accepted" for task in tasks):
            return None
        current = [task for task in tasks if task.conditions == miner.conditions]
        return diagnose(project.name, miner.toolchain, current, self.has_stopped)

    def end(self) -> bool:
        """Says what was left unanswered. Returns whether another pass would find the same."""
        has_transient = any(task.reason in TRANSIENT for task in self.records.stored.values())
        return self.sources.end_pass() and not (has_transient or self.has_stopped)


def _said_if_slow(scan: HistoryScan) -> Iterator[Candidate]:
    next_candidate = doing("Screening the history")(partial(next, iter(scan), None))
    return iter(next_candidate, None)


class Miner:
    """Takes a project's candidates through validation, into the study's tasks."""

    def __init__(self, context: ProjectContext, jobs: int) -> None:
        self._context, self._study, self._progress = context, context.study, context.progress
        self._jobs = jobs
        self._validator = Validator(context)
        self.conditions = self._validator.conditions
        self._has_warned = False

    @property
    def toolchain(self) -> str:
        return toolchain_for(self._context.repository, self._context.project.settings)

    def records(self) -> TaskRecords:
        """The project's tasks as they are now."""
        return TaskRecords(self._context.project, self.conditions)

    def mine_one(self, task: Task) -> None:
        """Screens and validates one candidate again. The caller holds the tasks folder."""
        records = self.records()
        screened: Iterable[Candidate]
        if task.is_imported:
            screened = [screen_stored(self._context, task)]
        else:
            project, repository = self._context.project, self._context.repository
            span = resolve_range(repository, task.commit)
            screened = HistoryScan(project, repository, Sources(project, self._progress), span, only_tip=True)
        candidates = list(filter(None, map(records.take, screened)))
        try:
            self.validate(candidates, records, lambda: 1, lambda _: None)
        finally:
            records.save_dropped()

    def refresh(self, tasks: Sequence[Task]) -> None:
        """Validates again those of the tasks whose validation no longer holds."""
        records = self.records()
        if stale := records.stale(tasks):
            with exclusively(self._study.tasks, ACTIVITY):
                screened = (screen_stored(self._context, task) for task in stale)
                self.validate_again(list(filter(None, map(records.take, screened))), records)

    def add_imported(self, candidates: Sequence[Candidate], records: TaskRecords) -> list[Task]:
        """Validates those that passed the screens, and records them all. The caller holds the tasks folder."""
        tasks = []

        def done(task: Task) -> None:
            tasks.append(task)
            self._progress.advance(f"{task.instance_id} {task.reason or task.status}")

        self._progress.start("Validating instances", len(candidates))
        for candidate in candidates:
            if candidate.dropped:
                done(records.drop(candidate, candidate.dropped))
        self.validate((each for each in candidates if not each.dropped), records, lambda: self._jobs, done)
        return tasks

    def validate_again(self, candidates: Sequence[Candidate], records: TaskRecords) -> None:
        what = counted(len(candidates), "task")
        self._progress.note(f"The sandbox, a setting, a statement or a base has changed for {what}.")
        self._progress.start("Validating again", len(candidates))
        self.validate(candidates, records, lambda: self._jobs, lambda task: self._progress.advance(_news(task)))

    def validate(
        self,
        candidates: Iterable[Candidate],
        records: TaskRecords,
        width: Callable[[], int],
        done: Callable[[Task], None],
    ) -> None:
        """Validates `width()` candidates at a time, but for duplicates."""
        decisions = Decisions(self._study)
        # What the user rejected must not come back as its backport, in this project or another.
        stored = TaskStore(self._study).validated()
        standing = (task for task in stored if task.status == "accepted" or task.reason == "rejected_by_user")
        unique = (task for task in standing if "duplicate" not in decisions.overruled(task.id))
        duplicates = Duplicates(unique, self._context.repository)

        def jobs() -> Iterator[tuple[Candidate, Callable[[], Task | Dropped]]]:
            for each in candidates:
                validate = partial(self._validate_one, each, records)
                yield each, validate if "duplicate" in each.overruled else duplicates.unless_duplicate(each, validate)

        def run(job: tuple[Candidate, Callable[[], Task | Dropped]]) -> tuple[Candidate, Task | Dropped]:
            candidate, validate = job
            return candidate, validate()

        def record(result: tuple[Candidate, Task | Dropped]) -> None:
            candidate, outcome = result
            if isinstance(outcome, Dropped):
                done(records.drop(candidate, outcome))
            else:
                records.note_validated(outcome)
                done(outcome)

        # Each candidate may bring an environment of its own, so the cache is trimmed on the way, between boxes.
        waiting, store = jobs(), self._context.sandbox.store
        while True:
            in_parallel(run, waiting, lambda: 0 if is_trim_due(store) else width(), record)
            if not is_trim_due(store):
                return
            trim(store)

    def _validate_one(self, candidate: Candidate, records: TaskRecords) -> Task:
        """Saves the outcome. Raises as well if the next candidate would fail in the same way."""
        log: list[str] = []
        request, sandbox = self._validator.request_for(candidate, log), self._context.sandbox

        def save(task: Task) -> Task:
            return records.save_validated(candidate, task, request.patch, log)

        if earlier := records.accepted_earlier(candidate):
            return save(earlier)
        try:
            grading = self._grading(candidate, request, log)
            self._warn_of_before_tests(candidate, log)
            return save(records.accept(candidate, request, grading, sandbox.system.platform))
        except (Dropped, BuildError, SandboxError) as error:
            saved = save(candidate.as_dropped(_as_dropped(error)))
            self._raise_if_lasting(error)
            return saved

    def _warn_of_before_tests(self, candidate: Candidate, log: Sequence[str]) -> None:
        """Says, once, that the user's command failed in every run of a task. It may well fail on the base alone."""
        runs = [entry for entry in log if entry.startswith("== Tests ")]
        always_fails = all(BEFORE_TESTS_FAILED in run for run in runs)
        if always_fails and self._context.project.settings.before_tests and not self._has_warned:
            self._has_warned = True
            self._progress.note(
                f"`before_tests` fails, even with the fix. The tests ran anyway, and `twoarm tasks {candidate.id}` "
                "shows what it printed."
            )

    def failure_of(self, candidate: Candidate) -> Task | None:
        """Validates a candidate out of its turn, and so keeps nothing. None if it is sound."""
        try:
            self._grading(candidate, self._validator.request_for(candidate, []), [])
        except (Dropped, BuildError, SandboxError) as error:
            self._raise_if_lasting(error)
            return candidate.as_dropped(_as_dropped(error))
        return None

    def _grading(self, candidate: Candidate, request: ValidationRequest, log: list[str]) -> Grading:
        try:
            name = candidate.instance_id or candidate.commit[:8]
            with doing(f"Building and testing {name}"), self._context.sandbox.store.provisionally():
                return self._validator.validate(request, log)
        except (Dropped, TwoarmError, Cancelled, OSError):
            raise
        except Exception as error:  # one commit that a toolchain did not foresee must not bar the way to the others
            log.append(traceback.format_exc())
            advice = "This is a bug in twoarm or in the toolchain. The task's log has the traceback."
            raise BuildError(f"{type(error).__name__}: {error}\n{advice}") from error

    def _raise_if_lasting(self, error: Exception) -> None:
        if isinstance(error, IndexUnreachable):
            raise error
        if isinstance(error, SandboxError):
            self._context.sandbox.check()


def _as_dropped(error: Exception) -> Dropped:
    if isinstance(error, Dropped):
        return error
    return Dropped("environment_failed" if isinstance(error, BuildError) else "sandbox_failed", str(error))


def _news(task: Task) -> str:
    news = f"{task.instance_id or task.commit[:8]} {task.reason or task.status}"
    if not task.reason:
        return f"{news}: {task.title}"
    why = cause_of(task) if is_fault(task) or task.reason == "fails_with_fix" else REASONS[task.reason].meaning
    return f"{news}: {shorten(task.title, _TITLE_SHOWN, placeholder='...')} | {why}"
