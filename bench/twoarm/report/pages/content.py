"""Puts together what a report says, for a registered study or for a bare table."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from twoarm.agents.transcripts.evidence import Evidence
from twoarm.core.text import counted
from twoarm.protocol.lock import Lock
from twoarm.report.numbers.arms import Analysis, units_of
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages import first_screen, study_sections, tables
from twoarm.report.pages.checks import check_section, rules_in_words, skill_note
from twoarm.report.pages.decision import verdicts_of
from twoarm.report.pages.evidence import command_tables, exposure_table, layer_parts, part_tables
from twoarm.report.pages.next_step import next_step, step_to_finish
from twoarm.report.pages.parts import Concern, Content, Fact, ReportSection, Table
from twoarm.report.pages.plots import amount_plot, deciding_plots, outcome_bars
from twoarm.report.pages.projects import project_concerns, project_section
from twoarm.report.pages.warnings import copies_of_control, scripted_banner, study_concerns, trial_concerns
from twoarm.trials.events import Trial

_EXPLORATORY = (
    "Exploratory: no protocol was registered before these results, so the tasks, arms and margin may have been chosen "
    "to suit them."
)
_STATISTICS = (
    "Each estimate is the arm's rate minus the control's, or its amount divided by the control's. Only the primary "
    "outcome and those in `no_worse` enter the decision. The others are not corrected for their number."
)


def study_content(
    name: str,
    summary: Summary,
    lock: Lock,
    evidence: Mapping[Trial, Evidence],
    notes: Sequence[str],
    successor: str | None = None,
    rules: Mapping[str, str] | None = None,
    project_names: Mapping[str, str] = {},
) -> Content:
    """What a registered study's report says. `successor` is the protocol that has amended it, if one has.

    `rules` has the private words for each check, and `project_names` those for each project.
    """
    by_arm = [
        _result_section(summary),
        check_section(summary, rules_in_words(lock, rules or {}), skill_note(lock)),
        _claim_section(summary),
        _amount_section(summary),
        project_section(summary, lock, project_names),
        _exposure_section(summary, evidence),
        _statistics_section(summary, tables.subset_table(summary)),
    ]
    sections = [
        *(() if summary.pending else by_arm),  # a look at the results could decide when a run ends
        study_sections.task_section(summary),
        study_sections.deviation_section(summary),
        study_sections.record_section(name, summary, lock),
    ]
    concerns = [
        *study_concerns(summary, lock, successor),
        *trial_concerns(summary, evidence),
        *project_concerns(summary, project_names),
        *map(Concern, notes),
    ]
    standing = "Registered, then amended" if summary.amendment else "Registered before the run"
    return replace(
        _content(name, summary, lock, concerns, sections),
        standing=f"{standing}, and since replaced" if successor else standing,
        hypothesis=f"Hypothesis: {summary.hypothesis}",
        statements=first_screen.statements(summary),
        origin=f"Protocol SHA-256: `{summary.protocol_sha256}`.",
    )


def table_content(name: str, analysis: Analysis, notes: Sequence[str], sources: Sequence[Fact]) -> Content:
    """What the report on a bare table of results says."""
    sections = [
        _result_section(analysis),
        check_section(analysis, {}),
        _claim_section(analysis),
        _amount_section(analysis),
        _statistics_section(analysis),
        ReportSection("record", "Record", facts=sources),
    ]
    content = _content(name, analysis, None, [*map(Concern, notes), *trial_concerns(analysis, {})], sections)
    return replace(content, banner=f"{content.banner} {_EXPLORATORY}".strip())


def _content(
    name: str, analysis: Analysis, lock: Lock | None, concerns: Sequence[Concern], sections: Iterable[ReportSection]
) -> Content:
    trimmed = [replace(each, tables=[table for table in each.tables if table.rows]) for each in sections]
    warnings, copies = [each.text for each in concerns if each.undermines], copies_of_control(lock) if lock else ()
    step = step_to_finish(name, analysis) if analysis.pending else next_step(analysis, lock, copies)
    if warnings and not analysis.pending:
        step = f"First look into the {'warnings' if warnings[1:] else 'warning'} above. {step}"
    return Content(
        title=f"twoarm report: {name}",
        standing="Exploratory",
        banner=scripted_banner(analysis),
        warnings=warnings,
        verdicts=verdicts_of(analysis, copies),
        compared=first_screen.what_was_compared(analysis, lock),
        plots=deciding_plots(analysis),
        result=first_screen.result(analysis, lock),
        cost=first_screen.cost(analysis, lock),
        next_step=step,
        test=first_screen.statistical_test(analysis),
        notes=[each.text for each in concerns if not each.undermines],
        sections=[each for each in trimmed if each.bars or each.steps or each.facts or each.tables],
    )


def _result_section(analysis: Analysis) -> ReportSection:
    by_arm = tables.outcome_table(analysis)
    return ReportSection("results", "Results by arm", bars=outcome_bars(analysis), tables=[by_arm], is_open=True)


def _claim_section(analysis: Analysis) -> ReportSection:
    views = {
        f"On all tasks ({analysis.role('false_fixed')})": analysis.false_fixed,
        "Where both arms failed (exploratory)": analysis.false_fixed_where_both_failed,
    }
    note = (
        "The first is how often a user is misled, which also falls when an arm resolves more. The second asks about "
        "candour. Shares of each arm's own unresolved trials are not tested, since the arms fail on different tasks."
    )
    compared = tables.comparison_table(f'False "fixed" rate, against "{analysis.control}"', analysis, views, note)
    return ReportSection("claims", "What the agent claimed", tables=[tables.claim_table(analysis), compared])


def _amount_section(analysis: Analysis) -> ReportSection:
    parts = tables.labelled(analysis, analysis.ratios)
    note = " ".join(_amount_notes(analysis))
    compared = tables.comparison_table(f'The typical task, against "{analysis.control}"', analysis, parts, note)
    used = [compared, tables.total_table(analysis), tables.spending_table(analysis)]
    return ReportSection("cost", "Cost, time and size", plot=amount_plot(analysis), tables=used)


def _amount_notes(analysis: Analysis) -> Iterator[str]:
    yield "Estimates are Hodges-Lehmann ratios, unresolved trials included. Less reads as better."
    for outcome, ratios in analysis.amounts.items():
        unit, _, unknown = max(map(units_of, ratios), key=lambda units: units[2])
        if unknown:
            yield f"{outcome.label} is unknown on {counted(unknown, unit)}, where its interval allows any amount."
        if any(each.zeros for each in ratios):
            rule = "adding 1 to every count" if outcome.unit == "count" else "taking half the least amount seen"
            yield f"{outcome.label} was 0 in some trials, which is allowed for by {rule}."


def _exposure_section(summary: Summary, evidence: Mapping[Trial, Evidence]) -> ReportSection:
    seen = [exposure_table(evidence), *part_tables(layer_parts(evidence)), *command_tables(evidence)]
    return ReportSection("exposure", "What the agent saw and did", tables=[tables.conduct_table(summary), *seen])


def _statistics_section(analysis: Analysis, *further: Table) -> ReportSection:
    parts = tables.labelled(analysis, ["resolved", *analysis.rates, *analysis.check_names])
    compared = tables.comparison_table(f'Against "{analysis.control}"', analysis, parts)
    pairs = [tables.pair_table(analysis, each) for each in analysis.comparisons]
    return ReportSection("statistics", "Statistics", _STATISTICS, tables=[compared, *pairs, *further])
