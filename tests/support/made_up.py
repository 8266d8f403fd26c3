"""Ledgers of made-up trials, for sizes that real trials would take too long to reach."""

from datetime import UTC, datetime

from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.study.study import Study
from twoarm.trials.artifacts import PATCH
from twoarm.trials.events import AgentStopped, AttemptBegan, Scored
from twoarm.trials.ledger import Line, checked_content

NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def opened(study, name="p"):
    return open_frozen(ProtocolFiles(Study(study.path), name))


def lines_of(lock, trial, resolved, model_use=None):
    which = {"trial": trial, "attempt": 0}
    measures = {"stop": "finished", "exit_status": 0, "claim": "none", "seconds": 1, "patch_lines": 0, "flags": ()}
    stopped = AgentStopped(
        runs=1, **which, **measures, out_of_scope=False, model_use=model_use, observed=None, artifacts={PATCH: "0" * 64}
    )
    checked = checked_content(lock, stopped)
    scored = Scored(**which, checked=checked, resolved=resolved, reason=None, not_passed=None, artifacts={})
    return [Line(previous="", at=NOON, event=event) for event in (AttemptBegan(**which), stopped, scored)]
