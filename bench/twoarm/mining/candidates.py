"""Everything before validation: from a range of history to judged candidates. It needs no sandbox."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from twoarm.core.work import Progress
from twoarm.mining.diffs import Diff, changed_paths, read_diffs
from twoarm.mining.hindsight import HORIZON, Hindsight
from twoarm.mining.history import Change, Ends, PullRequests, ends_of, joined, list_changes
from twoarm.mining.screens import Screened, Screens
from twoarm.mining.sources import Account, Sources
from twoarm.mining.usage import Usage
from twoarm.repository.git import Repository
from twoarm.study.study import BuiltInPatterns, Study

# Small at first, so that `mine --limit` asks GitHub for little more than it needs.
_FIRST_BATCH, _LARGEST_BATCH = 50, 400


class _Batch(NamedTuple):
    changes: Sequence[Change]
    accounts: Mapping[str, Account]
    paths: Mapping[str, list[str]]
    diffs: Future[dict[str, Diff]]


def screen_history(study: Study, repository: Repository, revisions: str = "HEAD") -> list[Screened]:
    """Newest first. Stores nothing but GitHub's answers. Duplicates pass, since validation decides between them."""
    return list(Screening(study, repository, Sources(study, Progress()), ends_of(repository, revisions)))


class Screening:
    def __init__(
        self, study: Study, repository: Repository, sources: Sources, ends: Ends, only_tip: bool = False
    ) -> None:
        self._repository, self._sources = repository, sources
        by_name = study.path_rules(BuiltInPatterns())
        # The newest tree speaks for all of history. Validation asks each candidate's own.
        usage = Usage(repository, repository.tree(ends.tip), by_name, study.settings.tests)
        self._rules = by_name.corrected(usage.shipped(), ())
        changes = list_changes(repository, ends.tip, ends.excluded)
        self.changes = [change for change in changes if not only_tip or change.commit.id == ends.tip]
        self._wanted = {change.commit.id for change in self.changes}
        is_everything = ends.latest == ends.tip and not ends.excluded
        self._history = changes if is_everything else joined(self.changes, list_changes(repository, ends.latest))
        self._hindsight = Hindsight(repository, self._history)
        self._pull_requests = PullRequests(sources.github, {change.commit.id: change for change in self._history})
        self._screens = Screens(study, repository, self._rules, self._hindsight)

    def __iter__(self) -> Iterator[Screened]:
        if not self.changes:
            return
        oldest, newest = self.changes[-1].commit.date, self.changes[0].commit.date
        # What came after the range is read too, since it may take a fix back.
        pending = [change for change in self._history if oldest <= change.commit.date <= newest + HORIZON]
        size, started = _FIRST_BATCH, deque[_Batch]()
        with ThreadPoolExecutor(1) as pool:
            while pending or started:
                # Once mining goes deep, git works on the next batch while this one is judged.
                while pending and len(started) < (2 if size == _LARGEST_BATCH else 1):
                    started.append(self._start(pending[:size], pool))
                    pending, size = pending[size:], min(2 * size, _LARGEST_BATCH)
                yield from self._judge(started.popleft())

    def _start(self, changes: Sequence[Change], pool: ThreadPoolExecutor) -> _Batch:
        wanted = (c.commit.id for c in changes if c.commit.id in self._wanted and not c.joins_branches)
        self._sources.github.fetch_pull_requests(wanted)
        changes = [self._pull_requests.applied_to(change) for change in changes]
        whole = [change for change in changes if not (change.joins_branches or change.part_of)]
        paths = defaultdict(list, changed_paths(self._repository, whole))
        self._sources.fetch_issues(
            c for c in whole if c.commit.id in self._wanted and not self._screens.shape(c, paths[c.commit.id])
        )
        accounts = {change.commit.id: self._sources.account_of(change) for change in changes}
        source = {commit: list(filter(self._rules.is_counted, each)) for commit, each in paths.items()}
        read = [
            change
            for change in whole
            if self._screens.needs_diff(change, accounts[change.commit.id].kind, source.get(change.commit.id, []))
        ]
        read_paths = {path for change in read for path in source[change.commit.id]}
        return _Batch(changes, accounts, paths, pool.submit(read_diffs, self._repository, read, read_paths))

    def _judge(self, batch: _Batch) -> Iterator[Screened]:
        diffs = batch.diffs.result()
        for change in batch.changes:
            commit = change.commit.id
            account, diff = batch.accounts[commit], diffs.pop(commit, Diff())
            if commit in self._wanted:
                yield self._screens.judge(change, account, batch.paths[commit], diff)
            self._hindsight.add(change, diff, is_fix=account.kind in ("fix", "revert"))
