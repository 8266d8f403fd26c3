"""Durable writes, digests, and the base of every stored record."""

import hashlib
import json
import os
import secrets
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from twoarm.core.errors import Refused


@dataclass(frozen=True)
class Added:
    """Marks a key or column that reports gained after the first release: `Annotated[int, Added(scoring_rules=3)]`.

    Only the report of a lock with earlier scoring rules may lack it. They date the lock, and its hash covers them.
    """

    scoring_rules: int


class Record(BaseModel):
    """A stored value. It cannot be changed, and it refuses keys that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", protected_namespaces=())

    def to_json(self) -> bytes:
        """Its JSON. The same record always gives the same bytes."""
        return (json.dumps(self.model_dump(mode="json"), indent=2, sort_keys=True) + "\n").encode()

    @classmethod
    def from_json(cls, content: bytes, source: Path) -> Self:
        try:
            return cls.model_validate(parse_json(content))
        except ValueError as error:
            raise unreadable(str(source), error) from error

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.from_json(path.read_bytes(), path)


def parse_json(content: bytes | str) -> Any:
    """Strict JSON. A repeated key, of which readers may take either value, is a ValueError like all else unreadable."""
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        raise ValueError(f"`{Counter(key for key, _ in pairs).most_common(1)[0][0]}` appears twice")
    return unique


def unreadable(source: str, error: ValueError) -> Refused:
    """The error for a stored file that does not parse."""
    problem = str(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return Refused(
        f"{source} cannot be read ({problem}). If it was edited or damaged, restore it from a backup. "
        "If a newer twoarm wrote it, upgrade."
    )


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest(*values: object) -> str:
    """The SHA-256 of any values that pydantic can write as JSON. The order of keys plays no part."""
    return sha256(json.dumps(to_jsonable_python(values, bytes_mode="hex"), sort_keys=True).encode())


def write_durably(path: Path, content: bytes) -> None:
    """Writes a file so that, after a crash, it holds either its old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
