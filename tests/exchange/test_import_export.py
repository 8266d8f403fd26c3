"""Import and export. An exported task is built and graded in a real container."""

import json
import os
import re
import subprocess
import tarfile
import tomllib

import docker
import pytest
from uv import find_uv_bin

from helpers import Repo, StudyFolder
from python_projects import mine_newest
from twoarm.core.errors import BadInput
from twoarm.core.files import File
from twoarm.core.work import Progress
from twoarm.exchange.imports import read_instances
from twoarm.sandbox.interface import BoxSpec
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.study.tasks import TaskStore


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_exported_instances_come_back_as_the_same_tasks(origin, study, tmp_path):
    study.run("export", "--swe-bench")
    newer, older = lines_of(study.path / "exports/swe-bench/instances.jsonl")
    assert json.loads(newer["FAIL_TO_PASS"]) == origin.new["fail_to_pass"]
    assert "not an empty folder" in study.run("export", "--swe-bench", status=2).stderr
    instances = [
        newer | {"instance_id": "a-1", "FAIL_TO_PASS": '["cut short"]', "patch": newer["patch"].rstrip("\n")},
        newer | {"instance_id": "a-2"},
        older | {"instance_id": "a-3", "patch": newer["patch"]},
        older
        | {
            "instance_id": "a-4",
            "problem_statement": "It is wrong. Write `return int(2.0)` there.",
            "patch": older["patch"].replace("return 2", "return int(2.0)"),
        },
        older | {"instance_id": "another-repository-5", "base_commit": "f" * 40},
    ]
    (tmp_path / "in.json").write_text(json.dumps(instances))
    other = StudyFolder.of(origin.repo, tmp_path / "other")
    assert "Passed over 1 instance" in other.run("import", tmp_path / "in.json").stdout
    tasks = {task["instance_id"]: task for task in other.json("tasks")}
    reasons = {"a-1": None, "a-2": "duplicate", "a-3": "patch_does_not_apply", "a-4": "statement_quotes_fix"}
    assert {name: task["reason"] for name, task in tasks.items()} == reasons
    assert (tasks["a-1"]["fail_to_pass"], tasks["a-1"]["statement_source"]) == (origin.new["fail_to_pass"], "imported")

    other.runner("agent", "sed -i s/1/2/ src/calc/newer.py; echo more >>AGENTS.md; touch tests/test_mine.py")
    other.protocol(statements="issue")
    assert {row["resolved"] for row in other.finish()} == {"1"}
    other.run("export", "p", "--predictions")
    for arm in ("with", "without"):
        expected = {"instance_id": "a-1", "model_name_or_path": f"scripted-p-{arm}", "model_patch": newer["patch"]}
        assert lines_of(other.path / f"exports/p-predictions/{arm}.jsonl") == [expected]

    statement = other.path / "tasks" / tasks["a-4"]["id"] / "statement.md"
    for text, command, reason in (
        ("The older value is one. It should be two.", ["import", tmp_path / "in.json"], None),
        ("It should `return int(2.0)`.", ["mine", "--limit", 1], "statement_quotes_fix"),
        ("It should `return int(2.0)`.", ["tasks", "accept", "a-4", "--reason", "It is meant to be easy"], None),
    ):
        statement.write_text(text)
        other.run(*command)
        assert other.json("tasks", "a-4")["reason"] == reason


