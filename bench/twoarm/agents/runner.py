"""Reads runners/NAME.yaml: which agent runs, how it starts, and where its model calls go."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from string import Template
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator

from twoarm.agents.builtins import GATEWAY_URL, PLACEHOLDER_KEY, BuiltIn, Launch, builtin_names, load_builtins
from twoarm.agents.gateway.credentials import (
    CommandToken,
    NoCredential,
    holds_key,
    is_secret_name,
    looks_secret,
    shared_token,
)
from twoarm.agents.gateway.dialect import Api
from twoarm.agents.gateway.scripted import ADDRESS, Script
from twoarm.agents.gateway.upstream import VENDORS, Upstream
from twoarm.agents.install import AgentPackage
from twoarm.core.errors import BadInput
from twoarm.core.files import File, Mode, fingerprint, is_litter, read_limited
from twoarm.core.settings_file import FormatVersion, Seconds, Settings, read_settings
from twoarm.core.storage import digest

RUNNER_FOLDER = "/runner"
_MAX_FILES_MEGABYTES = 1024
_ENDPOINT_KEYS = {"upstream", "key_env", "key_command", "key_seconds", "key_header", "headers", "query"}
_FIELD_NAME = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_GATEWAYS_HEADERS = {"content-length", "content-type", "transfer-encoding", "accept-encoding"}


def _no_null_byte(text: str) -> str:
    if "\0" in text:
        raise ValueError("a command cannot hold a null byte")
    return text


class RunnerSettings(Settings):
    model_config = ConfigDict(hide_input_in_errors=True)

    version: FormatVersion = 1
    """The version of this file's format."""
    builtin: str | None = None
    """The built-in agent to start from. By default it is the one with this file's name."""
    release: Annotated[str, Field(pattern=r"^\d+\.\d+\.\d+[\w.-]*$")] | None = None
    """Another release of the built-in agent. Only the release that twoarm pins is tested."""
    command: tuple[Annotated[str, AfterValidator(_no_null_byte)], ...] = ()
    """Your own agent, as a list of words. It starts in the workspace."""
    files: str | None = None
    """A folder beside this file, of up to 1 GB, that your own agent can read at `/runner`."""
    package: AgentPackage | None = None
    """A package to install for your own agent, as the built-in agents are installed."""
    api: Api | None = None
    """The model API that the agent speaks. Your own agent can reach a model only if this is set."""
    upstream: str | None = None
    """The address that model calls go to, such as a company proxy or `http://localhost:8080`. By default it is the
    vendor's."""
    key_env: str | None = None
    """The environment variable that holds the key. By default it is the vendor's usual one, but another `upstream` gets
    no key unless you name one."""
    key_command: str | tuple[str, ...] = ()
    """A command that prints a short-lived token, in place of `key_env`. Give a line for the shell, or a list of
    words."""
    key_seconds: Seconds = 300
    """How long a token is used before `key_command` runs again."""
    key_header: str | None = None
    """The header that carries the key, such as `api-key`, or `Authorization` for a bearer token. By default it is the
    API's own, but a token from `key_command` goes to another `upstream` as a bearer token."""
    headers: dict[str, str | None] = Field(default_factory=dict)
    """Further headers for each call. `${NAME}` is a variable of your environment, `$$` is a dollar sign, and an empty
    value removes the header."""
    query: dict[str, str | None] = Field(default_factory=dict)
    """Query parameters for each call, such as `api-version`. `${NAME}` is a variable of your environment."""
    scripted: bool = False
    """Labels the results as scripted, as for a fake model. A runner with no `api` is always labelled so."""
    replies: str | None = None
    """A JSON file among `files` that answers in place of a model, as in the demo. It needs `api: openai`, and the
    results are labelled as scripted."""

    # These check the whole model, since an error about one key would print its value, which may be a secret.
    @model_validator(mode="after")
    def _address_is_sound(self) -> Self:
        if self.upstream is None:
            return self
        if "?" in self.upstream:
            raise ValueError("`upstream` cannot hold a query. Give it as `query: {api-version: VALUE}`")
        if "${" in self.upstream:
            raise ValueError("`upstream` cannot hold a variable. Write the address out")
        if not _is_address(self.upstream):
            raise ValueError("`upstream` should be an address such as https://api.example.com or http://localhost:8080")
        if "@" in (parts := urlsplit(self.upstream)).netloc or holds_key(parts.path):
            raise ValueError("`upstream` cannot hold a password. Put the key in the variable that `key_env` names")
        return self

    @model_validator(mode="after")
    def _key_is_sound(self) -> Self:
        variable, header = self.key_env, self.key_header
        if variable and (
            looks_secret(variable) or not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_][a-z0-9_]{0,30}", variable)
        ):
            raise ValueError("`key_env` is the name of a variable, such as MY_API_KEY, and not the key itself")
        if variable and self.key_command:
            raise ValueError("`key_env` and `key_command` both give the key. Keep one")
        command = self.key_command if isinstance(self.key_command, str) else " ".join(self.key_command)
        if holds_key(_no_null_byte(command)):
            raise ValueError("`key_command` holds a key itself. Have it read that from a variable")
        if header and (header.lower() == "bearer" or looks_secret(header) or not _FIELD_NAME.fullmatch(header)):
            raise ValueError("`key_header` is a header's name, such as api-key, or Authorization for a bearer token")
        return self

    @model_validator(mode="after")
    def _replies_stand_alone(self) -> Self:
        if self.replies and not (self.files and self.api == "openai" and not self.model_fields_set & _ENDPOINT_KEYS):
            raise ValueError("`replies` needs `files` and `api: openai`, and takes no `upstream` or key")
        return self

    @model_validator(mode="after")
    def _additions_are_sound(self) -> Self:
        for key, table in ("headers", self.headers), ("query", self.query):
            for name, value in table.items():
                _check_addition(key, name, value or "")
        for name in _GATEWAYS_HEADERS.intersection(map(str.lower, self.headers)):
            raise ValueError(f"`headers` cannot set {name}, which the gateway sets")
        return self


