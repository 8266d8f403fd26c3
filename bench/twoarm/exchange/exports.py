"""`twoarm export`: tasks as Harbor's folders or SWE-bench's instances, and a run's patches as predictions."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import yaml

from twoarm.core.errors import BadInput, Refused
from twoarm.core.files import File, Mode, write_folder
from twoarm.exchange.portable import image_files, portable
from twoarm.mining.screens import refuse_unfair_edits
from twoarm.protocol.experiment import TaskInstance, load_instance
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.prompt import BuiltInPrompt, fill
from twoarm.protocol.schema import Limits
from twoarm.sandbox.interface import WORKSPACE
from twoarm.study.context import StudyContext
from twoarm.study.study import BuiltInPatterns, Study
from twoarm.study.tasks import Task, TaskStore
from twoarm.trials.attempt import Attempt
from twoarm.trials.ledger import open_ledger

_SET_UP_SECONDS = 300
INSTANCES = "instances.jsonl"
_AS_FILES = {
    "patch": "gold.patch",
    "test_patch": "test.patch",
    "eval_script": "eval.sh",
    "problem_statement": "problem_statement.md",
}
_TESTS = ("FAIL_TO_PASS", "PASS_TO_PASS")
Format = Literal["swe-bench", "harbor", "predictions"]


def harbor_files(context: StudyContext, instance: TaskInstance, limits: Limits) -> Iterator[File]:
    """The files of one task's folder."""
    task, ready = instance.task, portable(context, instance)
    tables: dict[str, dict[str, object]] = {
        "task": {"name": f"twoarm/{task.id}"},
        "metadata": {"base": task.base, "statement_source": task.statement_source, "flags": task.flags},
        "agent": {"timeout_sec": limits.agent_seconds},
        "verifier": {"timeout_sec": ready.seconds + _SET_UP_SECONDS},
        # Harbor's default is an open network, on which an agent can fetch the fix.
        "environment": {
            "network_mode": "no-network",
            "workdir": WORKSPACE,
            "memory_mb": limits.memory // 1024**2,
            "build_timeout_sec": 1800,
        },
    }
    lines = ['schema_version = "1.3"']
    for name, table in tables.items():
        lines += ["", f"[{name}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    reward = "/logs/verifier/reward.txt"
    # To Harbor, no reward is an error and not a loss.
    rewarding = f"case $? in 0) echo 1 >{reward} ;; 3) rm {reward} ;; esac"
    test = f"#!/bin/bash\nmkdir -p /logs/verifier; echo 0 >{reward}\n{ready.grading}\n{rewarding}\nexit 0\n"
    solve = f"#!/bin/bash\ncd {WORKSPACE}\nbase64 -d <<'END_OF_FIX' | git apply --whitespace=nowarn\n"
    contents = [
        File("task.toml", "\n".join([*lines, ""]).encode()),
        File("instruction.md", f"{fill(BuiltInPrompt().task, instance.statement)}\n".encode()),
        File("tests/test.sh", test.encode(), Mode.EXECUTABLE),
        File("solution/solve.sh", solve.encode() + base64.encodebytes(ready.fix) + b"END_OF_FIX\n", Mode.EXECUTABLE),
        *(File(f"environment/{file.path}", file.content) for file in image_files(context, instance.environment)),
    ]
    return (File(f"{task.id}/{file.path}", file.content, file.mode) for file in contents)


def _repository_name(study: Study, task: Task) -> str:
    name = study.project(task.project).repository.resolve().name.removesuffix(".git")
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") or "project"


def instance_id(study: Study, task: Task) -> str:
    return task.instance_id or f"twoarm__{_repository_name(study, task)}-{task.id}"


def swebench_files(context: StudyContext, instances: Iterable[TaskInstance]) -> Iterator[File]:
    """A folder for each task, and the file of instances."""
    datasets, lines = set(), []
    for instance in instances:
        task, checked, ready = instance.task, instance.validation, portable(context, instance)
        name, dataset = instance_id(context.study, task), f"twoarm/{_repository_name(context.study, task)}"
        datasets.add(dataset)
        script = [
            "#!/bin/bash",
            "set -uxo pipefail",
            ": '>>>>> Start Test Output'",
            ready.grading,
            ": '>>>>> End Test Output'",
        ]
        # As the grading script prints them, one to a line.
        tests = {
            key: [" ".join(test.split()) for test in ids]
            for key, ids in zip(_TESTS, (checked.fail_to_pass, ready.pass_to_pass), strict=True)
        }
        texts = {
            "patch": ready.fix,
            "test_patch": ready.tests,
            "eval_script": "\n".join([*script, ""]).encode(),
            "problem_statement": f"{instance.statement}\n".encode(),
        }
        facts = {
            "instance_id": name,
            "repo": dataset,
            "base_commit": task.base,
            "environment_setup_commit": task.base,
            "created_at": task.merged_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "version": "1",
            "image": f"twoarm/{name.lower().replace('__', '-')}:latest",
            "log_parser": "parse_log_jest_json",  # it reads "[PASSED] ID", and keeps the spaces in an id
            "eval_type": "pass_and_fail",
        }
        row = {**facts, **{key: as_text(text) for key, text in texts.items()}, "hints_text": ""}
        lines.append(json.dumps(row | {key: json.dumps(ids) for key, ids in tests.items()}) + "\n")
        contents = [
            File("task.yaml", yaml.safe_dump({**facts, "split": "test", "datasets": [dataset]}).encode()),
            File("tests.json", json.dumps(tests, indent=2).encode()),
            *(File(_AS_FILES[key], text) for key, text in texts.items()),
            *image_files(context, instance.environment),
        ]
        yield from (File(f"tasks/{name}/{file.path}", file.content) for file in contents)
    yield File("sweb.yaml", yaml.safe_dump({"datasets": sorted(datasets), "splits": ["test"]}).encode())
    yield File(INSTANCES, "".join(lines).encode())


def as_text(patch: bytes) -> str:
    """Bytes that are not UTF-8 survive the way back to twoarm."""
    return patch.decode(errors="surrogateescape")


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
