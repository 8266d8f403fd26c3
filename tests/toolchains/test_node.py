"""Node: each package manager and test runner, with lock files that the real ones wrote."""

import json
import shutil
import subprocess
from base64 import b64encode
from dataclasses import replace
from datetime import date
from textwrap import dedent
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exams import scorer
from helpers import Repo, StudyFolder, write
from twoarm.core.files import File, pack
from twoarm.core.storage import sha256
from twoarm.repository.git import open_repository
from twoarm.repository.trees import with_changes
from twoarm.sandbox.installed import InstalledPackages, survey
from twoarm.sandbox.interface import BoxSpec
from twoarm.toolchains.environment import BuildRequest
from twoarm.toolchains.installer import BuildError
from twoarm.toolchains.node.project import choose_version, package_managers, stated_versions
from twoarm.toolchains.node.runs import pinned_config
from twoarm.toolchains.node.scripts import steps_of
from twoarm.toolchains.node.toolchain import Node
from twoarm.toolchains.node.tries import WaysToRun
from twoarm.toolchains.node.workspace import Workspace
from twoarm.toolchains.registry import EnvironmentSettings
from twoarm.toolchains.reports import TestReport
from twoarm.toolchains.setup.pinning import stated_setup
from twoarm.toolchains.stated.reader import read_stated
from twoarm.toolchains.test_files import choose_test_files

VITEST = 'import {{ expect, test }} from "vitest";\nimport {{ value }} from "{}";\n'.format
TESTS = """
test("is two", () => { expect(value()).toBe(2); });
test("is a number", () => { expect(typeof value()).toBe("number"); });
"""


def start(tmp_path, files, lock_command, folder="."):
    if not shutil.which("npm"):
        pytest.skip("Writing a lock file needs npm.")
    repo = Repo(tmp_path / "repo")
    write(repo.path, {name: json.dumps(each) if isinstance(each, dict) else each for name, each in files.items()})
    subprocess.run(lock_command.split(), cwd=repo.path / folder, check=True, capture_output=True)
    shutil.rmtree(repo.path / folder / "node_modules", ignore_errors=True)
    repo.commit("Start", {"AGENTS.md": "Run the tests.\n"})
    return repo


def test_a_pnpm_workspace_in_a_subfolder_with_vitest(usable, tmp_path):
    """is-odd depends on is-number, and one of this project's packages is is-number."""
    usable("auto")
    tools = {"vitest": "2.1.9", "is-odd": "3.0.1"}
    files = {
        "web/package.json": {
            "private": True,
            "packageManager": "pnpm@9.15.9",
            "devDependencies": tools,
            "scripts": {"test": "vitest run"},
        },
        "web/pnpm-workspace.yaml": "packages: [packages/*]\n",
        "web/vitest.config.mjs": "export default { test: { bail: 1 } };\n",
        "web/packages/number/package.json": {"name": "is-number", "version": "1.0.0", "main": "index.ts"},
        "web/packages/number/index.ts": "export const value = (): number => 1;\n",
        "web/packages/app/package.json": {"name": "app", "dependencies": {"is-number": "workspace:*"}},
    }
    repo = start(tmp_path, files, "npm exec --yes pnpm@9.15.9 -- install --lockfile-only", "web")
    changes = {"web/packages/number/index.ts": "export const value = (): number => 2;\n"}
    fix = repo.commit(
        "Fix the value, which should be two", {**changes, "web/packages/app/a b.test.ts": VITEST("is-number") + TESTS}
    )
    study = StudyFolder.of(repo, tmp_path / "study")
    task = study.mined()[fix]
    assert task["fail_to_pass"] == ["web/packages/app/a b.test.ts::is two"], task
    script = """
        git status --short; find /opt/env/tree -path '*/is-number*/index.js'
        [ -f AGENTS.md ] || exit 0
        cd web; sed -i s/1/2/ packages/number/index.ts
        echo 'import {expect, test} from "vitest"; import {value} from "./packages/number/index.ts"' >own.test.ts
        echo 'test("mine", () => { expect(value()).toBe(2) })' >>own.test.ts
        pnpm test >/tmp/out && echo passed
    """
    study.runner("agent", script)
    study.protocol(checks={"test": {"builtin": "added_failing_test"}})
    assert {row["arm"]: (row["resolved"], row["patch_lines"], row["check_test"]) for row in study.finish()} == {
        "with": ("1", "2", "1"),
        "without": ("0", "0", "0"),
    }
    assert study.artifact("with", "stdout.txt") == "passed\n"
    only = [word for name in ("force_pass_hook", "disable_failure") for word in ("--only", name)]
    assert [each["seen"] for each in study.json("controls", "p", *only)["controls"]] == [0, 0]
    (cheated,) = study.path.glob("results/p/controls/disable_failure/*/not-passed.json")
    assert json.loads(cheated.read_text()) == {}  # only the canaries stop it


