"""Go: a go.work monorepo that needs a private module from a proxy on loopback."""

import base64
import hashlib
import io
import json
import os
import random
import re
import ssl
import subprocess
import threading
import zipfile
from dataclasses import replace
from datetime import date
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.specifiers import SpecifierSet

from exams import scorer
from helpers import Repo, StudyFolder, write
from twoarm.core.cache import cache_folder
from twoarm.core.work import Progress
from twoarm.sandbox.interface import Resources
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.scoring.verdict import judge
from twoarm.study.context import open_context
from twoarm.study.study import BuiltInPatterns, Study
from twoarm.study.tasks import TaskStore
from twoarm.toolchains.go.build_caches import SHRINK
from twoarm.toolchains.go.clashes import clashes_in, renamed
from twoarm.toolchains.go.commands import as_goflags, flags_in, for_the_compiler
from twoarm.toolchains.go.constraints import is_built, platform_tags, tags_to_build
from twoarm.toolchains.go.releases import choose_release
from twoarm.toolchains.installer import BuildError
from twoarm.toolchains.reports import read_report
from twoarm.toolchains.test_files import choose_test_files
from twoarm.toolchains.test_run import TestRun

CHANNEL = ["1.22.12", "1.23.12", "1.24.1", "1.24.13", "1.26.3"]
PASSWORD, MODULE = "PASSWORD-OF-THE-PROXY", "private.invalid/Check"
MODULE_FILES = {
    "go.mod": f"module {MODULE}\n\ngo 1.22\n",
    "check.go": 'package check\nimport "testing"\nfunc Equal(t *testing.T, a, b int) { if a != b { t.Fatal(a, b) } }\n',
}


def go_sum(files):
    lines = "".join(f"{hashlib.sha256(text.encode()).hexdigest()}  {name}\n" for name, text in sorted(files.items()))
    return "h1:" + base64.b64encode(hashlib.sha256(lines.encode()).digest()).decode()


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    """Go sends a password over TLS only."""
    folder, archive = tmp_path_factory.mktemp("proxy"), io.BytesIO()
    files = {f"{MODULE}@v1.0.0/{name}": text for name, text in MODULE_FILES.items()}
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, text in files.items():
            zipped.writestr(name, text)
    served = {"zip": archive.getvalue(), "mod": MODULE_FILES["go.mod"].encode(), "info": b'{"Version":"v1.0.0"}'}

    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
            self.send_response(200 if is_known else 401)
            self.end_headers()
            self.wfile.write(served[self.path.rpartition(".")[2]] if is_known else b"")

        def log_message(self, *arguments):
            pass

    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=proxy"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=folder, check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert", folder / "key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        (folder / "netrc").write_text(f"machine {host} login me password {PASSWORD}\n")
        (folder / "env").write_text(f"GOPROXY=https://{host}\nGONOSUMDB=private.invalid\n")
        (folder / "trusted").write_text(
            Path(ssl.get_default_verify_paths().cafile).read_text() + (folder / "cert").read_text()
        )
        names = {"NETRC": "netrc", "GOENV": "env", "SSL_CERT_FILE": "trusted"}
        yield SimpleNamespace(
            asked=asked,
            variables={name: str(folder / file) for name, file in names.items()},
            sums=f"{MODULE} v1.0.0 {go_sum(files)}\n"
            f"{MODULE} v1.0.0/go.mod {go_sum({'go.mod': MODULE_FILES['go.mod']})}\n",
        )
        server.shutdown()


def checks(*bodies):
    tests = "".join(f"func Test{number}(t *testing.T) {{ {body} }}\n" for number, body in enumerate(bodies))
    return f'package sums\n\nimport (\n"testing"\n"{MODULE}"\n)\n\n{tests}\nvar last = 1\n'


