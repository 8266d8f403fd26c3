"""The append-only record of a run. Each line holds the digest of the one before, and the first the lock's."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from twoarm.agents.gateway.usage import ModelUse
from twoarm.core.errors import Refused
from twoarm.core.storage import Record, digest, sha256, sync_folder, unreadable, write_durably
from twoarm.protocol.files import PublicFiles
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Lock
from twoarm.trials.artifacts import PATCH
from twoarm.trials.events import AgentStopped, AttemptBegan, Checked, Event, Fault, Incident, RunBegan, Scored, Trial


class Line(Record):
    """One event as it is stored."""

    format: Literal[1] = 1
    previous: str
    at: datetime
    carried: bool = False  # from the ledger of the protocol that this one amends, or of the pilot before
    event: Event

    def text(self) -> bytes:
        return _with_checksum(self.model_dump_json().encode())


def _with_checksum(body: bytes) -> bytes:
    """The chain vouches for a line only once another follows it, so each ends with a digest of its own."""
    return b'%s,"checksum":"%s"}' % (body[:-1], sha256(body).encode())


_CHECKSUM_BYTES = len(_with_checksum(b"}"))


@dataclass
class TrialState:
    """All that the ledger says of one trial so far."""

    attempts: int = 0
    is_open: bool = False  # the last attempt has begun and has no outcome
    faults: list[Fault] = field(default_factory=list)
    agent: AgentStopped | None = None
    scores: list[Scored] = field(default_factory=list)
    checks: list[Checked] = field(default_factory=list)

    @property
    def score(self) -> Scored | None:
        """The score that counts. The first verdict stands, and scoring again fills only could-not-check."""
        verdicts = [score for score in self.scores if score.resolved is not None]
        return next(iter(verdicts or self.scores), None)

    def check(self, name: str) -> Checked | None:
        """The try at a check that counts. As with scores, the first answer stands."""
        tries = [each for each in self.checks if each.check == name and each.is_final]
        return next((each for each in tries if each.passed is not None), tries[-1] if tries else None)

    def has_answer(self, name: str) -> bool:
        return any(each.check == name and each.passed is not None for each in self.checks)

    @property
    def has_verdict(self) -> bool:
        return any(score.resolved is not None for score in self.scores)

    @property
    def is_disputed(self) -> bool:
        return {True, False} <= {score.resolved for score in self.scores}

    @property
    def why_missing(self) -> str | None:
        """The reason that a settled trial has no verdict, or None if it has one."""
        if self.score:
            return self.score.reason if self.score.resolved is None else None
        return f"{self.faults[-1].cause}_fault"

    @property
    def attempts_used(self) -> int:
        return sum(fault.uses_an_attempt for fault in self.faults)

    @property
    def model_uses(self) -> list[ModelUse]:
        """What each attempt used, since a failed one is paid for too, and each model that answered a check."""
        return [each.model_use for each in (*self.faults, self.agent, *self.checks) if each and each.model_use]

    def is_settled(self, lock: Lock) -> bool:
        """Whether it is scored and checked, or has used up its attempts."""
        if self.score:
            return all(map(self.check, lock.registered_checks))
        return self.attempts_used >= lock.retries.attempts


class Ledger:
    """A ledger in memory. One that `is_brief` is for reports: it keeps neither its `lines` nor each call's tokens."""

    def __init__(self, path: Path, lock_sha256: str, is_brief: bool = False) -> None:
        self._path, self._is_brief = path, is_brief
        self.writing = threading.Lock()  # nothing is appended while another thread holds it
        self._size = 0
        self.head = lock_sha256
        self.lines: list[Line] = []
        self.runs: list[RunBegan] = []
        self.incidents: list[Incident] = []
        self.trials: defaultdict[Trial, TrialState] = defaultdict(TrialState)
        # Text after the last newline is a write that a crash cut short. It never became a record.
        *texts, torn = (path.read_bytes() if path.exists() else b"").split(b"\n")
        self.is_torn = bool(torn)
        for number, text in enumerate(texts, start=1):
            body = text[:-_CHECKSUM_BYTES] + b"}"
            if text != _with_checksum(body):
                raise Refused(f"{path} was altered at line {number}. Restore it from a backup.")
            try:
                line = Line.model_validate_json(body)
            except ValueError as error:
                raise unreadable(f"{path}, line {number},", error) from error
            if line.previous != self.head:
                cause = "belongs to another lock" if number == 1 else f"was altered at or just before line {number}"
                raise Refused(f"{path} {cause}. Restore it from a backup.")
            self._take(text, line)

    def append(self, event: Event) -> None:
        """Adds an event, which is on disk when this returns."""
        with self.writing:
            line = Line(previous=self.head, at=datetime.now(UTC), event=event)
            with self._path.open("ab") as stream:
                stream.truncate(self._size)
                stream.write((text := line.text()) + b"\n")
                stream.flush()
                os.fsync(stream.fileno())
            if not self._size:
                sync_folder(self._path.parent)
            self._take(text, line)

    def begin_with(self, carried: Iterable[Line]) -> None:
        """Starts an empty ledger with lines of another, all or none."""
        texts = []
        for old in carried:
            line = old.model_copy(update={"previous": self.head, "carried": True})
            texts.append(line.text())
            self._take(texts[-1], line)
        write_durably(self._path, b"".join(text + b"\n" for text in texts))

    def drop_torn_line(self) -> None:
        if self.is_torn:
            os.truncate(self._path, self._size)
            self.is_torn = False

    def _take(self, text: bytes, line: Line) -> None:
        event = line.event
        if not self._is_brief:
            self.lines.append(line)
        elif isinstance(event, Fault | AgentStopped | Checked) and event.model_use:
            event = event.with_model_use(event.model_use.model_copy(update={"metered": None}))
        self.head = sha256(text)
        self._size += len(text) + 1
        if isinstance(event, RunBegan):
            self.runs.append(event)
            return
        if isinstance(event, Incident):
            self.incidents.append(event)
            return
        state = self.trials[event.trial]
        state.is_open = isinstance(event, AttemptBegan)
        match event:
            case AttemptBegan():
                state.attempts = event.attempt + 1
            case Fault():
                state.faults.append(event)
            case AgentStopped():
                state.agent = event
            case Scored():
                state.scores.append(event)
            case Checked():
                state.checks.append(event)


