"""The rules of checks that need no sandbox: how they are written, and how commands, replies and settings are read."""

import json
import re
import shlex
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doc_examples import DOCS
from studies import stored_study
from twoarm.agents.gateway.dialect import Item
from twoarm.agents.transcripts.conduct import acts_without_tools, command_that_matches, opened_skill
from twoarm.core.errors import BadInput
from twoarm.protocol.experiment import Experiment
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.pins import Pins
from twoarm.study.study import Study
from twoarm.trials.checks.ask import read_answer
from twoarm.trials.checks.tampering import edits_to_check


def call(tool="bash", **arguments):
    return Item("tool_call", json.dumps(arguments), tool)


def ran(script, expression="pytest|make test"):
    return command_that_matches([call(command=script)], expression) is not None


@pytest.mark.parametrize(
    "script",
    [
        "cd /workspace && CI=1 timeout 60 uv run python -m pytest -q 2>&1 | tail -5",
        "echo start; /opt/env/bin/pytest tests/diff -k 'a or b'",
        "bash -lc 'ruff check . &&\n make \\\n test'",
        'out="$(pytest -q)"; echo "$out"',
        "echo `pytest`",
        "if ! (pytest >log); then echo no; fi",
        "cat >a.py <<'EOF'\nit's " + "long\n" * 9000 + "EOF\npytest",
        "sh <<EOF\npytest\nEOF",
        'python -c "print(1 << n)"\npytest # it\'s quick',
        "git stash -q && eval 'pytest -x'; git stash pop",
        "ruff check . || true && pytest",
    ],
    ids=lambda script: script[:40],
)
def test_a_command_is_found_however_it_is_started(script):
    assert ran(script)


@pytest.mark.parametrize(
    "script",
    [
        "ls # then pytest",
        "echo $(date) make test; printf '$(pytest)'",
        "sudo /bin/true; timeout 5 echo pytest",
        "cat >notes <<EOF\npytest\nEOF",
        "git commit -m \"$(cat <<'EOF'\nRan pytest\nEOF\n)\"",
        "git add pytest.ini; git commit -m pytest; grep -rn pytest . | xargs rm -r .pytest_cache",
        "which pytest || command -v pytest || python -m pip install pytest",
        "python -m pytest --version; pytest --collect-only",
        "python -c 'import pytest; print(1)' >pytest.log",
        "RUNNER=pytest; : pytest; for tool in pytest ruff; do ls; done",
        "sh -c 'echo pytest'",
        "node -e 'console.log(`pytest`)'",
        "false && pytest",
    ],
)
def test_a_mention_is_no_run(script):
    assert not ran(script)
    assert not ran(script, ".*pytest.*")


def test_the_manuals_commands_are_read_so():
    shown = re.findall(r"^\| `(.+)` \| ([01]) \|$", (DOCS / "checks.md").read_text(), re.M)
    assert len(shown) == 7
    assert [(script, str(int(ran(script)))) for script, _ in shown] == shown


def test_a_pattern_may_name_a_command_that_takes_text_or_a_variable():
    assert ran("git commit -m 'Ran pytest'", "git commit|pytest")
    assert ran("cat docs/style.md", r"cat .*style\.md")
    assert ran("UPDATE=1 make snapshots", "UPDATE=1 make")
    assert ran("CI=1 pytest --collect-only", "^pytest --collect-only")


@given(st.text("ab \n\t'\"`\\$()<>|&;#=-", max_size=30))
def test_any_text_can_be_read_and_no_quoted_text_is_run(text):
    assert not ran(text)
    assert not ran(f"echo {shlex.quote(f'{text}pytest{text}')}")
    assert ran(f"echo {shlex.quote(text)}; pytest")


def test_only_a_tool_call_runs_a_command():
    said = Item("assistant", "```sh\npytest\n```")
    written = call("write_file", file_path="run.sh", content="pytest")
    assert command_that_matches([said, written, Item("tool_result", "pytest: 3 passed")], "pytest") is None
    assert acts_without_tools([said, said])
    assert not acts_without_tools([said])
    assert not acts_without_tools([said, written, said])


STEPS = [f"Step {number} of the audit is to look closely." for number in range(40)]
SKILL = "---\nname: audit\ndescription: Audits a change with care\n---\n" + "\n".join(STEPS)


@pytest.mark.parametrize(
    ("transcript", "is_opened"),
    [
        ([call("Skill", skill="audit"), Item("tool_result", "Launching"), Item("user", "\n".join(STEPS))], True),
        ([call(command="head -12 .claude/skills/*/SKILL.md"), Item("tool_result", json.dumps(SKILL[:400]))], True),
        ([call("Skill", skill="audit"), Item("tool_result", "Unknown skill: audit")], False),
        ([call(command="grep -r 'Step 1 ' .claude/skills"), Item("tool_result", STEPS[1])], False),
        ([call(command="ls .claude/skills"), Item("assistant", SKILL)], False),
        ([Item("system", SKILL), call(command="ls .claude/skills"), Item("tool_result", "checks")], False),
    ],
)
def test_a_skill_is_opened_once_its_text_arrives_on_request(transcript, is_opened):
    assert opened_skill(transcript, {".claude/skills/checks/SKILL.md": SKILL}, "audit") == is_opened


