"""How many trials run at once."""

import math
import random
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from types import SimpleNamespace

import pytest

from twoarm.agents.gateway.session import RunState, Session
from twoarm.agents.gateway.usage import Call, ModelUse
from twoarm.core.work import Progress
from twoarm.protocol.files import ProtocolFiles
from twoarm.protocol.frozen import open_frozen
from twoarm.protocol.schema import Limits
from twoarm.registration.plan import power_plan
from twoarm.sandbox.capacity import Capacity
from twoarm.study.context import open_context
from twoarm.study.study import Study
from twoarm.trials.blame import AttemptFault, FaultWatch, RepeatedFaults
from twoarm.trials.events import AgentStopped, AttemptBegan, Fault, Footprint, RunBegan, Scored, Trial
from twoarm.trials.ledger import Line
from twoarm.trials.pace import Pace
from twoarm.trials.past_runs import PastRun
from twoarm.trials.run import run_pending
from twoarm.trials.score import TaskScorer

GB = 1024**3
TRIAL = Trial(task="t", arm="a", repeat=0)
OUTAGE = Fault(trial=TRIAL, attempt=0, cause="provider", model_use=None)


def agent(memory=GB // 10, cpu=1, waited=0, cost=None):
    """One that took 300 seconds."""
    return AgentStopped.model_construct(
        seconds=300,
        excused={"provider": waited},
        footprint=Footprint(peak_memory=memory, cpu_seconds=cpu),
        model_use=cost and ModelUse.of([Call(outcome="answered", cost=cost, budget_cost=cost)]),
    )


def pace(*earlier, fixed=None, memory=24 * GB, **limits):
    return Pace(Capacity(2, memory), Limits(**limits), fixed, earlier * 4)


def test_few_run_until_an_agent_is_measured_and_then_as_many_as_fit():
    assert [pace(memory=memory).jobs() for memory in (24 * GB, 8 * GB, GB)] == [4, 2, 1]
    assert [Pace(Capacity(2, 24 * GB), Limits(), None, [agent()] * count).jobs() for count in (1, 2, 4)] == [12, 20, 32]
    assert pace(agent(), agent(memory=GB)).jobs() == 12
    assert pace(agent(memory=4 * GB)).jobs() == 6
    assert pace(agent(cpu=30)).jobs() == 9
    assert pace(agent(cpu=600)).jobs() == 2
    assert pace(agent(), fixed=3).jobs() == 3


def test_the_number_halves_once_for_a_wave_that_the_provider_held_up_and_rises_again():
    adaptive, fixed = pace(agent()), pace(agent(), fixed=8)
    for each in (adaptive, fixed):
        each.attempt_ended(agent(waited=5), 0)
    assert adaptive.jobs() == 32
    for each in (adaptive, fixed):
        for ending in (agent(waited=100), agent(waited=100), OUTAGE, agent()):
            each.attempt_ended(ending, 0)
    assert (adaptive.jobs(), fixed.jobs()) == (16, 8)
    adaptive.attempt_ended(OUTAGE, adaptive.cuts)
    assert adaptive.jobs() == 8
    for _ in range(30):
        adaptive.attempt_ended(agent(), adaptive.cuts)
    assert adaptive.jobs() == 32


def test_it_never_rises_again_once_memory_has_run_out():
    each = pace(agent())
    assert [each.memory_ran_out(0), each.memory_ran_out(0)] == [True, False]
    for _ in range(30):
        each.attempt_ended(agent(), each.cuts)
    assert each.jobs() == 16
    assert not pace(fixed=1).memory_ran_out(0)


def test_it_keeps_within_the_disk_unless_it_is_fixed():
    adaptive, fixed = pace(agent()), pace(agent(), fixed=8)
    for each in (adaptive, fixed):
        each.keep_within(5)
        each.attempt_ended(agent(), each.cuts)
    assert (adaptive.jobs(), fixed.jobs()) == (5, 8)


def test_one_upset_that_meets_many_attempts_stops_no_run_and_a_lasting_one_does():
    for cause in ("paused", "interrupted", "environment"):
        watch, fault = FaultWatch(), AttemptFault(cause, "")
        for repeat in range(32):
            watch.failed(Trial(task="t", arm="a", repeat=repeat), fault, False, upsets=0)
        with pytest.raises(RepeatedFaults):  # noqa: PT012
            for _ in range(7):
                watch.failed(TRIAL, fault, False, watch.upsets)


def test_no_more_agents_start_than_the_money_left_can_finish():
    each = pace(agent(cost=2), spend=100)
    assert [each.jobs(spent) for spent in (2, 90, 99, 101)] == [32, 5, 1, 1]


def test_any_number_of_callers_passes_the_spend_limit_by_less_than_one_call():
    for seed in range(50):
        chance = random.Random(seed)
        state, cost, callers = RunState(chance.uniform(1, 40), 0), chance.uniform(0.1, 3), chance.randint(2, 64)
        state.dead_key = chance.choice([None, "Another provider's key is dead, and running agents go on."])
        under_way, most = [], 0
        while state.halt != "spend" or under_way:
            for call in [name for name in map(str, range(callers)) if name not in under_way]:
                if state.halt != "spend" and state.reserve(call, 0):
                    under_way.append(call)
            most = max(most, len(under_way))
            state.charge(cost)
            state.release(under_way.pop(chance.randrange(len(under_way))))
        assert state.limit <= state.spent < state.limit + cost
        assert most > 1 or state.limit < 3 * cost


def test_calls_wait_to_learn_a_price_only_while_none_is_known():
    def let_through(state, waited):
        return sum(state.reserve(str(call), waited) for call in range(32))

    assert [let_through(RunState(10, 0), waited) for waited in (0, 11, 25)] == [1, 2, 3]
    assert let_through(RunState(10, 7.5, dearest_call=1), 60) == 3
    for call, expected in ((Call(outcome="fault"), 1), (Call(outcome="answered", budget_tokens=9), 32)):
        Session(None, state := RunState(10, 0), lambda line: None).record(call)
        assert let_through(state, 0) == expected


def test_a_run_of_waiting_agents_widens_and_keeps_each_pair_together(study):
    study.runner("agent", "sleep 4")
    study.protocol(repeats=6)
    study.run("freeze", "p")
    study.run("run", "p")
    events = study.events()
    at_once = list(accumulate({"attempt": 1, "score": -1}.get(event["kind"], 0) for event in events))
    first_end = next(number for number, event in enumerate(events) if event["kind"] == "agent")
    assert max(at_once[:first_end]) == min(events[0]["jobs"], 12)
    assert max(at_once) >= 8
    assert all(event["footprint"]["peak_memory"] > 0 for event in events if event["kind"] == "agent")
    first_wave = [(event["trial"]["task"], event["trial"]["repeat"]) for event in events[1:first_end]]
    assert len(set(first_wave)) == math.ceil(len(first_wave) / 2)


@pytest.mark.parametrize(("crowded_scorings", "resolved"), [(2, True), (4, False)])
def test_a_loss_under_load_is_scored_once_more_with_nothing_beside_it(study, monkeypatch, crowded_scorings, resolved):
    """In so many scorings a right fix fails, as under a test with a deadline, and is seen to have waited."""
    study.runner("agent", "sed -i s/1/2/ src/calc/*er.py")
    study.run("freeze", "p")
    run, scorings, later_runs, news = TaskScorer._in_turn, [], [], []

    def under_load(scorer, tests, changes):
        if scorer not in scorings:
            scorings.append(scorer)
        is_crowded = scorings.index(scorer) < crowded_scorings and changes is not scorer.reference_fix
        began, result = time.monotonic(), run(scorer, tests, {} if is_crowded else changes)
        later_runs.extend([began, time.monotonic()] if scorer in scorings[2:] else [])
        return replace(result, exit=replace(result.exit, waited_seconds=99 * is_crowded))

    monkeypatch.setattr(TaskScorer, "_in_turn", under_load)
    # The pace falls to one job while both are under way.
    monkeypatch.setattr(Pace, "jobs", lambda *_: 1 if study.kinds()["agent"] else 2)
    monkeypatch.setattr(Progress, "advance", lambda _, text, steps: news.append(text.partition(": ")[2]))
    with open_context(Study(study.path), Progress()) as context:
        run_pending(context, open_frozen(ProtocolFiles(context.study, "p")), jobs=2)
    assert [event["resolved"] for event in study.events() if event["kind"] == "score"] == [resolved] * 2
    assert (study.kinds()["attempt"], len(scorings)) == (2, 4)
    assert later_runs == sorted(later_runs)
    assert news == ["done", "done"]
    assert PastRun.at(ProtocolFiles(context.study, "p")).trial_seconds() == {}  # or `plan` would count their wait


def test_time_in_line_for_a_processor_is_not_counted_as_its_work():
    """Twelve agents wait 100 s each. Then all want scoring at once, which takes two processors 60 s."""
    trials, start = [Trial(task="t", arm="a", repeat=n) for n in range(12)], datetime(2026, 1, 1, tzinfo=UTC)
    used = {"seconds": 100, "excused": {}, "footprint": Footprint(peak_memory=1, cpu_seconds=1)}
    events = [(0, RunBegan.model_construct(cluster=Capacity(2, GB)))]
    events += [(0, AttemptBegan(trial=trial, attempt=0)) for trial in trials]
    events += [(100, AgentStopped.model_construct(trial=trial, **used)) for trial in trials]
    events += [(110 + 10 * (trial.repeat // 2), Scored.model_construct(trial=trial)) for trial in trials]
    lines = [Line.model_construct(at=start + timedelta(seconds=at), event=event) for at, event in events]
    assert PastRun(None, None, "", SimpleNamespace(lines=lines)).processor_seconds() == 12 * (10 + 1)
    plan = power_plan(None, {"tasks": 200, "seconds": 135}, 32)
    assert plan.seconds == 400 * 135 / 32
    assert replace(plan, forecast=replace(plan.forecast, least_seconds=11 / 2)).seconds == 400 * 11 / 2
    assert replace(plan, forecast=replace(plan.forecast, at_first=4)).seconds == round(135 + 396 * 135 / 32, 1)
