"""Runs test files through the real scorer, without mining: one environment, and a new box for each run."""

from contextlib import contextmanager
from textwrap import dedent

from twoarm.core.files import File
from twoarm.repository.git import open_repository
from twoarm.sandbox.interface import Resources
from twoarm.toolchains.environment import BuildRequest
from twoarm.toolchains.interface import TestRequest
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.registry import EnvironmentSettings
from twoarm.toolchains.test_run import new_canary, run_tests


@contextmanager
def scorer(sandbox, repo, toolchain):
    """Gives a function that adds files to the newest commit, and runs those that are tests."""
    with open_repository(repo.path) as repository:
        environments, commit = Environments(sandbox, repository), repo.git("rev-parse", "HEAD")
        tools, base = environments.toolchains[toolchain], repository.tree(commit, ())
        environment = tools.build(BuildRequest(commit, (), base, base, repo.date, ""), EnvironmentSettings(), [])

        def run(files, skip=()):
            tree = {**base, **repository.store(File(path, dedent(text).encode()) for path, text in files.items())}
            tests = sorted(tools.test_modules(tree, [path for path in files if "test." in path]))
            request = TestRequest(environment, tree, tests, new_canary(), skip)
            result = run_tests(environments, request, Resources(), 600, 0)
            assert (result.completed, result.can_fail) == (True, True), result.exit.output + result.report.decode()
            return result

        yield run
