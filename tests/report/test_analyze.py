"""`analyze`: tables as people save them, and SWE-bench's result files."""

import json
from pathlib import Path

import pytest

from helpers import StudyFolder
from twoarm.core.errors import BadInput
from twoarm.report.analyze import analyze
from twoarm.report.inputs.sheet import BadCell, amounts
from twoarm.stats.criteria import Criteria

CLEAN = "task,arm,resolved\na,with,1\na,without,0\nb,with,0\nb,without,0\nc,with,\nc,without,1\n"


@pytest.fixture
def analysed(tmp_path):
    def run(content, control="without", primary="resolved", tasks=None, **terms):
        files = content if isinstance(content, dict) else {"table.csv": content}
        for name, each in files.items():
            text = json.dumps(each) if isinstance(each, dict | list) else each
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return analyze([tmp_path / name for name in files], Criteria(control, **terms), primary, tasks)

    return run


def counts(analysis):
    return {name: (arm.resolved, arm.unresolved, arm.missing) for name, arm in analysis.summary.arms.items()}


@pytest.mark.parametrize(
    ("agent", "tasks", "control", "rows"),
    [
        ("claude", 15, 24, [(25, 0.022222, 1, -0.209112, 0.244827), (25, 0.022222, 1, -0.202877, 0.238874)]),
        ("codex", 17, 30, [(29, -0.019608, 1, -0.236001, 0.195651), (27, -0.058824, 0.25, -0.250647, 0.153145)]),
    ],
)
def test_a_public_ablation(agent, tasks, control, rows):
    path = Path(__file__).parents[1] / f"data/agents_md_{agent}.csv"
    summary = analyze([path], Criteria("none", margin=0.15), "resolved", None).summary
    assert (summary.tasks, summary.repeats, summary.arms["none"].resolved) == (tasks, 3, control)
    for each, row in zip(summary.comparisons, rows, strict=True):
        assert (summary.arms[each.arm].resolved, each.difference, each.p, *each.interval) == pytest.approx(
            row, abs=1e-6
        )
        assert each.margin == "not_shown"


def test_the_source_study_through_the_command(tmp_path):
    rows = [f"t{task},{arm},{int(task < solved)}" for task in range(20) for arm, solved in (("$x$", 9), ("no", 10))]
    (table := tmp_path / "trials.csv").write_text("\n".join(["task,arm,resolved", *rows]))
    folder, command = StudyFolder(tmp_path), ("analyze", table, "--control", "no", "--margin", "0.1")
    summary = folder.json(*command, "--out", tmp_path / "out")
    assert summary == json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["protocol_sha256"], summary["exploratory"], summary["arms"]["no"]["false_fixed"]) == (
        None,
        True,
        None,
    )
    for text in (
        folder.run(*command).stdout,
        *((tmp_path / f"out/report.{kind}").read_text() for kind in ("md", "html")),
    ):
        assert all(part in text for part in ("inconclusive", "-5.0 points (-24.9 to +13.9)", "p = 1", "Exploratory"))
        assert "What the agent claimed" not in text  # since the table has no claims


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\nMy results;;\n\n" + CLEAN.replace(",", ";").replace(";1", ";WAHR").replace(";0", ";FALSCH") + ";;\n",
        CLEAN.replace(",", "\t").replace("1", "TRUE").replace("0", "FALSE").replace("\n", "\r"),
        CLEAN.replace("task,arm,resolved", ' "Task", ARM ,Resolved,,').replace(",1", ", 1.0").replace(",\n", ",#N/A\n"),
        CLEAN.replace("c,with,\n", "") + "task,arm,resolved\n",
        CLEAN.replace("\na,", "\né,").replace("\nb,", "\nè,").encode("cp1252"),
        CLEAN.replace("\na,with,", "\nNA,with,")
        .replace("\na,", "\nNA,")
        .replace("\nb,", "\n01,")
        .replace("\nc,", "\n1,"),
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(analysed, saved):
    assert counts(clean := analysed(CLEAN)) == {"with": (1, 1, 1), "without": (1, 2, 0)}
    assert analysed(saved).summary == clean.summary


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no column named `task`"),
        ("task,with,without\na,1,0", "no column named `arm`, `resolved`"),
        ("task,arm,resolved\n", "rows under its header"),
        (CLEAN + "a,with,1", "lines 2 and 8 are the same trial"),
        ("task,arm,repeat,resolved\na,with,1,1\na,with,1.0,1", "correct its `repeat`"),
        (CLEAN + "d,with,0.5", "line 8: `resolved`"),
        (CLEAN + "d,with,1.000.0", "line 8: `resolved`"),
        ('task,arm,resolved,cost\na,with,1,2\na,without,1,"1,250"', "line 3: `cost`: this could be 1250 or 1.25"),
        ("task,arm,resolved,analysed\na,with,1,0\na,without,1,0", "`analysed` in every row"),
        (CLEAN + "d,With,1", "an earlier row has 'with'"),
        (CLEAN + "Total,,2", "line 8: `arm`"),
        (CLEAN + "d,e,with,1", "more cells than the header"),
        (CLEAN.replace("b,with,", '"b,with,'), "line 4: a quote is left open"),
        (CLEAN.replace("resolved", "resolved,Resolved"), "two columns"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace("without", "none"), "The arms are: `none`, `with`"),
        ("task,arm,resolved\na,without,1", "2 to 20 arms"),
        ("task,arm,resolved\na,with,1\nb,without,1", "Most tasks"),
        ("task,arm,resolved\na,with,\na,without,", "no values for `resolved`"),
        ('{"resolved_ids": []}', "a JSON file for each arm"),
    ],
)
def test_an_unclear_table_is_refused_with_its_cause(analysed, content, message):
    with pytest.raises(BadInput, match=message):
        analysed(content)


