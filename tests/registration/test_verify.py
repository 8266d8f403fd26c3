"""The registration, its witnesses, `verify` and the public bundle."""

import json
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Annotated

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from helpers import Repo, StudyFolder, write
from studies import PLACE, TRUST_ROOT, finished_study, stored_study
from timestamp_authority import Authority
from twoarm import stats
from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.core.storage import Added, sha256
from twoarm.protocol.files import ProtocolFiles, PublicFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.registration.timestamp import read_timestamp
from twoarm.registration.verify import _as_written, check_report, verify
from twoarm.registration.witnesses import WitnessRequest, add_witnesses
from twoarm.report.numbers.summary import Summary
from twoarm.report.write import build_report, public_report
from twoarm.study.study import Study
from twoarm.trials.ledger import Ledger, open_ledger
from twoarm.trials.past_runs import PastRun


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    with Authority(tmp_path_factory.mktemp("authority") / "files") as authority:
        yield authority


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """A finished study with a timestamp, its report and its bundle. Put back whatever you change."""
    folder = tmp_path_factory.mktemp("verified")
    study = stored_study("finished", folder / "study")
    study.sha256 = sha256((study.path / "protocols/p.lock.json").read_bytes())
    study.run("report", "p")
    study.run("export", "p", "--public", "--out", folder / "bundle")
    study.bundle = StudyFolder(folder / "bundle")
    frozen = open_frozen(ProtocolFiles(Study(study.path), "p"))
    study.reports = [build_report(frozen), public_report("p", frozen.lock, frozen.sha256, open_ledger(frozen))]
    return study


