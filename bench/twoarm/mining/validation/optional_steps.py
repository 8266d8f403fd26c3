"""Finds the steps of a custom test command that the tests can do without, such as lint or a coverage floor."""

import re
from collections.abc import Callable
from dataclasses import replace

from twoarm.mining.validation.flips import Flips
from twoarm.scoring.hidden_tests import HiddenTests
from twoarm.study.study import ValidationSettings
from twoarm.toolchains.environment import Environment

# What lies between `&&`, `;` and line breaks. Where that is no whole command, the tests do not run without it.
_STEP = re.compile(r"""(?s)(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|(?<!&)&(?!&)|[^'"\\&;\n])+""")
_NOT_A_PLAIN_LIST = re.compile(r"(^|\s)#|<<|\|\|")
_STEERS_THE_SHELL = re.compile(r"\s*($|(cd|export|set|mkdir|exit|\.)\s|\w+=\S*\s*$)")


def with_optional_steps(
    environment: Environment,
    tests_in: Callable[[Environment], HiddenTests],
    flips: Flips,
    settings: ValidationSettings,
    log: list[str],
) -> Environment:
    """The environment, in whose command each step may fail if the same tests flip without it. It still runs."""
    needs = environment.dependencies
    assert needs.custom
    custom = needs.custom
    steps = [step for step in _STEP.finditer(custom.test) if not _STEERS_THE_SHELL.match(step[0])]
    if len(steps) < 2 or _NOT_A_PLAIN_LIST.search(custom.test):
        return environment

    def replacing(starts: set[int], form: str) -> Environment:
        test = _STEP.sub(lambda step: form.format(step[0].strip()) if step.start() in starts else step[0], custom.test)
        update = {"custom": custom.model_copy(update={"test": test})}
        return replace(environment, dependencies=needs.model_copy(update=update))

    optional: set[int] = set()
    for step in steps:
        tests = tests_in(replacing(optional | {step.start()}, " true "))
        fixed = tests.run(tests.reference_fix, settings.resources, settings.test_seconds)
        if not fixed.satisfies(flips.fail_to_pass | flips.pass_to_pass):
            continue
        # Without a build step, old products would pass on the base too.
        if (
            not flips.fail_to_pass
            & tests.run({}, settings.resources, flips.hang_seconds or settings.test_seconds).passed
        ):
            optional.add(step.start())
            log.append(f"== The tests do not need `{step[0].strip()}`, so a failure there decides no trial.")
    return replacing(optional, " {{ {} || true; }} ")
