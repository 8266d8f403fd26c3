"""Python environments, built by the real uv from the real index."""

import json
import socket
import time
from datetime import date

import pytest

from helpers import PYPROJECT, Repo, StudyFolder, calc_repo
from twoarm.sandbox.interface import BoxSpec, Mount
from twoarm.sandbox.memo import remembered
from twoarm.toolchains.installer import linux_uv
from twoarm.toolchains.python.requirements import PythonProject
from twoarm.toolchains.python.venvs import preferences


def dependencies(study, task):
    return json.loads((study.path / "tasks" / task["id"] / "task.json").read_text())["validation"]["dependencies"]


def test_dependencies_are_those_of_the_commits_date(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo", date="2024-01-05")
    fix = repo.bug_and_fix("a")
    study = StudyFolder.of(repo, tmp_path / "study")
    assert "pytest==7.4.4" in dependencies(study, study.mined()[fix])["packages"]


def test_history_from_before_editable_installs(usable, tmp_path):
    usable("auto")
    repo = Repo(tmp_path / "repo", date="2017-05-01")
    setup = (
        "import setuptools; setuptools.setup(name='calc', version='0.3', packages=['calc'], package_dir={'': 'src'})"
    )
    repo.commit("Start", {"setup.py": setup, "src/calc/__init__.py": "", "dev-requirements.txt": "pytest==2.8.0\n"})
    tests = """
        import importlib.metadata, os, calc.{0}
        def test_it():
            assert (calc.{0}.value(), importlib.metadata.version("calc")) == (2, "0.3")
            assert not os.path.exists("build")
    """
    plain = repo.bug_and_fix("a", tests.format("a"))
    repo.commit("Pin the backend", {"pyproject.toml": '[build-system]\nrequires = ["setuptools==59.6.0", "wheel"]\n'})
    pinned = repo.bug_and_fix("b", tests.format("b"))
    tasks = StudyFolder.of(repo, tmp_path / "study").mined()
    assert [(tasks[fix]["status"], tasks[fix]["detail"]) for fix in (plain, pinned)] == [("accepted", "")] * 2


def test_tasks_with_the_same_dependencies_share_an_environment(study):
    study.protocol(aa=True)
    study.run("freeze", "p")
    lock = json.loads((study.path / "protocols/p.lock.json").read_text())
    assert (len(lock["tasks"]), len(lock["environments"])) == (2, 1)


def test_a_tool_that_needs_the_project_gets_the_workspaces_copy(kind, tmp_path):
    """python-dateutil depends on six, and this project is six."""
    repo = Repo(tmp_path / "repo")
    project = PYPROJECT.replace("calc", "six") + '[dependency-groups]\ndev = ["python-dateutil", "pytest<0"]\n'
    repo.commit("Start", {"pyproject.toml": project, "six.py": "value = 1\n"})
    tests = """
        import importlib.metadata, subprocess, six
        def test_value():
            assert six.value == 2
        def test_the_tool_is_there():
            assert importlib.metadata.version("python-dateutil")
        def test_no_other_copy_is_visible():
            search = "find / -path /proc -prune -o -name six.py -print 2>/dev/null"
            found = subprocess.run(search, shell=True, capture_output=True, text=True).stdout.split()
            assert [path for path in found if "-packages/" in path] == [] and "/workspace/six.py" in found
    """
    fix = repo.commit("Fix the value", {"six.py": "value = 2\n", "tests/test_six.py": tests})
    study = StudyFolder.of(repo, tmp_path / "study", sandbox=kind)
    task = study.mined()[fix]
    assert (len(task["fail_to_pass"]), len(task["pass_to_pass"])) == (1, 2), task
    assert "pytest<0 does not resolve" in study.run("tasks", task["id"]).stdout


def test_generated_files_metadata_and_scripts_work_and_are_in_no_patch(usable, tmp_path):
    usable("auto")
    project = """
        [project]
        name = "calc"
        dynamic = ["version"]
        scripts = {calc = "calc.a:value"}
        optional-dependencies = {test = ["calc[colour]"], colour = ["colorama"], other = ["no-such-package-here"]}
        [build-system]
        requires = ["setuptools", "setuptools_scm"]
        [tool.setuptools_scm]
        version_file = "src/calc/_version.py"
    """
    files = {"pyproject.toml": project, "src/calc/__init__.py": "from calc._version import version\n"}
    files |= {"setup.py": "import setuptools; setuptools.setup(); open('tox.ini', 'a').write('# Built')", "tox.ini": ""}
    repo = calc_repo(tmp_path / "repo", {**files, ".gitignore": "_version.py\n__pycache__\n"})
    repo.git("tag", "v3.1.4")
    tests = """
        import importlib.metadata, subprocess, calc, colorama
        def test_it():
            assert calc.version == importlib.metadata.version("calc")
            assert calc.version.startswith("3.1.")  # after the tag, since the build edits a file
            assert subprocess.run(["calc"]).returncode == 2
    """
    fix = repo.bug_and_fix("a", tests)
    study = StudyFolder.of(repo, tmp_path / "study")
    assert study.mined()[fix]["status"] == "accepted"
    study.runner("agent", "calc; git status --short")
    study.protocol(aa=True)
    study.finish()
    assert study.artifact("with", "patch.diff") == study.artifact("with", "stdout.txt") == ""


def test_a_project_with_no_packaging_and_a_dependency_that_the_fix_adds(usable, tmp_path):
    usable("auto")
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"app.py": "value = 1\n", "requirements.txt": "# none yet\n"})
    files = {"app.py": "import colorama\nvalue = 2\n", "requirements.txt": "colorama  # colours\n"}
    fix = repo.commit(
        "Fix the value", {**files, "test_app.py": "import app\ndef test_it():\n    assert app.value == 2\n"}
    )
    assert StudyFolder.of(repo, tmp_path / "study").mined()[fix]["fail_to_pass"] == ["test_app.py::test_it"]