@pytest.fixture(scope="module")
def check(done):
    """Verifies in this process. Drawing is slow, so the reports are those that the untouched records gave."""

    def findings(study, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("twoarm.registration.verify.build_report", lambda *_: done.reports[0])
            patch.setattr("twoarm.registration.verify.public_report", lambda *_: done.reports[1])
            return {finding.name: finding for finding in verify(study.path, "p", **options)}

    return findings


@contextmanager
def replaced(path, content):
    original = path.read_bytes()
    try:
        path.unlink() if content is None else path.write_bytes(content)
        yield
    finally:
        path.write_bytes(original)


def test_the_registration_states_the_design_and_keeps_text_as_text(done):
    text = (done.path / "protocols/p.registration.md").read_text()
    for part in (done.sha256, r"\<b\>It\</b\> \# \[helps\](x)", "cannot answer its hypothesis", "SCRIPTED"):
        assert part in text


def test_a_stranger_verifies_the_bundle_with_no_git_and_no_sandbox(done):
    options = ("--trust-root", TRUST_ROOT, "--sha256", done.sha256.upper())
    result = done.bundle.json("verify", "p", *options, variables={"PATH": "", "DOCKER_HOST": ""})
    checks = {check["name"]: check for check in result["checks"]}
    assert {name: check["status"] for name, check in checks.items()} == {
        **dict.fromkeys(["lock", "registration", "timestamp", "chain", "report"], "ok"),
        **dict.fromkeys(["posted", "artifacts"], "not_checked"),
    }
    assert checks["timestamp"]["precedes_first_trial"] is True
    assert PLACE in checks["posted"]["detail"]
    summaries = [(each.path / "analysis/p/summary.json").read_bytes() for each in (done, done.bundle)]
    assert summaries[0] == summaries[1]


def test_the_bundle_holds_no_private_text(done):
    def markers_in(folder):
        content = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        return [marker for marker in markers if marker.encode() in content]

    markers = [f"SECRET-{what}" for what in ("PATCH", "MESSAGE", "LAYER", "PROMPT", "folder")]
    newer = done.json("tasks", done.trials()[0]["task"])
    markers += ["SECRET", "test_hidden", "src/calc", newer["commit"][:10], newer["base"][:10]]
    markers += [(done.path / "study.salt").read_text().strip()]
    assert markers_in(done.path) == markers
    markers += [str(done.path), "127.0.0.1"]
    assert markers_in(done.bundle.path) == []


def test_a_tasks_page_is_checked_and_may_not_be_missing(done, check):
    assert "tasks/ (1 page)" in check(done)["report"].detail
    (page,) = done.path.glob("analysis/p/tasks/*")
    with replaced(page, None), pytest.raises(Refused, match=f"{page.name} is missing"):
        check(done)


def test_export_writes_into_no_folder_that_holds_anything_else(done):
    assert "neither empty nor a bundle" in done.run("export", "p", "--public", "--out", done.path, status=2).stderr


PUBLIC = ["protocols/p.lock.json", "protocols/p.registration.md", "protocols/p.tsr", "protocols/p.witnesses.json"]
PUBLIC += ["results/p/ledger.jsonl", "analysis/p/summary.json", "analysis/p/trials.csv", "analysis/p/report.html"]
PRIVATE = [f"results/p/*/with-repeat0-attempt0/{name}" for name in ("patch.diff", "ending.json", "tests.report")]
PRIVATE += ["analysis/p/tasks/*.html"]


@pytest.mark.parametrize(
    ("is_bundle", "pattern"), [(False, name) for name in PUBLIC + PRIVATE] + [(True, name) for name in PUBLIC]
)
@settings(max_examples=5)
@given(place=st.integers(0, 10**6), byte=st.none() | st.integers(0, 255))
@example(place=-1, byte=None)  # the final newline
@example(place=-1, byte=ord(" "))
@example(place=-90, byte=ord("0"))  # within the last record
def test_changing_or_dropping_any_one_byte_fails(done, check, is_bundle, pattern, place, byte):
    study = done.bundle if is_bundle else done
    (path,) = study.path.glob(pattern)
    content = bytearray(path.read_bytes())
    place %= len(content)
    content[place : place + 1] = [] if byte is None else [byte ^ (byte == content[place])]
    with replaced(path, content), pytest.raises(Refused, match=path.name):
        check(study)


def test_no_byte_of_the_last_record_can_change_even_before_there_is_a_report(done, tmp_path):
    first = (done.path / "results/p/ledger.jsonl").read_bytes().splitlines(keepends=True)[0]
    for place in range(len(first) - 1):
        (tmp_path / "ledger").write_bytes(first[:place] + bytes([first[place] ^ 1]) + first[place + 1 :])
        with pytest.raises(Refused, match="line 1"):
            Ledger(tmp_path / "ledger", done.sha256)


def test_the_command_names_the_first_wrong_number_and_exits_with_1(done):
    path = done.path / "analysis/p/summary.json"
    summary = json.loads(path.read_text())
    summary["arms"]["without"]["resolved"] = 1
    with replaced(path, json.dumps(summary).encode()):
        result = done.json("verify", "p", status=1)
    assert "gives `arms.without.resolved` as 1, and the lock and the ledger give 0" in result["error"]
    assert (result["ok"], result["checks"][-1]["name"]) == (False, "trees")


def test_a_timestamp_proves_nothing_without_its_own_trust_root(done, check, authority, tmp_path):
    findings = check(done)
    assert (findings["artifacts"].status, findings["timestamp"].status) == ("ok", "not_checked")
    assert "No trust root was given" in findings["timestamp"].detail
    with pytest.raises(Refused, match="is not signed by an authority"):
        check(done, trust_root=Authority(tmp_path / "other").root)
    with pytest.raises(BadInput, match="PEM"):
        check(done, trust_root=done.path / "study.yaml")
    with pytest.raises(Refused, match="not the one given"):
        check(done, posted_hash="0" * 64)
    lock, stamp = (done.path / f"protocols/p.{end}" for end in ("lock.json", "tsr"))
    then = int(read_timestamp(stamp, done.sha256).timestamp())
    assert b"OK" in authority.openssl(f"ts -verify -data {lock} -in {stamp} -CAfile {TRUST_ROOT} -attime {then}")


def test_a_timestamps_certificates_may_come_in_any_order(authority, tmp_path):
    def certificate(name):
        return authority.openssl(f"x509 -in {name}.pem -outform der")

    (authority.folder / "lock").write_bytes(b"A lock")
    authority.openssl("ts -query -data lock -sha256 -cert -out asked")
    reply = authority.openssl("ts -reply -config config -queryfile asked -chain root.pem")
    one, other = sorted(map(certificate, ("root", "signer")), key=reply.index)
    replies = {reply, reply.replace(one + other, other + one)}
    assert len(replies) == 2
    for each in replies:
        (tmp_path / "tsr").write_bytes(each)
        assert read_timestamp(tmp_path / "tsr", sha256(b"A lock"), authority.root)


@pytest.fixture(scope="module")
def run_here(mined, authority, tmp_path_factory):
    """A study like `done`, for `freeze` and `amend`, which need the sandbox that it was frozen with."""
    study = finished_study(mined("auto"), tmp_path_factory.mktemp("run") / "study", authority)
    study.run("report", "p")
    return study


def test_witnesses_can_be_added_later_and_a_late_timestamp_is_called_late(run_here, authority, tmp_path):
    def check(study, **options):
        return {finding.name: finding for finding in verify(study.path, "p", **options)}

    repo, sha256 = Repo(tmp_path / "holder"), run_here.json("freeze", "p")["sha256"]
    study = run_here.copy(repo.path / "study")
    study.configure(repository="gone")
    paths = PublicFiles(study.path, "p")
    paths.timestamp.unlink()
    paths.witnesses.unlink()
    with pytest.raises(Refused, match="no timestamp to check"):
        check(study, trust_root=authority.root)
    with pytest.raises(Refused, match="has a commit"):
        add_witnesses(paths, sha256, WitnessRequest(tag=True))
    for answer in (b"<html>", authority.sign(authority.queries[0])):  # the second is a replay
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Unfinished, match="gave no timestamp"):  # noqa: PT012
            patch.setattr(authority, "answer", lambda query, answer=answer: answer)
            add_witnesses(paths, sha256, WitnessRequest(authority.address))
    repo.git("commit", "-q", "--allow-empty", "-m", "Start")
    who = {"GIT_COMMITTER_NAME": "Test", "GIT_COMMITTER_EMAIL": "test@example.invalid", "HOME": str(tmp_path)}
    assert study.json("freeze", "p", "--timestamp", authority.address, "--tag", variables=who)["sha256"] == sha256
    assert sha256 in repo.git("cat-file", "tag", "twoarm/p")
    stamp = paths.timestamp.read_bytes()
    add_witnesses(paths, sha256, WitnessRequest(authority.address, tag=True, posted=["The team's wiki"]))
    assert paths.timestamp.read_bytes() == stamp
    late = check(study, trust_root=authority.root)["timestamp"]
    assert (late.status, late.precedes_first_trial) == ("note", False)


