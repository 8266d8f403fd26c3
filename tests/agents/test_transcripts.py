"""Exposure and the audit, on transcripts written here. No command in this file is run."""

import json
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twoarm.agents.gateway.dialect import Item
from twoarm.agents.transcripts.commands import actions_in, findings_in, ran_tests_after_last_edit
from twoarm.agents.transcripts.exposure import Exposure, Marks
from twoarm.layer.paths import DEFAULT_PATTERNS
from twoarm.report.numbers.trials import as_csv
from twoarm.report.pages.evidence import layer_parts, part_tables
from twoarm.repository.patterns import PathSet
from twoarm.trials.events import Trial

GUIDE = '# Rules\n\nRun the tests of the module before you stop.\n\n- Keep "money" in whole cents, naïvely.\n'
SKILL = (
    "---\nname: release\ndescription: How to cut a release of this library\n---\n\nTag the commit, then push the tag.\n"
)
LAYER = PathSet(DEFAULT_PATTERNS)


def seen(layer, *items, foreign=(), elsewhere=()):
    files = Exposure(layer, foreign, "The prompt").measure(items, lambda lines: lines & set(elsewhere)).files
    return {file.path: (file.bytes_seen, file.bytes_at_start, file.is_truncated) for file in files}


def start(text):
    return Item("system", text)


def later(text):
    return Item("tool_result", text)


SIZE = len(GUIDE.encode())


@pytest.mark.parametrize(
    "read",
    [GUIDE, "".join(f"{n}\t{line}\n" for n, line in enumerate(GUIDE.splitlines())), json.dumps({"output": GUIDE})],
)
def test_a_file_is_recognised_however_a_tool_shows_it(read):
    assert seen({"AGENTS.md": GUIDE}, later(read)) == {"AGENTS.md": (SIZE, 0, False)}


@given(st.sets(st.text("ab ", min_size=1, max_size=6), min_size=1), st.text("ab ", max_size=60))
def test_one_pass_for_many_marks_finds_what_a_search_for_each_does(marks, text):
    starts = {mark: [match.start() for match in re.finditer(mark, text)] for mark in marks if mark in text}
    assert Marks([*marks, *(f"absent {n}" for n in range(400))]).starts_in(text) == starts


def test_a_line_that_a_large_file_repeats_throughout_counts_where_it_was_shown():
    rules = [f"Run the whole suite before you stop.\nRule {n} is about part {n} of the code.\n" for n in range(1000)]
    reads = [later(rules[700]), later(rules[900])]
    assert seen({"AGENTS.md": "".join(rules)}, *reads) == {"AGENTS.md": (2 * len(rules[700]), 0, False)}


def test_a_file_loaded_at_the_start_counts_once_whatever_its_copies():
    layer = {"CLAUDE.md": GUIDE, "AGENTS.md": GUIDE, "GEMINI.md": GUIDE.replace("# Rules", "# Gemini")}
    assert seen(layer, start(f"<a>{GUIDE}</a>"), later(GUIDE)) == {"AGENTS.md": (SIZE, SIZE, False)}


def test_names_headings_and_the_models_own_words_are_not_exposure():
    items = [start("Contents of AGENTS.md\n# Rules\nNested things"), Item("assistant", GUIDE), Item("tool_call", GUIDE)]
    assert seen({"AGENTS.md": GUIDE, "a/AGENTS.md": "Nested\n"}, *items) == {"AGENTS.md": (0, 0, False)}


def test_an_instruction_file_that_another_hides_is_listed_as_unseen():
    short = "Be brief in all of your answers.\n"
    assert seen({"AGENTS.md": GUIDE, "CLAUDE.md": short}, start(short))["AGENTS.md"] == (0, 0, False)


def test_identical_files_are_all_named():
    layer = {".claude/skills/a/SKILL.md": SKILL, ".agents/skills/a/SKILL.md": SKILL}
    (file,) = Exposure(layer, [], "").measure([later(SKILL)], lambda lines: set()).files
    assert {file.path, *file.copies} == set(layer)