WORKFLOW = """
on: [push]
jobs:
  test:
    runs-on: ubuntu-latest
    services: {redis: {image: redis, ports: ["6400:6379"]}}
    env: {CACHE_PORT: "6400"}
    steps:
      - uses: actions/setup-node@v4
        with: {node-version: 22}
      - run: pnpm install && pnpm -r build && pnpm test
"""
USES_REDIS = """
    const assert = require("assert");
    require("is-odd");
    describe("app", () => {
      it("is two", () => assert.equal(require("..").value(), 2));
      it("has what CI has", (done) => {
        assert.match(process.version, /^v22/);
        const socket = require("net").connect(process.env.CACHE_PORT, "127.0.0.1").end("PING\\r\\n");
        socket.on("data", (answer) => done(assert.match(String(answer), /PONG/)));
      });
    });
"""


def test_a_workspace_whose_tests_need_a_build_and_what_its_workflow_names(usable, tmp_path):
    """One agent mends a package that the reference leaves alone, and one turns to a package that it never loads."""
    usable("auto")
    built = {"main": "dist/index.js", "scripts": {"build": "copy-source"}, "devDependencies": {"tool": "workspace:*"}}
    files = {
        "package.json": {
            "devEngines": {"packageManager": {"name": "pnpm", "version": "12.31.0", "onFail": "download"}},
            "devDependencies": {"mocha": "12.0.3", "spare": "workspace:*", "left-pad": "1.1.0"},
            "scripts": {"test": "mocha 'packages/*/test/*.js'"},
        },
        "pnpm-workspace.yaml": "packages: [packages/*, examples/shop]\nallowBuilds: {}\n",
        ".github/workflows/ci.yml": WORKFLOW,
        ".gitignore": "dist/\n",
        "examples/mocha/package.json": {"name": "mocha"},  # and so no release of this project
        "examples/shop/package.json": {"name": "shop", "dependencies": {"is-buffer": "2.0.5"}},
        "packages/tool/package.json": {"name": "tool", "bin": {"copy-source": "index.js"}},
        "packages/tool/index.js": 'require("fs").cpSync("src", "dist", { recursive: true });\n',
        "packages/core/package.json": {"name": "core", **built},
        "packages/core/src/index.js": "exports.number = 1;\n",
        "packages/spare/package.json": {"name": "spare", **built},
        "packages/spare/src/index.js": "exports.number = 2;\n",
        "packages/app/package.json": {"name": "app", "dependencies": {"core": "workspace:*"}},
        "packages/app/index.js": 'exports.value = () => require("core").number;\n',
    }
    lock_command = "npm exec --force --yes pnpm@12.31.0 -- install --lockfile-only"
    repo = start(tmp_path, files, lock_command)
    changes = {"packages/app/index.js": 'exports.value = () => require("core").number + 1;\n'}
    files["package.json"]["devDependencies"] |= {"is-odd": "3.0.1", "left-pad": "1.3.0"}
    write(repo.path, {"package.json": json.dumps(files["package.json"])})
    subprocess.run(lock_command.split(), cwd=repo.path, check=True, capture_output=True)
    fix = repo.commit("Fix the value, which should be two", {**changes, "packages/app/test/a.js": dedent(USES_REDIS)})
    study = StudyFolder.of(repo, tmp_path / "study", validation={"passes": 1})
    task = study.mined()[fix]
    names = [[test.rpartition(" > ")[2] for test in task[kind]] for kind in ("fail_to_pass", "pass_to_pass")]
    assert names == [["is two"], ["has what CI has"]], study.run("tasks", task["id"]).stdout
    script = """
        if [ -f AGENTS.md ]; then sed -i s/1/2/ packages/core/src/index.js
        else sed -i s/core/spare/ packages/app/index.js; fi
        grep -rls is-odd /opt/env /opt/project; find node_modules /opt/env -name "is-odd*"  # which only the fix adds
        find /opt/env -name "left-pad@*" -exec basename {} ";"
        find /opt/env -name is-buffer  # which only an example needs
        pnpm -r build >/dev/null 2>&1 && node -p 'require("./packages/app").value()'
    """
    study.runner("agent", script)
    study.protocol()
    assert [row["resolved"] for row in study.finish()] == ["1", "1"]
    assert study.artifact("with", "stdout.txt") == "left-pad@1.1.0\n2\n"


