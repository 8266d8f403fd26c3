"""What `freeze` tries before it locks anything: the layer's patterns, each task, each check and each runner."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from twoarm.agents.launch import mounts_without_copies, open_agent_box
from twoarm.core.errors import BadInput, Refused
from twoarm.core.files import parent_folders
from twoarm.core.work import doing, in_parallel
from twoarm.layer.arms import ArmTree
from twoarm.layer.paths import layer_texts, vendored_guidance
from twoarm.mining.diffs import diff_between
from twoarm.mining.quotes import lines_in, squeezed
from twoarm.protocol.experiment import Arm, Experiment, TaskInstance
from twoarm.protocol.lock import Controls, LeftOut, Lock, Preflight
from twoarm.protocol.schema import StopCheck
from twoarm.protocol.trees import ArmTrees
from twoarm.registration.check_tryouts import CheckTryouts
from twoarm.repository.git import Repository
from twoarm.repository.patterns import unmatched
from twoarm.repository.trees import Tree, changes_between, with_changes
from twoarm.sandbox.interface import Exit
from twoarm.study.context import StudyContext
from twoarm.study.study import Project
from twoarm.toolchains.reports import function_of
from twoarm.trials.score import TaskScorer

_SHORTEST_QUOTE, _SHORTEST_TEST_NAME = 20, 8
_REFERENCE = re.compile(r"(?:(?<!\S)@|\]\()([\w./-]+\.(?:mdc?|txt|rst))\b")
_FOR_PEOPLE = re.compile(r"(readme|contributing|change|licen[sc]e|requirements)", re.I)
_BRIEF_SECONDS = 10  # a missing program shows at once, so only one try has to run to its end
_REMEDIES: dict[LeftOut, str] = {
    "arms_equal": "Fixes are often older than the layer. Use `layer: {from: REV}` or `layer: {dir: PATH}` to put a "
    "layer on them, or set `aa: true` if equal arms are meant.",
    "layer_quotes_fix": "Take the layer from a revision before the fix, or use other tasks.",
    "controls_failed": "Change `limits`, or use other tasks.",
    "layer_is_needed": "If that file is part of the product, list it under `layer.exempt` in study.yaml.",
}


@dataclass(frozen=True)
class _TaskResult:
    task: str
    left_out: LeftOut | None = None
    detail: str = ""  # may be private
    controls: Controls | None = None
    layer_postdates_fix: bool = False
    kept_guidance: frozenset[str] = frozenset()
    equal_arms: frozenset[tuple[str, str]] = frozenset()  # pairs that are not declared so


def run_preflight(
    context: StudyContext, experiment: Experiment, jobs: int, is_amendment: bool
) -> tuple[Lock, list[str]]:
    """The lock for the tasks that can be used, and notes for the user."""
    trees = ArmTrees(experiment, context.repository)
    trees.refuse_unmatched_parts()
    idle = {project: trees.unmatched_patterns(project) for project in experiment.projects}
    for project, patterns in idle.items():
        if "layer.add" in patterns and not is_amendment:  # a study that is half run can always go on
            _refuse_misspelt_layer(context.repositories.of(project.id), project, patterns["layer.add"])
    with doing("Making each arm's files for each task"):
        seals = trees.seals()
    results = _check_tasks(context, experiment, trees, jobs)
    used = [result for result in results if not result.left_out]
    guidance = sorted({path for result in results for path in result.kept_guidance})
    notes = [
        *(f"Left out {result.task}: {result.detail}." for result in results if result.left_out),
        *_notes_on_layer(context.repository, experiment, idle, guidance),
        *_notes_on_equal_arms(used),
        *_notes_on_idle_projects(experiment, used),
    ]
    instances = [experiment.instances[result.task] for result in used]
    for arm in experiment.arms.values():
        if arm.stop_check and not arm.is_aa:
            tryout = _StopCheckTryout(context, experiment, trees, arm, arm.stop_check)
            with doing(f"Trying the stop check of the arm `{arm.name}`"):
                notes += tryout.notes(instances, jobs)
    tried, on_checks = CheckTryouts(context, experiment, trees, instances).run(jobs)
    notes += on_checks
    found = Preflight(
        left_out={result.task: result.left_out for result in results if result.left_out},
        controls={result.task: result.controls for result in results if result.controls},
        layer_postdates_fix=tuple(result.task for result in results if result.layer_postdates_fix),
        kept_guidance=len(guidance),
        tried=tried,
    )
    return experiment.lock(context.sandbox.system.platform, seals, found), notes


@doing("Checking that each agent starts in the sandbox")
def check_runners(context: StudyContext, experiment: Experiment) -> None:
    """Installs each runner and refuses one that cannot be used, since a frozen runner cannot be mended."""
    environments = [instance.environment for instance in experiment.instances.values()]
    of_each_project = [experiment.instances_in(project)[0].environment for project in experiment.projects]
    resources = experiment.protocol.limits.resources
    for runner in experiment.runners:
        for environment in of_each_project:
            with open_agent_box(context.environments, environment, runner, {}, "", resources) as agent:
                agent.check()
        for environment in environments:
            mounts_without_copies(context.environments, environment, runner)


def _refuse_misspelt_layer(repository: Repository, project: Project, patterns: list[str]) -> None:
    """A guide that is newer than every task is in no control, so one at HEAD is no mistake."""
    if misspelt := unmatched(patterns, repository.tree(repository.commit("HEAD"))):
        raise BadInput(
            f"`{misspelt[0]}` under `layer.add` in study.yaml matches no file{project.in_words}, so the control would "
            "keep what it was meant to name. Correct it, or take it out."
        )


def _notes_on_layer(
    repository: Repository, experiment: Experiment, idle: Mapping[Project, dict[str, list[str]]], guidance: list[str]
) -> Iterator[str]:
    vendored: set[str] = set()
    for project, by_key in idle.items():
        for key, patterns in by_key.items():
            for pattern in patterns:
                yield f"`{pattern}` under `{key}` in study.yaml matches no file of any task or layer{project.in_words}."
        newest = experiment.instances_in(project)[0]
        vendored.update(vendored_guidance(repository, newest.base_in(repository), newest.project_rules.layer))
    if guidance:
        yield (
            f"The layer links to guidance that the control keeps: {', '.join(guidance[:5])}. If that is part of what "
            "you are testing, list it under `layer.add` in study.yaml, and amend the protocol if it is frozen."
        )
    if vendored:
        yield (
            f"Every arm keeps what belongs to a vendored dependency: {', '.join(sorted(vendored)[:5])}. If that is "
            "the project's own, list it under `layer.add` in study.yaml."
        )


def _notes_on_equal_arms(used: Sequence[_TaskResult]) -> Iterator[str]:
    for (one, other), tasks in sorted(Counter(pair for result in used for pair in result.equal_arms).items()):
        if tasks == len(used):
            yield (
                f"The arms `{one}` and `{other}` have the same tree, runner, model and prompt on every task. Unless "
                "that is meant, mend or drop one: it costs trials and power, and what differs between the two is noise."
            )


def _notes_on_idle_projects(experiment: Experiment, used: Sequence[_TaskResult]) -> Iterator[str]:
    protocol, with_tasks = experiment.protocol, {experiment.instances[result.task].task.project for result in used}
    for project in () if protocol.tasks else protocol.projects_of(experiment.study):
        if project.id not in with_tasks:
            yield f"The project `{project.name}` has no task in this protocol, so the result will say nothing of it."


def _check_tasks(context: StudyContext, experiment: Experiment, trees: ArmTrees, jobs: int) -> list[_TaskResult]:
    results: list[_TaskResult] = []

    def done(result: _TaskResult) -> None:
        results.append(result)
        context.progress.advance(f"{result.task}: {result.left_out or 'ok'}")

    context.progress.start("Checking tasks", len(experiment.instances))
    in_parallel(
        lambda instance: _TaskCheck(context, experiment, trees, instance).run(),
        experiment.instances.values(),
        lambda: jobs,
        done,
    )
    results.sort(key=lambda result: result.task)
    named = experiment.protocol.tasks
    for result in results:
        if result.left_out and (named or all(other.left_out for other in results)):
            scope = "The protocol names a task that it cannot use" if named else "No task is left"
            raise Refused(f"{scope}. On {result.task}, {result.detail}. {_REMEDIES[result.left_out]}")
    return results


class _TaskCheck:
    """Finds whether one task can inform the comparison of the arms."""

    def __init__(self, context: StudyContext, experiment: Experiment, trees: ArmTrees, instance: TaskInstance) -> None:
        self._context, self._repository = context, context.repository
        self._experiment, self._protocol, self._instance = experiment, experiment.protocol, instance
        self._rules = instance.rules
        self._base = instance.base_in(self._repository)
        self._reference = self._repository.apply(self._base, instance.reference_patch)
        self._trees = {name: trees.of(instance, name) for name in experiment.arms}

    def run(self) -> _TaskResult:
        task, arms, control = self._instance.task.id, self._experiment.arms, self._protocol.control
        for name in arms:
            is_meant = name == control or self._protocol.aa or arms[name].is_aa
            if not is_meant and self._condition(name) == self._condition(control):
                return _TaskResult(
                    task, "arms_equal", f"the arm `{name}` has the control's tree, runner, model and prompt"
                )
        later = [name for name, arm in arms.items() if self._postdates_fix(arm)]
        for name in later:
            if quote := self._quoted_answer(self._trees[name].layer):
                return _TaskResult(task, "layer_quotes_fix", f"the layer of the arm `{name}` gives away `{quote[:80]}`")
        with doing(f"Running the tests of {task}, with and without its fix"):
            controls, problem = self._controls()
        if problem:
            return _TaskResult(task, "controls_failed", problem, controls)
        for name, tree in self._trees.items():
            if needed := self._needed_but_absent(tree):
                return _TaskResult(
                    task,
                    "layer_is_needed",
                    f"the reference fix fails in the arm `{name}`, which lacks {needed}",
                    controls,
                )
        return _TaskResult(
            task,
            controls=controls,
            layer_postdates_fix=bool(later),
            kept_guidance=frozenset(self._kept_guidance()),
            equal_arms=self._equal_arms(),
        )

    def _equal_arms(self) -> frozenset[tuple[str, str]]:
        names = [name for name, arm in self._experiment.arms.items() if not (arm.is_aa or self._protocol.aa)]
        return frozenset((a, b) for a, b in combinations(names, 2) if self._condition(a) == self._condition(b))

    def _condition(self, name: str) -> tuple[object, ...]:
        arm = self._experiment.arms[name]
        return (self._trees[name].files, *arm.conduct)

    def _postdates_fix(self, arm: Arm) -> bool:
        """Whether the arm's layer may be newer than the fix. A folder has no date, so it counts as written today."""
        task = self._instance.task
        tree, given = self._trees[arm.name], arm.layers[task.project]
        if not given.choice.source or tree.layer == tree.base_layer:
            return False
        return not (given.commit and self._context.repositories.of(task.project).is_ancestor(given.commit, task.base))

    def _quoted_answer(self, layer: Tree) -> str | None:
        """A line of the fix, or a hidden test's name, that the layer has and the base does not."""
        repository = self._repository
        source = filter(self._rules.is_counted, changes_between(self._base, self._reference))
        added = diff_between(repository, self._base, self._reference, source).added.values()
        text = "\n".join(layer_texts(repository, layer).values())
        quotes = lines_in(text, sorted(line for lines in added for line in lines if len(line) >= _SHORTEST_QUOTE))
        for name in set(map(function_of, self._instance.validation.fail_to_pass)):
            if len(name) >= _SHORTEST_TEST_NAME and re.search(rf"\b{re.escape(name)}\b", text):
                quotes[squeezed(name)] = name
        for file in repository.files(self._base) if quotes else ():
            known = squeezed(file.content.decode(errors="replace"))
            if not (quotes := {part: line for part, line in quotes.items() if part not in known}):
                break
        return min(quotes.values(), default=None)

    def _scorer(self, base: Tree, reference: Tree) -> TaskScorer:
        return TaskScorer(self._context.environments, self._instance, self._protocol.limits, base, reference)

    def _controls(self) -> tuple[Controls, str | None]:
        checked, limits = self._instance.validation, self._protocol.limits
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
        """The layer files that the arm lacks, if a package ships them and the reference fix fails without them."""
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


