"""Commands that look after this machine."""

from dataclasses import asdict
from typing import Annotated

import typer

from twoarm.cli.app import Json, Model, app
from twoarm.cli.terminal import Terminal
from twoarm.core.errors import Refused


@app.command()
def clean(
    context: typer.Context,
    max_size: Annotated[str, typer.Option(metavar="SIZE", help="The most to keep. 0 empties the cache.")] = "10GB",
    _json: Json = False,
) -> None:
    """Remove what killed runs left, and the environments and agents used longest ago. No study is touched."""
    from twoarm.cli.machine_steps import clean_step

    clean_step(context.obj.terminal, max_size)


@app.command()
def doctor(
    context: typer.Context,
    runner: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also run one tiny trial with this runner.")
    ] = None,
    model: Model = None,
    effort: Annotated[str | None, typer.Option(metavar="LEVEL", help="The reasoning effort for that trial.")] = None,
    _json: Json = False,
) -> None:
    """Check that this machine, and optionally a runner and its key, can run a study."""
    from twoarm.doctor import examine, runner_trial

    terminal: Terminal = context.obj.terminal
    trial = runner_trial(context.obj.root, runner, model, effort) if runner else None
    checks = []
    for check in examine(context.obj.root, terminal, trial):
        checks.append(check)
        label, style = ("ok", "") if check.ok else ("FAILED", "red") if check.required else ("note", "yellow")
        terminal.say(f"{label:7}{check.name}: {check.detail}", style)
    failed = [check.name for check in checks if check.required and not check.ok]
    terminal.document({"ok": not failed, "checks": list(map(asdict, checks))})
    if failed:
        raise Refused(f"These checks failed: {', '.join(failed)}.")


@app.command()
def schemas(context: typer.Context, _json: Json = False) -> None:
    """Write the JSON Schemas of the YAML files to schemas/, for your editor."""
    from twoarm.protocol.json_schemas import FOLDER, write_schemas

    written = list(map(str, write_schemas(context.obj.root / FOLDER)))
    context.obj.terminal.document({"written": written})
    context.obj.terminal.say(f"Wrote {', '.join(written)}")
