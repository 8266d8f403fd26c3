"""Writes the bytecode of a folder's Python files. What another environment compiled comes from a cache."""

import hashlib
import marshal
import multiprocessing
import os
import secrets
import struct
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path


def compiled(path: Path, cache: Path) -> bytes:
    source = path.read_bytes()
    entry = cache / hashlib.sha256(b"\0".join([sys.version.encode(), bytes(path), source])).hexdigest()
    with suppress(OSError, EOFError, ValueError):
        marshal.loads(kept := entry.read_bytes())  # a crash of the machine can leave it cut short
        return kept
    code = marshal.dumps(compile(source, str(path), "exec", dont_inherit=True))
    partial = cache / secrets.token_hex(8)
    partial.write_bytes(code)
    partial.replace(entry)
    return code


def write_bytecode(path: Path) -> None:
    # Packages also ship templates, and files for other Pythons.
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        code, status = compiled(path, Path(sys.argv[2])), path.stat()
        target = Path(cache_from_source(str(path)))
        target.parent.mkdir(exist_ok=True)
        target.write_bytes(MAGIC_NUMBER + struct.pack("<3L", 0, int(status.st_mtime) % 2**32, status.st_size) + code)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.makedirs(sys.argv[2], exist_ok=True)
    sources = filter(Path.is_file, Path(sys.argv[1]).glob("lib/python*/site-packages/**/*.py"))
    with ProcessPoolExecutor(min(8, os.cpu_count() or 1), multiprocessing.get_context("fork")) as pool:
        list(pool.map(write_bytecode, sources, chunksize=32))
