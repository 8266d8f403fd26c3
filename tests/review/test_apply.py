"""`tasks apply` and `tasks undo`: all or nothing, repeatable, and never at the cost of an edit or a frozen task."""

import json

import pytest

from reviewed import QUOTING, page_data, statement_path
from twoarm.core.errors import BadInput, Refused
from twoarm.core.work import Progress
from twoarm.review.apply import apply
from twoarm.review.choices import ReviewFile
from twoarm.study.study import Study
from twoarm.study.tasks import StatementFile

BETTER = "Reading the value gives one.\n\nIt should be two, in Zürich as anywhere else."


def saver(study):
    """Writes the page, and gives a way to save choices as that page would."""
    data, path = page_data(study), study.path / "review.json"
    seen = {task["id"]: task["seen"] for task in data["tasks"]}

    def save(choices):
        tasks = {task: {"seen": seen.get(task, ""), **choice} for task, choice in choices.items()}
        path.write_text(json.dumps({"version": 1, "study": data["study"], "tasks": tasks}))
        return path

    return save


def files(study):
    return {path: path.read_bytes() for path in (study.path / "tasks").rglob("[!.]*") if path.is_file()}


def state(study):
    tasks = (task for task in study.json("tasks") if statement_path(study, task["id"]).exists())
    return {task["id"]: task | {"text": statement_path(study, task["id"]).read_text()} for task in tasks}


def test_a_review_is_applied_once_lasts_and_can_be_undone(study, ids):
    before, save = state(study), saver(study)
    choices = {
        ids.first: {"verdict": "accept"},
        ids.second: {"verdict": "reject", "reason": "Too easy", "statement": QUOTING},
        ids.last: {"statement": BETTER.replace("\n", "\r\n")},
        ids.large: {"verdict": "accept", "statement": BETTER},
    }
    applied = study.json("tasks", "apply", save(choices))
    assert (applied["accepted"], applied["rejected"]) == ([ids.first, ids.large], [ids.second])
    after, written = state(study), files(study)
    assert [after[task]["status"] for task in choices] == ["accepted", "rejected", "accepted", "accepted"]
    assert (after[ids.second]["detail"], after[ids.second]["text"]) == ("Too easy", f"{QUOTING}\n")
    assert (after[ids.last]["text"], after[ids.last]["flags"]) == (f"{BETTER}\n", ["statement_edited"])
    assert after[ids.large]["evidence"]["overruled"] == "too_large"

    assert study.json("tasks", "apply", save(choices))["repeated"] == 4
    assert files(study) == written

    # The reviewer goes on with the same page, and changes their mind.
    study.run("tasks", "apply", save(choices | {ids.last: {"verdict": "reject", "statement": BETTER}}))
    assert state(study)[ids.last]["reason"] == "rejected_by_user"
    study.run("tasks", "undo")
    assert state(study) == after
    kept = study.json("tasks", "undo")["file"]
    assert state(study) == before
    assert "none to undo" in study.run("tasks", "undo", status=1).stderr

    study.run("tasks", "apply", kept)
    study.configure(validation={"passes": 1, "test_seconds": 99})
    assert "Validating again" in study.run("mine").stderr
    for task, now in state(study).items():
        assert [now[key] for key in ("status", "flags", "text")] == [
            after[task][k] for k in ("status", "flags", "text")
        ]

    def decided():
        return {task["id"]: task["decided"] for task in page_data(study)["tasks"]}

    assert decided() == {task: choice.get("verdict") for task, choice in choices.items()}
    statement_path(study, ids.large).write_text("Written later, by hand")
    assert decided()[ids.large] is None
    written = files(study)
    assert ids.large in study.run("tasks", "undo", status=1).stderr
    study.run("tasks", "apply", kept)
    assert files(study) == written


def test_accepting_overrules_only_what_the_page_showed(study, ids):
    statement_path(study, ids.first).write_text("About the value")
    statement_path(study, ids.large).write_text(QUOTING)
    flags = study.mined()[study.json("tasks", ids.first)["commit"]]["flags"]
    assert flags == ["statement_edited", "thin_statement"]
    path = saver(study)({task: {"verdict": "accept"} for task in (ids.first, ids.large)})
    assert f"{ids.large} is now rejected: statement_quotes_fix" in study.run("tasks", "apply", path, status=1).stderr
    assert study.json("tasks", ids.first)["flags"] == ["overruled", "statement_edited"]
    study.run("tasks", "undo")
    assert (study.json("tasks", ids.first)["flags"], study.json("tasks", ids.large)["reason"]) == (flags, "too_large")


