"""summary.json for a registered study: the analysis, and what stands behind it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import not_
from typing import Annotated

import pandas as pd
from pydantic import Field

from twoarm.agents.gateway.usage import ModelUse
from twoarm.core.storage import Added, Record
from twoarm.protocol.lock import Amendment, EarlierRun, Lock, Pilot
from twoarm.protocol.power import Power
from twoarm.report.numbers.arms import Analysis, ChosenOutcomes, arm_summary, compare_arms
from twoarm.report.numbers.trials import trial_table
from twoarm.stats.criteria import Criteria
from twoarm.stats.rates import Comparison, compare_rates
from twoarm.stats.ratios import Ratio
from twoarm.stats.sequential import LookDecision
from twoarm.trials.events import AgentStopped
from twoarm.trials.ledger import Ledger
from twoarm.trials.schedule import required_trials

_LEAST_EXCUSED_SECONDS = 2


class ControlSummary(Record):
    """How the reference fix and the empty change did on the registered tasks."""

    tasks: int
    reference_resolved: int
    empty_resolved: int
    least_runs: int


class Summary(Analysis):
    """summary.json for a registered study."""

    protocol_sha256: str
    ledger_head: str
    hypothesis: str
    power: Power
    sequential: LookDecision | None
    trials_past_stop: int  # settled, and not analysed
    funnel: Mapping[str, int]  # candidates: accepted, or by the reason they were not
    tasks_left_out: Mapping[str, int]  # by reason
    controls: ControlSummary
    layer_postdates_fix: int  # tasks
    kept_guidance: int
    # These three count the analysed tasks.
    statement_sources: Mapping[str, int]
    task_flags: Mapping[str, int]
    scopes: Mapping[str, int]
    is_spend_exhausted: bool
    total_cost: float | None  # failed attempts and probes included
    returned_models: Mapping[str, tuple[str, ...]]  # for each model asked for
    amendment: Amendment | None
    pilots: tuple[Pilot, ...]
    earlier_runs: tuple[EarlierRun, ...]
    faults: Mapping[str, int]  # attempts that gave no result, by cause
    # What befell the run, by cause.
    incidents: Annotated[Mapping[str, int], Added(scoring_rules=3)]
    # Calls that met a provider's fault, and the gateway's probes. These count failed attempts too.
    failed_calls: Annotated[int, Added(scoring_rules=3)]
    probes: Annotated[int, Added(scoring_rules=3)]
    # By cause: the time that was taken off agents' clocks, where it was more than a moment.
    excused_seconds: Annotated[Mapping[str, float], Added(scoring_rules=3)]
    missing_reasons: Mapping[str, int]
    scored_again: int  # trials
    releases: tuple[str, ...]  # of twoarm
    changed_upstreams: tuple[str, ...]  # arms
    # Exploratory: resolve rate on the tasks whose fix is older than the layer, and on the rest.
    subsets: Mapping[str, tuple[Comparison, ...]]
    # Exploratory: resolve rate by the project's id. With several, the decision's other outcomes too, by name.
    by_project: Annotated[Mapping[str, tuple[Comparison, ...]], Added(scoring_rules=3)]
    outcomes_by_project: Mapping[str, Mapping[str, tuple[Comparison | Ratio, ...]]] = Field({}, exclude_if=not_)


def summarise(lock: Lock, lock_sha256: str, ledger: Ledger) -> Summary:
    """A study's summary. It needs no private file, so a stranger can compute it again."""
    required, settled = required_trials(lock, ledger), trial_table(lock, ledger, {})
    trials = settled[settled["analysed"] == 1]
    tasks = [lock.tasks[task] for task in sorted({trial.task for trial in required.trials})]
    chosen, arms = _chosen_outcomes(lock), {}
    for name, arm in lock.arms.items():
        its_uses = [use for trial, state in ledger.trials.items() if trial.arm == name for use in state.model_uses]
        arms[name] = arm_summary(
            trials[trials["arm"] == name],
            chosen,
            planned=len(required.trials) // len(lock.arms),
            is_scripted=arm.scripted,
            has_api=bool(arm.api),
            spend=spend_of(lock, its_uses),
        )
    look_level = required.decision.level if required.decision else None
    criteria = Criteria(
        lock.control, alpha=lock.alpha, margin=lock.margin, look_level=look_level, population=lock.population
    )
    compare = partial(
        compare_arms, arms=arms, criteria=criteria, chosen=chosen, tasks=len(lock.tasks), repeats=lock.repeats
    )
    analysis = compare(trials)
    controls = [lock.checks.controls[task] for task in lock.tasks]
    states = list(ledger.trials.values())
    uses = [use for state in states for use in state.model_uses]
    pairs = sorted({pair for use in uses for pair in use.returned_models})
    upstreams = {pair for run in ledger.runs for pair in run.upstreams.items()}
    parts = {} if analysis.pending else {str(project): part for project, part in trials.groupby("project")}
    projects = {project: compare(part) if len(parts) > 1 else analysis for project, part in parts.items()}
    deciding = [name for name in (chosen.primary, *chosen.no_worse) if name != "resolved" and len(projects) > 1]
    return Summary(
        **dict(analysis) | {"protocol_sha256": lock_sha256, "exploratory": False},
        ledger_head=ledger.head,
        hypothesis=lock.hypothesis,
        power=lock.power,
        sequential=required.decision,
        trials_past_stop=len(settled) - len(trials),
        funnel=lock.funnel,
        tasks_left_out=Counter(lock.checks.left_out.values()),
        controls=ControlSummary(
            tasks=len(controls),
            reference_resolved=sum(each.reference for each in controls),
            empty_resolved=sum(each.empty for each in controls),
            least_runs=min(each.runs for each in controls),
        ),
        layer_postdates_fix=len(lock.checks.layer_postdates_fix),
        kept_guidance=lock.checks.kept_guidance,
        statement_sources=Counter(task.statement_source for task in tasks),
        task_flags=Counter(flag for task in tasks for flag in task.flags),
        scopes=Counter(task.scope for task in tasks),
        is_spend_exhausted=math.fsum(use.budget_cost for use in uses) >= (lock.limits.spend or math.inf),
        total_cost=spend_of(lock, uses),
        returned_models={asked: tuple(got for each, got in pairs if each == asked) for asked, _ in pairs},
        amendment=lock.amendment,
        pilots=lock.pilots,
        earlier_runs=lock.earlier_runs,
        faults=Counter(fault.cause for state in states for fault in state.faults),
        incidents=Counter(incident.cause for incident in ledger.incidents),
        failed_calls=sum(use.faults for use in uses),
        probes=sum(use.probes for use in uses),
        excused_seconds=_excused(state.agent for state in states if state.agent),
        missing_reasons=Counter(trials[trials["resolved"].isna()]["reason"].dropna()),
        scored_again=sum(len(state.scores) > 1 for state in states),
        releases=tuple(dict.fromkeys(run.twoarm for run in ledger.runs)),
        changed_upstreams=tuple(sorted(arm for arm, n in Counter(arm for arm, _ in upstreams).items() if n > 1)),
        subsets={} if analysis.pending else _subsets(lock, trials),
        by_project={project: each.comparisons for project, each in projects.items()},
        outcomes_by_project={
            name: {project: each.comparisons_of(name) for project, each in projects.items()} for name in deciding
        },
    )


