"""`twoarm init`: a new study, from what the repository shows."""

import json
import os
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from twoarm.core.errors import BadInput, Refused
from twoarm.core.files import is_inside
from twoarm.core.storage import write_durably
from twoarm.core.text import without_credentials
from twoarm.layer.paths import DEFAULT_PATTERNS, find_layer
from twoarm.repository.git import as_user, open_repository
from twoarm.repository.patterns import PathSet
from twoarm.sandbox.choice import Choice
from twoarm.scoring.outcomes import OUTCOMES
from twoarm.study.repositories import clone, clone_name
from twoarm.study.study import FOLDERS, SALT_FILE, SETTINGS_FILE, Study
from twoarm.toolchains.custom.starts import proposed_start
from twoarm.toolchains.registry import TOOLCHAINS, detect

PROTOCOL = "ablation"
_URL = re.compile(r"\w+://|[\w.-]+@[\w.-]+:")
_PRIVATE = "# A study is as private as its repository. To publish a result, use `twoarm export --public`."
_AS_THEY_ARE = "-text -ident -filter -working-tree-encoding"


@dataclass(frozen=True)
class InitChoices:
    """What the user gave `init`."""

    sandbox: Choice
    image: str | None = None
    runner: str = "mine"
    model: str | None = None
    layer_from: str | None = None


@dataclass(frozen=True)
class NewStudy:
    """A new study, with its repository's layer and the files that were written."""

    study: Study
    layer: list[str]
    written: list[Path]


@dataclass(frozen=True)
class FoundProject:
    """What a repository, or a folder in one, shows of a project."""

    repository: Path
    address: str | None  # if it was cloned
    folder: str
    toolchain: str
    layer: list[str]
    hash_name: str
    settings: str  # the lines of study.yaml that are particular to it

    def place_from(self, root: Path) -> str:
        """The repository as study.yaml names it: relative if one is inside the other, since they move together."""
        path, root = self.repository, root.resolve()
        return os.path.relpath(path, root) if path.is_relative_to(root) or root.is_relative_to(path) else str(path)


def address_in(source: str) -> str | None:
    """The address without its credentials, or None if the source is a path."""
    return without_credentials(source) if _URL.match(source) else None


def find_project(source: str, address: str | None = None, layer_from: str | None = None) -> FoundProject:
    """The project at a path, which may hold a clone of `address`."""
    path = Path(source).expanduser().resolve()
    # A folder inside a repository names a project there.
    folder = as_user(path, "rev-parse", "--show-prefix").stdout.rstrip("/\n")
    path = path.parents[folder.count("/")] if folder else path
    with open_repository(path) as repository:
        head = repository.tree(repository.commit("HEAD"))
        layer_commit = repository.commit(layer_from or "HEAD")
        layer = list(find_layer(repository, repository.tree(layer_commit), PathSet(DEFAULT_PATTERNS)))
        toolchain = detect(repository, head, folder)
    if not any(is_inside(name, folder) for name in head):
        raise BadInput(f"{address or source} lies in the git repository {path}, which has no files there.")
    if layer_from and not layer:
        raise BadInput(f"The repository has no instruction layer at `{layer_from}`. Name a commit with one.")
    start = proposed_start(head, folder) if toolchain == "custom" else None
    settings = start or TOOLCHAINS[toolchain].settings_template
    return FoundProject(path, address, folder, toolchain, layer, repository.hash_name, settings)


