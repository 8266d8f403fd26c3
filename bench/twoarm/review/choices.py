"""The file that the review page hands back, and tasks/reviews.json, which records each time that one was applied."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError, field_validator

from twoarm.core.errors import BadInput
from twoarm.core.settings_file import FormatVersion, Settings
from twoarm.core.storage import Record, digest, parse_json, write_durably
from twoarm.study.study import Study
from twoarm.study.tasks import MAX_STATEMENT_BYTES, Decision, Task


class Choice(Settings):
    """What a reviewer wants done with one task."""

    seen: str  # the task's `fingerprint`, as the page showed it
    verdict: Literal["accept", "reject"] | None = None
    reason: str = ""
    statement: str | None = None

    @field_validator("statement")
    @classmethod
    def _is_a_statement(cls, text: str) -> str:
        if not text.strip() or "\0" in text:
            raise ValueError("it is empty or is not text. Write what the agent should be told")
        if len(text.encode()) >= MAX_STATEMENT_BYTES:
            raise ValueError("it is larger than 100 kB, which is the limit for a statement")
        return text


class ReviewFile(Settings):
    """The file that the page saves."""

    version: FormatVersion = 1
    study: str  # its `review_id`
    tasks: Mapping[str, Choice]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise BadInput(f"{path} is not a file. Name the one that the review page saved.")
        try:
            return cls.model_validate(parse_json(path.read_bytes()))
        except ValidationError as error:
            faults = [": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors()]
            lines = (f"{path}: {fault.replace('Value error, ', '')}" for fault in faults)
            raise BadInput("\n".join([*lines, "The review page saves a file named twoarm-review-*.json."])) from error
        except ValueError as error:
            raise BadInput(f"{path} is not the JSON that the review page saves: {error}.") from error

    def to_json(self) -> bytes:
        return self.model_dump_json(indent=2, exclude_none=True).encode()


def review_id(study: Study) -> str:
    """What ties a file of choices to its study."""
    return study.seal("review")[:12]


def fingerprint(task: Task, statement: str, is_frozen: bool) -> str:
    """A digest of all that a choice rests on."""
    tests = task.validation and (task.validation.reference, task.validation.fail_to_pass)
    return digest(task.base, task.status, task.reason, task.flags, tests, statement, is_frozen)[:16]


class AppliedChoice(Record):
    """What applying one choice does, with all that it takes to undo that."""

    task: str
    choice: Choice
    decision: Decision | None
    statement: str | None  # None if it stays as it is
    # Both None if nothing but the decision is written.
    task_before: Task | None
    statement_before: str | None
    left_as: str | None = None  # the task's fingerprint, once the whole review is carried out


class Review(Record):
    """One use of `tasks apply`."""

    entries: tuple[AppliedChoice, ...]

    @property
    def is_finished(self) -> bool:
        return all(entry.left_as for entry in self.entries)

    def left_as(self, fingerprint_of: Callable[[str], str | None]) -> "Review":
        """The review, with how it left each task."""
        return Review(entries=tuple(e.model_copy(update={"left_as": fingerprint_of(e.task)}) for e in self.entries))


class Reviews(Record):
    """The reviews that were applied and not undone, oldest first."""

    format: Literal[1] = 1
    reviews: tuple[Review, ...] = ()


def read_reviews(study: Study) -> list[Review]:
    path = study.tasks / "reviews.json"
    return list(Reviews.load(path).reviews) if path.exists() else []


def write_reviews(study: Study, reviews: Sequence[Review]) -> None:
    write_durably(study.tasks / "reviews.json", Reviews(reviews=tuple(reviews)).model_dump_json().encode())


def last_entries(reviews: Sequence[Review]) -> dict[str, AppliedChoice]:
    """By task, what was applied to it last."""
    return {entry.task: entry for review in reviews for entry in review.entries}