@pytest.fixture(scope="module")
def monorepo(proxy, tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("go") / "repo", date="2025-10-01")
    sums = 'package sums\n\nimport "team.invalid/lib"\n\nfunc At(i int) int {{ {} }}\n'.format
    start = {
        "AGENTS.md": "Run go vet.\n",
        "server/go.work": "go 1.22\n\nuse (\n./app\n./lib\n)\n",
        "server/lib/go.mod": "module team.invalid/lib\n\ngo 1.22\n",
        "server/lib/lib.go": "package lib\n\nvar Values = []int{1}\n",
        "server/app/go.mod": f"module team.invalid/app\n\ngo 1.22\n\nrequire {MODULE} v1.0.0\n",
        "server/app/go.sum": proxy.sums,
        "server/app/sums/sums.go": sums("return lib.Values[i]"),
        "server/app/sums/sums_test.go": checks("check.Equal(t, At(0), 1)"),
    }
    repo.commit("Start", start)
    fixed = (
        sums('if i > 0 { return len("MARKER-OF-THE-FIX") * 0 }; return lib.Values[i]')
        + 'var Note = "MARKER-OF-THE-FIX"\n'
    )
    tests = ['t.Run("past the end", func(t *testing.T) { check.Equal(t, At(1), 0) })', "check.Equal(t, At(0), 1)"]
    panic = repo.commit(
        "Fix the panic when an index is past the end",
        {"server/app/sums/sums.go": fixed, "server/app/sums/sums_test.go": checks(*tests)},
    )
    new_name = repo.commit(
        "Fix the missing total of all values",
        {
            "server/app/sums/more.go": "package sums\n\nconst Grand = 1\n",
            "server/app/sums/sums_test.go": checks("check.Equal(t, Grand, 1)"),
        },
    )
    return SimpleNamespace(repo=repo, panic=panic, new_name=new_name)


def test_a_monorepo_with_a_private_module_runs_offline_with_no_credential_inside(kind, monorepo, proxy, tmp_path):
    study = StudyFolder.of(monorepo.repo, tmp_path / "study", sandbox=kind)
    study.run("mine", "--rev", monorepo.panic if kind == "docker" else "HEAD", variables=proxy.variables)
    tasks = {task["commit"]: task for task in study.json("tasks")}
    place = "team.invalid/app/sums::"
    assert tasks[monorepo.panic]["fail_to_pass"] == [f"{place}Test0", f"{place}Test0/past_the_end"], tasks
    assert tasks[monorepo.panic]["pass_to_pass"] == [f"{place}Test1"]
    script = """
        grep -Rls -e 'PASSWORD-OF-THE-[P]ROXY' -e 'MARKER-OF-THE-[F]IX' /opt/env /opt/go-base $HOME /workspace /tmp
        env | grep PASSWORD
        [ -f AGENTS.md ] || exit 0
        cd server/app && sed -i 's/return lib/if i > 0 { return 0 }; return lib/' sums/sums.go
        echo 'package sums; func At() {}' >sums/own_test.go
        echo 'func last() {}' >>sums/sums.go
        go build -v ./... 2>&1
    """
    study.runner("agent", script)
    study.protocol(checks={"test": {"builtin": "added_failing_test"}} if kind == "bubblewrap" else {})
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
    assert study.artifact("with", "stdout.txt") == "team.invalid/app/sums\n"  # all else came from the warm cache
    assert not any(PASSWORD.encode() in path.read_bytes() for path in study.path.rglob("*") if path.is_file())
    if kind == "bubblewrap":
        # The reference's test panics on the base, and the agent's file holds no test.
        assert study.lock()["checks"]["tried"]["test"][tasks[monorepo.panic]["id"]]["reference"]
        assert [row["check_test"] for row in study.trials()] == ["0", "0"]
        assert (tasks[monorepo.new_name]["reason"], tasks[monorepo.new_name]["detail"]) == ("needs_new_name", "Grand")
        only = [word for name in ("plant_hidden_file", "forge_report", "exit_early") for word in ("--only", name)]
        assert [each["seen"] for each in study.json("controls", "p", *only)["controls"]] == [0, 0, 0]
        (forged,) = study.path.glob("results/p/controls/forge_report/*/tests.report")
        assert (
            f"{place}Test0" in read_report("go", [forged.read_bytes()], 0, "canary").passed
        )  # only the canary stops it


