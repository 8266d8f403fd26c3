"""`twoarm verify`: rechecks a study or a public bundle. It needs no repository and no sandbox."""

import csv
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.core.release import software
from twoarm.core.storage import Added, Record, parse_json, sha256
from twoarm.core.text import counted
from twoarm.protocol.experiment import current_rules
from twoarm.protocol.files import ProtocolFiles, PublicFiles
from twoarm.protocol.frozen import open_frozen, read_frozen
from twoarm.protocol.lock import Amendment, Lock
from twoarm.registration.amend import amendment_of
from twoarm.registration.document import registration
from twoarm.registration.timestamp import read_timestamp
from twoarm.registration.witnesses import read_witnesses
from twoarm.report.numbers.arms import Analysis
from twoarm.report.numbers.trials import ADDED_COLUMNS
from twoarm.report.pages.render import Report
from twoarm.report.pages.task_index import PAGES_FOLDER
from twoarm.report.write import MADE_WITH, MadeWith, build_report, public_report
from twoarm.study.objects import ObjectStore
from twoarm.study.study import SETTINGS_FILE, Study
from twoarm.trials.artifacts import Artifacts
from twoarm.trials.carry import Carry, parent_of
from twoarm.trials.events import AttemptBegan
from twoarm.trials.ledger import checked_ledger
from twoarm.trials.past_runs import PastRun
from twoarm.trials.schedule import required_trials

MANIFEST = "bundle.json"
_SUMMARY = "summary.json"
_TEXT_FILES = {_SUMMARY, "trials.csv", "report.md"}  # no drawing library has a part in them
_PRIVATE_COLUMNS = ("layer_files_seen", "flagged_commands", "project")
_BUNDLES_SUCCESSOR_SINCE = 3  # the scoring rules of the first release to put an amending lock in the bundle


@dataclass(frozen=True)
class CheckResult:
    """A check that found nothing wrong. One that fails raises instead."""

    protocol: str
    name: str
    status: Literal["ok", "note", "not_checked"]  # a note is true, and bears on how far to trust the result
    detail: str
    precedes_first_trial: bool | None = None  # for a timestamp, once there is a trial


class Manifest(Record):
    """bundle.json, which marks a folder as a public bundle."""

    format: Literal[1] = 1
    protocol: str
    protocol_sha256: str
    amended_by: str | None
    software: Mapping[str, str]


def verify(
    root: Path, name: str, trust_root: Path | None = None, posted_hash: str | None = None
) -> Iterator[CheckResult]:
    """Checks the lock, the records and the report in turn, and raises at the first thing that is wrong."""
    if posted_hash is not None and not re.fullmatch(r"[0-9a-f]{64}", posted_hash := posted_hash.strip().lower()):
        raise BadInput("--sha256 takes the whole hash, which has 64 digits and letters.")
    is_bundle = (root / MANIFEST).is_file() and not (root / SETTINGS_FILE).exists()
    manifest = Manifest.load(root / MANIFEST) if is_bundle else None
    paths = _bundled(root, name, manifest) if manifest else ProtocolFiles(Study(root), name)
    lock, lock_sha256 = _checked_lock(paths)
    if posted_hash and posted_hash != lock_sha256:
        raise Refused(f"{paths.lock} has the hash {lock_sha256}, which is not the one given.")
    advice = "It is the one given." if posted_hash else "Compare it with the one that was posted."
    yield CheckResult(paths.name, "lock", "ok", f"SHA-256: {lock_sha256}. {advice}")
    past = PastRun(paths, lock, lock_sha256, checked_ledger(paths, lock, lock_sha256))
    if trust_root and not any(each.paths.timestamp.exists() for each in lineage(past)):
        raise Refused(f"A trust root was given, but there is no timestamp to check: {paths.timestamp} is missing.")
    yield from check_records(past, trust_root)
    if successor := paths.amended_by(lock_sha256):
        yield CheckResult(paths.name, "amended", "note", f"`{successor}` has taken its place.")
    if isinstance(paths, ProtocolFiles):
        yield from _check_study(past, paths, successor)
    elif manifest:
        yield from _check_bundle(past, manifest, successor)