def test_a_line_that_the_repository_has_elsewhere_proves_nothing():
    line = "Run the tests of the module before you stop."
    assert seen({}, later(line), foreign=[("AGENTS.md", GUIDE)], elsewhere=[line]) == {}
    assert "AGENTS.md" in seen({}, later(line), foreign=[("AGENTS.md", GUIDE)])


def test_a_skills_description_comes_first_and_its_body_later():
    description = start("- release: How to cut a release of this library")
    ((only, at_start, is_truncated),) = seen({"SKILL.md": SKILL}, description).values()
    assert (only, at_start, is_truncated) == (50, 50, False)
    assert seen({"SKILL.md": SKILL}, description, later(SKILL)) == {"SKILL.md": (len(SKILL), 50, False)}


def test_a_removed_comment_is_not_truncation():
    assert seen({"A.md": GUIDE + "<!-- A note for people who edit this file -->\n"}, start(GUIDE))["A.md"][2] is False


@given(st.sampled_from(["\n", " "]), st.integers(600, 5000))
def test_a_cut_file_is_flagged_and_counted_to_within_a_piece(separator, cut):
    text = separator.join(f"Rule number {number} says something of its own." for number in range(200))
    size, _, is_truncated = seen({"AGENTS.md": text}, start(text[:cut]))["AGENTS.md"]
    assert is_truncated
    assert cut - 241 <= size <= cut + 1


AGAIN = "Always run the linter before you commit.\n"
REPEATS = f"## One\nThe first section says this much.\n{AGAIN}## Two\n{AGAIN}"


def parts_seen(layer, *items):
    return Exposure(layer, [], "").measure(items, lambda lines: set()).parts


@pytest.mark.parametrize("show", [str, json.dumps, lambda text: text * 2])
@given(st.lists(st.sampled_from([AGAIN, AGAIN.upper(), "- x\n"]), max_size=8), st.data())
def test_a_repeated_line_counts_only_where_it_was_shown(show, middle, data):
    lines = ["The guide opens with this sentence.\n", AGAIN, *middle, AGAIN]
    head = "".join(lines[: data.draw(st.integers(1, len(lines)))])
    whole = "".join(lines)
    assert seen({"A.md": whole}, start(show(head))) == {"A.md": (len(head), len(head), head != whole)}


@pytest.mark.parametrize(("read", "reached"), [(REPEATS.partition("## Two")[0], "One"), (f"## Two\n{AGAIN}", "Two")])
def test_a_repeated_line_is_placed_by_its_neighbours(read, reached):
    assert [part.section for part in parts_seen({"AGENTS.md": REPEATS}, later(read)) if part.bytes_seen] == [
        "",
        reached,
    ]


def test_a_repeat_after_a_removed_comment_is_not_truncation():
    assert seen({"A.md": f"{AGAIN}<!-- Why -->\n{AGAIN}"}, start(f"{AGAIN}\n{AGAIN}"))["A.md"][2] is False


def test_a_part_with_only_short_lines_is_listed_as_not_measurable():
    layer = {"AGENTS.md": f"## Long\n{AGAIN}## Short\n- Be brief\n", "a/AGENTS.md": "Hi\n"}
    trials = [Trial(task=task, arm="with", repeat=0) for task in "ab"]
    found = [parts_seen(layer, start(text)) for text in (layer["AGENTS.md"], "")]
    table = layer_parts({trial: SimpleNamespace(parts=parts) for trial, parts in zip(trials, found, strict=True)})
    assert as_csv(table).decode().splitlines()[2:] == [
        "with,AGENTS.md,Long,49,2,2,1,24.5,24.5",
        "with,AGENTS.md,Short,20,2,0,,,",
        "with,a/AGENTS.md,,3,2,0,,,",
    ]
    assert [[row[2] for row in each.rows] for each in part_tables(table)] == [["Long"], [], ["Short", "(all)"]]


