"""The built-in agents. builtin/NAME.yaml says how each is installed and started; each reads its prompt on stdin."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

import yaml

from twoarm.core.files import File
from twoarm.core.storage import Record
from twoarm.environments.environment import JOB
from twoarm.gateway.dialect import Api
from twoarm.runners.install import Package
from twoarm.sandbox.interface import LINK_PORT

NAMES = ("codex", "claude-code", "gemini-cli", "opencode", "mini-swe-agent")
GATEWAY_URL = f"http://127.0.0.1:{LINK_PORT}"
PLACEHOLDER_KEY = "placeholder"


@dataclass(frozen=True)
class Launch:
    command: tuple[str, ...]
    variables: Mapping[str, str]
    files: tuple[File, ...] = ()  # under JOB


class BuiltIn(Record):
    name: str
    package: Package
    apis: tuple[Api, ...]
    efforts: tuple[str, ...]
    drops: tuple[str, ...] = ()  # paths that the program itself writes in the workspace
    launch: dict[str, Any]
    with_api: Mapping[Api, dict[str, Any]] = {}
    with_effort: dict[str, Any]

    def at(self, release: str | None) -> "BuiltIn":
        package = self.package.model_copy(update={"release": release or self.package.release})
        return self.model_copy(update={"package": package})

    def launch_for(self, api: Api, model: str, effort: str | None) -> Launch:
        values = {"url": GATEWAY_URL, "key": PLACEHOLDER_KEY, "job": JOB, "api": api, "model": model}
        launch = _merged(self.launch, self.with_api.get(api, {}))
        if effort:
            launch = _merged(launch, self.with_effort)
            values |= {"effort": effort, "EFFORT": effort.upper()}
        launch = _filled(launch, values)
        return Launch(
            ("sh", "-c", 'exec "$@" <"$TWOARM_PROMPT_FILE"', "sh", *launch["command"]),
            {name: _as_text(value) for name, value in launch["variables"].items()},
            tuple(File(path, _as_text(value).encode()) for path, value in sorted(launch.get("files", {}).items())),
        )


def load_builtins() -> dict[str, BuiltIn]:
    texts = {name: files(__package__).joinpath("builtin", f"{name}.yaml").read_bytes() for name in NAMES}
    return {name: BuiltIn(name=name, **yaml.safe_load(text)) for name, text in texts.items()}


def _merged(base: Any, extra: Any) -> Any:
    if isinstance(base, dict):
        return base | {key: _merged(base.get(key), value) for key, value in extra.items()}
    return base + extra if isinstance(base, list) else extra


def _filled(template: Any, values: Mapping[str, str]) -> Any:
    if isinstance(template, dict):
        return {_filled(key, values): _filled(value, values) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, values) for value in template]
    return Template(template).substitute(values) if isinstance(template, str) else template


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
