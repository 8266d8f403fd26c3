"""`tasks apply`, `undo`, `draft`, `accept` and `reject`, by which a team changes what mining found."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from twoarm.cli.commands import AcceptOptions, ApplyOptions, DraftOptions, RejectOptions, UndoOptions
from twoarm.cli.tasks import status_sentence, task_document
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.core.text import counted, money
from twoarm.review.apply import apply, undo
from twoarm.review.choices import AppliedChoice, ReviewFile
from twoarm.review.drafts import ASSUMED_PRICE, Author, draft
from twoarm.review.page import review_folder
from twoarm.review.verdicts import accept, reject
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.study.tasks import Decisions, TaskStore


def apply_command(terminal: Terminal, root: Path, options: ApplyOptions) -> None:
    study = Study(root)
    applied = apply(study, ReviewFile.read(options.file), terminal, options.jobs)
    changes, lost = _changes(applied.entries), {task.id: status_sentence(task) for task in applied.lost}
    terminal.document({**changes, "repeated": applied.repeated, "lost": lost})
    if applied.entries:
        terminal.say(f"Applied: {_in_words(changes)}. `twoarm tasks undo` takes that back.")
    if applied.repeated or not applied.entries:
        terminal.say(f"{counted(applied.repeated, 'choice')} had been applied before.")
    if TaskStore(study).frozen().intersection(changes["rejected"]):
        terminal.say("Protocols that are already frozen keep their tasks.")
    if lost:
        lines = [f"{task} is now {status}" for task, status in lost.items()]
        raise Refused("\n".join(["Your choices are kept, but", *lines, "`twoarm tasks ID` says more."]))


def undo_command(terminal: Terminal, root: Path, options: UndoOptions) -> None:
    study = Study(root)
    changes = _changes(undo(study, kept := review_folder(study) / "undone.json"))
    terminal.document({**changes, "file": str(kept)})
    terminal.say(f"Undone: {_in_words(changes)}. `twoarm tasks apply {kept}` applies that again.")


def _changes(entries: Sequence[AppliedChoice]) -> dict[str, list[str]]:
    return {
        "accepted": [entry.task for entry in entries if entry.choice.verdict == "accept"],
        "rejected": [entry.task for entry in entries if entry.choice.verdict == "reject"],
        "edited": [entry.task for entry in entries if entry.statement],
    }


def _in_words(changes: dict[str, list[str]]) -> str:
    return ", ".join(f"{len(tasks)} {change}" for change, tasks in changes.items())


def draft_command(terminal: Terminal, root: Path, options: DraftOptions) -> None:
    if not 0 < options.spend < float("inf"):
        raise BadInput("--spend should be an amount above 0.")
    study = Study(root)
    author = Author(study, options.runner, options.model)
    if author.is_price_assumed:
        terminal.note(
            f"No protocol has `prices` for {options.model}, so a million tokens count as {ASSUMED_PRICE.input:g} "
            f"for input and {ASSUMED_PRICE.output:g} for output, towards the limit of {options.spend:g}."
        )
    with open_context(study, terminal) as context:
        result = draft(context, author, options.tasks or (), options.spend, options.jobs)
    drafts = {task: each.model_dump(mode="json") for task, each in result.drafts.items()}
    terminal.document(
        {"drafts": drafts, "passed_over": result.passed_over, "pending": result.pending, "spend": result.spent}
    )
    for why, count in Counter(result.passed_over.values()).items():
        terminal.say(f"Passed over {counted(count, 'task')}, since {why}.")
    for task, each in result.drafts.items():
        if each.problem:
            terminal.say(f"{task} keeps its statement. {each.problem}", "yellow")
    taken = sum(not each.problem for each in result.drafts.values())
    cost = f" The study's drafts have cost {money(result.spent)}." if author.config else ""
    terminal.say(f"Drafted {counted(taken, 'statement')}.{cost}", "bold")
    if doubted := sum(each.is_fair is False for each in result.drafts.values()):
        terminal.say(f"The model judged that the tests of {counted(doubted, 'task')} can fail a right fix.")
    if result.pending:
        left = counted(len(result.pending), "task")
        raise Unfinished(f"{result.fault}\nFinished drafts are kept, and the same command continues with {left}.")
    if result.drafts:
        terminal.say("Review them with `twoarm tasks --html`.")


def accept_command(terminal: Terminal, root: Path, options: AcceptOptions) -> None:
    study = Study(root)
    with open_context(study, terminal) as context:
        task = accept(context, options.task, options.reason)
    terminal.document(task_document(study, task, Decisions(study)))
    if task.status != "accepted":
        failure = Unfinished if task.status == "error" else Refused
        raise failure(
            f"Your decision is kept, but {task.id} is now {status_sentence(task)} See `twoarm tasks {task.id}`."
        )
    terminal.say(f"{task.id} is accepted.")


def reject_command(terminal: Terminal, root: Path, options: RejectOptions) -> None:
    study = Study(root)
    task = reject(study, options.task, options.reason)
    terminal.document(task_document(study, task, Decisions(study)))
    is_frozen = task.id in TaskStore(study).frozen()
    terminal.say(f"{task.id} is rejected.{' Protocols that are already frozen keep it.' if is_frozen else ''}")
