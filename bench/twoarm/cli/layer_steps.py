"""Measuring a layer, its history and its ratchet."""

from dataclasses import dataclass
from pathlib import Path

from twoarm.cli.layer_views import check_failure, show_check, show_history, show_inventory
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import write_durably
from twoarm.layer.inventory.history import layer_history
from twoarm.layer.inventory.inventory import Surveyor, surveyor_for, uncommitted
from twoarm.layer.inventory.ratchet import check, figures_to_save, read_baseline, save_baseline
from twoarm.repository.git import open_repository
from twoarm.study.init import find_subject


@dataclass(frozen=True)
class LayerRequest:
    repo: Path | None
    rev: str
    plot: Path | None
    check: Path | None
    save: Path | None
    add: list[str]
    exempt: list[str]


def layer_step(terminal: Terminal, root: Path, request: LayerRequest) -> None:
    if request.plot and request.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadInput(f"The plot's name, {request.plot}, should end in .png, .svg or .pdf.")
    path, study = find_subject(root, request.repo)
    baseline = read_baseline(request.check) if request.check else None
    # Reading it first keeps a slip from overwriting some other file.
    is_replacing = request.save and request.save.exists() and request.save.stat().st_size
    replaced = read_baseline(request.save) if request.save and is_replacing else None
    stored = [choice for choice in (study.settings.layer if study else None, baseline or replaced) if choice]
    add = list(dict.fromkeys([*(pattern for choice in stored for pattern in choice.add), *request.add]))
    exempt = list(dict.fromkeys([*(pattern for choice in stored for pattern in choice.exempt), *request.exempt]))
    with open_repository(path) as repository:
        surveyor = surveyor_for(repository, add, exempt, filter(None, (request.check, request.save)))
        inventory = surveyor.inventory(repository.commit(request.rev))
        document: Document = inventory.model_dump(mode="json") | {"figures": inventory.figures()}
        if request.rev == "HEAD" and (changed := uncommitted(surveyor)):
            terminal.note(f"This measures the last commit. Not committed, so not counted: {', '.join(changed[:5])}.")
        if not terminal.as_json:
            show_inventory(terminal, inventory)
        if request.plot:
            document |= _history_step(terminal, surveyor, inventory.commit, request.plot)
        verdict = check(surveyor, inventory, baseline) if baseline else None
        if verdict:
            document["check"] = verdict.model_dump(mode="json")
            show_check(terminal, verdict)
            if not verdict.ok:
                terminal.document(document)
                raise Refused(check_failure(verdict))
        if request.save:
            figures = figures_to_save(inventory, replaced or baseline, verdict)
            save_baseline(request.save, repository, inventory.commit, figures, add, exempt)
            terminal.say(f"\nWrote {request.save}. Commit it, and run `twoarm layer --check` on it in CI.")
    terminal.document(document)


def _history_step(terminal: Terminal, surveyor: Surveyor, commit: str, plot: Path) -> Document:
    from twoarm.layer.inventory.plot import draw_history

    history = layer_history(surveyor, commit)
    write_durably(plot, draw_history(history, plot.suffix[1:].lower()))
    show_history(terminal, history)
    terminal.say(f"Wrote {plot}.")
    return {"history": history.model_dump(mode="json"), "plot": str(plot)}
