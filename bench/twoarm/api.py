"""A study's results for notebooks and scripts. This module is public, and docs/api.md describes it."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from twoarm.core.errors import TwoarmError
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import Frozen, open_frozen
from twoarm.report.numbers.summary import summarise
from twoarm.report.numbers.trials import read_evidence, trial_table
from twoarm.study.study import Study
from twoarm.study.tasks import TaskStore
from twoarm.trials.ledger import open_ledger

__all__ = ["TwoarmError", "summary", "tasks", "trials"]

_TASK_COLUMNS = ["id", "commit", "base", "merged_at", "title", "status", "reason", "statement_source", "flags"]


def trials(study: str | os.PathLike[str], name: str) -> pd.DataFrame:
    """A row for each finished trial, with the columns of trials.csv. What is unknown is `pd.NA`."""
    frozen = _open(study, name)
    ledger = open_ledger(frozen)
    return trial_table(frozen.lock, ledger, read_evidence(frozen, ledger), frozen.experiment.pins.project_names)


def summary(study: str | os.PathLike[str], name: str) -> dict[str, Any]:
    """What summary.json holds. It has no comparisons while trials are pending."""
    frozen = _open(study, name)
    frozen.require_rules("analysis")
    return summarise(frozen.lock, frozen.sha256, open_ledger(frozen)).model_dump(mode="json")


def tasks(study: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each candidate, newest first. Its `id` is the `task` of `trials`."""
    opened = Study(Path(study))
    rows = [
        {**dict(task), "project": opened.project(task.project).name, "project_id": task.project}
        for task in TaskStore(opened).all()
    ]
    return pd.DataFrame(rows, columns=[*_TASK_COLUMNS, "project", "project_id"])


def _open(study: str | os.PathLike[str], name: str) -> Frozen:
    return open_frozen(ProtocolFiles(Study(Path(study)), name))
