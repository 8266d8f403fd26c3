"""What the ledger records. It can be published, so these hold numbers, codes and salted digests only."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field

from twoarm.agents.gateway.usage import ModelUse
from twoarm.agents.transcripts.evidence import Observed
from twoarm.core.storage import Record
from twoarm.sandbox.capacity import Capacity
from twoarm.scoring.claim import Claim

Stop = Literal["finished", "timeout", "budget", "crashed", "infrastructure"]
Cause = Literal["sandbox", "provider", "runner", "dead_key", "spend", "interrupted", "paused", "memory", "environment"]
Excuse = Literal["provider", "pause", "load"]


class Trial(Record):
    task: str
    arm: str
    repeat: int

    def folder(self, attempt: int) -> str:
        """Where an attempt's files lie, relative to the protocol's results."""
        return f"{self.task}/{self.arm}-repeat{self.repeat}-attempt{attempt}"


class Footprint(Record):
    """What an agent took of the machine, which tells how many can run at once."""

    peak_memory: int
    cpu_seconds: float


class RunBegan(Record):
    """The start of a `twoarm run`, with what may differ between runs of one lock."""

    kind: Literal["run"] = "run"
    twoarm: str
    sandbox: str
    limits_by: str
    jobs: int  # at first
    adapts_jobs: bool = Field(default=False, exclude_if=lambda adapts: not adapts)
    cluster: Capacity | None = Field(default=None, exclude_if=lambda cluster: not cluster)  # all workers' together
    upstreams: Mapping[str, str]  # by arm, sealed


class Incident(Record):
    """Something that befell the run, and not one attempt of an agent."""

    kind: Literal["incident"] = "incident"
    cause: Literal["environment_rebuilt", "control_failed", "scoring_fault", "jobs_lowered", "run_stopped"]


class AttemptBegan(Record):
    kind: Literal["attempt"] = "attempt"
    trial: Trial
    attempt: int


class _PaidAttempt(Record):
    def with_model_use(self, use: ModelUse | None) -> Self:
        return self.model_copy(update={"model_use": use})


class Fault(_PaidAttempt):
    """An attempt that gives no result. Its message is in its folder."""

    kind: Literal["fault"] = "fault"
    trial: Trial
    attempt: int
    cause: Cause
    is_general: bool = False  # nothing showed that another trial would have fared better
    model_use: ModelUse | None
    artifacts: Mapping[str, str] = {}

    @property
    def uses_an_attempt(self) -> bool:
        """Whether it counts against the trial. Only its own faults do, so that an outage makes none go missing."""
        return self.cause in ("sandbox", "provider", "runner") and not self.is_general


class AgentStopped(_PaidAttempt):
    """An attempt whose agent ran to its end, whatever that end was. Its work is saved."""

    kind: Literal["agent"] = "agent"
    trial: Trial
    attempt: int
    stop: Stop
    exit_status: int | None
    claim: Claim | None  # None if the agent's output could not be read
    seconds: float
    excused: Mapping[Excuse, float] = {}  # seconds that were not its own, and are not in `seconds`
    footprint: Footprint | None = Field(default=None, exclude_if=lambda footprint: not footprint)
    runs: int  # of the agent: its steps, and its further turns after a stop check
    patch_lines: int
    out_of_scope: bool
    flags: tuple[str, ...]
    model_use: ModelUse | None  # None for a runner with no API
    observed: Observed | None
    artifacts: Mapping[str, str]


class Scored(Record):
    """What the hidden tests made of an attempt's patch."""

    kind: Literal["score"] = "score"
    trial: Trial
    attempt: int
    checked: str  # the digest of all that the verdict rests on
    resolved: bool | None  # None is could-not-check
    reason: str | None
    not_passed: int | None  # of the required tests
    flaky: bool = False  # its runs of the tests disagreed
    flags: tuple[str, ...] = Field(default=(), exclude_if=lambda flags: not flags)  # why a loss is in doubt
    put_off: bool = Field(default=False, exclude_if=lambda put_off: not put_off)  # until nothing ran beside it
    artifacts: Mapping[str, str]


class Checked(_PaidAttempt):
    """One try at a registered check on an attempt's work."""

    kind: Literal["check"] = "check"
    trial: Trial
    attempt: int
    check: str
    checked: str  # the digest of all that the answer rests on
    passed: bool | None  # None is could-not-check
    reason: str | None
    is_final: bool  # it has an answer, or was the last try
    model_use: ModelUse | None  # of the model that answered
    artifacts: Mapping[str, str]


Event = Annotated[
    RunBegan | Incident | AttemptBegan | Fault | AgentStopped | Scored | Checked, Field(discriminator="kind")
]
