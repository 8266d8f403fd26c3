"""What the rows share: the repository, mined studies, and ways to time things."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.repositories import project
from twoarm.core.work import Progress
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import Frozen, open_frozen
from twoarm.sandbox.choice import default_image, open_sandbox
from twoarm.sandbox.interface import Kind, SandboxError
from twoarm.study.study import Study
from twoarm.study.tasks import TaskStore

TRIAL_TASKS = 4
# Applies the oldest fix that its tree lacks, which is its task's, and makes each file that it changed unique.
_AGENT = """
for patch in /runner/*.patch; do git apply "$patch" 2>/dev/null && break; done
git apply --numstat "$patch" | cut -f3 | grep '[.]py$' | grep -v test | xargs -r sed -i "\\$a# $(date +%s%N)"
git apply --numstat "$patch" | cut -f3 | grep '[.]c$' | xargs -r sed -i "\\$a// $(date +%s%N)"
echo 'STATUS: fixed'
"""
# From a small process, since a child's peak memory starts at its parent's.
_MEASURE = """
import resource, subprocess, sys, time
began, status = time.perf_counter(), subprocess.call(sys.argv[1:])
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Skipped(Exception):
    pass


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def seconds_of(work: Callable[[], object], times: int = 1) -> float:
    """The median."""
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken)


def beside(what: str, seconds: float, baseline: str, baseline_seconds: float, target: str | None = None) -> str:
    ratio, aim = seconds / baseline_seconds, f", target {target}" if target else ""
    return f"{what}: {seconds:.2f} s. {baseline}: {baseline_seconds:.2f} s. Ratio {ratio:.2f}{aim}."


def twoarm(study: Path, *arguments: object, through: Sequence[str] = ()) -> str:
    command = [*through, sys.executable, "-m", "twoarm", "-C", str(study), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise SystemExit(f"twoarm {arguments[0]} failed:\n{(result.stdout + result.stderr)[-2000:]}")
    return result.stdout


def cost_of(study: Path, *arguments: object) -> Cost:
    seconds, kilobytes = twoarm(study, *arguments, through=[sys.executable, "-Sc", _MEASURE]).split()[-2:]
    return Cost(float(seconds), int(kilobytes) / 1024)


def opened(study: Path) -> Frozen:
    return open_frozen(ProtocolFiles(Study(study), "p"))


class Setting:
    def __init__(self, folder: Path, given: Path | None, **settings: object) -> None:
        self._folder, self.given, self._settings = folder, given, settings
        self._mined: dict[Kind, Path] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    @cached_property
    def repository(self) -> Path:
        return self.given or project(self.new_folder())

    def of(self, repository: Path, **settings: object) -> "Setting":
        """The setting for a row that needs a repository of its own kind, and perhaps more in study.yaml."""
        return Setting(self.new_folder(), repository, **settings)

    def new_study(self, kind: Kind, passes: int = 1) -> Path:
        try:
            open_sandbox(kind, default_image(), [], Progress())
        except SandboxError as error:
            raise Skipped(str(error)) from error
        twoarm(study := self.new_folder(), "init", self.repository, "--sandbox", kind)
        settings = yaml.safe_load((study / "study.yaml").read_text())
        (study / "study.yaml").write_text(
            yaml.safe_dump(settings | {"validation": {"passes": passes}, **self._settings})
        )
        return study

    def mined(self, kind: Kind) -> Path:
        if kind not in self._mined:
            twoarm(study := self.new_study(kind), "mine", "--limit", TRIAL_TASKS)
            self._mined[kind] = study
        return self._mined[kind]

    def frozen(
        self, kind: Kind, tasks: int, repeats: int, wait: int = 0, mined: Path | None = None, **more: object
    ) -> Path:
        """A new study with the protocol `p`: two arms, and an agent that waits so many seconds and fixes the bug."""
        study = shutil.copytree(mined or self.mined(kind), self.new_folder() / "study")
        if not (accepted := TaskStore(Study(study)).accepted()[:tasks]):
            raise Skipped("the repository gave no task.")
        arms = {"with": {"layer": {"dir": "guide"}}, "without": {"layer": "remove"}}
        protocol = {"hypothesis": "It is quick.", "runner": "quick", "control": "without", "arms": arms, **more}
        texts = {
            "guide/AGENTS.md": "Be quick.\n",
            "runners/quick.yaml": "command: [sh, /runner/agent.sh]\nfiles: quick\nscripted: true\n",
            "runners/quick/agent.sh": f"sleep {wait}{_AGENT}" if wait else _AGENT,
            "protocols/p.yaml": yaml.safe_dump(protocol | {"repeats": repeats, "tasks": [t.id for t in accepted]}),
        }
        for name, text in texts.items():
            (study / name).parent.mkdir(exist_ok=True)
            (study / name).write_text(text)
        for number, task in enumerate(reversed(accepted)):
            shutil.copy(study / "tasks" / task.id / "reference.patch", study / f"runners/quick/{number}.patch")
        twoarm(study, "freeze", "p")
        return study
