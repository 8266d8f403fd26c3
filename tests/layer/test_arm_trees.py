import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Link, Repo, write
from twoarm.core.errors import BadInput
from twoarm.core.files import Mode
from twoarm.layer.arms import arm_tree, layer_at, layer_in_folder
from twoarm.layer.kinds import kind_of, layer_kinds
from twoarm.layer.markdown import split_sections
from twoarm.layer.paths import DEFAULT_PATTERNS, find_layer
from twoarm.repository.git import open_repository
from twoarm.repository.patterns import PathSet

DEFAULTS = PathSet(DEFAULT_PATTERNS)
LAYER = """
    AGENTS.md pkg/deep/AGENTS.md AGENTS.override.md AGENTS.local.md AGENT.md CLAUDE.md CLAUDE.local.md GEMINI.md
    .claude/settings.json .claude/skills/a/SKILL.md pkg/.claude/rules/a.md .codex/config.toml .agents/skills/a/SKILL.md
    .gemini/settings.json .opencode/agents/a.md opencode.json .mcp.json .cursorrules .cursor/rules/a.mdc BUGBOT.md
    .github/copilot-instructions.md .github/instructions/a.instructions.md .github/prompts/a.md .github/skills/a.md
    .github/agents/a.md .github/hooks/a.json .github/mcp.json .vscode/mcp.json .windsurfrules .windsurf/rules/a.md
    .devin/rules/a.md .clinerules .clinerules/a.md .cline/rules/a.md .roo/rules-code/a.md .roorules .roorules-code
    .roomodes .kiro/steering/a.md .junie/guidelines.md QWEN.md QWEN.local.md .qwen/rules/a.md CONVENTIONS.md
    .aider.conf.yml .amp/a .rules .augment/rules/a.md .augment-guidelines .goosehints .goose/a WARP.md .warp/a
    .kilo/rules/a.md .aiassistant/rules/a.md replit.md .factory/a
"""
NOT_LAYER = """
    README.md CONTRIBUTING.md Makefile .github/workflows/ci.yml .vscode/settings.json .pre-commit-config.yaml
    src/agents/agent.py docs/agents.md src/claude.py udev/99.rules tests/test_agents.py skills/parser.py
"""


def layer_of(tmp_path, files, patterns=DEFAULTS):
    repo = Repo(tmp_path / "repo")
    commit = repo.commit("Start", files)
    with open_repository(repo.path) as repository:
        return set(find_layer(repository, repository.tree(commit), patterns))


def test_every_tools_files_are_layer_and_checks_are_not():
    assert [path for path in LAYER.split() if path not in DEFAULTS] == []
    assert [path for path in NOT_LAYER.split() if path in DEFAULTS] == []


def test_users_can_add_and_exempt_paths(tmp_path):
    files = dict.fromkeys(["AGENTS.md", "fixtures/AGENTS.md", "docs/ai/a.md", "docs/b.md"], "x")
    patterns = PathSet([*DEFAULT_PATTERNS, "docs/ai/"], exempt=["fixtures/"])
    assert layer_of(tmp_path, files, patterns) == {"AGENTS.md", "docs/ai/a.md"}


VENDORED = """
    vendor/example.org/a/AGENTS.md vendor/b/.claude/settings.json vendor/b/.github/copilot-instructions.md
    web/node_modules/@c/d/CLAUDE.md third_party/e/docs/AGENTS.md src/app/_vendor/f/AGENTS.md api/vendor/g/AGENTS.md
    libs/submodule/AGENTS.md libs/marked/AGENTS.md libs/marked-inside/h/.cursorrules deps/licensed/AGENTS.md
    shop/vendor/licensed/AGENTS.md
"""
OWN = """
    AGENTS.md vendor/AGENTS.md vendor/.claude/CLAUDE.md third_party/ours/AGENTS.md shop/vendor/billing/AGENTS.md
    deps/ours/AGENTS.md libs/ours/AGENTS.md .claude/skills/a/vendor/b/AGENTS.md .claude/skills/submodule/AGENTS.md
    .github/copilot-instructions.md vendor/linked/guide.md
"""
ATTRIBUTES = """
*.md linguist-documentation
.claude/** linguist-vendored
.github/** linguist-vendored
libs/marked/** -diff linguist-vendored=true
# libs/ours/** linguist-vendored
third_party/ours/** -linguist-vendored
"""


