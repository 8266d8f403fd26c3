"""Replays a gate over the changes that landed on a branch."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Literal

from scipy.special import betaincinv

from twoarm.backtest.gates import Outcome, Scope, SilentRevert, Verdict, could_not_run
from twoarm.core.errors import BadInput
from twoarm.core.storage import Record
from twoarm.repository.git import Repository
from twoarm.repository.mainline import Landed, cut_commits, mainline, messages_in

_TAIL = 0.025


class Rate(Record):
    failed: int
    passed: int
    could_not_run: int
    units: int  # tasks or commits
    rate: float | None  # the mean over units of the share that failed, among the changes with a verdict
    interval: tuple[float, float] | None  # 95%; it holds however the others would have gone


def rate_of(units: Iterable[Sequence[Outcome]]) -> Rate:
    """Each unit holds its changes' outcomes. These may depend on each other, so a unit counts once."""
    counts = [Counter(unit) for unit in units if unit]
    total = sum(counts, Counter[Outcome]())
    shares = [each["fail"] / (each["fail"] + each["pass"]) for each in counts if each["fail"] + each["pass"]]
    failed, passed = ([each[outcome] / each.total() for each in counts] for outcome in ("fail", "pass"))
    return Rate(
        failed=total["fail"],
        passed=total["pass"],
        could_not_run=total["could_not_run"],
        units=len(counts),
        rate=sum(shares) / len(shares) if shares else None,
        interval=(_at_least(failed), 1 - _at_least(passed)) if counts else None,
    )


def _at_least(shares: list[float]) -> float:
    if set(shares) <= {0, 1}:
        # Here Gaffke's bound is Clopper and Pearson's, which is quick even for thousands of commits.
        ones = sum(shares)
        return float(betaincinv(ones, len(shares) - ones + 1, _TAIL)) if ones else 0.0
    from twoarm.stats.paired import lower_limit

    return (lower_limit([2 * share - 1 for share in shares], _TAIL) + 1) / 2


SHALLOW = could_not_run("shallow_clone", "This clone lacks the commit's parent. `git fetch --unshallow` brings it.")


class Replayed(Verdict):
    commit: str
    date: datetime
    subject: str
    is_incident: bool


class Incidents(Record):
    caught: Rate
    others_flagged: Rate
    missed: tuple[str, ...]
    outside: tuple[str, ...]  # listed, and not in the range


class HistoryBacktest(Record):
    format: Literal[1] = 1
    checked: int  # commits that passed or failed
    flagged: tuple[str, ...]
    errors: tuple[str, ...]  # commits on which the gate could not run
    is_shallow: bool
    flag_rate: Rate
    incidents: Incidents | None
    commits: tuple[Replayed, ...]  # newest first, as the lists above


class Span:
    """The commits to replay, oldest first."""

    def __init__(self, repository: Repository, revisions: str, limit: int | None) -> None:
        if "..." in revisions:
            raise BadInput(f"`{revisions}` has three dots. Give a revision, or a range such as v1.0..main.")
        oldest, dots, newest = revisions.rpartition("..")
        limits = [f"^{repository.commit(oldest or 'HEAD')}"] if dots else []
        limits += [f"--max-count={limit}"] if limit else []
        self.repository = repository
        self.commits = mainline(repository, repository.commit(newest or "HEAD"), *limits)
        self.cut = cut_commits(repository)
        if not self.commits:
            raise BadInput(f"The range `{revisions}` holds no commits. Put the older revision first.")

    def messages(self, commit: Landed) -> list[str]:
        return list(messages_in(self.repository, commit).values())

    def paths(self) -> set[str]:
        """All that a commit of the span has, or deletes."""
        tip = self.commits[-1].id
        changed = (path for commit in self.commits for path in commit.files)
        return {*self.repository.tree(tip), *self.repository.submodules(tip), *changed}

    def landing_of(self, incident: str) -> str | None:
        """The commit of the span that brought this one in."""
        position = bisect_left(self.commits, True, key=lambda commit: self.repository.is_ancestor(incident, commit.id))
        if position == len(self.commits):
            return None
        found = self.commits[position]
        return found.id if incident in messages_in(self.repository, found) else None


def replay_gate(span: Span, gate: SilentRevert | Scope) -> dict[str, Verdict]:
    if isinstance(gate, Scope):
        gate.require_matches(span.paths())
    elif span.commits[0].parents:
        # Contents from before the range are older contents too.
        for commit in mainline(span.repository, span.commits[0].parents[0]):
            gate.remember(commit)
    verdicts = {}
    for commit in span.commits:
        is_cut = commit.id in span.cut
        verdicts[commit.id] = SHALLOW if is_cut else gate.judge(commit.files, partial(span.messages, commit))
        if isinstance(gate, SilentRevert):
            gate.remember(commit)
    return verdicts


def summarize_history(span: Span, verdicts: Mapping[str, Verdict], incidents: list[str] | None) -> HistoryBacktest:
    landings = {name: name if name in verdicts else span.landing_of(name) for name in incidents or ()}
    landed = set(landings.values())
    commits = [
        Replayed(
            commit=commit.id,
            date=commit.date,
            subject=commit.subject,
            is_incident=commit.id in landed,
            **verdicts[commit.id].model_dump(),
        )
        for commit in reversed(span.commits)
    ]
    known = Incidents(
        caught=rate_of([each.outcome] for each in commits if each.is_incident),
        others_flagged=rate_of([each.outcome] for each in commits if not each.is_incident),
        missed=tuple(each.commit for each in commits if each.is_incident and each.outcome == "pass"),
        outside=tuple(name for name, landing in landings.items() if not landing),
    )
    return HistoryBacktest(
        checked=sum(each.outcome != "could_not_run" for each in commits),
        flagged=tuple(each.commit for each in commits if each.outcome == "fail"),
        errors=tuple(each.commit for each in commits if each.outcome == "could_not_run"),
        is_shallow=bool(span.cut),
        flag_rate=rate_of([each.outcome] for each in commits),
        incidents=known if incidents else None,
        commits=tuple(commits),
    )
