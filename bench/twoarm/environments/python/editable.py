"""Installs a project so that it points at the workspace, and holds no code."""

import posixpath

from twoarm.core.files import File
from twoarm.environments.environment import INIT_REPOSITORY
from twoarm.environments.installer import BuildError, IndexUnreachable, Installer
from twoarm.environments.python.requirements import Project
from twoarm.environments.python.venvs import PYTHON
from twoarm.repository.patterns import PathSet
from twoarm.sandbox.interface import WORKSPACE

_LITTER = PathSet(["/.lock", "uv_cache.json", "uv_build.json", "__pycache__/"])
_METADATA_AND_SCRIPTS = PathSet(["/*.dist-info/", "/bin/"])
# Many builds take the version from the nearest tag.
_IN_REPOSITORY = f'cd "$0"\nif [ ! -d .git ]; then {INIT_REPOSITORY}[ -z "$1" ] || git tag -- "$1"; fi\nshift; '
# An ordinary build leaves copies of the source behind.
_IN_A_COPY = 'copy=$(mktemp -d); cp -RP . "$copy"; cd "$copy"; '


def install_project(
    installer: Installer, project: Project, top: str, root: str, target: str, tag: str | None
) -> list[File]:
    def install(preparation: str, *options: str) -> list[File]:
        # uv knows a cached build by its path and a timestamp, and two commits built at once can share both.
        command = f"uv pip install --python {PYTHON} --target {target} --no-deps --no-sources --no-cache".split()
        script = f'{_IN_REPOSITORY}{preparation}exec "$@"'
        installer.run(["sh", "-ec", script, top, tag or "", *command, *options, f"./{root}"], "build the project")
        return list(installer.box.read(target, lambda path, _: path not in _LITTER))

    folder = posixpath.join(WORKSPACE, root).rstrip("/")
    pointer = File(f"{folder.strip('/').replace('/', '-')}.pth", f"{folder}\n{folder}/src\n".encode())
    if not project.is_installable:
        return [pointer]
    try:
        return install("", "--editable")
    except IndexUnreachable:
        raise
    except BuildError as error:
        if project.is_application:
            return [pointer]
        if "no attribute 'build_editable'" not in str(error):
            raise
    # The project asks for a backend from before editable installs.
    return [pointer, *(file for file in install(_IN_A_COPY) if file.path in _METADATA_AND_SCRIPTS)]