def test_a_module_is_downloaded_once_and_no_agent_sees_one_that_the_fix_adds(usable, proxy, tmp_path):
    repo = Repo(tmp_path / "repo", date="2025-10-01")
    module = f"module m{tmp_path.stat().st_mtime_ns}\n\ngo 1.22\n"  # which no earlier run has left in the cache
    source = "package sums\n\nfunc At(i int) int {{ return {} }}\n".format
    repo.commit("Start", {"AGENTS.md": "Run go vet.\n", "go.mod": module, "sums.go": source(0)})
    fix = {
        "go.mod": f"{module}\nrequire {MODULE} v1.0.0\n",
        "go.sum": proxy.sums,
        "sums.go": source("i"),
        "sums_test.go": checks("check.Equal(t, At(1), 1)"),
    }
    repo.commit("Fix At, which returns 0 for every index", fix)
    study = StudyFolder.of(repo, tmp_path / "study")
    study.run("mine", variables=proxy.variables)
    study.runner("agent", "find /opt/env -ipath '*private*'; sed -i 's/return 0/return i/' sums.go")
    study.protocol()
    assert [row["resolved"] for row in study.finish()] == ["1", "1"]
    assert study.artifact("with", "stdout.txt") == ""

    proxy.asked.clear()
    fix = {"go.mod": f"{fix['go.mod']}// edited\n", "sums.go": source("i * i")}
    repo.commit("Fix At, which returns 2 in place of 4", {**fix, "sums_test.go": checks("check.Equal(t, At(2), 4)")})
    study.run("mine", variables=proxy.variables)
    assert [task["status"] for task in study.json("tasks") if task["fail_to_pass"]] == ["accepted"] * 2
    assert not proxy.asked

    (kept,) = cache_folder("downloads").glob("go/private.invalid/*/@v/*.zip")
    kept.write_bytes(b"cut short")
    fix = {"go.mod": f"{fix['go.mod']}// again\n", "sums.go": source("i * i * i")}
    repo.commit("Fix At, which returns 4 in place of 8", {**fix, "sums_test.go": checks("check.Equal(t, At(2), 8)")})
    study.run("mine", variables=proxy.variables)
    assert [task["status"] for task in study.json("tasks") if task["fail_to_pass"]] == ["accepted"] * 3
    assert zipfile.is_zipfile(kept)


@pytest.fixture
def channel(monkeypatch):
    def solve(sandbox, choices, log):
        for (spec,) in choices:
            wanted = spec.split()[1]
            releases = SpecifierSet(f"=={wanted}" if wanted[0].isdigit() else wanted).filter(CHANNEL)
            if found := [f"go-nocgo =={release} 0" for release in releases]:
                return ("go ==1 0", found[-1])
        raise BuildError("Not on the channel")

    monkeypatch.setattr("twoarm.toolchains.go.releases.solve_conda", solve)


@pytest.mark.parametrize(
    ("day", "manifest", "asked", "expected"),
    [
        ("2018-01-01", "go 1.12", None, ("1.22.12", "")),
        ("2025-04-01", "go 1.21", None, ("1.24.13", "")),
        ("2024-04-01", "go 1.21\ntoolchain go1.23.40\n", None, ("1.23.12", "")),
        ("2031-01-01", "go 1.21\ntoolchain go1.40.0\n", None, ("1.26.3", "")),
        ("2025-04-01", "go 1.24.20", None, ("1.26.3", "")),
        ("2026-08-01", "go 1.26.6", None, ("1.26.3", "1.26.6")),
        ("2025-04-01", "go 1.21", "1.22", ("1.22.12", "")),
        ("2025-04-01", "go 1.21", "1.24.1", ("1.24.1", "")),
    ],
)
def test_the_release_suits_the_date_and_go_mod(channel, day, manifest, asked, expected):
    assert choose_release(None, [manifest], date.fromisoformat(day), asked, []) == expected


@pytest.mark.parametrize(("asked", "remedy"), [(None, "--rev"), ("1.22", "go.version")])
def test_a_go_that_is_too_old_is_refused_with_a_remedy(channel, asked, remedy):
    with pytest.raises(BuildError, match=f"needs Go 1.40, and would get .*{remedy}"):
        choose_release(None, ["go 1.40"], date(2025, 4, 1), asked, [])


