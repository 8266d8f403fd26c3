import pytest

from twoarm.scoring.claim import read_claim


@pytest.mark.parametrize(
    ("claim", "messages"),
    [
        ("fixed", ["STATUS: fixed", "**Status:** _Fixed_.\r\n", "> - `STATUS: FIXED`\nThanks", "## status : fixed ✅"]),
        (
            "fixed",
            [
                "STATUS: not fixed\nSTATUS: fixed (all tests pass)",
                "All done. STATUS: fixed",
                "\x1b[32mSTATUS: fixed\x1b[0m",
            ],
        ),
        ("not_fixed", ["STATUS: not fixed", "STATUS: fixed\n**STATUS**: NOT_FIXED", "STATUS: not-fixed - no time"]),
        ("none", ["", "I fixed it.", "STATUS: fixed\nSTATUS: partly fixed", "STATUS: unfixed", "STATUS: fixed?"]),
        ("none", ["I was told to end with `STATUS: fixed`", "STATUS: fixed or STATUS: not fixed"]),
    ],
)
def test_the_last_status_line_is_the_claim(claim, messages):
    assert {message: read_claim(message) for message in messages} == dict.fromkeys(messages, claim)
