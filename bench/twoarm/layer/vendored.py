"""Tells a vendored dependency's instruction files from the project's own."""

import posixpath
import re
from collections.abc import Collection, Mapping

from twoarm.core.files import parent_folders
from twoarm.repository.git import Repository
from twoarm.repository.patterns import PathSet, is_valid_pattern
from twoarm.repository.trees import Tree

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


def vendored_among(repository: Repository, tree: Tree, paths: Collection[str], patterns: PathSet) -> set[str]:
    """Of the paths that match the layer's patterns, those that lie in a dependency."""
    # The folders whose layer a file could be. What a skill vendors, or a submodule at .claude, is the project's layer.
    homes = {
        path: [f for f in parent_folders(path) if f not in patterns and path.removeprefix(f"{f}/") in patterns]
        for path in paths
    }
    if not any(homes.values()):
        return set()
    folders = sorted({"", *(folder for path in paths for folder in parent_folders(path))})
    attributes, modules = (
        {
            posixpath.dirname(path): text
            for path, text in repository.texts(tree, [posixpath.join(folder, name) for folder in folders]).items()
        }
        for name in (".gitattributes", ".gitmodules")
    )
    submodules = {posixpath.join(top, path) for top, text in modules.items() for path in _SUBMODULE.findall(text)}

    def is_vendored(path: str) -> bool:
        declared = _declared(attributes, path)
        # A line that would mark the project's top-level file too, as `*.md` does, is only about language statistics.
        if declared is not None and declared != _declared(attributes, path.removeprefix(f"{homes[path][-1]}/")):
            return declared
        return any(folder in submodules or _is_dependency(tree, folder) for folder in homes[path])

    return {path for path in paths if homes[path] and is_vendored(path)}


def _declared(attributes: Mapping[str, str], path: str) -> bool | None:
    """What the last line that covers the path says. `attributes` is by folder, from the top down."""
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
