"""The section on checks: how often each arm followed each rule."""

from collections.abc import Mapping

from twoarm.protocol.lock import Lock
from twoarm.report.numbers.arms import Analysis
from twoarm.report.pages.parts import ReportSection, Table
from twoarm.report.pages.tables import arm_names
from twoarm.report.pages.wording import quoted, share, words
from twoarm.stats.rates import Comparison

_MOSTLY = 0.8
_CHECKS = "A check is a yes-or-no question about what the agent did. These are the trials that passed each."
_READINGS = (
    "A rule is obeyed more or less often if the arm is shown to differ from the control. If not, it is followed anyway "
    f"where both pass at least {_MOSTLY:.0%} of the time, and ignored where both fail as often. Those two "
    "readings describe the counts, and are not tested. Checks are not corrected for their number."
)
_MODEL_LABELLED = (
    "A model-labelled check holds the answers of a model that was not told the arm. No person has confirmed them."
)


def skill_note(lock: Lock) -> str:
    """What keeps a reader from taking the use of a skill for its worth."""
    skills = sorted(name for name, check in lock.registered_checks.items() if check.kind == "skill")
    if not skills:
        return ""
    return (
        f"An arm that lacks a skill cannot open it. Against such an arm, a gain on {quoted(skills)} shows only that "
        "the skill gets opened, and not that it helps."
    )


def rules_in_words(lock: Lock, private: Mapping[str, str]) -> dict[str, str]:
    """Each check as it was written, where that may be told, and what the lock says that it asks."""
    return {
        name: (f"{private[name]}. " if name in private else "") + f"It asks {check.definition}."
        for name, check in lock.registered_checks.items()
    }


def check_section(analysis: Analysis, rules: Mapping[str, str], note: str = "") -> ReportSection:
    """Each check by arm. `rules` says what they watch, where that is known."""
    return ReportSection(
        "checks",
        "Checks",
        f"{_CHECKS} {_MODEL_LABELLED}" if analysis.model_labelled else _CHECKS,
        facts=[(name, rules[name]) for name in analysis.check_names if name in rules],
        tables=[_rule_table(analysis, f"{_READINGS} {note}".strip())],
        is_open=True,
    )


def _rule_table(analysis: Analysis, note: str) -> Table:
    rows = []
    for name in analysis.check_names:
        comparisons = analysis.checks.get(name, ())
        readings = [
            (f"{each.arm}: " if len(comparisons) > 1 else "") + _reading(analysis, name, each) for each in comparisons
        ]
        label = f"{name} (model-labelled)" if name in analysis.model_labelled else name
        rows.append([label, "; ".join(readings), *(_passed(analysis, arm, name) for arm in analysis.arms)])
    return Table("", ["Check", "Reading", *arm_names(analysis)], rows, 2, note)


def _passed(analysis: Analysis, arm: str, check: str) -> str:
    found = analysis.arms[arm].checks[check]
    empty = analysis.arms[arm].trials - found.total
    return share(found.count, found.total) + (f", and {empty:,} missing" if empty else "")


def _reading(analysis: Analysis, check: str, found: Comparison) -> str:
    if found.direction != "not_shown":
        return words(found.direction).replace("better", "obeyed more often").replace("worse", "obeyed less often")
    arms = [analysis.arms[name] for name in (found.arm, found.control)]
    # A trial that was not checked might have gone either way.
    if all(arm.checks[check].count >= _MOSTLY * arm.trials for arm in arms):
        return "followed anyway"
    if all(arm.checks[check].total - arm.checks[check].count >= _MOSTLY * arm.trials for arm in arms):
        return "ignored"
    return "inconclusive"
