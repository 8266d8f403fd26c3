"""The small studies that tests start from. Run as a script, by `make studies`, it stores three of them anew.

Tests of `report` and `verify` read the stored ones, so they mine nothing and need no sandbox.
"""

import json
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

from helpers import StudyFolder, calc_repo, write
from timestamp_authority import Authority
from twoarm.protocol.experiment import current_rules

STORED = Path(__file__).parents[1] / "data/current"
TRUST_ROOT = STORED / "trust-root.pem"  # of the authority that stamped the finished study
PLACE = "https://example.invalid/posts/1"
_AGENT = """
[ -f AGENTS.md ] && sed -i 's/1/2  # SECRET-PATCH/' src/calc/*er.py
echo SECRET-MESSAGE; echo 'STATUS: fixed'
"""
_HIDDEN_TESTS = """
from calc.newer import value
def test_hidden_value():
    assert value() == 2
def test_hidden_type():
    assert isinstance(value(), int)
"""


def mine_two_tasks(folder, sandbox):
    """A repository, its study, and the tasks `old` and `new`. Only the newer one's base has a layer."""
    repo = calc_repo(folder / "private repo", {".gitignore": "*.log\n", "README.md": "Calc\n"})
    old = repo.bug_and_fix("older")
    repo.commit("docs: guide agents", {"AGENTS.md": "MARKER-OF-THE-LAYER\n", "src/CLAUDE.md": "Nested\n"})
    new = repo.bug_and_fix("newer", _HIDDEN_TESTS)
    study = StudyFolder.of(repo, folder / "my study", sandbox=sandbox)
    tasks = study.mined()
    return SimpleNamespace(study=study, repo=repo, old=tasks[old], new=tasks[new])


def frozen_study(origin, path):
    """A copy of a mined study with the protocol `p` frozen, and nothing run."""
    study = origin.study.copy(path)
    study.runner("agent", "true")
    study.protocol()
    study.run("freeze", "p")
    return study


def finished_study(origin, path, authority):
    """A copy of a mined study with `p` timestamped and run by a scripted agent. Each private text says SECRET."""
    study = origin.study.copy(path)
    study.runner("agent", _AGENT)
    write(study.path, {"SECRET-folder/AGENTS.md": "SECRET-LAYER", f"tasks/{origin.new['id']}/statement.md": "SECRET"})
    arms = {"with": {"layer": {"dir": "SECRET-folder"}}, "without": {"layer": "remove"}}
    study.protocol(arms=arms, prompt="SECRET-PROMPT", tasks=[origin.new["id"]], hypothesis="<b>It</b>\n# [helps](x)")
    study.run("freeze", "p", "--timestamp", authority.address, "--posted", PLACE)
    study.run("run", "p")
    return study


def tied_study(origin, path):
    """A copy of a mined study in which both arms wrongly said "fixed". Its hypothesis is full of markup."""
    study = origin.study.copy(path)
    study.runner("agent", "echo 'STATUS: fixed'")
    study.protocol(hypothesis="<script>x</script> [red]a[/red] [b](c) \x1b[2J")
    study.run("freeze", "p")
    study.run("run", "p")
    return study


def stored_study(name, path):
    """A copy of the stored study `frozen`, `finished` or `tied`. Its repository is gone."""
    rules = json.loads((STORED / name / "protocols/p.lock.json").read_text())["rules"]
    assert rules == current_rules(), "The rules have a new version. Run `make studies`."
    return StudyFolder(STORED / name).copy(path)


def _store():
    with tempfile.TemporaryDirectory() as scratch, Authority(Path(scratch, "authority")) as authority:
        folder = Path(scratch)
        origin = mine_two_tasks(folder, "auto")
        studies = [
            frozen_study(origin, folder / "frozen"),
            finished_study(origin, folder / "finished", authority),
            tied_study(origin, folder / "tied"),
        ]
        unread = shutil.ignore_patterns("schemas", "ablation.yaml", ".busy", "validation.log")
        shutil.rmtree(STORED, ignore_errors=True)
        for study in studies:
            study.configure(repository="gone")
            shutil.copytree(study.path, STORED / study.path.name, ignore=unread)
        shutil.copy(authority.root, TRUST_ROOT)


if __name__ == "__main__":
    _store()
