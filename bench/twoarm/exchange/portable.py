"""A task as other harnesses need it: patches, a script that grades a workspace, and an image with none of the fix."""

import base64
import gzip
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from twoarm.core.files import File, pack
from twoarm.protocol.experiment import Case
from twoarm.repository.trees import changes_between
from twoarm.sandbox.interface import WORKSPACE
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.scoring.paths import PathRules
from twoarm.study.workbench import Workbench
from twoarm.toolchains import custom
from twoarm.toolchains.checkout import checked_out
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB, PROJECT, Environment
from twoarm.toolchains.go import volumes as go
from twoarm.toolchains.installer import ENVIRONMENT
from twoarm.toolchains.node import install as node
from twoarm.toolchains.node.runs import programs_path
from twoarm.toolchains.python import toolchain as python
from twoarm.toolchains.python.venvs import LINK_PROJECT, pin_lists


@dataclass(frozen=True)
class Portable:
    fix: bytes  # the reference, less its tests
    tests: bytes
    grading: str  # shell lines. The last one's status is 0 if the task is resolved
    seconds: int


def portable(workbench: Workbench, case: Case, rules: PathRules) -> Portable:
    repository, checked, environments = workbench.repository, case.validation, workbench.environments
    rules = checked.path_rules(rules)
    base = case.base_in(repository)
    reference = repository.apply(base, case.reference_patch)
    changes = changes_between(base, reference)
    hidden = {path: blob for path, blob in changes.items() if path in rules.tests}
    tests = HiddenTests(environments, case.environment, rules, base, reference, checked.test_files)
    exam, put_back = tests.exam(tests.reference_fix), tests.paths_put_back()
    plan = environments.toolchain_of(case.environment).plan(exam)
    checkout = checked_out(repository, exam.tree)
    restored = {file.path: file for file in repository.files({p: checkout[p] for p in put_back if p in checkout})}
    patterns = rules.patterns[1]
    seconds = checked.hang_seconds or checked.settings.test_seconds
    with_fix = tests.run(tests.reference_fix, checked.settings.resources, seconds)
    task = {
        "toolchain": checked.dependencies.toolchain,
        "patterns": [*patterns.include, *(f"!{pattern}" for pattern in patterns.exempt)],
        "delete": sorted(put_back - exam.tree.keys()),
        "keep": checked.shipped,
        "script": plan.script,
        "variables": {"PYTHONHASHSEED": "0", **plan.variables},
        "seconds": seconds,
        "canary": exam.canary,
        "stray_places": sorted(with_fix.stray_places),
        "required": [*checked.fail_to_pass, *checked.pass_to_pass],
    }
    job = [
        *plan.job,
        File("task.json", json.dumps(task).encode()),
        File("hidden.tar", pack((restored | {file.path: file for file in plan.overlay}).values())),
        File("grade.py", files(__package__).joinpath("inside/grade.py").read_bytes()),
        File("reports.py", files("twoarm.toolchains").joinpath("reports.py").read_bytes()),
    ]
    # The end marker has a character that base64 lacks, so no content can end the text early.
    grading = (
        f"rm -rf {JOB}; mkdir -p {JOB}\n"
        f"base64 -d <<'END_OF_FILES' | tar -xz -C {JOB} --strip-components=1 --no-same-owner\n"
        f"{base64.encodebytes(gzip.compress(pack(job), mtime=0)).decode()}END_OF_FILES\n"
        f"python3 -I {JOB}/grade.py"
    )
    fix = {path: blob for path, blob in changes.items() if path not in hidden}
    return Portable(repository.diff(base, fix), repository.diff(base, hidden), grading, seconds)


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
