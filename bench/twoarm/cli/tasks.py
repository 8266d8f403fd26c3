"""`tasks`, which lists the candidates or shows one."""

from pathlib import Path

from twoarm.cli.commands import ShowOptions
from twoarm.cli.terminal import Document, Terminal
from twoarm.mining.reasons import REASONS, VALIDATION_FLAGS, Funnel, funnel_of
from twoarm.study.study import Study
from twoarm.study.tasks import Decisions, Task, TaskStore


def show_command(terminal: Terminal, root: Path, options: ShowOptions) -> None:
    study = Study(root)
    store, decisions = TaskStore(study), Decisions(study)
    tasks = store.all()
    if options.task:
        _show_task(terminal, store, store.find(options.task, tasks), decisions)
    elif terminal.as_json:
        terminal.document([task_document(task, decisions) for task in tasks])
    elif not tasks:
        terminal.say("There are no candidates yet. Run `twoarm mine`.")
    else:
        # Plain lines, since a table of thousands takes seconds to lay out.
        lines = (
            f"{t.id}  {t.commit[:8] or 'imported'}  {t.merged_at.date()}  {t.reason or t.status:20}  {t.title[:80]}"
            for t in tasks
        )
        terminal.say(f"{'Id':13}{'Commit':10}{'Merged':12}{'Outcome':22}Title", "bold")
        terminal.say("\n".join(lines))
        show_funnel(terminal, funnel_of(tasks))


def show_funnel(terminal: Terminal, funnel: Funnel) -> None:
    """Prints how many candidates each stage of mining left, and why the others were lost."""
    terminal.table(["Left", "Stage"], [[str(stage.left), stage.meaning] for stage in funnel.funnel])
    if funnel.losses:
        rows = [[str(loss.count), loss.reason, loss.meaning, loss.remedy or ""] for loss in funnel.losses]
        terminal.table(["Lost", "Reason", "Meaning", "What would change it"], rows)
    terminal.say(
        f"\n{funnel.accepted} accepted, {funnel.rejected} rejected, {funnel.error} could not be checked.", "bold"
    )
    for title, counts in {"Statements": funnel.statement_sources, "Flags": funnel.flags}.items():
        if counts:
            terminal.say(f"{title}: {', '.join(f'{count} {name}' for name, count in sorted(counts.items()))}.")
    if funnel.newest_error:
        terminal.say(f"`twoarm tasks {funnel.newest_error}` shows the newest that could not be checked.")


def task_document(task: Task, decisions: Decisions) -> Document:
    """A candidate as --json gives it."""
    checked = task.validation
    return {
        **task.model_dump(mode="json", exclude={"validation", "conditions", "basis", "edits"}),
        "fail_to_pass": checked.fail_to_pass if checked else [],
        "pass_to_pass": checked.pass_to_pass if checked else [],
        "left_out": checked.left_out if checked else {},
        "decisions": [each.model_dump(mode="json", exclude={"task"}) for each in decisions.about(task.id)],
    }


def status_sentence(task: Task) -> str:
    return f"{task.status}: {task.reason}. {REASONS[task.reason].meaning}" if task.reason else task.status


def _show_task(terminal: Terminal, store: TaskStore, task: Task, decisions: Decisions) -> None:
    log = store.folder(task.id) / "validation.log"
    statement = store.statement(task.id) if store.has_statement(task.id) else store.dropped().statements.get(task.id)
    texts = {"statement": (statement or "").strip(), "log": log.read_text("utf-8") if log.exists() else ""}
    terminal.document({**task_document(task, decisions), **texts})
    if terminal.as_json:
        return
    terminal.say(f"{task.id}: {task.title}", "bold")
    terminal.say(
        f"{task.instance_id or 'Commit ' + task.commit}, merged {task.merged_at.date()}, on base {task.base or 'none'}"
    )
    terminal.say(status_sentence(task))
    if task.reason and REASONS[task.reason].can_overrule:
        again = "import" if task.statement_source == "imported" else "mine"
        terminal.say(f"To change its statement, write {store.folder(task.id) / 'statement.md'}, and {again} again.")
        terminal.say(f"To take it anyway: twoarm tasks accept {task.id} --reason TEXT")
    meanings = {**VALIDATION_FLAGS, **task.evidence}
    sections = {
        "Detail": task.detail,
        "Flags": "\n".join(": ".join(filter(None, [flag, meanings.get(flag)])) for flag in task.flags),
        "Decisions": "\n".join(f"{each.at.date()} {each.verdict}: {each.reason}" for each in decisions.about(task.id)),
        f"Statement (source: {task.statement_source.replace('_', ' ')})": texts["statement"],
    }
    if checked := task.validation:
        sections["Fail to pass"] = "\n".join(checked.fail_to_pass)
        sections["Pass to pass"] = f"{len(checked.pass_to_pass)} tests, run for {', '.join(checked.test_files)}"
        sections["Data and helpers put back with the tests"] = "\n".join(checked.test_data)
        sections["Source that is named like tests"] = "\n".join(checked.shipped)
        sections["Left out"] = "\n".join(f"{test}: {why}" for test, why in checked.left_out.items())
        needs = checked.dependencies
        sections["Environment"] = " ".join(
            [needs.toolchain, needs.runtime, *(pin.rstrip("@") for pin in needs.packages)]
        )
    for title, text in {**sections, "Log": texts["log"].strip()}.items():
        if text:
            terminal.say(f"\n{title}", "bold")
            terminal.say(text)
