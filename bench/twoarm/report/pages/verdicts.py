"""The verdict on the primary outcome, in words."""

from twoarm.core.text import counted
from twoarm.report.numbers.arms import Analysis
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.parts import VerdictText
from twoarm.report.pages.wording import confidence, estimate_of, findings, interval_of, margin_size, p_value, times
from twoarm.scoring.outcomes import Outcome, Rate
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio


def verdicts_of(name: str, analysis: Analysis) -> list[VerdictText]:
    """A verdict for each arm but the control or, while trials are pending, one on progress."""
    if analysis.pending:
        return [_progress(name, analysis)]
    return [
        VerdictText(_headline(analysis, each), _plain(analysis, each), _detail(analysis, each))
        for each in analysis.comparisons_of(analysis.primary)
    ]


def _progress(name: str, analysis: Analysis) -> VerdictText:
    done = sum(arm.trials for arm in analysis.arms.values())
    step = f"`twoarm run {name}` goes on with them."
    if isinstance(analysis, Summary) and analysis.is_spend_exhausted:
        step = "The run has reached `limits.spend`, and a higher limit needs an amendment."
    elif isinstance(analysis, Summary) and (look := analysis.sequential):
        step += f" The design may stop sooner: look {look.look} comes after {counted(look.tasks, 'task')}."
    return VerdictText(
        f"No verdict yet: {analysis.pending} of {done + analysis.pending} trials are pending.",
        step,
        "No comparison is made before the end, since stopping at a result that pleases would void the test.",
    )


def _headline(analysis: Analysis, found: Comparison | Ratio) -> str:
    arm, control, primary = f'"{found.arm}"', f'"{found.control}"', analysis.outcome(analysis.primary)
    is_more_better = isinstance(primary, Rate) and primary.better == "more"
    better, worse = (primary.if_more, primary.if_less) if is_more_better else (primary.if_less, primary.if_more)
    outcome, margin = primary.label.lower(), margin_size(primary, analysis.registered_margin or 0)
    sentences = {
        "better": f"Better: {arm} {better} than {control}.",
        "worse": f"Worse: {arm} {worse} than {control}.",
        "better_on_these_tasks": f"Better on these tasks: {arm} {better} than {control} here, but may not on others.",
        "worse_on_these_tasks": f"Worse on these tasks: {arm} {worse} than {control} here, but may not on others.",
        "equivalent": f"Equivalent: in {outcome}, {arm} is within {margin} of {control}.",
        "non_inferior": f"Non-inferior: in {outcome}, {arm} is less than {margin} worse than {control}, if at all.",
    }
    shown = " ".join(sentences[each] for each in findings(found))
    return shown or f"The result is inconclusive: it does not show whether {arm} {better} than {control}."


def _plain(analysis: Analysis, found: Comparison | Ratio) -> str:
    if not found.tasks:
        return "No task has a result for every trial of both arms."
    primary = analysis.outcome(analysis.primary)
    if isinstance(found, Ratio):
        return _plain_ratio(primary, found)
    assert isinstance(primary, Rate)
    return _plain_difference(analysis, primary, found)


def _plain_ratio(outcome: Outcome, found: Ratio) -> str:
    seen = (
        f'On the typical task, the {outcome.label.lower()} of "{found.arm}" came to '
        f'{times(found.ratio)} that of "{found.control}", and in total to {times(found.ratio_of_totals)}.'
    )
    if found.interval_adjusted == (0, None):
        return f"{seen} Too few tasks are known to put any limit on the true ratio."
    return f"{seen} The true ratio could be {interval_of(found)}."


def _plain_difference(analysis: Analysis, rate: Rate, found: Comparison) -> str:
    arm, control = (analysis.arms[name].share(rate.name) for name in (found.arm, found.control))
    unit = "checked trials" if found.incomplete_tasks else "trials" if analysis.repeats > 1 else "tasks"
    low, high = (
        f"{abs(100 * limit):.1f} points {'lower' if limit < 0 else 'higher'}" for limit in found.interval_adjusted
    )
    return (
        f'"{found.arm}" {rate.did} {arm.count:,} of {arm.total:,} {unit}, '
        f'and "{found.control}" {control.count:,} of {control.total:,}. '
        f'The true rate of "{found.arm}" could be anywhere from {low} to {high}.'
    )


def _detail(analysis: Analysis, found: Comparison | Ratio) -> str:
    detail = f"{confidence(analysis.level)} interval {interval_of(found)}"
    if found.tasks:
        holm = f" ({p_value(found.p_adjusted)} after Holm's correction)" if len(analysis.arms) > 2 else ""
        detail = (
            f"{'Ratio' if isinstance(found, Ratio) else 'Difference'} {estimate_of(found)} on "
            f"{counted(found.tasks, 'task')}; {detail}; {found.test} p = {p_value(found.p)}{holm}"
        ).replace("= under", "<")
    sentences = [f"{detail}."]
    if found.incomplete_tasks:
        sentences.append(f"The interval also allows for {counted(found.incomplete_tasks, 'incomplete task')}.")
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
