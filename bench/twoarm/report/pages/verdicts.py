"""Each arm's verdict in words: the decision, and the figures behind it."""

from twoarm.core.text import counted
from twoarm.report.numbers.arms import Analysis, ArmVerdict
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.decision import decision_sentences
from twoarm.report.pages.parts import VerdictText
from twoarm.report.pages.wording import (
    better_and_worse,
    confidence,
    estimate_of,
    findings,
    for_similar_tasks,
    in_a_sentence,
    interval_of,
    margin_size,
    p_value,
    times,
    units_of,
)
from twoarm.scoring.outcomes import Outcome, Rate
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio


def verdicts_of(name: str, analysis: Analysis) -> list[VerdictText]:
    """A verdict for each arm but the control or, while trials are pending, one on progress."""
    if analysis.pending:
        return [_progress(name, analysis)]
    return [_verdict(analysis, each) for each in analysis.verdicts]


def _verdict(analysis: Analysis, verdict: ArmVerdict) -> VerdictText:
    def compared(outcome: str) -> Comparison | Ratio:
        return next(each for each in analysis.comparisons_of(outcome) if each.arm == verdict.arm)

    found = compared(analysis.primary)
    decision, limits = decision_sentences(analysis, verdict)
    return VerdictText(
        headline=_headline(analysis, found),
        plain=_plain(analysis, analysis.primary, found),
        detail=_detail(analysis, found),
        decision=decision,
        limits=limits,
        no_worse=[_plain(analysis, name, compared(name)) for name in verdict.no_worse if name != analysis.primary],
    )


def _progress(name: str, analysis: Analysis) -> VerdictText:
    done = sum(arm.trials for arm in analysis.arms.values())
    step = f"`twoarm run {name}` goes on with them."
    if isinstance(analysis, Summary) and analysis.is_spend_exhausted:
        step = "The run has reached `limits.spend`, and a higher limit needs an amendment."
    elif isinstance(analysis, Summary) and (look := analysis.sequential):
        after = counted(look.rounds, "round") if look.rounds else counted(look.tasks, "task")
        step += f" The design may stop sooner: look {look.look} comes after {after}."
    return VerdictText(
        f"No verdict yet: {analysis.pending} of {done + analysis.pending} trials are pending.",
        step,
        "No comparison is made before the end, since stopping at a result that pleases would void the test.",
    )


def _headline(analysis: Analysis, found: Comparison | Ratio) -> str:
    arm, control, primary = f'"{found.arm}"', f'"{found.control}"', analysis.outcome(analysis.primary)
    better, worse = better_and_worse(primary)
    outcome, margin = in_a_sentence(primary), margin_size(primary, analysis.registered_margin or 0)
    within = f"in {outcome}, {arm} is within {margin} of {control}"
    not_beyond = f"in {outcome}, {arm} is less than {margin} worse than {control}, if at all"
    sentences = {
        "better": f"Better: {arm} {better} than {control}.",
        "worse": f"Worse: {arm} {worse} than {control}.",
        "better_on_these_tasks": f"Better on these tasks: {arm} {better} than {control} here, but may not on others.",
        "worse_on_these_tasks": f"Worse on these tasks: {arm} {worse} than {control} here, but may not on others.",
        "equivalent": f"Equivalent: {within}.",
        "non_inferior": f"Non-inferior: {not_beyond}.",
        "equivalent_on_these_tasks": f"Equivalent on these tasks: {within}. It may not be on others.",
        "non_inferior_on_these_tasks": f"Non-inferior on these tasks: {not_beyond}. It may be worse on others.",
    }
    shown = " ".join(sentences[each] for each in findings(found))
    return shown or f"The result is inconclusive: it does not show whether {arm} {better} than {control}."


def _plain(analysis: Analysis, name: str, found: Comparison | Ratio) -> str:
    outcome = analysis.outcome(name)
    if not units_of(found)[1]:
        return f"In {in_a_sentence(outcome)}, no task has a result for every trial of both arms."
    if isinstance(found, Ratio):
        return _plain_ratio(outcome, found)
    assert isinstance(outcome, Rate)
    return _plain_difference(analysis, outcome, found)


def _plain_ratio(outcome: Outcome, found: Ratio) -> str:
    unit = units_of(found)[0]
    seen = (
        f'On the typical {unit}, the {in_a_sentence(outcome)} of "{found.arm}" came to '
        f'{times(found.ratio)} that of "{found.control}", and in total to {times(found.ratio_of_totals)}.'
    )
    if found.interval_adjusted == (0, None):
        return f"{seen} Too few {unit}s are known to put any limit on the true ratio."
    if found.pairs:
        wider = interval_of(for_similar_tasks(found))
        return f"{seen} Its true ratio could be {interval_of(found)} on these tasks, and {wider} on similar ones."
    return f"{seen} The true ratio could be {interval_of(found)}."


def _plain_difference(analysis: Analysis, rate: Rate, found: Comparison) -> str:
    def span(each: Comparison | Ratio) -> str:
        limits = (limit or 0 for limit in each.interval_adjusted)
        return " to ".join(f"{abs(100 * limit):.1f} points {'lower' if limit < 0 else 'higher'}" for limit in limits)

    arm, control = (analysis.arms[name].share(rate.name) for name in (found.arm, found.control))
    unit = "checked trials" if found.incomplete_tasks else "trials" if analysis.repeats > 1 else "tasks"
    wider = f" on these tasks, and from {span(for_similar_tasks(found))} on similar ones" if found.pairs else ""
    return (
        f'"{found.arm}" {rate.did} {arm.count:,} of {arm.total:,} {unit}, '
        f'and "{found.control}" {control.count:,} of {control.total:,}. '
        f'The true rate of "{found.arm}" could be anywhere from {span(found)}{wider}.'
    )


def _detail(analysis: Analysis, found: Comparison | Ratio) -> str:
    detail = f"{confidence(analysis.level)} interval {interval_of(found)}"
    if found.pairs:
        detail += f" for these tasks, and {interval_of(for_similar_tasks(found))} for similar tasks"
    unit, complete, incomplete = units_of(found)
    if complete:
        holm = f" ({p_value(found.p_adjusted)} after Holm's correction)" if len(analysis.arms) > 2 else ""
        detail = (
            f"{'Ratio' if isinstance(found, Ratio) else 'Difference'} {estimate_of(found)} on "
            f"{counted(complete, unit)}; {detail}; {found.test} p = {p_value(found.p)}{holm}"
        ).replace("= under", "<")
    sentences = [f"{detail}."]
    if incomplete:
        sentences.append(f"The interval also allows for {counted(incomplete, f'incomplete {unit}')}.")
    if isinstance(analysis, Summary) and (look := analysis.sequential):
        needed = f"at look {look.look}, where a difference needed p of at most {look.level:g}."
        sentences.append(
            {
                "stop_for_difference": f"The run stopped early {needed} An early stop tends to overstate the effect.",
                "stop_for_futility": f"The run stopped for futility {needed} That does not show equivalence.",
                "finished": f"The run ended {needed}",
            }[look.action]
        )
    return " ".join(sentences)
