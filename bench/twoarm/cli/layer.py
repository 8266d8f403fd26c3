"""`layer`, which measures a layer, plots its history and checks it against a baseline."""

from collections.abc import Sequence
from pathlib import Path

from twoarm.cli.commands import LayerOptions
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import write_durably
from twoarm.core.text import counted
from twoarm.layer.inventory.agents import AtStart
from twoarm.layer.inventory.history import History, layer_history
from twoarm.layer.inventory.inventory import AT_START, Inventory, Surveyor, surveyor_for, uncommitted
from twoarm.layer.inventory.ratchet import TRAILER, Check, check, figures_to_save, read_baseline, save_baseline
from twoarm.repository.git import open_repository
from twoarm.study.init import find_subject

_MOST_ROWS = 20


def layer_command(terminal: Terminal, root: Path, options: LayerOptions) -> None:
    plot = options.plot or (Path("layer-history.png") if options.history else None)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadInput(f"The plot's name, {plot}, should end in .png, .svg or .pdf.")
    path, study = find_subject(root, options.repo)
    baseline = read_baseline(options.check) if options.check else None
    # Reading it first keeps a slip from overwriting some other file.
    is_replacing = options.save and options.save.exists() and options.save.stat().st_size
    replaced = read_baseline(options.save) if options.save and is_replacing else None
    stored = [choice for choice in (study.settings.layer if study else None, baseline or replaced) if choice]
    add = list(dict.fromkeys([*(pattern for choice in stored for pattern in choice.add), *(options.add or [])]))
    exempt = list(
        dict.fromkeys([*(pattern for choice in stored for pattern in choice.exempt), *(options.exempt or [])])
    )
    with open_repository(path) as repository:
        surveyor = surveyor_for(repository, add, exempt, filter(None, (options.check, options.save)))
        inventory = surveyor.inventory(repository.commit(options.rev))
        document: Document = inventory.model_dump(mode="json") | {"figures": inventory.figures()}
        if options.rev == "HEAD" and (changed := uncommitted(surveyor)):
            terminal.note(f"This measures the last commit. Not committed, so not counted: {', '.join(changed[:5])}.")
        if not terminal.as_json:
            _show_inventory(terminal, inventory)
        if plot:
            document |= _plot_history(terminal, surveyor, inventory.commit, plot)
        verdict = check(surveyor, inventory, baseline) if baseline else None
        if verdict:
            document["check"] = verdict.model_dump(mode="json")
            _show_check(terminal, verdict)
            if not verdict.ok:
                terminal.document(document)
                raise Refused(_check_failure(verdict))
        if options.save:
            figures = figures_to_save(inventory, replaced or baseline, verdict)
            save_baseline(options.save, repository, inventory.commit, figures, add, exempt)
            terminal.say(f"\nWrote {options.save}. Commit it, and run `twoarm layer --check` on it in CI.")
    terminal.document(document)


def _plot_history(terminal: Terminal, surveyor: Surveyor, commit: str, plot: Path) -> Document:
    from twoarm.layer.inventory.plot import draw_history  # matplotlib is slow to load, and only this needs it

    history = layer_history(surveyor, commit)
    write_durably(plot, draw_history(history, plot.suffix[1:].lower()))
    _show_history(terminal, history)
    terminal.say(f"Wrote {plot}.")
    return {"history": history.model_dump(mode="json"), "plot": str(plot)}


