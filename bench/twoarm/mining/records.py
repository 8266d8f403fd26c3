"""Decides what `TaskStore` writes for each candidate, and when a stored task is validated again."""

from collections.abc import Iterable, Sequence

from twoarm.core.storage import sha256
from twoarm.core.text import counted
from twoarm.mining.candidate import Candidate
from twoarm.mining.reasons import REASONS, STATEMENT_REASONS, TRANSIENT, VALIDATION_FLAGS, Dropped
from twoarm.mining.screens import stored_candidate
from twoarm.mining.validation.validator import Grading, ValidationRequest
from twoarm.repository.git import Repository
from twoarm.sandbox.interface import Platform
from twoarm.study.context import StudyContext
from twoarm.study.study import Project
from twoarm.study.tasks import Decisions, Task, TaskStore, Validation


class TaskRecords:
    """A project's tasks during one command. `conditions` is the digest of the sandbox and settings in force."""

    def __init__(self, project: Project, conditions: str) -> None:
        self._store = store = TaskStore(project.study)
        self._project, self._conditions = project, conditions
        self._decisions = Decisions(project.study)
        self._frozen = store.frozen()
        self.stored = {task.id: task for task in store.validated() if task.project == project.id}  # with a task.json
        dropped = store.dropped(project)
        self._dropped = {task.id: task for task in dropped.candidates}
        self._statements = dict(dropped.statements)

    def take(self, candidate: Candidate) -> Candidate | None:
        """Records what the screens found. Returns the candidate if it needs validating."""
        stored, dropped = self.stored.get(candidate.id), candidate.dropped
        if stored and stored.instance_id and not candidate.instance_id:  # an import has taken this commit's id
            return None
        if stored and stored.id in self._frozen:
            if stored.base != candidate.base and not dropped and "unclear_base" not in candidate.overruled:
                detail = f"Its base is {candidate.base}, but a frozen protocol rests on its parent."
                dropped = Dropped("unclear_base", detail)
            statement = self._store.statement(stored.id)
            candidate = Candidate.of(stored, statement, candidate.patch, candidate.overruled, is_kept=True)
        if dropped:
            self.drop(candidate, dropped)
            return None
        if not (stored and _is_verdict_of_tests(stored) and self._still_holds(stored, candidate)):
            return candidate
        self._update(candidate.rescreened(stored))
        self._offer_statement(candidate, stored)
        return None

    def stale(self, tasks: Iterable[Task]) -> list[Task]:
        """The accepted tasks whose validation no longer holds."""
        accepted = (task for task in tasks if task.status == "accepted")
        return [t for t in accepted if not self._still_holds(t, stored_candidate(self._store, self._decisions, t))]

    def settled_import(self, task_id: str) -> Task | None:
        """An instance that was imported before, unless the cause of its outcome may have gone."""
        if not (task := self.stored.get(task_id)):
            return None
        is_stale = task.status == "error" and task.conditions != self._conditions
        is_reworded = task.reason in STATEMENT_REASONS and (task.is_edited or task.is_drafted)
        return None if is_stale or is_reworded or task.reason in (*TRANSIENT, "patch_does_not_apply") else task

    def accepted_earlier(self, candidate: Candidate) -> Task | None:
        """The task as an earlier validation accepted it, if that still holds."""
        earlier = self._store.under(candidate.id, self._conditions)
        if not earlier or not self._still_holds(earlier, candidate):
            return None
        return (earlier if earlier.id in self._frozen else candidate.rescreened(earlier)).with_outcome("accepted")

    def _still_holds(self, task: Task, candidate: Candidate) -> bool:
        """Whether a task's validation holds for the candidate. An edit may take out a name that the tests need."""
        return task.conditions == self._conditions and (task.id in self._frozen or task.basis == candidate.basis)

    def drop(self, candidate: Candidate, dropped: Dropped) -> Task:
        """Records a candidate that a screen drops, or that gives way to its duplicate."""
        task, stored = candidate.as_dropped(dropped), self.stored.get(candidate.id)
        if candidate.patch is not None and not (stored and stored.validation):  # the study has the only copy
            self._store.save(task, candidate.statement, candidate.patch, log="")
            self.stored[task.id] = task
            return task
        if stored:  # its validation stays, since a frozen protocol may rest on it
            self._update(dropped.applied_to(candidate.rescreened(stored)))
        else:
            self._dropped[task.id] = task
        # Features can run to thousands, so their statements share one file.
        can_overrule = REASONS[dropped.reason].can_overrule
        if stored or (can_overrule and dropped.reason != "not_a_fix") or self._store.has_statement(task.id):
            self._offer_statement(candidate, stored or task)
        elif can_overrule:
            self._statements[task.id] = candidate.statement
        return task

    def accept(self, candidate: Candidate, request: ValidationRequest, grading: Grading, platform: Platform) -> Task:
        """Stores a sound candidate's environment, and returns the task to pass to `save_validated`."""
        environment, flips = grading.environment, grading.flips
        installed, generated = self._store.save_environment(candidate.id, environment)
        validation = Validation(
            platform=platform,
            dependencies=environment.dependencies,
            installed=installed,
            generated=generated,
            submodules=tuple(request.submodules),
            reference=sha256(request.patch),
            test_files=tuple(grading.test_files),
            test_data=tuple(grading.test_data),
            shipped=tuple(grading.shipped),
            fail_to_pass=tuple(sorted(flips.fail_to_pass)),
            pass_to_pass=tuple(sorted(flips.pass_to_pass)),
            run_once=tuple(sorted(flips.run_once)),
            left_out=flips.left_out,
            failures=flips.failures,
            settings=request.settings.validation,
            hang_seconds=flips.hang_seconds,
        )
        evidence = {flag: VALIDATION_FLAGS.get(flag, "") for flag in environment.flags} | flips.evidence
        return candidate.as_accepted(validation, evidence, flips.additions)

    def save_validated(self, candidate: Candidate, task: Task, patch: bytes, log: Sequence[str]) -> Task:
        """Writes tasks/ID, whatever the outcome. Any thread may call it."""
        task = task.model_copy(update={"conditions": self._conditions, "basis": candidate.basis})
        self._store.save(task, candidate.statement_for(task), patch, "\n".join(log) + "\n", candidate.original)
        return task

    def note_validated(self, task: Task) -> None:
        """Takes in a task that a thread has saved."""
        self.stored[task.id] = task
        self._dropped.pop(task.id, None)
        self._statements.pop(task.id, None)

    def save_dropped(self) -> None:
        """Writes the candidates that have no task.json."""
        self._store.save_dropped(self._project, self._dropped.values(), self._statements)

    def _offer_statement(self, candidate: Candidate, task: Task) -> None:
        self._store.offer_statement(task.id, candidate.statement_for(task), candidate.original)

    def _update(self, task: Task) -> None:
        if task != self.stored[task.id]:
            self._store.update(task)
            self.stored[task.id] = task


