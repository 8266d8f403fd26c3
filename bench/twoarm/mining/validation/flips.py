"""Runs a candidate's tests before and after its fix, through the real scorer, to see which ones flip."""

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import accumulate

from twoarm.core.error_text import error_excerpt
from twoarm.mining.fix import Fix
from twoarm.mining.reasons import VALIDATION_FLAGS, Dropped
from twoarm.mining.validation.fairness import Fairness, Leeway
from twoarm.mining.validation.private_details import NewNames
from twoarm.mining.validation.reported_bug import Unproven
from twoarm.mining.validation.written_tests import WrittenTests
from twoarm.repository.trees import Changes
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.study import ValidationSettings
from twoarm.toolchains.reports import TestReport, function_of
from twoarm.toolchains.test_files import CODE
from twoarm.toolchains.test_run import TestRun

# Tests count as hung after this long, or after this many times what they take with the fix.
HANG_SECONDS, HANG_FACTOR = 10, 5
_REPEATED_SECONDS = 2  # of old tests that do not flip, later runs take the quickest, up to this much
_MOST_RESTARTS = 4
_LINES_SHOWN = 15
_MOST_FAILURES = 20  # of which a task keeps the message
_FAILING = ("failed", "error", "unfinished")
_NEVER_RAN = "The runner never ran it. An option, a marker or a build tag may leave it out."
# Raised in whichever test runs when an earlier one's garbage is collected, or its thread ends.
_LEFT_BY_ANOTHER = re.compile(r"unraisable ?exception|unhandled ?thread ?exception", re.I)
_MISSING_SOFTWARE = re.compile(r"ModuleNotFoundError|ImportError|PackageNotFoundError|Cannot find (module|package)")


@dataclass
class Flips:
    """A candidate's tests, by what each is good for."""

    fail_to_pass: set[str] = field(default_factory=set)
    pass_to_pass: set[str] = field(default_factory=set)
    run_once: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # by test, its message on the base
    additions: dict[str, str] = field(default_factory=dict)  # to the statement
    evidence: dict[str, str] = field(default_factory=dict)  # by flag
    hang_seconds: int | None = None


