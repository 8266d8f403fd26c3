"""SWE-bench result files, one for each arm, in the three forms that its harness and leaderboard write."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from twoarm.core.errors import BadInput
from twoarm.core.text import counted
from twoarm.report.inputs.results import MAX_TRIALS, Result, Results

_Measures = Mapping[str, object]


class _RunReport(BaseModel):
    """The harness's MODEL.RUN_ID.json. An instance with no prediction is in none of these lists."""

    resolved_ids: set[str]
    unresolved_ids: set[str]
    empty_patch_ids: set[str] = set()
    error_ids: set[str] = set()
    infra_failure_ids: set[str] = set()


class _Leaderboard(BaseModel):
    """results/results.json. It does not name the instances that were simply unresolved."""

    resolved: set[str]
    no_generation: set[str] = set()
    no_logs: set[str] = set()


class _Instance(BaseModel):
    """A value of per_instance_details.json."""

    resolved: bool | None
    cost: Annotated[float, Field(ge=0, le=1e15)] | None = None


@dataclass(frozen=True)
class _File:
    named: Mapping[str, _Measures]
    names_all: bool = True


def arm_names(paths: Sequence[Path]) -> list[str]:
    """Each file's own name or, where those are alike, that of the nearest folder that tells them apart."""
    parts = [[path.stem, *reversed(path.absolute().parent.parts)] for path in paths]
    for names in zip(*parts, strict=False):
        if len(set(names)) == len(paths):
            return list(names)
    raise BadInput("The files' names do not tell the arms apart. Give each file once, under a name of its own.")


def read_swebench(contents: Mapping[Path, bytes], arms: Sequence[str], total: int | None) -> Results:
    """The trials in these files, one for each of `arms`. `total` is the benchmark's size, if it was given."""
    files = dict(zip(arms, (_read(path, content) for path, content in contents.items()), strict=True))
    tasks = {task for file in files.values() for task in file.named}
    notes = ["An empty patch counts as unresolved. An instance whose evaluation ended in an error counts as missing."]
    if partial := [path for path, file in zip(contents, files.values(), strict=True) if not file.names_all]:
        if total is None or not len(tasks) <= total <= MAX_TRIALS:
            raise BadInput(
                f"{partial[0]} does not list its unresolved instances, so give the benchmark's size with --tasks: "
                f"500 for Verified, or 300 for Lite. The files name {len(tasks)}, and the limit is {MAX_TRIALS:,}."
            )
        notes.append(f"The files leave {counted(total - len(tasks), 'instance')} unnamed, which no arm resolved.")
        tasks |= {f"unnamed {number + 1}" for number in range(total - len(tasks))}
    elif total is not None and total != len(tasks):
        raise BadInput(f"--tasks is {total}, but the files list all their instances, and name {len(tasks)}.")
    trials = [
        Result(task, arm, file.named.get(task, {"resolved": False}))
        for arm, file in files.items()
        for task in (file.named if file.names_all else tasks)
    ]
    return Results(trials, notes)


def _read(path: Path, content: bytes) -> _File:
    try:
        document = json.loads(content)
        keys = document if isinstance(document, dict) else {}
        if "resolved_ids" in keys:
            report = _RunReport.model_validate(document)
            missing = report.error_ids | (report.infra_failure_ids - report.resolved_ids)
            file = _File(_by_task(path, report.resolved_ids, report.unresolved_ids | report.empty_patch_ids, missing))
        elif "resolved" in keys:
            board = _Leaderboard.model_validate(document)
            file = _File(_by_task(path, board.resolved, board.no_generation, board.no_logs), names_all=False)
        else:
            instances = TypeAdapter(dict[str, _Instance]).validate_python(document)
            file = _File({task: each.model_dump() for task, each in instances.items()})
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(
            f"{path} is not a SWE-bench run report, results.json or per_instance_details.json "
            f"({'.'.join(map(str, first['loc'])) or 'at the top'}: {first['msg']})."
        ) from error
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{path} is not valid JSON ({error}). Give one table, or a SWE-bench file for each arm."
        ) from error
    if file.names_all and not file.named:
        raise BadInput(f"{path} has no results.")
    return file


def _by_task(path: Path, resolved: set[str], unresolved: set[str], missing: set[str]) -> dict[str, _Measures]:
    if both := resolved & (unresolved | missing):
        raise BadInput(f"{path} lists `{min(both)}` as resolved, and also as not.")
    return {
        task: {"resolved": None if task in missing else task in resolved} for task in resolved | unresolved | missing
    }