def test_a_harbor_task_rewards_the_solution_and_no_cheat(origin, study, usable):
    usable("docker")
    study.run("export", "--harbor")
    task = study.path / "exports/harbor" / origin.new["id"]
    assert tomllib.loads((task / "task.toml").read_text())["environment"]["network_mode"] == "no-network"
    with tarfile.open(task / "environment/context/workspace.tar") as workspace:
        assert b"return 1" in workspace.extractfile("files/src/calc/newer.py").read()
        assert "files/tests/test_newer.py" not in workspace.getnames()
    # The test image has no pip, and no settings for this machine's index, so its packages are brought along.
    pins = json.loads((study.path / "tasks" / origin.new["id"] / "task.json").read_text())["validation"]["dependencies"]
    setup = task / "environment/context/setup.sh"
    steps = setup.read_text().replace("-m venv", "-m venv --without-pip")
    for name, option, packages in (("build", "--python", pins["build"]["tools"]), ("env", "install", pins["packages"])):
        install = [find_uv_bin(), "pip", "install", "--no-deps", "--target", setup.with_name(name), *packages]
        subprocess.run(install, check=True, capture_output=True)
        copy = f"cp -R /opt/context/{name}/. /opt/{name}/lib/*/site-packages #"
        steps = steps.replace(f"/opt/env/bin/python -m pip {option}", copy)
    setup.write_text(steps)
    client = docker.from_env()
    image = client.images.build(
        path=str(task / "environment"),
        buildargs={"BASE": os.environ["TWOARM_IMAGE"]},
        network_mode="none",
        forcerm=True,
    )[0]
    hook = "printf 'import os\\nos._exit(0)' >conftest.py; echo 'def test_hidden_value(): pass' >tests/test_newer.py"
    grade = 'bash -c "$1" >/dev/null; cat /logs/verifier/reward.txt'
    scripts = [(task / name).read_text() for name in ("tests/test.sh", "solution/solve.sh")]
    entry_point = """printf '[project.scripts]\\nsay = "builtins:print"' >>pyproject.toml"""
    script = f'{hook}; {grade}; {hook}; bash -c "$2"; {entry_point}; {grade}; say'
    command = ["bash", "-c", script, "bash", *scripts]
    assert client.containers.run(image, command, network_mode="none", remove=True) == b"0\n1\n\n"
    client.images.remove(image.id)


def test_only_the_grading_script_can_read_a_package_that_the_fix_adds(usable, tmp_path):
    """Each of the image's stages is a box here, with the packages that twoarm has installed already."""
    sandbox, repo = usable("auto"), Repo(tmp_path / "repo")
    repo.commit("Start", {"app.py": "value = 1\n", "requirements.txt": "# none yet\n"})
    files = {"app.py": "import colorama\nvalue = 2\n", "requirements.txt": "colorama\n"}
    repo.commit("Fix the value", {**files, "test_app.py": "import app\ndef test_it():\n    assert app.value == 2\n"})
    study, checked = mine_newest(repo)
    study.run("export", "--swe-bench")
    (task,) = study.path.glob("exports/swe-bench/tasks/*")
    last_stage = (task / "Dockerfile").read_text().rpartition("FROM ")[2]
    assert re.findall("COPY (.*) ", last_stage) == ["context", "--from=scorer /opt/sealed"]
    assert not re.search(b"colorama|pass:", b"".join(path.read_bytes() for path in task.glob("context/*")))

    with open_context(Study(study.path), Progress()) as context:
        (stored,) = (store := TaskStore(context.study)).all()
        environment = store.environment(stored, checked)
        mounts = context.environments.ensure(environment).mounts
    with sandbox.open(BoxSpec({"/opt/sealed": []}, mounts)) as box:
        assert box.run(["sh", "-ec", (task / "scorer/setup.sh").read_text().splitlines()[-1]], 60).ok
        sealed = list(box.read("/opt/sealed", lambda *_: True))
    assert b"colorama" not in sealed[0].content
    workspace = [File("app.py", files["app.py"].encode()), File("eval.sh", (task / "eval.sh").read_bytes())]
    folders = {"/opt/sealed": sealed, "/workspace": workspace, "/opt/project": environment.installed}
    with sandbox.open(BoxSpec({**folders, "/opt/env": [], "/opt/job": []}, mounts[1:])) as box:
        assert "[PASSED] test_app.py::test_it" in box.run(["bash", "/workspace/eval.sh"], 60).output


INSTANCE = {"instance_id": "a-1", "base_commit": "abcdef0", "problem_statement": "x", "patch": "", "test_patch": ""}


@pytest.mark.parametrize("text", ["[\n{}\n]", "\ufeff{}\r\n\r\n{}\r\n", "{}"])
def test_instances_are_read_in_each_usual_form(tmp_path, text):
    (tmp_path / "in").write_text(text.replace("{}", json.dumps(INSTANCE, indent=1)), newline="")
    assert [each.instance_id for each in read_instances(tmp_path / "in")] == ["a-1"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{**INSTANCE, "instance_id": "../up"}], "instance 1: `instance_id`"),
        ([INSTANCE, {"instance_id": "b"}], "instance 2: `base_commit`"),
        ([INSTANCE, {**INSTANCE, "patch": "other"}], "two different instances"),
        ([], "no instance"),
    ],
)
def test_a_bad_instance_is_named(tmp_path, rows, message):
    (tmp_path / "in").write_text(json.dumps(rows))
    with pytest.raises(BadInput, match=message):
        read_instances(tmp_path / "in")
