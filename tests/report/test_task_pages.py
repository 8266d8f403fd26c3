"""The index of tasks and each task's page, in a real browser."""

import shutil
from pathlib import Path

import pytest

from helpers import StudyFolder
from scripted_ledger import enlarged, tool_call, traffic, write_ledger
from studies import stored_study
from twoarm.agents.gateway.dialect import Item
from twoarm.agents.gateway.usage import Price
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.protocol.lock import LockedCheck
from twoarm.report.write import write_report
from twoarm.study.study import Study
from twoarm.trials.schedule import schedule

HOSTILE = """</pre></script><!-- "'><img src=x onerror=alert(1)><script>alert(1)</script> {{ 1 + 1 }}"""
GUIDE = f"# Tests\n\nAlways run the tests of the module.\n\n# {HOSTILE}\n\nKeep all money in whole cents.\n"
LONG = "".join(f"line {number}\n" for number in range(300))
# By task, each repeat's result in the arms "with" and "without".
RESULTS = {
    "t00000": ("RR", "RR"),
    "t00001": ("RR", "RF"),
    "t00002": ("AA", "RR"),
    "t00003": ("MF", "FA"),
}


def files_of(trial):
    transcript = [Item("system", "Be brief. " * 500), Item("user", HOSTILE), *tool_call("ls", "AGENTS.md")]
    if trial.arm == "without":
        return traffic([*transcript, *tool_call(f"echo {HOSTILE}", HOSTILE + "x" * 5000)], {})
    call, result = Item("tool_call", '{"prompt": "Look"}', HOSTILE, "1"), Item("tool_result", "Nothing", id="1")
    transcript += [*tool_call("tail -3 AGENTS.md", GUIDE[GUIDE.index("# <") :]), call]
    transcript += [Item("user", "Look", conversation=1), *tool_call("grep -r cents", "None", conversation=1), result]
    transcript += [*tool_call("sed -i s/1/2/ a.py", ""), *tool_call("pytest", LONG), Item("assistant", HOSTILE)]
    patch = f"diff --git a/{HOSTILE} b/{HOSTILE}\n@@ -1 +1 @@\n-old\n+{HOSTILE}\n"
    return traffic(transcript, {"AGENTS.md": GUIDE}) | {"patch.diff": patch.encode()}


def scripted_study(folder, settled=None):
    real = open_frozen(ProtocolFiles(Study(stored_study("frozen", folder).path), "p"))
    lock = enlarged(real, len(RESULTS)).lock
    moved = lock.tasks["t00002"].model_copy(update={"project": "p1", "flags": ("hangs_on_base",)})
    frozen = enlarged(
        real,
        len(RESULTS),
        repeats=2,
        prices={"m": Price(input=1, cached=1, output=1)},
        registered_checks={"lint": LockedCheck(kind="command", content="")},
        projects={"p1": lock.project_of("t00000")},
    )
    frozen.lock.tasks["t00002"] = moved
    order = schedule(lock.tasks, lock.arms, 2, lock.seed)
    letters = {
        arm: [RESULTS[trial.task][side][trial.repeat] for trial in order if trial.arm == arm][:settled]
        for side, arm in enumerate(("with", "without"))
    }
    write_ledger(
        frozen,
        letters,
        text=HOSTILE,
        files=files_of,
        answers=lambda trial, name: trial.arm == "with" or trial.task != "t00001",
        has_fault=lambda trial: (trial.task, trial.arm, trial.repeat) == ("t00001", "with", 1),
        flags=lambda trial: ("changed_tests",) * ((trial.task, trial.arm) == ("t00001", "with")),
    )
    return frozen


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    frozen = scripted_study(tmp_path_factory.mktemp("pages") / "study")
    write_report(frozen)
    return frozen.files.analysis


def listed(page):
    links = page.locator("#task-index tbody tr:visible th a").evaluate_all("all => all.map((each) => each.href)")
    return [int(Path(link).stem[1:]) for link in links]


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(f"{selector} >> visible=true").all_inner_texts()]


def test_the_index_filters_and_sorts_and_each_view_has_its_link(reported, browser):
    page = browser.open(reported / "report.html")
    assert listed(page) == [2, 1, 0, 3]
    flagged = page.locator("#task-index tbody :is(th, td)", has_text="changed tests")
    assert (flagged.get_attribute("data-arm"), "dropped before scoring" in page.inner_text("#tasks")) == ("with", True)
    views = {
        ("outcome", "false"): [1, 3],
        ("outcome", "with:unresolved"): [2],
        ("disagreement", "differ"): [2, 1],
        ("disagreement", "with:less"): [2],
        ("disagreement", "repeats"): [1],
        ("check", "lint:failed"): [1],
        ("flag", "hangs_on_base"): [2],
        ("project", "p1"): [2],
        ("sort", "outcome:without"): [3, 1, 2, 0],
        ("sort", "check:lint"): [1, 2, 0, 3],
        ("order", "reversed"): [3, 0, 1, 2],
    }
    for (name, value), tasks in views.items():
        page.select_option(f"[name={name}]", value)
        assert listed(page) == tasks, value
        page.go_back()
        page.wait_for_function(f"!document.querySelector('[name={name}]').value")
        assert listed(page) == [2, 1, 0, 3]

    page.select_option("[name=outcome]", "false")
    page.get_by_label("Find").press_sequentially("T00001")
    assert (listed(page), page.url.partition("#")[2]) == ([1], "tasks?search=T00001&outcome=false")
    assert listed(browser.open(reported / "report.html", "#tasks?sort=nonsense&outcome=missing")) == [3]
    browser.audit(page)
    page.get_by_role("link", name='without, repeat 1: False "fixed"').press("Enter")
    page.wait_for_url("**/t00001.html#repeat-1")
    page.go_back()
    assert (listed(page), page.input_value("[name=outcome]")) == ([1], "false")
    page.go_back()
    page.wait_for_function("!document.querySelector('[name=search]').value")
    assert listed(page) == [1, 3]


