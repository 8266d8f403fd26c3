"""What a Node project's files say: its package manager, its test runner, and the Node that suits it."""

import json
import posixpath
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from twoarm.repository.patterns import PathSet
from twoarm.toolchains.node.runners import RUNNERS
from twoarm.toolchains.node.scripts import steps_of

LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm", "npm-shrinkwrap.json": "npm"}
MANIFESTS = PathSet(
    [
        *LOCKS,
        "package.json",
        "pnpm-workspace.yaml",
        ".pnpmfile.cjs",
        ".npmrc",
        ".yarnrc*",
        ".yarn/",
        "*.tgz",
        "**/patches/*.patch",
    ],
    exempt=["node_modules/", "fixtures/", "__fixtures__/", "testdata/"],
)
_RELEASES = {16: "16.20.2", 18: "18.20.5", 20: "20.20.2", 22: "22.22.3", 24: "24.16.0"}
_PNPM_BY_LOCK = {
    "5.1": "pnpm@5.18.11",
    "5.2": "pnpm@5.18.11",
    "5.3": "pnpm@6.35.1",
    "5.4": "pnpm@7.33.7",
    "6": "pnpm@8.15.9",
}
_PNPM, _YARN, _MODERN_YARN = "pnpm@9.15.9", "yarn@1.22.22", "@yarnpkg/cli-dist@4.9.2"
_KINDS_OF_DEPENDENCY = ("dependencies", "devDependencies", "optionalDependencies")


def read_package(text: str) -> dict[str, Any]:
    """A package.json's content. A broken file declares nothing here; the package manager reports it."""
    with suppress(ValueError, RecursionError):
        if isinstance(package := json.loads(text), dict):
            return package
    return {}


def dependency_names(package: Mapping[str, Any]) -> set[str]:
    return {name for kind in _KINDS_OF_DEPENDENCY for name in package.get(kind) or ()}


def runner_of(package: Mapping[str, Any]) -> str | None:
    """The test runner that a package's script starts, or else one that it depends on."""
    started = [step.runner for step in steps_of(package) if step.runner]
    return next(iter([*started, *(name for name in RUNNERS if name in dependency_names(package))]), None)


def package_manager(texts: Mapping[str, str], root: str, day: datetime) -> str:
    """The package manager, as NAME@VERSION. npm comes with Node, and with no lock file it goes by the date."""
    declared = str(read_package(texts.get(posixpath.join(root, "package.json"), "")).get("packageManager", ""))
    locks = {manager: texts[path] for name, manager in LOCKS.items() if (path := posixpath.join(root, name)) in texts}
    if (found := re.match(r"(pnpm|yarn)@((\d+)\.\d+\.\d+(-[\w.]+)?)", declared)) and found[1] in locks:
        return f"@yarnpkg/cli-dist@{found[2]}" if found[1] == "yarn" and found[3] != "1" else found[0]
    if "npm" in locks and declared.startswith("npm@"):
        return "npm@"
    if "pnpm" in locks:
        version = re.match(r"lockfileVersion: '?(5\.\d|\d+)", locks.get("pnpm", ""))
        return _PNPM_BY_LOCK.get(version[1] if version else "", _PNPM)
    if "yarn" in locks:
        return _MODERN_YARN if "__metadata:" in locks["yarn"] else _YARN
    return "npm@" if locks else f"unlocked@{day.date()}"


def choose_version(hints: list[str], engines: str, day: date, asked: str | None) -> str:
    """A version, or only its first number. `hints` holds the text of .nvmrc and its kin."""
    if asked:
        return _RELEASES.get(int(asked), asked) if asked.isdigit() else asked
    named = [int(found[1]) for text in hints if (found := re.match(r"\s*v?(\d+)", text))]
    least = min(map(int, re.findall(r"(?:^|[>=^~|]\s*)(\d+)", re.sub(r"<=?\s*[\d.]+", "", engines))), default=0)
    # Node 16 got long-term support in October 2021, and each even number a year after the last.
    wanted = named[0] if named else max(least, min(max(_RELEASES), 16 + 2 * (day.year - 2021 - (day.month < 11))))
    return next((release for major, release in _RELEASES.items() if major >= wanted), str(wanted))


def conda_spec(version: str) -> str:
    return f"nodejs {version}.*" if version.isdigit() else f"nodejs=={version}"
