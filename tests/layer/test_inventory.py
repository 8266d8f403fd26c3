import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doc_examples import run_examples
from helpers import Link, Repo, StudyFolder, write
from twoarm.agents.builtins import load_builtins
from twoarm.cli.commands import LayerOptions
from twoarm.cli.layer import layer_command
from twoarm.cli.terminal import Terminal
from twoarm.layer.inventory import timeline
from twoarm.layer.inventory.measure import LayerMeter
from twoarm.layer.inventory.ratchet import check_ratchet, limit_of, read_baseline
from twoarm.layer.inventory.references import cited_in_markdown
from twoarm.layer.paths import DEFAULT_PATTERNS
from twoarm.repository.git import open_repository
from twoarm.repository.patterns import PathSet
from twoarm.sample.repository import write_repository

DEFAULTS = PathSet(DEFAULT_PATTERNS)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def sample(tmp_path):
    write_repository(tmp_path / "sample")
    return tmp_path / "sample"


def inventory_of(repo, files):
    commit = repo.commit("Change", files)
    with open_repository(repo.path) as repository:
        return LayerMeter(repository, DEFAULTS).inventory(commit)


def loads(inventory, agent):
    return {file.path: file.bytes for file in inventory.agents[agent].files}


def skill(name, description, extra=""):
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\nThe body.\n"


def test_a_file_counts_once_under_all_its_names(repo):
    text = skill("a", "Use when: asked")
    files = {"AGENTS.md": "é" * 5, "CLAUDE.md": Link("AGENTS.md"), "GEMINI.md": Link("README.md"), "README.md": "Read"}
    files |= {".agents/skills/a/SKILL.md": text, ".claude/skills": Link("../.agents/skills"), ".mcp.json": "{}"}
    found = inventory_of(repo, files)
    assert (found.files, found.bytes) == (4, 10 + 4 + len(text) + 2)
    assert {kind: amount.bytes for kind, amount in found.kinds.items()} == {
        "instructions": 14,
        "skills": len(text),
        "hooks": 0,
        "settings": 2,
    }
    assert (len(found.skills), found.description_bytes) == (1, len("Use when: asked"))
    assert {name: start.bytes for name, start in found.agents.items()} == {
        "claude-code": 10 + 1 + 15,
        "codex": 10 + 1 + len(".agents/skills/a/SKILL.md"),
        "gemini-cli": 4 + 1 + 15,
        "mini-swe-agent": 0,
        "opencode": 10 + 1 + 15,
    }
    assert set(found.agents) == set(load_builtins())


def test_imports_are_followed_to_each_agents_depth_and_not_in_code(repo):
    guide = "@docs/1.md and `@docs/code.md`, a@docs/code.md\n\n```\n@docs/code.md\n```\n"
    chain = {f"docs/{n}.md": f"@{n + 1}.md @1.md\n" for n in range(1, 7)}
    files = {"CLAUDE.md": f"<!-- note -->\n{guide}", "GEMINI.md": guide, "AGENTS.md": "@docs/1.md", "docs/code.md": "x"}
    found = inventory_of(repo, files | chain)
    assert loads(found, "claude-code") == {"CLAUDE.md": len(guide) + 1} | dict.fromkeys(list(chain)[:4], 12)
    assert list(loads(found, "gemini-cli")) == ["GEMINI.md", *list(chain)[:5]]
    assert loads(found, "codex") == loads(found, "opencode") == {"AGENTS.md": 10}
    assert [note.split(" is not loaded")[0] for note in found.agents["claude-code"].notes] == ["docs/5.md", "AGENTS.md"]
    assert found.files == 3


def test_agents_differ_on_punctuated_imports_and_nested_skills(repo):
    guide = "See @a.md. And **@b.md** or (@c.md) or @__d__.md\n"
    files = dict.fromkeys(["a.md", "b.md", "c.md", "__d__.md"], "x") | {"CLAUDE.md": guide, "GEMINI.md": guide}
    nested = {f"{folder}/skills/group/a/SKILL.md": skill(folder, "x") for folder in (".claude", ".agents")}
    found = inventory_of(repo, files | nested)
    assert list(loads(found, "claude-code")) == ["CLAUDE.md", "a.md", "b.md"]
    assert list(loads(found, "gemini-cli")) == ["GEMINI.md", "__d__.md"]
    assert {name: start.listed for name, start in found.agents.items() if start.listed} == {"codex": 1, "opencode": 2}