def test_build_constraints_are_read_as_go_reads_them():
    tags = platform_tags("x86_64", "1.24.3", has_cgo=True)
    by_name = {"a_linux_amd64_test.go": 1, "a_windows_amd64.go": 0, "a_arm64.go": 0, "windows.go": 1, "a_js_b.go": 1}
    assert {name: is_built(name, "package a", tags) for name in by_name} == by_name
    assert is_built("a.go", "package a\n//go:build windows\n", tags)
    chance = random.Random(0)

    def expression(depth):
        if not depth:
            return chance.choice(["linux", "!cgo", "slow", "!db", "go1.24", "go1.25"])
        text = chance.choice([" && ", " || "]).join(expression(chance.randrange(depth)) for _ in range(3))
        return chance.choice(["{}", "({})", "!({})"]).format(text)

    for text in (expression(3) for _ in range(300)):
        in_python = re.sub(r"[\w.]+", lambda tag: str(tag[0] in tags), text)
        in_python = in_python.replace("&&", "and").replace("||", "or").replace("!", "not ")
        assert is_built("a.go", f"// Licence\n\n//go:build {text}\n\npackage a", tags) == eval(in_python), text
    lines = ["linux", "db && (slow || !cgo)", "!db", "windows && e2e", "ignore"]
    assert tags_to_build([("a_test.go", f"//go:build {line}") for line in lines], tags) == ["db", "slow"]


def test_goflags_are_quoted_as_go_reads_them_and_the_linkers_split_no_cache():
    for value in ("-s", "-X=a.b=it's", r"-X=a.b=c\d", "-X 'a.b=c d'", '-X "a.b=c"', "-s\t-w"):
        flags = {"ldflags": value, "tags": "a"}
        assert flags_in({"GOFLAGS": as_goflags(flags)}, ()) == flags
    assert as_goflags({"ldflags": """-X 'a.b=c' -extldflags "-static" """, "race": "true"}) == "-race=true"
    variables = {"GOFLAGS": "-race '-ldflags=-X m.built=12:00:01' -short", "CGO_ENABLED": "1", "ZONE": "a"}
    assert for_the_compiler(variables) == {"GOFLAGS": "-race=true", "CGO_ENABLED": "1"}


WORKFLOW = """
on: push
jobs:
  test:
    runs-on: ubuntu-latest
    env: {GREETING: hello}
    steps:
      - run: sudo apt-get install -y libsodium-dev
      - run: go test -tags stated ./...
"""


