"""Keeps other people's text from acting on a terminal or a page."""

import re

# Control characters, direction overrides, and the stand-ins for bytes that were not text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKDOWN = re.compile(r"([\\`*_\[\]<>|#~$&@]|:(?=//)|(?<=www)\.)")


def printable(text: str) -> str:
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", text)


def markdown_text(text: str) -> str:
    """On one line, with nothing that Markdown would act on."""
    return _MARKDOWN.sub(r"\\\1", " ".join(printable(text).split()))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
