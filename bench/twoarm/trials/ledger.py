"""The append-only record of a run. Each line holds the digest of the one before, and the first the lock's."""

import json
import os
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from twoarm.core.errors import Refused
from twoarm.core.storage import Record, sha256, sync_folder, unreadable
from twoarm.gateway.calls import ModelUse
from twoarm.trials.records import AgentStopped, AttemptBegan, Event, Fault, RunBegan, Scored, Trial


class _Line(Record):
    format: Literal[1] = 1
    previous: str
    at: datetime
    event: Event


@dataclass
class TrialState:
    attempts: int = 0
    is_open: bool = False  # the last attempt has begun and has no outcome
    faults: list[Fault] = field(default_factory=list)
    agent: AgentStopped | None = None
    score: Scored | None = None

    @property
    def attempts_used(self) -> int:
        return sum(fault.uses_an_attempt for fault in self.faults)

    @property
    def model_uses(self) -> list[ModelUse]:
        """Of every attempt, since a failed one is paid for too."""
        return [attempt.model_use for attempt in (*self.faults, self.agent) if attempt and attempt.model_use]

    def is_settled(self, allowed_attempts: int) -> bool:
        return self.score is not None or self.attempts_used >= allowed_attempts


class Ledger:
    def __init__(self, path: Path, lock_sha256: str) -> None:
        self._path = path
        self._writing = threading.Lock()
        self._size = 0
        self.head = lock_sha256
        self.runs: list[RunBegan] = []
        self.trials: defaultdict[Trial, TrialState] = defaultdict(TrialState)
        # Text after the last newline is a write that a crash cut short. It never became a record.
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        for number, text in enumerate(lines, start=1):
            try:
                line = _Line.model_validate(json.loads(text))
            except ValueError as error:
                raise unreadable(f"{path}, line {number},", error) from error
            if line.previous != self.head:
                cause = "belongs to another lock" if number == 1 else f"was altered at or just before line {number}"
                raise Refused(f"{path} {cause}. Restore it from a backup.")
            self._take(text, line.event)

    def append(self, event: Event) -> None:
        """The event is on disk when this returns."""
        with self._writing:
            text = _Line(previous=self.head, at=datetime.now(UTC), event=event).model_dump_json().encode()
            with self._path.open("ab") as stream:
                stream.truncate(self._size)
                stream.write(text + b"\n")
                stream.flush()
                os.fsync(stream.fileno())
            if not self._size:
                sync_folder(self._path.parent)
            self._take(text, event)

    def _take(self, text: bytes, event: Event) -> None:
        self.head = sha256(text)
        self._size += len(text) + 1
        if isinstance(event, RunBegan):
            self.runs.append(event)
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
            # The first verdict stands.
            case Scored() if state.score is None or state.score.resolved is None:
                state.score = event
