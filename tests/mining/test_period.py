"""`mine --since`: which changes a period holds, and what the study keeps from outside it."""

from datetime import date, datetime

import pytest

from helpers import StudyFolder, calc_repo
from screening import bare_study, edit, screen_history
from twoarm.repository.git import open_repository


def test_each_change_goes_by_its_own_day_in_utc_and_is_judged_as_without_a_period(tmp_path):
    repo = calc_repo(tmp_path / "repo")

    def fix_at(moment, name):
        repo.date = datetime.fromisoformat(moment)
        return edit(repo, name, f"Fix the value of {name}")

    midnight = fix_at("2025-05-31T23:59:58Z", "a")  # the commit comes two seconds later
    west = fix_at("2025-05-31T20:00:00-08:00", "b")
    fix_at("2025-06-01T08:00:00+09:00", "c")
    for number in range(8):  # more than git looks past
        fix_at("2020-01-01T00:00:00Z", f"wrong_clock_{number}")
    reverted = fix_at("2025-07-01T00:00:00Z", "d")
    repo.git("revert", "--no-edit", reverted)
    revert = repo.git("rev-parse", "HEAD")
    fix_at("2025-05-31T23:59:57Z", "e")
    (project,) = bare_study(repo, tmp_path / "study").projects
    with open_repository(repo.path) as repository:
        whole = {each.commit: each for each in screen_history(project, repository)}
        assert whole[reverted].dropped.reason == "reverted"
        for revisions, expected in {
            "HEAD": [revert, reverted, west, midnight],
            f"{midnight}..{reverted}": [reverted, west],
        }.items():
            found = screen_history(project, repository, revisions, date(2025, 6, 1))
            assert [(each.commit, each.evidence, str(each.dropped)) for each in found] == [
                (commit, whole[commit].evidence, str(whole[commit].dropped)) for commit in expected
            ]


def test_a_period_loses_nothing_of_an_earlier_or_a_later_mine(usable, tmp_path):
    usable("auto")
    repo = calc_repo(tmp_path / "repo")
    old = repo.bug_and_fix("old")
    repo.date = datetime.fromisoformat("2025-06-01T00:00:00Z")
    new = repo.bug_and_fix("new")
    study = StudyFolder.of(repo, tmp_path / "study")
    said = study.run("mine", "--since", "2025-06-01", "--limit", 2, "--project", "repo")
    assert "The history since 2025-06-01 ran out before 2 tasks" in said.stdout
    assert "No change" not in said.stderr
    recent = {task["commit"]: task for task in study.json("tasks")}
    assert (list(recent), recent[new]["status"]) == ([new, repo.git("rev-parse", "HEAD~")], "accepted")
    whole = study.mined("--limit", 2)
    assert (whole[old]["status"], whole | recent) == ("accepted", whole)
    for _ in range(2):
        said = study.run("mine", "--since", "2025-06-02")
        assert "No change was merged on or after 2025-06-02. The newest is from 2025-06-01." in said.stderr
    assert study.mined("--since", "2025-06-01") == whole


@pytest.mark.parametrize(("text", "problem"), [("", "such as 2026-01-31"), ("2025-02-30", "not a day of the calendar")])
def test_a_bad_date_is_refused_before_anything_is_opened(tmp_path, text, problem):
    said = StudyFolder(tmp_path).run("mine", "--since", text, status=2).stderr
    assert "--since: " in said
    assert problem in said
