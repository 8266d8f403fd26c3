"""Runs a candidate's tests before and after its fix, through the real scorer, to see which ones flip."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from twoarm.environments.exams import TestRun
from twoarm.environments.reports import Outcome
from twoarm.environments.test_files import function_of
from twoarm.mining.new_names import NewNames
from twoarm.mining.reasons import Dropped
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.settings import ValidationSettings

# Tests count as hung after this long, or after this many times what they take with the fix.
HANG_SECONDS, HANG_FACTOR = 10, 5
_MOST_RESTARTS = 4
_FAILING = ("failed", "error", "unfinished")
_MISSING_SOFTWARE = re.compile(r"ModuleNotFoundError|ImportError|PackageNotFoundError|Cannot find (module|package)")


@dataclass
class Flips:
    fail_to_pass: set[str] = field(default_factory=set)
    pass_to_pass: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)
    hang_seconds: int | None = None


class FlipFinder:
    def __init__(
        self,
        tests: HiddenTests,
        new_tests: Collection[str],
        new_names: NewNames,
        settings: ValidationSettings,
        log: list[str],
    ) -> None:
        self._tests = tests
        self._new_tests = new_tests
        self._new_names = new_names
        self._settings = settings
        self._resources = settings.resources
        self._log = log
        self._flips = Flips()

    def find(self) -> Flips:
        flips = self._flips
        self._log.append("== A runner's own counts and status may include canaries, which twoarm adds and which fail.")
        first = self._with_fix(0)
        patience = min(self._settings.test_seconds, max(HANG_SECONDS, math.ceil(HANG_FACTOR * first.exit.seconds)))
        roles = self._roles(first, patience, 0) if first.passed else {}
        if "fail_to_pass" not in roles.values():
            raise self._why_nothing_flips(first, roles)
        # Each pass has another hash seed, so that tests which lean on the order of a set show up.
        for seed in range(1, self._settings.passes):
            again = self._roles(self._with_fix(seed), patience, seed)
            roles = {test: roles[test] if roles.get(test) == again.get(test) else "unstable" for test in roles | again}
        for test, role in roles.items():
            if role in ("fail_to_pass", "pass_to_pass"):
                (flips.fail_to_pass if role == "fail_to_pass" else flips.pass_to_pass).add(test)
            else:
                flips.left_out[test] = role
        if not flips.fail_to_pass:
            raise Dropped("unstable_tests", _listed([t for t, role in roles.items() if role == "unstable"]))
        if "unstable" in roles.values():
            flips.flags.add("unstable_tests_left_out")
        if suspects := self._new_names.suspects() - {role.partition(": ")[2] for role in roles.values()}:
            self._log.append(
                f"== Words of both the fix and its tests, and not of the statement: {', '.join(sorted(suspects)[:20])}"
            )
            flips.flags.add("may_need_new_name")
        return flips

    def _with_fix(self, seed: int) -> TestRun:
        run = self._tests.run(self._tests.reference_fix, self._resources, self._settings.test_seconds, seed)
        self._record(f"with the fix, pass {seed + 1}", run)
        if run.completed and run.passed and not run.can_fail:
            raise Dropped("tests_cannot_run", "Tests that were written to fail did not, so a pass would prove nothing.")
        if not run.completed:
            never_began = not run.outcomes and not run.exit.limit
            raise Dropped("tests_cannot_run" if never_began else "tests_did_not_finish", run.exit.summary())
        return run

    def _roles(self, fixed: TestRun, patience: int, seed: int) -> dict[str, str]:
        """For each test that ran with the fix: what it is good for, or why it is left out."""
        before, messages = self._on_base(fixed, patience, seed)
        roles = {}
        for test, after in fixed.outcomes.items():
            if after != "passed":
                roles[test] = "skipped_with_fix" if after == "skipped" else "fails_with_fix"
            elif before.get(test) == "passed":
                roles[test] = "pass_to_pass"
            elif before.get(test) not in _FAILING:
                roles[test] = "not_run_on_base"
            elif name := self._new_names.missing_in(messages.get(test, ""), test):
                roles[test] = f"needs_new_name: {name}"
            else:
                roles[test] = "fail_to_pass"
        return roles

    def _on_base(self, fixed: TestRun, patience: int, seed: int) -> tuple[dict[str, Outcome], dict[str, str]]:
        """The hang or crash may be the bug, so the tests after it are run in a new box."""
        outcomes: dict[str, Outcome] = {}
        messages: dict[str, str] = {}
        for _ in range(1 + _MOST_RESTARTS):
            # Twice what a trial gets, so that an empty change cannot scrape through there.
            run = self._tests.run({}, self._resources, 2 * patience, seed, skip=outcomes)
            self._record(f"on the base, pass {seed + 1}", run)
            if run.exit.limit == "time":
                self._flips.hang_seconds = patience
                self._flips.flags.add("hangs_on_base")
            nothing_loaded = not (run.completed or run.outcomes or run.unloaded or outcomes)
            for place, message in ({"": run.exit.output[-8000:]} if nothing_loaded else run.unloaded).items():
                for test in (t for t in fixed.outcomes if t.startswith(place)):
                    outcomes[test], messages[test] = "error", message
                    self._flips.flags.add("tests_do_not_load_on_base")
            outcomes |= run.outcomes
            messages |= run.messages
            if run.completed or not run.outcomes or outcomes.keys() >= fixed.outcomes.keys():
                break
        return outcomes, messages

    def _why_nothing_flips(self, fixed: TestRun, roles: Mapping[str, str]) -> Dropped:
        if names := sorted({role.partition(": ")[2] for role in roles.values() if role.startswith("needs_new_name")}):
            return Dropped("needs_new_name", ", ".join(names))
        for place, message in {**fixed.skipped_files, **fixed.unloaded}.items():
            return Dropped("tests_cannot_run", f"{place.rstrip(':')}:\n{message[-800:]}")
        not_passed = {test: outcome for test, outcome in fixed.outcomes.items() if outcome != "passed"}
        for test, outcome in not_passed.items():
            message = fixed.messages.get(test, "")
            is_new = function_of(test) in self._new_tests
            if outcome == "error" or _MISSING_SOFTWARE.search(message) or (outcome == "skipped" and is_new):
                return Dropped("tests_cannot_run", f"{test}:\n{message[-800:]}")
        if failed := [test for test, outcome in not_passed.items() if outcome == "failed"]:
            return Dropped("fails_with_fix", _listed(failed))
        return Dropped("no_test_flips") if fixed.passed else Dropped("tests_cannot_run", fixed.exit.summary())

    def _record(self, label: str, run: TestRun) -> None:
        heading = f"== Tests {label}: {len(run.passed)} of {len(run.outcomes)} passed"
        self._log.append(f"{heading} in {run.exit.seconds:.1f} s\n{run.exit.summary(lines=25)}")


def _listed(tests: list[str]) -> str:
    return "\n".join(sorted(tests)[:10])