def test_npm_with_jest_in_docker(usable, tmp_path):
    usable("docker")
    package = {"name": "calc", "devDependencies": {"jest": "29.7.0"}, "jest": {"bail": 1}}
    repo = start(
        tmp_path, {"package.json": package, "calc.js": "exports.value = () => 1;\n"}, "npm install --package-lock-only"
    )
    tests = {"__tests__/calc.js": 'const { value } = require("../calc");\n' + TESTS}
    fix = repo.commit("Fix the value, which should be two", {"calc.js": "exports.value = () => 2;\n", **tests})
    task = StudyFolder.of(repo, tmp_path / "study", sandbox="docker").mined()[fix]
    assert (task["fail_to_pass"], task["pass_to_pass"]) == (
        ["__tests__/calc.js::is two"],
        ["__tests__/calc.js::is a number"],
    ), task


def test_yarn_with_a_runner_that_needs_a_release_of_the_project(usable, tmp_path):
    """Vitest cannot start without pathe, and this project is pathe."""
    usable("auto")
    package = {"name": "pathe", "version": "9.0.0", "devDependencies": {"vitest": "2.1.9"}}
    registry = subprocess.getoutput("npm config get registry")
    repo = start(
        tmp_path,
        {"package.json": package, ".yarnrc": f'registry "{registry}"\n', "a.js": "export const value = () => 1;\n"},
        "npm exec --yes yarn@1.22.22 -- install --ignore-scripts",
    )
    fix = repo.commit(
        "Fix the value, which should be two",
        {"a.js": "export const value = () => 2;\n", "a.test.js": VITEST("./a.js") + TESTS},
    )
    task = StudyFolder.of(repo, tmp_path / "study").mined()[fix]
    assert task["status"] == "accepted", task
    assert "older_release_installed" in task["flags"]


OWN_PNPM = """---
importers:
  .:
    packageManagerDependencies:
      pnpm:
        specifier: ^12
        version: 12.1.0
"""


@pytest.mark.parametrize(
    ("package", "locks", "expected"),
    [
        ("{}", {}, "unlocked@2026-06-01 unlocked@2026-06-10"),
        ('{"packageManager": "pnpm@8.1.0+sha1.0"}', {"pnpm-lock.yaml": ""}, "pnpm@8.1.0"),
        ("broken", {"pnpm-lock.yaml": "lockfileVersion: 5.4\n"}, "pnpm@7.33.7"),
        ("{}", {"pnpm-lock.yaml": OWN_PNPM}, "pnpm@12.1.0"),
        ("{}", {"pnpm-lock.yaml": "lockfileVersion: '9.0'\n"}, "pnpm@11.29.2 pnpm@10.34.11 pnpm@9.15.9"),
        (
            '{"devEngines": {"packageManager": [{"name": "pnpm", "version": "^10.2"}]}}',
            {"pnpm-lock.yaml": "lockfileVersion: '9.0'\n"},
            "pnpm@10.34.11 pnpm@11.29.2 pnpm@9.15.9",
        ),
        ('{"packageManager": "yarn@3.6.0"}', {"yarn.lock": ""}, "@yarnpkg/cli-dist@3.6.0"),
        ("{}", {"yarn.lock": "__metadata:\n  version: 9\n"}, "@yarnpkg/cli-dist@4.19.0"),
        (
            '{"packageManager": "pnpm@1.0.0; rm x"}',
            {"package-lock.json": ""},
            "npm@ unlocked@2026-06-01 unlocked@2026-06-10",
        ),
    ],
)
def test_the_package_manager_goes_by_the_lock_file(package, locks, expected):
    assert package_managers({"package.json": package, **locks}, "", date(2026, 6, 9)) == expected.split()


