"""One attempt at one trial, with all that its steps need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from twoarm.agents.gateway.dialect import Item
from twoarm.agents.transcripts.steps import parse_transcript
from twoarm.layer.arms import ArmTree
from twoarm.protocol.experiment import Arm, TaskInstance
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Lock
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.protocol.schema import Limits
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree, changes_between
from twoarm.scoring.paths import PathRules
from twoarm.study.context import StudyContext
from twoarm.toolchains.manager import Environments
from twoarm.trials.artifacts import PATCH, TRANSCRIPT, Artifacts
from twoarm.trials.events import Trial


@dataclass(frozen=True, kw_only=True)
class Attempt:
    trial: Trial
    number: int
    lock: Lock
    instance: TaskInstance
    arm: Arm
    prompt: str  # of the arm's first step
    wording: BuiltInPrompt
    rules: PathRules  # the task's own
    base: Tree
    tree: ArmTree  # the base with the arm's layer
    other_layers: Sequence[Tree] = ()  # the other arms', whose text this one's model should never see
    environments: Environments
    artifacts: Artifacts
    _changes: dict[str, Changes] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, context: StudyContext, frozen: Frozen, trees: ArmTrees, trial: Trial, number: int) -> "Attempt":
        experiment = frozen.experiment
        instance, arm = experiment.instances[trial.task], experiment.arms[trial.arm]
        return cls(
            trial=trial,
            number=number,
            lock=frozen.lock,
            instance=instance,
            arm=arm,
            prompt=fill(arm.steps[0].prompt, instance.statement),
            wording=experiment.pins.prompt,
            rules=instance.rules,
            base=instance.base_in(context.repository),
            tree=trees.of(instance, trial.arm),
            other_layers=trees.replacements(instance.task.project),
            environments=context.environments,
            artifacts=Artifacts.of(frozen, trial, number),
        )

    @property
    def repository(self) -> Repository:
        return self.environments.repository

    @property
    def limits(self) -> Limits:
        return self.lock.limits

    @cached_property
    def reference(self) -> Tree:
        """The base with the reference fix and its tests."""
        return self.repository.apply(self.base, self.instance.reference_patch)

    def saved_changes(self, seals: Mapping[str, str]) -> Changes:
        """What the saved patch changes in the arm's tree."""
        if seals[PATCH] not in self._changes:
            patched = self.repository.apply(self.tree.files, self.artifacts.read(PATCH, seals))
            self._changes[seals[PATCH]] = changes_between(self.tree.files, patched)
        return self._changes[seals[PATCH]]

    def saved_transcript(self, seals: Mapping[str, str]) -> list[Item]:
        return parse_transcript(self.artifacts.read(TRANSCRIPT, seals))

    def without_layer(self, changes: Changes) -> Changes:
        return {
            path: blob
            for path, blob in changes.items()
            if not self.tree.is_layer(path) and path not in self.rules.layer
        }
