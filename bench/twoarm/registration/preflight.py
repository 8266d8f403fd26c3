"""What `freeze` tries before it locks anything: each task, and each arm's stop check."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from twoarm.agents.launch import open_agent_box
from twoarm.core.errors import BadInput
from twoarm.core.files import parent_folders
from twoarm.core.work import in_parallel
from twoarm.layer.arms import ArmTree
from twoarm.layer.paths import layer_texts
from twoarm.mining.diffs import diff_between
from twoarm.mining.quotes import lines_in, squeezed
from twoarm.protocol.experiment import Arm, Case, Experiment
from twoarm.protocol.lock import Controls, LeftOut
from twoarm.protocol.schema import StopCheck
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.trees import Tree, changes_between, with_changes
from twoarm.sandbox.interface import Exit
from twoarm.study.workbench import Workbench
from twoarm.toolchains.test_files import function_of
from twoarm.trials.score import TaskScorer

_SHORTEST_QUOTE, _SHORTEST_TEST_NAME = 20, 8
_REFERENCE = re.compile(r"(?:(?<!\S)@|\]\()([\w./-]+\.(?:mdc?|txt|rst))\b")
_FOR_PEOPLE = re.compile(r"(readme|contributing|change|licen[sc]e|requirements)", re.I)


@dataclass(frozen=True)
class Checked:
    task: str
    left_out: LeftOut | None = None
    detail: str = ""  # may be private
    controls: Controls | None = None
    layer_postdates_fix: bool = False
    kept_guidance: frozenset[str] = frozenset()
    twins: frozenset[tuple[str, str]] = frozenset()  # arms that are equal, and not declared so


class TaskCheck:
    def __init__(self, workbench: Workbench, experiment: Experiment, trees: ArmTrees, case: Case) -> None:
        self._workbench, self._repository = workbench, workbench.repository
        self._experiment, self._protocol, self._case = experiment, experiment.protocol, case
        self._rules = case.validation.path_rules(experiment.rules)
        self._base = case.base_in(self._repository)
        self._reference = self._repository.apply(self._base, case.reference_patch)
        self._trees = {name: trees.of(self._base, name) for name in experiment.arms}

    def run(self) -> Checked:
        task, arms, control = self._case.task.id, self._experiment.arms, self._protocol.control
        for name in arms:
            is_meant = name == control or self._protocol.aa or arms[name].is_aa
            if not is_meant and self._condition(name) == self._condition(control):
                return Checked(task, "arms_equal", f"the arm `{name}` has the control's tree, runner, model and prompt")
        later = [name for name, arm in arms.items() if self._postdates_fix(arm)]
        for name in later:
            if quote := self._quoted_answer(self._trees[name].layer):
                return Checked(task, "layer_quotes_fix", f"the layer of the arm `{name}` gives away `{quote[:80]}`")
        controls, problem = self._controls()
        if problem:
            return Checked(task, "controls_failed", problem, controls)
        for name, tree in self._trees.items():
            if needed := self._needed_but_absent(tree):
                return Checked(
                    task,
                    "layer_is_needed",
                    f"the reference fix fails in the arm `{name}`, which lacks {needed}",
                    controls,
                )
        return Checked(task, None, "", controls, bool(later), frozenset(self._kept_guidance()), self._twins())

    def _twins(self) -> frozenset[tuple[str, str]]:
        names = [name for name, arm in self._experiment.arms.items() if not (arm.is_aa or self._protocol.aa)]
        return frozenset((a, b) for a, b in combinations(names, 2) if self._condition(a) == self._condition(b))

    def _condition(self, name: str) -> tuple[object, ...]:
        arm = self._experiment.arms[name]
        return (self._trees[name].files, *arm.conduct)

    def _postdates_fix(self, arm: Arm) -> bool:
        """A folder has no date, so it counts as written today."""
        tree = self._trees[arm.name]
        if not arm.layer.source or tree.layer == tree.base_layer:
            return False
        return not (arm.layer_commit and self._repository.is_ancestor(arm.layer_commit, self._case.task.base))

    def _quoted_answer(self, layer: Tree) -> str | None:
        """A line of the fix, or a hidden test's name, that the layer has and the base does not."""
        repository = self._repository
        source = filter(self._rules.is_counted, changes_between(self._base, self._reference))
        added = diff_between(repository, self._base, self._reference, source).added.values()
        text = "\n".join(layer_texts(repository, layer).values())
        quotes = lines_in(text, sorted(line for lines in added for line in lines if len(line) >= _SHORTEST_QUOTE))
        for name in set(map(function_of, self._case.validation.fail_to_pass)):
            if len(name) >= _SHORTEST_TEST_NAME and re.search(rf"\b{re.escape(name)}\b", text):
                quotes[squeezed(name)] = name
        for file in repository.files(self._base) if quotes else ():
            known = squeezed(file.content.decode(errors="replace"))
            if not (quotes := {part: line for part, line in quotes.items() if part not in known}):
                break
        return min(quotes.values(), default=None)

    def _scorer(self, base: Tree, reference: Tree) -> TaskScorer:
        experiment = self._experiment
        return TaskScorer(
            self._workbench.environments, self._case, experiment.rules, self._protocol.limits, base, reference
        )

    def _controls(self) -> tuple[Controls, str | None]:
        checked, limits = self._case.validation, self._protocol.limits
        if (checked.settings.resources, checked.settings.test_seconds) == (limits.resources, limits.test_seconds):
            # Validation ran these very trees under these very limits.
            return Controls(reference=True, empty=not checked.fail_to_pass, runs=checked.settings.passes), None
        scorer = self._scorer(self._base, self._reference)
        fixed, empty = scorer.judge(scorer.reference_fix), scorer.judge({})
        controls = Controls(reference=fixed.resolved, empty=empty.resolved, runs=1)
        if not controls.reference:
            return (
                controls,
                f"the reference fix does not resolve it under the protocol's limits ({fixed.reason})",
            )
        return controls, "an empty change resolves it under the protocol's limits" if controls.empty else None

    def _needed_but_absent(self, tree: ArmTree) -> str | None:
        """A package may ship a file with a layer's name, and not work without it."""
        packages = {posixpath.dirname(path) for path in self._base if path.endswith(("/__init__.py", ".go"))} - {""}
        absent = [p for p in tree.base_layer if p not in tree.layer and not packages.isdisjoint(parent_folders(p))]
        absent = [path for path in absent if path not in self._rules.tests]
        if not absent:
            return None
        scorer = self._scorer(with_changes(self._base, dict.fromkeys(absent)), self._reference)
        return None if scorer.judge(scorer.reference_fix).resolved else ", ".join(absent[:3])

    def _kept_guidance(self) -> Iterator[str]:
        """Files that a layer links to or imports, and that the control has although it lacks that layer."""
        control = self._trees[self._protocol.control]
        for tree in self._trees.values():
            lacking = {path: blob for path, blob in tree.layer.items() if path not in control.layer}
            for path, text in layer_texts(self._repository, lacking).items():
                for name in _REFERENCE.findall(text):
                    target = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
                    is_kept = target in control.files and target not in control.layer
                    if is_kept and not _FOR_PEOPLE.match(posixpath.basename(target)):
                        yield target


