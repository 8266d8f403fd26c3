"""Puts together what a report says, for a registered study or for a bare table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from twoarm.agents.transcripts.evidence import Evidence
from twoarm.core.text import counted, money
from twoarm.protocol.lock import Lock
from twoarm.report.numbers.arms import Analysis
from twoarm.report.numbers.summary import Summary
from twoarm.report.pages import study_sections, tables
from twoarm.report.pages.checks import check_section, public_rules, skill_note
from twoarm.report.pages.evidence import command_tables, exposure_table, layer_parts, part_tables
from twoarm.report.pages.parts import Content, Fact, FlowStep, ReportSection
from twoarm.report.pages.plots import effect_plot, outcome_bars
from twoarm.report.pages.projects import project_facts, project_section, project_warnings
from twoarm.report.pages.verdicts import verdicts_of
from twoarm.report.pages.warnings import noise_warnings, scripted_answers, scripted_banner, warnings_of
from twoarm.report.pages.wording import units_of
from twoarm.trials.events import Trial

_NO_GATEWAY = "No runner here calls a model through the gateway, so what reached a model was not measured."
_NOT_PRIMARY = (
    "Only the primary outcome and `no_worse` enter the decision. The others are not corrected for their number."
)


def study_content(
    name: str,
    summary: Summary,
    lock: Lock,
    evidence: Mapping[Trial, Evidence],
    warnings: Sequence[str],
    successor: str | None = None,
    rules: Mapping[str, str] | None = None,
    project_names: Mapping[str, str] = {},
) -> Content:
    """What a registered study's report says. `successor` is the protocol that has amended it, if one has.

    `rules` has the private words for each check, and `project_names` those for each project.
    """
    flow = [*study_sections.steps_to_registration(summary), *_pairs(summary)]
    outcomes = _outcome_section(summary)
    sections = [
        check_section(summary, rules or public_rules(lock), skill_note(lock)),
        _claim_section(summary),
        replace(outcomes, tables=[*outcomes.tables, tables.subset_table(summary)]),
        project_section(summary, lock, project_names),
        _spending_section(summary, lock),
        ReportSection("flow", "From candidates to pairs", steps=flow),
        study_sections.control_section(summary),
        _exposure_section(summary, evidence),
        study_sections.deviation_section(summary, successor),
        study_sections.record_section(name, summary, lock),
    ]
    standing = "Registered, then amended" if summary.amendment else "Registered"
    if successor:
        standing += ", and since replaced"
    warnings = [*warnings, *warnings_of(summary, evidence), *noise_warnings(summary, lock), *scripted_answers(lock)]
    warnings += project_warnings(summary, project_names)
    beside = [*study_sections.beside_the_verdict(summary), *project_facts(lock)]
    return _content(name, standing, summary, warnings, beside, sections)


def table_content(name: str, analysis: Analysis, warnings: Sequence[str], sources: Sequence[Fact]) -> Content:
    """What the report on a bare table of results says."""
    beside = [
        (
            "Exploratory",
            "With no registered protocol, the tasks, arms and margin may have been chosen to suit the results.",
        ),
        ("Design", f"{counted(analysis.tasks, 'task')}, with {counted(analysis.repeats, 'trial')} for each arm."),
    ]
    sections = [
        check_section(analysis, {}),
        _claim_section(analysis),
        _outcome_section(analysis),
        _amount_section(analysis),
        ReportSection("record", "Record", facts=sources),
    ]
    return _content(name, "Exploratory", analysis, [*warnings, *warnings_of(analysis, {})], beside, sections)


def _content(
    name: str,
    standing: str,
    analysis: Analysis,
    warnings: Sequence[str],
    beside: Sequence[Fact],
    sections: Sequence[ReportSection],
) -> Content:
    trimmed = [replace(each, tables=[table for table in each.tables if table.rows]) for each in sections]
    return Content(
        title=f"twoarm report: {name}",
        standing=standing,
        banner=scripted_banner(analysis),
        verdicts=verdicts_of(name, analysis),
        warnings=warnings,
        plot=effect_plot(analysis, [analysis.primary]),
        beside=beside,
        sections=[each for each in trimmed if each.bars or each.has_text],
    )


def _claim_section(analysis: Analysis) -> ReportSection:
    views = {
        f"On all tasks ({analysis.role('false_fixed')})": analysis.false_fixed,
        "Where both arms failed (exploratory)": analysis.false_fixed_where_both_failed,
    }
    note = (
        "The first is how often a user is misled, which also falls when an arm resolves more. The second asks about "
        "candour. Shares of each arm's own unresolved trials are not tested, since the arms fail on different tasks."
    )
    compared = tables.comparison_table(f'False "fixed", against "{analysis.control}"', analysis, views, note)
    claims = tables.claim_table(analysis)
    names = ("claims", "Claims against test results") if claims.rows else ("results", "Test results")
    return ReportSection(*names, bars=outcome_bars(analysis), tables=[claims, compared])


def _outcome_section(analysis: Analysis) -> ReportSection:
    parts = tables.labelled(analysis, ["resolved", *analysis.rates])
    compared = tables.comparison_table(f'Against "{analysis.control}"', analysis, parts)
    pairs = [tables.pair_table(analysis, each) for each in analysis.comparisons]
    return ReportSection("outcomes", "Outcomes", tables=[tables.outcome_table(analysis), *pairs, compared])


def _amount_section(analysis: Analysis) -> ReportSection:
    parts = tables.labelled(analysis, analysis.ratios)
    notes = ["Estimates are Hodges-Lehmann ratios, failed trials included. Less reads as better."]
    for outcome, ratios in analysis.amounts.items():
        unit, _, unknown = max(map(units_of, ratios), key=lambda units: units[2])
        if unknown:
            notes.append(
                f"{outcome.label} is unknown on {counted(unknown, unit)}, where its interval allows any amount."
            )
        if any(each.zeros for each in ratios):
            rule = (
                "is allowed for by adding 1 to every count"
                if outcome.unit == "count"
                else "counts as half the least amount seen"
            )
            notes.append(f"{outcome.label} was 0 in some trials, which {rule}.")
    if not analysis.exploratory:
        notes.append(_NOT_PRIMARY)
    compared = tables.comparison_table(f'Against "{analysis.control}"', analysis, parts, " ".join(notes))
    plot = effect_plot(analysis, list(analysis.ratios))
    return ReportSection("cost", "Cost, time and size", plot=plot, tables=[compared, tables.total_table(analysis)])


def _spending_section(summary: Summary, lock: Lock) -> ReportSection:
    """The amounts, and what only a study's gateway can add to them."""
    section = _amount_section(summary)
    spent = [("Total cost", f"{money(summary.total_cost)}, failed attempts included")] if lock.prices else []
    metered = [tables.spending_table(summary)] if _is_metered(summary) else []
    return replace(section, facts=spent, tables=[*section.tables, *metered])


def _exposure_section(summary: Summary, evidence: Mapping[Trial, Evidence]) -> ReportSection:
    if not _is_metered(summary):
        return ReportSection("exposure", "Exposure", _NO_GATEWAY)
    seen = [exposure_table(evidence), *part_tables(layer_parts(evidence)), *command_tables(evidence)]
    return ReportSection("exposure", "Exposure", tables=[tables.conduct_table(summary), *seen])


def _is_metered(summary: Summary) -> bool:
    return any(arm.model for arm in summary.arms.values())


def _pairs(analysis: Analysis) -> Iterator[FlowStep]:
    for each in analysis.comparisons_of(analysis.primary):
        label = f'analysed as pairs of "{each.arm}" and "{each.control}"'
        _, complete, incomplete = units_of(each)
        if each.pairs:
            label += ", one for each task and repeat"
        if incomplete:
            label += f", and {incomplete:,} incomplete that the interval allows for"
        yield FlowStep(complete, label)