def _chosen_outcomes(lock: Lock) -> ChosenOutcomes:
    checks = tuple(sorted(lock.registered_checks))
    model_labelled = tuple(name for name in checks if lock.registered_checks[name].is_model_labelled)
    return ChosenOutcomes(lock.primary, dict(sorted(lock.no_worse.items())), checks, model_labelled)


def spend_of(lock: Lock, uses: Sequence[ModelUse]) -> float | None:
    """What these attempts cost with their probes, or None if any of it is unknown."""
    costs = [use.cost for use in uses if use.cost is not None]
    is_known = lock.prices and uses and len(costs) == len(uses)
    return round(math.fsum([*costs, *(use.probe_cost for use in uses)]), 6) if is_known else None


def _excused(agents: Iterable[AgentStopped]) -> dict[str, float]:
    amounts = [pair for agent in agents for pair in agent.excused.items() if pair[1] >= _LEAST_EXCUSED_SECONDS]
    return {cause: round(math.fsum(n for each, n in amounts if each == cause), 1) for cause in sorted(dict(amounts))}


def _subsets(lock: Lock, trials: pd.DataFrame) -> dict[str, tuple[Comparison, ...]]:
    is_postdated = trials["task"].isin(lock.checks.layer_postdates_fix)
    if is_postdated.all() or not is_postdated.any():
        return {}
    parts = {"layer_postdates_fix": trials[is_postdated], "layer_predates_fix": trials[~is_postdated]}
    criteria = Criteria(lock.control, alpha=lock.alpha, population=lock.population)
    return {name: compare_rates(part, part["resolved"], criteria, better="more") for name, part in parts.items()}
