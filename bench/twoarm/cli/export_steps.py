"""Importing and exporting, with what they print."""

from pathlib import Path

from twoarm.cli.task_steps import end_mining
from twoarm.cli.task_views import show_funnel
from twoarm.cli.terminal import Terminal
from twoarm.core.text import counted
from twoarm.exchange.exports import Format, export
from twoarm.exchange.imports import Importer, read_instances
from twoarm.mining.reasons import funnel_of
from twoarm.protocol.frozen import ProtocolFiles, open_frozen
from twoarm.registration.bundle import export_public
from twoarm.study.study import Study
from twoarm.study.workbench import open_workbench


def export_public_step(terminal: Terminal, root: Path, name: str, out: Path | None) -> None:
    files = ProtocolFiles(Study(root), name)
    folder = out or root / "exports" / f"{files.name}-public"
    written = export_public(files, folder)
    terminal.document({"folder": str(folder), "files": written})
    terminal.say(f"Wrote {len(written)} files to {folder}. They hold no code, statement, prompt or layer text.")
    terminal.say(f"Anyone can check them with `twoarm -C FOLDER verify {files.name}`.")


def export_step(terminal: Terminal, root: Path, name: str | None, form: Format, out: Path | None) -> None:
    study = Study(root)
    frozen = open_frozen(ProtocolFiles(study, name)) if name else None
    folder = out or root / "exports" / (f"{frozen.files.name}-{form}" if frozen else form)
    with frozen.workbench(terminal) if frozen else open_workbench(study, terminal) as workbench:
        count = export(workbench, frozen, form, folder)
    terminal.document({"folder": str(folder), "count": count})
    what = counted(count, "prediction" if form == "predictions" else "task")
    terminal.say(f"Wrote {what} to {folder}. That folder holds your code, so share it as you would the repository.")


def import_step(terminal: Terminal, root: Path, file: Path, jobs: int) -> None:
    study, instances = Study(root), read_instances(file)
    with open_workbench(study, terminal) as workbench:
        imported = Importer(workbench).add(instances, jobs)
    if imported.elsewhere:
        what = counted(len(imported.elsewhere), "instance")
        terminal.say(f"Passed over {what} whose base this repository lacks, such as {imported.elsewhere[0]}.", "yellow")
    show_funnel(terminal, funnel := funnel_of(imported.tasks))
    end_mining(terminal, funnel)
