"""Boxes made with bubblewrap: Linux namespaces over a read-only view of this machine, with no daemon."""

import platform
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from twoarm.core.cache import own_folder, remove_tree
from twoarm.core.files import write_folder
from twoarm.sandbox import host
from twoarm.sandbox.bubblewrap_box import BubblewrapBox, Launcher
from twoarm.sandbox.confinement import Cgroups, CpuShares
from twoarm.sandbox.folder_store import FolderStore
from twoarm.sandbox.installed import TOOLS, system_name
from twoarm.sandbox.interface import (
    ETC_FILES,
    HOSTNAME,
    USER_ID,
    WORKSPACE,
    Box,
    BoxSpec,
    Platform,
    Sandbox,
    SandboxError,
    System,
)

_ISOLATION = [
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--hostname", HOSTNAME),
    *("--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev", "--cap-drop", "ALL"),
]
_USER_NAMESPACE = ["--unshare-user", "--uid", str(USER_ID), "--gid", str(USER_ID)]
# In a user namespace, root would still own every file of root's that a box can see, such as /dev/null.
_MAY_SWITCH_USER = ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]


class Bubblewrap(Sandbox):
    store: FolderStore

    def __init__(self, private: Sequence[Path] = (), switch_user: bool = False, cgroups: bool = True) -> None:
        """`private` folders stay hidden even under a system folder. `switch_user` needs root."""
        super().__init__(FolderStore(switch_user))
        program = shutil.which("bwrap")
        if not program:
            raise SandboxError("bubblewrap is not installed (the package is `bubblewrap`, on Linux only).")
        self._launcher = Launcher(
            program, switch_user, Cgroups.find() if cgroups else None, CpuShares(), lambda: self.system
        )
        self._view = host.HostView([*private, self.store.root.parent])

    def _inspect(self) -> System:
        version = subprocess.run([self._launcher.program, "--version"], capture_output=True, text=True, check=False)
        name = system_name(platform.freedesktop_os_release())
        return System(
            platform=Platform(sandbox="bubblewrap", system=name, architecture=platform.machine()),
            version=version.stdout.strip(),
            limits_by="cgroups" if self._launcher.cgroups else "a watchdog",
            path=host.PATH,
            pythons=self._view.pythons,
            missing_tools=[tool for tool in TOOLS if not host.has_tool(tool)],
        )

    @contextmanager
    def open(self, spec: BoxSpec) -> Iterator[Box]:
        # A box can read its mounts' host paths, so this name says nothing about the trial.
        scratch = Path(tempfile.mkdtemp(dir=own_folder()))
        try:
            folders = {"/tmp": (), "/var/tmp": (), "/dev/shm": (), **spec.writable_folders()}
            sources = {path: scratch / str(index) for index, path in enumerate(folders)}
            sources |= {mount.path: self.store.path(mount.volume) for mount in spec.mounts}
            try:
                for path, files in folders.items():
                    write_folder(sources[path], files, USER_ID if self._launcher.switch_user else None)
                write_folder(scratch / "etc", ETC_FILES)
            except OSError as error:
                raise SandboxError(f"The sandbox's files could not be written: {error}") from error
            arguments = self._arguments(spec, sources, scratch)
            yield BubblewrapBox(self._launcher, arguments, sources, scratch, spec.resources)
        finally:
            remove_tree(scratch)

    def _arguments(self, spec: BoxSpec, sources: Mapping[str, Path], scratch: Path) -> list[str]:
        with self._first_use:
            view = self._view.arguments(spec.hidden_modules)
        arguments = [*_ISOLATION, *(_MAY_SWITCH_USER if self._launcher.switch_user else _USER_NAMESPACE)]
        read_only = {mount.path for mount in spec.mounts if not mount.writable}
        for path, source in sources.items():
            arguments += [*host.make_parents(path), "--ro-bind" if path in read_only else "--bind", str(source), path]
        arguments += [*view, *host.hiding(path for mount in spec.mounts for path in mount.hidden)]
        system_files = {name: scratch / "etc" / name for name in ("passwd", "group", "hosts")}
        if spec.network:
            system_files |= {name: Path("/etc", name) for name in ("hosts", "resolv.conf")}
        else:
            arguments.append("--unshare-net")
        for name, source in system_files.items():
            arguments += ["--ro-bind-try", str(source), f"/etc/{name}"]
        return [*arguments, "--chdir", WORKSPACE]
