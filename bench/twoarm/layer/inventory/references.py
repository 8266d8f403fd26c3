"""Finds the paths that the layer cites and the repository lacks. In doubt it says nothing.

Only the commit is consulted, never its history, so a shallow clone in CI counts the same as a full one.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal
from urllib.parse import unquote

from twoarm.core.files import Mode, parent_folders
from twoarm.core.storage import Record
from twoarm.layer.inventory.snapshot import Snapshot
from twoarm.layer.kinds import Kind, is_prose
from twoarm.layer.markdown import fragments, imports
from twoarm.layer.paths import submodule_paths
from twoarm.repository.patterns import IgnoreFiles

Form = Literal["link", "import", "code", "text", "block", "setting"]

_EXTENSIONS = """
    bash c cc cfg cjs cpp cs css csv dart ex exs go gradle graphql h hpp html ini ipynb java jinja js json jsonc jsx kt
    lock lua md mdc mdx mjs php png proto ps1 py pyi rb rs rst scala scss sh sql svelte svg swift tf toml ts tsx txt vue
    xml yaml yml zig
"""
_KNOWN_EXTENSIONS = frozenset(f".{extension}" for extension in _EXTENSIONS.split())
_PROJECT_FOLDER = re.compile(r"""\$\{?(?:CLAUDE|GEMINI)_PROJECT_DIR\}?\\?["']?/""")
_PATH = re.compile(r"(?:\.{1,2}/)*\.?\w[\w.@+-]*(?:/[\w.@+-]+)*/?")
_POSITION = re.compile(r"(?:::.*|:L?\d+(?:[-:]\d+)*|#.*)$")  # a test's name, a line number or an anchor
_PLACEHOLDER = re.compile(
    r"path/to|/path/|test_file\.|\.\.\.|(?<![a-z])(?:foo|bar|baz|xxx+|xyz|yyyy|nnn+|my(?!py|sql)[a-z]*|your|some|specific|example|name|filename|new|[xyn])(?![a-z])"
    r"|(?-i:(?<![A-Za-z])(?:[Mm]y|[Yy]our|[Nn]ew)[A-Z]|[a-z](?:Name|Here)(?![a-z])|[A-Z][a-z]+\.js$)",
    re.I,
)
# A sentence like these names a file without saying that it is there.
_NO_CLAIM = re.compile(
    r"\b(?:e\.g|examples?\b|for instance|such as|like `|creat(?:e|es|ed|ing)\b|generat(?:e|es|ed)\b|outputs?\b|"
    r"(?:writes?|written|saves?|saved)\b[^.]{0,40}\b(?:to|in|as|under)\b|if (?:it |one )?(?:is )?(?:exists|present)|"
    r"(?:never|not|n't) (?:add|commit)|no longer|(?:was|were|been) (?:removed|deleted|renamed|moved)|formerly|"
    r"instead of|(?:there is|there's|has|have) no\b|not exist|(?:git-?)?ignored|mkdir|touch |\bbranch|prefix)",
    re.I,
)
_LONGEST_TEXT = 1024**2
_SOURCE = re.compile(r".*\.(?:c|cc|cpp|cs|go|java|kt|php|py|rb|rs|sh|swift|ts|tsx)")
_NEVER_COMMITTED = re.compile(r"(?:^|/)(?:\.git|\.env[\w.]*|\.venv|node_modules|[\w-]+\.local\.\w+)(?:/|$)")
_HOST = re.compile(r"\w[\w-]*(?:\.[\w-]+)+/")


class DeadReference(Record):
    file: str
    line: int
    path: str


@dataclass(frozen=True)
class Citation:
    """Something in a file of the layer that looks like a path."""

    path: str
    line: int
    form: Form

    @property
    def names_a_file(self) -> bool:
        return posixpath.splitext(self.path)[1].lower() in _KNOWN_EXTENSIONS


def dead_references(snapshot: Snapshot, kinds: Mapping[str, Kind]) -> list[DeadReference]:
    """The cited paths that the repository lacks, each once for each file that cites it."""
    paths = _Paths(snapshot)
    found: dict[tuple[str, str], DeadReference] = {}
    for name, kind in kinds.items():
        file = snapshot.file(name)
        if snapshot.tree[name].mode is Mode.SYMLINK and not snapshot.exists(name):
            found[name, ""] = DeadReference(file=name, line=1, path=snapshot.text(name))
        if not file:
            continue
        readers = {file, name}  # a link's text is read from the link's folder as well as from its own
        for citation in _citations(snapshot, file, kind):
            if (file, citation.path) not in found and all(paths.is_dead(citation, each, kind) for each in readers):
                found[file, citation.path] = DeadReference(file=file, line=citation.line, path=citation.path)
    return sorted(found.values(), key=lambda reference: (reference.file, reference.line, reference.path))


def _citations(snapshot: Snapshot, file: str, kind: Kind) -> Iterator[Citation]:
    extension, text = posixpath.splitext(file)[1].lower(), snapshot.text(file)[:_LONGEST_TEXT]
    if is_prose(file, kind) and "\0" not in text:
        yield from cited_in_markdown(text)
    elif kind in (Kind.HOOKS, Kind.SETTINGS) and extension in (".json", ".jsonc"):
        yield from _cited_in_settings(text)


