"""Picks a sandbox that works on this machine."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from twoarm.core.work import Progress
from twoarm.sandbox.interface import Kind, Sandbox, SandboxError
from twoarm.sandbox.store import Store

Choice = Literal["auto", "bubblewrap", "docker"]
KINDS: tuple[Kind, ...] = ("bubblewrap", "docker")
DEFAULT_IMAGE = "python:3.12-bookworm"
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = """\
Here, as on Ubuntu 24.04, AppArmor allows them only to programs with a profile. Use Docker, or load bubblewrap's:
  sudo apt install apparmor-profiles
  sudo install -m 0644 /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"""


def default_image() -> str:
    return os.environ.get("TWOARM_IMAGE") or DEFAULT_IMAGE


def open_sandbox(choice: Choice, image: str | Path, private: Sequence[Path], progress: Progress) -> Sandbox:
    """The first usable sandbox of those that the choice allows. No box can see the `private` folders."""
    problems = []
    for kind in KINDS if choice == "auto" else (choice,):
        try:
            sandbox = _bubblewrap(private) if kind == "bubblewrap" else _docker(image, progress)
            if "git" in sandbox.system.missing_tools:
                where = "in /usr/bin" if kind == "bubblewrap" else f"in the image {image}"
                raise SandboxError(f"Workspaces need git, and there is none {where}. Install it there.")
            return sandbox
        except SandboxError as error:
            problems.append(str(error))
    raise SandboxError("\n".join(["No sandbox is usable, and twoarm runs nothing without one.", *problems]))


def _bubblewrap(private: Sequence[Path]) -> Sandbox:
    from twoarm.sandbox.bubblewrap import Bubblewrap

    if os.geteuid() == 0:
        # This fails for a root with reduced powers, as in some containers.
        with suppress(SandboxError):
            sandbox = Bubblewrap(private, switch_user=True)
            sandbox.check()
            return sandbox
    sandbox = Bubblewrap(private)
    try:
        sandbox.check()
    except SandboxError as error:
        is_apparmor = _APPARMOR_SWITCH.is_file() and _APPARMOR_SWITCH.read_text().strip() == "1"
        remedy = _APPARMOR_REMEDY if is_apparmor else "Allow them (see docs/sandboxes.md), or use Docker."
        raise SandboxError(
            f"{error}\nbubblewrap needs user namespaces, which some systems and most containers switch off. {remedy}"
        ) from error
    return sandbox


def _docker(image: str | Path, progress: Progress) -> Sandbox:
    from twoarm.sandbox.docker import Docker

    return Docker(image, progress)


def stores() -> list[Store]:
    """Every place where this machine may have twoarm's volumes."""
    from twoarm.sandbox.bubblewrap import FolderStore
    from twoarm.sandbox.docker_store import DockerStore

    found: list[Store] = [FolderStore(switch_user=False), FolderStore(switch_user=True)]
    with suppress(SandboxError):
        found.append(DockerStore())
    return found
