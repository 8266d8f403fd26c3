"""Tells a project's toolchain from its files."""

import re
from collections import Counter

from twoarm.core.errors import BadInput
from twoarm.repository.git import Repository
from twoarm.repository.trees import Tree
from twoarm.toolchains.settings import EnvironmentSettings, ToolchainName
from twoarm.toolchains.test_files import is_inside

_TEST_MODULES: dict[ToolchainName, str] = {
    "python": r"(^|/)(test_[^/]*|[^/]*_test|tests|tests?/[^/]*)\.py$",
    "go": r"_test\.go$",
    "node": r"(\.(test|spec)|(^|/)(__tests__|tests?)/[^/]*)\.[cm]?[jt]sx?$",
    "custom": r"(^|/)(tests?/.*|[^/]*[tT]est[^/]*)\.(c|cc|cpp|rs|java|kt|scala|cs|rb|php|swift)$",
}
_SOURCES: dict[ToolchainName, str] = {"python": r"\.py$", "go": r"\.go$", "node": r"\.[cm]?[jt]sx?$"}
_OTHER_PEOPLES = re.compile(r"(^|/)(vendor|node_modules|third_party|testdata|fixtures)/")
CUSTOM_ADVICE = "Fill in the `custom` section of study.yaml with a test command that writes JUnit XML."


def detect(repository: Repository, tree: Tree, folder: str) -> ToolchainName:
    """The language with the most test files, or else the most source files."""
    paths = [path for path in tree if is_inside(path, folder) and not _OTHER_PEOPLES.search(path)]
    manifests = repository.texts(tree, [path for path in tree if path.endswith("package.json")])
    has_node_runner = any(re.search("vitest|jest", text) for text in manifests.values())
    for patterns in (_TEST_MODULES, _SOURCES):
        counts = Counter(name for name, pattern in patterns.items() for _ in filter(re.compile(pattern).search, paths))
        for name, _ in counts.most_common(1):
            return "custom" if name == "node" and not has_node_runner else name
    return "custom"


def toolchain_for(repository: Repository, settings: EnvironmentSettings) -> ToolchainName:
    head = repository.tree(repository.commit("HEAD")) if settings.toolchain == "auto" or settings.folder else {}
    if settings.folder and not any(is_inside(path, settings.folder) for path in head):
        raise BadInput(f"study.yaml: `folder` is {settings.folder}, but the repository has no such folder at HEAD.")
    if settings.custom:
        return "custom"
    name = detect(repository, head, settings.folder) if settings.toolchain == "auto" else settings.toolchain
    if name == "custom":
        raise BadInput(
            f"This project's tests do not run with pytest, go test, Vitest or Jest. {CUSTOM_ADVICE} "
            "If older commits use one of those, set `toolchain` to it."
        )
    return name
