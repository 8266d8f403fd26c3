"""`twoarm freeze`: picks and checks a protocol's tasks, writes its lock, and discloses the results that came before."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from twoarm.agents.launch import mounts_without_copies, open_agent_box
from twoarm.core.errors import BadInput, Refused, TwoarmError
from twoarm.core.storage import sha256, write_durably
from twoarm.core.work import Progress, exclusively, in_parallel
from twoarm.layer.paths import vendored_guidance
from twoarm.mining.miner import Miner
from twoarm.mining.twins import drop_lost
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.frozen import Frozen, ProtocolFiles, open_frozen, read_frozen
from twoarm.protocol.lock import Checks, LeftOut, Lock, Pins
from twoarm.protocol.paths import frozen_protocols
from twoarm.protocol.schema import Protocol
from twoarm.protocol.trees import ArmTrees
from twoarm.registration.document import registration
from twoarm.registration.preflight import Checked, TaskCheck, try_stop_checks
from twoarm.repository.git import Repository
from twoarm.repository.patterns import unmatched
from twoarm.study.init import Choices
from twoarm.study.objects import ObjectStore
from twoarm.study.tasks import Task, TaskStore
from twoarm.study.workbench import Workbench, open_workbench
from twoarm.trials.past_runs import with_disclosures

_REMEDIES: dict[LeftOut, str] = {
    "arms_equal": "Fixes are often older than the layer. Use `layer: {from: REV}` or `layer: {dir: PATH}` to put a "
    "layer on them, or set `aa: true` if equal arms are meant.",
    "layer_quotes_fix": "Take the layer from a revision before the fix, or use other tasks.",
    "controls_failed": "Change `limits`, or use other tasks.",
    "layer_is_needed": "If that file is part of the product, list it under `layer.exempt` in study.yaml.",
}


@dataclass(frozen=True)
class Draft:
    """A protocol as it would be frozen now."""

    frozen: Frozen
    notes: list[str]  # for the user; they may be private

    @classmethod
    def of(cls, files: ProtocolFiles, experiment: Experiment, lock: Lock, notes: list[str]) -> "Draft":
        funnel = Counter(task.reason or task.status for task in TaskStore(files.study).all())
        lock = lock.model_copy(update={"funnel": dict(funnel)})
        return cls(Frozen(files, lock, sha256(lock.to_json()), experiment), notes)

    @property
    def pins(self) -> Pins:
        return self.frozen.experiment.pins


def unused_tasks(frozen: Frozen) -> list[Task]:
    """Those that the protocol would take, had they been mined before the freeze."""
    known, protocol = {*frozen.lock.tasks, *frozen.lock.checks.left_out}, frozen.experiment.protocol
    accepted = [] if protocol.tasks else TaskStore(frozen.files.study).accepted()
    return [task for task in accepted if task.id not in known and not _why_not(task, protocol)]


def draft(workbench: Workbench, files: ProtocolFiles, jobs: int) -> Draft:
    protocol, store = files.read_protocol(), TaskStore(files.study)
    pins = pin(workbench, protocol, Pins().with_source(files.read_source()))
    drop_lost(workbench)
    Miner(workbench, jobs).refresh(select_tasks(store, protocol))
    return draft_of(workbench, files, Experiment(files.study, protocol, pins, select_tasks(store, protocol)), jobs)


def draft_of(
    workbench: Workbench, files: ProtocolFiles, experiment: Experiment, jobs: int, is_amendment: bool = False
) -> Draft:
    trees = ArmTrees(experiment, workbench.repository)
    trees.refuse_unmatched_parts()
    idle = trees.unmatched_patterns()
    if "layer.add" in idle and not is_amendment:  # a study that is half run can always go on
        _refuse_misspelt_layer(workbench.repository, idle["layer.add"])
    seals = trees.seals()
    results = _check_tasks(workbench, experiment, trees, jobs)
    guidance = sorted({path for result in results for path in result.kept_guidance})
    checks = Checks(
        left_out={result.task: result.left_out for result in results if result.left_out},
        controls={result.task: result.controls for result in results if result.controls},
        layer_postdates_fix=tuple(result.task for result in results if result.layer_postdates_fix),
        kept_guidance=len(guidance),
    )
    notes = [f"Left out {result.task}: {result.detail}." for result in results if result.left_out]
    notes += [
        f"`{pattern}` under `{key}` in study.yaml matches no file of any task or layer."
        for key, patterns in idle.items()
        for pattern in patterns
    ]
    if guidance:
        notes.append(
            f"The layer links to guidance that the control keeps: {', '.join(guidance[:5])}. If that is part of what "
            "you are testing, list it under `layer.add` in study.yaml, and amend the protocol if it is frozen."
        )
    base = next(iter(experiment.cases.values())).base_in(workbench.repository)
    if vendored := vendored_guidance(workbench.repository, base, experiment.rules.layer):
        notes.append(
            f"Every arm keeps what belongs to a vendored dependency: {', '.join(sorted(vendored)[:5])}. If that is "
            "the project's own, list it under `layer.add` in study.yaml."
        )
    used = [result for result in results if not result.left_out]
    notes += [
        f"The arms `{one}` and `{other}` have the same tree, runner, model and prompt on every task. Unless that is "
        "meant, mend or drop one: it costs trials and power, and what differs between the two is noise."
        for (one, other), tasks in sorted(Counter(pair for result in used for pair in result.twins).items())
        if tasks == len(used)
    ]
    notes += try_stop_checks(workbench, experiment, trees, [experiment.cases[result.task] for result in used], jobs)
    lock = experiment.lock(workbench.sandbox.system.platform, seals, checks)
    return Draft.of(files, experiment, lock, notes)


def _refuse_misspelt_layer(repository: Repository, patterns: list[str]) -> None:
    """A guide that is newer than every task is in no control, so one at HEAD is no mistake."""
    if misspelt := unmatched(patterns, repository.tree(repository.commit("HEAD"))):
        raise BadInput(
            f"`{misspelt[0]}` under `layer.add` in study.yaml matches no file, so the control would keep what it was "
            "meant to name. Correct it, or take it out."
        )


def _check_tasks(workbench: Workbench, experiment: Experiment, trees: ArmTrees, jobs: int) -> list[Checked]:
    results: list[Checked] = []

    def done(result: Checked) -> None:
        results.append(result)
        workbench.progress.advance(f"{result.task}: {result.left_out or 'ok'}")

    workbench.progress.start("Checking tasks", len(experiment.cases))
    in_parallel(
        lambda case: TaskCheck(workbench, experiment, trees, case).run(), experiment.cases.values(), lambda: jobs, done
    )
    results.sort(key=lambda result: result.task)
    named = experiment.protocol.tasks
    for result in results:
        if result.left_out and (named or all(other.left_out for other in results)):
            scope = "The protocol names a task that it cannot use" if named else "No task is left"
            raise Refused(f"{scope}. On {result.task}, {result.detail}. {_REMEDIES[result.left_out]}")
    return results


def pin(workbench: Workbench, protocol: Protocol, earlier: Pins | None = None) -> Pins:
    """Keeps what `earlier` has pinned. Also checks all of the protocol that does not depend on tasks."""
    revisions = [
        each.source for arm in protocol.arms.values() if (each := arm.layer) and each.kind == "from" and each.source
    ]
    earlier = earlier or Pins()
    commits = {name: earlier.commits.get(name) or workbench.repository.commit(name) for name in revisions}
    pins = earlier.model_copy(update={"commits": commits})
    ArmTrees(Experiment(workbench.study, protocol, pins, []), workbench.repository)
    return pins


def check_choices(files: ProtocolFiles, choices: Choices) -> None:
    """`ablate` keeps the files that it finds, so its options must not say something else."""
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


def select_tasks(store: TaskStore, protocol: Protocol) -> list[Task]:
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


def check_runners(workbench: Workbench, experiment: Experiment) -> None:
    """Now, since a frozen runner cannot be mended."""
    environments = [case.environment for case in experiment.cases.values()]
    resources = experiment.protocol.limits.resources
    for runner in {arm.runner.name: arm.runner for arm in experiment.arms.values()}.values():
        if runner.builtin:
            workbench.progress.note(f"Installing {runner.builtin.name}, unless it is in the cache.")
        with open_agent_box(workbench.environments, environments[0], runner, {}, "", resources) as agent:
            agent.check()
        for environment in environments:
            mounts_without_copies(workbench.environments, environment, runner)


FREEZING = "freezing a protocol of this study"


def freeze(
    files: ProtocolFiles, progress: Progress, jobs: int, preview: Callable[[Frozen], object] | None = None
) -> tuple[Frozen, list[str]]:
    """Also returns notes for the user. A lock is never overwritten: freezing again only checks it."""
    with exclusively(files.study.protocols, FREEZING):
        if not files.lock.exists():
            with open_workbench(files.study, progress) as workbench:
                return _freeze_anew(workbench, files, jobs, preview)
        if not files.registration.exists():
            lock, pins = read_frozen(files)
            write_durably(files.registration, registration(files.name, lock, pins.lock_sha256))
        frozen = open_frozen(files)
        with frozen.workbench(progress) as workbench:
            frozen.check_against(workbench)
        if preview:
            preview(frozen)
        note = f"Tasks mined since the freeze are not in it. `twoarm amend {files.name} --new-tasks` adds them."
        return frozen, [note] if unused_tasks(frozen) else []


def _freeze_anew(
    workbench: Workbench, files: ProtocolFiles, jobs: int, preview: Callable[[Frozen], object] | None
) -> tuple[Frozen, list[str]]:
    refuse_orphans(files)
    # A pilot that went on past the freeze would have trials that the lock does not disclose.
    with exclusively(files.pilots, f"running a pilot of `{files.name}`") if files.pilots.exists() else nullcontext():
        store_earlier_objects(workbench)
        drafted = draft(workbench, files, jobs)
        if preview:
            preview(drafted.frozen)
        check_runners(workbench, drafted.frozen.experiment)
        return write_lock(workbench, drafted, drafted.frozen.lock), drafted.notes


def store_earlier_objects(workbench: Workbench) -> None:
    """For the protocols that an earlier release froze, while the repository is at hand."""
    for paths in frozen_protocols(workbench.study.root):
        with suppress(TwoarmError):  # a command on that protocol says what is wrong with it
            if not ObjectStore(workbench.study).holding(sha256(paths.lock.read_bytes())):
                open_frozen(ProtocolFiles(workbench.study, paths.name)).store_objects(workbench.repository)


def refuse_orphans(files: ProtocolFiles) -> None:
    """What belongs to a lock that is gone must not pass to a new one."""
    if any(files.results.glob("*/*-attempt*")) or files.ledger.exists():
        raise Refused(f"{files.results} holds results, but {files.lock} is gone. Restore it, or use a new name.")
    for path in (files.timestamp, files.witnesses):
        if path.exists():
            raise Refused(f"{path} attests to {files.lock}, which is gone. Restore it, or use a new name.")


def write_lock(workbench: Workbench, drafted: Draft, lock: Lock) -> Frozen:
    """The lock comes last, so that a crash leaves a protocol either frozen whole or not frozen."""
    files = drafted.frozen.files
    lock = with_disclosures(files, lock)
    content = lock.to_json()
    Frozen(files, lock, sha256(content), drafted.frozen.experiment).store_objects(workbench.repository)
    write_durably(files.pins, drafted.pins.model_copy(update={"lock_sha256": sha256(content)}).to_json())
    write_durably(files.registration, registration(files.name, lock, sha256(content)))
    write_durably(files.lock, content)
    return open_frozen(files)