def _show_inventory(terminal: Terminal, inventory: Inventory) -> None:
    at = inventory.commit[:10]
    if not inventory.files and not inventory.dead_references:
        terminal.say(f"There is no instruction layer at {at}. `--add PATTERN` counts other paths.")
        return
    terminal.say(f"The layer at {at}: {counted(inventory.files, 'file')}, {inventory.bytes:,} bytes.", "bold")
    kinds = [[kind.value, str(amount.files), f"{amount.bytes:,}"] for kind, amount in inventory.kinds.items()]
    terminal.table(["Kind", "Files", "Bytes"], kinds, text_columns=1)
    files = [
        [file.path + (f" (also as {', '.join(file.links)})" if file.links else ""), file.kind.value, f"{file.bytes:,}"]
        for file in sorted(inventory.paths, key=lambda file: -file.bytes)
    ]
    _long_table(terminal, ["File", "Kind", "Bytes"], files, "Files, largest first", 2)
    starts = [[name, _loads(start), f"{start.bytes:,}"] for name, start in inventory.agents.items()]
    terminal.table(["Agent", "Loads", "Bytes"], starts, "Loaded at start", text_columns=2)
    for name, start in inventory.agents.items():
        cuts = [
            f"{file.cut_bytes:,} bytes of {file.path} are past its limit." for file in start.files if file.cut_bytes
        ]
        for note in (*cuts, *start.notes):
            terminal.say(f"{name}: {note}", "yellow")
    skills = [
        [skill.name, skill.path, f"{skill.description_bytes:,}", f"{skill.bytes:,}"]
        for skill in sorted(inventory.skills, key=lambda skill: -skill.description_bytes)
    ]
    title = f"{counted(len(skills), 'skill')}, with {inventory.description_bytes:,} bytes of description"
    _long_table(terminal, ["Skill", "File", "Description", "Bytes"], skills, title, 2)
    dead = [[f"{reference.file}:{reference.line}", reference.path] for reference in inventory.dead_references]
    _long_table(terminal, ["Cited in", "Missing path"], dead, counted(len(dead), "dead reference"), 2)


def _loads(start: AtStart) -> str:
    names = [file.path + (" (imported)" if file.imported_by else "") for file in start.files]
    if len(names) > 7:
        names = [*names[:6], f"{len(names) - 6} more"]
    if start.listed:
        names.append(f"a list of {counted(start.listed, 'skill')}")
    return ", ".join(names) or "nothing"


def _show_history(terminal: Terminal, history: History) -> None:
    rows = [
        [
            f"{point.date:%Y-%m-%d}",
            point.commit[:10],
            point.subject[:50],
            *(f"{point.figures[name]:,}" for name in ("files", "bytes", "skills", "dead_references")),
            f"{max(value for name, value in point.figures.items() if name.startswith(AT_START)):,}",
        ]
        for point in reversed(history.points)
    ]
    header = ["Date", "Commit", "Subject", "Files", "Bytes", "Skills", "Dead", "Most at start"]
    _long_table(terminal, header, rows, f"Changes over {counted(history.commits, 'commit')}, newest first", 3)
    if history.every > 1:
        terminal.say(f"One in {history.every} of the commits that could change a figure was measured.")
    if history.is_shallow:
        terminal.say("This clone is shallow, so the history starts late. `git fetch --unshallow` has it all.", "yellow")


def _show_check(terminal: Terminal, verdict: Check) -> None:
    rows = [
        [f.name, f"{f.baseline:,}", f"{f.limit:,}", f"{f.now:,}", "OVER" if f.is_over else ""] for f in verdict.figures
    ]
    terminal.table(["Figure", "Baseline", "Limit", "Now", ""], rows, "Against the baseline", text_columns=1)
    for reason in verdict.reasons:
        terminal.say(f"{reason.commit[:10]} raised the limits: {reason.text}")
    if verdict.ok:
        terminal.say("The layer is within its limits.", "bold")
        if any(figure.now < figure.baseline for figure in verdict.figures):
            terminal.say("Some figures have fallen. `--save` holds them there.")


def _check_failure(verdict: Check) -> str:
    over = [f"  {f.name} is {f.now:,}, and its limit {f.limit:,}" for f in verdict.figures if f.is_over]
    lines = ["The layer has outgrown its baseline:", *over]
    lines.append(f"Cut it back, or end the commit's message with a line `{TRAILER}: REASON`.")
    if verdict.lacks_history:
        lines.append(
            "This clone is shallow, so a reason in an earlier commit, or in the commits of a pull request, cannot be "
            "seen. Fetch them: `fetch-depth: 0` in GitHub Actions, `GIT_DEPTH: 0` in GitLab CI."
        )
    return "\n".join(lines)


def _long_table(terminal: Terminal, header: list[str], rows: Sequence[list[str]], title: str, text: int) -> None:
    if rows:
        terminal.table(header, rows[:_MOST_ROWS], title, text_columns=text)
    else:
        terminal.say(f"\n{title}.")
    terminal.rows_left_out(len(rows) - _MOST_ROWS)
