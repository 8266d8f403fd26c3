"""`twoarm report`: a registered study's report, with or without its private text."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from twoarm.agents.transcripts.evidence import FILE_NAME as EVIDENCE
from twoarm.core.release import software
from twoarm.core.storage import Record, write_durably
from twoarm.core.text import counted
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Lock
from twoarm.report.numbers.summary import summarise
from twoarm.report.numbers.trials import as_csv, read_evidence, trial_table
from twoarm.report.pages.content import study_content
from twoarm.report.pages.evidence import LAYER_CSV, layer_parts
from twoarm.report.pages.grid import Details, read_details
from twoarm.report.pages.render import Report, render
from twoarm.trials.events import Trial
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
    report = build_report(frozen, made.amended_by)
    report.save(frozen.files.analysis)
    write_durably(frozen.files.analysis / MADE_WITH, made.to_json())
    return report


def build_report(frozen: Frozen, successor: str | None = None) -> Report:
    """A study's report, with its private text. It writes nothing, and the same study always gives the same bytes."""
    lock, ledger = frozen.lock, open_ledger(frozen)
    evidence, names = read_evidence(frozen, ledger), frozen.experiment.pins.project_names
    summary, trials = summarise(lock, frozen.sha256, ledger), trial_table(lock, ledger, evidence, names)
    details = read_details(frozen, ledger, trials)
    damaged = list(dict.fromkeys([*details.damaged, *_unread_evidence(frozen, ledger, evidence)]))
    analysed = set(trials[trials["analysed"] == 1]["task"])
    evidence = {trial: each for trial, each in evidence.items() if trial.task in analysed}
    warnings = [_damage_warning(damaged)] if damaged else []
    content = study_content(frozen.files.name, summary, lock, evidence, warnings, successor, _rules(frozen), names)
    report = render(summary, content, trials, details)
    return replace(report, files={**report.files, LAYER_CSV: as_csv(layer_parts(evidence))}) if evidence else report


def public_report(name: str, lock: Lock, lock_sha256: str, ledger: Ledger, successor: str | None = None) -> Report:
    """The report that the lock and the ledger alone give, which therefore can hold no private text."""
    summary = summarise(lock, lock_sha256, ledger)
    details = Details("It is the public form, with no statements, code or agents' messages.")
    content = study_content(name, summary, lock, {}, [], successor)
    return render(summary, content, trial_table(lock, ledger, {}), details)


def _rules(frozen: Frozen) -> dict[str, str]:
    """Each check as it was written, after the layer's sentence that it watches."""
    checks = frozen.experiment.protocol.checks
    return {
        name: f'"{each.rule}" ({each.description})' if each.rule else each.description for name, each in checks.items()
    }


def _unread_evidence(frozen: Frozen, ledger: Ledger, read: Container[Trial]) -> list[str]:
    return sorted(
        f"results/{frozen.files.name}/{trial.folder(state.agent.attempt)}/{EVIDENCE}"
        for trial, state in ledger.trials.items()
        if state.agent and state.score and EVIDENCE in state.agent.artifacts and trial not in read
    )


def _damage_warning(files: Sequence[str]) -> str:
    return (
        f"Missing, or not what the ledger recorded: {counted(len(files), 'file')}, starting with {files[0]}. "
        "The numbers come from the ledger, and do not change."
    )
