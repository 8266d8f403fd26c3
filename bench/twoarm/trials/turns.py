"""All that happens in an agent's box: its steps, and the stop check with its further turns. They share one clock."""

from dataclasses import dataclass, field

from twoarm.gateway.session import Session
from twoarm.protocol.arms import Arm, Step
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.runners.launch import AgentBox, AgentRun
from twoarm.sandbox.interface import Exit
from twoarm.trials.faults import fault_in

_PASSED_ON_CHARACTERS = 20_000


@dataclass
class Turns:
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

    def records(self) -> dict[str, bytes]:
        """The last turn's message, which holds the claim, is saved apart."""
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
    """Ends early if a run does not finish by itself. The box starts with the first step's prompt."""
    turns = Turns()

    def run(step: Step, prompt: str) -> bool:
        if turns.runs:
            agent.prepare(step.runner, prompt)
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
        if not run(
            arm.steps[-1], wording.after_check(task, _end(turns.last.final_message), check.command, _end(result.output))
        ):
            break
    return turns


def _end(text: str | None) -> str:
    return (text or "")[-_PASSED_ON_CHARACTERS:].replace("\0", "")
