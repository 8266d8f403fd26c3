"""Reads the jobs of CircleCI's configuration, with their executors and commands. Orbs are not read."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.stated import servers
from twoarm.toolchains.stated.documents import MALFORMED, line_of, listed, read_env, read_yaml, table
from twoarm.toolchains.stated.job import Job, Project
from twoarm.toolchains.stated.model import UNKNOWN, Source
from twoarm.toolchains.stated.names import Purpose, purpose_of
from twoarm.toolchains.stated.shell import Shell

_PATH = ".circleci/config.yml"
_BASH_ENV = "/circleci/env"  # through which a step speaks to later ones


def circleci_jobs(project: Project, new_shell: Callable[[Job], Shell]) -> Iterator[Job]:
    config = read_yaml(project.text(_PATH))
    for name, own in table(config.get("jobs")).items():
        with suppress(*MALFORMED):
            executor = own.get("executor", "")
            stated = {**table(config.get("executors")).get(table(executor).get("name", executor), {}), **own}
            if purpose_of(name) is Purpose.OTHER or "macos" in stated:
                continue
            job, values = Job(project, name, purpose_of(name)), _parameters(stated, {})
            shell = new_shell(job).child(folder=WORKSPACE, source=Source(_PATH, line_of(name)))
            shell.private["BASH_ENV"] = _BASH_ENV
            primary, *others = listed(stated.get("docker")) or [{}]
            shell.variables |= _variables(primary, values) | _variables(stated, values)
            for each in others:
                source = Source(_PATH, line_of(each["image"]))
                image, command = _filled(each["image"], values), " ".join(listed(each.get("command")))
                service = servers.from_image(image, source, _variables(each, values), command=command)
                job.services.append(replace(service, host=each.get("name", "")))
                job.hosts.add(each.get("name", ""))
            _steps(shell, stated.get("steps"), values, table(config.get("commands")))
            yield job


def _parameters(stated: Mapping[str, Any], given: Mapping[str, str]) -> dict[str, str]:
    return {name: each.get("default", UNKNOWN) for name, each in table(stated.get("parameters")).items()} | {**given}


def _filled(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"<< *(?:parameters\.([\w-]+)|[\w.-]+) *>>", lambda match: values.get(match[1], UNKNOWN), text)


def _variables(stated: Mapping[str, Any], values: Mapping[str, str]) -> dict[str, str]:
    tables = (read_env(each) if isinstance(each, str) else each for each in listed(stated.get("environment")))
    return {name: _filled(value, values) for each in tables for name, value in each.items()}


def _steps(shell: Shell, steps: Any, values: Mapping[str, str], commands: Mapping[str, Any]) -> None:
    for step in listed(steps):
        name, given = next(iter(step.items())) if isinstance(step, dict) else (step, {})
        if name == "run":
            run = given if isinstance(given, dict) else {"command": given}
            inner = shell.child(source=Source(_PATH, line_of(run["command"])))
            inner.variables |= shell.env_file(_BASH_ENV) | _variables(run, values)
            inner.folder = inner.place(run.get("working_directory", ""))
            inner.script(_filled(run["command"], values))
        elif name in commands and (called := shell.enter(name, _PATH)):
            passed = {key: _filled(value, values) for key, value in given.items() if isinstance(value, str)}
            _steps(called, commands[name].get("steps"), _parameters(commands[name], passed), commands)
