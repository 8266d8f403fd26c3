"""The paid half of an attempt: runs the agent and saves all that it did."""

import json
from dataclasses import asdict

from twoarm.core.files import Mode
from twoarm.core.storage import write_durably
from twoarm.evidence.evidence import FILE_NAME, Evidence, gather
from twoarm.evidence.exposure import Exposure
from twoarm.gateway.calls import ModelUse, read_calls
from twoarm.gateway.session import Account, Session, Terms
from twoarm.protocol.prompt import fill
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Changes, Tree, changes_between
from twoarm.runners.launch import AgentRun, open_agent_box
from twoarm.scoring.claim import read_claim
from twoarm.scoring.patch_size import changed_lines, is_out_of_scope
from twoarm.trials.attempt import PATCH, Artifacts, Attempt
from twoarm.trials.capture import Captured, capture
from twoarm.trials.faults import raise_if_faulty
from twoarm.trials.records import AgentStopped, Stop

_RECEIPT, _CALLS = "agent.json", "calls.jsonl"


def saved_stop(artifacts: Artifacts) -> AgentStopped | None:
    """The agent's finished work, if twoarm died before the ledger had it."""
    path = artifacts.folder / _RECEIPT
    return AgentStopped.load(path) if path.exists() else None


def saved_model_use(artifacts: Artifacts) -> ModelUse | None:
    calls = read_calls(artifacts.folder / _CALLS)
    return ModelUse.of(calls) if calls else None


def run_agent(attempt: Attempt, terms: Terms | None, account: Account) -> AgentStopped:
    environments, environment, limits = attempt.environments, attempt.case.environment, attempt.limits
    runner, artifacts = attempt.arm.runner, attempt.artifacts
    prompt = fill(attempt.arm.prompt, attempt.case.statement)
    seals = artifacts.save({"prompt.md": prompt.encode()})
    workspace = environments.workspace(environment, attempt.tree.files)
    session = Session(terms, account, artifacts.folder / _CALLS) if terms else None
    with open_agent_box(environments, environment, runner, workspace, prompt, limits.resources) as agent:
        agent.check(environment.dependencies.modules)
        run = agent.run(limits.agent_seconds, session)
        seals |= artifacts.save(
            {"stdout.txt": run.exit.stdout, "stderr.txt": run.exit.stderr, **_traffic(run, session)}
        )
        expected = attempt.reference.keys() - attempt.base.keys()
        captured = capture(agent.box, attempt.repository, attempt.tree.files, workspace, expected, limits.patch)
        dropped = PathSet(runner.builtin.drops if runner.builtin else ())
        changes = {path: blob for path, blob in captured.changes.items() if path not in dropped}
        seals |= artifacts.save({PATCH: attempt.repository.diff(attempt.tree.files, changes)})
        evidence = None
        if session:
            raise_if_faulty(runner, run, session)
            evidence = _evidence(attempt, session, prompt)
            calls = (artifacts.folder / _CALLS).read_bytes() if session.calls else b""
            seals |= artifacts.save({FILE_NAME: evidence.to_json(), _CALLS: calls})
        counted = _counted(attempt, changes)
        stopped = AgentStopped(
            trial=attempt.trial,
            attempt=attempt.number,
            stop=_stop(run, session),
            exit_status=run.exit.status,
            claim=read_claim(run.final_message),
            seconds=round(run.exit.seconds, 3),
            patch_lines=changed_lines(attempt.repository, attempt.tree.files, counted),
            out_of_scope=is_out_of_scope(counted, _counted(attempt, changes_between(attempt.base, attempt.reference))),
            flags=_flags(attempt, run, Captured(changes, captured.is_whole)),
            model_use=session and ModelUse.of(session.calls),
            observed=evidence and evidence.observed,
            artifacts=seals,
        )
        write_durably(artifacts.folder / _RECEIPT, stopped.to_json())
    return stopped


def _traffic(run: AgentRun, session: Session | None) -> dict[str, bytes]:
    if not session:
        return {}
    return {
        "transcript.jsonl": "".join(json.dumps(asdict(item)) + "\n" for item in session.transcript).encode(),
        "final-message.md": run.final_message.encode(errors="replace"),
    }


def _evidence(attempt: Attempt, session: Session, prompt: str) -> Evidence:
    repository, tree = attempt.repository, attempt.tree

    def texts(layer: Tree) -> dict[str, str]:
        found = repository.texts(layer, [path for path, blob in layer.items() if blob.mode is not Mode.SYMLINK])
        return {path: text for path, text in found.items() if "\0" not in text}

    foreign = [file for layer in attempt.all_layers if layer != tree.layer for file in texts(layer).items()]
    other_files = repository.files({path: blob for path, blob in tree.files.items() if path not in tree.layer})
    return gather(
        session, Exposure(texts(tree.layer), foreign, prompt), attempt.rules.layer, bool(tree.layer), other_files
    )


def _counted(attempt: Attempt, changes: Changes) -> Changes:
    return {path: blob for path, blob in attempt.without_layer(changes).items() if attempt.rules.is_counted(path)}


def _stop(run: AgentRun, session: Session | None) -> Stop:
    if session and session.ending == "tokens":
        return "budget"
    if run.exit.limit == "time":
        return "timeout"
    return "finished" if run.exit.ok else "crashed"


def _flags(attempt: Attempt, run: AgentRun, captured: Captured) -> tuple[str, ...]:
    outside_layer = attempt.without_layer(captured.changes)
    flags = {
        f"{run.exit.limit}_limit": run.exit.limit not in (None, "time", "link"),
        "patch_limit": not captured.is_whole,
        "changed_tests": any(path in attempt.rules.tests for path in outside_layer),
        "changed_layer": len(outside_layer) < len(captured.changes),
    }
    return tuple(sorted(flag for flag, applies in flags.items() if applies))
