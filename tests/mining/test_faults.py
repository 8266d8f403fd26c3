"""`mine` stops when a project's environment is broken, and only then. `init` says what it found."""

from datetime import UTC, datetime, timedelta

import pytest

from helpers import Repo, StudyFolder
from twoarm.core.error_text import error_excerpt, error_line
from twoarm.core.work import Progress
from twoarm.mining.faults import Streak, diagnose
from twoarm.mining.miner import mine
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.study.tasks import Task, TaskStore
from twoarm.toolchains.custom.toolchain import Custom
from twoarm.toolchains.registry import TOOLCHAINS

# The error comes long before the end of the output.
TEST = """
. "./$1" || { seq 40; exit 2; }
[ $value = 2 ] || failure='<failure/>'
echo "<testsuite><testcase name='value'>$failure</testcase></testsuite>" >$TWOARM_REPORTS/a.xml
"""
NEEDS_KEY = """[ "$SHOP_KEY" ] || { echo "KeyError: 'SHOP_KEY'"; return 1; }\n"""
WORKFLOW = """
on: push
jobs:
  test:
    services: {db: {image: "postgres:16", ports: ["5433:5432"]}, search: {image: elasticsearch}}
    steps:
      - run: sudo apt-get install libpq-dev
      - run: make test
        env: {MODE: ci, TOKEN: "${{ secrets.TOKEN }}"}
"""


def study_of(tmp_path, kinds):
    """A fix for each letter, the newest first: `x` needs a variable, `-` flips no test and `+` is sound."""
    repo, names = Repo(tmp_path / "repo"), [f"part_{chr(97 + number)}" for number in range(len(kinds))]
    repo.commit("Start", {f"src/{name}.sh": f"# {name}\nvalue=1\n" for name in names})
    fixes = []
    for name, kind in zip(names, reversed(kinds), strict=True):
        test = NEEDS_KEY * (kind == "x") + f". src/{name}.sh\n" + "value=2\n" * (kind == "-")
        files = {f"src/{name}.sh": f"# {name}\nvalue=2 {name}=1\n", f"tests/test_{name}.sh": test}
        fixes.insert(0, repo.commit(f"Fix the wrong value of {name}, which should be two", files))
    return StudyFolder.of(repo, tmp_path / "study", custom={"test": TEST}), fixes


def test_mining_stops_at_a_broken_environment_and_goes_on_once_it_is_mended(usable, tmp_path):
    usable("auto")
    study, fixes = study_of(tmp_path, "x" * 9)
    result = study.run("mine", "--jobs", "4", status=3)
    assert sorted(task["commit"] for task in study.json("tasks") if task["status"] == "error") == sorted(fixes[:3])
    assert result.stderr.count("KeyError: 'SHOP_KEY'") == 5  # in the progress, with two older ones
    for text in ("Mining stopped", "  KeyError: 'SHOP_KEY'", "$TWOARM_REPORTS/a.xml", "`variables: {SHOP_KEY: VALUE}`"):
        assert text in result.stdout
    assert "python" not in result.stdout

    (found,) = study.json("mine", "--keep-going", status=3)["diagnoses"]
    assert (found["count"], found["has_stopped_mining"], found["commit"]) == (9, False, fixes[0])
    study.configure(variables={"SHOP_KEY": "1"})
    assert "The environment works" in study.run("mine", "--limit", "1").stderr
    assert study.json("tasks")[0]["status"] == "accepted"


def test_neither_odd_commits_nor_ordinary_rejections_stop_mining(usable, tmp_path):
    usable("auto")
    study, fixes = study_of(tmp_path, "xxxxx----++")
    result = study.run("mine", "--limit", "1", "--jobs", "1")
    assert "so mining goes on" in result.stderr
    assert "no_test_flips: Fix the wrong value of part_c, which... | No test fails before" in result.stderr
    assert [task["commit"] for task in study.json("tasks") if task["status"] == "accepted"] == [fixes[9]]


def test_an_error_that_nobody_foresaw_costs_only_its_candidate(usable, tmp_path, monkeypatch):
    usable("auto")
    (folder, fixes), build = study_of(tmp_path, "++"), Custom.build

    def failing_once(self, request, *rest):
        return {}["odd"] if request.commit == fixes[1] else build(self, request, *rest)

    monkeypatch.setattr(Custom, "build", failing_once)
    with open_context(Study(folder.path), Progress()) as context:
        assert mine(context, context.study.projects, jobs=1) == []
    odd, sound = TaskStore(context.study).validated()
    assert (odd.reason, odd.detail.splitlines()[0], sound.status) == (
        "environment_failed",
        "KeyError: 'odd'",
        "accepted",
    )
    assert "Traceback" in (folder.path / f"tasks/{odd.id}/validation.log").read_text()


