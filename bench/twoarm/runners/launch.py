"""Puts an agent in a box with its workspace and prompt."""

from collections.abc import Iterator
from contextlib import contextmanager

from twoarm.core.errors import BadInput
from twoarm.core.files import File
from twoarm.environments.environment import INIT_REPOSITORY, JOB, Environment, Environments
from twoarm.repository.trees import Tree
from twoarm.runners.definition import RUNNER_FOLDER, Runner
from twoarm.sandbox.interface import Box, Exit, Resources, SandboxError

_SET_UP_SECONDS = 900


class AgentBox:
    def __init__(self, box: Box, runner: Runner, variables: dict[str, str]) -> None:
        self.box = box
        self._runner = runner
        self._variables = variables

    def run(self, model: str | None, seconds: float) -> Exit:
        variables = {**self._variables, "TWOARM_PROMPT_FILE": f"{JOB}/prompt.md"}
        if model:
            variables["TWOARM_MODEL"] = model
        return self.box.run(self._runner.settings.command, seconds, variables)

    def check_program(self) -> None:
        program = self._runner.settings.command[0]
        if not self.box.run(["sh", "-c", 'command -v "$0"', program], 60, self._variables).ok:
            raise BadInput(
                f"The runner `{self._runner.name}` starts with `{program}`, which the sandbox does not have. "
                "Write the command as a list of words, and put its program in the runner's `files`."
            )


@contextmanager
def open_agent_box(
    environments: Environments,
    environment: Environment,
    runner: Runner,
    workspace: Tree,
    prompt: str,
    resources: Resources,
) -> Iterator[AgentBox]:
    mount = environments.sandbox.share(f"runner-{runner.digest[:20]}", RUNNER_FOLDER, lambda: runner.files)
    files = environments.repository.files(workspace)
    with environments.open(environment, files, [File("prompt.md", prompt.encode())], resources, [mount]) as box:
        variables = environments.variables()
        made = box.run(["sh", "-ec", INIT_REPOSITORY], _SET_UP_SECONDS, variables)
        if not made.ok:
            raise SandboxError(f"The workspace's git repository could not be made:\n{made.summary()}")
        yield AgentBox(box, runner, variables)
