"""Results as a file gave them, and the full table of trials that they imply."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from twoarm.core.errors import BadInput
from twoarm.core.text import counted
from twoarm.report.numbers.trials import table_of

MAX_TRIALS = 100_000
MAX_ARMS = 20
MAX_REPEATS = 1_000
_MAX_BYTES = 50 * 1024**2


@dataclass(frozen=True)
class Result:
    """One trial, as a file gave it."""

    task: str
    arm: str
    measures: Mapping[str, object]  # by column of trials.csv
    repeat: str = ""  # its label


@dataclass(frozen=True)
class Results:
    trials: Sequence[Result]
    notes: Sequence[str] = field(default_factory=list)  # on how the files were read
    checks: Sequence[str] = ()  # their columns


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from error
    if len(content) > _MAX_BYTES:
        raise BadInput(f"{path} is larger than 50 MB, which is the limit. Leave out the columns that are not needed.")
    return content


def full_table(results: Results) -> tuple[pd.DataFrame, list[str]]:
    """A row for every task, arm and repeat. One that was not given is missing, and the warnings say so."""
    cells: defaultdict[tuple[str, str], list[Result]] = defaultdict(list)
    for each in results.trials:
        cells[each.task, each.arm].append(each)
    tasks, arms = sorted({task for task, _ in cells}), sorted({arm for _, arm in cells})
    if not 2 <= len(arms) <= MAX_ARMS:
        raise BadInput(f"A comparison takes 2 to {MAX_ARMS} arms, and these results have {len(arms)}: {listed(arms)}.")
    fullest = max(cells, key=lambda cell: len(cells[cell]))
    repeats = len(cells[fullest])
    if repeats > MAX_REPEATS or len(tasks) * len(arms) * repeats > MAX_TRIALS:
        raise BadInput(
            f"{len(tasks):,} tasks, {len(arms)} arms and {counted(repeats, 'repeat')} are past the limit, "
            f"which is {MAX_TRIALS:,} trials and {MAX_REPEATS} repeats."
        )
    short = [(task, arm) for task in tasks for arm in arms if len(cells[task, arm]) < repeats]
    warnings = []
    if short:
        (task, arm), short_tasks = short[0], len({task for task, _ in short})
        example = (
            f'"{task}" has {counted(len(cells[task, arm]), "trial")} in "{arm}", '
            f'where "{fullest[0]}" has {repeats} in "{fullest[1]}"'
        )
        if 2 * short_tasks > len(tasks):
            raise BadInput(
                f"Most tasks ({short_tasks} of {len(tasks)}) lack trials: {example}. Every task needs the same number "
                f"in every arm, and the arms are {listed(arms)}. Check how names are spelled, remove the extra trials, "
                "or list the absent ones with `resolved` left empty."
            )
        absent = sum(repeats - len(cells[cell]) for cell in short)
        warnings.append(f"The results lack {counted(absent, 'trial')}, counted here as missing: {example}.")
    rows = (
        {"task": task, "arm": arm, "repeat": repeat, "analysed": True, **measures}
        for task in tasks
        for arm, trials in zip(arms, _aligned([cells[task, arm] for arm in arms], repeats), strict=True)
        for repeat, measures in enumerate(trials)
    )
    return table_of(rows, results.checks), warnings


def _aligned(by_arm: Sequence[Sequence[Result]], repeats: int) -> Iterator[list[Mapping[str, object]]]:
    """Each arm's measures on one task, by repeat, with none for a trial that is absent.

    Trials with the same label get the same place. If the arms do not share their labels, each keeps its order.
    """
    labels = sorted({each.repeat for trials in by_arm for each in trials}, key=lambda label: (len(label), label))
    for trials in by_arm:
        by_label = {each.repeat: each.measures for each in trials}
        placed = [by_label.get(label, {}) for label in labels] if len(labels) <= repeats else list(by_label.values())
        yield [*placed, *({} for _ in range(len(placed), repeats))]


def listed(names: Sequence[str]) -> str:
    """The first of these names, for a message."""
    shown = ", ".join(f"`{name[:80]}`" for name in names[:MAX_ARMS]) or "none"
    return f"{shown}, ..." if len(names) > MAX_ARMS else shown
