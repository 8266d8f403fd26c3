"""Opens a frozen protocol, and refuses it if anything that could change a result has drifted."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from twoarm.core.errors import BadInput, Refused
from twoarm.core.work import Progress, doing
from twoarm.protocol.experiment import Experiment, current_rules
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.lock import Lock, differences, lock_hash
from twoarm.protocol.pins import Pins
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.git import Repository
from twoarm.sandbox.interface import Kind
from twoarm.study.context import StudyContext, open_context
from twoarm.study.init import protect_from_git
from twoarm.study.objects import ObjectStore
from twoarm.study.repositories import Repositories, open_repositories
from twoarm.study.study import Study
from twoarm.study.tasks import Task, TaskStore

_MOST_DIFFERENCES = 12


@dataclass(frozen=True)
class Frozen:
    """An experiment together with its lock and hash. Every run, report and export works from one."""

    files: ProtocolFiles
    lock: Lock
    sha256: str
    experiment: Experiment
    notes: Sequence[str] = ()  # for the user who has just drafted or frozen it; they may be private

    @classmethod
    def draft(cls, files: ProtocolFiles, experiment: Experiment, lock: Lock, notes: Sequence[str] = ()) -> "Frozen":
        """The protocol as it will be once this lock is written."""
        return cls(files, lock, lock_hash(lock.to_json()), experiment, notes)

    def _sandbox(self) -> Kind:
        frozen, chosen = self.lock.platform.sandbox, self.files.study.settings.sandbox
        if chosen not in ("auto", frozen):
            raise Refused(
                f"`{self.files.name}` was frozen with the sandbox {frozen}, and study.yaml now says {chosen}. "
                f"Put it back, or {_how_to_amend(self.files)}"
            )
        return frozen

    def context(self, progress: Progress, scheduler: str | None = None) -> AbstractContextManager[StudyContext]:
        """With the frozen sandbox and image, and with the study's own objects in place of the repositories."""
        study, sandbox = self.files.study, self._sandbox()
        image = frozen_image(study, self.lock, self.sha256, progress)
        return open_context(study, progress, sandbox, scheduler, image, self.stored_objects())

    def stored_objects(self) -> AbstractContextManager[Repositories]:
        """Opens the study's own copy of the trees. A protocol that an earlier release froze gains one now."""
        study = self.files.study
        if not (held := ObjectStore(study).stored_for(self.sha256)):
            with open_repositories(study, self.experiment.projects) as repositories:
                self.store_objects(repositories.objects)
            return self.stored_objects()
        return open_repositories(study, [], held.hash_name)

    @doing("Storing the tasks' files in the study")
    def store_objects(self, repository: Repository) -> None:
        """Stores in the study all that trials need, and what an amendment needs to check or validate a task again."""
        study, arms = self.files.study, self.experiment.arms.values()
        tasks = [self.experiment.instances[task].task for task in self.lock.tasks]
        layers = [(project, layer) for arm in arms for project, layer in arm.layers.items()]
        layer_commits = {layer.commit: project for project, layer in layers if layer.commit}
        projects = {task.base: task.project for task in tasks} | layer_commits
        if lost := repository.lacking(projects):
            raise Refused(
                f"{study.project(projects[lost[0]]).repository} no longer has the commit {lost[0]}, which "
                f"`{self.files.name}` needs. Fetch it, or set `repository` in study.yaml to a clone that has it. "
                "From then on the study keeps its own copy."
            )
        needed = [commit for task in tasks for commit in _with_submodules(repository, task, task.base)]
        tasks += [task for task in TaskStore(study).accepted() if task.id in self.lock.checks.left_out]
        sides = ((task, side) for task in tasks for side in (task.base, task.commit) if side)
        useful = [commit for task, side in sides for commit in _with_submodules(repository, task, side)]
        folders = {layer.choice.source: layer.files for _, layer in layers if layer.choice.source and layer.files}
        protect_from_git(study.root, folders)
        folders |= {f"runners/{each.settings.files}": each.files for each in self.experiment.runners if each.files}
        ObjectStore(study).add(self.sha256, repository, needed, [*layer_commits, *useful], folders)

    @doing("Checking the tasks and arms against the lock")
    def check_against(self, context: StudyContext, tasks: Iterable[str] | None = None) -> ArmTrees:
        """The arms' trees, once they and the sandbox are found as frozen. Trees are slow, so `tasks` may name a few."""
        trees = ArmTrees(self.experiment, context.repository)
        platform, seals = context.sandbox.system.platform, {**self.lock.trees, **trees.seals(tasks)}
        _refuse_drift(self.files, self.lock, self.experiment.lock_again(self.lock, platform, seals))
        return trees

    def require_rules(self, kind: Literal["scoring", "analysis"]) -> None:
        """Refuses other rules than the lock's. It opens under any, but only its own may score or give a verdict."""
        frozen, now = self.lock.rules[kind], current_rules()[kind]
        if frozen != now:
            raise Refused(
                f"`{self.files.name}` was frozen with version {frozen} of the {kind} rules, and this twoarm has "
                f"version {now}. Use the release that its ledger names, or go on under the new rules, which keeps "
                f'all that agents have done:\n  twoarm amend {self.files.name} --reason "New {kind} rules"'
            )


