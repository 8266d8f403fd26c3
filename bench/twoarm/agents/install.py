"""Installs a built-in agent into a volume. It happens in a box, so the programs suit the box's processor."""

from twoarm.core.settings_file import Settings
from twoarm.core.storage import digest
from twoarm.sandbox.interface import HOME, Mount, Sandbox
from twoarm.toolchains.installer import Installer, conda_package, open_installer, tool_python
from twoarm.toolchains.node.install import npm_certificates, npm_settings, npm_variables

AGENT, NODE = "/opt/agent", "/opt/node"
_PYTHONS = f"{AGENT}/.python"
RUNTIMES = (f"{NODE}/", f"{_PYTHONS}/")  # an agent needs their interpreters, and not npm or pip
_NODE_RELEASE = "22.22.3"
# npm puts a program for each processor in a package of its own. One link hides which that is.
_NPM_INSTALL = f"""
PATH={NODE}/bin:$PATH
npm install --prefix {AGENT} --ignore-scripts --no-audit --no-fund --no-update-notifier -- "$1"
cd {AGENT}
cpu=$(node -p process.arch) machine=$(uname -m)
ln -s "$(eval echo "$2")" program
test -e program
"""


class Package(Settings):
    npm: str | None = None
    pypi: str | None = None
    release: str
    program: str  # under /opt/agent; $cpu and $machine name the processor as npm and uname do
    needs_node: bool = False


def install(sandbox: Sandbox, package: Package) -> list[Mount]:
    """The volumes that hold the agent. Neither is put on PATH, so the task's environment stays as it is."""
    system = sandbox.system
    python = tool_python(sandbox)
    volume = f"agent-{digest(package, system.platform, package.pypi and python)[:20]}"

    def fill() -> None:
        mounts = [Mount(volume, AGENT, writable=True), *([_node(sandbox)] if package.npm else [])]
        with open_installer(sandbox, {HOME: npm_settings()}, mounts, []) as installer:
            (_from_npm if package.npm else _from_pypi)(installer, package, python)

    sandbox.store.ensure(volume, fill)
    return [Mount(volume, AGENT), *([_node(sandbox)] if package.needs_node else [])]


def _from_npm(installer: Installer, package: Package, python: str) -> None:
    installer.variables |= npm_variables() | npm_certificates(installer)
    wanted = f"{package.npm}@{package.release}"
    installer.run(["sh", "-ec", _NPM_INSTALL, "sh", wanted, package.program], f"install {wanted}")


def _from_pypi(installer: Installer, package: Package, python: str) -> None:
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
