"""Reads a file of SWE-bench instances."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from twoarm.core.errors import BadInput

MAX_BYTES = 1024**3


def _as_patch(text: str) -> str:
    return text if not text or text.endswith("\n") else f"{text}\n"  # many files have lost the last newline


class Instance(BaseModel):
    """Its lists of tests are not read: they may be cut short or be docstrings, so the tests are run again."""

    instance_id: Annotated[str, Field(pattern=r"^\w[\w.-]{0,199}$")]
    base_commit: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{7,64}$")]
    problem_statement: str
    patch: Annotated[str, AfterValidator(_as_patch)]
    test_patch: Annotated[str, AfterValidator(_as_patch)]
    created_at: Annotated[datetime, AfterValidator(lambda at: at if at.tzinfo else at.replace(tzinfo=UTC))] | None = (
        None
    )


def read_instances(path: Path) -> list[Instance]:
    """A JSON list, one object, or an object on each line."""
    if not path.is_file():
        raise BadInput(f"{path} is not a file. Name a .json or .jsonl file of SWE-bench instances.")
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than 1 GB, which is the limit. Keep only this repository's instances.")
    rows: list[object] = []
    try:
        text, position, decoder = path.read_text("utf-8-sig").rstrip(), 0, json.JSONDecoder()
        while position < len(text):
            position = json.decoder.WHITESPACE.match(text, position).end()  # type: ignore[attr-defined]
            value, position = decoder.raw_decode(text, position)
            rows += value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{path} is not JSON or JSON Lines in UTF-8 ({error}). Convert Parquet to JSON Lines first."
        ) from error
    instances: dict[str, Instance] = {}
    for number, row in enumerate(rows, start=1):
        try:
            instance = Instance.model_validate(row)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadInput(
                f"{path}, instance {number}: `{'.'.join(map(str, first['loc']))}`: {first['msg']}."
            ) from error
        if instances.setdefault(instance.instance_id, instance) != instance:
            raise BadInput(f"{path} has two different instances named {instance.instance_id}. Keep one.")
    if not instances:
        raise BadInput(f"{path} holds no instance.")
    return list(instances.values())
