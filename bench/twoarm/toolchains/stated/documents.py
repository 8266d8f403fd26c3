"""Reads a project's YAML, TOML and env files, which may hold anything."""

import re
import tomllib
from functools import lru_cache
from typing import Any

import yaml

# A file that its own tool would refuse says nothing.
MALFORMED = (ValueError, TypeError, AttributeError, LookupError, SyntaxError, RecursionError, re.error, yaml.YAMLError)
_ENV_LINE = re.compile(
    r"""(?m)^[ \t]*(?:export +)?([A-Za-z_]\w*) *= *(?:"([^"]*)"|'([^']*)'|(.*?))(?:[ \t]+#.*)?\s*$"""
)


class Scalar(str):
    """A YAML value as it was written."""

    line = 0
    is_quoted = False


class Reference(list[Any]):
    """GitLab's `!reference`: the keys that lead to a value."""


@lru_cache(maxsize=512)
def read_yaml(text: str) -> dict[str, Any]:
    """The document's mapping, with merge keys applied. Callers share it, and must not change it."""
    seen: dict[int, Any] = {}  # so that aliases cannot multiply

    def value(node: yaml.Node) -> Any:
        if id(node) not in seen:
            seen[id(node)] = converted(node)
        return seen[id(node)]

    def converted(node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            scalar = Scalar(node.value)
            scalar.line = node.start_mark.line + (2 if node.style in ("|", ">") else 1)
            scalar.is_quoted = bool(node.style)
            return scalar
        if isinstance(node, yaml.SequenceNode):
            return (Reference if node.tag == "!reference" else list)(map(value, node.value))
        own = {value(key): value(each) for key, each in node.value}
        return {key: each for other in listed(own.pop("<<", []))[::-1] for key, each in other.items()} | own

    try:
        *_, document = yaml.compose_all(text, yaml.BaseLoader)
        return table(value(document))
    except MALFORMED:
        return {}


@lru_cache(maxsize=64)
def read_toml(text: str) -> dict[str, Any]:
    """The text's tables. Callers share them, and must not change them."""
    try:
        return tomllib.loads(text)
    except MALFORMED:
        return {}


def read_env(text: str) -> dict[str, str]:
    """The variables of a file such as `.env`."""
    return {name: "".join(values) for name, *values in _ENV_LINE.findall(text)}


def table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    """A value that may be written as a list, or as its one item."""
    return value if isinstance(value, list) else [value] if value else []


def line_of(value: object) -> int:
    return value.line if isinstance(value, Scalar) else 0


def line_with(text: str, pattern: str) -> int:
    """The number of the first line that matches, or 0."""
    match = re.search(pattern, text, re.M)
    return text.count("\n", 0, match.start()) + 1 if match else 0
