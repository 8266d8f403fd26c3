"""What a reader should know of a result, and whether it undermines it."""

import math
from collections.abc import Iterator, Mapping, Sequence

from twoarm.agents.transcripts.evidence import Evidence
from twoarm.agents.transcripts.exposure import FileSeen
from twoarm.core.text import counted
from twoarm.protocol.lock import Lock
from twoarm.report.numbers.arms import Analysis, ArmSummary
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.parts import Concern
from twoarm.report.pages.wording import SCRIPTED, in_a_sentence, listed, quoted
from twoarm.trials.events import Trial

# The share of an arm's trials from which a problem undermines the result.
_ANY, _SOME, _MANY, _NEVER = 0, 0.05, 0.25, math.inf
_Problem = tuple[int, float, str]  # how many trials had it, that share, and the words
_STOPS = {
    "crashed": "crashed, or met a limit on memory, processes, output or disk",
    "timeout": "ran out of time",
    "budget": "reached `limits.tokens`",
}
# Ways in which a trial's work or claim may have been misread, by flag.
_READING_PROBLEMS = {
    "claim_unknown": "the agent finished, but its output could not be read. Its patch was scored. Its claim is "
    'unknown, so the false "fixed" counts leave it out, and their intervals allow for any claim.',
    "work_elsewhere": "the work was on another branch, or in a worktree or clone, and was scored from there.",
    "rival_versions": "the agent left rival versions of its work. One was scored, chosen without running a test. "
    "The trial's work.json names them.",
    "work_set_aside": "the agent left changes in a stash or an abandoned commit. They were saved, and not scored.",
    "ignored_source": "a new file that looks like source was not scored, since the project ignores it. "
    "The trial's work.json names it.",
    "build_change_untested": "the patch lost, and it changed build files, packaging or compiled code, which scoring "
    "puts back or does not build again. Read it, since it may be a right fix.",
    "command_failed": "the patch lost because `custom.test` failed, though it reported no failed test. Read the "
    "trial's tests.log: a build error is a fair loss, but lint or a coverage floor is not.",
    "patch_limit": "files were left out of the patch to keep within `limits.patch`.",
    "git_unreadable": "the agent's repository could not be searched to the end, so work outside the workspace's "
    "files may have been missed.",
}


def scripted_banner(summary: Analysis) -> str:
    """The notice that a script stood in for a model, or nothing if none did."""
    if not (scripted := [name for name, arm in summary.arms.items() if arm.scripted]):
        return ""
    where = "these trials" if len(scripted) == len(summary.arms) else f"the trials of {quoted(scripted)}"
    return f"{SCRIPTED}: a script, not a model, acted in {where}. They say nothing about any real agent or layer."


def copies_of_control(lock: Lock) -> list[str]:
    """The A/A arms: those that are declared as copies, and those that have the control's trees and settings."""

    def condition(name: str) -> object:
        settings = lock.arms[name].model_dump(exclude={"layer", "layer_source", "parts", "runner", "aa"})
        return settings, [trees[name] for trees in lock.trees.values()]

    arms = [name for name in lock.arms if name != lock.control]
    return [name for name in arms if lock.arms[name].aa or (lock.aa and condition(name) == condition(lock.control))]


def study_concerns(summary: Summary, lock: Lock, successor: str | None) -> Iterator[Concern]:
    """Those about the study as a whole."""
    yield from (Concern(text, undermines=True) for text in _study_problems(summary, lock, successor))
    if scripted := sorted(name for name, check in lock.registered_checks.items() if check.scripted):
        decides = not {summary.primary, *summary.no_worse}.isdisjoint(scripted)
        yield Concern(f"A script, not a model, gave the answers to {quoted(scripted)}.", decides)
    if tasks := summary.layer_postdates_fix:
        yield Concern(f"On {counted(tasks, 'task')}, the layer is newer than the fix, and may have learned from it.")


def _study_problems(summary: Summary, lock: Lock, successor: str | None) -> Iterator[str]:
    if successor:
        yield f'"{successor}" has since taken the place of this protocol. Read its report.'
    if summary.amendment and (seen := max(each.results for each in summary.amendment.history)):
        yield f"The protocol was amended after {counted(seen, 'result')} existed. See Deviations."
    if summary.earlier_runs:
        others = counted(len(summary.earlier_runs), "other protocol")
        yield f"{others} had results on these tasks before this one was frozen. See Deviations."
    for asked, returned in summary.returned_models.items():
        if len(returned) > 1:
            yield f"The model changed during the run: calls for {asked} were answered by {quoted(returned)}."
    if summary.kept_guidance:
        yield f"The layer links to {counted(summary.kept_guidance, 'file')} of guidance that the control also had."
    copies = copies_of_control(lock)
    for outcome in dict.fromkeys(["resolved", summary.primary]):
        for each in summary.comparisons_of(outcome):
            if each.arm in copies and each.direction != "not_shown":
                yield (
                    f'"{each.arm}" is a copy of the control, yet differed significantly from it in '
                    f"{in_a_sentence(summary.outcome(outcome))}. That is chance, or a fault of the set-up."
                )


