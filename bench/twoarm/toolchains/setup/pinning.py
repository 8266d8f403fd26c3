"""Turns what a project states, and the user's settings, into one set-up with every package pinned.

What the user asks for has to be there. What the project only states is left out if it cannot be had: the tests may
not need it, and validation shows whether they do.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from twoarm.sandbox.interface import BoxSpec, Sandbox
from twoarm.toolchains.environment import Setup
from twoarm.toolchains.installer import BuildError, nearest, package_mounts, solve_conda
from twoarm.toolchains.settings import ProjectSettings, Service
from twoarm.toolchains.setup.debian import PROGRAMS, on_conda_forge
from twoarm.toolchains.setup.servers import server_mounts, server_of
from twoarm.toolchains.stated.model import Source, StatedCommand, StatedService
from twoarm.toolchains.stated.servers import addresses

# With these, a compiler's warning would decide a trial.
_IS_LINT = re.compile(r"(-D|--deny) ?warnings|-Werror\b")
_LOOPBACK = re.compile(r"localhost|[\d.]+|.*[:/].*|")


def stated_setup(command: StatedCommand | None, services: Iterable[StatedService] = ()) -> Setup:
    """The set-up of a command that the project states. `services` are used if it has none of its own."""
    if not command:
        return Setup(services=as_services(services))
    variables = command.variables.items()
    return Setup(
        variables={name: value for name, value in variables if name.isidentifier() and not _IS_LINT.search(value)},
        system_packages=command.system_packages,
        services=as_services(command.services or services),
    )


def as_services(stated: Iterable[StatedService]) -> tuple[Service, ...]:
    """Those of a project's services that twoarm can run."""
    services = []
    for each in stated:
        with suppress(ValueError):
            services.append(_filled(Service(kind=each.kind), {**vars(each), "hosts": [each.host]}))
    return tuple(services)


def keeping(base: Setup, fixed: Setup) -> Setup:
    """The fix's set-up, with the servers and packages that it drops. An agent has those, and its patch may use them."""
    servers = {server_of(service).name for service in fixed.services}
    update = {
        "services": (*fixed.services, *(each for each in base.services if server_of(each).name not in servers)),
        "system_packages": tuple(dict.fromkeys([*fixed.system_packages, *base.system_packages])),
    }
    return fixed.model_copy(update=update)


def pinned(sandbox: Sandbox, stated: Setup, settings: ProjectSettings, log: list[str]) -> Setup:
    """The set-up with the user's settings over it, and its packages and servers pinned. Pinning twice does no harm."""
    services = _services(stated, settings)
    pins = {"packages": _package_pins(sandbox, stated, settings.packages, log)}
    for name in dict.fromkeys(server_of(service).name for service in services):
        pins[name], problem = _server_pins(sandbox, tuple(each for each in services if server_of(each).name == name))
        if problem and any(each.options for each in stated.services if server_of(each).name == name):
            log.append(f"== {name} is tried without the options that the project states. {problem}")
            return pinned(sandbox, _without_options(stated, name), settings, log)
        if problem and settings.services:
            raise problem
        log.append(
            f"== The tests run without {name}. {problem}" if problem else f"== With {_release(name, pins[name])}"
        )
    return Setup(
        variables=stated.variables,
        system_packages=stated.system_packages,
        packages=stated.packages,
        services=tuple(service for service in services if pins[server_of(service).name]),
        before_tests=settings.before_tests or stated.before_tests,
        own_variables=settings.variables,
        pins={name: each for name, each in pins.items() if each},
    )


def _without_options(setup: Setup, name: str) -> Setup:
    services = (
        each.model_copy(update={"options": ()}) if server_of(each).name == name else each for each in setup.services
    )
    return setup.model_copy(update={"services": tuple(services)})


def _release(name: str, pins: Sequence[str]) -> str:
    return next(pin for pin in pins if re.match(rf"{name}(-server)? ", pin))