def task(number, reason, detail=""):
    known = {"commit": "c", "base": "b", "merged_at": datetime.now(UTC), "title": "", "statement_source": "commit"}
    return Task(id=f"t{number}", status="error" if reason else "accepted", reason=reason, detail=detail, **known)


@pytest.mark.parametrize(
    ("earlier", "reason", "detail", "patience"),
    [
        ([], "tests_cannot_run", "tests/test_{}.py:\nE   ImportError: no driver at 0x1{}", 3),
        ([], "environment_failed", "ImportError: no {}", 6),
        ([task(0, None)], "tests_did_not_finish", "(reached the time limit)", 8),
        ([], "fails_with_fix", "ConnectionRefusedError: [Errno 111] Connection refused", 3),
        ([], "fails_with_fix", "assert 1 == 2", None),
        ([], "no_tests_to_run", "", None),
        ([], "needs_new_name", "", None),
    ],
)
def test_how_many_faults_put_the_environment_in_doubt(earlier, reason, detail, patience):
    streak, rooms = Streak(earlier), []
    for letter in "ghijklmnopqrstuvwxyz":
        streak.add(task(letter, reason, detail.format(letter, letter)))
        rooms.append(streak.room)
    assert (rooms.index(0) + 1 if 0 in rooms else None) == patience


@pytest.mark.parametrize(
    ("toolchain", "error", "remedy"),
    [
        ("python", "Error 111 connecting to localhost:6379. Connection refused.", "`services: [redis]`"),
        ("node", "Error: connect ECONNREFUSED 127.0.0.1:5432", "`services: [postgresql]`"),
        ("python", "ImproperlyConfigured: Set the SECRET_KEY environment variable", "{SECRET_KEY: VALUE}"),
        ("go", "a.c:1:10: fatal error: yaml.h: No such file or directory", "`packages`"),
        ("python", "FileNotFoundError: [Errno 2] No such file or directory: 'ffmpeg'", "Name the missing program"),
        ("python", "ModuleNotFoundError: No module named 'redis'", "`python.requirements`"),
        ("python", "Could not find libpqq on conda-forge:\nNo candidates were found", "versions in `packages`"),
        ("go", "(reached the time limit)", "`validation.test_seconds`"),
        *((name, "It broke.", f"`{name}.") for name in ("python", "go", "node", "custom")),
    ],
)
def test_the_remedy_suits_the_error_and_the_toolchain(toolchain, error, remedy):
    failed = [
        task(1, "environment_failed", "Odd"),
        *(task(n, "tests_cannot_run", f"{error}\n$ run it") for n in (2, 3)),
    ]
    found = diagnose("calc", toolchain, failed, True)
    assert (found.task, found.count, found.error, found.command) == ("t2", 2, error, "run it")
    assert remedy in found.remedy
    assert not any(f"`{other}." in found.remedy for other in TOOLCHAINS if other != toolchain)


def test_an_excerpt_keeps_the_error_and_no_half_of_a_password():
    lines = [*["compiling"] * 30, "\x1b[31mE   ModuleNotFoundError: No module named 'a'\x1b[0m", *["noise"] * 30]
    text = "\n".join([*lines, "x" * 380 + " https://user:password@host/simple"])
    assert error_line(text) == "ModuleNotFoundError: No module named 'a'"
    excerpt = error_excerpt(text, 3).splitlines()
    assert (len(excerpt), excerpt[6], excerpt[-1][-6:]) == (16, f"E   {error_line(text)}", "xx ...")


def test_init_and_add_say_what_they_found_and_count_the_last_years_candidates(tmp_path):
    repo = Repo(tmp_path / "repo", date="2024-01-01")
    files = {".github/workflows/ci.yml": WORKFLOW, "Makefile": "test:\n\tcd api && pytest -q\n", "api/setup.py": ""}
    repo.commit("Start", files)
    repo.bug_and_fix("old")
    repo.date += timedelta(days=400)
    repo.bug_and_fix("new")
    study = StudyFolder(tmp_path / "study")
    said = study.run("init", repo.path).stdout
    for text in (
        "Tests: `cd api && pytest -q`, from .github/workflows/ci.yml:7 > Makefile:2\n  Variables: MODE\n",
        "System packages: libpq-dev",
        "postgresql 16 on port 5433, from .github/workflows/ci.yml:4",
        "elasticsearch, from .github/workflows/ci.yml:4. twoarm cannot start it",
        "The last year, up to 2025-02-04, holds 1 candidate among 2 changes",
    ):
        assert text in said
    added = study.json("add", repo.path / "api")
    assert (added["test_command"], added["last_year"]["candidates"]) == ("cd api && pytest -q", 0)
    assert study.json("tasks") == []
