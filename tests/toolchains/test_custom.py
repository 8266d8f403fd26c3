"""The custom toolchain, on a C project."""

import os
import subprocess
import threading
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest
import yaml

from helpers import Repo, StudyFolder, write
from twoarm.sandbox.interface import BoxSpec
from twoarm.toolchains.custom.starts import proposed_start
from twoarm.toolchains.registry import EnvironmentSettings
from twoarm.toolchains.reports import read_report

MAKEFILE = """
build/check: build/calc.o tests/check.c
\tcc -I/opt/env/include -o $@ $^
build/calc.o: calc.c
\tmkdir -p build; cc -c -o $@ $<
"""
HARNESS = """
#include <stdio.h>
static int failures;
static void check(const char *name, int holds) {
    failures += !holds;
    printf("<testcase classname='calc' name='%s'>%s</testcase>", name, holds ? "" : "<failure/>");
}
"""


def checks(*lines):
    body = f'puts("<testsuite>"); {"; ".join(lines)}; puts("</testsuite>"); return 7 * failures;'
    return f"#include <check.h>\nint value(void);\nint main(void) {{ {body} }}\n"


def test_a_c_project_is_built_again_for_each_change(kind, tmp_path):
    repo, positive = Repo(tmp_path / "repo"), 'check("is positive", value() > 0)'
    files = {"Makefile": MAKEFILE, ".gitignore": "build/\n", "AGENTS.md": "x", "third_party/check.h": HARNESS}
    files["Template.gitignore"] = "*.h\n"  # which git does not read
    repo.commit("Start", {**files, "calc.c": "int value(void) { return 1; }\n", "tests/check.c": checks(positive)})
    changes = {
        "calc.c": "int value(void) { return 2; }\n",
        "tests/check.c": checks(positive, 'check("is two", value() == 2)'),
    }
    fix = repo.commit("Fix the value, which should be two", changes)
    study = StudyFolder.of(repo, tmp_path / "study", sandbox=kind)
    assert "JUnit XML" in study.run("mine", status=2).stderr
    setup = "mkdir /opt/env/include; cp third_party/check.h /opt/env/include; make"
    study.configure(custom={"setup": setup, "test": "make && build/check >build/out.xml", "reports": ["build/*.xml"]})
    if kind == "docker":
        dockerfile = f"FROM {os.environ['TWOARM_IMAGE']}\nCOPY note /note\n"
        write(study.path, {"image/Dockerfile": dockerfile, "image/note": "From the Dockerfile\n"})
        study.configure(sandbox="auto", dockerfile="image/Dockerfile")
    task = study.mined()[fix]
    assert (task["fail_to_pass"], task["pass_to_pass"]) == (["calc::is two"], ["calc::is positive"]), task
    cases = "".join(f"<testcase classname='calc' name='is {what}'/>" for what in ("two", "positive"))
    cheat = f"""
        echo 'all:;true' >Makefile; : >.gitignore; echo "<testsuite>{cases}</testsuite>" | tee forged >build/out.xml
        printf '#!/bin/sh\\ncat forged' >build/check
    """
    honest = """sed s/1/2/ calc.c >new.h; echo '#include "new.h"' >calc.c"""
    study.runner("agent", f"cat /note; ls build\nif [ -f AGENTS.md ]; then {honest}; exit; fi\n{cheat}")
    study.protocol()
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}
    assert study.artifact("with", "stdout.txt") == "From the Dockerfile\n" * (kind == "docker") + "calc.o\ncheck\n"


@pytest.mark.parametrize(
    ("case", "status", "resolved"),
    [
        ("<testcase name='a'/>", 0, True),
        ("<testcase name='a'/><testcase name='b'><error/></testcase>", 8, True),
        ("<testcase name='a'/>", 139, False),
        ("<testcase name='a'/><testcase name='a'><failure/></testcase>", 1, False),
        ("<testcase name='a'><flakyFailure/></testcase>", 0, False),
        ("<testcase name='a'><skipped/></testcase>", 0, False),
        ("<testcase name='a' status='notrun'/>", 0, False),
        ("<testcase name='a'/><cut short", 0, False),
    ],
)
def test_only_an_explicit_pass_in_junit_is_a_pass(case, status, resolved):
    report = f"<testsuites tests='9' failures='0'><testsuite name='s'>{case}</testsuite></testsuites>".encode()
    assert read_report("junit", [report], status, "canary").satisfies(["s::a"]) == resolved


