"""SWE-bench's instances, as one file and as the folders from which its images are built."""

import json
import re
from collections.abc import Iterable, Iterator

import yaml

from twoarm.core.files import File
from twoarm.exchange.portable import image_files, portable
from twoarm.protocol.experiment import TaskInstance
from twoarm.study.context import StudyContext
from twoarm.study.study import Study
from twoarm.study.tasks import Task

INSTANCES = "instances.jsonl"
_AS_FILES = {
    "patch": "gold.patch",
    "test_patch": "test.patch",
    "eval_script": "eval.sh",
    "problem_statement": "problem_statement.md",
}
_TESTS = ("FAIL_TO_PASS", "PASS_TO_PASS")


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
            for key, ids in zip(_TESTS, (checked.fail_to_pass, checked.pass_to_pass), strict=True)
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