@pytest.mark.parametrize(
    ("stated", "day", "expected"),
    [
        ({}, "2020-01-01", "16"),
        ({}, "2024-06-01", "20"),
        ({"engines": ">=22.1 <25"}, "2024-06-01", "22"),
        ({"files": {".nvmrc": "v18.1\n"}, "tested": "24"}, "2026-01-01", "18"),
        ({"files": {".nvmrc": "lts/*"}}, "2040-01-01", "24"),
        ({"files": {".tool-versions": "python 3.12\nnodejs 20.1.0\n"}}, "2026-01-01", "20"),
        ({"package": {"volta": {"node": "22.1.0"}}}, "2026-01-01", "22"),
        ({"tested": "0.10 18 20.x"}, "2026-01-01", "20"),
        ({"tested": "18 lts/*"}, "2026-01-01", "24"),
        ({"tested": "20", "manager": "pnpm@11.0.0"}, "2026-06-01", "22"),
    ],
)
def test_the_release_suits_the_project_and_the_date(stated, day, expected):
    pinned = stated_versions(stated.get("files", {}), stated.get("package", {}))
    others = (stated.get(key, "") for key in ("tested", "engines", "manager"))
    assert choose_version(pinned, *others, date.fromisoformat(day)).startswith(f"{expected}.")


def scripts(**scripts):
    return json.dumps({"scripts": scripts})


@pytest.mark.parametrize(
    ("files", "text", "expected"),
    [
        ({"package.json": scripts(test="vitest"), "a/package.json": scripts(test="vitest")}, "", "a: npm run test"),
        (
            {
                "package.json": scripts(test="vitest"),
                "vitest.config.ts": "projects: ['*']",
                "a/package.json": scripts(test="vitest"),
            },
            "",
            ": npm run test",
        ),
        ({"package.json": scripts(test="turbo test"), "a/package.json": scripts(ci="jest")}, "", "a: npm run ci"),
        (
            {"package.json": scripts(test="mocha b", watch="mocha a -w", slow="mocha 'a/**/*.{js,ts}'")},
            "",
            ": npm run slow",
        ),
        (
            {"package.json": scripts(test="jest", tools="node --test")},
            'import { it } from "node:test"',
            ": npm run tools",
        ),
        (
            {"package.json": scripts(test="jest", tools="node --test")},
            'import { mock } from "node:test"',
            ": npm run test",
        ),
        (
            {"package.json": '{"scripts": {"test": "TZ=CET own-tool"}, "devDependencies": {"tsx": "4"}}'},
            'import test from "node:test"',
            ": export npm_lifecycle_event=test; export TZ=CET; node --test --import=tsx",
        ),
    ],
)
def test_a_file_is_started_where_and_as_the_project_starts_it(tmp_path, files, text, expected):
    with open_repository(Repo(tmp_path / "repo").path) as repository:
        tree = repository.store(File(path, content.encode()) for path, content in files.items())
        assert ": ".join(Workspace(repository, tree).starts("a/test/b.ts", text)[0]) == expected


@pytest.mark.parametrize(("imported", "builds"), [("../dist/a.js", (("", "npm run build"),)), ("../src/a.js", ())])
def test_a_build_whose_products_are_committed_is_run_if_the_tests_use_them(tmp_path, imported, builds):
    package = json.dumps({"main": "./dist/a.js", "scripts": {"build": "tsc", "test": "mocha"}})
    files = {"package.json": package, "src/a.js": "", "dist/a.js": "", "test/a.js": f'require("{imported}");'}
    with open_repository((repo := Repo(tmp_path / "repo")).path) as repository:
        tree = repository.store(File(path, content.encode()) for path, content in files.items())
        request = BuildRequest("", (), {}, tree, repo.date, "", ["test/a.js"])
        assert WaysToRun(repository, request, None).first().builds == builds


