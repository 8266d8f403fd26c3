"""`tasks apply` and `tasks undo`: carry out all of a review's choices or none, and take them back.

A review is recorded before anything is changed. So one that a crash cuts short is finished by the next `apply`.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import write_durably
from twoarm.core.work import Progress, exclusively
from twoarm.mining.miner import ACTIVITY, Miner
from twoarm.mining.reasons import STATEMENT_REASONS, Dropped
from twoarm.mining.records import drop_stored
from twoarm.mining.screens import screen_stored
from twoarm.review.choices import (
    AppliedChoice,
    Choice,
    Review,
    ReviewFile,
    fingerprint,
    last_entries,
    read_reviews,
    review_id,
    write_reviews,
)
from twoarm.review.verdicts import check_overruling, screens_against
from twoarm.study.context import StudyContext, open_context
from twoarm.study.study import Study
from twoarm.study.tasks import Decision, Decisions, Task, TaskStore

_NO_REASON = "No reason was given in the review."


@dataclass(frozen=True)
class Applied:
    """What one use of `tasks apply` did."""

    entries: Sequence[AppliedChoice]
    repeated: int  # choices that had been applied before
    lost: Sequence[Task]  # that the reviewer meant to have, and that validation dropped


def apply(study: Study, choices: ReviewFile, progress: Progress, jobs: int) -> Applied:
    """Carries out the choices that are new. If any of them cannot be, it refuses and changes nothing."""
    if choices.study != review_id(study):
        raise BadInput("This review is of another study. Name that one with `twoarm -C STUDY`.")
    with exclusively(study.tasks, ACTIVITY), ExitStack() as stack:
        reviewer = _Reviewer(study, stack, progress, jobs)
        resumed = reviewer.finish_last()
        entries = reviewer.plan(choices)
        if entries:
            reviewer.begin(entries)
            reviewer.finish_last()
        done = [*resumed, *entries]
        lost = [reviewer.tasks[entry.task] for entry in done if _wants_it(entry)]
        repeated = choices.tasks.keys() - {entry.task for entry in done}
        return Applied(done, len(repeated), [task for task in lost if task.status != "accepted"])


def undo(study: Study, keep_at: Path) -> Sequence[AppliedChoice]:
    """Takes the last review back, and writes its choices to a file, from which it can be applied again."""
    with exclusively(study.tasks, ACTIVITY), ExitStack() as stack:
        return _Reviewer(study, stack, Progress(), jobs=1).undo(keep_at)


def _wants_it(entry: AppliedChoice) -> bool:
    """Whether the reviewer accepted the task, or only edited one that was accepted."""
    if entry.decision:
        return entry.decision.verdict == "accept"
    return bool(entry.task_before and entry.task_before.status == "accepted")


class _Reviewer:
    """A study's tasks and reviews, while this process alone may change them."""

    def __init__(self, study: Study, stack: ExitStack, progress: Progress, jobs: int) -> None:
        self._study, self._stack, self._progress, self._jobs = study, stack, progress, jobs
        self._store = TaskStore(study)
        self._reviews, self._frozen = read_reviews(study), self._store.frozen()
        self.tasks = {task.id: task for task in self._store.all()}

    @cached_property
    def _context(self) -> StudyContext:
        """Opened late, since plain verdicts need neither repository nor sandbox."""
        return self._stack.enter_context(open_context(self._study, self._progress))

    def _fingerprint(self, task_id: str) -> str:
        return fingerprint(self.tasks[task_id], self._store.statement(task_id), task_id in self._frozen)

    def plan(self, choices: ReviewFile) -> list[AppliedChoice]:
        """An entry for each new choice. Raises with every fault at once."""
        last, entries, faults = last_entries(self._reviews), [], []
        for task_id, choice in choices.tasks.items():
            if (earlier := last.get(task_id)) and earlier.choice == choice:
                continue
            # A reviewer may go on with the same page after applying a part of their work.
            left_as = earlier.left_as if earlier and earlier.choice.seen == choice.seen else None
            try:
                if task_id not in self.tasks:
                    raise Refused(f"{task_id} is not a task of this study.")
                if self._fingerprint(task_id) not in (choice.seen, left_as):
                    raise Refused(f"{task_id} has changed, or was frozen, since the page was written.")
                entries.append(self._entry(self.tasks[task_id], choice))
            except Refused as error:
                faults.append(str(error))
        if faults:
            advice = (
                "Run `twoarm tasks --html`, reload the page, which still has your choices, and look at these again."
            )
            raise Refused("\n".join(["Nothing was applied.", *faults, advice]))
        return entries

    def _entry(self, task: Task, choice: Choice) -> AppliedChoice:
        before = self._store.statement(task.id)
        text = (choice.statement or before).replace("\r\n", "\n").replace("\r", "\n").strip()
        is_reworded = text != before
        if is_reworded and task.id in self._frozen:
            raise Refused(f"A frozen protocol rests on the statement of {task.id}, so a review cannot change it.")
        codes = self._overruled(task, is_reworded) if choice.verdict == "accept" else ()
        if is_reworded and choice.verdict != "reject":
            dropped = screen_stored(self._context, task, text).dropped
            if dropped and dropped.reason not in codes:
                raise Refused(f"The new statement of {task.id} fails {dropped.reason}. {dropped} {dropped.detail}")
        decision = choice.verdict and Decision(
            task=task.id,
            verdict=choice.verdict,
            reason=choice.reason.strip() or _NO_REASON,
            overruled=codes,
            at=datetime.now(UTC),
        )
        turns = choice.verdict == "reject" or (choice.verdict == "accept" and task.status != "accepted")
        is_changed = is_reworded or turns or bool(codes)
        return AppliedChoice(
            task=task.id,
            choice=choice,
            decision=decision,
            statement=text if is_reworded else None,
            task_before=task if is_changed else None,
            statement_before=before if is_changed else None,
        )

    def _overruled(self, task: Task, is_reworded: bool) -> tuple[str, ...]:
        """What accepting sets aside. New words get no pass for the old ones' faults, and frozen flags stay."""
        is_frozen = task.id in self._frozen
        if task.status == "accepted" and (is_reworded or is_frozen):
            return ()
        if is_reworded and task.reason in STATEMENT_REASONS:
            return ()
        check_overruling(task, codes := screens_against(task), is_frozen)
        return codes

    def begin(self, entries: Sequence[AppliedChoice]) -> None:
        """Records a review and writes it. If a write fails, the others are taken back."""
        self._save([*self._reviews, Review(entries=tuple(entries))])
        try:
            self._write(entries)
        except OSError as error:
            self._take_back_last()
            raise Refused(f"Nothing was applied. {error}") from error

    def finish_last(self) -> Sequence[AppliedChoice]:
        """Carries out the rest of the last review, if any is left, and returns its entries."""
        if not self._reviews or self._reviews[-1].is_finished:
            return ()
        entries = self._reviews[-1].entries
        self._write(entries)
        kept = [each for each in entries if each.task_before and each.choice.verdict != "reject"]
        self._check_again([self.tasks[entry.task] for entry in kept])
        self._save([*self._reviews[:-1], self._reviews[-1].left_as(self._fingerprint)])
        return entries

    def _write(self, entries: Sequence[AppliedChoice]) -> None:
        """Writes what is not yet written. A statement that was frozen or edited in the meantime stays."""
        store, decisions = self._store, Decisions(self._study)
        written = set(decisions.all)
        decisions.add(*(entry.decision for entry in entries if entry.decision and entry.decision not in written))
        for entry in entries:
            may_write = entry.task not in self._frozen and store.statement(entry.task) == entry.statement_before
            if entry.statement and may_write:
                store.statement_file(entry.task).edit(f"{entry.statement}\n")
            task, why = self.tasks[entry.task], decisions.rejection(entry.task)
            if why and (task.reason, task.detail) != ("rejected_by_user", why):
                drop_stored(store, task, Dropped("rejected_by_user", why))
        self.tasks = {task.id: task for task in store.all()}

    def _check_again(self, tasks: Sequence[Task]) -> None:
        """Screens the tasks with their new words and decisions, and validates those that need it."""
        for project in self._study.projects_with(task.project for task in tasks):
            miner, own = Miner(self._context.of(project), self._jobs), [t for t in tasks if t.project == project.id]
            records = miner.records()
            screened = (screen_stored(self._context, task) for task in own if task.status == "accepted")
            if candidates := list(filter(None, map(records.take, screened))):
                miner.validate_again(candidates, records)
            for task in own:
                if task.status != "accepted":  # it has yet to pass the screens that read history
                    miner.mine_one(task)
        self.tasks = {task.id: task for task in self._store.all()}

    def undo(self, keep_at: Path) -> Sequence[AppliedChoice]:
        if not self._reviews:
            raise Refused("No review is in effect, so there is none to undo. For one task, use `tasks accept`.")
        review = self._reviews[-1]
        changed = [entry.task for entry in review.entries if entry.task_before and self._has_moved_on(entry)]
        if changed:
            raise Refused(
                f"Nothing was undone, since these tasks have changed or were frozen after the review: "
                f"{', '.join(changed)}. `twoarm tasks accept` and `reject` still decide on each."
            )
        choices = ReviewFile(study=review_id(self._study), tasks={entry.task: entry.choice for entry in review.entries})
        write_durably(keep_at, choices.to_json())
        self._take_back_last()
        return review.entries

    def _has_moved_on(self, entry: AppliedChoice) -> bool:
        """Whether taking the entry back would lose later work, or change what is frozen."""
        if entry.task not in self.tasks:
            return True
        if entry.left_as:
            return self._fingerprint(entry.task) != entry.left_as
        is_ours = self._store.statement(entry.task) in (entry.statement, entry.statement_before)
        return not is_ours or (entry.task in self._frozen and entry.choice.verdict != "reject")

    def _take_back_last(self) -> None:
        """The review is marked as unfinished first, so that a crash leaves it fit to be applied or undone again."""
        store, entries = self._store, self._reviews[-1].entries
        self._save([*self._reviews[:-1], self._reviews[-1].left_as(lambda _: None)])
        now = {task.id: task for task in store.all()}
        for entry in entries:
            if entry.statement and store.statement(entry.task) == entry.statement:
                store.statement_file(entry.task).edit(f"{entry.statement_before}\n")
            if entry.task_before and entry.task_before != now[entry.task]:
                store.update(entry.task_before)
        Decisions(self._study).remove(*(entry.decision for entry in entries if entry.decision))
        self._save(self._reviews[:-1])

    def _save(self, reviews: list[Review]) -> None:
        write_reviews(self._study, reviews)
        self._reviews = reviews
