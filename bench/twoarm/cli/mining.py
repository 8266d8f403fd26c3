"""`mine` and `import`, which make the tasks."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from textwrap import indent

from twoarm.cli.commands import DEFAULT_JOBS, ImportOptions, MineOptions
from twoarm.cli.tasks import show_funnel, show_projects
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Unfinished
from twoarm.core.settings_file import to_date
from twoarm.core.text import counted
from twoarm.exchange.imports import import_instances, read_instances
from twoarm.mining.faults import Diagnosis
from twoarm.mining.miner import mine
from twoarm.mining.reasons import Funnel, funnel_of
from twoarm.registration.freeze import store_earlier_objects
from twoarm.study.context import StudyContext, open_context
from twoarm.study.repositories import open_repositories
from twoarm.study.study import SETTINGS_FILE, Study
from twoarm.study.tasks import TaskStore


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
        funnel, diagnoses = mine_tasks(
            terminal,
            context,
            jobs,
            rev=options.rev,
            since=since,
            limit=options.limit,
            issues=options.issues or (),
            keeps_going=options.keep_going,
        )
        _conclude(terminal, funnel, diagnoses)


def mine_tasks(
    terminal: Terminal,
    context: StudyContext,
    jobs: int,
    *,
    rev: str = "HEAD",
    since: date | None = None,
    limit: int | None = None,
    issues: Sequence[Path] = (),
    keeps_going: bool = False,
) -> tuple[Funnel, list[Diagnosis]]:
    """Mines the projects whose clones are open. Prints and returns the funnel of their candidates, and what fails."""
    study, projects = context.study, context.repositories.clones.keys()
    diagnoses = mine(context, study.projects_with(projects), jobs, rev, limit, issues, since, keeps_going)
    tasks = TaskStore(study).all()
    funnel = funnel_of([task for task in tasks if task.project in projects])
    show_funnel(terminal, funnel)
    show_projects(terminal, study, tasks)
    if limit and funnel.accepted < limit and not any(each.has_stopped_mining for each in diagnoses):
        period = f" since {since}" if since else ""
        terminal.say(f"The history{period} ran out before {counted(limit, 'task')} could be accepted.")
    for each in diagnoses:
        _show_diagnosis(terminal, study, each)
    return funnel, diagnoses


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


def _conclude(terminal: Terminal, funnel: Funnel, diagnoses: Sequence[Diagnosis] = ()) -> None:
    """Gives the funnel as the result, and fails if errors left the study with no task."""
    terminal.document({**funnel.model_dump(mode="json"), "diagnoses": [each.model_dump() for each in diagnoses]})
    failed = funnel.newest_error or next((each.task for each in diagnoses if each.has_stopped_mining), None)
    if failed and not funnel.accepted:
        raise Unfinished(f"No task is accepted, and some could not be checked. See `twoarm tasks {failed}`.")


def _show_diagnosis(terminal: Terminal, study: Study, found: Diagnosis) -> None:
    place = study.project_named(found.project).in_words
    opening = (
        f"Mining stopped{place}, since candidates keep failing."
        if found.has_stopped_mining
        else f"No task is accepted{place}."
    )
    alike = (
        f"{found.count} fail as {found.commit[:8]} does" if found.count > 1 else f"This is how {found.commit[:8]} fails"
    )
    terminal.say(f"\n{opening} {alike} ({found.reason}):", "bold")
    terminal.say(indent(found.error, "  "))
    if found.command:
        terminal.say(f"The command that ran:\n{indent(found.command, '  ')}")
    terminal.say(f"What may mend it, in {SETTINGS_FILE}: {found.remedy}", "bold")
    terminal.say(
        f"After a change there, `twoarm mine` tries them again. `twoarm shell {found.task} --fix` opens the box."
    )
    if found.has_stopped_mining:
        terminal.say("To try every candidate all the same, add --keep-going.")
