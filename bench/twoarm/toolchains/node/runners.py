"""Node's test runners. To add one, give it an entry in RUNNERS."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from twoarm.core.files import File, Mode
from twoarm.toolchains.environment import JOB, inside_file

TYPE_TEST = re.compile(r".*-d\.[cm]?tsx?")
_ES_MODULE = re.compile(rb"^(import[ {*\"']|export )", re.M)


class Canaries(NamedTuple):
    """What is known of one test file when its canaries are written."""

    file: File
    name: str  # in their titles
    marker: str  # a name that only this file has
    skipped: Sequence[str]  # the titles of its tests that need not run


@dataclass(frozen=True)
class NodeRunner:
    """What differs between test runners. Each is started as the project's script starts it."""

    options: str  # added before the test files. They name the reporter, which writes the report `events`
    job: Sequence[File]  # the reporter and its like, which are put into JOB beside node_events.cjs
    canaries: Callable[[Canaries], Sequence[str]]  # the lines to append to a test file
    module: str = ""  # from which a test file may import `test`
    has_globals: bool = True  # whether a test file can do without that import
    config_files: Sequence[str] = ()  # patterns for those that are put back
    # How a script starts it.
    aliases: Sequence[str] = ()  # other names of its program
    mode: str = ""  # a word without which the program does something else
    commands: Sequence[str] = ()  # words after its name that choose no test file
    # Patterns for its options: those that take the next word, those whose value chooses test files, and those that
    # choose the tests or the report, or would let something other than the tests decide.
    with_value: str = ""
    filtering: str = ""
    overridden: str = ""
    takes_globs: bool = True  # else its filters are parts of a path
    # How twoarm starts it.
    program: str = "{}"  # in place of the script's word for it, which is `{}`
    keeps_filters: bool = False  # the reporter needs them, and runs only the task's files


def _vitest_canaries(canaries: Canaries) -> Sequence[str]:
    if TYPE_TEST.fullmatch(canaries.file.path):
        return ()
    module = "vite-plus/test" if b"vite-plus/test" in canaries.file.content else "vitest"
    return f'import * as {canaries.name} from "{module}";', _expect_canaries(canaries.name, canaries)


def _jest_canaries(canaries: Canaries) -> Sequence[str]:
    name, text = canaries.name, canaries.file.content
    if re.search(rb"""from ["']@jest/globals""", text):
        return f'import * as {name} from "@jest/globals";', _expect_canaries(name, canaries)
    is_required = re.search(rb"""require\(["']@jest/globals""", text)
    return (_expect_canaries('require("@jest/globals")' if is_required else "globalThis", canaries),)


def _expect_canaries(api: str, canaries: Canaries) -> str:
    code = " ".join(re.sub(r"(?m)^\s*//.*", "", inside_file("node_canaries.cjs").content.decode()).split())
    return f'void ({code})({api}, "{canaries.name}", new Set({json.dumps(canaries.skipped)}));'


def _marker(canaries: Canaries) -> Sequence[str]:
    """The reporter adds the canary, and knows the file by this even when it has been compiled."""
    return (f"if (globalThis.{canaries.marker}) globalThis.{canaries.marker}();",)


def _ava_canaries(canaries: Canaries) -> Sequence[str]:
    """A single test, since two would run at once, and so would the project's hooks for them."""
    name = canaries.name
    is_module = _ES_MODULE.search(canaries.file.content)
    claims = "(t) => t.is(1, 2), (t) => t.deepEqual([1], []), (t) => t.true(false), (t) => t.throws(() => {})"
    tries = f"const tries = await Promise.all([{claims}].map((claim) => t.try(claim)));"
    verdict = "tries.forEach((each) => each.discard()); t.true(tries.some((each) => each.passed));"
    return (
        f'import {name} from "ava";' if is_module else f'const {name} = require("ava");',
        f'{name}("has to fail: {name}", async (t) => {{ {tries} {verdict} }});',
        *_marker(canaries),
    )


def _program(name: str) -> File:
    return replace(inside_file(name), mode=Mode.EXECUTABLE)


