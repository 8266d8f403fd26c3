"""Adding an outcome takes one row in the table. These tests run a copy of twoarm that has no other change."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import twoarm

STORED = Path(__file__).parents[1] / "data/study-1"
ROWS = """
    Rate(
        name="edited",
        label="Edit rate",
        definition="whether the agent changes any source",
        columns=("patch_lines",),
        derive=lambda lines: lines > 0,
        better="more",
        did="edited source in",
        if_less="edits less often",
        if_more="edits more often",
    ),
    Amount(
        name="calls",
        label="Model calls",
        definition="the calls that the agent makes to its model",
        columns=("model_calls",),
        unit="count",
        needs=("api",),
        if_less="makes fewer calls",
        if_more="makes more calls",
    ),
"""
# All the commands share a process, since most of their time goes on imports.
DRIVER = """
import json, sys
from twoarm.cli.main import main
for command in json.loads(sys.argv[1]):
    sys.argv[1:] = command
    try:
        main()
    except SystemExit as ended:
        if ended.code:
            raise
"""


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs commands with the copy, up to the first that fails."""
    root = tmp_path_factory.mktemp("extended")
    table = shutil.copytree(Path(twoarm.__file__).parent, root / "twoarm") / "scoring/outcomes.py"
    table.write_text(table.read_text().replace("\n)\nOUTCOMES =", f"{ROWS})\nOUTCOMES ="))

    def run(*commands, status=0):
        arguments, variables = json.dumps(commands, default=str), os.environ | {"PYTHONPATH": str(root)}
        ended = subprocess.run([sys.executable, "-c", DRIVER, arguments], env=variables, capture_output=True, text=True)
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended

    return run


def test_a_new_amount_is_read_from_a_table_and_an_older_study_still_verifies(extended, tmp_path):
    rows = [f"t{task},{arm},1,{calls}" for task in range(8) for arm, calls in (("with", 3), ("without", 7))]
    (table := tmp_path / "trials.csv").write_text("\n".join(["task,arm,resolved,model_calls", *rows]))
    old = shutil.copytree(STORED, tmp_path / "old")
    shown = extended(
        ["analyze", table, "--control", "without", "--outcome", "calls"],
        ["-C", old, "verify", "p-v2"],
        ["-C", old / "exports/p-v2-public", "verify", "p-v2"],
    ).stdout
    assert 'Adopt "with": on tasks like these 8, it makes fewer calls than "without".' in shown
    assert all(part in shown for part in ("Model calls on the typical task", "  0.50", '"with" came to 0.43'))
    assert shown.count("Computed again, and the same") == 2


def test_a_new_rate_is_registered_analysed_shown_and_verified(extended, study):
    study.protocol(primary="edited", margin=0.1)
    study.protocol("unmeasurable", primary="calls")
    steps = [["-C", study.path, step, "p"] for step in ("freeze", "run", "report", "verify")]
    ended = extended(*steps, ["-C", study.path, "freeze", "unmeasurable"], status=2)
    assert "`primary: calls` cannot be measured" in ended.stderr
    assert "Computed again, and the same" in ended.stdout
    assert "is whether the agent changes any source." in (study.path / "protocols/p.registration.md").read_text()

    summary = json.loads((study.path / "analysis/p/summary.json").read_text())
    (found,), (on_resolving,) = summary["rates"]["edited"], summary["comparisons"]
    assert (found["difference"], found["wins"], found["margin"], on_resolving["margin"]) == (1, 1, "not_shown", None)
    page = (study.path / "analysis/p/report.md").read_text()
    assert '"with" edited source in 1 of 1 tasks, and "without" 0 of 1.' in page
    assert "| Edit rate | 1 of 1 (100%) | 0 of 1 (0%) |" in page
    assert "Edit rate (primary)" in (study.path / "analysis/p/report.html").read_text()