@pytest.fixture
def foreign(done, tmp_path):
    """A copy of the bundle that names another build of twoarm."""
    bundle = done.bundle.copy(tmp_path / "bundle")
    edit(bundle.path / "bundle.json", software={"twoarm": "0.0.1"})
    return bundle


def edit(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def test_a_bundle_from_other_software_still_has_its_numbers_checked(foreign, check, monkeypatch):
    write(foreign.path / "analysis/p", {"report.html": "Drawn otherwise", "further.md": "It helps!"})
    write(foreign.path / "analysis/p", {"tasks/t1.html": "It helps!"})
    assert (
        "rely on further.md, report.html, tasks/ (1 file, starting with tasks/t1.html)"
        in check(foreign)["pages"].detail
    )
    summary = foreign.path / "analysis/p/summary.json"
    edit(summary, tasks=2)
    with pytest.raises(Refused, match="`tasks` as 2"):
        check(foreign)
    monkeypatch.setattr(stats, "RULES_VERSION", stats.RULES_VERSION + 1)
    with pytest.raises(Unfinished, match="other analysis rules"):
        check(foreign)
    edit(summary, comparisons=[])
    with pytest.raises(Refused, match=r"lacks `comparisons\.0`"):
        check(foreign)


def places_in(value, place=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*place, key)
        yield from places_in(child, (*place, key))


def test_no_part_of_a_summary_can_go_or_change_its_type_whatever_build_is_named(done, foreign):
    past, path = PastRun.at(PublicFiles(foreign.path, "p")), foreign.path / "analysis/p/summary.json"
    whole, report = json.loads(path.read_text()), done.reports[1]
    for *way, key in places_in(whole):
        value = reduce(getitem, way, whole)[key]
        lookalike = {bool: int, int: bool, float: bool, str: list, list: str, dict: list}.get(type(value), bool)(value)
        for change in (lambda at: at.pop(key), lambda at: at.__setitem__(key, lookalike)):  # noqa: B023
            change(reduce(getitem, way, summary := deepcopy(whole)))
            path.write_text(json.dumps(summary))
            with pytest.raises(Refused, match=r"summary\.json"):
                list(check_report(past, report, report.files))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("analysis/p/summary.json", lambda text: text.replace("{", '{"tasks": 9,', 1), "`tasks` appears twice"),
        ("analysis/p/summary.json", lambda _: "[" * 200_000, "nested too deeply"),
        ("analysis/p/trials.csv", lambda text: text.replace(",without,0,0,", ",without,0,1,"), "not the table"),
        ("analysis/p/trials.csv", lambda text: text.rsplit("\n", 2)[0], "not the table"),
        ("analysis/p/trials.csv", lambda _: None, r"trials\.csv is missing"),
        ("analysis/p/report.md", lambda _: None, r"report\.md is missing"),
        ("analysis/p/figure.svg", lambda _: None, r"figure\.svg is missing"),
        ("bundle.json", lambda text: text.replace("null", '"p-v2"'), "`amended_by` as p-v2"),
    ],
)
def test_naming_another_build_switches_no_other_check_off(foreign, check, name, change, message):
    write(foreign.path, {name: change((foreign.path / name).read_text())})
    with pytest.raises(Refused, match=message):
        check(foreign)


