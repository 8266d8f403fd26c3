"""Gives a tree the reference's test configuration, in the files where pytest looks for it."""

import posixpath
from collections.abc import Iterable
from typing import Any

import tomlkit

from twoarm.core.files import File, Mode, parent_folders
from twoarm.environments.python.requirements import read_toml
from twoarm.repository.git import Repository
from twoarm.repository.trees import Changes, Tree

_ONLY_FOR_TESTS = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "tox.ini")
_SECTION = "[tool:pytest"


def reference_config(repository: Repository, tree: Tree, reference: Tree, paths: Iterable[str]) -> Changes:
    """For the folders above these paths.

    pyproject.toml and setup.cfg also hold things that a fix may change, so only pytest's parts of them are put back.
    """
    folders = {"", *(folder for path in paths for folder in parent_folders(path))}
    changes = {
        path: reference.get(path)
        for path in (posixpath.join(folder, name) for folder in folders for name in _ONLY_FOR_TESTS)
        if path in tree or path in reference
    }
    for name, merge in (("pyproject.toml", _merged_toml), ("setup.cfg", _merged_ini)):
        for path in (posixpath.join(folder, name) for folder in folders):
            if tree.get(path) != reference.get(path):
                # A link could lead to any configuration.
                is_link = path in tree and tree[path].mode == Mode.SYMLINK
                text = "" if is_link else repository.texts(tree, [path]).get(path, "")
                merged = merge(text, repository.texts(reference, [path]).get(path, ""))
                if is_link or merged != text:
                    changes |= repository.store([File(path, merged.encode())])
    return changes


def _merged_toml(text: str, wanted: str) -> str:
    def tables(tools: Any) -> dict[str, Any]:
        """Plugins have tables too, such as `pytest_env`."""
        return {name: tools[name] for name in tools if name.startswith("pytest")}

    parsed, theirs = read_toml(text), tables(read_toml(wanted).get("tool", {}))
    if not parsed or not isinstance(tools := parsed.get("tool", {}), dict):
        # An older pytest's parser may accept what ours refuses.
        return tomlkit.dumps({"tool": theirs} if theirs else {})
    if tables(tools) == theirs:
        return text
    document = tomlkit.parse(text)
    for name in tables(tools):
        del document["tool"][name]
    merged = tomlkit.dumps(document) + "\n" + tomlkit.dumps({"tool": theirs} if theirs else {})
    whole = {**parsed, "tool": {name: table for name, table in tools.items() if name not in tables(tools)} | theirs}
    # Where `tool` is written inline, no table can be added to it.
    return merged if read_toml(merged) == whole else tomlkit.dumps(whole)


def _merged_ini(text: str, wanted: str) -> str:
    def split(text: str) -> tuple[str, str]:
        """Into pytest's section and the rest."""
        parts, is_inside = {True: "", False: ""}, False
        for line in text.splitlines(keepends=True):
            is_inside = line.startswith(_SECTION) if line.startswith("[") else is_inside
            parts[is_inside] += line
        return parts[True], parts[False]

    (own, rest), (theirs, _) = split(text), split(wanted)
    return text if own == theirs else f"{rest}\n{theirs}"
