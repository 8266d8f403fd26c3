"""What stands around the decision: what was compared, what happened, what it cost, and how it was tested."""

from collections import Counter
from collections.abc import Iterator, Sequence

from twoarm.core.text import counted, money
from twoarm.protocol.lock import Lock
from twoarm.report.numbers.arms import Analysis, units_of
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.study_sections import arm_in_words
from twoarm.report.pages.wording import in_a_sentence, listed, p_value, times
from twoarm.scoring.outcomes import Rate
from twoarm.study.tasks import SOURCE_PARTS

_MOST_ARMS_DESCRIBED = 4


def what_was_compared(analysis: Analysis, lock: Lock | None) -> str:
    """The design, with the words that the rest of the report uses."""
    tries = "once" if analysis.repeats == 1 else f"{analysis.repeats} times"
    if not lock:
        return (
            f"Each of {counted(analysis.tasks, 'task')} was tried {tries} under each condition, or arm. Each try is a "
            f'trial. The other arms are compared with "{analysis.control}", the control.'
        )
    shown = list(analysis.arms) if len(analysis.arms) <= _MOST_ARMS_DESCRIBED else [analysis.control]
    arms = [
        f'"{name}"{", the control," * (name == analysis.control)} has {arm_in_words(lock, name, only_differences=True)}'
        for name in shown
    ]
    planned = "is to try" if analysis.pending else "was to try up to" if _stopped_early(analysis) else "tried"
    return (
        f"An agent {planned} {counted(analysis.tasks, 'past bug')} (the tasks), {tries} under each condition (the "
        f"arms). Each try is a trial, and resolves its task if hidden tests pass. {'; '.join(arms)}. "
        "A layer is a set of instruction files, such as AGENTS.md."
    )


def _stopped_early(analysis: Analysis) -> bool:
    return analysis.arms[analysis.control].trials < analysis.tasks * analysis.repeats


def result(analysis: Analysis, lock: Lock | None) -> str:
    """A line of counts for each outcome that decides, and for the two that every reader asks about."""
    sentences = []
    for name in dict.fromkeys([analysis.primary, *analysis.no_worse, "resolved", "false_fixed"]):
        if not analysis.comparisons_of(name):
            continue
        outcome = analysis.outcome(name)
        sentences.append(_counts(analysis, outcome) if isinstance(outcome, Rate) else _totals(analysis, [name]))
        if lock and name in lock.registered_checks:
            sentences[-1] += f" That check asks {lock.registered_checks[name].definition}."
    return "\n".join(sentences)


def _counts(analysis: Analysis, rate: Rate) -> str:
    shares = {name: arm.share(rate.name) for name, arm in analysis.arms.items()}
    is_whole = all(shares[name].total == arm.trials for name, arm in analysis.arms.items())
    unit = "trials with a result" if not is_whole else "trials" if analysis.repeats > 1 else "tasks"
    (first, its), *others = shares.items()
    rest = (f'"{name}" {each.count:,} of {each.total:,}' for name, each in others)
    return listed([f'"{first}" {rate.did} {its.count:,} of {its.total:,} {unit}', *rest], ", and ") + "."


def _totals(analysis: Analysis, amounts: Sequence[str]) -> str:
    def of(arm: str) -> str:
        ratios = {name: each for name in amounts for each in analysis.ratios[name] if each.arm == arm}
        parts = [f"{times(each.ratio_of_totals)} in {in_a_sentence(analysis.outcome(n))}" for n, each in ratios.items()]
        return f'"{arm}" came to {listed(parts)}'

    return f"Against the control's totals, {'; '.join(of(each.arm) for each in analysis.verdicts)}." if amounts else ""