@lru_cache(maxsize=4096)
def cited_in_markdown(text: str) -> tuple[Citation, ...]:
    """The paths that a text cites, without placeholders and those in sentences that make no claim."""
    lines = re.split(r"\r\n?|\n", text)
    hedged = cache(lambda number: _hedged_in(lines[number - 1]))
    found = [Citation(path, line, "import") for path, line in imports(text)]
    found = [citation for citation in found if _PATH.fullmatch(citation.path) and citation.names_a_file]
    for fragment in fragments(text):
        if fragment.form == "link":
            path = unquote(re.split(r"[?#]", fragment.text)[0])
            if path and not re.search(r"^//|[:<>{}$*~]", path):
                found.append(Citation(path, fragment.line, "link"))
        else:
            found += [
                Citation(path, fragment.line, fragment.form)
                for path in _paths_among(fragment.text)
                if not _PLACEHOLDER.search(path) and path not in hedged(fragment.line)
            ]
    return tuple(dict.fromkeys(found))


def _cited_in_settings(text: str) -> Iterator[Citation]:
    """The scripts that hooks run."""
    for number, line in enumerate(text.splitlines(), start=1):
        for command in re.findall(r'"command"\s*:\s*"((?:\\.|[^"\\])*)"', line):
            words = _PROJECT_FOLDER.sub("./", command).replace('\\"', " ")
            yield from (Citation(path, number, "setting") for path in _paths_among(words))


def _hedged_in(line: str) -> set[str]:
    """The paths of its sentences that make no claim. A path's own words, as in `examples/`, do not count."""
    sentences = re.split(r"(?<!e\.g\.)(?<=[.;!?])\s", line)
    hedged = [each for each in sentences if _NO_CLAIM.search(_PATH.sub(_unless_path, each))]
    return {path for sentence in hedged for path in _paths_among(re.sub(r"[`*|]", " ", sentence))}


def _unless_path(word: re.Match[str]) -> str:
    return "" if "/" in word[0] or Citation(word[0], 0, "text").names_a_file else word[0]


def _paths_among(text: str) -> Iterator[str]:
    # What a command redirects to need not exist.
    for word in re.sub(r"(?<!\S)\d?>+\s*\S+", "", text).split():
        path = _POSITION.sub("", word.lstrip("(\"'\u201c\u2018").rstrip(".,;:!?)\"'\u201d\u2019"))
        if len(path) < 300 and ("/" in path or "." in path) and _PATH.fullmatch(path):
            yield path


class _Paths:
    """A commit's paths, against which citations are judged."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._by_name: dict[str, list[str]] = {}
        for path in (*snapshot.tree, *snapshot.folders):
            name = path.rpartition("/")[2]
            self._by_name.setdefault(name, []).append(path)
            # Code names a module without its extension.
            if (stem := name.partition(".")[0]) and stem != name:
                self._by_name.setdefault(stem, []).append(path[: -len(name)] + stem)
        self._extensions = {posixpath.splitext(name)[1] for name in self._by_name}
        ignore_files = [path for path in self._by_name.get(".gitignore", ()) if path in snapshot.tree]
        snapshot.fetch(ignore_files)
        self._ignored = IgnoreFiles({path: snapshot.text(path) for path in ignore_files})
        modules = snapshot.text(".gitmodules") if ".gitmodules" in snapshot.tree else ""
        self._submodules = set(submodule_paths(modules))

    def is_dead(self, citation: Citation, file: str, kind: Kind) -> bool:
        bases = ["", *parent_folders(file)]
        places = [posixpath.normpath(posixpath.join(base, citation.path.lstrip("/"))) for base in bases]
        if citation.form == "import":
            places = places[-1:]
        if places[-1].startswith("..") or any(map(self._snapshot.exists, places)):
            return False
        return self._is_meant_as_path(citation, bases, kind) and not any(map(self._may_be_uncommitted, places))

    def _is_meant_as_path(self, citation: Citation, bases: list[str], kind: Kind) -> bool:
        if citation.form in ("link", "import"):
            return citation.names_a_file or self._is_anchored(citation.path, bases)
        path = re.sub(r"^(?:\.{1,2}/)+", "", citation.path).rstrip("/")
        # `dialects/` may stand for `src/dialects/`, and `pkg/parser.Parse` is a name in a module.
        path = path if citation.names_a_file else re.sub(r"(?<=\w)\.[\w.]+$", "", path)
        if any(f"/{other}".endswith(f"/{path}") for other in self._by_name.get(path.rpartition("/")[2], ())):
            return False
        if self._is_anchored(path, bases):
            if citation.names_a_file or citation.path.endswith("/"):
                return True
            # `docs/tests` in a sentence is more often two words, and `package/part` in a package an import.
            return citation.form in ("code", "setting") and self._is_anchored(path, ["", bases[-1]])
        if citation.form == "setting":
            return citation.names_a_file and citation.path.startswith(".")
        # Skills are often written for any project, and code blocks hold samples.
        if kind is not Kind.INSTRUCTIONS or citation.form == "block" or _HOST.match(path):
            return False
        if citation.path.endswith("/"):
            return citation.form == "code"
        if "/" in path:
            return citation.names_a_file and not any(
                _SOURCE.fullmatch(part) or ".js" in part for part in path.split("/")[:-1]
            )
        is_source = bool(_SOURCE.fullmatch(path)) and posixpath.splitext(path)[1] in self._extensions
        return citation.form == "code" and is_source and path[0].isalnum()

    def _may_be_uncommitted(self, path: str) -> bool:
        return (
            path in self._ignored
            or f"{path}/" in self._ignored
            or not self._submodules.isdisjoint([*parent_folders(path), path])
            or bool(_NEVER_COMMITTED.search(path))
        )

    def _is_anchored(self, path: str, bases: Iterable[str]) -> bool:
        """Whether it starts with a folder of the repository."""
        first, _, rest = posixpath.normpath(path).lstrip("/").partition("/")
        folders = self._snapshot.folders
        return bool(rest) and any(self._snapshot.resolved(posixpath.join(base, first)) in folders for base in bases)
