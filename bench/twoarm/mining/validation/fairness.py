"""Makes the statement and the tests that flip agree, so that any right fix of what is stated passes.

A thin statement gains an observed failure. A test that needs more than is stated is left out, or else what it needs is
added. Nothing is added to a statement that is not mining's own.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from twoarm.mining.fix import Fix, names_in
from twoarm.mining.kind import is_restyle
from twoarm.mining.reasons import Dropped
from twoarm.mining.remedy import states_symptom
from twoarm.mining.statement import is_empty
from twoarm.mining.validation.fix_parts import FixParts
from twoarm.mining.validation.observed_failure import observed_failure
from twoarm.mining.validation.private_details import Variant, mocked_in, renamed, reworded
from twoarm.mining.validation.reported_bug import ReportedBug
from twoarm.mining.validation.written_tests import WrittenTests
from twoarm.repository.trees import Changes
from twoarm.toolchains.reports import TestReport
from twoarm.toolchains.test_run import TestRun

_MOST_TRIED = 30  # tests, in search of one whose failure is short
_PRIVATE_NAME = re.compile(r"\b_[a-z]\w*[^\W_]\b")
_RAISED = re.compile(r"\b(?:raise|throw new) (?:\w+\.)*(\w+(?:Error|Exception))\b")


@dataclass(frozen=True)
class Leeway:
    """What may be done for a statement, and what the user has set aside."""

    may_add: bool
    needs_example: bool
    overruled: frozenset[str]


@dataclass
class Agreement:
    """The tests to leave out, each with its reason, and what to add to the statement."""

    left_out: dict[str, str] = field(default_factory=dict)
    failure: str = ""
    facts: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # details that the tests may need, where an experiment broke

    @property
    def additions(self) -> dict[str, str]:
        """By the step of `statement_source`."""
        return {
            step: text for step, text in {"failure": self.failure, "wording": "\n\n".join(self.facts)}.items() if text
        }


class Fairness:
    """One candidate's experiments. `run` runs the tests on the changed reference, and logs that under a label."""

    def __init__(
        self,
        fix: Fix,
        tests: WrittenTests,
        code: Mapping[str, str],
        leeway: Leeway,
        run: Callable[[str, Changes], TestRun],
    ) -> None:
        self._fix, self._tests, self._code, self._leeway, self._run = fix, tests, code, leeway, run
        self._parts = FixParts(fix, lambda changes: run("without a part of the fix", changes))
        self.bug = ReportedBug(fix, tests, self._parts)
        self._found = Agreement()
        self._shown: str | None = None  # the test whose failure the statement has

    def settle_details(self, roles: Mapping[str, str], base: TestReport) -> Agreement:
        """Finds the tests that need the reference's own names or words. `base` is their run before the fix."""
        found, texts = self._found, {**self._tests.modules, **self._fix.tests.after}
        is_wanted = "needs_new_name" not in self._leeway.overruled
        for test in self._flips(roles) if is_wanted else ():
            if name := mocked_in(self._fix, self._tests.text_of(test)):
                found.left_out[test] = f"needs_new_name: a call of {name}"
        if is_wanted and (variant := renamed(self._fix, texts, self._code)):
            found.left_out |= self._needing(variant, roles)
        if self._leeway.may_add and self._leeway.needs_example:
            self._show_one(self._flips(roles), base)
        told = replace(self._fix, statement=f"{self._fix.statement}\n{found.failure}")
        for variant in reworded(told, texts) if is_wanted and self._flips(roles) else ():
            needing = self._needing(variant, roles)
            if needing and self._leeway.may_add and variant.fact and self._cannot_spare(needing, roles):
                found.facts.append(variant.fact)
            else:
                found.left_out |= needing
        return found

    def settle_scope(self, roles: Mapping[str, str]) -> Agreement:
        """Finds the tests that need a second change. Raises `Dropped` if what is left is no fair bug fix."""
        found, flips = self._found, self._flips(roles)
        self._require_bug(flips)
        told = self._shown if self._shown in flips else self.bug.nearest_first(flips)[0]
        needs = self.bug.second_changes(flips, told)
        if part := needs.get(told):  # one test checks both changes
            run = self._parts.run_without(part)
            second = observed_failure(self._tests, told, run.messages.get(told, "")) if self._leeway.may_add else None
            if not second and needs.keys() >= flips:
                raise Dropped("other_tests_flip", f"{told} also needs the change to {part}")
            if second:
                needs = {test: each for test, each in needs.items() if each != part}
            if second and second != found.failure:
                found.failure = f"{found.failure}\n\n{second}".strip()
        found.left_out |= {test: f"needs_second_change: {part}" for test, part in needs.items()}
        if self._leeway.may_add:
            found.facts += self._error_types(self._flips(roles))
        return found

    def _flips(self, roles: Mapping[str, str]) -> set[str]:
        return {test for test, role in {**roles, **self._found.left_out}.items() if role == "fail_to_pass"}

    def _needing(self, variant: Variant, roles: Mapping[str, str]) -> dict[str, str]:
        """The new roles of the flipping tests that the same fix fails, once it has other words or names."""
        run = self._run(f"with the fix, but without {variant.detail}", self._fix.edited(variant.texts))
        failed = self._flips(roles) - run.passed
        if not variant.may_not_load and not run.outcomes.keys() >= failed:  # the change itself broke the build
            self._found.unchecked.append(variant.detail)
            failed.intersection_update(run.outcomes)
        return dict.fromkeys(failed, f"needs_new_name: {variant.detail}")

    def _cannot_spare(self, needing: Mapping[str, str], roles: Mapping[str, str]) -> bool:
        """Whether the reported bug would go untested without these tests."""
        rest = {**roles, **self._found.left_out, **needing}
        return self._shown in needing or not self._flips(rest) or bool(self.bug.doubt(rest))

    def _show_one(self, flips: set[str], base: TestReport) -> None:
        """Takes the first failure of the nearest test that keeps to public names. Every other stays hidden."""
        nearest = self.bug.nearest_first(flips)[:_MOST_TRIED]
        for test in sorted(nearest, key=lambda test: bool(_PRIVATE_NAME.search(self._tests.text_of(test)))):
            has_hung = base.outcomes.get(test) == "unfinished"
            if failure := observed_failure(self._tests, test, base.messages.get(test, ""), has_hung):
                self._shown, self._found.failure = test, failure
                return

    def _require_bug(self, flips: set[str]) -> None:
        statement, overruled = self._fix.statement, self._leeway.overruled
        is_bare = self._leeway.may_add and self._leeway.needs_example and not self._found.failure
        is_no_bug = is_restyle(statement) or (is_bare and not states_symptom(statement))
        if is_no_bug and "only_snapshots" not in overruled and all(map(self._tests.is_snapshot, flips)):
            raise Dropped("only_snapshots", "\n".join(sorted(flips)[:10]))
        if is_bare and is_empty(statement) and "no_symptom" not in overruled:
            raise Dropped("no_symptom")

    def _error_types(self, flips: set[str]) -> list[str]:
        """Another fix might refuse the same input with another error."""
        source = self._fix.source
        raised = {name for path in source.after for name in _RAISED.findall(source.added(path))}
        raised &= names_in(self._tests.added) & names_in(*map(self._tests.text_of, flips))
        untold = sorted(raised - names_in(self._fix.statement, self._found.failure))
        return [f"What is refused should raise {' or '.join(f'`{name}`' for name in untold)}."] if untold else []