def test_fallbacks_settings_and_limits_decide_what_loads(repo):
    rules = {".claude/rules/a/all.md": "---\r\nx: y\r\n---\r\nAll", ".claude/rules/b.md": "---\npaths: [a]\n---\nSome"}
    skills = {
        ".claude/skills/a/SKILL.md": skill("a", ">\n  Two\n  lines").replace("\n", "\r\n"),
        ".claude/skills/b/SKILL.md": skill("b", "Hidden", "disable-model-invocation: true\n"),
        ".claude/commands/ship.md": "---\ndescription: Ship\n---\n",
    }
    found = inventory_of(repo, {"AGENTS.md": "x" * 40_000, "sub/AGENTS.md": "x", **rules, **skills})
    assert loads(found, "claude-code") == {"AGENTS.md": 40_000, ".claude/rules/a/all.md": 3}
    assert found.agents["claude-code"].listing_bytes == len("aTwo linesshipShip")
    assert [(file.bytes, file.cut_bytes) for file in found.agents["codex"].files] == [(32_768, 7232)]
    assert loads(found, "gemini-cli") == {}

    settings = {
        "AGENTS.override.md": "12345",
        ".codex/config.toml": "project_doc_max_bytes = 4\ndeveloper_instructions = 'Go'",
        ".gemini/settings.json": '{"context": {"fileName": ["AGENTS.md", "none.md"]}}',
        "opencode.jsonc": '{"$schema": "https://a/b", // note\n "instructions": ["./docs/*.md",],}',
        "opencode.json": "{broken",
        "docs/a.md": "abc",
    }
    found = inventory_of(repo, settings)
    assert loads(found, "codex") == {"AGENTS.override.md": 4, ".codex/config.toml": 2}
    assert loads(found, "gemini-cli") == {"AGENTS.md": 40_000}
    assert loads(found, "opencode") == {"AGENTS.md": 40_000, "docs/a.md": 3}
    assert "opencode.json cannot be parsed" in found.agents["opencode"].notes[0]


CITING = """
    Read [the guide](docs/old%20guide.md#top), @docs/gone.md and `src/calc/gone.py:12`.
    Run tools/gone.sh, then look in `src/legacy/` and `removed.py`.
    ```sh
    pytest tests/test_gone.py::test_a >logs/out.txt
    ```
    Fine: `src/calc/core.py`, `calc/core.py`, `core.py`, `src/calc/core`, `src/calc/core.value`.
    And [the top](#top), [this](/src) and the branch prefix `feature/`.
    So are `build/out.json`, `vendor/lib/a.c`, `.claude/settings.local.json`, `../other/a.py` and `~/.config/a.toml`.
    And https://example.invalid/a/b.md, example.invalid/a/b.go, `src/<name>.py`, `src/**/*.pyi`, `path/to/a.py`.
    And src/tests, and/or JavaScript/Node.js, `origin/main`, `application/json`, `os.path`, @types/node, @alice.
    Create `src/calc/plugin.py`. The module `src/calc/old.py` was removed. Try `src/calc/mycommand.py`.
    ```python
    open("src/calc/sample.py")
    ```
"""


def test_dead_references_are_found_and_look_alikes_are_not(repo):
    hook = {"command": '"$CLAUDE_PROJECT_DIR"/.claude/hooks/gone.sh && npx some/tool'}
    files = {
        "AGENTS.md": CITING,
        "CLAUDE.md": Link("AGENTS.md"),
        "GEMINI.md": Link("gone.md"),
        "src/calc/AGENTS.md": "See `core.py`, [tests](../../tests/test_a.py) and the import `calc/client`.",
        ".claude/skills/a/SKILL.md": "Use `scripts/run.py`, `scripts/lost.py` and the user's `app/main.py`.",
        ".claude/skills/a/scripts/run.py": "open('src/calc/absent.py')",
        ".claude/settings.json": json.dumps(hook),
        ".gitignore": "build/\n",
        ".gitmodules": '[submodule "lib"]\n\tpath = vendor/lib\n',
        **dict.fromkeys(["src/calc/core.py", "tests/test_a.py"], ""),
    }
    assert [(dead.file, dead.line, dead.path) for dead in inventory_of(repo, files).dead_references] == [
        (".claude/settings.json", 1, "./.claude/hooks/gone.sh"),
        (".claude/skills/a/SKILL.md", 1, "scripts/lost.py"),
        *(("AGENTS.md", 1, path) for path in ("docs/gone.md", "docs/old guide.md", "src/calc/gone.py")),
        *(("AGENTS.md", 2, path) for path in ("removed.py", "src/legacy/", "tools/gone.sh")),
        ("AGENTS.md", 4, "tests/test_gone.py"),
        ("GEMINI.md", 1, "gone.md"),
    ]


