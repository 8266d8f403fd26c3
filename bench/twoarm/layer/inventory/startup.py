"""What each built-in agent loads from a repository when it starts in the top folder."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from twoarm.core.storage import Record
from twoarm.layer.inventory.snapshot import Snapshot
from twoarm.layer.markdown import front_matter, imports, raw_imports, size_of_body
from twoarm.repository.patterns import PathSet, is_valid_pattern

_SKILL_FILE = "SKILL.md"
_CODEX_LIMIT = 32_768
_CLAUDE_LARGEST_FILE = 4 * 1024**2
_JSON_EXTRAS = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.S)
_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[]}])')


class Skill(Record):
    """A skill, command or sub-agent, which an agent loads on request."""

    path: str
    name: str
    bytes: int
    description_bytes: int
    by_hand_only: bool  # it has `disable-model-invocation: true`


class LoadedFile(Record):
    path: str
    bytes: int  # that reach the model
    cut_bytes: int = 0  # that the agent's limit keeps from it
    imported_by: str | None = None


class StartupContext(Record):
    """What one agent has loaded before it reads its prompt."""

    bytes: int  # of the files and the listing
    files: tuple[LoadedFile, ...]
    listed: int  # skills, commands and sub-agents
    listing_bytes: int
    notes: tuple[str, ...]


def loaded_at_start(snapshot: Snapshot) -> dict[str, StartupContext]:
    """What each built-in agent loads, by its name."""
    found = {}
    for name, start in _AGENTS.items():
        loader = _Loader(snapshot)
        start(loader)
        found[name] = loader.result()
    return found


def all_skills(snapshot: Snapshot) -> list[Skill]:
    named = {snapshot.file(path): path for path in snapshot.layer if posixpath.basename(path) == _SKILL_FILE}
    return [_read_skill(snapshot, name, file) for file, name in named.items() if file]


def _read_skill(snapshot: Snapshot, name: str, file: str) -> Skill:
    """The skill in a file, which an agent reaches by the path `name`."""
    fields = {key: value.strip() for key, value in front_matter(snapshot.text(file)).items() if isinstance(value, str)}
    folder, base = posixpath.split(name)
    return Skill(
        path=file,
        name=fields.get("name") or (posixpath.basename(folder) if base == _SKILL_FILE else base.removesuffix(".md")),
        bytes=len(snapshot.content(file)),
        description_bytes=len(fields.get("description", "").encode(errors="replace")),
        by_hand_only=fields.get("disable-model-invocation", "").lower() == "true",
    )


def _skills_under(snapshot: Snapshot, *tool_folders: str, any_depth: bool = True) -> Iterator[Skill]:
    for folder in tool_folders:
        for name, file in snapshot.files_under(f"{folder}/skills"):
            if posixpath.basename(name) == _SKILL_FILE and (any_depth or name.count("/") == 3):
                yield _read_skill(snapshot, name, file)


def _described_under(snapshot: Snapshot, *folders: str) -> Iterator[Skill]:
    """Commands and sub-agents, which are a Markdown file each."""
    for folder in folders:
        for name, file in snapshot.files_under(folder):
            if name.endswith(".md"):
                yield _read_skill(snapshot, name, file)


@dataclass(frozen=True)
class _Reading:
    """How an agent reads an instruction file."""

    hops: int = 0
    imports: Callable[[str], list[str]] = lambda text: []
    size: Callable[[bytes], int] = len


_AS_IT_IS = _Reading()
_CLAUDE = _Reading(4, lambda text: [path for path, _ in imports(text)], size_of_body)
_GEMINI = _Reading(5, raw_imports)


class _Loader:
    """The steps in which an agent's start is described. It counts what they load."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.files: dict[str, LoadedFile] = {}  # by real file, so that each counts once
        self.listing: dict[str, int] = {}
        self.notes: list[str] = []

    def present(self, *names: str) -> list[str]:
        return [name for name in names if self.snapshot.file(name)]

    def load(self, names: Iterable[str], reading: _Reading = _AS_IT_IS) -> None:
        """Loads those of the files that exist, and what they import."""
        pending: list[tuple[str, str | None, int]] = [(name, None, 0) for name in names]
        for name, importer, depth in pending:
            if not (file := self.snapshot.file(name)) or file in self.files:
                continue
            if depth > reading.hops:
                self.notes.append(f"{name} is not loaded: imports stop after {reading.hops} hops.")
                continue
            self.files[file] = LoadedFile(
                path=name, bytes=reading.size(self.snapshot.content(file)), imported_by=importer
            )
            for path in reading.imports(self.snapshot.text(file)):
                target = posixpath.normpath(posixpath.join(posixpath.dirname(file), path))
                pending.append((target, name, depth + 1))

    def load_setting(self, name: str, text: str) -> None:
        """Loads instructions that are written inside a settings file."""
        self.files[self.snapshot.resolved(name)] = LoadedFile(path=name, bytes=len(text.encode()))

    def cut(self, keep: Callable[[int], int]) -> None:
        """Cuts each file loaded so far to the size that `keep` gives for its own."""
        for file, loaded in self.files.items():
            kept = keep(loaded.bytes)
            self.files[file] = LoadedFile(
                path=loaded.path, bytes=kept, cut_bytes=loaded.bytes - kept, imported_by=loaded.imported_by
            )

    def announce(self, skills: Iterable[Skill], detail: Callable[[Skill], int] = lambda s: s.description_bytes) -> None:
        """Lists skills to the model, each by its name and `detail` more bytes."""
        self.listing |= {skill.path: len(skill.name.encode(errors="replace")) + detail(skill) for skill in skills}

    def setting(self, name: str, *keys: str) -> object:
        """The value under these keys of a TOML or JSON file, or None."""
        if not (file := self.snapshot.file(name)):
            return None
        text = self.snapshot.text(file)
        try:
            value: object = tomllib.loads(text) if name.endswith(".toml") else _loose_json(text)
        except (ValueError, RecursionError):
            self.notes.append(f"{name} cannot be parsed, so its settings are left out.")
            return None
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def result(self) -> StartupContext:
        shared = self.snapshot.file("AGENTS.md")
        texts = {self.snapshot.content(file) for file in self.files}
        if shared and texts and self.snapshot.content(shared) not in texts:
            self.notes.append("AGENTS.md is not loaded, since another file takes its place.")
        listing = sum(self.listing.values())
        return StartupContext(
            bytes=sum(file.bytes for file in self.files.values()) + listing,
            files=tuple(self.files.values()),
            listed=len(self.listing),
            listing_bytes=listing,
            notes=tuple(dict.fromkeys(self.notes)),
        )


