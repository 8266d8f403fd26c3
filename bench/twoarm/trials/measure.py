"""Measures an agent's saved work: its claim, its patch, and what its model calls show."""

from twoarm.agents.gateway.dialect import Item
from twoarm.agents.gateway.usage import Call, ModelUse, parse_calls
from twoarm.agents.transcripts.evidence import FILE_NAME, Evidence, gather
from twoarm.agents.transcripts.exposure import Exposure
from twoarm.layer.paths import layer_texts
from twoarm.repository.trees import Changes, changes_between
from twoarm.scoring.claim import Claim, read_claim
from twoarm.scoring.paths import changed_lines, is_out_of_scope
from twoarm.trials.agent import ENDING, Ending
from twoarm.trials.artifacts import CALLS, FINAL_MESSAGE
from twoarm.trials.attempt import Attempt
from twoarm.trials.events import AgentStopped


def measure(attempt: Attempt, ending: Ending) -> AgentStopped:
    artifacts, seals = attempt.artifacts, dict(ending.artifacts)
    changes = attempt.saved_changes(seals)
    counted = _counted(attempt, changes)
    claim = _claim(attempt, ending)
    use = evidence = None
    if CALLS in seals:
        calls = parse_calls(artifacts.read(CALLS, seals), artifacts.folder / CALLS)
        transcript = attempt.saved_transcript(seals)
        use, evidence = ModelUse.of(calls), _evidence(attempt, transcript, calls)
        seals |= artifacts.save({FILE_NAME: evidence.to_json()})
    return AgentStopped(
        trial=attempt.trial,
        attempt=attempt.number,
        stop=ending.stop,
        exit_status=ending.exit_status,
        claim=claim,
        seconds=ending.seconds,
        excused=ending.excused,
        footprint=ending.footprint,
        runs=ending.runs,
        patch_lines=changed_lines(attempt.repository, attempt.tree.files, counted),
        out_of_scope=is_out_of_scope(counted, _counted(attempt, changes_between(attempt.base, attempt.reference))),
        flags=_flags(attempt, ending, changes, claim),
        model_use=use,
        observed=evidence.observed if evidence else None,
        artifacts=seals | artifacts.seals_of([ENDING, "stdout.txt", "stderr.txt"]),
    )


def _claim(attempt: Attempt, ending: Ending) -> Claim | None:
    """The claim, or None if it is unknown. An agent that did not finish, and left no message, made no claim."""
    if FINAL_MESSAGE in ending.artifacts:
        return read_claim(attempt.artifacts.read(FINAL_MESSAGE, ending.artifacts).decode())
    return None if ending.stop == "finished" else "none"


def _evidence(attempt: Attempt, transcript: list[Item], calls: list[Call]) -> Evidence:
    repository, tree = attempt.repository, attempt.tree
    own = layer_texts(repository, tree.layer)
    foreign = [
        file
        for layer in (tree.base_layer, *attempt.other_layers)
        if layer != tree.layer
        for file in layer_texts(repository, layer).items()
    ]
    other_files = repository.files({path: blob for path, blob in tree.files.items() if path not in tree.layer})
    exposure = Exposure(
        own, foreign, "\n".join([attempt.instance.statement, *(step.prompt for step in attempt.arm.steps)])
    )
    return gather(transcript, calls, exposure, attempt.rules.layer, bool(tree.layer), other_files)


def _counted(attempt: Attempt, changes: Changes) -> Changes:
    return {path: blob for path, blob in attempt.without_layer(changes).items() if attempt.rules.is_counted(path)}


def _flags(attempt: Attempt, ending: Ending, changes: Changes, claim: Claim | None) -> tuple[str, ...]:
    outside_layer = attempt.without_layer(changes)
    flags = {
        f"{ending.limit}_limit": ending.limit not in (None, "time", "link"),
        "patch_limit": not ending.is_patch_whole,
        **dict.fromkeys(ending.flags, True),
        "claim_unknown": claim is None,
        "stop_check_fired": not all(ending.checks),
        "stop_check_failed": ending.checks[-1:] == (False,),
        "changed_tests": any(path in attempt.rules.tests for path in outside_layer),
        "changed_layer": len(outside_layer) < len(changes),
    }
    return tuple(sorted(flag for flag, applies in flags.items() if applies))