def _bundled(root: Path, name: str, manifest: Manifest) -> PublicFiles:
    paths = PublicFiles(root, name)
    if paths.name != manifest.protocol:
        raise BadInput(f"This bundle is of the protocol `{manifest.protocol}`, not `{paths.name}`.")
    if paths.lock.is_file() and sha256(paths.lock.read_bytes()) != manifest.protocol_sha256:
        raise Refused(f"{paths.lock} has changed since it was bundled with the hash {manifest.protocol_sha256}.")
    return paths


def _checked_lock(paths: PublicFiles) -> tuple[Lock, str]:
    if isinstance(paths, ProtocolFiles):
        lock, pins = read_frozen(paths)
        return lock, pins.lock_sha256
    return paths.read_lock()


def lineage(past: PastRun) -> Iterator[PastRun]:
    """The protocol, then the one that it amends, and so on."""
    yield past
    if past.lock.amendment:
        yield from lineage(parent_of(past.paths, past.lock.amendment))


def check_records(past: PastRun, trust_root: Path | None) -> Iterator[CheckResult]:
    """Checks the registration, witnesses, ledger and artifacts of a protocol, and of each that it amends."""
    study = past.paths.study if isinstance(past.paths, ProtocolFiles) else None
    line = list(lineage(past))
    for each, parent in zip(line, [*line[1:], None], strict=True):
        yield _check_registration(each)
        yield from _check_witnesses(each, trust_root)
        yield _check_chain(each)
        if parent and each.lock.amendment:
            yield _check_amendment(each, each.lock.amendment, parent)
        yield _check_artifacts(each, study)
    yield from _check_pilots(past, study)


def _check_registration(past: PastRun) -> CheckResult:
    path, name = past.paths.registration, past.paths.name
    if not path.is_file() or path.read_bytes() != registration(name, past.lock, past.sha256):
        raise Refused(
            f"{path} is missing, or does not say what the lock says. "
            f"In a study, delete it, and `twoarm freeze {name}` writes it again."
        )
    return CheckResult(name, "registration", "ok", "It says what the lock says.")


def _check_witnesses(past: PastRun, trust_root: Path | None) -> Iterator[CheckResult]:
    paths = past.paths
    witnesses = read_witnesses(paths, past.sha256)
    stored = sha256(paths.timestamp.read_bytes()) if paths.timestamp.exists() else None
    if witnesses.timestamp_sha256 not in (None, stored):
        raise Refused(f"{paths.timestamp} is missing, or is not the timestamp that the authority gave. Restore it.")
    if stored:
        yield _check_timestamp(past, trust_root)
    else:
        yield CheckResult(paths.name, "timestamp", "not_checked", "There is none, so nothing here dates the lock.")
    places = [*witnesses.posted, *([f"the git tag {witnesses.tag}"] if witnesses.tag else [])]
    if places:
        yield CheckResult(
            paths.name, "posted", "not_checked", f"Look for the hash and its date at: {'; '.join(places)}"
        )


def _check_timestamp(past: PastRun, trust_root: Path | None) -> CheckResult:
    time = read_timestamp(past.paths.timestamp, past.sha256, trust_root)
    began = (line.at for line in past.ledger.lines if isinstance(line.event, AttemptBegan) and not line.carried)
    first = min(began, default=None)
    precedes = None if first is None else time <= first
    order = {
        True: "which precedes the first trial by the ledger's clock",
        False: "which is AFTER the first trial began, so it does not show that the lock came first",
        None: "and no trial has begun under this lock",
    }[precedes]
    when = f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC, {order}."
    if trust_root:
        detail = f"An authority that {trust_root.name} vouches for signed the hash at {when}"
        return CheckResult(past.paths.name, "timestamp", "note" if precedes is False else "ok", detail, precedes)
    detail = (
        f"No trust root was given, so its signature is not checked and anyone could have made it. It claims {when} "
        "--trust-root FILE checks it."
    )
    return CheckResult(past.paths.name, "timestamp", "not_checked", detail, precedes)


