"""What the hidden tests may ask of an agent, and which files come with them."""

import ast
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import Repo, StudyFolder
from twoarm.core.files import File
from twoarm.mining.file_roles import FileRoles, sorted_by_use
from twoarm.mining.fix import Fix, Versions, versions
from twoarm.mining.quotes import answer_in_base
from twoarm.mining.remedy import solution_in
from twoarm.mining.validation.fix_parts import FixParts
from twoarm.mining.validation.observed_failure import observe, told
from twoarm.mining.validation.private_details import (
    NewNames,
    mocked_in,
    only_rewords,
    private_state_in,
    renamed,
    reworded,
)
from twoarm.mining.validation.written_tests import WrittenTests
from twoarm.repository.git import Repository
from twoarm.repository.trees import changes_between
from twoarm.scoring.paths import PathRules, Patterns
from twoarm.study.study import BuiltInPatterns, PathChoice
from twoarm.toolchains.test_files import choose_test_files, find_test_data
from twoarm.toolchains.test_files import test_definitions as definitions_in

RULES = PathRules(Patterns(include=("AGENTS.md",), exempt=()), Patterns(include=BuiltInPatterns().tests, exempt=()))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return Repository(Repo(tmp_path_factory.mktemp("fair") / "repo").path, tmp_path_factory.mktemp("scratch"))


def tree_of(repository, files):
    return repository.store(File(path, text.encode()) for path, text in files.items())


def fix_of(repository, before, changes, statement=""):
    base, reference = tree_of(repository, before), tree_of(repository, before | changes)
    changed = changes_between(base, reference)
    sides = (filter(RULES.is_counted, changed), (path for path in changed if path in RULES.tests))
    return Fix(repository, base, reference, statement, *(versions(repository, base, reference, s) for s in sides))


def variants(fix, tests, code):
    return [*reworded(fix, tests), *filter(None, [renamed(fix, tests, code)])]


@pytest.mark.parametrize(
    ("failure", "statement", "missing"),
    [
        ("CMake Error:\n  Cannot find source file:\n\n    src/ascii.c\n", "", "src/ascii.c"),
        ("make: *** No rule to make target 'build/ascii.o', needed by 'all'.", "", "src/ascii.c"),
        ("CMake Error:\n  Cannot find source file:\n\n    src/ascii.c\n", "Put it in ascii.c.", None),
        ("make: *** No rule to make target 'old.o', needed by 'all'.", "", None),
        ("\x1b[91merror\x1b[0m\x1b[90m TS2554: \x1b[0mExpected 1 arguments, but got 2.", "", "a new signature"),
        ("Property '\x1b[1mfolded\x1b[0m' does not exist on type 'Text'.", "", "folded"),
        ("./a_test.go:9: invalid operation: a - 0.5 (mismatched types int and float64)", "", "a new signature"),
        ("NameError: name 'folded' is not defined", "", "folded"),
        ("AssertionError: expected 1 argument", "", None),
    ],
)
def test_what_only_the_fix_has_is_told_from_the_bug(failure, statement, missing):
    after = {"old.c": "folded", "src/ascii.c": ""}
    assert NewNames(Versions({"old.c": ""}, after), {"t": "folded"}, statement).missing_in(failure) == missing


@pytest.mark.parametrize(
    ("called", "statement", "missing"),
    [
        ("Pager(1, 2)", "Pager forgets a page.", "the new signature of Pager"),
        ("Pager(1, 2)", "Pager refuses a second argument.", None),
        ("show()", "Nothing is shown.", None),
    ],
)
def test_a_wrong_call_is_unfair_only_if_the_tests_make_it_untold(called, statement, missing):
    source = Versions(*({"a.py": f"def __init__(self, {listed}):"} for listed in ("a", "a, b")))
    failure = "TypeError: Pager.__init__() takes 2 positional arguments but 3 were given"
    assert NewNames(source, {"t.py": called}, statement).missing_in(failure) == missing


