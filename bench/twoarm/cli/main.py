"""The entry point: parses by the table of commands, and turns every failure into a message and an exit status."""

import inspect
import signal
import sys
import traceback
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from twoarm.cli.commands import STAGES, Command, CommandGroup
from twoarm.core.errors import BadInput, TwoarmError, Unfinished

if TYPE_CHECKING:
    from twoarm.cli.terminal import Terminal

_INTERRUPTED = 130  # how typer reports Ctrl-C


@dataclass
class _Invocation:
    """The options that every command takes, filled in as they are parsed."""

    root: Path = Path()
    as_json: bool = False

    @cached_property
    def terminal(self) -> "Terminal":
        from twoarm.cli.terminal import Terminal  # rich is slow to load, and help and completion do without it

        return Terminal(self.as_json)


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, signal.default_int_handler)
    invocation = _Invocation()
    failure: TwoarmError
    try:
        app(prog_name="twoarm", obj=invocation)
        return
    except TwoarmError as error:
        failure = error
    except SystemExit as ending:
        if ending.code == BadInput.exit_status:
            invocation.as_json = "--json" in sys.argv  # parsing may have stopped before it
            if "-C" in sys.argv[2:]:
                invocation.terminal.note("-C STUDY goes before the command's name.")
            invocation.terminal.document({"error": "Bad usage. Standard error says why."})
        if ending.code != _INTERRUPTED:
            raise
        failure = Unfinished("Interrupted. Finished work is kept, and the same command continues from there.")
    except OSError as error:
        failure = Unfinished(f"{error}. Finished work is kept, and the same command continues from there.")
    except Exception:
        failure = Unfinished(f"{traceback.format_exc()}This is a bug in twoarm. Finished work is kept.")
    invocation.terminal.error(str(failure))
    sys.exit(failure.exit_status)


def _choose_json(context: typer.Context, wanted: bool) -> None:
    context.obj.as_json |= wanted


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # slow to load

        print(f"twoarm {version('twoarm')}")
        raise typer.Exit


_Json = Annotated[bool, typer.Option("--json", callback=_choose_json, help="Print one JSON document and nothing else.")]


def _top_options(
    context: typer.Context,
    study: Annotated[Path, typer.Option("-C", metavar="STUDY", help="Use the study in this folder.")] = Path(),
    _json: _Json = False,
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Pre-registered ablations of coding agents: does your instruction layer change what gets fixed?"""
    context.obj.root = study


def _group_options(_json: _Json = False) -> None:
    pass


class _ListedByStage(TyperGroup):
    """Lists the commands under a heading for each stage. A summary that is too long wraps, and is never cut."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for stage, entries in STAGES.items():
            with formatter.section(stage):
                formatter.write_dl([(each.name.ljust(width), self.commands[each.name].short_help) for each in entries])


class _FirstByDefault(TyperGroup):
    """Runs its first command when none is named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [word for word in args if word != "--json"]
        is_named = words and words[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else [next(iter(self.commands)), *args])


class _PlainUsage(TyperCommand):
    """Writes its arguments as the manual does. typer would put braces around those that are required."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if each.param_type_name == "argument")
        return ["[OPTIONS]", *(f"{each.metavar}" if each.required else f"[{each.metavar}]" for each in arguments)]


def _add_command(parent: typer.Typer, command: Command) -> None:
    def call(*, context: typer.Context, _json: _Json = False, **options: Any) -> None:
        module = import_module(f"twoarm.cli.{command.module}")
        work = getattr(module, f"{command.name.replace('-', '_')}_command")
        from twoarm.core.work import saying_slow_steps  # help and completion do without filelock

        with saying_slow_steps(context.obj.terminal.note):
            work(context.obj.terminal, context.obj.root, command.options(**options))

    # typer reads a command's options from its signature, so the command's own take the place of `**options`.
    own = inspect.signature(command.options).parameters.values()
    context, as_json, _ = inspect.signature(call).parameters.values()
    call.__signature__ = inspect.Signature([*own, context, as_json])  # type: ignore[attr-defined]
    text = inspect.cleandoc(command.options.__doc__ or "")
    parent.command(command.name, cls=_PlainUsage, help=text, short_help=text.partition("\n")[0])(call)


def _add_group(parent: typer.Typer, group: CommandGroup) -> None:
    child = typer.Typer(cls=_FirstByDefault, callback=_group_options, rich_markup_mode=None)
    for command in group.commands:
        _add_command(child, command)
    parent.add_typer(
        child, name=group.name, help=group.summary, short_help=group.summary, subcommand_metavar="[ID | COMMAND]"
    )


def _build_app() -> typer.Typer:
    top = typer.Typer(
        cls=_ListedByStage,
        callback=_top_options,
        epilog="`twoarm COMMAND --help` lists a command's options.",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for entries in STAGES.values():
        for entry in entries:
            if isinstance(entry, CommandGroup):
                _add_group(top, entry)
            else:
                _add_command(top, entry)
    return top


app = _build_app()
