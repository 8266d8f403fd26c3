"""Planning and piloting, each with what it prints."""

from collections.abc import Mapping

from twoarm.cli.app import JOBS
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.text import counted
from twoarm.protocol.frozen import Frozen, ProtocolFiles, open_frozen
from twoarm.registration.freeze import draft
from twoarm.registration.pilot import disagreement, run_pilot
from twoarm.registration.plan import outlook
from twoarm.study.workbench import open_workbench


def frozen_or_draft(terminal: Terminal, files: ProtocolFiles, jobs: int) -> Frozen:
    if files.lock.exists():
        return open_frozen(files)
    files.read_protocol()
    with open_workbench(files.study, terminal) as workbench:
        drafted = draft(workbench, files, jobs)
    for note in drafted.notes:
        terminal.say(note, "yellow")
    return drafted.frozen


def plan_step(terminal: Terminal, frozen: Frozen | None, given: Mapping[str, object], jobs: int) -> Document:
    plan = outlook(frozen, given, jobs)
    first, *rest = plan.power_sentences()
    terminal.say(first, "bold" if plan.power.can_answer else "bold yellow")
    for sentence in (*rest, *plan.cost_sentences()):
        terminal.say(sentence)
    return plan.document()


def pilot_step(
    terminal: Terminal, files: ProtocolFiles, tasks: int, jobs: int | None, scheduler: str | None
) -> Document:
    with open_workbench(files.study, terminal, scheduler=scheduler) as workbench:
        whole, pilot = run_pilot(workbench, files, tasks, jobs := workbench.jobs(jobs, JOBS), scheduler)
    lock, (discordant, pairs) = pilot.lock, disagreement(pilot)
    missing = sum(not state.score or state.score.resolved is None for state in pilot.ledger.trials.values())
    scripted = any(arm.scripted for arm in lock.arms.values())
    terminal.say(
        f"Pilot {pilot.paths.pilot} is done{' (scripted agent)' * scripted}: {lock.trials} trials on "
        f"{counted(len(lock.tasks), 'task')}, {missing} of them missing. They are in {pilot.paths.results}."
    )
    terminal.say("They enter no verdict, and the registration will disclose them.")
    terminal.say(f"An arm and the control disagreed in {discordant} of {counted(pairs, 'pair')}.\n")
    return {
        "pilot": pilot.paths.pilot,
        "tasks": list(lock.tasks),
        "trials": lock.trials,
        "missing": missing,
        "pairs": pairs,
        "discordant": discordant,
        "scripted": scripted,
        "plan": plan_step(terminal, whole, {}, jobs),
    }