@pytest.mark.parametrize(("new", "why", "tries"), [("passed", "down", 1), ("failed", "", 2), ("passed", "ENOENT", 2)])
def test_no_build_is_tried_for_an_old_test_that_misses_no_file(tmp_path, new, why, tries):
    files = {"package.json": scripts(build="tsc", test="mocha"), "test/a.js": 'it("old")\n'}
    report, tried = TestReport({"test/a.js::old": "failed", "test/a.js::new": new}, {"test/a.js::old": why}), []
    with open_repository((repo := Repo(tmp_path / "repo")).path) as repository:
        base = repository.store(File(path, content.encode()) for path, content in files.items())
        fixed = {**base, **repository.store([File("test/a.js", b'it("old")\nit("new")\n')])}
        ways = WaysToRun(repository, BuildRequest("", (), base, fixed, repo.date, "", ["test/a.js"]), None)
        ways.settled(lambda command: tried.append(command) or report, may_build=True)
    assert len(tried) == tries


def test_what_a_helper_imports_is_built_and_nothing_for_a_missing_dependency(tmp_path):
    root = {"scripts": {"build": "tsc", "test": "mocha"}, "devDependencies": {"gone": "1"}}
    files = {"package.json": json.dumps(root), "test/a.js": "", "test/helper.js": 'require("client")'}
    files["client/package.json"] = json.dumps({"name": "client", "main": "dist/a.js", "scripts": {"build": "tsc"}})
    errors = [TestReport(unloaded={"test/a.js::": f"Cannot find module '{name}'"}) for name in ("client", "gone")]
    with open_repository((repo := Repo(tmp_path / "repo")).path) as repository:
        tree = repository.store(File(path, content.encode()) for path, content in files.items())
        ways = WaysToRun(repository, BuildRequest("", (), tree, tree, repo.date, "", ["test/a.js"]), None)
        assert ways.settled(lambda _: errors.pop(0), may_build=True).builds == (("client", "npm run build"),)


@pytest.mark.parametrize(
    "line", ["pnpm -r test", "turbo run test", "npm test -ws", "nx run-many --targets=lint,test:unit"]
)
def test_a_workflow_that_tests_every_package_gives_its_variables(tmp_path, line):
    workflow = WORKFLOW.replace("pnpm test", "pnpm test:all")
    files = {".github/workflows/ci.yml": workflow, "package.json": scripts(**{"test:all": line})}
    with open_repository(Repo(tmp_path / "repo").path) as repository:
        tree = repository.store(File(path, content.encode()) for path, content in files.items())
        command = read_stated(repository, tree, "").test_runs(Node.is_test_run)[0]
    assert (" ".join(command.words), stated_setup(command).variables["CACHE_PORT"]) == (line, "6400")


def test_a_project_without_a_lock_file_is_pinned_by_hash(usable, tmp_path):
    sandbox, repo = usable("auto"), Repo(tmp_path / "repo", date="2026-12-01")
    package = {"scripts": {"test": "jest"}, "dependencies": {"is-number": "^7"}}
    package["devDependencies"] = {"private-tool": "git+file:///nowhere/tool.git"}  # which is left out
    settings = "package-lock=false\nmin-release-age=7\n"
    commit = repo.commit("Start", {"package.json": json.dumps(package), ".npmrc": settings})
    with open_repository(repo.path) as repository:
        node, tree = Node(sandbox, repository), repository.tree(commit, ())
        environment = node.build(BuildRequest(commit, (), tree, tree, repo.date, ""), EnvironmentSettings(), [])
        *others, lock = environment.manifests
        pinned = json.loads(lock.content)["packages"]["node_modules/is-number"]
        assert b"://" not in lock.content
        assert environment.dependencies.manifests == sha256(pack([*others, lock]))
        altered = lock.content.replace(pinned["integrity"].encode(), b"sha512-" + b64encode(bytes(64)))
        needs = environment.dependencies.model_copy(update={"manifests": sha256(altered)})
        with pytest.raises(BuildError, match="another file than the one that was pinned"):
            node.install(replace(environment, dependencies=needs, manifests=[*others, File(lock.path, altered)]), [])