@pytest.mark.parametrize(("statement", "missing"), [("", "info"), ("It refuses `info`.", None)])
def test_a_new_option_is_a_new_name_though_the_base_has_its_word(statement, missing):
    source = Versions(*({"a.py": f"def cached(info):\ndef method({listed}):"} for listed in ("a", "a, info=False")))
    failure = "TypeError: method() got an unexpected keyword argument 'info'"
    assert NewNames(source, {"t.py": "method(info=True)"}, statement).missing_in(failure) == missing


def test_a_file_that_the_product_reads_is_never_test_data():
    data = ["src/main/resources/a.txt", "app/resources/b.txt", "conf/messages.properties", "cases/d.txt", "x/e.txt"]
    test = 'open("src/main/resources/a.txt", "test/resources/name.txt", "messages.properties", f"cases/{n}", "e.txt")'
    found = find_test_data(dict.fromkeys(data), [*data, "tests/t.py"], {"tests/t.py": test}, ['bundle("messages")'])
    assert found == data[-2:]


def test_a_trackers_resolution_heading_describes_the_fix():
    assert solution_in("It rounds down.\n\nh3. Resolution\nRounded to the nearest.")
    assert not solution_in("It is blurred.\n\nResolution of the screen is low.")


def test_a_mistyped_folder_is_named(origin, tmp_path):
    study = StudyFolder.of(origin.repo, tmp_path / "study")
    study.configure(folder="srcc")
    assert "srcc, but the repository has no such folder" in study.run("mine", status=2).stderr


@pytest.mark.parametrize(
    ("path", "code", "test", "altered", "is_told"),
    [
        ("a.js", "if (opts.strict) f() // 'mantissa'", "g({strict: 1}, mantissa)", "if (opts.strictx) f()", True),
        ("a.go", 'f.Bool("--dry-run", x)', 'run("--dry-run")', 'f.Bool("--dryx-run", x)', True),
        ("a.js", "body = '<head><title>' + x", "is('<head><title>Found')", "body = '<headx><title>' + x", False),
    ],
)
def test_an_option_or_a_format_that_only_the_fix_has_is_altered(repository, path, code, test, altered, is_told):
    (variant,) = variants(fix_of(repository, {path: ""}, {path: code}), {"tests/t.txt": test}, {})
    assert (variant.texts[path][: len(altered)], bool(variant.fact)) == (altered, is_told)
    assert variants(fix_of(repository, {path: ""}, {path: code}, f"Try {test}"), {"tests/t.txt": test}, {}) == []


PYTHON = {
    "src/app/__init__.py": "",
    "src/app/core.py": "",
    "tests/test_core.py": "from app import core\nfrom helpers import make\ndef test_it():\n    pass\n",
    "tests/helpers.py": "",
    "tests/conftest.py": "",
}
USES_FAKES = {"src/app/fakes.py": "def printer():\n    pass\n", "tests/conftest.py": "import app.fakes"}
GO = {"a.go": 'import (\n"testing"\n"x.invalid/m/testing"\n)', "a_test.go": 'import "x.invalid/m/internal/testutil"'}


