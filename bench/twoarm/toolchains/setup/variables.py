"""A box's environment variables. The user's win over the toolchain's, and those over what the project states."""

import re
from collections.abc import Mapping

from twoarm.sandbox.interface import HOME
from twoarm.toolchains.environment import Setup

PACKAGES = "/opt/packages"
SERVER_PROGRAMS = "/opt/services/bin"
# How compilers, linkers and the loader find the packages. Each goes before any value that the variable has.
_SEARCHED = {
    "CPATH": f"{PACKAGES}/include",
    "LIBRARY_PATH": f"{PACKAGES}/lib",
    "LD_LIBRARY_PATH": f"{PACKAGES}/lib",
    "PKG_CONFIG_PATH": f"{PACKAGES}/lib/pkgconfig:{PACKAGES}/share/pkgconfig",
    "CMAKE_PREFIX_PATH": PACKAGES,
}
_EXPANDED = re.compile(r"\$(PATH|HOME)\b|\$\{(PATH|HOME)\}")
# An agent's program needs its own home, its own runtime, its own model, and its way there.
_STEERS_AN_AGENT = re.compile(
    r"(?i)HOME|XDG_.*|.*_PROXY|NODE_OPTIONS|LD_PRELOAD"
    r"|(ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|GOOGLE_GEMINI|GOOGLE_GENAI|OPENCODE|MSWEA|LITELLM)_(?!API_KEY).*"
)


def with_setup(of_toolchain: Mapping[str, str], setup: Setup, system_path: str) -> dict[str, str]:
    """A toolchain's variables with a set-up's. Its programs come after the toolchain's, and before the system's."""
    folders = [f"{PACKAGES}/bin"] * ("packages" in setup.pins) + [SERVER_PROGRAMS] * bool(setup.services)
    own_path = of_toolchain.get("PATH", system_path)
    path = ":".join([*filter(None, [own_path.removesuffix(system_path).rstrip(":")]), *folders, system_path])
    stated = _expanded(setup.variables, path)
    variables = {**stated, **of_toolchain, "PATH": stated.get("PATH", path)}
    variables |= _expanded(setup.own_variables, variables["PATH"])
    if "packages" in setup.pins:
        variables |= {name: f"{ours}:{variables.get(name, '')}".rstrip(":") for name, ours in _SEARCHED.items()}
    return variables


def safe_for_agents(setup: Setup) -> Setup:
    """The set-up, without those of the project's variables that the agent's own program would obey."""
    variables = {name: value for name, value in setup.variables.items() if not _STEERS_AN_AGENT.fullmatch(name)}
    return setup.model_copy(update={"variables": variables})


def _expanded(variables: Mapping[str, str], path: str) -> dict[str, str]:
    known = {"PATH": path, "HOME": HOME}
    return {name: _EXPANDED.sub(lambda used: known[used[1] or used[2]], value) for name, value in variables.items()}