@pytest.mark.parametrize("margin", [10, 0, float("nan")])
def test_a_margin_is_a_fraction(analysed, margin):
    with pytest.raises(BadInput, match="--margin takes a fraction"):
        analysed(CLEAN, margin=margin)


def test_an_absent_repeat_is_missing_however_repeats_are_numbered(analysed):
    rows = [f"{task},{arm},{arm}-{repeat},1" for task in "abc" for arm in ("with", "without") for repeat in (1, 2)]
    found = analysed("\n".join(["task,arm,repeat,resolved", *rows[1:]]))
    assert counts(found) == {"with": (5, 0, 1), "without": (6, 0, 0)}
    assert (found.summary.comparisons[0].tasks, found.summary.comparisons[0].losses) == (2, 0)
    assert 'lack 1 trial, counted here as missing: "a" has 1 trial in "with"' in found.content.notes[0]


@pytest.mark.parametrize(
    ("cells", "is_count", "has_point", "values"),
    [
        (["1,234", "12", ""], True, True, [1234, 12, None]),
        (["1.234", "1.234.567", "1,2E+4"], True, False, [1234, 1234567, 12000]),
        (["0,125", "1,234"], False, False, [0.125, 1.234]),
        (["$1,234.50", "1.234"], False, False, [1234.5, 1.234]),
        (["1.234"], False, True, [1.234]),
        (["1,234"], False, False, None),
        (["1,250", "2"], False, True, None),
        (["1,250", "2.5"], False, True, [1250, 2.5]),
        (["1,250", "2,5"], False, True, [1.25, 2.5]),
        (["0.5", "0,5"], False, True, None),
        (["-1"], False, True, None),
        (["1e999"], False, True, None),
    ],
)
def test_a_column_of_numbers_has_one_reading(cells, is_count, has_point, values):
    if values:
        assert amounts(cells, is_count, has_point) == values
    else:
        with pytest.raises(BadCell):
            amounts(cells, is_count, has_point)


def test_a_trial_lost_to_a_fault_is_not_one_that_gave_no_status(analysed):
    arms = analysed("task,arm,resolved,claim,stop\na,with,,none,infrastructure\na,without,0,none,end_turn").summary.arms
    assert (arms["with"].no_claim, arms["without"].no_claim) == (0, 1)


def test_any_outcome_can_give_the_verdict(analysed):
    rows = [f"t{task},{row}" for task in range(8) for row in ("with,0,Not fixed,1,2,1", "without,0,fixed,4,5,1")]
    content = "\n".join(["task,arm,resolved,claim,input tokens,output_tokens,scripted", *rows])
    found = analysed(content, primary="tokens").content
    assert found.verdicts[0].sentence == 'Adopt "with": on tasks like these 8, it uses fewer tokens than "without".'
    assert ("0.40" in found.plots[0].rows[0].text, "SCRIPTED" in found.banner) == (True, True)
    assert 'wrongly says "fixed" less often' in analysed(content, primary="false_fixed").content.verdicts[0].grounds


@pytest.mark.parametrize(
    ("wins", "losses", "margin", "reading", "words"),
    [
        (0, 0, 0.01, "inconclusive", "the evidence is inconclusive"),
        (0, 0, 0.1, "equivalent", "it is within 10 points"),
        (4, 0, 0.1, "non-inferior", "less than 10 points worse"),
        (8, 0, 0.1, "better", "it resolves more tasks"),
        (0, 8, 0.5, "worse, equivalent", 'fewer tasks than "without", and it is within 50 points'),
    ],
)
def test_the_table_reads_as_the_verdict_does(analysed, wins, losses, margin, reading, words):
    pairs = [(1, 0)] * wins + [(0, 1)] * losses + [(1, 1)] * 40
    rows = [f"t{task},with,{arm}\nt{task},without,{control}" for task, (arm, control) in enumerate(pairs)]
    content = analysed("\n".join(["task,arm,resolved", *rows]), margin=margin).content
    (row,) = (
        row for each in content.sections for table in each.tables if "Reading" in table.header for row in table.rows
    )
    assert row[1] == reading
    assert words in content.verdicts[0].grounds