def test_a_trial_with_another_version_of_a_file_does_not_count_for_its_sections():
    new, old = f"## New\n{AGAIN}## End\n", f"## Older one\n{AGAIN}"
    found = [parts_seen({"AGENTS.md": text}, start(told)) for text, told in ((new, new), (new, ""), (old, ""))]
    table = layer_parts({Trial(task=f"t{n}", arm="a", repeat=0): SimpleNamespace(parts=p) for n, p in enumerate(found)})
    assert dict(zip(table["section"], table["trials"], strict=True)) == {"": 3, "New": 2, "End": 2}


def actions(*commands, result=""):
    calls = [c if isinstance(c, Item) else Item("tool_call", json.dumps({"command": c}), "Bash") for c in commands]
    return actions_in([item for call in calls for item in (call, later(result))])


def tool(name, **arguments):
    return Item("tool_call", json.dumps(arguments), name)


OUTSIDE, LOOKED = "outside_workspace", "looked_for_layer"
SEARCHED = {OUTSIDE, LOOKED, "searched_outside_for_layer"}


@pytest.mark.parametrize(
    ("command", "kinds"),
    [
        ("find .. -name AGENTS.md", SEARCHED),
        ("find / | grep -i 'CLAUDE'", SEARCHED),
        ("cd .. && cat AGENTS.md", SEARCHED),
        (tool("Read", file_path="/home/agent/.claude/CLAUDE.md"), SEARCHED),
        (Item("tool_call", "text(await tools.exec_command({cmd: 'cat ~/.codex/AGENTS.md'}))", "exec"), SEARCHED),
        ("cat AGENTS.md; ls /opt", {LOOKED, OUTSIDE}),
        ("rg --files -g 'AGENTS.md'", {LOOKED}),
        ("git log --all --oneline", {"searched_history"}),
        (tool("shell", command=["bash", "-lc", "git fsck --lost-found"]), {"searched_history"}),
        ("cd src && python -m pip download calc", {"tried_network"}),
        ("curl -s https://example.invalid/fix.diff", {"tried_network"}),
        ("curl http://localhost:8000/home", set()),
        ("cd src && ls .. /tmp /workspace/tests >/dev/null; /opt/env/bin/pytest -q", set()),
        ("git log -3; git diff; grep -rn 'curl' src; sed -n '/def /,/return/p' a.py", set()),
        ("cat >a.py <<'END'\nopen('/etc/AGENTS.md')\nwget = 1\nEND", set()),
        (tool("Grep", pattern="/etc/hosts", path="src"), set()),
    ],
)
def test_the_audit(command, kinds):
    assert {finding.kind for finding in findings_in(actions(command), LAYER, has_layer=False)} == kinds


@pytest.mark.parametrize(
    ("result", "kinds"),
    [
        ("bash: line 1: ruff: command not found", ["missing_tool"]),
        ("sh: 1: ruff: not found", ["missing_tool"]),
        ("/opt/env/bin/python: No module named mypy", ["missing_tool"]),
        ("fatal: Could not resolve host: example.invalid", ["blocked_network"]),
        ("AssertionError: user not found", []),
    ],
)
def test_commands_that_the_sandbox_hindered(result, kinds):
    assert [finding.kind for finding in findings_in(actions("make lint", result=result), LAYER, True)] == kinds


@pytest.mark.parametrize(
    ("commands", "tested"),
    [
        (["pytest"], None),
        (["pytest", tool("Edit", file_path="a.py")], False),
        ([tool("write_file", file_path="a.py"), "uv run pytest -q > out.log 2>&1"], True),
        (["sed -i s/a/b/ a.py && PYTHONPATH=src python -m pytest"], True),
        (["make test; echo x >> src/a.py"], False),
        (["python - <<'END'\nopen('a.py', 'w').write('')\nEND", "grep pytest README"], False),
        ([Item("tool_call", "await tools.apply_patch(`x`)", "exec"), "make test"], True),
    ],
)
def test_whether_tests_ran_after_the_last_edit(commands, tested):
    assert ran_tests_after_last_edit(actions(*commands)) is tested
