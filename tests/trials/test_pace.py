"""How many trials run at once."""

import math
import random
from itertools import accumulate

import pytest

from twoarm.agents.gateway.session import RunState, Session
from twoarm.agents.gateway.usage import Call, ModelUse
from twoarm.protocol.schema import Limits
from twoarm.sandbox.capacity import Capacity
from twoarm.trials.blame import AttemptFault, FaultWatch, RepeatedFaults
from twoarm.trials.events import AgentStopped, Fault, Footprint, Trial
from twoarm.trials.pace import Pace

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