def _is_verdict_of_tests(task: Task) -> bool:
    """Whether running its tests gave a task its outcome, and not a screen or a fault that may have passed."""
    if not task.reason:
        return task.status == "accepted"
    return REASONS[task.reason].stage in ("checked", "accepted") and task.reason not in TRANSIENT


def drop_stored(store: TaskStore, task: Task, dropped: Dropped) -> Task:
    """Gives a task another outcome. It keeps its validation."""
    store.update(task := dropped.applied_to(task))
    return task


def drop_lost(context: StudyContext) -> None:
    """Drops the tasks whose commits are gone, so that each fix can become a task under the commit that it has now."""
    store, lost = TaskStore(context.study), list[Task]()
    accepted = store.accepted()
    for project, clone in context.repositories.clones.items():
        # A shallow clone has lost nothing. It has only not fetched it, and says so when a commit is asked for.
        if not (clone.git_folder / "shallow").exists():
            lost += lost_among([task for task in accepted if task.project == project], clone)
    for task in lost:
        drop_stored(store, task, Dropped("commit_gone"))
    if lost:
        context.progress.note(
            f"Dropped {counted(len(lost), 'task')} whose commits the repository no longer has. "
            "`twoarm mine` finds their fixes again."
        )


def lost_among(tasks: Sequence[Task], repository: Repository) -> list[Task]:
    """The tasks with a commit that git has pruned, and that no freeze has stored."""
    gone = set(repository.lacking(commit for task in tasks for commit in (task.base, task.commit) if commit))
    return [task for task in tasks if gone & {task.base, task.commit}]
