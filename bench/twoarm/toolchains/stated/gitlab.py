"""Reads the jobs of GitLab's `.gitlab-ci.yml`, with the local files that it includes."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.stated import servers
from twoarm.toolchains.stated.documents import MALFORMED, Reference, line_of, listed, read_yaml, table
from twoarm.toolchains.stated.expansion import expanded
from twoarm.toolchains.stated.job import Job, Project
from twoarm.toolchains.stated.matrices import Row, combinations, plainest, row_text
from twoarm.toolchains.stated.model import UNKNOWN, Source
from twoarm.toolchains.stated.names import Purpose, purpose_of
from twoarm.toolchains.stated.shell import Shell

_INHERITED = ("image", "services", "before_script")
_MOST_ITEMS = 2000


def gitlab_jobs(project: Project, new_shell: Callable[[Job], Shell]) -> Iterator[Job]:
    pipeline = _Pipeline(project)
    for name in pipeline.entries:
        if name.startswith(".") or purpose_of(name) is Purpose.OTHER:
            continue
        with suppress(*MALFORMED):
            stated = pipeline.job(name)
            if "script" not in stated or re.search("windows|macos", " ".join(pipeline.items(stated.get("tags")))):
                continue
            is_optional = stated.get("when") == "manual" or stated.get("allow_failure") == "true"
            matrix = listed(table(stated.get("parallel")).get("matrix"))
            rows = [row for axes in matrix for row in combinations({key: listed(axis) for key, axis in axes.items()})]
            for row in plainest(rows or [{}], project):
                job = Job(project, f"{name} {row_text(row)}", Purpose.SPECIAL if is_optional else purpose_of(name))
                shell = new_shell(job).child(folder=WORKSPACE, source=pipeline.source(name), private={"CI": "true"})
                pipeline.follow(shell, stated, row)
                yield job


class _Pipeline:
    def __init__(self, project: Project) -> None:
        self.entries: dict[str, Any] = {}
        self._project = project
        self._paths = [".gitlab-ci.yml"]
        for path in self._paths:
            document = read_yaml(project.text(path))
            self.entries = _merged(document, self.entries)
            for each in listed(document.get("include")):
                pattern = str(each.get("local", "") if isinstance(each, dict) else each).lstrip("/")
                self._paths += [each for each in project.tree if each not in self._paths and fnmatchcase(each, pattern)]

    def source(self, text: str) -> Source:
        """Where a name or a line is written."""
        first, number = text.strip().partition("\n")[0][:20], line_of(text)
        lines = {path: self._project.text(path).split("\n")[number - 1 : number] for path in self._paths}
        return Source(next((path for path in lines if first in "".join(lines[path])), self._paths[0]), number)

    def job(self, name: str) -> dict[str, Any]:
        defaults = {**self.entries, **table(self.entries.get("default"))}
        shared = {key: defaults[key] for key in (*_INHERITED, "variables") if key in defaults}
        lineage = [name]
        for each in lineage:
            parents = listed(table(self.entries.get(each)).get("extends"))
            lineage += [parent for parent in reversed(parents) if parent not in lineage]
        for each in reversed(lineage):
            shared = _merged(shared, table(self.entries.get(each)))
        return shared

    def _resolved(self, value: Any) -> Any:
        if not isinstance(value, Reference):
            return value
        found: Any = self.entries
        for key in value:
            found = table(found).get(key)
        return found

    def items(self, value: Any) -> list[Any]:
        """A list, with the lists in it spread out."""
        found, waiting = [], [value]
        for _ in range(_MOST_ITEMS):
            if waiting and isinstance(item := self._resolved(waiting.pop()), list):
                waiting += [item] if isinstance(item, Reference) else reversed(item)
            elif item:
                found.append(item)
                item = None
        return found

    def _variables(self, shell: Shell, stated: Any) -> dict[str, str]:
        """A variable that no file defines is one of the project's secrets, and is unknown."""
        values = {name: self._resolved(value) for name, value in table(self._resolved(stated)).items()}
        texts = {name: value.get("value", "") if isinstance(value, dict) else value for name, value in values.items()}
        found: dict[str, str] = {}
        for _ in range(3):  # they may refer to each other in any order
            for name, text in texts.items():
                others = {key: value for key, value in found.items() if key != name}
                found[name] = expanded(text, {**shell.known, **others})
        return found

    def follow(self, shell: Shell, stated: Mapping[str, Any], row: Row) -> None:
        shell.variables |= self._variables(shell, table(self._resolved(stated.get("variables"))) | row)
        image = expanded(_name_of(stated.get("image", "")), shell.known)
        if runtime := re.fullmatch(r"(python|node|go)(?:lang)?:(\d[\d.]*).*", posixpath.basename(image)):
            shell.job.runtimes[runtime[1]] = runtime[2]
        for each in self.items(stated.get("services")):
            image, options = expanded(_name_of(each), shell.known), table(each)
            variables = shell.variables | self._variables(shell, options.get("variables"))
            command = " ".join(listed(options.get("command")))
            service = servers.from_image(image, self.source(_name_of(each)), variables, command=command)
            name = image.partition(":")[0].replace(UNKNOWN, "")
            hosts = [*re.findall(r"[\w.-]+", options.get("alias", "")), name.replace("/", "-"), name.replace("/", "__")]
            shell.job.hosts |= {*hosts}
            shell.job.services += [replace(service, host=hosts[0])] if service.kind != "docker" else []
        shell.callers = (shell.source,)
        for line in self.items([stated.get("before_script"), stated["script"]]):
            if isinstance(line, str):
                shell.source = self.source(line)
                shell.script(line)


def _name_of(image: Any) -> str:
    name: str = image.get("name", "") if isinstance(image, dict) else image
    return name


def _merged(under: Mapping[str, Any], over: Mapping[str, Any], depth: int = 3) -> dict[str, Any]:
    """Mappings are merged, and all else is replaced."""
    shared = [key for key in over if depth and table(under.get(key)) and table(over[key])]
    return {**under, **over, **{key: _merged(under[key], over[key], depth - 1) for key in shared}}