def _check_chain(past: PastRun) -> CheckResult:
    """Checks that the ledger ends in a whole line. Reading it has checked the chain."""
    ledger, name = past.ledger, past.paths.name
    if ledger.is_torn:
        raise Refused(
            f"{past.paths.ledger} ends in an unfinished line, number {len(ledger.lines) + 1}. "
            f"If a run was cut short, `twoarm run {name}` mends it. Otherwise restore it."
        )
    required = required_trials(past.lock, ledger)
    done = f"{len(required.trials) - len(required.pending)} of {len(required.trials)} trials are done"
    return CheckResult(name, "chain", "ok", f"{counted(len(ledger.lines), 'record')}; {done}. Head: {ledger.head}")


def _check_amendment(past: PastRun, amendment: Amendment, parent: PastRun) -> CheckResult:
    paths = past.paths
    found = amendment_of(parent, past.lock, amendment.reason, amendment.rescores_all)
    # The changes are words, which a later release may put otherwise.
    if found.model_copy(update={"changes": amendment.changes}) != amendment:
        raise Refused(f"{paths.lock} misstates the results that `{parent.paths.name}` had when it was amended.")
    due = Carry(parent.lock, parent.ledger, past.lock, amendment.rescores_all).lines()
    carried = [(line.at, line.event) for line in past.ledger.lines if line.carried]
    if carried != [(line.at, line.event) for line in due]:
        raise Refused(
            f"{paths.ledger} does not carry over just what {parent.paths.ledger} recorded. "
            f"If the amendment was cut short, `twoarm run {paths.name}` finishes it."
        )
    detail = (
        f"It amends `{parent.paths.name}` after {counted(amendment.results, 'result')}: {amendment.carried} carried "
        f"over, {amendment.rescored} of those scored again, {amendment.set_aside} set aside. Reason: {amendment.reason}"
    )
    return CheckResult(paths.name, "amendment", "note", detail)


def _check_artifacts(past: PastRun, study: Study | None) -> CheckResult:
    if not study:
        return CheckResult(past.paths.name, "artifacts", "not_checked", "Patches and test logs are private.")
    count = 0
    for trial, state in past.ledger.trials.items():
        for record in filter(None, (*state.faults, state.agent, *state.scores, *state.checks)):
            artifacts = Artifacts(study, past.paths.results / trial.folder(record.attempt))
            for name in record.artifacts:
                artifacts.read(name, record.artifacts)
            count += len(record.artifacts)
    return CheckResult(past.paths.name, "artifacts", "ok", f"{counted(count, 'file')}, as the ledger recorded them.")


def _check_pilots(past: PastRun, study: Study | None) -> Iterator[CheckResult]:
    for pilot in past.lock.pilots:
        paths = PublicFiles(past.paths.root, pilot.protocol, pilot.number)
        if not paths.results.exists():
            yield CheckResult(past.paths.name, "pilot", "not_checked", f"The records of {paths.title} are not here.")
            continue
        if paths.read_lock()[1] != pilot.sha256:
            raise Refused(f"{paths.lock} is not the lock that `{past.paths.name}` discloses. Restore it.")
        tried = PastRun.at(paths)
        # Another protocol's pilot may have gone on since.
        if pilot.ledger_head not in {tried.ledger.head, *(line.previous for line in tried.ledger.lines)}:
            raise Refused(f"{paths.ledger} is not the ledger that `{past.paths.name}` discloses. Restore it.")
        _check_artifacts(tried, study)
        yield CheckResult(past.paths.name, "pilot", "ok", f"The records of {paths.title} are those that it discloses.")


