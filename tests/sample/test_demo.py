"""The demo shows the whole product, and its model is a script that any runner may have."""

import json

import httpx
import pytest

from helpers import write
from twoarm.agents.runner import load_runner
from twoarm.core.errors import BadInput


def test_the_demo_goes_through_the_gateway_and_ends_in_a_decision(demo):
    summary = json.loads((demo.path / "analysis/ablation/summary.json").read_text())
    arms = {name: (arm["trials"], arm["resolved"], arm["false_fixed"]) for name, arm in summary["arms"].items()}
    assert arms == {"with": (12, 10, 0), "without": (12, 3, 7)}
    (found,) = summary["comparisons"]
    assert (found["wins"], found["losses"], found["p"]) == (8, 1, 20 / 2**9)
    assert (summary["verdicts"][0]["decision"], summary["scripted"]) == ("adopt", True)
    passed = {name: [arm["checks"][name]["count"] for arm in summary["arms"].values()] for name in summary["checks"]}
    assert passed == {"real_test": [10, 0], "changelog": [5, 0], "ran_tests": [10, 10], "opened_skill": [12, 0]}
    for row in demo.trials("ablation"):
        assert (int(row["layer_bytes_seen"]) > 0) == (row["arm"] == "with")
        assert min(float(row[name]) for name in ("input_tokens", "cached_tokens", "output_tokens", "cost")) > 0
    assert all(part in demo.shown for part in ("SCRIPTED AGENT", "McNemar"))
    assert 'Next step: Use "with" (the project\'s layer) in place of "without" (no layer).' in demo.shown


@pytest.fixture
def runner(tmp_path):
    def load(**settings):
        script = {"conversations": [{"when": ["apple"], "turns": [{"say": "One."}, {"say": "Two."}]}]}
        definition = {"command": ["true"], "files": "r", "api": "openai", "replies": "r.json"} | settings
        files = {"r.yaml": definition, "r/r.json": script, "r/other.json": script, "r/bad.json": {}}
        write(tmp_path, {name: json.dumps(content) for name, content in files.items()})
        return load_runner(tmp_path, "r", None)

    return load


def test_a_script_answers_turn_by_turn_and_refuses_what_it_lacks(runner):
    def ask(text, turns=0, **options):
        messages = [{"role": "user", "content": text}, *[{"role": "assistant", "content": "apple"}] * turns]
        body = {"model": "m", "messages": messages, **options}
        return runner().upstream().script.answer(httpx.Request("POST", "/v1/chat/completions", json=body))

    assert [ask("An apple", turns).json()["choices"][0]["message"]["content"] for turns in (0, 1)] == ["One.", "Two."]
    assert {each.status_code for each in (ask("apple", 2), ask("pear", 1), ask("apple", stream=True))} == {400}
    assert runner().is_scripted
    assert runner().digest != runner(replies="other.json").digest


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api": "gemini"}, "needs `files` and `api: openai`"),
        ({"key_env": "MY_KEY"}, "takes no `upstream` or key"),
        ({"replies": "absent.json"}, "not among its `files`"),
        ({"replies": "bad.json"}, "conversations"),
    ],
)
def test_unusable_replies_are_refused_before_anything_runs(runner, settings, message):
    with pytest.raises(BadInput, match=message):
        runner(**settings)
