"""`twoarm report`: a registered study's report, with or without its private text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from twoarm.core.release import software
from twoarm.core.storage import Record, sha256, write_durably
from twoarm.core.text import counted
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Lock
from twoarm.report.numbers.summary import summarise
from twoarm.report.numbers.trials import as_csv, read_evidence, trial_table
from twoarm.report.pages.content import study_content
from twoarm.report.pages.evidence import LAYER_CSV, layer_parts
from twoarm.report.pages.render import Report, render
from twoarm.report.pages.task_index import PAGES_FOLDER, TaskIndex, TaskLabel
from twoarm.report.tasks.page import task_pages
from twoarm.trials.ledger import Ledger, open_ledger

MADE_WITH = "made-with.json"


class MadeWith(Record):
    """What wrote a report. It tells `verify` whether this software has to draw the very same pages."""

    format: Literal[1] = 1
    software: Mapping[str, str]
    amended_by: str | None = None  # when the report was written


def write_report(frozen: Frozen) -> Report:
    """Builds the report and saves it in analysis/NAME/."""
    frozen.require_rules("analysis")
    made = MadeWith(software=software(), amended_by=frozen.files.amended_by(frozen.sha256))
    folder = frozen.files.analysis
    report = build_report(frozen, made.amended_by, partial(_save_page, folder))
    report.save(folder)
    for path in (folder / PAGES_FOLDER).glob("*.html"):
        if f"{PAGES_FOLDER}/{path.name}" not in report.task_pages:
            path.unlink()
    write_durably(folder / MADE_WITH, made.to_json())
    return report


def _save_page(folder: Path, name: str, content: bytes) -> None:
    # Not durably, which would take minutes for a large study. It can be drawn again.
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)


def build_report(
    frozen: Frozen, successor: str | None = None, take_page: Callable[[str, bytes], None] = lambda name, content: None
) -> Report:
    """A study's report, with its private text. The same study always gives the same bytes.

    It writes nothing. Each task's page goes to `take_page` as it is drawn, and only its digest is kept.
    """
    lock, ledger, rules = frozen.lock, open_ledger(frozen, is_brief=True), _rules(frozen)
    evidence, names = read_evidence(frozen, ledger), frozen.experiment.pins.project_names
    summary, trials = summarise(lock, frozen.sha256, ledger), trial_table(lock, ledger, evidence, names)
    titles = {task: frozen.experiment.instances[task].task.title for task in lock.tasks}
    index = TaskIndex.of(summary, trials, _labels(lock, titles, names), has_pages=True)
    digests, damaged = {}, set[str]()
    for page in task_pages(frozen, ledger, index, evidence, rules):
        take_page(page.name, page.content)
        digests[page.name] = sha256(page.content)
        damaged.update(page.damaged)
    analysed = set(trials[trials["analysed"] == 1]["task"])
    evidence = {trial: each for trial, each in evidence.items() if trial.task in analysed}
    warnings = [_damage_warning(sorted(damaged))] if damaged else []
    content = study_content(frozen.files.name, summary, lock, evidence, warnings, successor, rules, names)
    report = render(summary, content, trials, index)
    layer = {LAYER_CSV: as_csv(layer_parts(evidence))} if evidence else {}
    return replace(report, files={**report.files, **layer}, task_pages=digests)


def public_report(name: str, lock: Lock, lock_sha256: str, ledger: Ledger, successor: str | None = None) -> Report:
    """The report that the lock and the ledger alone give, which therefore can hold no private text."""
    summary, trials = summarise(lock, lock_sha256, ledger), trial_table(lock, ledger, {})
    content = study_content(name, summary, lock, {}, [], successor)
    return render(summary, content, trials, TaskIndex.of(summary, trials, _labels(lock, {}, {})))


def _labels(lock: Lock, titles: Mapping[str, str], project_names: Mapping[str, str]) -> dict[str, TaskLabel]:
    return {
        name: TaskLabel(titles.get(name, ""), project_names.get(task.project, task.project), task.flags)
        for name, task in lock.tasks.items()
    }


def _rules(frozen: Frozen) -> dict[str, str]:
    """Each check as it was written, after the layer's sentence that it watches."""
    checks = frozen.experiment.protocol.checks
    return {
        name: f'"{each.rule}" ({each.description})' if each.rule else each.description for name, each in checks.items()
    }


def _damage_warning(files: Sequence[str]) -> str:
    return (
        f"Missing, or not what the ledger recorded: {counted(len(files), 'file')}, starting with {files[0]}. "
        "The numbers come from the ledger, and do not change."
    )
