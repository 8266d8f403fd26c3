"""`tasks`, which lists the candidates, shows one, or writes the review page."""

from collections.abc import Sequence
from pathlib import Path

from twoarm.cli.commands import ShowOptions
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.text import counted
from twoarm.mining.reasons import REASONS, VALIDATION_FLAGS, Funnel, funnel_of
from twoarm.review.draft_files import latest_draft
from twoarm.review.page import write_page
from twoarm.study.study import Study
from twoarm.study.tasks import Decisions, Task, TaskStore, source_in_words


def show_command(terminal: Terminal, root: Path, options: ShowOptions) -> None:
    study = Study(root)
    store, decisions = TaskStore(study), Decisions(study)
    tasks = store.all()
    if options.html:
        _write_page(terminal, study, store.find(options.task, tasks) if options.task else None)
    elif options.task:
        _show_task(terminal, study, store.find(options.task, tasks), decisions)
    elif terminal.as_json:
        terminal.document([task_document(study, task, decisions) for task in tasks])
    elif not tasks:
        terminal.say("There are no candidates yet. Run `twoarm mine`.")
    else:
        # Plain lines, since a table of thousands takes seconds to lay out.
        names = {project.id: project.name for project in study.projects}
        width = max(map(len, [*names.values(), "Project"])) + 2 if len(names) > 1 else 0  # none, for one project
        lines = (
            f"{t.id}  {names[t.project]:{width}.{width}}{t.commit[:8] or 'imported'}  {t.merged_at.date()}  "
            f"{t.reason or t.status:20}  {t.title[:80]}"
            for t in tasks
        )
        terminal.say(f"{'Id':13}{'Project':{width}.{width}}{'Commit':10}{'Merged':12}{'Outcome':22}Title", "bold")
        terminal.say("\n".join(lines))
        show_funnel(terminal, funnel_of(tasks))
        show_projects(terminal, study, tasks)


def _write_page(terminal: Terminal, study: Study, first: Task | None) -> None:
    path, count = write_page(study)
    terminal.document({"path": str(path), "tasks": count})
    terminal.say(f"Wrote the review of {counted(count, 'candidate')}. Open it in a browser:")
    terminal.say(path.resolve().as_uri() + (f"#{first.id}" if first else ""))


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


def show_projects(terminal: Terminal, study: Study, tasks: Sequence[Task]) -> None:
    """Prints what became of each project's candidates, if the study has several."""
    rows = []
    for project in study.projects:
        funnel = funnel_of([task for task in tasks if task.project == project.id])
        rows.append([project.name, project.id, *map(str, (funnel.accepted, funnel.rejected, funnel.error))])
    if len(rows) > 1:
        terminal.table(["Project", "Id", "Accepted", "Rejected", "Could not be checked"], rows, text_columns=2)


def task_document(study: Study, task: Task, decisions: Decisions) -> Document:
    """A candidate as --json gives it."""
    checked = task.validation
    return {
        **task.model_dump(mode="json", exclude={"validation", "conditions", "basis", "edits"}),
        "project": study.project(task.project).name,
        "project_id": task.project,
        "fail_to_pass": checked.fail_to_pass if checked else [],
        "pass_to_pass": checked.pass_to_pass if checked else [],
        "left_out": checked.left_out if checked else {},
        "decisions": [each.model_dump(mode="json", exclude={"task"}) for each in decisions.about(task.id)],
    }


def status_sentence(task: Task) -> str:
    return f"{task.status}: {task.reason}. {REASONS[task.reason].meaning}" if task.reason else task.status


def _show_task(terminal: Terminal, study: Study, task: Task, decisions: Decisions) -> None:
    store, project = TaskStore(study), study.project(task.project)
    log, listed = store.folder(task.id) / "validation.log", store.dropped(project).statements
    statement = store.statement(task.id) if store.has_statement(task.id) else listed.get(task.id)
    texts = {
        "statement": (statement or "").strip(),
        "original": store.statement_file(task.id).original,
        "log": log.read_text("utf-8") if log.exists() else "",
    }
    draft = latest_draft(study, task.id)
    terminal.document(
        {**task_document(study, task, decisions), **texts, "draft": draft and draft.model_dump(mode="json")}
    )
    if terminal.as_json:
        return
    terminal.say(f"{task.id}: {task.title}", "bold")
    origin = f"{task.instance_id or 'Commit ' + task.commit}{project.in_words}"
    terminal.say(f"{origin}, merged {task.merged_at.date()}, on base {task.base or 'none'}")
    terminal.say(status_sentence(task))
    if task.reason and REASONS[task.reason].can_overrule:
        again = "import" if task.is_imported else "mine"
        terminal.say(f"To change its statement, write {store.folder(task.id) / 'statement.md'}, and {again} again.")
        terminal.say(f"To take it anyway: twoarm tasks accept {task.id} --reason TEXT")
    meanings = {**VALIDATION_FLAGS, **task.evidence}
    sections = {
        "Detail": task.detail,
        "Flags": "\n".join(": ".join(filter(None, [flag, meanings.get(flag)])) for flag in task.flags),
        "Decisions": "\n".join(f"{each.at.date()} {each.verdict}: {each.reason}" for each in decisions.about(task.id)),
        f"Statement ({source_in_words(task.statement_source)})": texts["statement"],
        "Original text": "" if texts["original"] == texts["statement"] else texts["original"],
        "Draft": " ".join(filter(None, [draft.verdict, draft.judgement, draft.problem])) if draft else "",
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
