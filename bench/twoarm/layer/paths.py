"""Finds the layer in a tree."""

import posixpath
import re

from twoarm.core.files import Mode, parent_folders
from twoarm.layer.vendored import vendored_among
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet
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


def find_layer(repository: Repository, tree: Tree, patterns: PathSet) -> dict[str, Blob]:
    """The files that match, and what symlinks join to them in either direction."""
    layer = {path for path in tree if path in patterns} - vendored_guidance(repository, tree, patterns)
    targets = link_targets(repository, tree)
    size = -1
    while size != len(layer):
        size = len(layer)
        for link, target in targets.items():
            reached = files_at(tree, target)
            if link not in layer and reached and layer.issuperset(reached):
                layer.update([] if patterns.is_exempt(link) else [link])
            elif link in layer and _is_guidance(link, target, is_file=target in tree):
                layer.update(path for path in reached if not patterns.is_exempt(path))
    return {path: tree[path] for path in sorted(layer)}


def vendored_guidance(repository: Repository, tree: Tree, patterns: PathSet) -> set[str]:
    """The files that would be layer, were they not a dependency's."""
    if _NOT_VENDORED not in patterns.patterns:
        return set()
    added = PathSet(patterns.patterns[patterns.patterns.index(_NOT_VENDORED) + 1 :])
    return vendored_among(repository, tree, [path for path in tree if path in patterns and path not in added], patterns)


def _is_guidance(link: str, target: str, is_file: bool) -> bool:
    if is_file:
        name = posixpath.basename(target)
        return bool(_GUIDANCE_FILE.fullmatch(name)) and name not in _PROJECT_SETTINGS
    parts = link.split("/")
    return parts[-1] in TOOL_FOLDERS or not _GUIDANCE_FOLDERS.isdisjoint(parts[-2:])


def files_at(tree: Tree, path: str) -> list[str]:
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


def layer_texts(repository: Repository, layer: Tree) -> dict[str, str]:
    """Without symlinks, whose targets are there too, and without binary files."""
    texts = repository.texts(layer, [path for path, blob in layer.items() if blob.mode is not Mode.SYMLINK])
    return {path: text for path, text in texts.items() if "\0" not in text}