def _is_address(text: str) -> bool:
    try:
        parts = urlsplit(text)
        is_whole = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:  # whose message would quote the text
        return False
    return is_whole and not re.search(r"[\s#]", text)


def _check_addition(key: str, name: str, value: str) -> None:
    """Checks one entry of `headers` or `query`."""
    if looks_secret(name) or not _FIELD_NAME.fullmatch(name):
        raise ValueError(f"`{key}` takes a line `Name: value` for each, with letters, digits and `- _ .` in the name")
    template = Template(value)
    if not (_is_plain(value) and template.is_valid()):
        raise ValueError(f"`{key}.{name}` should be one line of ASCII, with ${{NAME}} for a variable and $$ for a $")
    is_typed_out = value and not template.get_identifiers()
    if (is_typed_out and is_secret_name(name)) or looks_secret(value):
        raise ValueError(
            f"`{key}.{name}` looks like a secret, and a study's files get shared. "
            "Put it in a variable, and write ${NAME} in its place"
        )


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()


@dataclass(frozen=True)
class Runner:
    """An agent program together with the model that it is to use."""

    name: str
    settings: RunnerSettings
    builtin: BuiltIn | None
    api: Api | None
    files: Sequence[File]
    launch: Launch
    script: Script | None = None  # which answers in place of a model

    @property
    def package(self) -> AgentPackage | None:
        return self.builtin.package if self.builtin else self.settings.package

    @property
    def drops(self) -> tuple[str, ...]:
        """The paths that the program itself writes in the workspace."""
        return self.builtin.drops if self.builtin else ()

    @cached_property
    def files_digest(self) -> str:
        return digest(fingerprint(self.files))

    @property
    def digest(self) -> str:
        """A hash of all that can change what it does. The upstream is left out: an address is not a treatment."""
        program = self.package and (self.package, self.drops)
        return digest(self.launch, self.api, self.files_digest, program, *filter(None, [self.settings.replies]))

    @property
    def is_scripted(self) -> bool:
        return self.api is None or self.settings.scripted or bool(self.script)

    @property
    def address(self) -> str | None:
        return self.api and (ADDRESS if self.script else self.settings.upstream or VENDORS[self.api].address)

    def upstream(self) -> Upstream | None:
        """Where its calls go, with the credentials. This runs `key_command`, so a report must not call it."""
        if not self.api:
            return None
        if self.script:
            return Upstream(self.api, ADDRESS, None, None, script=self.script)
        settings, vendor = self.settings, VENDORS[self.api]
        address = settings.upstream or vendor.address
        is_vendor = address.rstrip("/").removesuffix("/v1") == vendor.address
        # A company endpoint's short-lived token is a bearer token on every API.
        usual_header = "authorization" if settings.key_command and not is_vendor else vendor.key_header
        header, written = (settings.key_header or usual_header).lower(), set(map(str.lower, settings.headers))
        if header in written and (settings.key_env or settings.key_command):
            raise BadInput(f"The runner `{self.name}` sends its key in {header}, which `headers` sets too. Keep one.")
        # A vendor's key goes to another address only if the user says so.
        takes_usual_key = is_vendor and not settings.key_command and written.isdisjoint({header, "authorization"})
        variable = settings.key_env or (vendor.key_variable if takes_usual_key else None)
        key = variable and self._read(variable, "an API key", " Subscription log-ins are not supported.")
        uses = [
            (name, each)
            for name, value in (*settings.headers.items(), *settings.query.items())
            for each in Template(value or "").get_identifiers()
        ]
        values = {each: self._read(each, f"the value of `{name}`") for name, each in uses}
        return Upstream(
            self.api,
            address,
            variable,
            key,
            token=self._token() if settings.key_command else None,
            key_header=header,
            headers=_expanded(settings.headers, values),
            query=_expanded(settings.query, values),
            host_values=frozenset(values.values()),
            secrets=frozenset(
                values[each]
                for name, each in uses
                if is_secret_name(name) or is_secret_name(each) or looks_secret(values[each])
            ),
        )

    def _read(self, variable: str, what: str, advice: str = "") -> str:
        value = os.environ.get(variable, "").strip()
        if not (value and _is_plain(value)):
            raise BadInput(
                f"The runner `{self.name}` needs {what} in the variable {variable}, which is "
                f"{'not plain text' if value else 'not set'}.{advice}"
            )
        return value

    def _token(self) -> CommandToken:
        token = shared_token(self.settings.key_command, self.settings.key_seconds)
        if not token.issued:  # a command that never worked should show before anything is spent
            try:
                token.current()
            except NoCredential as error:
                raise BadInput(f"The runner `{self.name}` has no token: {error}.") from error
        return token


