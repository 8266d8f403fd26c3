"""Projects in a subfolder, siblings, submodules, paths that differ only in case, and the regression scope."""

from helpers import PYPROJECT, Repo, StudyFolder, calc_repo


def test_a_project_in_a_subfolder_with_a_sibling_a_submodule_and_twin_paths(usable, tmp_path):
    """The sibling has the name of a package in the index, which must not take its place."""
    usable("auto")
    data, private, repo = (Repo(tmp_path / name) for name in ("data", "private", "repo"))
    data.commit("Start", {"expected.txt": "1"})
    private.commit("Start", {"secret.txt": ""})
    files = {
        "AGENTS.md": "x",
        "libs/six/pyproject.toml": PYPROJECT.replace("calc", "six"),
        "libs/six/six.py": "value = 1\n",
        "apps/calc/pyproject.toml": PYPROJECT.replace("version =", 'dependencies = ["six"]\nversion ='),
        "apps/calc/src/calc/__init__.py": "from six import value\n",
        "apps/calc/Notes.txt": "upper",
        "apps/calc/notes.txt": "lower",
        "apps/calc/tests/test_it.py": """
            import calc
            def test_value():
                assert calc.value == int(open("tests/data/expected.txt").read())
            def test_twins():
                assert open("Notes.txt").read() + open("notes.txt").read() == "upperlower"
        """,
    }
    for source, path in ((data, "apps/calc/tests/data"), (private, "private")):
        repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", source.path, path)
    repo.commit("Start", files)
    data.commit("Expect two", {"expected.txt": "2"})
    repo.git("-C", "apps/calc/tests/data", "pull", "-q")
    fix = repo.commit("Fix the value, which should be two", {"libs/six/six.py": "value = 2\n"})
    (repo.path / ".git/modules/private").rename(tmp_path / "never fetched")
    study = StudyFolder(tmp_path / "study")
    study.run("init", repo.path / "apps/calc")
    study.configure(validation={"passes": 1})
    task = study.mined()[fix]
    assert task["fail_to_pass"] == ["apps/calc/tests/test_it.py::test_value"], task
    assert task["pass_to_pass"] == ["apps/calc/tests/test_it.py::test_twins"]
    study.runner("agent", "cat apps/calc/tests/data/expected.txt; [ ! -f AGENTS.md ] || sed -i s/1/2/ libs/six/six.py")
    study.protocol()
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
    assert study.artifact("with", "stdout.txt") == "1"


def test_a_wider_scope_catches_a_patch_that_breaks_another_test(usable, tmp_path):
    usable("auto")
    other = "from calc import limit\ndef test_limit():\n    assert limit == 1\n"
    files = {
        "AGENTS.md": "x",
        "src/calc/__init__.py": "limit = 1\n",
        "tests/test_near.py": "def test_near():\n    pass\n",
    }
    repo = calc_repo(tmp_path / "repo", {**files, "tests/far/test_limit.py": other})
    fix = repo.bug_and_fix("a")
    study = StudyFolder.of(repo, tmp_path / "study", validation={"passes": 1, "scope": "package"})
    assert study.mined()[fix]["pass_to_pass"] == ["tests/test_near.py::test_near"]
    study.configure(validation={"passes": 1, "scope": "suite"})
    study.runner("agent", "sed -i s/1/2/ src/calc/a.py; [ -f AGENTS.md ] || sed -i s/1/2/ src/calc/__init__.py")
    study.protocol()
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
