"""Freezing, running and checking a protocol, each with what it prints."""

from collections import Counter
from dataclasses import asdict
from functools import partial

from twoarm.cli.app import JOBS
from twoarm.cli.plan_steps import plan_step
from twoarm.cli.terminal import Document, Terminal
from twoarm.controls.run import choose_controls, run_controls
from twoarm.core.errors import Refused
from twoarm.core.text import counted
from twoarm.core.work import exclusively
from twoarm.protocol.frozen import Frozen, ProtocolFiles, open_frozen, read_frozen
from twoarm.protocol.power import power_sentences
from twoarm.registration.amend import Request, amend, amending_workbench
from twoarm.registration.freeze import FREEZING, draft, freeze
from twoarm.registration.witnesses import Wanted, add_witnesses
from twoarm.study.study import Study
from twoarm.study.workbench import open_workbench
from twoarm.trials.run import jobs_that_fit, rescore_saved, run_pending
from twoarm.trials.schedule import required_trials

_STOPS = {"stop_for_difference": "for a difference", "stop_for_futility": "for futility"}


def freeze_step(terminal: Terminal, files: ProtocolFiles, jobs: int, with_plan: bool = False) -> Frozen:
    was_frozen = files.lock.exists()
    preview = partial(plan_step, terminal, given={}, jobs=jobs) if with_plan else None
    frozen, notes = freeze(files, terminal, jobs, preview)
    _say_frozen(terminal, frozen, notes, "Already frozen" if was_frozen else "Frozen", with_power=not with_plan)
    return frozen


def amend_step(terminal: Terminal, files: ProtocolFiles, request: Request, jobs: int) -> Frozen:
    with amending_workbench(files, request, terminal) as workbench:
        frozen, notes = amend(workbench, files, request, jobs)
    if amendment := frozen.lock.amendment:
        for change in amendment.changes:
            terminal.say(f"Changed: {change}")
        terminal.say(
            f"Of {counted(amendment.results, 'result')}, {amendment.carried} carried over and {amendment.set_aside} "
            f"set aside. {amendment.rescored} will be scored again.\n"
            f"The changed protocol is {frozen.files.source}. {files.source} has its frozen text again."
        )
    _say_frozen(terminal, frozen, notes, "Frozen", with_power=True)
    return frozen


def _say_frozen(terminal: Terminal, frozen: Frozen, notes: list[str], verb: str, with_power: bool) -> None:
    files, lock = frozen.files, frozen.lock
    for note in notes:
        terminal.say(note, "yellow")
    if with_power and not lock.power.can_answer:
        terminal.say(" ".join(power_sentences(lock.power, len(lock.tasks), lock.repeats, lock.margin)), "yellow")
    terminal.say(
        f"{verb} in {files.lock}: {counted(len(lock.tasks), 'task')}, {len(lock.arms)} arms, {lock.trials} trials, "
        f"under {lock.platform.sandbox}. The registration to post is {files.registration}."
    )
    terminal.say(f"SHA-256: {frozen.sha256}", "bold")


def witness_step(terminal: Terminal, files: ProtocolFiles, wanted: Wanted) -> None:
    """Ends `freeze` and `amend`."""
    lock, pins = read_frozen(files)
    with exclusively(files.study.protocols, FREEZING):
        witnesses = add_witnesses(files, pins.lock_sha256, wanted)
    if witnesses.timestamp_sha256:
        terminal.say(f"Its timestamp is in {files.timestamp}.")
    if witnesses.tag:
        terminal.say(f"The git tag {witnesses.tag} names the hash. Push it for others to see.")
    for place in witnesses.posted:
        terminal.say(f"Posted at: {place}")
    terminal.document(
        {
            "protocol": files.name,
            "sha256": pins.lock_sha256,
            "tasks": list(lock.tasks),
            "left_out": lock.checks.left_out,
            "trials": lock.trials,
            **lock.model_dump(mode="json", include={"power", "sequential", "amendment", "pilots", "earlier_runs"}),
            "registration": str(files.registration),
            "timestamp": witnesses.timestamp_sha256 and str(files.timestamp),
            **witnesses.model_dump(include={"tag", "posted"}),
        }
    )
    advice = "Next" if witnesses.posted else "Post it where others can see its date. Then"
    terminal.say(f"{advice}: `twoarm run {files.name}`.")


def run_step(
    terminal: Terminal, frozen: Frozen, jobs: int | None, scheduler: str | None = None, rescore: bool = False
) -> Document:
    lock = frozen.lock
    with frozen.workbench(terminal, scheduler) as workbench:
        jobs = workbench.jobs(jobs, jobs_that_fit(JOBS, lock.limits.memory))
        ledger = (rescore_saved if rescore else run_pending)(workbench, frozen, jobs)
    required = required_trials(lock, ledger)
    settled = [state for trial in required.trials if (state := ledger.trials[trial]).is_settled(lock.retries.attempts)]
    missing = Counter(state.why_missing for state in settled if state.why_missing)
    scripted = any(arm.scripted for arm in lock.arms.values())
    terminal.say(f"{len(settled)} of {lock.trials} trials are done{' (scripted agent)' * scripted}.")
    if (decision := required.decision) and decision.action in _STOPS:
        terminal.say(
            f"The design stopped at look {decision.look} {_STOPS[decision.action]}. No more trials are needed."
        )
    for reason, count in missing.items():
        terminal.say(
            f"{count} could not be checked: {reason}. Their folders in {frozen.files.results} say more.", "yellow"
        )
    differing = sum(state.is_disputed for state in settled)
    if rescore:
        terminal.say(f"Scoring again gave another verdict for {counted(differing, 'trial')}. The first verdict stands.")
    return {
        "sha256": frozen.sha256,
        "trials": len(required.trials),
        "sequential": decision and decision.model_dump(),
        "missing": missing.total(),
        "pending": len(required.pending),
        "rescore_differs": differing,
        "scripted": scripted,
    }


def controls_step(terminal: Terminal, study: Study, name: str, only: list[str], jobs: int) -> None:
    files, chosen = ProtocolFiles(study, name), choose_controls(only)
    frozen = open_frozen(files) if files.lock.exists() else None
    with frozen.workbench(terminal) if frozen else open_workbench(study, terminal) as workbench:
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
