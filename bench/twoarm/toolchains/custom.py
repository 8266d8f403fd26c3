"""Any other toolchain: the user's set-up command, and a test command that writes JUnit XML."""

import os
import shlex
from collections.abc import Mapping, Sequence
from string import Template

from twoarm.core.files import File
from twoarm.core.storage import digest
from twoarm.repository.patterns import IgnoreFiles, PathSet, is_ignore_file
from twoarm.repository.trees import Changes, Tree
from twoarm.sandbox.interface import HOME, WORKSPACE, BoxSpec, Mount
from twoarm.toolchains.environment import INIT_REPOSITORY, JOB, REPORTS, Dependencies, Environment, Subject
from twoarm.toolchains.installer import ENVIRONMENT, open_installer
from twoarm.toolchains.interface import Exam, Kit, Plan, Toolchain
from twoarm.toolchains.settings import CustomSettings, EnvironmentSettings

_KEPT = f"{ENVIRONMENT}/.kept"
# What git ignores is kept in the volume. It is dated before any source file, so that a build that goes by
# dates never takes the base's products for those of an agent's change.
_KEEP = f"""
mkdir -p {_KEPT}/workspace {_KEPT}/generated
git ls-files -z --others --ignored --exclude-standard | xargs -0r cp -P --parents -t {_KEPT}/workspace
git ls-files -z --others --exclude-standard | xargs -0r cp -P --parents -t {_KEPT}/generated
cp -RP {HOME} {_KEPT}/home
find {_KEPT}/workspace -exec touch -h -t 199001010000 {{}} +
"""
RESTORE = f"cp -RPn --preserve=timestamps,mode {_KEPT}/workspace/. {WORKSPACE} || true; cp -RP {_KEPT}/home/. {HOME}\n"


class Custom(Toolchain):
    def test_modules(self, tree: Tree, tests: Sequence[str]) -> Mapping[str, str]:
        return dict.fromkeys(tests, "")

    def root_among(self, tree: Tree, folders: Sequence[str]) -> str | None:
        return None

    def build(self, subject: Subject, settings: EnvironmentSettings, log: list[str]) -> Environment:
        dependencies = Dependencies(toolchain="custom", root=subject.root, custom=settings.custom)
        kit = self.kit(Environment(dependencies, subject.commit, subject.submodules), log)
        generated = []
        if kit.mounts:
            with self.sandbox.open(BoxSpec(mounts=kit.mounts)) as box:
                box.run(["cp", "-RP", f"{_KEPT}/generated/.", WORKSPACE], 600)
                generated = list(box.read(WORKSPACE))
        return Environment(dependencies, subject.commit, subject.submodules, generated=generated)

    def kit(self, environment: Environment, log: list[str]) -> Kit:
        settings, folder = settings_of(environment), environment.dependencies.folder
        variables = variables_of(settings, self.sandbox.system.path)
        if not settings.setup:
            return Kit([], variables)
        needed = PathSet(settings.setup_needs)
        tree = {
            path: blob for path, blob in self.base_tree(environment).items() if path in needed or is_ignore_file(path)
        }
        volume = f"custom-{digest(settings.setup, variables, folder, tree, self.sandbox.system.platform)[:20]}"

        def fill() -> None:
            mounts = [Mount(volume, ENVIRONMENT, writable=True)]
            with open_installer(self.sandbox, {WORKSPACE: self.repository.files(tree)}, mounts, log) as installer:
                installer.variables |= variables
                installer.run(["sh", "-ec", INIT_REPOSITORY], "make the workspace")
                installer.run(["sh", "-ec", f'mkdir -p "$0"; cd "$0"\n{settings.setup}', folder], "run `custom.setup`")
                installer.run(["sh", "-ec", _KEEP], "keep what `custom.setup` made")

        self.sandbox.store.ensure(volume, fill)
        return Kit([Mount(volume, ENVIRONMENT)], variables, RESTORE)

    def put_back(self, environment: Environment, tree: Tree, reference: Tree, test_files: Sequence[str]) -> Changes:
        build_files = PathSet(settings_of(environment).build_files)
        # An agent that empties .gitignore has its build's products in its patch, where they could stand in for tests.
        ignored = IgnoreFiles(self.repository.texts(reference, filter(is_ignore_file, reference)))
        products = dict.fromkeys(path for path in tree if path not in reference and path in ignored)
        return products | {path: reference.get(path) for path in {*tree, *reference} if path in build_files}

    def plan(self, exam: Exam) -> Plan:
        dependencies, settings = exam.environment.dependencies, settings_of(exam.environment)
        files = [path.removeprefix(f"{dependencies.root}/") for path in exam.test_files]
        # Only a report that this run wrote may count, so those that were there before are deleted.
        found = " -o ".join(f"-path {shlex.quote(_as_glob(pattern))}" for pattern in settings.reports) or "-false"
        reports = f"find . -type f \\( {found} \\)"
        # Products that a project does not ignore come with the patch. Dated before the sources, they are made again.
        base = self.base_tree(exam.environment)
        added = "\0".join(path for path in exam.tree if path not in base and path not in exam.test_files)
        script = f"""
            xargs -0r touch -h -t 199101010000 -- <{JOB}/added
            cd {shlex.quote(dependencies.folder)} || exit
            {reports} -delete
            sh -c {shlex.quote(settings.test)} sh {shlex.join(files)}
            status=$?
            {reports} -exec cp --parents -t {REPORTS} {{}} +
            find {REPORTS} -type f ! -name '*.xml' -delete
            exit $status
        """
        return Plan(script, job=[File("added", os.fsencode(added))], variables={"TWOARM_REPORTS": REPORTS})


def settings_of(environment: Environment) -> CustomSettings:
    assert environment.dependencies.custom
    return environment.dependencies.custom


def variables_of(settings: CustomSettings, system_path: str) -> dict[str, str]:
    known = {"PATH": f"{ENVIRONMENT}/bin:{system_path}", "HOME": HOME}
    return known | {name: Template(value).safe_substitute(known) for name, value in settings.variables.items()}


def _as_glob(pattern: str) -> str:
    pattern = pattern.replace("**/", "*").rstrip("/") + "/*" * pattern.endswith("/")
    return f".{pattern}" if pattern.startswith("/") else f"*/{pattern}"
