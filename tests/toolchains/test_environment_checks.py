"""An environment is the one that was frozen, or it is built again, or nothing runs in it."""

import io
import json
import secrets
import threading
import zipfile
from base64 import b64encode
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from helpers import PYPROJECT, StudyFolder, calc_repo
from twoarm.core.files import File
from twoarm.sandbox.interface import BoxSpec, Resources, SandboxError
from twoarm.toolchains.environment import Dependencies, Environment
from twoarm.toolchains.installer import BuildError
from twoarm.toolchains.manager import Environments


def small_environment(sandbox):
    """With a volume of its own."""
    runtime, modules = next(iter(sandbox.system.pythons)), (f"m{secrets.token_hex(4)}",)
    needs = Dependencies(toolchain="python", runtime=runtime, packages=("iniconfig==2.0.0",), modules=modules)
    return Environment(needs, "", ())


def tamper(sandbox, mount, script):
    with sandbox.open(BoxSpec(mounts=[replace(mount, writable=True)])) as box:
        assert box.run(["sh", "-ec", f"cd {mount.path}; {script}"], 60).ok


def test_a_damaged_environment_is_built_again_and_no_box_opens_without_its_interpreter(kind, usable):
    sandbox = usable(kind)
    environments, environment = Environments(sandbox, None), small_environment(sandbox)
    (mount,) = environments.ensure(environment).mounts
    assert not environments.check(environment)
    tamper(sandbox, mount, "sed -i s/IniConfig/IniConfog/ lib/*/site-packages/iniconfig/__init__.py")
    assert environments.check(environment)
    tamper(sandbox, mount, "find . -mindepth 1 -delete")
    with pytest.raises(SandboxError, match="bin/python"), environments.open(environment, [], [], Resources()):
        pass
    assert environments.check(environment)
    with environments.open(environment, [], [], Resources()) as held:
        assert held.box.run(["python", "-c", "from iniconfig import IniConfig"], 60, held.variables).ok
    assert environments.rebuilds == 2
    sandbox.store.discard(mount.volume)


def test_an_interpreter_that_was_upgraded_in_place_stops_the_run(usable, monkeypatch):
    sandbox = usable("auto")
    environment = small_environment(sandbox)
    monkeypatch.setitem(sandbox.system.pythons, "3.8.999", sandbox.system.pythons[environment.dependencies.runtime])
    older = replace(environment, dependencies=environment.dependencies.model_copy(update={"runtime": "3.8.999"}))
    with pytest.raises(BuildError, match=r"(?s)install that version.*has to be 3\.8\.999"):
        Environments(sandbox, None).check(older)


def test_any_volume_is_checked_and_so_is_the_tool_that_fills_it(usable):
    sandbox, name = usable("auto"), secrets.token_hex(4)

    def tool():
        return sandbox.share(f"test-tool-{name}", "/opt/tool", lambda: [File("tool", b"1")])

    def contents():
        with sandbox.open(BoxSpec(mounts=[tool()])) as box:
            if not box.run(["cat", "/opt/tool/tool"], 60).ok:
                raise BuildError("The tool is missing.")
        return [File("agent", b"1")]

    def agent():
        return [sandbox.share(f"test-agent-{name}", "/opt/agent", contents)]

    environments = Environments(sandbox, None)
    assert not environments.check_volumes(lambda: [tool(), *agent()])
    for mount in (tool(), *agent()):
        tamper(sandbox, mount, "rm ./*")
    assert [environments.check_volumes(agent), environments.check_volumes(agent)] == [True, False]


def wheel_of(source):
    files = {"METADATA": "Metadata-Version: 2.1\nName: private\nVersion: 1\n", "RECORD": ""}
    files["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
        wheel.writestr("private.py", source)
        for name, text in files.items():
            wheel.writestr(f"private-1.dist-info/{name}", text)
    return content.getvalue()


@pytest.fixture
def private_package():
    package = SimpleNamespace(password=secrets.token_hex(8), wheel=wheel_of("value = 2"))

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            login = b64encode(f"user:{package.password}".encode()).decode()
            self.send_response(200 if self.headers["Authorization"] == f"Basic {login}" else 401)
            self.send_header("Content-Length", len(package.wheel))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(package.wheel)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        package.address = f"http://user:{package.password}@127.0.0.1:{server.server_port}/private-1-py3-none-any.whl"
        yield package
        server.shutdown()


def test_a_pin_holds_a_hash_and_no_password(usable, private_package, tmp_path):
    usable("bubblewrap")  # whose volumes are in the cache
    project = PYPROJECT.replace("version =", f'dependencies = ["private @ {private_package.address}"]\nversion =')
    repo = calc_repo(tmp_path / "repo", {"pyproject.toml": project, "AGENTS.md": "x"})
    repo.bug_and_fix("a", "import calc.a, private\ndef test_it():\n    assert calc.a.value() == private.value\n")
    study = StudyFolder.of(repo, tmp_path / "study", sandbox="bubblewrap")
    study.run("mine")
    files = [path for path in study.path.rglob("*") if path.is_file()]
    assert [path for path in files if private_package.password.encode() in path.read_bytes()] == []
    study.runner("agent", "sed -i s/1/2/ src/calc/a.py")
    study.protocol()
    study.run("freeze", "p")
    (locked,) = json.loads((study.path / "protocols/p.lock.json").read_text())["environments"].values()
    assert sorted(locked["hashes"]) == sorted(locked["packages"])

    original, private_package.wheel = private_package.wheel, wheel_of("value = 1")
    empty = {"TWOARM_CACHE": str(tmp_path / "empty cache")}
    refusal = study.run("run", "p", status=3, variables=empty).stderr
    assert "another file than the one that was pinned" in " ".join(refusal.split())
    assert private_package.password not in refusal
    private_package.wheel = original
    study.run("run", "p", variables=empty)
    assert study.json("report", "p")["arms"]["with"]["resolved"] == 1
