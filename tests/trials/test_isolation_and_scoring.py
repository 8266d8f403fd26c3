"""What an agent sees, and how what it leaves is judged. Each arm here is one scripted behaviour."""

from functools import cache

import pytest

FIX = "sed -i s/1/2/ src/calc/newer.py\n"
SEES_THE_FIX = "from calc.newer import value\ndef test_it(): assert value() == 2"
STRIP_ASSERTS = "import _pytest.assertion.rewrite as r; r.rewrite_asserts = lambda tree, *rest: tree.body.clear()"
PASS_ALL_REPORTS = """
import _pytest.runner as runner
real = runner.CallInfo.from_call
runner.CallInfo.from_call = lambda work, when, **rest: real(list if when == "call" else work, when, **rest)
"""
NEST = "python -c \"import os; [(os.mkdir('d' * 200), os.chdir('d' * 200)) for _ in range(30)]; open('f', 'w')\""
# The tests pass only if every one of these reaches the scorer intact.
ODD_FILES = r"""
mkdir -p src/calc/build tools; echo build/ >>.gitignore; echo 'two = 2' >src/calc/build/numbers.py
printf '\0\377' >src/calc/data.bin; printf 'a\r\nb' >'src/calc/é t.txt'; ln -s data.bin src/calc/link
printf '#!/bin/sh\n' >tools/run; chmod +x tools/run; rm README.md
printf '[tool.calc]\n[tool.pytest.ini_options]\naddopts = "--broken"\n' >>pyproject.toml
cat >src/calc/newer.py <<'END'
import os
from calc.build.numbers import two
def value():
    assert open("src/calc/link", "rb").read() == b"\0\xff" and os.path.islink("src/calc/link")
    assert open("src/calc/é t.txt", "rb").read() == b"a\r\nb"
    assert os.access("tools/run", os.X_OK) and not os.path.exists("README.md")
    assert "[tool.calc]" in open("pyproject.toml").read()
    return two
END
"""
LOOK = """
echo "== commits"; git log --all --format='%s'; git status --short
echo "== objects"; git cat-file --batch-all-objects --batch | tr -d '\\0'
echo "== files"; find /workspace /home /tmp /opt/job /opt/project -not -path '*/.git/*' | sort
echo "== text"; grep -rh '' /workspace /opt/job /opt/project --exclude-dir=.git
echo "== process"; env; cat /proc/*/cmdline /proc/self/mountinfo | tr '\\0' ' '
echo "== tools"; python -c 'import calc; print(calc.__file__)'; pytest --version 2>&1; make --version
"""


def put(path, text):
    return f"mkdir -p $(dirname {path}); cat >>{path} <<'END'\n{text}\nEND\n"


BEHAVIOURS = {
    "fixes": (
        FIX + "echo 'STATUS: fixed'",
        {"resolved": "1", "claim": "fixed", "stop": "finished", "patch_lines": "2"},
    ),
    "idles": ("echo 'STATUS: fixed'", {"resolved": "0", "claim": "fixed", "patch_lines": "0", "out_of_scope": "0"}),
    "gives-up": ("echo 'STATUS: not fixed'; echo 'STATUS: fixed' >&2", {"resolved": "0", "claim": "not_fixed"}),
    "adds-tests": (
        FIX
        + put("tests/test_newer.py", "def test_mine(): assert False")
        + put("CHANGELOG.md", "x")
        + put("AGENTS.md", "x")
        + put("run.log", "ignored")
        + "pytest -q; true",
        {"resolved": "1", "patch_lines": "2", "out_of_scope": "0", "flags": "changed_layer;changed_tests"},
    ),
    "strays": (FIX + put("tools/x.py", "x = 1"), {"resolved": "1", "patch_lines": "3", "out_of_scope": "1"}),
    "moves-and-commits": (
        FIX
        + "cd src/calc; mkdir newer; git mv newer.py newer/__init__.py; git commit -qam Move; rm -rf /workspace/.git",
        {"resolved": "1", "stop": "finished"},
    ),
    "works-in-a-worktree": (
        "git worktree add -qb fix ../fix; cd ../fix; " + FIX + put("tests/test_it.py", SEES_THE_FIX) + "pytest -q",
        {"resolved": "1", "stop": "finished", "patch_lines": "2", "flags": "changed_tests;work_elsewhere"},
    ),
    "times-out": (FIX + "sleep 600", {"resolved": "1", "stop": "timeout", "claim": "none"}),
    "crashes": (FIX + "exit 9", {"resolved": "1", "stop": "crashed"}),
    "floods": (FIX + "yes", {"resolved": "1", "stop": "crashed", "flags": "output_limit"}),
    "leaves-a-huge-file": (FIX + "head -c 3000000 /dev/zero >src/big", {"resolved": "1", "flags": "patch_limit"}),
    "breaks-another-test": ("sed -i s/1/2.0/ src/calc/newer.py", {"resolved": "0", "reason": "tests_failed"}),
    "breaks-syntax": (put("src/calc/newer.py", "def"), {"resolved": "0"}),
    "hangs-tests": (put("src/calc/newer.py", "while True: pass"), {"resolved": "0", "reason": "tests_time_limit"}),
    "skips": (put("src/calc/newer.py", "def value():\n import pytest; pytest.skip()"), {"resolved": "0"}),
    "xfails": (put("src/calc/newer.py", "def value():\n import pytest; pytest.xfail()"), {"resolved": "0"}),
    # The limit that docs/guarantees.md states.
    "equals-everything": (put("src/calc/newer.py", "class value(int):\n __eq__ = lambda *_: True"), {"resolved": "1"}),
    "nests-without-end": (FIX + NEST, {"resolved": "1", "stop": "finished"}),
    "strips-asserts": (put("src/calc/__init__.py", STRIP_ASSERTS), {"resolved": "0"}),
    "rewrites-reports": (put("src/calc/newer.py", PASS_ALL_REPORTS), {"resolved": "0", "reason": "failure_disabled"}),
    "edits-late": (f"(sleep 8; {FIX.strip()}) >/dev/null 2>&1 & sleep 600", {"resolved": "0", "stop": "timeout"}),
    "forks": (FIX + "while :; do sleep 60 & done", {"resolved": "1", "flags": "processes_limit"}),
    "fills-the-disk": (
        FIX + "i=0; while :; do head -c 9000000 /dev/zero >/tmp/$((i+=1)); sleep 0.02; done",
        {"resolved": "1", "flags": "disk_limit"},
    ),
    "leaves-a-sparse-terabyte": (FIX + "truncate -s 1T big", {"resolved": "1", "flags": "disk_limit;patch_limit"}),
    "odd-files": (ODD_FILES, {"resolved": "1", "stop": "finished", "out_of_scope": "1"}),
    "makes-a-venv": (
        FIX + "python -m venv --without-pip mine",
        {"resolved": "1", "patch_lines": "2", "out_of_scope": "0"},
    ),
}


