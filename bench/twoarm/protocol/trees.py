"""The tree that each arm starts from on each task."""

from collections.abc import Iterable

from twoarm.core.errors import BadInput, Refused
from twoarm.layer.arms import ArmTree, arm_tree, layer_at
from twoarm.layer.parts import Layer
from twoarm.protocol.experiment import Arm, Experiment, TaskInstance
from twoarm.repository.git import Repository
from twoarm.repository.patterns import unmatched
from twoarm.repository.trees import Tree, changes_between
from twoarm.scoring.paths import PathRules
from twoarm.study.study import Project


class ArmTrees:
    """Puts each arm's layer on a task's base."""

    def __init__(self, experiment: Experiment, repository: Repository) -> None:
        self._experiment = experiment
        self._repository = repository
        self._refined: dict[tuple[object, ...], Tree] = {}
        self._replacements = {
            project.id: {name: self._replacement(arm, project) for name, arm in experiment.arms.items()}
            for project in experiment.projects
        }

    def of(self, instance: TaskInstance, arm: str) -> ArmTree:
        """The tree that an arm starts from on this task."""
        whole, refinement = self._whole(instance, arm), self._experiment.arms[arm].refinement
        if not refinement.parts:
            return whole
        if (key := (arm, *sorted(whole.layer.items()))) not in self._refined:
            self._refined[key] = Layer(self._repository, whole.layer).refined(refinement)
        return self._with_layer(instance, self._refined[key])

    def refuse_unmatched_parts(self) -> None:
        """Refuses a part that is in no task's layer. A misspelt heading would leave an arm testing something else."""
        for name, arm in self._experiment.arms.items():
            missing, layers = arm.refinement.parts, []
            for instance in self._experiment.instances.values():
                if not missing:
                    break
                layer = Layer(self._repository, self._whole(instance, name).layer)
                layers.append(layer)
                missing = [part for part in missing if not layer.matching([part])]
            if missing and layers:
                hint = max(layers, key=lambda layer: len(layer.pieces)).hint(missing[0])
                raise BadInput(f"The arm `{name}` names {missing[0]}, which its layer has on no task.{hint}")

    def unmatched_patterns(self, project: Project) -> dict[str, list[str]]:
        """By their key in study.yaml, the project's patterns that match no file of any of its tasks or layers."""
        layer, tests = project.settings.layer, project.settings.tests
        written = {
            "layer.add": layer.add,
            "layer.exempt": layer.exempt,
            "tests.add": tests.add,
            "tests.exempt": tests.exempt,
        }
        if not any(written.values()):
            return {}
        paths = {path for tree in self.replacements(project.id) for path in tree}
        for instance in self._experiment.instances_in(project):
            base = instance.base_in(self._repository)
            paths.update(base, self._repository.apply(base, instance.reference_patch))
        return {key: idle for key, patterns in written.items() if (idle := unmatched(patterns, paths))}

    def _whole(self, instance: TaskInstance, arm: str) -> ArmTree:
        return self._with_layer(instance, self._replacements[instance.task.project][arm])

    def _with_layer(self, instance: TaskInstance, layer: Tree | None) -> ArmTree:
        return arm_tree(self._repository, instance.base_in(self._repository), layer, instance.project_rules.layer)

    def replacements(self, project_id: str) -> list[Tree]:
        """The layers that arms put in the place of a base's own, in this project."""
        return [layer for layer in self._replacements[project_id].values() if layer]

    def seals(self, tasks: Iterable[str] | None = None) -> dict[str, dict[str, str]]:
        """The seal of every arm's tree on these tasks, by default on all."""
        instances = self._experiment.instances
        return {task: self._seals(instances[task]) for task in (instances if tasks is None else tasks)}

    def _seals(self, instance: TaskInstance) -> dict[str, str]:
        base, seals = instance.base_in(self._repository), {}
        for name in self._experiment.arms:
            tree = self.of(instance, name)
            changes = changes_between(base, tree.files)
            overwritten = [path for path in changes if path in base and path not in tree.base_layer]
            _refuse_overwritten_code(name, overwritten, instance.project_rules)
            seals[name] = self._experiment.study.seal(instance.task.base, changes)
        return seals

    def _replacement(self, arm: Arm, project: Project) -> Tree | None:
        given = arm.layers[project.id]
        if given.choice.kind == "keep":
            return None
        if not given.commit:
            return self._repository.store(given.files)
        layer = layer_at(self._repository, given.commit, self._experiment.rules_in[project.id].layer)
        if not layer:
            raise Refused(
                f"The arm `{arm.name}` takes its layer from `{given.choice.source}`, which has none{project.in_words}. "
                "Name another revision, use {dir: PATH}, or list the layer's files under `layer.add` in study.yaml."
                f"{layer_advice(project)}"
            )
        return layer


def layer_advice(project: Project) -> str:
    """What else to do if an arm's layer does not suit one of several projects."""
    advice = " `layer_by_project` gives a project another layer in an arm, and `projects` keeps a protocol to some."
    return advice if project.in_words else ""


def _refuse_overwritten_code(arm: str, overwritten: list[str], rules: PathRules) -> None:
    for path in overwritten:
        if rules.is_counted(path) or path in rules.tests:
            raise Refused(
                f"The layer of the arm `{arm}` would replace {path}, which is the repository's own code, and "
                "arms may differ only in their layer. Take it out, or list it under `layer.add` in study.yaml."
            )
