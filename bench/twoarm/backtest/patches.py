"""Tries a gate on the patches that a run saved, and on the reference fixes. No agent runs and nothing is written."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, get_args

from twoarm.backtest.command import CommandGate, spoiled_by
from twoarm.backtest.gates import Scope, SilentRevert
from twoarm.backtest.results import FailRate, GateResult, rate_of
from twoarm.core.errors import Unfinished
from twoarm.core.storage import Record, digest
from twoarm.core.text import counted
from twoarm.core.work import Progress, in_parallel
from twoarm.protocol.experiment import TaskInstance
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.git import Repository
from twoarm.repository.mainline import Entry, mainline, messages_in
from twoarm.repository.trees import Tree, changes_between, with_changes
from twoarm.study.context import StudyContext
from twoarm.study.repositories import Repositories
from twoarm.trials.artifacts import PATCH, Artifacts
from twoarm.trials.ledger import open_ledger
from twoarm.trials.schedule import required_trials

PatchGroup = Literal["false_fixed", "other_unresolved", "resolved", "reference"]


class PatchResult(GateResult):
    """A patch, with the gate's result on it."""

    task: str
    group: PatchGroup
    arm: str | None  # None for a reference fix
    repeat: int | None


class TrialsBacktest(Record):
    """The result of a backtest on saved patches, as --json gives it."""

    format: Literal[1] = 1
    protocol_sha256: str
    scripted: bool
    checked: int  # patches that passed or failed
    unscored: int  # trials with no verdict of the hidden tests, which belong to no group
    groups: dict[PatchGroup, FailRate]
    patches: tuple[PatchResult, ...]


@dataclass(frozen=True)
class _Patch:
    group: PatchGroup
    arm: str | None
    repeat: int | None
    base: Tree
    result: Tree


class SavedPatches:
    """The patches of a finished run, grouped by what the hidden tests said of them."""

    def __init__(self, frozen: Frozen) -> None:
        self.frozen = frozen
        ledger = open_ledger(frozen)
        required = required_trials(frozen.lock, ledger)
        settled = {trial: ledger.trials[trial] for trial in required.trials}
        if pending := len(required.pending):
            # As the report does: outcomes seen early could decide when a run stops.
            name = frozen.files.name
            raise Unfinished(f"`{name}` has {counted(pending, 'trial')} pending. Finish with `twoarm run {name}`.")
        self._scored = {
            trial: (state.agent, state.score.resolved)
            for trial, state in sorted(settled.items(), key=lambda item: (item[0].arm, item[0].repeat))
            if state.agent and state.score and state.score.resolved is not None
        }
        self._unscored = len(settled) - len(self._scored)
        self.instances = [frozen.experiment.instances[task] for task in sorted({trial.task for trial in settled})]

    def of(self, instance: TaskInstance, repository: Repository, trees: ArmTrees) -> Iterator[_Patch]:
        """A task's reference fix, then the patch of each of its scored trials."""
        base, tests = instance.base_in(repository), instance.rules.tests
        fix = changes_between(base, repository.apply(base, instance.reference_patch))
        # The fix's own tests are the hidden ones.
        shown = {path: blob for path, blob in fix.items() if path not in tests}
        yield _Patch("reference", None, None, base, with_changes(base, shown))
        for trial, (agent, resolved) in self._scored.items():
            if trial.task == instance.task.id:
                start = trees.of(instance, trial.arm).files
                patch = Artifacts.of(self.frozen, trial, agent.attempt).read(PATCH, agent.artifacts)
                group = _group_of(resolved, agent.claim)
                yield _Patch(group, trial.arm, trial.repeat, start, repository.apply(start, patch))

    def summary(self, tried: list[PatchResult]) -> TrialsBacktest:
        """The fail rate of each group, in which a task counts once."""
        tried = sorted(tried, key=lambda each: (each.task, each.arm or "", each.repeat or 0))
        tasks = [[each for each in tried if each.task == instance.task.id] for instance in self.instances]
        return TrialsBacktest(
            protocol_sha256=self.frozen.sha256,
            scripted=any(arm.scripted for arm in self.frozen.lock.arms.values()),
            checked=sum(each.outcome != "could_not_run" for each in tried),
            unscored=self._unscored,
            groups={
                group: rate_of([each.outcome for each in task if each.group == group] for task in tasks)
                for group in get_args(PatchGroup)
            },
            patches=tuple(tried),
        )


def try_gate(
    saved: SavedPatches, repositories: Repositories, scope: Scope | None, progress: Progress
) -> TrialsBacktest:
    """Tries a built-in gate on every patch: the scope, or with none, silent-revert."""
    trees = ArmTrees(saved.frozen.experiment, repositories.objects)
    tried: list[PatchResult] = []
    paths: set[str] = set()
    progress.start("Tasks", len(saved.instances))
    for instance in saved.instances:
        history = repositories.of(instance.task.project)
        gate = scope or _knowing_history(history, instance)
        for patch in saved.of(instance, repositories.objects, trees):
            files = {
                path: blob and Entry(blob.mode, blob.id, is_new=path not in patch.base)
                for path, blob in changes_between(patch.base, patch.result).items()
            }
            paths.update(patch.base, files)
            # An agent's patch has no commit message.
            messages = partial(_messages_of, history, instance) if patch.group == "reference" else list
            tried.append(_tried(instance, patch, gate.judge(files, messages)))
        progress.advance(instance.task.id)
    if scope:
        scope.require_matches(paths)
    return saved.summary(tried)


def try_command(saved: SavedPatches, context: StudyContext, command: CommandGate, jobs: int) -> TrialsBacktest:
    """Tries a command on every patch. Equal patches are run once."""
    trees = saved.frozen.check_against(context)
    resources = saved.frozen.lock.limits.resources
    tried: list[PatchResult] = []

    def try_task(instance: TaskInstance) -> list[PatchResult]:
        verdicts: dict[str, GateResult] = {}

        def run(base: Tree, result: Tree) -> GateResult:
            if (key := digest(base, changes_between(base, result))) not in verdicts:
                verdicts[key] = command.run(context.environments, instance.environment, resources, (base, result), None)
            return verdicts[key]

        # Where the base fails, passes are left out with the failures, or the rate would be of passes alone.
        return [
            _tried(instance, patch, spoiled_by(run(patch.base, patch.base)) or run(patch.base, patch.result))
            for patch in saved.of(instance, context.repository, trees)
        ]

    def done(results: list[PatchResult]) -> None:
        tried.extend(results)
        context.progress.advance(results[0].task)

    context.progress.start("Tasks", len(saved.instances))
    in_parallel(try_task, saved.instances, lambda: jobs, done)
    return saved.summary(tried)


def _group_of(resolved: bool, claim: str | None) -> PatchGroup:
    if resolved:
        return "resolved"
    return "false_fixed" if claim == "fixed" else "other_unresolved"


def _tried(instance: TaskInstance, patch: _Patch, verdict: GateResult) -> PatchResult:
    return PatchResult(
        task=instance.task.id, group=patch.group, arm=patch.arm, repeat=patch.repeat, **verdict.model_dump()
    )


def _knowing_history(repository: Repository, instance: TaskInstance) -> SilentRevert:
    gate = SilentRevert(repository)
    for commit in mainline(repository, instance.task.base):
        gate.remember(commit)
    return gate


def _messages_of(repository: Repository, instance: TaskInstance) -> list[str]:
    # An imported task's fix need not be a commit of the repository.
    found = mainline(repository, "--ignore-missing", "--max-count=1", instance.task.commit)
    return [message for commit in found for message in messages_in(repository, commit).values()]
