"""`twoarm export` to other harnesses."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from twoarm.core.errors import BadInput, Refused
from twoarm.core.files import File, write_folder
from twoarm.exchange.harbor import harbor_files
from twoarm.exchange.swebench import as_text, instance_id, swebench_files
from twoarm.mining.screens import refuse_unfair_edits
from twoarm.protocol.experiment import TaskInstance, load_instance
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.schema import Limits
from twoarm.study.context import StudyContext
from twoarm.study.study import BuiltInPatterns
from twoarm.study.tasks import TaskStore
from twoarm.trials.attempt import Attempt
from twoarm.trials.ledger import open_ledger

Format = Literal["swe-bench", "harbor", "predictions"]


def export(context: StudyContext, frozen: Frozen | None, form: Format, folder: Path) -> int:
    """Writes the protocol's tasks, or else all accepted ones. Returns how many tasks or predictions were written."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder. Remove it, or name another with --out.")
    store = TaskStore(context.study)
    if frozen:
        instances: list[TaskInstance] = [frozen.experiment.instances[task] for task in frozen.lock.tasks]
        limits = frozen.lock.limits
    else:
        tasks, limits = store.accepted(), Limits()
        refuse_unfair_edits(context, tasks)
        rules = {project.id: project.path_rules(BuiltInPatterns()) for project in context.study.projects}
        instances = [
            load_instance(store, task, task.validation, rules[task.project]) for task in tasks if task.validation
        ]
    if not instances:
        raise Refused("This study has no accepted task. Run `twoarm mine`.")
    count = len(instances)
    files: Iterable[File]
    if form == "predictions":
        if not frozen:
            raise BadInput("--predictions needs a protocol: `twoarm export NAME --predictions`.")
        files = list(_predictions(context, frozen))
        if not (count := sum(file.content.count(b"\n") for file in files)):
            raise Refused(f"No trial of `{frozen.files.name}` has a patch yet. Run `twoarm run {frozen.files.name}`.")
    elif form == "harbor":
        files = (file for instance in instances for file in harbor_files(context, instance, limits))
    else:
        files = swebench_files(context, instances)
    write_folder(folder, files)
    return count


def _predictions(context: StudyContext, frozen: Frozen) -> Iterator[File]:
    """A file for each arm and repeat. A patch is what twoarm scored, so it applies to the base in any arm."""
    trees, lines = frozen.check_against(context), dict[str, list[str]]()
    for trial, state in open_ledger(frozen).trials.items():
        if not state.agent:
            continue
        attempt = Attempt.of(context, frozen, trees, trial, state.agent.attempt)
        changes = attempt.without_layer(attempt.saved_changes(state.agent.artifacts))
        scored = {path: blob for path, blob in changes.items() if attempt.rules.is_scored(path)}
        name = f"{trial.arm}-repeat{trial.repeat}" if frozen.lock.repeats > 1 else trial.arm
        label = "scripted-" if frozen.lock.arms[trial.arm].scripted else ""
        prediction = {
            "instance_id": instance_id(context.study, attempt.instance.task),
            "model_name_or_path": f"{label}{frozen.files.name}-{name}",
            "model_patch": as_text(context.repository.diff(attempt.base, scored)),
        }
        lines.setdefault(name, []).append(json.dumps(prediction) + "\n")
    return (File(f"{name}.jsonl", "".join(sorted(each)).encode()) for name, each in lines.items())
