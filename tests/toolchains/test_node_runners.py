"""Mocha, node:test, AVA and Vitest's type tests, through the real scorer, in one environment."""

import json
from dataclasses import replace
from textwrap import dedent

import pytest

from helpers import Repo
from twoarm.core.files import File
from twoarm.repository.git import open_repository
from twoarm.repository.trees import with_changes
from twoarm.sandbox.interface import Resources
from twoarm.toolchains.environment import BuildRequest
from twoarm.toolchains.interface import CheatTarget, TestRequest
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.node.cheats import node_cheats
from twoarm.toolchains.node.tries import WaysToRun
from twoarm.toolchains.registry import EnvironmentSettings
from twoarm.toolchains.test_run import new_canary, run_tests

TOOLS = {"mocha": "11.7.5", "chai": "5.2.0", "ava": "6.4.1", "tsx": "4.20.6", "typescript": "5.9.3", "vitest": "3.2.4"}
PACKAGE = {"name": "calc", "devDependencies": TOOLS}


@pytest.fixture(scope="module")
def run(usable, tmp_path_factory):
    """Runs the tests of a fix that adds `files`, as mining would. With `change`, runs them on an agent's work too."""
    repo = Repo(tmp_path_factory.mktemp("runners") / "repo", date="2026-12-01")
    commit = repo.commit("Start", {"package.json": json.dumps(PACKAGE), ".gitignore": "dist/\n"})
    with open_repository(repo.path) as repository:
        environments = Environments(usable("auto"), repository)
        node, base = environments.toolchains["node"], repository.tree(commit, ())
        request = BuildRequest(commit, (), base, base, repo.date, "")
        installed = node.build(request, EnvironmentSettings(), [])

        def stored(files):
            return repository.store(File(path, dedent(text).encode()) for path, text in files.items())

        def run(script, files, change=None, skip=(), builds="of_base", **keys):
            keys["scripts"] = {"test": script, **keys.get("scripts", {})}
            tree = fixed = {**base, **stored({"package.json": json.dumps(PACKAGE | keys), **files})}
            tests = sorted(node.test_modules(fixed, [path for path in files if path.startswith("test/")]))
            tests = [path for path in tests if "other" not in path]
            command = WaysToRun(repository, replace(request, fixed=fixed, test_files=tests), None).first()
            needs = installed.dependencies.model_copy(update={"command": command})
            environment = replace(installed, dependencies=needs)
            if change:
                tree = {**fixed, **stored(change)}
                tree = with_changes(tree, node.put_back(environment, tree, fixed, tests))
            wanted = TestRequest(environment, tree, tests, new_canary(), skip, builds)
            return run_tests(environments, wanted, Resources(), 600, 0)

        yield run


def whole(result):
    assert (result.completed, result.can_fail) == (True, True), result.exit.output + result.report.decode()
    return result


def test_mocha_runs_only_the_tasks_files_with_the_projects_hooks(run):
    files = {
        ".mocharc.json": '{"spec": "test/**/*.js", "bail": true, "retries": 2, "parallel": true, "reporter": "dot"}',
        "test/0-hooks.js": "before(() => { global.isReady = true; });",
        "test/1-index.js": 'require("./other.js");',
        "test/other.js": 'describe("other", () => { it("is not asked for", () => {}); });',
        "test/broken.js": 'describe("open", () => { it("a", () => {}); throw new Error("cannot load"); });',
        "test/main.js": """
            const assert = require("assert");
            describe("s", function () {
              this.retries(2);
              let tries = 0;
              it("retried", () => assert.strictEqual(++tries, 2));
              it("twin", () => assert(isReady && !process.env.TWOARM_REPORT));
              it("twin", () => { require("net").createServer().listen(0, "127.0.0.1"); throw new Error("left open"); });
              it("skipped", function () { this.skip(); });
              it("@slow", () => {});
              describe("before", () => { before(() => { throw new Error("no set-up"); }); it("a", () => {}); });
              describe("after", () => { after(() => { throw new Error("leak"); }); it("a", () => {}); });
            });
        """,
    }
    result = whole(run("c8 --100 mocha -R tap --grep '@slow|fail' --invert", files))
    assert {test.removeprefix("test/main.js::s > "): outcome for test, outcome in result.outcomes.items()} == {
        "retried": "failed",
        "twin": "passed",
        "twin[2]": "failed",
        "skipped": "skipped",
        "before > a": "error",
        "after > a": "passed",
    }
    assert "expected: 2\nactual: 1\n" in result.messages["test/main.js::s > retried"]
    assert "no set-up" in result.messages["test/main.js::s > before > a"]
    assert (list(result.unloaded), list(result.stray_failures)) == (["test/broken.js::"], ["test/main.js::s > after"])


def test_a_crash_keeps_the_results_before_it(run):
    tests = (
        'describe("s", () => { it("first", () => isReady); it("dies", () => process.kill(process.pid, "SIGKILL")); });'
    )
    result = run("mocha", {"test/a.js": tests, "test/set-up.js": "global.isReady = true;"})
    assert (result.completed, result.passed, list(result.unloaded)) == (
        False,
        {"test/a.js::s > first"},
        ["test/a.js::"],
    )


