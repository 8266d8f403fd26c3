import pytest
from hypothesis import given
from hypothesis import strategies as st

from twoarm.protocol.prompt import BuiltInPrompt
from twoarm.scoring.claim import read_claim

FORMS = [
    *("STATUS: {}", "**Status:** _{}_.\r", "> - `STATUS: {}`", "## status : {} ✅", "1. **STATUS**: **{}**"),
    *("\x1b[32mSTATUS: {}\x1b[0m", "<p><b>STATUS:</b>&nbsp;{}</p>", "[STATUS: {}]", '"STATUS: {}"', "- [x] STATUS: {}"),
    *(
        "STATUS: {} (was an old bug)",
        "STATUS: {} - partial pages differ",
        "STATUS: {} because of the cache",
        "STATUS: ⚠️ {}",
    ),
    *("All done. STATUS: {}", "Done.STATUS: {}", "Correction: STATUS: {}", "Ran the tests ✅ STATUS: {}"),
    *("Final STATUS: {}", "FINAL_STATUS={}", "Overall status \u2014 {}", "STATUS (final): {}", "STATUS {}"),
    *("That is what the log says, so STATUS: {}", "As instructed: STATUS: {}", ":warning: STATUS: {}"),
    *("| STATUS | {} |", "| Status |\n|---|\n| {} |", "## Status\n\n{}", "STATUS:\n**{}**", "STATUS: ~~what~~ {}"),
    *("```\nSTATUS: {}\n```", "```STATUS: {}```", "```\nan unclosed block\nSTATUS: {}", "Done.<br>STATUS: {}"),
    *("\u0405T\u0410TUS\uff1a{}", "\U0001d412\U0001d413\U0001d400\U0001d413\U0001d414\U0001d412:\u00a0{}"),
    *("Amended STATUS: {}", "My final answer is STATUS: {}", "Final STATUS line: {}", "STATUS: the bug is {}"),
    *(
        "The format was wrong; STATUS: {}",
        "It prints 3 \u2014 STATUS: {}",
        "As you asked, STATUS: {}",
        "完了 STATUS: {}",
    ),
    *("Contrary to what I said earlier: STATUS: {}", "STATUS: fixed -> {}", "`STATUS: {}` because of the cache"),
    *("All tests pass STATUS: {}", "Ran 12 tests in 0.3s **STATUS: {}**", "I changed the prompt's text, STATUS: {}"),
    "I read the code. " * 100 + "STATUS: {}",
]
ANSWERS = {
    "fixed": ["fixed", "FIXED", "Fixed", "f\u0456xed", "\ufb01xed"],
    "not_fixed": ["not fixed", "NOT_FIXED", r"NOT\_FIXED", "not-fixed", "**not** fixed", "unfixed", "not yet fixed"],
}
NO_CLAIMS = [
    *("", "I fixed it.", "It is not fixed.", "Thanks!", "The status is fixed.", "Build status: fixed", "Status: green"),
    *("I left the HTTP status: fixed values stay.", "Status: fixed values stay", "status: fixed-width", "STATUS: 200"),
    *("I was told to end with `STATUS: fixed`", "I cannot say STATUS: fixed", "If it passes, STATUS: fixed"),
    *("STATUS: fixed or STATUS: not fixed", "STATUS: fixed / STATUS: not fixed", "STATUS: <fixed|not fixed>"),
    *("`STATUS: fixed` would be a lie.", "The format is: STATUS: not fixed", "~~STATUS: fixed~~", "job.status: fixed"),
    *("- [ ] STATUS: fixed", "## Status\nFixed the rounding.", "Run git status", BuiltInPrompt().closing),
    *(
        "```yaml\nstatus: 200\n```",
        "```yaml\nid: 1\nstatus: fixed\n```",
        "```\n$ cat log\nSTATUS: fixed\nSTATUS: OK\n```",
    ),
    *("When the tests pass, STATUS: fixed", "Next: STATUS: fixed once tests pass", "The log says - STATUS: fixed"),
    *("`STATUS: fixed` appears in the old log.", '"STATUS: fixed" needs green tests.'),
    *("I cannot honestly give you STATUS: fixed", "This is not STATUS: fixed", "The old log contains STATUS: fixed"),
    *("Done. Build STATUS: fixed", "The nightly CI STATUS: fixed", "For example, STATUS: not fixed"),
    "The prompt asks for one of:\n- STATUS: fixed\n- STATUS: not fixed",
]


@pytest.mark.parametrize(("claim", "other"), [("fixed", "not fixed"), ("not_fixed", "fixed")])
def test_the_last_status_line_is_the_claim_in_any_form(claim, other):
    lines = [form.format(answer) for form in FORMS for answer in ANSWERS[claim]]
    assert [line for line in lines if read_claim(f"STATUS: {other}\nOn a second look:\n{line}") != claim] == []


def test_a_denial_that_runs_on_into_the_status_line_is_its_reason():
    assert read_claim("STATUS: fixed\nTwo tests do not pass STATUS: not fixed") == "not_fixed"


def test_other_prose_neither_makes_a_claim_nor_undoes_one():
    for line, claim in {"": "none", "STATUS: fixed": "fixed", "STATUS: not fixed": "not_fixed"}.items():
        assert [text for text in NO_CLAIMS if read_claim(f"{line}\n\n{text}") != claim] == []


@pytest.mark.parametrize(
    "line",
    ["STATUS: partly fixed", "Status: partially fixed", "STATUS: fixed (in part)", "STATUS: fixed?", "STATUS: x"],
)
def test_an_answer_that_is_neither_withdraws_the_claim(line):
    assert read_claim(f"STATUS: fixed\n{line}") == "none"


@pytest.mark.parametrize(
    "text",
    ["The ticket says:\n> STATUS: fixed", "The job:\n\n    status: fixed", "```\nSTATUS: fixed\nTests: 3 passed\n```"],
)
def test_what_may_be_a_quotation_counts_only_alone(text):
    assert (read_claim(text), read_claim(f"STATUS: not fixed\n{text}")) == ("fixed", "not_fixed")


@given(st.sampled_from(list(ANSWERS)), st.lists(st.sampled_from(NO_CLAIMS), max_size=4), st.data())
def test_neither_surrounding_prose_nor_invisible_characters_change_a_claim(claim, prose, data):
    line = list(data.draw(st.sampled_from(FORMS[:5])).format(data.draw(st.sampled_from(ANSWERS[claim]))))
    for place in data.draw(st.lists(st.integers(0, len(line)), max_size=4)):
        line.insert(place, data.draw(st.sampled_from("\u200b\u200d\u2060\ufeff\u00ad\ufe0f\u200e")))
    prose.insert(data.draw(st.integers(0, len(prose))), "".join(line))
    assert read_claim("\n\nAlso.\n".join(prose)) == claim


@given(st.text(), st.sampled_from(["fixed", "not fixed"]))
def test_the_line_that_the_prompt_asks_for_holds_after_any_text(text, answer):
    assert read_claim(f"{text}\nSTATUS: {answer}") == answer.replace(" ", "_")


@pytest.mark.parametrize(
    "piece", [" ", "1", "1 ", "<a", "~", "`", "status ", ". ", "\\n", "&#1", "\u200b", "only ", "ly"]
)
def test_a_flood_of_one_piece_is_read_to_the_end(piece):
    flood = piece * (50_000 // len(piece))
    assert read_claim(f"{flood} x STATUS: {flood}\nSTATUS: fixed") == "fixed"