def create_study(root: Path, source: str, choices: InitChoices) -> NewStudy:
    """Starts a study of a repository. It writes only the files that are missing, so a second run loses nothing."""
    address = address_in(source)
    path = str(clone(root / clone_name(None), source)) if address else source
    found = find_project(path, address, choices.layer_from)
    if (root / SETTINGS_FILE).exists() and Study(root).projects[0].repository.resolve() != found.repository:
        raise Refused(
            f"{root / SETTINGS_FILE} is a study of another repository. Use a new folder, or `twoarm add` to study both."
        )
    layer, toolchain = found.layer, found.toolchain
    if layer:
        advice = "Most fixes are older than a team's layer, so this arm puts the same layer on every task."
    else:
        advice = "The repository has no layer. Put the files to test in the folder `layer` of this study."
    texts = {
        root / SETTINGS_FILE: _template(
            "study.yaml",
            repository=yaml_text(found.place_from(root)),
            cloned_from=f"cloned_from: {yaml_text(address)}  # again, wherever the study lacks it\n" if address else "",
            toolchain=toolchain,
            folder=yaml_text(found.folder or "."),
            toolchain_settings=found.settings,
            sandbox=choices.sandbox,
            image=yaml_text(choices.image) if choices.image else "null",
        ),
        root / "protocols" / f"{PROTOCOL}.yaml": _template(
            "protocol.yaml",
            runner=yaml_text(choices.runner),
            model=yaml_text(choices.model) if choices.model else "null",
            layer=f"{{from: {yaml_text(choices.layer_from or 'HEAD')}}}" if layer else "{dir: layer}",
            layer_advice=advice,
            other_outcomes=", ".join(name for name in OUTCOMES if name != "resolved"),
        ),
    }
    written = [target for target in texts if not target.exists()]
    for target in written:
        write_durably(target, texts[target].encode())
    written += protect_from_git(root, ["layer"], is_new=root / SETTINGS_FILE in written)
    prepare_folders(root)
    return NewStudy(Study(root), layer, written)


def prepare_folders(root: Path) -> None:
    """Makes a study's folders and its salt."""
    for name in FOLDERS:
        (root / name).mkdir(parents=True, exist_ok=True)
    # A new salt would disown the tasks that are there.
    if not (root / SALT_FILE).exists() and not any(root.glob("tasks/*/task.json")):
        write_durably(root / SALT_FILE, f"{secrets.token_hex(32)}\n".encode())


def protect_from_git(root: Path, folders: Iterable[str], is_new: bool = False) -> list[Path]:
    """Keeps a committed study whole, whatever the project or the user has git ignore or convert.

    `folders` are further ones that it needs. Returns the files that were changed.
    """
    inside = (Path(os.path.relpath(root / name, root)) for name in (*FOLDERS, *folders))
    own = [folder for folder in inside if ".." not in folder.parts]
    # Git looks for nothing in a folder that it ignores.
    parents = [f"!/{_pattern(parent)}/" for folder in own for parent in (*reversed(folder.parents[:-1]), folder)]
    wanted = {
        root / ".gitignore": [
            "!/protocols/**",
            _PRIVATE,
            *(f"!/{name}" for name in (".gitignore", ".gitattributes", SETTINGS_FILE, SALT_FILE)),
            *parents,
            *(f"!/{_pattern(folder)}/**" for folder in own),
            f"/{clone_name(None)}/",
            f"/{clone_name('*')}/",
            ".busy",
            "/results/**/.running*",
        ],
        root / ".gitattributes": ["/protocols/** -text", *(f"/{_pattern(each)}/** {_AS_THEY_ARE}" for each in own)],
    }
    return [path for path, lines in wanted.items() if _add_lines(path, lines, is_new)]


def _add_lines(path: Path, wanted: list[str], is_new: bool) -> bool:
    """The first line marks twoarm's place, above any that the user added. A file without it is the user's own."""
    lines = os.fsdecode(path.read_bytes()).splitlines() if path.exists() else []
    missing = [line for line in dict.fromkeys(wanted) if line not in lines]
    if not missing or (lines and wanted[0] in missing and not is_new):
        return False
    place = len(lines) if wanted[0] in missing else lines.index(wanted[0]) + 1
    lines[place:place] = missing
    write_durably(path, os.fsencode("\n".join([*lines, ""])))
    return True


def _pattern(folder: Path) -> str:
    """With a wildcard for each character that git would read as more than a name's."""
    return re.sub(r"[ \t\n\r*\[\\]", "?", str(folder))


def yaml_text(text: str) -> str:
    """The text as a YAML value."""
    is_plain = re.fullmatch(r"[\w/.][\w/.:@-]*\w|\.", text) and text != "null"
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _template(name: str, **values: str) -> str:
    return Template(files(__package__).joinpath("templates", name).read_text("utf-8")).substitute(values)
