"""How a backtest is printed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from twoarm.backtest.gates import Verdict
from twoarm.backtest.history import HistoryBacktest, Rate
from twoarm.cli.terminal import Terminal
from twoarm.core.text import counted

if TYPE_CHECKING:
    from twoarm.backtest.patches import TrialsBacktest

_MOST_ROWS = 30
_GROUPS = {
    "false_fixed": 'False "fixed", to be stopped',
    "other_unresolved": "Other unresolved",
    "resolved": "Right fixes, to be let through",
    "reference": "Reference fixes, to be let through",
}
_REASONS = {
    "fails_on_base": "the command fails without the change too",
    "command_missing": "the command, or a program that it calls, is missing",
    "no_base": "the command fails on the first commit, which has no base to compare with",
    "environment_failed": "the environment could not be built (--bare needs none)",
    "time_limit": "the command ran out of time (--seconds sets the limit)",
}


def show_history(terminal: Terminal, result: HistoryBacktest) -> None:
    notable = [each for each in result.commits if each.outcome == "fail" or each.is_incident]
    rows = [
        [
            each.commit[:10],
            f"{each.date:%Y-%m-%d}",
            each.outcome.replace("_", " ") + ", incident" * each.is_incident,
            each.subject[:50],
            " ".join(each.detail.splitlines()[-2:])[:70],
        ]
        for each in notable[:_MOST_ROWS]
    ]
    if rows:
        terminal.table(["Commit", "Date", "Gate", "Subject", "Why"], rows)
    if len(notable) > _MOST_ROWS and not terminal.as_json:
        terminal.say(f"And {len(notable) - _MOST_ROWS} more, which --json lists.")
    rates = {"All commits": result.flag_rate}
    if known := result.incidents:
        rates |= {"Known incidents": known.caught, "Other commits": known.others_flagged}
    _show_rates(terminal, rates, "")
    if known and known.outside:
        names = ", ".join(name[:10] for name in known.outside[:10])
        terminal.say(
            f"Not in this range, so not counted: {counted(len(known.outside), 'incident')} ({names}).", "yellow"
        )
    if result.is_shallow:
        terminal.say("This clone is shallow, so older commits and older contents are unknown.", "yellow")
    _show_errors(terminal, result.commits)
    terminal.say(f"The gate flagged {len(result.flagged)} of {counted(result.checked, 'commit')} checked.", "bold")


def show_trials(terminal: Terminal, result: "TrialsBacktest") -> None:
    _show_rates(terminal, {_GROUPS[group]: rate for group, rate in result.groups.items()}, "Tasks")
    if result.unscored:
        terminal.say(f"Left out, for want of a verdict of the hidden tests: {counted(result.unscored, 'trial')}.")
    _show_errors(terminal, result.patches)
    wrong, right, reference = (
        f"{rate.failed} of {rate.failed + rate.passed}"
        for rate in (result.groups["false_fixed"], result.groups["resolved"], result.groups["reference"])
    )
    terminal.say(
        f'The gate would have stopped {wrong} false "fixed", and blocked {right} right fixes and {reference} '
        f"reference fixes.{' The agent is a script.' * result.scripted}",
        "bold",
    )


def _show_rates(terminal: Terminal, rates: Mapping[str, Rate], units: str) -> None:
    rows = [
        [
            name,
            *map(str, (rate.failed, rate.passed, rate.could_not_run, *[rate.units] * bool(units))),
            "" if rate.rate is None else f"{rate.rate:.1%}",
            " to ".join(f"{limit:.1%}" for limit in rate.interval or ()),
        ]
        for name, rate in rates.items()
    ]
    header = ["", "Failed", "Passed", "Could not run", *filter(None, [units]), "Fail rate", "95% interval"]
    terminal.table(header, rows, text_columns=1)
    assumed = "Each task counts once in a rate." if units else "Intervals take commits to be independent."
    terminal.say(f"\n{assumed} An interval holds however the changes that could not be run would have gone.")


def _show_errors(terminal: Terminal, verdicts: Sequence[Verdict]) -> None:
    for reason, count in Counter(each.reason for each in verdicts if each.reason).most_common():
        example = next(each.detail for each in verdicts if each.reason == reason)
        why = _REASONS.get(reason, reason.replace("_", " "))
        terminal.say(f"Could not run on {counted(count, 'change')}: {why}.", "yellow")
        terminal.say("\n".join(f"    {line}" for line in example.splitlines()[-6:]))
