"""The table of commands: what `--help` shows, and what each command loads."""

import inspect
import os
import re
import subprocess
import sys
from importlib import import_module

import pytest
import typer

from twoarm.cli.commands import STAGES
from twoarm.cli.main import app

COMMANDS = [each for entries in STAGES.values() for entry in entries for each in getattr(entry, "commands", [entry])]
HEAVY = {"distributed", "docker", "httpx", "matplotlib", "pandas", "pydantic", "scipy"}


def listed(*words):
    """Each heading of the help at 80 columns, with the name and the rest of each line under it."""
    text = subprocess.check_output(
        [sys.executable, "-m", "twoarm", *words, "-h"], text=True, env=os.environ | {"COLUMNS": "80"}
    )
    assert max(map(len, text.splitlines())) <= 80
    sections = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", text)
    return {title: dict(re.findall(r"(?m)^  (\S*) +(.*)", body)) for title, body in sections if title != "Options"}


def test_help_groups_the_commands_by_stage_and_leads_with_a_first_study():
    stages = listed()
    assert list(stages) == ["A first study", "Tasks", "Protocols", "Results", "Layers and gates", "This machine"]
    assert " ".join(stages["A first study"]) == "demo init mine plan freeze run status report ablate"
    assert sorted(name for names in stages.values() for name in names) == sorted(typer.main.get_command(app).commands)


@pytest.mark.parametrize("words", [[], ["tasks"]])
def test_each_summary_is_a_whole_sentence_on_one_line(words):
    top = typer.main.get_command(app)
    commands = top.commands["tasks"].commands if words else top.commands
    shown = {name: summary for section in listed(*words).values() for name, summary in section.items()}
    assert shown == {name: command.help.partition("\n\n")[0] for name, command in commands.items()}
    assert all(re.fullmatch(r"[A-Z].*[^.]\.", summary) for summary in shown.values())


def test_usage_lines_write_arguments_as_the_manual_does():
    top = typer.main.get_command(app)
    commands = top.commands | top.commands["tasks"].commands
    usage = {name: " ".join(each.collect_usage_pieces(typer.Context(each))) for name, each in commands.items()}
    assert [line for line in usage.values() if re.search("[{}]|None", line)] == []
    shown = [usage[name].removeprefix("[OPTIONS] ") for name in ("demo", "plan", "analyze", "backtest", "accept")]
    assert shown == ["DIR", "[NAME]", "FILE...", "[-- COMMAND]", "ID"]


def test_every_option_and_argument_is_explained_in_sentences():
    top = typer.main.get_command(app)
    for command in (top, *top.commands.values(), *top.commands["tasks"].commands.values()):
        for parameter in command.params:
            assert re.fullmatch(r"[A-Z]\S*( \S+){2,}\.", parameter.help or ""), f"{command.name} {parameter.name}"


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_each_command_has_a_function_that_takes_its_options(command):
    function = getattr(import_module(f"twoarm.cli.{command.module}"), f"{command.name.replace('-', '_')}_command")
    assert inspect.signature(function).parameters["options"].annotation is command.options


@pytest.mark.parametrize(
    ("modules", "allowed"),
    [
        (["main"], set()),
        (["clean", "layer", "tasks"], {"pydantic"}),
        (["mining", "protocols", "start", "trials"], {"httpx", "pydantic"}),
    ],
)
def test_commands_load_no_heavy_library_that_they_do_not_use(modules, allowed):
    code = f"import sys, {', '.join(f'twoarm.cli.{name}' for name in modules)}; print(*sys.modules)"
    assert HEAVY & set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) <= allowed
