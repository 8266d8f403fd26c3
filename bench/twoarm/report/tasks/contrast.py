"""What sets the arms apart on one repeat of a task: what only some of them did, and their measures side by side."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from twoarm.agents.gateway.usage import ModelUse
from twoarm.agents.transcripts.exposure import FileSeen, PartSeen
from twoarm.core.pages.diff import FileDiff
from twoarm.core.text import counted, money
from twoarm.protocol.lock import Lock
from twoarm.report.numbers.summary import spend_of
from twoarm.report.pages.wording import duration, words
from twoarm.report.tasks.work import TrialWork

_MOST_NAMED = 4
_CLAIMS = {"fixed": "Fixed", "not_fixed": "Not fixed", "none": "None", None: "Unknown"}
_ENDS = {"timeout": "Ran out of time", "budget": "Ran out of tokens", "crashed": "Crashed"}


class Difference(NamedTuple):
    """Something that is true of one arm and not of all, such as "Changed" with the files."""

    lead: str
    names: Sequence[str]
    more: int  # names that are left out


class Measure(NamedTuple):
    label: str
    values: Sequence[tuple[str, str]]  # for each trial, with a note


class LayerRow(NamedTuple):
    """A file of the arms' layers or one of its sections, and for each trial how much of it reached the model."""

    file: str
    section: str
    seen: Sequence[PartSeen | None]  # None where the arm does not have it


def differences(trials: Sequence[TrialWork], reference: Sequence[FileDiff]) -> list[list[Difference]]:
    """For each trial, what is true of it and not of all. What is unknown of any of them is not compared."""
    facts = [dict(_facts(trial, reference)) for trial in trials]
    leads = [lead for lead in facts[0] if all(lead in each for each in facts)]
    common = {lead: set.intersection(*(set(each[lead]) for each in facts)) for lead in leads}
    own = [{lead: [name for name in each[lead] if name not in common[lead]] for lead in leads} for each in facts]
    return [
        [
            Difference(lead, [*filter(None, names[:_MOST_NAMED])], len(names[_MOST_NAMED:]))
            for lead, names in each.items()
            if names
        ]
        for each in own
    ]


def _facts(trial: TrialWork, reference: Sequence[FileDiff]) -> Iterator[tuple[str, Collection[str]]]:
    """What is known of a trial, from cause to effect: how a sentence begins, and each way in which it ends."""
    agent, attempt = trial.state.agent, trial.attempt
    if not (agent and attempt):
        return
    if trial.evidence:
        yield "The model saw", [_with_size(file) for file in trial.evidence.files if file.bytes_seen]
    if attempt.has_transcript:
        yield "Used a sub-agent", _if(attempt.sub_agents > 0)
    if attempt.changes is not None:
        yield "Changed", [file.path for file in attempt.changes if file.path]
        fixes = {file.path: file.edits for file in reference if file.edits}
        yield "Matches the reference in", [file.path for file in attempt.changes if file.edits == fixes.get(file.path)]
        yield "Changed nothing", _if(not attempt.changes)
    if agent.observed:
        yield "Ran tests after its last edit", _if(agent.observed.tested_after_edit is True)
        yield "Ran no tests after its last edit", _if(agent.observed.tested_after_edit is False)
    for stop, lead in _ENDS.items():
        yield lead, _if(agent.stop == stop)
    if trial.failed_tests is not None and trial.cell.result != "missing":
        yield "Did not pass", trial.failed_tests
    yield "Passed the check", [name for name, passed in trial.cell.checks.items() if passed]
    yield "Failed the check", [name for name, passed in trial.cell.checks.items() if passed is False]
    yield "Its changes to tests were dropped before scoring", _if("changed_tests" in trial.cell.flags)
    yield "Has the flag", [words(flag) for flag in trial.cell.flags if flag != "changed_tests"]


def _with_size(file: FileSeen) -> str:
    """Arms may have other texts under one name, or see other parts of one text."""
    part = f"{file.bytes_seen:,} of " if file.bytes_seen < file.size else ""
    return f"{file.name} ({part}{file.size:,} bytes)"


