"""Installs packages and conda-forge's programs. Installing can run a package's code, so it happens in a box."""

import os
import platform
import re
import shlex
import ssl
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from twoarm.core.errors import Unfinished
from twoarm.core.files import File, Mode
from twoarm.core.storage import digest
from twoarm.core.text import without_credentials
from twoarm.core.work import doing
from twoarm.sandbox.interface import WORKSPACE, Box, BoxSpec, Exit, Mount, Resources, Sandbox
from twoarm.sandbox.memo import remembered
from twoarm.toolchains.environment import Setup, inside_file
from twoarm.toolchains.setup.variables import PACKAGES, with_setup

ENVIRONMENT = "/opt/env"
STEP_SECONDS = 1800
UV = "/opt/uv"
CACHE = "/opt/cache"
SETTINGS = "/opt/settings"
BUILD_RESOURCES = Resources(memory=8 * 1024**3, processes=4096)
_USER_SETTINGS = re.compile(
    r"(?i:(https?|all|no)_proxy)|UV_(DEFAULT_INDEX|INDEX.*|EXTRA_INDEX_URL|INSECURE_HOST|HTTP_.*|OFFLINE"
    r"|PYTHON_DOWNLOADS.*|PYTHON_INSTALL_MIRROR)"
)
_FROM_PIP = {"PIP_INDEX_URL": "UV_INDEX_URL", "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL"}
NAME_CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CARGO_HTTP_CAINFO")
_UNREACHABLE = re.compile(
    r"(?s)Failed to fetch.*(error sending request|Request failed after|network was disabled)"
    r"|\b(ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ETIMEDOUT)\b"
)
_PACKAGE_FAILS = re.compile(
    r"(?:Failed to (?:download and )?build|Failed to download(?= `\S+ @)|Distribution) `([\w.-]+)(?P<address>\S* @)?"
)
_OTHER_FILE = re.compile(r"Hash mismatch|EINTEGRITY|ERR_PNPM_TARBALL_INTEGRITY|Integrity check failed|YN0018")
CONDA_INSTALLER = inside_file("install_conda.py")
_CONDA_SOLVER = inside_file("solve_conda.py")
RATTLER = "py-rattler==0.30.0"
_LONGEST_COMMAND = 300
_OLDEST_PYTHON = (3, 10)


class BuildError(Unfinished):
    """An environment could not be built."""

    def __init__(self, message: str) -> None:
        super().__init__(without_credentials(message))


class IndexUnreachable(BuildError):
    """No other environment will build either."""


class PackageFails(BuildError):
    """One package does not build, or cannot be fetched from its own address. The others may well do without it."""

    def __init__(self, message: str, package: str = "", output: str = "") -> None:
        super().__init__(message)
        self.package, self.output = canonicalize_name(package), without_credentials(output)


class Installer:
    """A box in which dependencies are installed. What its commands print goes to the log."""

    def __init__(self, box: Box, variables: Mapping[str, str], log: list[str]) -> None:
        self.box = box
        self.variables = dict(variables)
        self.secrets: Sequence[str] = ()  # to hide in its commands, and in what they print
        self._log = log

    def attempt(self, command: Sequence[str]) -> Exit:
        """Runs a command that may fail."""
        result = self.box.run(command, STEP_SECONDS, self.variables)
        result = replace(result, stdout=self._hidden(result.stdout), stderr=self._hidden(result.stderr))
        if result.output.strip():
            self._log.append(without_credentials(result.output.strip()))
        return result

    def run(self, command: Sequence[str], purpose: str) -> Exit:
        """Runs a command, and raises BuildError if it fails. `purpose` completes "Could not ..."."""
        result = self.attempt(command)
        if result.ok:
            return result
        failed = _PACKAGE_FAILS.search(result.output)
        if _UNREACHABLE.search(result.output) and not (failed and failed["address"]):
            raise IndexUnreachable(
                f"Could not {purpose}: the package index does not answer. Check the network, or set "
                f"UV_DEFAULT_INDEX, npm_config_registry, HTTPS_PROXY or SSL_CERT_FILE.\n{result.summary(6)}"
            )
        if _OTHER_FILE.search(result.output):
            raise BuildError(
                f"Could not {purpose}: the index serves another file than the one that was pinned. Use an index that "
                f"has the original, or mine the task again.\n{result.summary()}"
            )
        undated = "upload date" in result.output or "publish time" in result.output
        remedy = "\nThe index gives no upload dates. Set `python: {as_of_commit: false}` in study.yaml."
        typed = os.fsdecode(self._hidden(os.fsencode(shlex.join(command))))
        typed = textwrap.shorten(typed, _LONGEST_COMMAND, placeholder=" ...")
        message = f"Could not {purpose}:\n{result.summary()}{remedy if undated else ''}\n$ {typed}"
        raise PackageFails(message, failed[1], result.output) if failed else BuildError(message)

    def _hidden(self, text: bytes) -> bytes:
        for secret in self.secrets:
            text = text.replace(os.fsencode(secret), b"***")
        return text


