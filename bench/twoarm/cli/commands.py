"""Every command with its options and help, and at the end the table that says where each one's work is done.

A command's options are a named tuple, whose docstring is the command's help. The first line is its summary in
`twoarm --help`. Help and completion need only this file, so it imports nothing that is slow to load.
"""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Context, Option

from twoarm.scoring.outcomes import OUTCOMES
from twoarm.stats.criteria import Population

DEFAULT_JOBS = min(4, os.cpu_count() or 1)


class SandboxName(StrEnum):
    auto = "auto"
    bubblewrap = "bubblewrap"
    docker = "docker"


class PartName(StrEnum):
    kind = "kind"
    file = "file"
    section = "section"


class GateName(StrEnum):
    silent_revert = "silent-revert"
    scope = "scope"


def _protocol_names(context: Context, incomplete: str) -> list[str]:
    study = Path(context.find_root().params.get("study") or "")
    return sorted(path.stem for path in study.glob("protocols/*.yaml") if path.stem.startswith(incomplete))


_PROTOCOL_HELP = "The protocol in protocols/NAME.yaml."
_TASK_HELP = "A task's id, or its commit."

ProtocolName = Annotated[str, Argument(metavar="NAME", autocompletion=_protocol_names, help=_PROTOCOL_HELP)]
AnyProtocolName = Annotated[str | None, Argument(metavar="NAME", autocompletion=_protocol_names, help=_PROTOCOL_HELP)]
Repo = Annotated[str, Argument(metavar="REPO", help="A git repository, a folder inside one, or an address to clone.")]
OnlyProject = Annotated[str | None, Option(metavar="NAME", help="Keep to this project of the study.")]
WhichProject = Annotated[str | None, Option(metavar="NAME", help="Use this project of the study, not its first.")]
Jobs = Annotated[int, Option("--jobs", "-j", min=1, max=256, metavar="N", help="Work on this many at once.")]
ClusterJobs = Annotated[
    int | None,
    Option(
        "--jobs",
        "-j",
        min=1,
        max=4096,
        metavar="N",
        help=f"Work on this many at once. The default is {DEFAULT_JOBS}, or all of a cluster's threads.",
    ),
]
RunJobs = Annotated[
    int | None,
    Option(
        "--jobs",
        "-j",
        min=1,
        max=4096,
        metavar="N",
        help="Run this many trials at once. By default, as many run as the machine and the provider allow.",
    ),
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Do the work on this Dask cluster.")]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="Stop once this many tasks are accepted in all.")]
SandboxChoice = Annotated[
    SandboxName, Option(help="Use this sandbox. `auto` takes bubblewrap where it works, else Docker.")
]
Image = Annotated[str | None, Option(metavar="NAME", help="Use this base image for Docker.")]
RunnerName = Annotated[
    str, Option(metavar="NAME", help="Use this runner: a built-in one, such as codex, or runners/NAME.yaml.")
]
Model = Annotated[str | None, Option(metavar="ID", help="Have the runner use the model with this full id.")]
Timestamp = Annotated[str | None, Option(metavar="URL", help="Have this RFC 3161 authority timestamp the hash.")]
Tag = Annotated[bool, Option("--tag", help="Put the hash in a tag of the git repository that holds the study.")]


class DemoOptions(NamedTuple):
    """Run a whole study of a sample project, with a scripted agent."""

    folder: Annotated[Path, Argument(metavar="DIR", help="The folder in which to write the study.")]
    jobs: Jobs = DEFAULT_JOBS


class InitOptions(NamedTuple):
    """Start a study of a repository.

    Writes study.yaml and protocols/ablation.yaml.
    """

    repository: Repo
    sandbox: SandboxChoice = SandboxName.auto
    image: Image = None


class AddOptions(NamedTuple):
    """Add a further project to the study.

    It has its own toolchain, settings and layer. One protocol can then pool the tasks of all projects.
    """

    repository: Repo
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="Name the project. The default is its folder's name.")
    ] = None


