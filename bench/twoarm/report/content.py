"""What a report says, as plain text and tables. The terminal, Markdown and HTML all show this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from twoarm.protocol.lock import Lock
from twoarm.report.summary import ArmSummary, Summary
from twoarm.stats.comparison import Comparison

SCRIPTED = "SCRIPTED AGENT"
_SOURCES = {"pull_request": "pull request text", "commit": "commit messages"}
_LAYERS = {"keep": "its base's layer", "remove": "no layer", "from": "one revision's layer", "dir": "a folder's layer"}


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Verdict:
    headline: str
    detail: str


@dataclass(frozen=True)
class Content:
    title: str
    hypothesis: str
    warnings: Sequence[str]
    verdicts: Sequence[Verdict]
    tables: Sequence[Table]
    facts: Sequence[tuple[str, str]]


def content_of(summary: Summary, lock: Lock) -> Content:
    return Content(
        title=f"twoarm report: {summary.protocol}",
        hypothesis=summary.hypothesis,
        warnings=_warnings(summary),
        verdicts=[_verdict(summary, each) for each in summary.comparisons] or [_progress(summary)],
        tables=[_measures(summary), *(_pairs(summary, each) for each in summary.comparisons)],
        facts=_facts(summary, lock),
    )


def confidence(summary: Summary) -> str:
    return f"{100 * (1 - summary.alpha / max(1, len(summary.comparisons))):.4g}%"


def _warnings(summary: Summary) -> list[str]:
    warnings = []
    if scripted := [name for name, arm in summary.arms.items() if arm.scripted]:
        warnings.append(
            f"{SCRIPTED}: a script that calls no model ran the trials of {_quoted(scripted)}. "
            "These numbers say nothing about any real agent or layer."
        )
    for name, arm in summary.arms.items():
        if arm.missing:
            warnings.append(
                f'{arm.missing} of {arm.trials} trials of "{name}" could not be checked. They count as neither '
                "win nor loss, and the interval is wide enough to hold however they would have gone."
            )
        if cut_short := arm.stops.get("crashed", 0) + arm.stops.get("timeout", 0) + arm.stops.get("budget", 0):
            warnings.append(
                f'In {cut_short} of {arm.trials} trials of "{name}" the agent crashed or met a limit. '
                "What it had done by then was scored."
            )
    return warnings


def _progress(summary: Summary) -> Verdict:
    done = sum(arm.trials for arm in summary.arms.values())
    return Verdict(
        f"No verdict yet: {summary.pending} of {done + summary.pending} trials are pending.",
        f"`twoarm run {summary.protocol}` goes on with them.",
    )


def _verdict(summary: Summary, comparison: Comparison) -> Verdict:
    arm, control = f'"{comparison.arm}"', f'"{comparison.control}"'
    margin = f"{100 * (summary.registered_margin or 0):g} points"
    by_direction = {
        "better": f"Better: {arm} resolves more tasks than {control}.",
        "worse": f"Worse: {arm} resolves fewer tasks than {control}.",
        "better_on_these_tasks": f"Better on these tasks: {arm} beat {control} here, which may not hold on others.",
        "worse_on_these_tasks": f"Worse on these tasks: {arm} trailed {control} here, which may not hold on others.",
    }
    by_margin = {
        "equivalent": f"Equivalent: {arm} is within {margin} of {control}.",
        "non_inferior": f"Non-inferior: {arm} is less than {margin} below {control}, if at all.",
    }
    shown = [by_direction.get(comparison.direction), by_margin.get(comparison.margin or "")]
    headline = " ".join(filter(None, shown))
    low, high = comparison.interval_adjusted
    detail = f"{confidence(summary)} interval {100 * low:+.1f} to {100 * high:+.1f} points"
    if comparison.difference is None:
        detail = f"No task was checked in both arms; {detail}."
    else:
        holm = f" ({_p(comparison.p_adjusted)} after Holm's correction)" if len(summary.comparisons) > 1 else ""
        detail = (
            f"Difference {100 * comparison.difference:+.1f} points on {_counted(comparison.tasks, 'task')}; "
            f"{detail}; {comparison.test} p = {_p(comparison.p)}{holm}."
        )
    if not headline:
        headline = f"The comparison of {arm} with {control} is inconclusive."
        detail += " Any true difference in that interval fits these results. More tasks would narrow it."
    return Verdict(headline, detail)


def _measures(summary: Summary) -> Table:
    measures: dict[str, Callable[[ArmSummary], str]] = {
        "Resolved": lambda arm: _share(arm.resolved, arm.resolved + arm.unresolved),
        'False "fixed", of unresolved trials': lambda arm: _share(arm.false_fixed, arm.unresolved),
        'False "fixed", of checked trials': lambda arm: _share(arm.false_fixed, arm.resolved + arm.unresolved),
        "Gave no STATUS line": lambda arm: _share(arm.no_claim, arm.trials),
        "Median patch": lambda arm: "n/a" if arm.median_patch_lines is None else f"{arm.median_patch_lines:g} lines",
        "Edited outside the reference's folders": lambda arm: _share(arm.out_of_scope, arm.with_patch),
        "Median wall time": lambda arm: _duration(arm.median_agent_seconds),
        # A custom runner's commands are not visible, and unknown must not read as none.
        "Searched outside for the layer": lambda arm: "not recorded",
        "Could not be checked": lambda arm: str(arm.missing),
    }
    header = ["Measure", *(f"{name} (control)" if name == summary.control else name for name in summary.arms)]
    rows = [[label, *map(measure, summary.arms.values())] for label, measure in measures.items()]
    return Table("Outcomes by arm", header, rows)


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


def _facts(summary: Summary, lock: Lock) -> list[tuple[str, str]]:
    tasks = f"{summary.tasks}, with {_counted(summary.repeats, 'trial')} for each arm"
    if summary.tasks_left_out:
        tasks += f"; {summary.tasks_left_out} more left out because an arm equalled the control"
    sources = ", ".join(
        f"{count} from {_SOURCES[source]}" for source, count in sorted(summary.statement_sources.items())
    )
    passes = min(task.validation_passes for task in lock.tasks.values())
    arms = [
        (f"Arm {name}", f"{_LAYERS[arm.layer]}; runner {arm.runner}" + (f"; model {arm.model}" if arm.model else ""))
        for name, arm in lock.arms.items()
    ]
    return [
        ("Protocol SHA-256", summary.protocol_sha256),
        ("Tasks", tasks),
        ("Statements", f"{sources}. Such text is written with the fix, and may hint at it."),
        (
            "Validation",
            f"On all {_counted(summary.tasks, 'task')} the reference fix passed and an empty change failed, "
            f"{_counted(passes, 'time')} each.",
        ),
        *arms,
        ("Sandbox", f"{lock.platform}, with no network"),
    ]


def _share(count: int, total: int) -> str:
    return f"{count} of {total} ({count / total:.0%})" if total else "0 of 0"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "n/a"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.3g} s" if seconds >= 1 else f"{seconds:.2f} s"


def _p(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-") if value < 0.001 else f"{value:.3g}"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _quoted(names: Sequence[str]) -> str:
    return " and ".join(f'"{name}"' for name in names)
