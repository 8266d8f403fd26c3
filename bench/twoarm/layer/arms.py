"""The layers that an arm can put in place of the base's, and the tree that results."""

import os
from dataclasses import dataclass
from pathlib import Path

from twoarm.core.errors import BadInput
from twoarm.core.files import File, Mode, read_limited
from twoarm.layer.paths import files_at, find_layer, link_targets
from twoarm.repository.git import Repository, is_storable
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Blob, Tree, with_changes

_MAX_FOLDER_MEGABYTES = 64


@dataclass(frozen=True)
class ArmTree:
    """The files that an arm starts from, with its layer and the one that the base had."""

    files: Tree
    layer: Tree
    base_layer: Tree

    def is_layer(self, path: str) -> bool:
        return path in self.layer or path in self.base_layer


def arm_tree(repository: Repository, base: Tree, replacement: Tree | None, patterns: PathSet) -> ArmTree:
    """The base with its layer replaced. With no replacement the base keeps its layer, and an empty one removes it."""
    own = find_layer(repository, base, patterns)
    if replacement is None:
        return ArmTree(base, own, own)
    files = with_changes(base, {**dict.fromkeys(own), **replacement})
    return ArmTree(files, replacement, own)


def layer_at(repository: Repository, commit: str, patterns: PathSet) -> dict[str, Blob]:
    """A commit's layer, in a form that can be laid over another base."""
    tree = repository.tree(commit)
    layer = find_layer(repository, tree, patterns)
    # A link out of the layer would dangle on an older base, or lead to other text, so its content comes.
    for link, target in link_targets(repository, tree).items():
        if link in layer and target in tree and target not in layer:
            layer[link] = tree[target]
        elif link in layer and not files_at(tree, target):
            del layer[link]
    return layer


def layer_in_folder(folder: Path) -> list[File]:
    """Every file of the folder, laid out as it will be in the repository."""
    if not folder.is_dir():
        raise BadInput(f"{folder} does not exist as a folder. `dir` names a folder, relative to the study.")

    def wanted(path: str, _size: int) -> bool:
        return is_storable(path) and os.path.basename(path) != ".DS_Store"

    found = read_limited(folder, _MAX_FOLDER_MEGABYTES, "a layer folder", wanted)
    files = [_self_contained(folder.resolve(), file) for file in found]
    if not files:
        raise BadInput(f"The layer folder {folder} is empty. For an arm with no layer, use `layer: remove`.")
    return files


def _self_contained(folder: Path, file: File) -> File:
    """A file as it goes into the layer. A link out of the folder becomes a copy of its target."""
    target = Path(os.path.realpath(folder / file.path))
    if file.mode is not Mode.SYMLINK:
        return file
    if target.exists() and target.is_relative_to(folder):
        return File(file.path, os.fsencode(os.path.relpath(target, (folder / file.path).parent)), file.mode)
    if target.is_file():
        return File(file.path, target.read_bytes(), Mode.of_permissions(target.stat().st_mode))
    raise BadInput(f"The symlink {folder / file.path} leads to no file. Put its content in the folder.")
