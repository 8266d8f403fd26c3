"""Shortens the making of Django's test databases, which can take far longer than a task's tests."""

from __future__ import annotations

import gc
import hashlib
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from pathlib import Path
from typing import Any

# Only validation has this folder, so no run that decides a trial is spared its migrations.
KEPT = Path("/opt/databases")
SLOW_SECONDS = 2
RARELY = 200_000  # new objects between two collections of garbage


def set_up_databases(set_up: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls the runner's own method. Migrations make so many classes that collecting them takes a third of the time."""
    command, usual = import_module("django.core.management.commands.migrate").Command, gc.get_threshold()
    migrate, command.handle = command.handle, once_for_each_tree(command.handle)
    gc.set_threshold(RARELY)
    try:
        return set_up(*arguments, **options)
    finally:
        command.handle = migrate
        gc.set_threshold(*usual)
        gc.collect()


def once_for_each_tree(migrate: Callable[..., Any]) -> Callable[..., Any]:
    """A slow SQLite database is copied from an earlier pass over the very same files, if there was one."""

    def handle(command: Any, *arguments: Any, **options: Any) -> Any:
        django = import_module("django.db").connections[options["database"]]
        if django.vendor != "sqlite" or not KEPT.is_dir():
            return migrate(command, *arguments, **options)
        tree = subprocess.check_output(["git", "--git-dir=/workspace/.git", "rev-parse", "HEAD^{tree}"])
        kept, began = KEPT / hashlib.sha256(tree + django.alias.encode()).hexdigest(), time.process_time()
        sqlite3 = django.Database
        django.ensure_connection()
        if kept.exists():
            with closing(sqlite3.connect(kept)) as source:
                return source.backup(django.connection)
        result = migrate(command, *arguments, **options)
        if time.process_time() - began >= SLOW_SECONDS:
            django.ensure_connection()
            with closing(sqlite3.connect(partial := KEPT / os.urandom(8).hex())) as copy:
                django.connection.backup(copy)
            partial.replace(kept)
        return result

    return handle
