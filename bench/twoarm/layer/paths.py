"""Finds the layer in a tree, leaving out a vendored dependency's files."""

import posixpath
import re
from collections.abc import Collection, Mapping

from twoarm.core.files import Mode, parent_folders
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet, is_valid_pattern
from twoarm.repository.trees import Blob, Tree

_INSTRUCTION_FILES = """
    AGENTS.md AGENTS.*.md AGENT.md CLAUDE.md CLAUDE.*.md GEMINI.md QWEN.md QWEN.*.md WARP.md BUGBOT.md
    /CONVENTIONS.md /replit.md /.rules .cursorrules .windsurfrules .roorules .roorules-* .goosehints
    .augment-guidelines
"""
# No trailing slash: each may be a folder, a file or a symlink.
_TOOL_FOLDERS = """
    .agents .aiassistant .amp .augment .claude .cline .clinerules .codex .cursor .devin .factory .gemini
    .goose .junie .kilo .kilocode .kiro .opencode .qwen .roo .warp .windsurf
"""
_TOOL_SETTINGS = """
    .mcp.json .roomodes .aider.conf.yml opencode.json opencode.jsonc **/.vscode/mcp.json
    **/.github/copilot-instructions.md **/.github/instructions **/.github/prompts **/.github/skills
    **/.github/agents **/.github/hooks **/.github/mcp.json
"""
TOOL_FOLDERS = frozenset(_TOOL_FOLDERS.split())
# The patterns before this one do not reach into a vendored dependency. Those after it, from `layer.add`, do. It stands
# among them so that a frozen protocol pins it, and one frozen without it keeps its trees.
_NOT_VENDORED = "!:vendored"
DEFAULT_PATTERNS = (*(_INSTRUCTION_FILES + _TOOL_FOLDERS + _TOOL_SETTINGS).split(), _NOT_VENDORED)

# A link from the layer pulls its target in only if that is guidance: source, scripts and the
# documents written for people stay in every arm.
_GUIDANCE_FILE = re.compile(r"(?!readme|contributing).*\.(mdc?|markdown|txt|rst|json|toml|ya?ml)", re.I)
_GUIDANCE_FOLDERS = {"skills", "commands", "agents", "rules", "prompts", "instructions", "steering"}
_PROJECT_SETTINGS = {"pyproject.toml", "package.json"}
_LONGEST_CHAIN = 40


# Each folder inside one of these is a dependency.
_DEPENDENCIES = re.compile(
    r"_?(vendor(s|ed)?|(third|3rd)[-_]?party)|(node|web)_modules|bower_components|(site|dist)-packages|Pods|Godeps",
    re.I,
)
# These may as well hold the project's own code, so a dependency is known by its licence.
_DOUBTFUL = re.compile(r"_?(extern(als?)?|deps|dependencies|subprojects)", re.I)
_LICENCE = re.compile(r"(un)?licen[cs]e.*|copying.*", re.I)
_SOURCE = re.compile(r"(?!__init__|autoload|.*\.min\.).*\.(py|go|[jt]sx?|rb|php|java|kt|cs|rs|ex)")
_SUBMODULE = re.compile(r'^\s*path\s*=\s*"?(.*?)/?"?\s*$', re.M)
_ATTRIBUTE = re.compile(r"^[ \t]*([^\s#]\S*)[ \t](?:.*[ \t])?(-?)linguist-vendored(?:=(\w+))?(?!\S)", re.M)


def find_layer(repository: Repository, tree: Tree, patterns: PathSet) -> dict[str, Blob]:
    """The layer of a tree: the files that match, and what symlinks join to them in either direction."""
    layer = {path for path in tree if path in patterns} - vendored_guidance(repository, tree, patterns)
    targets = link_targets(repository, tree)
    size = -1
    while size != len(layer):
        size = len(layer)
        for link, target in targets.items():
            reached = files_at(tree, target)
            if link not in layer and reached and layer.issuperset(reached):
                if not patterns.is_exempt(link):
                    layer.add(link)
            elif link in layer and _is_guidance(link, target, is_file=target in tree):
                layer.update(path for path in reached if not patterns.is_exempt(path))
    return {path: tree[path] for path in sorted(layer)}


def layer_texts(repository: Repository, layer: Tree) -> dict[str, str]:
    """The text of each file of a layer, without binary files, or symlinks, whose targets are there too."""
    texts = repository.texts(layer, [path for path, blob in layer.items() if blob.mode is not Mode.SYMLINK])
    return {path: text for path, text in texts.items() if "\0" not in text}


