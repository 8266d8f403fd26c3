"""The decision on an arm, in words: what was shown, for which tasks, and what was not."""

from collections.abc import Iterator

from twoarm.report.numbers.arms import Analysis, ArmVerdict
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.wording import better_and_worse, in_a_sentence, margin_size
from twoarm.scoring.outcomes import Amount, Outcome

_DECISIONS = {
    "adopt": 'Adopt "{}"',
    "reject": 'Reject "{}"',
    "no_difference": 'No difference that matters for "{}"',
    "undecided": 'Undecided on "{}"',
}
# Whether it was shown, and the claim. Its subject is the arm.
_Claim = tuple[bool, str]


def decision_sentences(analysis: Analysis, verdict: ArmVerdict) -> tuple[str, str]:
    """The decision with its grounds, and then its limits."""
    claims = [*_on_primary(analysis, verdict), *_on_no_worse(analysis, verdict)]
    shown = [claim for is_shown, claim in claims if is_shown]
    unshown = [claim for is_shown, claim in claims if not is_shown]
    decision = _DECISIONS[verdict.decision].format(verdict.arm) + (" (exploratory)" if analysis.exploratory else "")
    lead, limits = f"{decision}: {scope_of(analysis)},", list(_on_resolving(analysis, verdict))
    if not shown:
        return f"{lead} it was not shown that {', or that '.join(unshown)}.", " ".join(limits)
    elsewhere = "on any other task" if analysis.population == "these_tasks" else "for other projects, agents or models"
    unshown.append(f"this holds {elsewhere}")
    return f"{lead} {', and '.join(shown)}.", " ".join(
        [f"It was not shown that {', or that '.join(unshown)}.", *limits]
    )


def scope_of(analysis: Analysis) -> str:
    """The tasks that a decision is about."""
    found = analysis.comparisons[0]
    tasks = found.tasks + found.incomplete_tasks
    projects = len(analysis.by_project) if isinstance(analysis, Summary) else 1
    if analysis.population == "these_tasks":
        these = "this task" if tasks == 1 else f"these {tasks} tasks"
        return f"on {these} of {projects} projects only" if projects > 1 else f"on {these} only"
    alike = "on tasks like this one" if tasks == 1 else f"on tasks like these {tasks}"
    return f"{alike}, in these {projects} projects only" if projects > 1 else alike


def _on_primary(analysis: Analysis, verdict: ArmVerdict) -> Iterator[_Claim]:
    primary, control = analysis.outcome(analysis.primary), f'"{analysis.control}"'
    better, worse = better_and_worse(primary)
    claim = f"it {worse if verdict.direction.startswith('worse') else better} than {control}"
    if verdict.direction == "not_shown":
        yield False, claim
    elif analysis.population == "similar_tasks" and verdict.direction.endswith("_on_these_tasks"):
        yield False, f"{claim} beyond the tasks that were run"
    else:
        yield True, claim
    if verdict.margin == "equivalent":
        margin = margin_size(primary, analysis.registered_margin or 0)
        yield True, f"it is within {margin} of {control} in {_measure(primary)}"


def _on_no_worse(analysis: Analysis, verdict: ArmVerdict) -> Iterator[_Claim]:
    for name, found in verdict.no_worse.items():
        outcome = analysis.outcome(name)
        worse = f'{margin_size(outcome, analysis.no_worse[name])} worse than "{analysis.control}"'
        if found == "fails":
            yield True, f"in {_measure(outcome)} it is more than {worse}"
        else:
            yield found == "holds", f"in {_measure(outcome)} it is less than {worse}, if at all"


def _measure(outcome: Outcome) -> str:
    # A ratio is the typical task's, and a few large ones can make the total another.
    return f"typical {in_a_sentence(outcome)}" if isinstance(outcome, Amount) else in_a_sentence(outcome)


def _on_resolving(analysis: Analysis, verdict: ArmVerdict) -> Iterator[str]:
    """A reader takes it for granted that a decision allows for the bugs that get fixed, so say if it does not."""
    if "resolved" in (analysis.primary, *analysis.no_worse):
        return
    yield "The resolve rate has no part in this decision."
    if any(each.arm == verdict.arm and each.direction.startswith("worse") for each in analysis.comparisons):
        yield f'On these tasks, "{verdict.arm}" resolved significantly fewer than "{analysis.control}".'
