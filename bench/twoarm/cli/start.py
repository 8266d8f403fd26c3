"""`init`, `add`, `schemas` and `doctor`, which get a study and its machine ready."""

from dataclasses import asdict
from pathlib import Path

from twoarm.cli.commands import AddOptions, DoctorOptions, InitOptions, SchemasOptions
from twoarm.cli.survey import show_survey
from twoarm.cli.terminal import Document, Terminal
from twoarm.core.errors import Refused
from twoarm.doctor import diagnose, runner_trial
from twoarm.protocol.json_schemas import FOLDER, write_schemas
from twoarm.study.add import add_project
from twoarm.study.init import InitChoices, create_study
from twoarm.study.study import SETTINGS_FILE, ProjectEntry, Study
from twoarm.toolchains.registry import CUSTOM_ADVICE

_LAYER_FILES_SHOWN = 5


def init_command(terminal: Terminal, root: Path, options: InitOptions) -> None:
    terminal.document(
        start_study(terminal, root, options.repository, InitChoices(options.sandbox.value, options.image))
    )
    terminal.say(_next_line(Study(root).settings, "twoarm mine --limit 20"))


def start_study(terminal: Terminal, root: Path, repository: str, choices: InitChoices) -> Document:
    """Creates the study unless it exists, and says what was written and detected."""
    created = create_study(root, repository, choices)
    write_schemas(root / FOLDER)
    survey: Document = {}
    if created.written:
        for path in created.written:
            terminal.say(f"Wrote {path}")
        terminal.say(_toolchain_line(created.study.settings))
        survey = show_survey(terminal, created.study.projects[0])
        terminal.say(_layer_line(created.layer, f"Put the files to test in {root / 'layer'}/."))
        terminal.say("A study holds code, fixes and transcripts. Commit it only where the repository itself may go.")
    else:
        terminal.say(f"{root.resolve()} is already a study. Its settings are left as they are.")
    return {"study": str(root.resolve()), "written": list(map(str, created.written)), "layer": created.layer, **survey}


def add_command(terminal: Terminal, root: Path, options: AddOptions) -> None:
    added = add_project(Study(root), options.repository, options.name)
    project, name = added.project, added.project.name
    write_schemas(root / FOLDER)
    found: Document = {"toolchain": project.settings.toolchain, "layer": added.layer}
    if added.is_new:
        terminal.say(
            f"Added the project `{name}` to {root / SETTINGS_FILE}. Published files will call it {project.id}."
        )
        terminal.say(_toolchain_line(project.settings))
        found |= show_survey(terminal, project)
        terminal.say(_layer_line(added.layer, f"Give it one in an arm: `layer_by_project: {{{name}: {{dir: PATH}}}}`."))
    else:
        terminal.say(f"The study has that project already, as `{name}`. Its settings are left as they are.")
    terminal.document({"project": name, "project_id": project.id, "is_new": added.is_new, **found})
    terminal.say(_next_line(project.settings, f"twoarm mine --project {name} --limit 20"))


def _toolchain_line(settings: ProjectEntry) -> str:
    advice = f". {SETTINGS_FILE} proposes commands that are untested on this project." if settings.custom else ""
    return f"Toolchain: {settings.toolchain}{advice}"


def _next_line(settings: ProjectEntry, command: str) -> str:
    if settings.toolchain == "custom" and not settings.custom:
        return f"Next: {CUSTOM_ADVICE} Then run `{command}`."
    return f"Next: `{command}`."


def _layer_line(paths: list[str], remedy: str) -> str:
    if not paths:
        return f"The repository has no instruction layer. {remedy}"
    shown, more = ", ".join(paths[:_LAYER_FILES_SHOWN]), len(paths) - _LAYER_FILES_SHOWN
    return f"Layer: {shown} and {more} more" if more > 0 else f"Layer: {shown}"


def schemas_command(terminal: Terminal, root: Path, options: SchemasOptions) -> None:
    written = list(map(str, write_schemas(root / FOLDER)))
    terminal.document({"written": written})
    terminal.say(f"Wrote {', '.join(written)}")


def doctor_command(terminal: Terminal, root: Path, options: DoctorOptions) -> None:
    trial = runner_trial(root, options.runner, options.model, options.effort) if options.runner else None
    checks = []
    for check in diagnose(root, terminal, trial):
        checks.append(check)
        if check.ok:
            label, style = "ok", ""
        elif check.required:
            label, style = "FAILED", "red"
        else:
            label, style = "note", "yellow"
        terminal.say(f"{label:7}{check.name}: {check.detail}", style)
    failed = [check.name for check in checks if check.required and not check.ok]
    terminal.document({"ok": not failed, "checks": list(map(asdict, checks))})
    if failed:
        raise Refused(f"These checks failed: {', '.join(failed)}.")
