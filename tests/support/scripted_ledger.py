"""A study of any size with scripted results, made from a real frozen one without running an agent."""

import json
from copy import copy
from dataclasses import asdict, replace
from datetime import UTC, datetime

from twoarm.agents.gateway.dialect import Item
from twoarm.agents.gateway.usage import ModelUse, Usage
from twoarm.agents.transcripts.evidence import FILE_NAME, Observed, gather
from twoarm.agents.transcripts.exposure import Exposure
from twoarm.repository.patterns import PathSet
from twoarm.trials.artifacts import FINAL_MESSAGE, PATCH, TRANSCRIPT, Artifacts
from twoarm.trials.events import AgentStopped, AttemptBegan, Checked, Fault, Scored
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


def traffic(transcript, layer):
    """The files that an attempt with this transcript, and a layer with these texts, would have."""
    evidence = gather(transcript, [], Exposure(layer, [], ""), PathSet([]), bool(layer), [])
    lines = "".join(json.dumps(asdict(item)) + "\n" for item in transcript)
    return {TRANSCRIPT: lines.encode(), FILE_NAME: evidence.to_json()}


def tool_call(command, result, **place):
    call = Item("tool_call", json.dumps({"command": command}), "bash", command, **place)
    return [call, Item("tool_result", result, id=command, **place)]


def write_ledger(
    frozen,
    letters,
    tokens=lambda trial: 1000,
    text="+text",
    has_files=lambda trial: True,
    answers=None,
    files=lambda trial: {},
    calls=3,
    has_fault=lambda trial: False,
    flags=lambda trial: (),
):
    """`letters` gives each arm's results, in the registered order, and `answers` a trial's answer to a check.

    `files` gives more of an attempt's files. A trial that `has_fault` had a failed attempt first, which cost as much.
    """
    lock, events = frozen.lock, []
    results = {arm: iter(each) for arm, each in letters.items()}
    for trial in schedule(lock.tasks, lock.arms, lock.repeats, lock.seed):
        if not (letter := next(results[trial.arm], None)):
            continue
        attempt, write = int(has_fault(trial)), _write if has_files(trial) else lambda *_: None
        artifacts = Artifacts.of(frozen, trial, attempt)
        failures = json.dumps({} if letter == "R" else {f"test {text}": f"why {text}"})
        used = tokens(trial)
        message = {} if letter == "U" else {FINAL_MESSAGE: f"said {text}".encode()}
        stopped = AgentStopped(
            runs=1,
            trial=trial,
            attempt=attempt,
            stop="finished",
            exit_status=0,
            claim={"A": "not_fixed", "U": None}.get(letter, "fixed"),
            seconds=used / 100,
            patch_lines=used % 37,
            out_of_scope=False,
            flags=("claim_unknown",) if letter == "U" else flags(trial),
            model_use=ModelUse(
                calls=calls,
                refused=0,
                faults=0,
                usage=Usage(input=used),
                is_usage_partial=False,
                cost=used / 1e5,
                budget_cost=0,
                returned_models=(),
                metered=(("m", Usage(input=used // calls)),) * calls,
            ),
            observed=Observed(
                layer_bytes_seen=0, layer_bytes_at_start=0, tool_calls=2, tested_after_edit=None, flags=()
            ),
            artifacts=artifacts.save({PATCH: text.encode(), **message, **files(trial)}, write),
        )
        score = Scored(
            trial=trial,
            attempt=attempt,
            checked=checked_content(lock, stopped),
            resolved=_RESOLVED[letter],
            reason={"R": None, "M": "reference_fails_too"}.get(letter, "tests_failed"),
            not_passed=int(letter != "R"),
            artifacts=artifacts.save({"not-passed.json": failures.encode()}, write),
        )
        if attempt:
            seals = Artifacts.of(frozen, trial, 0).save({"fault.txt": f"fault {text}".encode()}, write)
            fault = Fault(trial=trial, attempt=0, cause="provider", model_use=stopped.model_use, artifacts=seals)
            events += [AttemptBegan(trial=trial, attempt=0), fault]
        events += [AttemptBegan(trial=trial, attempt=attempt), stopped, score]
        events += [_checked(lock, stopped, name, answers(trial, name)) for name in lock.registered_checks]
    ledger, at = Ledger(frozen.files.ledger, frozen.sha256), datetime(2020, 1, 1, tzinfo=UTC)
    ledger.begin_with(Line(previous="", at=at, event=event) for event in events)
    return ledger


def _checked(lock, stopped, name, passed):
    content = check_content(lock, stopped, name)
    rest = {"reason": None, "is_final": True, "model_use": None, "artifacts": {}}
    return Checked(trial=stopped.trial, attempt=stopped.attempt, check=name, checked=content, passed=passed, **rest)


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
