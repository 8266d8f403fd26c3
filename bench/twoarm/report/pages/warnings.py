"""What a reader must know before trusting the verdict."""

from collections.abc import Iterator, Mapping, Sequence

from twoarm.agents.transcripts.evidence import Evidence
from twoarm.agents.transcripts.exposure import FileSeen
from twoarm.core.text import counted
from twoarm.protocol.lock import Lock
from twoarm.report.numbers.arms import Analysis, ArmSummary
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.wording import SCRIPTED, in_a_sentence, quoted, units_of
from twoarm.trials.events import Trial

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
    scripted = [name for name, arm in summary.arms.items() if arm.scripted]
    if not scripted:
        return ""
    return (
        f"{SCRIPTED}: a script, not a model, decided what happened in the trials of {quoted(scripted)}. "
        "These numbers say nothing about any real agent or layer."
    )


def scripted_answers(lock: Lock) -> Iterator[str]:
    if scripted := sorted(name for name, check in lock.registered_checks.items() if check.scripted):
        yield f"A script, not a model, gave the answers to {quoted(scripted)}."


def warnings_of(summary: Analysis, evidence: Mapping[Trial, Evidence]) -> Iterator[str]:
    if isinstance(summary, Summary):
        yield from _study_problems(summary)
    for name, arm in summary.arms.items():
        files = [file for trial, each in evidence.items() if trial.arm == name for file in each.files]
        for count, problem in (*_exposure_problems(arm, files), *_problems(arm)):
            if count:
                yield f'In {count} of {arm.trials} trials of "{name}", {problem}'
    yield from _reading_problems(summary.arms)


def noise_warnings(summary: Summary, lock: Lock) -> Iterator[str]:
    """How far each A/A copy of the control differed from it, in resolving and in a primary check."""
    on_check = f" in the {in_a_sentence(summary.outcome(summary.primary))}"
    found = [("", each) for each in summary.comparisons]
    found += [(on_check, each) for each in summary.checks.get(summary.primary, ())]
    for where, each in found:
        if lock.arms[each.arm].aa:
            unit, complete, _ = units_of(each)
            differing = f"{each.wins + each.losses} of {complete} {unit}s{where}"
            noise = f'"{each.arm}" is an A/A copy of the control, and differed from it on {differing}.'
            yield noise + (
                " That is the noise of one rerun."
                if each.direction == "not_shown"
                else " A significant difference there is chance, or a fault of the set-up."
            )


def _study_problems(summary: Summary) -> Iterator[str]:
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


def _reading_problems(arms: Mapping[str, ArmSummary]) -> Iterator[str]:
    """Each problem with all arms side by side, since a misreading that favours one of them forges an effect."""
    for flag, problem in _READING_PROBLEMS.items():
        counts = {name: arm.flags.get(flag, 0) for name, arm in arms.items()}
        if any(counts.values()):
            where = " and ".join(f'{counts[name]} of {arm.trials} trials of "{name}"' for name, arm in arms.items())
            is_uneven = len(set(counts.values())) > 1
            uneven = " This fell unevenly on the arms, so read those trials before you trust a difference."
            yield f"In {where}, {problem}{uneven if is_uneven else ''}"


def _exposure_problems(arm: ArmSummary, files: Sequence[FileSeen]) -> Iterator[tuple[int, str]]:
    # A public report has no file names.
    unseen = quoted(sorted({file.path for file in files if not file.bytes_seen})[:3]) or "an instruction file"
    cut = quoted(sorted({file.path for file in files if file.is_truncated})[:3]) or "an instruction file"
    problems = {
        "layer_not_seen": "its layer never reached the model, so they do not test it. "
        "Does this runner read those files?",
        "instructions_not_seen": f"{unseen} never reached the model. "
        "The runner ignores it, or reads another file in its place.",
        "layer_truncated": f"only the first part of {cut} reached the model. Codex, for one, stops at 32 KiB.",
        "foreign_layer_seen": "the model saw text from a layer that this arm should not have.",
        "layer_not_measurable": "its layer has too little text to tell whether it reached the model.",
    }
    return ((arm.flags.get(flag, 0), problem) for flag, problem in problems.items())


def _problems(arm: ArmSummary) -> Iterator[tuple[int, str]]:
    yield (
        arm.missing,
        "the result could not be checked. They count as neither win nor loss, and the interval is wide enough "
        "to hold however they would have gone.",
    )
    yield arm.flags.get("rescore_differs", 0), "scoring again gave another verdict. The first one stands."
    yield arm.flags.get("flaky_test", 0), "the tests gave different results from run to run, so several runs decided."
    yield (
        arm.flags.get("model_refused", 0),
        "the agent asked for a model that is not registered, so a sub-agent or helper of its own could not work. "
        "If it should, list that model under `other_models`.",
    )
    for stop, what in _STOPS.items():
        yield arm.stops.get(stop, 0), f"the agent {what}. What it had done by then was scored."
    if arm.model:
        yield (
            arm.model.unknown_usage,
            "the provider gave no token counts. Medians leave them out, and intervals allow for any amount.",
        )
        yield (
            arm.flags.get("usage_partial", 0),
            "a call ended before its final counts, so tokens are too low and cost is partly an estimate.",
        )