def _expanded(table: Mapping[str, str | None], values: Mapping[str, str]) -> dict[str, str]:
    return {name: Template(value or "").substitute(values).strip() for name, value in table.items()}


def load_runner(
    folder: Path,
    name: str,
    model: str | None,
    effort: str | None = None,
    *,
    builtins: Mapping[str, BuiltIn] | None = None,
    has_other_models: bool = False,
    folders: Mapping[str, Sequence[File]] | None = None,
) -> Runner:
    """The runner of this name, set up for a model.

    A frozen protocol gives the `builtins` and `folders` that it has pinned, which may differ from today's.
    """
    path, builtins = folder / f"{name}.yaml", builtins or load_builtins()
    names = builtin_names()
    if not path.is_file() and name not in {*builtins, *names}:
        known = ", ".join(sorted({*names, *(other.stem for other in folder.glob("*.yaml"))}))
        raise BadInput(
            f"There is no runner named `{name}`. Use one of {known}, or write {path} as docs/runners.md describes."
        )
    settings = read_settings(path, RunnerSettings) if path.is_file() else RunnerSettings()
    if settings.command and not (settings.builtin or settings.release):
        frozen = (folders or {}).get(f"runners/{settings.files}")
        files = (frozen or _read_files(path, folder / settings.files)) if settings.files else []
        return _custom_runner(path, settings, files, model, effort)
    if settings.package:
        raise BadInput(f"{path}: `package` is for your own agent. It needs `command`, and no `builtin` or `release`.")
    agent = settings.builtin or name
    if settings.command or settings.files or agent not in {*builtins, *names}:
        raise BadInput(f"{path} needs either `command`, or `builtin` with one of {', '.join(names)}.")
    if agent not in builtins:
        raise BadInput(f"The protocol was frozen before twoarm had {agent}. `twoarm amend` can bring it in.")
    builtin = builtins[agent].at(settings.release)
    if not model:
        raise BadInput(
            f"The runner `{name}` needs a model. Give its full id as `model` in the protocol, or with --model."
        )
    api = settings.api or (
        "anthropic" if model.startswith("claude") and "anthropic" in builtin.apis else builtin.apis[0]
    )
    if api not in builtin.apis:
        raise BadInput(f"{path}: `api` is {api}, but {builtin.name} speaks {' or '.join(builtin.apis)}.")
    return Runner(name, settings, builtin, api, (), builtin.launch_for(api, model, effort, has_other_models))


