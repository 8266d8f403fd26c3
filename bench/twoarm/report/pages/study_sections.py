"""What only a registered study can say: where its tasks came from, its controls, deviations and record."""

from collections.abc import Iterator, Mapping

from twoarm.core.text import counted
from twoarm.protocol.lock import Lock, LockedArm
from twoarm.protocol.power import power_sentences
from twoarm.report.numbers.arms import units_of
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.parts import Fact, FlowStep, ReportSection
from twoarm.report.pages.wording import quoted, tally

_SCOPES = {
    "changed": "the test files that go with the fix",
    "package": "the tests of the packages that the fix changed",
    "suite": "the whole test suite",
}
_LEFT_OUT = {
    "arms_equal": "where an arm equalled the control",
    "layer_quotes_fix": "where a layer gave the answer away",
    "not_chosen": "that the protocol did not choose",
    "controls_failed": "whose controls failed",
    "layer_is_needed": "where the project needs a layer file",
}
_EXCUSES = {
    "provider": "for a provider's faults and rate limits",
    "pause": "for pauses of the run",
    "load": "for a busy machine",
}
_INCIDENTS = {
    "environment_rebuilt": "A damaged environment was built again",
    "control_failed": "The reference fix failed its tests, or an empty change passed them",
    "scoring_fault": "The sandbox failed while scoring",
    "jobs_lowered": "The machine ran out of memory, and the run went on with fewer jobs",
    "run_stopped": "The run stopped on repeated faults",
}
LAYERS = {
    "keep": "the project's layer",
    "remove": "no layer",
    "from": "one revision's layer",
    "dir": "a folder's layer",
}


def task_section(summary: Summary) -> ReportSection:
    """How the tasks were found, and what they are like."""
    controls = summary.controls
    facts = [
        ("Flags", tally(summary.task_flags)),
        ("Tests that must still pass", _regression_scope(summary.scopes)),
        (
            "Controls",
            f"The reference fix resolved {controls.reference_resolved} of {counted(controls.tasks, 'task')}, and an "
            f"empty change {controls.empty_resolved}, in at least {counted(controls.least_runs, 'run')} each.",
        ),
    ]
    steps = [*_steps_to_registration(summary), *_pairs(summary)]
    return ReportSection("flow", "How the tasks were chosen", steps=steps, facts=[each for each in facts if each[1]])


def _regression_scope(tasks_by_scope: Mapping[str, int]) -> str:
    parts = []
    for scope, count in sorted(tasks_by_scope.items()):
        tests = _SCOPES.get(scope, "whatever the study's test command runs")
        parts.append(f"{tests} ({counted(count, 'task')})" if len(tasks_by_scope) > 1 else tests)
    scopes = "; ".join(parts)
    unseen = " Breakage elsewhere goes unseen." if tasks_by_scope.keys() & {"changed", "package"} else ""
    return f"{scopes[0].upper()}{scopes[1:]}.{unseen}"


def _steps_to_registration(summary: Summary) -> Iterator[FlowStep]:
    """How many candidates became tasks, how many of those were registered, and why the rest were not."""
    dropped = {reason: count for reason, count in summary.funnel.items() if reason != "accepted"}
    accepted = summary.funnel.get("accepted", 0)
    unchosen = accepted - summary.tasks - sum(summary.tasks_left_out.values())
    left_out = {**summary.tasks_left_out, **({"not_chosen": unchosen} if unchosen > 0 else {})}
    yield FlowStep(sum(summary.funnel.values()), "candidates examined", tally(dropped))
    yield FlowStep(accepted, "accepted as tasks", tally(left_out, _LEFT_OUT))
    unreached = summary.tasks - sum(summary.statement_sources.values())
    yield FlowStep(summary.tasks, "registered", f"{unreached:,} past the sequential stop" if unreached else "")


def _pairs(summary: Summary) -> Iterator[FlowStep]:
    for each in summary.comparisons_of(summary.primary):
        label = f'analysed as pairs of "{each.arm}" and "{each.control}"'
        _, complete, incomplete = units_of(each)
        if each.pairs:
            label += ", one for each task and repeat"
        if incomplete:
            label += f", and {incomplete:,} incomplete that the interval allows for"
        yield FlowStep(complete, label)


def deviation_section(summary: Summary) -> ReportSection:
    """All that did not go as registered, and the results that came before."""
    return ReportSection("deviations", "Deviations", facts=[*_before_the_run(summary), *_during_the_run(summary)])


