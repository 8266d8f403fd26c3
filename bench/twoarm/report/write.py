"""`twoarm report`: a registered study's report, with or without its private text."""

from collections.abc import Container, Mapping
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
from twoarm.report.pages.evidence import FILE_NAME, layer_parts
from twoarm.report.pages.grid import Details, read_details
from twoarm.report.pages.render import Report, render
from twoarm.trials.events import Trial
from twoarm.trials.ledger import Ledger, open_ledger

MADE_WITH = "made-with.json"


class MadeWith(Record):
    """Tells `verify` whether this software has to draw the very same pages."""

    format: Literal[1] = 1
    software: Mapping[str, str]
    amended_by: str | None = None  # when the report was written


def build_report(frozen: Frozen, successor: str | None = None) -> Report:
    """Writes nothing. The same study always gives the same bytes."""
    lock, ledger = frozen.lock, open_ledger(frozen)
    evidence = read_evidence(frozen, ledger)
    summary, trials = summarise(lock, frozen.sha256, ledger), trial_table(lock, ledger, evidence)
    details = read_details(frozen, ledger, trials)
    damaged = list(dict.fromkeys([*details.damaged, *_unread_evidence(frozen, ledger, evidence)]))
    analysed = set(trials[trials["analysed"] == 1]["task"])
    evidence = {trial: each for trial, each in evidence.items() if trial.task in analysed}
    warnings = [
        f"Missing, or not what the ledger recorded: {counted(len(damaged), 'file')}, starting with {first}. "
        "The numbers come from the ledger, and do not change."
        for first in damaged[:1]
    ]
    content = study_content(frozen.files.name, summary, lock, evidence, warnings, successor)
    report = render(summary, content, trials, details)
    return replace(report, files={**report.files, FILE_NAME: as_csv(layer_parts(evidence))}) if evidence else report


def _unread_evidence(frozen: Frozen, ledger: Ledger, read: Container[Trial]) -> list[str]:
    return sorted(
        f"results/{frozen.files.name}/{trial.folder(state.agent.attempt)}/{EVIDENCE}"
        for trial, state in ledger.trials.items()
        if state.agent and state.score and EVIDENCE in state.agent.artifacts and trial not in read
    )


def public_report(name: str, lock: Lock, lock_sha256: str, ledger: Ledger, successor: str | None = None) -> Report:
    """It is made from the lock and the ledger alone, so it can hold no private text."""
    summary = summarise(lock, lock_sha256, ledger)
    details = Details("It is the public form, with no statements, code or agents' messages.")
    content = study_content(name, summary, lock, {}, [], successor)
    return render(summary, content, trial_table(lock, ledger, {}), details)


def write_report(frozen: Frozen) -> Report:
    frozen.require_rules("analysis")
    made = MadeWith(software=software(), amended_by=frozen.files.amended_by(frozen.sha256))
    report = build_report(frozen, made.amended_by)
    report.save(frozen.files.analysis)
    write_durably(frozen.files.analysis / MADE_WITH, made.to_json())
    return report