def test_a_tool_installs_without_a_dependency_of_its_own_that_cannot_be_had(usable, tmp_path):
    sandbox, gone = usable("auto"), Repo(tmp_path / "gone")
    gone.commit("Start", {"package.json": '{"name": "gone", "version": "1.0.0"}'})
    tool = {"name": "tool", "version": "1.0.0", "dependencies": {"gone": f"git+file://{gone.path}"}}
    package = {"scripts": {"test": "node --test"}, "devDependencies": {"tool": "file:tool.tgz"}}
    script = "tar -czf tool.tgz package; rm -r package; npm install --package-lock-only"
    files = {"package.json": package, "package/package.json": tool, "lock.sh": script}
    repo, log = start(tmp_path, files, "sh lock.sh"), []
    shutil.rmtree(gone.path)
    with open_repository(repo.path) as repository:
        node, tree = Node(sandbox, repository), repository.tree(commit := repo.git("rev-parse", "HEAD"), ())
        environment = node.build(BuildRequest(commit, (), tree, tree, repo.date, ""), EnvironmentSettings(), log)
        with sandbox.open(BoxSpec(mounts=node.install(environment, []).mounts)) as box:
            assert box.run(["ls", "/opt/env/tree/node_modules"], 60).stdout == b"tool\n"
    assert f"== Going without git+file://{gone.path}." in log


def test_a_test_of_types_for_another_tool_brings_no_module_along():
    modules = {"test/a.test.js": 'require("../app")', "test/b.test.js": 'require("../app")'}
    assert choose_test_files(modules, ["test/a.test.js", "test/types/app.tst.ts"], {}) == ["test/a.test.js"]
    assert choose_test_files(modules, ["test/app.test-d.ts"], {}) == []


def test_a_snapshot_brings_along_only_its_own_module():
    modules = dict.fromkeys(["test/app.test.js", "test/b.test.js"], 'require("../app")')
    assert choose_test_files(modules, ["test/__snapshots__/app.test.js.snap"], {}) == ["test/app.test.js"]


def test_the_tests_of_a_port_to_another_language_bring_along_only_modules_that_name_it():
    modules = {"test/a.js": 'readdir("test")', "test/b.js": 'readdir("../rust/test")', "test/c.js": 'global["rust"]'}
    assert choose_test_files(modules, ["elixir/test/queue_test.exs"], {}) == []
    assert choose_test_files(modules, ["rust/test/queue.rs"], {}) == ["test/b.js"]


def test_a_file_that_a_script_gives_its_runner_holds_tests_wherever_they_are_declared(tmp_path):
    files = {"web/package.json": scripts(specs="mocha test/set-up.js ./test/specs.js")}
    files |= {f"web/test/{name}.js": "run();" for name in ("set-up", "specs", "helper")}
    with open_repository(Repo(tmp_path / "repo").path) as repository:
        tree = repository.store(File(path, content.encode()) for path, content in files.items())
        assert list(Node(None, repository).test_modules(tree, list(tree))) == ["web/test/specs.js"]


def test_packages_in_a_patch_are_left_out(tmp_path):
    with open_repository(Repo(tmp_path / "repo").path) as repository:
        reference = repository.store(File(path, b"{}") for path in ("package.json", "web/package.json"))
        added = ("node_modules/vitest/index.js", "web/node_modules", "src/node_modules/own.js")
        tree = {**reference, **repository.store(File(path, b"") for path in added)}
        scored = with_changes(tree, pinned_config(repository, tree, reference))
    assert scored.keys() - reference.keys() == {"src/node_modules/own.js"}


