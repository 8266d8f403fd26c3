"""Reads the YAML files that users write, with durations, sizes and dates as people type them. Errors name the line."""

import difflib
import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from twoarm.core.errors import BadInput

MAX_BYTES = 1024**2
_Location = tuple[str | int, ...]
_SECONDS = {
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
}
# As in Docker, G, GB and GiB all mean 1024 ** 3.
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", start=1) for suffix in ("", "b", "i", "ib")
}
_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*")


def _scaled(text: str, units: dict[str, int], examples: str) -> int:
    match = _AMOUNT.fullmatch(text.lower())
    if not match or match[2] not in units:
        raise ValueError(f"expected {examples}")
    return round(float(match[1]) * units[match[2]])


def to_bytes(text: str) -> int:
    """The bytes in a size such as 512MB."""
    return _scaled(text, _BYTES, "a size such as 512MB or 4GB")


def to_date(text: str) -> date:
    """The day in a text such as 2026-01-31."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d", text, re.ASCII):
        raise ValueError("expected a date as year-month-day, such as 2026-01-31")
    try:
        return date.fromisoformat(text)
    except ValueError as error:
        raise ValueError(f"{text} is not a day of the calendar, read as year-month-day") from error


def _date(value: object) -> object:
    return to_date(value) if isinstance(value, str) else value


def _seconds(value: object) -> int:
    return _scaled(str(value), _SECONDS, "a duration such as 90, 90s, 20m or 1.5h")


def _bytes(value: object) -> int:
    if (size := to_bytes(str(value))) < 1024**2:
        raise ValueError("expected at least 1MB; a number with no unit counts bytes")
    return size


def _count(value: object) -> int:
    # Only a comma between groups of three, since 1,5 is one and a half in much of the world.
    digits = re.sub(r"(?<=\d)[,_](?=\d{3}(?!\d))", "", str(value))
    if re.fullmatch(r"\d+\.\d+", digits):
        raise ValueError("expected a whole number, such as 500000 or 500k")
    return _scaled(digits, {"": 1, "k": 10**3, "m": 10**6}, "a count such as 500000, 500k or 2M")


def _with_unit(title: str) -> WithJsonSchema:
    return WithJsonSchema({"title": title, "type": ["number", "string"], "pattern": r"^\s*\d[\d.,_]*\s*[A-Za-z]*\s*$"})


Count = Annotated[int, BeforeValidator(_count), Field(ge=1), _with_unit("Count")]
Seconds = Annotated[int, BeforeValidator(_seconds), Field(ge=1, le=7 * 24 * 3600), _with_unit("Duration")]
Bytes = Annotated[int, BeforeValidator(_bytes), Field(le=1024**5), _with_unit("Size")]
Date = Annotated[date, BeforeValidator(_date)]


def expecting(what: str) -> WrapValidator:
    """Has a type's errors say in words what it takes, in place of a regular expression."""

    def validate(value: object, inner: ValidatorFunctionWrapHandler) -> object:
        try:
            return inner(value)
        except ValidationError as error:
            raise ValueError(f"expected {what}") from error

    return WrapValidator(validate)


def _known_version(version: int) -> int:
    if version != 1:
        raise ValueError("this twoarm reads format version 1. If a newer twoarm wrote the file, upgrade")
    return version


FormatVersion = Annotated[int, AfterValidator(_known_version)]


class Settings(BaseModel):
    """A part of a YAML file that users write. Each field's docstring goes to editors and to docs/settings.md."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if key not in known:
                close = difflib.get_close_matches(key.lower(), known, n=1)
                hint = f"Did you mean `{close[0]}`?" if close else f"The keys here are: {', '.join(known)}."
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", {"hint": hint, "key": key})
        # A key left empty, as when its lines are commented out, takes its default.
        return {key: value for key, value in given.items() if value is not None}


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar but null as text, so that `on`, `no` and `0123` mean what the schema says."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"), ["~", "n", ""])
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])

SettingsT = TypeVar("SettingsT", bound=Settings)


def read_settings(path: Path, schema: type[SettingsT]) -> SettingsT:
    """Reads and validates a YAML file. Every mistake is a `BadInput` that names its line."""
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than 1 MB, which is the limit for a settings file.")
    try:
        loader = _TextLoader(path.read_bytes())
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise BadInput(f"{path} should hold lines of the form `key: value`.")
        lines = dict(_lines(path, root, (), set()))
        return schema.model_validate(loader.construct_document(root))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(
            f"{path}, line {line}: not valid YAML: {error.problem}. "
            "Use plain spaces, not tabs or the no-break spaces of pasted text, and put "
            "quotes around text that holds `: ` or starts with a symbol."
        ) from error
    except yaml.YAMLError as error:
        raise BadInput(f"{path} is not plain text ({error}). Save it as UTF-8.") from error
    except RecursionError as error:
        raise BadInput(f"{path} nests lists or keys too deeply. Look for brackets that are not meant.") from error
    except ValidationError as error:
        raise BadInput("\n".join(_explain(path, lines, detail) for detail in error.errors())) from error


def _lines(path: Path, node: yaml.Node, location: _Location, seen: set[int]) -> Iterator[tuple[_Location, int]]:
    if id(node) in seen:  # an alias
        return
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield (*location, index), item.start_mark.line + 1
            yield from _lines(path, item, (*location, index), seen)
    elif isinstance(node, yaml.MappingNode):
        keys: set[str] = set()
        for key, value in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in keys:
                raise BadInput(f"{path}, line {line}: `{name}` appears twice. Keep one.")
            keys.add(name)
            if key.tag.endswith(":null"):
                key.tag = "tag:yaml.org,2002:str"  # an arm may be named null
            yield (*location, name), line
            yield from _lines(path, value, (*location, name), seen)


def _explain(path: Path, lines: dict[_Location, int], detail: ErrorDetails) -> str:
    location = tuple(part for part in detail["loc"] if part != "[key]")
    message = detail["msg"].removeprefix("Value error, ")
    if detail["type"] == "unknown_key":
        location += (detail["ctx"]["key"],)
    elif detail["type"] == "missing":
        message = "this key is required"
    elif detail["type"] in ("model_type", "dict_type"):
        message = "expected keys and values here, such as {key: value}"
    elif detail["type"] in ("list_type", "tuple_type"):
        message = "expected a list here, such as [a, b]"
    elif detail["type"] == "too_short":
        message = f"expected at least {detail['ctx']['min_length']} here"
    elif isinstance(detail["input"], str):
        message += f" (found {detail['input'][:60]!r})"
    known = [location[:length] for length in range(len(location), 0, -1) if location[:length] in lines]
    where = f"{path}, line {lines[known[0]]}" if known else str(path)
    key = ".".join(map(str, location))
    return f"{where}: `{key}`: {message}" if key else f"{where}: {message}"
