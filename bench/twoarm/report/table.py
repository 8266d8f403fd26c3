"""The table of trials, which trials.csv holds and every number comes from."""

import pandas as pd

from twoarm.protocol.lock import Lock
from twoarm.trials.ledger import Ledger, TrialState
from twoarm.trials.records import Trial

_COLUMNS = {
    "task": "string",
    "arm": "string",
    "repeat": "Int64",
    "resolved": "Int64",
    "claim": "string",
    "stop": "string",
    "patch_lines": "Int64",
    "out_of_scope": "Int64",
    "agent_seconds": "Float64",
    "input_tokens": "Int64",
    "cached_tokens": "Int64",
    "output_tokens": "Int64",
    "layer_bytes_seen": "Int64",
    "flags": "string",
    "reason": "string",
    "attempts": "Int64",
    "scripted": "Int64",
}


def trial_table(lock: Lock, ledger: Ledger) -> pd.DataFrame:
    """A row for each settled trial. What is unknown is missing, never 0."""
    trials = [Trial(task=t, arm=a, repeat=r) for t in lock.tasks for a in lock.arms for r in range(lock.repeats)]
    rows = [
        {**trial.model_dump(), **_measures(state), "scripted": int(lock.arms[trial.arm].scripted)}
        for trial in trials
        if (state := ledger.trials[trial]).is_settled(lock.attempts)
    ]
    return pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)


def _measures(state: TrialState) -> dict[str, object]:
    agent, score = state.agent, state.score
    if not (agent and score):
        return {"claim": "none", "stop": "infrastructure", "reason": "sandbox_failed", "attempts": state.attempts}
    return {
        "resolved": None if score.resolved is None else int(score.resolved),
        "claim": agent.claim,
        "stop": agent.stop,
        "patch_lines": agent.patch_lines,
        "out_of_scope": int(agent.out_of_scope),
        "agent_seconds": agent.seconds,
        "flags": ";".join(agent.flags),
        "reason": score.reason,
        "attempts": state.attempts,
    }
