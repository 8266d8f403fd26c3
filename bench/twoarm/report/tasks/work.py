"""Reads what a trial left behind: its runs with their steps, its patch, its tests and checks, and failed attempts."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from twoarm.agents.transcripts.evidence import Evidence
from twoarm.agents.transcripts.steps import Conversation, TranscriptStep, conversations_by_run, parse_transcript
from twoarm.core.errors import Refused
from twoarm.core.pages.diff import FileDiff, file_diffs
from twoarm.protocol.experiment import Arm
from twoarm.protocol.frozen import Frozen
from twoarm.report.pages.task_index import TrialCell
from twoarm.trials.agent import ENDING
from twoarm.trials.artifacts import FINAL_MESSAGE, PATCH, TRANSCRIPT, Artifacts
from twoarm.trials.events import AgentStopped, Checked, Fault, Scored, Trial
from twoarm.trials.ledger import TrialState

_LOG_CHARACTERS = 20_000  # of its end


class Log(NamedTuple):
    name: str
    text: str


class StopCheckRun(NamedTuple):
    command: str
    passed: bool | None
    output: str


class AgentTurn(NamedTuple):
    """One run of the agent, and the stop check that followed it."""

    title: str  # empty for the only one
    conversations: Sequence[Conversation]
    stop_check: StopCheckRun | None


class SealedFiles:
    """The files of one record of the ledger. One that is not as recorded is never shown, and is added to `damaged`."""

    def __init__(self, frozen: Frozen, record: AgentStopped | Fault | Scored | Checked, damaged: list[str]) -> None:
        self._artifacts, self.seals = Artifacts.of(frozen, record.trial, record.attempt), record.artifacts
        self.folder = f"results/{frozen.files.name}/{record.trial.folder(record.attempt)}"
        self._damaged = damaged

    def read(self, name: str) -> bytes | None:
        """The file's content, or None if it was never recorded or cannot be trusted."""
        try:
            return self._artifacts.read(name, self.seals) if name in self.seals else None
        except (Refused, OSError):
            self._damaged.append(f"{self.folder}/{name}")
            return None

    def text(self, name: str) -> str | None:
        content = self.read(name)
        return None if content is None else content.decode(errors="replace")

    def logs(self, *beginnings: str) -> list[Log]:
        """The ends of the logs and messages whose names begin so, if they say anything."""
        names = (name for name in self.seals if name.startswith(beginnings) and name.endswith((".log", ".txt", ".md")))
        return [Log(name, _end_of(text)) for name in sorted(names) if (text := self.text(name)) and text.strip()]


def _end_of(log: str) -> str:
    if len(log) <= _LOG_CHARACTERS:
        return log
    return f"[{len(log) - _LOG_CHARACTERS:,} earlier characters are left out.]\n{log[-_LOG_CHARACTERS:]}"


