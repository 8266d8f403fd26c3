"""Draws each task's page. It reads one task at a time, so a study of any size takes the same memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from twoarm.agents.transcripts.evidence import FILE_NAME as EVIDENCE
from twoarm.agents.transcripts.evidence import Evidence
from twoarm.agents.transcripts.steps import Conversation
from twoarm.core.pages.diff import coloured_files, file_diffs
from twoarm.core.pages.environment import templates
from twoarm.core.text import money
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import LockedArm
from twoarm.report.numbers.summary import spend_of
from twoarm.report.pages.study_sections import LAYERS
from twoarm.report.pages.task_index import RESULTS, TaskIndex, TaskRow
from twoarm.report.pages.warnings import scripted_banner
from twoarm.report.pages.wording import words
from twoarm.report.tasks import contrast
from twoarm.report.tasks.work import TrialWork, read_work
from twoarm.trials.events import Trial
from twoarm.trials.ledger import Ledger

_PAGES = templates("twoarm.report.tasks")
_PAGES.filters |= {"files": coloured_files, "words": words, "money": money, "number": "{:,}".format}
_PAGES.tests["conversation"] = lambda entry: isinstance(entry, Conversation)
_PAGES.globals |= {"contrast": contrast, "spend_of": spend_of, "RESULTS": RESULTS}


class TaskPage(NamedTuple):
    name: str  # relative to the report
    content: bytes
    damaged: Sequence[str]  # the files that it should have shown, and which are not as the ledger recorded them


@dataclass
class SystemTexts:
    """The system prompts and tool descriptions of one page. They are long and mostly alike, so it has each once."""

    numbers: dict[str, int] = field(default_factory=dict)

    def number_of(self, text: str) -> int:
        return self.numbers.setdefault(text, len(self.numbers) + 1)


def task_pages(
    frozen: Frozen, ledger: Ledger, index: TaskIndex, evidence: Mapping[Trial, Evidence], rules: Mapping[str, str]
) -> Iterator[TaskPage]:
    """The page of each task in the index. `rules` has each check in words."""
    template, rows = _PAGES.get_template("task.html.jinja"), index.rows
    study = {
        "name": frozen.files.name,
        "lock": frozen.lock,
        "banner": scripted_banner(index.analysis),
        "arms": {arm: _description(frozen.lock.arms[arm], arm == frozen.lock.control) for arm in index.arms},
        "rules": rules,
        "has_projects": index.has_projects,
    }
    for place, row in enumerate(rows):
        instance, repeats = frozen.experiment.instances[row.id], _repeats(frozen, ledger, row, evidence)
        reference = file_diffs(instance.reference_patch.decode(errors="replace"))
        tests = [file for file in reference if file.path in instance.project_rules.tests]
        fix = [file for file in reference if file not in tests]
        page = template.render(
            study,
            row=row,
            previous=rows[place - 1] if place else None,
            following=rows[place + 1] if place + 1 < len(rows) else None,
            statement=instance.statement,
            reference_fix=fix,
            reference_tests=tests,
            repeats=repeats,
            first_repeat=max(repeats, key=lambda repeat: _unlikeness(repeats[repeat]), default=0),
            system_texts=SystemTexts(),
        )
        damaged = [path for trials in repeats.values() for trial in trials for path in trial.damaged]
        yield TaskPage(row.page, page.encode(), damaged)


def _repeats(
    frozen: Frozen, ledger: Ledger, row: TaskRow, evidence: Mapping[Trial, Evidence]
) -> dict[int, list[TrialWork]]:
    repeats: dict[int, list[TrialWork]] = {}
    for arm, cells in row.arms.items():
        for cell in cells:
            state = ledger.trials[trial := Trial(task=row.id, arm=arm, repeat=cell.repeat)]
            work = read_work(frozen, trial, cell, state, evidence.get(trial))
            if work.attempt and EVIDENCE in work.attempt.record.artifacts and not work.evidence:
                work.damaged.append(f"{work.attempt.folder}/{EVIDENCE}")
            repeats.setdefault(cell.repeat, []).append(work)
    return dict(sorted(repeats.items()))


def _unlikeness(trials: Sequence[TrialWork]) -> tuple[int, int]:
    """How telling a repeat is. The page opens on the most telling."""
    results = {trial.cell.result == "resolved" for trial in trials if trial.cell.result != "missing"}
    return len(results), len({(trial.cell.result, *trial.cell.checks.values()) for trial in trials})


def _description(arm: LockedArm, is_control: bool) -> str:
    parts = [LAYERS[arm.layer], f"runner {arm.agent or arm.runner}", arm.model and f"model {arm.model}"]
    return " \N{MIDDLE DOT} ".join(filter(None, ["the control" if is_control else None, *parts, *arm.particulars]))
