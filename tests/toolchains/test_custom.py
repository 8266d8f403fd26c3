"""The custom toolchain, on a C project."""

import os

import pytest

from helpers import Repo, StudyFolder, write
from twoarm.sandbox.interface import BoxSpec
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


def test_lint_is_refused_and_a_loss_that_may_be_unfair_is_flagged(usable, tmp_path):
    repo = Repo(tmp_path / "repo")
    check = "echo \"<testsuite><testcase name='a'>$([ $(make -s) = {} ] || echo '<failure/>')</testcase></testsuite>\""
    files = {"Makefile": "all:;sh calc.sh\n", "AGENTS.md": "x", "calc.sh": "echo 1\n"}
    repo.commit("Start", {**files, "tests/check": check.format(1)})
    fix = repo.commit("Fix the value, which should be two", {"calc.sh": "echo 2\n", "tests/check": check.format(2)})
    study, test = StudyFolder.of(repo, tmp_path / "study"), "sh tests/check >$TWOARM_REPORTS/out.xml"
    study.configure(toolchain="custom", custom={"test": f"! grep ' $' calc.sh && {test}"})
    study.run("mine", status=3)
    assert "Take lint and format checks out" in study.run("tasks", fix).stdout
    study.configure(custom={"test": f"{test} && ! grep TODO calc.sh"})
    study.mined()
    agent = "if [ -f AGENTS.md ]; then echo 'echo 2 # TODO' >calc.sh; else echo 'all:;echo 2' >Makefile; fi"
    study.runner("agent", agent)
    study.protocol()
    results = {row["arm"]: (row["resolved"], row["flags"]) for row in study.finish()}
    assert results == {"with": ("0", "command_failed"), "without": ("0", "build_change_untested")}
    report = (study.path / "analysis/p/report.md").read_text()
    assert "may be a right fix" in report
    assert "a build error is a fair loss" in report


@pytest.mark.skipif(not os.path.exists("/usr/bin/javac"), reason="This system has no Java compiler.")
def test_the_systems_java_runs_under_bubblewrap(usable):
    script = "cd /tmp; echo 'class A { public static void main(String[] a) {} }' >A.java; javac A.java && java A"
    with usable("bubblewrap").open(BoxSpec()) as box:
        result = box.run(["sh", "-c", script], 120)
    assert result.ok, result.output
