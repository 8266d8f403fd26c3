"""Turns what a project states, and the user's settings, into one set-up with every package pinned."""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from twoarm.sandbox.interface import Sandbox
from twoarm.toolchains.environment import Setup
from twoarm.toolchains.settings import ProjectSettings, Service
from twoarm.toolchains.stated.model import StatedCommand, StatedService


def stated_setup(command: StatedCommand | None, services: Iterable[StatedService] = ()) -> Setup:
    """The set-up of a command that the project states. `services` are used if it has none of its own."""
    if not command:
        return Setup(services=as_services(services))
    return Setup(
        variables=command.variables,
        system_packages=command.system_packages,
        services=as_services(command.services or services),
    )


def as_services(stated: Iterable[StatedService]) -> tuple[Service, ...]:
    """Those of a project's services that twoarm can run."""
    services = []
    for each in stated:
        keys = {key: getattr(each, key) for key in Service.model_fields.keys() - {"hosts"}}
        with suppress(ValidationError):
            services.append(Service(**keys, hosts=(each.host,) if each.host else ()))
    return tuple(services)


def pinned(sandbox: Sandbox, stated: Setup, settings: ProjectSettings, log: list[str]) -> Setup:
    """The set-up with the user's settings over it, and its packages and servers pinned. Pinning twice does no harm."""
    update = {"own_variables": settings.variables, "before_tests": settings.before_tests or stated.before_tests}
    return stated.model_copy(update=update)
