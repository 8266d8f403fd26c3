"""Lists the changes that were merged into a branch: merge commits, squashes and direct commits."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from twoarm.core.errors import BadInput
from twoarm.repository.git import Repository

_LONG_LIVED = (
    r"(?:stable|dev|develop|development|next|staging|production|releases?(?:[-/][\w.]+)?|v?\d+\.[\d.x]+[\w-]*)"
)
_BRANCH_SYNC = re.compile(
    rf"(?:merge|sync)(?: remote-tracking)?(?: branch| tag)? [`'\"]?(?:origin/|upstream/)?"
    rf"(?:main|master|trunk|{_LONG_LIVED})[`'\"]?(?: (?:back )?(?:into|to|of|with|\(#).*)?"
    rf"|(?:back|forward)[- ]?port\w* (?:changes |fixes )?from [`'\"]?(?:main|master|{_LONG_LIVED})\b.*"
    # Not main or master here: contributors open ordinary pull requests from those.
    rf"|merge pull request #\d+ from [^/\s]+/{_LONG_LIVED}",
    re.I,
)
_PULL_REQUEST = re.compile(r"^Merge pull request #(\d+)|\(#(\d+)\)$|^Merged PR (\d+)|\(pull request #(\d+)\)$")
_MERGE_REQUEST = re.compile(r"^See merge request \S*!(\d+)", re.M)


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    date: datetime
    message: str

    @property
    def subject(self) -> str:
        return self.message.partition("\n")[0].strip()

    @property
    def pull_request(self) -> str | None:
        found = _PULL_REQUEST.search(self.subject) or _MERGE_REQUEST.search(self.message)
        return next(filter(None, found.groups())) if found else None


@dataclass(frozen=True)
class Change:
    """Its base is its first parent, so base plus change is exactly the merged tree."""

    commit: Commit
    branch: tuple[Commit, ...] = ()  # a merged branch's own commits, oldest first
    joins_branches: bool = False


def list_changes(repository: Repository, revisions: str) -> list[Change]:
    """Newest first. `revisions` is a revision, or a range `OLD..NEW`."""
    if "..." in revisions:
        raise BadInput(f"`{revisions}` has three dots. Give a revision, or a range such as v1.0..main.")
    oldest, dots, newest = revisions.rpartition("..")
    tip = repository.commit(newest or "HEAD")
    excluded = [f"^{repository.commit(oldest or 'HEAD')}"] if dots else []
    log = repository.git("log", "-z", "--format=%H%n%P%n%ct%n%B", tip, *excluded, "--")
    commits = {}
    for entry in log.decode(errors="replace").split("\0")[:-1]:
        name, parents, seconds, message = entry.split("\n", 3)
        date = datetime.fromtimestamp(int(seconds or 0), UTC)
        commits[name] = Commit(name, tuple(parents.split()), date, message.replace("\r\n", "\n").strip())
    oldest_first = list(_walk(commits, tip))
    return sorted(oldest_first, key=lambda change: change.commit.date)[::-1]


def _walk(commits: Mapping[str, Commit], tip: str) -> Iterator[Change]:
    """Goes oldest first, so that what a merge brings in is exactly what has not been seen."""
    unseen = dict(commits)

    def line_from(name: str) -> list[Commit]:
        line = []
        while commit := unseen.get(name):
            line.append(commit)
            name = commit.parents[0] if commit.parents else ""
        return line

    pending = line_from(tip)
    while pending:
        commit = pending.pop()
        if not unseen.pop(commit.id, None):
            continue
        side = [other for parent in commit.parents[1:] for other in line_from(parent)]
        if len(commit.parents) > 1 and _joins_branches(commit, side):
            # The merge is no task, but the fixes inside it are.
            yield Change(commit, joins_branches=True)
            pending += side
            continue
        ancestors = list(commit.parents[1:])
        while ancestors:
            if ancestor := unseen.pop(ancestors.pop(), None):
                ancestors += ancestor.parents
        yield Change(commit, tuple(other for other in reversed(side) if len(other.parents) == 1))


def _joins_branches(merge: Commit, side: list[Commit]) -> bool:
    # Only pull requests land on a long-lived branch. "(#12)" on a plain commit may just cite an issue.
    landed = [commit for commit in side if commit.pull_request not in (None, merge.pull_request)]
    merges = [commit for commit in landed if len(commit.parents) > 1]
    holds_pull_requests = len({commit.pull_request for commit in landed}) > (1 if merges else 2)
    return len(merge.parents) > 2 or holds_pull_requests or bool(_BRANCH_SYNC.fullmatch(merge.subject))