def test_a_tasks_page_says_why_the_arms_differed_and_keeps_text_as_text(reported, browser):
    page = browser.open(reported / "tasks/t00001.html")
    assert texts(page, ".repeat h2") == ["Repeat 1"]  # on which the arms differ
    assert texts(page, ".card:first-child li") == [
        "The model saw AGENTS.md (124 of 169 bytes)",
        "Used a sub-agent",
        f"Changed {HOSTILE}",
        "Passed the check lint",
        "Its changes to tests were dropped before scoring",
    ]
    assert texts(page, ".card:last-child li") == [f"Did not pass test {HOSTILE}", "Failed the check lint"]
    assert texts(page, ".card .result") == ["\N{CHECK MARK} Resolved", '! False "fixed" tests failed']
    assert texts(page, "tr:has-text('Spend') td") == ["0.02 Of that, 0.01 on failed attempts", "0.01"]
    assert f"fault {HOSTILE}" in texts(page, "#repeat-1-attempts ~ .columns pre")
    assert texts(page, "#repeat-1-tests + .columns pre") == [f"why {HOSTILE}"]
    assert texts(page, ".diff .added")[0] == f"+{HOSTILE}"
    assert "src/calc" in texts(page, "#repeat-1-change + .columns > :last-child")[0]
    (arrival,) = texts(page, "li:has-text('tail -3') > .arrival")
    assert arrival == f"Layer text arrived: AGENTS.md, 124 of 169 bytes: {HOSTILE}"
    assert texts(page, ".layers tr:has-text('Tests') td") == ["Never", "Not in its layer"]
    assert texts(page, ".sub-agent .read > .output") == ["grep -r cents"]
    assert [text.split()[1] for text in texts(page, ".parting + li")] == ["tail", "echo"]
    assert page.locator("img, script").count() == 0
    browser.audit(page)

    # By keyboard: from the strip to a step, whose long output unfolds.
    page.locator(".strip .test >> visible=true").press("Enter")
    assert "line 150" not in page.inner_text(":target")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "line 150" in page.inner_text(":target")
    page.get_by_role("link", name="Repeat 0").press("Enter")
    assert texts(page, ".repeat h2") == ["Repeat 0"]
    page.go_back()
    assert texts(page, ".repeat h2") == ["Repeat 1"]

    page.emulate_media(media="print", color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert (texts(page, "nav"), page.pdf()[:4]) == ([], b"%PDF")


def test_a_damaged_or_missing_file_is_named_and_never_shown(tmp_path):
    frozen = scripted_study(tmp_path / "study")
    results, pages = frozen.files.results, frozen.files.analysis / "tasks"
    for path in results.glob("t00001/with-*/*"):
        path.write_text("FORGED")
    shutil.rmtree(results / "t00002")
    (results / "t00003/with-repeat0-attempt0/transcript.jsonl").unlink()  # its evidence still names steps
    notes = write_report(frozen).content.notes
    assert any("results/p/t00001/with-repeat0-attempt0/evidence.json" in each for each in notes)
    forged, gone, whole = ((pages / f"t0000{number}.html").read_text() for number in (1, 2, 0))
    assert "FORGED" not in forged
    assert "<li>Changed" not in forged  # what is unknown is no difference
    for page in (forged, gone):
        assert "with-repeat0-attempt0/patch.diff</code>" in page
        assert "No patch can be shown" in page
    assert "not what the ledger recorded" not in whole


def test_nothing_shows_by_arm_while_trials_are_pending(tmp_path, reported):
    frozen = scripted_study(tmp_path / "study", settled=7)
    shutil.copytree(reported, frozen.files.analysis)
    page = write_report(frozen).files["report.html"].decode()
    assert list(frozen.files.analysis.glob("tasks/*")) == []
    assert ("t0000" in page, "once no trial is pending" in page) == (False, True)


def test_a_study_of_the_first_release_gets_its_pages_with_no_repository(tmp_path, browser):
    study = StudyFolder(Path(__file__).parents[1] / "data/study-1").copy(tmp_path / "study")
    study.run("report", "p-v2")
    page = browser.open(study.path / "analysis/p-v2/report.html")
    page.locator("#task-index th a").first.click()
    assert texts(page, ".card .result") == ["\N{CHECK MARK} Resolved", '! False "fixed" tests failed']
    assert "Matches the reference in src/calc/" in texts(page, ".card")[0]
    assert texts(page, ".steps .edit > .output")[0].startswith("sed -i s/1/2/")
    assert "before the first tool result: AGENTS.md. The exact step was not recorded" in texts(page, ".arrival")[0]
    browser.audit(page)
    assert "tasks/ (2 pages)" in study.run("verify", "p-v2").stdout


def test_the_demos_pages_show_all_that_a_page_can(demo, browser):
    page = browser.open(demo.path / "analysis/ablation/report.html", "#tasks?disagreement=with%3Amore&outcome=false")
    browser.audit(page)
    page.locator("#task-index tr:visible th a").first.click()
    assert "SCRIPTED" in page.inner_text("header")
    assert texts(page, ".card .result") == ["\N{CHECK MARK} Resolved", '! False "fixed" tests failed']
    assert "AGENTS.md" in texts(page, ".card li")[0]
    for part in (".arrival", ".steps .test", ".diff .added", ".layers .bar", "td .good", "code.bad"):
        assert texts(page, part), part
    browser.audit(page)
    page.get_by_role("link", name="All tasks").click()
    assert page.locator("#task-index tbody tr:visible").count() == len(list(demo.path.glob("analysis/*/tasks/*")))
