"""The built-in agents. builtin/NAME.yaml says how each is installed and started; each reads its prompt on stdin."""

import json
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

import yaml
from pydantic import Field

from twoarm.agents.gateway.dialect import Api
from twoarm.agents.install import AgentPackage
from twoarm.core.errors import BadInput
from twoarm.core.files import File
from twoarm.core.storage import Record
from twoarm.sandbox.interface import LINK_PORT
from twoarm.toolchains.environment import JOB

_DEFINITIONS = files(__package__) / "builtin"
GATEWAY_URL = f"http://127.0.0.1:{LINK_PORT}"
PLACEHOLDER_KEY = "placeholder"


@dataclass(frozen=True)
class Launch:
    """What starts an agent in its box."""

    command: tuple[str, ...]
    variables: Mapping[str, str]
    files: tuple[File, ...] = ()  # under JOB


class Family(Record):
    """How an agent is started for some models. Each family that matches adds to `launch`, and replaces the rest."""

    models: str  # a regular expression, found anywhere in the id, since proxies put their own words around it
    launch: Mapping[str, Any] = {}
    with_effort: dict[str, Any] | None = None
    efforts: tuple[str, ...] | None = None
    budgets: Mapping[str, int] = {}  # for models that take no effort: the thinking tokens that stand for each


class BuiltIn(Record):
    """builtin/NAME.yaml, which a frozen protocol pins.

    `launch` has a `command`, `variables` and `files`. Each `with_` section that applies is merged into it. Its text can
    name $url, $key, $job, $api and $model, and with an effort, $effort, $EFFORT and $budget.
    """

    name: str
    package: AgentPackage
    apis: tuple[Api, ...]
    efforts: tuple[str, ...]
    drops: tuple[str, ...] = ()  # paths that the program itself writes in the workspace
    launch: dict[str, Any]
    with_api: Mapping[Api, dict[str, Any]] = {}
    with_effort: dict[str, Any]
    # Keeps sub-agents and helpers on the one model, unless the protocol has `other_models`.
    with_one_model: dict[str, Any] = Field({}, exclude_if=operator.not_)
    families: Mapping[Api, tuple[Family, ...]] = Field({}, exclude_if=operator.not_)

    def at(self, release: str | None) -> "BuiltIn":
        """The same agent at another release, if one is given."""
        package = self.package.model_copy(update={"release": release or self.package.release})
        return self.model_copy(update={"package": package})

    def launch_for(self, api: Api, model: str, effort: str | None, has_other_models: bool = False) -> Launch:
        values: dict[str, object] = {"url": GATEWAY_URL, "key": PLACEHOLDER_KEY, "job": JOB, "api": api, "model": model}
        launch = _merged(self.launch, self.with_api.get(api, {}))
        if not has_other_models:
            launch = _merged(launch, self.with_one_model)
        with_effort, efforts, budgets = self.with_effort, self.efforts, dict[str, int]()
        for family in self.families.get(api, ()):
            if re.search(family.models, model):
                launch = _merged(launch, family.launch)
                with_effort = family.with_effort or with_effort
                efforts = family.efforts or tuple(family.budgets) or efforts
                budgets |= family.budgets
        if effort:
            if effort not in efforts:
                raise BadInput(f"{self.name} has no effort `{effort}` for {model}. It takes {', '.join(efforts)}.")
            launch = _merged(launch, with_effort)
            values |= {"effort": effort, "EFFORT": effort.upper(), "budget": budgets.get(effort)}
        launch = _filled(launch, values)
        return Launch(
            ("sh", "-c", 'exec "$@" <"$TWOARM_PROMPT_FILE"', "sh", *launch["command"]),
            {name: _as_text(value) for name, value in launch["variables"].items()},
            tuple(File(path, _as_text(value).encode()) for path, value in sorted(launch.get("files", {}).items())),
        )


def builtin_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _DEFINITIONS.iterdir() if file.name.endswith(".yaml"))


def load_builtins() -> dict[str, BuiltIn]:
    """Today's definitions, by name."""
    return {
        name: BuiltIn(name=name, **yaml.safe_load((_DEFINITIONS / f"{name}.yaml").read_bytes()))
        for name in builtin_names()
    }


def _merged(base: Any, extra: Any) -> Any:
    """Tables are merged, lists are joined, and any other value is replaced."""
    if isinstance(base, dict):
        return base | {key: _merged(base.get(key), value) for key, value in extra.items()}
    return base + extra if isinstance(base, list) else extra


def _filled(template: Any, values: Mapping[str, object]) -> Any:
    if template == "$budget":  # which stays a number
        return values["budget"]
    if isinstance(template, dict):
        return {_filled(key, values): _filled(value, values) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, values) for value in template]
    return Template(template).substitute(values) if isinstance(template, str) else template


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