def _custom_runner(
    path: Path, settings: RunnerSettings, files: Sequence[File], model: str | None, effort: str | None
) -> Runner:
    if not settings.api and (unused := sorted(settings.model_fields_set & _ENDPOINT_KEYS)):
        raise BadInput(f"{path} has `{unused[0]}`, but no `api`. Set it to anthropic, openai or gemini.")
    _check_command(path, settings.command, files)
    variables = {"TWOARM_MODEL": model, "TWOARM_EFFORT": effort}
    if settings.api:
        vendor = VENDORS[settings.api]
        variables["TWOARM_MODEL_URL"] = GATEWAY_URL
        # So that the vendor's own client finds the gateway unaided.
        variables[vendor.address_variable] = GATEWAY_URL + vendor.address_suffix
        variables[vendor.key_variable] = PLACEHOLDER_KEY
    launch = Launch(settings.command, {key: value for key, value in variables.items() if value})
    return Runner(path.stem, settings, None, settings.api, files, launch, _read_script(path, settings.replies, files))


def _read_script(path: Path, name: str | None, files: Sequence[File]) -> Script | None:
    if not name:
        return None
    if not (found := next((file for file in files if file.path == name), None)):
        raise BadInput(f"{path}: `replies` names {name}, which is not among its `files`.")
    try:
        return Script.model_validate_json(found.content)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{path}: {name} is no script ({'.'.join(map(str, first['loc']))}: {first['msg']}).") from error


def _read_files(path: Path, folder: Path) -> list[File]:
    if not folder.is_dir():
        raise BadInput(f"{path}: `files` names {folder}, which is not a folder.")
    if path.resolve().is_relative_to(folder.resolve()):
        raise BadInput(f"{path}: `files` must be a folder beside this file. {folder} would show the agent the study.")
    files = read_limited(folder, _MAX_FILES_MEGABYTES, "a runner's files", lambda name, _: not is_litter(name))
    for link in (folder / file.path for file in files if file.mode is Mode.SYMLINK):
        if link.readlink().is_absolute() or not Path(os.path.realpath(link)).is_relative_to(folder.resolve()):
            raise BadInput(f"The symlink {link} would lead nowhere in the sandbox. Put its content in the folder.")
    return files


def _check_command(path: Path, command: Sequence[str], files: Sequence[File]) -> None:
    """Refuses a command that cannot start, which would otherwise be scored as failing every task."""
    present = {f"{RUNNER_FOLDER}/{file.path}": file for file in files}
    for word in command:
        is_path = word.startswith(f"{RUNNER_FOLDER}/") and " " not in word
        is_known = any(f"{name}/".startswith(f"{word.rstrip('/')}/") for name in present)
        if is_path and not is_known and all(file.mode is not Mode.SYMLINK for file in files):
            raise BadInput(f"{path}: the command names {word}, which is not in the folder that `files` names.")
    if program := present.get(command[0]):
        if program.mode is Mode.REGULAR:
            raise BadInput(f"{path}: {command[0]} is not executable. Use chmod +x, or name its interpreter first.")
        if program.content.startswith(b"#!") and program.content.partition(b"\n")[0].endswith(b"\r"):
            raise BadInput(f"{path}: {command[0]} has Windows line endings, so it cannot start. Save it with LF.")
