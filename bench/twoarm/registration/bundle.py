"""`twoarm export --public`: the files that a stranger needs to check a result. None holds private text."""

from pathlib import Path

from twoarm.core.errors import BadInput
from twoarm.core.release import software
from twoarm.core.storage import write_durably
from twoarm.core.work import exclusively
from twoarm.protocol.files import ProtocolFiles, PublicFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.registration.verify import MANIFEST, Manifest, check_records, lineage
from twoarm.report.write import public_report
from twoarm.trials.ledger import open_ledger
from twoarm.trials.past_runs import PastRun

_README = """\
# A twoarm result that you can check

`protocols/{name}.registration.md` says what was to be tested, and `analysis/{name}/` what was found. To check one
against the other, install twoarm and run this here:

    twoarm verify {name} --sha256 HASH

Take HASH from where it was posted before the run, not from this folder. If there is a `.tsr` file, add
`--trust-root FILE` with the root certificate of the timestamp's authority, which you should get from that authority.

That shows that the numbers follow from the registered design and the ledger. It cannot show that the ledger is a true
record, or that there was no other run.
"""


def export_public(files: ProtocolFiles, folder: Path) -> list[str]:
    """Writes the bundle, and returns the names of its files, relative to the folder."""
    frozen = open_frozen(files)
    frozen.require_rules("analysis")
    _refuse_used(folder, files.name, frozen.sha256)
    with exclusively(files.results, f"running `{files.name}`"):
        past = PastRun(files, frozen.lock, frozen.sha256, open_ledger(frozen))
        list(check_records(past, None))
        # Only what is named here leaves the study. Its own report is not, since that quotes statements and patches.
        copied = [
            path
            for paths in (each.paths for each in lineage(past))
            for path in (paths.lock, paths.registration, paths.timestamp, paths.witnesses, paths.ledger)
        ]
        if successor := files.amended_by(frozen.sha256):
            copied.append(PublicFiles(files.root, successor).lock)
        manifest = Manifest(
            protocol=files.name,
            protocol_sha256=frozen.sha256,
            amended_by=successor,
            software=software(),
        )
        report = public_report(files.name, past.lock, past.sha256, past.ledger, successor)
        contents = {
            MANIFEST: manifest.to_json(),
            "README.md": _README.format(name=files.name).encode(),
            ".gitattributes": b"* -text\n",  # or a checkout on Windows would change every line ending, and hash
            **{str(path.relative_to(files.root)): path.read_bytes() for path in copied if path.exists()},
            **{f"analysis/{files.name}/{name}": content for name, content in report.files.items()},
        }
    for name, content in contents.items():
        write_durably(folder / name, content)
    return sorted(contents)


def _refuse_used(folder: Path, name: str, lock_sha256: str) -> None:
    """Refuses a folder with other content, which would be published with the bundle, or overwritten by it."""
    if (folder / MANIFEST).is_file():
        earlier = Manifest.load(folder / MANIFEST)
        if (earlier.protocol, earlier.protocol_sha256) == (name, lock_sha256):
            return
    if folder.exists() and (not folder.is_dir() or any(path.name != ".git" for path in folder.iterdir())):
        raise BadInput(f"{folder} is neither empty nor a bundle of this protocol. Name another folder with --out.")
