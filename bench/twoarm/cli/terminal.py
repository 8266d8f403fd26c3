"""All output. Text is never read as markup, and control characters never reach the terminal."""

import io
import json
import math
import sys
import time
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as RichProgress
from rich.table import Table
from rich.text import Text

from twoarm.core.text import printable
from twoarm.core.work import Progress

Document = dict[str, object]

_PIPED_WIDTH = 160
_PROSE_WIDTHS = 80, 100  # the usual terminal's, and the most that reads well
_PIPED_STATUS_SECONDS = 10


class _Bar(RichProgress):
    """A progress bar with lines of text below it."""

    lines: Sequence[str] = ()

    def get_renderables(self) -> Iterable[RenderableType]:
        return [*super().get_renderables(), *map(_text, self.lines)]


class Terminal(Progress):
    """Results go to stdout and progress to stderr. With --json, stdout gets one document and nothing else."""

    def __init__(self, as_json: bool = False) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # as stderr is, for a terminal that is not UTF-8
        self.as_json = as_json
        self._has_document = False
        self._out = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
        self._err = Console(highlight=False, width=None if sys.stderr.isatty() else _PIPED_WIDTH, stderr=True)
        self._bar: _Bar | None = None
        self._done = self._total = 0
        self._shown, self._shown_at = "", -math.inf

    def say(self, text: str = "", style: str = "") -> None:
        """Prints a line of the result. With --json it goes to stderr."""
        self._end_bar()
        console = self._err if self.as_json else self._out
        console.print(_text(text, style), soft_wrap=True)

    def lines_of(self, text: str) -> list[str]:
        """The lines that prose takes on the screen or, in a pipe, would take on a usual one."""
        usual, most = _PROSE_WIDTHS
        width = min(self._out.width, most) if self._out.is_terminal else usual
        return [line.plain.rstrip() for line in _text(text).wrap(self._out, width)]

    def say_prose(self, text: str, style: str = "") -> None:
        """Breaks lines between words on a screen. In a pipe a paragraph stays one line, which can be searched."""
        self.say("\n".join(self.lines_of(text)) if self._out.is_terminal else text, style)

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[str]], title: str = "", text_columns: int | None = None
    ) -> None:
        """Prints a table, except with --json. The columns after the first `text_columns` hold numbers."""
        if self.as_json:
            return
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, name in enumerate(header):
            is_number = text_columns and index >= text_columns
            table.add_column(_text(name), justify="right" if is_number else "left", overflow="fold")
        for row in rows:
            table.add_row(*(_text(cell) for cell in row))
        self.say(f"\n{title}" if title else "", "bold")
        self._out.print(table)

    def rows_left_out(self, count: int) -> None:
        """Ends a table that may have been cut short."""
        if count > 0 and not self.as_json:
            self.say(f"And {count} more, which --json lists.")

    def document(self, value: object) -> None:
        """Prints the document of --json. Only the first counts, so an error never follows a result."""
        if self.as_json and not self._has_document:
            self._has_document = True
            print(json.dumps(value, indent=2))

    def error(self, message: str) -> None:
        self._end_bar()
        self._err.print(_text("").append("error: ", "bold red") + _text(message), soft_wrap=True)
        self.document({"error": message})

    def start(self, title: str, total: int, done: int = 0) -> None:
        self._end_bar()
        self._done, self._total = done, total
        if self._err.is_terminal:
            columns = (TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
            self._bar = _Bar(*columns, console=self._err, redirect_stdout=False)
            self._bar.add_task(title, total=total, completed=done)
            self._bar.start()
        else:
            self.note(f"{title}:")

    def advance(self, news: str, steps: int = 1) -> None:
        self._done += steps
        if self._bar:
            self._bar.advance(self._bar.task_ids[0], steps)
            self._err.print(_text(news, "dim"), no_wrap=True, overflow="ellipsis")
        else:
            self.note(f"[{self._done}/{self._total}] {news}")

    def note(self, message: str) -> None:
        self._err.print(_text(message), soft_wrap=True)

    def show(self, sentences: Sequence[str]) -> None:
        line, now = " ".join(sentences), time.monotonic()
        if self._bar:
            self._bar.lines = sentences
        elif line != self._shown and now - self._shown_at >= _PIPED_STATUS_SECONDS:
            self._shown, self._shown_at = line, now
            self.note(line)

    def _end_bar(self) -> None:
        if self._bar:
            self._bar.lines = ()
            self._bar.stop()
            self._bar = None


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
