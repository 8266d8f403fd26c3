"""One run of a team's own command on a change, in a fresh box and offline."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from twoarm.core.files import File
from twoarm.repository.trees import Tree, changes_between
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Exit, Resources
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB, Environment
from twoarm.toolchains.interface import DoesNotBuild
from twoarm.toolchains.manager import Environments, PreparedBox, set_up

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


def run_on_change(
    environments: Environments,
    environment: Environment | None,
    resources: Resources,
    trees: tuple[Tree, Tree],
    command: Sequence[str],
    seconds: float,
    message: str | None = None,
) -> Exit:
    """Runs the command on the change between two trees, the base and the result.

    With a message the change is committed, as CI would find it. Without one it is left in the working tree, as an
    agent leaves it.
    """
    repository = environments.repository
    if environment:
        with suppress(DoesNotBuild):  # the command may be a linter's, which needs no build
            environment = environments.toolchain_of(environment).rebuilt(environments, environment, trees[1], False)
    base, result = (environments.workspace(environment, tree) if environment else tree for tree in trees)
    changes = changes_between(base, result)
    job = [
        File("change.patch", repository.diff(base, changes)),
        _path_list("changed", changes),
        _path_list("written", (path for path, blob in changes.items() if blob)),
        File("message", (message or "").encode() + b"\n"),
    ]
    with _open(environments, environment, repository.files(base), job, resources) as held:
        set_up(held.box, _APPLY + (_UNSTAGE if message is None else _COMMIT), {})
        if held.fit_builds:
            set_up(held.box, held.fit_builds, held.variables)
        if environment:
            held.run_before_tests(environment.dependencies)
        return held.run(command, seconds, {"TWOARM_BASE": "HEAD" if message is None else "HEAD~1"})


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
