"""What a project leaves open about its tests, and how that is settled by running them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from twoarm.toolchains.environment import Environment
from twoarm.toolchains.installer import BuildError, IndexUnreachable
from twoarm.toolchains.python.commands import SETTINGS_MODULE, Way, Ways
from twoarm.toolchains.stated.model import StatedService

if TYPE_CHECKING:
    from twoarm.toolchains.test_run import TestRun

_MOST_TRIES = 10


@dataclass(frozen=True)
class Choices:
    """A way to run the tests, and how the environment departs from what the project states for it."""

    way: Way
    requirements: frozenset[str] = frozenset()  # a name in brackets is that of an extra or a group
    system_packages: frozenset[str] = frozenset()  # by apt's names
    services: Mapping[str, StatedService] = field(default_factory=dict)  # by kind
    variables: Mapping[str, str] = field(default_factory=dict)
    before_tests: str | None = None
    skipped: frozenset[str] = frozenset()  # older tests that hang or crash, with all their cases
    left_out: Mapping[str, str] = field(default_factory=dict)  # packages that do not build, with what they printed
    needs_headers: bool = False  # Python's own, which the installed one lacks
    is_installed: bool = True  # or else the tests import the project from its folder
    is_rebuilt: bool = True  # for a patch that changes what the build reads

    def __str__(self) -> str:
        added = [*sorted(self.requirements | self.system_packages), *self.services, *self.variables]
        added += ["its job's earlier steps"] if self.before_tests else []
        added += [f"no {test}" for test in sorted(self.skipped)]
        return f"{self.way}, with {', '.join(added)}" if added else str(self.way)

    def as_on_base(self, base: Ways, fixed: Ways) -> "Choices":
        """For the agent: the same choices, with the base's word wherever the fix has another."""
        way, old, new = base.nearest_to(self.way), base.stated.example_variables, fixed.stated.example_variables
        values = {name: old.get(name) if new.get(name) == value else value for name, value in self.variables.items()}
        values |= dict.fromkeys(base.unmentioned(values))
        if SETTINGS_MODULE in self.variables:
            values[SETTINGS_MODULE] = base.django_settings()
        added = {each.kind for each in fixed.stated.all_services} - {each.kind for each in base.stated.all_services}
        return replace(
            self,
            way=way,
            services={kind: each for kind, each in self.services.items() if each.kind not in added},
            variables={name: value for name, value in values.items() if value is not None},
            before_tests=self.before_tests and way.preparation,
        )


class Try(NamedTuple):
    choices: Choices
    environment: Environment
    run: "TestRun"

    @property
    def merit(self) -> tuple[bool, int]:
        return self.run.completed and self.run.can_fail and bool(self.run.passed), len(self.run.passed)


def settle(
    first: Choices,
    ways: Sequence[Way],
    attempt: Callable[[Choices], Try],
    mended: Callable[[Try], Choices],
    is_good: Callable[["TestRun"], bool],
) -> Try:
    """The best try. Each way is mended while its failures ask for something, and the next is tried if need be."""
    results: list[Try] = []
    choices, tries_left = first, _MOST_TRIES
    for way in ways:
        chain: list[Try] = []
        choices = replace(choices, way=way, variables={}, before_tests=None, skipped=frozenset())
        try:
            while len(chain) < tries_left and choices not in [each.choices for each in chain]:
                chain.append(attempt(choices))
                choices = mended(chain[-1])
        except BuildError as error:  # a guess that cannot be built must not cost what has been found
            if isinstance(error, IndexUnreachable) or not (chain or results):
                raise
        if chain:
            # Where no test passes, the last failure is the one that the user can do something about.
            best = max(chain, key=lambda each: each.merit)
            results.append(best if best.run.passed else chain[-1])
        choices, run, tries_left = results[-1].choices, results[-1].run, tries_left - len(chain)
        if is_good(run) or run.exit.limit or "unfinished" in run.outcomes.values():
            break
    return max(results, key=lambda each: (is_good(each.run), each.merit))
