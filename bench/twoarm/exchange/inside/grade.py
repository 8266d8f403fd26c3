"""Puts the hidden tests in place, runs them, and prints each required one's result. Exits with 0 if all passed."""

from __future__ import annotations

import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

JOB, WORKSPACE = Path("/opt/job"), Path("/workspace")
NO_VERDICT = 3


def delete_tests(patterns: list[str], others: list[str], kept: list[str]) -> None:
    """git matches the patterns, in a new repository, since the agent may have changed the workspace's."""
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["git", "init", "--quiet", "--bare", scratch], check=True)
        command = ["git", f"--git-dir={scratch}", "--work-tree=.", "ls-files", "-z", "--others", "--ignored"]
        command += [*(f"--exclude={pattern}" for pattern in patterns), "--", ".", ":(exclude,glob)**/node_modules/**"]
        listed = os.fsdecode(subprocess.check_output(command, cwd=WORKSPACE)).split("\0")[:-1]
    for path in (WORKSPACE / name for name in {*listed, *others}.difference(kept)):
        if path.is_symlink() or path.is_file():
            path.unlink()


def run(script: str, variables: dict[str, str], seconds: int) -> tuple[int | None, bytes]:
    """A script's status, which is None if it ran out of time, and its output."""
    try:
        ended = subprocess.run(
            ["sh", "-c", script], cwd=WORKSPACE, env=variables, capture_output=True, timeout=seconds, check=False
        )
    except subprocess.TimeoutExpired:
        return None, b"The tests ran out of time."
    return ended.returncode, ended.stdout + ended.stderr


def main() -> int:
    task = json.loads((JOB / "task.json").read_bytes())
    delete_tests(task["patterns"], task["delete"], task["keep"])
    subprocess.run(
        ["tar", "-xf", JOB / "hidden.tar", "--strip-components=1", "--no-same-owner"], cwd=WORKSPACE, check=True
    )
    if subprocess.run(["/bin/sh", "-ec", task["set_up"]], check=False).returncode:
        return NO_VERDICT
    variables = {name: value for name, value in os.environ.items() if name not in task["agents_variables"]}
    variables.update(
        {name: text.replace("$PATH", os.environ["PATH"]) for name, text in task["setup_variables"].items()}
    )
    variables.update(task["variables"])
    status, output = run(task["build"], variables, task["build_seconds"])
    shutil.rmtree(JOB / "reports", ignore_errors=True)
    (JOB / "reports").mkdir()
    if status == 0:
        status, output = run(task["script"], variables, task["seconds"])
    # Marked, so that nothing which the tests print can be taken for a result.
    print(*(f"| {line}" for line in output.decode(errors="replace").splitlines()[-200:]), sep="\n")
    files = [path.read_bytes() for path in sorted((JOB / "reports").rglob("*")) if path.is_file()]
    read_report = runpy.run_path(str(JOB / "reports.py"))["read_report"]
    report = read_report(task["report_format"], files, status, task["canary"])
    new_strays = report.stray_failures.keys() - set(task["stray_places"])
    passed = report.passed if report.completed and report.can_fail and not new_strays else set()
    for test in sorted(task["required"], key=lambda test: test not in passed):
        print("[PASSED]" if test in passed else "[FAILED]", " ".join(test.split()))
    return 0 if passed.issuperset(task["required"]) else 1


if __name__ == "__main__":
    sys.exit(main())
