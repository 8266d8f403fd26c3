"""Holds the layer's figures to a baseline, unless a commit says why they grew."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from twoarm.core.errors import BadInput, Refused
from twoarm.core.settings_file import MAX_BYTES
from twoarm.core.storage import Record, write_durably
from twoarm.layer.inventory.measure import Figures, Inventory, LayerMeter
from twoarm.repository.git import GitError, Repository
from twoarm.repository.mainline import Landed, cut_commits, mainline, messages_in, trailer

TRAILER = "Layer-Growth"


class Baseline(Record):
    """The figures that a layer is held to, as `--save` writes them."""

    format: Literal[1] = 1
    commit: Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
    date: datetime
    add: tuple[str, ...] = ()  # so that a check counts the same paths as the baseline did
    exempt: tuple[str, ...] = ()
    figures: Annotated[dict[str, Annotated[int, Field(ge=0)]], Field(min_length=1)]


class HeldFigure(Record):
    """One figure against its limit."""

    name: str
    baseline: int
    allowed: int  # the baseline, or more if a reason covers it
    limit: int
    now: int

    @property
    def is_over(self) -> bool:
        return self.now > self.limit


class GrowthReason(Record):
    """A commit's reason for growing the layer."""

    commit: str
    text: str


class RatchetResult(Record):
    """Whether a layer is within its limits, as --json gives it."""

    ok: bool
    exceeded: tuple[str, ...]
    figures: tuple[HeldFigure, ...]
    reasons: tuple[GrowthReason, ...]
    lacks_history: bool  # a reason may be in a commit that this shallow clone does not have


def limit_of(figure: int) -> int:
    """The most that a figure may grow to: by 2%, or by one if that is more."""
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


def baseline_to_replace(path: Path) -> Baseline | None:
    """The baseline that saving would overwrite. Reading it first keeps a slip from overwriting some other file."""
    return read_baseline(path) if path.exists() and path.stat().st_size else None


def figures_to_save(inventory: Inventory, earlier: Baseline | None, passed: RatchetResult | None) -> Figures:
    """The figures of a new baseline.

    A figure that was deleted stays so. After a check only a reason raises one, or its slack would add up.
    """
    now = _held_figures(inventory, earlier) if earlier else inventory.figures()
    allowed = {held.name: held.allowed for held in passed.figures} if passed else {}
    return {name: min(figure, allowed.get(name, figure)) for name, figure in now.items()}


def save_baseline(
    path: Path, repository: Repository, tip: str, figures: Figures, add: list[str], exempt: list[str]
) -> None:
    (commit,) = mainline(repository, "--max-count=1", tip)
    baseline = Baseline(commit=commit.id, date=commit.date, add=tuple(add), exempt=tuple(exempt), figures=figures)
    write_durably(path.resolve(), baseline.to_json())


def check_ratchet(meter: LayerMeter, inventory: Inventory, baseline: Baseline) -> RatchetResult:
    """Compares an inventory with a baseline, allowing for the reasons given since."""
    repository = meter.repository
    now = _held_figures(inventory, baseline)
    allowed = dict(baseline.figures)
    reasons = []
    lacks_history = False
    if any(now[name] > figure for name, figure in allowed.items()):
        cut = cut_commits(repository)
        for landed in _since(repository, baseline, inventory.commit):
            before = allowed
            for commit, message in messages_in(repository, landed).items():
                lacks_history |= commit in cut
                if text := trailer(message, TRAILER):
                    reasons.append(GrowthReason(commit=commit, text=text))
                    covered = _covered(meter, commit, landed, before)
                    allowed = {name: max(figure, covered[name]) for name, figure in allowed.items()}
    held = [
        HeldFigure(
            name=name,
            baseline=baseline.figures[name],
            allowed=allowed[name],
            limit=limit_of(allowed[name]),
            now=now[name],
        )
        for name in now
    ]
    exceeded = tuple(figure.name for figure in held if figure.is_over)
    return RatchetResult(
        ok=not exceeded, exceeded=exceeded, figures=tuple(held), reasons=tuple(reasons), lacks_history=lacks_history
    )


def _held_figures(inventory: Inventory, baseline: Baseline) -> Figures:
    now = inventory.figures()
    if unknown := sorted(baseline.figures.keys() - now.keys()):
        raise BadInput(f"The baseline has a figure `{unknown[0]}`. The figures are: {', '.join(now)}.")
    return {name: figure for name, figure in now.items() if name in baseline.figures}


def _since(repository: Repository, baseline: Baseline, tip: str) -> list[Landed]:
    """The commits after the baseline. A reason from before it has been used up."""
    is_present = repository.git("rev-list", "--ignore-missing", "--max-count=1", baseline.commit)
    if is_present and repository.is_ancestor(baseline.commit, tip):
        return mainline(repository, tip, f"^{baseline.commit}")
    # The baseline's commit was squashed or rebased away, or lies beyond a shallow clone.
    return mainline(repository, tip, f"--max-age={int(baseline.date.timestamp())}")


def _covered(meter: LayerMeter, commit: str, landed: Landed, allowed: Figures) -> Figures:
    """The figures that a commit's reason allows: its own, and not what grows after it."""
    figures = meter.inventory(commit).figures()
    if commit == landed.id:
        return figures
    # It is on a merged branch, so it adds to what the target was allowed to gain in the meantime.
    try:
        fork = meter.repository.git("merge-base", landed.parents[0], commit).decode().strip()
    except GitError:  # a shallow clone, or unrelated histories
        return figures
    target, forked = (meter.inventory(name).figures() for name in (landed.parents[0], fork))
    return {name: figures[name] + max(0, min(target[name], allowed[name]) - forked[name]) for name in allowed}
