"""Replays a gate over the changes that landed on a branch."""

from bisect import bisect_left
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache, partial
from typing import Literal

from twoarm.backtest.command import CommandGate, spoiled_by
from twoarm.backtest.gates import Scope, SilentRevert
from twoarm.backtest.results import FailRate, GateResult, could_not_run, rate_of
from twoarm.core.errors import BadInput
from twoarm.core.storage import Record
from twoarm.core.work import in_parallel
from twoarm.repository.git import Repository
from twoarm.repository.mainline import Landed, cut_commits, mainline, messages_in
from twoarm.repository.trees import Tree
from twoarm.study.context import ProjectContext
from twoarm.toolchains.environment import BuildRequest, Environment
from twoarm.toolchains.installer import BuildError, IndexUnreachable
from twoarm.toolchains.registry import toolchain_for

_SHALLOW = could_not_run("shallow_clone", "This clone lacks the commit's parent. `git fetch --unshallow` brings it.")


class CommitResult(GateResult):
    """A commit, with the gate's result on it."""

    commit: str
    date: datetime
    subject: str
    is_incident: bool


class IncidentRates(Record):
    """How the gate did on the commits known to have done harm, and on the others."""

    caught: FailRate
    others_flagged: FailRate
    missed: tuple[str, ...]
    outside: tuple[str, ...]  # listed, and not in the range


class HistoryBacktest(Record):
    """The result of a backtest on history, as --json gives it."""

    format: Literal[1] = 1
    checked: int  # commits that passed or failed
    flagged: tuple[str, ...]
    errors: tuple[str, ...]  # commits on which the gate could not run
    is_shallow: bool
    flag_rate: FailRate
    incidents: IncidentRates | None
    commits: tuple[CommitResult, ...]  # newest first, as the lists above


class CommitRange:
    """The commits to replay, oldest first."""

    def __init__(self, repository: Repository, revisions: str, limit: int | None) -> None:
        if "..." in revisions:
            raise BadInput(f"`{revisions}` has three dots. Give a revision, or a range such as v1.0..main.")
        oldest, dots, newest = revisions.rpartition("..")
        limits = [f"^{repository.commit(oldest or 'HEAD')}"] if dots else []
        if limit:
            limits.append(f"--max-count={limit}")
        self.repository = repository
        self.commits = mainline(repository, repository.commit(newest or "HEAD"), *limits)
        self.cut = cut_commits(repository)  # whose parents a shallow clone lacks
        if not self.commits:
            raise BadInput(f"The range `{revisions}` holds no commits. Put the older revision first.")

    def messages(self, commit: Landed) -> list[str]:
        """A commit's message, with those of the commits that it merged."""
        return list(messages_in(self.repository, commit).values())

    def paths(self) -> set[str]:
        """Every path that a commit of the range has, or deletes."""
        tip = self.commits[-1].id
        changed = (path for commit in self.commits for path in commit.files)
        return {*self.repository.tree(tip), *self.repository.submodules(tip), *changed}

    def landing_of(self, incident: str) -> str | None:
        """The commit of the range that brought this one in."""
        position = bisect_left(self.commits, True, key=lambda commit: self.repository.is_ancestor(incident, commit.id))
        if position == len(self.commits):
            return None
        found = self.commits[position]
        return found.id if incident in messages_in(self.repository, found) else None


def replay_gate(commit_range: CommitRange, gate: SilentRevert | Scope) -> dict[str, GateResult]:
    """A built-in gate's result on each commit, by id."""
    if isinstance(gate, Scope):
        gate.require_matches(commit_range.paths())
    elif commit_range.commits[0].parents:
        # Contents from before the range are older contents too.
        for commit in mainline(commit_range.repository, commit_range.commits[0].parents[0]):
            gate.remember(commit)
    verdicts = {}
    for commit in commit_range.commits:
        is_cut = commit.id in commit_range.cut
        verdicts[commit.id] = _SHALLOW if is_cut else gate.judge(commit.files, partial(commit_range.messages, commit))
        if isinstance(gate, SilentRevert):
            gate.remember(commit)
    return verdicts


def replay_command(
    context: ProjectContext, commit_range: CommitRange, command: CommandGate, is_bare: bool, jobs: int
) -> dict[str, GateResult]:
    """A command's result on each commit, by id. If `is_bare`, no environment is built."""
    replay = _CommandReplay(context, commit_range, command, is_bare)
    verdicts: dict[str, GateResult] = {}

    def done(result: tuple[Landed, GateResult]) -> None:
        commit, verdict = result
        verdicts[commit.id] = verdict
        context.progress.advance(f"{commit.id[:10]} {verdict.reason or verdict.outcome}: {commit.subject}")

    context.progress.start("Commits", len(commit_range.commits))
    in_parallel(lambda commit: (commit, replay.judge(commit)), commit_range.commits, lambda: jobs, done)
    return verdicts


class _CommandReplay:
    """Runs a command on commits, each in its own environment."""

    def __init__(self, context: ProjectContext, commit_range: CommitRange, command: CommandGate, is_bare: bool) -> None:
        self._environments, self._repository = context.environments, context.repository
        self._settings = context.project.settings
        self._range, self._command = commit_range, command
        self._toolchain = None if is_bare else toolchain_for(self._repository, self._settings)
        self._environment = lru_cache(maxsize=32)(self._build)  # a commit's is wanted again as its child's base

    def judge(self, commit: Landed) -> GateResult:
        if commit.id in self._range.cut:
            return _SHALLOW
        base = self._tree(commit.parents[0]) if commit.parents else {}
        verdict = self._run(commit, base, self._tree(commit.id))
        if verdict.outcome != "fail":
            return verdict
        if not commit.parents:
            return could_not_run("no_base", verdict.detail)
        # With no change at all: the parent's own might fail a command that reads the diff.
        (parent,) = mainline(self._repository, "--max-count=1", commit.parents[0])
        return spoiled_by(self._run(parent, base, base)) or verdict

    def _run(self, commit: Landed, base: Tree, result: Tree) -> GateResult:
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
        subject = BuildRequest(commit, self._submodules(commit), tree, tree, date, root)
        return self._environments.toolchains[self._toolchain].build(subject, self._settings, [])


def summarize_history(
    commit_range: CommitRange, verdicts: Mapping[str, GateResult], incidents: list[str] | None
) -> HistoryBacktest:
    """The rates, and each commit's result. An incident on a merged branch counts against its merge."""
    landings = {name: name if name in verdicts else commit_range.landing_of(name) for name in incidents or ()}
    landed = set(landings.values())
    commits = [
        CommitResult(
            commit=commit.id,
            date=commit.date,
            subject=commit.subject,
            is_incident=commit.id in landed,
            **verdicts[commit.id].model_dump(),
        )
        for commit in reversed(commit_range.commits)
    ]
    known = IncidentRates(
        caught=rate_of([each.outcome] for each in commits if each.is_incident),
        others_flagged=rate_of([each.outcome] for each in commits if not each.is_incident),
        missed=tuple(each.commit for each in commits if each.is_incident and each.outcome == "pass"),
        outside=tuple(name for name, landing in landings.items() if not landing),
    )
    return HistoryBacktest(
        checked=sum(each.outcome != "could_not_run" for each in commits),
        flagged=tuple(each.commit for each in commits if each.outcome == "fail"),
        errors=tuple(each.commit for each in commits if each.outcome == "could_not_run"),
        is_shallow=bool(commit_range.cut),
        flag_rate=rate_of([each.outcome] for each in commits),
        incidents=known if incidents else None,
        commits=tuple(commits),
    )