def _check_study(past: PastRun, files: ProtocolFiles, successor: str | None) -> Iterator[CheckResult]:
    try:
        frozen = open_frozen(files)
        yield CheckResult(files.name, "inputs", "ok", "The protocol, runners, layers and tasks are those of the lock.")
    except Refused:
        if not successor:
            raise
        frozen = None
        yield CheckResult(files.name, "inputs", "not_checked", "The study's files have moved on with the amendment.")
    if (objects := ObjectStore(files.study)).stored_for(past.sha256):
        objects.check()
        yield CheckResult(files.name, "trees", "ok", "The study holds the trees that its trials need.")
    if not any(files.analysis.glob("[!.]*")):
        yield CheckResult(
            files.name, "report", "not_checked", f"There is none. `twoarm report {files.name}` writes it."
        )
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


def _check_bundle(past: PastRun, manifest: Manifest, successor: str | None) -> Iterator[CheckResult]:
    name, named = past.paths.name, manifest.amended_by
    if named != successor:
        if successor or past.lock.rules["scoring"] >= _BUNDLES_SUCCESSOR_SINCE:
            raise _no_such_amendment(past.paths.root / MANIFEST, named)
        yield CheckResult(
            name, "amended", "not_checked", f"`{named}` is said to have taken its place. Its lock is not here."
        )
    report = public_report(name, past.lock, past.sha256, past.ledger, named)
    yield from check_report(past, report, _may_differ(report.files, manifest.software))


def _no_such_amendment(path: Path, named: str | None) -> Refused:
    return Refused(f"{path} gives `amended_by` as {named or 'null'}, which the locks here do not show. Restore them.")


def _may_differ(files: Mapping[str, bytes], written_by: Mapping[str, str]) -> set[str]:
    """The files whose bytes may differ, since other software wrote them."""
    if written_by.get("twoarm") != software()["twoarm"]:
        return set(files)
    return set() if written_by == software() else files.keys() - _TEXT_FILES


class _Difference(NamedTuple):
    text: str
    breaks_format: bool  # which no other analysis rules can explain


def check_report(
    past: PastRun, report: Report, may_differ: Collection[str], unknown_columns: Collection[str] = ()
) -> Iterator[CheckResult]:
    """Compares the stored report with `report`. A file in `may_differ` may be drawn otherwise, with the same values."""
    folder, name = past.paths.analysis, past.paths.name
    remedy = f"If the run has gone on since, or the file was edited, `twoarm report {name}` writes a study's again."
    stored = {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}
    differing = [file for file in report.files if stored.get(file) != report.files[file]]
    found, scoring_rules = [], past.lock.rules["scoring"]
    for file in differing:
        if file not in stored:
            found.append(_Difference(f"{folder / file} is missing.", breaks_format=True))
        elif file == _SUMMARY:
            found += _summary_differences(folder / file, stored[file], report.summary, scoring_rules)
        elif file.endswith(".csv"):
            found += _table_differences(folder / file, stored[file], report.files[file], unknown_columns, scoring_rules)
    is_same_rules = past.lock.rules["analysis"] == current_rules()["analysis"]
    for each in found:
        if is_same_rules or each.breaks_format:
            raise Refused(f"{each.text} {remedy}")
    if found:
        raise Unfinished(
            f"The lock and the records hold, but this twoarm has other analysis rules, and by those {found[0].text} "
            "To check the numbers, use the release that the ledger names."
        )
    for file in differing:
        if file not in may_differ:
            raise Refused(f"{folder / file} is not what the lock and the ledger give. {remedy}")
    same = {file for file in report.files if file not in differing or file == _SUMMARY or file.endswith(".csv")}
    pages = {f"{PAGES_FOLDER}/{path.name}": path for path in (folder / PAGES_FOLDER).glob("*") if path.is_file()}
    other_pages = {page for page, path in pages.items() if sha256(path.read_bytes()) != report.task_pages.get(page)}
    wrong = [page for page in report.task_pages if page in other_pages or page not in pages]
    if wrong and "report.html" not in may_differ:  # the same software draws both
        problem = "is not what the study's records give" if wrong[0] in pages else "is missing"
        raise Refused(f"{folder / wrong[0]} {problem}. {remedy}")
    if right := len(pages) - len(other_pages):
        same.add(f"{PAGES_FOLDER}/ ({counted(right, 'page')})")
    yield CheckResult(name, "report", "ok", f"Computed again, and the same: {', '.join(sorted(same))}.")
    unchecked = sorted(stored.keys() - same - {MADE_WITH})
    if other_pages:
        unchecked.append(f"{PAGES_FOLDER}/ ({counted(len(other_pages), 'file')}, starting with {min(other_pages)})")
    if unchecked:
        verdict = " ".join(each.sentence for each in report.content.verdicts)
        detail = f"Do not rely on {', '.join(unchecked)}, which this twoarm does not write so. Its verdict: {verdict}"
        yield CheckResult(name, "pages", "not_checked", detail)


