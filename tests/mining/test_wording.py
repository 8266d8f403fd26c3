"""What a mined statement keeps of all that was written about a fix."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import calc_repo, write
from screening import bare_study, screened
from twoarm.mining.changelog import added_entries
from twoarm.mining.diffs import Diff
from twoarm.mining.fix import Versions
from twoarm.mining.quotes import Texts
from twoarm.mining.remedy import Remedy
from twoarm.mining.statement import statement_of_issues
from twoarm.mining.wording import needs_example, worded

OLD = (
    "def split_rows(rows, size):\n    return _whole(rows, size)\n\ndef pages(*given):\n    return split_rows(*given)\n"
)
NEW = OLD.replace(
    "    return _whole(rows, size)", "    spare_rows = carry + remainder\n    return _whole(spare_rows, size)"
)
TEST = "def test_last_page():\n    assert pages(11, 5) == 3\n"
SYMPTOM = "Eleven rows give two pages instead of three."
LOG = "# Changes\n\n## 1.1\n\n{}\n## 1.0\n\n- Fixed the frist page of a book, which was blank.\n"
REMEDIES = [
    "Round up in the division.",
    "`_whole` drops the rest.",
    "The count comes from split_rows, which fails here.",
    "The fix is to round up.",
    "It is all in book.py.",
    "We now keep the rest.",
    "`_whole` was at fault. All three sites now truncate the array.",
    "This commit changes the rounding.",
    "The carry and the remainder were wrong.",
    "The loop was wrong.",
    "When rows are left, calculate the quotient logarithmically.",
    "Added a regression test, test_last_page.",
    "## Solution\n\nIt should round up.",
    "Like so:\n\n```python\nspare_rows = carry + remainder\n```",
]
MESSAGES = {
    **{f"Fix pages\n\n{SYMPTOM}\n\n{remedy}": f"Fix pages\n\n{SYMPTOM}" for remedy in REMEDIES},
    "Use `divmod` when rows are left": "Fix a bug when rows are left",
    "Ensure a blank sheet in a book doesn't stop paging": "Fix a bug",
    "Make pages require a size above zero": None,
    "Convert @paged books to descriptors": "Fix a bug",
    "fix(split_rows): handle the last page": "Handle the last page",
    "Pair sheets at the binder's position": "Fix a bug",
    "fix - enhance paging by raising PageError for huge books": "Fix a bug for huge books",
    "Don't trim sheets that have no footer": "Fix a bug",
    "Don't crash on a huge book (issue12)\n\nIt hung.": "Don't crash on a huge book\n\nIt hung.",
    "The last page disappears": None,
    "Fix pages\n\n`_whole` stops early: it\nreturned two. As a result it was short.": "Fix pages",
    f"Fix pages\n\n{SYMPTOM}\n\nNotes:\n\nSheets go before the cover.": f"Fix pages\n\n{SYMPTOM}",
    "Fix the size check": "Fix a bug",
    "Books of a library branch are incorrectly paged": None,
    "Fix the lost last page by rounding up": "Fix the lost last page",
    "fix(pages): use `spare_rows`": "Fix a bug in pages",
    "Call _whole last when rows are left over": "Fix a bug when rows are left over",
    "Fix pages\n\n`_whole` rounds down, so the last page is lost.": "Fix pages\n\nThe last page is lost.",
    "Fix pages\n\nThe last page is lost because `_whole` rounds down.": "Fix pages\n\nThe last page is lost.",
    "Fix pages (#1)\n\n* Polish\n\nLong books were cut. Fix it by adding one.": "Fix pages\n\nLong books were cut.",
    "Fix `pages()`\n\nGiven this:\n\n    pages(11, 5)\n\nIt gives 2.\nIt should give 3.": None,
}
ENTRIES = {
    "### Fixed\n\n- {func}`pages` lost the last page. It now uses `_whole`. {issue}`12`\n\n### Added\n\n- Covers\n": (
        "commit+changelog",
        None,
        "- `pages` lost the last page.",
    ),
    "- Fix the blank final sheet; it now lands on the one before. It now follows the cover.\n": (
        "commit+changelog",
        None,
        "- Fix the blank final sheet.",
    ),
    "- Treat a rest as a sheet so that long books no longer end early. ([#3] by [@b])\n": (
        "commit+changelog",
        None,
        "- Long books no longer end early.",
    ),
    "- Fix short final sheets (CWE-1, reported by b): the binder kept them. They move up, as for covers.\n": (
        "commit+changelog",
        None,
        "- Fix short final sheets.",
    ),
    "- Treat a rest as a sheet.\n": ("commit", None, "Fix a bug"),
    "### Added\n\n- Covers for books\n": ("commit", "not_a_fix", "Fix a bug"),
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    root = tmp_path_factory.mktemp("wording")
    repo, fixes = calc_repo(root / "repo"), {}

    def fix(key, message, files=None):
        folder = f"src/calc/a{len(fixes)}"
        repo.commit("Add it", {f"{folder}/book.py": OLD, "CHANGELOG.md": LOG.format("")})
        write(repo.path, {f"{folder}/book.py": NEW, f"tests/test_{len(fixes)}.py": TEST})
        fixes[key] = repo.commit(message, files)

    for message in MESSAGES:
        fix(message, message)
    for entry in ENTRIES:
        fix(entry, "Count leftovers", {"CHANGELOG.md": LOG.format(entry).replace("frist", "first")})
    fix("version", "Version 1.1", {"changelog.d/12.bugfix.md": "The last page is no longer lost."})
    fix("only_version", "Version 1.2")
    found = screened(bare_study(repo, root / "study"))
    return {key: found[commit] for key, commit in fixes.items()}


@pytest.mark.parametrize(("message", "statement"), MESSAGES.items())
def test_the_symptom_stays_and_the_remedy_goes(found, message, statement):
    assert (found[message].reason, found[message].text) == (None, f"{statement or message}\n")
    assert found[message].original.strip().endswith(message.rpartition("\n")[2])


@pytest.mark.parametrize(("entry", "expected"), ENTRIES.items())
def test_a_changelog_gives_its_new_lines_about_bugs(found, entry, expected):
    assert (found[entry].source, found[entry].reason, found[entry].text.splitlines()[-1]) == expected


def test_a_version_is_no_statement(found):
    assert "1.1" not in found["version"].text
    assert (found["version"].reason, found["version"].text.splitlines()[-1]) == (
        None,
        "- The last page is no longer lost.",
    )
    assert found["only_version"].reason == "empty_statement"


@pytest.mark.parametrize(
    ("path", "text", "is_feature"),
    [
        ("CHANGES.rst", "Version 2\n---------\n\nUnreleased\n\n-   Keeps ``a``\n    whole. :pr:`3`\n", False),
        (".changeset/odd-cats.md", '---\n"calc": patch\n---\n\nKeeps `a` whole.\n', False),
        ("changelog/3.improvement.rst", "Keeps `a` whole.\n", True),
        ("NEWS.rst", "2.0 (unreleased)\n****************\n\n- Keeps `a` whole (:issue:`3`).\n", False),
        ("History.md", "2.0 / 2025\n===\n\n* new:\n  * Keeps `a` whole. - by [@b](https://x.invalid/b)\n", True),
    ],
)
def test_changelogs_are_read_in_their_usual_forms(path, text, is_feature):
    assert added_entries(Versions({}, {path: text})) == [("Keeps `a` whole.", is_feature)]


def remedy():
    diff = Diff("\ndiff --git a/book.py b/book.py\n@@ -1 +1 @@\n+spare_rows = carry + remainder")
    return Remedy(diff, lambda: Texts(Versions({"book.py": OLD}, {"book.py": NEW}), Versions({}, {"t.py": TEST})))


def test_an_order_stays_if_it_has_a_new_name_that_the_tests_need():
    new, test = OLD.replace("*given):", "*given, with_cover=False):"), "pages(11, 5, with_cover=True)"
    texts = Texts(Versions({"book.py": OLD}, {"book.py": new}), Versions({}, {"t.py": test}))
    assert Remedy(Diff(), lambda: texts).title_without("Take `with_cover` too") == "Take `with_cover` too"
    assert remedy().title_without("Take `with_cover` too") == "Fix a bug"


def test_an_author_may_not_quote_the_line_at_fault():
    old, new = "def pages(rows, size):\n    rows += len(size)\n", "def pages(rows, size):\n    pass\n"
    diff = Diff("\ndiff --git a/a.py b/a.py\n@@ -2 +2 @@\n-    rows += len(size)\n+    pass\n")
    tests = Versions({}, {"test_a.py": TEST + "len(size), rows"})
    told = Remedy(diff, lambda: Texts(Versions({"a.py": old}, {"a.py": new}), tests))
    for quote in ("It goes wrong here:\n\n    rows += len(size)", "It fails at rows += len(size) when given 11."):
        assert told.body_without(f"{SYMPTOM}\n\n{quote}", "author") == SYMPTOM
        assert "len(size)" in told.body_without(quote, "reporter")


def test_an_issue_loses_only_its_remedy():
    report = "Steps:\n\n1. Call `split_rows(11, 5)`\n2. Check the loop\n\n```\nFile book.py, in _whole\n```"
    issue = statement_of_issues(
        [("A page is lost", f"{report}\n\n### Proposed fix\n\nRound up.\n\n### Version\n\n1.0")], "issue"
    )
    assert worded(issue, [], remedy())[:2] == (f"A page is lost\n\n{report}\n\n### Version\n\n1.0\n", "issue")


@given(
    st.lists(st.sampled_from([*"`:.-*( \n", "\n\n", "```", "    ", ", so ", "by using ", "Fix", "_whole", "it fails"]))
)
def test_no_text_keeps_a_private_name_in_its_title_or_breaks_the_wording(pieces):
    text = "".join(pieces)
    assert "_whole" not in remedy().title_without(f"Fix _whole {' '.join(text.split())}").split()
    assert len(remedy().body_without(text, "author")) <= 2 * len(text)


@pytest.mark.parametrize(
    ("text", "source", "is_needed"),
    [
        ("Fix the last page of a book that has rows left over, and some edge cases", "commit", True),
        ("Fix pages\n\nEleven rows at five a page should give three pages, and give two.", "commit", False),
        ("Fix the last page\n\npages(11, 5) fails to count the last page of a book.", "commit", True),
        ("Fix the last page of a book\n\npages(11, 5) gives 2 instead of 3.", "commit", False),
        ("Fix links\n\n- To follow a link, `follow=True` should be used.\n- New files had mode 600.", "commit", True),
        ("fix(v4): count pages\n\nA book that has rows left over could fail to print them.", "commit", True),
        ("Paging", "issue", True),
        ("pages() crashes on an empty book", "issue", False),
    ],
)
def test_only_a_statement_that_leaves_the_bug_open_needs_an_example(text, source, is_needed):
    assert needs_example(text, source) == is_needed
