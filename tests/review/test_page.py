"""The review page in a real browser, from opening it to the applied decisions."""

import json
import shutil

from reviewed import FIX_LINE, MARKUP, statement_path
from twoarm.mining.reasons import DOUBTS

BETTER = "Reading the value gives one.\nIt should be two, as a reader has every right to expect: <b>é</b>"


def written(study):
    study.run("tasks", "--html")
    return study.path / "analysis/review/index.html"


def shown(page):
    return page.evaluate("location.hash")[1:]


def listed(page):
    return page.locator("#list li:not([hidden]) small").all_text_contents()


def saved(page, path):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(path)
    return path


def rewrite_task(folder, **changes):
    path = folder / "task.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_review_goes_from_the_page_to_the_study(study, ids, browser, tmp_path):
    flag = min(DOUBTS)
    rewrite_task(study.path / f"tasks/{ids.first}", flags=[flag], evidence={flag: f"Because {MARKUP}"})
    other = study.copy(tmp_path / "copy")
    page = browser.open(written(study))
    keys = page.keyboard
    assert (shown(page), listed(page)) == (ids.first, [flag, ids.last, ids.second])
    text = page.inner_text("#case")
    assert all(each in text for each in (f"Because {MARKUP}", FIX_LINE, "tests/test_first.sh", "From commit messages"))
    assert page.locator("#case .warning:visible").bounding_box()["y"] < page.locator("#statement").bounding_box()["y"]
    browser.audit(page)

    keys.press("r")
    assert MARKUP in page.inner_text("#title")
    assert page.locator("img, #case b:text('bold')").count() == 0
    keys.press("e")
    keys.press("Control+a")
    keys.type(BETTER)  # its letters are no commands here
    for key in ("Escape", "a", "a", "u", "k", "k", "w"):
        keys.press(key)
    keys.type("Too easy\n")
    page.reload()
    assert (shown(page), listed(page)) == (ids.first, [f"rejected · {flag}", "accepted · edited", ids.second])
    assert page.inner_text("#progress") == "2 of 3 decided · 2 to apply"
    assert browser.open(written(other)).inner_text("#progress") == "0 of 3 decided"

    page.bring_to_front()
    for show, count in {"doubtful": 1, "undecided": 1, "edited": 1, "tasks": 3}.items():
        page.select_option("#show", show)
        assert len(listed(page)) == count
    page.fill("#search", "VALUE second")
    assert (shown(page), len(listed(page))) == (ids.second, 1)
    page.fill("#search", "nothing like it")
    assert page.is_visible("#none")
    page.fill("#search", "")
    page.select_option("#show", "dropped")
    assert all(each in page.inner_text("#case") for each in ("Dropped as too_large", "git diff"))
    page.click("#accept")

    study.run("tasks", "apply", saved(page, tmp_path / "first.json"))
    tasks = {task["id"]: task for task in study.json("tasks")}
    assert (tasks[ids.first]["reason"], tasks[ids.first]["detail"]) == ("rejected_by_user", "Too easy")
    assert (tasks[ids.last]["status"], tasks[ids.large]["status"]) == ("accepted", "accepted")
    assert statement_path(study, ids.last).read_text() == f"{BETTER}\n"

    # A task changes under an edit. The new page keeps that edit, and saves it only once it is confirmed.
    page = browser.open(study.path / "analysis/review/index.html", f"#{ids.second}")
    page.fill("#statement", BETTER)
    page.click("#accept")
    statement_path(study, ids.second).write_text("Changed by hand")
    assert "has changed" in study.run("tasks", "apply", saved(page, tmp_path / "stale.json"), status=1).stderr
    written(study)
    page.reload()
    assert page.inner_text("#progress") == "3 of 4 decided · 1 changed since you chose"
    assert (page.is_visible("#stale"), page.input_value("#statement")) == (True, BETTER)
    page.keyboard.press("a")
    assert study.json("tasks", "apply", saved(page, tmp_path / "second.json"))["edited"] == [ids.second]


def test_a_long_statement_is_shown_whole(study, ids, browser):
    page = browser.open(written(study))
    page.fill("#statement", "A line\n" * 80)
    assert page.eval_on_selector("#statement", "box => box.scrollHeight - box.clientHeight") <= 1


def test_a_candidate_that_was_never_validated_is_shown_from_git_while_that_has_it(study, ids):
    study.run("tasks", "reject", ids.large, "--reason", "No")
    assert "line_29=1" in written(study).read_text()
    study.configure(repository="gone")
    page = written(study).read_text()
    assert ("line_29=1" in page, f"case-{ids.large}" in page, f"case-{ids.first}" in page) == (False, True, True)


def test_a_thousand_tasks_lay_out_only_the_one_that_is_shown(study, ids, browser):
    for number in range(997):
        folder = shutil.copytree(study.path / f"tasks/{ids.first}", study.path / f"tasks/t{number:010}")
        rewrite_task(folder, id=folder.name, title=f"Number {number}.")
    page = browser.open(written(study))
    assert page.inner_text("#place") == "1 of 1000"
    assert page.locator(".diff").count() == 2
    page.keyboard.press("/")
    page.keyboard.type("number 512.\n")
    page.keyboard.press("a")
    assert (shown(page), page.inner_text("#progress")) == ("t0000000512", "1 of 1000 decided · 1 to apply")
