"""What `freeze` checks about each task before it lets one into the lock."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from twoarm.core.files import parent_folders
from twoarm.environments.test_files import function_of
from twoarm.layer.arms import ArmTree
from twoarm.layer.paths import layer_texts
from twoarm.mining.diffs import diff_between
from twoarm.mining.quotes import lines_in, squeezed
from twoarm.protocol.arms import Arm
from twoarm.protocol.examiner import Examiner
from twoarm.protocol.experiment import Case, Experiment
from twoarm.protocol.lock import Controls, LeftOut
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.trees import Tree, changes_between, with_changes
from twoarm.study.workbench import Workbench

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

    def _examiner(self, base: Tree, reference: Tree) -> Examiner:
        experiment = self._experiment
        return Examiner(
            self._workbench.environments, self._case, experiment.rules, self._protocol.limits, base, reference
        )

    def _controls(self) -> tuple[Controls, str | None]:
        checked, limits = self._case.validation, self._protocol.limits
        if (checked.settings.resources, checked.settings.test_seconds) == (limits.resources, limits.test_seconds):
            # Validation ran these very trees under these very limits.
            return Controls(reference=True, empty=not checked.fail_to_pass, runs=checked.settings.passes), None
        examiner = self._examiner(self._base, self._reference)
        fixed, empty = examiner.judge(examiner.reference_fix), examiner.judge({})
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
        examiner = self._examiner(with_changes(self._base, dict.fromkeys(absent)), self._reference)
        return None if examiner.judge(examiner.reference_fix).resolved else ", ".join(absent[:3])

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
