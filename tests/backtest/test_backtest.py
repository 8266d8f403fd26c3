import json
import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from doc_examples import run_examples
from helpers import Link, Repo, StudyFolder, calc_repo, write
from twoarm.backtest.commits import CommitRange, replay_gate, summarize_history
from twoarm.backtest.gates import Scope, SilentRevert, read_incidents
from twoarm.backtest.results import rate_of
from twoarm.core.errors import BadInput
from twoarm.repository.git import open_repository
from twoarm.sample.repository import write_repository


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


def three(content, names="abc"):
    return {f"{name} é.py": content and f"{name}{content}" for name in names}


def replayed(path, revisions="HEAD", gate=None, incidents=None):
    with open_repository(path) as repository:
        span = CommitRange(repository, revisions, None)
        return summarize_history(span, replay_gate(span, gate or SilentRevert(repository)), incidents)


def flagged(result):
    return [each.subject for each in reversed(result.commits) if each.outcome == "fail"]


def test_only_an_undeclared_return_of_three_files_is_a_silent_revert(repo, tmp_path):
    repo.commit("Start", three("1") | {f"{name}/__init__.py": "" for name in "xyz"})
    repo.commit("Change", three("2"))
    repo.commit("Two files", three("1", "ab"))
    repo.commit("Change", three("3"))
    planted = repo.commit("Planted\n\nThis reverts nothing.\nReverts:", three("1"))
    repo.git("revert", "--no-edit", "HEAD")
    repo.commit("Declared\n\nReverts: the parser change", three("2"))
    for name in three("2"):
        (repo.path / name).chmod(0o755)
    repo.commit("Modes")
    repo.commit("Delete", three(None) | {f"{name}/__init__.py": None for name in "xyz"})
    repo.commit("Empty files", {f"{name}/__init__.py": "" for name in "xyz"})
    repo.commit("Restore", three("2"))
    assert flagged(replayed(repo.path)) == ["Planted", "Restore"]
    assert replayed(repo.path, f"{planted}~..{planted}").flagged == (planted,)

    repo.git("clone", "-q", "--depth=2", repo.path.as_uri(), str(tmp_path / "shallow"))
    shallow = replayed(tmp_path / "shallow")
    assert (shallow.checked, shallow.is_shallow, shallow.commits[-1].reason) == (1, True, "shallow_clone")


def test_a_merge_stands_for_its_branch_and_for_the_incidents_in_it(repo):
    start = repo.commit("Start", three("1"))
    harmless = repo.commit("Change", three("2"))
    inside = {}
    for name, message, content in [("stale", "Work", "1"), ("declared", "Undo\n\nReverts: stale", "2")]:
        repo.git("checkout", "-qb", name)
        inside[name] = repo.commit(message, three(content))
        repo.git("checkout", "-q", "main")
        repo.merge(name, f"Merge {name}")
    result = replayed(repo.path, f"{start}..", incidents=[inside["stale"], harmless, start])
    known = result.incidents
    assert (flagged(result), result.checked) == (["Merge stale"], 3)
    assert (known.caught.failed, known.missed, known.outside, known.others_flagged.passed) == (
        1,
        (harmless,),
        (start,),
        1,
    )


def test_scope_sees_both_sides_of_a_rename(repo):
    start = repo.commit("Start", {"src/a.py": "a" * 99, "lib/b.py": "b" * 99})
    repo.commit("Inside", {"src/c.py": "", "README.md": "", "app/[id]/page.tsx": "", "deep/a.txt": ""})
    repo.commit("Renamed in", {"lib/b.py": None, "src/b.py": "b" * 99})
    repo.commit("Renamed out", {"src/a.py": None, "lib/a.py": "a" * 99})
    repo.commit("Same name", {"lib/README.md": ""})
    repo.commit("Same prefix", {"src2/a.py": ""})
    repo.commit("Taken out", {"src/secret.py": ""})
    write(repo.path.parent, {"list": "\ufeff# Scope\r\n.\\src\\\r\n\r\n README.md \r\napp/[id]\r\n!src/secret.py"})
    result = replayed(repo.path, f"{start}..", Scope(["*.txt"], repo.path.parent / "list"))
    assert flagged(result) == ["Renamed in", "Renamed out", "Same name", "Same prefix", "Taken out"]


def test_an_entry_of_a_scope_that_matches_nothing_is_refused(repo):
    repo.commit("Start", {"src/a.py": "", "tests/b.py": "", "a,b.txt": "", "gone": ""})
    repo.commit("Change", {"src/a.py": "a", "gone": None})
    assert not replayed(repo.path, "HEAD~..", Scope(["/src", "tests/*.py", "a,b.txt", "gone"], None)).flagged
    for entry in [".", f"{repo.path}/src", "src/,tests/", "src tests", "*.py,*.md", "scr/", "gone/", "!a.py"]:
        with pytest.raises(BadInput, match=re.escape(f"`{entry}`")):
            replayed(repo.path, "HEAD~..", Scope(["src/", entry], None))