def open_frozen(files: ProtocolFiles) -> Frozen:
    """A frozen protocol, checked for drift in the study's own files. It needs no repository and no sandbox."""
    lock, pins = read_frozen(files)
    try:
        return _without_drift(files, lock, pins)
    except Refused:
        return _without_drift(files, lock, with_frozen_folders(files.study, pins))


def read_frozen(files: ProtocolFiles) -> tuple[Lock, Pins]:
    """The lock and its pins, whatever has become of the rest of the study."""
    if not files.lock.is_file():
        files.read_protocol()
        raise Refused(f"The protocol `{files.name}` is not frozen. Run `twoarm freeze {files.name}` first.")
    if not files.pins.is_file():
        raise Refused(f"{files.pins} is missing. It was written with the lock. Restore it from a backup.")
    content, pins = files.lock.read_bytes(), Pins.load(files.pins)
    if lock_hash(content) != pins.lock_sha256:
        raise Refused(f"{files.lock} has changed since it was frozen with the hash {pins.lock_sha256}. Restore it.")
    return Lock.from_json(content, files.lock), pins


def with_frozen_folders(study: Study, pins: Pins) -> Pins:
    """The pins, with each layer's and runner's frozen files where only copying the study has altered them."""
    return pins.model_copy(update={"folders": ObjectStore(study).unchanged_folders(pins.lock_sha256)})


def frozen_image(study: Study, lock: Lock, lock_sha256: str, progress: Progress) -> str | Path:
    """The lock's image, wherever its tag points now, unless the user has named another since."""
    held, settings = ObjectStore(study).stored_for(lock_sha256), study.settings
    name = held.image if held else settings.image
    is_renamed = "image" in settings.model_fields_set and settings.image != name
    if not lock.platform.image or settings.dockerfile or is_renamed:
        return study.image
    from twoarm.sandbox.docker import at_digest

    return at_digest(name, lock.platform.image, progress)


def locked_tasks(study: Study, lock: Lock) -> list[Task]:
    """The lock's tasks that the study still has, each as it was validated then."""
    store, projects = TaskStore(study), {project.id for project in study.projects}
    tasks = (store.under(name, locked.conditions) for name, locked in lock.tasks.items() if locked.project in projects)
    return [task for task in tasks if task]


def _without_drift(files: ProtocolFiles, lock: Lock, pins: Pins) -> Frozen:
    if gone := sorted(lock.projects.keys() - {project.id for project in files.study.projects}):
        files.refuse_if_amended(pins.lock_sha256)
        raise Refused(
            f"`{files.name}` has tasks of the project `{pins.project_names.get(gone[0], gone[0])}`, which study.yaml "
            f"no longer has. Put it back under that name, or {_how_to_amend(files)}"
        )
    try:
        experiment = Experiment(files.study, files.read_protocol(pins.defaults), pins, locked_tasks(files.study, lock))
    except BadInput as error:
        raise Refused(f"The study has changed since `{files.name}` was frozen. {error}") from error
    _refuse_drift(files, lock, experiment.lock_again(lock, lock.platform, lock.trees))
    return Frozen(files, lock, pins.lock_sha256, experiment)


def _refuse_drift(files: ProtocolFiles, frozen: Lock, now: Lock) -> None:
    changed = differences(frozen, now)
    if not changed:
        return
    if files.lock.exists():
        files.refuse_if_amended(files.read_lock()[1])
    lines = [f"  - {line}" for line in changed[:_MOST_DIFFERENCES]]
    if len(changed) > _MOST_DIFFERENCES:
        lines.append(f"  - and {len(changed) - _MOST_DIFFERENCES} more")
    if frozen.platform.image and frozen.platform.image != now.platform.image:
        lines.append(f"The frozen image is {frozen.platform.image}. `image` in study.yaml can name it as NAME@DIGEST.")
    raise Refused(
        "\n".join(
            [
                f"These have changed since `{files.name}` was frozen:",
                *lines,
                f"Put them back, or {_how_to_amend(files)}",
            ]
        )
    )


def _how_to_amend(files: ProtocolFiles) -> str:
    return f"register the change with `twoarm amend {files.name} --reason TEXT`, which keeps the results that hold."


def _with_submodules(repository: Repository, task: Task, commit: str) -> list[str]:
    paths = task.validation.submodules if task.validation else ()
    inner = repository.submodule_commits(commit, paths) if paths and not repository.lacking([commit]) else {}
    return [commit, *inner.values()]