def test_a_vendored_dependencys_files_are_not_layer_and_every_arm_keeps_them(tmp_path):
    others = ["deps/licensed/LICENSE", "shop/vendor/licensed/COPYING", "shop/vendor/models.py", "vendor/six.py"]
    repo = Repo(tmp_path / "repo")
    files = dict.fromkeys([*VENDORED.split(), *OWN.split(), *others], "x") | {
        "CLAUDE.md": Link("vendor/linked/guide.md"),
        ".gitattributes": ATTRIBUTES,
        "libs/marked-inside/.gitattributes": "* linguist-vendored\n",
        ".gitmodules": "".join(f'[submodule "{p}"]\n\tpath = {p}/submodule\n' for p in ("libs", ".claude/skills")),
    }
    commit, own = repo.commit("Start", files), {*OWN.split(), "CLAUDE.md"}
    later = repo.commit("Hide prose from the statistics", {".gitattributes": f"*.md linguist-vendored{ATTRIBUTES}"})
    with open_repository(repo.path) as repository:
        tree = repository.tree(commit)
        assert layer_at(repository, commit, DEFAULTS).keys() == own
        assert arm_tree(repository, tree, {}, DEFAULTS).files.keys() == files.keys() - own
        assert layer_at(repository, later, DEFAULTS).keys() >= own
        added = PathSet([*DEFAULT_PATTERNS, "vendor/example.org/"])
        assert find_layer(repository, tree, added).keys() == {*own, "vendor/example.org/a/AGENTS.md"}
        # As a protocol that an earlier release froze has pinned them.
        assert find_layer(repository, tree, PathSet(DEFAULT_PATTERNS[:-1])).keys() == {*own, *VENDORED.split()}


def test_symlinks_join_guidance_to_the_layer_in_both_directions(tmp_path):
    layer = {
        "AGENTS.md": Link("ai/guide.md"),
        "CLAUDE.md": Link("AGENTS.md"),
        "ai/guide.md": "Guide",
        "docs/for-agents.md": Link("../AGENTS.md"),
        ".claude/skills": Link("../shared/skills"),
        "shared/skills/a/SKILL.md": "Skill",
        "GEMINI.md": Link("README.md"),
        ".claude/hooks/lint.sh": Link("../../scripts/lint.sh"),
        ".claude/source": Link("../src"),
        ".cursorrules": Link(".cursorrules"),
        ".codex": Link("/etc"),
    }
    others = {"README.md": "x", "scripts/lint.sh": "x", "src/a.py": "x", "docs/index.md": Link("../README.md")}
    assert layer_of(tmp_path, layer | others) == set(layer)


def test_a_layer_from_another_revision_replaces_the_bases_and_never_dangles(tmp_path):
    repo = Repo(tmp_path / "repo")
    base = repo.commit("Start", {"a.py": "old", ".cursorrules": "old", ".claude": "a file, later a folder"})
    files = {".cursorrules": None, ".claude": None, "CONTRIBUTING.md": "Be kind", "AGENTS.md": Link("CONTRIBUTING.md")}
    repo.commit("Layer", {**files, "a.py": "new"})
    later = repo.commit("More", {".claude/rules/a.md": "Rule", "CLAUDE.md": Link(".claude/rules/a.md")})
    with open_repository(repo.path) as repository:
        tree = arm_tree(repository, repository.tree(base), layer_at(repository, later, DEFAULTS), DEFAULTS).files
        texts = repository.texts(tree, tree)
    assert texts == {
        "a.py": "old",
        "AGENTS.md": "Be kind",
        ".claude/rules/a.md": "Rule",
        "CLAUDE.md": ".claude/rules/a.md",
    }


def test_a_layer_folder_keeps_inner_links_and_takes_in_outer_ones(tmp_path):
    write(tmp_path, {"notes.md": "Outside", "layer/.git/config": "x", "layer/.DS_Store": "x"})
    write(tmp_path / "layer", {"AGENTS.md": "In", "CLAUDE.md": Link("AGENTS.md"), "GEMINI.md": Link("../notes.md")})
    assert {(file.path, file.content, file.mode) for file in layer_in_folder(tmp_path / "layer")} == {
        ("AGENTS.md", b"In", Mode.REGULAR),
        ("CLAUDE.md", b"AGENTS.md", Mode.SYMLINK),
        ("GEMINI.md", b"Outside", Mode.REGULAR),
    }


def test_a_missing_or_empty_layer_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match="does not exist"):
        layer_in_folder(tmp_path / "absent")
    with pytest.raises(BadInput, match="is empty"):
        layer_in_folder(tmp_path)