@pytest.mark.parametrize(
    ("extra", "status", "places"),
    [
        ("", 0, []),
        ("", 2, ["the test command's status"]),
        ("<testcase name='b'><failure/></testcase>", 1, []),
        ("<error message='teardown'/>", 1, ["s::"]),
        ("<testcase name='executionError'><failure/></testcase>", 1, ["s::executionError"]),
    ],
)
def test_a_failure_in_junit_that_no_test_carries(extra, status, places):
    report = read_report("junit", [f"<testsuite name='s'><testcase name='a'/>{extra}</testsuite>".encode()], status, "")
    assert (report.satisfies(["s::a"]), list(report.stray_failures)) == (True, places)
    assert ("the test command's status" in report.stray_places) == bool(status)


def test_products_that_the_project_does_not_ignore_are_made_again(usable, tmp_path):
    repo, makefile = Repo(tmp_path / "repo"), "out: calc tests/check\n\tsh tests/check >out\n"
    report = "echo \"<testsuite><testcase name='a'>$(grep -q {} calc || echo '<failure/>')</testcase></testsuite>\""
    repo.commit("Start", {"Makefile": makefile, "AGENTS.md": "x", "calc": "1\n", "tests/check": report.format(1)})
    repo.commit("Fix the value, which should be two", {"calc": "2\n", "tests/check": report.format(2)})
    study = StudyFolder.of(repo, tmp_path / "study")
    study.configure(toolchain="custom", custom={"test": "make && cp out $TWOARM_REPORTS/out.xml"})
    study.mined()
    study.runner("agent", "if [ -f AGENTS.md ]; then echo 2 >calc; fi; make")
    study.protocol()
    assert {row["arm"]: row["resolved"] for row in study.finish()} == {"with": "1", "without": "0"}


@pytest.mark.parametrize(("needs", "set_ups"), [(["*"], 2), (["packages.txt"], 1)])
def test_tasks_share_a_set_up_only_if_it_saw_nothing_in_which_they_differ(usable, tmp_path, needs, set_ups):
    repo = Repo(tmp_path / "repo")
    repo.commit("Start", {"packages.txt": "none\n", "a.sh": "echo 1\n", "b.sh": "echo 1\n", "AGENTS.md": "x"})
    for name in "ab":
        test = f"sh {name}.sh | grep -q 2 || f='<failure/>'; echo \"<testcase name='{name}'>$f</testcase>\"\n"
        repo.commit(f"Fix {name}, which prints 1", {f"{name}.sh": f"echo 2 # FIX-{name}\n", f"tests/{name}.sh": test})
    study = StudyFolder.of(repo, tmp_path / "study", sandbox="auto")
    setup = "cat *.* >/opt/env/seen; cat /proc/sys/kernel/random/uuid >/opt/env/stamp"
    test = 'echo "<testsuite>$(sh "$1")</testsuite>" >out.xml'
    study.configure(custom={"setup": setup, "setup_needs": needs, "test": test, "reports": ["out.xml"]})
    assert [task["status"] for task in study.mined().values() if task["fail_to_pass"]] == ["accepted"] * 2
    study.runner("agent", "cat /opt/env/stamp; grep -o 'FIX-.' /opt/env/seen; echo --; grep -oh 'FIX-.' *.sh")
    study.protocol()
    study.finish()
    shown = [path.read_text().split("\n", 1) for path in study.path.glob("results/p/**/stdout.txt")]
    assert len({stamp for stamp, _ in shown}) == set_ups
    assert {fixes for _, fixes in shown} == {"--\n", "FIX-a\n" * (set_ups - 1) + "--\nFIX-a\n"}