def _services(stated: Setup, settings: ProjectSettings) -> list[Service]:
    """The user's or else the project's, each with what the project and the variables say of it. One to a port."""
    by_port: dict[int, Service] = {}
    listed = stated.services if settings.services is None else settings.services
    taken = {service.port for service in listed}
    own, given = (as_services(addresses(each.variables, Source(""))) for each in (settings, stated))
    for service in listed:
        for other in (*own, *stated.services, *given):
            is_at_its_port = other.port in (None, service.port) or not (service.port or other.port in taken)
            if server_of(other).name == server_of(service).name and is_at_its_port:
                service = _filled(service, other.model_dump())
        by_port.setdefault(server_of(service).port, service)
    return list(by_port.values())


def _filled(service: Service, keys: Mapping[str, Any]) -> Service:
    """The service with these keys where it has none, and its lists made longer. A value that is unfit is left out."""
    for key, own in service:
        value = keys.get(key)
        if isinstance(own, tuple) and key != "options":
            added = (each for each in value or () if each and not (key == "hosts" and _LOOPBACK.fullmatch(each)))
            value = tuple(dict.fromkeys([*own, *added]))
        elif own:
            continue
        with suppress(ValueError):
            service = Service.model_validate({**service.model_dump(), key: value})
    return service


@cache  # or a channel that does not answer would be waited for with every task
def _server_pins(sandbox: Sandbox, services: tuple[Service, ...]) -> tuple[tuple[str, ...], BuildError | None]:
    """The packages of one kind of server, once it has been seen to start. Or else none, and why."""
    server = server_of(services[0])
    version = (server.service.kind != "mariadb" and server.service.version) or server.usual_version
    also = [*server.also, *(extension for service in services for extension in service.extensions)]
    try:
        pins = solve_conda(sandbox, [[spec, *also] for spec in nearest(server.package, version)], [])
        server_mounts(sandbox, Setup(services=services, pins={server.name: pins}), [])
    except BuildError as error:
        return (), error
    return pins, None


def _package_pins(sandbox: Sandbox, stated: Setup, own: Sequence[str], log: list[str]) -> tuple[str, ...]:
    """The packages that are asked for, with as many of those that the project gives to apt as fit."""
    found = on_conda_forge(stated.system_packages, _missing_programs(sandbox)) if stated.system_packages else []
    by_name = {re.split(r"[^\w.-]", spec)[0]: spec for spec in [*found, *stated.packages, *own]}
    needed = tuple(spec for spec in by_name.values() if spec in (*stated.packages, *own))
    pins, left_out = _pins_with_most(sandbox, needed, tuple(spec for spec in by_name.values() if spec not in needed))
    if left_out:
        log.append(f"== The tests run without {', '.join(left_out)}, which conda-forge could not supply.")
    return pins


@cache
def _pins_with_most(
    sandbox: Sandbox, needed: tuple[str, ...], optional: tuple[str, ...]
) -> tuple[tuple[str, ...], list[str]]:
    """The pins, and the optional packages that they lack."""

    def solved(*specs: str) -> tuple[str, ...]:
        return solve_conda(sandbox, [specs], []) if specs else ()

    def installed(*specs: str) -> tuple[str, ...]:
        package_mounts(sandbox, Setup(pins={"packages": (pins := solved(*specs))}), [])
        return pins

    if optional:
        with suppress(BuildError):
            return installed(*needed, *optional), []
        fitting: list[str] = []
        for spec in optional:
            with suppress(BuildError):
                solved(*needed, *fitting, spec)
                fitting.append(spec)
        with suppress(BuildError):
            return installed(*needed, *fitting), [spec for spec in optional if spec not in fitting]
    return installed(*needed), list(optional)


@cache
def _missing_programs(sandbox: Sandbox) -> list[str]:
    with sandbox.open(BoxSpec()) as box:
        return (
            box.run(["sh", "-c", 'for name; do command -v "$name" >&2 || echo "$name"; done', "sh", *PROGRAMS], 60)
            .stdout.decode()
            .split()
        )