class MineOptions(NamedTuple):
    """Find bug fixes and validate them as tasks.

    Takes the newest first, and continues where it stopped. Several projects share the limit evenly.
    """

    rev: Annotated[
        str, Option(metavar="RANGE", help="Mine the history of this revision, or a range such as v1.0..main.")
    ] = "HEAD"
    since: Annotated[
        str | None,
        Option(metavar="DATE", help="Keep to the changes merged on or after this day in UTC, such as 2026-01-31."),
    ] = None
    project: OnlyProject = None
    limit: Limit = None
    issues: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Read issues from this CSV or JSON export of GitLab, Jira or Linear."),
    ] = None
    keep_going: Annotated[
        bool, Option("--keep-going", help="Try every candidate, even when they keep failing alike.")
    ] = False
    jobs: ClusterJobs = None
    scheduler: Scheduler = None


class ShellOptions(NamedTuple):
    """Open a shell in the box where a task's tests run.

    It holds the base with the hidden tests, and has the task's variables and services. A candidate that was rejected or
    could not be checked opens too, as far as its environment builds. Nothing done there is kept.
    """

    task: Annotated[str, Argument(metavar="ID", help=_TASK_HELP)]
    command: Annotated[
        list[str] | None, Argument(metavar="-- COMMAND", help="Run this in place of a shell, and fail if it does.")
    ] = None
    fix: Annotated[bool, Option("--fix", help="Apply the reference fix too.")] = False


class PlanOptions(NamedTuple):
    """Show what your tasks can answer, and the time and spend.

    Options take the place of the protocol's numbers. With no NAME, it needs no study and uses the defaults shown.
    """

    name: AnyProtocolName = None
    tasks: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Plan for this many tasks. The default is as many as it takes."),
    ] = None
    effect: Annotated[
        float | None, Option(metavar="X", help="Look for this difference in rate. The default is 0.1.")
    ] = None
    discordance: Annotated[
        float | None,
        Option(metavar="X", help="Expect two arms to disagree on this share of tasks. The default is 0.2."),
    ] = None
    power: Annotated[float | None, Option(metavar="X", help="Aim for this power. The default is 0.8.")] = None
    alpha: Annotated[
        float | None, Option(metavar="X", help="Test at this two-sided significance level. The default is 0.05.")
    ] = None
    margin: Annotated[
        float | None, Option(metavar="X", help="Also plan for equivalence within this margin: 0.1 is 10 points.")
    ] = None
    arms: Annotated[
        int | None,
        Option(min=2, max=1000, metavar="N", help="Plan for this many arms, counting the control. The default is 2."),
    ] = None
    repeats: Annotated[
        int | None,
        Option(min=1, max=1000, metavar="N", help="Run each task this many times in each arm. The default is 1."),
    ] = None
    population: Annotated[
        Population | None, Option(help="Plan for a claim about these tasks only, or about similar ones, the default.")
    ] = None
    sequential: Annotated[
        bool | None, Option("--sequential/--fixed", help="Let the run stop early, or have it use every task.")
    ] = None
    seconds: Annotated[float | None, Option(metavar="X", help="Expect each trial to take this many seconds.")] = None
    cost: Annotated[float | None, Option(metavar="X", help="Expect each trial to cost this much.")] = None
    jobs: RunJobs = None


class FreezeOptions(NamedTuple):
    """Lock a protocol and print its hash, to post before the run.

    Also writes the registration, which describes the study to other people.
    """

    name: ProtocolName
    timestamp: Timestamp = None
    tag: Tag = False
    posted: Annotated[
        list[str] | None, Option(metavar="WHERE", help="Record where you posted the hash. You may repeat this option.")
    ] = None
    jobs: Jobs = DEFAULT_JOBS


class RunOptions(NamedTuple):
    """Run and score the trials that are pending."""

    name: ProtocolName
    jobs: RunJobs = None
    scheduler: Scheduler = None
    rescore: Annotated[
        bool, Option("--rescore", help="Score saved patches again, to fill missing verdicts. No verdict is replaced.")
    ] = False
    pilot: Annotated[
        int | None, Option(min=1, metavar="N", help="Try a protocol that is not yet frozen on this many tasks.")
    ] = None


class StatusOptions(NamedTuple):
    """Show a run's progress, spend, faults and time left.

    It works from any terminal, never disturbs the run, and shows no outcome.
    """

    name: ProtocolName


class ReportOptions(NamedTuple):
    """Print the verdict, and write the report to analysis/NAME/."""

    name: ProtocolName


