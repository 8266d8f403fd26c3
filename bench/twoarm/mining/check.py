"""The part of validation that needs a sandbox. It reads no study, so that a cluster's worker can run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from twoarm.environments.environment import Environment, Subject
from twoarm.environments.environments import Environments
from twoarm.environments.installer import BuildError
from twoarm.environments.settings import ToolchainName
from twoarm.environments.test_files import choose_test_files, find_test_data, is_inside, test_functions, widened
from twoarm.mining.flips import FlipFinder, Flips
from twoarm.mining.new_messages import NewMessages
from twoarm.mining.new_names import NewNames
from twoarm.mining.reasons import Dropped
from twoarm.repository.trees import changes_between
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.scoring.paths import PathRules
from twoarm.study.settings import StudySettings

if TYPE_CHECKING:
    from twoarm.cluster.site import Site

_COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f90")


@dataclass(frozen=True)
class Brief:
    base: str
    submodules: Sequence[str]
    patch: bytes
    date: datetime
    statement: str
    allows_new_names: bool
    toolchain: ToolchainName
    settings: StudySettings
    rules: PathRules


@dataclass(frozen=True)
class Passed:
    environment: Environment
    test_files: Sequence[str]
    test_data: Sequence[str]
    flips: Flips


def check(environments: Environments, brief: Brief, log: list[str]) -> Passed:
    repository, settings, rules = environments.repository, brief.settings, brief.rules
    toolchain = environments.toolchains[brief.toolchain]
    base = repository.tree(brief.base, brief.submodules)
    reference = repository.apply(base, brief.patch)  # as a trial will get it
    changed = changes_between(base, reference)
    source = [path for path in changed if rules.is_counted(path)]
    changed_tests = [path for path in changed if path in rules.tests and path not in rules.layer]
    tests = [path for path in reference if path in rules.tests and is_inside(path, settings.folder)]
    modules = toolchain.test_modules(reference, tests)
    test_files = choose_test_files(modules, [path for path in changed_tests if path in reference])
    if not test_files:
        raise Dropped("no_tests_to_run")
    root = environments.root_of(brief.toolchain, base, settings.folder, test_files, source)
    others = [path for path in changed if rules.is_scored(path)]
    test_data = find_test_data(repository, reference, others, test_files, filter(rules.is_counted, reference))
    test_files = widened(test_files, modules, settings.validation.scope, source, root)

    subject = Subject(brief.base, brief.submodules, base, reference, brief.date, root)
    environment = toolchain.build(subject, settings, log)
    is_compiled = any(file.path.endswith(".so") for file in [*environment.generated, *environment.installed])
    if is_compiled and any(path.endswith(_COMPILED) for path in source):
        raise Dropped("needs_rebuild")

    old_tests, new_tests = (repository.texts(tree, changed_tests) for tree in (base, reference))
    before, after = (repository.texts(tree, source) for tree in (base, reference))
    messages = NewMessages((before, after), (old_tests, new_tests), brief.statement, repository.files(base))
    finder = FlipFinder(
        HiddenTests(environments, environment, rules, base, reference, test_files, test_data),
        test_functions(new_tests.values()) - test_functions(old_tests.values()),
        NewNames(before, after, new_tests, brief.statement, repository.files(base), messages, brief.allows_new_names),
        settings.validation,
        log,
    )
    return Passed(environment, test_files, test_data, finder.find())


def check_on_worker(site: "Site", brief: Brief) -> tuple[Passed | Dropped | BuildError, list[str]]:
    """A failure comes back as a value, so that its log does too."""
    log: list[str] = []
    try:
        return check(site.environments, brief, log), log
    except (Dropped, BuildError) as error:
        return error, log
