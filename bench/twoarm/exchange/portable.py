"""A task as other harnesses need it: patches, a script that grades a workspace, and an image with none of the fix."""

import base64
import gzip
import json
import re
from collections.abc import Iterable, Sequence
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
from twoarm.toolchains.installer import CONDA_INSTALLER, ENVIRONMENT
from twoarm.toolchains.interface import IMAGE_CONTEXT
from twoarm.toolchains.manager import BUILD_SECONDS
from twoarm.toolchains.setup.image import (
    agent_services,
    before_agent_script,
    fresh_start_script,
    install_script,
    starting_script,
)
from twoarm.toolchains.setup.variables import safe_for_agents, with_setup
from twoarm.toolchains.test_run import build_script

_UNPACK = (
    f'unpack() {{ mkdir -p "$2"; tar -xf {IMAGE_CONTEXT}/"$1".tar -C "$2" --strip-components=1 --no-same-owner; }}'
)
_HAVE_TOOLS = "command -v python3 && command -v git || { apt-get update && apt-get install -y python3 git; }"
# Grading is offline and in the agent's container, so packages that only the fix has wait there, encrypted.
_SEALED = "/opt/sealed"
_HAVE_OPENSSL = "command -v openssl || { apt-get update && apt-get install -y openssl; }"


@dataclass(frozen=True)
class Portable:
    fix: bytes  # the reference, less its tests
    tests: bytes
    grading: str  # shell lines. The last one's status is 0 if the task is resolved, and 3 if it cannot be told
    seconds: int
    pass_to_pass: Sequence[str]  # less any that proves unstable, since no other harness would find that out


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
    toolchain, needs = environments.toolchain_of(instance.environment), instance.environment.dependencies
    plan, recipe = toolchain.plan(request), toolchain.image_recipe(instance.environment)
    checkout = checked_out(repository, request.tree)
    restored = {file.path: file for file in repository.files({p: checkout[p] for p in put_back if p in checkout})}
    patterns = rules.patterns[1]
    seconds = checked.hang_seconds or checked.settings.test_seconds
    with_fix = tests.run(tests.reference_fix, checked.settings.resources, seconds)
    unstable = tests.unstable_among(checked.run_once, checked.settings.passes, checked.settings.resources, seconds)
    stable = [test for test in checked.pass_to_pass if test not in unstable]
    task = {
        "report_format": plan.report_format,
        "patterns": [*patterns.include, *(f"!{pattern}" for pattern in patterns.exempt)],
        "delete": sorted(put_back - request.tree.keys()),
        "keep": checked.shipped,
        "script": plan.script,
        "set_up": f"{_unsealing(context, instance.environment)}\n{fresh_start_script(needs.scoring_setup.services)}",
        "build": build_script(plan, request),
        "build_seconds": max(seconds, BUILD_SECONDS),
        "agents_variables": sorted(needs.setup.variables),
        "setup_variables": with_setup(recipe.variables, needs.scoring_setup, "$PATH"),
        "variables": {"PYTHONHASHSEED": "0", **plan.variables},
        "seconds": seconds,
        "canary": request.canary,
        "stray_places": sorted(with_fix.stray_places),
        "required": [*checked.fail_to_pass, *stable],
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
    return Portable(repository.diff(base, fix), repository.diff(base, hidden), grading, seconds, stable)


def image_files(context: StudyContext, environment: Environment) -> list[File]:
    """A Dockerfile and its build context. The repository is at /workspace, and at /testbed, where SWE-bench looks."""
    agents, own_image = environment.with_base_packages(), context.study.image
    needs, recipe = agents.dependencies, context.environments.toolchain_of(agents).image_recipe(agents)
    image = recipe.base_image or (own_image if isinstance(own_image, str) else "the-image-of-your-dockerfile")
    if cipher := _cipher(context, environment):
        sealing = f"mkdir -p {_SEALED}; tar -cf /tmp/env -C {ENVIRONMENT} .; {cipher} </tmp/env >{_SEALED}/env"
        first, scorers = _stage(context, environment, "scorer", [_HAVE_OPENSSL, sealing])
        steps, contents = _stage(context, agents, "context", [_HAVE_OPENSSL])
        steps = ["FROM $BASE AS scorer", *first, "FROM $BASE", *steps, f"COPY --from=scorer {_SEALED} {_SEALED}"]
        contents += scorers
    else:
        steps, contents = _stage(context, agents, "context", [])
        steps = ["FROM $BASE", *steps]
    # What the project states is not for the build.
    for_build = with_setup(recipe.variables, needs.scoring_setup.for_build, "$PATH")
    steps += _env_lines(with_setup(recipe.variables, safe_for_agents(needs.setup), "$PATH").items() - for_build.items())
    if before_agent := before_agent_script(needs):
        steps.append(f"RUN {json.dumps(['sh', '-ec', before_agent])}")
    if start := starting_script(agent_services(needs)):
        steps.append("ENTRYPOINT " + json.dumps(["sh", "-ec", f'{start}\nexec "$@"', "sh"]))
    return [
        File("Dockerfile", "\n".join([f"ARG BASE={image}", *steps, f"WORKDIR {WORKSPACE}", ""]).encode()),
        *contents,
    ]


def _stage(
    context: StudyContext, environment: Environment, folder: str, last: Sequence[str]
) -> tuple[list[str], list[File]]:
    """The steps that build an environment and then run `last`, and their files, which lie in `folder`."""
    toolchain, setup = context.environments.toolchain_of(environment), environment.dependencies.scoring_setup
    base = context.environments.workspace(environment, toolchain.base_tree(environment))
    recipe = toolchain.image_recipe(environment)
    script = ["set -e", _HAVE_TOOLS, _UNPACK, install_script(setup), *recipe.script, f"ln -s {WORKSPACE} /testbed"]
    steps = [
        "USER root",
        *_env_lines(with_setup(recipe.variables, setup.for_build, "$PATH").items()),
        f"COPY {folder} {IMAGE_CONTEXT}",
        f"RUN sh {IMAGE_CONTEXT}/setup.sh && rm -r {IMAGE_CONTEXT}",
    ]
    contents = [
        File("setup.sh", "\n".join([*script, *last, ""]).encode()),
        File("workspace.tar", pack([*context.repository.files(base), environment.untracked])),
        File("installed.tar", pack(environment.installed)),
        File("manifests.tar", pack(environment.manifests)),
        *recipe.files,
        CONDA_INSTALLER,
    ]
    return steps, [File(f"{folder}/{file.path}", file.content) for file in contents]


def _cipher(context: StudyContext, environment: Environment) -> str:
    """The command that encrypts the scorer's packages, if they are not the agent's. The image lacks its key."""
    if environment.with_base_packages().dependencies == environment.dependencies:
        return ""
    return f"openssl enc -aes-256-ctr -pbkdf2 -pass pass:{context.study.seal(_SEALED, environment.dependencies)}"


def _unsealing(context: StudyContext, environment: Environment) -> str:
    """A script that puts the scorer's packages in the place of the agent's."""
    if not (cipher := _cipher(context, environment)):
        return ""
    swap = f"find {ENVIRONMENT} -mindepth 1 -delete; {cipher} -d -in {_SEALED}/env | tar -xf - -C {ENVIRONMENT}"
    return f"{swap}\ncd {WORKSPACE}\n{context.environments.ensure(environment).script}"


def _env_lines(variables: Iterable[tuple[str, str]]) -> list[str]:
    """PATH comes last, since the others refer to what it was."""
    return [
        f"ENV {name}={_quoted(value)}" for name, value in sorted(variables, key=lambda each: (each[0] == "PATH", each))
    ]


def _quoted(value: str) -> str:
    return '"' + re.sub(r'(["\\]|\$(?!PATH\b))', r"\\\1", " ".join(value.splitlines())) + '"'
