"""`shell`, which lets a user into a task's box."""

import io
import os
import sys
from pathlib import Path

from twoarm.cli.commands import ShellOptions
from twoarm.cli.terminal import Terminal
from twoarm.core.error_text import error_excerpt
from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.mining.task_box import TaskBox, open_task_box
from twoarm.sandbox.console import Console
from twoarm.sandbox.interface import WORKSPACE
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.study.tasks import Task, TaskStore
from twoarm.toolchains.setup.servers import server_of
from twoarm.toolchains.test_run import BEFORE_TESTS_FAILED, build_for_tests

_MOST_SECONDS = 7 * 24 * 3600
_SHELL = "command -v bash >/dev/null && exec bash --norc; exec sh"


def shell_command(terminal: Terminal, root: Path, options: ShellOptions) -> None:
    study = Study(root)
    store = TaskStore(study)
    task = store.find(options.task, store.all())
    if not task.base:
        raise BadInput(f"{task.id} is the first commit, so it has no base to open.")
    has_terminal = os.name == "posix" and os.isatty(0) and os.isatty(1) and not terminal.as_json
    stdout, stderr = io.BytesIO(), io.BytesIO()
    console = Console(*((stdout, stderr) if terminal.as_json else (sys.stdout.buffer, sys.stderr.buffer)), has_terminal)
    with open_context(study, terminal) as opened:
        context = opened.of(study.project(task.project))
        with open_task_box(context, task, options.fix) as box:
            variables = {**(box.plan.variables if box.plan else {}), **_terminal_variables(task, has_terminal)}
            built = box.plan and build_for_tests(box.held, box.plan, box.request, variables)
            if built and not built.ok:
                terminal.note(f"The build failed:\n{built.summary()}")
            elif built and BEFORE_TESTS_FAILED in built.output:
                terminal.note(error_excerpt(built.output, 12))
            terminal.note(_greeting(task, box, options.fix))
            # Through a shell, so that a missing program is the command's own failure.
            command = ["sh", "-c", 'exec "$@"', "sh", *options.command] if options.command else ["sh", "-c", _SHELL]
            with console.attached():
                ended = box.held.run(
                    console.wrapped(context.sandbox.system, command), _MOST_SECONDS, variables, console
                )
    if console.status is None:
        raise Unfinished(f"The box ended before its command did. {ended.summary()}")
    terminal.document(
        {
            "task": task.id,
            "test_command": box.plan and box.plan.command,
            "status": console.status,
            "stdout": stdout.getvalue().decode(errors="replace"),
            "stderr": stderr.getvalue().decode(errors="replace"),
        }
    )
    if console.status and (options.command or not has_terminal):
        raise Refused(f"The command ended with status {console.status}.")


def _terminal_variables(task: Task, has_terminal: bool) -> dict[str, str]:
    return {"TERM": "xterm-256color", "PS1": f"{task.id} $PWD$ "} if has_terminal else {}


def _greeting(task: Task, box: TaskBox, with_fix: bool) -> str:
    lines = [f"{WORKSPACE} holds the {'fix' if with_fix else 'base'} of {task.id}, with its tests. Nothing is kept."]
    if services := box.request.environment.dependencies.scoring_setup.services:
        servers = (f"{service.kind} on port {server_of(service).port}" for service in services)
        lines.append(f"On loopback: {', '.join(servers)}.")
    if box.plan:
        lines.append(f"The test command: {box.plan.command}")
    return "\n".join(lines)
