"""Mines the newest fix of a generated repository, and runs its hidden tests on any change."""

from contextlib import contextmanager
from dataclasses import replace
from textwrap import dedent
from types import SimpleNamespace

from helpers import StudyFolder
from twoarm.core.files import File
from twoarm.core.work import Progress
from twoarm.protocol.experiment import load_instance
from twoarm.sandbox.interface import Resources
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.context import open_context
from twoarm.study.study import BuiltInPatterns, Study
from twoarm.study.tasks import TaskStore


def mine_newest(repo, **settings):
    """The study, and the validation of its one task."""
    study = StudyFolder.of(repo, repo.path.with_name("study"), **settings)
    study.run("mine", "--rev", "main~1..main")
    (task,) = TaskStore(Study(study.path)).all()
    assert task.status == "accepted", study.run("tasks", task.id).stdout
    return study, task.validation


@contextmanager
def mined_task(repo):
    """Gives the study, the validation and `run`, which takes files, and any changes to the task's dependencies."""
    study, checked = mine_newest(repo)
    with open_context(Study(study.path), Progress()) as context:
        store, repository = TaskStore(context.study), context.repository
        rules = context.study.projects[0].path_rules(BuiltInPatterns())
        instance = load_instance(store, store.accepted()[0], checked, rules)
        base = instance.base_in(repository)
        reference = repository.apply(base, instance.reference_patch)

        def run(files, skip=(), **changed):
            needs = instance.environment.dependencies.model_copy(update=changed)
            environment = replace(instance.environment, dependencies=needs)
            changes = repository.store(File(path, dedent(text).encode()) for path, text in files.items())
            hidden = HiddenTests(context.environments, environment, rules, base, reference, checked.test_files)
            return hidden.run(changes, Resources(), 120, skip=skip)

        yield SimpleNamespace(study=study, checked=checked, run=run)
