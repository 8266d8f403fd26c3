"""Opens a frozen protocol, and refuses it if anything that could change a result has drifted."""

from dataclasses import dataclass
from pathlib import Path

from twoarm.core.errors import BadInput, Refused
from twoarm.core.settings_file import read_settings
from twoarm.core.storage import sha256
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.lock import Lock, Pins, differences
from twoarm.protocol.schema import Protocol
from twoarm.protocol.trees import ArmTrees
from twoarm.sandbox.interface import Kind
from twoarm.study.study import NAME, Study
from twoarm.study.tasks import Task, TaskStore
from twoarm.study.workbench import Workbench

_MOST_DIFFERENCES = 12


class ProtocolFiles:
    def __init__(self, study: Study, name: str) -> None:
        self.name = name = Path(name).name.removesuffix(".yaml")  # as a shell completes it
        if not NAME.fullmatch(name):
            raise BadInput(f"`{name}` cannot name a protocol. Use letters, digits and `_ . -`.")
        self.study = study
        self.source = study.protocols / f"{name}.yaml"
        self.lock = study.protocols / f"{name}.lock.json"
        self.pins = study.protocols / f"{name}.private.json"
        self.results = study.results / name
        self.ledger = self.results / "ledger.jsonl"
        self.analysis = study.analysis / name

    def read_protocol(self) -> Protocol:
        if not self.source.is_file():
            known = ", ".join(sorted(path.stem for path in self.study.protocols.glob("*.yaml"))) or "none"
            raise BadInput(f"{self.source} does not exist. This study's protocols are: {known}.")
        return read_settings(self.source, Protocol)


@dataclass(frozen=True)
class Frozen:
    files: ProtocolFiles
    lock: Lock
    sha256: str
    experiment: Experiment

    def sandbox(self) -> Kind:
        frozen, chosen = self.lock.platform.sandbox, self.files.study.settings.sandbox
        if chosen not in ("auto", frozen):
            raise Refused(
                f"`{self.files.name}` was frozen with the sandbox {frozen}, and study.yaml now says {chosen}. "
                f"Put it back, or copy {self.files.source} to a new name and freeze that."
            )
        return frozen

    def check_against(self, workbench: Workbench) -> ArmTrees:
        """Checks what only the repository and the sandbox can show."""
        trees = ArmTrees(self.experiment, workbench.repository)
        platform = workbench.sandbox.system.platform
        _refuse_drift(self.files, self.lock, self.experiment.lock(platform, trees.seals(), self.lock.checks))
        return trees


def open_frozen(files: ProtocolFiles) -> Frozen:
    """Checks all that the study's own files show, so it needs no repository and no sandbox."""
    if not files.lock.is_file():
        files.read_protocol()
        raise Refused(f"The protocol `{files.name}` is not frozen. Run `twoarm freeze {files.name}` first.")
    if not files.pins.is_file():
        raise Refused(f"{files.pins} is missing. It was written with the lock. Restore it from a backup.")
    content, pins = files.lock.read_bytes(), Pins.load(files.pins)
    if sha256(content) != pins.lock_sha256:
        raise Refused(f"{files.lock} has changed since it was frozen with the hash {pins.lock_sha256}. Restore it.")
    lock = Lock.from_json(content, files.lock)
    try:
        experiment = Experiment(files.study, files.read_protocol(), pins, _locked_tasks(files.study, lock))
    except BadInput as error:
        raise Refused(f"The study has changed since `{files.name}` was frozen. {error}") from error
    _refuse_drift(files, lock, experiment.lock(lock.platform, lock.trees, lock.checks))
    return Frozen(files, lock, pins.lock_sha256, experiment)


def _locked_tasks(study: Study, lock: Lock) -> list[Task]:
    store = TaskStore(study)
    return [task for name, locked in lock.tasks.items() if (task := store.under(name, locked.conditions))]


def _refuse_drift(files: ProtocolFiles, frozen: Lock, now: Lock) -> None:
    changed = differences(frozen, now)
    if not changed:
        return
    lines = [f"  - {line}" for line in changed[:_MOST_DIFFERENCES]]
    if len(changed) > _MOST_DIFFERENCES:
        lines.append(f"  - and {len(changed) - _MOST_DIFFERENCES} more")
    if frozen.platform.image and frozen.platform.image != now.platform.image:
        lines.append(f"The frozen image is {frozen.platform.image}. `image` in study.yaml can name it as NAME@DIGEST.")
    raise Refused(
        "\n".join(
            [
                f"These have changed since `{files.name}` was frozen:",
                *lines,
                f"Put them back, or copy {files.source} to a new name and freeze that.",
            ]
        )
    )
