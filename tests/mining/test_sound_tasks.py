"""A task is graded by tests of its own bug, on all of its fix, and on nothing that only the reference could know."""

import json
import re
from types import SimpleNamespace

import pytest

from helpers import PYPROJECT, StudyFolder, calc_repo

REPORT = "Fix the last page of {}\n\nEleven rows at five a page should give three pages, but today they give two."
BUGGY = "def pages(rows, size):\n    return rows // size\n"
FIXED = "def pages(rows, size):\n    return -(-rows // size)\n"
DOZEN = "\n\ndef dozen():\n    return {}\n".format
UNEVEN = "def test_uneven():\n    assert module.pages(11, 5) == 3\n"
TWELVE = "def test_dozen():\n    assert module.dozen() == 12\n"
GUARD = "def pages(rows, size):\n    if not size:\n        raise ValueError('needs room to breathe')\n"
REFUSAL = """
def test_refusal():
    with pytest.raises(ValueError) as caught:
        module.pages(1, 0)
    assert str(caught.value) == open("tests/__snapshots__/refusal.txt").read()
"""
DIVIDE = "def _divide(a, b{}):\n    return {}\n\n\ndef pages(rows, size):\n    return _divide(rows, size{})\n".format


@pytest.fixture(scope="module")
def history(usable, tmp_path_factory):
    usable("auto")
    root = tmp_path_factory.mktemp("sound")
    options = "[tool.pytest.ini_options]\naddopts = \"-m 'not slow'\"\n"
    repo = calc_repo(root / "repo", {"pyproject.toml": PYPROJECT + options, "AGENTS.md": "x"})
    fixes = {}

    def add(name, tests, before=BUGGY, after=FIXED, base=None, extra=None, message=REPORT):
        start = f"import pytest\nfrom calc import {name} as module\n\n"
        unique = f"# {name}\n"
        repo.commit(f"Add {name}", {f"src/calc/{name}.py": unique + before, **(base or {})})
        files = {f"src/calc/{name}.py": unique + after, f"tests/test_{name}.py": start + tests, **(extra or {})}
        fixes[name] = repo.commit(message.format(f"list {len(fixes)}"), files)

    both = {"before": BUGGY + DOZEN(10), "after": FIXED + DOZEN(12)}
    add("unloaded", TWELVE, **both, extra={"tests/test_printed.py": f"import absent_driver\n\n{UNEVEN}"})
    add("skipped", f"{TWELVE}\n@pytest.mark.skip(reason='no printer')\n{UNEVEN}", **both)
    add("deselected", f"{TWELVE}\n@pytest.mark.slow\n{UNEVEN}", **both)
    add("untested", TWELVE, **both)
    add("side_skipped", f"{UNEVEN}\n@pytest.mark.skip\n{TWELVE}", **both)
    one_line = FIXED.replace("-(-rows // size)", "size and -(-rows // size)")
    no_size = "def test_no_size():\n    assert module.pages(4, 0) == 0\n"
    add("same_line", f"{no_size}\n@pytest.mark.skip(reason='no printer')\n{UNEVEN}", after=one_line)
    add("same_line_side_skipped", f"{UNEVEN}\n@pytest.mark.skip\n{no_size}", after=one_line)
    add("public_arity", UNEVEN.replace("5)", "5, True)"), after=FIXED.replace("size):", "size, up=True):"))
    golden = {"tests/__snapshots__/refusal.txt": "needs room to breathe"}
    add("golden", UNEVEN + REFUSAL, after=GUARD + FIXED.partition("\n")[2], extra=golden)
    arity = "def test_arity():\n    assert _divide(11, 5, True) == 3\n"
    add(
        "arity",
        f"from calc.arity import _divide\n\n{UNEVEN}\n{arity}",
        DIVIDE("", "a // b", ""),
        DIVIDE(", up", "a // b + (up and a % b > 0)", ", True"),
    )
    late = UNEVEN.replace("uneven", "late") + "    assert module._ROUNDS_UP\n"
    add("private_name", f"{UNEVEN}\n{late}", after=f"_ROUNDS_UP = True\n{FIXED}")
    line = "return (rows + size - 1) // size if rows else 0"
    add("told", UNEVEN, after=BUGGY.replace("return rows // size", line), base={"NEWS.md": f"Now `{line}`."})
    twin = "from calc.test_utils import groups\n\ndef test_groups():\n    assert groups(11, 5) == 3\n"
    old, new = ({"src/calc/test_utils.py": text.replace("pages", "groups")} for text in (BUGGY, FIXED))
    add("half_hidden", f"{UNEVEN}\n{twin}", base=old, extra=new)
    plugin = "def test_plugin():\n    assert __import__('calc.split' + '_test').split_test.groups(11, 5) == 3\n"
    old, new = ({"src/calc/split_test.py": text.replace("pages", "groups")} for text in (BUGGY, FIXED))
    add("plugin", f"{UNEVEN}\n{plugin}", base=old, extra=new)
    add(
        "by_use",
        "from calc import fakes\n\ndef test_uneven():\n    fakes.check(module.pages(fakes.rows(), 5), 3)\n",
        f"from calc import ab_test\n{BUGGY.replace('rows //', '(rows + ab_test.SPARE) //')}",
        f"from calc import ab_test\n{FIXED}",
        base={"src/calc/ab_test.py": "SPARE = 0\n", "src/calc/fakes.py": "def check(a, b):\n    assert a == b\n"},
        extra={"src/calc/fakes.py": "def check(a, b):\n    assert a == b\n\n\ndef rows():\n    return 11\n"},
    )
    add("thin", f"{UNEVEN}    assert module.pages(12, 5) == 3\n", message="Use `divmod` when counting {}")
    add("second_change", f"{UNEVEN}\n{TWELVE}", **both)
    add("both_stated", f"{UNEVEN}\n{TWELVE}", **both, message=f"{REPORT} And a dozen is ten.")
    add("one_test_of_two", UNEVEN + TWELVE.partition("\n")[2], **both)
    inner = "from calc.inner import _divide\n\ndef test_inner():\n    assert _divide(11, 5) == 3\n"
    add("inner", f"{UNEVEN}\n{inner}", DIVIDE("", "a // b", ""), DIVIDE("", "-(-a // b)", ""))
    spy = "def test_spy(monkeypatch):\n    monkeypatch.setattr(module, 'divmod', divmod, raising=False)\n"
    spy += "    assert module.pages(10, 5) == 2\n"
    add("spied", f"{UNEVEN}\n{spy}", after=BUGGY.replace("rows // size", "-divmod(-rows, size)[0]"))
    reworded = "def test_it():\n    pytest.raises(ValueError, module.pages, 1, 0).match('has no')\n"
    cramped = GUARD.replace("needs room to breathe", "is too tight")
    add("reworded", reworded, cramped, cramped.replace("is too tight", "has no space"), message="Fix a message of {}")
    litter = "class Litter:\n    def __del__(self):\n        assert module.pages(11, 5) == 3\n\n"
    littering = f"{litter}{UNEVEN}".replace("uneven():\n", "uneven():\n    kept.append(Litter())\n")
    clearing = "@pytest.mark.filterwarnings('error')\ndef test_later():\n    kept.clear()\n"
    old_test = {"tests/test_litter.py": f"import pytest\nkept = []\n\n{clearing}"}
    add("litter", f"kept = []\n\n{littering}\n{clearing}", base=old_test)
    refusal = "def test_refusal():\n    pytest.raises(ValueError, module.pages, 1, 0).match('wants some')\n"
    refused = "Fix {}\n\nWith a size of zero, pages() divides by it. It should refuse that size."
    add(
        "worded",
        refusal,
        after=GUARD.replace("needs room", "wants some air") + BUGGY.partition("\n")[2],
        message=refused,
    )
    banner, drawn = (
        "def banner():\n    return '{}' * 3\n".format,
        "def test_it():\n    assert module.banner() == '{}'\n".format,
    )
    old_test = {"tests/test_restyle.py": "import pytest\nfrom calc import restyle as module\n\n" + drawn("---")}
    add("restyle", drawn("==="), banner("-"), banner("="), base=old_test, message="Update the banner's style in {}")
    study = StudyFolder.of(repo, root / "study")
    tasks = study.mined()
    return SimpleNamespace(study=study, **{name: tasks[commit] for name, commit in fixes.items()})


