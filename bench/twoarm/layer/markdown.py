"""What agents take from a Markdown file besides its text: front matter, imports and comments."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import yaml
from markdown_it import MarkdownIt

from twoarm.layer.sections import split_front_matter

_PARSER = MarkdownIt("commonmark")
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_COMMENT = re.compile(rb"<!--.*?-->", re.S)
_SHELL_OR_PLAIN = ("", "text", "sh", "bash", "zsh", "shell", "console")
_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*)$", re.M)


@dataclass(frozen=True)
class Fragment:
    form: Literal["text", "code", "block", "link"]  # `code` is a span, and `block` one line of a code block
    text: str
    line: int


@lru_cache(maxsize=4096)
def front_matter(text: str) -> dict[str, object]:
    """Every value is text, or a list or mapping of it."""
    block = "\n".join(split_front_matter(text)[0].rstrip().split("\n")[1:-1])
    try:
        fields = yaml.load(block, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        # Descriptions often hold an unquoted `: `, which agents accept and YAML does not.
        return dict(_FIELD.findall(block))
    return fields if isinstance(fields, dict) else {}


@lru_cache(maxsize=4096)
def fragments(text: str) -> tuple[Fragment, ...]:
    """Without front matter, HTML, and samples of source code."""
    return tuple(_fragments(text))


def _fragments(text: str) -> Iterator[Fragment]:
    front, body = split_front_matter(text)
    for block in _PARSER.parse(body):
        line = front.count("\n") + (block.map[0] if block.map else 0) + 1
        if block.type in ("fence", "code_block") and block.info.strip().lower() in _SHELL_OR_PLAIN:
            for number, code in enumerate(block.content.split("\n"), start=line + (block.type == "fence")):
                yield Fragment("block", code, number)
        is_label = False
        for token in block.children or ():
            if token.type in ("softbreak", "hardbreak"):
                line += 1
            elif token.type in ("link_open", "link_close", "image"):
                is_label = token.type == "link_open"
                if target := token.attrGet("href") or token.attrGet("src"):
                    yield Fragment("link", str(target), line)
            elif token.type in ("text", "code_inline") and not is_label:
                yield Fragment("text" if token.type == "text" else "code", token.content, line)


def imports(text: str) -> list[tuple[str, int]]:
    """Each `@path` in the rendered prose, and its line, as Claude Code finds them."""
    prose = (fragment for fragment in fragments(text) if fragment.form == "text")
    found = ((path, fragment.line) for fragment in prose for path in _IMPORT.findall(fragment.text))
    return [(path.replace("\\ ", " ").rstrip(".,;:!?)"), line) for path, line in found]


def raw_imports(text: str) -> list[str]:
    """Each word outside code that starts with `@`, punctuation and all, as Gemini CLI finds them."""
    return re.findall(r"(?<!\S)@(\S+)", re.sub(r"(`+).*?\1", "`", text, flags=re.S))


@lru_cache(maxsize=4096)
def size_of_body(content: bytes) -> int:
    """Without front matter, and without the HTML comments that stand as blocks of their own."""
    front, body = split_front_matter(content.decode("utf-8-sig", errors="replace"))
    lines = content.splitlines(keepends=True)[len(front.encode().splitlines()) :]
    blocks = [token.map for token in _PARSER.parse(body) if token.type == "html_block" and token.map]
    comments = [comment for start, end in blocks for comment in _COMMENT.findall(b"".join(lines[start:end]))]
    return sum(map(len, lines)) - sum(map(len, comments))
