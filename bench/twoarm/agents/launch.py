"""Runs an agent in a box, with its prompt and its way to a model."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from twoarm.agents.final_message import final_message
from twoarm.agents.gateway.dialect import Item
from twoarm.agents.gateway.probes import Unanswered
from twoarm.agents.gateway.server import Gateway
from twoarm.agents.gateway.session import Session
from twoarm.agents.install import RUNTIMES, install
from twoarm.agents.runner import RUNNER_FOLDER, Runner
from twoarm.core.errors import BadInput, Refused
from twoarm.core.files import File
from twoarm.repository.trees import Tree
from twoarm.sandbox.interface import Exit, Mount, Resources, Sandbox
from twoarm.sandbox.links import require_helper
from twoarm.toolchains.environment import JOB, Environment
from twoarm.toolchains.interface import Builds
from twoarm.toolchains.manager import Environments, PreparedBox

_OUTPUT_FILE, _MAX_OUTPUT_FILE_BYTES = "output.json", 256 * 1024**2
_CHUNK = 100_000  # one argument may hold 128 KiB
_REPLACE = f'rm -rf "$0" {JOB}/{_OUTPUT_FILE}; printf %s "$@" | base64 -d >"$0"'


@dataclass(frozen=True)
class AgentRun:
    """How one run of an agent's program ended."""

    exit: Exit
    final_message: str | None  # None if its output could not be read
    unanswered: Unanswered | None = None  # the call that it never got past
    is_outage: bool = False  # the provider did not answer a probe after that either
    crashed_in_pause: bool = False  # during a pause of twoarm, or just after


class AgentBox:
    """A box with a workspace, in which an agent can be run once or several times."""

    def __init__(self, held: PreparedBox, runner: Runner, products: Sequence[File] = ()) -> None:
        self.box = held.box
        self.products = products  # of `before_tests`, where the project does not ignore them
        self._held = held
        self._runner = runner

    @property
    def _variables(self) -> dict[str, str]:
        return {**self._held.variables, **self._runner.launch.variables, "TWOARM_PROMPT_FILE": f"{JOB}/prompt.md"}

    def prepare(self, runner: Runner, prompt: str) -> None:
        """Sets up a further run of the same program, which fails if an earlier one has spoilt the job's folder."""
        self._runner = runner
        for file in job_files(runner, prompt):
            encoded = base64.b64encode(file.content).decode()
            chunks = [encoded[at : at + _CHUNK] for at in range(0, len(encoded), _CHUNK)]
            self.box.run(["sh", "-c", _REPLACE, f"{JOB}/{file.path}", *chunks], 60)

    def run_check(self, command: str, seconds: float) -> Exit:
        return self._held.run(["sh", "-c", f"exec 2>&1\n{command}"], seconds)

    def run(self, seconds: float, session: Session | None, used: float = 0) -> AgentRun:
        """Runs the agent for `seconds`, less what earlier runs have `used`."""
        gateway, result = Gateway(session) if session else None, None
        try:
            result = self._held.run(self._runner.launch.command, max(0, seconds - used), self._variables, gateway)
        finally:
            if gateway:
                gateway.close(result, seconds)
        if not gateway:
            return AgentRun(result, self._final_message(result, []))
        result = replace(result, seconds=result.seconds + gateway.reclaimed_seconds)
        message = self._final_message(result, gateway.session.transcript)
        return AgentRun(result, message, gateway.unanswered, gateway.is_outage, gateway.crashed_in_pause)

    def _final_message(self, result: Exit, transcript: list[Item]) -> str | None:
        if not self._runner.builtin:
            return result.stdout.decode(errors="replace")
        outputs = self.box.read(JOB, lambda path, size: path == _OUTPUT_FILE and size <= _MAX_OUTPUT_FILE_BYTES)
        output_file = b"".join(file.content for file in outputs)
        has_spoken = any(item.role == "assistant" for item in transcript)
        return final_message(self._runner.builtin.name, result.stdout, output_file, has_spoken)

    def check(self) -> None:
        """Refuses a runner whose program is not in the box."""
        runner, program = self._runner, self._runner.launch.command[0]
        if not runner.builtin and not self.box.run(["sh", "-c", 'command -v "$0"', program], 60, self._variables).ok:
            raise BadInput(
                f"The runner `{runner.name}` starts with `{program}`, which the sandbox does not have. "
                "Write the command as a list of words, and put its program in the runner's `files`."
            )


def runner_mounts(sandbox: Sandbox, runner: Runner) -> list[Mount]:
    """The volumes that hold a runner's package and its files."""
    mounts = install(sandbox, runner.package) if runner.package else []
    if not runner.builtin:
        mounts.append(sandbox.share(f"runner-{runner.files_digest[:20]}", RUNNER_FOLDER, lambda: runner.files))
    return mounts


def mounts_without_copies(environments: Environments, environment: Environment, runner: Runner) -> list[Mount]:
    """Hides the project's copies in a runner's Node or Python, and refuses one that the agent itself may need."""
    mounts = runner_mounts(environments.sandbox, runner)
    if runner.is_scripted and not runner.builtin:  # a script may be meant to know the fix
        return mounts
    mounts = environments.copies.hidden(environment, mounts, shown=())
    for copy in (path for mount in mounts for path in mount.hidden if not path.startswith(RUNTIMES)):
        raise Refused(
            f"The runner `{runner.name}` has a copy of this very project ({copy}), so the agent could read "
            "a release that has the fix. Use another runner."
        )
    return mounts


def job_files(runner: Runner, prompt: str) -> list[File]:
    return [File("prompt.md", prompt.encode(errors="replace")), *runner.launch.files]


@contextmanager
def open_agent_box(
    environments: Environments,
    environment: Environment,
    runner: Runner,
    workspace: Tree,
    prompt: str,
    resources: Resources,
) -> Iterator[AgentBox]:
    if runner.api:
        require_helper(environments.sandbox.system)
    mounts = mounts_without_copies(environments, environment, runner)
    environment = environments.for_agent(environment)
    files = environments.repository.files(workspace)
    job = job_files(runner, prompt)
    with ExitStack() as opened:
        with environments.sandbox.set_up_turns:
            builds: Builds | None = "of_base" if workspace else None
            held = opened.enter_context(environments.open(environment, files, job, resources, mounts, builds=builds))
            products = held.prepare_for_agent(environment.dependencies)
        held.box.open_root()
        yield AgentBox(held, runner, products)
