"""A patch as HTML: file by file, in colour and with line numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from markupsafe import Markup

from twoarm.core.pages.folding import escaped
from twoarm.core.text import counted

_FILE = re.compile(r'diff --git "?a/.* "?b/(?P<path>.*?)"?$')
_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+(?P<line>\d{1,9})")
_OCTAL_BYTES = re.compile(r"(?:\\[0-3][0-7]{2})+")
_SAYS_NOTHING = ("index ", "--- ", "+++ ")
_KINDS = {"+": "added", "-": "removed", "\\": "about"}
_MOST_OPEN_LINES, _MOST_LINES, _LONGEST_LINE = 80, 3_000, 2_000


@dataclass
class FileDiff:
    """The part of a patch that is about one file."""

    path: str
    about: list[str] = field(default_factory=list)  # such as that the file is new, or was renamed
    lines: list[str] = field(default_factory=list)  # its hunks

    @property
    def edits(self) -> list[str]:
        """The lines that are added or removed, each with its sign."""
        return [line for line in self.lines if line.startswith(("+", "-"))]

    def count(self, sign: str) -> int:
        return sum(line.startswith(sign) for line in self.lines)


def file_diffs(patch: str) -> list[FileDiff]:
    """The patch's parts. Text before the first file's header is kept too, as a part with no path."""
    files: list[FileDiff] = []
    is_binary = False
    for line in patch.replace("\r\n", "\n").removesuffix("\n").split("\n") if patch else []:
        if line.startswith("diff --git ") and (header := _FILE.match(line[:_LONGEST_LINE])):
            files.append(FileDiff(_OCTAL_BYTES.sub(_unquoted, header["path"])))
            is_binary = False
        elif not files:
            files.append(FileDiff("", lines=[line]))
        elif files[-1].lines or line.startswith("@@"):
            files[-1].lines.append(line)
        elif not is_binary and not line.startswith(_SAYS_NOTHING):
            is_binary = line == "GIT binary patch"
            files[-1].about.append("binary file" if is_binary else line)
    return files


def _unquoted(octal: re.Match[str]) -> str:
    return bytes(int(byte, 8) for byte in octal[0].split("\\")[1:]).decode(errors="replace")


def coloured_diff(patch: str) -> Markup:
    """The patch, with its long files folded."""
    return coloured_files(file_diffs(patch))


def coloured_files(files: Iterable[FileDiff]) -> Markup:
    return Markup("".join(map(_file, files)))


def _file(file: FileDiff) -> str:
    lines = [f'<span class="about">{escaped(line)}</span>' for line in file.about]
    lines += map(_line, escaped("\n".join(map(_cut, file.lines[:_MOST_LINES]))).split("\n") if file.lines else [])
    if len(file.lines) > _MOST_LINES:
        lines.append(f'<span class="about">[{counted(len(file.lines) - _MOST_LINES, "more line")} left out]</span>')
    return (
        f'<details class="diff"{" open" if len(lines) <= _MOST_OPEN_LINES else ""}>'
        f"<summary><code>{escaped(file.path) or 'Patch'}</code> "
        f'<span class="good">+{file.count("+")}</span> <span class="bad">&minus;{file.count("-")}</span></summary>'
        f"<pre>{''.join(lines)}</pre></details>"
    )


def _cut(line: str) -> str:
    if len(line) <= _LONGEST_LINE:
        return line
    return f"{line[:_LONGEST_LINE]} [{counted(len(line) - _LONGEST_LINE, 'more character')} left out]"


def _line(html: str) -> str:
    if hunk := _HUNK.match(html):  # the style sheet numbers the lines from here
        return f'<span class="hunk" style="counter-set:line {int(hunk["line"]) - 1}">{html}\n</span>'
    kind = _KINDS.get(html[:1])
    return f'<span class="{kind}">{html}\n</span>' if kind else f"<span>{html}\n</span>"
