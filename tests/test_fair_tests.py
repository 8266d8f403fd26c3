"""What the hidden tests may ask of an agent, and which files come with them."""

import pytest

from helpers import Repo, StudyFolder
from twoarm.core.files import File
from twoarm.environments.test_files import find_test_data
from twoarm.mining.new_messages import NewMessages
from twoarm.mining.new_names import NewNames
from twoarm.mining.prose import solution_in
from twoarm.repository.git import Repository

NO_MESSAGES = NewMessages(({}, {}), ({}, {}), "", [])


@pytest.mark.parametrize(
    ("failure", "statement", "missing"),
    [
        ("CMake Error:\n  Cannot find source file:\n\n    src/ascii.c\n", "", "src/ascii.c"),
        ("make: *** No rule to make target 'build/ascii.o', needed by 'all'.", "", "src/ascii.c"),
        ("CMake Error:\n  Cannot find source file:\n\n    src/ascii.c\n", "Put it in ascii.c.", None),
        ("make: *** No rule to make target 'old.o', needed by 'all'.", "", None),
        ("\x1b[91merror\x1b[0m\x1b[90m TS2554: \x1b[0mExpected 1 arguments, but got 2.", "", "a new signature"),
        ("Property '\x1b[1mfolded\x1b[0m' does not exist on type 'Text'.", "", "folded"),
        ("./a_test.go:9: invalid operation: a - 0.5 (mismatched types int and float64)", "", "a new signature"),
        ("NameError: name 'folded' is not defined", "", "folded"),
        ("AssertionError: expected 1 argument", "", None),
    ],
)
def test_what_only_the_fix_has_is_told_from_the_bug(failure, statement, missing):
    after = {"old.c": "folded", "src/ascii.c": ""}
    names = NewNames({"old.c": ""}, after, {"t": "folded"}, statement, [], NO_MESSAGES, are_allowed=False)
    assert names.missing_in(failure, "t::test_it") == missing


def test_a_file_that_the_product_reads_is_never_test_data(tmp_path, tmp_path_factory):
    data = ["src/main/resources/a.txt", "app/resources/b.txt", "conf/messages.properties", "cases/d.txt", "x/e.txt"]
    test = 'open("src/main/resources/a.txt", "test/resources/name.txt", "messages.properties", f"cases/{n}", "e.txt")'
    repo = Repo(tmp_path / "repo")
    commit = repo.commit("Start", {**dict.fromkeys(data, "x"), "tests/t.py": test, "app.py": 'bundle("messages")'})
    repository = Repository(repo.path, tmp_path_factory.mktemp("scratch"))
    assert find_test_data(repository, repository.tree(commit), data, ["tests/t.py"], ["app.py"]) == data[-2:]


def test_a_trackers_resolution_heading_describes_the_fix():
    assert solution_in("It rounds down.\n\nh3. Resolution\nRounded to the nearest.")
    assert not solution_in("It is blurred.\n\nResolution of the screen is low.")


def test_a_mistyped_folder_is_named(origin, tmp_path):
    study = StudyFolder.of(origin.repo, tmp_path / "study")
    study.configure(folder="srcc")
    assert "srcc, but the repository has no such folder" in study.run("mine", status=2).stderr


def test_a_word_in_comments_is_no_new_name():
    after, tests = {"a.py": "strict = 1  # the mantissa"}, {"t.py": "# mantissa\nf(strict=1)"}
    assert NewNames({"a.py": ""}, after, tests, "", [], NO_MESSAGES, are_allowed=False).suspects() == {"strict"}


RAISING = 'raise ValueError(f"{name} was given more than once")'
MATCHING = """
def test_words():
    with raises(ValueError, match="given more than once"):

        parse()
def test_kind():
    with raises(ValueError):
        parse()
"""


@pytest.mark.parametrize(
    ("before", "after", "tests", "statement", "unfair", "is_suspect"),
    [
        ("", RAISING, MATCHING, "", ["test_words"], True),
        ("", RAISING, MATCHING, "It should say 'x was Given more than once'.", [], False),
        ('raise KeyError("given more than once!")', RAISING, MATCHING, "", [], True),
        ("", f"pass  # {RAISING}", MATCHING, "", [], False),
        ("", RAISING, 'def test_kind():\n    """Not given more than once."""', "", [], False),
        ("", RAISING, 'it("is given more than once", () => {})', "", [], False),
        ("", 'sql = "ON DELETE SET NULL"', 'def test_words():\n    same("a ON DELETE SET NULL")', "", [], False),
    ],
)
def test_only_a_test_that_asks_for_made_up_words_is_unfair(before, after, tests, statement, unfair, is_suspect):
    source, base = ({"a.py": before}, {"a.py": after}), [File("a.py", before.encode())]
    messages = NewMessages(source, ({}, {"t.py": tests}), statement, base)
    names = NewNames(*source, {"t.py": tests}, statement, base, messages, are_allowed=False)
    assert [
        test for test in ("test_words", "test_kind") if names.missing_in("DID NOT RAISE", f"t.py::{test}")
    ] == unfair
    assert bool(messages.suspects) == is_suspect
    assert bool(names.missing_in('Expected: "x was given more than once"', "t.js::it")) == bool(unfair)