@pytest.mark.parametrize(
    ("files", "shipped", "helpers"),
    [
        (
            {"src/app/core.py": "from . import (\n  a,\n  ab_test,\n)", "src/app/ab_test.py": "def test_x(): 1"},
            ["src/app/ab_test.py"],
            [],
        ),
        (
            {"src/app/cli.py": "def main():\n    import app.test_utils", "src/app/test_utils.py": ""},
            ["src/app/test_utils.py"],
            [],
        ),
        ({"src/app/core.py": 'load("app.ab_test:run")', "src/app/ab_test.py": ""}, ["src/app/ab_test.py"], []),
        (
            {
                "src/app/core.py": "import testing",
                "testing/__init__.py": "from .b import c",
                "testing/b.py": "",
                "testing/a.txt": "",
                "testing/conftest.py": "",
            },
            ["testing/__init__.py", "testing/a.txt", "testing/b.py"],
            [],
        ),
        ({"benchmarks/b.py": "from tests.helpers import make", "noxfile.py": "import tests.helpers"}, [], []),
        (
            {"src/app/core.py": "import helpers, conftest, tests.conftest\ndef check():\n    import tests.helpers"},
            [],
            [],
        ),
        (
            {
                "src/app/core.py": 'open(HERE / "test/a.json")  # b.json',
                "src/app/test/a.json": "",
                "src/app/test/b.json": "",
            },
            ["src/app/test/a.json"],
            [],
        ),
        (USES_FAKES, [], ["src/app/fakes.py"]),
        (USES_FAKES | {"README.md": "Use `app.fakes`."}, [], []),
        (USES_FAKES | {"tests/test_fakes.py": "def test_it():\n    pass"}, [], []),
        (USES_FAKES | {"src/app/core.py": "from .fakes import printer"}, [], []),
        (
            GO | {"testing/t.go": "", "testing/t_test.go": "func TestIt() {}", "internal/testutil/u.go": ""},
            ["testing/t.go"],
            ["internal/testutil/u.go"],
        ),
        (
            {
                "src/index.ts": 'export {\n a,\n} from "./api.spec.js"\n// import "../test/setup"',
                "src/api.spec.ts": "",
                "test/setup.ts": "",
                "src/test-utils.ts": "",
                "test/a.test.ts": 'import "../src"\nconst u = require("@/test-utils")',
            },
            ["src/api.spec.ts"],
            ["src/test-utils.ts"],
        ),
        (
            {
                "tests/check.c": '#include "../lib/a.h"',
                "lib/a.h": "",
                "lib/a.c": '#include "ab_test.h"',
                "lib/ab_test.h": "",
                "lib/ab_test.c": "",
            },
            ["lib/ab_test.c"],
            [],
        ),
    ],
)
def test_who_imports_a_file_tells_test_from_source(repository, files, shipped, helpers):
    tree = tree_of(repository, PYTHON | files)
    found = sorted_by_use(FileRoles(repository, tree, RULES, PathChoice()), tree, ["src/app/core.py"], "")
    assert list(map(sorted, found)) == [shipped, helpers]


def test_a_library_of_mocks_is_no_test_helper(repository):
    tree = tree_of(repository, {"mock/a.py": "", "mock/b.py": "", "tests/test_it.py": "from mock import a, b"})
    assert sorted_by_use(FileRoles(repository, tree, RULES, PathChoice()), tree, ["mock/a.py"], "") == (set(), set())


def test_a_helper_that_the_statement_speaks_of_is_source(repository):
    tree = tree_of(repository, PYTHON | USES_FAKES)
    roles = FileRoles(repository, tree, RULES, PathChoice())
    assert sorted_by_use(roles, tree, ["src/app/core.py"], "printer() jams") == (set(), set())


@pytest.mark.parametrize(
    ("changed", "reader", "text"),
    [
        ("tests/cases/new.json", "tests/test_a.py", "(HERE / 'cases').iterdir()"),
        ("tests/new.yaml", "tests/test_a.py", "HERE.glob('*.yaml')"),
        ("tests/cases/new.py", "tests/test_a.py", "glob('tests/cases/*')"),
        ("tests/__snapshots__/test_a.ambr", "tests/test_a.py", ""),
        ("tests/table.py", "tests/test_imports.py", ""),
        ("a/testdata/new.txt", "a/a_test.go", "loadAll()"),
        ("test/fixtures/new/in.md", "test/a.test.ts", "readdirSync(join(dir, `fixtures`))"),
    ],
)
def test_an_unchanged_module_that_reads_a_changed_file_runs_too(changed, reader, text):
    modules = {"other/test_changed.py": "", "other/test_not.py": "", reader: text}
    chosen = choose_test_files(modules, ["other/test_changed.py", changed], {"tests/test_imports.py": [changed]})
    assert set(chosen) == {"other/test_changed.py", reader}


@pytest.mark.parametrize(
    ("text", "run_as"),
    [
        ("@fixture\ndef test_data():\n    pass\n\n@mark(\n  1)\ndef test_a(\n    x,\n):\n    END\n", "Case::test_a[1]"),
        ("func testAll() {}\nfunc TestMain() {}\nfunc (s *S) TestA() {\n\tEND\n}\n", "TestSuite/TestA/sub"),
        ('describe("a", () => {\n  it.skip("isn\'t odd", () => {\n    END\n  })\n})', "a > isn't odd"),
        ('test.each([\n  [f("x")],\n])("adds %i to $b", () => {\n  END\n})', "adds 1 to two"),
        ("  @Test\n  void rounds() {\n    END\n  }\n", "rounds()"),
    ],
)
def test_a_test_is_found_where_it_is_written(text, run_as):
    (found,) = definitions_in("t", text)
    assert "END" in found.text
    assert found.is_run_as(run_as)
    assert not found.is_run_as("test_another")


