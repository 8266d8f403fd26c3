"""One attempt at one trial: its trees, and its folder of artifacts."""

from collections.abc import Mapping
from pathlib import Path

from twoarm.core.errors import Refused
from twoarm.core.storage import sha256, write_durably
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.trees import Changes
from twoarm.study.workbench import Workbench
from twoarm.trials.records import Trial

PATCH = "patch.diff"


class Artifacts:
    def __init__(self, frozen: Frozen, trial: Trial, number: int) -> None:
        self._study = frozen.files.study
        self.folder: Path = frozen.files.results / trial.task / f"{trial.arm}-repeat{trial.repeat}-attempt{number}"

    def save(self, contents: Mapping[str, bytes]) -> dict[str, str]:
        """Returns the salted digests that the ledger records."""
        for name, content in contents.items():
            write_durably(self.folder / name, content)
        return {name: self._study.seal(sha256(content)) for name, content in contents.items()}

    def read(self, name: str, seals: Mapping[str, str]) -> bytes:
        path = self.folder / name
        if not path.is_file() or self._study.seal(sha256(content := path.read_bytes())) != seals[name]:
            raise Refused(f"{path} is not the file that the ledger recorded. Restore it.")
        return content


class Attempt:
    def __init__(self, workbench: Workbench, frozen: Frozen, trees: ArmTrees, trial: Trial, number: int) -> None:
        self.environments = workbench.environments
        self.repository = workbench.repository
        self.trial, self.number = trial, number
        self.limits = frozen.lock.limits
        self.rules = frozen.experiment.rules
        self.case = frozen.experiment.cases[trial.task]
        self.arm = frozen.experiment.arms[trial.arm]
        self.base = self.repository.tree(self.case.task.base)
        self.reference = self.repository.apply(self.base, self.case.reference_patch)
        self.tree = trees.of(self.base, trial.arm)
        self.all_layers = [self.tree.base_layer, *trees.replacements()]
        self.artifacts = Artifacts(frozen, trial, number)

    def without_layer(self, changes: Changes) -> Changes:
        return {
            path: blob
            for path, blob in changes.items()
            if not self.tree.is_layer(path) and path not in self.rules.layer
        }
