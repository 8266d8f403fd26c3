"""Fills a volume with a Node project's packages."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from twoarm.core.files import File
from twoarm.sandbox.interface import HOME, WORKSPACE, Mount, Sandbox
from twoarm.toolchains.environment import JOB, RUNTIME, Dependencies, inside_file
from twoarm.toolchains.installer import CACHE, ENVIRONMENT, Installer, open_installer

LINKER = inside_file("link_packages.cjs")
MANAGER = f"{ENVIRONMENT}/manager"
_USER_SETTINGS = re.compile(r"(?i)p?npm_config_(.*registry|//.*)|YARN_NPM_.*|NPM_TOKEN|NODE_AUTH_TOKEN")
KEPT_COPIES = f"{ENVIRONMENT}/copies.json"
LINK_PACKAGES = f"cp -RP {ENVIRONMENT}/links/. {WORKSPACE}; [ ! -d .git ] || echo node_modules >>.git/info/exclude\n"
_RUNNER_WORKS = f"""
{LINK_PACKAGES}
mkdir probe; cd probe; echo '{{}}' >package.json; echo 'test("starts", () => {{}})' >a.test.js
for runner in vitest jest mocha ava; do
  program=$(find {ENVIRONMENT}/tree -path "*/.bin/$runner" | grep -v .pnpm | head -n 1)
  [ -z "$program" ] || break
done
case $runner:$program in
  *:) ;;
  vitest:*) "$program" run --globals ;;
  mocha:*) "$program" --ui tdd a.test.js ;;
  ava:*) echo "import test from 'ava'; test('starts', (t) => t.pass())" >a.test.mjs; "$program" a.test.mjs ;;
  *) "$program" ;;
esac
"""
_INSTALL = {
    "npm": "npm ci || npm ci --legacy-peer-deps",
    "unlocked": "npm install --before {day} || npm install --before {day} --legacy-peer-deps",
    "pnpm": "pnpm install --frozen-lockfile --ignore-scripts --package-import-method copy",
    "yarn": "yarn install --frozen-lockfile --non-interactive --ignore-scripts --ignore-engines",
    "@yarnpkg/cli-dist": "yarn install --mode skip-build",
}
_RUN_SCRIPTS = {"pnpm": "pnpm rebuild", "@yarnpkg/cli-dist": "yarn rebuild"}
# So that a package manager uses the copy that it is given, and lays packages out where Node looks for them.
_YARN_VARIABLES = {"YARN_NODE_LINKER": "node-modules", "YARN_ENABLE_TELEMETRY": "0", "YARN_IGNORE_PATH": "1"}
# Before 11, pnpm has npm's prefix. npm warns of what it does not know, so other projects do without these.
_PNPM_VARIABLES = {
    "npm_config_manage_package_manager_versions": "false",
    "npm_config_verify_deps_before_run": "false",
    "pnpm_config_verify_deps_before_run": "false",
    "pnpm_config_pm_on_fail": "ignore",
    "pnpm_config_runtime_on_fail": "ignore",
}
_WHILE_INSTALLING = {
    "CI": "1",
    "npm_config_audit": "false",
    "npm_config_fund": "false",
    "npm_config_fetch_retry_mintimeout": "1000",  # else a host that is not there takes minutes to fail
    "npm_config_fetch_retry_maxtimeout": "5000",
    "npm_config_engine_strict": "false",
    "npm_config_cache": f"{CACHE}/npm",
    "npm_config_store_dir": f"{CACHE}/pnpm",
    "pnpm_config_store_dir": f"{CACHE}/pnpm",
    "pnpm_config_engine_strict": "false",
    "pnpm_config_strict_dep_builds": "false",
    "pnpm_config_trust_lockfile": "true",
    # Browsers would go to HOME, which is not kept.
    "CYPRESS_INSTALL_BINARY": "0",
    "PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD": "1",
    "PUPPETEER_SKIP_DOWNLOAD": "1",
    "YARN_CACHE_FOLDER": f"{CACHE}/yarn",
    "YARN_ENABLE_IMMUTABLE_INSTALLS": "false",
}


def manager_variables(dependencies: Dependencies) -> dict[str, str]:
    """What the package manager needs in every box."""
    own = _PNPM_VARIABLES if dependencies.packages[0].startswith("pnpm@") else _YARN_VARIABLES
    return {"npm_config_update_notifier": "false", **own}


def install_packages(
    sandbox: Sandbox, dependencies: Dependencies, manifests: Iterable[File], node: Mount, volume: str, log: list[str]
) -> None:
    """Fills the volume. The box has only the manifests, so the volume can hold no source of the project's."""
    download, finish = install_scripts(dependencies, f"{JOB}/{LINKER.path}")
    with _open(sandbox, dependencies, manifests, [node, Mount(volume, ENVIRONMENT, writable=True)], log) as installer:
        _download(installer, download, "install the dependencies")
        # Packages' own scripts run only once the user's credentials are gone.
        forget = 'rm -f "$HOME"/.npmrc "$HOME"/.yarnrc.yml /opt/settings/uv.toml'
        installer.variables["npm_config_nodedir"] = RUNTIME  # the headers for addons
        installer.run(["sh", "-ec", f"{forget}\n{finish}"], "link the dependencies")


