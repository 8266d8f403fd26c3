"""`twoarm mine`: screens history, then validates candidates, newest first."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal

from twoarm.core.storage import Record, digest, write_durably
from twoarm.core.text import counted
from twoarm.core.work import exclusively, in_parallel
from twoarm.mining.candidates import Screening
from twoarm.mining.history import Ends, ends_of
from twoarm.mining.reasons import TRANSIENT, Dropped
from twoarm.mining.records import Records
from twoarm.mining.screens import WORDING_REASONS, Screened, refuse_unfair_edits, screen_stored
from twoarm.mining.sources import Sources
from twoarm.mining.twins import Twins, drop_lost
from twoarm.mining.validate import Candidate, Validator
from twoarm.study.tasks import Decisions, Task, TaskStore
from twoarm.study.workbench import Workbench

ACTIVITY = "mining this study"
_SCREENS_VERSION = 3  # raise it when a screen changes, so that studies are screened again


class _Finished(Record):
    format: Literal[1] = 1
    inputs: str  # the digest of all that the last whole pass read and left
    limit: int | None

    def covers(self, inputs: str, limit: int | None) -> bool:
        return inputs == self.inputs and (self.limit is None or (limit is not None and limit <= self.limit))


class Miner:
    def __init__(self, workbench: Workbench, jobs: int) -> None:
        self._workbench, self._study, self._progress = workbench, workbench.study, workbench.progress
        self._jobs = jobs
        self._store = TaskStore(workbench.study)
        self.validator = Validator(workbench)

    def mine(self, revisions: str, limit: int | None, exports: Sequence[Path] = ()) -> None:
        """Goes on until `limit` tasks are accepted in all."""
        ends = ends_of(self._workbench.repository, revisions)
        sources, finished = Sources(self._study, self._progress), self._study.tasks / "finished.json"
        with exclusively(self._study.tasks, ACTIVITY):
            drop_lost(self._workbench)
            if exports:
                sources.add_exports(exports)
            sources.say_what_is_missing()
            if finished.exists() and _Finished.load(finished).covers(self._inputs(ends, sources), limit):
                return
            finished.unlink(missing_ok=True)
            records = Records(self._study, self.validator.conditions)
            try:
                self._pass(Screening(self._study, self._workbench.repository, sources, ends), records, limit)
            finally:
                records.save()
            if sources.end_pass() and not any(task.reason in TRANSIENT for task in records.stored.values()):
                write_durably(finished, _Finished(inputs=self._inputs(ends, sources), limit=limit).to_json())

    def mine_one(self, task: Task) -> None:
        """Screens and validates one candidate again. The caller holds the tasks folder."""
        records = Records(self._study, self.validator.conditions)
        screened: Iterable[Screened]
        if task.statement_source == "imported":
            screened = [screen_stored(self._workbench, task)]
        else:
            sources, repository = Sources(self._study, self._progress), self._workbench.repository
            screened = Screening(self._study, repository, sources, ends_of(repository, task.commit), only_tip=True)
        candidates = list(filter(None, map(records.take, screened)))
        try:
            self._validate(candidates, records, lambda: 1, lambda _: None)
        finally:
            records.save()

    def refresh(self, tasks: Sequence[Task]) -> None:
        """Validates again the tasks that were accepted under another sandbox, other settings or other words."""
        refuse_unfair_edits(self._workbench, tasks)
        records = Records(self._study, self.validator.conditions)
        if stale := records.stale(tasks):
            with exclusively(self._study.tasks, ACTIVITY):
                screened = (screen_stored(self._workbench, task) for task in stale)
                self._validate_again(list(filter(None, map(records.take, screened))), records)

    def _pass(self, screening: Screening, records: Records, limit: int | None) -> None:
        if limit is None:
            self._progress.note(f"Screening {counted(len(screening.changes), 'change')}.")
        # Whatever the limit, the tasks that are there meet the screens again, since these may know more by now.
        in_range = {each.commit.id for each in screening.changes}
        unseen = {task.commit for task in records.stored.values()} & in_range
        stream, new, again = iter(screening), list[Candidate](), list[Candidate]()

        def take(screened: Screened) -> None:
            if candidate := records.take(screened):
                stored = records.stored.get(candidate.task.id)
                (again if stored and stored.status == "accepted" else new).append(candidate)

        others = [task for task in records.stored.values() if task.commit not in in_range]
        reworded = [task for task in others if task.statement_source == "imported" and task.reason in WORDING_REASONS]
        for task in (*records.stale(others), *reworded):
            take(screen_stored(self._workbench, task))
        while (unseen or limit is None) and (screened := next(stream, None)):
            unseen.discard(screened.task.commit)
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
            accepted += task.status == "accepted"
            self._progress.advance(_news(task), steps=int(limit is None or task.status == "accepted"))

        def width() -> int:
            # Never more than are still wanted, so that any number of jobs picks the same tasks.
            return self._jobs if limit is None else min(self._jobs, limit - accepted)

        self._validate(chain(new, filter(None, map(records.take, stream))), records, width, done)

    def _validate_again(self, candidates: Sequence[Candidate], records: Records) -> None:
        what = counted(len(candidates), "task")
        self._progress.note(f"The sandbox, a setting, a statement or a base has changed for {what}.")
        self._progress.start("Validating again", len(candidates))
        self._validate(candidates, records, lambda: self._jobs, lambda task: self._progress.advance(_news(task)))

    def _validate(
        self, candidates: Iterable[Candidate], records: Records, width: Callable[[], int], done: Callable[[Task], None]
    ) -> None:
        decisions = Decisions(self._study)
        statements: dict[str, str] = {}

        def may_repeat(task: Task) -> bool:
            return "duplicate" in decisions.overruled(task.id)

        # What the user rejected must not come back as its backport.
        standing = (t for t in records.stored.values() if t.status == "accepted" or t.reason == "rejected_by_user")
        twins = Twins((task for task in standing if not may_repeat(task)), self._workbench.repository)

        def works() -> Iterator[Callable[[], Task]]:
            for candidate in candidates:
                task, validate = candidate.task, partial(self.validator.validate, candidate)
                statements[task.id] = candidate.statement
                yield validate if may_repeat(task) else twins.unless_duplicate(task, validate)

        def record(task: Task) -> None:
            if task.reason in ("duplicate", "rewritten"):
                records.drop(task, statements[task.id], Dropped(task.reason, task.detail))
            else:
                records.validated(task)
            done(task)

        in_parallel(lambda work: work(), works(), width, record)

    def _inputs(self, ends: Ends, sources: Sources) -> str:
        store, study = self._store, self._study
        return digest(
            (_SCREENS_VERSION, ends, study.settings, self.validator.conditions, sources.state()),
            (Decisions(study).all, sorted(store.frozen()), store.state()),
        )


def _news(task: Task) -> str:
    return f"{task.instance_id or task.commit[:8]} {task.reason or task.status}: {task.title}"
