"""What each generated arm takes out of the layer."""

from types import SimpleNamespace

import pytest

from helpers import Link, Repo, StudyFolder, write
from twoarm.layer.arms import layer_in_folder
from twoarm.layer.parts import Layer, Refinement
from twoarm.protocol.files import ProtocolFiles
from twoarm.registration.leave_one_out import write_leave_one_out
from twoarm.repository.git import open_repository
from twoarm.study.study import Study


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    root = tmp_path_factory.mktemp("leave")
    repo = Repo(root / "repo")
    repo.commit("Start", {"a.py": ""})
    return SimpleNamespace(repo=repo.path, study=StudyFolder.of(repo, root / "study"))


@pytest.fixture
def words_left(empty, tmp_path):
    """Gives the capital letters that the control has, and those that each other arm lacks."""

    def generate(files, by, sham_it=False, **source):
        folder = empty.study.copy(tmp_path / "study")
        write(folder.path / "layer", files)
        folder.protocol(arms={"with": {"layer": {"dir": "layer"}, **source}, "without": {"layer": "remove"}})
        study = Study(folder.path)
        write_leave_one_out(ProtocolFiles(study, "p"), target := ProtocolFiles(study, "q"), by, 2, sham_it)
        with open_repository(empty.repo) as repository:
            layer = Layer(repository, repository.store(layer_in_folder(folder.path / "layer")))
            arms = target.read_protocol().arms.values()
            trees = [layer.refined(Refinement(arm.keep, arm.remove, arm.sham)) for arm in arms]
            texts = [" ".join(repository.texts(tree, tree).values()) for tree in trees]
        whole, *others = ({word for word in text.split() if len(word) == 1 and word.isupper()} for text in texts)
        assert all(other <= whole for other in others)
        return "".join(sorted(whole)), sorted("".join(sorted(whole - other)) for other in others)

    return generate


def test_an_arm_lacks_its_own_section_and_no_namesake(words_left):
    files = {
        "AGENTS.md": "## Rules\nA\n### Inner\nB\n## Rules\nC\n## rules\nD\n##\nE\n",
        "CLAUDE.md": "# Guide\nF\n## Rules\nG\n",
        "GEMINI.md": "# Rules\nH\n## Style\nI\n",
        "QWEN.md": "## Rules\nA\n",
    }
    assert words_left(files, "section") == ("ABCDEFGHI", ["AB", "C", "D", "E", "G", "I"])


def test_an_arm_lacks_its_own_file_or_skill_and_no_other(words_left):
    files = {
        "AGENTS.md": "A\n",
        ".claude/skills/a/SKILL.md": "B\n",
        ".claude/skills/a/Inner/SKILL.md": "C\n",
        ".claude/skills/a/guide.md": Link("../../../AGENTS.md"),
    }
    assert words_left(files, "file") == ("ABC", ["A", "BC"])


@pytest.mark.parametrize("sham_it", [False, True])
def test_what_the_source_arm_takes_out_stays_out(words_left, sham_it):
    files = {"AGENTS.md": "## One\nA\n### In\nB\n## Two\nC\n## Three\nD\n## Four\nE\n", "CLAUDE.md": "## Five\nF\n"}
    source = {"keep": {"path": "AGENTS.md"}, "remove": [{"section": "In"}, {"section": "Two"}], "model": None}
    assert words_left(files, "section", sham_it, sham={"section": "Four"}, **source) == ("AD", ["A", "D"])


def test_an_arm_may_remove_a_kind_that_the_source_shams_in_part(words_left):
    files = {"AGENTS.md": "## One\nA\n## Two\nB\n", ".claude/skills/a/SKILL.md": "C\n"}
    assert words_left(files, "kind", sham={"kind": "instructions", "section": "Two"}) == ("AC", ["A", "C"])
