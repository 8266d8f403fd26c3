"""Which commits become candidates, and what their statements say."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Repo
from twoarm.core.errors import BadInput
from twoarm.mining.history import Change, _walk, list_changes, resolve_range
from twoarm.mining.kind import kind_of
from twoarm.mining.statement import clean, is_empty, statement_of
from twoarm.repository.git import open_repository
from twoarm.repository.mainline import Commit

NOW = datetime(2025, 1, 1, tzinfo=UTC)


def changes(repo, revisions="HEAD"):
    with open_repository(repo.path) as repository:
        span = resolve_range(repository, revisions)
        return list_changes(repository, span.tip, span.excluded)


def pull_request(repo, into, title, commits=("work",)):
    repo.git("checkout", "-q", "-B", "topic", into)
    for message in commits:
        repo.commit(message)
    repo.git("checkout", "-q", into)
    return repo.merge("topic", title)


def statement(message, *branch):
    commits = tuple(Commit("b", ("a",), NOW, NOW, text) for text in branch)
    return statement_of(Change(Commit("c", ("a",), NOW, NOW, message), commits))


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("Start")
    return repo


def test_merges_squashes_and_direct_commits_are_listed_once_newest_first(repo):
    expected = [
        pull_request(repo, "main", "Merge pull request #1 from someone/master", ["one", "two"]),
        pull_request(repo, "main", "Fix rounding (#2)", ["Fix rounding (#77)"]),
        repo.commit("Squashed (#3)"),
        repo.commit("Direct"),
    ]
    found = changes(repo)
    assert [change.commit.id for change in found[:-1]] == expected[::-1]
    assert not any(change.joins_branches for change in found)
    assert [commit.message for commit in found[3].branch] == ["one", "two"]


@pytest.mark.parametrize(
    "title",
    ["Merge branch 'stable'", "Merge `stable` into `main` (#9)", "Bring over last month's work (#9)"],
)
def test_fixes_inside_a_long_lived_branch_are_found(repo, title):
    repo.git("branch", "stable")
    inside = {pull_request(repo, "stable", f"Fix it (#{number})") for number in (1, 2)}
    repo.git("checkout", "-q", "main")
    repo.commit("Meanwhile")
    merge = repo.merge("stable", title)
    found = changes(repo)
    assert [change.commit.id for change in found if change.joins_branches] == [merge]
    assert inside <= {change.commit.id for change in found}


def test_a_branch_that_took_in_main_is_still_one_change(repo):
    repo.git("branch", "long")
    for number in (1, 2, 3):
        pull_request(repo, "main", f"Other (#{number})")
    repo.git("checkout", "-q", "long")
    repo.commit("The fix")
    repo.merge("main", "Merge branch 'main' into long")
    repo.git("checkout", "-q", "main")
    repo.merge("long", "Fix it (#4)")
    newest = changes(repo)[0]
    assert (newest.joins_branches, [commit.message for commit in newest.branch]) == (False, ["The fix"])


def test_a_range_leaves_out_older_commits(repo):
    repo.git("tag", "v1")
    newer = repo.commit("Newer")
    assert [change.commit.id for change in changes(repo, "v1..")] == [newer]


@pytest.mark.parametrize("revisions", ["nowhere", "--all", "a...b", "nowhere..HEAD"])
def test_a_bad_range_is_named(repo, revisions):
    with pytest.raises(BadInput, match=revisions.split(".")[0]):
        changes(repo, revisions)


@given(st.lists(st.tuples(st.integers(0), st.integers(0), st.sampled_from(["Merge branch 'stable'", "Fix (#1)"]))))
def test_no_commit_is_counted_twice_in_any_graph(steps):
    commits = {"0": Commit("0", (), NOW, NOW, "Start")}
    for index, (first, second, message) in enumerate(steps, start=1):
        parents = tuple(dict.fromkeys([str(first % index), str(second % index)]))
        commits[str(index)] = Commit(str(index), parents, NOW, NOW, message)
    seen = [commit.id for change in _walk(commits, str(len(steps))) for commit in (change.commit, *change.branch)]
    assert len(seen) == len(set(seen))
    assert str(len(steps)) in seen


@pytest.mark.parametrize(
    ("message", "text", "source"),
    [
        ("Fix the pager (#12)", "Fix the pager", "pull_request"),
        ("Merge pull request #3 from a/b\n\nFix the pager\n\nIt hangs.", "Fix the pager\n\nIt hangs.", "pull_request"),
        ("Merge branch 'b' into 'main'\n\nIt hangs\n\nSee merge request g/p!4", "It hangs", "pull_request"),
        ("Merged PR 7: Fix the pager", "Fix the pager", "pull_request"),
        ("It hangs\n\nFixes #1, #2\nCloses: org/repo#3\n\nSigned-off-by: A <a@b.c>", "It hangs", "commit"),
        ("It hangs\n\nBroken since 1a2b3c4d. Fixes #5.", "It hangs\n\nBroken.", "commit"),
        ("It hangs (fixes https://forge.invalid/a/b/issues/9)", "It hangs", "commit"),
        ("It hangs\n\n(cherry picked from commit 1a2b3c4d5e)", "It hangs", "commit"),
        ("fix(a): it hangs [CLAUDE] (#12)", "fix(a): it hangs", "pull_request"),
        ("It hangs closes #12", "It hangs", "commit"),
        ("It hangs (#1)\n\n* PR feedback\n\n* Flush first", "It hangs\n\nFlush first", "pull_request"),
        ("Fix #12: it hangs", "Fix: it hangs", "commit"),
        ("It hangs (#1)\n\n* It hangs\n\n---------\n\nCo-authored-by: A <a@b.c>", "It hangs", "pull_request"),
        ("It hangs\n\n<!-- Describe it -->\nNote: on Linux", "It hangs\n\nNote: on Linux", "commit"),
    ],
)
def test_numbers_hashes_and_trailers_are_taken_out(message, text, source):
    found = statement(message)
    assert (found.text, found.source) == (text + "\n", source)


@pytest.mark.parametrize(
    "text",
    [
        "Reads 0xdeadbeef1 as 1234567 in 3.12, defaced",
        "The colours `#123456` and #a1b2c3d4 break",
        "Id 123e4567-e89b-12d3-a456-426614174000 and &#39; break",
        "Output\n\n```\n#1 frame at 1a2b3c4d\n```",
    ],
)
def test_numbers_that_describe_the_bug_stay(text):
    assert clean(text) == text


@pytest.mark.parametrize(
    "message",
    [
        "Merges #4 (#5)",
        "Merge pull request #1 from a/b\n\nVersion 11.0.1",
        "Merge pull request #1 from a/blank-lines\n\nBlank lines",
        "fix/blank-lines (#5)",
        "Update pager.py (#5)",
        "Merge commit from fork",
    ],
)
def test_what_is_no_title_gives_way_to_the_first_commit_that_tells_something(message):
    assert statement(message, "Update changelog", "Keep blank lines", "Fix formatting").title == "Keep blank lines"


def test_a_branch_has_the_commits_that_were_merged_into_it(repo):
    repo.git("branch", "mine")
    repo.git("checkout", "-q", "-b", "theirs")
    repo.commit("First")
    repo.git("checkout", "-q", "mine")
    repo.merge("theirs", "Merge branch 'theirs' into mine")
    repo.commit("Last")
    repo.git("checkout", "-q", "main")
    repo.merge("mine", "Merge branch 'mine'")
    assert [commit.message for commit in changes(repo)[0].branch] == ["First", "Last"]


@pytest.mark.parametrize(
    "message",
    ["", "Fix #12", "fix bug (#3)", "Merge branch 'x'", "APP-12", "More fixes", "Fix error message", "Fix a crash"],
)
def test_a_message_with_no_content_is_empty(message):
    assert is_empty(statement(message).text)


@pytest.mark.parametrize(
    ("kind", "titles"),
    [
        ("fix", ["Strip all ANSI sequences", "fix!(a, b): add a flag", "Add a missing check", "BUG: x", "Address x"]),
        (
            "feature",
            ["Add a flag", "feat(x): allow y", "parser: support z", "Merge pull request #1 from a/feat/b\n\nZ"],
        ),
        ("refactor", ["Refactor the pager", "perf: quicker", "Prompt typing improvements"]),
        ("chore", ["Bump pytest", "docs: fix typo", "Drop support for 3.8", "Deprecate x"]),
        ("revert", ['Revert "Fix the pager"', 'Reapply "Fix the pager"', "revert: fix the pager"]),
        ("fix", ["feat: fix empty input", "Fix/pager", "Merge pull request #1 from a/bool-fix\n\nSupport -b=1"]),
        ("feature", ["APP-1: Add a flag", "[APP-1] Add a flag", "✨ Add a flag", "Feature/flags", "Oracle support"]),
        ("feature", ["Add a flag, also fixes a test", "Introducing flags", "[CLAUDE] feat: flags"]),
        ("feature", ["[Summer 2026] Implements flags"]),
        ("fix", ["[Security fix] Add a limit", "[test runner] Fix a crash"]),
        ("feature", ["Page flags (#1)\n\n* Add a flag for pages"]),
        ("refactor", ["refactor!!: a", "refactor (parser): b", "Moving the pager", "Parser cleanup"]),
        ("chore", ["Fix lint issues for CI", "Fix typos", "Testing for the pager"]),
        ("chore", ["fix: skip a flaky export test on Arm", "Mark test_login as flaky", "Disable slow tests"]),
        ("chore", ["Update workflows, and fix lint", "Test with Node 22", "Set up CI", "Drop old Python versions"]),
        ("fix", ["Skip blank lines in test output", "Fix a race that made a test flaky", "Mark new options as such"]),
        ("feature", ["Make it possible to nest groups", "Three new column types: date, time and money"]),
    ],
)
def test_a_change_is_a_fix_unless_its_words_say_otherwise(kind, titles):
    assert {title: kind_of(statement(title)) for title in titles} == dict.fromkeys(titles, kind)


@pytest.mark.parametrize(
    ("title", "labels", "kind"),
    [
        ("Allow empty input", ["type: bug"], "fix"),
        ("Quieter output", ["kind/feature"], "feature"),
        ("Quieter output", ["Story"], "feature"),
        ("fix: quieter output", ["enhancement"], "fix"),
        ("Quieter output", ["docs", "area/cleanup"], "fix"),
        ("Add a flag", ["not a bug"], "feature"),
    ],
)
def test_labels_inform_the_kind(title, labels, kind):
    assert kind_of(statement(title), labels) == kind
