"""A task as other harnesses need it: patches, a script that grades a workspace, and an image with none of the fix."""

import base64
import gzip
import json
import re
from dataclasses import dataclass
from importlib.resources import files

from twoarm.core.files import File, pack
from twoarm.protocol.experiment import TaskInstance
from twoarm.repository.trees import changes_between
from twoarm.sandbox.interface import WORKSPACE
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.context import StudyContext
from twoarm.toolchains.checkout import checked_out
from twoarm.toolchains.environment import JOB, Environment
from twoarm.toolchains.interface import IMAGE_CONTEXT

_UNPACK = (
    f'unpack() {{ mkdir -p "$2"; tar -xf {IMAGE_CONTEXT}/"$1".tar -C "$2" --strip-components=1 --no-same-owner; }}'
)
_HAVE_TOOLS = "command -v python3 && command -v git || { apt-get update && apt-get install -y python3 git; }"


@dataclass(frozen=True)
class Portable:
    fix: bytes  # the reference, less its tests
    tests: bytes
    grading: str  # shell lines. The last one's status is 0 if the task is resolved
    seconds: int


def portable(context: StudyContext, instance: TaskInstance) -> Portable:
    """A task's patches, and a script that grades a workspace as twoarm does."""
    repository, checked, environments = context.repository, instance.validation, context.environments
    rules = instance.rules
    base = instance.base_in(repository)
    reference = repository.apply(base, instance.reference_patch)
    changes = changes_between(base, reference)
    hidden = {path: blob for path, blob in changes.items() if path in rules.tests}
    tests = HiddenTests(environments, instance.environment, rules, base, reference, checked.test_files)
    request, put_back = tests.request(tests.reference_fix), tests.paths_put_back()
    plan = environments.toolchain_of(instance.environment).plan(request)
    checkout = checked_out(repository, request.tree)
    restored = {file.path: file for file in repository.files({p: checkout[p] for p in put_back if p in checkout})}
    patterns = rules.patterns[1]
    seconds = checked.hang_seconds or checked.settings.test_seconds
    with_fix = tests.run(tests.reference_fix, checked.settings.resources, seconds)
    task = {
        "report_format": plan.report_format,
        "patterns": [*patterns.include, *(f"!{pattern}" for pattern in patterns.exempt)],
        "delete": sorted(put_back - request.tree.keys()),
        "keep": checked.shipped,
        "script": plan.script,
        "variables": {"PYTHONHASHSEED": "0", **plan.variables},
        "seconds": seconds,
        "canary": request.canary,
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


def image_files(context: StudyContext, environment: Environment) -> list[File]:
    """A Dockerfile and its build context. The repository is at /workspace, and at /testbed, where SWE-bench looks."""
    environments = context.environments
    toolchain, own_image = environments.toolchain_of(environment), context.study.image
    base = environments.workspace(environment, toolchain.base_tree(environment))
    recipe = toolchain.image_recipe(environment)
    image = recipe.base_image or (own_image if isinstance(own_image, str) else "the-image-of-your-dockerfile")
    script = ["set -e", _HAVE_TOOLS, _UNPACK, *recipe.script, f"ln -s {WORKSPACE} /testbed"]
    variables = [f"ENV {name}={_quoted(value)}" for name, value in recipe.variables.items()]
    steps = [
        f"COPY context {IMAGE_CONTEXT}",
        f"RUN sh {IMAGE_CONTEXT}/setup.sh && rm -r {IMAGE_CONTEXT}",
        f"WORKDIR {WORKSPACE}",
    ]
    # The build context holds only what the agent may see: a Node project's manifests can be the fix's, and are deleted.
    return [
        File(
            "Dockerfile", "\n".join([f"ARG BASE={image}", "FROM $BASE", "USER root", *variables, *steps, ""]).encode()
        ),
        File("context/setup.sh", "\n".join([*script, ""]).encode()),
        File("context/workspace.tar", pack([*context.repository.files(base), environment.untracked])),
        File("context/installed.tar", pack(environment.installed)),
        File("context/manifests.tar", pack(environment.manifests)),
        *(File(f"context/{file.path}", file.content) for file in recipe.files),
    ]


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\]|\$(?!PATH\b))', r"\\\1", " ".join(value.splitlines())) + '"'
