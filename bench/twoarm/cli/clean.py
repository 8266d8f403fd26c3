"""`clean`, which shrinks the cache."""

from dataclasses import asdict
from pathlib import Path

from twoarm.cli.commands import CleanOptions
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import BadInput, Refused
from twoarm.core.settings_file import to_bytes
from twoarm.core.text import counted
from twoarm.sandbox.choice import stores
from twoarm.sandbox.clean import clean


def clean_command(terminal: Terminal, root: Path, options: CleanOptions) -> None:
    try:
        most_bytes = to_bytes(options.max_size)
    except ValueError as error:
        raise BadInput(f"--max-size: {error}.") from error
    cleaned = clean(stores(), most_bytes)
    terminal.document(asdict(cleaned))
    terminal.say(
        f"Removed the remains of {counted(cleaned.dead_runs, 'killed run')}, and "
        f"{cleaned.freed_bytes / 1024**3:.2f} GB from the cache, which now holds {cleaned.kept_bytes / 1024**3:.2f} GB."
    )
    if cleaned.is_in_use and cleaned.kept_bytes > most_bytes:
        raise Refused("Another twoarm is using the cache, so it is still over the size. Try again when that has ended.")
