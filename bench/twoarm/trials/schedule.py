"""The order of trials."""

from collections.abc import Collection

from twoarm.core.storage import digest
from twoarm.trials.records import Trial


def schedule(tasks: Collection[str], arms: Collection[str], repeats: int, seed: int) -> list[Trial]:
    """A task's arms run back to back, so that drift in a model or machine meets all arms alike.

    Digests do the shuffling, since `random` does not promise one order across Python versions.
    """

    def shuffled(names: Collection[str], *context: object) -> list[str]:
        return sorted(names, key=lambda name: digest(seed, context, name))

    return [
        Trial(task=task, arm=arm, repeat=repeat)
        for repeat in range(repeats)
        for task in shuffled(tasks, repeat)
        for arm in shuffled(arms, repeat, task)
    ]
