"""The command that rechecks a study, or a public bundle."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from twoarm.cli.app import Json, Name, app
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import Refused, Unfinished


@app.command()
def verify(
    context: typer.Context,
    name: Name,
    trust_root: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, dir_okay=False, help="The timestamp authority's root, as PEM."),
    ] = None,
    sha256: Annotated[str | None, typer.Option("--sha256", metavar="HASH", help="The hash that was posted.")] = None,
    _json: Json = False,
) -> None:
    """Recheck the lock, timestamp, ledger, artifacts and report of a study or a public bundle."""
    from twoarm.registration.verify import verify as findings

    terminal: Terminal = context.obj.terminal
    checks: list[dict[str, object]] = []
    try:
        for finding in findings(context.obj.root, name, trust_root, sha256):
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
