"""The decision on an arm, from its primary outcome and the outcomes that must be no worse.

`adopt` needs every one of its tests to succeed, so it is wrong no more often than the one whose claim is false. That is
why the tests need no correction for their number.
"""

from collections.abc import Collection
from typing import Literal

from twoarm.stats.criteria import Direction, Interval, MarginVerdict, Population

Decision = Literal["adopt", "reject", "no_difference", "undecided"]
NoWorseVerdict = Literal["holds", "fails", "not_shown"]


def no_worse_verdict(gain: Interval, margin: float) -> NoWorseVerdict:
    """Whether an interval rules out a loss of the margin, shows a larger loss, or does neither."""
    if gain[0] > -margin:
        return "holds"
    return "fails" if gain[1] < -margin else "not_shown"


def decision_of(
    direction: Direction, margin: MarginVerdict | None, no_worse: Collection[NoWorseVerdict], population: Population
) -> Decision:
    """What to do with an arm. A direction on these tasks counts only if they are the registered population."""
    shown = direction.removesuffix("_on_these_tasks") if population == "these_tasks" else direction
    if shown == "worse" or "fails" in no_worse:
        return "reject"
    if "not_shown" in no_worse:
        return "undecided"
    if shown == "better":
        return "adopt"
    return "no_difference" if margin == "equivalent" else "undecided"
