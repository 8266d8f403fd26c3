"""What `init` and `add` say of a project's tests and history."""

import re
import shlex
from collections.abc import Iterable

from twoarm.cli.terminal import Document, Terminal
from twoarm.core.text import counted
from twoarm.mining.survey import LastYear, StatedTests, last_year, stated_tests
from twoarm.repository.git import GitError, open_repository
from twoarm.study.study import Project
from twoarm.toolchains.stated.model import UNKNOWN, StatedCommand, StatedService
from twoarm.toolchains.stated.servers import USUAL_PORTS


def show_survey(terminal: Terminal, project: Project) -> Document:
    """Says how the project states that its tests run, and how many candidates its last year holds."""
    with open_repository(project.repository) as repository:
        document = _show_tests(terminal, stated_tests(project, repository))
        try:
            year = last_year(project, repository)
        except GitError as error:  # a partial clone, which `mine` will explain
            terminal.say(f"The last year's candidates could not be counted. {error}")
            return document
    terminal.say(_year_line(year))
    return {**document, "last_year": {**vars(year), "since": str(year.since), "until": str(year.until)}}


def _show_tests(terminal: Terminal, found: StatedTests) -> Document:
    command = found.command
    if command:
        terminal.say(f"Tests: `{_command_line(command)}`, from {' > '.join(map(str, command.sources))}")
        _say_names(terminal, "Variables", command.variables)
        _say_names(terminal, "System packages", command.system_packages)
    else:
        terminal.say("Tests: no workflow or task runner gives a command, so the toolchain's own is tried.")
    for service in found.services:
        terminal.say(_service_line(service))
    return {
        "test_command": command and _command_line(command),
        "stated_in": list(map(str, command.sources)) if command else [],
        "variables": list(command.variables) if command else [],
        "system_packages": command.system_packages if command else [],
        "services": [{"kind": each.kind, "stated_in": str(each.source)} for each in found.services],
    }


def _say_names(terminal: Terminal, title: str, names: Iterable[str]) -> None:
    if text := ", ".join(names):
        terminal.say(f"  {title}: {text}")


def _command_line(command: StatedCommand) -> str:
    line = shlex.join(re.sub(f"{UNKNOWN}+", "...", word) for word in command.words)
    folder = command.folder.split("/", 2)[2:]
    return f"cd {shlex.quote(folder[0])} && {line}" if folder else line


def _service_line(service: StatedService) -> str:
    name = f"{service.kind} {service.version}".strip()
    if service.kind not in USUAL_PORTS:
        return f"  Service: {name}, from {service.source}. twoarm cannot start it, so tests that need it make no task"
    return f"  Service: {name} on port {service.port or USUAL_PORTS[service.kind]}, from {service.source}"


def _year_line(year: LastYear) -> str:
    period, candidates = f"The last year, up to {year.until},", counted(year.candidates, "candidate")
    if year.screened < year.changes:
        return f"{period} holds at least {candidates}, among the newest {year.screened} of its {year.changes} changes."
    return f"{period} holds {candidates} among {counted(year.changes, 'change')}. Those whose tests flip become tasks."
