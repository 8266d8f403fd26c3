"""One attempt at one trial: the agent's run and, in a later box, its scoring."""

from collections.abc import Mapping
from pathlib import Path

from twoarm.core.errors import Refused
from twoarm.core.storage import sha256, write_durably
from twoarm.environments.pytest_run import PytestRun
from twoarm.protocol.frozen import Frozen
from twoarm.protocol.prompt import fill
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.trees import Changes, changes_between
from twoarm.runners.launch import open_agent_box
from twoarm.sandbox.interface import Exit
from twoarm.scoring.claim import read_claim
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.scoring.patch_size import changed_lines, is_out_of_scope
from twoarm.study.workbench import Workbench
from twoarm.trials.capture import capture
from twoarm.trials.records import AgentStopped, Scored, Stop, Trial

PATCH = "patch.diff"
_RECEIPT = "agent.json"


def attempt_folder(frozen: Frozen, trial: Trial, number: int) -> Path:
    return frozen.files.results / trial.task / f"{trial.arm}-repeat{trial.repeat}-attempt{number}"


class Attempt:
    def __init__(self, workbench: Workbench, frozen: Frozen, trees: ArmTrees, trial: Trial, number: int) -> None:
        self._workbench = workbench
        self._repository = repository = workbench.repository
        self._trial, self._number = trial, number
        self._limits = frozen.lock.limits
        self._rules = frozen.experiment.rules
        self._case = frozen.experiment.cases[trial.task]
        self._arm = frozen.experiment.arms[trial.arm]
        self._base = repository.tree(self._case.task.base)
        self._reference = repository.apply(self._base, self._case.reference_patch)
        self._tree = trees.of(self._base, trial.arm)
        self.folder = attempt_folder(frozen, trial, number)

    def saved_stop(self) -> AgentStopped | None:
        """The agent's finished work, if twoarm died before the ledger had it."""
        return AgentStopped.load(self.folder / _RECEIPT) if (self.folder / _RECEIPT).exists() else None

    def run_agent(self) -> AgentStopped:
        environments, environment, limits = self._workbench.environments, self._case.environment, self._limits
        prompt = fill(self._arm.prompt, self._case.statement)
        artifacts = self._save({"prompt.md": prompt.encode()})
        workspace = environments.workspace(environment, self._tree.files)
        with open_agent_box(environments, environment, self._arm.runner, workspace, prompt, limits.resources) as agent:
            agent.check_program()
            result = agent.run(self._arm.model, limits.agent_seconds)
            artifacts |= self._save({"stdout.txt": result.stdout, "stderr.txt": result.stderr})
            expected = self._reference.keys() - self._base.keys()
            captured = capture(agent.box, self._repository, self._tree.files, workspace, expected, limits.patch)
            artifacts |= self._save({PATCH: self._repository.diff(self._tree.files, captured.changes)})
            counted = self._counted(captured.changes)
            flags = {
                f"{result.limit}_limit": result.limit not in (None, "time"),
                "patch_limit": not captured.is_whole,
                "changed_tests": any(path in self._rules.tests for path in self._without_layer(captured.changes)),
                "changed_layer": len(self._without_layer(captured.changes)) < len(captured.changes),
            }
            stopped = AgentStopped(
                trial=self._trial,
                attempt=self._number,
                stop=_stop(result),
                exit_status=result.status,
                claim=read_claim(result.stdout.decode(errors="replace")),
                seconds=round(result.seconds, 3),
                patch_lines=changed_lines(self._repository, self._tree.files, counted),
                out_of_scope=is_out_of_scope(counted, self._counted(changes_between(self._base, self._reference))),
                flags=tuple(sorted(flag for flag, applies in flags.items() if applies)),
                artifacts=artifacts,
            )
            write_durably(self.folder / _RECEIPT, stopped.to_json())
        return stopped

    def score(self, stopped: AgentStopped) -> Scored:
        """Scores the saved patch, so that a resumed run scores exactly what a fresh one would."""
        validation, repository, limits = self._case.validation, self._repository, self._limits
        path = self.folder / PATCH
        if not path.is_file() or self._seal(patch := path.read_bytes()) != stopped.artifacts[PATCH]:
            raise Refused(f"{path} is not the patch that the ledger recorded. Restore it.")
        changes = self._without_layer(changes_between(self._tree.files, repository.apply(self._tree.files, patch)))
        tests = HiddenTests(
            self._workbench.environments,
            self._case.environment,
            self._rules,
            self._base,
            self._reference,
            validation.test_files,
        )
        required = {*validation.fail_to_pass, *validation.pass_to_pass}
        seconds = min(limits.test_seconds, validation.hang_seconds or limits.test_seconds)
        run = tests.run(changes, limits.resources, seconds)
        artifacts = self._save({"tests.jsonl": run.report, "tests.log": run.exit.stdout + run.exit.stderr})
        resolved: bool | None = run.completed and required <= run.passed
        reason = None if resolved else _why_unresolved(run)
        if not (run.completed and run.outcomes):
            # A hang or crash is the agent's loss only if the reference fix does not meet it too.
            control = tests.run(tests.reference_fix, limits.resources, seconds)
            artifacts |= self._save({"reference-tests.log": control.exit.stdout + control.exit.stderr})
            if not (control.completed and required <= control.passed):
                resolved, reason = None, "reference_fails_too"
        return Scored(
            trial=self._trial,
            attempt=self._number,
            resolved=resolved,
            reason=reason,
            not_passed=None if resolved is None else len(required - run.passed),
            artifacts=artifacts,
        )

    def _without_layer(self, changes: Changes) -> Changes:
        layer = self._tree.layer_paths
        return {path: blob for path, blob in changes.items() if path not in layer and path not in self._rules.layer}

    def _counted(self, changes: Changes) -> Changes:
        return {path: blob for path, blob in self._without_layer(changes).items() if self._rules.is_counted(path)}

    def _save(self, artifacts: Mapping[str, bytes]) -> dict[str, str]:
        for name, content in artifacts.items():
            write_durably(self.folder / name, content)
        return {name: self._seal(content) for name, content in artifacts.items()}

    def _seal(self, content: bytes) -> str:
        return self._workbench.study.seal(sha256(content))


def _stop(result: Exit) -> Stop:
    if result.limit == "time":
        return "timeout"
    return "finished" if result.ok else "crashed"


def _why_unresolved(run: PytestRun) -> str:
    if run.exit.limit:
        return f"tests_{run.exit.limit}_limit"
    return "tests_failed" if run.completed else "tests_crashed"
