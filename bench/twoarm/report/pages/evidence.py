"""What reached the model and what the agent ran. These tables name files and commands, so they are private."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from statistics import median
from typing import Any

import pandas as pd

from twoarm.agents.transcripts.evidence import Evidence
from twoarm.agents.transcripts.exposure import FileSeen, PartSeen
from twoarm.report.pages.parts import Table
from twoarm.report.pages.wording import number, share
from twoarm.trials.events import Trial

LAYER_CSV = "layer.csv"
_COLUMNS = [
    "arm",
    "file",
    "section",
    "bytes",
    "trials",
    "trials_measurable",
    "trials_reached",
    "median_bytes_at_start",
    "median_bytes_seen",
]
_MOST_PARTS = 40
_MOST_ROWS = 15


def exposure_table(evidence: Mapping[Trial, Evidence]) -> Table:
    """How much of each layer file reached the model, by arm."""
    sightings: dict[tuple[str, str], list[FileSeen]] = {}
    for trial, each in evidence.items():
        for file in each.files:
            name = f"{file.name} (not its own)" if file.is_foreign else file.name
            sightings.setdefault((trial.arm, name), []).append(file)
    trials = Counter(trial.arm for trial in evidence)
    rows = [
        [
            arm,
            path,
            share(sum(file.bytes_at_start > 0 for file in files), trials[arm]),
            share(sum(file.bytes_seen > file.bytes_at_start for file in files), trials[arm]),
            number(median(file.bytes_at_start for file in files)),
            number(median(file.bytes_seen for file in files)),
            number(median(file.size for file in files)),
        ]
        for (arm, path), files in sorted(sightings.items(), key=lambda item: -sum(f.size for f in item[1]))
    ]
    return _capped(
        "What reached the model, by layer file (bytes are medians)",
        ["Arm", "File", "At the start", "Later", "Bytes at the start", "In all", "Size"],
        rows,
        2,
    )


def command_tables(evidence: Mapping[Trial, Evidence]) -> Iterator[Table]:
    """The commands that were hindered or flagged, and the calls that were refused."""
    found = Counter(
        (trial.arm, finding.kind, " ".join(finding.command.split())[:120])
        for trial, each in evidence.items()
        for finding in each.findings
    )
    rows = [[*key, str(count)] for key, count in found.most_common()]
    header, handicaps = ["Arm", "Flag", "Command", "Trials"], ("missing_tool", "blocked_network")
    yield _capped("Commands that the sandbox hindered", header, [row for row in rows if row[1] in handicaps], 3)
    yield _capped("Audit flags, which change no verdict", header, [row for row in rows if row[1] not in handicaps], 3)
    refused = Counter((trial.arm, reason) for trial, each in evidence.items() for reason in each.refusals)
    rows = [[*key, str(count)] for key, count in refused.most_common()]
    yield _capped("Calls that the gateway refused", ["Arm", "Why", "Trials"], rows, 2)


def _capped(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> Table:
    if len(rows) > _MOST_ROWS:
        title += f" (the top {_MOST_ROWS} of {len(rows)}; each attempt's evidence.json has them all)"
    return Table(title, header, rows[:_MOST_ROWS], text_columns)


def layer_parts(evidence: Mapping[Trial, Evidence]) -> pd.DataFrame:
    """layer.csv: a row for each arm's layer files, with no section, and one for each of their sections.

    `trials` counts those whose layer had the part. The last three columns are over the trials in which it was
    measurable, and empty if there are none.
    """
    sections: dict[tuple[str, str, int], list[PartSeen]] = {}
    for trial, each in evidence.items():
        for file, (whole, *parts) in _by_file(each):
            version = (trial.arm, file, whole.size)
            sections[version] = parts or sections.get(version, [])
    sightings: dict[tuple[str, str, str], list[PartSeen]] = {}
    for trial, each in evidence.items():
        for file, (whole, *parts) in _by_file(each):
            # A trial in which none of a file arrived does not list its sections. One with the same version may.
            if whole.bytes_seen == 0 and not parts:
                parts = list(map(_unread, sections[trial.arm, file, whole.size]))
            for part in (whole, *parts):
                sightings.setdefault((trial.arm, file, part.section), []).append(part)
    rows = [(*key, median(part.size for part in parts), len(parts), *_reach(parts)) for key, parts in sightings.items()]
    return pd.DataFrame(rows, columns=_COLUMNS).convert_dtypes()


def _by_file(evidence: Evidence) -> Iterator[tuple[str, Iterator[PartSeen]]]:
    """Each file's parts. The whole file comes first, then its sections."""
    return groupby(evidence.parts, key=lambda part: part.file)


def _unread(part: PartSeen) -> PartSeen:
    return part if part.bytes_seen is None else part._replace(bytes_seen=0, bytes_at_start=0)


def _reach(parts: list[PartSeen]) -> tuple[float | None, ...]:
    seen = [part.bytes_seen for part in parts if part.bytes_seen is not None]
    at_start = [part.bytes_at_start for part in parts if part.bytes_at_start is not None]
    return (len(seen), sum(map(bool, seen)), median(at_start), median(seen)) if seen else (0, None, None, None)


def part_tables(parts: pd.DataFrame) -> Iterator[Table]:
    """From `layer_parts`: the sections that reached the model, what never did, and what cannot be measured."""
    if parts.empty:
        return
    unmeasurable, parts = parts[parts["trials_measurable"] == 0], parts[parts["trials_measurable"] > 0]
    is_section, is_read = parts["section"] != "", parts["trials_reached"] > 0
    sections, unread = parts[is_section & is_read], parts[~is_read]
    yield _part_table(
        "What reached the model, by section (bytes are medians)",
        ["Arm", "File", "Section", "Trials", "Bytes at the start", "In all", "Size"],
        [
            [arm, file, section, share(reached, trials), number(at_start), number(seen), number(size)]
            for arm, file, section, size, _, trials, reached, at_start, seen in _largest_first(
                sections, "median_bytes_seen"
            )
        ],
    )
    for title, rows in (("Never reached the model", unread), ("Not measurable: no line to know it by", unmeasurable)):
        yield _part_table(
            title,
            ["Arm", "File", "Section", "Trials that had it", "Size"],
            [
                [arm, file, section or "(all)", str(trials), number(size)]
                for arm, file, section, size, trials, *_ in _largest_first(rows, "bytes")
            ],
        )


def _largest_first(parts: pd.DataFrame, column: str) -> Iterator[tuple[Any, ...]]:
    return iter(parts.sort_values(column, ascending=False, kind="stable").itertuples(index=False, name=None))


def _part_table(title: str, header: list[str], rows: list[list[str]]) -> Table:
    if len(rows) > _MOST_PARTS:
        title += f" (the largest {_MOST_PARTS} of {len(rows)}; {LAYER_CSV} has them all)"
    return Table(title, header, rows[:_MOST_PARTS], 3)
