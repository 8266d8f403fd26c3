"""What a protocol may register as its primary outcome."""

from typing import Literal

Outcome = Literal["resolved", "false_fixed", "tokens", "cost", "time", "patch_lines"]

# These are compared as a difference in rate. The others are amounts, compared as a ratio.
RATE_OUTCOMES: tuple[Outcome, ...] = ("resolved", "false_fixed")
