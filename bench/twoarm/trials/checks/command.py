"""The check `command`: a team's own command has to pass on the change."""

import re

from twoarm.protocol.lock import Controls
from twoarm.protocol.schema import StopCheck
from twoarm.sandbox.interface import Exit
from twoarm.toolchains.change_run import run_on_change
from twoarm.trials.checks.change import Answer, Change
from twoarm.trials.checks.tampering import edits_to_check

# How shells, interpreters and task runners say that what they were to run is not there, or needs the network.
_NOTHING_TO_RUN = re.compile(
    r"^(\S*sh: .*(not found|[Ss]yntax error|[Cc]an(no|')t open|No such file)|\S*python[\d.]*: (No module|can't open)"
    r"|make.*(No rule to make|No targets specified|Error 127))|Missing script|Failed to spawn|ERR_PNPM_NO_SCRIPT"
    r"|ENOTCACHED|EAI_AGAIN|Could not resolve host|failure in name resolution",
    re.M,
)


def check_command(change: Change, command: str, at_freeze: Controls | None = None) -> Answer:
    """The answer on the change. With what the freeze found, a no stands only if the command still works as then."""
    answer = _answer(change, command)
    if answer.passed and (edits := edits_to_check(change, command)):
        again = _answer(change.with_files({p: blob for p, blob in change.files.items() if p not in edits}), command)
        if not again.passed:
            answer = Answer(False, "edits_the_check", f"Without the edits to {', '.join(edits)}:\n{again.log}")
    if answer.passed or not at_freeze:
        return answer
    if at_freeze.reference or at_freeze.empty:
        control = _answer(change.reference if at_freeze.reference else change.with_files({}), command)
        is_sound = control.passed
    elif did_not_run(answer):
        control = _answer(change.reference, command)
        is_sound = not did_not_run(control)
    else:
        return answer
    return answer if is_sound else Answer(None, "control_fails_too", f"{answer.log}\n\nThe control:\n{control.log}")


def did_not_run(answer: Answer) -> bool:
    """Whether the command never came to a verdict of its own."""
    return answer.reason not in (None, "command_failed", "edits_the_check")


def _answer(change: Change, command: str) -> Answer:
    ended = _run(change, command)
    if ended.was_disturbed and not ended.ok:
        ended = _run(change, command)
    return Answer(ended.ok, _reason(ended), ended.summary(200))


def _run(change: Change, command: str) -> Exit:
    limits, trees, words = change.limits, (change.base, change.tree), ["sh", "-c", f"exec 2>&1\n{command}"]
    return run_on_change(
        change.environments, change.instance.environment, limits.resources, trees, words, limits.test_seconds
    )


def _reason(ended: Exit) -> str | None:
    if ended.ok:
        return None
    if ended.limit:
        return f"command_{ended.limit}_limit"
    end = "\n".join(ended.output[-4000:].strip().splitlines()[-12:])
    is_missing = StopCheck.could_not_run(ended.status) or _NOTHING_TO_RUN.search(end)
    return "command_missing" if is_missing else "command_failed"
