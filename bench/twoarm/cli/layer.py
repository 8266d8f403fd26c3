"""`layer`, which measures a layer, plots its history and checks it against a baseline."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from twoarm.cli.commands import LayerOptions
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.errors import BadInput, Refused
from twoarm.core.storage import write_durably
from twoarm.core.text import counted
from twoarm.layer.inventory.measure import AT_START, Inventory, LayerMeter, meter_for
from twoarm.layer.inventory.proposals import Proposal, as_yaml, proposed_checks
from twoarm.layer.inventory.ratchet import (
    TRAILER,
    RatchetResult,
    baseline_to_replace,
    check_ratchet,
    figures_to_save,
    read_baseline,
    save_baseline,
)
from twoarm.layer.inventory.startup import StartupContext
from twoarm.layer.inventory.timeline import Timeline, layer_timeline
from twoarm.repository.git import open_repository
from twoarm.study.repositories import find_repository

_MOST_ROWS = 20


def layer_command(terminal: Terminal, root: Path, options: LayerOptions) -> None:
    plot = options.plot or (Path("layer-history.png") if options.history else None)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadInput(f"The plot's name, {plot}, should end in .png, .svg or .pdf.")
    path, project = find_repository(root, options.repo, options.project, terminal)
    baseline = read_baseline(options.check) if options.check else None
    replaced = baseline_to_replace(options.save) if options.save else None
    sources = [each for each in (project.settings.layer if project else None, baseline or replaced, options) if each]
    add = _each_once(source.add for source in sources)
    exempt = _each_once(source.exempt for source in sources)
    with open_repository(path) as repository:
        meter = meter_for(repository, add, exempt, filter(None, (options.check, options.save)))
        inventory = meter.inventory(repository.commit(options.rev))
        document: Document = inventory.model_dump(mode="json") | {"figures": inventory.figures()}
        if options.rev == "HEAD" and (changed := meter.uncommitted()):
            terminal.note(f"This measures the last commit. Not committed, so not counted: {', '.join(changed[:5])}.")
        if not terminal.as_json:
            _show_inventory(terminal, inventory)
        snapshot = meter.snapshot(repository.tree(inventory.commit))
        document |= _propose(terminal, proposed_checks(snapshot, project.settings.folder if project else ""))
        if plot:
            document |= _plot_history(terminal, meter, inventory.commit, plot)
        result = check_ratchet(meter, inventory, baseline) if baseline else None
        if result:
            document["check"] = result.model_dump(mode="json")
            _show_check(terminal, result)
            if not result.ok:
                terminal.document(document)
                raise Refused(_check_failure(result))
        if options.save:
            figures = figures_to_save(inventory, replaced or baseline, result)
            save_baseline(options.save, repository, inventory.commit, figures, add, exempt)
            terminal.say(f"\nWrote {options.save}. Commit it, and run `twoarm layer --check` on it in CI.")
    terminal.document(document)


def _each_once(lists: Iterable[Sequence[str] | None]) -> list[str]:
    return list(dict.fromkeys(pattern for patterns in lists for pattern in patterns or ()))


def _propose(terminal: Terminal, proposals: dict[str, Proposal]) -> Document:
    if proposals and not terminal.as_json:
        terminal.say("\nChecks for the layer's rules. Paste those that you want into a protocol.", "bold")
        terminal.say(as_yaml(proposals))
    return {
        "checks": {name: proposal.settings for name, proposal in proposals.items()},
        "check_sources": {name: {"file": each.file, "line": each.line} for name, each in proposals.items()},
    }


def _plot_history(terminal: Terminal, meter: LayerMeter, commit: str, plot: Path) -> Document:
    from twoarm.layer.inventory.timeline_plot import draw_timeline  # matplotlib is slow to load, and only this needs it

    timeline = layer_timeline(meter, commit)
    write_durably(plot, draw_timeline(timeline, plot.suffix[1:].lower()))
    _show_timeline(terminal, timeline)
    terminal.say(f"Wrote {plot}.")
    return {"history": timeline.model_dump(mode="json"), "plot": str(plot)}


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


def _loads(start: StartupContext) -> str:
    names = [file.path + (" (imported)" if file.imported_by else "") for file in start.files]
    if len(names) > 7:
        names = [*names[:6], f"{len(names) - 6} more"]
    if start.listed:
        names.append(f"a list of {counted(start.listed, 'skill')}")
    return ", ".join(names) or "nothing"


def _show_timeline(terminal: Terminal, timeline: Timeline) -> None:
    rows = [
        [
            f"{point.date:%Y-%m-%d}",
            point.commit[:10],
            point.subject[:50],
            *(f"{point.figures[name]:,}" for name in ("files", "bytes", "skills", "dead_references")),
            f"{max(value for name, value in point.figures.items() if name.startswith(AT_START)):,}",
        ]
        for point in reversed(timeline.points)
    ]
    header = ["Date", "Commit", "Subject", "Files", "Bytes", "Skills", "Dead", "Most at start"]
    _long_table(terminal, header, rows, f"Changes over {counted(timeline.commits, 'commit')}, newest first", 3)
    if timeline.every > 1:
        terminal.say(f"One in {timeline.every} of the commits that could change a figure was measured.")
    if timeline.is_shallow:
        terminal.say("This clone is shallow, so the history starts late. `git fetch --unshallow` has it all.", "yellow")


def _show_check(terminal: Terminal, result: RatchetResult) -> None:
    rows = [
        [f.name, f"{f.baseline:,}", f"{f.limit:,}", f"{f.now:,}", "OVER" if f.is_over else ""] for f in result.figures
    ]
    terminal.table(["Figure", "Baseline", "Limit", "Now", ""], rows, "Against the baseline", text_columns=1)
    for reason in result.reasons:
        terminal.say(f"{reason.commit[:10]} raised the limits: {reason.text}")
    if result.ok:
        terminal.say("The layer is within its limits.", "bold")
        if any(figure.now < figure.baseline for figure in result.figures):
            terminal.say("Some figures have fallen. `--save` holds them there.")


def _check_failure(result: RatchetResult) -> str:
    over = [f"  {f.name} is {f.now:,}, and its limit {f.limit:,}" for f in result.figures if f.is_over]
    lines = ["The layer has outgrown its baseline:", *over]
    lines.append(f"Cut it back, or end the commit's message with a line `{TRAILER}: REASON`.")
    if result.lacks_history:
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