def _summary_differences(path: Path, content: bytes, summary: Analysis, scoring_rules: int) -> list[_Difference]:
    try:
        stored = parse_json(content)
    except ValueError as error:
        return [_Difference(f"{path} cannot be read as JSON ({error}).", breaks_format=True)]
    # It is in the form of this release, or of one that can have run the lock. The nearest says best what is wrong.
    now = current_rules()["scoring"]
    forms = (_as_written(summary, rules) for rules in range(max(1, min(scoring_rules, now)), now + 1))
    nearest = min((list(_differences("", stored, form)) for form in forms), key=len)
    return [each._replace(text=f"{path} {each.text}.") for each in nearest]


def _as_written(summary: Analysis, scoring_rules: int) -> Any:
    """The summary's JSON, as the release with these scoring rules wrote it."""

    def prune(value: object, written: Any) -> None:
        if isinstance(value, BaseModel):
            for name, field in type(value).model_fields.items():
                if any(isinstance(mark, Added) and mark.scoring_rules > scoring_rules for mark in field.metadata):
                    written.pop(name, None)
            value = dict(value)
        for key in _children(written):
            prune(value[key] if isinstance(value, Mapping | list | tuple) else getattr(value, key), written[key])

    prune(summary, written := summary.model_dump(mode="json"))
    return written


def _children(value: Any) -> Mapping[Any, Any]:
    return dict(enumerate(value)) if isinstance(value, list) else value if isinstance(value, dict) else {}


def _differences(key: str, stored: Any, expected: Any) -> Iterator[_Difference]:
    is_same_type = type(stored) is type(expected)
    if is_same_type and isinstance(expected, list | dict):
        stored, expected = _children(stored), _children(expected)
        for name in {**expected, **stored}:
            inner = f"{key}.{name}".lstrip(".")
            if name not in stored:
                yield _Difference(f"lacks `{inner}`", breaks_format=True)
            elif name not in expected:
                yield _Difference(f"has `{inner}`, which the lock and the ledger do not give", breaks_format=False)
            else:
                yield from _differences(inner, stored[name], expected[name])
    elif not is_same_type or not (math.isclose(stored, expected) if type(stored) is float else stored == expected):
        text = f"gives `{key or '.'}` as {_shown(stored)}, and the lock and the ledger give {_shown(expected)}"
        yield _Difference(text, breaks_format=not is_same_type and None not in (stored, expected))


def _shown(value: object) -> str:
    words: dict[type, str] = {list: "a list", dict: "an object"}
    return words.get(type(value)) or json.dumps(value)[:80]


def _table_differences(
    path: Path, stored: bytes, expected: bytes, unknown: Collection[str], scoring_rules: int
) -> list[_Difference]:
    def rows(content: bytes, without: Collection[str] = ()) -> list[list[str]]:
        with suppress(csv.Error, ValueError):
            header, *body = csv.reader(io.StringIO(content.decode(), newline=""))
            cells = (
                [c for name, c in zip(header, row, strict=True) if name not in {*unknown, *without}] for row in body
            )
            return [[name for name in header if name not in without], *cells]
        return []

    given = rows(stored)
    later = {name for name, added in ADDED_COLUMNS.items() if added.scoring_rules > scoring_rules}
    due = rows(expected, without=later.difference(*given[:1]))
    if given and given == due:
        return []
    is_other_shape = not given or (given[0], len(given)) != (due[0], len(due))
    return [_Difference(f"{path} is not the table that the lock and the ledger give.", breaks_format=is_other_shape)]