KINDS = {
    "instructions": """
        AGENTS.md src/hooks/AGENTS.md src/agents/CLAUDE.md .claude/CLAUDE.md .claude/rules/hooks/a.md .cursorrules
        .cursor/rules/a.mdc .clinerules .clinerules/a.md .rules .github/copilot-instructions.md .kiro/steering/a.md
        .github/instructions/a.instructions.md docs/ai/style.md
    """,
    "skills": """
        .claude/skills/a/SKILL.md .claude/skills/a/hooks/run.py .agents/skills/a/AGENTS.md .claude/commands/a.md
        .gemini/commands/a.toml .opencode/agent/a.md .github/prompts/a.md .clinerules/workflows/a.md
    """,
    "hooks": ".claude/hooks/README.md .claude/format.sh .cursor/hooks.json .github/hooks/a.json .opencode/plugin/a.ts",
    "settings": """
        .claude/settings.json pkg/.codex/config.toml .codex/rules/default.rules .mcp.json .vscode/mcp.json
        opencode.jsonc .aider.conf.yml .roomodes .opencode/.gitignore
    """,
}


@pytest.mark.parametrize("kind_name", KINDS)
def test_paths_are_sorted_into_kinds(kind_name):
    paths = KINDS[kind_name].split()
    assert {path: kind_of(path) for path in paths} == dict.fromkeys(paths, kind_name)


def test_a_link_and_its_target_are_of_one_kind(tmp_path):
    kinds = {
        "instructions": {"CLAUDE.md": Link("AGENTS.md"), "AGENTS.md": "x", ".cursorrules": Link("gone")},
        "skills": {
            ".claude/commands": Link("../shared/commands"),
            "shared/commands/a.md": "x",
            ".claude/skills/a": Link("../../.agents/skills/a"),
            ".agents/skills/a/SKILL.md": "x",
            ".agents/skills/a/run.sh": "x",
        },
        "settings": {".mcp.json": Link(".cursor/mcp.json"), ".cursor/mcp.json": "{}"},
    }
    repo = Repo(tmp_path / "repo")
    commit = repo.commit("Start", {path: content for files in kinds.values() for path, content in files.items()})
    with open_repository(repo.path) as repository:
        found = layer_kinds(repository, find_layer(repository, repository.tree(commit), DEFAULTS))
    assert found == {path: kind for kind, files in kinds.items() for path in files}


GUIDE = """\
---
name: guide
# a comment
---
Read this first.
# Guide
## Tests ##
```sh
# not a heading
```
<!--
# nor this
-->
### Fast
> # quoted

Tests
-----
    # code
## Tests (2)
Other
=====
"""


@pytest.mark.parametrize(("start", "ending"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_markdown_splits_at_real_headings_only(start, ending):
    sections = split_sections((start + GUIDE.replace("\n", ending)).encode())
    tests = ("Guide > Tests", "Guide > Tests > Fast", "Guide > Tests (2)", "Guide > Tests (2) (2)")
    assert [(section.name, section.level, section.line, section.subsections) for section in sections] == [
        ("(front matter)", 0, 1, ()),
        ("(preamble)", 0, 5, ()),
        ("Guide", 1, 6, tests),
        (tests[0], 2, 7, tests[1:2]),
        (tests[1], 3, 14, ()),
        (tests[2], 2, 17, ()),
        (tests[3], 2, 20, ()),
        ("Other", 1, 21, ()),
    ]
    assert sections[5].content == "Tests\n-----\n    # code\n".replace("\n", ending).encode()


def test_a_rule_at_the_top_is_not_front_matter():
    assert [section.name for section in split_sections(b"---\n# One\ntext\n\n---\n# Two")] == [
        "(preamble)",
        "One",
        "Two",
    ]


PIECES = [b"# A", b"## A", b"### B", b"---", b"===", b"```", b"a: b", b"\n", b"\r\n", b"\r", b"\xff", b"\x0c", b"\0"]


@given(st.lists(st.sampled_from([*PIECES, *[b"\n"] * 6, "\ufeff".encode(), "\u2028".encode()]), max_size=40))
def test_sections_join_to_the_exact_bytes_and_have_their_own_names(pieces):
    content = b"".join(pieces)
    sections = split_sections(content)
    assert b"".join(section.content for section in sections) == content
    assert len({section.name for section in sections}) == len(sections)
    assert all(section.heading.encode()[:1] in section.content for section in sections if "A" in section.heading[:1])


def test_freeze_refuses_a_guide_that_no_pattern_names_and_tells_of_other_idle_patterns(study):
    study.configure(layer={"add": ["README.md", "docs/GIUDE.md"]})
    assert "`docs/GIUDE.md` under `layer.add`" in study.run("freeze", "p", status=2).stderr
    study.configure(layer={"add": ["README.md"], "exempt": ["nowhere/"]}, tests={"add": ["*.golden", "tests/"]})
    result = study.run("freeze", "p")
    assert re.findall(r"`(\S+)`\s+under\s+`(\S+)`", result.stdout + result.stderr) == [
        ("nowhere/", "layer.exempt"),
        ("*.golden", "tests.add"),
    ]
