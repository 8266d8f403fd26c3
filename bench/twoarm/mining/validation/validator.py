"""Validates one candidate: sorts its files, builds its environment, and finds the tests that grade it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from twoarm.core.errors import BadInput
from twoarm.core.files import is_inside
from twoarm.mining.candidate import Candidate
from twoarm.mining.faults import naming_the_command
from twoarm.mining.file_roles import FileRoles, sorted_by_use
from twoarm.mining.fix import Fix, versions
from twoarm.mining.quotes import answer_in_base
from twoarm.mining.reasons import Dropped
from twoarm.mining.validation.fairness import Leeway
from twoarm.mining.validation.flips import FlipFinder, Flips
from twoarm.mining.validation.optional_steps import with_optional_steps
from twoarm.mining.validation.private_details import NewNames
from twoarm.mining.validation.tries import settle_environment
from twoarm.mining.validation.written_tests import WrittenTests
from twoarm.mining.wording import needs_example
from twoarm.repository.trees import Tree, changes_between
from twoarm.sandbox.interface import SandboxError
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.scoring.paths import PathRules
from twoarm.study.context import ProjectContext
from twoarm.study.study import BuiltInPatterns, ProjectEntry
from twoarm.toolchains.environment import BuildRequest, Environment
from twoarm.toolchains.installer import BuildError
from twoarm.toolchains.manager import Environments
from twoarm.toolchains.registry import EnvironmentSettings, toolchain_for
from twoarm.toolchains.test_files import choose_test_files, find_test_data, widened

if TYPE_CHECKING:
    from twoarm.cluster.worker import Worker

_VERSION = 6  # raise it when validation changes, so that tasks are validated again


@dataclass(frozen=True, kw_only=True)
class ValidationRequest:
    """All that validating one candidate needs. It names no study, so that a cluster's worker can take it."""

    base: str
    submodules: Sequence[str]
    patch: bytes
    date: datetime
    statement: str
    leeway: Leeway
    toolchain: str
    settings: ProjectEntry
    rules: PathRules


@dataclass(frozen=True)
class Grading:
    """The environment and the tests that grade a sound candidate."""

    environment: Environment
    test_files: Sequence[str]
    test_data: Sequence[str]
    shipped: Sequence[str]
    flips: Flips


class Validator:
    """Validates candidates under a project's settings, here or on the study's cluster."""

    def __init__(self, context: ProjectContext) -> None:
        self._context = context
        self._repository = repository = context.repository
        self._settings = settings = context.project.settings
        try:
            self._toolchain = toolchain_for(repository, settings)
        except BadInput as error:
            raise BadInput(f"Tasks cannot be validated{context.project.in_words}. {error}") from error
        self._rules = context.project.path_rules(BuiltInPatterns())
        platform = context.sandbox.system.platform
        building = settings.model_dump(include=set(EnvironmentSettings.model_fields) - {"toolchain"})
        submodules = [folder.relative_to(repository.git_folder) for folder in repository.object_folders]
        # A validation holds only under these.
        self.conditions = context.study.seal(
            _VERSION, platform, self._rules.patterns, self._toolchain, building, settings.validation, submodules
        )[:16]

    def request_for(self, candidate: Candidate, log: list[str]) -> ValidationRequest:
        repository, submodules = self._repository, self._submodules(candidate, log)
        base, patch = repository.tree(candidate.base, submodules), candidate.patch
        if patch is None:
            patch = repository.diff(base, changes_between(base, repository.tree(candidate.commit, submodules)))
        is_thin = needs_example(candidate.statement, candidate.statement_source)
        return ValidationRequest(
            base=candidate.base,
            submodules=submodules,
            patch=patch,
            date=candidate.merged_at,
            statement=candidate.statement,
            leeway=Leeway(not candidate.is_kept, is_thin, candidate.overruled, candidate.title),
            toolchain=self._toolchain,
            settings=self._settings,
            rules=self._rules,
        )

    def validate(self, request: ValidationRequest, log: list[str]) -> Grading:
        """How the candidate is graded. Raises `Dropped` if it makes no sound task."""
        if not (cluster := self._context.cluster):
            return _validate(self._context.environments, request, log)
        # Nothing here is paid for, so a lost worker's candidate simply goes to another.
        again = Retrying(retry=retry_if_exception_type(SandboxError), stop=stop_after_attempt(3), reraise=True)
        services = {"nearest_tag": self._repository.nearest_tag}
        result, lines = again(lambda: cluster.call(_validate_on_worker, services, request=request))
        log += lines
        if isinstance(result, Exception):
            raise result
        return result

    def _submodules(self, candidate: Candidate, log: list[str]) -> list[str]:
        """The submodules that this clone has, both before and after the fix. Another may be private and unneeded."""
        commits = filter(None, [candidate.base, candidate.commit])
        found = [pair for commit in commits for pair in self._repository.submodules(commit).items()]
        lacking = sorted({path for path, is_present in found if not is_present})
        log += [
            f"The submodule {path} is left out. If the tests need it: git submodule update --init" for path in lacking
        ]
        return sorted({path for path, _ in found if path not in lacking})


def _validate_on_worker(
    worker: "Worker", request: ValidationRequest
) -> tuple[Grading | Dropped | BuildError, list[str]]:
    """A failure comes back as a value, so that its log does too."""
    log: list[str] = []
    try:
        return _validate(worker.environments, request, log), log
    except (Dropped, BuildError) as error:
        return error, log


