"""What is kept to save time: the bytecode of packages, and resolved versions. Neither may change anything."""

import marshal
import os
import subprocess
import sys
from datetime import UTC, datetime
from importlib.resources import files

import pytest

from helpers import write
from twoarm.toolchains.installer import open_installer
from twoarm.toolchains.python.requirements import Needs
from twoarm.toolchains.python.resolver import Resolver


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
