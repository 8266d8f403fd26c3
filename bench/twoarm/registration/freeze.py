"""`twoarm freeze`: picks and checks a protocol's tasks, writes its lock, and discloses the results that came before."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace

from twoarm.core.errors import Refused, TwoarmError
from twoarm.core.storage import write_durably
from twoarm.core.work import Progress, exclusively
from twoarm.mining.miner import Miner
from twoarm.mining.records import drop_lost
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.files import ProtocolFiles, frozen_protocols
from twoarm.protocol.frozen import Frozen, open_frozen, read_frozen
from twoarm.protocol.lock import Amendment, Lock, lock_hash
from twoarm.protocol.pins import Pins
from twoarm.protocol.schema import Protocol
from twoarm.protocol.trees import ArmTrees
from twoarm.registration.document import registration
from twoarm.registration.preflight import check_runners, run_preflight
from twoarm.study.context import StudyContext, open_context
from twoarm.study.init import InitChoices
from twoarm.study.objects import ObjectStore
from twoarm.study.tasks import Task, TaskStore
from twoarm.trials.past_runs import with_disclosures

FREEZING = "freezing a protocol of this study"


def freeze(
    files: ProtocolFiles, progress: Progress, jobs: int, preview: Callable[[Frozen], object] | None = None
) -> Frozen:
    """Freezes a protocol. A lock is never overwritten: freezing again only checks it."""
    with exclusively(files.study.protocols, FREEZING):
        if not files.lock.exists():
            with open_context(files.study, progress) as context:
                return _freeze_anew(context, files, jobs, preview)
        if not files.registration.exists():
            lock, pins = read_frozen(files)
            write_durably(files.registration, registration(files.name, lock, pins.lock_sha256))
        frozen = open_frozen(files)
        with frozen.context(progress) as context:
            frozen.check_against(context)
        if preview:
            preview(frozen)
        amend = f"twoarm amend {files.name} --new-tasks --reason TEXT"
        note = f"Tasks mined since the freeze are not in it. `{amend}` adds them."
        return replace(frozen, notes=[note]) if _unused_tasks(frozen) else frozen


def _freeze_anew(
    context: StudyContext, files: ProtocolFiles, jobs: int, preview: Callable[[Frozen], object] | None
) -> Frozen:
    refuse_orphans(files)
    # A pilot that went on past the freeze would have trials that the lock does not disclose.
    with exclusively(files.pilots, f"running a pilot of `{files.name}`") if files.pilots.exists() else nullcontext():
        store_earlier_objects(context)
        drafted = draft(context, files, jobs)
        if preview:
            preview(drafted)
        check_runners(context, drafted.experiment)
        return write_lock(context, drafted)


def draft(context: StudyContext, files: ProtocolFiles, jobs: int) -> Frozen:
    """The protocol as it would be frozen now. It brings the tasks up to date, and writes no lock."""
    protocol, store = files.read_protocol(), TaskStore(files.study)
    pins = pin(context, protocol, Pins().with_source(files.read_source()))
    drop_lost(context)
    Miner(context, jobs).refresh(select_tasks(store, protocol))
    experiment = Experiment(files.study, protocol, pins, select_tasks(store, protocol))
    lock, notes = run_preflight(context, experiment, jobs, is_amendment=False)
    return Frozen.draft(files, experiment, with_funnel(lock, store), notes)


def write_lock(context: StudyContext, drafted: Frozen, amendment: Amendment | None = None) -> Frozen:
    """Freezes a draft, with all that it has to disclose."""
    files, experiment = drafted.files, drafted.experiment
    lock = with_disclosures(files, drafted.lock.model_copy(update={"amendment": amendment}))
    final = Frozen.draft(files, experiment, lock)
    final.store_objects(context.repository)
    write_durably(files.pins, experiment.pins.model_copy(update={"lock_sha256": final.sha256}).to_json())
    write_durably(files.registration, registration(files.name, lock, final.sha256))
    # Last, so that a crash leaves a protocol either frozen whole or not frozen.
    write_durably(files.lock, lock.to_json())
    return replace(open_frozen(files), notes=drafted.notes)


def pin(context: StudyContext, protocol: Protocol, earlier: Pins | None = None) -> Pins:
    """The `earlier` pins, with a commit for each further revision. It also checks all that does not depend on tasks."""
    revisions = [
        each.source for arm in protocol.arms.values() if (each := arm.layer) and each.kind == "from" and each.source
    ]
    earlier = earlier or Pins()
    commits = {name: earlier.commits.get(name) or context.repository.commit(name) for name in revisions}
    pins = earlier.model_copy(update={"commits": commits})
    ArmTrees(Experiment(context.study, protocol, pins, []), context.repository)
    return pins


def select_tasks(store: TaskStore, protocol: Protocol) -> list[Task]:
    """The accepted tasks that the protocol names, or that fit it."""
    tasks = store.accepted()
    if protocol.tasks:
        candidates = store.all()
        tasks = list({(task := store.find(name, candidates)).id: task for name in protocol.tasks}.values())
    elif not tasks:
        raise Refused("This study has no accepted task. Run `twoarm mine`; `twoarm tasks` shows what was dropped.")
    reasons = {task.id: reason for task in tasks if (reason := _why_not(task, protocol))}
    if reasons and (protocol.tasks or len(reasons) == len(tasks)):
        task_id, reason = next(iter(reasons.items()))
        scope = "The protocol names a task that it cannot use" if protocol.tasks else "No task fits the protocol"
        raise Refused(f"{scope}: {task_id} {reason}.")
    return [task for task in tasks if task.id not in reasons]


def _why_not(task: Task, protocol: Protocol) -> str | None:
    if task.status != "accepted":
        return f"was not accepted ({task.reason})"
    if protocol.merged_after and task.merged_at.date() <= protocol.merged_after:
        return f"was merged on {task.merged_at.date()}, which `merged_after` excludes"
    if protocol.statements == "issue" and not task.is_from_issue:
        return f"has a {task.statement_source} statement, which `statements: issue` excludes"
    return None


def _unused_tasks(frozen: Frozen) -> list[Task]:
    """The tasks that the protocol would take, had they been mined before the freeze."""
    known, protocol = {*frozen.lock.tasks, *frozen.lock.checks.left_out}, frozen.experiment.protocol
    accepted = [] if protocol.tasks else TaskStore(frozen.files.study).accepted()
    return [task for task in accepted if task.id not in known and not _why_not(task, protocol)]


def with_funnel(lock: Lock, store: TaskStore) -> Lock:
    """The lock, with a count of what became of the study's candidates."""
    return lock.model_copy(update={"funnel": dict(Counter(task.reason or task.status for task in store.all()))})


