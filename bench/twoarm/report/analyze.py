"""`twoarm analyze`: the same analysis and pages, for results that no protocol registered."""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from twoarm.core.errors import BadInput
from twoarm.core.storage import parse_json, sha256
from twoarm.report.inputs.results import full_table, listed, read_bytes
from twoarm.report.inputs.sheet import read_sheet
from twoarm.report.inputs.swebench import arm_names, read_swebench
from twoarm.report.numbers.arms import AMOUNT_COLUMNS, Analysis, analyse, arm_summary
from twoarm.report.pages.content import table_content
from twoarm.report.pages.grid import Details
from twoarm.report.pages.parts import Content
from twoarm.report.pages.render import render
from twoarm.scoring.outcomes import Outcome
from twoarm.stats.criteria import Criteria


@dataclass(frozen=True)
class Analysed:
    paths: Sequence[Path]
    summary: Analysis
    content: Content
    trials: pd.DataFrame

    def save(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"--out takes a folder, and {folder} is a file.")
        report = render(self.summary, self.content, self.trials, Details("It holds only what the files gave."))
        # An input may well be named trials.csv, and so may a registered study's own table.
        targets = {(folder / name).resolve() for name in report.files}
        if any(path.resolve() in targets for path in self.paths) or not _is_ours(folder, targets):
            raise BadInput(
                f"Writing to {folder} would replace files that `analyze` did not write. Choose another --out."
            )
        report.save(folder)


def analyze(paths: Sequence[Path], criteria: Criteria, primary: Outcome, benchmark_size: int | None) -> Analysed:
    for name, value in (("--margin", criteria.margin), ("--alpha", criteria.alpha)):
        if value is not None and not 1e-6 <= value < 1:
            raise BadInput(f"{name} takes a fraction between 0 and 1, such as 0.05 for 5 in 100, not {value:g}.")
    contents = {path: read_bytes(path) for path in paths}
    if len(paths) > 1:
        arms = arm_names(paths)
        results = read_swebench(contents, arms, benchmark_size)
        by_path = {path.resolve(): arm for path, arm in zip(paths, arms, strict=True)}
        if criteria.control not in arms:
            criteria = Criteria(
                by_path.get(Path(criteria.control).resolve(), criteria.control), criteria.alpha, criteria.margin
            )
    elif benchmark_size or contents[paths[0]].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
        raise BadInput("SWE-bench results take a JSON file for each arm, and --tasks is only for them.")
    else:
        results = read_sheet(paths[0], contents[paths[0]])
    trials, warnings = full_table(results)
    by_arm = {str(name): rows for name, rows in trials.groupby("arm")}
    if criteria.control not in by_arm:
        raise BadInput(f"No arm is named `{criteria.control}`. The arms are: {listed(list(by_arm))}.")
    column = AMOUNT_COLUMNS.get(primary, "claim" if primary == "false_fixed" else "resolved")
    if not trials[column].count():
        raise BadInput(f"The results have no values for `{column}`, so there is nothing to compare.")
    summaries = {
        name: arm_summary(rows, len(rows), bool(rows["scripted"].any()), False) for name, rows in by_arm.items()
    }
    summary = analyse(trials, summaries, trials["task"].nunique(), trials["repeat"].nunique(), criteria, primary)
    sources = [("Source", f"{path.name}, with SHA-256 {sha256(content)}") for path, content in contents.items()]
    sources += [("How it was read", note) for note in results.notes]
    name = paths[0].name if len(paths) == 1 else "SWE-bench results"
    return Analysed(paths, summary, table_content(name, summary, warnings, sources), trials)


def _is_ours(folder: Path, targets: set[Path]) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return parse_json((folder / "summary.json").read_bytes()).get("exploratory") is True
    return not any(path.exists() for path in targets)