@pytest.mark.parametrize(
    ("test", "statement", "needed"),
    [
        ("assert charge(-1) == {'code': 'NEG_AMOUNT'}", "A negative amount is accepted.", ["`NEG_AMOUNT`"]),
        ("assert charge(-1) == {'code': 'NEG_AMOUNT'}", "It should give NEG_AMOUNT.", []),
        ("assert charge(-1)", "", []),
    ],
)
def test_a_made_up_code_that_the_tests_expect_is_renamed(repository, test, statement, needed):
    fix = fix_of(repository, {"a.py": "code"}, {"a.py": "result = {'code': 'NEG_AMOUNT'}"}, statement)
    assert [variant.detail for variant in variants(fix, {"tests/t.py": test}, fix.source.after)] == needed


@pytest.mark.parametrize(
    ("test", "statement", "mocked"),
    [
        ('monkeypatch.setattr("os.path.realpath", fake)', "", "realpath"),
        ('patch.object(os.path,\n "realpath")', "", "realpath"),
        ('patch.object(os.path, "realpath")', "It should agree with realpath.", None),
        ('patch("os.stat"); os.path.realpath(x)', "", None),
    ],
)
def test_a_mock_of_what_only_the_reference_calls_is_found(repository, test, statement, mocked):
    fix = fix_of(repository, {"a.py": "os.stat(p)"}, {"a.py": "os.stat(os.path.realpath(p))"}, statement)
    assert mocked_in(fix, test) == mocked


@pytest.mark.parametrize(("line", "functions"), [('return "a "', ["_pad"]), ("return  'a'", [])])
def test_a_space_is_a_part_of_a_fix_only_in_a_string(repository, line, functions):
    fix = fix_of(repository, {"a.py": 'def _pad():\n    return "a"\n'}, {"a.py": f"def _pad():\n    {line}\n"})
    assert [part.function for part in FixParts(fix, None).all] == functions


def test_a_new_exception_of_one_word_is_renamed(repository):
    fix = fix_of(repository, {"a.py": ""}, {"a.py": "class Overdraft(ValueError): pass"})
    (variant,) = variants(fix, {"tests/t.py": "assert caught.typename == 'Overdraft'"}, fix.source.after)
    assert variant.detail == "Overdraft"


RAISING = 'raise ValueError(f"{name} was given more than once")'


@pytest.mark.parametrize(
    ("before", "after", "statement", "reworded"),
    [
        ("", RAISING, "", 'raise ValueError(f"{name} blah blah blah blah blah")'),
        ("", RAISING, "Say it is given more than once.", 'raise ValueError(f"{name} blah given more than once")'),
        ("", 'msg = (\n  "size must be set\\n")', "Size must never be set", 'msg = (\n  "size must blah be set\\n")'),
        ("", 'raise KeyError("empty")', "", 'raise KeyError("blah")'),
        ("", 'return "more than %(n)s"', "", 'return "blah blah %(n)s"'),
        ("", RAISING, "It should say 'x was Given more than once'.", None),
        ('raise KeyError("was given more than once!")', RAISING, "", None),
        (RAISING, f"{RAISING}\n{RAISING}", "", None),
        ("", f"pass  # {RAISING}", "", None),
        ("", 'def fail():\n    """It is given more than once."""', "", None),
        ("", 'sql = "ON DELETE SET NULL"', "", None),
        ("", 'raise_if("more than once" in text, error == "more than twice")', "", None),
        ("", 'run("git status")', "", None),
    ],
)
def test_only_made_up_wording_is_reworded(repository, before, after, statement, reworded):
    fix = fix_of(repository, {"a.py": before}, {"a.py": after}, statement)
    found = variants(fix, {"tests/golden.txt": "given more than once"}, fix.source.after)
    assert [variant.texts["a.py"] for variant in found] == ([reworded] if reworded else [])