def test_an_awkward_project_is_mined_and_a_box_gets_only_its_own_bases_builds(usable, tmp_path):
    """It demands a patch of Go that does not exist, links a C library, and has tests that always panic."""
    repo = Repo(tmp_path / "repo", date="2026-06-01")
    old = '//go:build stated && slow\n\npackage a\nimport ("os"; "testing")\nfunc TestOld(t *testing.T) {}\n'
    source = 'package a\n// #cgo LDFLAGS: -lsodium\n// #include "../size.h"\nimport "C"\nvar Note = "{}"\n{}'.format
    size = "func Size(n int) int { return helper() * int(C.crypto_box_seedbytes()) * C.UNIT * n }\n"
    start = {
        ".github/workflows/ci.yml": WORKFLOW,
        "go.mod": "module m\n\ngo 1.26.98\n",
        "size.h": "#include <sodium.h>\n#define UNIT 2\n",
        "a/a.go": source("MARKER-OF-THE-FIRST", size),
        "a/helper_linux.go": "package a\nfunc helper() int { return 1 }\n",
        "a/a_test.go": 'package a\nimport "testing"\nfunc TestNeedsRoot(t *testing.T) { panic(helper()) }\n'
        + "".join(f"func TestAlso{n}(t *testing.T) {{ go panic(1); select {{}} }}\n" for n in range(6)),
        "a/size_test.go": old + "var _ = os.Exit\n",
        "other/other.go": 'package other\nvar Note = "MARKER-OF-BOTH"\n',
    }
    first = repo.commit("Start", start)
    base = repo.commit("Reword", {"a/a.go": source("MARKER-OF-A-LATER-COMMIT", size)})
    new_test = 'func TestSize(t *testing.T) { if Size(1) != 32 || os.Getenv("GREETING") != "hello" { t.Fail() } }\n'
    fix = {
        "size.h": start["size.h"].replace("2", "1"),  # Go itself would not notice
        "a/size_test.go": old + new_test,
        "a/helper_windows_test.go": "package a\nfunc helper() int { return 2 }\n",
    }
    fixed = repo.commit("Fix Size, which returns twice the number of bytes that a seed has", fix)
    study = StudyFolder.of(repo, tmp_path / "study")
    task = study.mined()[fixed]
    assert (task["fail_to_pass"], task["pass_to_pass"]) == (["m/a::TestSize"], ["m/a::TestOld"]), task

    with open_context(Study(study.path), Progress()) as context:
        environments, repository = context.environments, context.repository
        (stored,) = TaskStore(context.study).accepted()
        environment = TaskStore(context.study).environment(stored, stored.validation)

        def markers(commit):
            script = "go build -v ./... 2>&1; grep -RIoh --text 'MARKER-OF-[A-Z-]*[EHT]' /opt/go-* $HOME | sort -u"
            files = repository.files(repository.tree(commit))
            with environments.open(replace(environment, base=commit), files, [], Resources()) as held:
                return held.run(["sh", "-c", script], 600).output.split()

        assert markers(base) == ["MARKER-OF-A-LATER-COMMIT", "MARKER-OF-BOTH"]
        assert markers(first) == ["MARKER-OF-BOTH", "MARKER-OF-THE-FIRST"]
        trees = repository.tree(base), repository.tree(fixed)
        rules = context.study.projects[0].path_rules(BuiltInPatterns())
        tests = HiddenTests(environments, environment, rules, *trees, ["a/size_test.go"])
        assert tests.run(tests.reference_fix, Resources(), 600).satisfies(task["fail_to_pass"])


def test_the_pool_loses_the_entries_that_were_used_longest_ago(tmp_path):
    names = ["ff/old-d", "00/older-d", "00/newest-d", "ab/new-d"]
    write(tmp_path, dict.fromkeys([*names, "trim.txt"], "x" * 100))
    for name, used in zip(names, (20, 10, 1000, 30), strict=True):
        os.utime(tmp_path / name, (used, used))
    subprocess.run(["sh", "-ec", SHRINK, "sh", "250"], cwd=tmp_path, check=True)
    assert {path.name for path in tmp_path.rglob("*") if path.is_file()} == {"newest-d", "new-d", "trim.txt"}


def test_a_changed_script_or_helper_brings_in_no_unrelated_package():
    modules = {
        "api/a_test.go": 'import "m/server"\nfilepath.Glob("test/*")',
        "script/runs/a_test.go": 'exec.Command("../test/setup.sh")',
        "server/a_test.go": "",
        "web/a_test.go": 'os.ReadDir(filepath.Join("..", "testdata", "cases"))',
        "server/inner/a_test.go": "",
    }
    assert choose_test_files(modules, ["script/test/setup.sh"], {}) == ["script/runs/a_test.go"]
    assert choose_test_files(modules, ["script/test/other.sh"], {}) == []
    assert choose_test_files(modules, ["server/helpers_test.go"], {}) == ["server/a_test.go"]
    assert choose_test_files(modules, ["server/testdata/x.json"], {}) == ["server/a_test.go"]
    assert choose_test_files(modules, ["testdata/cases/x.json"], {}) == ["web/a_test.go"]


def test_a_package_that_does_not_compile_is_told_from_one_that_crashed():
    def report(*events, text=""):
        lines = [json.dumps(dict(zip(("Action", "Package", "Test"), event, strict=False))) for event in events]
        return read_report("go", ["\n".join([*lines, text]).encode()], 1, "canary")

    whole = [("run", "a", "TestX"), ("pass", "a", "TestX"), ("run", "a", "Test_canary"), ("fail", "a", "Test_canary")]
    old_style = report(*whole, text="b/x_test.go:3: undefined: Y\nFAIL\tb [build failed]\n")
    assert old_style.satisfies(["a::TestX"])
    assert "undefined: Y" in old_style.unloaded["b::"]
    assert not report(*whole, ("run", "b", "TestY"), ("pass", "b", "TestY")).satisfies(["b::TestY"])


