"""The sample repository, built from history.yaml."""

import os
import subprocess
from collections.abc import Iterator
from datetime import datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Literal

import yaml
from pydantic import AwareDatetime, BaseModel

_AUTHOR = "Sample project <sample@example.invalid>"
_UNRELEASED = "## Unreleased\n"

Move = Literal["right", "sprawl", "wrong", "give_up"]


class Edit(BaseModel, extra="forbid"):
    """Replaces `old` with `new` in a file, or with no `old`, appends `new`."""

    path: str
    old: str = ""
    new: str

    def applied_to(self, text: str) -> str:
        if self.old and text.count(self.old) != 1:
            raise ValueError(f"{self.path} must contain {self.old!r} exactly once")
        return text.replace(self.old, self.new) if self.old else text + self.new


class _Moves(BaseModel, extra="forbid"):
    """What the scripted model does on a bug fix, with the layer and without it."""

    with_layer: Move
    without_layer: Move
    wrong_edits: list[Edit] = []


class SampleChange(BaseModel, extra="forbid"):
    """One change to the sample project, and how it lands on main."""

    title: str
    body: str
    date: AwareDatetime
    lands: Literal["pull_request", "merge", "squash", "direct"]
    number: int | None = None
    branch: str | None = None
    changelog: str | None = None
    edits: list[Edit]
    tests: dict[str, str] = {}
    script: _Moves | None = None

    @property
    def test_edits(self) -> list[Edit]:
        return [Edit(path=path, new=f"\n\n{test}") for path, test in self.tests.items()]

    @property
    def changelog_edits(self) -> list[Edit]:
        entry = Edit(path="CHANGELOG.md", old=_UNRELEASED, new=f"{_UNRELEASED}\n- {self.changelog}")
        return [entry] if self.changelog else []

    def message(self) -> str:
        subject = self.title if self.lands == "direct" else f"{self.title} (#{self.number})"
        if self.lands == "pull_request":
            subject = f"Merge pull request #{self.number} from sample/{self.branch}\n\n{self.title}"
        return f"{subject}\n\n{self.body}"


class History(BaseModel, extra="forbid"):
    """The contents of history.yaml: the first commit, and the changes after it."""

    version: Literal[1]
    date: AwareDatetime
    message: str
    symlinks: dict[str, str]
    files: dict[str, str]
    unrelated_edit: Edit
    changes: list[SampleChange]


def write_repository(directory: Path) -> None:
    """Creates the sample in a new or empty directory, with the same commit ids on every machine."""
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise FileExistsError(f"{directory} is not empty")
    # With no HOME, git finds none of the user's configuration, attributes or templates.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    for arguments, stdin in [
        (["init", "--template=", "--initial-branch=main", "--object-format=sha1"], ""),
        (["fast-import"], "".join(_commits(load_history()))),
        (["reset", "--hard"], ""),
    ]:
        command = ["git", *arguments, "--quiet"]
        subprocess.run(command, cwd=directory, env=env, input=stdin.encode(), check=True)


def load_history() -> History:
    return History.model_validate(yaml.safe_load((files("twoarm.sample") / "history.yaml").read_bytes()))


def _commits(history: History) -> Iterator[str]:
    """The history as a git fast-import stream. Odd marks are on main, even marks on merged branches."""
    tree = dict(history.files)
    yield _commit(1, history.date, history.message, [], tree)
    yield from (f"M 120000 inline {path}\n{_data(target)}" for path, target in history.symlinks.items())
    for index, change in enumerate(history.changes):
        tip = 2 * index + 1
        for edit in (*change.edits, *change.test_edits, *change.changelog_edits):
            tree[edit.path] = edit.applied_to(tree[edit.path])
        parents = [f"from :{tip}"]
        if change.lands in ("pull_request", "merge"):
            yield _commit(tip + 1, change.date - timedelta(hours=1), change.title, parents, tree)
            parents.append(f"merge :{tip + 1}")
        yield _commit(tip + 2, change.date, change.message(), parents, tree)


def _commit(mark: int, date: datetime, message: str, parents: list[str], tree: dict[str, str]) -> str:
    header = f"commit refs/heads/main\nmark :{mark}\ncommitter {_AUTHOR} {int(date.timestamp())} +0000\n"
    contents = "".join(f"M 100644 inline {path}\n{_data(text)}" for path, text in tree.items())
    return header + _data(message.strip() + "\n") + "".join(f"{line}\n" for line in parents) + contents


def _data(text: str) -> str:
    return f"data {len(text.encode())}\n{text}\n"
