"""What a Node project's files say: its package managers, its test runner, and the Node that suits it."""

import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta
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
        ".pnpmfile.?js",
        ".npmrc",
        ".yarnrc*",
        ".yarn/",
        "*.tgz",
        "**/patches/*.patch",
    ],
    exempt=["node_modules/", "fixtures/", "__fixtures__/", "testdata/"],
)
_RELEASES = {16: "16.20.2", 18: "18.20.5", 20: "20.20.2", 22: "22.22.3", 24: "24.16.0", 26: "26.10.0"}
_NEWEST_BY_DATE = 24  # a later one has to be asked for
_NODE_FOR_PNPM = {9: 18, 10: 18, 11: 22, 12: 22}
VERSION_FILES = (".nvmrc", ".node-version", ".tool-versions", "mise.toml", ".mise.toml")
_PNPM_BY_LOCK = {
    "5.1": "pnpm@5.18.11",
    "5.2": "pnpm@5.18.11",
    "5.3": "pnpm@6.35.1",
    "5.4": "pnpm@7.33.7",
    "6": "pnpm@8.15.9",
}
# By the day they came out. All write version 9 of the lock, but with other checksums and from other settings.
_PNPM_BY_DATE = {
    "": "pnpm@9.15.9",
    "2025-01-07": "pnpm@10.34.11",
    "2026-04-28": "pnpm@11.29.2",
    "2026-08-26": "pnpm@12.31.0",
}
_YARN, _MODERN_YARN = "yarn@1.22.22", ("@yarnpkg/cli-dist@4.9.2", "@yarnpkg/cli-dist@4.19.0")
_SHOWS_USE = re.compile(r"(^|/)((example|sample|demo|playground|template|benchmark|test)s?|bench|e2e)/")
_EXACT = r"(\d+)\.\d+\.\d+(?:-[\w.]+)?"
_KINDS_OF_DEPENDENCY = ("dependencies", "devDependencies", "optionalDependencies")


def read_package(text: str) -> dict[str, Any]:
    """A package.json's content. A broken file declares nothing here; the package manager reports it."""
    with suppress(ValueError, RecursionError):
        if isinstance(package := json.loads(text), dict):
            return package
    return {}


def field_of(package: Mapping[str, Any], *keys: str) -> str:
    """The text under these keys, or none. Of a list, the first counts."""
    value: Any = package
    for key in keys:
        value = value[0] if isinstance(value, list) and value else value
        value = value.get(key) if isinstance(value, Mapping) else None
    return value if isinstance(value, str) else ""


def dependency_names(package: Mapping[str, Any], *further_kinds: str) -> set[str]:
    kinds = (package.get(kind) for kind in (*_KINDS_OF_DEPENDENCY, *further_kinds))
    return {name for kind in kinds if isinstance(kind, Mapping) for name in kind}


def published_names(packages: Mapping[str, Mapping[str, Any]], root: str) -> tuple[str, ...]:
    """The names under which a registry may hold the project's code. An example may be named after a dependency."""
    own = (
        package
        for folder, package in packages.items()
        if folder == root or not (package.get("private") or _SHOWS_USE.search(folder.removeprefix(root)))
    )
    return tuple(sorted({str(package["name"]) for package in own if "name" in package}))


def runner_of(package: Mapping[str, Any]) -> str | None:
    """The test runner that a package's script starts, or else one that it depends on."""
    started = [step.runner for step in steps_of(package) if step.runner]
    needed = [name for name, runner in RUNNERS.items() if name in dependency_names(package) and not runner.mode]
    return next(iter([*started, *needed]), None)


