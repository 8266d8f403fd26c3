"""The YAML files, as people write them."""

import re

import pytest

from helpers import Link, write
from twoarm.agents.runner import load_runner
from twoarm.core.errors import BadInput, Refused
from twoarm.core.settings_file import read_settings
from twoarm.exchange.imports import read_instances
from twoarm.layer.markdown import front_matter
from twoarm.protocol.pins import Pins
from twoarm.protocol.prompt import BuiltInPrompt
from twoarm.protocol.schema import Protocol

PROTOCOL = """hypothesis: It helps, naïvely.
runner: mine
control: off
arms:
  on: {layer: {from: 0123456}}
  off: {layer: remove}
"""


@pytest.fixture
def read(tmp_path):
    def read_protocol(content):
        (tmp_path / "p.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_settings(tmp_path / "p.yaml", Protocol)

    return read_protocol


def test_words_that_yaml_would_read_as_numbers_or_booleans_stay_text(read):
    protocol = read(PROTOCOL + "model: 4.10\n")
    assert (list(protocol.arms), protocol.arms["on"].layer.source, protocol.model) == (["on", "off"], "0123456", "4.10")


@pytest.mark.parametrize(
    "content",
    [PROTOCOL.encode("utf-8-sig"), PROTOCOL.encode("utf-16"), PROTOCOL.replace("\n", "\r\n"), PROTOCOL + "limits:\n"],
)
def test_the_way_a_file_was_saved_changes_nothing(read, content):
    assert read(content) == read(PROTOCOL)


def test_deep_nesting_is_an_error_that_says_so(read, tmp_path):
    deep = "[" * 2000 + "]" * 2000
    with pytest.raises(BadInput, match="too deeply"):
        read(f"{PROTOCOL}model: {deep}")
    with pytest.raises(Refused, match="nested too deeply"):
        Pins.from_json(b"[" * 200_000, tmp_path)
    (tmp_path / "instances.json").write_bytes(b"[" * 200_000)
    with pytest.raises(BadInput, match="is not JSON"):
        read_instances(tmp_path / "instances.json")
    assert front_matter(f"---\nname: a\ntools: {deep}\n---\n")["name"] == "a"


def test_a_prompt_that_mentions_a_status_still_asks_for_ours():
    assert "STATUS: not fixed" in BuiltInPrompt().template("Say STATUS: done")


def test_durations_and_sizes_take_units(read):
    limits = read(PROTOCOL + "limits: {agent_seconds: 1.5h, test_seconds: 90, memory: 2 GB, tokens: 1.5M}").limits
    assert limits.tokens == read(PROTOCOL + "limits:\n  tokens: 1,500,000").limits.tokens == 1_500_000
    assert (limits.agent_seconds, limits.test_seconds, limits.memory) == (5400, 90, 2 * 1024**3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PROTOCOL + "repeat: 3", "line 7: `repeat`: unknown key. Did you mean `repeats`?"),
        (PROTOCOL + "limits:\n  memroy: 1G", "line 8: `limits.memroy`: unknown key. Did you mean `memory`?"),
        (PROTOCOL + "runner: other", "line 7: `runner` appears twice"),
        (PROTOCOL + "  on: {layer: keep}", "line 7: `on` appears twice"),
        (PROTOCOL + "  x: {layer: none}", "line 7: `arms.x.layer`: expected keep, remove"),
        (PROTOCOL + "  =cmd: {layer: keep}", "line 7: `arms.=cmd`: a name has"),
        (PROTOCOL + "  ON: {layer: keep}", "differ only in letter case"),
        (PROTOCOL + "limits: {memory: 4}", "a number with no unit counts bytes"),
        (PROTOCOL + "limits: {agent_seconds: soon}", "expected a duration"),
        (PROTOCOL + "prompt: 'Fix {statment}'", "`{statment}` is not a placeholder"),
        (PROTOCOL + "tasks: []", "expected at least 1"),
        (PROTOCOL + "limits: {tokens: 500.000}", "a whole number"),
        (PROTOCOL + "margin: 10", "less than 1"),
        (PROTOCOL + "alpha: nan", "`alpha`"),
        (PROTOCOL + "merged_after: 01/02/2025", "year-month-day"),
        (PROTOCOL + "version: 2", "upgrade"),
        (PROTOCOL + "\tseed: 1", "line 7: not valid YAML"),
        (PROTOCOL.replace("control: off", "control: of"), "the arms are: on, off"),
        (PROTOCOL.replace("runner: mine\n", ""), "has no runner"),
        (PROTOCOL.replace("control: off\n", ""), "`control`: this key is required"),
        (PROTOCOL.encode("latin-1"), "Save it as UTF-8"),
        ("", "`key: value`"),
        pytest.param("#" * 2**21, "limit", id="huge"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, content, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(content)


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("command: python3 agent.py", "expected a list"),
        ("command: [python3, /runner/agnet.py]\nfiles: a", "/runner/agnet.py, which is not in the folder"),
        ("command: [/runner/agent.py]\nfiles: a", "not executable"),
        ("builtin: codex", "needs a model"),
        ("builtin: codx", "one of claude-code, codex"),
        ("command: [sh]\nupstream: http://localhost", "but no `api`"),
        ("command: [sh]\napi: openai\nkey_env: sk-Secret", "not the key itself$"),
        ("command: [sh]\nfiles: absent", "not a folder"),
        ("command: [sh]\nfiles: ..", "would show the agent the study"),
        ("command: [sh]\nfiles: linked", "would lead nowhere"),
    ],
)
def test_a_runner_that_could_not_start_is_refused(tmp_path, definition, message):
    write(tmp_path, {"a.yaml": definition, "a/agent.py": "", "linked/agent.py": Link("../a/agent.py")})
    with pytest.raises(BadInput, match=message):
        load_runner(tmp_path, "a", None)
