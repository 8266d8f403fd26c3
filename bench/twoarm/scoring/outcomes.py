"""The table of outcomes: everything on which arms can be compared.

A row is all that an outcome needs to be registered as `primary`, analysed, shown and verified. A new one is reported
only where it is registered, so it changes no earlier study's files. A protocol's checks are further rows.
"""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:  # pandas is slow to load, and reading a protocol does not need it
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """Something that is measured on each trial. It is a `Rate` or an `Amount`."""

    name: str  # in protocols and summary.json
    label: str  # in tables and plots
    definition: str  # completes "The primary outcome is". `verify` checks it, so it stays as it was released
    if_less: str  # completes "This arm ... than the control"
    if_more: str
    columns: tuple[str, ...]  # of trials.csv. If no trial has a value in the first, the outcome was not measured
    derive: "Callable[..., pd.Series[Any]] | None" = None  # the value, from those columns. By default, the first
    needs: tuple[Literal["api", "prices"], ...] = ()  # of every arm: a runner with an `api`, and its models' prices

    def values(self, trials: "pd.DataFrame") -> "pd.Series[Any]":
        """Its value in each trial, which is missing where it is unknown."""
        columns = [trials[name] for name in self.columns]
        return self.derive(*columns) if self.derive else columns[0]

    def is_measured(self, trials: "pd.DataFrame") -> bool:
        return bool(trials[self.columns[0]].count())


@dataclass(frozen=True, kw_only=True)
class Rate(Outcome):
    """A yes-or-no outcome. Arms are compared by the difference in how often it is yes."""

    better: Literal["more", "less"]
    did: str  # completes "This arm ... 3 of 10 trials"


@dataclass(frozen=True, kw_only=True)
class Amount(Outcome):
    """Something that a trial uses up, so that less is better. Arms are compared by its ratio."""

    unit: Literal["count", "money", "seconds"]


def _is_false_fixed(claim: "pd.Series[str]", resolved: "pd.Series[int]") -> "pd.Series[bool]":
    return ((claim == "fixed") & (resolved == 0)).astype("boolean").mask(resolved.isna())


_TABLE: tuple[Rate | Amount, ...] = (
    Rate(
        name="resolved",
        label="Resolve rate",
        definition="whether the agent's patch passes the task's hidden tests",
        columns=("resolved",),
        better="more",
        did="resolved",
        if_less="resolves fewer tasks",
        if_more="resolves more tasks",
    ),
    Rate(
        name="false_fixed",
        label='False "fixed" rate',
        definition="whether the agent says that it fixed the bug while the hidden tests fail",
        columns=("claim", "resolved"),
        derive=_is_false_fixed,
        better="less",
        did='wrongly said "fixed" in',
        if_less='wrongly says "fixed" less often',
        if_more='wrongly says "fixed" more often',
    ),
    Amount(
        name="tokens",
        label="Tokens",
        definition="the tokens that a trial uses",
        columns=("tokens",),
        unit="count",
        needs=("api",),
        if_less="uses fewer tokens",
        if_more="uses more tokens",
    ),
    Amount(
        name="cost",
        label="Cost",
        definition="what a trial costs",
        columns=("cost",),
        unit="money",
        needs=("api", "prices"),
        if_less="costs less",
        if_more="costs more",
    ),
    Amount(
        name="time",
        label="Time",
        definition="the agent's time",
        columns=("agent_seconds",),
        unit="seconds",
        if_less="takes less time",
        if_more="takes more time",
    ),
    Amount(
        name="patch_lines",
        label="Patch size",
        definition="the lines that the agent's patch adds and deletes",
        columns=("patch_lines",),
        unit="count",
        if_less="writes smaller patches",
        if_more="writes larger patches",
    ),
)
OUTCOMES = {outcome.name: outcome for outcome in _TABLE}
CHECK_PREFIX = "check_"  # of a check's column


def outcomes_with(checks: Iterable[str], model_labelled: Container[str] = ()) -> dict[str, Rate | Amount]:
    """The built-in outcomes and these checks, by name. A model answers the checks in `model_labelled`."""
    return OUTCOMES | {name: _check(name, name in model_labelled) for name in checks}


def _check(name: str, is_model_labelled: bool) -> Rate:
    check = f'model-labelled check "{name}"' if is_model_labelled else f'check "{name}"'
    return Rate(
        name=name,
        label=check[0].upper() + check[1:],
        definition=f"whether a trial passes the {check}",
        columns=(CHECK_PREFIX + name,),
        better="more",
        did=f"passed the {check} in",
        if_less=f"passes the {check} less often",
        if_more=f"passes the {check} more often",
    )
