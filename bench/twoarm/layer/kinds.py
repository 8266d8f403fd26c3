"""Sorts the files of a layer into instructions, skills, hooks and settings."""

import posixpath
from collections.abc import Mapping
from enum import StrEnum

from twoarm.layer.paths import TOOL_FOLDERS, files_at, link_targets
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree


class Kind(StrEnum):
    INSTRUCTIONS = "instructions"
    SKILLS = "skills"  # and whatever else is loaded on request: commands, prompts, workflows, sub-agents
    HOOKS = "hooks"
    SETTINGS = "settings"


_FOLDERS = {
    **dict.fromkeys(["skills", "skill", "commands", "command", "agents", "agent"], Kind.SKILLS),
    **dict.fromkeys(["prompts", "workflows", "droids", "checks"], Kind.SKILLS),
    **dict.fromkeys(["hooks", "hook", "plugins", "plugin"], Kind.HOOKS),
    **dict.fromkeys(["instructions", "steering", "guidelines"], Kind.INSTRUCTIONS),
}
_SCRIPTS = {".sh", ".bash", ".zsh", ".ps1", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb"}
_SETTINGS = {".json", ".jsonc", ".toml", ".yaml", ".yml", ".ini", ".lock", ".env"}
_PROSE = (".md", ".mdc", ".markdown", ".txt", "")
_SETTINGS_NAMES = {".roomodes", ".gitignore", ".gitattributes", ".env"}


def layer_kinds(repository: Repository, layer: Tree) -> dict[str, Kind]:
    """The kind of each path of a layer. A symlink and what it leads to share one, so they stay or go together."""
    targets = {link: target for link, target in link_targets(repository, layer).items() if files_at(layer, target)}
    kinds = {path: kind_of(path) for path in layer} | _named_by_skill_files(layer)
    for link, target in targets.items():
        # `shared/a.md` says little, and the name by which an agent reaches it says more.
        if _below_tool_folder(link) is not None and _below_tool_folder(target) is None:
            kinds |= {path: kind_of(link + path[len(target) :]) for path in files_at(layer, target)}
    for link, target in targets.items():
        reached = {kinds[path] for path in files_at(layer, target)}
        kinds[link] = reached.pop() if len(reached) == 1 else Kind.SETTINGS
    return kinds


def kind_of(path: str) -> Kind:
    """The kind of a file, by its name alone."""
    below = _below_tool_folder(path)
    # The first folder decides, so that a skill's scripts and notes belong to the skill.
    if below and below[0] in _FOLDERS:
        return _FOLDERS[below[0]]
    name = posixpath.basename(path)
    extension = posixpath.splitext(name)[1].lower()
    if name == "SKILL.md":
        return Kind.SKILLS
    if name == "hooks.json" or extension in _SCRIPTS:
        return Kind.HOOKS
    # Codex's .rules files say which commands may run.
    if name in _SETTINGS_NAMES or extension in _SETTINGS or (extension == ".rules" and ".codex" in path.split("/")):
        return Kind.SETTINGS
    return Kind.INSTRUCTIONS


def is_prose(path: str, kind: Kind) -> bool:
    """Whether a file is text for the agent to read, and so has sections."""
    return kind in (Kind.INSTRUCTIONS, Kind.SKILLS) and posixpath.splitext(path)[1].lower() in _PROSE


def _named_by_skill_files(layer: Mapping[str, object]) -> dict[str, Kind]:
    folders = {posixpath.dirname(path) for path in layer if posixpath.basename(path) == "SKILL.md"}
    inside = tuple(f"{folder}/" for folder in folders if folder and posixpath.basename(folder) not in TOOL_FOLDERS)
    return {path: Kind.SKILLS for path in layer if path.startswith(inside)}


def _below_tool_folder(path: str) -> list[str] | None:
    """The parts of a path that follow an agent tool's folder, if it is in one."""
    parts = path.split("/")
    return next((parts[at + 1 :] for at, part in enumerate(parts) if part in TOOL_FOLDERS or part == ".github"), None)