def test_incidents_are_read_as_people_list_them(repo, tmp_path):
    one, two = repo.commit("One"), repo.commit("Two")
    path = tmp_path / "incidents"
    with open_repository(repo.path) as repository:
        for text in [
            f"# Incidents\n{one[:8]} broke it\n\n{two.upper()}: again\n{one}",
            f'\ufeffCommit;Note\r\n"{one}";a\r\n;\r\n{two};b\r\n',
            f'id,note,SHA\n1234,"a, and\nb",{one}\n5678,,{two}',
            f"commit {one}\n- https://forge.invalid/a/b/commit/{two}#diff",
            f"main~1;\n`main`  # a name may have a comment\n{two},20240115",
        ]:
            path.write_text(text)
            assert read_incidents(path, repository) == [one, two]
        for text, message in [
            (f"{one}\nlast week", "line 2"),
            ("# none", "0 commits"),
            (f",{one}", "line 1"),
            (f"{one}\nmain broke after the release", "line 2: `main` is not"),
            ("main: broken", "`main` is not"),
            (f"{one[:4]} outage", "7 or more"),
            (one[:4], "7 or more"),
            (f"{one}, {two}", "several commits"),
        ]:
            path.write_text(text)
            with pytest.raises(BadInput, match=message):
                read_incidents(path, repository)


@given(st.integers(0, 12), st.integers(1, 12), st.integers(1, 4))
def test_intervals_are_exact_and_repeats_do_not_narrow_them(failed, passed, repeats):
    rate = rate_of([["fail"] * repeats] * failed + [["pass"] * repeats] * passed)
    assert rate.interval == pytest.approx(binomtest(failed, failed + passed).proportion_ci())


def test_a_task_counts_once_and_an_interval_holds_either_way():
    rate = rate_of([["fail"] * 9, ["pass"], ["fail", "pass", "could_not_run"], []])
    assert (rate.failed, rate.passed, rate.could_not_run, rate.units, rate.rate) == (10, 2, 1, 3, 0.5)
    low, high = (rate_of([["fail"], ["pass"], ["fail", "pass", fill]]).interval for fill in ("pass", "fail"))
    assert rate.interval == pytest.approx((low[0], high[1]))
    assert binomtest(1, 3).proportion_ci().low < rate.interval[0] < binomtest(2, 3).proportion_ci().low


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rev HEAD", "either `--gate"),
        ("--gate silent-revert", "either `--rev"),
        ("--gate scope --rev HEAD", "--allow"),
        ("--gate silent-revert --rev HEAD..HEAD", "no commits"),
        ("--rev HEAD -- true", "needs a study"),
    ],
)
def test_a_wrong_request_says_what_is_missing(repo, arguments, message):
    repo.commit("Start")
    assert message in StudyFolder(repo.path).run("backtest", *arguments.split(), status=2).stderr


def backtest(study, *arguments, status=0):
    return json.loads(study.run("backtest", "--json", *arguments, status=status).stdout)


def outcomes(changes):
    return [each["reason"] or each["outcome"] for each in changes]


def test_a_command_is_credited_only_with_what_a_commit_broke(kind, tmp_path):
    repo = calc_repo(tmp_path / "repo", {".gitattributes": "* text=auto eol=crlf\n", "odd": "a file"})
    added = repo.commit("Add the check", {"check.sh": "! grep -rq BAD src # ends in CRLF\n", "odd": None})
    broke = repo.commit("Break", {"src/a.py": "BAD", "odd/[x] y": b"\0\1", "link": Link("odd")})
    repo.commit("Still broken", {"src/b.py": ""})
    repo.commit("Remove the check", {"check.sh": None})
    study = StudyFolder.of(repo, tmp_path / "study", sandbox=kind)
    if kind == "docker":  # whose boxes are slow to start
        assert backtest(study, "--rev", broke, "--limit", 1, "--bare", "--", "sh", "check.sh")["flagged"] == [broke]
        return
    result = backtest(study, "--rev", "HEAD~4..", "--bare", "--", "[ -e check.sh ] || exit 127; sh check.sh")
    assert outcomes(result["commits"])[::-1] == ["pass", "fail", "fails_on_base", "command_missing"]
    assert (result["checked"], result["flagged"], len(result["errors"])) == (2, [broke], 2)
    as_checked_out = (
        r"""grep -q "$(printf '\r')" check.sh && [ -z "$(git status --porcelain)" ] && """
        """[ "$(git diff --name-only $TWOARM_BASE | xargs)" = "check.sh odd" ]"""
    )
    seen = backtest(study, "--rev", added, "--limit", 1, "--bare", "--", as_checked_out)
    assert outcomes(seen["commits"]) == ["pass"]
    hung = backtest(study, "--rev", "HEAD~..", "--bare", "--seconds", 1, "--", "sleep", 60, status=3)
    assert outcomes(hung["commits"]) == ["time_limit"]


