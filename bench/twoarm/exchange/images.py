"""The Dockerfile and build context of an exported task. They hold the base, and nothing of the fix."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from twoarm.core.files import File, pack
from twoarm.environments import custom
from twoarm.environments.environment import INIT_REPOSITORY, PROJECT, Environment
from twoarm.environments.go import volumes as go
from twoarm.environments.installer import ENVIRONMENT
from twoarm.environments.node import install as node
from twoarm.environments.node.runs import programs_path
from twoarm.environments.python import toolchain as python
from twoarm.environments.python.venvs import LINK_PROJECT, pin_lists
from twoarm.sandbox.interface import WORKSPACE
from twoarm.study.workbench import Workbench

_CONTEXT = "/opt/context"
_UNPACK = f'unpack() {{ mkdir -p "$2"; tar -xf {_CONTEXT}/"$1".tar -C "$2" --strip-components=1 --no-same-owner; }}'
_WORKSPACE = f"unpack workspace {WORKSPACE}; cd {WORKSPACE}; ({INIT_REPOSITORY})"
_HAVE_TOOLS = "command -v python3 && command -v git || { apt-get update && apt-get install -y python3 git; }"


@dataclass(frozen=True)
class _Recipe:
    start: str  # the Dockerfile's first lines
    variables: dict[str, str]
    script: list[str]
    files: Sequence[File] = ()  # for the context


def image_files(workbench: Workbench, environment: Environment) -> list[File]:
    """The repository is at /workspace, and at /testbed, where SWE-bench looks."""
    environments = workbench.environments
    base = environments.workspace(environment, environments.toolchain_of(environment).base_tree(environment))
    recipe = _recipe(workbench, environment)
    script = ["set -e", _HAVE_TOOLS, _UNPACK, *recipe.script, f"ln -s {WORKSPACE} /testbed"]
    variables = [f"ENV {name}={_quoted(value)}" for name, value in recipe.variables.items()]
    steps = [f"COPY context {_CONTEXT}", f"RUN sh {_CONTEXT}/setup.sh && rm -r {_CONTEXT}", f"WORKDIR {WORKSPACE}"]
    # The context holds only what the agent may see: a Node project's manifests can be the fix's, and are deleted.
    return [
        File("Dockerfile", "\n".join([recipe.start, "USER root", *variables, *steps, ""]).encode()),
        File("context/setup.sh", "\n".join([*script, ""]).encode()),
        File("context/workspace.tar", pack([*workbench.repository.files(base), environment.untracked])),
        File("context/installed.tar", pack(environment.installed)),
        File("context/manifests.tar", pack(environment.manifests)),
        File(f"context/{node.linker().path}", node.linker().content),
        *(File(f"context/{file.path}", file.content) for file in recipe.files),
    ]


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\]|\$(?!PATH\b))', r"\\\1", " ".join(value.splitlines())) + '"'


def _recipe(workbench: Workbench, environment: Environment) -> _Recipe:
    needs = environment.dependencies
    enter = f"cd {shlex.quote(needs.folder)}"

    def official(name: str, version: str) -> str:
        return f"ARG BASE={name}:{version}-bookworm\nFROM $BASE"

    if needs.toolchain == "python":
        install = f"{ENVIRONMENT}/bin/python -m pip install --no-deps --requirement {_CONTEXT}"
        script = [
            f"python3 -m venv {ENVIRONMENT}",
            *(f"{install}/{file.path}" for file in pin_lists(needs)),
            shlex.join(["sh", "-ec", LINK_PROJECT, "sh", *needs.modules]),
            f"unpack installed {PROJECT}",
            python.make_scratch(needs.variables),
            _WORKSPACE,
        ]
        start, variables = (
            official("python", needs.runtime.rpartition(".")[0]),
            python.variables(needs.variables, "$PATH"),
        )
        return _Recipe(start, variables, script, pin_lists(needs))
    if needs.toolchain == "go":
        root = shlex.quote(needs.root)
        download = f"for side in base fixed; do (cd /tmp/manifests/$side/{root} && go mod download); done"
        script = [
            "unpack manifests /tmp/manifests",
            *[download] * bool(needs.manifests),
            "rm -r /tmp/manifests",
            _WORKSPACE,
        ]
        return _Recipe(
            official("golang", needs.runtime), {"GOTOOLCHAIN": go.VARIABLES["GOTOOLCHAIN"], **needs.variables}, script
        )
    if needs.toolchain == "node":
        download, finish = node.install_scripts(needs, f"{_CONTEXT}/{node.linker().path}")
        script = [f"unpack manifests {WORKSPACE}; mkdir -p {ENVIRONMENT}", f"({download})", f"({finish})"]
        script += [f"cd /; rm -rf {WORKSPACE}", _WORKSPACE, node.LINK_PACKAGES]
        path = f"{programs_path(needs.root)}:{node.MANAGER}/bin:$PATH"
        return _Recipe(official("node", needs.runtime), {**node.VARIABLES, "PATH": path}, script)
    settings, image = custom.settings_of(environment), workbench.study.image
    start = f"ARG BASE={image if isinstance(image, str) else 'the-image-of-your-dockerfile'}\nFROM $BASE"
    script = [f"mkdir -p {ENVIRONMENT}", _WORKSPACE, enter, settings.setup or ""]
    script.append(f"cd {WORKSPACE}; git ls-files -z --others | xargs -0r touch -h -t 199001010000")
    return _Recipe(start, custom.variables_of(settings, "$PATH"), script)
