"""Runs a team's own command as a gate on one change, in the sandbox and offline."""

from collections.abc import Sequence
from dataclasses import dataclass

from twoarm.backtest.results import PASS, GateResult, could_not_run
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import Resources, SandboxError
from twoarm.toolchains.change_run import run_on_change
from twoarm.toolchains.environment import Environment
from twoarm.toolchains.manager import Environments

_NOT_FOUND = (126, 127)  # as a shell reports a program that is missing or cannot start


@dataclass(frozen=True)
class CommandGate:
    """A gate that fails a change when its command exits with an error."""

    words: Sequence[str]
    seconds: float

    def run(
        self,
        environments: Environments,
        environment: Environment | None,
        resources: Resources,
        trees: tuple[Tree, Tree],
        message: str | None,
    ) -> GateResult:
        """Judges the change between two trees, the base and the result. With a message, it is committed."""
        try:
            command = self._shell_command()
            ended = run_on_change(environments, environment, resources, trees, command, self.seconds, message)
        except SandboxError as error:
            environments.sandbox.check()  # which raises if every other run would fail too
            return could_not_run("sandbox_failed", str(error))
        if ended.limit:
            return could_not_run(f"{ended.limit}_limit", ended.summary())
        if ended.status in _NOT_FOUND:
            return could_not_run("command_missing", ended.summary())
        return PASS if ended.ok else GateResult(outcome="fail", detail=ended.summary())

    def _shell_command(self) -> list[str]:
        if len(self.words) == 1 and len(self.words[0].split()) > 1:  # one word with spaces is a line for the shell
            return ["sh", "-c", *self.words]
        return ["sh", "-c", 'exec "$@"', "sh", *self.words]


def spoiled_by(on_base: GateResult) -> GateResult | None:
    """The result that takes the place of a change's own, unless the command passes on its base.

    A failure tells of a change only if the command passes without that change.
    """
    if on_base.outcome == "fail":
        return could_not_run("fails_on_base", on_base.detail)
    return on_base if on_base.outcome == "could_not_run" else None