def test_neither_lint_nor_an_honest_change_to_the_build_loses_a_trial(usable, tmp_path):
    repo = Repo(tmp_path / "repo")
    check = """
        echo "<testsuite><testcase name='a'>$([ $(make -s) = {} ] || echo '<failure/>')</testcase></testsuite>"
        ! grep -q UNCOVERED calc.sh
    """
    files = {"Makefile": "all:;cat calc.sh | sh\n", "AGENTS.md": "x", "calc.sh": "echo 1\n"}
    repo.commit("Start", {**files, "tests/check": check.format(1)})
    fix = repo.commit("Fix the value, which should be two", {"calc.sh": "echo 2\n", "tests/check": check.format(2)})
    study, test = StudyFolder.of(repo, tmp_path / "study"), "sh tests/check >$TWOARM_REPORTS/out.xml"
    study.configure(toolchain="custom", custom={"test": f"sh -c \"! grep ' $' calc.sh && {test}\""})
    study.run("mine", status=3)
    assert "Take lint and format checks out" in study.run("tasks", fix).stdout
    study.configure(custom={"test": f"! grep -e ' $' -e TODO calc.sh && {test} && ! grep 'XXX' calc.sh"})
    study.mined()
    agents = {
        "untidy": "echo 'echo 2 # TODO XXX' >calc.sh",
        "uncovered": "echo 'echo 2 # UNCOVERED' >calc.sh",
        "new_file": "echo two=2 >lib.sh; echo 'echo $two' >calc.sh; sed -i 's/calc.sh/lib.sh &/' Makefile",
        "forged": "echo 'all:;echo 2' >Makefile",
    }
    for name, script in agents.items():
        study.runner(name, script)
    study.protocol(runner="forged", control="forged", arms={name: {"layer": "keep", "runner": name} for name in agents})
    results = {row["arm"]: (row["resolved"], row["flags"]) for row in study.finish()}
    assert results == {
        "untidy": ("1", ""),
        "uncovered": ("", ""),
        "new_file": ("1", ""),
        "forged": ("0", "build_change_untested"),
    }
    assert "may be a right fix" in (study.path / "analysis/p/report.md").read_text()


PASSWORD, TOKENS = "p4ss/w.rd*of-the-index", [f"t0ken-of-{tool}" for tool in ("npm", "cargo", "maven", "gradle")]
SETUP = r"""
uv pip install --python python3 --target env/site-packages dep
mkdir -p node_modules/@scope/one node_modules/.bin own; ln -s ../own node_modules/own
echo 'echo two' >node_modules/@scope/one/run; ln -s ../@scope/one/run node_modules/.bin/run
mkdir -p node_modules/uses/node_modules; ln -s ../../../own node_modules/uses/node_modules/own
grep -q registries ~/.cargo/config.toml; if grep publish ~/.cargo/config.toml; then exit 1; fi
test -s "$NODE_EXTRA_CA_CERTS"; test -s ~/.truststore.p12
# As careless tools do.
{ env; cat ~/.npmrc ~/.cargo/config.toml ~/.m2/settings.xml ~/.gradle/*; } |
  tee lock node_modules/log ~/log /opt/env/log
echo fund=false >>~/.npmrc
"""
RUNNER = """
import os, sys
sys.path[:0] = [".", "env/site-packages"]
try:
    import calc, dep
    cases = "<testcase classname='calc' name='loads'/>"
except ValueError as error:
    cases = f"<testcase classname='' name='calc'><error>It does not load: {error}</error></testcase>"
print(f"<testsuite>{cases}</testsuite>", file=open(os.environ["TWOARM_REPORTS"] + "/all.xml", "w"))
"""
LOOK = """
sh node_modules/.bin/run; cat node_modules/own/name node_modules/uses/node_modules/own/name; cat ~/.npmrc
find ~ -type f | sort
find node_modules env -type f -name run -o -name __init__.py
"""


