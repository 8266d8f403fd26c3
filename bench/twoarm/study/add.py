"""`twoarm add`: a further project, written into study.yaml with all else in that file left as the user wrote it."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent
from typing import cast

import yaml

from twoarm.core.cache import remove_tree
from twoarm.core.errors import BadInput, Refused, TwoarmError
from twoarm.core.settings_file import read_settings
from twoarm.core.storage import write_durably
from twoarm.repository.git import as_user
from twoarm.study.init import FoundProject, address_in, find_project, protect_from_git, yaml_text
from twoarm.study.repositories import clone, clone_name
from twoarm.study.study import NAME, SETTINGS_FILE, Project, Study, StudySettings, default_name


@dataclass(frozen=True)
class AddedProject:
    project: Project
    layer: list[str]
    is_new: bool


def add_project(study: Study, source: str, name: str | None) -> AddedProject:
    """Adds a repository, or a folder in one, unless the study has it already."""
    if name is not None and not NAME.fullmatch(name):
        raise BadInput(f"`{name}` cannot name a project. Use up to 64 letters, digits and `_ . -`.")
    if not (address := address_in(source)):
        return _add(study, find_project(source), name)
    place = _place_for_clone(study, address, name)
    is_new_clone = not place.exists()
    try:
        return _add(study, find_project(str(clone(place, source)), address), name)
    except TwoarmError:
        if is_new_clone:  # or it would stand in the way of another address under this name
            remove_tree(place)
        raise


def _add(study: Study, found: FoundProject, name: str | None) -> AddedProject:
    if same := next((project for project in study.projects if _is_same(project, found)), None):
        if name not in (None, same.name):
            raise Refused(f"The study has that project already, as `{same.name}`. Its fixes would count twice.")
        return AddedProject(same, found.layer, is_new=False)
    name = _free_name(study, name or default_name(found.address or str(found.repository), found.folder))
    hash_names = {as_user(each.repository, "rev-parse", "--show-object-format").stdout for each in study.projects}
    if others := hash_names - {"", f"{found.hash_name}\n"}:
        raise Refused(
            f"The ids in {found.repository} are {found.hash_name}, and this study's are {others.pop().strip()}. "
            "It needs a study of its own."
        )
    _write_entry(study, name, _entry(found, study.root))
    protect_from_git(study.root, [])
    return AddedProject(Study(study.root).project_named(name), found.layer, is_new=True)


def _place_for_clone(study: Study, address: str, name: str | None) -> Path:
    """Projects with one address share a clone. A name that is taken shows here, before the wait for a new one."""
    known = (project.repository for project in study.projects if project.settings.cloned_from == address)
    return next(known, None) or study.root / clone_name(_free_name(study, name or default_name(address, "")))


def _is_same(project: Project, found: FoundProject) -> bool:
    return (project.repository.resolve(), project.settings.folder) == (found.repository, found.folder)


def _free_name(study: Study, name: str) -> str:
    if name.casefold() in {project.name.casefold() for project in study.projects}:
        raise BadInput(f"The study already has a project named `{name}`. Give this one another name with --name.")
    return name


def _entry(found: FoundProject, root: Path) -> str:
    settings = {
        "repository": found.place_from(root),
        "cloned_from": found.address,
        "folder": found.folder,
        "toolchain": found.toolchain,
    }
    lines = "".join(f"{key}: {yaml_text(value)}\n" for key, value in settings.items() if value)
    return lines + found.settings


def _write_entry(study: Study, name: str, entry: str) -> None:
    """Writes the entry under `projects`, once the new text is seen to change nothing else."""
    path, block = study.root / SETTINGS_FILE, f"{yaml_text(name)}:\n{indent(entry, '  ')}"
    try:
        text = path.read_bytes().decode()
        text += "" if text.endswith("\n") else "\n"
        if "name" not in yaml.load(text, yaml.BaseLoader):  # protocols may now use it, so a move must not change it
            text = _with_keys(text, _root(text), f"name: {yaml_text(study.projects[0].name)}\n")
        content = _with_project(text, block).encode()
        with tempfile.NamedTemporaryFile() as draft:
            Path(draft.name).write_bytes(content)
            settings = read_settings(Path(draft.name), StudySettings)
        is_sound = name in settings.projects and _others(settings, name) == _others(study.settings, name)
    except (UnicodeDecodeError, yaml.YAMLError, BadInput):
        is_sound = False
    if not is_sound:
        raise Refused(f"{path} is written in a way that `add` cannot extend. Put this under `projects`:\n{block}")
    write_durably(path.resolve(), content)


def _others(settings: StudySettings, name: str) -> object:
    return settings.model_dump(exclude={"name": True, "projects": {name}})


def _root(text: str) -> yaml.MappingNode:
    return cast(yaml.MappingNode, yaml.compose(text, yaml.BaseLoader))


def _with_project(text: str, block: str) -> str:
    root = _root(text)
    projects = next((value for key, value in root.value if key.value == "projects"), None)
    if projects is None:
        return _with_keys(text, root, f"projects:\n{indent(block, '  ')}")
    if isinstance(projects, yaml.MappingNode) and (projects.value or root.flow_style):
        return _with_keys(text, projects, block)
    # It is empty, or says null.
    before, after = text[: projects.start_mark.index], text[projects.end_mark.index :]
    rest_of_line, _, after = after.partition("\n")
    return f"{before.rstrip(' ')}{rest_of_line}\n{indent(block, ' ' * (root.start_mark.column + 2))}{after}"


def _with_keys(text: str, mapping: yaml.MappingNode, block: str) -> str:
    """The text, with the block's keys added to a mapping in it, in that mapping's style."""
    if mapping.flow_style:
        place, keys = mapping.start_mark.index + 1, json.dumps(yaml.load(block, yaml.BaseLoader), ensure_ascii=False)
        return f"{text[:place]}{keys[1:-1]}{', ' if mapping.value else ''}{text[place:]}"
    place = text.rfind("\n", 0, mapping.end_mark.index + 1) + 1  # it ends where the next key begins
    return f"{text[:place]}{indent(block, ' ' * mapping.start_mark.column)}{text[place:]}"
