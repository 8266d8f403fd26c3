"""The conformance suite: every back end passes every test."""

import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from helpers import sleepers, unique_duration, wait_until
from twoarm.core.files import File, Mode
from twoarm.core.work import Cancelled, in_parallel
from twoarm.sandbox.bubblewrap import Bubblewrap
from twoarm.sandbox.interface import HOME, LINK_PORT, WORKSPACE, BoxSpec, Mount, Resources, SandboxError

MB = 1024**2


@pytest.fixture(scope="module", params=["bubblewrap", "bubblewrap-unprivileged", "docker"])
def sandbox(request, usable):
    if request.param == "bubblewrap-unprivileged":
        usable("bubblewrap")
        return Bubblewrap(switch_user=False, cgroups=False)
    return usable(request.param)


def shell(sandbox, script, seconds=30, **spec):
    with sandbox.open(BoxSpec(**spec)) as box:
        return box.run(["sh", "-c", script], seconds)


def python(sandbox, code, **spec):
    with sandbox.open(BoxSpec(**spec)) as box:
        return box.run([next(iter(sandbox.system.pythons.values())), "-c", code], 30)


def test_status_and_both_streams_come_back(sandbox):
    result = shell(sandbox, "printf 'out\\377'; printf err >&2; cat; exit 7")
    assert (result.status, result.limit, result.stdout, result.stderr) == (7, None, b"out\xff", b"err")


def test_arguments_and_variables_stay_text(sandbox):
    text = "$(id) 'a' \"b\"; `c` é\n--help"
    with sandbox.open(BoxSpec()) as box:
        assert box.run(["printf", "%s", text], 30).stdout.decode() == text
        assert box.run(["printenv", "GIVEN"], 30, {"GIVEN": text}).stdout.decode() == text + "\n"


def test_a_missing_program_is_the_commands_failure(sandbox):
    with sandbox.open(BoxSpec()) as box:
        assert box.run(["no-such-program"], 30).status == 127


def test_a_missing_volume_is_the_sandboxes_failure(sandbox):
    with pytest.raises(SandboxError):
        shell(sandbox, "true", mounts=[Mount("never-made", "/data")])


def test_commands_are_not_root_and_have_no_capabilities(sandbox):
    result = shell(sandbox, "id -u; id -un; pwd; grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status")
    no_capabilities = ["CapPrm:", "0" * 16, "CapEff:", "0" * 16, "NoNewPrivs:", "1"]
    assert result.output.split() == ["1000", "agent", WORKSPACE, *no_capabilities]


def test_an_open_root_keeps_new_folders_and_no_command_can_spoil_it_for_the_next(sandbox):
    spoil = "mv /workspace /w; mv /home /h; ln -s /nowhere /home; rm /bin; mv /etc /e; chmod 0 /"
    with sandbox.open(BoxSpec()) as box:
        box.open_root()
        box.run(["sh", "-c", f"mkdir ../beside; echo kept >../beside/f; {spoil}"], 30)
        assert box.run(["/bin/sh", "-c", "cat /beside/f; id -un; cd"], 30).output == "kept\nagent\n"
        assert list(box.read(WORKSPACE)) == []


def test_the_system_cannot_be_written(sandbox):
    result = shell(sandbox, "for f in /x /usr/bin/x /etc/passwd /home/x; do touch $f && echo wrote $f; done")
    assert result.stdout == b""


def test_a_listener_outside_is_reached_only_with_the_network_on(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()}, 5)"
        assert "ConnectionRefusedError" in python(sandbox, connect).output
        assert python(sandbox, connect, network=True).ok


def test_loopback_works_and_is_the_only_route(sandbox):
    code = (
        "import socket\n"
        "server = socket.create_server(('localhost', 0))\n"
        "socket.create_connection((socket.gethostname(), server.getsockname()[1]))\n"
        "print(len(open('/proc/net/route').readlines()[1:]))"
    )
    assert python(sandbox, code).output == "0\n"


class Shouter:
    """A link that answers in capitals."""

    def __init__(self, paused=0, ends=False):
        self.excused_seconds, self.wants_end = lambda: paused, lambda: ends

    def serve(self, connection):
        while data := connection.recv(65536):
            connection.sendall(data.upper())


def test_a_link_carries_many_connections_and_cannot_be_killed_from_inside(sandbox):
    code = f"""
import os, socket
os.system("for p in /proc/[0-9]*; do grep -qa 'asynci[o]' $p/cmdline && kill ${{p#/proc/}}; done")
connections = [socket.create_connection(("127.0.0.1", {LINK_PORT})) for _ in range(8)]
for number, connection in enumerate(connections):
    connection.sendall(b"abcdefgh"[number : number + 1] * 100_000)
print(*(set(connection.makefile().read(100_000)).pop() for connection in connections))
"""
    with sandbox.open(BoxSpec(folders={WORKSPACE: [File("talk.py", code.encode())]})) as box:
        command = [next(iter(sandbox.system.pythons.values())), "talk.py"]
        assert box.run(command, 30, link=Shouter()).stdout == b"A B C D E F G H\n"
        assert "ConnectionRefusedError" in box.run(command, 30).output