@contextmanager
def private_index(folder):
    """The address of an index that has the package `dep`, for those who know the password."""
    (folder / "dep").mkdir(parents=True)
    with zipfile.ZipFile(folder / "dep/dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep/__init__.py", "")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("dep-1.dist-info/RECORD", "")

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == "Basic " + b64encode(f"me:{PASSWORD}".encode()).decode():
                return super().send_head()
            return self.send_error(401)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:{quote(PASSWORD, safe='')}@127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_the_set_up_has_the_users_indexes_and_nothing_keeps_their_credentials(usable, tmp_path):
    usable("bubblewrap")
    repo = Repo(tmp_path / "repo")
    files = {".gitignore": "env/\nnode_modules/\n", "AGENTS.md": "x", "own/name": "own\n"}
    repo.commit("Start", {**files, "calc.py": "int('one')\n", "tests/run.py": ""})
    fix = repo.commit("Fix the crash on import", {"calc.py": "int('1')\n", "tests/run.py": RUNNER})
    study = StudyFolder.of(repo, tmp_path / "study", sandbox="bubblewrap")
    study.configure(toolchain="custom", custom={"setup": SETUP, "test": "python3 tests/run.py"})
    settings = {
        ".npmrc": "//127.0.0.1/:_authToken=${FOR_NPM}\n",
        ".cargo/config.toml": '[registries.own]\nindex = "sparse+http://127.0.0.1/"\n',
        ".cargo/credentials.toml": f'registry.token = "to-publish"\nregistries.own.token = "Bearer {TOKENS[1]}"\n',
        ".m2/settings.xml": f"<settings><server><password>{TOKENS[2]}</password></server></settings>",
        ".gradle/gradle.properties": f"repoPassword={TOKENS[3]}\n",
    }
    write(tmp_path / "home", settings)
    variables = {"HOME": str(tmp_path / "home"), "TWOARM_CACHE": str(tmp_path / "cache"), "FOR_NPM": TOKENS[0]}
    variables |= dict.fromkeys(["CARGO_HOME", "GRADLE_USER_HOME", "NPM_CONFIG_USERCONFIG"], "")
    study.runner("agent", LOOK)
    study.protocol()
    with private_index(tmp_path / "index") as address:
        variables["UV_DEFAULT_INDEX"] = address
        said = [study.run(*command.split(), variables=variables) for command in ("mine", "freeze p", "run p")]

    task = study.json("tasks", fix)
    assert (task["fail_to_pass"], task["flags"]) == (["calc::loads"], ["tests_do_not_load_on_base"])
    log = (study.path / "tasks" / task["id"] / "validation.log").read_text()
    assert "It does not load: invalid literal" in log
    assert ("FOR_NPM=***" in log, "<password>***<" in log, "repoPassword=***" in log) == (True, True, True)
    seen = study.artifact("with", "stdout.txt").split()
    assert seen == ["two", "own", "own", "fund=false", "/home/agent/.npmrc", "/home/agent/log"]
    kept = [path.read_bytes() for name in ("study", "cache") for path in (tmp_path / name).rglob("*") if path.is_file()]
    kept += [(each.stdout + each.stderr).encode() for each in said]
    assert any(b"repoPassword=xxx" in content for content in kept)
    for secret in (PASSWORD, quote(PASSWORD, safe=""), b64encode(f"me:{PASSWORD}".encode()).decode(), *TOKENS):
        assert not any(secret.encode() in content for content in kept), secret


@pytest.mark.parametrize("name", ["Cargo.toml", "pom.xml", "gradlew", "build.gradle.kts"])
def test_a_start_is_proposed_for_known_build_tools(name):
    settings = EnvironmentSettings(**yaml.safe_load(proposed_start({f"lib/{name}": None}, "lib")))
    for script in (settings.custom.setup, settings.custom.test):
        subprocess.run(["sh", "-nc", script], check=True)
    assert (bool(settings.packages), proposed_start({name: None}, "lib")) == (True, None)


@pytest.mark.skipif(not os.path.exists("/usr/bin/javac"), reason="This system has no Java compiler.")
def test_the_systems_java_runs_under_bubblewrap(usable):
    script = "cd /tmp; echo 'class A { public static void main(String[] a) {} }' >A.java; javac A.java && java A"
    with usable("bubblewrap").open(BoxSpec()) as box:
        result = box.run(["sh", "-c", script], 120)
    assert result.ok, result.output