def cost(analysis: Analysis, lock: Lock | None) -> str:
    """The spend or, where that is unknown, whatever else the arms used up."""
    if isinstance(analysis, Summary) and analysis.total_cost is not None:
        total = f"Spend, failed attempts included, was {money(analysis.total_cost)} in the price list's currency"
        by_arm = "" if analysis.pending else f": {listed([_spend(analysis, name) for name in analysis.arms])}"
        return f"{total}{by_arm}.{_cost_per_resolved(analysis)}{' Pilots are not counted.' * bool(analysis.pilots)}"
    known = [name for name, found in analysis.ratios.items() if any(each.ratio_of_totals for each in found)]
    totals = _totals(analysis, [name for name in ("cost", "tokens", "time") if name in known])
    if lock and not analysis.pending and any(arm.api for arm in lock.arms.values()):
        why = "some calls had no price or no token counts" if lock.prices else "the protocol has no `prices`"
        return f"Spend is unknown, since {why}. {totals}".strip()
    return totals


def _cost_per_resolved(analysis: Analysis) -> str:
    """An arm that spends more may still pay less for each fix."""
    costs = [arm.model.cost_per_resolved if arm.model else None for arm in analysis.arms.values()]
    if analysis.pending or None in costs or len(costs) > 2:  # further arms are left to the table
        return ""
    each = [f'{money(cost)} on "{name}"' for name, cost in zip(analysis.arms, costs, strict=True)]
    return f" Cost per resolved trial: {listed(each)}."


def _spend(analysis: Analysis, arm: str) -> str:
    its, control = analysis.arms[arm].spend, analysis.arms[analysis.control].spend
    if its is None:
        return f'nothing on "{arm}", which called no model'
    multiple = f" ({times(its / control)} the control's)" if control and arm != analysis.control else ""
    return f'{money(its)} on "{arm}"{multiple}'


def statistical_test(analysis: Analysis) -> str:
    """The test of the primary outcome, for a reviewer."""
    if not (found := analysis.comparisons_of(analysis.primary)):
        return ""
    name = listed(sorted({each.test for each in found}))
    unit, complete, _ = units_of(found[0])
    if len(found) == 1:
        figures = f" on {counted(complete, unit)}: p = {p_value(found[0].p)}"
    else:
        figures = ", with Holm's correction for several arms: "
        figures += listed([f'p = {p_value(each.p_adjusted)} for "{each.arm}"' for each in found])
    sentences = [f"{name[0].upper()}{name[1:]} test{figures.replace('= under', '<')}.", *_sequential_stop(analysis)]
    sentences.append("p is how often luck alone would give a gap at least this large.")
    if found[0].pairs:
        sentences.append("A pair is the two arms' trials of one task and repeat.")
    if incomplete := max(units_of(each)[2] for each in found):
        sentences.append(f"The interval also allows for {counted(incomplete, f'incomplete {unit}')}.")
    return " ".join(sentences)


def _sequential_stop(analysis: Analysis) -> Iterator[str]:
    """Where a sequential design ended, and what that means for the result."""
    if isinstance(analysis, Summary) and (look := analysis.sequential):
        where = f"at its planned look {look.look}, where p had to be {look.level:g} or less."
        yield {
            "stop_for_difference": f"The run stopped early {where} An early stop tends to overstate the effect.",
            "stop_for_futility": f"The run gave up on a difference {where} That does not show equivalence.",
            "finished": f"The run ended {where}",
        }[look.action]


def statements(summary: Summary) -> str:
    """How the text that the agent was given was made: by its origin, and then by each step that changed it."""
    origins, steps = Counter[str](), Counter[str]()
    for source, count in sorted(summary.statement_sources.items()):
        origin, *changes = source.split("+")
        origins[origin] += count
        # A model's draft takes the place of whatever was added before it.
        steps.update(dict.fromkeys(["model"] if "model" in changes else changes, count))
    if edited := summary.task_flags.get("statement_edited"):
        steps["edited by hand"] = edited
    by_origin, by_step = (
        listed([f"{count:,} {SOURCE_PARTS.get(part, part)}" for part, count in each.most_common()])
        for each in (origins, steps)
    )
    sentences = [f"Statements (what the agent is told of a bug): {by_origin}."]
    if steps:
        sentences.append(f"Of those, {by_step}.")
    if origins.keys() & {"pull_request", "commit"} or steps.keys() & {"changelog", "model"}:
        sentences.append("Text whose author knew the fix may hint at it.")
    return " ".join(sentences)