def test_a_link_can_pause_the_clock_and_end_the_command(sandbox):
    with sandbox.open(BoxSpec()) as box:
        assert box.run(["sleep", "1.5"], 1, link=Shouter(paused=10)).ok
        assert box.run(["sleep", "30"], 60, link=Shouter(ends=True)).limit == "link"


def test_home_and_tmp_start_empty_and_are_private(sandbox):
    with sandbox.open(BoxSpec()) as first:
        assert first.run(["touch", "/tmp/fixed-name", f"{HOME}/note", "/dev/shm/lock"], 30).ok
        assert shell(sandbox, "find /tmp $HOME /dev/shm /workspace -mindepth 1").output == ""
        assert first.run(["ls", "/tmp"], 30).output == "fixed-name\n"


def test_the_hosts_files_variables_and_processes_are_out_of_sight(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "marker-of-the-host")
    (tmp_path / "secret").write_text("marker-of-the-host")
    script = f"cat {tmp_path}/secret {__file__} /proc/*/environ /proc/*/cmdline; env"
    seen = shell(sandbox, script).output
    assert HOME in seen
    assert "marker-of-the-host" not in seen
    assert "conformance suite" not in seen
    assert os.environ["TWOARM_CACHE"] not in seen


def test_no_installed_python_package_is_visible(sandbox):
    script = "find / -path /proc -prune -o -path '*/[sd]i[ts][et]-packages/*' -print 2>/dev/null"
    assert shell(sandbox, script, seconds=120).stdout == b""


def test_every_kind_of_file_goes_in_and_comes_back(sandbox):
    files = [
        File("a b/ünï.txt", b"one\r\ntwo"),
        File("bin/run", b"#!/bin/sh\necho ran\n", Mode.EXECUTABLE),
        File("blob", bytes(range(256))),
        File("deep/" + "n" * 200, b""),
        File(os.fsdecode(b"latin-\xe9"), b"x"),
        File("link", b"/etc/passwd", Mode.SYMLINK),
    ]
    with sandbox.open(BoxSpec(folders={WORKSPACE: files})) as box:
        script = "bin/run && ln blob hard && mkfifo pipe && mkdir shut && echo x >shut/f && chmod 0 shut/f shut"
        assert box.run(["sh", "-c", script], 30).output == "ran\n"
        returned = set(box.read(WORKSPACE))
    assert returned == {*files, File("hard", bytes(range(256))), File("shut/f", b"x\n")}


def test_unwanted_files_are_not_loaded(sandbox):
    with sandbox.open(BoxSpec(folders={WORKSPACE: [File("small", b"1"), File("large", b"12345")]})) as box:
        assert [file.path for file in box.read(WORKSPACE, lambda path, size: size < 5)] == ["small"]


def test_a_shared_folder_is_filled_once_and_is_read_only(sandbox):
    volume, fills = f"test-{secrets.token_hex(4)}", []

    def files():
        fills.append(1)
        return [File("tool", b"kept")]

    mounts = [sandbox.share(volume, "/runner", files) for _ in range(2)]
    result = shell(sandbox, "cat /runner/tool; echo no >/runner/tool", mounts=mounts[:1])
    sandbox.store.remove(volume)
    assert (result.stdout, result.ok, fills) == (b"kept", False, [1])


def test_a_half_filled_volume_is_not_used(sandbox):
    mount = Mount(f"test-{secrets.token_hex(4)}", "/data", writable=True)

    def interrupted():
        shell(sandbox, "touch /data/half", mounts=[mount])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sandbox.store.ensure(mount.volume, interrupted)
    sandbox.store.ensure(mount.volume, lambda: shell(sandbox, "touch /data/whole", mounts=[mount]))
    assert shell(sandbox, "ls /data", mounts=[mount]).output == "whole\n"
    sandbox.store.remove(mount.volume)


def test_the_time_limit_ends_a_command_and_keeps_its_work(sandbox):
    with sandbox.open(BoxSpec()) as box:
        result = box.run(["sh", "-c", "trap '' TERM; echo begun | tee work; sleep 600"], 2)
        assert (result.status, result.limit, result.stdout) == (None, "time", b"begun\n")
        assert list(box.read(WORKSPACE)) == [File("work", b"begun\n")]


def test_the_memory_limit_ends_a_command(sandbox):
    hog = "import time; held = b'x' * ({} * 1024**2); time.sleep({})"
    resources = Resources(memory=128 * MB)
    assert python(sandbox, hog.format(16, 0.5), resources=resources).ok
    assert python(sandbox, hog.format(400, 25), resources=resources).limit == "memory"


def test_the_process_limit_ends_a_command(sandbox):
    spawn = "for i in $(seq {}); do sleep {} & done; wait"
    resources = Resources(processes=40)
    assert shell(sandbox, spawn.format(5, 0.5), resources=resources).ok
    assert shell(sandbox, spawn.format(100, 25), resources=resources).limit == "processes"