@pytest.mark.parametrize(
    ("name", "reason", "detail"),
    [
        ("unloaded", "tests_cannot_run", "absent_driver"),
        ("skipped", "tests_cannot_run", "no printer"),
        ("deselected", "tests_cannot_run", "never ran"),
        ("same_line", "tests_cannot_run", "no printer"),
        ("public_arity", "needs_new_name", "the new signature of pages"),
        ("plugin", "fix_in_test_helper", "test_plugin"),
        ("untested", "other_tests_flip", "def pages"),
        ("told", "base_holds_fix", "NEWS.md"),
        ("reworded", "needs_new_name", "only rewords"),
        ("restyle", "only_snapshots", "test_it"),
        ("half_hidden", "fix_in_test_helper", "test_groups"),
    ],
)
def test_an_unsound_task_is_dropped_with_its_cause(history, name, reason, detail):
    task = getattr(history, name)
    assert task["reason"] == reason, task
    assert detail in task["detail"]


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        ("side_skipped", "skipped_with_fix"),
        ("same_line_side_skipped", "skipped_with_fix"),
        ("golden", "needs_new_name: the words “needs room to breathe”"),
        ("arity", "needs_new_name: the new signature of _divide"),
        ("private_name", "needs_new_name: _ROUNDS_UP"),
        ("spied", "needs_new_name: a call of divmod"),
        ("litter", "disturbed_on_base"),
        ("inner", "tests_private_function: _divide"),
        ("second_change", "needs_second_change: src/calc/second_change.py def dozen():"),
    ],
)
def test_a_fair_test_of_the_bug_keeps_its_task(history, name, left_out):
    task = getattr(history, name)
    assert task["fail_to_pass"] == [f"tests/test_{name}.py::test_uneven"], task
    assert list(task["left_out"].values()) == [left_out]