def package_managers(texts: Mapping[str, str], root: str, day: date, stated_pnpm: str = "") -> list[str]:
    """The package managers to try, as NAME@VERSION. npm comes with Node, and `unlocked` is npm as of a date."""
    package = read_package(texts.get(posixpath.join(root, "package.json"), ""))
    locks = {manager: texts[path] for name, manager in LOCKS.items() if (path := posixpath.join(root, name)) in texts}
    wanted = "@".join(field_of(package, "devEngines", "packageManager", key) for key in ("name", "version"))
    declared = field_of(package, "packageManager") or wanted
    if (found := re.match(rf"(pnpm|yarn)@({_EXACT})(\+|$)", declared)) and found[1] in locks:
        return [f"@yarnpkg/cli-dist@{found[2]}" if found[1] == "yarn" and found[3] != "1" else f"{found[1]}@{found[2]}"]
    name = next((each for each in (declared.partition("@")[0], *locks) if each in locks), None)
    if name == "pnpm":
        return _pnpm_releases(locks[name], [declared, stated_pnpm, field_of(package, "engines", "pnpm")], day)
    if name == "yarn" and (modern := re.search(r"__metadata:\s+version: (\d+)", locks[name])):
        return list(_MODERN_YARN[int(modern[1]) > 8 :])
    # `npm ci` refuses a lock that lags behind package.json. With the month's first day, commits share their packages.
    unlocked = [f"unlocked@{each}" for each in (day.replace(day=1), day + timedelta(days=1))]
    return [_YARN] if name == "yarn" else [*(["npm@"] if locks else []), *unlocked]


def _pnpm_releases(lock: str, ranges: Sequence[str], day: date) -> list[str]:
    if own := re.search(rf"packageManagerDependencies:(?s:.*?)\n +pnpm:\s+specifier: .*\s+version: ({_EXACT})", lock):
        return [f"pnpm@{own[1]}"]
    version = re.search(r"^lockfileVersion: '?(5\.\d|\d+)", lock, re.M)
    if version and version[1] in _PNPM_BY_LOCK:
        return [_PNPM_BY_LOCK[version[1]]]
    released = [release for since, release in _PNPM_BY_DATE.items() if since <= str(day)][::-1]
    named = [f"pnpm@{found[0]}." for text in ranges if (found := re.search(r"\d+", text))]
    return sorted(released, key=lambda release: not release.startswith(tuple(named[:1])))


def stated_versions(texts: Mapping[str, str], package: Mapping[str, Any]) -> list[str]:
    """The versions of Node that a project pins, in its VERSION_FILES and in package.json."""
    patterns = {
        path: r"\A\s*v?(\d+)" if path.endswith(VERSION_FILES[:2]) else r"^node(?:js)?\W+(\d+)" for path in texts
    }
    named = [found[1] for path, text in texts.items() if (found := re.search(patterns[path], text, re.M))]
    is_node = field_of(package, "devEngines", "runtime", "name") == "node"
    runtime = field_of(package, "devEngines", "runtime", "version") if is_node else ""
    return [
        *named,
        *(
            found[1]
            for text in (field_of(package, "volta", "node"), runtime)
            if (found := re.fullmatch(r"[\^~]?(\d+)[\dx.]*", text))
        ),
    ]


def choose_version(pinned: Sequence[str], tested: str, engines: str, manager: str, day: date) -> str:
    """A version, or only its first number. `tested` has those that the project's CI sets up, and `engines` a range."""
    least = min(map(int, re.findall(r"(?:^|[>=^~|]\s*)(\d+)", re.sub(r"<=?\s*[\d.]+", "", engines))), default=0)
    # Node 16 got long-term support in October 2021, and each even number a year after the last.
    usual = max(least, min(_NEWEST_BY_DATE, 16 + 2 * (day.year - 2021 - (day.month < 11))))
    majors = [int(found[1]) if (found := re.match(r"\D?(\d+)", each)) else usual for each in tested.split()]
    wanted = int(pinned[0]) if pinned else min(majors, key=lambda major: (abs(major - usual), major), default=usual)
    if pnpm := re.match(r"pnpm@(\d+)", manager):
        wanted = max(wanted, _NODE_FOR_PNPM.get(min(int(pnpm[1]), max(_NODE_FOR_PNPM)), 0))
    return next((release for major, release in _RELEASES.items() if major >= wanted), str(wanted))


def exact_version(asked: str) -> str:
    return _RELEASES.get(int(asked), asked) if asked.isdigit() else asked


def conda_spec(version: str) -> str:
    return f"nodejs {version}.*" if version.isdigit() else f"nodejs=={version}"
