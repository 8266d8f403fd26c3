"""JSON Schemas of the YAML files that users write, for editors. They come from the models that read those files."""

import json
from pathlib import Path
from typing import Any

from twoarm.agents.runner import RunnerSettings
from twoarm.core.settings_file import Settings
from twoarm.core.storage import write_durably
from twoarm.protocol.schema import Protocol
from twoarm.study.study import StudySettings

FOLDER = "schemas"
MODELS: dict[str, type[Settings]] = {"study": StudySettings, "protocol": Protocol, "runner": RunnerSettings}


def write_schemas(folder: Path) -> list[Path]:
    paths = {folder / f"{name}.json": model for name, model in MODELS.items()}
    for path, model in paths.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **_as_typed(model.model_json_schema())}
        write_durably(path, (json.dumps(schema, indent=2) + "\n").encode())
    return list(paths)


def _as_typed(schema: Any) -> Any:
    """twoarm reads `3.11` as text, and an empty value as the default. An editor sees a number, and a null."""
    if isinstance(schema, list):
        return list(map(_as_typed, schema))
    if not isinstance(schema, dict):
        return schema
    typed = {key: _as_typed(value) for key, value in schema.items()}
    if typed.get("type") == "string" and "enum" not in typed:
        typed["type"] = ["string", "number", "boolean"]
    if typed.get("type") == "object":
        for name in typed.get("properties", {}).keys() - set(typed.get("required", ())):
            setting = typed["properties"][name]
            typed["properties"][name] = {
                "description": setting.pop("description", ""),  # a plug-in's may have none
                "anyOf": [setting, {"type": "null"}],
            }
    return typed