@contextmanager
def open_installer(
    sandbox: Sandbox,
    folders: Mapping[str, Iterable[File]],
    mounts: Sequence[Mount],
    log: list[str],
    setup: Setup | None = None,
) -> Iterator[Installer]:
    """A box with the network on, uv, and the user's settings for indexes and proxies, and a set-up's packages."""
    architecture = sandbox.system.platform.architecture
    uv = sandbox.share(f"uv-{version('uv')}-{architecture}", UV, lambda: [linux_uv(architecture)])
    settings = settings_files()
    variables = {
        **user_variables(),
        **{name: f"{SETTINGS}/{file.path}" for name, file in settings.items()},
        "PATH": f"{UV}:{sandbox.system.path}",
        "UV_CACHE_DIR": CACHE,
        "UV_PYTHON_CACHE_DIR": f"{CACHE}/pythons",
        "UV_PYTHON_INSTALL_DIR": f"{ENVIRONMENT}/.python",
        "UV_LINK_MODE": "copy",
        "UV_NO_PROGRESS": "1",
    }
    if setup:
        variables = with_setup(variables, setup.for_build, sandbox.system.path)
        mounts = [*mounts, *package_mounts(sandbox, setup, log)]
    spec = BoxSpec(
        folders={**folders, SETTINGS: settings.values()},
        mounts=[uv, Mount("uv-cache", CACHE, writable=True), *mounts],
        resources=BUILD_RESOURCES,
        network=True,
    )
    sandbox.store.will_add_to("uv-cache")
    with sandbox.open(spec) as box:
        yield Installer(box, variables, log)


def user_variables() -> dict[str, str]:
    """The user's variables for uv's indexes, and for proxies."""
    return {
        **{_FROM_PIP[name]: value for name, value in os.environ.items() if name in _FROM_PIP},
        **{name: value for name, value in os.environ.items() if _USER_SETTINGS.fullmatch(name)},
    }


