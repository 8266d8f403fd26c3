"""Parts of a layer, and shams of it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Link, Repo
from twoarm.layer.markdown import split_sections
from twoarm.layer.parts import EVERYTHING, Layer, Part, Refinement
from twoarm.layer.sham import neutral
from twoarm.repository.git import open_repository

GUIDE = "# Guide\nIntro\n## Tests\nRun them\n### Slow\nSkip those\n## Style\n```\n## Tests\n```\n"
SKILL = "---\nname: ship\ndescription: Ships a release\n---\nTag it\n"
LAYER = {
    "AGENTS.md": GUIDE,
    "CLAUDE.md": Link("AGENTS.md"),
    "GEMINI.md": "@AGENTS.md\n",
    ".claude/skills/ship/SKILL.md": SKILL,
    ".claude/hooks/lint.sh": "make lint\n",
    ".claude/settings.json": "{}\n",
}


@pytest.fixture(scope="module")
def refine(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("layer") / "repo")
    commit = repo.commit("Start", LAYER)
    with open_repository(repo.path) as repository:

        def refined(**parts):
            layer = Layer(repository, repository.tree(commit)).refined(Refinement(**parts))
            return repository.texts(layer, layer)

        yield refined


def without(*names):
    return {path: text for path, text in LAYER.items() if path not in names}


@pytest.mark.parametrize(
    ("how", "part", "expected"),
    [
        ("remove", {"kind": "skills"}, without(".claude/skills/ship/SKILL.md")),
        ("remove", {"path": "/AGENTS.md"}, without("AGENTS.md", "CLAUDE.md")),
        ("remove", {"path": "CLAUDE.md"}, without("AGENTS.md", "CLAUDE.md")),
        ("remove", {"section": "## tests"}, LAYER | {"AGENTS.md": "# Guide\nIntro\n## Style\n```\n## Tests\n```\n"}),
        ("keep", {"kind": "hooks"}, {".claude/hooks/lint.sh": "make lint\n"}),
        ("keep", {"section": "Tests > Slow"}, {"AGENTS.md": "### Slow\nSkip those\n", "CLAUDE.md": "AGENTS.md"}),
        ("keep", {"kind": "skills", "section": "(preamble)"}, {".claude/skills/ship/SKILL.md": SKILL}),
    ],
)
def test_a_part_is_chosen_by_kind_path_or_section(refine, how, part, expected):
    assert refine(**{how: [Part(**part)]}) == expected


def test_a_sham_loads_as_much_and_says_nothing(refine):
    sham = refine(sham=EVERYTHING)
    prose = without(".claude/hooks/lint.sh", ".claude/settings.json")
    assert {path: len(text) for path, text in sham.items()} == {path: len(text) for path, text in prose.items()}
    assert sham["GEMINI.md"] == "@AGENTS.md\n"
    assert sham[".claude/skills/ship/SKILL.md"].startswith("---\nname: ship\ndescription: The ")
    assert not any(word in text for text in sham.values() for word in ("Tests", "Skip", "release", "Tag"))


@pytest.mark.parametrize(
    ("text", "imports"),
    [
        ("```python\n@pytest.fixture\n@notes.md\n```\n\n    @notes.md\n", []),
        ("Use @pytest.mark.slow, `see @notes.md` or @types/node.\n\n<!-- @notes.md -->\n", []),
        ("Read @~/notes.md, @/etc/notes.md and @../../notes.md\n", []),
        (
            "\ufeff@notes.md\r\n- See @../.cursorrules, and @api/guide.md.\r\n",
            ["notes.md", "../.cursorrules", "api/guide.md"],
        ),
    ],
)
def test_a_sham_keeps_only_real_imports(text, imports):
    (section,) = split_sections(text.encode())
    assert re.findall(r"@(\S+)", neutral("pkg/CLAUDE.md", section, {".cursorrules"}).decode()) == imports


def test_a_sham_keeps_no_paragraph_of_a_description():
    (front,) = split_sections(b"---\ndescription: |\n  SAID\n\n  SAID\nwhen_to_use: SAID\nname: ship\n---\n")
    sham = neutral("SKILL.md", front, ())
    assert b"SAID" not in sham
    assert sham.endswith(b"\nname: ship\n---\n")


@given(st.lists(st.sampled_from(["# É\n", "---\n", "description: a\n", "  b\r\n", "@a.md ", "x" * 99, "\n"])))
def test_a_sham_has_the_same_number_of_bytes(lines):
    content = "".join(lines).encode()
    assert [len(neutral("a.md", each, ())) for each in split_sections(content)] == [
        len(each.content) for each in split_sections(content)
    ]