def test_odd_files_and_links_do_not_stop_an_inventory(repo):
    files = {
        "AGENTS.md": b"\xff\xfe\0 `a/b.py`",
        "CLAUDE.md": Link("CLAUDE.md"),
        ".claude/skills/loop": Link("."),
        ".claude/skills/a/SKILL.md": "---\nname: [a]\ndescription: *x\n---",
        ".claude/rules/a.md": "---\n- a\n---\n@/etc/passwd @../../../up.md",
        ".gemini/settings.json": "[1]",
        ".codex/config.toml": "project_doc_max_bytes = 'x'",
    }
    found = inventory_of(repo, files)
    assert (found.files, len(found.skills), list(loads(found, "codex"))) == (5, 1, ["AGENTS.md"])


def test_a_line_of_many_paths_cites_each():
    cited = cited_in_markdown("".join(f"See examples/a{n}.py. " for n in range(3000)))
    assert len(cited) == 3000


def test_history_follows_imports_deletions_and_merges(repo, monkeypatch):
    repo.commit("Start", {"src/a.py": "", "src/b.py": "", "notes.txt": "1"})
    repo.commit("Layer", {"CLAUDE.md": "@notes.txt `src/a.py`"})
    repo.commit("Unrelated", {"src/c.py": ""})
    repo.commit("Import grows", {"notes.txt": "123"})
    repo.git("checkout", "-qb", "side")
    repo.commit("On the side", {"src/a.py": None})
    repo.git("checkout", "-q", "main")
    repo.merge("side", "Cited file goes")
    tip = repo.commit("Tip")
    with open_repository(repo.path) as repository:
        points = timeline.layer_timeline(LayerMeter(repository, DEFAULTS), tip).points
        monkeypatch.setattr(timeline, "_MOST_POINTS", 1)
        thinned = timeline.layer_timeline(LayerMeter(repository, DEFAULTS), tip)
    assert [(p.subject, p.figures["start_bytes.claude-code"], p.figures["dead_references"]) for p in points] == [
        ("Layer", 22, 0),
        ("Import grows", 24, 0),
        ("Cited file goes", 24, 1),
        ("Tip", 24, 1),
    ]
    assert (thinned.every, thinned.points[0], thinned.points[-1]) == (3, points[0], points[-1])


@given(st.integers(0, 10**7), st.integers(0, 10**5))
def test_the_limit_is_the_larger_of_two_percent_and_one_unit(baseline, growth):
    assert (baseline + growth > limit_of(baseline)) == (growth > 1 and growth * 100 > baseline * 2)


class Ratchet:
    def __init__(self, repo):
        self.repo, self.path = repo, repo.path.parent / "baseline.json"
        repo.commit("Start", {"AGENTS.md": "x" * 1000, ".cursorrules": "x"})
        self.save()

    def save(self, is_checked=False):
        options = LayerOptions(repo=self.repo.path, check=self.path if is_checked else None, save=self.path)
        layer_command(Terminal(), self.repo.path, options)
        return read_baseline(self.path).figures

    def check(self, clone=None):
        with open_repository(clone or self.repo.path) as repository:
            meter = LayerMeter(repository, DEFAULTS)
            return check_ratchet(meter, meter.inventory(repository.commit("HEAD")), read_baseline(self.path))

    def passes(self, message, size):
        self.repo.commit(message, {"AGENTS.md": "x" * size})
        return self.check().ok


def test_a_reason_covers_its_own_growth_and_no_more(repo):
    ratchet = Ratchet(repo)
    assert ratchet.passes("Within", 1020)
    assert not ratchet.passes("Over", 1021)
    assert not ratchet.passes("No reason\n\nLayer-Growth:\nSigned-off-by: x", 1100)
    assert ratchet.passes("Squash (#1)\n\n* Grow\n\nlayer-growth: needed\n\n* Typo\n\nCo-authored-by: x", 1100)
    assert ratchet.passes("Innocent", 1100)
    assert not ratchet.passes("Again", 1200)
    assert ratchet.passes("Cut", 500)
    ratchet.save()
    assert not ratchet.passes("Regrow under the old reason", 1100)