_BRIEF_SECONDS = 10  # a missing program shows at once, so only one try has to run to its end


class _Tryout:
    def __init__(
        self, workbench: Workbench, experiment: Experiment, trees: ArmTrees, arm: Arm, check: StopCheck
    ) -> None:
        self._workbench, self._limits, self._trees = workbench, experiment.protocol.limits, trees
        self._arm, self._check = arm, check

    def notes(self, cases: Sequence[Case], jobs: int) -> Iterator[str]:
        """Refuses a check that cannot start on some task. Gives a note if it fails on one."""
        by_age = sorted(cases, key=lambda case: (case.task.merged_at, case.task.id))
        newest = by_age[-1]
        # The oldest of each group is the likeliest to lack what the check needs.
        oldest = {self._needs(case): case for case in reversed(by_age)}
        results: dict[str, Exit] = {}

        def attempt(case: Case) -> dict[str, Exit]:
            result = self._run(case, self._limits.agent_seconds if case is newest else _BRIEF_SECONDS)
            return {case.task.id: result} if case is newest or result.limit != "time" else {}

        tried = {case.task.id: case for case in (newest, *oldest.values())}
        in_parallel(attempt, tried.values(), lambda: jobs, results.update)
        failed = [task for task in tried if task in results and not results[task].ok]
        for task in failed:
            if self._check.could_not_run(results[task].status):
                raise BadInput(
                    f"The stop check of the arm `{self._arm.name}` cannot run in the sandbox on the task {task}:\n"
                    f"{results[task].summary()}\nWrite the check into `command` itself, or put its script in a layer "
                    "that every task gets, with `layer: {dir: PATH}` or `{from: REV}`. Or leave out the tasks "
                    "that lack what it needs, with `merged_after` or `tasks`."
                )
        if failed:
            yield (
                f"The stop check of the arm `{self._arm.name}` fails on the untouched base of {', '.join(failed)}. "
                "Unless that is meant, agents will spend their turns on failures that are not theirs:\n"
                f"{results[failed[-1]].summary(6)}"
            )

    def _needs(self, case: Case) -> tuple[object, ...]:
        """Tasks are alike if they have the same packages, and the same of the files that the command names."""
        files = self._files(case)
        names = {posixpath.basename(word) for word in re.findall(r"[\w./+-]+", self._check.command)}
        named = frozenset((path, blob.mode) for path, blob in files.items() if posixpath.basename(path) in names)
        return case.validation.dependencies.model_dump_json(), named

    def _files(self, case: Case) -> Tree:
        return self._trees.of(case.base_in(self._workbench.repository), self._arm.name).files

    def _run(self, case: Case, seconds: float) -> Exit:
        environments, resources = self._workbench.environments, self._limits.resources
        tree = environments.workspace(case.environment, self._files(case))
        with open_agent_box(environments, case.environment, self._arm.runner, tree, "", resources) as agent:
            return agent.run_check(self._check.command, seconds)


def try_stop_checks(
    workbench: Workbench, experiment: Experiment, trees: ArmTrees, cases: Sequence[Case], jobs: int
) -> Iterator[str]:
    for arm in experiment.arms.values():
        if arm.stop_check and not arm.is_aa:
            yield from _Tryout(workbench, experiment, trees, arm, arm.stop_check).notes(cases, jobs)
