"""The steps of a study, each with what it prints. Commands run one, and `ablate` and `demo` chain them."""

from collections import Counter
from pathlib import Path

from twoarm.cli.task_views import show_reasons
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.errors import Unfinished
from twoarm.mining.miner import Miner
from twoarm.protocol.freeze import freeze
from twoarm.protocol.frozen import Frozen, ProtocolFiles
from twoarm.study.create import Choices, create_study
from twoarm.study.tasks import TaskStore
from twoarm.study.workbench import Workbench
from twoarm.trials.run import run_pending

_LAYER_FILES_SHOWN = 5


def init_step(terminal: Terminal, root: Path, repository: str, choices: Choices) -> Document:
    created = create_study(root, repository, choices)
    for path in created.written:
        terminal.say(f"Wrote {path}")
    if not created.written:
        terminal.say(f"{root.resolve()} is already a study. Its settings are left as they are.")
    elif created.layer:
        more = len(created.layer) - _LAYER_FILES_SHOWN
        terminal.say(f"Layer: {', '.join(created.layer[:_LAYER_FILES_SHOWN])}{f' and {more} more' * (more > 0)}")
    else:
        terminal.say(f"The repository has no instruction layer. Put the files to test in {root / 'layer'}/.")
    return {"study": str(root.resolve()), "written": list(map(str, created.written)), "layer": created.layer}


def mine_step(terminal: Terminal, workbench: Workbench, revisions: str, limit: int | None, jobs: int) -> Document:
    Miner(workbench, jobs).mine(revisions, limit)
    tasks = TaskStore(workbench.study).all()
    show_reasons(terminal, tasks)
    statuses = Counter(task.status for task in tasks)
    if limit and statuses["accepted"] < limit:
        terminal.say(f"The history ran out before {limit} tasks were accepted.")
    return {
        **{status: statuses[status] for status in ("accepted", "rejected", "error")},
        "reasons": Counter(task.reason for task in tasks if task.reason),
    }


def freeze_step(terminal: Terminal, workbench: Workbench, name: str, jobs: int) -> Frozen:
    files = ProtocolFiles(workbench.study, name)
    was_frozen = files.lock.exists()
    frozen = freeze(workbench, files, jobs)
    lock = frozen.lock
    for task, reason in lock.left_out.items():
        terminal.say(f"Left out {task}: {reason}.")
    terminal.say(
        f"{'Already frozen' if was_frozen else 'Frozen'} in {files.lock}: {len(lock.tasks)} tasks, "
        f"{len(lock.arms)} arms, {lock.trials} trials, under {lock.platform.sandbox}."
    )
    if was_frozen:
        terminal.say("Tasks mined since then are not in it. To use them, copy the protocol to a new name.")
    terminal.say(f"SHA-256: {frozen.sha256}", "bold")
    return frozen


def run_step(terminal: Terminal, workbench: Workbench, frozen: Frozen, jobs: int) -> Document:
    ledger = run_pending(workbench, frozen, jobs)
    missing = sum(not state.score or state.score.resolved is None for state in ledger.trials.values())
    scripted = any(arm.scripted for arm in frozen.lock.arms.values())
    terminal.say(
        f"All {frozen.lock.trials} trials are done{' (scripted agent)' * scripted}; {missing} could not be checked."
    )
    return {
        "sha256": frozen.sha256,
        "trials": frozen.lock.trials,
        "missing": missing,
        "pending": 0,
        "scripted": scripted,
    }


def report_step(terminal: Terminal, frozen: Frozen) -> None:
    from twoarm.report.write import write_report

    report = write_report(frozen)
    content = report.content
    terminal.document(report.summary.model_dump(mode="json"))
    if not terminal.as_json:
        terminal.say(f"\n{content.title}", "bold")
        terminal.say(f"Hypothesis: {content.hypothesis}")
        for warning in content.warnings:
            terminal.say(f"\n{warning}", "yellow")
        for table in content.tables:
            terminal.table(table.header, table.rows, table.title, table.text_columns)
        terminal.say()
        for name, value in content.facts:
            terminal.say(f"{name}: {value}")
        for verdict in content.verdicts:
            terminal.say(f"\n{verdict.headline}", "bold")
            terminal.say(verdict.detail)
        if content.warnings:
            terminal.say(
                "Read this with the warnings at the top." + " The agent is a script." * report.summary.scripted,
                "yellow",
            )
        terminal.say(f"\nWrote {frozen.files.analysis / 'report.html'} and the files beside it.")
    if report.summary.pending:
        raise Unfinished(f"{report.summary.pending} trials are pending. Run `twoarm run {frozen.files.name}`.")
