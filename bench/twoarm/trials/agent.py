"""The paid part of an attempt: runs the agent, and gets its work onto the disk before anything else is done."""

import json
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Literal

from pydantic import Field

from twoarm.agents.gateway.session import GatewayConfig, RunState, Session
from twoarm.agents.launch import AgentBox, AgentRun, open_agent_box
from twoarm.core.storage import Record, write_durably
from twoarm.core.work import cancelled_by, raise_if_cancelled
from twoarm.protocol.experiment import Arm, Step
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.sandbox.interface import Exit, Limit
from twoarm.trials.artifacts import CALLS, FINAL_MESSAGE, PATCH, TRANSCRIPT, Artifacts, Write
from twoarm.trials.attempt import Attempt
from twoarm.trials.blame import AttemptFault, fault_in
from twoarm.trials.capture import capture_work
from twoarm.trials.events import Excuse, Footprint, Stop

ENDING = "ending.json"
_ENDED_BY_SIGNAL = (129, 130, 137, 143)
_MESSAGE_CHARACTERS = 500_000  # of its end, where the claim is
_PASSED_ON_CHARACTERS = 20_000


class Ending(Record):
    """How an agent's run ended. Once this is saved, the agent is never run again for this trial."""

    format: Literal[1] = 1
    stop: Stop
    exit_status: int | None
    limit: Limit | None
    seconds: float
    excused: Mapping[Excuse, float] = {}
    footprint: Footprint | None = Field(default=None, exclude_if=lambda footprint: not footprint)
    runs: int
    checks: tuple[bool, ...]  # whether the stop check passed, each time
    flags: tuple[str, ...] = ()  # of how its work was found
    is_patch_whole: bool = True  # endings with no `flags` say it here
    artifacts: dict[str, str]


def saved_ending(artifacts: Artifacts) -> Ending | None:
    path = artifacts.folder / ENDING
    return Ending.load(path) if path.exists() else None


def run_agent(
    attempt: Attempt,
    config: GatewayConfig | None,
    run_state: RunState,
    write: Write = write_durably,
    check_runner: bool = True,
) -> Ending:
    """Runs the agent and saves its work. Raises `AttemptFault` if its end was not its own doing."""
    environments, environment, limits = attempt.environments, attempt.instance.environment, attempt.limits
    runner, artifacts = attempt.arm.runner, attempt.artifacts
    seals = artifacts.save({"prompt.md": attempt.prompt.encode()})
    workspace = environments.workspace(environment, attempt.tree.files)
    session = Session(config, run_state, partial(artifacts.append, CALLS)) if config else None
    rebuilds = environments.rebuilds
    with open_agent_box(environments, environment, runner, workspace, attempt.prompt, limits.resources) as agent:
        if agent.products:
            workspace = {**environments.repository.store(agent.products), **workspace}
        if check_runner:
            agent.check()
        turns = take_turns(
            agent, attempt.arm, attempt.instance.statement, attempt.wording, limits.agent_seconds, session
        )
        run = turns.last
        if not (run.exit.ok or run.exit.limit):
            # At a reboot, the signal that stops twoarm may reach the agent first.
            raise_if_cancelled(within=3 if run.exit.status in _ENDED_BY_SIGNAL else 0)
        try:
            work = capture_work(attempt, agent.box, workspace, is_disk_full=run.exit.limit == "disk")
            files = {PATCH: work.patch, **work.files, **turns.files(), **_traffic(session)}
            if run.final_message is not None:
                files[FINAL_MESSAGE] = run.final_message[-_MESSAGE_CHARACTERS:].encode(errors="replace")
            seals |= artifacts.save(files, write)
            if session and (fault := fault_in(runner, run, session, turns.first_call)):
                raise fault
            # Under Docker, nothing that a running box holds can be changed from outside.
            if attempt.lock.platform.sandbox == "bubblewrap":
                with cancelled_by(threading.Event()):
                    environments.check(environment)
            if environments.rebuilds > rebuilds:
                raise AttemptFault("environment", "The environment was damaged, perhaps while the agent was working.")
            ending = Ending(
                stop=_stop(turns, session),
                exit_status=run.exit.status,
                limit=run.exit.limit,
                seconds=round(turns.seconds, 3),
                excused=_excused(turns, session),
                footprint=Footprint(
                    peak_memory=max(each.peak_memory for each in turns.exits),
                    cpu_seconds=round(sum(each.cpu_seconds for each in turns.exits), 2),
                ),
                runs=len(turns.runs),
                checks=tuple(check.ok for check in turns.checks),
                flags=work.flags,
                artifacts=seals,
            )
            artifacts.save({ENDING: ending.to_json()}, write)
        finally:
            # Last, since these can be large and no result depends on them.
            artifacts.save(
                {
                    "stdout.txt": b"".join(each.exit.stdout for each in turns.runs),
                    "stderr.txt": b"".join(each.exit.stderr for each in turns.runs),
                }
            )
    return ending


