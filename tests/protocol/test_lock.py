"""The lock: what it covers, what it leaves out, and drift."""

import copy
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import twoarm
from helpers import edit, write
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.protocol.lock import Lock
from twoarm.protocol.schema import Limits, Protocol
from twoarm.study.study import Study


@pytest.fixture(scope="module")
def frozen(mined, tmp_path_factory):
    study = mined("auto").study.copy(tmp_path_factory.mktemp("frozen") / "study")
    study.runner("agent", "echo SECRET-OF-THE-RUNNER")
    write(study.path, {"my layer/AGENTS.md": "SECRET-OF-THE-LAYER"})
    arms = {"with": {"layer": {"dir": "my layer"}}, "without": {"layer": "remove"}}
    study.protocol(arms=arms, prompt="SECRET-OF-THE-PROMPT", limits={"memory": "2GB"})
    study.hash = study.json("freeze", "p")["sha256"]
    return study


def test_the_hash_is_that_of_the_lock_file(frozen):
    assert hashlib.sha256((frozen.path / "protocols/p.lock.json").read_bytes()).hexdigest() == frozen.hash
    assert frozen.json("freeze", "p")["sha256"] == frozen.hash


def test_the_hash_depends_on_no_path_clock_or_spelling(frozen, tmp_path):
    study = frozen.copy(tmp_path / "elsewhere")
    for name in ("p.lock.json", "p.private.json"):
        (study.path / "protocols" / name).unlink()
    edit(study.path / "protocols/p.yaml", "memory: 2GB", "memory: 2048MB  # the same\nrepeats: 1")
    statement = next(study.path.glob("tasks/*/statement.md"))
    statement.write_bytes(statement.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert study.json("freeze", "p")["sha256"] == frozen.hash


def test_the_lock_and_ledger_hold_no_private_text(frozen, origin, tmp_path):
    study = frozen.copy(tmp_path / "study")
    study.run("run", "p")
    public = (study.path / "protocols/p.lock.json").read_text() + (study.path / "results/p/ledger.jsonl").read_text()
    salt = (study.path / "study.salt").read_text().strip()
    private = ["SECRET", "Fix the value", "test_hidden", "calc", "my layer", "/tmp", salt]
    private += [origin.new["commit"][:10], origin.new["base"][:10], hashlib.sha256(b"").hexdigest()]
    assert [text for text in private if text in public] == []


DRIFTS = {
    "hypothesis was": lambda root, task: edit(root / "protocols/p.yaml", "It helps", "It hurts"),
    "limits memory was 2147483648 and is now 1073741824": lambda root, task: edit(
        root / "protocols/p.yaml", "2GB", "1GB"
    ),
    "seed was 0 and is now 1": lambda root, task: edit(root / "protocols/p.yaml", "limits:", "seed: 1\nlimits:"),
    "plan effect was 0.1 and is now 0.2": lambda root, task: edit(
        root / "protocols/p.yaml", "limits:", "plan: {effect: 0.2}\nlimits:"
    ),
    "sequential was added": lambda root, task: edit(root / "protocols/p.yaml", "limits:", "sequential: true\nlimits:"),
    "population was similar_tasks and is now these_tasks": lambda root, task: edit(
        root / "protocols/p.yaml", "limits:", "population: these_tasks\nlimits:"
    ),
    "no_worse time was not set and is now 0.2": lambda root, task: edit(
        root / "protocols/p.yaml", "limits:", "no_worse: {time: 0.2}\nlimits:"
    ),
    "arm with: prompt changed": lambda root, task: edit(root / "protocols/p.yaml", "OF-THE-PROMPT", "X"),
    "`merged_after`": lambda root, task: edit(
        root / "protocols/p.yaml", "limits:", "merged_after: 2020-01-01\nlimits:"
    ),
    "the runner's command or files": lambda root, task: write(root, {"runners/agent/extra": ""}),
    "arm with: the layer's revision or folder": lambda root, task: write(root, {"my layer/AGENTS.md": "Other"}),
    "`layer` or `tests` in study.yaml": lambda root, task: edit(
        root / "study.yaml", "sandbox:", "layer: {add: [x]}\nsandbox:"
    ),
    "statement.md changed": lambda root, task: write(task, {"statement.md": "Return 2"}),
    "hidden_tests changed": lambda root, task: edit(task / "task.json", "test_hidden_type", "test_other"),
    "reference.patch has changed": lambda root, task: edit(task / "reference.patch", "return 2", "return 3"),
    ".tar has changed": lambda root, task: next(task.glob("environment/*")).write_bytes(b""),
    "environment was": lambda root, task: edit(task / "task.json", "pytest==", "pytest==0."),
    "was removed": lambda root, task: shutil.rmtree(task),
    "p.lock.json has changed": lambda root, task: edit(root / "protocols/p.lock.json", '"alpha": 0.05', '"alpha": 0.1'),
}


@pytest.mark.parametrize("message", DRIFTS)
def test_drift_is_refused_and_named(frozen, origin, tmp_path, message):
    study = frozen.copy(tmp_path / "study")
    DRIFTS[message](study.path, study.path / "tasks" / origin.new["id"])
    assert message in study.run("run", "p", status=1).stderr
    assert not study.events()


def test_freezing_and_reporting_refuse_drift_too_and_the_lock_stays(frozen, tmp_path):
    study = frozen.copy(tmp_path / "study")
    DRIFTS["hypothesis was"](study.path, None)
    for command in ("freeze", "report"):
        assert "hypothesis was" in study.run(command, "p", status=1).stderr
    assert study.lock() == frozen.lock()


def test_another_sandbox_is_drift_and_a_new_protocol_validates_again(mined, usable, tmp_path):
    usable("docker")
    study = mined("bubblewrap").study.copy(tmp_path / "study")
    study.runner("agent", "sed -i s/1/2/ src/calc/newer.py")
    for name in ("p", "q"):
        study.protocol(name)
    study.run("freeze", "p")
    study.configure(sandbox="docker")
    assert "frozen with the sandbox bubblewrap" in study.run("run", "p", status=1).stderr
    assert {row["resolved"] for row in study.finish("q")} == {"1"}
    assert study.lock("q")["platform"]["sandbox"] == "docker"
    study.configure(sandbox="auto")
    assert {row["resolved"] for row in study.finish("p")} == {"1"}


def test_a_tag_that_now_names_another_image_is_drift(mined, usable, tmp_path):
    sandbox = usable("docker")
    study = mined("docker").study.copy(tmp_path / "study")
    study.runner("agent", "true")
    study.protocol()
    study.run("freeze", "p")
    container = sandbox.store.client.containers.create(sandbox._image.id, ["true"])
    other = container.commit()
    container.remove()
    study.configure(image=other.id)
    assert "platform image changed" in study.run("run", "p", status=1).stderr
    other.remove(force=True)


def test_a_revision_that_moves_after_the_freeze_changes_nothing(study, origin, tmp_path):
    shutil.copytree(origin.repo.path, tmp_path / "repo")
    repo = copy.copy(origin.repo)
    repo.path = tmp_path / "repo"
    study.configure(repository=str(repo.path))
    study.runner("agent", "cat AGENTS.md")
    study.protocol(arms={"with": {"layer": {"from": "main"}}, "without": {"layer": "remove"}}, tasks=[origin.old["id"]])
    study.run("freeze", "p")
    repo.commit("Rewrite", {"AGENTS.md": "Later"})
    study.run("run", "p")
    assert study.artifact("with", "stdout.txt") == "MARKER-OF-THE-LAYER\n"


@pytest.fixture(scope="module")
def relock(frozen):
    """Gives the lock's bytes for the frozen protocol with some settings changed."""
    opened = open_frozen(ProtocolFiles(Study(frozen.path), "p"))
    lock, tasks = opened.lock, [instance.task for instance in opened.experiment.instances.values()]
    written = yaml.safe_load(opened.files.source.read_text())

    def locked(settings, order):
        protocol = Protocol.model_validate(
            dict(order.sample(list((written | settings).items()), len(written | settings)))
        )
        experiment = Experiment(opened.files.study, protocol, opened.experiment.pins, order.sample(tasks, len(tasks)))
        return experiment.lock_again(lock, lock.platform, lock.trees).to_json()

    return locked


SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "hypothesis": st.sampled_from(["a", "b"]),
        "model": st.sampled_from(["a", "b"]),
        "effort": st.sampled_from(["a", "b"]),
        "prompt": st.sampled_from(["a", "b"]),
        "control": st.just("with"),
        "repeats": st.integers(2, 3),
        "seed": st.integers(1, 2),
        "alpha": st.just(0.1),
        "margin": st.just(0.1),
        "aa": st.just(True),
        "primary": st.sampled_from(["false_fixed", "time"]),
        "plan": st.just({"power": 0.9}),
        "other_models": st.just(["c"]),
        "retries": st.just({"attempts": 2}),
        "limits": st.sampled_from(sorted(Limits.model_fields)).map(
            lambda name: {name: 99 if name.endswith("s") else 2**21}
        ),
    },
)


