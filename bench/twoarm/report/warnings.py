"""What a reader must know before trusting the verdict."""

from collections.abc import Iterator

from twoarm.core.text import counted
from twoarm.report.summary import ArmSummary, Summary
from twoarm.report.wording import SCRIPTED, quoted

_EXPOSURE = {
    "layer_not_seen": "its layer never reached the model, so they do not test it. Does this runner read those files?",
    "instructions_not_seen": "none of its top-level instruction files reached the model. Does this runner read them?",
    "layer_truncated": "a layer file was cut short before it reached the model.",
    "foreign_layer_seen": "the model saw text from a layer that this arm should not have.",
    "layer_not_measurable": "its layer has too little text to tell whether it reached the model.",
}


def warnings_of(summary: Summary) -> Iterator[str]:
    if scripted := [name for name, arm in summary.arms.items() if arm.scripted]:
        yield (
            f"{SCRIPTED}: a script, not a model, decided what happened in the trials of {quoted(scripted)}. "
            "These numbers say nothing about any real agent or layer."
        )
    for asked, returned in summary.returned_models.items():
        if len(returned) > 1:
            yield f"The model changed during the run: calls for {asked} were answered by {quoted(returned)}."
    if summary.kept_guidance:
        yield f"The layer links to {counted(summary.kept_guidance, 'file')} of guidance that the control also had."
    for name, arm in summary.arms.items():
        for count, problem in _problems(arm):
            if count:
                yield f'In {count} of {arm.trials} trials of "{name}", {problem}'


def _problems(arm: ArmSummary) -> Iterator[tuple[int, str]]:
    yield from ((arm.flags.get(flag, 0), problem) for flag, problem in _EXPOSURE.items())
    yield (
        arm.missing,
        "the result could not be checked. They count as neither win nor loss, and the interval is wide enough "
        "to hold however they would have gone.",
    )
    yield arm.flags.get("rescore_differs", 0), "scoring again gave another verdict. The first one stands."
    cut_short = sum(arm.stops.get(stop, 0) for stop in ("crashed", "timeout", "budget"))
    yield cut_short, "the agent crashed or met a limit. What it had done by then was scored."
    if arm.model:
        yield arm.model.unknown_usage, "the provider gave no token counts. The token figures leave them out."
        yield arm.flags.get("usage_partial", 0), "a call ended before its final counts, so tokens and cost are too low."