def trial_concerns(analysis: Analysis, evidence: Mapping[Trial, Evidence]) -> Iterator[Concern]:
    """Those about what happened in trials. Each is said once, with all the arms that had it."""
    yield from _unweighed_losses(analysis)
    deciding = {analysis.primary, *analysis.no_worse}
    found: dict[tuple[float, str], dict[str, int]] = {}
    for name, arm in analysis.arms.items():
        files = [file for trial, each in evidence.items() if trial.arm == name for file in each.files]
        for count, share, problem in (*_exposure_problems(arm, files), *_problems(arm, deciding)):
            if count:
                found.setdefault((share, problem), {})[name] = count
    for flag, problem in _READING_PROBLEMS.items():
        # With every arm side by side, since a misreading that favours one of them forges an effect.
        counts = {name: arm.flags.get(flag, 0) for name, arm in analysis.arms.items()}
        if len(set(counts.values())) > 1:
            uneven = "This fell unevenly on the arms, so read those trials before you trust a difference."
            found[_SOME, f"{problem} {uneven}"] = counts
        elif any(counts.values()):
            found[_MANY, problem] = counts
    for (share, problem), counts in sorted(found.items(), key=lambda item: item[0][0]):
        trials = {name: analysis.arms[name].trials for name in counts}
        where = listed([f'{count} of {trials[name]} trials of "{name}"' for name, count in counts.items()])
        yield Concern(f"In {where}, {problem}", any(n and n >= share * trials[name] for name, n in counts.items()))


def _unweighed_losses(analysis: Analysis) -> Iterator[Concern]:
    """An arm that fixes fewer bugs, where the decision rests on something else."""
    if "resolved" not in (analysis.primary, *analysis.no_worse):
        for each in analysis.comparisons:
            if each.direction.startswith("worse"):
                fewer = f'"{each.arm}" resolved significantly fewer of these tasks than "{each.control}"'
                yield Concern(f"{fewer}, which the decision does not weigh.", undermines=True)


def _exposure_problems(arm: ArmSummary, files: Sequence[FileSeen]) -> Iterator[_Problem]:
    # A public report has no file names.
    unseen = quoted(sorted({file.path for file in files if not file.bytes_seen})[:3]) or "an instruction file"
    cut = quoted(sorted({file.path for file in files if file.is_truncated})[:3]) or "an instruction file"
    problems = {
        "layer_not_seen": "its layer never reached the model, so they do not test it. "
        "Does this runner read those instruction files?",
        "instructions_not_seen": f"{unseen} never reached the model. "
        "The runner ignores it, or reads another file in its place.",
        "layer_truncated": f"only the first part of {cut} reached the model. Codex, for one, stops at 32 KiB.",
        "foreign_layer_seen": "the model saw text from a layer that this arm should not have.",
    }
    yield from ((arm.flags.get(flag, 0), _ANY, problem) for flag, problem in problems.items())
    too_little = "its layer has too little text to tell whether it reached the model."
    yield arm.flags.get("layer_not_measurable", 0), _NEVER, too_little


def _problems(arm: ArmSummary, deciding: set[str]) -> Iterator[_Problem]:
    def flagged(flag: str) -> int:
        return arm.flags.get(flag, 0)

    yield arm.missing, _SOME, "the result is missing. The interval is wide enough to hold however they would have gone."
    yield flagged("rescore_differs"), _SOME, "scoring again gave another verdict. The first one stands."
    yield flagged("flaky_test"), _MANY, "the tests gave different results from run to run, so several runs decided."
    yield (
        flagged("model_refused"),
        _ANY,
        "the agent asked for a model that is not registered, so a sub-agent or helper of its own could not work. "
        "If it should, list that model under `other_models`.",
    )
    for stop, what in _STOPS.items():
        yield arm.stops.get(stop, 0), _MANY, f"the agent {what}. What it had done by then was scored."
    if arm.model:
        share = _SOME if deciding & {"tokens", "cost"} else _NEVER
        unknown = "the provider gave no token counts. Medians leave them out, and intervals allow for any amount."
        yield arm.model.unknown_usage, share, unknown
        partial = "a call ended before its final counts, so tokens are too low and cost is partly an estimate."
        yield flagged("usage_partial"), share, partial
