"""The sample repository and the scripted agent's playbook, both built from history.yaml."""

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

_Move = Literal["right", "sprawl", "wrong", "give_up"]


class _Edit(BaseModel, extra="forbid"):
    """Replaces `old` with `new` in a file, or with no `old`, appends `new`."""

    path: str
    old: str = ""
    new: str

    def applied_to(self, text: str) -> str:
        if self.old and text.count(self.old) != 1:
            raise ValueError(f"{self.path} must contain {self.old!r} exactly once")
        return text.replace(self.old, self.new) if self.old else text + self.new


class _Script(BaseModel, extra="forbid"):
    """What the scripted agent does on a bug fix, with the layer and without it."""

    with_layer: _Move
    without_layer: _Move
    wrong_edits: list[_Edit] = []


class _Change(BaseModel, extra="forbid"):
    """One change to the sample project, and how it lands on main."""

    title: str
    body: str
    date: AwareDatetime
    lands: Literal["pull_request", "merge", "squash", "direct"]
    number: int | None = None
    branch: str | None = None
    changelog: str | None = None
    edits: list[_Edit]
    tests: dict[str, str] = {}
    script: _Script | None = None

    def all_edits(self) -> Iterator[_Edit]:
        yield from self.edits
        yield from (_Edit(path=path, new=f"\n\n{test}") for path, test in self.tests.items())
        if self.changelog:
            yield _Edit(path="CHANGELOG.md", old=_UNRELEASED, new=f"{_UNRELEASED}\n- {self.changelog}")

    def message(self) -> str:
        subject = self.title if self.lands == "direct" else f"{self.title} (#{self.number})"
        if self.lands == "pull_request":
            subject = f"Merge pull request #{self.number} from sample/{self.branch}\n\n{self.title}"
        return f"{subject}\n\n{self.body}"


class _History(BaseModel, extra="forbid"):
    """The contents of history.yaml: the first commit, and the changes after it."""

    version: Literal[1]
    date: AwareDatetime
    message: str
    symlinks: dict[str, str]
    files: dict[str, str]
    unrelated_edit: _Edit
    changes: list[_Change]


def write_repository(directory: Path) -> None:
    """Creates the sample in a new or empty directory, with the same commit ids on every machine."""
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise FileExistsError(f"{directory} is not empty")
    # With no HOME, git finds none of the user's configuration, attributes or templates.
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    for arguments, stdin in [
        (["init", "--template=", "--initial-branch=main", "--object-format=sha1"], ""),
        (["fast-import"], "".join(_commits(_load()))),
        (["reset", "--hard"], ""),
    ]:
        command = ["git", *arguments, "--quiet"]
        subprocess.run(command, cwd=directory, env=env, input=stdin.encode(), check=True)


def playbook() -> list[dict[str, object]]:
    """For each bug fix: its title, and the agent's move and edits with and without the layer."""
    history = _load()
    entries: list[dict[str, object]] = []
    for change in history.changes:
        if script := change.script:
            sprawl = [*change.edits, history.unrelated_edit]
            edits = {"right": change.edits, "sprawl": sprawl, "wrong": script.wrong_edits, "give_up": []}
            entry: dict[str, object] = {"title": change.title}
            for case, move in [("with_layer", script.with_layer), ("without_layer", script.without_layer)]:
                entry[case] = {"move": move, "edits": [edit.model_dump() for edit in edits[move]]}
            entries.append(entry)
    return entries


def _load() -> _History:
    return _History.model_validate(yaml.safe_load((files("twoarm.sample") / "history.yaml").read_bytes()))


def _commits(history: _History) -> Iterator[str]:
    """The history as a git fast-import stream. Odd marks are on main, even marks on merged branches."""
    tree = dict(history.files)
    yield _commit(1, history.date, history.message, [], tree)
    yield from (f"M 120000 inline {path}\n{_data(target)}" for path, target in history.symlinks.items())
    for index, change in enumerate(history.changes):
        tip = 2 * index + 1
        for edit in change.all_edits():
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
