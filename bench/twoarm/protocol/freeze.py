"""`twoarm freeze`: picks the tasks and writes the lock."""

from collections.abc import Mapping, Sequence

from twoarm.core.errors import Refused
from twoarm.core.storage import sha256, write_durably
from twoarm.core.work import exclusively
from twoarm.mining.miner import Miner
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.frozen import Frozen, ProtocolFiles, open_frozen
from twoarm.protocol.lock import Pins
from twoarm.protocol.schema import Protocol
from twoarm.protocol.trees import ArmTrees
from twoarm.runners.launch import open_agent_box
from twoarm.study.create import Choices
from twoarm.study.tasks import Task, TaskStore
from twoarm.study.workbench import Workbench


def freeze(workbench: Workbench, files: ProtocolFiles, jobs: int) -> Frozen:
    """A lock is never overwritten: freezing again only checks it."""
    with exclusively(files.study.protocols, "freezing a protocol of this study"):
        if files.lock.exists():
            frozen = open_frozen(files)
            frozen.check_against(workbench)
            return frozen
        if files.ledger.exists():
            raise Refused(f"{files.results} holds results, but {files.lock} is gone. Restore it, or use a new name.")
        protocol = files.read_protocol()
        pins = pin(workbench, protocol)
        store = TaskStore(files.study)
        Miner(workbench, jobs).refresh(_select(store, protocol))
        experiment = Experiment(files.study, protocol, pins, _select(store, protocol))
        trees = ArmTrees(experiment, workbench.repository).seals()
        left_out = _uninformative(experiment, trees)
        _check_runners(workbench, experiment)
        content = experiment.lock(workbench.sandbox.system.platform, trees, left_out).to_json()
        write_durably(files.pins, pins.model_copy(update={"lock_sha256": sha256(content)}).to_json())
        write_durably(files.lock, content)
        return open_frozen(files)


def pin(workbench: Workbench, protocol: Protocol) -> Pins:
    """Also checks all of the protocol that does not depend on tasks."""
    revisions = [arm.layer.source for arm in protocol.arms.values() if arm.layer.kind == "from" and arm.layer.source]
    pins = Pins(commits={revision: workbench.repository.commit(revision) for revision in revisions})
    ArmTrees(Experiment(workbench.study, protocol, pins, []), workbench.repository)
    return pins


def check_choices(files: ProtocolFiles, choices: Choices) -> None:
    """`ablate` keeps the files that it finds, so its options must not say something else."""
    protocol, settings = files.read_protocol(), files.study.settings
    options: dict[str, tuple[str | None, list[str | None]]] = {
        "runner": (choices.runner, [protocol.runner]),
        "model": (choices.model, [protocol.model]),
        "layer-from": (choices.layer_from, [arm.layer.source for arm in protocol.arms.values()]),
        "sandbox": (None if choices.sandbox == "auto" else choices.sandbox, [settings.sandbox]),
        "image": (choices.image, [settings.image]),
    }
    for option, (given, written) in options.items():
        if given and given not in written:
            raise Refused(
                f"--{option} {given} differs from what {files.source} or study.yaml already says. "
                "Edit that file, or use a new folder with `twoarm -C STUDY`."
            )


def _select(store: TaskStore, protocol: Protocol) -> list[Task]:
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
    if protocol.statements == "issue":
        return f"has a {task.statement_source} statement, which `statements: issue` excludes"
    return None


def _uninformative(experiment: Experiment, trees: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """A task on which an arm equals the control could only dilute the comparison."""
    protocol = experiment.protocol
    if protocol.aa:
        return {}

    def condition(task: str, name: str) -> Sequence[object]:
        arm = experiment.arms[name]
        return (trees[task][name], arm.runner.digest, arm.prompt)

    left_out = {
        task: f"the arm `{name}` equals the control"
        for task in trees
        for name in experiment.arms
        if name != protocol.control and condition(task, name) == condition(task, protocol.control)
    }
    if left_out and (protocol.tasks or len(left_out) == len(trees)):
        task, reason = next(iter(left_out.items()))
        where = f"On the task {task}, which the protocol names," if protocol.tasks else "On every task,"
        raise Refused(
            f"{where} {reason}: it has the same tree, runner, model and prompt. Fixes are often older than the "
            "layer. Use `layer: {from: REV}` or `layer: {dir: PATH}` to put a layer on them, or set `aa: true` if "
            "equal arms are meant."
        )
    return left_out


def _check_runners(workbench: Workbench, experiment: Experiment) -> None:
    """Now, since a frozen runner cannot be mended."""
    environment = next(iter(experiment.cases.values())).environment
    modules = sorted({name for case in experiment.cases.values() for name in case.validation.dependencies.modules})
    resources = experiment.protocol.limits.resources
    for runner in {arm.runner.name: arm.runner for arm in experiment.arms.values()}.values():
        if runner.builtin:
            workbench.progress.note(f"Installing {runner.builtin.name}, unless it is in the cache.")
        with open_agent_box(workbench.environments, environment, runner, {}, "", resources) as agent:
            agent.check(modules)