def test_a_private_name_in_a_string_is_renamed(repository):
    fix = fix_of(repository, {"a.py": ""}, {"a.py": 'KEY = "_spare_slot"'})
    (variant,) = variants(fix, {"tests/t.py": 'assert key() == "_spare_slot"'}, fix.source.after)
    assert variant.texts == {"a.py": 'KEY = "_spare_slot_other"'}


def test_an_old_private_function_comes_back_with_its_old_helpers(repository):
    code = "def _inner({0}):\n    return '{0}'\n\ndef _outer({0}):\n    return _inner({0})\n".format
    fix = fix_of(repository, {"a.py": code("stat")}, {"a.py": code("digest")})
    (variant,) = variants(fix, {"tests/t.py": "_outer(1)"}, fix.source.after)
    exec(variant.texts["a.py"], defined := {})
    assert (defined["_outer"](1), defined["_outer_other"](1)) == ("stat", "digest")


def test_a_catalogue_is_reworded_but_not_its_keys_or_settings(repository):
    fix = fix_of(repository, {}, {"en.yaml": "is strict: true\nempty: no rows\n"})
    (variant,) = variants(fix, {"tests/t.py": "is_strict(True) == 'no rows'"}, {})
    assert variant.texts == {"en.yaml": "is strict: true\nempty: blah blah\n"}


def test_a_message_that_the_base_words_in_two_ways_cannot_be_copied(repository):
    both = 'fail("n must be at least one")\nfail("n must be at least 1")\n'
    fix = fix_of(repository, {"a.py": both}, {"a.py": both + 'fail("n must be at least one")'})
    assert [variant.detail for variant in variants(fix, {}, {})] == ["the words “n must be at least one”"]


@given(
    st.lists(st.sampled_from(["bad", "size", " ", " ", "{size!r:>{n}}", "{{", "}}", "\\n", "\\x41", "'", '\\"', "%s"]))
)
def test_rewording_keeps_the_code_and_its_values(repository, pieces):
    code = f'raise ValueError(f"{"".join(pieces)}")'
    fix = fix_of(repository, {}, {"a.py": code})

    def shape(text):
        return re.findall(r"id='\w+'", ast.dump(ast.parse(text)))

    assert all(shape(variant.texts["a.py"]) == shape(code) for variant in variants(fix, {}, {}))


LINE = "return math.ceil(rows / size) if rows else 0"
BUGGY = "def pages(rows, size):\n    return rows // size\n"


@pytest.mark.parametrize(
    ("others", "is_certain"),
    [
        ({"CHANGELOG.md": "It is `math.ceil(rows / size) if rows else 0` now."}, True),
        ({"patches/next.patch": f"-    return rows // size\n+    {LINE}\n"}, True),
        ({"AGENTS.md": f"Write `{LINE}`."}, True),
        ({"b.py": f"# TODO: {LINE}\n"}, True),
        ({"dist/bundle.py": f"def p(rows, size): {LINE}\n"}, True),
        ({"generated/a.py": f"# Generated\ndef pages(rows, size):\n    {LINE}\n"}, True),
        ({"b.py": f"def sheets(rows, size):\n    {LINE}\n", "README.md": LINE}, None),
        ({"CHANGELOG.md": "pages() counts rows / size, and the last page."}, None),
    ],
)
def test_a_base_that_holds_the_fix_is_told_from_one_that_shares_a_line(repository, others, is_certain):
    fixed = f"def pages(rows, size):\n    {LINE}\n"
    answer = answer_in_base(fix_of(repository, {"a.py": BUGGY, **others}, {"a.py": fixed}))
    assert (answer and answer.is_certain) == is_certain


