"""The page's task-by-arm grid, and the private text that it shows for each trial."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

import pandas as pd

from twoarm.core.errors import Refused
from twoarm.core.text import counted, printable
from twoarm.protocol.frozen import Frozen
from twoarm.report.numbers.arms import Analysis
from twoarm.trials.artifacts import FINAL_MESSAGE, PATCH, Artifacts
from twoarm.trials.events import Trial
from twoarm.trials.ledger import Ledger, TrialState

_COLUMNS = [
    "resolved",
    "claim",
    "stop",
    "reason",
    "patch_lines",
    "agent_seconds",
    "tokens",
    "cost",
    "flags",
    "analysed",
]
MOST_BYTES = 6_000_000
_MOST_TRIALS = 1_000
_LONGEST_TEXT, _LONGEST_FAILURE, _MOST_FAILURES = 20_000, 1_000, 20
_DAMAGED = "[This file is missing, or is not the one that the ledger recorded.]"
_UNREADABLE = "[The agent's output could not be read. It is in stdout.txt.]"


@dataclass(frozen=True)
class TaskText:
    statement: str
    reference: str


@dataclass(frozen=True)
class TrialText:
    folder: str
    patch: str
    message: str
    failed: list[tuple[str, str]] | None  # each test and why; None if no test run was recorded


@dataclass(frozen=True)
class Details:
    """Private text, for as many trials as fit."""

    note: str
    titles: Mapping[str, str] = field(default_factory=dict)
    tasks: Mapping[str, TaskText] = field(default_factory=dict)
    trials: Mapping[Trial, TrialText] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)  # files that are not what the ledger recorded


def grid_json(analysis: Analysis, trials: pd.DataFrame, details: Details) -> str:
    """The grid's data. It is safe inside a script element: it has no `<`, and nothing but ASCII."""
    arms = {name: index for index, name in enumerate(analysis.arms)}
    cells = trials[["task", "arm", "repeat", *_COLUMNS]]
    tasks: dict[str, dict[str, object]] = {}
    rows: dict[str, list[list[object]]] = {}
    for task, arm, repeat, *measures in cells.astype(object).where(cells.notna(), None).itertuples(index=False):
        text = details.trials.get(Trial(task=task, arm=arm, repeat=repeat)) if task in details.tasks else None
        rows.setdefault(task, []).append([arms[arm], repeat, text and asdict(text), *measures])
    for task, of_task in rows.items():
        texts = asdict(details.tasks[task]) if task in details.tasks else {}
        tasks[task] = {"id": printable(task), "title": details.titles.get(task, ""), "trials": of_task, **texts}
    document = {
        "arms": [printable(arm) for arm in arms],
        "repeats": analysis.repeats,
        "columns": ["arm", "repeat", "text", *_COLUMNS],
        "tasks": list(tasks.values()),
    }
    return json.dumps(document, separators=(",", ":")).replace("<", "\\u003c")


def read_details(frozen: Frozen, ledger: Ledger, trials: pd.DataFrame) -> Details:
    """Reads statements, patches and messages from the study, until the page is as large as it should be."""
    instances = frozen.experiment.instances
    titles = {task: printable(instances[task].task.title[:120]) for task in frozen.lock.tasks}
    task_texts: dict[str, TaskText] = {}
    trial_texts: dict[Trial, TrialText] = {}
    damaged: list[str] = []
    size = 0
    for trial in _most_telling_first(trials)[:_MOST_TRIALS]:
        if size > MOST_BYTES:
            break
        if trial.task not in task_texts:
            instance = instances[trial.task]
            task_texts[trial.task] = TaskText(_start(instance.statement), _start(_text(instance.reference_patch)))
            size += len(json.dumps(asdict(task_texts[trial.task])))
        trial_texts[trial] = _trial_text(frozen, trial, ledger.trials[trial], damaged)
        size += len(json.dumps(asdict(trial_texts[trial])))
    note = "It holds statements, code and agents' messages. A public export has none of them."
    if len(trial_texts) < len(trials):
        note += (
            f" To stay quick, it has them for {len(trial_texts):,} of {counted(len(trials), 'trial')}, first "
            f'those of tasks with mixed results or a false "fixed". The rest are in results/{frozen.files.name}/.'
        )
    return Details(note, titles, task_texts, trial_texts, damaged)


def _most_telling_first(trials: pd.DataFrame) -> list[Trial]:
    """The trials of tasks with mixed results or a false claim, then the rest. A task's trials stay together."""
    is_false = (trials["resolved"] == 0) & (trials["claim"] == "fixed")
    ranked = trials.assign(
        is_alike=trials.groupby("task")["resolved"].transform("nunique", dropna=False) == 1,
        is_candid=~is_false.fillna(False).groupby(trials["task"]).transform("any"),
    ).sort_values(["is_alike", "is_candid", "task", "repeat", "arm"])
    keys = ranked[["task", "arm", "repeat"]].itertuples(index=False)
    return [Trial(task=task, arm=arm, repeat=repeat) for task, arm, repeat in keys]


def _trial_text(frozen: Frozen, trial: Trial, state: TrialState, damaged: list[str]) -> TrialText:
    artifacts = Artifacts.of(frozen, trial, state.agent.attempt if state.agent else state.attempts - 1)
    folder = artifacts.folder.relative_to(frozen.files.study.root).as_posix()

    def read(name: str, seals: Mapping[str, str]) -> str:
        try:
            return _text(artifacts.read(name, seals))
        except Refused:
            damaged.append(f"{folder}/{name}")
            return _DAMAGED

    if not (state.agent and state.score):
        return TrialText(folder, "", "", None)
    failed = None
    # Scoring again numbers its files, and the seals name those of the verdict that stands.
    for name in (name for name in state.score.artifacts if name.startswith("not-passed")):
        listing = read(name, state.score.artifacts)
        failures = list(json.loads(listing).items()) if listing != _DAMAGED else [(name, _DAMAGED)]
        failed = [(printable(test[:300]), _start(why, _LONGEST_FAILURE)) for test, why in failures[:_MOST_FAILURES]]
        if len(failures) > _MOST_FAILURES:
            failed.append((f"And {len(failures) - _MOST_FAILURES:,} more", f"See {folder}/{name}."))
    message = read(FINAL_MESSAGE, state.agent.artifacts) if FINAL_MESSAGE in state.agent.artifacts else _UNREADABLE
    if len(message) > _LONGEST_TEXT:  # the claim is at the end
        message = f"[{len(message) - _LONGEST_TEXT:,} earlier characters are left out.]\n{message[-_LONGEST_TEXT:]}"
    return TrialText(folder, _start(read(PATCH, state.agent.artifacts)), _shown(message), failed)


def _text(content: bytes) -> str:
    return content.decode(errors="replace")


def _start(text: str, longest: int = _LONGEST_TEXT) -> str:
    if len(text) <= longest:
        return _shown(text)
    return f"{_shown(text[:longest])}\n[{len(text) - longest:,} more characters are left out.]"


def _shown(text: str) -> str:
    return printable(text.replace("\r\n", "\n"))
