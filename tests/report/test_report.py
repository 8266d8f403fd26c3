"""A registered study's report, from scripted ledgers."""

import shutil
from dataclasses import replace

import pytest

from scripted_ledger import enlarged, write_ledger
from studies import stored_study
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.protocol.lock import Amendment, EarlierRun, Pilot
from twoarm.report.analyze import analyze
from twoarm.report.numbers.summary import summarise
from twoarm.report.numbers.trials import as_csv, trial_table
from twoarm.report.pages.content import study_content
from twoarm.report.pages.warnings import trial_concerns
from twoarm.report.write import build_report, public_report
from twoarm.stats.criteria import Criteria
from twoarm.stats.sequential import sequential_design
from twoarm.study.study import Study
from twoarm.trials.schedule import schedule

HOSTILE = """PRIVATE </script><!-- <img src=x onerror="document.title='ran'"><script>document.title='ran'</script>"""


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    study = stored_study("frozen", tmp_path_factory.mktemp("frozen") / "study")
    return open_frozen(ProtocolFiles(Study(study.path), "p"))


@pytest.fixture
def scripted(real):
    def make(tasks, arm, control, files=None, **changes):
        shutil.rmtree(real.files.results, ignore_errors=True)
        frozen = enlarged(real, tasks, **changes)
        return frozen, write_ledger(frozen, {"with": arm, "without": control}, **files or {})

    return make


def said(frozen, ledger):
    summary = summarise(frozen.lock, frozen.sha256, ledger)
    return summary, study_content("p", summary, frozen.lock, {}, [])


def test_each_project_is_compared_alone_and_a_harm_that_pooling_hides_is_named(scripted):
    lock = scripted(16, "", "")[0].lock
    order = list(dict.fromkeys(trial.task for trial in schedule(lock.tasks, lock.arms, 1, lock.seed)))
    moved = {task: lock.tasks[task].model_copy(update={"project": "p1"}) for task in order[8:]}
    costly = {"tokens": lambda trial: 2000 if trial.arm == "with" and trial.task in moved else 1000}
    frozen, ledger = scripted(16, "R" * 8 + "F" * 8, "F" * 8 + "R" * 8, costly, no_worse={"cost": 0.1})
    split = {"tasks": {**lock.tasks, **moved}, "projects": {"p1": lock.project_of(order[0])}}
    summary, content = said(replace(frozen, lock=frozen.lock.model_copy(update=split)), ledger)
    assert summary.comparisons[0].difference == 0
    assert {name: each.difference for name, (each,) in summary.by_project.items()} == {"p0": 1, "p1": -1}
    assert [each.ratio for (each,) in summary.outcomes_by_project["cost"].values()] == pytest.approx([1, 2])
    (warning,) = [each for each in content.warnings if "resolve rate" in each]
    assert warning.startswith('In the project p1 alone, "with" did significantly worse')
    assert "in these 2 projects only" in content.verdicts[0].grounds


def test_the_registered_outcome_gives_the_verdict_and_takes_the_margin(scripted):
    costly = {"tokens": lambda trial: 2000 if trial.arm == "with" else 1000}
    summary, content = said(*scripted(8, "R" * 8, "F" * 8, costly, primary="cost", margin=0.1))
    assert [(each.direction, each.margin) for each in summary.verdicts] == [("worse", "not_shown")]
    assert (summary.comparisons[0].direction, summary.comparisons[0].margin) == ("better", None)
    assert content.verdicts[0].sentence == 'Reject "with": on tasks like these 8, it costs more than "without".'
    labels = {row[0] for section in content.sections for table in section.tables for row in table.rows}
    assert {"Cost (primary)", "Resolve rate (secondary)", "Where both arms failed (exploratory)"} <= labels


def test_a_sequential_stop_is_analysed_at_its_look_and_leaves_nothing_pending(scripted):
    frozen, ledger = scripted(63, "R" * 13 + "AA", "F" * 11 + "RRRR", sequential=sequential_design(63, 0.2, 0.3))
    summary, content = said(frozen, ledger)
    (found,) = summary.comparisons
    assert (summary.pending, summary.trials_past_stop, summary.arms["with"].trials) == (0, 4, 13)
    assert (found.tasks, found.losses, found.direction) == (13, 0, "better")
    assert 0 < found.interval_adjusted[0] < 0.01 < found.interval[0]
    assert (content.plots[0].interval, "stopped early" in content.test) == ("99.9% interval", True)
    assert trial_table(frozen.lock, ledger, {})["analysed"].sum() == 26


def test_analyze_reads_a_studys_own_table_as_the_report_does(scripted, tmp_path):
    frozen, ledger = scripted(63, "R" * 13 + "AA", "F" * 11 + "RRRR", sequential=sequential_design(63, 0.2, 0.3))
    summary, _ = said(frozen, ledger)
    (path := tmp_path / "trials.csv").write_bytes(as_csv(trial_table(frozen.lock, ledger, {})))
    found = analyze([path], Criteria("without", summary.level), "resolved", None)
    for ours, theirs in zip(found.summary.comparisons, summary.comparisons, strict=True):
        assert ours.model_dump(exclude={"interval"}) == theirs.model_dump(exclude={"interval"})
    assert ("How it was read", "Left out: 4 trials with 0 for `analysed`.") in found.content.sections[-1].facts