def write_lock(sandbox: Sandbox, needs: Dependencies, manifests: Iterable[File], node: Mount, log: list[str]) -> File:
    """A lock file for a project that has none, so that its packages too are pinned by hash. It names no registry."""
    root, day = needs.root, needs.packages[0].partition("@")[2]
    path = posixpath.join(root, "package-lock.json")
    options = ["package_lock", "package_lock_only", "omit_lockfile_registry_resolved"]
    script = f"export {' '.join(f'npm_config_{name}=true' for name in options)}\n{_INSTALL['unlocked'].format(day=day)}"
    # npm takes a date or an age, and not both.
    script = f"sed -i /^min-release-age/d .npmrc ~/.npmrc 2>/dev/null || true\n{script}"
    with _open(sandbox, needs, manifests, [node], log) as installer:
        _download(installer, f"cd {shlex.quote(f'{WORKSPACE}/{root}')}\n{script}", "resolve the dependencies")
        (lock,) = installer.box.read(WORKSPACE, lambda found, _: found == path)
    return lock


@contextmanager
def _open(
    sandbox: Sandbox, needs: Dependencies, manifests: Iterable[File], mounts: Sequence[Mount], log: list[str]
) -> Iterator[Installer]:
    folders = {WORKSPACE: manifests, HOME: npm_settings(), JOB: [LINKER]}
    with open_installer(sandbox, folders, mounts, log, needs.setup) as installer:
        installer.variables = {key: value for key, value in installer.variables.items() if not key.startswith("UV_")}
        installer.variables |= {**manager_variables(needs), **_WHILE_INSTALLING, **npm_certificates(installer)}
        installer.variables["PATH"] = f"{MANAGER}/bin:{RUNTIME}/bin:{installer.variables['PATH']}"
        yield installer


def _download(installer: Installer, script: str, purpose: str) -> None:
    """Runs a script with the user's credentials, and so without any package's scripts."""
    public = installer.variables
    own = npm_variables()
    # From 11 on, pnpm reads only variables of its own.
    for_pnpm = {f"p{name.lower()}": value for name, value in own.items() if name.lower() == "npm_config_registry"}
    installer.variables = {**public, **for_pnpm, **own, "npm_config_ignore_scripts": "true"}
    installer.run(["sh", "-ec", script], purpose)
    installer.variables = public


def install_scripts(dependencies: Dependencies, linker_path: str) -> tuple[str, str]:
    """Two scripts: one downloads the packages, and one runs their scripts and readies them for any workspace."""
    manager = dependencies.packages[0]
    name, _, version = manager.rpartition("@")
    tree = f"{ENVIRONMENT}/tree"
    enter, link = f"cd {shlex.quote(f'{tree}/{dependencies.root}')}", f"node {linker_path} {WORKSPACE} {ENVIRONMENT}"
    own_copy = f"(cd / && npm install --global --prefix {MANAGER} -- {shlex.quote(manager)})"
    download = [] if name in ("npm", "unlocked") else [own_copy]
    download += [f"cp -R {WORKSPACE} {tree}", enter, _INSTALL[name].format(day=version)]
    finish = [
        *([f"(cd / && npm rebuild --global --prefix {MANAGER})"] if name == "pnpm" else []),  # puts its binary in place
        enter,
        "if [ -d patches ] && [ -x node_modules/.bin/patch-package ]; then node_modules/.bin/patch-package || true; fi",
        f"{_RUN_SCRIPTS.get(name, 'npm rebuild')} || echo 'Some install scripts failed, and their packages are kept.'",
        f"{link} link {shlex.join(dependencies.modules)}",
        f"cd {shlex.quote(dependencies.folder)}",
        # Released copies of the project give way to the workspace, unless the test runner cannot do without them.
        f'if [ "$(cat {KEPT_COPIES})" = "[]" ] || ({_RUNNER_WORKS})',
        f"then {link} drop-copies; else {link} keep-copies; fi",
    ]
    return "\n".join(download), "\n".join(finish)


def npm_settings() -> list[File]:
    """The user's .npmrc and .yarnrc.yml."""
    paths = {
        ".npmrc": Path(os.environ.get("NPM_CONFIG_USERCONFIG") or Path.home() / ".npmrc"),
        ".yarnrc.yml": Path.home() / ".yarnrc.yml",
    }
    return [File(name, path.read_bytes()) for name, path in paths.items() if path.is_file()]


def npm_variables() -> dict[str, str]:
    """The user's variables for npm, with any that their .npmrc refers to."""
    named = {name.decode() for file in npm_settings() for name in re.findall(rb"\$\{(\w+)", file.content)}
    return {name: value for name, value in os.environ.items() if name in named or _USER_SETTINGS.fullmatch(name)}


def npm_certificates(installer: Installer) -> dict[str, str]:
    """The variable that makes Node trust what the installer trusts."""
    certificates = installer.variables.get("SSL_CERT_FILE")
    return {"NODE_EXTRA_CA_CERTS": certificates} if certificates else {}