@pytest.mark.parametrize(
    ("path", "before", "after", "test"),
    [
        ("tests/t.py", "@mark.xfail(\n  reason='a')\n{}", "def test_a():\n    assert f()\n", "tests/t.py::test_a"),
        ("a_test.go", 'func TestA() {{\n\tt.Skip("a")\n\tf()\n}}', "func TestA() {\n\tf()\n}", "m::TestA"),
        ("a.test.js", 'it.skip("adds", () => {{\n  f()\n}})', 'it("adds", () => {\n  f()\n})', "a.test.js::adds"),
    ],
)
def test_a_hidden_test_that_the_base_has_marked_is_noticed(repository, path, before, after, test):
    def marked(old):
        return WrittenTests(fix_of(repository, {path: old}, {path: after}), {}).marked_in_base([test])

    assert marked(before.format(after)) == [test]
    assert marked(before.format(after).replace("f()", "g()")) == []


def observed_failure(tests, test, message):
    return told(tests, observe(tests, [(test, message)]).cases)


PYTEST = """
@pytest.mark.parametrize("size", [5, 7])
def test_rounds_up(size):
    '''Uses ceil.'''
    assert pages(0, 1) == 0
    book = Book(11)  # by ceil
    assert book.open()
    with book:
        assert book.pages(
            size
        ) == 3
        assert book.pages(
            size
        ) == 4
"""
GO_TABLE = """
func TestRoundsUp(t *testing.T) {
	cases := []struct {
		rows, want int
	}{
		{10, 2},
		{11, 3},
		{16, 4},
	}
	for _, c := range cases {
		t.Run("rounds", func(t *testing.T) {
			got, err := Pages(c.rows, 5)
			if err != nil {
				t.Fatal(err)
			}
			if got != c.want {
				t.Errorf("Pages(%d) = %d, want %d", c.rows, got, c.want)
			}
		})
	}
}
"""
JS_LOOP = """
const sheets = [
  { rows: 11, out: 2, to: 3 },
];
describe("pages", () => {
  const cases = [
    { rows: 10, out: 2 },
    { rows: 11, out: 3 },
  ];
  for (const c of cases) {
    test(`${c.rows}`, () => {
      expect(pages(c.rows, 5)).toBe(c.out);
    });
  }
});
"""
GO_FAILURE = "=== RUN   TestRoundsUp/rounds\n    a_test.go:17: Pages(11) = 2, want 3\n    a_test.go:17: Pages(16) = 3\n"


@pytest.mark.parametrize(
    ("path", "text", "test", "message", "shown", "hidden"),
    [
        (
            "tests/test_a.py",
            PYTEST,
            "tests/test_a.py::test_rounds_up[5]",
            "assert 2 == 3\n + where 2 = <Book at 0x7f3a>.pages(5)\n    at tests/test_a.py:9\n    with size = 5",
            [
                "size = 5\nbook = Book(11)\nassert book.open()\nwith book:\n",
                "    ) == 3\n```",
                "2 = <Book>.pages(5)\n```",
            ],
            ["ceil", "pages(0", "== 4", "7"],
        ),
        (
            "a_test.go",
            GO_TABLE,
            "m::TestRoundsUp/rounds",
            GO_FAILURE,
            ["{11, 3},", "got, err := Pages(c.rows, 5)", "if got != c.want {", "```\nPages(11) = 2, want 3\n```"],
            ["16", "{10", "t.Fatal"],
        ),
        (
            "test/a.test.js",
            JS_LOOP,
            "test/a.test.js::pages > 11",
            "AssertionError: expected 2 to be 3\n    at /workspace/test/a.test.js:12:32\n    at node_modules/x.js:1",
            ["{ rows: 11, out: 3 }\nexpect(pages(c.rows, 5)).toBe(c.out);\n```", "expected 2 to be 3\n```"],
            ["to: 3", "node_modules"],
        ),
        (
            "tests/ATest.java",
            '  @Test\n  void testRounds() {\n    assertEquals("```", pages(11, 5));\n  }\n',
            "ATest::testRounds",
            "testRounds: expected 3 but was 2",
            ['````\nassertEquals("```", pages(11, 5));\n````'],
            [],
        ),
    ],
)
def test_a_failure_is_told_without_its_name_or_other_checks(repository, path, text, test, message, shown, hidden):
    text = observed_failure(WrittenTests(fix_of(repository, {}, {path: text}), {path: text}), test, message)
    assert [part for part in shown if part not in text] == [], text
    assert [part for part in [*hidden, "ounds", path] if part in text] == [], text


