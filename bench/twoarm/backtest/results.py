"""What a gate said of one change, and how often it failed many."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

from scipy.special import betaincinv

from twoarm.core.storage import Record

GateOutcome = Literal["pass", "fail", "could_not_run"]

_TAIL = 0.025  # of a 95% interval


class GateResult(Record):
    """What a gate said of one change."""

    outcome: GateOutcome
    reason: str | None = None  # a stable code, for could-not-run
    detail: str = ""  # the files at fault, or the end of the command's output


PASS = GateResult(outcome="pass")


def could_not_run(reason: str, detail: str = "") -> GateResult:
    return GateResult(outcome="could_not_run", reason=reason, detail=detail)


class FailRate(Record):
    """How often a gate failed the changes of a group."""

    failed: int
    passed: int
    could_not_run: int
    units: int  # tasks or commits
    rate: float | None  # the mean over units of the share that failed, among the changes with a verdict
    interval: tuple[float, float] | None  # 95%; it holds however the others would have gone


def rate_of(units: Iterable[Sequence[GateOutcome]]) -> FailRate:
    """The fail rate over units, each of which holds its changes' outcomes.

    Those may depend on each other, so a unit counts once.
    """
    counts = [Counter(unit) for unit in units if unit]
    total = sum(counts, Counter[GateOutcome]())
    shares = [each["fail"] / (each["fail"] + each["pass"]) for each in counts if each["fail"] + each["pass"]]
    failed = [each["fail"] / each.total() for each in counts]
    passed = [each["pass"] / each.total() for each in counts]
    return FailRate(
        failed=total["fail"],
        passed=total["pass"],
        could_not_run=total["could_not_run"],
        units=len(counts),
        rate=sum(shares) / len(shares) if shares else None,
        interval=(_at_least(failed), 1 - _at_least(passed)) if counts else None,
    )


def _at_least(shares: list[float]) -> float:
    """The lower confidence limit of the mean share."""
    if set(shares) <= {0, 1}:
        # Here Gaffke's bound is Clopper and Pearson's, which is quick even for thousands of commits.
        ones = sum(shares)
        return float(betaincinv(ones, len(shares) - ones + 1, _TAIL)) if ones else 0.0
    from twoarm.stats.paired import lower_limit  # statsmodels is slow to load, and history never needs it

    return (lower_limit([2 * share - 1 for share in shares], _TAIL) + 1) / 2
