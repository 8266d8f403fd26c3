"""What `freeze` finds out about each check before money is spent: that it runs, can vary, and is fair to each arm."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from twoarm.agents.transcripts.conduct import skills_in
from twoarm.core.errors import Refused
from twoarm.core.files import Mode
from twoarm.core.text import counted
from twoarm.core.work import in_parallel
from twoarm.layer.arms import ArmTree
from twoarm.layer.paths import layer_texts
from twoarm.protocol.experiment import Check, Experiment, TaskInstance
from twoarm.protocol.lock import Controls
from twoarm.protocol.trees import ArmTrees
from twoarm.repository.patterns import PathSet
from twoarm.repository.trees import Tree
from twoarm.study.context import StudyContext
from twoarm.trials.checks.ask import prompt_for, read_answer, reply_to
from twoarm.trials.checks.change import Answer, Change
from twoarm.trials.checks.checker import answer_on
from twoarm.trials.checks.command import did_not_run

_SAMPLE = 3  # tasks of each project, for a check that runs tests or an agent
_GROUP = re.compile(r"(?<!\\)\((?:\?:)?([^()]*)(?<!\\)\)")
_MOST_GROUPS = 4

_Pair = tuple[Answer, Answer]  # on the reference fix, and on the empty change


class CheckTryouts:
    """Tries a protocol's checks on the tasks that it will use."""

    def __init__(
        self, context: StudyContext, experiment: Experiment, trees: ArmTrees, instances: Sequence[TaskInstance]
    ) -> None:
        self._context, self._experiment, self._trees, self._instances = context, experiment, trees, instances

    def run(self, jobs: int) -> tuple[dict[str, dict[str, Controls]], list[str]]:
        """What each check gave by task, and notes for the user. Refuses one that cannot run or would forge a result."""
        protocol, tried, notes = self._experiment.protocol, {}, []
        for name, check in self._experiment.checks.items():
            if obstacle := next(self._obstacles(check), None):
                if name in (protocol.primary, *protocol.no_worse):
                    raise Refused(
                        f"The check `{name}` cannot decide between the arms: {obstacle}. Its result would be settled "
                        "before any agent ran. Keep it as a further check, and decide on one that every arm can pass."
                    )
                notes.append(f"The check `{name}` cannot vary in every arm: {obstacle}.")
            if check.is_paid:
                notes.append(f"The check `{name}` was not tried, since it pays a model. `run --pilot` tries it.")
            elif not (check.settings.ran or check.settings.skill):
                pairs = self._tried(check, jobs)
                self._refuse_if_it_cannot_run(check, pairs)
                notes += [] if obstacle else self._notes(check, pairs)
                tried[name] = {
                    task: Controls(reference=bool(reference.passed), empty=bool(empty.passed), runs=1)
                    for task, (reference, empty) in pairs.items()
                }
        return tried, notes

    def _obstacles(self, check: Check) -> Iterator[str]:
        """In words, what keeps an arm from passing the check whatever its agent does."""
        settings, repository = check.settings, self._context.repository
        if settings.changed:
            paths = [pattern.strip("/") for pattern in settings.changed if not pattern.startswith("!")]
            if paths and all(change.is_layer(path) for change in self._empty.values() for path in paths):
                yield "it names only the layer, whose edits no check sees"
        elif name := settings.skill:
            has_it = {
                task: {arm: bool(skills_in(layer_texts(repository, tree.layer), name)) for arm, tree in trees.items()}
                for task, trees in self._arm_trees.items()
            }
            for task, by_arm in has_it.items():
                lacking = (arm for arm in by_arm if not by_arm[arm] and any(by_arm.values()))
                yield from (f"the arm `{arm}` lacks the skill `{name}` on the task {task}" for arm in lacking)
            if not any(any(by_arm.values()) for by_arm in has_it.values()):
                yield f"no arm has a skill named `{name}`"
        elif settings.ran:
            for task, trees in self._arm_trees.items():
                layers = {path: blob for tree in trees.values() for path, blob in tree.layer.items()}
                for arm, tree in trees.items():
                    needed = [_lacking_file(each, layers, tree.files) for each in _alternatives(settings.ran)]
                    if all(needed):
                        yield f"it names {needed[0]}, which the arm `{arm}` lacks on the task {task}"

    @cached_property
    def _arm_trees(self) -> dict[str, dict[str, ArmTree]]:
        arms = self._experiment.arms
        return {each.task.id: {arm: self._trees.of(each, arm) for arm in arms} for each in self._instances}

    @cached_property
    def _empty(self) -> dict[str, Change]:
        return {instance.task.id: self._empty_change(instance) for instance in self._instances}

    def _empty_change(self, instance: TaskInstance) -> Change:
        protocol, trees = self._experiment.protocol, self._trees
        return Change(
            environments=self._context.environments,
            instance=instance,
            rules=instance.rules,
            limits=protocol.limits,
            base=instance.base_in(self._context.repository),
            layers=[trees.of(instance, protocol.control).base_layer, *trees.replacements(instance.task.project)],
            files={},
        )

    def _tried(self, check: Check, jobs: int) -> dict[str, _Pair]:
        """A command is tried on every task, since each has its own tools, and what passes now is later its control."""
        instances = self._instances if check.settings.changed or check.settings.command else self._sample()
        pairs: dict[str, _Pair] = {}

        def attempt(instance: TaskInstance) -> dict[str, _Pair]:
            empty = self._empty[instance.task.id]
            return {instance.task.id: (self._answer(empty.reference, check), self._answer(empty, check))}

        def done(pair: dict[str, _Pair]) -> None:
            pairs.update(pair)
            self._context.progress.advance(next(iter(pair)))

        self._context.progress.start(f"Trying the check `{check.name}`", len(instances))
        in_parallel(attempt, instances, lambda: jobs, done)
        return dict(sorted(pairs.items()))

    def _sample(self) -> list[TaskInstance]:
        by_project = defaultdict(list)
        for instance in sorted(self._instances, key=lambda each: (each.task.merged_at, each.task.id)):
            by_project[instance.task.project].append(instance)
        return [instance for instances in by_project.values() for instance in instances[-_SAMPLE:]]

    def _answer(self, change: Change, check: Check) -> Answer:
        if not check.runner:
            return answer_on(change, check)
        if not (prompt := prompt_for(change, check, self._experiment.pins.prompt)):
            return Answer(False, "change_too_large")
        reply = reply_to(prompt, check.runner, change.environments, change.instance.environment, change.limits)
        return Answer(read_answer(reply), log=f"Its reply has no line `ANSWER: yes` or `ANSWER: no`:\n{reply[-500:]}")

    def _refuse_if_it_cannot_run(self, check: Check, pairs: Mapping[str, _Pair]) -> None:
        for task, (reference, empty) in pairs.items():
            if check.settings.command and did_not_run(reference) and did_not_run(empty):
                raise Refused(
                    f"The check `{check.name}` cannot run on the task {task}:\n{_end(reference.log)}\nIt runs offline, "
                    "within `limits.test_seconds`, with the task's own tools and layer. Write the check into `command` "
                    "itself, or leave out the tasks that lack what it needs, with `merged_after` or `tasks`."
                )
            if reference.passed is None:
                raise Refused(f"The check `{check.name}` cannot run on the task {task}:\n{_end(reference.log)}")

    def _notes(self, check: Check, pairs: Mapping[str, _Pair]) -> Iterator[str]:
        name, settings = check.name, check.settings
        never = [task for task, pair in pairs.items() if not any(answer.passed for answer in pair)]
        if settings.changed:
            wanted = PathSet(settings.changed)
            # By project, since one in which it cannot vary would quietly dilute the pooled result.
            for project in self._experiment.projects:
                changes = [self._empty[task] for task in pairs if self._empty[task].instance.task.project == project.id]
                seen = (path for each in changes for path in each.reference.tree if not each.is_layer(path))
                if changes and not any(path in wanted for path in seen):
                    yield (
                        f"The check `{name}` matches no file of any task{project.in_words}, apart from the layer, so "
                        "it cannot vary there unless an agent makes one."
                    )
        elif all(answer.passed for pair in pairs.values() for answer in pair):
            yield (
                f"The check `{name}` passes on every reference fix and with no change at all, so it cannot vary "
                "unless an agent's change breaks it."
            )
        elif never and (settings.command or len(never) == len(pairs)):
            yield (
                f"The check `{name}` fails both with the reference fix and with no change on {len(never)} of "
                f"{counted(len(pairs), 'task')} tried, so it cannot vary there unless an agent does more than the "
                f"reference did. On {never[0]}:\n{_end(pairs[never[0]][0].log)}"
            )


