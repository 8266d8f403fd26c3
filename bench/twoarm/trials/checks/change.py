"""What a check is given, and what it gives back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from twoarm.protocol.experiment import TaskInstance
from twoarm.protocol.schema import Limits
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Changes, Tree, changes_between, with_changes
from twoarm.scoring.paths import PathRules
from twoarm.toolchains.manager import Environments
from twoarm.trials.attempt import Attempt


@dataclass(frozen=True)
class Answer:
    """How one try at a check came out."""

    passed: bool | None  # None is could-not-check
    reason: str | None = None  # a code, which is published
    log: str = ""  # private


@dataclass(frozen=True, kw_only=True)
class Change:
    """A change to a task's base. It holds no path that is layer in any arm, so it cannot tell which arm made it."""

    environments: Environments
    instance: TaskInstance
    rules: PathRules  # the task's own
    limits: Limits
    base: Tree  # with its own layer
    layers: Sequence[Tree]  # the base's, and every arm's
    files: Changes

    @classmethod
    def of(cls, attempt: Attempt, seals: Mapping[str, str]) -> "Change":
        """The attempt's saved work, with its tests, documents and changelog."""
        empty = cls(
            environments=attempt.environments,
            instance=attempt.instance,
            rules=attempt.rules,
            limits=attempt.limits,
            base=attempt.base,
            layers=[attempt.tree.base_layer, *attempt.other_layers],
            files={},
        )
        return empty.with_files(attempt.saved_changes(seals))

    def with_files(self, files: Changes) -> "Change":
        """Another change to the same base."""
        return replace(self, files={path: blob for path, blob in files.items() if not self.is_layer(path)})

    def is_layer(self, path: str) -> bool:
        return path in self.rules.layer or any(path in layer for layer in self.layers)

    @property
    def repository(self) -> Repository:
        return self.environments.repository

    @cached_property
    def tree(self) -> Tree:
        return with_changes(self.base, self.files)

    @cached_property
    def reference(self) -> "Change":
        """The reference fix, with its tests."""
        return self.with_files(
            changes_between(self.base, self.repository.apply(self.base, self.instance.reference_patch))
        )


def check_changed(change: Change, patterns: Iterable[str]) -> Answer:
    """Whether the change adds, edits or deletes a file that matches. A new mode alone is no edit."""
    wanted = PathSet(patterns)
    for path, new in change.files.items():
        if path in wanted and not (new and path in change.base and new.id == change.base[path].id):
            return Answer(True, log=path)
    return Answer(False)
