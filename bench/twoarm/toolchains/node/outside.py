"""Development tools that come from outside the registry, and manifests that do without them."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from twoarm.core.files import File
from twoarm.toolchains.node.project import read_package

_ADDRESS = re.compile(r"(git\b|github:|gitlab:|bitbucket:|https?://|jsr:|npm:@jsr/).*|\w[\w.-]*/[\w.-]+(#.*)?")
_JSON = ("package.json", "package-lock.json", "npm-shrinkwrap.json")


def addresses_in(manifests: Iterable[File]) -> set[str]:
    """Where those tools come from. npm's lock also shows the ones that other tools bring along."""
    documents = (_read(file) for file in manifests)
    specifiers = (str(each) for document in documents for tools in _lists_of_tools(document) for each in tools.values())
    return set(filter(_ADDRESS.fullmatch, specifiers))


def without(addresses: Collection[str], file: File) -> File:
    """A manifest or lock, less the tools that come from these addresses."""
    if addresses and posixpath.basename(file.path) == "pnpm-lock.yaml":
        lines = rf".*\n +specifier: '?({'|'.join(map(re.escape, addresses))})'?\n +version: .*\n"
        return replace(file, content=re.sub(lines.encode(), b"", file.content))
    document, names = _read(file), set()
    for tools in _lists_of_tools(document):
        for name in [name for name, specifier in tools.items() if str(specifier) in addresses]:
            names.add(name)
            del tools[name]
    for place, entry in _locked(document).items():
        is_from_registry = "/-/" in str(entry.get("resolved", "/-/"))
        if place.rpartition("node_modules/")[2] in names and not is_from_registry:
            del document["packages"][place]
    return replace(file, content=json.dumps(document).encode()) if names else file


def _read(file: File) -> dict[str, Any]:
    return read_package(file.content.decode(errors="replace")) if posixpath.basename(file.path) in _JSON else {}


def _locked(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    packages = document.get("packages")
    return {k: v for k, v in packages.items() if isinstance(v, dict)} if isinstance(packages, dict) else {}


def _lists_of_tools(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for package in (document, *_locked(document).values()):
        if isinstance(tools := package.get("dependencies" if package.get("dev") else "devDependencies"), dict):
            yield tools
