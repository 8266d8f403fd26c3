"""A task's hidden tests under a protocol's limits."""

from functools import cached_property

from twoarm.environments.environments import Environments
from twoarm.environments.exams import TestRun
from twoarm.protocol.experiment import Case
from twoarm.protocol.schema import Limits
from twoarm.repository.trees import Changes, Tree
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.scoring.paths import PathRules
from twoarm.scoring.verdict import Verdict, decisive_tests, judge


class Examiner:
    def __init__(
        self, environments: Environments, case: Case, rules: PathRules, limits: Limits, base: Tree, reference: Tree
    ) -> None:
        checked = case.validation
        self._tests = HiddenTests(
            environments, case.environment, checked.path_rules(rules), base, reference, checked.test_files
        )
        self._resources = limits.resources
        self._seconds = min(limits.test_seconds, checked.hang_seconds or limits.test_seconds)
        self.reference_fix = self._tests.reference_fix
        self._required = frozenset({*checked.fail_to_pass, *checked.pass_to_pass})
        load_on_base = "tests_do_not_load_on_base" not in case.task.flags
        self._decisive = decisive_tests(checked.fail_to_pass, checked.pass_to_pass, load_on_base)

    def judge(self, changes: Changes) -> Verdict:
        return judge(lambda: self._run(changes), self._required, self._decisive)

    def _run(self, changes: Changes) -> TestRun:
        run = self._tests.run(changes, self._resources, self._seconds)
        if run.stray_failures and run.satisfies(self._decisive):
            strays = run.stray_failures.items()
            run.stray_failures = {place: why for place, why in strays if place not in self._references_strays}
        return run

    @cached_property
    def _references_strays(self) -> set[str]:
        """Where the runner reports a failure with the reference fix too, so that it is not the change's doing."""
        return self._tests.run(self.reference_fix, self._resources, self._seconds).stray_places
