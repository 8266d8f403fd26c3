"""Where on GitHub a repository lives, and the token that is meant for that host."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from twoarm.core.errors import BadInput
from twoarm.repository.git import as_user

_PATH = r"(?P<owner>[\w.-]+)/(?P<name>[\w.-]+?)(?:\.git)?/?"
_FORMS = (
    rf"(?P<scheme>https?)://(?:[^@/]*@)?(?P<host>[\w.-]+(?::\d+)?)/{_PATH}",
    rf"(?:ssh|git|git\+ssh)://(?:[^@/]*@)?(?P<host>[\w.-]+)(?::\d+)?/{_PATH}",
    rf"(?:[^@/]*@)?(?P<host>[\w.-]+):/?{_PATH}",
)
_CLOUD_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
_SERVER_VARIABLES = ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
_OFF = ("off", "false", "no", "none")


@dataclass(frozen=True)
class Location:
    """A repository on a GitHub host."""

    host: str
    repository: str  # owner/name
    scheme: str = "https"
    is_named: bool = False  # by the user, as a GitHub host. A remote may be any forge.

    @property
    def endpoint(self) -> str:
        if _is_cloud(self.host):
            return f"https://api.{self.host}/graphql"
        return f"{self.scheme}://{self.host}/api/graphql"

    @property
    def is_github(self) -> bool:
        return self.is_named or _is_cloud(self.host) or self.host == _usual_host()

    @property
    def variables(self) -> tuple[str, ...]:
        return _CLOUD_VARIABLES if _is_cloud(self.host) else _SERVER_VARIABLES

    def token(self) -> str | None:
        """The token for this host, from a variable or from `gh`. One meant for another host is never taken."""
        usual = _usual_host()
        is_for_another = usual and usual != self.host and _is_cloud(usual) == _is_cloud(self.host)
        # In GitHub Actions, GITHUB_TOKEN belongs to the server that runs the workflow.
        actions_host = os.environ.get("GITHUB_SERVER_URL", "").partition("://")[2].rstrip("/")
        for name in self.variables if self.is_github and not is_for_another else ():
            token = os.environ.get(name, "").strip()
            if token and (name != "GITHUB_TOKEN" or actions_host in ("", self.host)):
                if not re.fullmatch(r"[!-~]+", token):
                    raise BadInput(f"{name} holds spaces or other characters that no token has. Set it again.")
                return token
        return self._token_of_gh()

    def _token_of_gh(self) -> str | None:
        if not shutil.which("gh"):
            return None
        # Given these, gh would hand them out for any host.
        variables = {k: v for k, v in os.environ.items() if k not in (*_CLOUD_VARIABLES, *_SERVER_VARIABLES)}
        command = ["gh", "auth", "token", "--hostname", self.host]
        found = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return (found.returncode == 0 and found.stdout.strip()) or None


def checked_setting(setting: str) -> str:
    """The value of `github` in study.yaml, or a ValueError."""
    if setting.lower() in (*_OFF, "auto"):
        return "auto" if setting.lower() == "auto" else "off"
    if not _named(setting):
        raise ValueError("expected auto, off, OWNER/NAME or an address such as https://HOST/OWNER/NAME")
    return setting


def locate(setting: str, clone: Path) -> Location | None:
    """The repository that the `github` setting names. With `auto`, that of the clone's remotes."""
    if setting != "auto":
        return None if setting == "off" else _named(setting)
    # In a fork's clone, the pull requests are upstream.
    remotes = sorted(as_user(clone, "remote").stdout.split(), key=lambda name: (name != "upstream", name != "origin"))
    addresses = (as_user(clone, "remote", "get-url", "--", name).stdout.strip() for name in remotes)
    found = [location for address in addresses if (location := _parse(address, is_named=False))]
    return min(found, key=lambda location: not location.is_github, default=None)


def _named(setting: str) -> Location | None:
    completed = {1: f"https://github.com/{setting}", 2: f"https://{setting}"}.get(setting.rstrip("/").count("/"))
    return _parse(setting if ":" in setting or not completed else completed, is_named=True)


def _parse(address: str, is_named: bool) -> Location | None:
    found = next(filter(None, (re.fullmatch(form, address, re.A) for form in _FORMS)), None)
    if not found:
        return None
    host = re.sub(r"^(ssh|www)\.(?=github\.com$)", "", found["host"].lower())
    # A token crosses no network unencrypted.
    is_plain = found.groupdict().get("scheme") == "http" and host.partition(":")[0] in ("127.0.0.1", "localhost")
    return Location(host, f"{found['owner']}/{found['name']}".lower(), "http" if is_plain else "https", is_named)


def _is_cloud(host: str) -> bool:
    return host == "github.com" or host.endswith(".ghe.com")


def _usual_host() -> str:
    return os.environ.get("GH_HOST", "").lower()
