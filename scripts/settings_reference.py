"""Writes docs/settings.md from the schemas of the YAML files. `make docs` runs it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from twoarm.protocol.json_schemas import MODELS
from twoarm.study.study import BuiltInPatterns

Schema = dict[str, Any]

PAGE = Path(__file__).parents[1] / "docs/settings.md"
_INTRODUCTION = """\
<!-- `make docs` writes this page from the descriptions in the source. -->

# Settings

This page lists every key of [study.yaml](#studyyaml), of [a protocol](#a-protocol) and of [a runner](#a-runner). The
[glossary](glossary.md) explains the terms, and [your editor](api.md#editors) can show the same descriptions.

- A key that is left out or left empty takes its default. An unknown key is refused. A file may hold up to 1 MB.
- A duration takes `s`, `m` or `h`, as in `90s`. A size takes `MB` or `GB`, as powers of 1024. A count takes `k` or `M`.
- A pattern is written as in `.gitignore`. In a path of keys, `*` stands for a name that you choose.
"""
_FILES = {
    "study": ("study.yaml", "This file says where the code is and how to build it. `twoarm init` writes it."),
    "protocol": ("A protocol", "`protocols/NAME.yaml` says what you will test. See [the guide](protocols.md)."),
    "runner": ("A runner", "`runners/NAME.yaml` says how an agent reaches its model. See [the guide](runners.md)."),
}
_TYPES = {"string": "text", "integer": "whole number", "boolean": "`true`, `false`", "array": "list", "object": "map"}
_UNITS = {"Duration": {"m": 60, "s": 1}, "Size": {"GB": 1024**3, "MB": 1024**2}, "Count": {"": 1}}
_BOUNDS = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}


def page() -> str:
    sections = [_INTRODUCTION]
    for name, model in MODELS.items():
        schema, (heading, lead) = model.model_json_schema(), _FILES[name]
        definitions = schema.get("$defs", {})
        paths: dict[str, list[str]] = {}
        for group, path in _groups_below(schema, definitions):
            paths.setdefault(group, []).append(path)
        keys = {group: list(dict.fromkeys(map(_last_key, paths[group]))) for group in paths}
        sections.append(f"## {heading}\n\n{lead}\n\n{_table(schema, definitions, keys)}")
        for group in paths:
            where = " or ".join(f"`{path}`" for path in paths[group])
            table = _table(definitions[group], definitions, keys)
            sections.append(f"### {', '.join(keys[group])}\n\nThese keys go under {where}.\n\n{table}")
    return "\n".join([*sections, _built_in_patterns()])


def _last_key(path: str) -> str:
    return path.removesuffix(".*").split(".")[-1]


def _built_in_patterns() -> str:
    def listed(patterns: tuple[str, ...]) -> str:
        return ", ".join(f"`{each}`" for each in patterns if not each.startswith("!:"))  # that marks a rule, not a path

    patterns = BuiltInPatterns()
    return (
        "## Built-in patterns\n\n`layer` and `tests` in `study.yaml` add to these, or exempt paths from them.\n\n"
        "| Counts as | Patterns |\n| --- | --- |\n"
        f"| Layer | {listed(patterns.layer)} |\n| Tests | {listed(patterns.tests)} |\n"
    )


def _groups_below(schema: Schema, definitions: Schema, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The name and path of each definition that has keys of its own."""
    for key, setting in schema["properties"].items():
        if (name := _definition_in(setting)) and "properties" in definitions[name]:
            path = prefix + key + (".*" if "additionalProperties" in setting else "")
            yield name, path
            yield from _groups_below(definitions[name], definitions, f"{path}.")


def _definition_in(setting: Schema) -> str | None:
    """The name of the definition that a setting refers to, directly or as a list's or a map's values."""
    if "$ref" in setting:
        return setting["$ref"].rpartition("/")[2]
    inner = [*setting.get("anyOf", ()), setting.get("items"), setting.get("additionalProperties")]
    return next(filter(None, (_definition_in(each) for each in inner if each)), None)


def _table(schema: Schema, definitions: Schema, keys: dict[str, list[str]]) -> str:
    rows = ["| Key | Takes | Default | Meaning |", "| --- | --- | --- | --- |"]
    required = schema.get("required", ())
    for key, setting in sorted(schema["properties"].items(), key=lambda item: item[0] not in required):
        name = _definition_in(setting)
        takes = f"[further keys](#{'-'.join(keys[name])})" if name in keys else _takes(definitions.get(name, setting))
        default = "required" if key in required else _default(setting)
        rows.append(f"| `{key}` | {takes} | {default} | {' '.join(setting['description'].split())} |")
    return "\n".join([*rows, ""])


def _takes(setting: Schema) -> str:
    if "anyOf" in setting:
        return " or ".join(_takes(each) for each in setting["anyOf"] if each.get("type") != "null")
    if "enum" in setting:
        return ", ".join(f"`{value}`" for value in setting["enum"])
    if isinstance(setting["type"], list):  # an amount with a unit
        return setting["title"].lower()
    bounds = [f"{word} {setting[bound]:,}" for bound, word in _BOUNDS.items() if bound in setting]
    return ", ".join([setting.get("format") or _TYPES.get(setting["type"], setting["type"]), *bounds])


def _default(setting: Schema) -> str:
    match setting.get("default"):
        case None | "" | dict():
            return ""
        case list(values):
            return ", ".join(f"`{value}`" for value in values)
        case bool(value):
            return f"`{str(value).lower()}`"
        case int(value) if units := _UNITS.get(setting.get("title", "")):
            return next(f"`{value // size}{unit}`" for unit, size in units.items() if value % size == 0)
        case value:
            return f"`{value}`"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
