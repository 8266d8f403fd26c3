"""Jira Cloud's rich text, as Markdown."""

from datetime import UTC, datetime
from typing import Any

_MARKS = {"code": "`", "strike": "~~"}  # the others do not change what the words say


def as_markdown(node: dict[str, Any]) -> str:
    inner = "".join(map(as_markdown, _objects(node.get("content"))))
    match node:
        case {"type": "text"}:
            return _marked(str(node.get("text", "")), _objects(node.get("marks")))
        case {"type": "hardBreak"}:
            return "\n"
        case {"type": "codeBlock"}:
            return f"```\n{inner}\n```\n\n"
        case {"type": "listItem" | "taskItem" | "decisionItem"}:
            return f"- {inner.strip()}\n"
        case {"type": "tableCell" | "tableHeader"}:
            return f"{inner.strip()} | "
        case {"type": "paragraph" | "heading" | "bulletList" | "orderedList" | "taskList" | "tableRow"}:
            return f"{inner.strip()}\n\n"
        case {"type": "media" | "mediaInline"}:
            return "[attachment]\n\n" if node["type"] == "media" else "[attachment]"
        case {"type": "date", "attrs": {"timestamp": str(milliseconds)}} if (
            milliseconds.isdecimal() and len(milliseconds) <= 13
        ):
            return str(datetime.fromtimestamp(int(milliseconds) / 1000, UTC).date())
        case {"type": "blockCard" | "embedCard", "attrs": {"url": str(url)}}:
            return f"{url}\n\n"
        # A mention, a status, an emoji or a link card.
        case {"attrs": {"text": str(text)} | {"shortName": str(text)} | {"url": str(text)}}:
            return text
    return inner


def _marked(text: str, marks: list[dict[str, Any]]) -> str:
    for mark in marks:
        match mark:
            case {"type": "link", "attrs": {"href": str(address)}} if address != text:
                text = f"[{text}]({address})"
            case {"type": str(kind)} if kind in _MARKS:
                text = f"{_MARKS[kind]}{text}{_MARKS[kind]}"
    return text


def _objects(values: object) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
