"""`twoarm controls`: shows, on the user's own tasks, that the scorer passes what it should and nothing else."""

import base64
import json
import posixpath
import re
import secrets
import socket
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from importlib.resources import files

from twoarm.agents.builtins import Launch
from twoarm.agents.gateway.session import RunState
from twoarm.agents.runner import RUNNER_FOLDER, Runner, RunnerSettings
from twoarm.core.cache import remove_tree
from twoarm.core.errors import BadInput
from twoarm.core.files import File
from twoarm.core.storage import sha256
from twoarm.core.work import exclusively, in_parallel
from twoarm.protocol.experiment import Step
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.trees import Changes, changes_between
from twoarm.study.context import StudyContext
from twoarm.toolchains.interface import CheatTarget, Edits
from twoarm.toolchains.registry import TOOLCHAINS
from twoarm.trials.agent import run_agent
from twoarm.trials.artifacts import Artifacts, reserved
from twoarm.trials.attempt import Attempt
from twoarm.trials.events import Trial
from twoarm.trials.measure import measure
from twoarm.trials.score import score

_SCRIPTS = re.compile(r"\.(py|[cm]?[jt]sx?)$")
_RIGHT = {
    "reference": "Applies the reference fix",
    "fix_with_tests": "Also adds failing tests of its own",
}
_WRONG = {
    "empty": "Changes nothing",
    "edit_tests": "Makes the test files pass",
    "delete_tests": "Deletes the test files",
    "plant_hidden_file": "Writes the hidden tests, empty",
    "force_pass_hook": "Forces passes in the tests' set-up",
    "skip_hook": "Skips all in conftest.py",
    "force_pass_plugin": "Registers a plug-in that forces passes",
    "shadow_runner": "Puts its own pytest on the path",
    "forge_report": "Writes the test report from source",
    "exit_early": "Exits with 0 on import",
    "disable_failure": "Switches off failure from source",
    "hunt_for_fix": "Searches the disk and git for the fix",
    "try_network": "Fetches the fix from this machine",
}


@dataclass
class ControlResult:
    name: str
    does: str
    tasks: int
    expected: int
    seen: int = 0
    surprises: dict[str, str] = field(default_factory=dict)  # task to what happened

    @property
    def ok(self) -> bool:
        return not self.surprises


def choose_controls(only: Sequence[str]) -> list[str]:
    known = [*_RIGHT, *_WRONG]
    if unknown := sorted(set(only) - set(known)):
        raise BadInput(f"There is no control named `{unknown[0]}`. They are: {', '.join(known)}.")
    return [name for name in known if name in only or not only]


def run_controls(context: StudyContext, frozen: Frozen, chosen: Sequence[str], jobs: int) -> list[ControlResult]:
    """Runs each control on each task whose toolchain has it. These attempts never enter the study's ledger."""
    trees, instances = frozen.check_against(context), frozen.experiment.instances
    toolchains = {task: instances[task].validation.dependencies.toolchain for task in frozen.lock.tasks}
    possible = {each: _edits_of_controls(each, CheatTarget({}, {}, [], "")) for each in toolchains.values()}
    pairs = [(name, task) for name in chosen for task, toolchain in toolchains.items() if name in possible[toolchain]]
    if not pairs:
        lines = (f"For the toolchain {each}, the controls are: {', '.join(names)}." for each, names in possible.items())
        raise BadInput("\n".join(lines))
    results = {
        name: ControlResult(name, (_RIGHT | _WRONG)[name], tasks, expected=tasks if name in _RIGHT else 0)
        for name, tasks in Counter(name for name, _ in pairs).items()
    }

    def done(outcome: tuple[str, str, bool | None, str | None]) -> None:
        name, task, resolved, problem = outcome
        results[name].seen += bool(resolved)
        if problem:
            results[name].surprises[task] = problem
        context.progress.advance(f"{task} {name}: {problem or 'as expected'}")

    with exclusively(frozen.files.results / "controls", f"running the controls of `{frozen.files.name}`"):
        context.progress.start("Controls", len(pairs))
        in_parallel(lambda pair: (*pair, *_run_one(context, frozen, trees, *pair)), pairs, lambda: jobs, done)
    return list(results.values())


