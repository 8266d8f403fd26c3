"""`twoarm mine`, `tasks accept` and `tasks reject`: screens history, then validates candidates, newest first."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, date, datetime
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Literal

from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import Record, digest, write_durably
from twoarm.core.text import counted
from twoarm.core.work import Progress, exclusively, in_parallel
from twoarm.mining.candidate import Candidate
from twoarm.mining.duplicates import Duplicates
from twoarm.mining.history import list_changes, resolve_range
from twoarm.mining.reasons import GUESSES, REASONS, TRANSIENT, WORDING_REASONS, Dropped
from twoarm.mining.records import TaskRecords, drop_lost, drop_stored
from twoarm.mining.screens import HistoryScan, screen_stored
from twoarm.mining.sources import Sources
from twoarm.mining.validation.validator import Validator
from twoarm.sandbox.interface import SandboxError
from twoarm.study.context import ProjectContext, StudyContext
from twoarm.study.study import Project, Study
from twoarm.study.tasks import Decision, Decisions, Task, TaskStore
from twoarm.toolchains.installer import BuildError, IndexUnreachable

ACTIVITY = "mining this study"
_SCREENS_VERSION = 3  # raise it when a screen changes, so that studies are screened again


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
) -> None:
    """Mines a range of each project's history, until they have `limit` accepted tasks between them."""
    if exports and len(projects) > 1:
        raise BadInput("An issue's number means something else in each project. With --issues, give --project NAME.")
    study, finished = context.study, context.study.tasks / "finished.json"
    passes = [_Pass(context.of(project), jobs, revisions, since) for project in projects]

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
        if finished.exists() and _Finished.load(finished).covers(inputs(), limit):
            return
        finished.unlink(missing_ok=True)
        with ExitStack() as stack:
            for each in passes:
                stack.callback(each.records.save_dropped)
                each.screen(is_whole=limit is None)
            _validate_new(passes, limit, context.progress)
        are_settled = [each.end() for each in passes]
        if all(are_settled):
            write_durably(finished, _Finished(inputs=inputs(), limit=limit).to_json())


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

    def __init__(self, context: ProjectContext, jobs: int, revisions: str, since: date | None) -> None:
        self._context, self._jobs, self._miner = context, jobs, Miner(context, jobs)
        self._span = resolve_range(context.repository, revisions, since)
        self._waiting: Iterator[Candidate] = iter(())
        self.sources = Sources(context.project, context.progress)
        self.screened: list[Candidate] = []  # new ones that passed, before any validation
        self.accepted = 0
        self.has_run_out = False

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
        scan = HistoryScan(context.project, context.repository, self.sources, self._span)
        if is_whole:
            context.progress.note(f"Screening {counted(len(scan.changes), 'change')}{context.project.in_words}.")
        # Whatever the limit, the tasks that are there meet the screens again, since these may know more by now.
        in_range = {each.commit.id for each in scan.changes}
        unseen = {task.commit for task in records.stored.values()} & in_range
        stream, again = iter(scan), list[Candidate]()

        def take(screened: Candidate) -> None:
            if candidate := records.take(screened):
                stored = records.stored.get(candidate.id)
                (again if stored and stored.status == "accepted" else self.screened).append(candidate)

        others = [task for task in records.stored.values() if task.commit not in in_range]
        reworded = [task for task in others if task.statement_source == "imported" and task.reason in WORDING_REASONS]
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
        """Validates further candidates, until the project has `target` accepted tasks or no history left."""

        def done(task: Task) -> None:
            if task.status == "accepted":
                self.accepted += 1
            self._context.progress.advance(_news(task), steps=int(target is None or task.status == "accepted"))

        def width() -> int:
            # Never more than are still wanted, so that any number of jobs picks the same tasks.
            return self._jobs if target is None else min(self._jobs, target - self.accepted)

        self._miner.validate(self._waiting, self.records, width, done)
        self.has_run_out = target is None or self.accepted < target

    def end(self) -> bool:
        """Says what was left unanswered. Returns whether another pass would find the same."""
        return self.sources.end_pass() and not any(task.reason in TRANSIENT for task in self.records.stored.values())


class Miner:
    """Takes a project's candidates through validation, into the study's tasks."""

    def __init__(self, context: ProjectContext, jobs: int) -> None:
        self._context, self._study, self._progress = context, context.study, context.progress
        self._jobs = jobs
        self._validator = Validator(context)
        self.conditions = self._validator.conditions

    def records(self) -> TaskRecords:
        """The project's tasks as they are now."""
        return TaskRecords(self._context.project, self.conditions)

    def mine_one(self, task: Task) -> None:
        """Screens and validates one candidate again. The caller holds the tasks folder."""
        records = self.records()
        screened: Iterable[Candidate]
        if task.statement_source == "imported":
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

        in_parallel(run, jobs(), width, record)

    def _validate_one(self, candidate: Candidate, records: TaskRecords) -> Task:
        """Saves the outcome. Raises as well if the next candidate would fail in the same way."""
        log: list[str] = []
        request, sandbox = self._validator.request_for(candidate, log), self._context.sandbox

        def save(task: Task) -> Task:
            return records.save_validated(candidate, task, request.patch, log)

        if earlier := records.accepted_earlier(candidate):
            return save(earlier)
        try:
            grading = self._validator.validate(request, log)
            return save(records.accept(candidate, request, grading, sandbox.system.platform))
        except Dropped as dropped:
            return save(candidate.as_dropped(dropped))
        except BuildError as error:
            saved = save(candidate.as_dropped(Dropped("environment_failed", str(error))))
            if isinstance(error, IndexUnreachable):
                raise
            return saved
        except SandboxError as error:
            saved = save(candidate.as_dropped(Dropped("sandbox_failed", str(error))))
            sandbox.check()
            return saved


def _news(task: Task) -> str:
    return f"{task.instance_id or task.commit[:8]} {task.reason or task.status}: {task.title}"


def accept(context: StudyContext, name: str, reason: str) -> Task:
    """Overrules the screens that the user was shown. Another screen, or its tests, may still drop the task."""
    study, store = context.study, TaskStore(context.study)
    with exclusively(study.tasks, ACTIVITY):
        task = store.find(name, store.all())
        if task.reason and not REASONS[task.reason].can_overrule:
            _, meaning, remedy, _ = REASONS[task.reason]
            advice = f" What may change it: {remedy}." if remedy else ""
            raise Refused(f"{task.id} has the outcome {task.reason}, which cannot be overruled. {meaning}{advice}")
        codes = {task.reason} - {"rejected_by_user"} if task.reason else GUESSES.intersection(task.flags)
        if codes and task.id in store.frozen():
            raise Refused(f"A frozen protocol rests on {task.id} as it is, so it cannot take the flag `overruled`.")
        decision = Decision(
            task=task.id, verdict="accept", reason=_given(reason), overruled=tuple(sorted(codes)), at=_now()
        )
        Decisions(study).add(decision)
        Miner(context.of(study.project(task.project)), jobs=1).mine_one(task)
        return store.find(task.id, store.all())


def reject(study: Study, name: str, reason: str) -> Task:
    """Keeps a task out of protocols that are frozen from now on."""
    store = TaskStore(study)
    with exclusively(study.tasks, ACTIVITY):
        task = store.find(name, store.all())
        Decisions(study).add(Decision(task=task.id, verdict="reject", reason=_given(reason), at=_now()))
        return drop_stored(store, task, Dropped("rejected_by_user", _given(reason)))


def _given(reason: str) -> str:
    if not reason.strip():
        raise BadInput("--reason is empty. Say why, since it is kept with the decision.")
    return reason.strip()


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