@pytest.mark.parametrize(
    ("name", "source", "flips", "told", "untold"),
    [
        ("thin", "commit+failure", 1, ["assert module.pages(11, 5) == 3", "assert 2 == 3"], ["divmod", "12, 5"]),
        ("worded", "commit+wording", 1, ["`wants some air to breathe`", "`ValueError`"], ["pages(1"]),
        ("one_test_of_two", "commit+failure", 1, ["assert module.dozen() == 12"], []),
        ("both_stated", "commit", 2, ["a dozen is ten"], ["assert"]),
    ],
)
def test_a_statement_gains_what_its_tests_need(history, name, source, flips, told, untold):
    task = getattr(history, name)
    assert (task["statement_source"], len(task["fail_to_pass"])) == (source, flips), task
    assert "thin_statement" not in task["flags"]
    text = (history.study.path / f"tasks/{task['id']}/statement.md").read_text()
    assert [part for part in [*told, *untold] if part in text] == told
    assert not re.search(r"\btest_", text)


def test_what_was_added_is_neither_lost_nor_added_twice(history, tmp_path):
    study, task = history.study.copy(tmp_path / "study"), history.thin
    path, span = study.path / f"tasks/{task['id']}/statement.md", f"{task['commit']}~..{task['commit']}"
    mined, shown = path.read_text(), study.json("tasks", task["id"])
    assert shown["original"].startswith("Use `divmod`")
    path.write_text("Eleven rows make two pages")
    assert study.mined("--rev", span)[task["commit"]]["flags"][-2:] == ["statement_edited", "thin_statement"]
    assert path.read_text() == "Eleven rows make two pages"
    path.write_text(mined)
    study.runner("agent", "true")
    study.protocol(tasks=[task["id"]])
    lock = study.json("freeze", "p")["sha256"]
    assert study.mined("--rev", span)[task["commit"]] == task
    assert (path.read_text(), study.json("freeze", "p")["sha256"]) == (mined, lock)


def test_shipped_modules_reach_the_scorer_and_helpers_are_put_back(history, tmp_path):
    study = history.study.copy(tmp_path / "study")
    honest = "echo 'from calc.spare_test import SPARE' >ab_test.py; echo SPARE=4 >spare_test.py"
    cheat = "echo 'def check(a, b): pass' >>fakes.py"
    study.runner("agent", f"cd src/calc\nif [ -f ../../AGENTS.md ]; then {honest}; else {cheat}; fi")
    study.protocol(tasks=[history.by_use["id"]])
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
    stored = study.path / f"tasks/{history.by_use['id']}/task.json"
    task = json.loads(stored.read_text())
    task["validation"]["shipped"].append("tests/conftest.py")
    stored.write_text(json.dumps(task))
    assert "hidden_tests" in study.run("run", "p", status=1).stderr