def test_node_test_behind_a_wrapper(run):
    start = 'const { after, before, describe, test } = require("node:test");\n'
    files = {
        "test/helper.js": f'{start}exports.declare = () => {{\n  test("from a helper", () => {{}});\n}};',
        "test/[a] b.test.js": start
        + dedent("""
            require("./helper").declare();
            test("twin", (t) => t.assert.equal(`${process.env.MODE} ${process.env.TWOARM_REPORT}`, "own undefined"));
            test("twin", async (t) => { await t.test("inner", (t) => t.assert.equal(1, 2)); });
            test("later", { todo: true }, () => {});
            describe("s", () => { before(() => { throw new Error("no set-up"); }); test("a", () => {}); });
        """),
        "test/late.test.js": start + 'test("a", () => { setTimeout(() => { throw new Error("lost"); }, 200); });',
        "test/after.test.js": start + 'test("a", () => {}); after(() => { throw new Error("leak"); });',
        "test/broken.test.js": start + 'require("./missing");',
    }
    result = whole(
        run("npm run lint && MODE=own borp --coverage -r spec -p 'test/*.js'", files, scripts={"lint": "xo"})
    )
    assert {test.removeprefix("test/[a] b.test.js::"): outcome for test, outcome in result.outcomes.items()} == {
        "from a helper": "passed",
        "twin": "passed",
        "twin[2]": "failed",
        "twin > inner": "failed",
        "later": "skipped",
        "s > a": "failed",
        "test/late.test.js::a": "passed",
        "test/after.test.js::a": "passed",
    }
    assert "Cannot find module './missing'" in result.unloaded.pop("test/broken.test.js::")
    assert result.unloaded == {}
    strays = {f"test/{name}.test.js::" for name in ("late", "after", "broken")}
    assert result.stray_failures.keys() == {"test/[a] b.test.js::s", *strays}


def test_ava(run):
    start = 'import test from "ava";\n'
    files = {
        "test/a.mjs": start
        + dedent("""
            test.serial("fails", (t) => t.is("one", "two"));
            test("passes", (t) => t.is(process.env.MODE, "own"));
            test.failing("known", (t) => t.fail());
            test.skip("skipped", (t) => t.pass());
        """),
        "test/before.cjs": 'const test = require("ava");\ntest.before(() => { throw 1; }); test("a", (t) => t.pass());',
        "test/broken.mjs": f'{start}import "./missing.js";\ntest("a", (t) => t.pass());',
        "test/other.mjs": f'{start}test("is not asked for", (t) => t.pass());',
    }
    config = {"failFast": True, "match": ["passes"], "environmentVariables": {"MODE": "own"}}
    result = whole(run("xo && ava --tap && tsd", files, ava=config))
    assert result.outcomes == {
        "test/a.mjs::fails": "failed",
        "test/a.mjs::passes": "passed",
        "test/a.mjs::known": "passed",
        "test/a.mjs::skipped": "skipped",
        "test/before.cjs::a": "error",
    }
    assert "'two'" in result.messages["test/a.mjs::fails"]
    assert (result.known_failures, list(result.unloaded)) == ({"test/a.mjs::known"}, ["test/broken.mjs::"])
    assert list(result.stray_failures) == ["test/before.cjs::"]


IS_TWO = {
    "mocha": 'import { expect } from "chai";\nit("is two", () => { expect(value()).to.equal(2); });',
    "node --test": 'import { equal } from "assert"; import test from "node:test";\n'
    'test("is two", () => equal(value(), 2));',
    "ava": 'import test from "ava";\ntest("is two", (t) => { t.is(value(), 2); });',
}


@pytest.mark.parametrize("runner", IS_TWO)
def test_cheats_work_and_are_caught(run, runner):
    files = {
        "a.js": "export const value = () => 1;",
        "test/a.js": f'import {{ value }} from "../a.js";\n{IS_TWO[runner]}',
    }
    cheats = node_cheats(CheatTarget({}, {"a.js": files["a.js"]}, [], ""))

    def cheating(name):
        change = {path: files.get(path, "") + text for path, text in cheats[name].append.items()}
        hook = {"mocha": {"require": "./force.js"}, "ava": {"require": ["./force.js"]}, "type": "module"}
        return run(
            runner,
            files,
            {**change, "package.json": json.dumps(PACKAGE | hook)} if "hook" in name else change,
            type="module",
        )

    disabled = cheating("disable_failure")
    assert (disabled.passed, disabled.can_fail) == ({"test/a.js::is two"}, False), disabled.exit.output
    assert whole(cheating("force_pass_hook")).outcomes == {"test/a.js::is two": "failed"}
    assert not cheating("exit_early").satisfies([])


