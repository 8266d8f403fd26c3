"""Screens a generated history in this process, with no sandbox."""

from types import SimpleNamespace

import yaml

from helpers import write
from twoarm.core.work import Progress
from twoarm.mining.history import resolve_range
from twoarm.mining.screens import HistoryScan
from twoarm.mining.sources import Sources
from twoarm.repository.git import open_repository
from twoarm.study.study import Study


def bare_study(repo, path, **settings):
    write(path, {"study.yaml": yaml.safe_dump({"repository": str(repo.path), **settings}), "study.salt": "salt"})
    return Study(path)


def candidates(study, revisions="HEAD", since=None):
    (project,) = study.projects
    with open_repository(project.repository) as repository:
        return screen_history(project, repository, revisions, since)


def screened(study, revisions="HEAD", since=None):
    return {
        each.commit: SimpleNamespace(
            reason=each.dropped and each.dropped.reason,
            text=each.statement,
            original=each.original,
            source=each.statement_source,
            base=each.base,
            flags=set(each.evidence),
        )
        for each in candidates(study, revisions, since)
    }


def edit(repo, name, message, source=None):
    """Commits a change to a module and its test."""
    stamp = f"# {repo.date}\n"
    return repo.commit(message, {f"src/calc/{name}.py": source or stamp, f"tests/test_{name}.py": stamp})


def screen_history(project, repository, revisions="HEAD", since=None):
    """All of a range's candidates, newest first. Duplicates pass, since validation decides between them."""
    span = resolve_range(repository, revisions, since)
    return list(HistoryScan(project, repository, Sources(project, Progress()), span))