def test_a_pull_request_as_ci_checks_it_out(repo, tmp_path):
    ratchet = Ratchet(repo)
    repo.git("checkout", "-qb", "pull")
    repo.commit("Grow\n\nLayer-Growth: mine", {"AGENTS.md": "x" * 1300})
    repo.commit("Typo", {"a.py": ""})
    repo.git("checkout", "-q", "main")
    repo.commit("Grow\n\nLayer-Growth: theirs", {".cursorrules": "x" * 300})
    repo.merge("pull", "Merge 1234567 into 89abcde")
    assert {reason.text for reason in ratchet.check().reasons} == {"mine", "theirs"}
    assert ratchet.check().ok
    repo.git("clone", "-q", "--depth=1", repo.path.as_uri(), str(tmp_path / "ci"))
    failed = StudyFolder(tmp_path / "ci").run("layer", "--check", ratchet.path, "--json", status=1)
    assert "fetch-depth: 0" in failed.stderr
    assert "bytes" in json.loads(failed.stdout)["check"]["exceeded"]

    # Merging main brings its reasons, which say nothing of this branch's growth.
    repo.git("checkout", "-qb", "other", "main~2")
    repo.commit("Grow", {"GEMINI.md": "x" * 200})
    repo.merge("main", "Merge main")
    assert "bytes" in ratchet.check().exceeded


def test_saving_after_a_check_raises_a_figure_only_for_a_reason(repo):
    ratchet = Ratchet(repo)
    for message, size, saved in [
        ("Creep", 1015, 1000),
        ("Cut", 900, 900),
        ("Grow a little\n\nLayer-Growth: needed", 910, 910),
        ("Creep", 925, 910),
    ]:
        repo.commit(message, {"AGENTS.md": "x" * size})
        assert ratchet.save(is_checked=True)["bytes"] == saved + 1
    assert not ratchet.passes("Creep on", 940)
    assert ratchet.save()["bytes"] == 941


def test_a_figure_deleted_from_a_baseline_stays_deleted(repo):
    ratchet = Ratchet(repo)
    ratchet.path.write_text(json.dumps(json.loads(ratchet.path.read_text()) | {"figures": {"files": 2}}))
    assert ratchet.save() == ratchet.save(is_checked=True) == {"files": 2}


def test_a_baseline_keeps_its_patterns_and_bad_ones_are_refused(repo):
    repo.commit("Start", {"AGENTS.md": "Guide", "ai/a.md": "x", "fixtures/AGENTS.md": "x"})
    here, path = StudyFolder(repo.path / "ai"), repo.path / ".claude/baseline.json"
    here.run("layer", "--add", "./ai/", "--exempt", "fixtures/", "--save", path)
    repo.commit("Hold")
    write(repo.path, {"AGENTS.md": "Not committed"})
    checked = here.run("layer", "--check", path, "--json")
    assert [file["path"] for file in json.loads(checked.stdout)["paths"]] == ["AGENTS.md", "ai/a.md"]
    assert "not counted: AGENTS.md" in checked.stderr

    here.run("layer", "--save", repo.path / "AGENTS.md", status=2)
    assert (repo.path / "AGENTS.md").read_text() == "Not committed"
    path.write_text(path.read_text().replace('"bytes"', '"bites"'))
    assert "`bites`" in here.run("layer", "--check", path, status=2).stderr
    assert "--save" in here.run("layer", "--check", repo.path / "absent.json", status=2).stderr


def test_the_example_of_an_inventory(sample):
    before, after = run_examples("layer.md", "The inventory", sample)
    assert "2 files" in before.stdout
    assert "0 dead references" in before.stdout
    assert json.loads(after.stdout)["dead_references"] == [{"file": "AGENTS.md", "line": 11, "path": "scripts/"}]


def test_the_example_of_a_history(sample):
    listed, plotted = run_examples("layer.md", "History", sample)
    assert "Start tallybook" in listed.stdout
    assert json.loads(plotted.stdout)["history"]["points"][-1]["figures"]["skills"] == 1
    assert (sample / "layer-history.png").read_bytes().startswith(b"\x89PNG")
    assert "Bytes loaded at start" in (sample / "layer.svg").read_text()


def test_the_example_of_a_ratchet(sample):
    *_, failed, excused = run_examples("layer.md", "The ratchet", sample)
    assert "Layer-Growth: REASON" in failed.stderr
    assert "two incidents came from rounded rates" in excused.stdout


def test_an_example_with_another_status_fails(tmp_path):
    page = "# A\n```yaml\n# b/c.yaml\nd: 1\n```\n```sh\ncd b\ngrep -q d c.yaml\ntwoarm --version # exits 1\n```\n"
    write(tmp_path, {"page.md": page})
    with pytest.raises(AssertionError, match=r"twoarm --version.*exited 0"):
        run_examples(tmp_path / "page.md", "A", tmp_path)