class AttemptWork:
    """What the agent did in one attempt. What is unknown is None."""

    def __init__(self, record: AgentStopped | Fault, files: SealedFiles, arm: Arm, evidence: Evidence | None) -> None:
        self.record, self.folder, self._files, self._arm = record, files.folder, files, arm
        patch, transcript = files.text(PATCH), files.read(TRANSCRIPT)
        self.changes: list[FileDiff] | None = None if patch is None else file_diffs(patch)
        self.message = files.text(FINAL_MESSAGE)
        self.has_transcript = transcript is not None
        arrivals = evidence.arrivals if evidence and transcript else ()
        self.turns = list(self._turns(conversations_by_run(parse_transcript(transcript or b""), arrivals)))
        has_finished = isinstance(record, AgentStopped) and record.stop == "finished"
        self.logs = [] if has_finished and transcript else files.logs("stderr")

    @cached_property
    def steps(self) -> list[TranscriptStep]:
        return [step for turn in self.turns for each in turn.conversations for step in each.steps]

    @cached_property
    def calls(self) -> list[TranscriptStep]:
        return [step for step in self.steps if step.is_call]

    @property
    def sub_agents(self) -> int:
        """How many conversations beside the agent's own called a tool."""
        entries = (entry for turn in self.turns for each in turn.conversations for entry in each.entries)
        return sum(isinstance(entry, Conversation) and entry.has_calls for entry in entries)

    def _turns(self, by_run: Mapping[int, list[Conversation]]) -> Iterator[AgentTurn]:
        runs = 1 + sum(name.startswith("prompt-") for name in self._files.seals)
        steps, checks = len(self._arm.steps), dict(enumerate(self._stop_checks()))
        # A transcript of the first release does not say where a run begins.
        is_unparted = runs > 1 and list(by_run) == [0]
        for run in range(runs):
            title = f"Step {run + 1} of {steps}" if run < steps else f"Further turn {run - steps + 1}"
            if run == 0 and steps == 1:
                title = "First turn" if checks else ""
            if is_unparted:
                title = f"All {runs} runs of the agent" if run == 0 else ""
            conversations = by_run.get(run) or ([] if is_unparted else [self._messages(run)])
            yield AgentTurn(title, conversations, checks.get(run - steps + 1))

    def _messages(self, run: int) -> Conversation:
        """All that is known of a run with no recorded model call: what the agent was told, and what it said."""
        prompt = self._files.text(f"prompt-{run + 1}.md" if run else "prompt.md")
        name = f"message-{run + 1}.md"
        said = self._files.text(name) if name in self._files.seals else self.message
        steps = [TranscriptStep(2 * run, "user", prompt or ""), TranscriptStep(2 * run + 1, "assistant", said or "")]
        return Conversation([step for step in steps if step.text.strip()])

    def _stop_checks(self) -> Iterator[StopCheckRun]:
        if not (check := self._arm.stop_check):
            return
        ending = self._files.read(ENDING)
        passed = dict(enumerate(json.loads(ending)["checks"], start=1)) if ending else {}
        for number in range(1, check.turns + 2):
            if (name := f"check-{number}.txt") in self._files.seals:
                yield StopCheckRun(check.command, passed.get(number), self._files.text(name) or "")


class FailedAttempt(NamedTuple):
    fault: Fault
    message: str
    work: AttemptWork


class CheckAnswer(NamedTuple):
    passed: bool | None
    reason: str | None
    logs: Sequence[Log]


@dataclass
class TrialWork:
    """All that a task's page shows of one trial."""

    arm: str
    cell: TrialCell
    state: TrialState
    evidence: Evidence | None
    attempt: AttemptWork | None  # the one that counts
    failed_tests: Mapping[str, str] | None  # each with its message
    test_logs: Sequence[Log]
    checks: Mapping[str, CheckAnswer]
    failed_attempts: Sequence[FailedAttempt]
    damaged: list[str]  # its files that are not as the ledger recorded them


def read_work(frozen: Frozen, trial: Trial, cell: TrialCell, state: TrialState, evidence: Evidence | None) -> TrialWork:
    arm, damaged = frozen.experiment.arms[trial.arm], list[str]()
    attempt, failed_tests, test_logs = None, None, []
    if agent := state.agent:
        attempt = AttemptWork(agent, SealedFiles(frozen, agent, damaged), arm, evidence)
    if score := state.score:
        files = SealedFiles(frozen, score, damaged)
        # Scoring again numbers its files, and the seals name those of the verdict that stands.
        listing = files.read(next((name for name in files.seals if name.startswith("not-passed")), ""))
        failed_tests = json.loads(listing) if listing else None
        why = {True: (), False: ("tests",), None: ("tests", "reference-tests", "scoring-fault")}
        test_logs = files.logs(*why[score.resolved])
    checks = {
        name: CheckAnswer(answer.passed, answer.reason, SealedFiles(frozen, answer, damaged).logs("check-"))
        for name in cell.checks
        if (answer := state.check(name))
    }
    faults = [(fault, SealedFiles(frozen, fault, damaged)) for fault in state.faults]
    failed = [
        FailedAttempt(each, its.text("fault.txt") or "", AttemptWork(each, its, arm, None)) for each, its in faults
    ]
    return TrialWork(trial.arm, cell, state, evidence, attempt, failed_tests, test_logs, checks, failed, damaged)
