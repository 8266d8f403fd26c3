"""Other people's text as HTML, with the middle of a long one folded away."""

import html
import re

from markupsafe import Markup

from twoarm.core.text import counted, printable

_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PLAIN_ASCII = b"\t\n" + bytes(range(32, 127))
_LINE_WIDTH = 220  # what a line counts for, so that one endless line folds too
_FEW_LINES = 4  # not worth a fold
_LONGEST_MIDDLE = 200_000


def escaped(text: str) -> str:
    """The text as an element's content, with no terminal colours and nothing that could hide or reorder it."""
    if _is_plain_ascii(text):
        return html.escape(text, quote=False)
    return html.escape(printable(_TERMINAL_CODE.sub("", text).replace("\r\n", "\n")), quote=False)


def _is_plain_ascii(text: str) -> bool:
    """Most text is, and this finds it several times quicker than a regular expression."""
    return text.isascii() and not text.encode().translate(None, _PLAIN_ASCII)


def folded(text: str, first_lines: int = 12, last_lines: int = 4) -> Markup:
    """A block that shows the text's first and last lines, and opens to show the rest."""
    text = text.strip("\r\n")
    if len(text) <= _LINE_WIDTH and "\n" not in text:
        return _whole(text)
    start = "\n".join(text[: first_lines * _LINE_WIDTH].split("\n")[:first_lines])
    end = "\n".join(text[-last_lines * _LINE_WIDTH :].split("\n")[-last_lines:]) if last_lines else ""
    middle = text[len(start) : len(text) - len(end)].removeprefix("\n").removesuffix("\n")
    lines = middle.count("\n") + 1
    if lines <= _FEW_LINES and len(middle) <= _FEW_LINES * _LINE_WIDTH:
        return _whole(text)
    more = counted(lines, "more line") if lines > _FEW_LINES else counted(len(middle), "more character")
    if len(middle) > _LONGEST_MIDDLE:
        middle = f"{middle[:_LONGEST_MIDDLE]}\n[{len(middle) - _LONGEST_MIDDLE:,} more characters are left out.]"
    tail = f"<pre>{escaped(end)}</pre>" if end else ""
    return Markup(
        f'<div class="output"><pre>{escaped(start)}</pre>'
        f"<details><summary>{more}</summary><pre>{escaped(middle)}</pre></details>{tail}</div>"
    )


def _whole(text: str) -> Markup:
    return Markup(f'<div class="output"><pre>{escaped(text)}</pre></div>')
