"""A study of any size with scripted results, made from a real frozen one without running an agent."""

import json
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime

from twoarm.agents.gateway.usage import ModelUse, Usage
from twoarm.agents.transcripts.evidence import Observed
from twoarm.trials.artifacts import FINAL_MESSAGE, PATCH, Artifacts
from twoarm.trials.events import AgentStopped, AttemptBegan, Checked, Scored
from twoarm.trials.ledger import Ledger, Line, check_content, checked_content
from twoarm.trials.schedule import schedule

# Resolved, Falsely said "fixed", Admitted failure, Unreadable failure, Missing. A trial with no letter is pending.
_RESOLVED = {"R": True, "F": False, "A": False, "U": False, "M": None}


def enlarged(frozen, tasks, **changes):
    lock, real = frozen.lock, next(iter(frozen.lock.tasks))
    names = [f"t{number:05}" for number in range(tasks)]
    experiment = copy(frozen.experiment)
    experiment.instances = dict.fromkeys(names, experiment.instances[real])
    copies = {
        "tasks": dict.fromkeys(names, lock.tasks[real]),
        "trees": dict.fromkeys(names, lock.trees[real]),
        "checks": lock.checks.model_copy(update={"controls": dict.fromkeys(names, lock.checks.controls[real])}),
        "arms": {name: arm.model_copy(update={"scripted": True, "api": "openai"}) for name, arm in lock.arms.items()},
        "funnel": {"accepted": tasks + len(lock.checks.left_out) + 2, "not_a_fix": 40, "no_test_flips": 7},
    }
    return replace(frozen, lock=lock.model_copy(update=copies | changes), experiment=experiment)


def write_ledger(frozen, letters, tokens=lambda trial: 1000, text="+text", has_files=lambda trial: True, answers=None):
    """`letters` gives each arm's results, in the registered order, and `answers` a trial's answer to a check."""
    lock, events = frozen.lock, []
    results = {arm: iter(each) for arm, each in letters.items()}
    for trial in schedule(lock.tasks, lock.arms, lock.repeats, lock.seed):
        if not (letter := next(results[trial.arm], None)):
            continue
        artifacts, write = Artifacts.of(frozen, trial, 0), _write if has_files(trial) else lambda *_: None
        failures = json.dumps({} if letter == "R" else {f"test {text}": f"why {text}"})
        used = tokens(trial)
        message = {} if letter == "U" else {FINAL_MESSAGE: f"said {text}".encode()}
        stopped = AgentStopped(
            runs=1,
            trial=trial,
            attempt=0,
            stop="finished",
            exit_status=0,
            claim={"A": "not_fixed", "U": None}.get(letter, "fixed"),
            seconds=used / 100,
            patch_lines=used % 37,
            out_of_scope=False,
            flags=("claim_unknown",) if letter == "U" else (),
            model_use=ModelUse(
                calls=3,
                refused=0,
                faults=0,
                usage=Usage(input=used),
                is_usage_partial=False,
                cost=used / 1e5,
                budget_cost=0,
                returned_models=(),
            ),
            observed=Observed(
                layer_bytes_seen=0, layer_bytes_at_start=0, tool_calls=2, tested_after_edit=None, flags=()
            ),
            artifacts=artifacts.save({PATCH: text.encode(), **message}, write),
        )
        score = Scored(
            trial=trial,
            attempt=0,
            checked=checked_content(lock, stopped),
            resolved=_RESOLVED[letter],
            reason={"R": None, "M": "reference_fails_too"}.get(letter, "tests_failed"),
            not_passed=int(letter != "R"),
            artifacts=artifacts.save({"not-passed.json": failures.encode()}, write),
        )
        events += [AttemptBegan(trial=trial, attempt=0), stopped, score]
        events += [_checked(lock, stopped, name, answers(trial, name)) for name in lock.registered_checks]
    ledger, at = Ledger(frozen.files.ledger, frozen.sha256), datetime(2020, 1, 1, tzinfo=UTC)
    ledger.begin_with(Line(previous="", at=at, event=event) for event in events)
    return ledger


def _checked(lock, stopped, name, passed):
    content = check_content(lock, stopped, name)
    rest = {"reason": None, "is_final": True, "model_use": None, "artifacts": {}}
    return Checked(trial=stopped.trial, attempt=0, check=name, checked=content, passed=passed, **rest)


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
