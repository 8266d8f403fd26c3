"""runners/NAME.yaml."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from twoarm.core.errors import BadInput
from twoarm.core.files import File, Mode, fingerprint, read_folder
from twoarm.core.settings_file import FormatVersion, Settings, read_settings
from twoarm.core.storage import digest

RUNNER_FOLDER = "/runner"
MAX_FILES_BYTES = 1024**3
_LITTER = {"__pycache__", ".DS_Store", ".git"}


def _no_null_byte(text: str) -> str:
    if "\0" in text:
        raise ValueError("a command cannot hold a null byte")
    return text


class RunnerSettings(Settings):
    version: FormatVersion = 1
    command: tuple[Annotated[str, AfterValidator(_no_null_byte)], ...] = Field(min_length=1)
    files: str | None = None
    api: Literal["anthropic", "openai", "gemini"] | None = None
    upstream: str | None = None
    key_env: str | None = None


@dataclass(frozen=True)
class Runner:
    name: str
    settings: RunnerSettings
    files: Sequence[File]
    digest: str  # of all that can change what it does

    @property
    def is_scripted(self) -> bool:
        """With no API it cannot reach a model."""
        return self.settings.api is None


def load_runner(folder: Path, name: str) -> Runner:
    path = folder / f"{name}.yaml"
    if not path.is_file():
        known = ", ".join(sorted(other.stem for other in folder.glob("*.yaml"))) or "none"
        raise BadInput(
            f"There is no runner named `{name}` (this study has: {known}). Write {path}, with a line such as "
            "`command: [python3, /runner/agent.py]` and `files: FOLDER`. See docs/runners.md."
        )
    settings = read_settings(path, RunnerSettings)
    if settings.api:
        raise BadInput(f"{path} sets `api`, but this twoarm has no model gateway, so the agent would reach no model.")
    files = _read_files(path, folder / settings.files) if settings.files else []
    _check_command(path, settings.command, files)
    return Runner(name, settings, files, digest(settings.command, settings.api, fingerprint(files)))


def _read_files(path: Path, folder: Path) -> list[File]:
    if not folder.is_dir():
        raise BadInput(f"{path}: `files` names {folder}, which is not a folder.")
    if path.resolve().is_relative_to(folder.resolve()):
        raise BadInput(f"{path}: `files` must be a folder beside this file. {folder} would show the agent the study.")
    size = 0

    def wanted(name: str, file_size: int) -> bool:
        nonlocal size
        size += file_size
        if size > MAX_FILES_BYTES:
            raise BadInput(f"{folder} holds more than 1 GB, which is the limit for a runner's files.")
        return _LITTER.isdisjoint(name.split("/"))

    files = list(read_folder(folder, wanted))
    for link in (folder / file.path for file in files if file.mode is Mode.SYMLINK):
        if link.readlink().is_absolute() or not Path(os.path.realpath(link)).is_relative_to(folder.resolve()):
            raise BadInput(f"The symlink {link} would lead nowhere in the sandbox. Put its content in the folder.")
    return files


def _check_command(path: Path, command: Sequence[str], files: Sequence[File]) -> None:
    """An agent that cannot start would otherwise be scored as failing every task."""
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