def _before_the_run(summary: Summary) -> Iterator[Fact]:
    for number, each in enumerate(summary.amendment.history if summary.amendment else (), start=1):
        yield (
            f"Amendment {number}",
            f'Of "{each.parent}" ({each.parent_sha256}), after {counted(each.results, "result")}: {each.carried} '
            f"carried over, {each.rescored} of those scored again, {each.set_aside} set aside. "
            f"Changes: {'; '.join(each.changes) or 'none to the design'}. Reason: {each.reason}",
        )
    for pilot in summary.pilots:
        yield (
            f"Pilot {pilot.number}",
            f'Of "{pilot.protocol}": {counted(pilot.trials, "trial")} on {counted(pilot.tasks, "task")}, '
            f"{pilot.registered_tasks} of them registered here. Its trials enter no verdict.",
        )
    for run in summary.earlier_runs:
        yield (
            "Earlier run",
            f'"{run.protocol}" ({run.sha256}) had {counted(run.results, "result")} on '
            f"{run.shared_tasks} of these tasks.",
        )


def _during_the_run(summary: Summary) -> Iterator[Fact]:
    if summary.faults:
        yield "Attempts with no result", f"By cause: {tally(summary.faults)}."
    if summary.failed_calls or summary.probes:
        yield (
            "Provider faults",
            f"{counted(summary.failed_calls, 'call')} failed. {counted(summary.probes, 'probe')} asked whether the "
            "provider still worked, and count in spend but in no trial.",
        )
    if excused := [f"{seconds:,.0f} s {_EXCUSES[cause]}" for cause, seconds in summary.excused_seconds.items()]:
        yield "Time off the agents' clocks", f"{'; '.join(excused)}."
    if incidents := [f"{_INCIDENTS[cause]} ({counted(count, 'time')})" for cause, count in summary.incidents.items()]:
        yield "Incidents", f"{'; '.join(incidents)}."
    if summary.missing_reasons:
        yield "Missing trials", f"{tally(summary.missing_reasons)}."
    if summary.scored_again:
        yield "Scored again", f"{counted(summary.scored_again, 'trial')}. The first verdict stands."
    if summary.trials_past_stop:
        yield "Past the stop", f"{counted(summary.trials_past_stop, 'trial')} ran, and are not analysed."
    if len(summary.releases) > 1:
        yield "Releases", f"twoarm changed during the run: {', '.join(summary.releases)}."
    if summary.changed_upstreams:
        yield "Provider", f"The address changed for {quoted(summary.changed_upstreams)}."


def record_section(name: str, summary: Summary, lock: Lock) -> ReportSection:
    design = f"{counted(summary.tasks, 'task')}, with {counted(summary.repeats, 'trial')} for each arm."
    if lock.sequential:
        design += f" Sequential, with looks after {', '.join(map(str, lock.sequential.steps))} {lock.sequential.unit}s."
    gateway = " but the model gateway" if any(arm.api for arm in lock.arms.values()) else ""
    facts = [
        ("Protocol SHA-256", summary.protocol_sha256),
        ("Ledger's head", summary.ledger_head),
        ("Design", design),
        ("Power, as registered", " ".join(power_sentences(lock.power, summary.tasks, lock.repeats, lock.margin))),
        *((f"Arm {arm}", arm_in_words(lock, arm)) for arm in summary.arms),
        ("Sandbox", f"{lock.platform}, with no network{gateway}"),
    ]
    return ReportSection(
        "record", "Record", f"`twoarm verify {name}` checks these hashes and every number here.", facts=facts
    )


def arm_in_words(lock: Lock, name: str, only_differences: bool = False) -> str:
    """An arm's layer and agent. `only_differences` leaves out the settings that all arms share."""

    def settings(arm: LockedArm) -> dict[str, str | None]:
        return {"runner": arm.agent or arm.runner, "model": arm.model, "effort": arm.effort}

    arm, others = lock.arms[name], [settings(each) for each in lock.arms.values()]
    parts = [" or ".join(LAYERS[kind] for kind in lock.layer_kinds(name)), *arm.particulars]
    for key, value in settings(arm).items():
        if value and not (only_differences and all(each[key] == value for each in others)):
            parts.append(f"{key} {value}")
    control = lock.arms[lock.control]
    if arm.prompt != control.prompt and arm.steps == control.steps:
        parts.append("a prompt other than the control's")
    return ", ".join(parts)
