"""What is kept to save time: the bytecode of packages, and resolved versions. Neither may change anything."""

import marshal
import os
import subprocess
import sys
from datetime import UTC, datetime
from importlib.resources import files

import pytest

from helpers import StudyFolder, calc_repo, write
from twoarm.core.work import Progress
from twoarm.mining.miner import mine
from twoarm.sandbox.interface import Resources
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.study.tasks import TaskStore
from twoarm.toolchains.checkout import recyclable
from twoarm.toolchains.environment import Dependencies, Environment
from twoarm.toolchains.installer import open_installer
from twoarm.toolchains.python.requirements import Needs
from twoarm.toolchains.python.resolver import Resolver
from twoarm.toolchains.registry import TOOLCHAINS


def test_packages_bytecode_is_shared_by_content_and_python_accepts_it(tmp_path):
    script = files("twoarm.toolchains") / "inside/compile_packages.py"
    site, cache = tmp_path / "env/lib/python3/site-packages", tmp_path / "cache"

    def imported(value):
        write(site, {"a.py": f"print({value})", "template.py": "{% not Python"})
        os.utime(site / "a.py", (10**9, 10**9))
        subprocess.run([sys.executable, script, tmp_path / "env", cache], check=True)
        return subprocess.check_output([sys.executable, "-BSc", "import a"], cwd=site, text=True).strip()

    assert imported(1) == "1"
    (entry,) = cache.iterdir()
    assert imported(2) == "2"
    entry.write_bytes(marshal.dumps(compile("print('from the cache')", "", "exec")))
    assert imported(1) == "from the cache"
    entry.write_bytes(entry.read_bytes()[:20])
    assert imported(1) == "1"


@pytest.mark.parametrize(("locked", "later"), [((), "iniconfig==2.1.0"), (("iniconfig==2.0.0",), "iniconfig==2.0.0")])
def test_versions_are_resolved_again_for_each_date_unless_all_are_locked(usable, locked, later):
    sandbox, known, pins = usable("auto"), {}, []
    python = next(iter(sandbox.system.pythons.values()))
    with open_installer(sandbox, {}, [], log := []) as installer:
        for day in (datetime(2024, 1, 1, tzinfo=UTC), datetime(2025, 6, 1, tzinfo=UTC)):
            pins += Resolver(installer, python, day, known).resolve(Needs((), ("iniconfig",), (), locked))
    assert pins == ["iniconfig==2.0.0", later]
    assert sum("iniconfig==" in entry for entry in log) == (1 if locked else 2)


def test_a_recycled_workspace_keeps_bytecode_out_of_git_and_never_reaches_an_agent(usable, tmp_path, monkeypatch):
    monkeypatch.setattr("twoarm.toolchains.checkout._LARGE_TREE", 0)
    repo = calc_repo(tmp_path / "repo")
    repo.bug_and_fix("one", after="def value():\n    return 2  # MARKER-OF-THE-FIX\n")
    study = StudyFolder.of(repo, tmp_path / "study", sandbox="bubblewrap")
    with open_context(Study(study.path), Progress()) as context:
        mine(context, context.study.projects, jobs=1)
        (task,) = (store := TaskStore(context.study)).accepted()
        mining = context.of(context.study.projects[0])
        environment, base = store.environment(task, task.validation), mining.repository.tree(task.base)

        def counts(workspace, builds):
            script = """
                find . -name '*.pyc' | wc -l; git ls-files | grep -c pyc$
                git cat-file --batch-all-objects --batch | grep -ac MARKER-OF-THE-FIX
            """
            with mining.environments.open(environment, workspace, [], Resources(), builds=builds) as held:
                return [int(count) > 0 for count in held.run(["sh", "-c", script], 60).stdout.split()]

        assert counts(recyclable(mining.repository, base), "of_any_commit") == [True, False, True]
        assert counts(mining.repository.files(base), "of_base") == [False, False, False]


@pytest.mark.parametrize("toolchain", ["python", "node"])
def test_what_validation_keeps_between_passes_is_in_no_box_of_a_trial(usable, toolchain):
    environment = Environment(Dependencies(toolchain=toolchain, packages=("django==5.0",)), "base", ())
    build_cache = TOOLCHAINS[toolchain](usable("auto"), None).build_cache
    with (
        build_cache(environment, None, "of_any_commit") as validation,
        build_cache(environment, None, "of_base") as trial,
    ):
        assert (len(validation.mounts), len(trial.mounts)) == (1, 0)
