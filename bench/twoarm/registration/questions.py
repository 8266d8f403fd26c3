"""The questions that a study's tasks can answer, and the smallest design for each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import inf

import yaml

from twoarm.protocol.power import Design, is_amount
from twoarm.protocol.schema import MAX_REPEATS, CheckKind, Plan

# The standard deviation of a trial's logarithm, among runs of one agent on one task, in public results.
_DEVIATIONS = {"tokens": 0.49, "time": 0.34}
_CHANGE = 0.2  # in an amount
_MARGIN = 0.1
_RULE = {"effect": 0.5, "discordance": 0.55}  # a rule that most trials follow with the layer, and few without
_FIRST_CHECK = "real_test"


@dataclass(frozen=True)
class QuestionPlan:
    """What it takes to answer a question with the planned power."""

    question: str
    design: Design | None  # on the tasks at hand. None if no number of repeats is enough
    similar_tasks: int | None  # how many tasks a claim about similar ones takes. None if too many to compute
    lines: tuple[str, ...]  # that make the protocol that design


def answers(current: Design, written: Design, checks: Mapping[str, CheckKind], has_api: bool) -> list[QuestionPlan]:
    """An answer to each of the usual questions, and to that of `current`. Its lines are changes to `written`."""
    found = []
    for question, asked in _questions(current, checks, has_api):
        design = _with_enough_repeats(asked)
        lines = tuple(_lines(design, written, checks)) if design else ()
        found.append(QuestionPlan(question, design, _tasks_needed(asked), lines))
    return found


def chance_of_answer(design: Design, missing: float = 0) -> float:
    """The chance of showing what is planned, and also equivalence where the design has a margin and arms are alike."""
    from twoarm.stats import power as exact  # scipy is slow to load, and `run` does not need it

    terms = (design.alpha, design.arms - 1)
    if design.primary in _DEVIATIONS:
        return exact.ratio_power(design.pairs, _CHANGE, _DEVIATIONS[design.primary], *terms)
    shown = design.chance(design.sequential(), missing)
    if not design.margin:
        return shown
    if not missing:
        return min(shown, exact.equivalence_power(design.pairs, design.margin, design.plan.discordance, *terms))
    # Each limit has its own fill. This is a little low, since it takes them never to fail together.
    filled = exact.with_missing(0, design.plan.discordance, missing)
    return min(shown, max(0, 2 * exact.non_inferiority_power(design.pairs, design.margin, *filled, *terms) - 1))


def _questions(current: Design, checks: Mapping[str, CheckKind], has_api: bool) -> Iterator[tuple[str, Design]]:
    """Each question, as a fixed design with one repeat."""
    own = replace(current, repeats=1, population="similar_tasks", is_sequential=False)
    plan = Plan(power=current.plan.power, no_worse_discordance=current.plan.no_worse_discordance)
    base = replace(own, primary="resolved", no_worse={}, margin=None, plan=plan)
    usual = {}
    if check := _check_to_ask(current, checks):
        rule = replace(base, primary=check, plan=plan.model_copy(update=_RULE))
        followed = "Is a rule followed 50 points more often"
        usual[f"{followed}?"] = rule
        usual[f"{followed}, at a loss of under 10 points in resolve rate?"] = replace(
            rule, no_worse={"resolved": _MARGIN}
        )
    usual["Does the resolve rate differ by 10 points?"] = base
    usual["Does it differ by 10 points, or lie within 10 points?"] = replace(base, margin=_MARGIN)
    amount = "tokens" if has_api else "time"
    usual[f"Is there a difference of 20% in {amount}?"] = replace(base, primary=amount)
    if own not in usual.values() and not any(map(is_amount, [own.primary, *own.no_worse])):
        yield "The question as it is now planned", own
    yield from usual.items()


def _check_to_ask(current: Design, checks: Mapping[str, CheckKind]) -> str | None:
    if current.primary in checks:
        return current.primary
    # An arm that lacks a skill cannot open it, so `freeze` would refuse that check as the primary outcome.
    return next((name for name in checks if checks[name] != "skill"), None) if checks else _FIRST_CHECK


def _is_enough(design: Design) -> bool:
    return chance_of_answer(design) >= design.plan.power


def _with_enough_repeats(asked: Design) -> Design | None:
    """The design itself if it has the power, since its claim is the wider one. Otherwise one for these tasks."""
    from twoarm.stats import power as exact

    if _is_enough(asked):
        return asked
    here, most = replace(asked, population="these_tasks"), min(MAX_REPEATS, exact.MAX_TASKS // asked.tasks)
    repeats = exact.least(lambda repeats: _is_enough(replace(here, repeats=repeats)), 2, most)
    return replace(here, repeats=repeats) if repeats else None


def _tasks_needed(asked: Design) -> int | None:
    from twoarm.stats import power as exact

    if is_amount(asked.primary):
        return exact.least(lambda tasks: _is_enough(replace(asked, tasks=tasks)), 2, exact.MAX_TASKS)
    return asked.tasks_to_answer()


def _lines(design: Design, written: Design, checks: Mapping[str, CheckKind]) -> Iterator[str]:
    """The keys in which the design differs from the protocol, as YAML."""
    if design.primary == _FIRST_CHECK and not checks:
        yield f"checks: {{{_FIRST_CHECK}: {{builtin: added_failing_test}}}}"
    for key, value in _keys(design).items():
        if value != _keys(written)[key]:
            text = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=inf)
            yield f"{key}: {text.splitlines()[0]}"


def _keys(design: Design) -> dict[str, object]:
    return {
        "primary": design.primary,
        "margin": design.margin,
        "no_worse": dict(design.no_worse),
        "population": design.population,
        "repeats": design.repeats,
        "sequential": design.is_sequential,
        "alpha": design.alpha,
        "plan": design.plan.model_dump(exclude_defaults=True),
    }
