"""Where a protocol's files lie, in a study or in a public bundle."""

from pathlib import Path

from twoarm.core.errors import BadInput, Refused
from twoarm.core.settings_file import read_settings
from twoarm.protocol.lock import Lock, lock_hash
from twoarm.protocol.pins import Defaults, with_defaults
from twoarm.protocol.schema import Protocol
from twoarm.study.study import NAME, Study

_LOCK = ".lock.json"


class PublicFiles:
    """Where a protocol's lock, ledger, witnesses and report lie. A public bundle has them where a study does."""

    def __init__(self, root: Path, name: str, pilot: int | None = None) -> None:
        self.name = name = Path(name).name.removesuffix(".yaml").removesuffix(_LOCK)  # as a shell completes it
        if not NAME.fullmatch(name):
            raise BadInput(f"`{name}` cannot name a protocol. Use letters, digits and `_ . -`.")
        self.root, self.pilot = root, pilot
        protocols = root / "protocols"
        self.lock = protocols / f"{name}{_LOCK}"
        self.registration = protocols / f"{name}.registration.md"
        self.timestamp = protocols / f"{name}.tsr"
        self.witnesses = protocols / f"{name}.witnesses.json"
        self.results = root / "results" / name
        self.analysis = root / "analysis" / name
        self.pilots = self.results / "pilots"
        if pilot:
            self.results = self.pilots / str(pilot)
            self.lock = self.results / "lock.json"
        self.ledger = self.results / "ledger.jsonl"
        self.title = f"pilot {pilot} of `{name}`" if pilot else f"`{name}`"

    def read_lock(self) -> tuple[Lock, str]:
        """The stored lock and its hash."""
        if not self.lock.is_file():
            raise Refused(f"{self.lock} is missing. Restore it.")
        content = self.lock.read_bytes()
        return Lock.from_json(content, self.lock), lock_hash(content)

    def amended_by(self, lock_sha256: str) -> str | None:
        """The name of the protocol that has taken this one's place."""
        for other in frozen_protocols(self.root):
            # Only a lock that names the hash is parsed, so that a damaged stranger stops nothing.
            if lock_sha256.encode() in other.lock.read_bytes():
                amendment = other.read_lock()[0].amendment
                if amendment and (amendment.parent, amendment.parent_sha256) == (self.name, lock_sha256):
                    return other.name
        return None

    def refuse_if_amended(self, lock_sha256: str) -> None:
        if successor := self.amended_by(lock_sha256):
            raise Refused(f"`{self.name}` was amended by `{successor}`, and its results are closed. Use `{successor}`.")


class ProtocolFiles(PublicFiles):
    """All of a protocol's files in a study: the public ones, the text that the user wrote, and its pins."""

    def __init__(self, study: Study, name: str, pilot: int | None = None) -> None:
        super().__init__(study.root, name, pilot)
        self.study = study
        self.source = study.protocols / f"{self.name}.yaml"
        self.pins = study.protocols / f"{self.name}.private.json"

    def read_source(self) -> bytes:
        return self._existing_source().read_bytes()

    def read_protocol(self, defaults: Defaults | None = None) -> Protocol:
        """The protocol as its file now stands. A frozen one gives the `defaults` that it has pinned."""
        return with_defaults(read_settings(self._existing_source(), Protocol), defaults or {})

    def _existing_source(self) -> Path:
        if not self.source.is_file():
            known = ", ".join(sorted(path.stem for path in self.study.protocols.glob("*.yaml"))) or "none"
            raise BadInput(f"{self.source} does not exist. This study's protocols are: {known}.")
        return self.source


def frozen_protocols(root: Path) -> list[PublicFiles]:
    names = sorted(path.name.removesuffix(_LOCK) for path in root.glob(f"protocols/*{_LOCK}"))
    return [PublicFiles(root, name) for name in names if NAME.fullmatch(name)]


def pilots_of(root: Path, name: str) -> list[PublicFiles]:
    """The files of a protocol's pilots, oldest first."""
    folders = (path.parent.name for path in PublicFiles(root, name).pilots.glob("*/lock.json"))
    return [PublicFiles(root, name, number) for number in sorted(int(each) for each in folders if each.isdecimal())]
