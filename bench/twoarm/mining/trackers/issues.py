"""Issues and pull requests as a study keeps them, and the ways in which commits and branches cite them."""

import re
from collections.abc import Container, Iterable
from datetime import datetime

from twoarm.core.storage import Record

# GitHub keeps an issue's first text and its latest 99 edits.
_MOST_REVISIONS = 100

_CLOSING = r"\b(?:close[sd]?|closing|fix(?:e[sd]|ing)?|resolve[sd]?|resolving)\b:?[ \t]*(?:issues?[ \t]+)?"
_NUMBERED = (
    r"(?:https?://[^\s/]+/([\w.-]+/[\w./-]+?)(?:/-)?/(?:issues|work_items)/|(?<![\w&])([\w.-]+/[\w./-]+)?#|\bGH-)"
    r"(\d{1,9})\b"
)
_CLOSED = re.compile(rf"{_CLOSING}((?:{_NUMBERED}(?:[ \t]*,[ \t]*|[ \t]+)?(?:and[ \t]+)?)+)", re.I | re.A)
_KEYED = r"(?<![a-z0-9])([a-z][a-z0-9_]{0,20}-\d{1,9})(?!\d)"
# What follows these words is another piece of work.
_ASIDE = re.compile(
    r"\b(?:see(?: also)?|since|after|like|cf\.?|related(?: to)?|relates to|similar to|unlike"
    r"|follow[- ]?up(?: to| of| for| in)?|merge pull request"
    r"|(?:introduced|caused|broken|added|regression|blocked|tracked) (?:by|in|from|with)):?[ \t]+\S+",
    re.I,
)


class Revision(Record):
    """An edit of an issue's body."""

    at: datetime
    body: str | None  # the whole text from then on; None if it was erased


class Rename(Record):
    """An edit of an issue's title."""

    at: datetime
    previous_title: str


class TextUnknown(Exception):
    """Says why an issue's text at some moment cannot be established."""


class Issue(Record):
    key: str  # such as owner/name#12, #12 or APP-12
    title: str
    body: str
    created_at: datetime | None  # an export may give no time, or no zone
    labels: tuple[str, ...] = ()
    last_edited_at: datetime | None = None
    revisions: tuple[Revision, ...] = ()
    renames: tuple[Rename, ...] = ()

    def as_of(self, moment: datetime) -> tuple[str, str]:
        """The title and body. A time with no zone is read in the zone of `moment`."""
        if self.created_at and self.created_at.replace(tzinfo=self.created_at.tzinfo or moment.tzinfo) > moment:
            raise TextUnknown(f"{self.key} is dated after work on the fix began.")
        later = [rename for rename in self.renames if rename.at > moment]
        title = min(later, key=lambda rename: rename.at).previous_title if later else self.title
        if not self.last_edited_at or self.last_edited_at <= moment:
            return title, self.body
        earlier = sorted((each for each in self.revisions if each.at <= moment), key=lambda each: each.at)
        may_be_trimmed = len(self.revisions) >= _MOST_REVISIONS and len(earlier) == 1
        # The schema calls a revision a summary. It is trusted as the whole text only if the newest one is.
        newest = max(self.revisions, key=lambda each: each.at, default=None)
        is_whole = newest and newest.at > moment and (newest.body or "").split() == self.body.split()
        if not earlier or earlier[-1].body is None or may_be_trimmed or not is_whole:
            raise TextUnknown(f"{self.key} was edited after work on the fix began, and its earlier text is lost.")
        return title, earlier[-1].body


class ProposedCommit(Record):
    """One of a pull request's own commits. A rebase keeps its author's date and its subject, but not its id."""

    id: str
    authored_at: datetime
    subject: str
    is_merge: bool


class PullRequest(Record):
    repository: str
    number: int
    title: str
    branch_name: str
    created_at: datetime
    merge_commit: str | None
    labels: tuple[str, ...]
    commits: tuple[ProposedCommit, ...]  # oldest first
    commit_count: int  # GitHub lists at most 250
    closes: tuple[str, ...]  # the keys of issues


def closed_issues(message: str, repository: str) -> list[str]:
    """GitHub's keys, such as owner/name#12, for the issues that closing keywords name."""
    cited = (each for closed in _CLOSED.finditer(message) for each in re.findall(_NUMBERED, closed[1], re.I | re.A))
    keys = (f"{(linked or named or repository).lower()}#{int(number)}" for linked, named, number in cited)
    return [key for key in keys if key.count("/") == 1]


def cited_keys(messages: Iterable[str], branch_name: str, known: Container[str]) -> list[str]:
    """An export's keys, such as APP-12 or #12. Those in titles, branch names and closing phrases come first."""
    messages = [_ASIDE.sub("", message) for message in messages]
    # GitLab names a branch after its issue: 12-fix-the-pager.
    prominent = [branch_name, *(f"#{number}" for number in re.findall(r"(?:^|/)(\d+)-[^\d]", branch_name))]
    for message in messages:
        prominent += [message.partition("\n")[0], *re.findall(rf"{_CLOSING}(.*)", message, re.I)]
    for text in ("\n".join(prominent), "\n".join(messages)):
        # A number with a project's name before it is another project's.
        numbers = [f"#{number}" for _, named, number in re.findall(_NUMBERED, text) if not named]
        keys = [key.upper() for key in re.findall(_KEYED, text, re.I)]
        keys += [key.rpartition("_")[2] for key in keys]  # as in the branch fix_app-12
        if found := [key for key in dict.fromkeys([*keys, *numbers]) if key in known]:
            return found
    return []
