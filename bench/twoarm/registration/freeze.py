"""`twoarm freeze`: picks and checks a protocol's tasks, writes its lock, and discloses the results that came before."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from twoarm.core.errors import BadInput, Refused, TwoarmError
from twoarm.core.storage import write_durably
from twoarm.core.work import Progress, doing, exclusively
from twoarm.mining.miner import refresh
from twoarm.mining.records import drop_lost
from twoarm.mining.screens import refuse_unfair_edits
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.files import ProtocolFiles, frozen_protocols
from twoarm.protocol.frozen import Frozen, open_frozen, read_frozen
from twoarm.protocol.lock import Amendment, Lock, lock_hash
from twoarm.protocol.pins import Pins
from twoarm.protocol.schema import Protocol
from twoarm.protocol.trees import ArmTrees, layer_advice
from twoarm.registration.document import registration
from twoarm.registration.preflight import check_runners, run_preflight
from twoarm.study.context import StudyContext, open_context
from twoarm.study.init import InitChoices
from twoarm.study.objects import ObjectStore
from twoarm.study.study import Project, Study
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
    study, protocol = files.study, files.read_protocol()
    fitting = (task.project for task in _named_or_accepted(study, protocol) if not _why_not(study, task, protocol))
    projects = study.projects_with(fitting) or protocol.projects_of(study)
    pins = pin(context, protocol, projects, Pins().with_source(files.read_source()))
    with doing("Reading the tasks and their statements"):
        drop_lost(context)
        tasks = select_tasks(study, protocol)
        refuse_unfair_edits(context, tasks)
    refresh(context, tasks, jobs)
    experiment = Experiment(study, protocol, pins, select_tasks(study, protocol))
    lock, notes = run_preflight(context, experiment, jobs, is_amendment=False)
    return Frozen.draft(files, experiment, with_funnel(lock, experiment), notes)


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


def pin(context: StudyContext, protocol: Protocol, projects: Sequence[Project], earlier: Pins | None = None) -> Pins:
    """The `earlier` pins, with the commit of each further revision in these projects.

    It also checks all that does not depend on tasks.
    """
    study, arms = context.study, [arm for arm in protocol.arms.values() if arm.layer]
    for name in (*(protocol.projects or ()), *(name for arm in arms for name in arm.layer_by_project)):
        study.project_named(name)
    pins = (earlier or Pins()).model_copy(update={"project_names": {each.id: each.name for each in study.projects}})
    for project in projects:
        layers = (arm.layer_in(project.name) for arm in arms)
        revisions = [layer.source for layer in layers if layer.kind == "from" and layer.source]
        clone = context.repositories.of(project.id)
        try:
            commits = {name: pins.commit_of(project.id, name) or clone.commit(name) for name in revisions}
        except BadInput as error:
            raise BadInput(f"{error}{layer_advice(project)}") from error
        pins = pins.with_commits(project.id, commits)
    ArmTrees(Experiment(study, protocol, pins, [], projects), context.repository)
    return pins


def select_tasks(study: Study, protocol: Protocol) -> list[Task]:
    """The accepted tasks that the protocol names, or that fit it."""
    if not (tasks := _named_or_accepted(study, protocol)):
        raise Refused("This study has no accepted task. Run `twoarm mine`; `twoarm tasks` shows what was dropped.")
    reasons = {task.id: reason for task in tasks if (reason := _why_not(study, task, protocol))}
    if reasons and (protocol.tasks or len(reasons) == len(tasks)):
        task_id, reason = next(iter(reasons.items()))
        scope = "The protocol names a task that it cannot use" if protocol.tasks else "No task fits the protocol"
        raise Refused(f"{scope}: {task_id} {reason}.")
    tasks = [task for task in tasks if task.id not in reasons]
    _refuse_twins(tasks)
    return tasks


def _refuse_twins(tasks: Sequence[Task]) -> None:
    """Mining keeps these apart, but cannot see the tasks of a project while study.yaml lacks it."""
    first: dict[str, str] = {}
    for task in tasks:
        if task.commit and "overruled" not in task.flags and first.setdefault(task.commit, task.id) != task.id:
            raise Refused(
                f"{first[task.commit]} and {task.id} are one commit in two projects, which would count twice. "
                "Drop one with `twoarm tasks reject`."
            )


def _named_or_accepted(study: Study, protocol: Protocol) -> list[Task]:
    store = TaskStore(study)
    if not protocol.tasks:
        return store.accepted()
    candidates = store.all()
    return list({(task := store.find(name, candidates)).id: task for name in protocol.tasks}.values())


def _why_not(study: Study, task: Task, protocol: Protocol) -> str | None:
    if task.status != "accepted":
        return f"was not accepted ({task.reason})"
    if (project := study.project(task.project)) not in protocol.projects_of(study):
        return f"is of the project `{project.name}`, which `projects` excludes"
    if protocol.merged_after and task.merged_at.date() <= protocol.merged_after:
        return f"was merged on {task.merged_at.date()}, which `merged_after` excludes"
    if protocol.statements == "issue" and not task.is_from_issue:
        return f"has a {task.statement_source} statement, which `statements: issue` excludes"
    return None


def _unused_tasks(frozen: Frozen) -> list[Task]:
    """The tasks that the protocol would take, had they been mined before the freeze."""
    study, protocol = frozen.files.study, frozen.experiment.protocol
    known = {*frozen.lock.tasks, *frozen.lock.checks.left_out}
    accepted = [] if protocol.tasks else TaskStore(study).accepted()
    return [task for task in accepted if task.id not in known and not _why_not(study, task, protocol)]


def with_funnel(lock: Lock, experiment: Experiment) -> Lock:
    """The lock, with a count of what became of the candidates in the projects that it may take tasks from."""
    projects = {project.id for project in experiment.protocol.projects_of(experiment.study)}
    outcomes = (task.reason or task.status for task in TaskStore(experiment.study).all() if task.project in projects)
    return lock.model_copy(update={"funnel": dict(Counter(outcomes))})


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