def _if(applies: bool) -> list[str]:
    return [""] if applies else []


def shared_calls(trials: Sequence[TrialWork]) -> int:
    """With how many tool calls all the trials begin alike."""
    calls = [[(step.text, step.arguments) for step in each.attempt.calls] if each.attempt else [] for each in trials]
    return len(list(takewhile(lambda each: len(set(each)) == 1, zip(*calls, strict=False))))


def measures(trials: Sequence[TrialWork], lock: Lock) -> list[Measure]:
    """The measures that any of the trials has."""
    readers: dict[str, Callable[[TrialWork], tuple[str, str] | None]] = {
        "Claim": lambda trial: (_CLAIMS[agent.claim], "") if (agent := trial.state.agent) else None,
        "Time": _time,
        "Tokens": _tokens,
        "Spend, with failed attempts": lambda trial: _spend(trial, lock),
        "Calls": _calls,
        "Patch": _patch,
        "Flags": lambda trial: (", ".join(map(words, trial.cell.flags)), "") if trial.cell.flags else None,
    }
    values = {label: list(map(reader, trials)) for label, reader in readers.items()}
    return [Measure(label, [each or ("", "") for each in row]) for label, row in values.items() if any(row)]


def _time(trial: TrialWork) -> tuple[str, str] | None:
    agent = trial.state.agent
    return (duration(agent.seconds), _ENDS.get(agent.stop, "")) if agent else None


def _tokens(trial: TrialWork) -> tuple[str, str] | None:
    use = trial.state.agent.model_use if trial.state.agent else None
    if not use:
        return None
    if not (usage := use.usage):
        return "unknown", ""
    note = f"{usage.input:,} new input, {usage.cached:,} cached, {usage.output:,} output"
    if lost := sum(each.usage.total for each in _failed_uses(trial) if each.usage):
        note += f". Failed attempts used {lost:,} more"
    return f"{usage.total:,}", note


def _spend(trial: TrialWork, lock: Lock) -> tuple[str, str] | None:
    if not (lock.prices and trial.state.model_uses):
        return None
    parts = {"failed attempts": _failed_uses(trial), "checks": [c.model_use for c in trial.state.checks if c.model_use]}
    notes = [f"{money(spend_of(lock, uses))} on {what}" for what, uses in parts.items() if uses]
    return money(spend_of(lock, trial.state.model_uses)), f"Of that, {' and '.join(notes)}" if notes else ""


def _failed_uses(trial: TrialWork) -> list[ModelUse]:
    return [fault.model_use for fault in trial.state.faults if fault.model_use]


def _calls(trial: TrialWork) -> tuple[str, str] | None:
    agent = trial.state.agent
    if not (agent and agent.model_use and agent.observed):
        return None
    return counted(agent.observed.tool_calls, "tool call"), counted(agent.model_use.calls, "model call")


def _patch(trial: TrialWork) -> tuple[str, str] | None:
    if not (agent := trial.state.agent):
        return None
    return (
        f"{counted(agent.patch_lines, 'line')} of source",
        "Outside the reference's folders" if agent.out_of_scope else "",
    )


def layer_rows(trials: Sequence[TrialWork]) -> list[LayerRow]:
    """The layers' files, first those that reached a model, each followed by its sections."""
    parts = [{part[:2]: part for part in trial.evidence.parts} if trial.evidence else {} for trial in trials]
    reached = {part.file for each in parts for part in each.values() if part.bytes_seen}
    names = sorted({name: None for each in parts for name in each}, key=lambda name: (name[0] not in reached, name[0]))
    return [LayerRow(file, section, [_seen(each, file, section) for each in parts]) for file, section in names]


def _seen(parts: dict[tuple[str, str], PartSeen], file: str, section: str) -> PartSeen | None:
    # A trial in which none of a file arrived does not list its sections.
    whole = parts.get((file, ""))
    return parts.get((file, section), whole if whole and not whole.bytes_seen else None)
