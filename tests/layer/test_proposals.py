"""The checks that `twoarm layer` proposes."""

import yaml

from helpers import Link, Repo, StudyFolder
from twoarm.protocol.schema import CheckSettings

GUIDE = """
# Guide

The code is in `src/`, and `pytest` finds it. Every fix needs a regression test.
Add a line to the changelog for each change.

Before you finish, run:

```sh
uv sync
uv run ruff check .  # quick
npm run test -- path/to/file
```

- Run `./scripts/audit.sh` after each edit, and never `make deploy`.
- Update `docs/` when an option changes.
- Do not run `tox`.
- Never use floats: it's "money".
- There is no need to run `mypy`.
- Always run `uv run ruff check .` again.
"""


def test_each_rule_gets_a_check_that_can_be_pasted(tmp_path):
    files = {"AGENTS.md": GUIDE, "CLAUDE.md": Link("AGENTS.md"), ".claude/skills/review/SKILL.md": "Review it."}
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", files | {"CHANGES.rst": "", "docs/a.md": "", "scripts/audit.sh": "", "src/a.py": ""})
    study = StudyFolder(repo.path)
    proposed = study.json("layer")
    checks = {name: CheckSettings(**settings) for name, settings in proposed["checks"].items()}
    assert {name: check.description for name, check in checks.items()} == {
        "added_test": "builtin: added_failing_test",
        "changed_changes": "changed: /CHANGES.rst",
        "ran_ruff_check": r"ran: \bruff check",
        "passes_ruff_check": "command: uv run ruff check .",
        "ran_npm_run_test": r"ran: \bnpm (run )?test",
        "ran_scripts_audit_sh": r"ran: \bscripts/audit\.sh",
        "changed_docs": "changed: /docs/",
        "opened_review": "skill: review",
        "follows_rule": 'ask: Does the change follow this rule? Never use floats: it\'s "money".',
    }
    assert checks["added_test"].rule == "Every fix needs a regression test."
    assert proposed["check_sources"]["passes_ruff_check"] == {"file": "AGENTS.md", "line": 10}
    printed = "checks:\n" + study.run("layer").stdout.partition("\nchecks:\n")[2]
    assert yaml.safe_load(printed.replace("# follows_rule", "follows_rule")) == {"checks": proposed["checks"]}
    assert "follows_rule" not in yaml.safe_load(printed)["checks"]


def test_a_rule_means_the_changelog_beside_it_or_that_of_the_projects_folder(tmp_path):
    rules = {"AGENTS.md": "Update the changelog.", "web/AGENTS.md": "Add a line to `CHANGELOG.md`."}
    changelogs = dict.fromkeys(["CHANGELOG.md", "web/CHANGELOG.md", "api/NEWS.rst"], "")
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", rules | changelogs)
    study = StudyFolder(tmp_path)
    for folder, meant in (("", "/CHANGELOG.md"), ("folder: api", "/api/NEWS.rst")):
        (tmp_path / "study.yaml").write_text(f"repository: repo\ntoolchain: python\n{folder}\n")
        assert [each["changed"] for each in study.json("layer")["checks"].values()] == [meant, "/web/CHANGELOG.md"]