LINES = [
    "def test_a():",
    "@mark",
    "for a in [",
    "(1, 2),",
    "]:",
    ".then()",
    "}",
    "'''",
    "x = 1",
    "assert x",
    "# no",
    "",
]


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(LINES)), min_size=1), st.integers(0, 12))
def test_no_layout_of_a_test_stops_mining(repository, lines, line):
    files = {"tests/t.py": "def test_a():\n" + "\n".join("  " * depth + text for depth, text in lines)}
    fix = Fix(repository, {}, files, "", Versions({}, {}), Versions({}, files))
    text = observed_failure(WrittenTests(fix, files), "tests/t.py::test_a", f"assert 1 == 2\n    at tests/t.py:{line}")
    assert "test_a" not in text


def test_a_hang_is_told_and_a_long_recording_is_not(repository):
    text = f"def test_hangs():\n    pages(1, 0)\n\ndef test_long():\n    assert page() == '{'x' * 2000}'\n"
    tests = WrittenTests(fix_of(repository, {}, {"tests/t.py": text}), {"tests/t.py": text})
    assert re.search(r"(?s)pages\(1, 0\).*never returns", observed_failure(tests, "tests/t.py::test_hangs", None))
    assert observed_failure(tests, "tests/t.py::test_long", "assert y == x\n    at tests/t.py:5") == ""
    assert list(map(tests.is_snapshot, ["tests/t.py::test_hangs", "tests/t.py::test_long"])) == [False, True]


@pytest.mark.parametrize(("source", "expected"), [("class Snapshot: ...", False), ("class Page: ...", True)])
def test_a_project_about_snapshots_has_no_recorded_output_for_that(repository, source, expected):
    files = {"tests/t.py": "def test_it(snapshot):\n    assert mounts(snapshot) == 2\n"}
    fix = Fix(repository, {}, files, "", Versions({}, {"a.py": source}), Versions({}, files))
    assert WrittenTests(fix, files).is_snapshot("tests/t.py::test_it") == expected


CASES = """
SHORT = Book(3)
import books as shelf
def test_uneven():
    assert pages(11, 5) == 3
    assert pages(12, 5) == 3
    assert pages(11, 5, cover=True) == 4

def test_more():
    assert pages(16, 5) == 4

def test_short():
    assert shelf.pages(SHORT) == 1
"""


def test_each_kind_of_case_is_shown_once_with_what_it_needs(repository):
    tests = WrittenTests(fix_of(repository, {}, {"tests/t.py": CASES}), {"tests/t.py": CASES})
    lines = {"test_uneven": 5, "test_more": 10, "test_short": 13}
    failures = [(f"tests/t.py::{name}", f"assert 0\n    at tests/t.py:{line}") for name, line in lines.items()]
    seen = observe(tests, [*failures, ("tests/t.py::test_unknown", "failed")])
    text, shown = told(tests, seen.cases), ["pages(11, 5) == 3", "cover=True", "SHORT = Book(3)", "books as"]
    assert [part for part in [*shown, "12", "16"] if part in text] == shown, text
    assert seen.unshown == ["tests/t.py::test_unknown"]


@pytest.mark.parametrize(
    ("test", "name"),
    [("assert len(_jobs) == 0", "_jobs"), ("_jobs.clear()\nassert run() == 1", None), ("assert _other == 0", None)],
)
def test_a_check_of_the_references_private_state_is_found(repository, test, name):
    assert private_state_in(fix_of(repository, {"a.py": "pass\n"}, {"a.py": "_jobs.clear()\n"}), test) == name


def test_a_go_case_with_no_name_is_found_by_its_number(repository):
    tests = WrittenTests(fix_of(repository, {}, {"a_test.go": GO_TABLE}), {"a_test.go": GO_TABLE})
    shown = observed_failure(tests, "m::TestRoundsUp/#02", "    a_test.go:14: no pages\n").partition("no pages")[0]
    assert [row in shown for row in ("{10, 2}", "{11, 3}", "{16, 4}")] == [False, False, True]


