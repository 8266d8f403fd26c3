"""evidence.json: all that one attempt's model calls show."""

from collections.abc import Iterable, Iterator, Sequence
from operator import not_
from typing import Literal

from pydantic import Field

from twoarm.agents.gateway.dialect import Item
from twoarm.agents.gateway.usage import Call
from twoarm.agents.transcripts.commands import CommandFinding, actions_in, findings_in, ran_tests_after_last_edit
from twoarm.agents.transcripts.exposure import Arrival, Exposure, FileSeen, Marks, PartSeen
from twoarm.core.files import File
from twoarm.core.storage import Record
from twoarm.repository.patterns import PathSet

FILE_NAME = "evidence.json"


class Observed(Record):
    """The part of the evidence that holds no private text, and so goes into the ledger."""

    layer_bytes_seen: int | None  # None if the layer has no text that could be recognised
    layer_bytes_at_start: int | None
    tool_calls: int
    tested_after_edit: bool | None
    flags: tuple[str, ...]


class Evidence(Record):
    """What reached the model of the layer, what the agent ran, and what the gateway refused."""

    format: Literal[1] = 1
    observed: Observed
    files: tuple[FileSeen, ...]
    parts: tuple[PartSeen, ...]
    arrivals: tuple[Arrival, ...] = Field((), exclude_if=not_)  # the first release recorded none
    findings: tuple[CommandFinding, ...]
    refusals: tuple[str, ...]


def gather(
    transcript: Sequence[Item],
    calls: Sequence[Call],
    exposure: Exposure,
    patterns: PathSet,
    has_layer: bool,
    other_files: Iterable[File],
) -> Evidence:
    """The evidence in an attempt's transcript and calls.

    `other_files` is the workspace less its layer. It is read only if some layer text came in a tool's result.
    """

    def elsewhere(lines: set[str]) -> set[str]:
        marks, texts = Marks(lines), (file.content.decode(errors="surrogateescape") for file in other_files)
        return {line for text in texts for line in marks.starts_in(text)} if lines else set()

    files, parts, arrivals = exposure.measure(transcript, elsewhere)
    actions = actions_in(transcript)
    findings = findings_in(actions, patterns, has_layer)
    refusals = tuple(dict.fromkeys(call.detail for call in calls if call.outcome == "refused"))
    is_measurable = exposure.has_text or not has_layer or bool(files)
    flags = {*_exposure_flags(exposure, files), *(finding.kind for finding in findings)}
    if any(reason.endswith("is not registered") for reason in refusals):
        flags.add("model_refused")
    observed = Observed(
        layer_bytes_seen=sum(file.bytes_seen for file in files) if is_measurable else None,
        layer_bytes_at_start=sum(file.bytes_at_start for file in files) if is_measurable else None,
        tool_calls=sum(item.role == "tool_call" for item in transcript),
        tested_after_edit=ran_tests_after_last_edit(actions),
        flags=tuple(sorted(flags if is_measurable else {*flags, "layer_not_measurable"})),
    )
    return Evidence(
        observed=observed,
        files=tuple(files),
        parts=tuple(parts),
        arrivals=tuple(arrivals),
        findings=tuple(findings),
        refusals=refusals,
    )


def _exposure_flags(exposure: Exposure, files: list[FileSeen]) -> Iterator[str]:
    own = [file.bytes_seen for file in files if not file.is_foreign]
    if exposure.has_text and not any(own):
        yield "layer_not_seen"
    elif not all(own):
        yield "instructions_not_seen"
    if any(file.is_truncated for file in files):
        yield "layer_truncated"
    if any(file.is_foreign for file in files):
        yield "foreign_layer_seen"
