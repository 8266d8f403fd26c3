"""The part of validation that needs a sandbox. It reads no study, so that a cluster's worker can run it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from twoarm.mining.answers import answer_in_base
from twoarm.mining.fix import Fix, versions
from twoarm.mining.flips import FlipFinder, Flips
from twoarm.mining.new_names import NewNames
from twoarm.mining.private_details import variants
from twoarm.mining.reasons import Dropped
from twoarm.mining.reported_bug import ReportedBug
from twoarm.mining.usage import Usage, sorted_by_use
from twoarm.repository.trees import changes_between
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.scoring.paths import PathRules
from twoarm.study.study import StudySettings
from twoarm.toolchains.environment import Environment, Subject
from twoarm.toolchains.environments import Environments
from twoarm.toolchains.installer import BuildError
from twoarm.toolchains.settings import ToolchainName
from twoarm.toolchains.test_files import choose_test_files, find_test_data, is_inside, widened

if TYPE_CHECKING:
    from twoarm.cluster.worker import Worker

_COMPILED = (".c", ".cc", ".cpp", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f90")
_MAY_NEED_REBUILD = ("tests_cannot_run", "fails_with_fix", "no_test_flips")


@dataclass(frozen=True)
class Brief:
    base: str
    submodules: Sequence[str]
    patch: bytes
    date: datetime
    statement: str
    overruled: frozenset[str]
    toolchain: ToolchainName
    settings: StudySettings
    rules: PathRules


@dataclass(frozen=True)
class Passed:
    environment: Environment
    test_files: Sequence[str]
    test_data: Sequence[str]
    shipped: Sequence[str]
    flips: Flips


def check(environments: Environments, brief: Brief, log: list[str]) -> Passed:
    repository, settings = environments.repository, brief.settings
    toolchain = environments.toolchains[brief.toolchain]
    base = repository.tree(brief.base, brief.submodules)
    reference = repository.apply(base, brief.patch)  # as a trial will get it
    changed = [path for path in changes_between(base, reference) if path not in brief.rules.layer]

    usage = Usage(repository, reference, brief.rules, settings.tests)
    shipped, helpers = sorted_by_use(usage, base, changed, brief.statement)
    rules = brief.rules.corrected(shipped, ())
    tests = [path for path in reference if path in rules.tests and is_inside(path, settings.folder)]
    modules = {path: usage.code.get(path, text) for path, text in toolchain.test_modules(reference, tests).items()}
    code = {path: text for path, text in usage.code.items() if rules.is_counted(path) and path not in helpers}
    others = [path for path in changed if path in modules or rules.is_scored(path)]
    data = [path for path in find_test_data(reference, others, modules, code.values()) if path not in modules]
    support = sorted({*data, *(path for path in helpers if path not in brief.rules.tests)})
    rules = rules.corrected(shipped, support)

    source, changed_tests = list(filter(rules.is_counted, changed)), [path for path in changed if path in rules.tests]
    imported = {path: usage.imported_by(path) for path in modules}
    chosen = choose_test_files(modules, [path for path in changed_tests if path in reference], imported)
    if not chosen:
        raise Dropped("no_tests_to_run")
    sides = (versions(repository, base, reference, paths) for paths in (source, changed_tests))
    fix = Fix(repository, base, reference, brief.statement, *sides)
    if answer := answer_in_base(fix):
        if answer.is_certain and "base_holds_fix" not in brief.overruled:
            raise Dropped("base_holds_fix", str(answer))
        log.append(f"== {answer}")

    root = environments.root_of(brief.toolchain, base, settings.folder, chosen, source)
    test_files = widened(chosen, modules, settings.validation.scope, source, root)
    subject = Subject(brief.base, brief.submodules, base, reference, brief.date, root)
    environment = toolchain.build(subject, settings, log)
    is_compiled = any(file.path.endswith(".so") for file in [*environment.generated, *environment.installed])
    if is_compiled and any(path.endswith(_COMPILED) for path in source):
        raise Dropped("needs_rebuild")

    def hidden_tests(environment: Environment, rules: PathRules) -> HiddenTests:
        return HiddenTests(environments, environment, rules, base, reference, test_files)

    own_modules = {path: modules[path] for path in chosen}
    finder = FlipFinder(
        hidden_tests(environment, rules),
        fix,
        ReportedBug(fix, own_modules),
        settings.validation,
        log,
        allows_new_names="needs_new_name" in brief.overruled,
    )
    limits = (settings.validation.resources, settings.validation.test_seconds)
    try:
        flips = finder.find(variants(fix, {**own_modules, **fix.tests.after}, code))
    except Dropped as dropped:
        if dropped.reason in _MAY_NEED_REBUILD and (rebuilt := toolchain.rebuilt(subject, settings, environment, log)):
            again = hidden_tests(rebuilt, rules)
            if again.run(again.reference_fix, *limits).passed - finder.passed_with_fix:
                raise Dropped("needs_rebuild") from dropped
        raise
    if edited := [path for path in changed_tests if path in base and (path in helpers or usage.may_be_plugin(path))]:
        as_source = rules.corrected([*shipped, *edited], set(support) - set(edited))
        run = hidden_tests(environment, as_source).run({}, *limits)
        failed = flips.pass_to_pass.intersection(run.outcomes) - run.passed
        _require_no_fix_in(fix, edited, {test: run.why_not_passed(test) for test in failed})
    if answer:
        flips.flags.add("base_may_hold_fix")
    return Passed(environment, test_files, support, sorted(shipped), flips)


def _require_no_fix_in(fix: Fix, helpers: Collection[str], failures: Mapping[str, str]) -> None:
    """`failures` are of the tests that pass on the base only once these helpers are put back."""
    names = NewNames(versions(fix.repository, fix.base, fix.reference, helpers), fix.tests.after, "")
    for test, message in sorted(failures.items()):
        if not names.missing_in(message):  # a test may well need a helper that is new
            raise Dropped("fix_in_test_helper", f"The change to {', '.join(helpers)} alone makes {test} pass.")


def check_on_worker(worker: "Worker", brief: Brief) -> tuple[Passed | Dropped | BuildError, list[str]]:
    """A failure comes back as a value, so that its log does too."""
    log: list[str] = []
    try:
        return check(worker.environments, brief, log), log
    except (Dropped, BuildError) as error:
        return error, log
