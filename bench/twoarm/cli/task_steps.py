"""Mining and deciding on tasks, with what they print."""

from collections.abc import Sequence
from pathlib import Path

from twoarm.cli.task_views import described, outcome_of, show_funnel
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import Refused, Unfinished
from twoarm.mining.miner import Miner
from twoarm.mining.overrule import accept, reject
from twoarm.mining.reasons import Funnel, funnel_of
from twoarm.study.study import Study
from twoarm.study.tasks import Decisions, TaskStore
from twoarm.study.workbench import Workbench


def mine_step(
    terminal: Terminal, workbench: Workbench, revisions: str, limit: int | None, jobs: int, exports: Sequence[Path] = ()
) -> Funnel:
    Miner(workbench, jobs).mine(revisions, limit, exports)
    funnel = funnel_of(TaskStore(workbench.study).all())
    show_funnel(terminal, funnel)
    if limit and funnel.accepted < limit:
        terminal.say(f"The history ran out before {limit} tasks were accepted.")
    return funnel


def end_mining(terminal: Terminal, funnel: Funnel) -> None:
    terminal.document(funnel.model_dump(mode="json"))
    if funnel.error and not funnel.accepted:
        raise Unfinished(
            f"No task is accepted, and some could not be checked. See `twoarm tasks {funnel.newest_error}`."
        )


def accept_step(terminal: Terminal, workbench: Workbench, name: str, reason: str) -> None:
    task = accept(workbench, name, reason)
    terminal.document(described(task, Decisions(workbench.study)))
    if task.status != "accepted":
        failure = Unfinished if task.status == "error" else Refused
        raise failure(f"Your decision is kept, but {task.id} is now {outcome_of(task)} See `twoarm tasks {task.id}`.")
    terminal.say(f"{task.id} is accepted.")


def reject_step(terminal: Terminal, study: Study, name: str, reason: str) -> None:
    task = reject(study, name, reason)
    terminal.document(described(task, Decisions(study)))
    is_frozen = task.id in TaskStore(study).frozen()
    terminal.say(f"{task.id} is rejected.{' Protocols that are already frozen keep it.' if is_frozen else ''}")
