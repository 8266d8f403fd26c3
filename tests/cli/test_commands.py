"""The commands as a user meets them."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys

from helpers import Repo, StudyFolder, write


def test_init_writes_the_five_folders_and_never_overwrites(origin, tmp_path):
    study = StudyFolder(tmp_path / "new")
    assert study.json("init", origin.repo.path, "--sandbox", "docker")["layer"] == ["AGENTS.md", "src/CLAUDE.md"]
    assert {p.name for p in study.path.iterdir() if p.is_dir()} == {
        "tasks",
        "runners",
        "protocols",
        "results",
        "analysis",
        "schemas",
    }
    assert "sandbox: docker" in (study.path / "study.yaml").read_text()
    write(study.path, {"protocols/ablation.yaml": "mine"})
    assert study.json("init", origin.repo.path)["written"] == []
    assert (study.path / "protocols/ablation.yaml").read_text() == "mine"


def test_init_clones_an_address(origin, tmp_path):
    study = StudyFolder(tmp_path / "new")
    study.run("init", origin.repo.path.as_uri())
    assert "repository: repository.git" in (study.path / "study.yaml").read_text()


def test_bad_input_names_its_cause_and_writes_nothing(tmp_path):
    study, repo = StudyFolder(tmp_path / "new"), Repo(tmp_path / "repo")
    assert "has no study.yaml" in study.json("mine", status=2)["error"]
    assert "not a git repository" in study.run("init", tmp_path / "absent", status=2).stderr
    assert "no commit" in study.run("init", repo.path, status=2).stderr
    repo.commit("Start", {"sub/main.c": ""})
    assert "JUnit XML" in StudyFolder(tmp_path / "other").run("init", repo.path).stdout
    assert "--limit" in study.run("mine", "--limit", 0, status=2).stderr
    assert "error" in study.json("no-such-command", status=2)
    assert not study.path.exists()


def test_running_needs_a_frozen_protocol(study):
    assert "twoarm freeze p" in study.run("run", "p", status=1).stderr
    assert "protocols are: ablation, p" in study.run("run", "other", status=2).stderr


def test_ablate_waits_for_the_hash_to_be_posted_then_finishes(origin, study, tmp_path):
    new = StudyFolder(tmp_path / "new")
    new.runner("agent", (study.path / "runners/agent/agent.sh").read_text())
    command = ("ablate", origin.repo.path, "--runner", "agent", "--limit", 2, "--layer-from", "main")
    asked = new.run(*command, "--json", status=1)
    waiting = json.loads(asked.stdout)
    assert asked.stderr.index("What 2 tasks can answer") < asked.stderr.index("no_worse: {resolved: 0.1}")
    assert not new.events("ablation")
    summary = new.json(*command, "--yes")
    assert summary["protocol_sha256"] == waiting["sha256"]
    assert {name: (arm["resolved"], arm["false_fixed"]) for name, arm in summary["arms"].items()} == {
        "with": (2, 0),
        "without": (0, 2),
    }
    assert "--model other differs" in new.run(*command, "--model", "other", status=1).stderr


def test_a_terminal_gets_a_progress_bar(study):
    study.run("freeze", "p")
    reader, terminal = pty.openpty()
    subprocess.run(
        [sys.executable, "-m", "twoarm", "-C", study.path, "run", "p"],
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(reader, 65536):
            shown += chunk
    os.close(reader)
    assert "━" in shown.decode()
    assert "2/2" in shown.decode()
    assert "resolved" not in shown.decode()


def test_doctor_proves_isolation(kind, study):
    study.configure(sandbox=kind)
    checks = {check["name"]: check["ok"] for check in study.json("doctor")["checks"]}
    assert (checks[kind], checks["isolation"], checks["package index"]) == (True, True, True)


def test_a_variable_that_names_an_unusable_folder_is_passed_over(study, tmp_path):
    (tmp_path / "versions").symlink_to("versions")
    assert study.json("doctor", variables={"PYENV_ROOT": str(tmp_path)})["ok"]


def test_without_a_sandbox_nothing_runs(study, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    variables = {"PATH": str(tmp_path / "bin"), "DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}
    message = study.run("mine", status=3, variables=variables).stderr
    assert "bubblewrap is not installed" in message
    assert "No Docker engine answers" in message
    assert study.json("doctor", status=1, variables=variables)["ok"] is False


def test_a_study_that_is_committed_inside_a_project_stays_whole(study, tmp_path):
    study.finish()
    project = Repo(tmp_path / "project")
    write(project.path, {".gitignore": "*.log\n*.diff\n", ".gitattributes": "* text eol=crlf\n"})
    study.copy(project.path / "study")
    project.git("add", "--all")
    project.git("commit", "--quiet", "--message", "Add the study")
    project.git("clone", "--quiet", ".", str(tmp_path / "clone"))
    StudyFolder(tmp_path / "clone/study").run("verify", "p")
