"""Gives a change the best statement that there is: its issue's, an exported issue's, or its own."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from twoarm.core.storage import sha256
from twoarm.core.text import counted
from twoarm.core.work import Progress
from twoarm.mining.history import Change
from twoarm.mining.kind import kind_of
from twoarm.mining.statement import Statement, is_empty, statement_of, statement_of_issues
from twoarm.mining.trackers.exports import keep_issues, kept_issues, read_export
from twoarm.mining.trackers.github import GitHub
from twoarm.mining.trackers.github_client import Client
from twoarm.mining.trackers.issues import Issue, TextUnknown, cited_keys, closed_issues
from twoarm.repository.github import locate
from twoarm.study.study import Project

_COST = (
    "statements are commit messages, which are thinner than issues and often describe the solution; no label tells "
    "fixes from features; and a rebased pull request counts as separate commits"
)


@dataclass(frozen=True)
class Description:
    """What is known about a change, in words."""

    title: str  # its own
    kind: str
    statement: Statement
    flags: dict[str, str]  # each with its evidence


class Sources:
    """The issue trackers that can be read for a project."""

    def __init__(self, project: Project, progress: Progress) -> None:
        self._progress, self._in_words = progress, project.in_words
        self._answers, self._exported = project.notes / "github", project.notes / "issues.json"
        self._is_wanted = project.settings.github != "off"
        self._location = locate(project.settings.github, project.repository)
        token = self._location and self._location.token()
        self._client = Client(self._location, token, progress) if self._location and token else None

    @cached_property
    def github(self) -> GitHub:
        return GitHub(self._answers, self._client)

    @cached_property
    def _tracker(self) -> dict[str, Issue]:
        return kept_issues(self._exported)

    def state(self) -> object:
        """A value that differs whenever a statement might."""
        exported = sha256(self._exported.read_bytes()) if self._exported.exists() else None
        return self._client and self._client.location, sorted(p.name for p in self._answers.glob("*.json")), exported

    def add_exports(self, paths: Sequence[Path]) -> None:
        """Reads exports of issues, and keeps them in the study."""
        issues = [issue for path in paths for issue in read_export(path)]
        replaced = keep_issues(self._exported, issues)
        self._progress.note(f"Read {counted(len(issues), 'issue')}. The study keeps them.")
        if replaced:
            self._progress.note(
                f"This replaces the text of {counted(len(replaced), 'issue')}, such as {', '.join(replaced[:3])}. "
                "Later text is likelier to tell of the fix. To go back, give the earlier export again."
            )
        if undated := sum(not issue.created_at for issue in issues):
            self._progress.note(f"With no `Created` date, {undated} of them may have been written after the fix.")

    def say_what_is_missing(self) -> None:
        location = self._location
        if self._client or not self._is_wanted:
            return
        if location and location.is_github:
            remedy = f"Set {location.variables[0]}, or run `gh auth login`, and mine again."
            self._progress.note(
                f"There is no token for {location.host}, so unless it was read before, {_COST}. {remedy}"
            )
        elif not self._exported.exists():
            remedy = "Set `github` in study.yaml, or give an export with `mine --issues FILE`."
            self._progress.note(f"No issue tracker is known{self._in_words}, so {_COST}. {remedy}")

    def end_pass(self) -> bool:
        """Says what GitHub left unanswered, and returns whether there was nothing."""
        github = self.github
        if github.was_denied:
            self._progress.note("GitHub kept some pull requests or issues from this token. Check its permissions.")
        if github.unknown_commits:
            what = counted(github.unknown_commits, "commit")
            self._progress.note(f"{github.repository} on GitHub lacks {what}. Push them, or correct `github`.")
        return not github.was_denied and not github.unknown_commits

    def fetch_issues(self, changes: Iterable[Change]) -> None:
        self.github.fetch_issues(key for change in changes for key in self._closed_by(change))

    def describe(self, change: Change) -> Description:
        """A change's kind and its best statement."""
        own, pull = statement_of(change), change.merged_by
        on_github = [issue for key in self._closed_by(change) if (issue := self.github.issue(key))]
        keys = (
            cited_keys([*change.messages, pull.title if pull else ""], own.branch_name, self._tracker)
            if self._tracker
            else []
        )
        exported = [self._tracker[key] for key in keys]
        issues = on_github or exported
        labels = [*(pull.labels if pull else ()), *(label for issue in issues for label in issue.labels)]
        description = Description(own.title or change.commit.subject, kind_of(own, labels), own, {})
        texts, lost = [], []
        for issue in issues:
            try:
                texts.append(issue.as_of(change.began))
            except TextUnknown as error:
                lost.append(str(error))
        if lost:
            description.flags["issue_not_used"] = " ".join(lost)
        if not texts or is_empty((statement := statement_of_issues(texts, "issue" if on_github else "tracker")).text):
            return description
        if not on_github:
            description.flags["no_edit_history"] = f"The export gives the latest text of {', '.join(keys)}."
            if undated := [issue.key for issue in issues if not issue.created_at]:
                description.flags["issue_undated"] = f"The export does not say when {', '.join(undated)} was created."
        return replace(description, statement=statement)

    def _closed_by(self, change: Change) -> list[str]:
        pull = change.merged_by
        repository = pull.repository if pull else self.github.repository
        if not repository:
            return []
        cited = (key for message in change.messages for key in closed_issues(message, repository))
        return list(dict.fromkeys([*(pull.closes if pull else ()), *cited]))
