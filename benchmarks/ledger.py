"""Resuming and reporting on a large study, whose results are scripted."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from random import Random

from benchmarks.setting import Setting, cost_of, opened, seconds_of
from scripted_ledger import enlarged, tool_call, traffic, write_ledger
from twoarm.agents.gateway.dialect import Item
from twoarm.core.storage import sha256
from twoarm.protocol.experiment import Experiment
from twoarm.trials.schedule import schedule

_REPEATS, _TOOL_CALLS = 5, 15


def resume_and_report(setting: Setting) -> Iterator[str]:
    small = setting.frozen("bubblewrap", 1, _REPEATS)
    for trials in (1000, 10_000):
        study = shutil.copytree(small, setting.new_folder() / "study")
        _fill(study, trials)
        resume, report = cost_of(study, "run", "p"), cost_of(study, "report", "p")
        page = study / "analysis/p/report.html"
        yield (
            f"{trials:,} trials: resuming for the last one {resume.seconds:.1f} s and {resume.megabytes:.0f} MB, "
            f"report {report.seconds:.1f} s and {report.megabytes:.0f} MB, index {page.stat().st_size / 1e6:.1f} MB"
            f"{_opening(setting, page)}."
        )
    yield "Target: about linear, and under 15 s to resume, 30 s to report, 500 MB, and 2 s to open the index."


def _fill(study: Path, trials: int) -> None:
    """Copies the study's one task under new ids, freezes those, and records all trials but one."""
    frozen = opened(study)
    experiment, files, wanted = frozen.experiment, frozen.files, enlarged(frozen, trials // 2 // _REPEATS).lock
    (instance,) = experiment.instances.values()
    tasks = [instance.task.model_copy(update={"id": name}) for name in wanted.tasks]
    for task in tasks:
        folder = shutil.copytree(study / "tasks" / instance.task.id, study / "tasks" / task.id)
        (folder / "task.json").write_bytes(task.to_json())
    grown = Experiment(files.study, experiment.protocol, experiment.pins, tasks)
    lock = grown.lock(wanted.platform, wanted.trees, wanted.checks).to_json()
    files.lock.write_bytes(lock)
    files.pins.write_bytes(experiment.pins.model_copy(update={"lock_sha256": sha256(lock)}).to_json())
    frozen, letters = opened(study), Random(0).choices("RFA", k=trials)
    last = schedule(wanted.tasks, wanted.arms, _REPEATS, wanted.seed)[-1].arm
    results = {arm: letters[n::2][: trials // 2 - (arm == last)] for n, arm in enumerate(wanted.arms)}
    text, recorded = "+a line of a patch or a message\n" * 30, _traffic()
    write_ledger(frozen, results, text=text, files=lambda _: recorded, calls=_TOOL_CALLS + 1)


def _traffic() -> dict[str, bytes]:
    """A transcript of about 50 kB: a system prompt, a layer with ten sections, and tool calls with their results."""
    guide = "".join(f"# Topic {n}\n\nAlways mind the rule with the number {n}.\n\n" for n in range(10))
    source = "".join(f'{n}\t    if amount < limits["{n}"]: return rounded(amount)\n' for n in range(32))
    commands = ("rg -n rounded src", "sed -n 1,32p src/money.py", "sed -i s/1/2/ src/money.py", "python -m pytest -q")
    transcript = [Item("system", "Work with care, and keep to the task.\n" * 450), Item("user", guide)]
    for number in range(_TOOL_CALLS):
        transcript += [Item("assistant", "I will look at how amounts are rounded.")]
        transcript += tool_call(f"{commands[number % len(commands)]} # {number}", source)
    files: dict[str, bytes] = traffic(transcript, {"AGENTS.md": guide})
    return files


def _opening(setting: Setting, page: Path) -> str:
    if not shutil.which("chromium"):
        return ""
    options = ["--headless", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *options, f"--user-data-dir={setting.new_folder()}", "--dump-dom", page.as_uri()]
    return f", {seconds_of(lambda: subprocess.run(command, capture_output=True, check=True)):.1f} s in a new Chromium"
