"""Runs a team's own command as a gate on one change, in the sandbox and offline."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from twoarm.backtest.results import PASS, GateResult, could_not_run
from twoarm.core.files import File
from twoarm.repository.trees import Tree, changes_between
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Resources, SandboxError
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB, Environment
from twoarm.toolchains.manager import Environments, PreparedBox, set_up

_NOT_FOUND = (126, 127)  # as a shell reports a program that is missing or cannot start
# Checks the changed files out again, under the conversions that are in force, such as `eol=crlf`.
_CHECK_OUT = f"""
xargs -0r git --literal-pathspecs ls-files -z -- <{JOB}/changed |
  xargs -0r sh -ec 'rm -f -- "$@"; git checkout-index --force --index -- "$@"' sh
"""
# The patch is of the exact bytes, so conversions are off until it is applied and staged.
_APPLY = f"""
mkdir -p .git/info
echo '* -text -eol -ident -filter -working-tree-encoding' >.git/info/attributes
{_CHECK_OUT}
[ ! -s {JOB}/change.patch ] || git apply --whitespace=nowarn {JOB}/change.patch
git update-index -z --force-remove --stdin <{JOB}/changed
[ ! -s {JOB}/written ] || git --literal-pathspecs add --force --pathspec-from-file={JOB}/written --pathspec-file-nul
rm .git/info/attributes
{_CHECK_OUT}
"""
_COMMIT = f"git commit --quiet --no-verify --allow-empty --allow-empty-message --cleanup=verbatim --file={JOB}/message"
_UNSTAGE = "git reset --quiet --intent-to-add"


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
        """Judges the change between two trees, the base and the result.

        With a message the change is committed, as CI would find it. Without one it is left in the working tree, as an
        agent leaves it.
        """
        repository = environments.repository
        base, result = (environments.workspace(environment, tree) if environment else tree for tree in trees)
        changes = changes_between(base, result)
        job = [
            File("change.patch", repository.diff(base, changes)),
            _path_list("changed", changes),
            _path_list("written", (path for path, blob in changes.items() if blob)),
            File("message", (message or "").encode() + b"\n"),
        ]
        try:
            with _open(environments, environment, repository.files(base), job, resources) as held:
                set_up(held.box, _APPLY + (_UNSTAGE if message is None else _COMMIT), held.variables)
                variables = {**held.variables, "TWOARM_BASE": "HEAD" if message is None else "HEAD~1"}
                ended = held.box.run(self._shell_command(), self.seconds, variables)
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


def _path_list(name: str, paths: Iterable[str]) -> File:
    return File(name, b"".join(os.fsencode(path) + b"\0" for path in paths))


@contextmanager
def _open(
    environments: Environments,
    environment: Environment | None,
    files: Iterator[File],
    job: list[File],
    resources: Resources,
) -> Iterator[PreparedBox]:
    if environment:
        with environments.open(environment, files, job, resources) as held:
            yield held
    else:
        with environments.sandbox.open(BoxSpec({WORKSPACE: files, JOB: job}, resources=resources)) as box:
            set_up(box, INIT_REPOSITORY, {})
            yield PreparedBox(box, {})