@dataclass(frozen=True, kw_only=True)
class _Files:
    """A reference's files, by how the project uses them."""

    rules: PathRules
    shipped: set[str]  # source that is named like tests
    support: list[str]  # data and helpers outside the test folders
    code: dict[str, str]  # the source's text
    modules: dict[str, str]  # the test modules' text
    own_modules: dict[str, str]  # of those, the ones that go with the fix
    changed_source: list[str]
    changed_tests: list[str]
    doubtful: list[str]  # changed files that are put back with the tests, but could hold a part of the fix


def _validate(environments: Environments, request: ValidationRequest, log: list[str]) -> Grading:
    repository, settings = environments.repository, request.settings
    base = repository.tree(request.base, request.submodules)
    reference = repository.apply(base, request.patch)  # as a trial will get it
    files = _sorted_files(environments, request, base, reference)
    if not files.own_modules:
        raise Dropped("no_tests_to_run")
    sides = (versions(repository, base, reference, paths) for paths in (files.changed_source, files.changed_tests))
    fix = Fix(repository, base, reference, request.statement, *sides)
    answer = answer_in_base(fix)
    if answer and answer.is_certain and "base_holds_fix" not in request.leeway.overruled:
        raise Dropped("base_holds_fix", str(answer))

    subject = _build_request(environments, request, base, reference, files)
    test_files, source = subject.test_files, files.changed_source

    def hidden_tests(environment: Environment, rules: PathRules = files.rules) -> HiddenTests:
        return HiddenTests(environments, environment, rules, base, reference, test_files, builds="of_any_commit")

    environment, tried = settle_environment(environments, request.toolchain, subject, settings, hidden_tests, log)
    if any(map(environment.is_stale_after, source)):
        raise Dropped("needs_rebuild")
    written = WrittenTests(fix, files.own_modules)
    finder = FlipFinder(hidden_tests(environment), fix, written, files.code, request.leeway, settings.validation, log)
    limits = (settings.validation.resources, settings.validation.test_seconds)
    with naming_the_command(environments, hidden_tests(environment)):
        flips = finder.find(tried)
    if environment.dependencies.custom:
        environment = with_optional_steps(environment, hidden_tests, flips, settings.validation, log)
        finder.require_no_lint(hidden_tests(environment))
    if files.doubtful:
        as_source = files.rules.corrected([*files.shipped, *files.doubtful], set(files.support) - set(files.doubtful))
        run = hidden_tests(environment, as_source).run({}, *limits)
        failed = flips.pass_to_pass.intersection(run.outcomes) - run.passed
        _require_no_fix_in(fix, files.doubtful, {test: run.why_not_passed(test) for test in failed})
    if answer:
        flips.evidence["base_may_hold_fix"] = str(answer)
    return Grading(environment, test_files, files.support, sorted(files.shipped), flips)


def build_request_of(environments: Environments, request: ValidationRequest) -> tuple[BuildRequest, PathRules]:
    """What validation would build for a candidate, sound or not, and the rules for its files."""
    base = environments.repository.tree(request.base, request.submodules)
    reference = environments.repository.apply(base, request.patch)
    files = _sorted_files(environments, request, base, reference)
    return _build_request(environments, request, base, reference, files), files.rules


def _build_request(
    environments: Environments, request: ValidationRequest, base: Tree, reference: Tree, files: _Files
) -> BuildRequest:
    settings, chosen, source = request.settings, list(files.own_modules), files.changed_source
    root = environments.root_of(request.toolchain, base, settings.folder, chosen, source)
    test_files = widened(chosen, files.modules, settings.validation.scope, source, root)
    return BuildRequest(request.base, request.submodules, base, reference, request.date, root, test_files)


def _sorted_files(environments: Environments, request: ValidationRequest, base: Tree, reference: Tree) -> _Files:
    settings, by_name = request.settings, request.rules
    toolchain = environments.toolchains[request.toolchain]
    changed = [path for path in changes_between(base, reference) if path not in by_name.layer]
    roles = FileRoles(environments.repository, reference, by_name, settings.tests)
    shipped, helpers = sorted_by_use(roles, base, changed, request.statement)
    rules = by_name.corrected(shipped, ())
    tests = [path for path in reference if path in rules.tests and is_inside(path, settings.folder)]
    modules = {path: roles.code.get(path, text) for path, text in toolchain.test_modules(reference, tests).items()}
    code = {path: text for path, text in roles.code.items() if rules.is_counted(path) and path not in helpers}
    others = [path for path in changed if path in modules or rules.is_scored(path)]
    data = [path for path in find_test_data(reference, others, modules, code.values()) if path not in modules]
    support = sorted({*data, *(path for path in helpers if path not in by_name.tests)})
    rules = rules.corrected(shipped, support)
    changed_tests = [path for path in changed if path in rules.tests]
    imported = {path: roles.imported_by(path) for path in modules}
    chosen = choose_test_files(modules, [path for path in changed_tests if path in reference], imported)
    return _Files(
        rules=rules,
        shipped=shipped,
        support=support,
        code=code,
        modules=modules,
        own_modules={path: modules[path] for path in chosen},
        changed_source=list(filter(rules.is_counted, changed)),
        changed_tests=changed_tests,
        doubtful=[path for path in changed_tests if path in base and (path in helpers or roles.may_be_plugin(path))],
    )


def _require_no_fix_in(fix: Fix, helpers: Collection[str], failures: Mapping[str, str]) -> None:
    """Drops a fix that its helpers hold a part of. `failures` are of the tests that fail on the base without them."""
    names = NewNames(versions(fix.repository, fix.base, fix.reference, helpers), fix.tests.after, "")
    for test, message in sorted(failures.items()):
        if not names.missing_in(message):  # a test may well need a helper that is new
            raise Dropped("fix_in_test_helper", f"The change to {', '.join(helpers)} alone makes {test} pass.")