def open_ledger(frozen: Frozen, is_brief: bool = False) -> Ledger:
    return checked_ledger(frozen.files, frozen.lock, frozen.sha256, is_brief)


def checked_ledger(paths: PublicFiles, lock: Lock, lock_sha256: str, is_brief: bool = False) -> Ledger:
    """Reads a ledger, and refuses it unless it fits the lock and the attempts' folders."""
    # Listed first: an attempt is in the ledger before it has a folder, even while a run is going on.
    unknown = {f"{path.parent.name}/{path.name}" for path in paths.results.glob("*/*-repeat*-attempt*")}
    ledger = Ledger(paths.ledger, lock_sha256, is_brief)
    for trial, state in ledger.trials.items():
        if not (trial.task in lock.tasks and trial.arm in lock.arms and 0 <= trial.repeat < lock.repeats):
            raise Refused(f"{paths.ledger} has a trial on {trial.task} that the lock does not have. Restore it.")
        unknown.difference_update(trial.folder(number) for number in range(state.attempts))
        if any(not state.agent or score.checked != checked_content(lock, state.agent) for score in state.scores):
            raise Refused(f"{paths.ledger} has a verdict on {trial.task} that is for other content. Restore it.")
        if any(not state.agent or not answer_holds(lock, state.agent, each) for each in state.checks):
            raise Refused(f"{paths.ledger} has a check on {trial.task} that is for other content. Restore it.")
    if unknown:
        # Running it again would be a second roll of the dice.
        folder = paths.results / min(unknown)
        raise Refused(f"{folder} is not in {paths.ledger}, which was cut short or deleted. Restore it.")
    return ledger


def checked_content(lock: Lock, stopped: AgentStopped) -> str:
    """The digest of all that a verdict rests on: this patch, these tests, this environment and these limits.

    Each part is named, so that a field which a later release adds to the lock leaves old receipts good.
    """
    task, limits, platform = lock.tasks[stopped.trial.task], lock.limits, lock.platform
    patterns = lock.project_of(stopped.trial.task).path_patterns
    return digest(
        stopped.artifacts[PATCH],
        (task.base, task.reference, task.hidden_tests, task.project_build, task.environment),
        (lock.trees[stopped.trial.task][stopped.trial.arm], patterns, lock.rules["scoring"]),
        (platform.sandbox, platform.system, platform.architecture, platform.image),
        (limits.test_seconds, limits.memory, limits.cpus, limits.processes, limits.output, limits.disk),
    )


def check_content(lock: Lock, stopped: AgentStopped, name: str) -> str:
    """The digest of all that a check's answer rests on. Every arm's tree is in it, since no layer's paths are seen."""
    trees = sorted(set(lock.trees[stopped.trial.task].values()))
    return digest(checked_content(lock, stopped), lock.registered_checks[name].content, trees)


def answer_holds(lock: Lock, stopped: AgentStopped, answer: Checked) -> bool:
    """Whether a stored answer is to one of this lock's checks, as the lock has it."""
    return answer.check in lock.registered_checks and answer.checked == check_content(lock, stopped, answer.check)