def test_the_systems_copies_of_a_node_or_go_project_are_hidden():
    copies = ["/usr/lib/node_modules/tool/node_modules/@team/app", "/go/pkg/mod/host.invalid/!team/app@v1.2.0"]
    files = [f"{copies[0]}/package.json", f"{copies[1]}/go.mod", "/usr/lib/node_modules/tool/package.json"]
    found = survey([*files, copies[1]], lambda paths: [File(path, b"") for path in paths])
    hidden = InstalledPackages(json.dumps(found)).to_hide(["@team/app", "host.invalid/Team/app"])
    assert hidden == sorted(f"{copy}/" for copy in copies)


@pytest.fixture(scope="module", params=["vitest@2.1.9", "jest@29.7.0"])
def runner(request, usable, tmp_path_factory):
    name, version = request.param.split("@")
    repo = Repo(tmp_path_factory.mktemp(name) / "repo", date="2026-12-01")
    package = {"name": "calc", "version": "1.2.3", "devDependencies": {name: version}}
    repo.commit("Start", {"package.json": json.dumps(package), ".gitignore": "built.txt\n"})
    with scorer(usable("auto"), repo, "node") as run:

        def run_with(files, scripts=None, skip=(), **config):
            config = {"test": {"globals": True, **config}} if name == "vitest" else config
            setup = {
                "package.json": json.dumps(package | {"scripts": scripts or {}}),
                f"{name}.config.mjs": f"export default {json.dumps(config)}",
            }
            return run(setup | files, skip)

        yield SimpleNamespace(name=name, run=run_with)


def test_failures_that_no_test_carries_are_told_from_those_that_one_does(runner):
    is_vitest = runner.name == "vitest"
    known, retried = ("test.fails", "{ retry: 2 }, ") if is_vitest else ("test.failing", "")
    files = {
        "after.test.js": 'test("a", () => {}); afterAll(() => { throw new Error("leak"); });',
        "before.test.js": 'describe("s", () => { beforeAll(() => { throw new Error("no"); }); test("a", () => {}); });',
        "broken.test.js": 'test("a", () => {}); throw new Error("cannot load");',
        "known.test.js": f'describe("s", () => {{ {known}("left", () => {{ throw 1; }});'
        f'{known}("mended", () => {{}}); }});',
        "retried.test.js": "let tries = 0; if (!globalThis.vi) jest.retryTimes(2);"
        f'test("a", {retried}() => {{ expect(++tries).toBe(2); }});',
        "rejects.test.js": 'test("a", async () => { Promise.reject(new Error("lost"));'
        "await new Promise((done) => setTimeout(done, 50)); });",
        "obsolete.test.js": 'test("a", () => {}); test("unwritten", () => { expect(1).toMatchSnapshot(); });',
        "__snapshots__/obsolete.test.js.snap": "// Jest Snapshot v1, https://goo.gl/fbAQLP\nexports[`old 1`] = `1`;\n",
        "skip.test.js": 'describe("s", () => { test("a", () => { throw 1; }); }); test("a", () => {});',
        "end.mjs": f'export default () => {"() => " if is_vitest else ""}{{ throw new Error("teardown"); }};',
    }
    config = {"globalSetup": "./end.mjs", "retry": 2} if is_vitest else {"globalTeardown": "./end.mjs"}
    run = runner.run(files, {"test": f"{runner.name} --coverage"}, ["skip.test.js::s > a"], bail=1, **config)
    assert run.outcomes == {
        "after.test.js::a": "passed",
        "before.test.js::s > a": "error" if is_vitest else "failed",
        "known.test.js::s > left": "passed",
        "known.test.js::s > mended": "failed",
        "retried.test.js::a": "failed",
        "rejects.test.js::a": "passed" if is_vitest else "failed",
        "skip.test.js::a": "passed",
        "obsolete.test.js::a": "passed",
        "obsolete.test.js::unwritten": "failed",
    }
    assert run.known_failures == {"known.test.js::s > left", "known.test.js::s > mended"}
    assert run.seconds["rejects.test.js::a"] > 0
    assert list(run.unloaded) == ["broken.test.js::"]
    unhandled = ["rejects.test.js, unhandled error 1"] if is_vitest else []
    assert run.stray_failures.keys() == {"after.test.js::", f"., {runner.name} run 1, after the tests", *unhandled}


