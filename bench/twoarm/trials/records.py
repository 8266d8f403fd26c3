"""What the ledger records. It can be published, so these hold numbers, codes and salted digests only."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from twoarm.core.storage import Record
from twoarm.scoring.claim import Claim

Stop = Literal["finished", "timeout", "budget", "crashed", "infrastructure"]


class Trial(Record):
    task: str
    arm: str
    repeat: int


class RunBegan(Record):
    """What may differ between runs of one lock."""

    kind: Literal["run"] = "run"
    twoarm: str
    sandbox: str
    limits_by: str
    jobs: int


class AttemptBegan(Record):
    kind: Literal["attempt"] = "attempt"
    trial: Trial
    attempt: int


class Fault(Record):
    """An infrastructure fault. Its message is in the attempt's folder."""

    kind: Literal["fault"] = "fault"
    trial: Trial
    attempt: int


class AgentStopped(Record):
    kind: Literal["agent"] = "agent"
    trial: Trial
    attempt: int
    stop: Stop
    exit_status: int | None
    claim: Claim
    seconds: float
    patch_lines: int
    out_of_scope: bool
    flags: tuple[str, ...]
    artifacts: Mapping[str, str]


class Scored(Record):
    kind: Literal["score"] = "score"
    trial: Trial
    attempt: int
    resolved: bool | None  # None is could-not-check
    reason: str | None
    not_passed: int | None  # of the required tests
    artifacts: Mapping[str, str]


Event = Annotated[RunBegan | AttemptBegan | Fault | AgentStopped | Scored, Field(discriminator="kind")]
