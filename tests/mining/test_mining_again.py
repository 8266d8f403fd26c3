"""What mining again keeps and what it changes: decisions, edits, better statements and frozen tasks."""

from github_server import TOKEN, GitHubServer
from helpers import StudyFolder, calc_repo, write

ISSUES = "Key,Title,Description,Created\nAPP-1,The value is off,It ought to be two,2025-01-01\n"


def statement_path(study, task):
    return study.path / f"tasks/{task['id']}/statement.md"


def test_a_rejection_lasts_and_leaves_a_frozen_protocol_whole(study, origin):
    lock = study.json("freeze", "p")["sha256"]
    study.run("tasks", "reject", origin.new["id"], "--reason", " ", status=2)
    study.run("tasks", "reject", origin.new["id"], "--reason", "Too easy")
    task = study.mined()[origin.new["commit"]]
    assert (task["status"], task["reason"], task["detail"]) == ("rejected", "rejected_by_user", "Too easy")
    assert study.json("freeze", "p")["sha256"] == lock
    study.protocol("later", tasks=[task["id"]])
    assert "rejected_by_user" in study.run("freeze", "later", status=1).stderr
    restored = study.json("tasks", "accept", task["id"], "--reason", "On second thoughts")
    assert [each["verdict"] for each in restored["decisions"]] == ["reject", "accept"]
    assert restored | {"decisions": []} == origin.new
    assert study.json("freeze", "p")["sha256"] == lock


def test_a_flag_can_be_overruled_and_only_a_real_edit_is_marked(study, origin):
    path = statement_path(study, origin.old)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert study.json("tasks", origin.old["id"])["flags"] == []
    for each in (path, statement_path(study, origin.new)):
        each.write_text("Mine")
    accepted = study.json("tasks", "accept", origin.old["id"], "--reason", "As it is")
    assert accepted["flags"] == ["statement_edited", "thin_statement"]
    accepted = study.json("tasks", "accept", origin.old["id"], "--reason", "It says enough")
    assert accepted["flags"] == ["overruled", "statement_edited"]
    assert "a statement or a base has changed for 1 task" in study.run("freeze", "p").stderr
    # Its flags are frozen with it.
    study.run("tasks", "accept", origin.new["id"], "--reason", "It is not thin", status=1)


def test_a_screened_out_candidate_can_be_read_edited_and_accepted(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    repo.bug_and_fix("a", after="def value():\n    return len('ab')\n")
    repo.git("commit", "--amend", "-qm", "Allow two\n\nIt is now `return len('ab')`.")
    study = StudyFolder.of(repo, tmp_path / "study")
    task = study.mined()[repo.git("rev-parse", "HEAD")]
    assert (task["reason"], study.json("tasks", task["id"])["statement"][:9]) == ("not_a_fix", "Allow two")
    write(study.path, {f"tasks/{task['id']}/statement.md": "Allow two\n\nIt is now `return len('ab')`."})
    # Only what the user was shown is overruled.
    assert study.json("tasks", "accept", task["id"], "--reason", "A bug", status=1)["reason"] == "statement_quotes_fix"
    path = statement_path(study, task)
    path.write_text(path.read_text().partition("\n")[0])
    task = study.mined()[task["commit"]]
    assert (task["status"], task["flags"]) == ("accepted", ["overruled", "statement_edited", "thin_statement"])
    assert (path.read_text(), task["evidence"]["overruled"]) == ("Allow two", "not_a_fix")

    # No command takes an edit unscreened, even with no `mine` in between.
    study.runner("agent", "true")
    study.protocol(aa=True)
    path.write_text("Just `return len('ab')`.")
    for command in (["freeze", "p"], ["export", "--swe-bench"]):
        assert "It has `return len('ab')`" in study.run(*command, status=1).stderr
    path.write_text("The value is one and not two. The fix is to count the letters.")
    study.run("freeze", "p")
    assert study.json("tasks", task["id"])["flags"] == ["overruled", "statement_describes_fix", "statement_edited"]
    path.write_text("Just `return len('ab')`.")
    assert "statement_quotes_fix" in study.run("amend", "p", "--reason", "Clearer", status=1).stderr


def test_a_better_statement_replaces_neither_an_edited_nor_a_frozen_one(usable, tmp_path):
    usable("auto")
    repo, commits = calc_repo(tmp_path / "repo", {"AGENTS.md": "x"}), []
    for name in "abc":
        repo.bug_and_fix(name)
        repo.git("commit", "--amend", "-qm", f"Mend {name} for APP-1\n\nFixes #1")
        commits.append(repo.git("rev-parse", "HEAD"))
    variables = {"GH_ENTERPRISE_TOKEN": TOKEN, "GH_HOST": "", "no_proxy": "127.0.0.1"}
    study = StudyFolder.of(repo, tmp_path / "study")
    write(tmp_path, {"issues.csv": ISSUES})
    plain, edited, frozen = map(study.mined("--issues", tmp_path / "issues.csv").get, commits)
    statement_path(study, edited).write_text("Mine")
    study.runner("agent", "true")
    study.protocol(tasks=[frozen["id"]])
    lock = study.json("freeze", "p")["sha256"]
    with GitHubServer() as server:
        server.issue(1, "The value is one", "It ought to be two")
        study.configure(github=server.address)
        assert study.json("mine", "--limit", 1, variables=variables)["statement_sources"] == {"issue": 1, "tracker": 2}
    texts = [statement_path(study, task).read_text() for task in (plain, edited, frozen)]
    assert texts == ["The value is one\n\nIt ought to be two\n", "Mine", "The value is off\n\nIt ought to be two\n"]
    assert study.json("freeze", "p")["sha256"] == lock


def test_an_original_is_not_lost_to_a_twin_that_fails_and_errors_alone_exit_3(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    original = repo.bug_and_fix("a")
    repo.git("checkout", "-q", "-b", "stable", "HEAD~")
    files = {"src/calc/a.py": "def value():\n    return 2\n", "tests/test_a.py": "import absent_package\n"}
    twin = repo.commit("Fix the value here too", files)
    repo.git("checkout", "-q", "main")
    repo.git("merge", "-q", "-s", "ours", "-m", "Merge branch 'stable'", "stable")
    study = StudyFolder.of(repo, tmp_path / "study")
    tasks = study.mined("--jobs", 2)
    assert (tasks[twin]["status"], tasks[original]["status"]) == ("error", "accepted")
    study.run("tasks", "reject", original, "--reason", "No")
    assert study.json("mine", status=3)["error"] == 1