class AblateOptions(NamedTuple):
    """Do every step from init to report in one command.

    Runs init, mine, plan and freeze, waits for you to post the hash, then runs the trials and reports.
    """

    repository: Repo
    runner: RunnerName
    model: Model = None
    limit: Limit = None
    layer_from: Annotated[
        str | None, Option(metavar="REV", help="Take the layer from this revision, in place of HEAD.")
    ] = None
    yes: Annotated[bool, Option("--yes", "-y", help="Run without waiting after the hash is printed.")] = False
    sandbox: SandboxChoice = SandboxName.auto
    image: Image = None
    jobs: RunJobs = None


class ShowOptions(NamedTuple):
    """List the candidates, or show one with its logs.

    `twoarm tasks [ID]` does the same.
    """

    task: Annotated[str | None, Argument(metavar="ID", help=_TASK_HELP)] = None
    html: Annotated[bool, Option("--html", help="Write the review page to analysis/review/index.html.")] = False


class ApplyOptions(NamedTuple):
    """Apply the decisions that the review page saved.

    It applies all of them or none, and passes over those that it has applied before.
    """

    file: Annotated[Path, Argument(metavar="FILE", help="The file that the review page saved.")]
    jobs: Jobs = DEFAULT_JOBS


class UndoOptions(NamedTuple):
    """Take back the last review that was applied."""


class DraftOptions(NamedTuple):
    """Have a model write statements, and judge the hidden tests.

    It sends each task's fix and tests to the model, and continues where it stopped. Edited and frozen statements stay.
    """

    runner: RunnerName
    tasks: Annotated[
        list[str] | None, Argument(metavar="ID...", help="Tasks, by id or commit. The default is all that may gain.")
    ] = None
    model: Model = None
    spend: Annotated[float, Option(metavar="X", help="Stop once the study's drafts have cost this much in all.")] = 10
    jobs: Jobs = DEFAULT_JOBS


class AcceptOptions(NamedTuple):
    """Overrule the screen that rejected or flagged a candidate.

    The candidate must still pass validation.
    """

    task: Annotated[str, Argument(metavar="ID", help=_TASK_HELP)]
    reason: Annotated[str, Option(metavar="TEXT", help="Say why. The reason is kept with the decision.")]


class RejectOptions(NamedTuple):
    """Keep a task out of the protocols that you freeze from now on."""

    task: Annotated[str, Argument(metavar="ID", help=_TASK_HELP)]
    reason: Annotated[str, Option(metavar="TEXT", help="Say why. The reason is kept with the decision.")]


class ImportOptions(NamedTuple):
    """Validate SWE-bench instances of your projects as tasks."""

    file: Annotated[Path, Argument(metavar="FILE", help="SWE-bench instances, as JSON or JSON Lines.")]
    jobs: Jobs = DEFAULT_JOBS


class ControlsOptions(NamedTuple):
    """Check the scorer on your tasks, with scripted agents.

    Right fixes must pass. An empty change and every cheat must fail.
    """

    name: ProtocolName
    only: Annotated[
        list[str] | None, Option(metavar="CONTROL", help="Run just this control. You may repeat this option.")
    ] = None
    jobs: Jobs = DEFAULT_JOBS


class LeaveOneOutOptions(NamedTuple):
    """Write a protocol whose arms each lack one part of the layer."""

    source: ProtocolName
    by: Annotated[PartName, Option(help="Divide the layer into parts of this sort.")] = PartName.section
    level: Annotated[int, Option(min=1, max=6, metavar="N", help="Start a section at each heading of this level.")] = 2
    sham: Annotated[bool, Option("--sham", help="Put neutral text of the same length in place of the part.")] = False
    name: Annotated[
        str | None,
        Option("--name", metavar="NEW", help="Name the new protocol. The default is like NAME-by-section."),
    ] = None
    project: OnlyProject = None


class AmendOptions(NamedTuple):
    """Freeze your edits to a frozen protocol under a new name.

    The results that the edits cannot affect are carried over.
    """

    name: ProtocolName
    reason: Annotated[str, Option(metavar="TEXT", help="Say why. The reason is published with the lock.")]
    new_name: Annotated[
        str | None, Option("--as", metavar="NEW", help="Name the new protocol. The default is NAME-v2, then NAME-v3.")
    ] = None
    replace_verdicts: Annotated[
        bool, Option("--replace-verdicts", help="Drop every verdict, so that `run` scores each saved patch anew.")
    ] = False
    new_tasks: Annotated[bool, Option("--new-tasks", help="Add the tasks mined since the freeze.")] = False
    set_aside: Annotated[bool, Option("--set-aside", help="Go on even if some results cannot be carried over.")] = False
    timestamp: Timestamp = None
    tag: Tag = False
    jobs: Jobs = DEFAULT_JOBS


