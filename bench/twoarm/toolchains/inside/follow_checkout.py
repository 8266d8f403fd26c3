"""Runs as an agent's Python starts. In a worktree or a clone, the project is imported from there.

A developer would install the project again in each checkout, which an agent cannot do offline.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # so that nothing more is imported
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec

WORKSPACE = "/workspace"


class CheckoutFinder:
    def __init__(self, checkout: str) -> None:
        from importlib.util import spec_from_file_location  # once it is installed, an import would come back to it

        self.checkout, self.spec_of = checkout, spec_from_file_location

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path) for each in later if hasattr(each, "find_spec"))), None)
        if not (spec and spec.origin and spec.origin.startswith(WORKSPACE + "/")):
            return spec
        twin = self.checkout + spec.origin[len(WORKSPACE) :]
        if not os.path.isfile(twin):
            return spec
        # What the build generated lies only in the workspace, so a package's folder there comes second.
        folders = spec.submodule_search_locations and [os.path.dirname(twin), *spec.submodule_search_locations]
        return self.spec_of(name, twin, submodule_search_locations=folders)


folder = os.path.realpath("/proc/self/cwd")
while folder != "/" and not os.path.exists(folder + "/.git"):
    folder = os.path.dirname(folder)
if folder not in ("/", WORKSPACE):
    sys.meta_path.insert(0, CheckoutFinder(folder))
