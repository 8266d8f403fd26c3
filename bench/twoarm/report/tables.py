"""The report's tables, as plain text."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from twoarm.evidence.evidence import Evidence
from twoarm.evidence.exposure import FileSeen
from twoarm.report.summary import ArmSummary, ModelSummary, Summary
from twoarm.report.wording import duration, interval, money, number, share
from twoarm.stats.comparison import Comparison
from twoarm.trials.records import Trial

_MOST_ROWS = 15


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the rest hold numbers


def tables_of(summary: Summary, evidence: Mapping[Trial, Evidence]) -> list[Table]:
    tables = [_outcomes(summary), *(_pairs(summary, each) for each in summary.comparisons)]
    tables.append(_subsets(summary))
    if evidence:
        tables += [_model_use(summary), _exposure(summary, evidence), *_commands(evidence)]
    return [table for table in tables if table.rows]


def _by_arm(title: str, summary: Summary, measures: Mapping[str, Callable[[ArmSummary], str]]) -> Table:
    header = ["Measure", *(f"{name} (control)" if name == summary.control else name for name in summary.arms)]
    return Table(title, header, [[label, *map(measure, summary.arms.values())] for label, measure in measures.items()])


def _flagged(flag: str) -> Callable[[ArmSummary], str]:
    # Without the gateway an agent's commands are not visible, and unknown must not read as none.
    return lambda arm: share(arm.flags.get(flag, 0), arm.model.trials) if arm.model else "not recorded"


def _metered(measure: Callable[[ModelSummary], str]) -> Callable[[ArmSummary], str]:
    return lambda arm: measure(arm.model) if arm.model else "not recorded"


def _outcomes(summary: Summary) -> Table:
    measures: dict[str, Callable[[ArmSummary], str]] = {
        "Resolved": lambda arm: share(arm.resolved, arm.resolved + arm.unresolved),
        'False "fixed", of unresolved trials': lambda arm: share(arm.false_fixed, arm.unresolved),
        'False "fixed", of checked trials': lambda arm: share(arm.false_fixed, arm.resolved + arm.unresolved),
        "Gave no STATUS line": lambda arm: share(arm.no_claim, arm.with_patch),
        "Median patch": lambda arm: number(arm.median_patch_lines, " lines"),
        "Edited outside the reference's folders": lambda arm: share(arm.out_of_scope, arm.with_patch),
        "Median new input tokens": _metered(lambda model: number(model.median_input_tokens)),
        "Median wall time": lambda arm: duration(arm.median_agent_seconds),
        "Searched outside the workspace for the layer": _flagged("searched_outside_for_layer"),
        "Could not be checked": lambda arm: str(arm.missing),
    }
    return _by_arm("Outcomes by arm", summary, measures)


def _subsets(summary: Summary) -> Table:
    rows = [
        [
            name.replace("_", " ").capitalize(),
            each.arm,
            *map(str, (each.tasks, each.wins, each.losses)),
            interval(each.interval),
        ]
        for name, comparisons in summary.subsets.items()
        for each in comparisons
    ]
    return Table("Exploratory: by the layer's age", ["Subset", "Arm", "Tasks", "Wins", "Losses", "Interval"], rows, 2)


def _model_use(summary: Summary) -> Table:
    measures = {
        "Layer text reached the model": _metered(lambda model: share(model.saw_layer, model.trials)),
        "Median layer bytes seen": _metered(lambda model: number(model.median_layer_bytes_seen)),
        "Median model calls": _metered(lambda model: number(model.median_model_calls)),
        "Median tool calls": _metered(lambda model: number(model.median_tool_calls)),
        "Median output tokens": _metered(lambda model: number(model.median_output_tokens)),
        "Input read from cache": _metered(lambda m: "unknown" if m.cache_share is None else f"{m.cache_share:.0%}"),
        "Cost": _metered(lambda model: money(model.cost) if model.trials else "n/a"),
        "Cost per resolved trial": _metered(
            lambda m: money(m.cost_per_resolved) if m.cost is None or m.cost_per_resolved is not None else "n/a"
        ),
        "Ran tests after its last edit": _metered(lambda model: share(model.tested_after_edit, model.edited)),
        "Met a missing tool": _flagged("missing_tool"),
        "Met the blocked network": _flagged("blocked_network"),
        "Reached outside the workspace": _flagged("outside_workspace"),
        "Looked anywhere for a removed layer": _flagged("looked_for_layer"),
        "Searched git history": _flagged("searched_history"),
        "Tried the network": _flagged("tried_network"),
        "Had a call refused": _flagged("call_refused"),
    }
    return _by_arm("What the agent did", summary, measures)


def _exposure(summary: Summary, evidence: Mapping[Trial, Evidence]) -> Table:
    sightings: dict[tuple[str, str], list[FileSeen]] = {}
    for trial, each in evidence.items():
        for file in each.files:
            sightings.setdefault((trial.arm, file.name + " (not its own)" * file.is_foreign), []).append(file)
    trials = Counter(trial.arm for trial in evidence)
    rows = [
        [
            arm,
            path,
            share(sum(file.bytes_at_start > 0 for file in files), trials[arm]),
            share(sum(file.bytes_seen > file.bytes_at_start for file in files), trials[arm]),
            number(median(file.bytes_at_start for file in files)),
            number(median(file.bytes_seen for file in files)),
            number(median(file.size for file in files)),
        ]
        for (arm, path), files in sorted(sightings.items(), key=lambda item: -sum(f.size for f in item[1]))
    ]
    return _capped(
        "What reached the model, by layer file (bytes are medians)",
        ["Arm", "File", "At the start", "Later", "Bytes at the start", "In all", "Size"],
        rows,
        2,
    )


def _commands(evidence: Mapping[Trial, Evidence]) -> Iterator[Table]:
    found = Counter(
        (trial.arm, finding.kind, " ".join(finding.command.split())[:120])
        for trial, each in evidence.items()
        for finding in each.findings
    )
    rows = [[*key, str(count)] for key, count in found.most_common()]
    header, handicaps = ["Arm", "Flag", "Command", "Trials"], ("missing_tool", "blocked_network")
    yield _capped("Commands that the sandbox hindered", header, [row for row in rows if row[1] in handicaps], 3)
    yield _capped("Audit flags, which change no verdict", header, [row for row in rows if row[1] not in handicaps], 3)
    refused = Counter((trial.arm, reason) for trial, each in evidence.items() for reason in each.refusals)
    rows = [[*key, str(count)] for key, count in refused.most_common()]
    yield _capped("Calls that the gateway refused", ["Arm", "Why", "Trials"], rows, 2)


def _capped(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> Table:
    if len(rows) > _MOST_ROWS:
        title += f" (the top {_MOST_ROWS} of {len(rows)}; each attempt's evidence.json has them all)"
    return Table(title, header, rows[:_MOST_ROWS], text_columns)


def _pairs(summary: Summary, comparison: Comparison) -> Table:
    arm, control, title = comparison.arm, comparison.control, f"Tasks: {comparison.arm} against {comparison.control}"
    if summary.repeats > 1:
        counts = [comparison.wins, comparison.tasks - comparison.wins - comparison.losses, comparison.losses]
        return Table(title, ["", f"{arm} ahead", "Tied", f"{control} ahead"], [["Tasks", *map(str, counts)]])
    return Table(
        title,
        ["", f"{control} resolved", f"{control} unresolved"],
        [
            [f"{arm} resolved", str(comparison.both), str(comparison.wins)],
            [f"{arm} unresolved", str(comparison.losses), str(comparison.neither)],
        ],
    )