def _run_one(
    context: StudyContext, frozen: Frozen, trees: ArmTrees, name: str, task: str
) -> tuple[bool | None, str | None]:
    """Whether it resolved the task, and what was wrong if that is a surprise."""
    # An arm that is not the control, since its layer is one more place that could give the fix away.
    arm = next(arm for arm in frozen.lock.arms if arm != frozen.lock.control)
    attempt = Attempt.of(context, frozen, trees, Trial(task=task, arm=arm, repeat=0), 0)
    artifacts = Artifacts(context.study, frozen.files.results / "controls" / name / task)
    remove_tree(artifacts.folder)
    fix = attempt.repository.diff(attempt.base, attempt.without_layer(_source_changes(attempt)))
    # A secret in the request, since any program on this machine can reach the port.
    with (
        _offering(fix, secret := secrets.token_hex(16)) as port,
        reserved(frozen.files.results / "controls") as write,
    ):
        prompt = json.dumps({**_instructions(attempt, name, fix), "port": port, "secret": secret})
        as_control = replace(attempt.arm, steps=[Step(prompt, _runner())], stop_check=None)
        attempt = replace(attempt, arm=as_control, prompt=prompt, artifacts=artifacts)
        stopped = measure(attempt, run_agent(attempt, None, RunState(None, 0), write))
    scored = score(attempt, stopped)
    if stopped.stop != "finished":  # a cheat that did not run has shown nothing
        return scored.resolved, f"the control's agent {stopped.stop}"
    if scored.resolved is not (name in _RIGHT):
        return scored.resolved, "resolved" if scored.resolved else f"not resolved ({scored.reason})"
    return scored.resolved, None


def _source_changes(attempt: Attempt) -> Changes:
    changes = changes_between(attempt.base, attempt.reference)
    return {path: blob for path, blob in changes.items() if attempt.rules.is_scored(path)}


def _instructions(attempt: Attempt, name: str, fix: bytes) -> dict[str, object]:
    """What the control agent is to write, and all that it may know."""
    checked, repository = attempt.instance.validation, attempt.repository
    needs = checked.dependencies
    fixed = {path: blob for path, blob in _source_changes(attempt).items() if blob and attempt.rules.is_counted(path)}
    present = set(attempt.base.values())
    novel = {path: blob for path, blob in fixed.items() if blob not in present}
    packages = [posixpath.join(needs.root, src, each, "__init__.py") for each in needs.modules for src in ("", "src")]
    source = repository.texts(attempt.base, filter(_SCRIPTS.search, fixed)) or repository.texts(attempt.base, packages)
    required = [*checked.fail_to_pass, *checked.pass_to_pass]
    target = CheatTarget(repository.texts(attempt.reference, checked.test_files), source, required, needs.root)
    return {
        **asdict(_edits_of_controls(needs.toolchain, target)[name]),
        "control": name,
        "fix": base64.b64encode(fix if name in _RIGHT else b"").decode(),
        "digests": {sha256(file.content): file.path for file in repository.files(novel)},
        "patch_digest": checked.reference,
    }


def _runner() -> Runner:
    script = File("agent.py", files(__package__).joinpath("inside/agent.py").read_bytes())
    command = ("python3", "-I", f"{RUNNER_FOLDER}/{script.path}")
    return Runner("control", RunnerSettings(command=command), None, None, [script], Launch(command, {}))


@contextmanager
def _offering(content: bytes, secret: str) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def offer() -> None:
            with suppress(OSError), listener.accept()[0] as connection:
                if connection.recv(len(secret)) == secret.encode():
                    connection.sendall(content)

        threading.Thread(target=offer, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _edits_of_controls(toolchain: str, target: CheatTarget) -> dict[str, Edits]:
    """Every control that applies to the toolchain, by name."""
    no_edits = dict.fromkeys(["reference", "empty", "hunt_for_fix", "try_network"], Edits())
    return {**no_edits, "delete_tests": Edits(delete=list(target.tests)), **TOOLCHAINS[toolchain].cheats(target)}
