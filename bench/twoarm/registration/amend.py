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
from twoarm.mining.miner import refresh
from twoarm.mining.records import drop_lost, lost_among
from twoarm.mining.screens import refuse_unfair_edits
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import Frozen, frozen_image, locked_tasks, read_frozen, with_frozen_folders
from twoarm.protocol.lock import RECORDED, Amendment, Lock, differences
from twoarm.protocol.pins import Pins
from twoarm.protocol.power import PLAN_INPUTS
from twoarm.protocol.trees import ArmTrees
from twoarm.registration.freeze import FREEZING, pin, refuse_orphans, select_tasks, with_funnel, write_lock
from twoarm.registration.preflight import check_runners, run_preflight
from twoarm.repository.git import is_repository
from twoarm.study.context import StudyContext, open_context
from twoarm.study.objects import ObjectStore
from twoarm.study.repositories import open_repositories
from twoarm.study.tasks import Task, TaskStore
from twoarm.trials.carry import Carry, carry_over
from twoarm.trials.ledger import checked_ledger
from twoarm.trials.past_runs import PastRun

_LONGEST_REASON = 2000
_MOST_CHANGES = 40
# What the checks of each task depend on, besides the limits.
_CHECKED = {"control", "aa", "arms", "tasks", "trees", "platform", "path_patterns", "projects", "task_selection"}
_CHECKED |= {"registered_checks"}


@dataclass(frozen=True)
class AmendmentRequest:
    """The options of `twoarm amend`."""

    reason: str
    name: str | None = None
    rescore: bool = False
    new_tasks: bool = False
    set_aside: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.reason.strip()) <= _LONGEST_REASON:
            raise BadInput(f"--reason says why the protocol changes, in at most {_LONGEST_REASON} characters.")


@contextmanager
def amending_context(files: ProtocolFiles, request: AmendmentRequest, progress: Progress) -> Iterator[StudyContext]:
    """Opens the frozen sandbox and image, unless the user changed them. Only new tasks and revisions need history."""
    study, (lock, pins) = files.study, read_frozen(files)
    objects, chosen = ObjectStore(study), study.settings.sandbox_choice
    sandbox = lock.platform.sandbox if chosen == "auto" else chosen
    image = frozen_image(study, lock, pins.lock_sha256, progress) if sandbox == "docker" else None
    held = None if request.new_tasks else objects.stored_for(pins.lock_sha256)
    at_hand = [project for project in study.projects if is_repository(project.repository)]
    opening = open_repositories(study, at_hand, held.hash_name) if held else None
    with open_context(study, progress, sandbox, image=image, opening=opening) as context:
        yield context


def amend(context: StudyContext, files: ProtocolFiles, request: AmendmentRequest, jobs: int) -> Frozen:
    """Freezes the edits to a protocol under a new name, and gives the parent its frozen text again."""
    with exclusively(files.study.protocols, FREEZING), exclusively(files.results, f"running `{files.name}`"):
        lock, pins = read_frozen(files)
        files.refuse_if_amended(pins.lock_sha256)
        new = _new_files(files, request.name)
        carry_over(files, lock, pins.lock_sha256)
        parent = PastRun(files, lock, pins.lock_sha256, checked_ledger(files, lock, pins.lock_sha256))
        drafted = _redraft(context, files, new, lock, pins, request.new_tasks, jobs)
        amendment = amendment_of(parent, drafted.lock, request.reason.strip(), request.rescore)
        _refuse_mistakes(files, amendment, request)
        check_runners(context, drafted.experiment)
        parent.ledger.drop_torn_line()
        write_durably(new.source, drafted.experiment.pins.source_bytes)
        frozen = write_lock(context, drafted, amendment)
        write_durably(files.source, pins.source_bytes)
        with exclusively(new.results, f"running `{new.name}`"):
            carry_over(new, frozen.lock, frozen.sha256)
        return frozen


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


