"""A box's clock and memory limit count only what is the box's own."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twoarm.sandbox.bubblewrap import Bubblewrap
from twoarm.sandbox.confinement import Cgroups
from twoarm.sandbox.interface import BoxSpec, OutOfMemory, Resources
from twoarm.sandbox.load import CpuWait, Sample
from twoarm.sandbox.supervision import Supervisor, cgroup_limit

MB = 1024**2
COMPUTE = "import time\nwhile time.process_time() < {}: pass"


def run_python(sandbox, code, seconds, **resources):
    with sandbox.open(BoxSpec(resources=Resources(**resources))) as box:
        return box.run([next(iter(sandbox.system.pythons.values())), "-c", code], seconds)


def test_waiting_for_a_processor_that_others_use_is_not_the_commands_time(kind, usable):
    sandbox = usable(kind)
    with ExitStack() as hogs:
        for _ in range(4 * os.cpu_count()):
            # Each in a session of its own, since the scheduler may share time among sessions first.
            hog = subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True)
            hogs.enter_context(hog)
            hogs.callback(hog.kill)
        result = run_python(sandbox, COMPUTE.format(0.8), seconds=2)
    assert result.ok, result
    assert result.waited_seconds > 0


def test_a_command_that_crowds_itself_gets_no_time_for_it(usable):
    code = f"import os\nfor _ in range(3): os.fork()\n{COMPUTE.format(0.5)}\nos.wait()"
    assert run_python(usable("auto"), code, seconds=1, cpus=1).limit == "time"


@given(st.integers(1, 8), st.integers(1, 4), st.integers(0, 8), st.integers(1, 20))
def test_the_time_left_after_waiting_is_what_an_idle_machine_would_take(threads, cpus, others, seconds):
    share = min(1, cpus / (threads + others))  # of a processor, for each thread
    wait = CpuWait(cpus, Sample())
    for at in range(1, seconds + 1):
        totals = dict.fromkeys(map(str, range(threads)), (share * at, (1 - share) * at))
        wait.add(at, Sample(totals, box=threads * share * at, machine=(threads + others) * share * at))
    on_an_idle_machine = threads * share * seconds / min(threads, cpus)
    assert seconds - wait.waited(seconds) == pytest.approx(on_an_idle_machine)


PAUSED = """
import sys
from twoarm.core.work import Progress
from twoarm.sandbox.choice import default_image, open_sandbox
from twoarm.sandbox.interface import BoxSpec

class StopsTwoarm:
    "A link is asked as soon as the command runs."
    asked = False
    def excused_seconds(self): return 0
    def wants_end(self):
        if not self.asked:
            self.asked = True
            import os, signal
            os.kill(os.getpid(), signal.SIGSTOP)

with open_sandbox(sys.argv[1], default_image(), [], Progress()).open(BoxSpec()) as box:
    result = box.run(["sleep", "6"], 4.5, {}, StopsTwoarm())
print(result.ok, round(result.paused_seconds) >= 3)
"""


def test_a_pause_of_twoarm_is_not_the_commands_time(kind):
    with subprocess.Popen([sys.executable, "-c", PAUSED, kind], stdout=subprocess.PIPE, text=True) as twoarm:
        os.waitpid(twoarm.pid, os.WUNTRACED)
        subprocess.run(["sleep", "4"], check=True)
        twoarm.send_signal(signal.SIGCONT)
        assert twoarm.stdout.read().split() == ["True", "True"]


@pytest.mark.parametrize(
    ("counts", "limit"),
    [
        ({"memory.events oom_kill": 1, "memory.events oom": 1}, "memory"),
        ({"memory.oom_control oom_kill": 1, "memory.max_usage_in_bytes": 100 * MB}, "memory"),
        ({"memory.events oom_kill": 1, "memory.events oom": 0}, OutOfMemory),
        ({"memory.oom_control oom_kill": 1, "memory.max_usage_in_bytes": 40 * MB}, OutOfMemory),
    ],
)
def test_a_kill_for_memory_is_the_boxs_limit_only_if_the_box_reached_it(counts, limit):
    if limit is OutOfMemory:
        with pytest.raises(OutOfMemory):
            cgroup_limit(counts, {}, 100 * MB)
    else:
        assert cgroup_limit(counts, {}, 100 * MB) == limit


@pytest.mark.parametrize("has_cgroups", [True, False])
def test_a_machine_that_runs_out_of_memory_is_no_limit_of_the_box(usable, has_cgroups, monkeypatch):
    """A small cgroup around the box stands for the machine."""
    usable("bubblewrap")
    if not (parents := Cgroups.find()):
        pytest.skip("needs the right to make cgroups")
    machine = parents.memory / f"twoarm-test-{os.getpid()}"
    is_version_2 = parents.memory == parents.processes
    machine.mkdir()
    try:
        (machine / ("memory.max" if is_version_2 else "memory.limit_in_bytes")).write_text(str(64 * MB))
        (machine / ("memory.swap.max" if is_version_2 else "memory.swappiness")).write_text("0")
        if has_cgroups:
            if is_version_2:
                (machine / "cgroup.subtree_control").write_text("+memory +pids")
            inside = Cgroups(machine, machine if is_version_2 else parents.processes)
            monkeypatch.setattr(Cgroups, "find", lambda: inside)
        sandbox = Bubblewrap(cgroups=has_cgroups)
        if not has_cgroups:
            pin = sandbox._launcher.cpus.pin

            def pin_in_the_machine(pid, count):
                (machine / "cgroup.procs").write_text(str(pid))
                return pin(pid, count)

            monkeypatch.setattr(sandbox._launcher.cpus, "pin", pin_in_the_machine)
        with pytest.raises(OutOfMemory):
            run_python(sandbox, f"import time; time.sleep(0.3); held = b'x' * {200 * MB}", 30, memory=1024 * MB)
    finally:
        machine.rmdir()


def test_a_wait_for_a_processor_during_a_rate_limit_comes_off_the_clock_once(monkeypatch):
    """Ten seconds pass. The provider takes the first six, in which the agent also waits three for a processor."""
    second = 0

    def ended_within(_):
        nonlocal second
        second += 1
        return second == 10

    clock = SimpleNamespace(now=lambda: second, paused_seconds=lambda: 0, catch_up=lambda seconds: None)
    monkeypatch.setattr("twoarm.sandbox.supervision.clock", clock)
    link = SimpleNamespace(excused_seconds=lambda: min(second, 6), wants_end=lambda: False)
    cpu = SimpleNamespace(waited=lambda at: min(second, 6) / 2, worked=0)
    supervisor = Supervisor(60, MB, link)
    supervisor.start()
    supervisor.watch(ended_within, lambda: None, SimpleNamespace(is_exceeded=lambda ended: False), cpu, Sample)
    assert supervisor.exit(0, None).seconds == 4
