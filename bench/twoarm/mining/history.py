"""The changes that were merged into a branch, each lined up with its pull request."""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import NamedTuple

from twoarm.core.errors import BadInput
from twoarm.mining.trackers.github import GitHub
from twoarm.mining.trackers.issues import PullRequest
from twoarm.repository.git import Repository, as_user
from twoarm.repository.mainline import Commit, read_log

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
_MERGE_REQUEST = re.compile(r"^See merge request \S*(!\d+)", re.M)


@dataclass(frozen=True)
class Change:
    """What was merged as one: a commit, a merge with its branch, or a rebased pull request."""

    commit: Commit
    branch: tuple[Commit, ...] = ()  # a merged branch's own commits, oldest first
    joins_branches: bool = False
    # The rest is what GitHub adds.
    merged_by: PullRequest | None = None
    part_of: str | None = None  # the last commit of the rebased pull request that it belongs to
    doubt: str = ""  # about its base

    @property
    def is_rebased(self) -> bool:
        return bool(self.branch) and self.branch[-1] is self.commit

    @property
    def base(self) -> str:
        """A first parent, so that base plus change is exactly the merged tree. Empty if there is none."""
        first = self.branch[0] if self.is_rebased else self.commit
        return first.parents[0] if first.parents else ""

    @property
    def number(self) -> str | None:
        """Its pull request, as it is cited."""
        return f"#{self.merged_by.number}" if self.merged_by else _pull_request_of(self.commit)

    @property
    def messages(self) -> list[str]:
        return [commit.message for commit in (self.commit, *self.branch)]

    @property
    def began(self) -> datetime:
        """The first sign of work on it, in its author's time zone."""
        commits, pull = (*self.branch, self.commit), self.merged_by
        signs = [pull.created_at, *(each.authored_at for each in pull.commits)] if pull else []
        return min([*signs, *(commit.authored for commit in commits)]).astimezone(commits[0].authored.tzinfo)


class RevisionRange(NamedTuple):
    """The part of history to mine."""

    tip: str
    excluded: str | None
    latest: str  # HEAD, if that comes after the tip
    since: date | None

    def is_in_period(self, change: Change) -> bool:
        """Each change goes by its own day in UTC. `git log --since` would stop at the first older one."""
        return not self.since or change.commit.date.date() >= self.since


def resolve_range(repository: Repository, revisions: str, since: date | None = None) -> RevisionRange:
    """The commits that a revision, or a range `OLD..NEW`, names."""
    if "..." in revisions:
        raise BadInput(f"`{revisions}` has three dots. Give a revision, or a range such as v1.0..main.")
    oldest, dots, newest = revisions.rpartition("..")
    tip, head = repository.commit(newest or "HEAD"), as_user(repository.path, "rev-parse", "-q", "--verify", "HEAD")
    latest = head.stdout.strip() or tip
    excluded = repository.commit(oldest or "HEAD") if dots else None
    is_later = latest == tip or repository.is_ancestor(tip, latest)
    return RevisionRange(tip, excluded, latest if is_later else tip, since)


def list_changes(repository: Repository, tip: str, excluded: str | None = None) -> list[Change]:
    """The changes that lead to `tip` and not to `excluded`, newest first."""
    revisions = [tip, f"^{excluded}"] if excluded else [tip]
    commits = {commit.id: commit for commit in read_log(repository, *revisions)}
    oldest_first = list(_walk(commits, tip))
    return sorted(oldest_first, key=lambda change: change.commit.date)[::-1]


def joined(changes: Sequence[Change], others: Sequence[Change]) -> list[Change]:
    """The changes of both lists, newest first. Where both have a commit, `changes` gives it."""
    by_commit = {change.commit.id: change for change in (*others, *changes)}
    return sorted(by_commit.values(), key=lambda change: change.commit.date, reverse=True)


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
        ancestors, branch = list(commit.parents[1:]), deque[Commit]()
        while ancestors:
            if ancestor := unseen.pop(ancestors.pop(), None):
                ancestors += ancestor.parents
                branch.extendleft([ancestor] if len(ancestor.parents) == 1 else [])
        yield Change(commit, tuple(sorted(branch, key=lambda other: other.date)))