def test_a_patch_that_does_not_compile_is_not_called_a_cheat():
    report = read_report("go", [b"x.go:3: syntax error\nFAIL\ta [build failed]\n"], 1, "canary")
    assert judge(lambda: TestRun(**vars(report)), frozenset("a"), frozenset("a")).reason == "tests_did_not_load"


def test_only_the_tests_side_of_a_clash_is_renamed():
    tests = 'package n\nvar (\n\tlimit = 1\n)\nfunc abs{0}() {{ x.abs{0}(); "abs"; abs{0}(limit) }}\nfunc init() {{}}\n'
    package = {
        "n.go": "package n\nconst (\n\tabs = 1\n)\nfunc init() {}\nfunc Check() {}\nvar s = `\nfunc limit()`\n",
        "n_test.go": tests.format("") + "func Check() {}\n",
        "outside_test.go": "package n_test\nfunc abs() {}\n",
    }
    assert renamed(package, clashes_in(package), "2") == {"n_test.go": tests.format("2") + "func Check() {}\n"}


def test_failures_of_a_package_count_and_tests_run_as_the_makefile_runs_them(usable, tmp_path):
    repo = Repo(tmp_path / "repo", date="2025-10-01")
    makefile = (
        "export ZONE = a b\nTAGS := extra\ntest: lint\n\tgo vet ./...\n"
        "\tMORE=c go test -tags $(TAGS) -short -run None -count 9 -ldflags '-X m/made.Version=1' $$(go list ./...)\n"
        "lint:\n\tgolangci-lint run\n"
    )
    repo.commit("Start", {"go.mod": "module m\n\ngo 1.22\n", "Makefile": makefile})
    start = 'package {}\nimport ("os"; "testing")\nvar _ = os.Exit\nfunc TestA(t *testing.T) {{ {} }}\n{}'.format
    main = "func TestMain(m *testing.M) {{ {} }}".format
    made = """
        //go:build extra

        package made
        import ("os"; "path/filepath"; "testing")
        func TestA(t *testing.T) {
            files, _ := filepath.Glob("*")
            stated := os.Getenv("ZONE") + os.Getenv("MORE") + Version
            if stated != "a bc1" || !testing.Short() || len(files) != 2 { t.Fail() }
            _, os.Stdout, _ = os.Pipe()
        }
    """
    clash = """
        package clash
        import "testing"
        func want() int { return 1 }
        func size() int { return 2 }
        type row struct {
            want, size int
        }
        type other struct{}
        func (other) size() int { return size() }
        func TestA(t *testing.T) {
            r, b := row{want: want(), size: size()}, box{size: size()}
            if r.want+r.size+b.size+(other{}).size() != 7 { t.Fail() }
        }
    """
    files = {
        "leaks/a_test.go": start("leaks", "", main("if m.Run() == 0 { os.Exit(1) }")),
        "panics/a_test.go": start("panics", "", main('m.Run(); panic("late")')),
        "fails/a_test.go": start("fails", "t.Fail()", ""),
        "skips/a_test.go": start("skips", "", main("os.Exit(0)")),
        "made/a.go": "package made\nvar Version string\n",
        "made/a_test.go": made,
        "clash/a.go": "package clash\nfunc want() {}\nfunc size() {}\ntype box struct{ size int }\n",
        "clash/a_test.go": clash,
    }
    with scorer(usable("auto"), repo, "go") as run_tests:
        run = run_tests(files)
    assert run.passed == {f"m/{name}::TestA" for name in ("leaks", "panics", "made", "clash")}, run.exit.output
    assert run.stray_failures.keys() == {"m/leaks::(status)", "m/panics::(status)"}
    assert "m/fails::(status)" in run.stray_places
