"""The verdict on the primary outcome, in words."""

from twoarm.core.text import counted
from twoarm.report.numbers.arms import Analysis
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.parts import VerdictText
from twoarm.report.pages.wording import OUTCOMES, confidence, estimate_of, findings, interval_of, p_value, times
from twoarm.scoring.outcomes import RATE_OUTCOMES, Outcome
from twoarm.stats.rates import Comparison
from twoarm.stats.ratios import Ratio

# What an arm does if it is better, and if it is worse.
_DOES: dict[Outcome, tuple[str, str]] = {
    "resolved": ("resolves more tasks", "resolves fewer tasks"),
    "false_fixed": ('wrongly says "fixed" less often', 'wrongly says "fixed" more often'),
    "tokens": ("uses fewer tokens", "uses more tokens"),
    "cost": ("costs less", "costs more"),
    "time": ("takes less time", "takes more time"),
    "patch_lines": ("writes smaller patches", "writes larger patches"),
}


def verdicts_of(name: str, analysis: Analysis) -> list[VerdictText]:
    if analysis.pending:
        return [_progress(name, analysis)]
    return [
        VerdictText(_headline(analysis, each), _plain(analysis, each), _detail(analysis, each))
        for each in analysis.of(analysis.primary)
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
    arm, control, (better, worse) = f'"{found.arm}"', f'"{found.control}"', _DOES[analysis.primary]
    margin = f"{100 * (analysis.registered_margin or 0):g}{' points' if analysis.primary in RATE_OUTCOMES else '%'}"
    outcome = OUTCOMES[analysis.primary].lower()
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
    if isinstance(found, Ratio):
        seen = (
            f'On the typical task, the {OUTCOMES[analysis.primary].lower()} of "{found.arm}" came to '
            f'{times(found.ratio)} that of "{found.control}", and in total to {times(found.ratio_of_totals)}.'
        )
        if found.interval_adjusted == (0, None):
            return f"{seen} Too few tasks are known to put any limit on the true ratio."
        return f"{seen} The true ratio could be {interval_of(found)}."
    did = "resolved" if analysis.primary == "resolved" else 'wrongly said "fixed" in'
    arm, control = analysis.arms[found.arm], analysis.arms[found.control]
    shares = [
        f"{each.resolved:,} of {each.trials - each.missing:,}"
        if analysis.primary == "resolved"
        else f"{each.false_fixed or 0:,} of {each.claims_checked:,}"
        for each in (arm, control)
    ]
    unit = "checked trials" if found.incomplete_tasks else "trials" if analysis.repeats > 1 else "tasks"
    low, high = (
        f"{abs(100 * limit):.1f} points {'lower' if limit < 0 else 'higher'}" for limit in found.interval_adjusted
    )
    return (
        f'"{found.arm}" {did} {shares[0]} {unit}, and "{found.control}" {shares[1]}. '
        f'The true rate of "{found.arm}" could be anywhere from {low} to {high}.'
    )


def _detail(analysis: Analysis, found: Comparison | Ratio) -> str:
    detail = f"{confidence(analysis.level)} interval {interval_of(found)}"
    if found.tasks:
        holm = f" ({p_value(found.p_adjusted)} after Holm's correction)" * (len(analysis.arms) > 2)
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
