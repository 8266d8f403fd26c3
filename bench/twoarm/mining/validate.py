"""Turns one candidate into an accepted, rejected or unchecked task."""

from dataclasses import dataclass

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from twoarm.core.storage import digest, sha256
from twoarm.mining.check import Brief, check, check_on_worker
from twoarm.mining.reasons import Dropped, with_screen_flags
from twoarm.repository.trees import changes_between
from twoarm.sandbox.interface import SandboxError
from twoarm.study.study import BuiltInPatterns
from twoarm.study.tasks import Task, TaskStore, Validation
from twoarm.study.workbench import Workbench
from twoarm.toolchains.detection import toolchain_for
from twoarm.toolchains.installer import BuildError, IndexUnreachable
from twoarm.toolchains.settings import EnvironmentSettings

_VERSION = 3  # raise it when validation changes, so that tasks are validated again


@dataclass(frozen=True)
class Candidate:
    task: Task
    statement: str
    patch: bytes | None = None  # for a fix that is not a commit of the repository
    overruled: frozenset[str] = frozenset()  # of validation's own screens

    @property
    def basis(self) -> str:
        """What a validation rests on, beyond its conditions. The statement decides which new names are known."""
        return digest(self.task.base, self.statement.strip(), sorted(self.overruled))[:16]


class Validator:
    def __init__(self, workbench: Workbench) -> None:
        self._workbench = workbench
        self._repository = workbench.repository
        self._settings = settings = workbench.study.settings
        self._store = TaskStore(workbench.study)
        self._toolchain = toolchain_for(self._repository, settings)
        self.rules = workbench.study.path_rules(BuiltInPatterns())
        platform = workbench.sandbox.system.platform
        building = settings.model_dump(include=set(EnvironmentSettings.model_fields) - {"toolchain"})
        submodules = [folder.relative_to(self._repository.git_folder) for folder in self._repository.object_folders]
        # A validation holds only under these.
        self.conditions = workbench.study.seal(
            _VERSION, platform, self.rules.patterns, self._toolchain, building, settings.validation, submodules
        )[:16]

    def validate(self, candidate: Candidate) -> Task:
        """Saves the result. Raises as well if the next candidate would fail in the same way."""
        task, log = candidate.task, list[str]()
        submodules = self._submodules(candidate, log)
        base, patch = self._repository.tree(task.base, submodules), candidate.patch
        if patch is None:
            patch = self._repository.diff(base, changes_between(base, self._repository.tree(task.commit, submodules)))

        def save(outcome: Task | Dropped) -> Task:
            if isinstance(outcome, Dropped):
                outcome = outcome.applied_to(task)
            outcome = outcome.model_copy(update={"conditions": self.conditions, "basis": candidate.basis})
            self._store.save(outcome, candidate.statement, patch, "\n".join(log) + "\n")
            return outcome

        try:
            return save(self._earlier(candidate) or self._check(candidate, submodules, patch, log))
        except Dropped as dropped:
            return save(dropped)
        except BuildError as error:
            saved = save(Dropped("environment_failed", str(error)))
            if isinstance(error, IndexUnreachable):
                raise
            return saved
        except SandboxError as error:
            saved = save(Dropped("sandbox_failed", str(error)))
            self._workbench.sandbox.check()
            return saved

    def _earlier(self, candidate: Candidate) -> Task | None:
        task = candidate.task
        earlier = self._store.under(task.id, self.conditions)
        if earlier and task.id not in self._store.frozen():
            if earlier.basis != candidate.basis:
                return None
            earlier = with_screen_flags(earlier, task).model_copy(update={"statement_source": task.statement_source})
        return earlier and earlier.model_copy(update={"status": "accepted", "reason": None, "detail": ""})

    def _submodules(self, candidate: Candidate, log: list[str]) -> list[str]:
        """Those that this clone has, both before and after the fix. Another may be private and unneeded."""
        commits = [candidate.task.base, *([candidate.task.commit] if candidate.patch is None else [])]
        found = [pair for commit in commits for pair in self._repository.submodules(commit).items()]
        lacking = sorted({path for path, is_present in found if not is_present})
        log += [
            f"The submodule {path} is left out. If the tests need it: git submodule update --init" for path in lacking
        ]
        return sorted({path for path, _ in found if path not in lacking})

    def _check(self, candidate: Candidate, submodules: list[str], patch: bytes, log: list[str]) -> Task:
        task, cluster = candidate.task, self._workbench.cluster
        fix = (task.base, submodules, patch, task.merged_at, candidate.statement, candidate.overruled)
        brief = Brief(*fix, self._toolchain, self._settings, self.rules)
        if cluster:
            # Nothing here is paid for, so a lost worker's candidate simply goes to another.
            again = Retrying(retry=retry_if_exception_type(SandboxError), stop=stop_after_attempt(3), reraise=True)
            passed, lines = again(lambda: cluster.call(check_on_worker, brief=brief))
            log += lines
            if isinstance(passed, Exception):
                raise passed
        else:
            passed = check(self._workbench.environments, brief, log)
        environment, flips = passed.environment, passed.flips
        installed, generated = self._store.save_environment(task.id, environment)
        validation = Validation(
            platform=self._workbench.sandbox.system.platform,
            dependencies=environment.dependencies,
            installed=installed,
            generated=generated,
            submodules=tuple(submodules),
            reference=sha256(patch),
            test_files=tuple(passed.test_files),
            test_data=tuple(passed.test_data),
            shipped=tuple(passed.shipped),
            fail_to_pass=tuple(sorted(flips.fail_to_pass)),
            pass_to_pass=tuple(sorted(flips.pass_to_pass)),
            left_out=flips.left_out,
            settings=self._settings.validation,
            hang_seconds=flips.hang_seconds,
        )
        accepted = {
            "status": "accepted",
            "reason": None,
            "detail": "",
            "flags": tuple(sorted({*flips.flags, *environment.flags})),
        }
        return with_screen_flags(task.model_copy(update={**accepted, "validation": validation}), task)