def _joins_branches(merge: Commit, side: list[Commit]) -> bool:
    # Only pull requests land on a long-lived branch. "(#12)" on a plain commit may just cite an issue.
    landed = [commit for commit in side if _pull_request_of(commit) not in (None, _pull_request_of(merge))]
    merges = [commit for commit in landed if len(commit.parents) > 1]
    holds_pull_requests = len(set(map(_pull_request_of, landed))) > (1 if merges else 2)
    return len(merge.parents) > 2 or holds_pull_requests or bool(_BRANCH_SYNC.fullmatch(merge.subject))


def _pull_request_of(commit: Commit) -> str | None:
    """The pull request that a commit's message cites. On GitLab, !7 is a merge request and #7 an issue."""
    if found := _PULL_REQUEST.search(commit.subject):
        return "#" + next(filter(None, found.groups()))
    found = _MERGE_REQUEST.search(commit.message)
    return found[1] if found else None


class PullRequests:
    """Lines changes up with what GitHub says of them."""

    def __init__(self, github: GitHub, history: Mapping[str, Change]) -> None:
        self._github = github
        self._history = history
        self._parts: dict[str, str] = {}

    def applied_to(self, change: Change) -> Change:
        """The change with its pull request and its true base. Changes must come newest first."""
        commit = change.commit
        if commit.id in self._parts:
            return replace(change, part_of=self._parts[commit.id])
        pull = self._github.pull_request(commit.id)
        if not pull or change.joins_branches:
            return change
        proposed = {each.id for each in pull.commits}
        if pull.merge_commit != commit.id:
            merged = self._history.get(pull.merge_commit or "")
            if merged.joins_branches if merged else (pull.merge_commit and commit.id in proposed):
                return change  # that carried a long-lived branch, and says nothing about this fix
            if len(proposed) == 1 or (commit.id not in proposed and proposed.intersection(commit.parents[1:])):
                return replace(change, merged_by=pull)
            return replace(change, merged_by=pull, doubt=f"It is only a part of the pull request #{pull.number}.")
        if len(commit.parents) > 1 and commit.id not in proposed:
            return replace(change, merged_by=pull)
        return self._squashed_or_rebased(replace(change, merged_by=pull), pull)

    def _squashed_or_rebased(self, change: Change, pull: PullRequest) -> Change:
        own = [(each.authored_at, each.subject) for each in pull.commits if not each.is_merge]
        replayed: list[Commit] = []
        unmatched = list(own)
        commit: Commit | None = change.commit
        while commit and len(commit.parents) == 1 and (commit.authored, commit.subject) in unmatched:
            unmatched.remove((commit.authored, commit.subject))
            replayed.insert(0, commit)
            commit = earlier.commit if (earlier := self._history.get(commit.parents[0])) else None
        is_all_listed = len(pull.commits) == pull.commit_count
        if replayed and not unmatched and is_all_listed:
            self._parts |= {each.id: change.commit.id for each in replayed[:-1]}
            return replace(change, branch=tuple(replayed)) if len(replayed) > 1 else change
        # A squash is a new commit, or looks like the first. It follows nothing of the same pull request.
        looks_new = not replayed or [(each.authored, each.subject) for each in replayed] == own[:1]
        parent = self._history.get(change.base)
        follows_itself = self._github.pull_request(change.base) == pull or (
            parent and (parent.commit.authored, parent.commit.subject) in own
        )
        if looks_new and not follows_itself and len(change.commit.parents) == 1:
            return change
        found = f"{len(replayed)} of the {pull.commit_count} commits of the pull request #{pull.number}"
        return replace(change, doubt=f"History ends in {found}, so its parent may hold a part of the fix.")
