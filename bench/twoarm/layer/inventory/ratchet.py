"""Holds the layer's figures to a baseline, unless a commit says why they grew."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from twoarm.core.errors import BadInput, Refused
from twoarm.core.settings_file import MAX_BYTES
from twoarm.core.storage import Record, write_durably
from twoarm.layer.inventory.inventory import Figures, Inventory, Surveyor
from twoarm.repository.git import GitError, Repository
from twoarm.repository.mainline import Landed, cut_commits, mainline, messages_in, trailer

TRAILER = "Layer-Growth"


class Baseline(Record):
    format: Literal[1] = 1
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
    date: datetime
    add: tuple[str, ...] = ()  # so that a check counts the same paths as the baseline did
    exempt: tuple[str, ...] = ()
    figures: Annotated[dict[str, Annotated[int, Field(ge=0)]], Field(min_length=1)]


class Held(Record):
    name: str
    baseline: int
    allowed: int  # the baseline, or more if a reason covers it
    limit: int
    now: int

    @property
    def is_over(self) -> bool:
        return self.now > self.limit


class Reason(Record):
    commit: str
    text: str


class Check(Record):
    ok: bool
    exceeded: tuple[str, ...]
    figures: tuple[Held, ...]
    reasons: tuple[Reason, ...]
    lacks_history: bool  # a reason may be in a commit that this shallow clone does not have


def limit_of(figure: int) -> int:
    return figure + max(1, figure // 50)


def read_baseline(path: Path) -> Baseline:
    if not path.is_file():
        raise BadInput(f"There is no baseline at {path}. `twoarm layer --save {path}` writes one.")
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is larger than 1 MB, so it is not a baseline.")
    try:
        return Baseline.load(path)
    except Refused as error:
        raise BadInput(f"{error} To start again, delete it and use --save.") from error


def figures_to_save(inventory: Inventory, earlier: Baseline | None, passed: Check | None) -> Figures:
    """A figure that was deleted stays so. After a check only a reason raises one, or its slack would add up."""
    now = _held_figures(inventory, earlier) if earlier else inventory.figures()
    allowed = {held.name: held.allowed for held in passed.figures} if passed else {}
    return {name: min(figure, allowed.get(name, figure)) for name, figure in now.items()}


def save_baseline(
    path: Path, repository: Repository, tip: str, figures: Figures, add: list[str], exempt: list[str]
) -> None:
    (commit,) = mainline(repository, "--max-count=1", tip)
    baseline = Baseline(commit=commit.id, date=commit.date, add=tuple(add), exempt=tuple(exempt), figures=figures)
    write_durably(path.resolve(), baseline.to_json())


def check(surveyor: Surveyor, inventory: Inventory, baseline: Baseline) -> Check:
    now, repository = _held_figures(inventory, baseline), surveyor.repository
    allowed, reasons, lacks_history = dict(baseline.figures), [], False
    if any(now[name] > figure for name, figure in allowed.items()):
        cut = cut_commits(repository)
        for landed in _since(repository, baseline, inventory.commit):
            before = allowed
            for commit, message in messages_in(repository, landed).items():
                lacks_history |= commit in cut
                if text := trailer(message, TRAILER):
                    reasons.append(Reason(commit=commit, text=text))
                    covered = _covered(surveyor, commit, landed, before)
                    allowed = {name: max(figure, covered[name]) for name, figure in allowed.items()}
    held = [
        Held(
            name=name,
            baseline=baseline.figures[name],
            allowed=allowed[name],
            limit=limit_of(allowed[name]),
            now=now[name],
        )
        for name in now
    ]
    exceeded = tuple(figure.name for figure in held if figure.is_over)
    return Check(
        ok=not exceeded, exceeded=exceeded, figures=tuple(held), reasons=tuple(reasons), lacks_history=lacks_history
    )


def _held_figures(inventory: Inventory, baseline: Baseline) -> Figures:
    now = inventory.figures()
    if unknown := sorted(baseline.figures.keys() - now.keys()):
        raise BadInput(f"The baseline has a figure `{unknown[0]}`. The figures are: {', '.join(now)}.")
    return {name: figure for name, figure in now.items() if name in baseline.figures}


def _since(repository: Repository, baseline: Baseline, tip: str) -> list[Landed]:
    """A reason from before the baseline has been used up."""
    if repository.git("rev-list", "--ignore-missing", "--max-count=1", baseline.commit) and repository.is_ancestor(
        baseline.commit, tip
    ):
        return mainline(repository, tip, f"^{baseline.commit}")
    # The baseline's commit was squashed or rebased away, or lies beyond a shallow clone.
    return mainline(repository, tip, f"--max-age={int(baseline.date.timestamp())}")


def _covered(surveyor: Surveyor, commit: str, landed: Landed, allowed: Figures) -> Figures:
    """A reason covers the figures at its own commit, and not what grows after it."""
    figures = surveyor.inventory(commit).figures()
    if commit == landed.id:
        return figures
    # It is on a merged branch, so it adds to what the target was allowed to gain in the meantime.
    try:
        fork = surveyor.repository.git("merge-base", landed.parents[0], commit).decode().strip()
    except GitError:  # a shallow clone, or unrelated histories
        return figures
    target, forked = (surveyor.inventory(name).figures() for name in (landed.parents[0], fork))
    return {name: figures[name] + max(0, min(target[name], allowed[name]) - forked[name]) for name in allowed}
