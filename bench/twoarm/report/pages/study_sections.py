"""What only a registered study can say: where its tasks came from, its controls, deviations and record."""

from collections.abc import Iterator, Mapping

from twoarm.core.text import counted
from twoarm.protocol.lock import Lock
from twoarm.protocol.power import power_sentences
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages.parts import Fact, FlowStep, ReportSection
from twoarm.report.pages.wording import quoted, tally

_SOURCES = {
    "issue": "from issues",
    "tracker": "from tracker tickets",
    "imported": "imported",
    "pull_request": "from the commit messages of pull requests",
    "commit": "from commit messages",
}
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
LAYERS = {"keep": "its base's layer", "remove": "no layer", "from": "one revision's layer", "dir": "a folder's layer"}


def beside_the_verdict(summary: Summary) -> list[Fact]:
    """The facts that a verdict has to be read with."""
    sources = f"{tally(summary.statement_sources, _SOURCES)}."
    if summary.statement_sources.keys() & {"pull_request", "commit"}:
        sources += " Text written with the fix may hint at it."
    flags = {**summary.task_flags, "layer_postdates_fix": summary.layer_postdates_fix}
    names = {"layer_postdates_fix": "where the layer is newer than the fix and may have learned from it"}
    return [
        ("Hypothesis", summary.hypothesis),
        *_claims_and_power(summary),
        ("Statements", sources),
        ("Task flags", f"{tally({flag: count for flag, count in flags.items() if count}, names) or 'None'}."),
        ("Regression scope", _regression_scope(summary.scopes)),
    ]


def _regression_scope(tasks_by_scope: Mapping[str, int]) -> str:
    parts = []
    for scope, count in sorted(tasks_by_scope.items()):
        tests = _SCOPES.get(scope, "whatever the study's test command runs")
        parts.append(f"{tests} ({counted(count, 'task')})" if len(tasks_by_scope) > 1 else tests)
    scopes = "; ".join(parts)
    unseen = " Breakage elsewhere goes unseen." if tasks_by_scope.keys() & {"changed", "package"} else ""
    return f"{scopes[0].upper()}{scopes[1:]}.{unseen}"


def _claims_and_power(summary: Summary) -> Iterator[Fact]:
    if not summary.pending:
        shares = {name: arm.share("false_fixed") for name, arm in summary.arms.items() if arm.false_fixed is not None}
        counts = [f'"{name}" in {each.count} of {each.total}' for name, each in shares.items()]
        yield 'Said "fixed" and was wrong', f"{', '.join(counts)} trials." if counts else "Unknown."
    power = summary.power
    if power.power is not None:
        planned = f"{100 * power.power:.1f}% for a true difference of {100 * power.effect:g} points"
        if power.pairs:
            planned += " on these tasks"
        elif summary.repeats > 1:
            planned += " with one repeat"
        if power.no_worse and power.adoption is not None:
            planned += f", and about {100 * power.adoption:.1f}% for all that adoption needs"
        if (power.adoption or power.power) < power.target and power.tasks_needed:
            planned += f". {100 * power.target:g}% would take {power.tasks_needed:,} tasks"
        yield "Planned power", f"{planned}."


def steps_to_registration(summary: Summary) -> Iterator[FlowStep]:
    """How many candidates became tasks, how many of those were registered, and why the rest were not."""
    dropped = {reason: count for reason, count in summary.funnel.items() if reason != "accepted"}
    accepted = summary.funnel.get("accepted", 0)
    unchosen = accepted - summary.tasks - sum(summary.tasks_left_out.values())
    left_out = {**summary.tasks_left_out, **({"not_chosen": unchosen} if unchosen > 0 else {})}
    yield FlowStep(sum(summary.funnel.values()), "candidates examined", tally(dropped))
    yield FlowStep(accepted, "accepted as tasks", tally(left_out, _LEFT_OUT))
    unreached = summary.tasks - sum(summary.statement_sources.values())
    yield FlowStep(summary.tasks, "registered", f"{unreached:,} past the sequential stop" if unreached else "")


def control_section(summary: Summary) -> ReportSection:
    controls = summary.controls
    lead = (
        f"The reference fix resolved {controls.reference_resolved} of {counted(controls.tasks, 'task')}, and an "
        f"empty change {controls.empty_resolved}, in at least {counted(controls.least_runs, 'run')} each."
    )
    return ReportSection("controls", "Controls", lead)


def deviation_section(summary: Summary, successor: str | None = None) -> ReportSection:
    facts = [*_before_the_run(summary), *_during_the_run(summary)]
    if successor:
        facts.append(("Amended since", f'"{successor}" has taken the place of this protocol.'))
    none = "None: no amendment, pilot or earlier run on these tasks, and no trial was retried, rescored or lost."
    return ReportSection("deviations", "Deviations", "" if facts else none, facts=facts)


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
        *((f"Arm {arm}", _described(lock, arm)) for arm in summary.arms),
        ("Sandbox", f"{lock.platform}, with no network{gateway}"),
    ]
    return ReportSection(
        "record", "Record", f"Running twoarm verify {name} checks these hashes and every number here.", facts=facts
    )


def _described(lock: Lock, name: str) -> str:
    arm, layers = lock.arms[name], " or ".join(LAYERS[kind] for kind in lock.layer_kinds(name))
    parts = {"runner": arm.agent or arm.runner, "model": arm.model, "effort": arm.effort}
    return "; ".join([layers, *arm.particulars, *(f"{name} {value}" for name, value in parts.items() if value)])