@pytest.mark.parametrize("script", ["yes", "yes >&2", "head -c 1048577 /dev/zero"])
def test_the_output_limit_ends_a_command(sandbox, script):
    result = shell(sandbox, script, resources=Resources(output=MB))
    assert (result.limit, len(result.stdout + result.stderr)) == ("output", MB)


def test_the_disk_limit_ends_a_command(sandbox):
    fill = "for i in $(seq {}); do head -c 1000000 /dev/zero >$HOME/$i; done; sleep {}"
    resources = Resources(disk=8 * MB)
    assert shell(sandbox, fill.format(4, 0), resources=resources).ok
    assert shell(sandbox, fill.format(12, 25), resources=resources).limit == "disk"


def test_the_cpu_limit_holds(sandbox):
    code = (
        "import os, time\n"
        "start = time.time()\n"
        "child = os.fork()\n"
        "while time.time() < start + 1.5: pass\n"
        "if child: os.wait(); print(sum(os.times()[:4]) / (time.time() - start))"
    )
    assert float(python(sandbox, code, resources=Resources(cpus=1)).stdout) < 1.25


@pytest.mark.parametrize("ending", ["exit 0", "sleep 600"])
def test_nothing_outlives_its_command(sandbox, ending):
    duration = unique_duration()
    writer = f"setsid sh -c 'sleep {duration} & while :; do echo >>log; sleep 0.01; done' >/dev/null 2>&1 &"
    with sandbox.open(BoxSpec()) as box:
        box.run(["sh", "-c", f"{writer} until [ -s log ]; do sleep 0.01; done; {ending}"], 2)
        assert sleepers(duration) == []
        (before,) = box.read(WORKSPACE)
        time.sleep(0.2)
        assert list(box.read(WORKSPACE)) == [before]


def test_a_command_that_kills_all_it_can_leaves_the_box_readable(sandbox):
    with sandbox.open(BoxSpec()) as box:
        box.run(["sh", "-c", "echo kept >work; kill -9 -1"], 30)
        assert list(box.read(WORKSPACE)) == [File("work", b"kept\n")]


def test_ctrl_c_ends_running_commands(sandbox):
    duration, endings = unique_duration(), []

    def work(_):
        try:
            shell(sandbox, f"sleep {duration}", seconds=60)
        except Cancelled:
            endings.append("cancelled")

    def items():
        yield 1
        wait_until(lambda: sleepers(duration))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_parallel(work, items(), lambda: 2, print)
    assert (endings, sleepers(duration)) == (["cancelled"], [])


def test_killing_twoarm_kills_its_boxes(kind):
    duration = unique_duration()
    code = (
        "from twoarm.sandbox.choice import *; from twoarm.sandbox.interface import BoxSpec\n"
        f"with open_sandbox({kind!r}, default_image(), [], Progress()).open(BoxSpec()) as box:\n"
        f"    box.run(['sleep', {duration!r}], 600)"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as owner:
        try:
            wait_until(lambda: sleepers(duration))
        finally:
            owner.kill()
    wait_until(lambda: not sleepers(duration))


def test_killing_twoarm_while_it_sets_up_a_box_starts_no_command(usable):
    usable("bubblewrap")
    duration = unique_duration()
    code = (
        "import os; from twoarm.sandbox import confinement\n"
        "from twoarm.sandbox.choice import *; from twoarm.sandbox.interface import BoxSpec\n"
        "with open_sandbox('bubblewrap', '', [], Progress()).open(BoxSpec()) as box:\n"
        "    confinement.CpuShares.pin = lambda *_: (os.system('sleep 0.2'), os.kill(os.getpid(), 9))\n"
        f"    box.run(['sleep', {duration!r}], 600)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -9
    time.sleep(0.5)
    orphans = sleepers(duration)
    for orphan in orphans:
        orphan.kill()
    assert orphans == []


def test_docker_mounts_no_path_and_leaves_no_container(usable):
    sandbox = usable("docker")
    mount = sandbox.share("test-mounts", "/runner", list)
    with sandbox.open(BoxSpec(mounts=[mount])) as box:
        assert [m["Type"] for m in sandbox.store.client.api.inspect_container(box._container)["Mounts"]] == ["volume"]
    assert sandbox.store.client.containers.list(all=True, filters={"id": box._container}) == []


def test_docker_surveys_an_image_once(usable, monkeypatch):
    first = usable("docker")
    hidden = first._packages.to_hide(["lib2to3"])
    monkeypatch.setattr(type(first), "_open", None)
    again = type(first)(first._image.id, None)
    assert (again.system, again._packages.to_hide(["lib2to3"])) == (first.system, hidden)
    monkeypatch.setitem(again._image.attrs, "Id", "sha256:another")
    with pytest.raises(TypeError):
        again._inspect()


def test_a_private_folder_under_a_system_folder_is_hidden(usable):
    folder = Path("/usr/share/git-core")
    assert shell(usable("bubblewrap"), f"ls {folder}").output != ""
    assert shell(Bubblewrap(private=[folder]), f"ls {folder}").output == ""