class _StopCheckTryout:
    """Runs an arm's stop check on untouched bases."""

    def __init__(
        self, context: StudyContext, experiment: Experiment, trees: ArmTrees, arm: Arm, check: StopCheck
    ) -> None:
        self._context, self._limits, self._trees = context, experiment.protocol.limits, trees
        self._arm, self._check = arm, check

    def notes(self, instances: Sequence[TaskInstance], jobs: int) -> Iterator[str]:
        """Refuses a check that cannot start on some task. Gives a note if it fails on one."""
        by_age = sorted(instances, key=lambda instance: (instance.task.merged_at, instance.task.id))
        newest = by_age[-1]
        # The oldest of each group is the likeliest to lack what the check needs.
        oldest = {self._needs(instance): instance for instance in reversed(by_age)}
        results: dict[str, Exit] = {}

        def attempt(instance: TaskInstance) -> dict[str, Exit]:
            result = self._run(instance, self._limits.agent_seconds if instance is newest else _BRIEF_SECONDS)
            return {instance.task.id: result} if instance is newest or result.limit != "time" else {}

        tried = {instance.task.id: instance for instance in (newest, *oldest.values())}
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

    def _needs(self, instance: TaskInstance) -> tuple[object, ...]:
        """Tasks are alike if they have the same packages, and the same of the files that the command names."""
        files = self._files(instance)
        names = {posixpath.basename(word) for word in re.findall(r"[\w./+-]+", self._check.command)}
        named = frozenset((path, blob.mode) for path, blob in files.items() if posixpath.basename(path) in names)
        return instance.validation.dependencies.model_dump_json(), named

    def _files(self, instance: TaskInstance) -> Tree:
        return self._trees.of(instance, self._arm.name).files

    def _run(self, instance: TaskInstance, seconds: float) -> Exit:
        environments, resources = self._context.environments, self._limits.resources
        tree = environments.workspace(instance.environment, self._files(instance))
        with open_agent_box(environments, instance.environment, self._arm.runner, tree, "", resources) as agent:
            return agent.run_check(self._check.command, seconds)
