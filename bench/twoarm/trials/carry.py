"""Takes over, from one lock to the next, the results that the change between them cannot have affected."""

import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from twoarm.agents.gateway.usage import ModelUse, Price
from twoarm.core.errors import Refused
from twoarm.protocol.files import PublicFiles
from twoarm.protocol.lock import RECORDED, Amendment, Lock
from twoarm.trials.events import AgentStopped, AttemptBegan, Checked, Fault, Incident, RunBegan, Scored
from twoarm.trials.ledger import Ledger, Line, answer_holds, checked_content
from twoarm.trials.past_runs import PastRun

# Each list names what is harmless, so that a setting added later counts as affecting an agent until it is listed.
_NOT_FOR_AGENTS: dict[str, Any] = {
    **dict.fromkeys(RECORDED, True),
    **dict.fromkeys(["hypothesis", "control", "alpha", "margin", "aa", "power", "sequential"], True),
    **dict.fromkeys(["primary", "no_worse", "population"], True),
    **dict.fromkeys(["repeats", "seed", "task_selection", "checks", "registered_checks", "prices", "retries"], True),
    **dict.fromkeys(["arms", "tasks", "trees", "environments", "projects", "path_patterns"], True),  # for each trial
    "limits": {"spend", "test_seconds"},
}
_NOT_FOR_AGENTS_IN_A_TASK = {
    "conditions",
    "hidden_tests",
    "fail_to_pass",
    "pass_to_pass",
    "scope",
    "statement_source",
    "flags",
}


class Carry:
    """Which trials of the ledger pass from the lock `before` to the lock `after`, and which lose their verdict."""

    def __init__(self, before: Lock, ledger: Ledger, after: Lock, rescores_all: bool = False) -> None:
        self._before, self._ledger, self._after, self._rescores_all = before, ledger, after, rescores_all
        is_alike = before.model_dump(exclude=_NOT_FOR_AGENTS) == after.model_dump(exclude=_NOT_FOR_AGENTS)
        is_unaffected = cache(self._is_unaffected)
        self.trials = {
            trial
            for trial, state in ledger.trials.items()
            if is_alike and state.attempts and trial.repeat < after.repeats and is_unaffected(trial.task, trial.arm)
        }
        self.rescored = {
            trial
            for trial in self.trials
            if (state := ledger.trials[trial]).agent
            and state.score
            and (rescores_all or state.score.checked != checked_content(after, state.agent))
        }

    def lines(self) -> Iterator[Line]:
        """The lines to carry, with their own times. The new ledger gives them their place in its chain."""
        for line in self._ledger.lines:
            event = line.event
            if isinstance(event, RunBegan | Incident):
                yield line
            elif event.trial in self.trials and self._holds(event):
                if isinstance(event, AgentStopped | Fault | Checked) and event.model_use:
                    use = repriced(event.model_use, self._before, self._after, event.trial.arm)
                    event = event.with_model_use(use)
                yield line.model_copy(update={"event": event})

    def write(self, source: Path, target: Path, ledger: Ledger) -> None:
        """Copies the attempts' folders, and last the ledger's lines, so that after a crash this starts anew."""
        lines = list(self.lines())
        for event in (line.event for line in lines):
            if isinstance(event, AttemptBegan):
                folder = event.trial.folder(event.attempt)
                if (source / folder).exists():
                    shutil.copytree(source / folder, target / folder, dirs_exist_ok=True)
        ledger.begin_with(lines)

    def _holds(self, event: AttemptBegan | Fault | AgentStopped | Scored | Checked) -> bool:
        """Whether an event of a carried trial still counts. A check that is new or changed runs on the saved work."""
        if isinstance(event, Checked) and (stopped := self._ledger.trials[event.trial].agent):
            return not self._rescores_all and answer_holds(self._after, stopped, event)
        return not (isinstance(event, Scored) and event.trial in self.rescored)

    def _is_unaffected(self, task: str, arm: str) -> bool:
        def conditions(lock: Lock) -> tuple[object, ...]:
            of_task = lock.tasks[task].model_dump(exclude=_NOT_FOR_AGENTS_IN_A_TASK)
            of_arm = lock.arms[arm].model_dump(exclude={"runner", "layer", "layer_source"})
            project = lock.project_of(task)
            return of_task, of_arm, project.path_patterns, project.layers[arm], lock.trees[task][arm]

        is_kept = task in self._after.tasks and arm in self._after.arms
        return is_kept and conditions(self._before) == conditions(self._after)


def repriced(use: ModelUse, before: Lock, after: Lock, arm: str) -> ModelUse:
    """An attempt's use at the prices of `after`, of which `arm` is one. Costs at two sets must not be added up."""
    models = (after.arms[arm].model or "", *after.arms[arm].step_models, *after.other_models)
    called = (model for model, _ in use.metered or () if model)
    if all(before.prices.get(model) == after.prices.get(model) for model in (*models, *called)):
        return use
    if use.metered is None:
        return _repriced_sums(use, None if before.other_models or len(models) > 1 else after.prices.get(models[0]))
    costs = [price.of(usage) for model, usage in use.metered if (price := after.prices.get(model or ""))]
    is_counted = use.usage is not None or use.cost is not None
    if not is_counted or len(costs) < len(use.metered):
        return use.model_copy(update={"cost": None})
    cost = round(sum(costs), 8)
    # Probes have no counts here, so they are taken to change in proportion.
    probe_cost = round(use.probe_cost * cost / use.cost, 8) if use.cost else use.probe_cost
    return use.model_copy(update={"cost": cost, "probe_cost": probe_cost, "budget_cost": round(cost + probe_cost, 8)})


def _repriced_sums(use: ModelUse, price: Price | None) -> ModelUse:
    """For records of the first release, whose sums show neither each call's model nor whether it was long."""
    if not (price and use.usage) or price.threshold_passed(use.usage):
        return use.model_copy(update={"cost": None})
    cost = round(price.of(use.usage), 8)
    return use.model_copy(update={"cost": cost, "budget_cost": cost})


def parent_of(paths: PublicFiles, amendment: Amendment) -> PastRun:
    """The run that an amendment continues. Refuses one that is not as the amendment found it."""
    earlier = PublicFiles(paths.root, amendment.parent)
    if earlier.read_lock()[1] != amendment.parent_sha256:
        raise Refused(f"{earlier.lock} is not the lock that `{paths.name}` amends. Restore it.")
    parent = PastRun.at(earlier)
    if parent.ledger.head != amendment.parent_head:
        raise Refused(f"{parent.paths.ledger} has changed since `{paths.name}` amended it. Restore it.")
    return parent


def carry_over(paths: PublicFiles, lock: Lock, lock_sha256: str) -> None:
    """Starts an amendment's ledger, unless that is done."""
    if lock.amendment and not paths.ledger.exists():
        parent = parent_of(paths, lock.amendment)
        carry = Carry(parent.lock, parent.ledger, lock, lock.amendment.rescores_all)
        carry.write(parent.paths.results, paths.results, Ledger(paths.ledger, lock_sha256))