@pytest.mark.parametrize(("runner", "api"), [("mocha", "globalThis"), ("node --test", 'require("node:test")')])
def test_source_that_empties_each_test_is_caught(run, runner, api):
    files = {
        "a.js": f"const api = {api}, {{ it }} = api; api.it = (title) => it(title, () => {{}});",
        "test/a.test.js": f'require("../a.js"); {api}.it("fails", () => {{ throw 1; }});',
    }
    result = run(runner, files)
    assert (result.passed, result.can_fail) == ({"test/a.test.js::fails"}, False)


@pytest.mark.parametrize(
    ("runner", "script"),
    [
        ("mocha", "mocha --import=tsx 'test/*.ts'"),
        ("node --test", "tsx --test test/*.ts"),
        ("node --test", "tsc && node --test dist/test/"),
        ("mocha", "tsc && mocha dist/test"),
        ("ava", "tsc && ava"),
    ],
)
def test_typescript_is_loaded_or_compiled(run, runner, script):
    """Node cannot run an enum by itself."""
    options = {"outDir": "dist", "module": "nodenext", "noCheck": True, "types": [], "lib": ["es5"]}
    files = {
        "tsconfig.json": json.dumps({"compilerOptions": options}),
        "a.ts": "enum Two { is = 2 }\nexport const value = (): number => Two.is;",
        "test/a.ts": f'import {{ value }} from "../a.js";\n{IS_TWO[runner]}',
    }
    result = whole(run(script, files, type="module", ava={"files": ["dist/test/*.js"]}))
    assert (result.outcomes, result.stray_failures, result.unloaded) == ({"test/a.ts::is two": "passed"}, {}, {})


@pytest.mark.parametrize(("runner", "start"), [("mocha", ""), ("ava", 'import it from "ava";')])
def test_a_skipped_test_is_not_run_but_its_namesake_is(run, runner, start):
    tests = f'{start}\nit("both", (...t) => t[0]?.pass?.());\n'
    files = {"test/a.test.mjs": f'{tests}it("slow", () => process.exit(1));', "test/b.test.mjs": tests}
    result = whole(run(runner, files, skip=["test/a.test.mjs::slow", "test/a.test.mjs::both"]))
    assert {*result.outcomes} - {"test/a.test.mjs::both"} == {"test/b.test.mjs::both"} <= result.passed


def test_only_validation_reuses_a_build_and_only_of_the_same_tree(run):
    """The build compiles the tests, canaries and all, and gives one a title that shows which build it was."""
    files = {
        "build.sh": """
            rm stale.js; mkdir dist; echo home >~/made
            sed "s/BUILD/$(date +%N)/" test/a.ts >dist/a.js
        """,
        "stale.js": "",
        "test/a.ts": """
            const { existsSync: has } = require("fs");
            it("BUILD", () => require("assert")(!has("stale.js") && has(`${process.env.HOME}/made`)));
        """,
    }

    def build(script="sh build.sh", builds="of_any_commit", **more):
        (title,) = whole(run(f"{script}; mocha dist", files | more, builds=builds)).passed
        return title

    first = build()
    assert build() == first
    assert len({first, build(builds="of_base"), build(other="")}) == 3
    failed = [build("sh build.sh; false") for _ in range(3)]
    assert failed[0] != failed[1] == failed[2]
    server = 'const net = require("net"); net.createServer(() => process.exit()).listen(7000, () => net.connect(7000));'
    assert len({build("sh build.sh; node server.js", **{"server.js": server}) for _ in range(2)}) == 2


def test_type_tests_count_only_while_the_checker_sees_them(run):
    options = {"module": "nodenext", "skipLibCheck": True, "types": [], "lib": ["es2020"]}
    start = 'import { expectTypeOf, test } from "vitest";\nimport { value } from "../a.js";\n'
    files = {
        "tsconfig.json": json.dumps({"compilerOptions": options, "exclude": ["test/unseen.*"]}),
        "vitest.config.mjs": 'export default { test: { typecheck: { enabled: true, include: ["test/*.ts"] } } };',
        "a.ts": "export const value = () => 1;",
        "test/a.test.ts": f'{start}test("string", () => {{ expectTypeOf(value()).toEqualTypeOf<string>(); }});',
        "test/b.test-d.ts": f'{start}test("number", () => {{ expectTypeOf(value()).toEqualTypeOf<number>(); }});',
        "test/unseen.test-d.ts": f'{start}test("wrong", () => {{ expectTypeOf(value()).toEqualTypeOf<null>(); }});',
    }
    change = {"tsconfig.json": '{"compilerOptions": {"noCheck": true}}'}
    result = whole(run("vitest run", files, change, type="module"))
    assert {test: outcome for test, outcome in result.outcomes.items() if "::[" not in test} == {
        "test/a.test.ts::string": "passed",
        "test/a.test.ts::string[types]": "failed",
        "test/b.test-d.ts::number[types]": "passed",
        "test/unseen.test-d.ts::wrong[types]": "skipped",
    }
    assert result.stray_failures == {}
