"""One attempt at one trial: its trees, and its folder of artifacts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from twoarm.core.errors import Refused
from twoarm.core.storage import digest, sha256, write_durably
from twoarm.layer.arms import ArmTree
from twoarm.protocol.experiment import Arm, Case
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Lock
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.trees import Changes, Tree, changes_between
from twoarm.scoring.paths import PathRules
from twoarm.study.study import Study
from twoarm.study.workbench import Workbench
from twoarm.toolchains.environments import Environments
from twoarm.trials.events import AgentStopped, Trial

PATCH, FINAL_MESSAGE, TRANSCRIPT, CALLS = "patch.diff", "final-message.md", "transcript.jsonl", "calls.jsonl"


def attempt_folder(trial: Trial, number: int) -> str:
    """Relative to the protocol's results."""
    return f"{trial.task}/{trial.arm}-repeat{trial.repeat}-attempt{number}"


class Artifacts:
    def __init__(self, study: Study, folder: Path) -> None:
        self._study = study
        self.folder = folder

    @classmethod
    def of(cls, frozen: Frozen, trial: Trial, number: int) -> "Artifacts":
        return cls(frozen.files.study, frozen.files.results / attempt_folder(trial, number))

    def save(
        self, contents: Mapping[str, bytes], write: Callable[[Path, bytes], None] = write_durably
    ) -> dict[str, str]:
        """Returns the salted digests that the ledger records."""
        for name, content in contents.items():
            write(self.folder / name, content)
        return {name: self._seal(content) for name, content in contents.items()}

    def append(self, name: str, content: bytes) -> None:
        """For a file that is saved again, whole, at the end."""
        with suppress(OSError), (self.folder / name).open("ab") as stream:
            stream.write(content)

    def seals_of(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._seal((self.folder / name).read_bytes()) for name in names if (self.folder / name).exists()}

    def names(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("[!.]*"))

    def read(self, name: str, seals: Mapping[str, str]) -> bytes:
        path = self.folder / name
        if not path.is_file():
            raise Refused(f"{path} is missing, and the ledger recorded it. Restore it.")
        if self._seal(content := path.read_bytes()) != seals[name]:
            raise Refused(f"{path} is not the file that the ledger recorded. Restore it.")
        return content

    def _seal(self, content: bytes) -> str:
        return self._study.seal(sha256(content))


class Attempt:
    def __init__(
        self,
        environments: Environments,
        lock: Lock,
        rules: PathRules,
        wording: BuiltInPrompt,
        case: Case,
        arm: Arm,
        trial: Trial,
        number: int,
        artifacts: Artifacts,
        tree_of: Callable[[Tree], ArmTree],
        other_layers: Sequence[Tree] = (),
    ) -> None:
        self.environments, self.repository = environments, environments.repository
        self.trial, self.number = trial, number
        self.lock, self.limits, self.wording = lock, lock.limits, wording
        self.rules = case.validation.path_rules(rules)
        self.case, self.arm, self.artifacts = case, arm, artifacts
        self.prompt = fill(arm.steps[0].prompt, case.statement)
        self.base = case.base_in(self.repository)
        self.reference = self.repository.apply(self.base, case.reference_patch)
        self.tree = tree_of(self.base)
        self.all_layers = [self.tree.base_layer, *other_layers]
        self._changes: dict[str, Changes] = {}

    @classmethod
    def of(cls, workbench: Workbench, frozen: Frozen, trees: ArmTrees, trial: Trial, number: int) -> "Attempt":
        experiment = frozen.experiment
        return cls(
            workbench.environments,
            frozen.lock,
            experiment.rules,
            experiment.pins.prompt,
            experiment.cases[trial.task],
            experiment.arms[trial.arm],
            trial,
            number,
            Artifacts.of(frozen, trial, number),
            lambda base: trees.of(base, trial.arm),
            trees.replacements(),
        )

    def saved_changes(self, seals: Mapping[str, str]) -> Changes:
        if seals[PATCH] not in self._changes:
            patched = self.repository.apply(self.tree.files, self.artifacts.read(PATCH, seals))
            self._changes[seals[PATCH]] = changes_between(self.tree.files, patched)
        return self._changes[seals[PATCH]]

    def without_layer(self, changes: Changes) -> Changes:
        return {
            path: blob
            for path, blob in changes.items()
            if not self.tree.is_layer(path) and path not in self.rules.layer
        }


def checked_content(lock: Lock, stopped: AgentStopped) -> str:
    """What a verdict is a receipt for. It holds for this patch, tests, environment and limits, and no others.

    Each part is named, so that a field which a later release adds to the lock leaves old receipts good.
    """
    task, limits, platform = lock.tasks[stopped.trial.task], lock.limits, lock.platform
    return digest(
        stopped.artifacts[PATCH],
        (task.base, task.reference, task.hidden_tests, task.project_build, task.environment),
        (lock.trees[stopped.trial.task][stopped.trial.arm], lock.path_patterns, lock.rules["scoring"]),
        (platform.sandbox, platform.system, platform.architecture, platform.image),
        (limits.test_seconds, limits.memory, limits.cpus, limits.processes, limits.output, limits.disk),
    )
