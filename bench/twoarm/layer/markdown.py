"""A Markdown file as agents read it: its sections, front matter, imports and comments."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, pairwise
from typing import Literal

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

FRONT_MATTER = "(front matter)"
SEPARATOR = " > "
_PREAMBLE = "(preamble)"
_FRONT_MATTER = re.compile(
    r"\A---[ \t]*\n(?:(?:[ \t]*(?:#.*)?\n)*[\w\"'-][^\n:]*:.*\n(?:.*\n)*?)??(?:---|\.\.\.)[ \t]*(?:\n|\Z)"
)
_BLOCKS = MarkdownIt("commonmark").disable("inline")
_PARSER = MarkdownIt("commonmark")
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |[^\s#])+)")
_COMMENT = re.compile(rb"<!--.*?-->", re.S)
_SHELL_OR_PLAIN = ("", "text", "sh", "bash", "zsh", "shell", "console")
_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*)$", re.M)


@dataclass(frozen=True)
class Section:
    """A heading and the text up to the next heading of any level."""

    name: str  # unique in its file: `Guide > Tests`, and `Guide > Tests (2)` for a repeat
    heading: str  # as written, without its marks; `(front matter)` or `(preamble)` before the first
    level: int  # 0 before the first heading
    line: int  # of the heading, from 1
    content: bytes
    subsections: tuple[str, ...]  # their names, at any depth


def split_sections(content: bytes) -> list[Section]:
    """A file's sections, in order. Their contents join to the file's exact bytes."""
    lines = content.splitlines(keepends=True)  # at LF, CRLF and CR, as Markdown does
    front, body = _split_front_matter(content.decode("utf-8-sig", errors="replace"))
    offset = len(front.encode().splitlines())
    starts = [(0, 0, FRONT_MATTER)] if front else []
    headings = [(offset + line, level, heading) for line, level, heading in _headings(_BLOCKS.parse(body))]
    if offset < (headings[0][0] if headings else len(lines)):
        starts.append((offset, 0, _PREAMBLE))
    starts += headings

    below: dict[str, list[str]] = {}  # the subsections of each section, by name
    numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(2))
    enclosing: list[tuple[int, str]] = []
    for _, level, heading in starts:
        enclosing = [(outer, name) for outer, name in enclosing if 0 < outer < level]
        plain = enclosing[-1][1] + SEPARATOR + heading if enclosing else heading
        name = plain
        while name in below:
            name = f"{plain} ({next(numbers[plain])})"
        for _, outer_name in enclosing:
            below[outer_name].append(name)
        below[name] = []
        enclosing.append((level, name))
    ends = [*(line for line, _, _ in starts), len(lines)][1:]
    return [
        Section(name, heading, level, line + 1, b"".join(lines[line:end]), tuple(below[name]))
        for name, (line, level, heading), end in zip(below, starts, ends, strict=True)
    ]


def _headings(tokens: list[Token]) -> Iterator[tuple[int, int, str]]:
    for position, token in enumerate(tokens):
        # A heading inside a quotation or a list is part of that.
        if token.type == "heading_open" and token.level == 0 and token.map:
            yield token.map[0], int(token.tag[1]), " ".join(tokens[position + 1].content.split())


@dataclass(frozen=True)
class Fragment:
    """A run of prose, code or a link, as it is rendered."""

    form: Literal["text", "code", "block", "link"]  # `code` is a span, and `block` one line of a code block
    text: str
    line: int


@lru_cache(maxsize=4096)
def front_matter(text: str) -> dict[str, object]:
    """The fields of a file's front matter. Every value is text, or a list or mapping of it."""
    block = "\n".join(_split_front_matter(text)[0].rstrip().split("\n")[1:-1])
    try:
        fields = yaml.load(block, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        # Descriptions often hold an unquoted `: `, which agents accept and YAML does not.
        return dict(_FIELD.findall(block))
    return fields if isinstance(fields, dict) else {}


@lru_cache(maxsize=4096)
def fragments(text: str) -> tuple[Fragment, ...]:
    """A file's fragments, without front matter, HTML, and samples of source code."""
    return tuple(_fragments(text))


def _fragments(text: str) -> Iterator[Fragment]:
    front, body = _split_front_matter(text)
    for block in _PARSER.parse(body):
        line = front.count("\n") + (block.map[0] if block.map else 0) + 1
        yield from _command_lines(block, line)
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


def body_of(text: str) -> str:
    """A file's text without its front matter."""
    return _split_front_matter(text)[1]


def passages(text: str) -> Iterator[Fragment]:
    """Each paragraph and list item as it is written, on one line, and each line of a block of commands."""
    front, body = _split_front_matter(text)
    for before, block in pairwise(_BLOCKS.parse(body)):
        line = front.count("\n") + (block.map[0] if block.map else 0) + 1
        if before.type == "paragraph_open":
            yield Fragment("text", " ".join(block.content.split()), line)
        else:
            yield from _command_lines(block, line)


def _command_lines(block: Token, line: int) -> Iterator[Fragment]:
    if block.type in ("fence", "code_block") and block.info.strip().lower() in _SHELL_OR_PLAIN:
        first = line + 1 if block.type == "fence" else line
        for number, code in enumerate(block.content.split("\n"), start=first):
            yield Fragment("block", code, number)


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
    """A file's size in bytes, without front matter and the HTML comments that stand as blocks of their own."""
    front, body = _split_front_matter(content.decode("utf-8-sig", errors="replace"))
    lines = content.splitlines(keepends=True)[len(front.encode().splitlines()) :]
    blocks = [token.map for token in _PARSER.parse(body) if token.type == "html_block" and token.map]
    comments = [comment for start, end in blocks for comment in _COMMENT.findall(b"".join(lines[start:end]))]
    return sum(map(len, lines)) - sum(map(len, comments))


def _split_front_matter(text: str) -> tuple[str, str]:
    """The YAML block with its two rules, if there is one, and the rest. Line ends become LF."""
    text = re.sub(r"\r\n?", "\n", text)
    match = _FRONT_MATTER.match(text)
    return (match[0], text[match.end() :]) if match else ("", text)