def _redraft(
    context: StudyContext, files: ProtocolFiles, new: ProtocolFiles, lock: Lock, pins: Pins, new_tasks: bool, jobs: int
) -> Frozen:
    """The amended draft. Revisions, agents in use and defaults stay pinned, and later tasks come only on request."""
    study, store, platform = files.study, TaskStore(files.study), context.sandbox.system.platform
    protocol = files.read_protocol(pins.defaults)
    agents = [*(arm.agent for arm in lock.arms.values()), *(check.agent for check in lock.registered_checks.values())]
    used = {agent.split()[0] for agent in agents if agent}
    pins = pins.model_copy(update={"builtins": load_builtins() | {name: pins.builtins[name] for name in used}})
    kept = {task.id: task for task in locked_tasks(study, lock)} if platform == lock.platform else {}
    # A project that the protocol now excludes needs none of its revisions.
    wanted = {project.id for project in protocol.projects_of(study)}
    kept = {name: task for name, task in kept.items() if task.project in wanted}
    pins = with_frozen_folders(study, pins).with_source(files.read_source())
    pins = pin(context, protocol, study.projects_with(task.project for task in kept.values()), pins)
    experiment = Experiment(study, protocol, pins, list(kept.values()))
    now = experiment.lock_again(lock, platform, ArmTrees(experiment, context.repository).seals())
    reworded = (name for name in kept if now.tasks[name].statement != lock.tasks[name].statement)
    refuse_unfair_edits(context, [kept[name] for name in reworded])
    if not new_tasks and _checked(now) == _checked(lock):
        # Checking again could only drop a task by chance.
        same = experiment.lock(platform, lock.trees, lock.checks)
        return Frozen.draft(new, experiment, with_funnel(same, experiment))

    def chosen() -> list[Task]:
        if new_tasks or now.task_selection != lock.task_selection:
            return [kept.get(task.id, task) for task in select_tasks(study, protocol)]
        known = {*lock.tasks, *lock.checks.left_out} - kept.keys()
        tasks = [task for task in store.accepted() if task.id in known]
        lost = lost_among(tasks, context.repository)
        return [*kept.values(), *(task for task in tasks if task not in lost)]

    if new_tasks:
        drop_lost(context)
    others = [task for task in chosen() if task.id not in kept]
    refuse_unfair_edits(context, others)
    clones = context.repositories.clones
    refresh(context, [task for task in others if task.project in clones or platform != lock.platform], jobs)
    tasks = chosen()
    pins = pin(context, protocol, study.projects_with(task.project for task in tasks), pins)
    experiment = Experiment(study, protocol, pins, tasks)
    checked, notes = run_preflight(context, experiment, jobs, is_amendment=True)
    return Frozen.draft(new, experiment, with_funnel(checked, experiment), notes)


def _checked(lock: Lock) -> tuple[object, ...]:
    # A check that comes to decide has to be shown fair to every arm.
    deciding = lock.registered_checks.keys() & {lock.primary, *lock.no_worse}
    return lock.model_dump(include=_CHECKED), lock.limits.model_dump(exclude={"spend"}), deciding


def amendment_of(parent: PastRun, lock: Lock, reason: str, rescores_all: bool) -> Amendment:
    """What `lock` has to disclose as an amendment of `parent`. `verify` works it out again."""
    carry, results = Carry(parent.lock, parent.ledger, lock, rescores_all), parent.results
    return Amendment(
        parent=parent.paths.name,
        parent_sha256=parent.sha256,
        parent_head=parent.ledger.head,
        reason=reason,
        changes=tuple(_amended_settings(parent.lock, lock)),
        rescores_all=rescores_all,
        results=len(results),
        carried=len(results & carry.trials),
        rescored=len(carry.rescored),
        previous=parent.lock.amendment,
    )


def _amended_settings(parent: Lock, amended: Lock) -> list[str]:
    """A line for each change, without those that only follow from another."""
    follows = {*RECORDED, "checks", "environments"} - {"rules"}
    plan = {name: getattr(amended.power, name) for name in PLAN_INPUTS}
    same = {name: getattr(parent, name) for name in follows} | {"power": parent.power.model_copy(update=plan)}
    same["trees"] = {task: amended.trees.get(task, trees) for task, trees in parent.trees.items()}
    lines = differences(parent, amended.model_copy(update=same))
    return lines if len(lines) <= _MOST_CHANGES else [*lines[:_MOST_CHANGES], f"and {len(lines) - _MOST_CHANGES} more"]


def _refuse_mistakes(parent: ProtocolFiles, amendment: Amendment, request: AmendmentRequest) -> None:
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
