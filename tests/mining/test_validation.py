"""Mining and validation, on one generated history with a commit for each thing that real histories do."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from helpers import PYPROJECT, StudyFolder, calc_repo
from twoarm.mining.reasons import REASONS
from twoarm.toolchains.reports import read_report


def value_test(name, more=""):
    return f"import os, pytest\nfrom calc.{name} import value\ndef test_value():\n    assert value() == 2\n{more}\n"


@pytest.fixture(scope="module")
def history(usable, tmp_path_factory):
    usable("auto")
    root = tmp_path_factory.mktemp("history")
    repo = calc_repo(root / "repo", {"pyproject.toml": PYPROJECT + '[tool.pytest.ini_options]\naddopts = "-x"\n'})
    fixes = {}

    def add(name, tests=None, more="", **options):
        fixes[name] = repo.bug_and_fix(name, tests or value_test(name, more), **options)

    add(
        "mixed",
        more="""
@pytest.mark.parametrize("text", ["a b", "a c"])
def test_ids(text):
    print("PASSED tests/test_mixed.py::test_invented")
    assert text == "a b" or value() == 2
def test_unstable():
    assert os.environ["PYTHONHASHSEED"] != "2"
@pytest.mark.parametrize("token", [os.urandom(4).hex()])
def test_random_id(token):
    pass
@pytest.mark.xfail
def test_expected_to_fail():
    assert value() == 2
def test_broken():
    assert False
