"""`mine`, `import`, `tasks accept` and `tasks reject`, which decide what the tasks are."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

from twoarm.cli.commands import DEFAULT_JOBS, AcceptOptions, ImportOptions, MineOptions, RejectOptions
from twoarm.cli.tasks import show_funnel, show_projects, status_sentence, task_document
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.core.settings_file import to_date
from twoarm.core.text import counted
from twoarm.exchange.imports import import_instances, read_instances
from twoarm.mining.miner import accept, mine, reject
from twoarm.mining.reasons import Funnel, funnel_of
from twoarm.registration.freeze import store_earlier_objects
from twoarm.study.context import StudyContext, open_context
from twoarm.study.repositories import open_repositories
from twoarm.study.study import Study
from twoarm.study.tasks import Decisions, TaskStore


def mine_command(terminal: Terminal, root: Path, options: MineOptions) -> None:
    try:
        since = None if options.since is None else to_date(options.since)
    except ValueError as error:
        raise BadInput(f"--since: {error}.") from error
    study = Study(root)
    opening = open_repositories(study, [study.project_named(options.project)] if options.project else study.projects)
    with open_context(study, terminal, scheduler=options.scheduler, opening=opening) as context:
        store_earlier_objects(context)
        jobs = context.jobs(options.jobs, DEFAULT_JOBS)
        issues = options.issues or ()
        funnel = mine_tasks(terminal, context, jobs, rev=options.rev, since=since, limit=options.limit, issues=issues)
        _conclude(terminal, funnel)


def mine_tasks(
    terminal: Terminal,
    context: StudyContext,
    jobs: int,
    *,
    rev: str = "HEAD",
    since: date | None = None,
    limit: int | None = None,
    issues: Sequence[Path] = (),
) -> Funnel:
    """Mines the projects whose clones are open, and prints and returns the funnel of all their candidates."""
    study, projects = context.study, context.repositories.clones.keys()
    mine(context, study.projects_with(projects), jobs, rev, limit, issues, since)
    tasks = TaskStore(study).all()
    funnel = funnel_of([task for task in tasks if task.project in projects])
    show_funnel(terminal, funnel)
    show_projects(terminal, study, tasks)
    if limit and funnel.accepted < limit:
        period = f" since {since}" if since else ""
        terminal.say(f"The history{period} ran out before {limit} tasks were accepted.")
    return funnel


def import_command(terminal: Terminal, root: Path, options: ImportOptions) -> None:
    study = Study(root)
    instances = read_instances(options.file)
    with open_context(study, terminal) as context:
        imported = import_instances(context, instances, options.jobs)
    if imported.elsewhere:
        what = counted(len(imported.elsewhere), "instance")
        terminal.say(
            f"Passed over {what} whose base no repository here has, such as {imported.elsewhere[0]}.", "yellow"
        )
    funnel = funnel_of(imported.tasks)
    show_funnel(terminal, funnel)
    _conclude(terminal, funnel)


def _conclude(terminal: Terminal, funnel: Funnel) -> None:
    """Gives the funnel as the result, and fails if errors left the study with no task."""
    terminal.document(funnel.model_dump(mode="json"))
    if funnel.error and not funnel.accepted:
        raise Unfinished(
            f"No task is accepted, and some could not be checked. See `twoarm tasks {funnel.newest_error}`."
        )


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