class FlipFinder:
    """Runs one candidate's tests. A test's role is `fail_to_pass`, `pass_to_pass`, or why it is left out."""

    def __init__(
        self,
        tests: HiddenTests,
        fix: Fix,
        written: WrittenTests,
        code: Mapping[str, str],
        leeway: Leeway,
        settings: ValidationSettings,
        log: list[str],
    ) -> None:
        """`code` is the text of the project's source."""
        self._tests, self._fix, self._written = tests, fix, written
        self._fairness = Fairness(fix, written, code, leeway, self._with_other_fix)
        self._bug = self._fairness.bug
        self._new_names = NewNames(fix.source, fix.tests.after, fix.statement)
        self._allows_new_names = "needs_new_name" in leeway.overruled
        self._settings = settings
        self._resources = settings.resources
        self._log = log
        self._flips = Flips()
        self._patience = settings.test_seconds
        self._strays_with_fix: set[str] = set()
        self._spared: set[str] = set()  # the tests that later runs need not run

    def find(self, tried: TestRun | None = None) -> Flips:
        """The fair and stable tests. Raises `Dropped` unless one of the reported bug flips.

        `tried` is a run with the fix that has been made already, and serves for the first pass.
        """
        flips = self._flips
        self._log.append("== A runner's own counts and status may include canaries, which twoarm adds and which fail.")
        first = self._with_fix(0, tried)
        self._strays_with_fix = first.stray_places
        self._patience = min(self._patience, max(HANG_SECONDS, math.ceil(HANG_FACTOR * first.exit.seconds)))
        base = self._on_base(first, 0)
        roles = self._roles(first, base)
        if not _flipping(roles):
            raise self._why_nothing_flips(first, roles)
        roles, run_once = self._after_later_passes(first, roles)
        if not _flipping(roles):
            raise Dropped("unstable_tests", _listed([t for t, role in roles.items() if role == "unstable"]))
        roles |= self._fairness.settle_details(roles, base).left_out
        if not _flipping(roles):
            raise self._why_nothing_flips(first, roles)
        if doubt := self._bug.doubt(roles):
            if doubt.tests:
                raise _why_unproven(first, doubt.tests[0], doubt.finding)
            raise Dropped("other_tests_flip", doubt.finding)
        agreement = self._fairness.settle_scope(roles)

        for test, role in (roles | agreement.left_out).items():
            if role in ("fail_to_pass", "pass_to_pass"):
                (flips.fail_to_pass if role == "fail_to_pass" else flips.pass_to_pass).add(test)
            else:
                flips.left_out[test] = role
        flips.run_once = flips.pass_to_pass & run_once
        flips.additions = agreement.additions
        flips.failures = {test: base.why_not_passed(test) for test in sorted(flips.fail_to_pass)[:_MOST_FAILURES]}
        found = {
            "unstable_tests_left_out": [test for test, role in roles.items() if role == "unstable"],
            "may_need_new_name": agreement.unchecked,
            "tests_in_base": self._written.marked_in_base(flips.fail_to_pass),
        }
        flips.evidence |= {flag: f"{VALIDATION_FLAGS[flag]}\n{_listed(each)}" for flag, each in found.items() if each}
        return flips

    def require_no_lint(self, tests: HiddenTests) -> None:
        """Raises `Dropped` if the test command fails on the fix once that is untidy, though no test does."""
        self._tests = tests
        untidy = {path: f"{text} \n\n\n" for path, text in self._fix.source.after.items() if CODE.fullmatch(path)}
        run = self._with_other_fix("with the fix, and blank lines after it", self._fix.edited(untidy))
        if not run.exit.limit and (not run.outcomes or run.stray_failures.keys() - self._strays_with_fix):
            advice = "The command fails if a file ends in blank lines. Take lint and format checks out of `custom.test`"
            raise Dropped("tests_cannot_run", f"{advice}, since they would favour an arm.\n{run.exit.summary()}")

    def _after_later_passes(self, first: TestRun, roles: dict[str, str]) -> tuple[dict[str, str], set[str]]:
        """The roles that hold in every pass, and the tests that the later passes left out."""
        later = self._settings.passes - 1
        self._spared = self._slow_old_tests(first, roles) if later else set()
        if self._spared:
            found: list[dict[str, str]] = []
            try:
                for seed in range(1, later + 1):
                    found.append(self._pass(seed, is_last=seed == later))
            except Dropped:
                if found:
                    raise
            if _flipping(roles) <= set().union(*map(_flipping, found)):
                merged = reduce(partial(_merged, spared=self._spared), found, roles)
                return merged, {test for each in found for test in self._spared - each.keys()}
            # A test that never flips now may need the others to run first. A flaky one must gain nothing by that.
            wavering = (test for test in _flipping(roles) if len({each.get(test) for each in found}) > 1)
            roles = roles | dict.fromkeys(wavering, "unstable")
            self._log.append("== The tests behave otherwise without the slow old ones, so all are run again.")
            self._spared, later = set(), 2 * later
        for seed in range(1, later + 1):
            if _flipping(roles):
                roles = _merged(roles, self._pass(seed, is_last=seed == later))
        return roles, set()

    def _slow_old_tests(self, first: TestRun, roles: Mapping[str, str]) -> set[str]:
        """The slowest of those that the fix neither wrote nor mended. A function's cases go together, as Go skips."""
        seconds = defaultdict[str, float](float)
        for test in roles:
            seconds[function_of(test)] += first.seconds.get(test, 0)
        if sum(seconds.values()) <= _REPEATED_SECONDS:
            return set()
        own = set(map(function_of, _flipping(roles).union(filter(self._written.is_own, roles))))
        old = sorted(seconds.keys() - own, key=seconds.__getitem__)
        totals = accumulate(seconds[function] for function in old)
        slow = {function for function, total in zip(old, totals, strict=True) if total > _REPEATED_SECONDS}
        return {test for test in roles if function_of(test) in slow}

    def _pass(self, seed: int, is_last: bool) -> dict[str, str]:
        """Each has another hash seed, so that tests which lean on the order of a set show up.

        The last has new workspaces, as a trial does.
        """
        fixed = self._with_fix(seed, is_fresh=is_last)
        return self._roles(fixed, self._on_base(fixed, seed, is_fresh=is_last))

    def _run(
        self, changes: Changes, seconds: float, seed: int = 0, skip: Iterable[str] = (), is_fresh: bool = False
    ) -> TestRun:
        return self._tests.run(changes, self._resources, seconds, seed, self._spared.union(skip), is_fresh=is_fresh)

    def _with_other_fix(self, label: str, changes: Changes) -> TestRun:
        run = self._run({**self._tests.reference_fix, **changes}, 2 * self._patience)
        self._record(label, run)
        return run

    def _with_fix(self, seed: int, tried: TestRun | None = None, is_fresh: bool = False) -> TestRun:
        # After the first pass, it is known how long the tests take.
        seconds = min(self._settings.test_seconds, 6 * self._patience)
        run = tried or self._run(self._tests.reference_fix, seconds, seed, is_fresh=is_fresh)
        self._record(f"with the fix, pass {seed + 1}", run)
        if run.completed and run.passed and not run.can_fail:
            raise Dropped("tests_cannot_run", "Tests that were written to fail did not, so a pass would prove nothing.")
        if not run.completed:
            never_began = not run.outcomes and not run.exit.limit
            raise Dropped("tests_cannot_run" if never_began else "tests_did_not_finish", run.exit.summary())
        return run

    def _roles(self, fixed: TestRun, base: TestReport) -> dict[str, str]:
        """For each test that ran with the fix: what it is good for, or why it is left out."""
        before, messages = base.outcomes, base.messages
        roles = {}
        for test, after in fixed.outcomes.items():
            if test in fixed.known_failures:
                roles[test] = "known_failure"
            elif after != "passed":
                roles[test] = "skipped_with_fix" if after == "skipped" else "fails_with_fix"
            elif before.get(test) == "passed":
                roles[test] = "pass_to_pass"
            elif before.get(test) not in _FAILING:
                roles[test] = "not_run_on_base"
            elif _LEFT_BY_ANOTHER.search(messages.get(test, "")) and not self._written.is_own(test):
                roles[test] = "disturbed_on_base"
            elif not self._allows_new_names and (name := self._new_names.missing_in(messages.get(test, ""))):
                roles[test] = f"needs_new_name: {name}"
            else:
                roles[test] = "fail_to_pass"
        return roles

    def _on_base(self, fixed: TestRun, seed: int, is_fresh: bool = False) -> TestReport:
        """The hang or crash may be the bug, so the tests after it are run in a new box."""
        report = TestReport()
        outcomes, messages = report.outcomes, report.messages
        for _ in range(1 + _MOST_RESTARTS if fixed.passed else 0):
            # Twice what a trial gets, so that an empty change cannot scrape through there.
            run = self._run({}, 2 * self._patience, seed, outcomes, is_fresh)
            self._record(f"on the base, pass {seed + 1}", run)
            if run.exit.limit == "time":
                self._flips.hang_seconds = self._patience
                self._flips.evidence["hangs_on_base"] = f"The tests had not ended after {2 * self._patience} seconds."
            nothing_loaded = not (run.completed or run.outcomes or run.unloaded or outcomes)
            unloaded = {"": run.exit.output[-8000:]} if nothing_loaded else run.unloaded_beside(fixed)
            for place, message in unloaded.items():
                for test in (t for t in fixed.outcomes if t.startswith(place)):
                    outcomes[test], messages[test] = "error", message
                    self._flips.evidence["tests_do_not_load_on_base"] = f"{place}\n{message[-800:]}".strip()
            outcomes |= run.outcomes
            messages |= run.messages
            if run.completed or not run.outcomes or outcomes.keys() >= fixed.outcomes.keys():
                break
        return report

    def _why_nothing_flips(self, fixed: TestRun, roles: Mapping[str, str]) -> Dropped:
        if names := _needed_names(roles):
            return Dropped("needs_new_name", ", ".join(names))
        for place, message in {**fixed.skipped_files, **fixed.unloaded}.items():
            return Dropped("tests_cannot_run", f"{place.rstrip(':')}:\n{error_excerpt(message, _LINES_SHOWN)}")
        for test in self._bug.unproven(roles):
            return _why_unproven(fixed, test)
        if failed := [test for test, role in roles.items() if role == "fails_with_fix"]:
            return _why_unproven(fixed, Unproven(min(failed), "", "fails_with_fix"))
        return Dropped("no_test_flips") if fixed.passed else Dropped("tests_cannot_run", fixed.exit.summary())

    def _record(self, label: str, run: TestRun) -> None:
        heading = f"== Tests {label}: {len(run.passed)} of {len(run.outcomes)} passed"
        self._log.append(f"{heading} in {run.exit.seconds:.1f} s\n{run.exit.summary(lines=25)}")


