"""The fairness screens, on one generated history."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from helpers import calc_repo, write
from screening import bare_study, candidates, edit, screened
from twoarm.mining.reasons import Dropped
from twoarm.mining.remedy import solution_in
from twoarm.study.tasks import TaskStore

OLD = "def mean(values):\n    total = sum(value for value in values)\n    return total / len(values)\n"
NEW = '''def mean(values):
    """Gives the mean.

    mean(list_of_nothing, strict=False) == 0
    """
    # An empty list has no mean, so zero stands in (as before)
    if not isinstance(values, (list, tuple)):
        raise TypeError(
            "expected a list of numbers (or a tuple)"
        )
    total = sum(value for value in values)
    return total / max(len(values), _SMALLEST)
_SMALLEST = 1
'''
TOLD = "The mean of an empty list crashes where it ought to give zero.\n\n"
STATEMENTS = {
    "It should be\n\n```\n+ return total/max(len(values),_SMALLEST)\n```": "statement_quotes_fix",
    "Changed to {{total / max(len(values), _SMALLEST)}} in mean().": "statement_quotes_fix",
    "Why not `if not isinstance(values, (list, tuple))` there?": "statement_quotes_fix",
    r"Use total / max(len(values), \_SMALLEST) there.": "statement_quotes_fix",
    "Ask whether `not isinstance(values, (list, tuple))`.": "statement_quotes_fix",
    "It lacks _SMALLEST.": "statement_describes_fix",
    "An empty list has no mean, so zero stands in (as before)": None,
    "Try mean(list_of_nothing, strict=False) == 0": None,
    'It should say "expected a list of numbers (or a tuple)"': None,
    "Traceback:\n    total = sum(value for value in values)\n    return total / len(values)": None,
}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    root = tmp_path_factory.mktemp("screens")
    repo, fixes = calc_repo(root / "repo"), {}

    def fix(name, message=None, new=None):
        edit(repo, name, f"Add {name}", OLD)
        fixes[name] = edit(repo, name, message or f"Fix {name}", new or OLD.replace("len(values)", f"size({name})"))
        return fixes[name]

    for index, text in enumerate(STATEMENTS):
        fix(f"told{index}", TOLD + text, NEW)
    fix("short", TOLD + "Use `return total / n`.", OLD.replace("len(values)", "n"))
    call = OLD.replace("total / len(values)", "statistics.fmean(list(values) or ['<0>'])")
    fix("call", TOLD + "It takes statistics.fmean(list(values) or \\[\u2018&lt;0&gt;\u2019\\]).", call)
    fix("wordless", "Minor fixes (#3)")
    repo.git("revert", "--no-edit", fix("by_hash"))
    fix("by_number", "Fix by_number (#40)")
    edit(repo, "by_number", "Take it back (#41)\n\nReverts acme/calc#40")
    fix("by_content")
    repo.commit("Go back", {"src/calc/by_content.py": OLD, "src/calc/x.py": "y"})
    repo.git("revert", "--no-edit", fix("reapplied"))
    repo.git("revert", "--no-edit", "HEAD")
    repo.git("revert", "--no-edit", fix("landed_again"))
    edit(repo, "landed_again", "Second try", OLD.replace("len(values)", "size(landed_again)"))
    fix("moved", new=f"{OLD}assert mean([1]) == 1\n")
    repo.commit("Tidy", {"src/calc/moved.py": OLD, "src/calc/checks.py": "assert mean([1]) == 1\n"})
    fix("rewritten")
    edit(repo, "rewritten", "Fix it for tuples", OLD.replace("len", "count"))
    fix("cited", "Fix cited (#50)")
    edit(repo, "elsewhere", "Fix a regression from #50")
    fix("other_project", "Fix other_project\n\nCloses #60")
    edit(repo, "elsewhere1", "Fix theirs\n\nCloses acme/other#60")
    fix("merge_request", "Fix merge_request\n\nSee merge request acme/calc!70")
    edit(repo, "elsewhere2", "Fix the issue with that number\n\nReverts #70")
    fix("cited_request", "Fix cited_request\n\nSee merge request acme/calc!71")
    edit(repo, "elsewhere3", "Fix a regression from !71")
    fix("refactored")
    edit(repo, "refactored", "Refactor the mean", OLD.replace("len", "count"))
    fix("much_later")
    repo.date += timedelta(days=31)
    edit(repo, "much_later", "Fix it for tuples", OLD.replace("len", "count"))
    study = bare_study(repo, root / "study")
    found = screened(study)
    store, (project,) = TaskStore(study), study.projects
    for name in [*(f"told{index}" for index in range(len(STATEMENTS))), "short", "call"]:
        message, task = repo.git("log", "-1", "--format=%B", fixes[name]), store.id_of(project, fixes[name])
        write(store.folder(task), {"statement.md": message})
    store.save_dropped(project, [each.as_dropped(Dropped("duplicate")) for each in candidates(study)], {})
    edited = screened(study)
    return SimpleNamespace(
        study=study,
        fixes=fixes,
        found={name: found[commit] for name, commit in fixes.items()},
        edited={name: edited[commit] for name, commit in fixes.items()},
    )


@pytest.mark.parametrize(("index", "expected"), list(enumerate(STATEMENTS.values())))
def test_only_the_code_of_the_fix_is_a_quote(history, index, expected):
    edited, mined = history.edited[f"told{index}"], history.found[f"told{index}"]
    assert {edited.reason, *edited.flags} - {None} == {expected} - {None}
    assert (mined.reason, mined.flags) == (None, set())
    assert mined.text.startswith(TOLD.strip())
    assert "_SMALLEST" not in mined.text
    assert "isinstance" not in mined.text


@pytest.mark.parametrize("name", ["short", "call"])
def test_a_quote_is_taken_out_of_a_mined_statement_and_refused_in_an_edited_one(history, name):
    assert (history.found[name].reason, history.found[name].text) == (None, TOLD.strip() + "\n")
    assert history.edited[name].reason == "statement_quotes_fix"


@pytest.mark.parametrize(
    ("name", "reason", "is_fixed_again"),
    [
        ("wordless", "empty_statement", False),
        ("by_hash", "reverted", False),
        ("by_number", "reverted", False),
        ("by_content", "reverted", False),
        ("reapplied", None, True),
        ("landed_again", None, True),
        ("rewritten", None, True),
        ("cited", None, True),
        ("cited_request", None, True),
        ("other_project", None, False),
        ("merge_request", None, False),
        ("moved", None, False),
        ("refactored", None, False),
        ("much_later", None, False),
    ],
)
def test_outcome(history, name, reason, is_fixed_again):
    task = history.found[name]
    assert (task.reason, "fixed_again" in task.flags) == (reason, is_fixed_again)


def test_a_bare_title_is_thin(history):
    assert history.found["moved"].flags == {"thin_statement"}


def test_a_revert_after_the_range_counts(history):
    commit = history.fixes["by_content"]
    assert [task.reason for task in screened(history.study, f"{commit}~..{commit}").values()] == ["reverted"]


@pytest.mark.parametrize(
    ("text", "describes"),
    [
        ("Fix the hang by closing the pipe first", True),
        ("It hangs. The fix is to flush.", True),
        ("It hangs.\n\n## Proposed solution\nFlush.", True),
        ("fix(pager): use `os.fsdecode` for names", True),
        ("It hangs\n```diff\n-a\n+b\n```", True),
        ("It read past the end; now it also stops at a blank line", True),
        ("It hangs when I use `os.fsdecode`. A fix would be appreciated.", False),
        ("Steps:\n- Call `pager()` with no text", False),
        ("Raise an error for an empty name", False),
    ],
)
def test_prose_that_tells_how(text, describes):
    assert bool(solution_in(text)) == describes