def test_a_build_that_fails_is_an_error_and_mining_goes_on(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    good = repo.bug_and_fix("a")
    repo.commit(
        "chore: pin", {"pyproject.toml": PYPROJECT.replace("version =", 'dependencies = ["pytest<0"]\nversion =')}
    )
    bad = repo.bug_and_fix("b")
    tasks = StudyFolder.of(repo, tmp_path / "study").mined()
    assert (tasks[bad]["status"], tasks[bad]["reason"], tasks[good]["status"]) == (
        "error",
        "environment_failed",
        "accepted",
    )


def test_an_index_that_is_down_stops_mining_and_loses_no_candidate(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    fix = repo.bug_and_fix("a")
    study = StudyFolder.of(repo, tmp_path / "study")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        index = {"UV_DEFAULT_INDEX": f"http://127.0.0.1:{closed.getsockname()[1]}", "UV_HTTP_RETRIES": "0"}
        assert "index does not answer" in study.run("mine", status=3, variables=index).stderr
    assert study.json("tasks")[0]["status"] == "error"
    assert study.mined()[fix]["status"] == "accepted"


def test_a_cleaned_cache_does_not_strand_a_frozen_study(study, tmp_path):
    study.run("freeze", "p")
    study.run("run", "p", variables={"TWOARM_CACHE": str(tmp_path / "empty cache")})
    assert study.json("report", "p")["arms"]["with"]["resolved"] == 1


def test_uv_is_fetched_for_an_engine_on_another_processor(package_index, monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    program = linux_uv("aarch64").content
    assert (program[:4], program[18]) == (b"\x7fELF", 183)  # 183 is AArch64


@pytest.mark.parametrize(
    ("day", "requires", "asked", "expected"),
    [
        ("2021-02-01", "", None, ["3.8.18", "3.8", "3.11.7", "3.13.0"]),
        ("2024-06-01", ">=3.9", None, ["3.11.7", "3.11", "3.13.0"]),
        ("2024-11-01", ">=3.13", None, ["3.13.0", "3.13"]),
        ("2024-11-01", "==3.12.*", None, ["3.12"]),
        ("2024-11-01", "<3", None, []),
        ("2021-02-01", "", "3.11", ["3.11.7", "3.11"]),
    ],
)
def test_the_interpreter_suits_the_date(day, requires, asked, expected):
    assert preferences(["3.8.18", "3.11.7", "3.13.0"], requires, date.fromisoformat(day), asked) == expected


def test_requirements_are_read_from_groups_files_and_poetry():
    pyproject = """
        [project]
        name = "My_App"
        dependencies = ["a"]
        [dependency-groups]
        test = ["b", {include-group = "shared"}, "my-app"]
        shared = ["c", {include-group = "test"}]
        lint = ["ruff"]
        docs = ["sphinx"]
        [tool.poetry.group.dev.dependencies]
        d = "^0.4.1"
        local = {path = "../local"}
    """
    texts = {
        "pyproject.toml": pyproject,
        "requirements/tests.txt": "-r ../requirements-extra.txt\r\n-e .\r\ne==1 \\\r\n  --hash=sha256:00\r\n",
        "requirements-extra.txt": "f",
        "Pipfile": '[packages]\ng = {version = "==2", extras = ["x"]}\n[dev-packages]\nh = "*"',
        "uv.lock": '[[package]]\nname = "a"\nversion = "1.2"',
    }
    needs = PythonProject(texts).needs(None)
    assert needs.required == ("a", "g[x]==2")
    assert needs.tools == ("b", "c", "e==1", "f", "d==0.4.*,>=0.4.1", "h", "ruff")
    assert needs.groups["docs"] == ("sphinx",)
    assert (needs.own, needs.locked) == (("my-app",), ("a==1.2",))


@pytest.mark.parametrize(
    "texts",
    [
        {"pyproject.toml": '[tool.hatch.envs.test]\ndependencies = ["mock[x]>1"]'},
        {"tox.ini": "[testenv]\ndeps =\n  mock[x]>1\n  py38: old\n  -r other.txt"},
        {"setup.py": "setup(tests_require=['mock[x]>1'], name='a')"},
        {"setup.cfg": "[options]\ntests_require =\n  mock[x]>1"},
    ],
)
def test_requirements_are_read_from_test_runners_settings(texts):
    assert PythonProject(texts).needs(None).tools == ("mock[x]>1",)


def test_no_build_of_the_project_is_left_where_another_commit_could_get_it(origin, usable):
    cache = Mount("uv-cache", "/cache")
    with usable("auto").open(BoxSpec(mounts=[cache])) as box:
        found = box.run(["find", "/cache", "-name", "calc-1.0*", "-o", "-name", "pytest"], 60).stdout.decode()
    assert "/pytest" in found
    assert "calc" not in found


def test_what_is_remembered_about_the_machine_is_found_again_when_a_folder_changes(tmp_path):
    searches = []

    def search():
        searches.append(1)
        return " ".join(path.name for path in tmp_path.iterdir()), [str(tmp_path)]

    time.sleep(0.02)  # a folder that changed in the search's own tick is not trusted
    assert [remembered(tmp_path, search), remembered(tmp_path, search), len(searches)] == ["", "", 1]
    (tmp_path / "copy").touch()
    assert remembered(tmp_path, search) == "copy"