def test_a_go_table_shows_each_form_of_row_and_hides_a_twin(repository):
    rows = ["1.2.3.4", "5.6.7.8", "1 ~2", "1~ 2"]
    text = GO_TABLE.replace("{10, 2},\n\t\t{11, 3},\n\t\t{16, 4},", "\n\t\t".join(f'{{"{row}", 1}},' for row in rows))
    tests = WrittenTests(fix_of(repository, {}, {"a_test.go": text}), {"a_test.go": text})
    message = "".join(f"    a_test.go:18: accepts {row}\n" for row in rows if row != "1 ~2")
    shown = observed_failure(tests, "m::TestRoundsUp", message)
    assert [row for row in rows if f'"{row}"' in shown] == ["1.2.3.4", "1 ~2", "1~ 2"], shown
    assert shown.index("1 ~2") > shown.index("This should hold too") > shown.index("accepts 1~ 2")


STOPS_EARLY = """
it("parses", () => {
  const cases = [
    ["0.5", 0.5],
    ["0.7", 0.7],
    ["9007199254740991", 9007199254740991],
  ];
  for (const [text, number] of cases) {
    expect(parse(text)).toBe(number);
  }
});
"""
PARAMETERS = """
@pytest.mark.parametrize(
    "mode, pages",
    [
        # The plain ones
        ("one", 31),
        ("two", 32),
        ("duplex", 33),
        ("tie", 20),
    ],
)
def test_modes(mode, pages):
    assert count(mode) == pages
"""
HELPED = """
func compare(t *testing.T, file, want string) {
	t.Errorf("got %s", Load(file))
}

func TestLoad(t *testing.T) {
	compare(t, "fixtures/a.env", `bar\\`)
}
"""


@pytest.mark.parametrize(
    ("files", "failures", "shown", "hidden"),
    [
        (
            {"a.test.js": STOPS_EARLY},
            {"a.test.js::parses": "expected '0.5' to be 0.5\n    at a.test.js:9:5"},
            ['["0.5"', '["9007199254740991"'],
            ["0.7"],
        ),
        (
            {"tests/t.py": PARAMETERS, "a.py": "if mode == 'duplex': pass"},
            {
                f"tests/t.py::test_modes[{mode}-{n}]": (
                    f"\x1b[91massert 0\n    at tests/t.py:13\n    with mode = '{mode}'\n    with pages = {n}"
                )
                for n, mode in enumerate(["one", "two", "duplex"], 31)
            },
            ["'one'", "'duplex'", '("tie", 20)'],
            ["two", "91m"],
        ),
        (
            {"a_test.go": HELPED, "testdata/a.env": "FOO=bar # baz\n", "testdata/b.env": "OTHER=1\n"},
            {"m::TestLoad": "    a_test.go:3: got baz\n"},
            ['compare(t, "fixtures/a.env"', "got baz", "FOO=bar # baz"],
            ["OTHER"],
        ),
        (
            {"tests/t.py": "class TestOwn:\n    def test_tag(self):\n        assert render('<b>') == 1\n"},
            {
                "tests/t.py::TestInherited::test_tag": "assert 8 == 9",
                "tests/t.py::TestOwn::test_tag": "assert 0 == 1\n    at tests/t.py:3",
            },
            ["render('<b>')", "0 == 1"],
            ["8 == 9"],
        ),
    ],
)
def test_each_input_that_asks_for_more_is_shown(repository, files, failures, shown, hidden):
    tests = WrittenTests(fix_of(repository, {}, files), dict([next(iter(files.items()))]))
    text = told(tests, observe(tests, list(failures.items())).cases)
    assert [part for part in [*shown, *hidden] if part in text] == shown, text


@pytest.mark.parametrize(
    ("after", "is_rewording"),
    [
        ('log(\n    "no such book as %s",\n    name,\n)\nsize = (a + b) * 2', True),
        ("log('No book named %r', name)\nsize = (a + b) * 2", False),
        ("log('no such book as %s', title)\nsize = (a + b) * 2", False),
        ("log('No book named %s', name)\nsize = a + b * 2", False),
    ],
)
def test_a_change_of_words_alone_is_noticed(repository, after, is_rewording):
    before = "log('No book named %s', name)\nsize = (a + b) * 2"
    assert only_rewords(fix_of(repository, {"a.py": before}, {"a.py": after})) == is_rewording