def settings_files() -> dict[str, File]:
    """The user's uv settings and certificates, by the variable that points uv to each."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv/uv.toml")
    config = Path(os.environ.get("UV_CONFIG_FILE") or usual)
    # Always named, or uv would obey the commit's own settings, which may demand another uv.
    files = {"UV_CONFIG_FILE": File("uv.toml", config.read_bytes() if config.is_file() else b"")}
    if certificates := ssl.get_default_verify_paths().cafile:
        named = filter(None, [certificates, *map(os.environ.get, NAME_CERTIFICATES)])
        bundles = filter(Path.is_file, map(Path, dict.fromkeys(named)))
        files["SSL_CERT_FILE"] = File("certificates.pem", b"\n".join(map(Path.read_bytes, bundles)))
    return files


def linux_uv(architecture: str) -> File:
    """twoarm's own uv if it runs in the box, else the same release's build for the box's processor."""
    if (platform.system(), platform.machine()) == ("Linux", architecture):
        return File("uv", Path(find_uv_bin()).read_bytes(), Mode.EXECUTABLE)
    with tempfile.TemporaryDirectory() as folder:
        command = [find_uv_bin(), "pip", "install", f"uv=={version('uv')}", "--only-binary", ":all:"]
        command += ["--python", sys.executable, "--target", folder]
        command += ["--python-platform", f"{architecture}-unknown-linux-musl"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode:
            raise IndexUnreachable(f"Could not download uv for Linux on {architecture}:\n{result.stderr}")
        return File("uv", Path(folder, "bin/uv").read_bytes(), Mode.EXECUTABLE)


def package_mounts(sandbox: Sandbox, setup: Setup, log: list[str]) -> list[Mount]:
    """The volume with a set-up's packages, if it has any."""
    pins = setup.pins.get("packages")
    return [conda_package(sandbox, "\n".join(pins), PACKAGES, log, "the project's packages")] if pins else []


def conda_package(sandbox: Sandbox, spec: str, path: str, log: list[str], name: str = "") -> Mount:
    """A volume with packages from conda-forge, one to a line of `spec`, installed at the path where they are used."""
    volume = f"conda-{digest(spec, path, sandbox.system.platform)[:20]}"

    @doing(f"Installing {name or spec} from conda-forge")
    def fill() -> None:
        with _open_conda(sandbox, [Mount(volume, path, writable=True)], log) as installer:
            command = install_command("uv", tool_python(sandbox), CONDA_INSTALLER.path, spec, path)
            installer.run(command, f"install {name or spec} from conda-forge")

    sandbox.store.ensure(volume, fill)
    return Mount(volume, path)


def solve_conda(sandbox: Sandbox, choices: Sequence[Sequence[str]], log: list[str]) -> tuple[str, ...]:
    """A pin for every package of the first list of specs that resolves. It is remembered, so that tasks share it."""
    wanted = ", ".join(choices[0])

    @doing(f"Looking for {wanted} on conda-forge")
    def solve() -> tuple[str, list[str]]:
        with _open_conda(sandbox, [], log) as installer:
            command = [*_conda_script("uv", tool_python(sandbox), _CONDA_SOLVER.path), *map("\n".join, choices)]
            return installer.run(command, f"find {wanted} on conda-forge").stdout.decode(), []

    return tuple(remembered((_channel(), choices, sandbox.system.platform), solve).splitlines())


def nearest(name: str, version: str) -> list[str]:
    """Specs for a release such as 16.4, and then for ever further ones: 16.4, 16, 17, 15, 18, and at last any."""
    numbers = version.split(".") if version else []
    versions = [".".join(numbers[:length]) for length in range(len(numbers), 0, -1)]
    versions += [str(major) for step in (1, -1, 2, -2, 3) if numbers and (major := int(numbers[0]) + step) > 0]
    return [*(f"{name}={each}" for each in versions), name]


@contextmanager
def _open_conda(sandbox: Sandbox, mounts: Sequence[Mount], log: list[str]) -> Iterator[Installer]:
    folders = {WORKSPACE: [CONDA_INSTALLER, _CONDA_SOLVER], ENVIRONMENT: []}
    with open_installer(sandbox, folders, mounts, log) as installer:
        installer.variables["RATTLER_CACHE_DIR"] = f"{CACHE}/conda"
        installer.secrets = re.findall(r"/t/([^/]+)", _channel())  # where conda puts a token
        yield installer


def install_command(uv: str, python: str, script: str, spec: str, folder: str) -> list[str]:
    """The command that runs CONDA_INSTALLER, which lies at `script`."""
    return [*_conda_script(uv, python, script), spec, folder]


def _conda_script(uv: str, python: str, script: str) -> list[str]:
    return [uv, "run", "--quiet", "--no-project", "--python", python, "--with", RATTLER, script, _channel()]


def _channel() -> str:
    return os.environ.get("TWOARM_CONDA_CHANNEL") or "conda-forge"


def tool_python(sandbox: Sandbox) -> str:
    """The installed Python nearest to 3.12, which has the most wheels, or else a version for uv to download."""
    minors = {int(version.split(".")[1]): path for version, path in sandbox.system.pythons.items()}
    usable = [minor for minor in minors if (3, minor) >= _OLDEST_PYTHON]
    return minors[min(usable, key=lambda minor: abs(minor - 12))] if usable else "3.12"
