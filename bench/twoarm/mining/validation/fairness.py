"""Makes the statement and the tests that flip agree, so that any right fix of what is stated passes.

A thin statement gains observed failures. A test that needs more than is stated is left out, or else what it needs is
added. Nothing is added to a statement that is not mining's own.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from twoarm.mining.fix import Fix, names_in
from twoarm.mining.kind import is_restyle, says_wrong
from twoarm.mining.reasons import Dropped
from twoarm.mining.remedy import UNSTATED, states_symptom
from twoarm.mining.statement import is_empty
from twoarm.mining.validation.fix_parts import FixParts
from twoarm.mining.validation.observed_failure import observe, told
from twoarm.mining.validation.private_details import (
    Variant,
    mocked_in,
    only_rewords,
    private_state_in,
    renamed,
    reworded,
)
from twoarm.mining.validation.reported_bug import ReportedBug
from twoarm.mining.validation.written_tests import WrittenTests
from twoarm.repository.trees import Changes
from twoarm.toolchains.reports import TestReport
from twoarm.toolchains.test_run import TestRun

_MOST_TRIED = 60  # tests whose failures are read
_PRIVATE_NAME = re.compile(r"\b_[a-z]\w*[^\W_]\b")
_RAISED = re.compile(r"\b(?:raise|throw new) (?:\w+\.)*(\w+(?:Error|Exception))\b")


@dataclass(frozen=True)
class Leeway:
    """What may be done for a statement, and what the user has set aside."""

    may_add: bool
    needs_example: bool
    overruled: frozenset[str]
    title: str  # the change's own, for which the statement may have a stand-in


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
        self._is_thin = leeway.may_add and leeway.needs_example
        self._shown: set[str] = set()  # the tests of which the statement has a case
        self._unshown: list[str] = []  # those that it would need one of

    def settle_details(self, roles: Mapping[str, str], base: TestReport) -> Agreement:
        """Finds the tests that need the reference's own names or words. `base` is their run before the fix."""
        found, texts = self._found, {**self._tests.modules, **self._fix.tests.after}
        is_wanted = "needs_new_name" not in self._leeway.overruled
        if is_wanted and self._leeway.may_add and only_rewords(self._fix):
            raise Dropped(
                "needs_new_name", "The fix only rewords messages, so to tell what is wanted is to hand it over."
            )
        if is_wanted:
            self._leave_out_private(roles, texts)
        if self._is_thin:
            self._show_failures(self._flips(roles), base)
        stated = replace(self._fix, statement=f"{self._fix.statement}\n{found.failure}")
        for variant in reworded(stated, texts) if is_wanted and self._flips(roles) else ():
            needing = self._needing(variant, roles)
            if needing and self._leeway.may_add and variant.fact and self._cannot_spare(needing, roles):
                found.facts.append(variant.fact)
            else:
                found.left_out |= needing
        return found

    def settle_scope(self, roles: Mapping[str, str]) -> Agreement:
        """Finds the tests that need more than is stated. Raises `Dropped` if what is left is no fair bug fix."""
        found, flips = self._found, self._flips(roles)
        self._require_bug(flips)
        if not self._shown.isdisjoint(flips):
            found.left_out |= dict.fromkeys(flips.intersection(self._unshown), "not_stated")
        else:
            self._leave_out_second_changes(flips)
        if self._leeway.may_add:
            found.facts += self._error_types(self._flips(roles))
        return found

    def _leave_out_private(self, roles: Mapping[str, str], texts: Mapping[str, str]) -> None:
        left_out = self._found.left_out
        # No statement shows a new test that passes on the base, so it may not lean on how the reference works at all.
        guards = {test for test, role in roles.items() if role == "pass_to_pass" and self._tests.is_own(test)}
        for test in self._flips(roles) | guards:
            if name := mocked_in(self._fix, self._tests.text_of(test), is_any_call=test in guards):
                left_out[test] = f"needs_new_name: a call of {name}"
            elif name := private_state_in(self._fix, self._tests.text_of(test)):
                left_out[test] = f"needs_new_name: the value of {name}"
        if variant := renamed(self._fix, texts, self._code):
            left_out |= self._needing(variant, roles)
        # Another fix might leave a private function as it is. Its tests stay only if no other test is left.
        private = {part.function for part in self._parts.all if part.is_private} - names_in(self._fix.statement)
        called = {test: private & set(re.findall(r"(\w+)\(", self._tests.text_of(test))) for test in self._flips(roles)}
        inner = {test: f"tests_private_function: {min(names)}" for test, names in called.items() if names}
        if inner and not self._cannot_spare(inner, roles):
            left_out |= inner

    def _leave_out_second_changes(self, flips: set[str]) -> None:
        found, nearest = self._found, self.bug.nearest_first(flips)[0]
        found.left_out |= dict.fromkeys(self.bug.unstated_revisions(flips, nearest), "not_stated")
        flips = flips - found.left_out.keys()
        needs = self.bug.second_changes(flips, nearest)
        if part := needs.get(nearest):  # one test checks both changes
            message = self._parts.run_without(part).messages.get(nearest, "")
            if self._leeway.may_add and (cases := observe(self._tests, [(nearest, message)]).cases):
                found.failure = told(self._tests, cases)
                needs = {test: each for test, each in needs.items() if each != part}
            elif needs.keys() >= flips:
                raise Dropped("other_tests_flip", f"{nearest} also needs the change to {part}")
        found.left_out |= {test: f"needs_second_change: {part}" for test, part in needs.items()}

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
        return not self._shown.isdisjoint(needing) or not self._flips(rest) or bool(self.bug.doubt(rest))

    def _show_failures(self, flips: set[str], base: TestReport) -> None:
        """Begins with the test nearest to the statement, of those that keep to public names."""
        # Where a module does not load on the base, its old tests flip too, and ask for nothing new.
        own = list(filter(self._tests.is_own, flips)) if len(flips) > _MOST_TRIED else flips
        nearest = self.bug.nearest_first(own or flips)[:_MOST_TRIED]
        nearest.sort(key=lambda test: bool(_PRIVATE_NAME.search(self._tests.text_of(test))))
        failures = [(test, _message_of(test, base)) for test in nearest]
        seen = observe(self._tests, failures)
        self._shown, self._unshown = {case.test for case in seen.cases}, seen.unshown
        self._found.failure = told(self._tests, seen.cases)

    def _require_bug(self, flips: set[str]) -> None:
        statement, overruled = self._fix.statement, self._leeway.overruled
        is_bare = self._is_thin and not self._found.failure
        title, _, rest = statement.partition("\n")
        written = f"{self._leeway.title}\n{rest}" if title.startswith(UNSTATED) else statement
        is_no_bug = is_restyle(written) or (is_bare and not states_symptom(statement))
        if is_no_bug and "only_snapshots" not in overruled and all(map(self._tests.is_snapshot, flips)):
            raise Dropped("only_snapshots", "\n".join(sorted(flips)[:10]))
        if is_bare and (is_empty(statement) or not says_wrong(statement)) and "no_symptom" not in overruled:
            raise Dropped("no_symptom")

    def _error_types(self, flips: set[str]) -> list[str]:
        """Another fix might refuse the same input with another error."""
        source = self._fix.source
        raised = {name for path in source.after for name in _RAISED.findall(source.added(path))}
        raised &= names_in(self._tests.added) & names_in(*map(self._tests.text_of, flips))
        untold = sorted(raised - names_in(self._fix.statement, self._found.failure))
        return [f"What is refused should raise {' or '.join(f'`{name}`' for name in untold)}."] if untold else []


def _message_of(test: str, base: TestReport) -> str | None:
    """A test's failure, or None if it only hung or ended its process."""
    message = base.messages.get(test, "")
    return None if base.outcomes.get(test) == "unfinished" and "panic" not in message else message