""",
    )
    add(
        "unstable",
        value_test("unstable", "    assert os.environ['PYTHONHASHSEED'] != '2'"),
    )
    add("no_flip", "def test_it():\n    pass\n")
    add("always_fails", "def test_it():\n    assert False\n")
    add("no_dependency", "import absent_package\ndef test_it():\n    pass\n")
    add("skipped", "import pytest\ndef test_old():\n    pass\n@pytest.mark.skip\ndef test_new():\n    pass\n")
    add("new_name", "from calc.new_name import helper\ndef test_it():\n    assert helper\n", after="helper = 1\n")
    add(
        "new_message",
        "from calc.new_message import value\ndef test_it():\n    assert value() == 'there is no value yet'\n",
        after="def value():\n    return 'there is no value yet'\n",
    )
    add("import_crash", before="raise RuntimeError\n", after="def value():\n    return 2\n")
    add(
        "crash",
        before="import os\ndef value():\n    os.abort()\n",
        after="def value():\n    return 2\n",
        more="def test_after():\n    pass",
    )
    add(
        "subtests",
        """
        import unittest
        from calc.subtests import value
        class Case(unittest.TestCase):
            def test_it(self):
                for number in (2, value(), 2):
                    with self.subTest(number):
                        self.assertEqual(number, 2)
        """,
    )
    reader = (
        "from calc.data import value\ndef test_cases():\n    assert value() == int(open('tests/cases.txt').read())\n"
    )
    repo.commit(
        "Add data",
        {"src/calc/data.py": "def value():\n    return 1\n", "tests/test_data.py": reader, "tests/cases.txt": "1"},
    )
    fixes["fixture"] = repo.commit(
        "Fix data", {"src/calc/data.py": "def value():\n    return 2\n", "tests/cases.txt": "2"}
    )
    outside = (
        "from calc.outside import value\ndef test_it():\n    assert value() == int(open('samples/two.txt').read())\n"
    )
    add("outside", outside, extra={"samples/two.txt": "2"})
    add(
        "outside_only",
        outside.replace("outside", "outside_only").replace("two", "one"),
        after="def value():\n    return 1  # same\n",
        extra={"samples/one.txt": "1"},
    )
    add("deletes_tests", extra={"tests/test_always_fails.py": None})
    repo.git("checkout", "-q", "-b", "topic")
    repo.bug_and_fix("moved_target")
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "topic~")
    repo.commit("docs: meanwhile", {"README.md": "Meanwhile"})
    fixes["moved_target"] = repo.merge("topic", "Fix the value of moved_target (#5)")
    test = {"tests/test_no_flip.py": "def test_other():\n    pass\n"}
    fixes["feature"] = repo.commit("Add a feature", {"src/calc/a.py": "", **test})
    fixes["untested"] = repo.commit("Fix the latest", {"src/calc/latest.py": ""})
    fixes["documents"] = repo.commit("Fix a typo", {"README.md": "x", "AGENTS.md": "x", "tests/test_x.py": ""})
    fixes["wordless"] = repo.commit("Fix #4", {"src/calc/b.py": "", "tests/test_y.py": ""})
    fixes["huge"] = repo.commit("Fix all values", {"src/calc/c.py": "x = 1\n" * 1001, "tests/test_z.py": ""})
    study = StudyFolder.of(repo, root / "study", validation={})
    tasks = study.mined()
    return SimpleNamespace(study=study, all=tasks, **{name: tasks[commit] for name, commit in fixes.items()})


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("mixed", "accepted", None),
        ("import_crash", "accepted", None),
        ("crash", "accepted", None),
        ("subtests", "accepted", None),
        ("fixture", "accepted", None),
        ("outside", "accepted", None),
        ("new_message", "accepted", None),  # its failure shows the message
        ("outside_only", "rejected", "no_test_flips"),
        ("deletes_tests", "accepted", None),
        ("moved_target", "accepted", None),
        ("unstable", "rejected", "unstable_tests"),
        ("no_flip", "rejected", "no_test_flips"),
        ("always_fails", "rejected", "fails_with_fix"),
        ("new_name", "rejected", "needs_new_name"),
        ("no_dependency", "error", "tests_cannot_run"),
        ("skipped", "error", "tests_cannot_run"),
        ("feature", "rejected", "not_a_fix"),
        ("untested", "rejected", "no_test_change"),
        ("documents", "rejected", "no_source_change"),
        ("wordless", "rejected", "empty_statement"),
        ("huge", "rejected", "too_large"),
    ],
)
def test_outcome(history, name, status, reason):
    task = getattr(history, name)
    assert (task["status"], task["reason"]) == (status, reason), task["detail"]


def test_every_dropped_candidate_has_a_known_reason(history):
    assert all(task["reason"] in REASONS for task in history.all.values() if task["status"] != "accepted")


def test_only_tests_that_behave_alike_in_every_pass_are_required(history):
    def names(tests):
        return [test.partition("::")[2] for test in tests]

    task = history.mixed
    assert names(task["fail_to_pass"]) == ["test_ids[a c]", "test_value"]
    assert names(task["pass_to_pass"]) == ["test_ids[a b]"]
    left_out = {
        name.partition("[")[0]: why
        for name, why in zip(names(task["left_out"]), task["left_out"].values(), strict=True)
    }
    assert left_out == {
        "test_unstable": "unstable",
        "test_random_id": "unstable",
        "test_expected_to_fail": "skipped_with_fix",
        "test_broken": "fails_with_fix",
    }


def test_tests_after_a_crash_on_the_base_do_not_seem_to_flip(history):
    assert history.crash["fail_to_pass"] == ["tests/test_crash.py::test_value"]
    assert history.crash["pass_to_pass"] == ["tests/test_crash.py::test_after"]


def test_the_funnel_ends_in_the_accepted_tasks_and_names_remedies(history):
    result = history.study.run("mine", "--json")
    summary = json.loads(result.stdout)
    left = [stage["left"] for stage in summary["funnel"]]
    assert (left[0], left[-1], left) == (len(history.all), summary["accepted"], sorted(left, reverse=True))
    assert sum(loss["count"] for loss in summary["losses"]) == left[0] - left[-1]
    assert "mining.max_lines" in next(loss["remedy"] for loss in summary["losses"] if loss["reason"] == "too_large")
    assert "mining.fixes_only" in history.study.run("tasks").stdout
    assert "No issue tracker is known" in result.stderr
    assert "Screening" not in result.stderr  # since nothing is new


def test_a_new_name_can_be_overruled_but_tests_that_do_not_flip_cannot(history, tmp_path):
    study = history.study.copy(tmp_path / "study")
    refused = study.run("tasks", "accept", history.no_flip["id"], "--reason", "I like it", status=1)
    assert "cannot be overruled" in refused.stderr
    study.configure(validation={"passes": 1})
    task = study.json("tasks", "accept", history.new_name["id"], "--reason", "The name is obvious")
    assert (task["status"], task["evidence"]["overruled"]) == ("accepted", "needs_new_name")


def test_one_task_is_shown_with_its_log(history):
    shown = history.study.run("tasks", history.no_dependency["commit"][:8]).stdout
    assert "absent_package" in shown
    assert "Tests with the fix, pass 1" in shown


def test_mining_again_validates_nothing_again(history):
    before = {path: path.stat().st_mtime_ns for path in history.study.path.glob("tasks/*/task.json")}
    assert history.study.mined() == history.all
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_a_hang_on_the_base_makes_a_task_that_an_empty_change_fails(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo", {"AGENTS.md": "x"})
    slow = "import time\ndef value():\n    time.sleep(60)\n    return 2\n"
    fix = repo.bug_and_fix(
        "slow", value_test("slow", "def test_after():\n    pass"), slow, "def value():\n    return 2\n"
    )
    study = StudyFolder.of(repo, tmp_path / "study", validation={"passes": 1, "test_seconds": 4})
    task = study.mined()[fix]
    assert (len(task["fail_to_pass"]), len(task["pass_to_pass"]), task["flags"][0]) == (1, 1, "hangs_on_base")
    study.runner("agent", "true")
    study.protocol()
    assert {(row["resolved"], row["reason"]) for row in study.finish()} == {("0", "tests_time_limit")}


def test_the_limit_takes_the_newest_and_mining_continues_from_there(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    fixes = [repo.bug_and_fix(name) for name in ("a", "b", "c")]
    study = StudyFolder.of(repo, tmp_path / "study")

    def accepted(limit):
        return [c for c, task in study.mined("--limit", limit, "--jobs", 3).items() if task["status"] == "accepted"]

    assert accepted(1) == [fixes[2]]
    assert accepted(2) == [fixes[2], fixes[1]]


def test_a_backport_that_differs_a_little_is_not_a_second_task(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    notes = "".join(f"# Note {number}\n" for number in range(8))
    original = repo.bug_and_fix("a", after=f"{notes}def value():\n    return 2\n")
    repo.git("checkout", "-q", "-b", "stable", "HEAD~")
    repo.git("cherry-pick", "-x", original)
    with (repo.path / "src/calc/a.py").open("a") as source:
        source.write("# Backported\n")
    repo.git("commit", "-qa", "--amend", "--no-edit")
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "-s", "ours", "-m", "Merge branch 'stable'", "stable")
    reasons = [task["reason"] for task in StudyFolder.of(repo, tmp_path / "study").mined().values()]
    assert reasons[:3] == ["branch_merge", None, "duplicate"]


def test_a_worktree_of_a_shallow_clone_and_the_users_git_settings_change_no_task(origin, tmp_path):
    subprocess.run(["git", "clone", "-q", "--depth=2", origin.repo.path.as_uri(), tmp_path / "clone"], check=True)
    (tmp_path / "gitconfig").write_text(
        "[core]\nautocrlf = true\n[diff]\nnoprefix = true\nexternal = false\n[log]\nshowSignature = true\n"
        "[color]\nui = always\n[i18n]\nlogOutputEncoding = UTF-16\n"
    )
    subprocess.run(
        ["git", "-C", tmp_path / "clone", "worktree", "add", "-q", "--detach", tmp_path / "work tree"], check=True
    )
    study = StudyFolder.of(SimpleNamespace(path=tmp_path / "work tree"), tmp_path / "study")
    study.run("mine", variables={"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"), "GIT_DIR": "/nowhere"})
    newest, oldest = study.json("tasks")
    assert {**newest, "id": "", "project": ""} == {**origin.new, "id": "", "project": ""}
    assert oldest["reason"] == "no_parent"


def test_of_two_results_for_one_test_the_worse_stands_in_any_order():
    def events(*outcomes):
        phases = [("start", "passed"), ("call", None), ("finish", "passed")]
        rows = [
            {"test": "t", "phase": phase, "outcome": fixed or each, "message": ""}
            for each in outcomes
            for phase, fixed in phases
        ]
        return "\n".join(map(json.dumps, rows)).encode()

    for outcomes in (("passed", "failed"), ("failed", "passed")):
        assert read_report("pytest", [events(*outcomes)], 0, "canary").outcomes == {"t": "failed"}
    assert not read_report("pytest", [events("passed")], 0, "canary").satisfies(["t"])  # no canary ran