def refuse_orphans(files: ProtocolFiles) -> None:
    """Refuses the results and witnesses of a lock that is gone, which must not pass to a new one."""
    if any(files.results.glob("*/*-attempt*")) or files.ledger.exists():
        raise Refused(f"{files.results} holds results, but {files.lock} is gone. Restore it, or use a new name.")
    for path in (files.timestamp, files.witnesses):
        if path.exists():
            raise Refused(f"{path} attests to {files.lock}, which is gone. Restore it, or use a new name.")


def store_earlier_objects(context: StudyContext) -> None:
    """Stores the trees of the protocols that an earlier release froze, while the repository is at hand."""
    for paths in frozen_protocols(context.study.root):
        with suppress(TwoarmError):  # a command on that protocol says what is wrong with it
            if not ObjectStore(context.study).stored_for(lock_hash(paths.lock.read_bytes())):
                open_frozen(ProtocolFiles(context.study, paths.name)).store_objects(context.repository)


def check_choices(files: ProtocolFiles, choices: InitChoices) -> None:
    """Refuses options of `ablate` that contradict the files that it finds, since it keeps those."""
    protocol, settings = files.read_protocol(), files.study.settings
    options: dict[str, tuple[str | None, list[str | None]]] = {
        "runner": (choices.runner, [protocol.runner]),
        "model": (choices.model, [protocol.model]),
        "layer-from": (choices.layer_from, [arm.layer.source for arm in protocol.arms.values() if arm.layer]),
        "sandbox": (None if choices.sandbox == "auto" else choices.sandbox, [settings.sandbox]),
        "image": (choices.image, [settings.image]),
    }
    for option, (given, written) in options.items():
        if given and given not in written:
            raise Refused(
                f"--{option} {given} differs from what {files.source} or study.yaml already says. "
                "Edit that file, or use a new folder with `twoarm -C STUDY`."
            )
