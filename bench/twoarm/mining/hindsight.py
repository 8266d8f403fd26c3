"""What later history says about a fix: that it was taken back, or soon needed fixing itself."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain

from twoarm.mining.diffs import Diff, Lines
from twoarm.mining.history import Change
from twoarm.mining.trackers.issues import closed_issues
from twoarm.repository.git import Repository
from twoarm.repository.mainline import Commit

HORIZON = timedelta(days=365)  # for comparing content
_SOON = timedelta(days=30)
_ALL, _MOST = 0.9, 0.7
_TELLING_LINE = re.compile(r"(?!#|//|/?\*|import |from )(?=.*[(=\[]).{12}")
_REVERTED_COMMIT = re.compile(r"(?<!partially )\breverts?:? (?:commit )?([0-9a-f]{7})[0-9a-f]*\b", re.I)
_REVERTED_NUMBER = re.compile(
    r"^\W*(?:this )?reverts?:? (?:PR |pull request |merge request )?(?:[\w./-]+)?([#!]\d+)", re.I | re.M
)
_REVERTED_TITLE = re.compile(r"""^revert(?:\(.*?\))?:? ["'“]?(.+?)["'”]?(?: \(#\d+\))?$""", re.I | re.M)
_CITED = re.compile(r"(?:(?<![\w./-])[\w.-]+/[\w./-]+)?#\d+|!\d+|\b[0-9a-f]{7}(?=[0-9a-f]*\b)")


@dataclass(frozen=True, eq=False)
class _Later:
    commit: Commit
    sizes: Mapping[str, int]  # by file
    is_fix: bool


_Index = dict[str, dict[str, list[_Later]]]  # by file, then line


class Hindsight:
    """The changes that came after a fix. It must be shown them newest first."""

    def __init__(self, repository: Repository, history: Sequence[Change]) -> None:
        self._repository = repository
        self._age = {change.commit.id: index for index, change in enumerate(history)}
        self._reverts = _reverts_by_message(reversed(history))
        self._adding: _Index = defaultdict(lambda: defaultdict(list))
        self._removing: _Index = defaultdict(lambda: defaultdict(list))
        self._citing: dict[str, list[_Later]] = defaultdict(list)

    def add(self, change: Change, diff: Diff, is_fix: bool) -> None:
        """Takes in a change, once it has been asked about."""
        later = _Later(change.commit, diff.net_sizes, is_fix)
        for index, changed in ((self._adding, diff.added), (self._removing, diff.removed)):
            for file, lines in changed.items():
                by_line = index[file]
                for line in lines:
                    by_line[line].append(later)
        for name in _CITED.findall("\n".join(change.messages).lower()) if is_fix and later.sizes else ():
            self._citing[name].append(later)

    def revert_of(self, change: Change, diff: Diff) -> Commit | None:
        """The commit that took a fix back, unless the fix landed again afterwards."""
        size = sum(diff.net_sizes.values())
        # Lines that only vanish may have been rewritten in another file. Old lines that come back were not.
        is_swap = any(diff.added.values()) and any(diff.removed.values())
        reverts = self._standing_reverts(change.commit.id) + [
            later.commit
            for later, undone in (_hits(diff.added, self._removing) + _hits(diff.removed, self._adding)).items()
            if undone >= _ALL * size
            and undone >= _ALL * sum(n for file, n in later.sizes.items() if file in diff.added or not is_swap)
            and later.commit.date - change.commit.date <= HORIZON
            and not self._standing_reverts(later.commit.id)
            and self._repository.is_ancestor(change.commit.id, later.commit.id)
        ]
        last = min(reverts, key=lambda commit: self._age[commit.id], default=None)
        if last and all(self._age[again.commit.id] > self._age[last.id] for again in self._repeats(diff)):
            return last
        return None

    def second_fix_of(self, change: Change, diff: Diff) -> Commit | None:
        """A fix, within 30 days, that rewrites its code, cites it, or closes the same issue."""
        names = [change.commit.id[:7], *filter(None, [change.number])]
        names += [key.removeprefix("/") for key in closed_issues("\n".join(change.messages), repository="/")]
        code = {file: set(filter(_TELLING_LINE.match, lines)) for file, lines in diff.added.items()}
        found = [*_hits(code, self._removing), *(later for name in names for later in self._citing.get(name, ()))]
        soon = {later for later in found if later.is_fix and later.commit.date - change.commit.date <= _SOON}
        others = soon.difference(self._repeats(diff)) if soon else ()
        return max((later.commit for later in others), key=lambda commit: self._age[commit.id], default=None)

    def _repeats(self, diff: Diff) -> list[_Later]:
        redone = _hits(diff.added, self._adding) + _hits(diff.removed, self._removing)
        return [later for later, count in redone.items() if count >= _MOST * sum(diff.net_sizes.values())]

    def _standing_reverts(self, commit: str) -> list[Commit]:
        return [revert for revert in self._reverts.get(commit, ()) if not self._standing_reverts(revert.id)]


def _hits(changed: Lines, index: _Index) -> Counter[_Later]:
    return Counter(chain.from_iterable(index[file].get(line, ()) for file, lines in changed.items() for line in lines))


def _reverts_by_message(oldest_first: Iterable[Change]) -> dict[str, list[Commit]]:
    reverts: dict[str, list[Commit]] = defaultdict(list)
    known: dict[str, str] = {}  # hashes, numbers and titles
    for change in oldest_first:
        commit = change.commit
        # A longer branch may put back what it reverts, so only its content counts.
        whole = (commit, *change.branch) if len(change.branch) == 1 else (commit,)
        for message in (each.message for each in whole):
            if "evert" in message and not re.search(r"\bpart(ial(ly)?|ly|s? of)\b", message.partition("\n")[0], re.I):
                # A title is used only where there is nothing more exact, since two changes may share one.
                names = [*_REVERTED_COMMIT.findall(message), *_REVERTED_NUMBER.findall(message)]
                for name in names or _REVERTED_TITLE.findall(message):
                    if name in known:
                        reverts[known[name]].append(commit)
        for each in whole:
            known |= dict.fromkeys([each.id[:7], each.subject, each.subject.partition(" (#")[0]], commit.id)
        if change.number:
            known[change.number] = commit.id
    return reverts
