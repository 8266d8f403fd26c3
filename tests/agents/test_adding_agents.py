"""The two ways to add an agent: a file among the built-in ones, and a `package` in a study's runner."""

import re

import pytest

from helpers import write
from model_server import ModelServer
from twoarm.agents.runner import load_runner
from twoarm.core.errors import BadInput
from twoarm.doctor import runner_trial

# A small package stands in for an agent. It prints the words of its input.
TABULATE = "{pypi: tabulate, release: 0.9.0, program: bin/tabulate}"
NEW_BUILT_IN = f"""
    package: {TABULATE}
    apis: [openai]
    efforts: []
    launch:
      command: [/opt/agent/bin/python, $job/agent.py]
      variables: {{}}
      files:
        agent.py: |
          import json, sys, urllib.request
          body = json.dumps({{"model": "$model", "messages": [{{"role": "user", "content": sys.stdin.read()}}]}})
          reply = json.load(urllib.request.urlopen("$url/v1/chat/completions", body.encode()))
          print(reply["choices"][0]["message"]["content"])
    with_effort: {{}}
"""


def test_one_file_makes_a_built_in_agent(usable, tmp_path, monkeypatch):
    monkeypatch.setattr("twoarm.agents.builtins._DEFINITIONS", tmp_path / "builtin")
    with ModelServer() as server:
        write(tmp_path, {"builtin/new.yaml": NEW_BUILT_IN, "runners/new.yaml": f"upstream: {server.address}"})
        checks = {check.name: check for check in runner_trial(tmp_path, "new", "m", None)(usable("auto"))}
    assert (checks["model"].ok, checks["runner"].ok) == (True, True)
    assert checks["claim"].detail == "its STATUS line was read as: fixed"


def test_a_users_runner_gets_its_package_and_the_lock_holds_it(study):
    script = "sed -i s/1/2/ src/calc/*er.py; echo 'STATUS: fixed' | /opt/agent/program --format plain"
    definition = f"command: [sh, /runner/agent.sh]\nfiles: agent\npackage: {TABULATE}\n"
    write(study.path / "runners", {"agent.yaml": definition, "agent/agent.sh": script})
    assert {(row["resolved"], row["claim"]) for row in study.finish()} == {("1", "fixed")}
    write(study.path / "runners", {"agent.yaml": definition.replace("0.9.0", "0.8.10")})
    assert "runner" in study.run("run", "p", status=1).stderr


def test_a_program_that_the_package_lacks_is_named(usable, tmp_path):
    write(tmp_path, {"runners/a.yaml": f"command: [/opt/agent/program]\npackage: {TABULATE.replace('bin/', 'bni/')}"})
    with pytest.raises(BadInput, match=re.escape("tabulate 0.9.0 has no program bni/tabulate")):
        list(runner_trial(tmp_path, "a", None, None)(usable("auto")))


@pytest.mark.parametrize(
    ("package", "message"),
    [
        ("release: 1.0.0, program: a", "either `npm` or `pypi`"),
        ("npm: a, pypi: a, release: 1.0.0, program: a", "either `npm` or `pypi`"),
        ("pypi: a>=1, release: 1.0.0, program: a", "bare name"),
        ("npm: a, release: latest, program: a", "one exact release"),
        ("npm: a, release: 1.2, program: a", "one exact release"),
        ("pypi: a, release: 1.*, program: a", "one exact release"),
        ("npm: a, release: 1.0.0, program: $HOME/a", "a path under /opt/agent"),
        ("npm: a, release: 1.0.0, program: ../a", "a path under /opt/agent"),
        ("pypi: a, release: 1.0.0, program: /bin/a", "a path under /opt/agent"),
    ],
)
def test_a_package_must_name_one_program_of_one_release(tmp_path, package, message):
    write(tmp_path, {"a.yaml": f"command: [/opt/agent/program]\npackage: {{{package}}}"})
    with pytest.raises(BadInput, match=message):
        load_runner(tmp_path, "a", None)


def test_a_built_in_agent_takes_no_other_package(tmp_path):
    write(tmp_path, {"codex.yaml": f"package: {TABULATE}"})
    with pytest.raises(BadInput, match="`package` is for your own agent"):
        load_runner(tmp_path, "codex", "m")
