"""tasks/ID/drafts/: what each model was asked about a task, what it answered, and what became of its draft."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from twoarm.agents.gateway.usage import parse_calls
from twoarm.core.storage import Record
from twoarm.study.study import Study

PROMPT, CODE, OUTCOME = "prompt.md", "code.txt", "draft.json"


class Draft(Record):
    """A model's statement for a task, and its judgement of the hidden tests."""

    format: Literal[1] = 1
    runner: str
    model: str | None
    scripted: bool
    at: datetime
    statement: str
    is_fair: bool | None  # whether the tests accept any right fix of the statement. None if it did not say
    judgement: str
    problem: str | None  # why the statement was not taken

    @property
    def author(self) -> str:
        return (self.model or self.runner) + (" (scripted)" if self.scripted else "")

    @property
    def verdict(self) -> str:
        """The judgement as a sentence."""
        if self.is_fair is None:
            return f"{self.author} did not judge the hidden tests."
        finding = "accept any right fix" if self.is_fair else "can fail a right fix"
        return f"{self.author} judged that the hidden tests {finding} of its draft."


def folder_for(study: Study, task_id: str, author_id: str) -> Path:
    """Where one runner and model's work on a task is kept."""
    return study.tasks / task_id / "drafts" / author_id


def next_log(folder: Path) -> str:
    """Each attempt logs its calls in a file of its own, so that a line that a crash cut short stays the last."""
    return f"calls-{len(list(folder.glob('calls-*.jsonl')))}.jsonl"


def latest_draft(study: Study, task_id: str) -> Draft | None:
    """The task's newest draft that was taken, or else its newest."""
    drafts = map(Draft.load, (study.tasks / task_id).glob(f"drafts/*/{OUTCOME}"))
    return max(drafts, key=lambda draft: (not draft.problem, draft.at), default=None)


def spent_on_drafts(study: Study) -> float:
    """The cost of every call that was ever made for the study's drafts."""
    logs = study.tasks.glob("*/drafts/*/calls-*.jsonl")
    return sum(call.budget_cost for path in logs for call in parse_calls(path.read_bytes(), path))
