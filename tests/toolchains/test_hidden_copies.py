"""No other copy of the project can be read, in whatever form the system or a volume holds it."""

import io
import json
import tarfile
import zipfile

import pytest

from helpers import PYPROJECT, Repo, StudyFolder, write
from twoarm.agents.launch import mounts_without_copies
from twoarm.agents.runner import load_runner
from twoarm.core.errors import Refused
from twoarm.core.files import File
from twoarm.core.storage import digest
from twoarm.repository.git import open_repository
from twoarm.sandbox.installed import InstalledPackages, survey
from twoarm.sandbox.interface import BoxSpec
from twoarm.toolchains.environment import Dependencies, Environment
from twoarm.toolchains.manager import Environments

SOURCE = "def add(a, b): ...\nclass Sum: ...\n"


def zipped(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return stream.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:xz") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


SITE, GO = "lib/python3.12/site-packages", "example.org/Team/calc"
WHEEL = zipped({"tool/__init__.py": "", "tool/_vendor/calc/__init__.py": SOURCE})
COPIES = {
    ("python", "calc"): {
        f"{SITE}/tool/_vendor/calc/__init__.py": SOURCE,
        f"{SITE}/other/vendored/calc.py": "def rewritten(): ...",
        f"{SITE}/other/vendored/__pycache__/calc.cpython-312.pyc": "compiled",
        f"{SITE}/tool/compat/calc.py": SOURCE,
        f"{SITE}/tool/embedded/tool-1.0-py3-none-any.whl": WHEEL,
        "lib/python3.12/ensurepip/_bundled/tool.whl": WHEEL,
        "share/calc-2.0.egg": zipped({"calc.py": SOURCE}),
        "share/odd: name.tar.xz": tarred({"calc-2.0/src/calc/__init__.py": SOURCE.encode()}),
        "share/nested.tar.xz": tarred({"wheels/tool.whl": WHEEL}),
        "bin/zipapp": b"#!/usr/bin/env python3\n" + WHEEL,
        "bin/large-zipapp": b"#!/usr/bin/env python3\nPK" + bytes(2 * 1024**2) + WHEEL,
    },
    ("node", "@team/calc"): {
        "lib/node_modules/npm/node_modules/@team/calc/package.json": "{}",
        "lib/node_modules/tool/dist/compiled/calc/package.json": '{"name": "@team/calc"}',
        "share/calc.tgz": tarred({"package/package.json": b'{"name": "@team/calc"}'}),
    },
    ("go", GO): {
        f"go/src/cmd/vendor/{GO}/calc.go": "package calc",
        "modules/example.org/!team/calc/v2@v2.0.0/calc.go": "package calc",
        "modules/cache/download/example.org/!team/calc/@v/v1.1.0.zip": zipped({}),
        "src/checkout/go.mod": f"module {GO}\n",
    },
}
OTHERS = {
    f"{SITE}/tool/__init__.py": "#",
    f"{SITE}/tool/calc/__init__.py": "def add(): ...\ndef its_own(): ...",
    f"{SITE}/namespace/calc/__init__.py": "#",
    "lib/python3.12/calc.py": SOURCE,
    "share/namesake.whl": zipped({"tool/__init__.py": "", "tool/calc.py": ""}),
    "share/broken.zip": "No archive",
    "lib/node_modules/calc/package.json": "[" * 5000,
    "go/src/cmd/vendor/modules.txt": f"# {GO} v1.0.0\n{GO}\n",
    "modules/example.org/tool@v1.0.0/vendor/modules.txt": f"# {GO} v1.0.0\n{GO}\n",
}


def test_every_copy_in_a_volume_is_hidden_and_nothing_else(kind, usable, tmp_path):
    contents = {**OTHERS, **{path: content for files in COPIES.values() for path, content in files.items()}}
    files = [File(path, each if isinstance(each, bytes) else each.encode()) for path, each in contents.items()]
    sandbox, repo = usable(kind), Repo(tmp_path / "repo")
    mount = sandbox.share(f"copies-{digest(files)[:20]}", "/opt/volume", lambda: files)
    base = repo.commit("Start", {"src/calc/__init__.py": SOURCE})
    script = 'cd /opt/volume; for file; do [ -n "$(head -c 1 "$file")" ] || echo "$file"; done'
    with open_repository(repo.path) as repository:
        for (toolchain, name), copies in COPIES.items():
            environment = Environment(Dependencies(toolchain=toolchain, modules=(name,)), base, ())
            mounts = Environments(sandbox, repository).copies.hidden(environment, [mount], shown=())
            with sandbox.open(BoxSpec(mounts=mounts)) as box:
                unreadable = box.run(["sh", "-c", script, "sh", *contents], 60).stdout.decode().splitlines()
            assert unreadable == list(copies)


def test_the_systems_namesakes_are_hidden_but_not_the_standard_library():
    hidden = ["/usr/lib/python3/dist-packages/", "/usr/lib/tool/email/", "/usr/share/tool/email.py"]
    paths = [hidden[0][:-1], f"{hidden[1]}__init__.py", f"{hidden[1]}email/__init__.py", hidden[2]]
    paths += ["/usr/lib/python3.11/email/__init__.py", "/usr/lib/tool/other/__init__.py"]
    assert InstalledPackages(json.dumps(survey(paths, lambda _: ()))).to_hide(["email"]) == hidden


def test_pythons_own_pip_is_hidden_only_from_a_project_that_it_bundles(kind, usable):
    def wheels(*modules):
        script = 'find / -path /proc -prune -o -name "pip-*.whl" -exec grep -l pip/_vendor/idna {} + 2>/dev/null'
        with usable(kind).open(BoxSpec(hidden_modules=modules)) as box:
            return box.run(["sh", "-c", script], 300).stdout

    # pip has modules of its own with these names. An image need not have pip's wheel.
    assert wheels("utils", "cache", "cli") or (kind == "docker" and not wheels())
    assert not wheels("idna")


def test_a_copy_that_the_tests_need_is_flagged_if_it_is_older_and_else_refused(usable, tmp_path):
    """pip vendors idna, and this project is idna."""
    usable("auto")
    repo = Repo(tmp_path / "repo")
    project = PYPROJECT.replace("calc", "idna") + '[dependency-groups]\ndev = ["pip"]\n'
    is_hidden = "def test_hidden():\n    import pip, os\n    assert not os.listdir(pip.__path__[0] + '/_vendor/idna')\n"

    def fix(name, files, tests=""):
        repo.commit(f"Add {name}", {f"idna/{name}.py": "value = 1\n", **files})
        tests += f"from idna.{name} import value\ndef test_value():\n    assert value == 2\n"
        return repo.commit(
            f"Fix the value of {name}", {f"idna/{name}.py": "value = 2\n", f"tests/test_{name}.py": tests}
        )

    unneeded = fix("a", {"pyproject.toml": project, "idna/__init__.py": ""}, is_hidden)
    later = fix("b", {"tests/conftest.py": "from pip._vendor.idna import encode\n"})
    older = fix("c", {"pyproject.toml": project.replace('"1.0"', '"9.0"')})
    tasks = StudyFolder.of(repo, tmp_path / "study").mined()
    assert tasks[unneeded]["pass_to_pass"] == ["tests/test_a.py::test_hidden"]
    assert "may be later than the base" in tasks[later]["detail"]
    assert ["older_release_installed" in tasks[each]["flags"] for each in (unneeded, older)] == [False, True]
    assert [tasks[each]["status"] == "accepted" for each in (unneeded, later, older)] == [True, False, True]


def test_a_runner_with_a_copy_is_refused_unless_it_is_a_script(study):
    runner = "command: [sh, /runner/agent.sh]\nfiles: agent\napi: openai\n"
    write(study.path / "runners", {"agent.yaml": runner, "agent/tool.whl": WHEEL})
    assert "a copy of this very project (/runner/tool.whl)" in study.run("freeze", "p", status=1).stderr
    write(study.path / "runners", {"agent.yaml": f"{runner}scripted: true\n"})
    study.run("freeze", "p")


def test_a_built_in_agents_npm_loses_its_copy_and_one_in_the_agent_itself_is_refused(usable, tmp_path):
    repo = Repo(tmp_path / "repo")
    base = repo.commit("Start", {"jinja2/__init__.py": SOURCE})

    def mounts(agent, toolchain, name):
        environment = Environment(Dependencies(toolchain=toolchain, modules=(name,)), base, ())
        return mounts_without_copies(environments, environment, load_runner(tmp_path, agent, "m"))

    with open_repository(repo.path) as repository:
        environments = Environments(usable("auto"), repository)
        script = "! cat /opt/node/lib/node_modules/npm/node_modules/semver/package.json && /opt/node/bin/node -v"
        with usable("auto").open(BoxSpec(mounts=mounts("gemini-cli", "node", "semver"))) as box:
            assert box.run(["sh", "-c", script], 60).ok
        with pytest.raises(Refused, match="/opt/agent/node_modules/@google/gemini-cli/"):
            mounts("gemini-cli", "node", "@google/gemini-cli")
        with pytest.raises(Refused, match="site-packages/jinja2/"):
            mounts("mini-swe-agent", "python", "jinja2")
