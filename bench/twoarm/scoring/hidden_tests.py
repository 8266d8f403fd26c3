"""Runs a task's hidden tests on a change. Validation and trials both come through here."""

from collections.abc import Iterable, Sequence

from twoarm.environments.environment import Environment, Environments
from twoarm.environments.pytest_files import pytest_config
from twoarm.environments.pytest_run import PytestRun, run_pytest
from twoarm.repository.trees import Changes, Tree, changes_between, with_changes
from twoarm.sandbox.interface import Resources
from twoarm.scoring.paths import PathRules


class HiddenTests:
    def __init__(
        self,
        environments: Environments,
        environment: Environment,
        rules: PathRules,
        base: Tree,
        reference: Tree,
        test_files: Sequence[str],
        test_data: Sequence[str],
    ) -> None:
        self._environments = environments
        self._environment = environment
        self._rules = rules
        self._base = base
        self._test_files = test_files
        self.reference_fix = changes_between(base, reference)
        config = pytest_config(environments.repository, reference, test_files)
        self._config_path = config.path
        self._put_back: Changes = {
            **{path: reference.get(path) for path in {*base, *reference} if path in rules.tests or path in test_data},
            **environments.repository.store([config]),
        }

    def run(
        self,
        changes: Changes,
        resources: Resources,
        seconds: float,
        hash_seed: int = 0,
        skip: Iterable[str] = (),
    ) -> PytestRun:
        """The tree is the base, plus the change, with the reference's tests: the same for every arm."""
        scored = {path: blob for path, blob in changes.items() if self._rules.is_scored(path)}
        tree = with_changes(with_changes(self._base, scored), self._put_back)
        return run_pytest(
            self._environments,
            self._environment,
            tree,
            self._config_path,
            self._test_files,
            resources,
            seconds,
            hash_seed,
            skip,
        )