def test_one_bad_choice_stops_them_all_and_every_fault_is_named(study, ids):
    save = saver(study)
    statement_path(study, ids.second).write_text("Edited by hand, after the page was written")
    written = files(study)
    choices = {
        ids.first: {"verdict": "reject"},
        ids.second: {"statement": BETTER},
        ids.last: {"verdict": "accept", "statement": QUOTING},
        "../t0": {"verdict": "accept"},
    }
    message = study.run("tasks", "apply", save(choices), status=1).stderr
    for fault in (f"{ids.second} has changed", f"{ids.last} fails statement_quotes_fix", "../t0 is not a task"):
        assert fault in message
    path = save({ids.first: {"verdict": "reject"}})
    path.write_text(json.dumps(json.loads(path.read_text()) | {"study": "another"}))
    assert "of another study" in study.run("tasks", "apply", path, status=2).stderr
    assert files(study) == written


def test_a_failed_write_is_taken_back_and_a_killed_review_is_finished(study, ids, monkeypatch):
    before, edit = state(study), StatementFile.edit
    path = saver(study)({task: {"verdict": "reject", "statement": BETTER} for task in (ids.first, ids.second)})

    def apply_until(error):
        def failing(file, text):
            if file.path.parent.name == ids.second:
                raise error
            edit(file, text)

        monkeypatch.setattr(StatementFile, "edit", failing)
        apply(Study(study.path), ReviewFile.read(path), Progress(), jobs=1)

    with pytest.raises(Refused, match=r"Nothing was applied.*No space"):
        apply_until(OSError("No space left"))
    assert state(study) == before
    with pytest.raises(KeyboardInterrupt):
        apply_until(KeyboardInterrupt())
    assert study.json("tasks", "apply", path)["edited"] == [ids.first, ids.second]
    for task in map(state(study).get, (ids.first, ids.second)):
        assert (task["reason"], task["text"], len(task["decisions"])) == ("rejected_by_user", f"{BETTER}\n", 1)


def test_a_review_never_changes_what_is_frozen_and_an_edit_by_hand_is_drift(study, ids):
    study.protocol()
    study.run("tasks", "apply", saver(study)({ids.last: {"statement": BETTER}}))
    early = saver(study)
    lock = study.json("freeze", "p")["sha256"]
    assert "were frozen" in study.run("tasks", "undo", status=1).stderr
    assert "was frozen" in study.run("tasks", "apply", early({ids.first: {"statement": BETTER}}), status=1).stderr
    save = saver(study)
    assert "cannot change it" in study.run("tasks", "apply", save({ids.first: {"statement": BETTER}}), status=1).stderr
    verdicts = save({ids.first: {"verdict": "accept"}, ids.second: {"verdict": "reject"}})
    assert "already frozen keep" in study.run("tasks", "apply", verdicts).stdout
    assert study.json("freeze", "p")["sha256"] == lock
    statement_path(study, ids.first).write_text(BETTER)
    assert "statement.md" in study.run("run", "p", status=1).stderr


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ('{"t1": {"seen": "x", "verdict": "maybe"}}', "t1: verdict: Input should be 'accept' or 'reject'"),
        ('{"t1": {"seen": "x", "statment": "y"}}', "Did you mean `statement`?"),
        ('{"t1": {"seen": "x", "statement": " "}}', "t1: statement: it is empty"),
        ('{"t1": {"seen": "x", "statement": "\\ud800"}}', "t1: statement"),
        ('{"t1": {"seen": "x", "statement": "%s"}}' % ("é" * 50_000), "larger than 100 kB"),
        ('{"t1": {"seen": "x"}, "t1": {"seen": "y"}}', "`t1` appears twice"),
        ('{}, "version": 2', "upgrade"),
        ("{", "is not the JSON"),
    ],
    ids=range(8),
)
def test_a_file_that_is_wrong_says_how(tmp_path, tasks, message):
    (path := tmp_path / "review.json").write_text(f'{{"study": "s", "tasks": {tasks}}}')
    with pytest.raises(BadInput) as error:
        ReviewFile.read(path)
    assert message in str(error.value)
