"""Real git repositories and real twoarm commands, for tests."""

import csv
import json
import os
import secrets
import shutil
import subprocess
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from textwrap import dedent

import psutil
import yaml

from command import Command

PYPROJECT = """
[project]
name = "calc"
version = "1.0"
description = "Sums"

[build-system]
requires = ["flit_core>=3.2,<4"]
build-backend = "flit_core.buildapi"
"""


class Link(str):
    """A symlink's target, in place of a file's content."""


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, Link):
            path.symlink_to(content)
        elif content is not None:
            path.write_bytes(content if isinstance(content, bytes) else dedent(content).lstrip("\n").encode())


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


class Repo:
    def __init__(self, path, date="2025-03-10"):
        self.path = path
        self.date = datetime.fromisoformat(date).replace(tzinfo=UTC)
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        self.date += timedelta(seconds=1)
        who = {"NAME": "Test", "EMAIL": "test@example.invalid", "DATE": self.date.isoformat()}
        variables = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
        variables |= {"PATH": os.environ["PATH"], "HOME": str(self.path), "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *arguments], cwd=self.path, env=variables, text=True).strip()

    def commit(self, message, files=None):
        write(self.path, files or {})
        self.git("add", "-Af")
        self.git("commit", "-q", "--allow-empty", "--allow-empty-message", "-m", message)
        return self.git("rev-parse", "HEAD")

    def merge(self, branch, message):
        self.git("merge", "-q", "--no-ff", "-m", message, branch)
        return self.git("rev-parse", "HEAD")

    def bug_and_fix(self, name, tests=None, before="def value():\n    return 1\n", after=None, extra=None):
        """Commits a module with a bug, then its fix and tests. Returns the fix."""
        self.commit(f"Add {name}", {f"src/calc/{name}.py": before})
        tests = tests or f"from calc.{name} import value\ndef test_value():\n    assert value() == 2\n"
        files = {f"src/calc/{name}.py": after or before.replace("1", "2"), f"tests/test_{name}.py": tests}
        return self.commit(f"Fix the value of {name}", files | (extra or {}))


def calc_repo(path, files=None, **options):
    repo = Repo(path, **options)
    repo.commit("Start", {"pyproject.toml": PYPROJECT, "src/calc/__init__.py": "", **(files or {})})
    return repo


class StudyFolder:
    def __init__(self, path):
        self.path = Path(path)

    @classmethod
    def of(cls, repo, path, **settings):
        study = cls(path)
        study.run("init", repo.path)
        study.configure(**{"validation": {"passes": 1}, **settings})
        return study

    def start(self, *arguments, variables=None):
        return Command(["-C", str(self.path), *map(str, arguments)], os.environ | (variables or {}))

    def run(self, *arguments, status=0, variables=None):
        result = self.start(*arguments, variables=variables).wait()
        assert result.returncode == status, result.stdout + result.stderr
        assert "error: Traceback" not in result.stderr, result.stderr
        return result

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def configure(self, **settings):
        path = self.path / "study.yaml"
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | settings))

    def copy(self, path):
        shutil.copytree(self.path, path, symlinks=True)
        return StudyFolder(path)

    def mined(self, *arguments):
        self.run("mine", *arguments)
        return {task["commit"]: task for task in self.json("tasks")}

    def runner(self, name, script):
        definition = f"command: [sh, /runner/agent.sh]\nfiles: {name}\n"
        write(self.path / "runners", {f"{name}.yaml": definition, f"{name}/agent.sh": script})

    def gateway_runner(self, name, server, **settings):
        definition = {"upstream": server.address, "key_env": "TEST_MODEL_KEY", "scripted": True, **settings}
        (self.path / f"runners/{name}.yaml").write_text(yaml.safe_dump(definition))

    def protocol(self, name="p", **settings):
        arms = {"with": {"layer": "keep"}, "without": {"layer": "remove"}}
        defaults = {"hypothesis": "It helps.", "runner": "agent", "control": "without", "arms": arms}
        (self.path / f"protocols/{name}.yaml").write_text(yaml.safe_dump(defaults | settings))

    def finish(self, name="p"):
        """Freezes, runs and reports. Returns the rows of trials.csv."""
        for step in ("freeze", "run", "report"):
            self.run(step, name)
        return self.trials(name)

    def lock(self, name="p"):
        return json.loads((self.path / f"protocols/{name}.lock.json").read_text())

    def trials(self, name="p"):
        with (self.path / f"analysis/{name}/trials.csv").open(newline="") as stream:
            return list(csv.DictReader(stream))

    def events(self, name="p"):
        path = self.path / f"results/{name}/ledger.jsonl"
        return [json.loads(line)["event"] for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []

    def kinds(self):
        return Counter(event["kind"] for event in self.events())

    def artifact(self, arm, file, name="p"):
        (path,) = self.path.glob(f"results/{name}/*/{arm}-repeat0-attempt0/{file}")
        return path.read_text(errors="replace")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def unique_duration():
    """An argument for `sleep` by which a test can find its own process."""
    return f"600.{secrets.randbelow(10**9)}"


def sleepers(duration):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", duration]]
