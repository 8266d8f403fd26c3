"""The first screen: what stands above the decision, what would decide, and that it fits."""

import re
import textwrap

import numpy as np
import pytest
from scipy.stats import binom, norm, wilcoxon

from twoarm.cli.reports import show_verdict
from twoarm.cli.terminal import Terminal
from twoarm.protocol.schema import Plan
from twoarm.report.analyze import analyze
from twoarm.report.numbers.next_study import next_study
from twoarm.report.pages.parts import Plot, PlotRow
from twoarm.report.pages.plain_text import text_plot
from twoarm.report.pages.wording import html_with_code, markdown_with_code
from twoarm.stats.criteria import Criteria


@pytest.fixture
def analysed(tmp_path):
    def run(arms, primary="resolved", no_worse=None, **columns):
        """`arms` has each arm's results as text, with `-` for a missing one. A column is a function of arm and task."""
        lines = [",".join(["task,arm,resolved", *columns])]
        for arm, results in arms.items():
            for task, result in enumerate(results):
                further = (str(column(arm, task)) for column in columns.values())
                lines.append(",".join([f"t{task}", arm, result.strip("-"), *further]))
        (path := tmp_path / "table.csv").write_text("\n".join(lines))
        return analyze([path], Criteria("without"), primary, None, no_worse or {})

    return run


def planned(found):
    return next_study(found.summary, found.summary.verdicts[0], Plan())


@pytest.mark.parametrize(
    ("arms", "heading", "step"),
    [
        ({"with": "1" * 12, "without": "0" * 12}, 'Adopt "with"', 'Use "with" in place of "without".'),
        ({"with": "0" * 12, "without": "1" * 12}, 'Reject "with"', 'Prefer "without" to "with".'),
        (
            {"with": "1" * 12, "without": "1" * 12},
            'Undecided on "with"',
            "Change nothing on this evidence.\nTo decide,",
        ),
        ({"a": "0" * 12, "b": "1" * 12, "c": "1" * 12, "without": "0" * 12}, 'Adopt "b" and "c"', 'Use "b" or "c" in'),
    ],
)
def test_each_decision_comes_with_its_next_step(analysed, arms, heading, step):
    content = analysed(arms).content
    assert (content.verdicts[0].heading, content.next_step[: len(step)]) == (heading, step)
    assert content.warnings == []


@pytest.mark.parametrize(
    ("one", "other", "primary", "ends"),
    [
        ("011111111110", "111000000000", "resolved", "2.6 and 88.1 points better"),
        ("111000000000", "011111111110", "resolved", "2.6 and 88.1 points worse"),
        ("011111111110", "111111100000", "resolved", "20.3 points worse and 61.7 points better"),
        ("011111111110", "111000000000", "false_fixed", "2.6 and 88.1 points better"),  # of which less is better
    ],
)
def test_a_decision_says_its_interval_in_words(analysed, one, other, primary, ends):
    (verdict,) = analysed({"with": one, "without": other}, primary, claim=lambda *_: "fixed").content.verdicts
    assert f"rate, it is probably between {ends}." in verdict.limits


@pytest.mark.parametrize(("missing", "is_above"), [(1, False), (4, True)])
def test_only_a_problem_that_is_large_enough_to_undermine_stands_above(analysed, missing, is_above):
    content = analysed({"with": "-" * missing + "1" * (40 - missing), "without": "1" * 40}).content
    assert (len(content.warnings), len(content.notes)) == (is_above, not is_above)
    assert content.next_step.startswith("First look into the warning above") == is_above
    assert "no result goes missing" in content.next_step


def test_the_study_that_would_decide_has_the_power_and_the_bill_that_are_claimed(analysed):
    found = analysed(
        {"with": "1" * 9 + "000", "without": "1" * 5 + "0" * 6 + "1"}, cost=lambda arm, _: 1 + (arm == "with")
    )
    study = planned(found)
    assert (study.effect, study.margin) == (0.2, None)
    assert f"about {study.units} tasks. That is {2 * study.units} trials and a cost of about {3 * study.units}." in (
        found.content.next_step
    )
    # One task in 12 went against the arm. Let that go on, with a true difference of 20 points.
    wins, losses, _ = np.random.default_rng(0).multinomial(study.units, [0.2 + 1 / 12, 1 / 12, 0.8 - 2 / 12], 4000).T
    assert 0.8 < np.mean(2 * binom.cdf(losses, wins + losses, 0.5) <= 0.05) < 0.92