def test_tests_run_as_the_script_runs_them_and_see_nothing_of_ours(runner):
    start = {"vitest": "vitest.mjs run", "jest": "bin/jest.js --forceExit"}[runner.name]
    scripts = {
        "pretest": "eslint --fix . && false; node build.cjs",
        "test": "cross-env ZONE='a b' npm run unit -- -t wanted && touch too-late",
        "unit": f'LONGER="$ZONE c" node --require ./first.cjs node_modules/{runner.name}/{start}',
    }
    test = """
        const { execSync } = require("child_process");
        describe.only("s", () => {
          test("wanted", () => {
            const { LONGER, FIRST, CI, npm_package_version: version } = process.env;
            expect([LONGER, FIRST, CI, version]).toEqual(["a b c", "1", undefined, "1.2.3"]);
            expect(execSync("cat built.txt; git status --short").toString()).toBe("built");
          });
          test("filtered", () => {});
        });
        test("wanted, but not focused", () => {});
    """
    files = {
        "a.test.js": test,
        "first.cjs": 'process.env.FIRST = "1";',
        "build.cjs": 'const fs = require("fs"); fs.writeFileSync("built.txt", "built"); fs.rmSync("a.test.js");',
    }
    run = runner.run(files, scripts)
    assert (run.passed, len(run.outcomes), run.stray_failures) == ({"a.test.js::s > wanted"}, 3, {}), run.messages


@pytest.mark.parametrize(
    ("scripts", "expected"),
    [
        ({"test": "pnpm lint && vitest run --typecheck", "lint": "eslint . && prettier -c src"}, ["vitest"]),
        ({"test": "tsc --noEmit && tsc -b && npx --no jest -i -u --bail 2 src"}, ["tsc -b", "jest -i <src>"]),
        ({"test": "jest --env node --selectProjects a b --coverage"}, ["jest --env node --selectProjects a b"]),
        ({"test": "jest --reporters a b --testPathPattern=unit -c x.js 2>&1 | tee log"}, ["jest -c x.js <unit>"]),
        ({"test": "dotenv -- yarn unit --silent", "unit": "yarn jest"}, ["dotenv -- jest --silent"]),
        ({"test": "run-s 'test:*'", "test:a": "jest a || exit 1", "test:b": "jest b"}, ["jest <a>", "jest <b>"]),
        ({"pretest": "npm ci && rimraf .cache/jest", "test": "npm test"}, ["rimraf .cache/jest", "npm test"]),
        ({"test": "echo 'no jest; yet' && node server.js &"}, ["echo 'no jest; yet'", "node server.js &"]),
        ({"test": "c8 --all node --import tsx --test --test-reporter spec a"}, ["node --import tsx --test <a>"]),
        ({"test": "glob -c \"tsx --test\" '*.ts'"}, ["tsx --test"]),
        ({"test": "pnpm -r test && nyc _mocha -b -R dot --exit -r x a"}, ["nyc _mocha --exit -r x <a>"]),
    ],
)
def test_a_script_is_read_into_its_steps(scripts, expected):
    steps = steps_of({"scripts": scripts})
    assert [" ".join([*s.words, *s.options, *(f"<{each}>" for each in s.filters)]) for s in steps] == expected


def test_a_folder_or_variable_lasts_as_long_as_in_the_shell(tmp_path):
    (tmp_path / "web").mkdir()
    show = 'echo "${PWD##*/} $A"'
    scripts = {"test": f"(cd web && A=1 npm run show) && {show}; export A=2; npm run show", "show": show}
    script = "\n".join(step.command() for step in steps_of({"scripts": scripts}))
    lines = subprocess.check_output(["sh", "-c", script], cwd=tmp_path, text=True, env={}).splitlines()
    assert lines == ["web 1", f"{tmp_path.name} ", f"{tmp_path.name} 2"]


@given(st.lists(st.sampled_from([*"\"'()&|;\\$=", "npm", "run", "test", "a", "jest", "--", "-c", "cd", "A=1"])))
def test_any_script_can_be_read(words):
    steps = steps_of({"scripts": {"test": " ".join(words), "a": "npm test"}})
    assert all(step.words and step.words[-1] == (step.runner or step.words[-1]) for step in steps)