class AnalyzeOptions(NamedTuple):
    """Analyse a table of results from any harness.

    The table needs the columns task, arm and resolved. The result is exploratory.
    """

    files: Annotated[list[Path], Argument(metavar="FILE...", help="One CSV, or a SWE-bench result file for each arm.")]
    control: Annotated[str, Option(metavar="ARM", help="Compare the other arms with this one.")]
    margin: Annotated[
        float | None, Option(metavar="X", help="Also test for equivalence within this margin: 0.1 is 10 points.")
    ] = None
    alpha: Annotated[float, Option(metavar="X", help="Test at this two-sided significance level.")] = 0.05
    outcome: Annotated[
        str, Option(metavar="NAME", help=f"Take the verdict from a column check_NAME, or from: {', '.join(OUTCOMES)}.")
    ] = "resolved"
    no_worse: Annotated[
        list[str] | None,
        Option(metavar="NAME=X", help="Adopt an arm only if it is no worse on this outcome, within this margin."),
    ] = None
    population: Annotated[
        Population, Option(help="Say which tasks the result is about. these_tasks pairs trials by task and repeat.")
    ] = "similar_tasks"
    tasks: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Say how many tasks the benchmark has, for a leaderboard's results.json."),
    ] = None
    out: Annotated[Path | None, Option(metavar="DIR", help="Write the report's pages to this folder.")] = None


class VerifyOptions(NamedTuple):
    """Recheck a study or a public bundle.

    Checks the lock, the timestamp, the ledger, the artifacts and the report.
    """

    name: ProtocolName
    trust_root: Annotated[
        Path | None,
        Option(metavar="FILE", exists=True, dir_okay=False, help="Check the timestamp against this PEM certificate."),
    ] = None
    sha256: Annotated[
        str | None, Option("--sha256", metavar="HASH", help="Check the lock against the hash that was posted.")
    ] = None


class ExportOptions(NamedTuple):
    """Write a public bundle, or tasks or patches for other tools."""

    name: AnyProtocolName = None
    public: Annotated[bool, Option("--public", help="Write a bundle with no private text, for `verify`.")] = False
    swe_bench: Annotated[bool, Option("--swe-bench", help="Write the tasks as SWE-bench instances.")] = False
    harbor: Annotated[bool, Option("--harbor", help="Write the tasks as Harbor's task folders.")] = False
    predictions: Annotated[bool, Option("--predictions", help="Write the agents' patches, for SWE-bench.")] = False
    out: Annotated[Path | None, Option(metavar="DIR", help="Write to this folder. The default is in exports/.")] = None


class LayerOptions(NamedTuple):
    """Measure a repository's instruction layer.

    It needs no study, sandbox or key.
    """

    repo: Annotated[
        Path | None, Argument(metavar="REPO", help="A clone. The default is the study's, or the one you are in.")
    ] = None
    project: WhichProject = None
    rev: Annotated[str, Option("--rev", metavar="REV", help="Measure this revision.")] = "HEAD"
    history: Annotated[bool, Option("--history", help="List and plot the figures over time.")] = False
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Write the plot to this .png, .svg or .pdf. This implies --history.")
    ] = None
    check: Annotated[Path | None, Option(metavar="BASELINE", help="Fail if a figure has outgrown this.")] = None
    save: Annotated[Path | None, Option(metavar="BASELINE", help="Write the figures as a baseline.")] = None
    add: Annotated[list[str] | None, Option(metavar="PATTERN", help="Count these paths too.")] = None
    exempt: Annotated[list[str] | None, Option(metavar="PATTERN", help="Leave these paths out.")] = None