@given(SETTINGS, SETTINGS, st.randoms())
def test_two_locks_are_equal_exactly_when_their_settings_are(relock, first, second, order):
    locked = relock(first, order)
    assert locked == relock(first, order) == Lock.from_json(locked, None).to_json()
    for key in second:
        assert (relock(first | {key: second[key]}, order) == locked) == (first.get(key) == second[key])


def test_what_was_only_recorded_at_the_freeze_is_no_drift(frozen, tmp_path):
    study = frozen.copy(tmp_path / "study")
    lock = study.lock()
    assert (lock["funnel"]["accepted"], lock["power"]["can_answer"]) == (2, False)
    assert sum(lock["funnel"].values()) > 2
    (study.path / "tasks/dropped.json").unlink()
    shown = study.run("freeze", "p").stdout
    assert frozen.hash in shown
    assert "cannot answer its hypothesis" in shown


def test_a_later_release_opens_a_lock_and_scores_nothing_by_other_rules(frozen, tmp_path):
    """The release is a copy of the package with other defaults, a new optional limit and new rules."""
    study, package = frozen.copy(tmp_path / "study"), tmp_path / "release/twoarm"
    shutil.copytree(Path(twoarm.__file__).parent, package)
    for old, new in (
        ("= 1800", "= 900\n    new_limit: int = 5"),
        ("Field(0.05", "Field(0.01"),
        ("Count | None = None", "Count | None = 99"),
        ("Field(0.1,", "Field(0.15,"),
    ):
        edit(package / "protocol/schema.py", old, new)
    for rules in ("scoring", "stats"):
        edit(package / rules / "__init__.py", "RULES_VERSION = ", "RULES_VERSION = 1 + ")
    command = [sys.executable, "-m", "twoarm", "-C", study.path, "run", "p"]
    later = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(package.parent)}, capture_output=True, text=True
    )
    assert "of the scoring rules, and this twoarm has" in later.stderr
    later = subprocess.run(
        [*command[:-2], "report", "p"],
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert "of the analysis rules, and this twoarm has" in later.stderr
    assert not study.events()
