"""Follows `docker run` and `docker compose` to the servers that they start, and the commands that they run."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from twoarm.toolchains.stated import servers
from twoarm.toolchains.stated.documents import line_of, listed, read_yaml, table
from twoarm.toolchains.stated.expansion import expanded
from twoarm.toolchains.stated.launchers import count_options, operands, values_of
from twoarm.toolchains.stated.model import UNKNOWN, Source
from twoarm.toolchains.stated.shell import Shell

_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_TAKES_VALUE = (
    r"-[epvwumlfh]|--(env|env-file|publish|volume|workdir|user|name|network|net|entrypoint|health-.*|hostname|mount|tmpfs"
    r"|platform|restart|label|memory|shm-size|ulimit|add-host|cap-add|file|profile|project-\w+|pull|\w*-?timeout|scale"
    r"|exit-code-from|progress|ansi)"
)


def follow_docker(shell: Shell, words: Sequence[str]) -> bool:
    match words:
        case ["docker-compose" | "podman-compose", *rest] | [_, "compose", *rest]:
            return _compose(shell, rest)
        case [_, "run", *rest] | [_, "container", "run", *rest]:
            end = count_options(rest, _TAKES_VALUE)
            options, (image, *command) = rest[:end], rest[end:]
            if not servers.kind_in(image):
                return False
            variables, ports = _variables(shell, values_of(options, "-e|--env")), values_of(options, "-p|--publish")
            shell.job.services.append(servers.from_image(image, shell.source, variables, ports, " ".join(command)))
            return True
    return False


def _variables(shell: Shell, stated: Any) -> dict[str, str]:
    """From a mapping, or a list of NAME=value and NAME."""
    if isinstance(stated, dict):
        return {name: value or shell.known.get(name, "") for name, value in stated.items()}
    parts = (each.partition("=") for each in listed(stated))
    return {name: value if has_value else shell.known.get(name, UNKNOWN) for name, has_value, value in parts}


def _compose(shell: Shell, words: Sequence[str]) -> bool:
    end = count_options(words, _TAKES_VALUE)
    action, *rest = words[end:]
    paths = values_of(words[:end], "-f|--file") or shell.variables.get("COMPOSE_FILE", "").split(":")
    compose = Compose(shell, [path or shell.first_file(*_COMPOSE_FILES) for path in paths])
    if action in ("up", "start"):
        compose.start(operands(rest, _TAKES_VALUE) or list(compose.containers))
    elif action in ("run", "exec"):
        end = count_options(rest, _TAKES_VALUE)
        compose.run(rest[end], rest[end + 1 :], _variables(shell, values_of(rest[:end], "-e|--env")))
    return True


class Compose:
    """The containers of some compose files, of which the later add to the earlier."""

    def __init__(self, shell: Shell, paths: Sequence[str]) -> None:
        self._shell = shell
        self._folder = posixpath.dirname(paths[0])
        self._known = {**self._env_file(".env"), **shell.known}
        self._sources: dict[str, Source] = {}
        self.containers: dict[str, dict[str, Any]] = {}
        for path in paths:
            stated = table(read_yaml(shell.text(path)).get("services"))
            for name, container in stated.items():
                parent = table(container).get("extends", "")
                parent = stated.get(parent.get("service", "") if isinstance(parent, dict) else parent)
                self.containers[name] = {**self.containers.get(name, {}), **table(parent), **table(container)}
                self._sources.setdefault(name, Source(shell.in_repository(path), line_of(name)))

    def _env_file(self, path: str) -> dict[str, str]:
        path = posixpath.join(self._folder, path)
        return self._shell.env_file(self._shell.first_file(path, f"{path}.example", f"{path}.sample"))

    def _filled(self, text: str) -> str:
        return "$".join(expanded(part, self._known) for part in text.split("$$"))

    def variables(self, name: str) -> dict[str, str]:
        container, found = self.containers[name], dict[str, str]()
        for file in listed(container.get("env_file")):
            found |= self._env_file(file["path"] if isinstance(file, dict) else file)
        stated = _variables(self._shell, container.get("environment"))
        return found | {variable: self._filled(value) for variable, value in stated.items()}

    def start(self, names: Sequence[str], is_inside: bool = False) -> None:
        """Starts those containers and what they depend on. From inside, ports are not those that are published."""
        job, wanted = self._shell.job, list(names)
        for name in wanted:
            wanted += [each for each in self.containers.get(name, {}).get("depends_on", ()) if each not in wanted]
        job.hosts |= {*self.containers}
        for name in filter(self.containers.__contains__, wanted):
            container = self.containers[name]
            image = self._filled(container.get("image", ""))
            if not servers.kind_in(posixpath.basename(image)) and re.fullmatch(
                r"postgres(ql)?|mysql|mariadb|redis", name
            ):
                image = name
            elif "build" in container or "entrypoint" in container:  # the project's own code, or a server's client
                image = ""
            ports = [
                self._filled(f"{port.get('published')}:{port.get('target')}" if isinstance(port, dict) else port)
                for port in listed(container.get("ports"))
                if not is_inside
            ]
            if image:
                command = self._filled(" ".join(listed(container.get("command"))))
                service = servers.from_image(image, self._sources[name], self.variables(name), ports, command)
                job.services = [each for each in job.services if each.source != service.source]
                job.services.append(replace(service, host=str(name)))

    def run(self, name: str, words: Sequence[str], variables: Mapping[str, str]) -> None:
        container, shell = self.containers[name], self._shell
        if not servers.kind_in(container.get("image", "")):
            self.start([name, *(each.host for each in shell.job.services)], is_inside=True)
        build, command = container.get("build", "."), container.get("command", [])
        context = shell.place(posixpath.join(self._folder, build.get("context", ".") if table(build) else build))
        inner = shell.child(variables={**self.variables(name), **variables}, private={})
        inner.folder = context if "build" in container else shell.folder
        inner.run(words or (shlex.split(command) if isinstance(command, str) else command))
