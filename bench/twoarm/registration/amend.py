"""`twoarm amend`: freezes a changed protocol under a new name, with the results that still hold."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from twoarm.agents.builtins import load_builtins
from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import write_durably
from twoarm.core.text import counted
from twoarm.core.work import Progress, exclusively
from twoarm.mining.miner import Miner
from twoarm.mining.screens import refuse_unfair_edits
from twoarm.mining.twins import drop_lost, lost_among
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.frozen import Frozen, ProtocolFiles, frozen_image, locked_tasks, read_frozen, with_frozen_folders
from twoarm.protocol.lock import Amendment, Lock, Pins, amended_settings
from twoarm.protocol.trees import ArmTrees
from twoarm.registration.freeze import (
    FREEZING,
    Draft,
    check_runners,
    draft_of,
    pin,
    refuse_orphans,
    select_tasks,
    write_lock,
)
from twoarm.repository.git import is_repository
from twoarm.study.objects import ObjectStore
from twoarm.study.tasks import Task, TaskStore
from twoarm.study.workbench import Workbench, open_workbench
from twoarm.trials.carry import Carry, carry_over
from twoarm.trials.ledger import checked_ledger
from twoarm.trials.past_runs import PastRun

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


_LONGEST_REASON = 2000


@dataclass(frozen=True)
class Request:
    reason: str
    name: str | None = None
    rescore: bool = False
    new_tasks: bool = False
    set_aside: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.reason.strip()) <= _LONGEST_REASON:
            raise BadInput(f"--reason says why the protocol changes, in at most {_LONGEST_REASON} characters.")


@contextmanager
def amending_workbench(files: ProtocolFiles, request: Request, progress: Progress) -> Iterator[Workbench]:
    """As frozen, but for what the user has changed. Only new tasks and new revisions need the repository."""
    study, (lock, pins) = files.study, read_frozen(files)
    objects, chosen = ObjectStore(study), study.settings.sandbox_choice
    sandbox = lock.platform.sandbox if chosen == "auto" else chosen
    image = frozen_image(study, lock, pins.lock_sha256, progress) if sandbox == "docker" else None
    holding = None if request.new_tasks or is_repository(study.repository) else objects.holding(pins.lock_sha256)
    opening = objects.open(holding.hash_name) if holding else None
    with open_workbench(study, progress, sandbox, image=image, opening=opening) as workbench:
        yield workbench


def amend(workbench: Workbench, files: ProtocolFiles, request: Request, jobs: int) -> tuple[Frozen, list[str]]:
    """The edits to the parent's protocol move to the new one, and the parent's goes back to its frozen text."""
    with exclusively(files.study.protocols, FREEZING), exclusively(files.results, f"running `{files.name}`"):
        lock, pins = read_frozen(files)
        files.refuse_if_amended(pins.lock_sha256)
        new = _new_files(files, request.name)
        carry_over(files, lock, pins.lock_sha256)
        parent = PastRun(files, lock, pins.lock_sha256, checked_ledger(files, lock, pins.lock_sha256))
        drafted = redraft(workbench, files, new, lock, pins, request.new_tasks, jobs)
        amendment = amendment_of(parent, drafted.frozen.lock, request.reason.strip(), request.rescore)
        _refuse_mistakes(files, amendment, request)
        check_runners(workbench, drafted.frozen.experiment)
        parent.ledger.drop_torn_line()
        write_durably(new.source, drafted.pins.source_bytes)
        frozen = write_lock(workbench, drafted, drafted.frozen.lock.model_copy(update={"amendment": amendment}))
        write_durably(files.source, pins.source_bytes)
        with exclusively(new.results, f"running `{new.name}`"):
            carry_over(new, frozen.lock, frozen.sha256)
        return frozen, drafted.notes


def amendment_of(parent: PastRun, lock: Lock, reason: str, rescores_all: bool) -> Amendment:
    carry, results = Carry(parent.lock, parent.ledger, lock, rescores_all), parent.results
    return Amendment(
        parent=parent.paths.name,
        parent_sha256=parent.sha256,
        parent_head=parent.ledger.head,
        reason=reason,
        changes=tuple(amended_settings(parent.lock, lock)),
        rescores_all=rescores_all,
        results=len(results),
        carried=len(results & carry.trials),
        rescored=len(carry.rescored),
        previous=parent.lock.amendment,
    )


def _new_files(parent: ProtocolFiles, name: str | None) -> ProtocolFiles:
    numbered = re.fullmatch(r"(.+)-v(\d+)", parent.name)
    new = ProtocolFiles(
        parent.study, name or (f"{numbered[1]}-v{int(numbered[2]) + 1}" if numbered else f"{parent.name}-v2")
    )
    # The same text is what an interrupted amendment leaves.
    if new.lock.exists() or (new.source.exists() and new.source.read_bytes() != parent.read_source()):
        raise BadInput(f"This study already has a protocol `{new.name}`. Give the amendment another name with --as.")
    refuse_orphans(new)
    return new


def _refuse_mistakes(parent: ProtocolFiles, amendment: Amendment, request: Request) -> None:
    if not (amendment.changes or request.rescore):
        raise Refused(f"Nothing has changed since `{parent.name}` was frozen. Edit {parent.source} first.")
    if amendment.set_aside and not request.set_aside:
        raise Refused(
            "\n".join(
                [
                    "Nothing was amended. These are the changes:",
                    *(f"  - {change}" for change in amendment.changes),
                    f"They could have affected, or they leave out, {amendment.set_aside} of "
                    f"{counted(amendment.results, 'result')}. Those cannot count, and any of their trials that the new "
                    "protocol has would be paid for again. If you mean that, add --set-aside.",
                ]
            )
        )
