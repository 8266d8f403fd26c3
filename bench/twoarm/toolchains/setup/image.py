"""A set-up in an exported task's image, where everything is done by root and without twoarm."""

import shlex
from collections.abc import Sequence

from twoarm.sandbox.interface import WORKSPACE
from twoarm.toolchains.environment import Dependencies, Setup
from twoarm.toolchains.installer import CONDA_INSTALLER, RATTLER
from twoarm.toolchains.interface import IMAGE_CONTEXT
from twoarm.toolchains.settings import Service
from twoarm.toolchains.setup.servers import DATA, FOLDERS, copy_script, server_of, start_script, template_script
from twoarm.toolchains.setup.variables import PACKAGES

_USER = 28417  # the servers', since PostgreSQL refuses to run as root
_HAVE_RATTLER = f"""
python3 -m pip --version || {{ apt-get update && apt-get install -y python3-pip; }}
python3 -m pip install --target {IMAGE_CONTEXT}/rattler {RATTLER}
"""
_STOP = "kill -9 -1 2>/dev/null || :; sleep 1"


def install_script(setup: Setup) -> str:
    """Installs the packages and the servers. It needs CONDA_INSTALLER in the image's context."""
    servers = list(map(server_of, setup.services))
    places = {"packages": PACKAGES} | {server.name: server.prefix for server in servers}
    lines = [_HAVE_RATTLER] if setup.pins else []
    for name, pins in setup.pins.items():
        command = ["python3", f"{IMAGE_CONTEXT}/{CONDA_INSTALLER.path}", "conda-forge", "\n".join(pins), places[name]]
        lines.append(
            f"PYTHONPATH={IMAGE_CONTEXT}/rattler RATTLER_CACHE_DIR={IMAGE_CONTEXT}/cache {shlex.join(command)}"
        )
    if servers:
        folders = " ".join([*FOLDERS, *(server.template for server in servers)])
        lines.append(f"echo services:x:{_USER}:{_USER}::/:/bin/sh >>/etc/passwd; mkdir -p {folders}")
        lines.append(f"chown {_USER} {folders}")
        lines += [_as_their_user(template_script(server, "root")) for server in servers]
        lines.append(_as_their_user(copy_script(setup.services)))
    return "\n".join(lines)


def agent_services(dependencies: Dependencies) -> list[Service]:
    """Of the image's servers, which are the scorer's, those that the base has too."""
    of_base = {server_of(service).name for service in dependencies.setup.services}
    return [service for service in dependencies.scoring_setup.services if server_of(service).name in of_base]


def before_agent_script(dependencies: Dependencies) -> str:
    """Runs the base's `before_tests`, if it has one."""
    if not (command := dependencies.setup.before_tests):
        return ""
    services = agent_services(dependencies)
    lines = [
        starting_script(services),
        f"{dependencies.in_folder(command)} || :",
        _as_their_user(_STOP) * bool(services),
    ]
    return "\n".join([*lines, f"git -C {WORKSPACE} reset --quiet --hard"])


def starting_script(services: Sequence[Service]) -> str:
    """Starts the servers on the data that they have."""
    hosts = " ".join(host for service in services for host in service.hosts)
    # It is read-only while an image is built.
    named = f"echo 127.0.0.1 {hosts} >>/etc/hosts || :\n" if hosts else ""
    return named + _as_their_user(start_script(services)) if services else ""


def fresh_start_script(services: Sequence[Service]) -> str:
    """Ends the agent's servers, and starts new ones on new data."""
    renew = f"{_STOP}; rm -rf {DATA}/*\n{copy_script(services)}"
    return f"{_as_their_user(renew)}\n{starting_script(services)}" if services else ""


def _as_their_user(script: str) -> str:
    switch = ["/usr/bin/setpriv", f"--reuid={_USER}", f"--regid={_USER}", "--clear-groups"]
    return shlex.join(["/usr/bin/env", "-i", *switch, "/bin/sh", "-ec", f"cd /; {script}"])