def _loose_json(text: str) -> object:
    """Parses JSON that may have comments and trailing commas."""
    return json.loads(_LAST_COMMA.sub(r"\1", _JSON_EXTRAS.sub(r"\1", text)))


def _names(value: object) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str) and item]


def _codex(loader: _Loader) -> None:
    settings = ".codex/config.toml"
    fallbacks = _names(loader.setting(settings, "project_doc_fallback_filenames"))
    loader.load(loader.present("AGENTS.override.md", "AGENTS.md", *fallbacks)[:1])
    limit = loader.setting(settings, "project_doc_max_bytes")
    loader.cut(lambda size: min(size, limit if isinstance(limit, int) and limit >= 0 else _CODEX_LIMIT))
    for text in _names(loader.setting(settings, "developer_instructions")):
        loader.load_setting(settings, text)
    loader.announce(_skills_under(loader.snapshot, ".agents", ".codex"), lambda s: len(s.path.encode(errors="replace")))


def _claude_code(loader: _Loader) -> None:
    snapshot = loader.snapshot
    own = loader.present("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md") or ["AGENTS.md", ".claude/AGENTS.md"]
    rules = [
        name
        for name, file in snapshot.files_under(".claude/rules")
        if name.endswith(".md") and not front_matter(snapshot.text(file)).get("paths")
    ]
    loader.load([*own, *rules], _CLAUDE)
    loader.cut(lambda size: size if size <= _CLAUDE_LARGEST_FILE else 0)
    offered = [
        *_skills_under(snapshot, ".claude", any_depth=False),
        *_described_under(snapshot, ".claude/agents", ".claude/commands"),
    ]
    loader.announce(skill for skill in offered if not skill.by_hand_only)


def _gemini_cli(loader: _Loader) -> None:
    loader.load(_names(loader.setting(".gemini/settings.json", "context", "fileName")) or ["GEMINI.md"], _GEMINI)
    loader.announce(_one_of_each_name(_skills_under(loader.snapshot, ".gemini", ".agents", any_depth=False)))


def _opencode(loader: _Loader) -> None:
    snapshot = loader.snapshot
    loader.load(loader.present("AGENTS.md", "CLAUDE.md")[:1])
    globs = [
        glob for name in ("opencode.json", "opencode.jsonc") for glob in _names(loader.setting(name, "instructions"))
    ]
    if patterns := list(filter(is_valid_pattern, (f"/{posixpath.normpath(glob)}" for glob in globs))):
        named = PathSet(patterns)
        loader.load(path for path in snapshot.tree if path in named)
    loader.announce(_one_of_each_name(_skills_under(snapshot, ".claude", ".agents", ".opencode")))
    loader.announce(_described_under(snapshot, ".opencode/agents"))


def _one_of_each_name(skills: Iterable[Skill]) -> Iterable[Skill]:
    return {skill.name: skill for skill in skills}.values()


_AGENTS: dict[str, Callable[[_Loader], None]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini-cli": _gemini_cli,
    "mini-swe-agent": lambda loader: None,  # it reads a file only if the model asks to
    "opencode": _opencode,
}
