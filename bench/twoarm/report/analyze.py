"""`twoarm analyze`: the same analysis and pages, for results that no protocol registered."""

import codecs
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from twoarm.core.errors import BadInput
from twoarm.core.storage import parse_json, sha256
from twoarm.report.inputs.results import Results, full_table, listed, read_bytes
from twoarm.report.inputs.sheet import column_name, read_sheet
from twoarm.report.inputs.swebench import arm_names, read_swebench
from twoarm.report.numbers.arms import Analysis, ChosenOutcomes, arm_summary, compare_arms
from twoarm.report.pages.content import table_content
from twoarm.report.pages.parts import Content
from twoarm.report.pages.render import render
from twoarm.report.pages.task_index import TaskIndex
from twoarm.scoring.outcomes import CHECK_PREFIX, OUTCOMES
from twoarm.stats.criteria import Criteria


@dataclass(frozen=True)
class ExploratoryReport:
    """What `analyze` found. Its pages are drawn only if it is saved."""

    paths: Sequence[Path]
    summary: Analysis
    content: Content
    trials: pd.DataFrame

    def save(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"--out takes a folder, and {folder} is a file.")
        report = render(self.summary, self.content, self.trials, TaskIndex.of(self.summary, self.trials))
        # An input may well be named trials.csv, and so may a registered study's own table.
        targets = {(folder / name).resolve() for name in report.files}
        if any(path.resolve() in targets for path in self.paths) or not _is_ours(folder, targets):
            raise BadInput(
                f"Writing to {folder} would replace files that `analyze` did not write. Choose another --out."
            )
        report.save(folder)


def analyze(
    paths: Sequence[Path],
    criteria: Criteria,
    primary: str,
    benchmark_size: int | None,
    no_worse: Mapping[str, float] = {},
) -> ExploratoryReport:
    """Compares the arms in one CSV file, or in a SWE-bench result file for each arm."""
    fractions = [("--margin", criteria.margin), ("--alpha", criteria.alpha)]
    for name, value in (*fractions, *(("--no-worse", margin) for margin in no_worse.values())):
        if value is not None and not 1e-6 <= value < 1:
            raise BadInput(f"{name} takes a fraction between 0 and 1, such as 0.05 for 5 in 100, not {value:g}.")
    primary, no_worse = column_name(primary), {column_name(name): margin for name, margin in no_worse.items()}
    deciding, contents = [primary, *no_worse], {path: read_bytes(path) for path in paths}
    columns = [
        each for name in deciding for each in (OUTCOMES[name].columns if name in OUTCOMES else [CHECK_PREFIX + name])
    ]
    results = _read_results(paths, contents, columns, benchmark_size)
    checks = tuple(column.removeprefix(CHECK_PREFIX) for column in results.checks)
    if unknown := [name for name in deciding if name not in (*OUTCOMES, *checks)]:
        raise BadInput(
            f"No outcome is named `{unknown[0]}`. The outcomes and checks are: {listed([*OUTCOMES, *checks])}."
        )
    chosen = ChosenOutcomes(primary, no_worse, checks)
    criteria = replace(criteria, control=_arm_named(criteria.control, paths))
    trials, warnings = full_table(results)
    by_arm = {str(name): rows for name, rows in trials.groupby("arm")}
    if criteria.control not in by_arm:
        raise BadInput(f"No arm is named `{criteria.control}`. The arms are: {listed(list(by_arm))}.")
    for outcome in (chosen.reported[name] for name in deciding):
        if not outcome.is_measured(trials):
            raise BadInput(f"The results have no values for `{outcome.columns[0]}`, so there is nothing to compare.")
    arms = {
        name: arm_summary(
            rows, chosen, planned=len(rows), is_scripted=bool(rows["scripted"].any()), has_api=False, spend=None
        )
        for name, rows in by_arm.items()
    }
    tasks, repeats = trials["task"].nunique(), trials["repeat"].nunique()
    summary = compare_arms(trials, arms, criteria, chosen, tasks=tasks, repeats=repeats)
    sources = [("Source", f"{path.name}, with SHA-256 {sha256(content)}") for path, content in contents.items()]
    sources += [("How it was read", note) for note in results.notes]
    name = paths[0].name if len(paths) == 1 else "SWE-bench results"
    return ExploratoryReport(paths, summary, table_content(name, summary, warnings, sources), trials)


def _read_results(
    paths: Sequence[Path], contents: Mapping[Path, bytes], columns: Sequence[str], benchmark_size: int | None
) -> Results:
    if len(paths) > 1:
        return read_swebench(contents, arm_names(paths), benchmark_size)
    (path,) = paths
    if benchmark_size or contents[path].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        raise BadInput("SWE-bench results take a JSON file for each arm, and --tasks is only for them.")
    return read_sheet(path, contents[path], columns)


def _arm_named(name: str, paths: Sequence[Path]) -> str:
    """The arm that `--control` means. Where each arm has a file, it may give the file's path."""
    if len(paths) == 1 or name in (arms := arm_names(paths)):
        return name
    by_path = {path.resolve(): arm for path, arm in zip(paths, arms, strict=True)}
    return by_path.get(Path(name).resolve(), name)


def _is_ours(folder: Path, targets: set[Path]) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return parse_json((folder / "summary.json").read_bytes()).get("exploratory") is True
    return not any(path.exists() for path in targets)