@dataclass
class Turns:
    """All that ran in an agent's box, on one clock: its steps, and the stop check with its further turns."""

    runs: list[AgentRun] = field(default_factory=list)
    checks: list[Exit] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)
    first_call: int = 0  # of the last run

    @property
    def last(self) -> AgentRun:
        return self.runs[-1]

    @property
    def exits(self) -> list[Exit]:
        return [*(run.exit for run in self.runs), *self.checks]

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.exits)

    def files(self) -> dict[str, bytes]:
        """The later prompts, earlier messages and checks. The last message, which holds the claim, is saved apart."""
        saved = {f"prompt-{n}.md": text.encode(errors="replace") for n, text in enumerate(self.prompts[1:], start=2)}
        saved |= {
            f"message-{n}.md": _end(run.final_message).encode(errors="replace")
            for n, run in enumerate(self.runs[:-1], start=1)
        }
        return saved | {
            f"check-{n}.txt": check.summary(200).encode(errors="replace")
            for n, check in enumerate(self.checks, start=1)
        }


def take_turns(
    agent: AgentBox, arm: Arm, statement: str, wording: BuiltInPrompt, seconds: float, session: Session | None
) -> Turns:
    """Runs the arm's steps and its stop check, until one does not finish. The box starts with the first prompt."""
    turns = Turns()

    def run(step: Step, prompt: str) -> bool:
        if turns.runs:
            agent.prepare(step.runner, prompt)
            if session:
                session.begin_next_run()
        turns.prompts.append(prompt)
        turns.first_call = len(session.calls) if session else 0
        turns.runs.append(agent.run(seconds, session, turns.seconds))
        is_sound = not session or not (session.ending or fault_in(step.runner, turns.last, session, turns.first_call))
        return turns.last.exit.ok and is_sound

    for step in arm.steps:
        if not run(step, fill(step.prompt, statement, _end(turns.last.final_message) if turns.runs else "")):
            return turns
    task = turns.prompts[-1]
    while check := arm.stop_check:
        turns.checks.append(result := agent.run_check(check.command, max(0, seconds - turns.seconds)))
        if result.ok or result.limit == "time" or check.could_not_run(result.status) or len(turns.checks) > check.turns:
            break
        prompt = wording.after_check(task, _end(turns.last.final_message), check.command, _end(result.output))
        if not run(arm.steps[-1], prompt):
            break
    return turns


def _end(text: str | None) -> str:
    return (text or "")[-_PASSED_ON_CHARACTERS:].replace("\0", "")


def _traffic(session: Session | None) -> dict[str, bytes]:
    if not session:
        return {}
    return {
        TRANSCRIPT: "".join(json.dumps(asdict(item)) + "\n" for item in session.transcript).encode(),
        CALLS: b"".join(call.to_line() for call in session.calls),
    }


def _excused(turns: Turns, session: Session | None) -> dict[Excuse, float]:
    seconds: dict[Excuse, float] = {
        "provider": session.excused_seconds() if session else 0,
        "pause": sum(each.paused_seconds for each in turns.exits),
        "load": sum(each.waited_seconds for each in turns.exits),
    }
    return {excuse: round(amount, 1) for excuse, amount in seconds.items() if amount >= 0.05}


def _stop(turns: Turns, session: Session | None) -> Stop:
    if session and session.ending == "tokens":
        return "budget"
    if "time" in (turns.last.exit.limit, *(check.limit for check in turns.checks)):
        return "timeout"
    return "finished" if turns.last.exit.ok else "crashed"
