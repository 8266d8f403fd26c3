"""`twoarm verify`: rechecks a study or a public bundle. It needs no repository and no sandbox."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from twoarm.audit.findings import Finding
from twoarm.audit.manifest import MANIFEST, Manifest
from twoarm.audit.numbers import SUMMARY, check_report
from twoarm.audit.records import (
    check_amendment,
    check_artifacts,
    check_chain,
    check_pilots,
    check_registration,
    check_witnesses,
)
from twoarm.core.errors import BadInput, Refused
from twoarm.core.release import software
from twoarm.core.storage import sha256
from twoarm.protocol.frozen import ProtocolFiles, open_frozen, read_frozen
from twoarm.protocol.lock import Lock
from twoarm.protocol.paths import ProtocolPaths
from twoarm.report.write import MADE_WITH, MadeWith, build_report, public_report
from twoarm.study.objects import ObjectStore
from twoarm.study.study import SETTINGS_FILE, Study
from twoarm.trials.amend import parent_of
from twoarm.trials.history import Past
from twoarm.trials.ledger import checked_ledger

_TEXT_FILES = {SUMMARY, "trials.csv", "report.md"}  # no drawing library has a part in them
_PRIVATE_COLUMNS = ("layer_files_seen", "flagged_commands")
_BUNDLES_SUCCESSOR_SINCE = 3  # the scoring rules of the first release to put an amending lock in the bundle


def verify(root: Path, name: str, trust_root: Path | None = None, posted_hash: str | None = None) -> Iterator[Finding]:
    """Raises at the first thing that is wrong."""
    if posted_hash is not None and not re.fullmatch(r"[0-9a-f]{64}", posted_hash := posted_hash.strip().lower()):
        raise BadInput("--sha256 takes the whole hash, which has 64 digits and letters.")
    is_bundle = (root / MANIFEST).is_file() and not (root / SETTINGS_FILE).exists()
    manifest = Manifest.load(root / MANIFEST) if is_bundle else None
    paths = _bundled(root, name, manifest) if manifest else ProtocolFiles(Study(root), name)
    lock, lock_sha256 = _checked_lock(paths)
    if posted_hash and posted_hash != lock_sha256:
        raise Refused(f"{paths.lock} has the hash {lock_sha256}, which is not the one given.")
    advice = "It is the one given." if posted_hash else "Compare it with the one that was posted."
    yield Finding(paths.name, "lock", "ok", f"SHA-256: {lock_sha256}. {advice}")
    past = Past(paths, lock, lock_sha256, checked_ledger(paths, lock, lock_sha256))
    if trust_root and not any(each.paths.timestamp.exists() for each in lineage(past)):
        raise Refused(f"A trust root was given, but there is no timestamp to check: {paths.timestamp} is missing.")
    yield from check_records(past, trust_root)
    if successor := paths.amended_by(lock_sha256):
        yield Finding(paths.name, "amended", "note", f"`{successor}` has taken its place.")
    if isinstance(paths, ProtocolFiles):
        yield from _check_study(past, paths, successor)
    elif manifest:
        yield from _check_bundle(past, manifest, successor)


def lineage(past: Past) -> Iterator[Past]:
    """The protocol, then the one that it amends, and so on."""
    yield past
    if past.lock.amendment:
        yield from lineage(parent_of(past.paths, past.lock.amendment))


def check_records(past: Past, trust_root: Path | None) -> Iterator[Finding]:
    """Of the whole lineage."""
    study = past.paths.study if isinstance(past.paths, ProtocolFiles) else None
    line = list(lineage(past))
    for each, parent in zip(line, [*line[1:], None], strict=True):
        yield check_registration(each)
        yield from check_witnesses(each, trust_root)
        yield check_chain(each)
        if parent and each.lock.amendment:
            yield check_amendment(each, each.lock.amendment, parent)
        yield check_artifacts(each, study)
    yield from check_pilots(past, study)


def _bundled(root: Path, name: str, manifest: Manifest) -> ProtocolPaths:
    paths = ProtocolPaths(root, name)
    if paths.name != manifest.protocol:
        raise BadInput(f"This bundle is of the protocol `{manifest.protocol}`, not `{paths.name}`.")
    if paths.lock.is_file() and sha256(paths.lock.read_bytes()) != manifest.protocol_sha256:
        raise Refused(f"{paths.lock} has changed since it was bundled with the hash {manifest.protocol_sha256}.")
    return paths


def _checked_lock(paths: ProtocolPaths) -> tuple[Lock, str]:
    if isinstance(paths, ProtocolFiles):
        lock, pins = read_frozen(paths)
        return lock, pins.lock_sha256
    return paths.read_lock()


def _check_study(past: Past, files: ProtocolFiles, successor: str | None) -> Iterator[Finding]:
    try:
        frozen = open_frozen(files)
        yield Finding(files.name, "inputs", "ok", "The protocol, runners, layers and tasks are those of the lock.")
    except Refused:
        if not successor:
            raise
        frozen = None
        yield Finding(files.name, "inputs", "not_checked", "The study's files have moved on with the amendment.")
    if (objects := ObjectStore(files.study)).holding(past.sha256):
        objects.check()
        yield Finding(files.name, "trees", "ok", "The study holds the trees that its trials need.")
    if not any(files.analysis.glob("[!.]*")):
        yield Finding(files.name, "report", "not_checked", f"There is none. `twoarm report {files.name}` writes it.")
        return
    path = files.analysis / MADE_WITH
    made = MadeWith.load(path) if path.exists() else MadeWith(software=software())
    # A report from before the amendment knows of none.
    if made.amended_by not in (None, successor):
        raise _no_such_amendment(path, made.amended_by)
    if frozen:
        report = build_report(frozen, made.amended_by)
        yield from check_report(past, report, _may_differ(report.files, made.software))
    else:
        report = public_report(files.name, past.lock, past.sha256, past.ledger)
        yield from check_report(past, report, report.files, _PRIVATE_COLUMNS)


def _check_bundle(past: Past, manifest: Manifest, successor: str | None) -> Iterator[Finding]:
    name, named = past.paths.name, manifest.amended_by
    if named != successor:
        if successor or past.lock.rules["scoring"] >= _BUNDLES_SUCCESSOR_SINCE:
            raise _no_such_amendment(past.paths.root / MANIFEST, named)
        yield Finding(
            name, "amended", "not_checked", f"`{named}` is said to have taken its place. Its lock is not here."
        )
    report = public_report(name, past.lock, past.sha256, past.ledger, named)
    yield from check_report(past, report, _may_differ(report.files, manifest.software))


def _no_such_amendment(path: Path, named: str | None) -> Refused:
    return Refused(f"{path} gives `amended_by` as {named or 'null'}, which the locks here do not show. Restore them.")


def _may_differ(files: Mapping[str, bytes], written_by: Mapping[str, str]) -> set[str]:
    if written_by.get("twoarm") != software()["twoarm"]:
        return set(files)
    return set() if written_by == software() else files.keys() - _TEXT_FILES
