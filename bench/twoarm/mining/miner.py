"""`twoarm mine`, `tasks accept` and `tasks reject`: screens history, then validates candidates, newest first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import Record, digest, write_durably
from twoarm.core.text import counted
from twoarm.core.work import exclusively, in_parallel
from twoarm.mining.candidate import Candidate
from twoarm.mining.duplicates import Duplicates
from twoarm.mining.history import RevisionRange, resolve_range
from twoarm.mining.reasons import GUESSES, REASONS, TRANSIENT, WORDING_REASONS, Dropped
from twoarm.mining.records import TaskRecords, drop_lost, drop_stored
from twoarm.mining.screens import HistoryScan, refuse_unfair_edits, screen_stored
from twoarm.mining.sources import Sources
from twoarm.mining.validation.validator import Validator
from twoarm.sandbox.interface import SandboxError
from twoarm.study.context import StudyContext
from twoarm.study.study import Study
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


class Miner:
    """Takes candidates through the screens and validation, into the study's tasks."""

    def __init__(self, context: StudyContext, jobs: int) -> None:
        self._context, self._study, self._progress = context, context.study, context.progress
        self._jobs = jobs
        self._store = TaskStore(context.study)
        self._validator = Validator(context)

    def records(self) -> TaskRecords:
        """The study's tasks as they are now."""
        return TaskRecords(self._study, self._validator.conditions)

    def mine(self, revisions: str, limit: int | None, exports: Sequence[Path] = ()) -> None:
        """Mines a range of history, until `limit` tasks are accepted in all."""
        span = resolve_range(self._context.repository, revisions)
        sources, finished = Sources(self._study, self._progress), self._study.tasks / "finished.json"
        with exclusively(self._study.tasks, ACTIVITY):
            drop_lost(self._context)
            if exports:
                sources.add_exports(exports)
            sources.say_what_is_missing()
            if finished.exists() and _Finished.load(finished).covers(self._inputs(span, sources), limit):
                return
            finished.unlink(missing_ok=True)
            records = self.records()
            try:
                self._pass(HistoryScan(self._study, self._context.repository, sources, span), records, limit)
            finally:
                records.save_dropped()
            if sources.end_pass() and not any(task.reason in TRANSIENT for task in records.stored.values()):
                write_durably(finished, _Finished(inputs=self._inputs(span, sources), limit=limit).to_json())

    def mine_one(self, task: Task) -> None:
        """Screens and validates one candidate again. The caller holds the tasks folder."""
        records = self.records()
        screened: Iterable[Candidate]
        if task.statement_source == "imported":
            screened = [screen_stored(self._context, task)]
        else:
            sources, repository = Sources(self._study, self._progress), self._context.repository
            screened = HistoryScan(
                self._study, repository, sources, resolve_range(repository, task.commit), only_tip=True
            )
        candidates = list(filter(None, map(records.take, screened)))
        try:
            self._validate(candidates, records, lambda: 1, lambda _: None)
        finally:
            records.save_dropped()

    def refresh(self, tasks: Sequence[Task]) -> None:
        """Validates again the tasks that were accepted under another sandbox, other settings or other words."""
        refuse_unfair_edits(self._context, tasks)
        records = self.records()
        if stale := records.stale(tasks):
            with exclusively(self._study.tasks, ACTIVITY):
                screened = (screen_stored(self._context, task) for task in stale)
                self._validate_again(list(filter(None, map(records.take, screened))), records)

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
        self._validate((each for each in candidates if not each.dropped), records, lambda: self._jobs, done)
        return tasks

    def _pass(self, screening: HistoryScan, records: TaskRecords, limit: int | None) -> None:
        if limit is None:
            self._progress.note(f"Screening {counted(len(screening.changes), 'change')}.")
        # Whatever the limit, the tasks that are there meet the screens again, since these may know more by now.
        in_range = {each.commit.id for each in screening.changes}
        unseen = {task.commit for task in records.stored.values()} & in_range
        stream, new, again = iter(screening), list[Candidate](), list[Candidate]()

        def take(screened: Candidate) -> None:
            if candidate := records.take(screened):
                stored = records.stored.get(candidate.id)
                (again if stored and stored.status == "accepted" else new).append(candidate)

        others = [task for task in records.stored.values() if task.commit not in in_range]
        reworded = [task for task in others if task.statement_source == "imported" and task.reason in WORDING_REASONS]
        for task in (*records.stale(others), *reworded):
            take(screen_stored(self._context, task))
        while (unseen or limit is None) and (screened := next(stream, None)):
            unseen.discard(screened.commit)
            take(screened)
        if again:
            self._validate_again(again, records)

        accepted = sum(task.status == "accepted" for task in records.stored.values())
        if limit is None:
            self._progress.start("Validating candidates", len(new))
        elif accepted < limit:
            self._progress.start("Accepted tasks", limit, accepted)

        def done(task: Task) -> None:
            nonlocal accepted
            if task.status == "accepted":
                accepted += 1
            self._progress.advance(_news(task), steps=int(limit is None or task.status == "accepted"))

        def width() -> int:
            # Never more than are still wanted, so that any number of jobs picks the same tasks.
            return self._jobs if limit is None else min(self._jobs, limit - accepted)

        self._validate(chain(new, filter(None, map(records.take, stream))), records, width, done)

    def _validate_again(self, candidates: Sequence[Candidate], records: TaskRecords) -> None:
        what = counted(len(candidates), "task")
        self._progress.note(f"The sandbox, a setting, a statement or a base has changed for {what}.")
        self._progress.start("Validating again", len(candidates))
        self._validate(candidates, records, lambda: self._jobs, lambda task: self._progress.advance(_news(task)))

    def _validate(
        self,
        candidates: Iterable[Candidate],
        records: TaskRecords,
        width: Callable[[], int],
        done: Callable[[Task], None],
    ) -> None:
        """Validates `width()` candidates at a time, but for duplicates."""
        decisions = Decisions(self._study)
        # What the user rejected must not come back as its backport.
        standing = (t for t in records.stored.values() if t.status == "accepted" or t.reason == "rejected_by_user")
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

    def _inputs(self, span: RevisionRange, sources: Sources) -> str:
        store, study = self._store, self._study
        return digest(
            (_SCREENS_VERSION, span, study.settings, self._validator.conditions, sources.state()),
            (Decisions(study).all, sorted(store.frozen()), store.state()),
        )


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
        Miner(context, jobs=1).mine_one(task)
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
