"""The steps of a study, each with what it prints. Commands run one, and `ablate` and `demo` chain them."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

from twoarm.cli.task_views import show_reasons
from twoarm.cli.terminal import Document, Terminal
from twoarm.controls.run import choose_controls, run_controls
from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.core.text import counted
from twoarm.core.units import to_bytes
from twoarm.mining.miner import Miner
from twoarm.protocol.freeze import draft, freeze
from twoarm.protocol.frozen import Frozen, ProtocolFiles, open_frozen
from twoarm.sandbox.choice import stores
from twoarm.sandbox.cleaning import clean
from twoarm.study.create import Choices, create_study
from twoarm.study.study import Study
from twoarm.study.tasks import TaskStore
from twoarm.study.workbench import Workbench, open_workbench
from twoarm.trials.run import rescore_saved, run_pending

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
    frozen, notes = freeze(workbench, files, jobs)
    lock = frozen.lock
    for note in notes:
        terminal.say(note, "yellow")
    terminal.say(
        f"{'Already frozen' if was_frozen else 'Frozen'} in {files.lock}: {counted(len(lock.tasks), 'task')}, "
        f"{len(lock.arms)} arms, {lock.trials} trials, under {lock.platform.sandbox}."
    )
    terminal.say(f"SHA-256: {frozen.sha256}", "bold")
    return frozen


def run_step(terminal: Terminal, workbench: Workbench, frozen: Frozen, jobs: int, rescore: bool = False) -> Document:
    lock = frozen.lock
    states = (rescore_saved if rescore else run_pending)(workbench, frozen, jobs).trials.values()
    settled = [state for state in states if state.is_settled(lock.retries.attempts)]
    missing = Counter(state.why_missing for state in settled if state.why_missing)
    scripted = any(arm.scripted for arm in lock.arms.values())
    terminal.say(f"{len(settled)} of {lock.trials} trials are done{' (scripted agent)' * scripted}.")
    for reason, count in missing.items():
        terminal.say(
            f"{count} could not be checked: {reason}. Their folders in {frozen.files.results} say more.", "yellow"
        )
    differing = sum(state.is_disputed for state in settled)
    if rescore:
        terminal.say(f"Scoring again gave another verdict for {counted(differing, 'trial')}. The first verdict stands.")
    return {
        "sha256": frozen.sha256,
        "trials": lock.trials,
        "missing": missing.total(),
        "pending": lock.trials - len(settled),
        "rescore_differs": differing,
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
        raise Unfinished(f"{content.verdicts[0].headline} {content.verdicts[0].detail}")


def controls_step(terminal: Terminal, study: Study, name: str, only: list[str], jobs: int) -> None:
    files, chosen = ProtocolFiles(study, name), choose_controls(only)
    frozen = open_frozen(files) if files.lock.exists() else None
    with open_workbench(study, terminal, frozen.sandbox() if frozen else None) as workbench:
        results = run_controls(workbench, frozen or draft(workbench, files, jobs).frozen, chosen, jobs)
    rows = [[r.name, r.does, str(r.expected), str(r.seen), "ok" if r.ok else "FAILED"] for r in results]
    title = f"Tasks resolved by scripted agents, of {results[0].tasks}"
    terminal.table(["Control", "What it does", "Expected", "Seen", ""], rows, title, text_columns=2)
    failed = [f"{result.name} on {task}: {why}" for result in results for task, why in result.surprises.items()]
    terminal.document({"ok": not failed, "scripted": True, "controls": [{**asdict(r), "ok": r.ok} for r in results]})
    if failed:
        raise Refused(
            "\n".join(["Do not trust verdicts on these tasks:", *failed[:20], f"See {files.results / 'controls'}."])
        )


def clean_step(terminal: Terminal, max_size: str) -> None:
    try:
        most_bytes = to_bytes(max_size)
    except ValueError as error:
        raise BadInput(f"--max-size: {error}.") from error
    cleaned = clean(stores(), most_bytes)
    terminal.document(asdict(cleaned))
    terminal.say(
        f"Removed the remains of {counted(cleaned.dead_runs, 'killed run')}, and "
        f"{cleaned.freed_bytes / 1024**3:.2f} GB from the cache, which now holds {cleaned.kept_bytes / 1024**3:.2f} GB."
    )
    if cleaned.is_in_use and cleaned.kept_bytes > most_bytes:
        raise Refused("Another twoarm is using the cache, so it is still over the size. Try again when that has ended.")
