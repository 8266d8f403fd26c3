"""Remembers what was found on this machine, for as long as the files that it was found in are unchanged."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from twoarm.core.cache import cache_folder
from twoarm.core.storage import digest, write_durably


def remembered(question: object, find: Callable[[], tuple[str, Iterable[str]]]) -> str:
    """The answer to a question, from the cache while it holds.

    `find` returns the answer, and every file and folder whose change could alter it.
    """
    path = cache_folder("answers") / f"{digest(question)[:32]}.json"
    with suppress(OSError, ValueError):
        answer, stamps = json.loads(path.read_bytes())
        if all(os.stat(name).st_ctime_ns == stamp for name, stamp in stamps.items()):
            return str(answer)
    # From the file system's clock, which can be coarser than the system's.
    path.with_suffix(".began").touch()
    began = path.with_suffix(".began").stat().st_ctime_ns
    answer, sources = find()
    with suppress(OSError):
        stamps = {name: os.stat(name).st_ctime_ns for name in sources}
        if max(stamps.values(), default=0) < began:
            write_durably(path, json.dumps([answer, stamps]).encode())
    return str(answer)
