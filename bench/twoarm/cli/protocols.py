"""`plan`, `leave-one-out`, `freeze` and `amend`, which design a protocol and register it."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from twoarm.cli.commands import DEFAULT_JOBS, AmendOptions, FreezeOptions, LeaveOneOutOptions, PlanOptions
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.text import counted
from twoarm.core.work import exclusively
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import Frozen, open_frozen, read_frozen
from twoarm.protocol.power import power_sentences
from twoarm.registration.amend import AmendmentRequest, amend, amending_context
from twoarm.registration.freeze import FREEZING, draft, freeze
from twoarm.registration.leave_one_out import write_leave_one_out
from twoarm.registration.plan import PowerPlan, power_plan
from twoarm.registration.witnesses import WitnessRequest, add_witnesses
from twoarm.study.context import open_context
from twoarm.study.study import Study


def plan_command(terminal: Terminal, root: Path, options: PlanOptions) -> None:
    frozen = None
    if options.name:
        frozen = _frozen_or_draft(terminal, ProtocolFiles(Study(root), options.name), options.jobs or DEFAULT_JOBS)
    terminal.document(show_plan(terminal, frozen, options._asdict(), options.jobs))


def _frozen_or_draft(terminal: Terminal, files: ProtocolFiles, jobs: int) -> Frozen:
    if files.lock.exists():
        return open_frozen(files)
    files.read_protocol()  # a mistake should show before a sandbox is opened
    with open_context(files.study, terminal) as context:
        drafted = draft(context, files, jobs)
    for note in drafted.notes:
        terminal.say(note, "yellow")
    return drafted


def show_plan(terminal: Terminal, frozen: Frozen | None, given: Mapping[str, object], jobs: int | None) -> Document:
    """Prints what the tasks can answer, and the design's power, time and spend. `given` overrides its numbers."""
    plan = power_plan(frozen, given, jobs)
    if plan.answers:
        _show_answers(terminal, plan)
    first, *rest = plan.power_sentences()
    terminal.say(first, "bold" if plan.power.can_answer else "bold yellow")
    for sentence in (*rest, *plan.cost_sentences()):
        terminal.say(sentence)
    return plan.document()


def _show_answers(terminal: Terminal, plan: PowerPlan) -> None:
    terminal.say(f"\nWhat {counted(plan.design.tasks, 'task')} can answer", "bold underline")
    for answer in plan.answers:
        terminal.say(f"\n{answer.question}", "bold")
        terminal.say("\n".join(plan.answer_sentences(answer)))
        for line in answer.lines:  # not indented, so that they can be pasted
            terminal.say(line, "cyan")
    terminal.say(
        "\nTo ask one of these, put its lines in the protocol, in place of any keys of the same name. "
        "If the protocol is frozen by then, as `ablate` leaves it, run `twoarm amend` next."
    )
    terminal.say("\nThe design as it stands", "bold underline")


def leave_one_out_command(terminal: Terminal, root: Path, options: LeaveOneOutOptions) -> None:
    files = ProtocolFiles(Study(root), options.source)
    target = ProtocolFiles(files.study, options.name or f"{files.name}-by-{options.by}")
    arms = write_leave_one_out(files, target, options.by.value, options.level, options.sham, options.project)
    listed = [{"arm": each.arm, "bytes": each.size, **each.part.model_dump(exclude_defaults=True)} for each in arms]
    terminal.document({"protocol": target.name, "arms": listed})
    rows = [[each.arm, each.lacks, f"{each.size:,}"] for each in arms]
    terminal.table(["Arm", "Lacks", "Bytes"], rows, text_columns=2)
    terminal.say(
        f"\nWrote {target.source}. Each arm costs power: see `twoarm plan {target.name}` before you freeze it."
    )


def freeze_command(terminal: Terminal, root: Path, options: FreezeOptions) -> None:
    files = ProtocolFiles(Study(root), options.name)
    wanted = WitnessRequest(options.timestamp, options.tag, options.posted or ())
    if wanted.is_empty or not files.lock.exists():  # a witness needs only the lock
        freeze_protocol(terminal, files, options.jobs)
    _witness(terminal, files, wanted)


def freeze_protocol(terminal: Terminal, files: ProtocolFiles, jobs: int | None, *, with_plan: bool = False) -> Frozen:
    """Freezes a protocol unless it is frozen, and prints its hash."""
    was_frozen = files.lock.exists()
    preview = partial(show_plan, terminal, given={}, jobs=jobs) if with_plan else None
    frozen = freeze(files, terminal, jobs or DEFAULT_JOBS, preview)
    _say_frozen(terminal, frozen, "Already frozen" if was_frozen else "Frozen", with_power=not with_plan)
    return frozen


def amend_command(terminal: Terminal, root: Path, options: AmendOptions) -> None:
    request = AmendmentRequest(
        options.reason, options.new_name, options.replace_verdicts, options.new_tasks, options.set_aside
    )
    wanted = WitnessRequest(options.timestamp, options.tag)
    files = ProtocolFiles(Study(root), options.name)
    with amending_context(files, request, terminal) as context:
        frozen = amend(context, files, request, options.jobs)
    if amendment := frozen.lock.amendment:
        for change in amendment.changes:
            terminal.say(f"Changed: {change}")
        terminal.say(
            f"Of {counted(amendment.results, 'result')}, {amendment.carried} carried over and {amendment.set_aside} "
            f"set aside. {amendment.rescored} will be scored again.\n"
            f"The changed protocol is {frozen.files.source}. {files.source} has its frozen text again."
        )
    _say_frozen(terminal, frozen, "Frozen", with_power=True)
    _witness(terminal, frozen.files, wanted)


def _say_frozen(terminal: Terminal, frozen: Frozen, verb: str, with_power: bool) -> None:
    files, lock = frozen.files, frozen.lock
    for note in frozen.notes:
        terminal.say(note, "yellow")
    if with_power and not lock.power.can_answer:
        terminal.say(" ".join(power_sentences(lock.power, len(lock.tasks), lock.repeats, lock.margin)), "yellow")
    terminal.say(
        f"{verb} in {files.lock}: {counted(len(lock.tasks), 'task')}, {len(lock.arms)} arms, {lock.trials} trials, "
        f"under {lock.platform.sandbox}. The registration to post is {files.registration}."
    )
    terminal.say(f"SHA-256: {frozen.sha256}", "bold")


def _witness(terminal: Terminal, files: ProtocolFiles, wanted: WitnessRequest) -> None:
    """Adds the witnesses of the hash that are wanted, and prints all that it has."""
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
