"""A frozen protocol as it would be frozen again, keeping all that its owner has not changed."""

from twoarm.mining.miner import Miner
from twoarm.mining.rewording import refuse_unfair_edits
from twoarm.mining.twins import drop_lost, lost_among
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.freeze import Draft, draft_of, pin, select_tasks
from twoarm.protocol.frozen import ProtocolFiles, locked_tasks, with_frozen_folders
from twoarm.protocol.lock import Lock, Pins
from twoarm.protocol.trees import ArmTrees
from twoarm.runners.builtins import load_builtins
from twoarm.study.tasks import Task, TaskStore
from twoarm.study.workbench import Workbench

# What the checks of each task depend on, besides the limits.
_CHECKED = {"control", "aa", "arms", "tasks", "trees", "platform", "path_patterns", "task_selection"}


def redraft(
    workbench: Workbench, files: ProtocolFiles, new: ProtocolFiles, lock: Lock, pins: Pins, new_tasks: bool, jobs: int
) -> Draft:
    """Revisions, the agents in use and defaults stay pinned, and tasks mined since stay out unless asked for."""
    study, store, platform = files.study, TaskStore(files.study), workbench.sandbox.system.platform
    protocol = files.read_protocol(pins.defaults)
    used = {arm.agent.split()[0] for arm in lock.arms.values() if arm.agent}
    pins = pins.model_copy(update={"builtins": load_builtins() | {name: pins.builtins[name] for name in used}})
    pins = pin(workbench, protocol, with_frozen_folders(study, pins)).with_source(files.read_source())
    kept = {task.id: task for task in locked_tasks(study, lock)} if platform == lock.platform else {}
    experiment = Experiment(study, protocol, pins, list(kept.values()))
    now = experiment.lock(platform, ArmTrees(experiment, workbench.repository).seals(), lock.checks, lock)
    reworded = (name for name in kept if now.tasks[name].statement != lock.tasks[name].statement)
    refuse_unfair_edits(workbench, [kept[name] for name in reworded])
    if not new_tasks and _checked(now) == _checked(lock):
        # Checking again could only drop a task by chance.
        return Draft.of(new, experiment, experiment.lock(platform, lock.trees, lock.checks), [])

    def chosen() -> list[Task]:
        if new_tasks or now.task_selection != lock.task_selection:
            return [kept.get(task.id, task) for task in select_tasks(store, protocol)]
        known = {*lock.tasks, *lock.checks.left_out} - kept.keys()
        tasks = [task for task in store.accepted() if task.id in known]
        lost = lost_among(tasks, workbench.repository)
        return [*kept.values(), *(task for task in tasks if task not in lost)]

    if new_tasks:
        drop_lost(workbench)
    others = [task for task in chosen() if task.id not in kept]
    if workbench.repository.has_history or platform != lock.platform:
        Miner(workbench, jobs).refresh(others)
    else:
        refuse_unfair_edits(workbench, others)
    return draft_of(workbench, new, Experiment(study, protocol, pins, chosen()), jobs, is_amendment=True)


def _checked(lock: Lock) -> tuple[object, ...]:
    return lock.model_dump(include=_CHECKED), lock.limits.model_dump(exclude={"spend"})
