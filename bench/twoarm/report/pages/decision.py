"""The decision on an arm, in words: what was shown, for which tasks, and what was not."""

from collections.abc import Collection, Iterator, Sequence

from twoarm.report.numbers.arms import Analysis, ArmVerdict, units_of
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.parts import VerdictText
from twoarm.report.pages.wording import better_and_worse, in_a_sentence, margin_size
from twoarm.scoring.outcomes import Amount, Outcome, Rate
from twoarm.stats.rates import Comparison

_ACTIONS = {
    "adopt": "Adopt",
    "reject": "Reject",
    "no_difference": "No difference that matters for",
    "undecided": "Undecided on",
}
# Whether it was shown, and the claim. Its subject is the arm.
_Claim = tuple[bool, str]


def verdicts_of(analysis: Analysis, copies: Collection[str]) -> list[VerdictText]:
    """The verdicts on all arms but the control, those to act on first. While trials are pending, one on progress."""
    if analysis.pending:
        trials = analysis.pending + sum(arm.trials for arm in analysis.arms.values())
        progress = f"{analysis.pending} of {trials} trials are pending."
        why = "No comparison is made before the end, since stopping at a result that pleases would void the test."
        return [VerdictText("pending", "No verdict yet", [], progress, why)]
    alike: dict[str, list[ArmVerdict]] = {}
    for each in sorted(analysis.verdicts, key=lambda each: list(_ACTIONS).index(each.decision)):
        if each.arm not in copies:
            alike.setdefault(each.model_dump_json(exclude={"arm"}), []).append(each)
    return [*(_verdict(analysis, same) for same in alike.values()), *(_on_copy(analysis, arm) for arm in copies)]


def _on_copy(analysis: Analysis, arm: str) -> VerdictText:
    found = analysis.comparison(analysis.primary, arm)
    unit, complete, _ = units_of(found)
    noise = f"it is a copy of the control, and differed from it on {found.wins + found.losses} of {complete} {unit}s."
    return VerdictText("copy", "Nothing to decide on", [arm], noise, "Such an A/A arm shows the noise of a rerun.")


def _verdict(analysis: Analysis, same: Sequence[ArmVerdict]) -> VerdictText:
    verdict, it = same[0], "each" if same[1:] else "it"
    claims = [*_on_primary(analysis, verdict, it), *_on_no_worse(analysis, verdict, it)]
    shown = [claim for is_shown, claim in claims if is_shown]
    unshown = [claim for is_shown, claim in claims if not is_shown]
    is_mixed = verdict.decision == "reject" and verdict.direction.startswith("better")
    grounds = [(", but " if is_mixed else ", and ").join(shown)] if shown else []
    if verdict.decision == "undecided":
        grounds.append(f"the evidence is inconclusive on whether {', and on whether '.join(unshown)}")
    elsewhere = "any other task" if analysis.population == "these_tasks" else "other projects, agents or models"
    limits = f"It was not shown that this holds for {elsewhere}." if shown else "The arms may still differ."
    if not same[1:] and (likely := _likely_difference(analysis, verdict.arm)):
        limits = f"{likely} {limits}" if shown else likely
    if "resolved" not in (analysis.primary, *analysis.no_worse):  # which a reader takes for granted
        limits += " The resolve rate has no part in this decision."
    sentence = f"{_scope(analysis)}, {', but '.join(grounds)}."
    return VerdictText(verdict.decision, _ACTIONS[verdict.decision], [each.arm for each in same], sentence, limits)


def _likely_difference(analysis: Analysis, arm: str) -> str:
    """The interval of a primary rate in words, since a reader takes the estimate for the truth."""
    primary, found = analysis.outcome(analysis.primary), analysis.comparison(analysis.primary, arm)
    if not (isinstance(primary, Rate) and isinstance(found, Comparison)):
        return ""
    low, high = sorted(limit * (100 if primary.better == "more" else -100) for limit in found.interval_adjusted)
    if low < 0 < high:
        ends = f"{-low:.1f} points worse and {high:.1f} points better"
    else:
        least, most = sorted(map(abs, (low, high)))
        ends = f"{least:.1f} and {most:.1f} points {'worse' if low < 0 else 'better'}"
    return f"In {_measure(primary)}, it is probably between {ends}."


def _scope(analysis: Analysis) -> str:
    """The tasks that a decision is about."""
    found = analysis.comparisons[0]
    tasks = found.tasks + found.incomplete_tasks
    projects = len(analysis.by_project) if isinstance(analysis, Summary) else 1
    if analysis.population == "these_tasks":
        these = "this task" if tasks == 1 else f"these {tasks} tasks"
        return f"on {these} of {projects} projects only" if projects > 1 else f"on {these} only"
    alike = "on tasks like this one" if tasks == 1 else f"on tasks like these {tasks}"
    return f"{alike}, in these {projects} projects only" if projects > 1 else alike


def _on_primary(analysis: Analysis, verdict: ArmVerdict, it: str) -> Iterator[_Claim]:
    primary, control = analysis.outcome(analysis.primary), f'"{analysis.control}"'
    better, worse = better_and_worse(primary)
    claim = f"{it} {worse if verdict.direction.startswith('worse') else better} than {control}"
    is_too_narrow = analysis.population == "similar_tasks" and verdict.direction.endswith("_on_these_tasks")
    if is_too_narrow:
        yield False, f"{claim}, as on the very tasks that were run"
    elif verdict.direction != "not_shown" or verdict.margin != "equivalent":
        yield verdict.direction != "not_shown", claim
    margin = analysis.registered_margin or 0
    if verdict.margin == "equivalent":
        yield True, f"{it} is within {margin_size(primary, margin)} of {control} in {_measure(primary)}"
    elif verdict.margin == "non_inferior" and (is_too_narrow or verdict.direction == "not_shown"):
        yield True, _worse_by(analysis, primary, margin, it, "less")


def _on_no_worse(analysis: Analysis, verdict: ArmVerdict, it: str) -> Iterator[_Claim]:
    """Of a rejected arm, what holds would only blur the reason."""
    for name, found in verdict.no_worse.items():
        if found == "fails" or verdict.decision != "reject":
            how = "more" if found == "fails" else "less"
            yield found != "not_shown", _worse_by(analysis, analysis.outcome(name), analysis.no_worse[name], it, how)


def _worse_by(analysis: Analysis, outcome: Outcome, margin: float, it: str, how: str) -> str:
    claim = f'in {_measure(outcome)} {it} is {how} than {margin_size(outcome, margin)} worse than "{analysis.control}"'
    return f"{claim}, if at all" if how == "less" else claim


def _measure(outcome: Outcome) -> str:
    # A ratio is the typical task's, and a few large ones can make the total another.
    return f"typical {in_a_sentence(outcome)}" if isinstance(outcome, Amount) else in_a_sentence(outcome)
