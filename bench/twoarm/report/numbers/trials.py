"""The table of trials, which trials.csv holds and every number comes from."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal

import pandas as pd

from twoarm.agents.transcripts.evidence import FILE_NAME, Evidence
from twoarm.core.errors import Refused
from twoarm.core.storage import Added
from twoarm.core.text import printable
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.lock import Lock
from twoarm.trials.artifacts import Artifacts
from twoarm.trials.events import AgentStopped, Trial
from twoarm.trials.ledger import Ledger, TrialState
from twoarm.trials.schedule import required_trials

# In the order of trials.csv, each with the kind of value that it holds.
COLUMNS: dict[str, Literal["text", "yes_no", "count", "real"]] = {
    "task": "text",
    "arm": "text",
    "repeat": "count",
    "resolved": "yes_no",
    "claim": "text",
    "stop": "text",
    "patch_lines": "count",
    "out_of_scope": "yes_no",
    "agent_seconds": "real",
    "input_tokens": "count",
    "cached_tokens": "count",
    "output_tokens": "count",
    "layer_bytes_seen": "count",
    "flags": "text",
    "reason": "text",
    "attempts": "count",
    "agent_runs": "count",
    "scripted": "yes_no",
    "analysed": "yes_no",
    "tokens": "count",
    "cost": "real",
    "cache_share": "real",
    "model_calls": "count",
    "refused_calls": "count",
    "tool_calls": "count",
    "tested_after_edit": "yes_no",
    "layer_bytes_at_start": "count",
    "layer_files_seen": "text",
    "returned_models": "text",
    "flagged_commands": "text",
    "project": "text",
}
ADDED_COLUMNS = {"project": Added(scoring_rules=3)}
_DTYPES = {"text": "string", "yes_no": "Int64", "count": "Int64", "real": "Float64"}
# Some spreadsheets split a row at `;` whatever its quoting, so a formula may not follow one either.
_FORMULA_START = r"(^|;)(?=\s*[=+\-@])"


def read_evidence(frozen: Frozen, ledger: Ledger) -> dict[Trial, Evidence]:
    """Each scored trial's evidence. It names files and commands, so the ledger holds only its digest."""
    evidence, alike = {}, dict[object, object]()
    for trial, state in ledger.trials.items():
        if state.agent and state.score and FILE_NAME in state.agent.artifacts:
            artifacts = Artifacts.of(frozen, trial, state.agent.attempt)
            with suppress(Refused, OSError):  # the report warns of it
                read = Evidence.from_json(artifacts.read(FILE_NAME, state.agent.artifacts), artifacts.folder)
                # Most trials see the same of a layer, and one copy of that serves them all.
                seen = {"files": read.files, "parts": read.parts}
                shared = {name: tuple(map(alike.setdefault, each, each)) for name, each in seen.items()}
                evidence[trial] = read.model_copy(update=shared)
    return dict(sorted(evidence.items(), key=lambda item: (item[0].arm, item[0].task, item[0].repeat)))


def trial_table(
    lock: Lock, ledger: Ledger, evidence: Mapping[Trial, Evidence], project_names: Mapping[str, str] = {}
) -> pd.DataFrame:
    """A row for each settled trial. What is unknown is missing, never 0. A project with no name given has its id."""
    projects = {name: project_names.get(task.project, task.project) for name, task in lock.tasks.items()}
    postdated, required = set(lock.checks.layer_postdates_fix), set(required_trials(lock, ledger).trials)
    trials = [Trial(task=t, arm=a, repeat=r) for t in lock.tasks for a in lock.arms for r in range(lock.repeats)]
    checks = {f"check_{name}": name for name in sorted(lock.registered_checks)}
    rows = [
        {
            **trial.model_dump(),
            **_measures(state, evidence.get(trial), trial.task in postdated),
            "scripted": lock.arms[trial.arm].scripted,
            "analysed": trial in required,
            "project": projects[trial.task],
            **{column: answer.passed for column, name in checks.items() if (answer := state.check(name))},
        }
        for trial in trials
        if (state := ledger.trials[trial]).is_settled(lock)
    ]
    return table_of(rows, checks)


def table_of(rows: Iterable[Mapping[str, object]], checks: Iterable[str] = ()) -> pd.DataFrame:
    """These rows with every column of trials.csv, and then those of `checks`. What a row does not give is missing."""
    cells = [{name: int(value) if isinstance(value, bool) else value for name, value in row.items()} for row in rows]
    dtypes = {name: _DTYPES[kind] for name, kind in COLUMNS.items()} | dict.fromkeys(checks, _DTYPES["yes_no"])
    return pd.DataFrame(cells, columns=list(dtypes), dtype=object).astype(dtypes)


def as_csv(trials: pd.DataFrame) -> bytes:
    """The table as CSV, in which no spreadsheet takes an agent's text for a formula."""
    columns = [str(name) for name, kind in trials.dtypes.items() if kind == "string"]
    texts = {name: trials[name].str.replace(_FORMULA_START, r"\1'", regex=True) for name in columns}
    return trials.assign(**texts).to_csv(index=False, lineterminator="\n").encode()


def _measures(state: TrialState, evidence: Evidence | None, is_postdated: bool) -> dict[str, object]:
    agent, score = state.agent, state.score
    if not (agent and score):
        return {"claim": "none", "stop": "infrastructure", "reason": state.why_missing, "attempts": state.attempts}
    applies = {"rescore_differs": state.is_disputed, "flaky_test": score.flaky, "layer_postdates_fix": is_postdated}
    applies |= dict.fromkeys(score.flags, True)
    return {
        "resolved": score.resolved,
        "claim": agent.claim,
        "stop": agent.stop,
        "patch_lines": agent.patch_lines,
        "out_of_scope": agent.out_of_scope,
        "agent_seconds": agent.seconds,
        "agent_runs": agent.runs,
        "flags": ";".join(sorted([*_flags(agent), *(flag for flag in applies if applies[flag])])),
        "reason": score.reason,
        "attempts": state.attempts,
        **_model_measures(agent, evidence),
    }


def _flags(agent: AgentStopped) -> list[str]:
    flags = [*agent.flags, *(agent.observed.flags if agent.observed else ())]
    if use := agent.model_use:
        applies = {"call_refused": use.refused, "provider_fault": use.faults, "usage_partial": use.is_usage_partial}
        flags += [flag for flag in applies if applies[flag]]
    return flags


def _model_measures(agent: AgentStopped, evidence: Evidence | None) -> dict[str, object]:
    use = agent.model_use
    if not (use and agent.observed):
        return {}
    measures: dict[str, object] = {
        **agent.observed.model_dump(exclude={"flags"}),
        "cost": use.cost,
        "model_calls": use.calls,
        "refused_calls": use.refused,
        "returned_models": _joined(returned for _, returned in use.returned_models),
    }
    if evidence:
        measures["layer_files_seen"] = _joined(file.name for file in evidence.files if file.bytes_seen)
        measures["flagged_commands"] = _joined(f"{each.kind}: {each.command}" for each in evidence.findings[:20])
    if usage := use.usage:
        measures |= {"input_tokens": usage.input, "cached_tokens": usage.cached, "output_tokens": usage.output}
        measures["tokens"] = usage.total
        measures["cache_share"] = (
            round(usage.cached / (usage.input + usage.cached), 4) if usage.input + usage.cached else None
        )
    return measures


def _joined(texts: Iterable[str]) -> str:
    return ";".join(" ".join(printable(text).split()) for text in texts)