def _end(log: str) -> str:
    return "\n".join(log.strip().splitlines()[-8:])


def _alternatives(expression: str, groups: int = _MOST_GROUPS) -> list[str]:
    """A regular expression's alternatives, as `a (b|c)` has `a b` and `a c`."""
    if not (groups and (group := _GROUP.search(expression))):
        return re.split(r"(?<!\\)\|", expression)
    spelled = (expression[: group.start()] + each + expression[group.end() :] for each in group[1].split("|"))
    return [alternative for each in spelled for alternative in _alternatives(each, groups - 1)]


def _lacking_file(alternative: str, layers: Tree, files: Tree) -> str | None:
    """A path or a program that the alternative names, which some arm's layer has and these files do not."""

    def holds(tree: Tree, word: str) -> bool:
        if "." in word or "/" in word:
            return any(f"/{word}" in f"/{path}" for path in tree)
        return any(posixpath.basename(path) == word and blob.mode is Mode.EXECUTABLE for path, blob in tree.items())

    plain = re.sub(r"\\[A-Za-z]|\.[*+?]", " ", alternative).replace("\\", "")
    words = (word.removeprefix("./").strip("/") for word in re.findall(r"[\w./-]*\w[\w./-]*", plain))
    return next((word for word in words if holds(layers, word) and not holds(files, word)), None)
