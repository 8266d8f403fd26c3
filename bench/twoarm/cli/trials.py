"""`run` and `controls`, which run trials, and `status`, which watches them."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from twoarm.cli.commands import ControlsOptions, RunOptions, StatusOptions
from twoarm.cli.protocols import show_plan
from twoarm.cli.terminal import Document, Terminal
from twoarm.controls.run import choose_controls, run_controls
from twoarm.core.errors import BadInput, Refused
from twoarm.core.text import counted
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import Frozen, open_frozen
from twoarm.protocol.lock import Lock
from twoarm.registration.freeze import draft
from twoarm.registration.pilot import disagreement, run_pilot
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.trials.ledger import TrialState
from twoarm.trials.past_runs import PastRun
from twoarm.trials.run import rescore_saved, run_pending
from twoarm.trials.schedule import required_trials
from twoarm.trials.status import read_status, status_of

_STOPS = ("stop_for_difference", "stop_for_futility")
_SCRIPTED = " (scripted agent)"
_SURPRISES_SHOWN = 20


def run_command(terminal: Terminal, root: Path, options: RunOptions) -> None:
    files = ProtocolFiles(Study(root), options.name)
    if options.pilot and options.rescore:
        raise BadInput("--rescore is for a frozen protocol, and --pilot for one that is not. Give one of them.")
    if options.pilot:
        terminal.document(_run_pilot(terminal, files, options.pilot, options.jobs, options.scheduler))
        return
    frozen = open_frozen(files)
    terminal.document(run_trials(terminal, frozen, options.jobs, scheduler=options.scheduler, rescore=options.rescore))
    terminal.say(f"Next: `twoarm report {files.name}`.")


def run_trials(
    terminal: Terminal, frozen: Frozen, jobs: int | None, *, scheduler: str | None = None, rescore: bool = False
) -> Document:
    """Runs the pending trials, or scores the saved patches again, and says how the run stands."""
    lock = frozen.lock
    with frozen.context(terminal, scheduler) as context:
        ledger = rescore_saved(context, frozen, jobs) if rescore else run_pending(context, frozen, jobs)
    required = required_trials(lock, ledger)
    settled = [state for trial in required.trials if (state := ledger.trials[trial]).is_settled(lock)]
    missing = Counter(state.why_missing for state in settled if state.why_missing)
    status = status_of(PastRun(frozen.files, lock, frozen.sha256, ledger), required.trials)
    terminal.say(" ".join(status.sentences()))
    if (decision := required.decision) and decision.action in _STOPS:
        terminal.say(f"The design stopped at look {decision.look}, and needs no more of its {lock.trials} trials.")
    for reason, count in missing.items():
        terminal.say(
            f"{count} could not be checked: {reason}. Their folders in {frozen.files.results} say more.", "yellow"
        )
    empty = _say_empty_checks(terminal, lock, settled)
    if empty:
        terminal.say("Once the cause is mended, `run --rescore` tries empty checks again.")
    differing = sum(state.is_disputed for state in settled)
    if rescore:
        terminal.say(f"Scoring again gave another verdict for {counted(differing, 'trial')}. The first verdict stands.")
    return {
        "sha256": frozen.sha256,
        "trials": len(required.trials),
        "sequential": decision and decision.model_dump(),
        "missing": missing.total(),
        "empty_checks": empty,
        "pending": len(required.pending),
        "rescore_differs": differing,
        "scripted": status.scripted,
    }


def status_command(terminal: Terminal, root: Path, options: StatusOptions) -> None:
    run, status = read_status(ProtocolFiles(Study(root), options.name))
    paths = run.paths
    successor = paths.amended_by(run.sha256)
    command = f"run {paths.name} --pilot {len(run.lock.tasks)}" if paths.pilot else f"run {paths.name}"
    if status.is_alive:
        state = "is going on"
    elif successor:
        state = f"is closed, since `{successor}` amends it. Next: `twoarm status {successor}`"
    elif status.settled == status.trials:
        state = f"is finished. Next: `twoarm {'plan' if paths.pilot else 'report'} {paths.name}`"
    elif (status.spend or 0) >= (status.spend_limit or math.inf):
        state = "has stopped, and has reached `limits.spend`"
    else:
        state = f"{'has stopped' if run.ledger.lines else 'has not begun'}. Next: `twoarm {command}`"
    terminal.say(f"The run of {paths.title} {state}.", "bold")
    terminal.say("\n".join(status.sentences()))
    terminal.document({**status.model_dump(mode="json"), "pilot": paths.pilot, "amended_by": successor})


def _say_empty_checks(terminal: Terminal, lock: Lock, states: Iterable[TrialState]) -> int:
    """Names the checks that could not be answered, and returns how many answers are lacking."""
    answers = (answer for state in states for name in lock.registered_checks if (answer := state.check(name)))
    empty = Counter((answer.check, answer.reason) for answer in answers if answer.passed is None)
    for (name, why), count in empty.items():
        terminal.say(f"The check `{name}` is empty in {counted(count, 'trial')}: {why}.", "yellow")
    return empty.total()


def _run_pilot(
    terminal: Terminal, files: ProtocolFiles, tasks: int, jobs: int | None, scheduler: str | None
) -> Document:
    with open_context(files.study, terminal, scheduler=scheduler) as context:
        whole, pilot = run_pilot(context, files, tasks, jobs, scheduler)
    lock = pilot.lock
    discordant, pairs = disagreement(pilot)
    missing = sum(not state.score or state.score.resolved is None for state in pilot.ledger.trials.values())
    scripted = any(arm.scripted for arm in lock.arms.values())
    terminal.say(
        f"Pilot {pilot.paths.pilot} is done{_SCRIPTED if scripted else ''}: {lock.trials} trials on "
        f"{counted(len(lock.tasks), 'task')}, {missing} of them missing. They are in {pilot.paths.results}."
    )
    states = pilot.ledger.trials.values()
    for name in lock.registered_checks:
        passed = sum(bool(answer.passed) for state in states if (answer := state.check(name)))
        terminal.say(f"The check `{name}` passed in {passed} of them.")
    _say_empty_checks(terminal, lock, states)
    terminal.say("They enter no verdict, and the registration will disclose them.")
    on_check = f' on the check "{lock.primary}"' if lock.primary in lock.registered_checks else ""
    terminal.say(f"An arm and the control disagreed{on_check} in {discordant} of {counted(pairs, 'pair')}.\n")
    return {
        "pilot": pilot.paths.pilot,
        "tasks": list(lock.tasks),
        "trials": lock.trials,
        "missing": missing,
        "pairs": pairs,
        "discordant": discordant,
        "scripted": scripted,
        "plan": show_plan(terminal, whole, {}, jobs),
    }


def controls_command(terminal: Terminal, root: Path, options: ControlsOptions) -> None:
    files = ProtocolFiles(Study(root), options.name)
    chosen = choose_controls(options.only or [])
    frozen = open_frozen(files) if files.lock.exists() else None
    with frozen.context(terminal) if frozen else open_context(files.study, terminal) as context:
        frozen = frozen or draft(context, files, options.jobs)
        results = run_controls(context, frozen, chosen, options.jobs)
    rows = [[r.name, r.does, *map(str, (r.tasks, r.expected, r.seen)), "ok" if r.ok else "FAILED"] for r in results]
    header = ["Control", "What it does", "Tasks", "Expected", "Seen", ""]
    terminal.table(header, rows, "Tasks resolved by scripted agents", text_columns=2)
    failed = [f"{result.name} on {task}: {why}" for result in results for task, why in result.surprises.items()]
    terminal.document({"ok": not failed, "scripted": True, "controls": [{**asdict(r), "ok": r.ok} for r in results]})
    if failed:
        shown = "\n".join(failed[:_SURPRISES_SHOWN])
        raise Refused(f"Do not trust verdicts on these tasks:\n{shown}\nSee {files.results / 'controls'}.")