class BacktestOptions(NamedTuple):
    """Try a gate on history or on saved patches.

    Shows what the gate would have stopped, and what it would have blocked wrongly.
    """

    command: Annotated[
        list[str] | None,
        Argument(metavar="-- COMMAND", help="Your own gate, which fails a change by exiting with an error."),
    ] = None
    gate: Annotated[GateName | None, Option(help="Try this built-in gate, in place of a command.")] = None
    rev: Annotated[
        str | None, Option(metavar="RANGE", help="Replay the history of this revision, or a range such as v1.0..main.")
    ] = None
    trials: Annotated[str | None, Option(metavar="NAME", help="Replay this protocol's saved patches.")] = None
    incidents: Annotated[
        Path | None, Option(metavar="LIST", help="Read the commits that are known to have done harm from this file.")
    ] = None
    limit: Annotated[int | None, Option(min=1, max=10**9, metavar="N", help="Stop after the newest N commits.")] = None
    repo: Annotated[
        Path | None,
        Option("--repo", metavar="REPO", help="Use this clone. The default is the study's, or the one you are in."),
    ] = None
    project: WhichProject = None
    allow: Annotated[list[str] | None, Option(metavar="PATH", help="Have the scope gate allow this path.")] = None
    files: Annotated[
        Path | None, Option(metavar="LIST", help="Have the scope gate allow the paths in this file, one a line.")
    ] = None
    bare: Annotated[bool, Option("--bare", help="Build no environment for the commits.")] = False
    seconds: Annotated[int, Option(min=1, metavar="N", help="Let each run take this many seconds at most.")] = 600
    jobs: Jobs = DEFAULT_JOBS


class DoctorOptions(NamedTuple):
    """Check that this machine, and a runner, can run a study."""

    runner: Annotated[
        str | None, Option(metavar="NAME", help="Also run one tiny trial with this runner, to check it and its key.")
    ] = None
    model: Model = None
    effort: Annotated[str | None, Option(metavar="LEVEL", help="Have the model use this reasoning effort.")] = None


class SchemasOptions(NamedTuple):
    """Write JSON Schemas to schemas/, for editing the YAML files."""


class CleanOptions(NamedTuple):
    """Shrink the cache, and remove what killed runs left.

    The environments and agents that were used longest ago go first. No study is touched.
    """

    max_size: Annotated[str, Option(metavar="SIZE", help="Keep at most this much. 0 empties the cache.")] = "10GB"


class Command(NamedTuple):
    """A command. The function `NAME_command(terminal, root, options)` in `twoarm.cli.MODULE` does its work."""

    name: str
    options: type[Any]
    module: str


class CommandGroup(NamedTuple):
    """Commands under one name. The first of them runs when none is named."""

    name: str
    summary: str
    commands: list[Command]


# In the order of `twoarm --help`, under its headings.
STAGES: dict[str, list[Command | CommandGroup]] = {
    "A first study": [
        Command("demo", DemoOptions, "whole_study"),
        Command("init", InitOptions, "start"),
        Command("mine", MineOptions, "mining"),
        Command("plan", PlanOptions, "protocols"),
        Command("freeze", FreezeOptions, "protocols"),
        Command("run", RunOptions, "trials"),
        Command("status", StatusOptions, "trials"),
        Command("report", ReportOptions, "reports"),
        Command("ablate", AblateOptions, "whole_study"),
    ],
    "Tasks": [
        CommandGroup(
            "tasks",
            "List, review and reword the tasks.",
            [
                Command("show", ShowOptions, "tasks"),
                Command("apply", ApplyOptions, "review"),
                Command("undo", UndoOptions, "review"),
                Command("accept", AcceptOptions, "review"),
                Command("reject", RejectOptions, "review"),
                Command("draft", DraftOptions, "review"),
            ],
        ),
        Command("shell", ShellOptions, "shell"),
        Command("add", AddOptions, "start"),
        Command("import", ImportOptions, "mining"),
        Command("controls", ControlsOptions, "trials"),
    ],
    "Protocols": [
        Command("leave-one-out", LeaveOneOutOptions, "protocols"),
        Command("amend", AmendOptions, "protocols"),
    ],
    "Results": [
        Command("analyze", AnalyzeOptions, "reports"),
        Command("export", ExportOptions, "sharing"),
        Command("verify", VerifyOptions, "sharing"),
    ],
    "Layers and gates": [
        Command("layer", LayerOptions, "layer"),
        Command("backtest", BacktestOptions, "backtest"),
    ],
    "This machine": [
        Command("doctor", DoctorOptions, "start"),
        Command("schemas", SchemasOptions, "start"),
        Command("clean", CleanOptions, "clean"),
    ],
}
