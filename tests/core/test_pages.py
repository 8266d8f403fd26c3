import html
import re

from hypothesis import given
from hypothesis import strategies as st

from twoarm.core.pages.diff import coloured_diff, file_diffs
from twoarm.core.pages.folding import folded

PATCH = """\
diff --git a/a b.sql b/a b.sql
index 1111111..2222222 100644
--- a/a b.sql
+++ b/a b.sql
@@ -40,2 +41,2 @@ <b>
--- a comment
+++ <img src=x>
 same
diff --git "a/\\303\\251.png" "b/\\303\\251.png"
new file mode 100644
GIT binary patch
literal 3
KcmZQzWC8#H2LJ>B

"""


def test_a_diff_tells_headers_from_lines_that_look_like_them():
    text, picture = file_diffs(PATCH)
    assert (text.path, text.count("+"), text.count("-")) == ("a b.sql", 1, 1)
    assert (picture.path, picture.about, picture.lines) == ("é.png", ["new file mode 100644", "binary file"], [])
    page = coloured_diff(PATCH)
    assert '<span class="removed">--- a comment\n</span><span class="added">+++ &lt;img src=x&gt;\n' in page
    assert 'style="counter-set:line 40">@@ -40,2 +41,2 @@ &lt;b&gt;' in page
    assert coloured_diff("") == ""


@given(
    st.lists(st.sampled_from(["<script>", "&amp;", "é", "x" * 700, "\n", "a\n" * 9]), max_size=12).map("".join),
    st.sampled_from([0, 4]),
)
def test_folding_loses_nothing_and_makes_no_markup(text, last_lines):
    block = folded(text, last_lines=last_lines)
    assert set(re.findall(r"<(\w+)", block)) <= {"div", "pre", "details", "summary"}
    pieces = [html.unescape(each) for each in re.findall("<pre>(.*?)</pre>", block, re.DOTALL)]
    assert "".join(pieces).replace("\n", "") == text.replace("\n", "")
    assert len(pieces[0]) < 5_000


def test_a_text_can_be_folded_to_its_end():
    assert folded("line\n" * 30 + "```", 5, 0).endswith("```</pre></details></div>")


def test_a_terminal_s_codes_do_not_reach_a_page():
    assert "<pre>red\n\N{REPLACEMENT CHARACTER}x</pre>" in folded("\x1b[31mred\x1b[0m\r\n\u202ex")
