"""Shortens the making of Django's test databases, which can take far longer than a task's tests."""

from __future__ import annotations

import gc
import hashlib
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

# Only validation has this folder, so no run that decides a trial is spared its migrations.
KEPT = Path("/opt/databases")
SLOW_SECONDS = 2
RARELY = 200_000  # new objects between two collections of garbage
migrated: set[str] = set()  # the first call alone finds a database empty


@contextmanager
def quick_migrations() -> Iterator[None]:
    """Surrounds their making. Migrations make so many classes that collecting them takes a third of the time."""
    command, usual = import_module("django.core.management.commands.migrate").Command, gc.get_threshold()
    migrate, command.handle = command.handle, once_for_each_tree(command.handle)
    gc.set_threshold(RARELY)
    try:
        yield
    finally:
        command.handle = migrate
        gc.set_threshold(*usual)
        gc.collect()


def once_for_each_tree(migrate: Callable[..., Any]) -> Callable[..., Any]:
    """A slow database is copied from an earlier pass over the very same files, if there was one."""

    def handle(command: Any, *arguments: Any, **options: Any) -> Any:
        database = import_module("django.db").connections[options["database"]]
        if database.vendor not in COPIERS or database.alias in migrated or not KEPT.is_dir():
            return migrate(command, *arguments, **options)
        migrated.add(database.alias)
        tree = subprocess.check_output(["git", "--git-dir=/workspace/.git", "rev-parse", "HEAD^{tree}"])
        kept, copy = KEPT / hashlib.sha256(tree + database.alias.encode()).hexdigest(), COPIERS[database.vendor]
        if kept.exists() and copy(database, kept, restores=True):
            return None
        began = time.process_time()
        result, partial = migrate(command, *arguments, **options), KEPT / os.urandom(8).hex()
        if time.process_time() - began >= SLOW_SECONDS and copy(database, partial, restores=False):
            partial.replace(kept)
        return result

    return handle


def copy_sqlite(database: Any, path: Path, restores: bool) -> bool:
    database.ensure_connection()
    with closing(database.Database.connect(path)) as file:
        source, target = (file, database.connection) if restores else (database.connection, file)
        source.backup(target)
    return True


def copy_postgresql(database: Any, path: Path, restores: bool) -> bool:
    """Whether it worked. Django stays unconnected, since it notes a database's types only once."""
    command = ["pg_restore", "--single-transaction", path] if restores else ["pg_dump", "-Fc", f"--file={path}"]
    port, name = database.settings_dict["PORT"], database.settings_dict["NAME"]
    command += ["--host=localhost", "--username=postgres", f"--dbname={name}", *([f"--port={port}"] if port else [])]
    return not subprocess.run(["env", *map(str, command)], capture_output=True, check=False).returncode


COPIERS = {"sqlite": copy_sqlite, "postgresql": copy_postgresql}