_REPORTER = inside_file("node_reporter.cjs")
_VITEST = NodeRunner(
    options=f"--run --no-coverage --reporter={JOB}/{_REPORTER.path}",
    job=[_REPORTER],
    canaries=_vitest_canaries,
    module="vitest",
    config_files=("vite.config.*", "vitest.config.*", "vitest.workspace.*"),
    commands=("run", "watch", "dev"),
    with_value=r"(?!(--(no-.*|watch(All|man)?|run|ci|json|(collectC|c)overage(\.enabled)?|update(Snapshot)?|open|ui"
    r"|only(Changed|Failures)|lastCommit|findRelatedTests|runTestsByPath|typecheck(\.only|\.enabled)?|runInBand|dom"
    r"|forceExit|verbose|silent|colors?|cache|globals|detect\w+|passWithNoTests|logHeapUsage|noStackTrace|expand"
    r"|\w+Mocks|resetModules|isolate|threads|allowOnly)|-[iuofe])$).*",
    filtering="--testPathPatterns?",
    overridden=r"--(no-)?(watch(All)?|run|ci|json|bail|retry.*|reporters?|outputFile.*|testResultsProcessor|ui|open"
    r"|testFailureExitCode|(collectC|c)overage.*|update(Snapshot)?|changed.*|only(Changed|Failures)|lastCommit|shard"
    r"|findRelatedTests|runTestsByPath|typecheck(\.only|\.enabled)?)|-[buof]",
    takes_globs=False,
)
_NODE_TEST = NodeRunner(
    options="--",
    job=[_program("node_test_start.cjs"), inside_file("node_test_reporter.cjs")],
    canaries=_marker,
    module="node:test",
    has_globals=False,
    config_files=("node.config.json",),
    aliases=("tsx",),
    mode="--test",
    with_value=r"-[rC]|--(import|require|(experimental-)?(loader|test-isolation|config-file)|conditions|env-file.*"
    r"|disable-warning|tsconfig|test-(reporter.*|\w+-pattern|concurrency|timeout|shard|global-setup|coverage-.*))",
    overridden=r"--(watch.*|(experimental-)?test-(coverage.*|isolation)"
    r"|test-(reporter.*|only|name-pattern|shard|update-snapshots|rerun-failures))",
    program=f"{JOB}/node_test_start.cjs {{}}",
    keeps_filters=True,
)
# By the name of the program and its package. Coverage floors decide nothing, and a missing snapshot is not written.
RUNNERS = {
    "vitest": _VITEST,
    "jest": replace(
        _VITEST,
        options=f"--reporters=default --reporters={JOB}/{_REPORTER.path} --testFailureExitCode=0 --bail=0 --ci"
        " --coverage=false --runTestsByPath",
        canaries=_jest_canaries,
        module="@jest/globals",
        config_files=("jest.config.*",),
        commands=(),
    ),
    "mocha": NodeRunner(
        options=f"--reporter {JOB}/node_mocha.cjs",
        job=[inside_file("node_mocha.cjs")],
        canaries=_marker,
        module="mocha",
        config_files=(".mocharc*",),
        aliases=("_mocha", "ts-mocha"),
        with_value=r"-[rRgfOstujnp]|--(require|reporter.*|f?grep|slow|timeouts?|ui|jobs|config|package|opts|extension"
        r"|file|ignore|exclude|spec|retries|globals?|compilers|node-option|import|(experimental-)?loader|project)",
        filtering="--spec",
        overridden=r"--(reporter.*|watch.*|bail|retries|parallel|jobs|forbid-.*|inspect.*|fail-zero)|-[RObwj]",
        keeps_filters=True,
    ),
    "ava": NodeRunner(
        options="--no-fail-fast --match=",
        job=[_program("node_ava.cjs")],
        canaries=_ava_canaries,
        module="ava",
        has_globals=False,
        config_files=("ava.config.*",),
        with_value=r"--(config|concurrency|match|node-arguments|timeout)|-[cmT]",
        overridden=r"--(match|(no-)?fail-fast|tap|update-snapshots|watch)|-[mtuw]",
        program=f"{JOB}/node_ava.cjs",
    ),
    "node": _NODE_TEST,
    # It would add the files of its configuration to those that it is given, so node:test is started without it.
    "borp": replace(
        _NODE_TEST,
        aliases=(),
        mode="",
        with_value=r"-[pctXirP]|--(pattern|concurrency|timeout|coverage-exclude|ignore|reporter|post-compile|lines"
        r"|branches|functions|statements)",
        filtering="-p|--pattern",
        overridden="(?!--expose-gc).*",
        program=_NODE_TEST.program.format("node --test"),
    ),
    "vp": replace(_VITEST, module="vite-plus/test", mode="test"),
}


def runner_started_by(words: Sequence[str]) -> str | None:
    """The runner that a command starts, from its program's word on."""
    found = re.fullmatch(r"(?:\S*node_modules/\S*/|(?:\./)?bin/|\$\(.* )?([\w-]+)(?:\.[cm]?js|\))?", words[0])
    named = (name for name, runner in RUNNERS.items() if found and found[1] in (name, *runner.aliases))
    return next((name for name in named if RUNNERS[name].mode in ("", *words[1:])), None)


def runners_imported_by(text: str) -> list[str]:
    """The runners from whose module a test file takes its tests. It may take `mock` from another."""
    taken = r"""(?:import|const|let|var)\s+(?:\w+|\*|\{[^}]*?\b(?:test|it|describe|suite)\b)[^;"'()]*?"""
    modules = re.findall(rf"""{taken}(?:from\s*|require\()["']([^"']+)""", text)
    return [name for name, runner in RUNNERS.items() if runner.module in modules]