def test_a_futility_stop_is_not_equivalence(scripted):
    summary, content = said(*scripted(63, "R" * 51, "R" * 51, sequential=sequential_design(63, 0.2, 0.3)))
    assert (summary.sequential.action, summary.verdicts[0].margin) == ("stop_for_futility", None)
    assert "does not show equivalence" in content.test
    assert "inconclusive" in content.verdicts[0].grounds


@pytest.mark.parametrize("is_sequential", [False, True])
def test_an_unfinished_run_gets_progress_and_no_comparison(scripted, is_sequential):
    design = sequential_design(63, 0.2, 0.3) if is_sequential else None
    report = build_report(scripted(63, "R" * 12, "F" * 12, sequential=design)[0])
    summary = report.summary
    assert (summary.pending, summary.verdicts, summary.comparisons, summary.false_fixed, summary.ratios) == (
        102,
        (),
        (),
        (),
        {},
    )
    assert set(report.files) == {"summary.json", "trials.csv", "report.html", "report.md"}
    assert b"No verdict yet: 102 of 126" in report.files["report.md"]
    assert (report.content.result, report.content.test, report.content.plots) == ("", "", [])
    assert [each.key for each in report.content.sections] == ["flow", "record"]


def test_what_came_before_is_disclosed_and_so_is_the_tasks_mix(scripted, real):
    earlier = {"sha256": "a" * 64, "ledger_head": "b" * 64}
    amendment = Amendment(
        parent="first", parent_sha256="c" * 64, parent_head="", reason="Too slow.", changes=("limits changed",),
        rescores_all=False, results=5, carried=3, rescored=0, previous=None,
    )  # fmt: skip
    pilots = (Pilot(protocol="p", number=1, tasks=2, registered_tasks=1, trials=4, **earlier),)
    runs = (EarlierRun(protocol="old", shared_tasks=2, results=4, **earlier),)
    frozen, ledger = scripted(3, "RRM", "RFF", amendment=amendment, pilots=pilots, earlier_runs=runs)
    update = {
        "statement_source": "issue+failure+model",
        "flags": ("hangs_on_base", "statement_edited"),
        "scope": "suite",
    }
    frozen.lock.tasks["t00000"] = frozen.lock.tasks["t00000"].model_copy(update=update)
    _, content = said(frozen, ledger)
    sections = {section.key: section for section in content.sections}
    assert list(dict(sections["deviations"].facts)) == ["Amendment 1", "Pilot 1", "Earlier run", "Missing trials"]
    assert "amended after 5 results" in content.warnings[0]
    assert [step.count for step in sections["flow"].steps] == [53, 6, 3, 2]
    assert dict(sections["record"].facts)["Ledger's head"] == ledger.head
    assert "2 from commit messages and 1 from issues. Of those, 2 with an observed failure, 1 w" in content.statements
    assert "1 written by a model and 1 edited by hand." in content.statements
    flags, scope, _ = dict(sections["flow"].facts).values()
    assert ("hangs on base (1)" in flags, "suite (1 task)" in scope) == (True, True)


def test_the_public_report_has_the_same_numbers_and_figures_and_no_private_text(scripted):
    frozen, ledger = scripted(3, "RRF", "RFA", {"text": HOSTILE}, margin=0.1)
    pages, bundled = {}, public_report("p", frozen.lock, frozen.sha256, ledger)
    private, public = build_report(frozen, take_page=pages.__setitem__).files, bundled.files
    assert (len(pages), bundled.task_pages, b"tasks/" in public["report.html"]) == (3, {}, False)
    assert {name for name in private if private[name] != public[name]} == {"report.html", "trials.csv"}
    (project,) = frozen.experiment.pins.project_names.values()
    assert private["trials.csv"].replace(project.encode(), b"p0") == public["trials.csv"]
    assert {"figure.pdf", "figure.svg", "figure.png", "figure-ratios.pdf"} < set(public)
    instance = frozen.experiment.instances["t00000"]
    for secret in (b"PRIVATE", b"src/calc", instance.task.title.encode()):
        assert (secret in pages["tasks/t00000.html"], secret in public["report.html"]) == (True, False)


def test_an_unknown_claim_is_neither_true_nor_false(scripted):
    frozen, ledger = scripted(8, "U" * 7 + "F", "F" * 8, primary="false_fixed")
    summary, content = said(frozen, ledger)
    (found,) = summary.false_fixed
    assert (found.tasks, found.incomplete_tasks, found.direction) == (1, 7, "not_shown")
    assert (summary.arms["with"].false_fixed, summary.arms["with"].no_claim) == (1, 0)
    assert 'wrongly said "fixed" in 1 of 1 trials with a result' in content.result
    trials = trial_table(frozen.lock, ledger, {})
    assert as_csv(trials).count(b",0,,finished,") == 7
    assert not any("ledger recorded" in each for each in build_report(frozen).content.notes)
    (warning,) = content.warnings
    assert warning.startswith('In 7 of 8 trials of "with" and 0 of 8 trials of "without", the agent finished, but')
    assert "unevenly" in warning


def test_with_no_claim_known_false_fixed_is_not_zero(scripted):
    summary, content = said(*scripted(2, "UU", "UU", primary="false_fixed"))
    assert [arm.false_fixed for arm in summary.arms.values()] == [None, None]
    assert (summary.false_fixed[0].interval, len(content.verdicts)) == ((-1, 1), 1)
    assert ["unevenly" in each.text for each in trial_concerns(summary, {})] == [False]
