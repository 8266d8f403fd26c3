"""The installed toolchains, their sections of study.yaml, and which of them a project needs."""

import re
from collections import Counter
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, create_model, model_validator

from twoarm.core.errors import BadInput
from twoarm.core.files import is_inside
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.toolchains.custom.toolchain import Custom
from twoarm.toolchains.go.toolchain import Go
from twoarm.toolchains.interface import Toolchain
from twoarm.toolchains.node.toolchain import Node
from twoarm.toolchains.python.toolchain import Python
from twoarm.toolchains.settings import CustomSettings, ProjectSettings

CUSTOM_ADVICE = "Fill in the `custom` section of study.yaml with a test command that writes JUnit XML."
_BUILT_IN: tuple[type[Toolchain], ...] = (Python, Go, Node)
_OTHER_PEOPLES = re.compile(
    r"(^|/)(_?vendor(ed)?|node_modules|(third|3rd)[_-]?party|deps|extern(als?)?|subprojects|testdata|fixtures)/"
)


def _installed() -> dict[str, type[Toolchain]]:
    """By name: the built-in toolchains, those that other packages offer, and last the custom one."""
    found = {toolchain.name: toolchain for toolchain in _BUILT_IN}
    for point in sorted(entry_points(group="twoarm.toolchains"), key=lambda point: point.name):
        try:
            toolchain = point.load()
            name = toolchain.name
        except Exception as error:
            raise BadInput(f"The toolchain {point.value} does not load: {error}. Mend or uninstall it.") from error
        if name in ("auto", Custom.name, *found):
            raise BadInput(f"The toolchain {point.value} cannot be named `{name}`, which is taken. Uninstall it.")
        found[name] = toolchain
    return {**found, Custom.name: Custom}


TOOLCHAINS = _installed()
# By a file's extension.
IMPORT_SYNTAX = {name: syntax for each in TOOLCHAINS.values() for name, syntax in each.extensions.items()}


def _with_sections() -> type[ProjectSettings]:
    choice = Field("auto", description=ProjectSettings.model_fields["toolchain"].description)
    fields: dict[str, Any] = {"toolchain": (Literal["auto", *TOOLCHAINS], choice)}
    for name, toolchain in TOOLCHAINS.items():
        if model := toolchain.settings_model:
            fields[name] = (model, Field(model(), description=f"Settings for the {name.title()} toolchain."))
    return create_model("_Sections", __base__=ProjectSettings, **fields)


if TYPE_CHECKING:  # which cannot follow a class that is made as the program starts
    _Sections = ProjectSettings
else:
    _Sections = _with_sections()


class EnvironmentSettings(_Sections):
    custom: CustomSettings | None = None
    """Your own commands, for any project whose tests can write JUnit XML."""

    @model_validator(mode="after")
    def _custom_is_used(self) -> Self:
        if self.custom and self.toolchain not in (Custom.name, "auto"):
            raise ValueError(f"there is a `custom` section, but `toolchain` is {self.toolchain}. Set it to custom")
        return self


def toolchain_for(repository: Repository, settings: EnvironmentSettings) -> str:
    """The name of the toolchain that the settings choose, or that `auto` finds at HEAD."""
    head = repository.tree(repository.commit("HEAD")) if settings.toolchain == "auto" or settings.folder else {}
    if settings.folder and not any(is_inside(path, settings.folder) for path in head):
        raise BadInput(f"study.yaml: `folder` is {settings.folder}, but the repository has no such folder at HEAD.")
    if settings.custom:
        return Custom.name
    name = detect(repository, head, settings.folder) if settings.toolchain == "auto" else settings.toolchain
    if name == Custom.name:
        raise BadInput(
            f"This project's tests use no runner that twoarm knows. {CUSTOM_ADVICE} "
            "If older commits use one, set `toolchain` to it."
        )
    return name


def detect(repository: Repository, tree: Tree, folder: str) -> str:
    """The name of the toolchain with the most test files, or else the most source files."""
    paths = [path for path in tree if is_inside(path, folder) and not _OTHER_PEOPLES.search(path)]
    tests = Counter({each: _count(each.test_paths, paths) for each in TOOLCHAINS.values()})
    sources = Counter({each: _count(each.source_paths, paths) for each in TOOLCHAINS.values()})
    ((toolchain, count),) = (tests if tests.total() else sources).most_common(1)
    return toolchain.name if count and toolchain.can_test(repository, tree) else Custom.name


def _count(pattern: str | None, paths: list[str]) -> int:
    return len(list(filter(re.compile(pattern).search, paths))) if pattern else 0