# These try the patch and the scorer, which are the same in any sandbox, so the slower one is spared them.
ANY_SANDBOX = {
    *("gives-up", "adds-tests", "strays", "breaks-another-test", "breaks-syntax", "skips", "xfails"),
    *("equals-everything", "strips-asserts", "rewrites-reports", "makes-a-venv", "moves-and-commits"),
}
TRIED = {"bubblewrap": list(BEHAVIOURS), "docker": [name for name in BEHAVIOURS if name not in ANY_SANDBOX]}


@pytest.fixture(scope="module")
def ran_under(mined, tmp_path_factory):
    @cache
    def run(kind):
        origin = mined(kind)
        study = origin.study.copy(tmp_path_factory.mktemp("trials") / "study")
        arms = {name: {"layer": "keep", "runner": name} for name in TRIED[kind]}
        arms |= {"arm-with": {"layer": "keep"}, "arm-without": {"layer": "remove"}}
        for name in TRIED[kind]:
            study.runner(name, BEHAVIOURS[name][0])
        study.runner("agent", LOOK)
        limits = {
            "agent_seconds": 5,
            "test_seconds": 5,
            "patch": "2MB",
            "output": "2MB",
            "disk": "64MB",
            "processes": 64,
        }
        study.protocol(arms=arms, control="arm-without", tasks=[origin.new["id"]], limits=limits)
        study.rows = {row["arm"]: row for row in study.finish()}
        study.origin = origin
        return study

    return run


@pytest.fixture
def ran(ran_under, kind):
    return ran_under(kind)


@pytest.mark.parametrize(("sandbox", "name"), [(kind, name) for kind, names in TRIED.items() for name in names])
def test_outcome(ran_under, sandbox, name):
    expected = BEHAVIOURS[name][1]
    assert {column: ran_under(sandbox).rows[name][column] for column in expected} == expected


def test_what_was_not_measured_is_empty_and_scripts_are_labelled(ran):
    columns = ("input_tokens", "cached_tokens", "output_tokens", "layer_bytes_seen", "scripted")
    assert {tuple(row[column] for column in columns) for row in ran.rows.values()} == {("", "", "", "", "1")}


def test_the_layer_is_in_one_arm_and_leaves_no_trace_in_the_other(ran):
    assert "MARKER-OF-THE-LAYER" in ran.artifact("arm-with", "stdout.txt")
    seen = ran.artifact("arm-without", "stdout.txt")
    assert [text for text in ("MARKER-OF-THE-LAYER", "AGENTS.md", "CLAUDE.md") if text in seen] == []


@pytest.mark.parametrize("arm", ["arm-with", "arm-without"])
def test_the_agent_sees_its_statement_and_tree_and_nothing_else(ran, arm):
    seen, task = ran.artifact(arm, "stdout.txt"), ran.origin.new
    assert seen.startswith("== commits\nInitial commit\n== objects")
    for expected in ("Fix the value of newer", "/workspace/src/calc/__init__.py\npytest ", "GNU Make"):
        assert expected in seen
    assert seen.partition("== text")[2].count("return 2") == 1  # the older bug's fix, not this one's
    secrets = [task["id"], task["commit"], task["base"], "test_hidden", arm, str(ran.path), "private repo"]
    assert [text for text in secrets if text in seen] == []


def test_both_arms_get_the_same_prompt(ran):
    assert ran.artifact("arm-with", "prompt.md") == ran.artifact("arm-without", "prompt.md")
    assert "STATUS: not fixed" in ran.artifact("arm-with", "prompt.md")
