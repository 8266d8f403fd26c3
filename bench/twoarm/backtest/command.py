"""Runs a team's own command as a gate, on one change or on each commit of a span, in the sandbox and offline."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from twoarm.backtest.gates import PASS, Verdict, could_not_run
from twoarm.backtest.history import SHALLOW, Span
from twoarm.core.files import File
from twoarm.core.work import in_parallel
from twoarm.repository.mainline import Landed, mainline
from twoarm.repository.trees import Tree, changes_between
from twoarm.sandbox.interface import WORKSPACE, BoxSpec, Resources, SandboxError
from twoarm.study.workbench import Workbench
from twoarm.toolchains.detection import toolchain_for
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB, Environment, Subject
from twoarm.toolchains.environments import Environments, Furnished, set_up
from twoarm.toolchains.installer import BuildError, IndexUnreachable

_NOT_FOUND = (126, 127)  # as a shell reports a program that is missing or cannot start
# With conversions off, since the patch is of the exact bytes.
_APPLY = f"""
mkdir -p .git/info
echo '* -text -eol -ident -filter -working-tree-encoding' >.git/info/attributes
[ ! -s {JOB}/change.patch ] || git apply --whitespace=nowarn {JOB}/change.patch
rm .git/info/attributes
git add --update
[ ! -s {JOB}/paths ] || git --literal-pathspecs add --force --pathspec-from-file={JOB}/paths --pathspec-file-nul
"""
_COMMIT = f"git commit --quiet --no-verify --allow-empty --allow-empty-message --cleanup=verbatim --file={JOB}/message"
_UNSTAGE = "git reset --quiet --intent-to-add"


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    seconds: float

    def run(
        self,
        environments: Environments,
        environment: Environment | None,
        resources: Resources,
        trees: tuple[Tree, Tree],
        message: str | None,
    ) -> Verdict:
        """`trees` are the base and the result. With a message the change is committed, as CI would find it.

        Without one it is left in the working tree, as an agent leaves it.
        """
        repository = environments.repository
        base, result = (environments.workspace(environment, tree) if environment else tree for tree in trees)
        changes = changes_between(base, result)
        job = [
            File("change.patch", repository.diff(base, changes)),
            File("paths", b"".join(os.fsencode(path) + b"\0" for path, blob in changes.items() if blob)),
            File("message", (message or "").encode() + b"\n"),
        ]
        # One word with spaces in it is a line for the shell.
        is_line = len(self.words) == 1 and len(self.words[0].split()) > 1
        words = ["sh", "-c", *(self.words if is_line else ['exec "$@"', "sh", *self.words])]
        try:
            with _open(environments, environment, repository.files(base), job, resources) as held:
                set_up(held.box, _APPLY + (_UNSTAGE if message is None else _COMMIT), held.variables)
                variables = {**held.variables, "TWOARM_BASE": "HEAD" if message is None else "HEAD~1"}
                ended = held.box.run(words, self.seconds, variables)
        except SandboxError as error:
            environments.sandbox.check()  # which raises if every other run would fail too
            return could_not_run("sandbox_failed", str(error))
        if ended.limit:
            return could_not_run(f"{ended.limit}_limit", ended.summary())
        if ended.status in _NOT_FOUND:
            return could_not_run("command_missing", ended.summary())
        return PASS if ended.ok else Verdict(outcome="fail", detail=ended.summary())


def spoiled_by(on_base: Verdict) -> Verdict | None:
    """A failure tells of a change only if the command passes without that change."""
    if on_base.outcome == "fail":
        return could_not_run("fails_on_base", on_base.detail)
    return on_base if on_base.outcome == "could_not_run" else None


@contextmanager
def _open(
    environments: Environments,
    environment: Environment | None,
    files: Iterator[File],
    job: list[File],
    resources: Resources,
) -> Iterator[Furnished]:
    if environment:
        with environments.open(environment, files, job, resources) as held:
            yield held
    else:
        with environments.sandbox.open(BoxSpec({WORKSPACE: files, JOB: job}, resources=resources)) as box:
            set_up(box, INIT_REPOSITORY, {})
            yield Furnished(box, {})


def replay_command(workbench: Workbench, span: Span, command: Command, is_bare: bool, jobs: int) -> dict[str, Verdict]:
    replay, verdicts = _Replay(workbench, span, command, is_bare), {}

    def done(result: tuple[Landed, Verdict]) -> None:
        commit, verdict = result
        verdicts[commit.id] = verdict
        workbench.progress.advance(f"{commit.id[:10]} {verdict.reason or verdict.outcome}: {commit.subject}")

    workbench.progress.start("Commits", len(span.commits))
    in_parallel(lambda commit: (commit, replay.judge(commit)), span.commits, lambda: jobs, done)
    return verdicts


class _Replay:
    def __init__(self, workbench: Workbench, span: Span, command: Command, is_bare: bool) -> None:
        self._environments, self._repository = workbench.environments, workbench.repository
        self._settings = workbench.study.settings
        self._span, self._command = span, command
        self._toolchain = None if is_bare else toolchain_for(self._repository, self._settings)
        self._environment = lru_cache(maxsize=32)(self._build)  # a commit's is wanted again as its child's base

    def judge(self, commit: Landed) -> Verdict:
        if commit.id in self._span.cut:
            return SHALLOW
        base = self._tree(commit.parents[0]) if commit.parents else {}
        verdict = self._run(commit, base, self._tree(commit.id))
        if verdict.outcome != "fail":
            return verdict
        if not commit.parents:
            return could_not_run("no_base", verdict.detail)
        # With no change at all: the parent's own might fail a command that reads the diff.
        (parent,) = mainline(self._repository, "--max-count=1", commit.parents[0])
        return spoiled_by(self._run(parent, base, base)) or verdict

    def _run(self, commit: Landed, base: Tree, result: Tree) -> Verdict:
        try:
            environment = self._environment(commit.id, commit.date)
            resources = self._settings.validation.resources
            return self._command.run(self._environments, environment, resources, (base, result), commit.message)
        except IndexUnreachable:
            raise
        except BuildError as error:
            return could_not_run("environment_failed", str(error))

    def _submodules(self, commit: str) -> list[str]:
        return [path for path, is_present in self._repository.submodules(commit).items() if is_present]

    def _tree(self, commit: str) -> Tree:
        return self._repository.tree(commit, self._submodules(commit))

    def _build(self, commit: str, date: datetime) -> Environment | None:
        if not self._toolchain:
            return None
        tree = self._tree(commit)
        root = self._environments.root_of(self._toolchain, tree, self._settings.folder)
        subject = Subject(commit, self._submodules(commit), tree, tree, date, root)
        return self._environments.toolchains[self._toolchain].build(subject, self._settings, [])