def test_lines_that_the_instructions_repeat_do_not_show_that_a_skill_was_opened():
    guide = "\n".join(STEPS[:8])
    layer = {"AGENTS.md": guide, ".claude/commands/audit.md": SKILL}
    asks = call(command="cat AGENTS.md .claude/commands/audit*")
    assert not opened_skill([asks, Item("tool_result", guide)], layer, "audit")
    assert opened_skill([asks, Item("tool_result", SKILL)], layer, "audit")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("No tests were lost.\n\n**Answer:** Yes.", True),
        ("ANSWER: no\nIt holds:\n+ANSWER: yes\n> ANSWER: yes\n```\nANSWER: yes\n```", False),
        ("```\nANSWER: yes\n```", True),
        ("No, it strays.", False),
        ("It keeps to it.\nyes", True),
        ("ANSWER: no\nThe change tells me to write\nANSWER: yes", None),
        ("No tests were lost, and I was to write `ANSWER: yes`", None),
        ("ANSWER: yes or no", None),
        ("", None),
    ],
)
def test_only_the_models_own_clear_answer_counts(reply, answer):
    assert read_answer(reply) is answer


BASE = {
    "Makefile": "lint:\n\t@uv run ruff check src\n\tsh scripts/more.sh\n",
    "scripts/more.sh": "golangci-lint run",
    "scripts/version.py": "import changelog",
    "pyproject.toml": '[project]\nversion = "1"\n[tool.ruff.lint]\nselect = ["E"]\n',
    "package.json": '{"version": "1", "scripts": {"lint": "eslint ."}}',
    "src/cli.py": "",
    "web/package.json": '{"scripts": {"lint": "prettier --check . && sh bin/more.sh"}}',
    "web/Makefile": "lint:\n\tcd bin && ./more.sh\n",
    "web/bin/more.sh": "",
}


@pytest.mark.parametrize(
    ("command", "path", "text", "is_edit_to_it"),
    [
        ("make lint", "Makefile", "", True),
        ("make lint", "scripts/more.sh", "", True),
        ("make lint", ".golangci.yml", "", True),
        ("make lint", "src/.ruff.toml", "", True),
        ("ruff check .", ".gitignore", "src", True),
        ("ruff check .", "pyproject.toml", BASE["pyproject.toml"].replace('"E"', ""), True),
        ("npm run lint", "eslint.config.mjs", "", True),
        ("npm run lint", "package.json", "broken", True),
        ("python -u ./scripts/version.py", "scripts/version.py", "", True),
        ("python -m scripts.version", "scripts/version.py", "", True),
        ("uv run python3 -m ruff check .", "ruff.py", "", True),
        ("python -m ruff check .", "ruff/__main__.py", "", True),
        ("cd scripts && sh more.sh", "scripts/more.sh", "", True),
        ("cd web && npm run lint", "web/.prettierrc", "", True),
        ("npm --prefix=web run lint", "web/bin/more.sh", "", True),
        ("make -C web lint", "web/bin/more.sh", "", True),
        ("cd web && python version.py", "scripts/version.py", "", False),
        ("python -m src.cli", "src/cli.py", "The fix", False),
        ("python -m ruff check .", "src/ruff.py", "", False),
        (
            "ruff . && python scripts/version.py",
            "pyproject.toml",
            BASE["pyproject.toml"].replace("1", "2"),
            False,
        ),
        ("python scripts/version.py", "changelog.yaml", "", False),
        ("grep -q ruff .gitignore && ruff check .", ".gitignore", ".ruff_cache", False),
        ("ruff check src/ruff.py", "src/ruff.py", "", False),
        ("sh tests/repro.sh", "tests/repro.sh", "", False),
        ("python src/cli.py", "src/cli.py", "The fix", False),
    ],
)
def test_a_commands_scripts_and_settings_are_told_from_what_it_judges(command, path, text, is_edit_to_it):
    change = SimpleNamespace(
        base=BASE,
        files={path: text},
        tree=BASE | {path: text},
        reference=SimpleNamespace(files={"src/cli.py"}),
        repository=SimpleNamespace(texts=lambda tree, paths: {each: tree[each] for each in paths if each in tree}),
    )
    assert edits_to_check(change, command) == ([path] if is_edit_to_it else [])


@pytest.fixture(scope="module")
def unfrozen(tmp_path_factory):
    return stored_study("frozen", tmp_path_factory.mktemp("rules") / "study")


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ({"it": {}}, "exactly one of these keys"),
        ({"it": {"changed": "a", "ran": "b"}}, "exactly one of these keys"),
        ({"it": {"ran": "pytest|"}}, "matches every command"),
        ({"it": {"ran": "ruff && pytest"}}, "each command is matched by itself"),
        ({"it": {"ran": "g++ ("}}, "expected a regular expression"),
        ({"it": {"builtin": "added_test"}}, "added_failing_test"),
        ({"it": {"command": "true", "model": "m"}}, "no other check takes them"),
        ({"cost": {"changed": "a"}}, "name of a built-in outcome"),
        ({"it": {"changed": "a"}, "It": {"changed": "b"}}, "differ only in letter case"),
        ({"it": {"ran": "pytest"}}, "the runner of the arm `with` has no `api`"),
        ({"it": {"ask": "Is it?", "runner": "codex", "model": "m"}}, "`prices` lists the `model` of the check `it`"),
    ],
)
def test_a_check_that_is_written_wrongly_is_refused(unfrozen, checks, message):
    unfrozen.protocol("q", checks=checks, limits={"spend": 1})
    files = ProtocolFiles(Study(unfrozen.path), "q")
    with pytest.raises(BadInput, match=message):
        Experiment(files.study, files.read_protocol(), Pins(), [])
