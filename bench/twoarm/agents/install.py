"""Installs an agent's package into a volume. It happens in a box, so the programs suit the box's processor."""

import re
from operator import not_
from typing import Self

from pydantic import Field, model_validator

from twoarm.core.errors import BadInput
from twoarm.core.settings_file import Settings
from twoarm.core.storage import digest
from twoarm.core.work import doing
from twoarm.sandbox.interface import HOME, Mount, Sandbox
from twoarm.toolchains.installer import Installer, conda_package, open_installer, tool_python
from twoarm.toolchains.node.install import npm_certificates, npm_settings, npm_variables

AGENT, NODE, _RIPGREP = "/opt/agent", "/opt/node", "/opt/ripgrep"
_PYTHONS = f"{AGENT}/.python"
RUNTIMES = (f"{NODE}/", f"{_PYTHONS}/")  # an agent needs their interpreters, and not npm or pip
_NODE_RELEASE, _RIPGREP_RELEASE = "22.22.3", "15.1.0"
# npm puts a program for each processor in a package of its own. One link hides which that is.
_NPM_INSTALL = f"""
PATH={NODE}/bin:$PATH
npm install --prefix {AGENT} --ignore-scripts --no-audit --no-fund --no-update-notifier -- "$1"
cd {AGENT}
cpu=$(node -p process.arch) machine=$(uname -m)
ln -s "$(eval echo "$2")" program
"""
# Names and exact releases only: a tag, a range, a path or an address could give another program tomorrow.
_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*(\[[\w,-]+\])?", re.ASCII)
_NPM_RELEASE = re.compile(r"\d+\.\d+\.\d+([-+][\w.+-]+)?", re.ASCII)
_PYPI_RELEASE = re.compile(r"\d[\w.!+-]*", re.ASCII)
_PROGRAM = re.compile(r"(?!/|-|.*\.\.)([\w@./+-]|\$(cpu|machine)\b)+", re.ASCII)


class AgentPackage(Settings):
    """An agent's package, which is installed at /opt/agent."""

    npm: str | None = None
    """Its name on npm. Its install scripts do not run."""
    pypi: str | None = None
    """Its name on PyPI, in place of `npm`."""
    release: str
    """The exact release."""
    program: str
    """The path under `/opt/agent` that `/opt/agent/program` leads to, such as `bin/my-agent`. With `npm`, `$cpu` and
    `$machine` name the processor as npm and uname do."""
    needs_node: bool = False
    """Gives the agent Node.js, as `/opt/node/bin/node`."""
    needs_ripgrep: bool = Field(False, exclude_if=not_)
    """Gives the agent ripgrep, as `/opt/ripgrep/bin/rg`."""

    @model_validator(mode="after")
    def _names_one_program(self) -> Self:
        if bool(self.npm) == bool(self.pypi) or not _NAME.fullmatch(self.npm or self.pypi or ""):
            raise ValueError("give the package's bare name, as either `npm` or `pypi`")
        if not (_NPM_RELEASE if self.npm else _PYPI_RELEASE).fullmatch(self.release):
            raise ValueError("`release` should be one exact release, such as 1.4.2")
        if not _PROGRAM.fullmatch(self.program):
            raise ValueError(f"`program` should be a path under {AGENT}, such as bin/my-agent")
        return self


def install(sandbox: Sandbox, package: AgentPackage) -> list[Mount]:
    """The volumes that hold the agent. None is put on PATH, so the task's environment stays as it is."""
    system = sandbox.system
    python = tool_python(sandbox)
    volume = f"agent-{digest(package, system.platform, package.pypi and python)[:20]}"

    def fill() -> None:
        mounts = [Mount(volume, AGENT, writable=True), *([_node(sandbox)] if package.npm else [])]
        with open_installer(sandbox, {HOME: npm_settings()}, mounts, []) as installer:
            if package.npm:
                _from_npm(installer, package)
            else:
                _from_pypi(installer, package, python)
            if not installer.attempt(["test", "-f", f"{AGENT}/program"]).ok:
                raise BadInput(f"{package.npm or package.pypi} {package.release} has no program {package.program}.")

    with doing(f"Installing the agent {package.npm or package.pypi} {package.release}"):
        sandbox.store.ensure(volume, fill)
        mounts = [Mount(volume, AGENT), *([_node(sandbox)] if package.needs_node else [])]
        if package.needs_ripgrep:
            mounts.append(conda_package(sandbox, f"ripgrep=={_RIPGREP_RELEASE}", _RIPGREP, []))
    return mounts


def _from_npm(installer: Installer, package: AgentPackage) -> None:
    installer.variables |= npm_variables() | npm_certificates(installer)
    wanted = f"{package.npm}@{package.release}"
    installer.run(["sh", "-ec", _NPM_INSTALL, "sh", wanted, package.program], f"install {wanted}")


def _from_pypi(installer: Installer, package: AgentPackage, python: str) -> None:
    installer.variables["UV_PYTHON_INSTALL_DIR"] = _PYTHONS
    wanted = f"{package.pypi}=={package.release}"
    for command in (
        ["uv", "venv", "--no-project", "--allow-existing", "--python", python, AGENT],
        ["uv", "pip", "install", "--python", AGENT, "--compile-bytecode", "--", wanted],
        ["ln", "-s", package.program, f"{AGENT}/program"],
    ):
        installer.run(command, f"install {wanted}")


def _node(sandbox: Sandbox) -> Mount:
    return conda_package(sandbox, f"nodejs=={_NODE_RELEASE}", NODE, [])