def _merged(roles: Mapping[str, str], again: Mapping[str, str], spared: Collection[str] = ()) -> dict[str, str]:
    """The roles after a further pass, which need not have run the `spared` tests."""
    again = {**{test: roles[test] for test in spared}, **again}
    return {test: again[test] if roles.get(test) == again.get(test) else "unstable" for test in {**roles, **again}}


def _flipping(roles: Mapping[str, str]) -> set[str]:
    return {test for test, role in roles.items() if role == "fail_to_pass"}


def _needed_names(roles: Mapping[str, str]) -> list[str]:
    return sorted({role.partition(": ")[2] for role in roles.values() if role.startswith("needs_new_name")})


def _why_unproven(fixed: TestRun, test: Unproven, finding: str = "") -> Dropped:
    """What a test lacks, as the runner tells it."""
    if test.role.startswith("needs_new_name"):
        reason, why = "needs_new_name", f"It needs {test.role.partition(': ')[2]}."
    elif test.role == "not_run":
        folder, places = posixpath.dirname(test.name.partition("::")[0]), {**fixed.skipped_files, **fixed.unloaded}
        # Go's places are packages.
        own = (why for place, why in places.items() if test.name.startswith(place) or place.endswith(f"{folder}::"))
        reason, why = "tests_cannot_run", next(own, _NEVER_RAN)
    elif test.role == "unstable":
        reason, why = "unstable_tests", "It differs between passes."
    elif test.role == "not_run_on_base":
        reason, why = "tests_cannot_run", "It does not run before the fix."
    else:
        why = fixed.why_not_passed(test.name)
        has_failed = fixed.outcomes[test.name] in ("failed", "passed") and not _MISSING_SOFTWARE.search(why)
        reason = "fails_with_fix" if has_failed else "tests_cannot_run"
    return Dropped(reason, f"{finding}\n{test.name.rstrip(':')}:\n{error_excerpt(why, _LINES_SHOWN)}".strip())


def _listed(tests: Sequence[str]) -> str:
    return "\n".join(sorted(tests)[:10])