def test_only_the_summary_of_an_older_lock_may_lack_a_key_that_came_later(done, foreign):
    past, report = PastRun.at(PublicFiles(foreign.path, "p")), done.reports[1]
    rules = past.lock.rules["scoring"]

    class Later(Summary):
        novelty: Annotated[int, Added(scoring_rules=rules)] = 0

    later = Later(**dict(report.summary))
    report = replace(report, summary=later, files={"summary.json": later.to_json()})
    with pytest.raises(Refused, match="lacks `novelty`"):
        list(check_report(past, report, report.files))
    older = past.lock.model_copy(update={"rules": {**past.lock.rules, "scoring": rules - 1}})
    written = _as_written(later, rules - 1)
    assert "novelty" not in written
    (past.paths.analysis / "summary.json").write_text(json.dumps(written))
    assert next(check_report(replace(past, lock=older), report, report.files)).status == "ok"


def test_a_report_says_that_its_protocol_was_amended_and_an_earlier_one_still_verifies(run_here, tmp_path):
    study = run_here.copy(tmp_path / "study")
    source = study.path / "protocols/p.yaml"
    source.write_text(f"{source.read_text()}margin: 0.1\n")
    study.run("amend", "p", "--reason", "To see")
    assert "`p-v2` has taken its place" in study.run("verify", "p").stdout
    study.run("report", "p")
    study.run("export", "p", "--public", "--out", tmp_path / "bundle")
    for folder in (study, StudyFolder(tmp_path / "bundle")):
        page = (folder.path / "analysis/p/report.md").read_text()
        assert ("p-v2" in page, "no amendment" in page) == (True, False)
        assert "`p-v2` has taken its place" in folder.run("verify", "p").stdout
    edit(tmp_path / "bundle/bundle.json", amended_by=None, software={})
    with pytest.raises(Refused, match="`amended_by` as null"):
        list(verify(tmp_path / "bundle", "p"))


def test_a_missing_evidence_file_is_a_warning_in_the_report(tmp_path):
    study = StudyFolder(Path(__file__).parents[1] / "data/study-1").copy(tmp_path / "study")
    min(study.path.glob("results/p-v2/*/with-*/evidence.json")).unlink()
    study.run("report", "p-v2")
    assert "/evidence.json. The numbers come from the ledger" in (study.path / "analysis/p-v2/report.md").read_text()
