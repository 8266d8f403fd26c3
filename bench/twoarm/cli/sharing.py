"""`export` and `verify`, which hand results to other people and let them check those."""

from dataclasses import asdict
from pathlib import Path

from twoarm.cli.commands import ExportOptions, VerifyOptions
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.errors import BadInput, Refused, Unfinished
from twoarm.core.text import counted
from twoarm.exchange.exports import Format, export
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.registration.bundle import export_public
from twoarm.registration.verify import verify
from twoarm.study.context import open_context
from twoarm.study.study import Study


def export_command(terminal: Terminal, root: Path, options: ExportOptions) -> None:
    if [options.public, options.swe_bench, options.harbor, options.predictions].count(True) != 1:
        raise BadInput("Say what to export, with one of --public, --swe-bench, --harbor and --predictions.")
    if options.swe_bench:
        _export_for_harness(terminal, root, options, "swe-bench")
    elif options.harbor:
        _export_for_harness(terminal, root, options, "harbor")
    elif options.predictions:
        _export_for_harness(terminal, root, options, "predictions")
    else:
        _export_bundle(terminal, root, options)


def _export_for_harness(terminal: Terminal, root: Path, options: ExportOptions, form: Format) -> None:
    study = Study(root)
    frozen = open_frozen(ProtocolFiles(study, options.name)) if options.name else None
    folder = options.out or root / "exports" / (f"{frozen.files.name}-{form}" if frozen else form)
    with frozen.context(terminal) if frozen else open_context(study, terminal) as context:
        count = export(context, frozen, form, folder)
    terminal.document({"folder": str(folder), "count": count})
    what = counted(count, "prediction" if form == "predictions" else "task")
    terminal.say(f"Wrote {what} to {folder}. That folder holds your code, so share it as you would the repository.")


def _export_bundle(terminal: Terminal, root: Path, options: ExportOptions) -> None:
    if not options.name:
        raise BadInput("--public needs a protocol: `twoarm export NAME --public`.")
    files = ProtocolFiles(Study(root), options.name)
    folder = options.out or root / "exports" / f"{files.name}-public"
    written = export_public(files, folder)
    terminal.document({"folder": str(folder), "files": written})
    terminal.say(f"Wrote {len(written)} files to {folder}. They hold no code, statement, prompt or layer text.")
    terminal.say(f"Anyone can check them with `twoarm -C FOLDER verify {files.name}`.")


def verify_command(terminal: Terminal, root: Path, options: VerifyOptions) -> None:
    checks: list[Document] = []
    try:
        for finding in verify(root, options.name, options.trust_root, options.sha256):
            checks.append(asdict(finding))
            subject = (
                finding.name if finding.protocol == checks[0]["protocol"] else f"{finding.name} of {finding.protocol}"
            )
            status = finding.status.replace("_", " ")
            terminal.say(f"{status:<12}{subject}: {finding.detail}", "" if finding.status == "ok" else "yellow")
    except (Refused, Unfinished) as error:
        terminal.document({"ok": False, "error": str(error), "checks": checks})
        raise
    terminal.document({"ok": True, "checks": checks})
    terminal.say("Nothing is wrong in what was checked.", "bold")
