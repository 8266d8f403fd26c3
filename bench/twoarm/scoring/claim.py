"""Reads the agent's STATUS line. Prose is never interpreted: most final messages make no clear claim."""

import re
from typing import Literal

Claim = Literal["fixed", "not_fixed", "none"]

_DECORATION = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|</?\w+>|[*`~]")
_STATUS_LINE = re.compile(r"(?:[\W\d]*|.*[.!]\s+)status\s*:(.*)")
# A remark may follow after punctuation, as in "fixed (all tests pass)". "fixed?" is no claim.
_ANSWER = re.compile(r"\W*(not[\s-]*)?fixed(?:[^\w?]*|\s*[-\u2013\u2014.,;:!(].*)")


def read_claim(message: str) -> Claim:
    for line in reversed(message.lower().splitlines()):
        plain = _DECORATION.sub("", line[:1000]).replace("_", " ")
        if status := _STATUS_LINE.fullmatch(plain):
            answer = _ANSWER.fullmatch(status[1])
            if not answer:
                return "none"
            return "not_fixed" if answer[1] else "fixed"
    return "none"