def test_after_a_tie_the_next_study_can_also_show_that_there_is_no_difference(analysed):
    study = planned(analysed({"with": "1" * 20, "without": "1" * 20}))
    assert (study.effect, study.margin) == (0.1, 0.1)
    with_no_worse = analysed(
        {"with": "1" * 20, "without": "1" * 20}, no_worse={"cost": 0.05}, cost=lambda _, task: 1 + task
    )
    assert (planned(with_no_worse).units >= study.units, planned(with_no_worse).alike_on) == (True, ("cost",))


def test_the_next_study_of_an_amount_goes_by_the_noise_that_was_seen(analysed):
    logs = norm.ppf((np.arange(30) + 0.5) / 30, np.log(0.78), 0.8)
    costs = {"with": np.exp(logs), "without": np.ones(30)}
    study = planned(analysed(dict.fromkeys(costs, "1" * 30), "cost", cost=lambda arm, task: f"{costs[arm][task]:.6f}"))
    assert study.margin is None
    again = np.random.default_rng(1).normal(np.log1p(study.effect), 0.8, (1000, study.units))
    assert 0.78 < np.mean(wilcoxon(again, axis=1).pvalue <= 0.05) < 0.92


@pytest.mark.parametrize(("arms", "name"), [(1, "a"), (2, "long name " * 9), (19, "a"), (19, "x" * 60)], ids=range(4))
def test_the_terminals_verdict_fits_in_30_lines_and_names_its_test(analysed, capsys, arms, name):
    results = {f"{name}{arm}": "-" + "1" * arm + "0" * (19 - arm) for arm in range(arms)}
    stops = ("timeout", "crashed", "budget")
    found = analysed(
        results | {"without": "1" * 20},
        no_worse={"cost": 0.1},
        cost=lambda arm, task: 1 + task % (1 + len(arm)),
        stop=lambda _, task: stops[task % 3],
        scripted=lambda *_: 1,
    )
    show_verdict(Terminal(), found.content, "Wrote it.")
    shown = capsys.readouterr().out
    assert sum(len(textwrap.wrap(line, 80)) or 1 for line in shown.splitlines()) <= 30
    assert all(part in shown for part in ("McNemar", "SCRIPTED AGENT", "Reject", "Next step:", "Warning:"))
    said = shown.count("Warning:") + int((re.findall(r"(\d+) more warning", shown) or [0])[0])
    assert said == len(found.content.warnings) == 4


@pytest.mark.parametrize(("low", "track"), [(0.501, "|[--o"), (0.499, "[|---o"), (-1, "<-----------|---o")])
def test_a_plot_in_text_keeps_a_limit_on_its_own_side_of_zero(low, track):
    plot = Plot("Rate", "95% interval", "", [PlotRow("a", "", 2 / 3, low, 0.75)], [], ("worse", "better"), None)
    assert text_plot(plot)[1].split()[1] == f"{track}-]"


def test_only_a_plain_command_is_set_as_code():
    text = "`<b>` and `twoarm run a_b`"
    assert html_with_code(text) == "`&lt;b&gt;` and <code>twoarm run a_b</code>"
    assert markdown_with_code("`twoarm run a_b`, `<b>`") == r"`twoarm run a_b`, \`\<b\>\`"


def test_the_demos_first_screen_holds_all_that_is_needed_to_act(demo, browser):
    folder = demo.path / "analysis/ablation"
    assert len((folder / "report.md").read_bytes()) < 4000
    page = browser.open(folder / "report.html")
    parts = (".warning", ".verdict", ".first .plot", ".answers")
    boxes = [page.locator(part).bounding_box() for part in parts]
    assert [box["y"] for box in boxes] == sorted(box["y"] for box in boxes)
    assert boxes[-1]["y"] + boxes[-1]["height"] < 800
    page.set_viewport_size({"width": 390, "height": 844})
    for part in (".answers > :last-child", ".first .track"):
        box = page.locator(part).bounding_box()
        assert box["y"] + box["height"] < 844, part
    assert page.inner_text("body").count('Adopt "with"') == 1
    assert (page.locator("#deviations").count(), page.locator("#record dl").is_visible()) == (0, False)
    page.emulate_media(media="print")
    assert page.locator("#record dl").bounding_box()["height"] > 0
    page.emulate_media(media="screen")
    page.eval_on_selector_all(".fold", "folds => folds.forEach(each => each.open = true)")
    browser.audit(page)