def _is_guidance(link: str, target: str, is_file: bool) -> bool:
    if is_file:
        name = posixpath.basename(target)
        return bool(_GUIDANCE_FILE.fullmatch(name)) and name not in _PROJECT_SETTINGS
    parts = link.split("/")
    return parts[-1] in TOOL_FOLDERS or not _GUIDANCE_FOLDERS.isdisjoint(parts[-2:])


def files_at(tree: Tree, path: str) -> list[str]:
    """The file at a path, or the files in the folder there."""
    return [path] if path in tree else [other for other in tree if other.startswith(f"{path}/")]


def link_targets(repository: Repository, tree: Tree) -> dict[str, str]:
    """Where each symlink finally leads. Loops are left out."""
    links = repository.texts(tree, [path for path, blob in tree.items() if blob.mode is Mode.SYMLINK])
    targets = {}
    for link in links:
        path = link
        for _ in range(_LONGEST_CHAIN):
            step = next((part for part in [*parent_folders(path), path] if part in links), None)
            if step is None:
                targets[link] = path
                break
            path = posixpath.normpath(posixpath.join(posixpath.dirname(step), links[step]) + path[len(step) :])
    return targets


def vendored_guidance(repository: Repository, tree: Tree, patterns: PathSet) -> set[str]:
    """The files that would be layer, were they not a dependency's."""
    if _NOT_VENDORED not in patterns.patterns:
        return set()
    added = PathSet(patterns.patterns[patterns.patterns.index(_NOT_VENDORED) + 1 :])
    matching = [path for path in tree if path in patterns and path not in added]
    return _vendored_among(repository, tree, matching, patterns)


def _vendored_among(repository: Repository, tree: Tree, paths: Collection[str], patterns: PathSet) -> set[str]:
    """Of the paths that match the layer's patterns, those that lie in a dependency."""
    # The folders whose layer a file could be. What a skill vendors, or a submodule at .claude, is the project's layer.
    homes = {
        path: [f for f in parent_folders(path) if f not in patterns and path.removeprefix(f"{f}/") in patterns]
        for path in paths
    }
    if not any(homes.values()):
        return set()
    folders = sorted({"", *(folder for path in paths for folder in parent_folders(path))})
    attributes = _texts_by_folder(repository, tree, folders, ".gitattributes")
    modules = _texts_by_folder(repository, tree, folders, ".gitmodules")
    submodules = {posixpath.join(top, path) for top, text in modules.items() for path in submodule_paths(text)}

    def is_vendored(path: str) -> bool:
        declared = _declared(attributes, path)
        # A line that would mark the project's top-level file too, as `*.md` does, is only about language statistics.
        if declared is not None and declared != _declared(attributes, path.removeprefix(f"{homes[path][-1]}/")):
            return declared
        return any(folder in submodules or _is_dependency(tree, folder) for folder in homes[path])

    return {path for path in paths if homes[path] and is_vendored(path)}


def _texts_by_folder(repository: Repository, tree: Tree, folders: list[str], name: str) -> dict[str, str]:
    texts = repository.texts(tree, [posixpath.join(folder, name) for folder in folders])
    return {posixpath.dirname(path): text for path, text in texts.items()}


def submodule_paths(gitmodules: str) -> list[str]:
    """The paths that the text of a .gitmodules file lists."""
    return _SUBMODULE.findall(gitmodules)


def _declared(attributes: Mapping[str, str], path: str) -> bool | None:
    """Whether .gitattributes calls a path vendored, by the last line that covers it.

    `attributes` is by folder, from the top down.
    """
    answers = [
        not minus and value != "false"
        for folder, text in attributes.items()
        if folder in ("", *parent_folders(path))
        for pattern, minus, value in _ATTRIBUTE.findall(text)
        if is_valid_pattern(pattern) and path[len(folder) :].lstrip("/") in PathSet([pattern])
    ]
    return answers[-1] if answers else None


def _is_dependency(tree: Tree, folder: str) -> bool:
    parent = posixpath.dirname(folder)
    name = posixpath.basename(parent)
    # A shop's src/vendor has code of its own.
    is_doubtful = _DOUBTFUL.fullmatch(name) or (
        name in ("vendor", "vendors") and name != parent and _has(tree, parent, _SOURCE)
    )
    return _has(tree, folder, _LICENCE) if is_doubtful else bool(_DEPENDENCIES.fullmatch(name))


def _has(tree: Tree, folder: str, name: re.Pattern[str]) -> bool:
    inside = (path.removeprefix(f"{folder}/") for path in tree if path.startswith(f"{folder}/"))
    return any("/" not in path and name.fullmatch(path) for path in inside)
