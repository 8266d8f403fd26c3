"""Issues and pull requests as a study keeps them, and an issue's text at a past moment."""

from datetime import datetime

from twoarm.core.storage import Record

# GitHub keeps an issue's first text and its latest 99 edits.
_MOST_REVISIONS = 100


class Revision(Record):
    at: datetime
    body: str | None  # the whole text from then on; None if it was erased


class Rename(Record):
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