def test_a_command_reads_the_diff_offline_and_a_missing_one_catches_nothing(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    large = [repo.commit("Large", {f"{name}1": "", f"{name}2": ""}) for name in "ab"]
    repo.commit("Small", {"c": ""})
    study = StudyFolder.of(repo, tmp_path / "study")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"bash -c 'echo >/dev/tcp/127.0.0.1/{listener.getsockname()[1]}' 2>&1 | grep -q refused"
        command = f"{connect} && [ $(git diff --name-only $TWOARM_BASE | wc -l) -lt 2 ]"
        result = backtest(study, "--rev", "HEAD", "--bare", "--", command)
    assert (result["flagged"], outcomes(result["commits"])[-1]) == (large[::-1], "no_base")
    missing = backtest(study, "--rev", "HEAD", "--limit", 1, "--bare", "--", "no-such-program", "-x", status=3)
    assert (missing["checked"], missing["flagged"], outcomes(missing["commits"])) == (0, [], ["command_missing"])


@pytest.fixture(scope="module")
def ran(mined, tmp_path_factory):
    """With the layer the agent fixes the bug. Without it, it leaves a failing test of its own and says "fixed"."""
    origin = mined("auto")
    study = origin.study.copy(tmp_path_factory.mktemp("backtest") / "study")
    wrong = "echo 'assert 0' >test_mine.py"
    study.runner(
        "agent", f"if [ -f AGENTS.md ]; then sed -i s/1/2/ src/calc/*er.py; else {wrong}; fi; echo STATUS: fixed"
    )
    study.protocol("ablation", tasks=[origin.new["id"]])
    study.run("freeze", "ablation")
    assert "2 trials pending" in study.run("backtest", "--trials", "ablation", "--", "true", status=3).stderr
    study.run("run", "ablation")
    return study


def test_the_example_on_saved_patches(ran):
    tested, scoped = run_examples("backtest.md", "On saved patches", ran.path)
    assert 'stopped 1 of 1 false "fixed", and blocked 0 of 1 right fixes and 0 of 1 reference fixes' in tested.stdout
    groups = json.loads(scoped.stdout)["groups"]
    assert {name: rate["rate"] for name, rate in groups.items()} == {
        "false_fixed": 1,
        "other_unresolved": None,
        "resolved": 0,
        "reference": 0,
    }
    assert groups["false_fixed"]["interval"] == pytest.approx([0.025, 1])
    slip = ran.run("backtest", "--trials", "ablation", "--gate", "scope", "--allow", "src/,tests/", status=2)
    assert "matches no path" in slip.stderr
    reverts = backtest(ran, "--trials", "ablation", "--gate", "silent-revert")
    assert outcomes(reverts["patches"]) == ["pass"] * 3


def test_a_command_sees_the_patch_and_never_the_hidden_tests(ran):
    hidden = "grep -rs test_hidden /workspace /opt/job /opt/project; git log --all -p | grep test_hidden"
    command = f"{hidden}; git diff --name-only; test -e AGENTS.md && git diff --quiet $TWOARM_BASE"
    reference, with_layer, without = backtest(ran, "--trials", "ablation", "--", command)["patches"]
    assert reference["detail"] == with_layer["detail"] == "src/calc/newer.py\n(exit status 1)"
    assert outcomes([reference, with_layer, without]) == ["fail", "fail", "fails_on_base"]


def test_the_example_of_a_command(ran):
    tested, guarded = run_examples("backtest.md", "Your own command", ran.path)
    assert "flagged 0 of 1 commit" in tested.stdout
    assert "flagged 1 of 3 commits" in guarded.stdout


def test_the_examples_on_history(tmp_path):
    write_repository(tmp_path)
    reverts, known, scoped = run_examples("backtest.md", "On history", tmp_path)
    assert "Tidy up" in reverts.stdout
    assert "flagged 1 of 18 commits" in reverts.stdout
    assert json.loads(known.stdout)["incidents"]["caught"]["rate"] == 1
    assert "outside the scope: README.md" in scoped.stdout
