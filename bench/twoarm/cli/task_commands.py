"""Commands that find, show and decide on tasks."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from twoarm.cli.app import JOBS, ClusterJobs, Json, Limit, Scheduler, app
from twoarm.cli.terminal import Terminal

Id = Annotated[str, typer.Argument(metavar="ID", help="A task's id, or its commit.")]
Why = Annotated[str, typer.Option(metavar="TEXT", help="Why. It is kept with the decision.")]


@app.command()
def mine(
    context: typer.Context,
    rev: Annotated[str, typer.Option(metavar="RANGE", help="A revision, or a range such as v1.0..main.")] = "HEAD",
    limit: Limit = None,
    issues: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A CSV or JSON export of GitLab, Jira or Linear.")
    ] = None,
    jobs: ClusterJobs = None,
    scheduler: Scheduler = None,
    _json: Json = False,
) -> None:
    """Find bug fixes and validate them as tasks, newest first. Continues where it stopped."""
    from twoarm.cli.task_steps import end_mining, mine_step
    from twoarm.registration.freeze import store_earlier_objects
    from twoarm.study.study import Study
    from twoarm.study.workbench import open_workbench

    terminal: Terminal = context.obj.terminal
    with open_workbench(Study(context.obj.root), terminal, scheduler=scheduler) as workbench:
        store_earlier_objects(workbench)
        end_mining(terminal, mine_step(terminal, workbench, rev, limit, workbench.jobs(jobs, JOBS), issues or ()))


class _ShowByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [word for word in args if word != "--json"]
        is_named = words and words[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else ["show", *args])


tasks = typer.Typer(cls=_ShowByDefault, rich_markup_mode=None)
app.add_typer(tasks, name="tasks", subcommand_metavar="[ID | COMMAND]")


@tasks.callback()
def _tasks(_json: Json = False) -> None:
    """List the candidates and the funnel, show one with its logs, or decide on one."""


@tasks.command()
def show(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(metavar="[ID]", help="A task's id, or its commit.")] = None,
    _json: Json = False,
) -> None:
    """List the candidates, or show one. `twoarm tasks [ID]` does the same."""
    from twoarm.cli.task_views import show_tasks
    from twoarm.study.study import Study

    show_tasks(context.obj.terminal, Study(context.obj.root), name)


@tasks.command()
def accept(context: typer.Context, name: Id, reason: Why, _json: Json = False) -> None:
    """Overrule the screen that rejected or flagged a candidate, and validate it."""
    from twoarm.cli.task_steps import accept_step
    from twoarm.study.study import Study
    from twoarm.study.workbench import open_workbench

    with open_workbench(Study(context.obj.root), context.obj.terminal) as workbench:
        accept_step(context.obj.terminal, workbench, name, reason)


@tasks.command()
def reject(context: typer.Context, name: Id, reason: Why, _json: Json = False) -> None:
    """Keep a task out of the protocols that you freeze from now on."""
    from twoarm.cli.task_steps import reject_step
    from twoarm.study.study import Study

    reject_step(context.obj.terminal, Study(context.obj.root), name, reason)
