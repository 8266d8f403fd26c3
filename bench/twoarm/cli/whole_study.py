"""`demo` and `ablate`, which take a study from start to end."""

import sys
from pathlib import Path

import typer

from twoarm.agents.runner import load_runner
from twoarm.cli.commands import DEFAULT_JOBS, AblateOptions, DemoOptions
from twoarm.cli.mining import mine_tasks
from twoarm.cli.protocols import freeze_protocol
from twoarm.cli.reports import report_results
from twoarm.cli.start import start_study
from twoarm.cli.terminal import Terminal
from twoarm.cli.trials import run_trials
from twoarm.core.errors import Refused
from twoarm.protocol.files import ProtocolFiles
from twoarm.registration.freeze import check_choices, pin
from twoarm.sample.demo import create_sample_study
from twoarm.study.context import open_context
from twoarm.study.init import PROTOCOL, InitChoices
from twoarm.study.study import Study


def demo_command(terminal: Terminal, root: Path, options: DemoOptions) -> None:
    study = create_sample_study(root / options.folder)
    terminal.say(f"The sample study is in {study.root.resolve()}. A script plays its agent's model, at no cost.")
    with open_context(study, terminal) as context:
        mine_tasks(terminal, context, options.jobs)
    frozen = freeze_protocol(terminal, ProtocolFiles(study, PROTOCOL), options.jobs)
    run_trials(terminal, frozen, options.jobs)
    report_results(terminal, frozen)


def ablate_command(terminal: Terminal, root: Path, options: AblateOptions) -> None:
    choices = InitChoices(options.sandbox.value, options.image, options.runner, options.model, options.layer_from)
    load_runner(root / "runners", options.runner, options.model).upstream()  # a missing key should show at once
    start_study(terminal, root, options.repository, choices)
    files = ProtocolFiles(Study(root), PROTOCOL)
    check_choices(files, choices)
    if not files.lock.exists():
        with open_context(files.study, terminal) as context:
            protocol = files.read_protocol()
            pin(context, protocol, protocol.projects_of(files.study))  # a mistake should show before the slow mining
            mine_tasks(terminal, context, options.jobs or DEFAULT_JOBS, limit=options.limit)
    frozen = freeze_protocol(terminal, files, options.jobs, with_plan=True)
    question = f"Post that hash where others can see its date. Run the {frozen.lock.trials} trials now?"
    if not (options.yes or (sys.stdin.isatty() and typer.confirm(question, err=True))):
        terminal.document({"sha256": frozen.sha256, "trials": frozen.lock.trials, "confirmed": False})
        raise Refused(f"Nothing was run. Post the hash, then add --yes or use `twoarm run {PROTOCOL}`.")
    run_trials(terminal, frozen, options.jobs)
    report_results(terminal, frozen)