def test_out_replaces_only_what_analyze_wrote(analysed, tmp_path):
    found = analysed({"trials.csv": CLEAN})
    (registered := tmp_path / "analysis").mkdir()
    (registered / "summary.json").write_text('{"exploratory": false}')
    for folder in (tmp_path, registered):
        with pytest.raises(BadInput, match="would replace"):
            found.save(folder)
    assert (tmp_path / "trials.csv").read_text() == CLEAN


def test_swebench_run_reports(analysed):
    new = {"resolved_ids": ["a", "b"], "unresolved_ids": ["e"], "error_ids": ["c"], "empty_patch_ids": ["d"]}
    old = {"resolved_ids": ["a", "c", "d"], "unresolved_ids": ["b", "e"], "infra_failure_ids": ["e"]}
    found = analysed({"new.run.json": new | {"incomplete_ids": ["never run"]}, "old.run.json": old}, "old.run")
    assert counts(found) == {"new.run": (2, 2, 1), "old.run": (3, 1, 1)}
    (comparison,) = found.summary.comparisons
    assert (comparison.tasks, comparison.wins, comparison.losses) == (3, 1, 1)


def test_swebench_leaderboard_files_need_the_benchmarks_size(analysed, tmp_path):
    files = {
        "new/results.json": {"resolved": ["a", "b"], "no_generation": ["c"], "no_logs": []},
        "old/results.json": {"resolved": ["a"], "no_generation": [], "no_logs": ["d"]},
    }
    with pytest.raises(BadInput, match="--tasks"):
        analysed(files, "old")
    assert counts(analysed(files, str(tmp_path / "old/results.json"), tasks=10)) == {"new": (2, 8, 0), "old": (1, 8, 1)}


def test_swebench_instance_details_bring_their_cost(analysed):
    files = {
        f"{arm}.json": {"a": {"resolved": True, "cost": cost, "api_calls": 3}} for arm, cost in (("x", 3), ("y", 2))
    }
    assert analysed(files, "y").summary.ratios["cost"][0].ratio_of_totals == 1.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"instance_id": "a", "model_patch": ""}], "is not a SWE-bench run report"),
        (CLEAN, "not valid JSON"),
        ({}, "has no results"),
        ({"resolved_ids": ["a"], "unresolved_ids": ["a"]}, "also as not"),
    ],
)
def test_other_files_are_not_taken_for_swebench_results(analysed, content, message):
    with pytest.raises(BadInput, match=message):
        analysed({"x.json": content, "y.json": {"a": {"resolved": True}}}, "y")


@pytest.mark.parametrize(
    ("wins", "losses", "p", "interval"),
    [(37, 21, 0.047940, (0.000342, 0.080141)), (52, 19, 0.000112, (0.039578, 0.125993))],
)
def test_the_effect_on_these_tasks_matches_the_reference_values(analysed, wins, losses, p, interval):
    pairs = [(1, 0)] * wins + [(0, 1)] * losses + [(0, 0)] * (400 - wins - losses)
    rows = [f"t{n // 5},{arm},{n % 5},{pair[arm != 'with']}" for n, pair in enumerate(pairs) for arm in ("with", "no")]
    summary = analysed("\n".join(["task,arm,repeat,resolved", *rows]), "no", population="these_tasks").summary
    (found,) = summary.comparisons
    assert (found.tasks, found.pairs.complete, found.wins, found.losses) == (80, 400, wins, losses)
    assert (found.p, *found.interval) == pytest.approx((p, *interval), abs=1e-6)
    assert (found.direction, summary.verdicts[0].decision) == ("better_on_these_tasks", "adopt")


def test_pairs_go_by_their_label_when_a_trial_is_absent(analysed):
    rows = "a,with,2,1 a,without,1,0 a,without,2,1 b,with,x,1 b,with,y,0 b,without,p,1 b,without,q,0"
    (found,) = analysed(
        "\n".join(["task,arm,repeat,resolved", *rows.split()]), population="these_tasks"
    ).summary.comparisons
    assert (found.wins, found.losses, found.both, found.pairs.incomplete) == (0, 0, 2, 1)


def test_a_tables_checks_can_decide(tmp_path):
    rows = [f"t{task},{arm},1,{int(arm == 'with')},12:30" for task in range(8) for arm in ("with", "without")]
    (table := tmp_path / "trials.csv").write_text("\n".join(["task,arm,resolved,check_Wrote-Log,check_in", *rows]))
    folder, command = StudyFolder(tmp_path), ("analyze", table, "--control", "without")
    summary = folder.json(*command, "--outcome", "Wrote-Log", "--no-worse", "resolved=0.5")
    assert (list(summary["checks"]), summary["verdicts"][0]["decision"]) == (["wrote_log"], "adopt")
    assert "such as resolved=0.1" in folder.run(*command, "--no-worse", "resolved", status=2).stderr
    for primary, no_worse, message in (
        ("in", {}, "`check_in`: expected 1 or 0"),
        ("lint", {}, "No outcome is named `lint`"),
        ("resolved", {"cost": 0.1}, "no values for `cost`"),
        ("resolved", {"wrote_log": 10}, "--no-worse takes a fraction"),
    ):
        with pytest.raises(BadInput, match=message):
            analyze([table], Criteria("without"), primary, None, no_worse)
