"""The check `ask`: a model answers a question about the change. Its box has an empty workspace, and so no layer.

`tasks draft` asks in the same way.
"""

import re
from functools import partial

from twoarm.agents.gateway.session import RunState, Session
from twoarm.agents.launch import open_agent_box
from twoarm.agents.runner import Runner
from twoarm.core.work import raise_if_cancelled
from twoarm.protocol.experiment import Check
from twoarm.protocol.prompt import BuiltInPrompt
from twoarm.protocol.schema import Limits
from twoarm.toolchains.environment import Environment
from twoarm.toolchains.manager import Environments
from twoarm.trials.artifacts import CALLS
from twoarm.trials.attempt import Attempt
from twoarm.trials.blame import fault_in
from twoarm.trials.checks.change import Change

REPLY = "reply.md"
# Some agents take their prompt as one argument, which may hold 128 KiB. A diff that was cut short could hide anything.
_MOST_PROMPT_BYTES = 120_000
_CODE_BLOCK = re.compile(r"^```.*?^```", re.S | re.M)
_LABELLED = re.compile(r"^[ *_`#]*(?:final )?answer[ *_]*:[ *_`]*(yes|no)[ *_`.!\r]*$", re.I | re.M)
_BARE = re.compile(r"\A[ *_]*(yes|no)[*_]*(?:[.,!:]|[ \r]*$)|^[ *_]*(yes|no)[ *_.!]*\Z", re.I | re.M)


def prompt_for(change: Change, check: Check, wording: BuiltInPrompt) -> str | None:
    """All that the model is told, or None if the change is too large to show whole."""
    diff = change.repository.diff(change.base, change.files, "--patch", "--find-renames").decode(errors="replace")
    prompt = wording.asking(check.settings.ask or "", change.instance.statement, diff.replace("\0", ""))
    return prompt if fits(prompt) else None


def fits(prompt: str) -> bool:
    """Whether every runner can be given the prompt."""
    return len(prompt.encode(errors="replace")) <= _MOST_PROMPT_BYTES


def read_answer(reply: str) -> bool | None:
    """The reply's yes or no. A quoted one is not its own, and two that differ are no answer."""
    text = _CODE_BLOCK.sub("", reply).strip() or reply.strip("`\n ")
    answers = {word.lower() for word in _LABELLED.findall(text) or map("".join, _BARE.findall(text))}
    return answers == {"yes"} if len(answers) == 1 else None


def reply_to(
    prompt: str,
    runner: Runner,
    environments: Environments,
    environment: Environment,
    limits: Limits,
    session: Session | None = None,
) -> str:
    """The runner's final message, which is empty if it did not finish. Raises `AttemptFault` as a trial would."""
    with open_agent_box(environments, environment, runner, {}, prompt, limits.resources) as agent:
        run = agent.run(limits.test_seconds, session)
    if not run.exit.ok:
        raise_if_cancelled(within=1)  # the signal that stops twoarm may reach the box first
    if session and (fault := fault_in(runner, run, session)):
        raise fault
    return (run.final_message or "") if run.exit.ok else ""


def ask(attempt: Attempt, check: Check, prompt: str, prefix: str, run_state: RunState) -> None:
    """Asks through the gateway, and saves the calls and then the reply under names that begin with `prefix`."""
    assert check.runner
    config, artifacts = check.gateway_config(attempt.lock), attempt.artifacts
    session = Session(config, run_state, partial(artifacts.append, prefix + CALLS)) if config else None
    artifacts.save({f"{prefix}prompt.md": prompt.encode(errors="replace")})
    reply = reply_to(prompt, check.runner, attempt.environments, attempt.instance.environment, attempt.limits, session)
    calls = {prefix + CALLS: b"".join(call.to_line() for call in session.calls)} if session else {}
    artifacts.save({**calls, prefix + REPLY: reply.encode(errors="replace")})
