"""What replies count, and what calls cost."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import write
from twoarm.agents.gateway.anthropic import MessagesReply
from twoarm.agents.gateway.gemini import GenerateReply
from twoarm.agents.gateway.openai import ChatReply, ResponsesReply
from twoarm.agents.gateway.usage import Call, ModelUse, Price, Usage
from twoarm.core.settings_file import read_settings
from twoarm.protocol.lock import Lock
from twoarm.protocol.pins import Pins, locked_prices
from twoarm.trials.carry import repriced

STORED = Path(__file__).parents[1] / "data/study-1/protocols"
SHORT, LONG = {"input": 3, "cached": 0.3, "output": 15}, {"input": 6, "cached": 0.6, "output": 22.5}
TODAY = Pins().defaults


def locked(defaults=TODAY, **price):
    return locked_prices({"m": Price(**SHORT | price)}, defaults)["m"]


def replied(kind, *events):
    reply = kind()
    for event in events:
        reply.take(event)
    return reply


def test_claudes_cache_writes_cost_by_their_lifetime():
    counts = {"input_tokens": 100, "cache_creation_input_tokens": 3000, "cache_read_input_tokens": 10_000}
    lifetimes = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 2000}
    start = {"type": "message_start", "message": {"usage": {**counts, "cache_creation": lifetimes}}}
    usage = replied(MessagesReply, start, {"type": "message_delta", "usage": {**counts, "output_tokens": 10}}).usage
    assert locked().of(usage) == pytest.approx((100 * 3 + 1000 * 3.75 + 2000 * 6 + 10_000 * 0.3 + 10 * 15) / 1e6)


@pytest.mark.parametrize(
    ("details", "cost"),
    [
        ({"cache_write_tokens": 100}, 375),
        ({"cache_write_tokens": 100, "cache_write_tokens_details": {"ttl_12h_tokens": 100}}, 750),
        ({"cache_creation_tokens": 100, "cache_creation_token_details": {"ephemeral_1h_input_tokens": 100}}, 600),
    ],
)
def test_so_do_openais_and_those_that_litellm_passes_on(details, cost):
    counts = {"input_tokens": 100, "output_tokens": 0, "input_tokens_details": details}
    assert locked().of(replied(ResponsesReply, {"output": [], "usage": counts}).usage) == pytest.approx(cost / 1e6)


def test_a_stated_price_for_writes_is_kept_and_sets_the_ratio_in_long_calls():
    price = locked(cache_write=3, above={200_000: LONG})
    assert (price.cache_write, price.cache_write_1h, price.above[200_000].cache_write) == (3, 6, 6)


def test_a_protocol_that_the_first_release_froze_still_pays_for_writes_as_input():
    old, usage = Pins.load(STORED / "p.private.json").defaults, Usage(input=10, cache_write=10, cache_write_1h=5)
    assert locked(old).model_dump() == SHORT | {"cache_write": None}
    assert (locked(old).of(usage), locked(old, cache_write=4).of(usage)) == (30 / 1e6, 40 / 1e6)


def test_a_long_call_pays_the_higher_rates_on_all_of_its_tokens(tmp_path):
    write(tmp_path, {"price.yaml": json.dumps(SHORT | {"above": {"1M": dict.fromkeys(SHORT, 50), "200k": LONG}})})
    price = read_settings(tmp_path / "price.yaml", Price)
    costs = [price.of(Usage(input=1000, cached=cached, output=1000)) for cached in (199_000, 199_001, 1_000_000)]
    assert costs == pytest.approx([0.003 + 0.0597 + 0.015, 0.006 + 0.1194006 + 0.0225, 50.1])


def test_a_new_lock_spells_out_every_rate_and_reopens(study):
    study.protocol(model="m", prices={"m": SHORT | {"above": {"200,000": LONG}}})
    study.run("freeze", "p")
    price = json.loads((study.path / "protocols/p.lock.json").read_text())["prices"]["m"]
    assert price.pop("above") == {"200000": LONG | {"cache_write": 7.5, "cache_write_1h": 12, "cache_write_12h": 15}}
    assert price == SHORT | {"cache_write": 3.75, "cache_write_1h": 6, "cache_write_12h": 7.5}
    study.run("run", "p")


def use_at(prices, calls):
    costs = [prices[model].of(usage) for model, usage in calls]
    return ModelUse.of(
        [
            Call(outcome="answered", model=model, usage=usage, cost=cost, budget_cost=cost)
            for (model, usage), cost in zip(calls, costs, strict=True)
        ]
    )


def at_new_prices(use, before, after):
    lock = Lock.load(STORED / "p.lock.json")
    locks = (lock.model_copy(update={"prices": prices, "other_models": ()}) for prices in (before, after))
    return repriced(ModelUse.from_json(use.to_json(), STORED), *locks, "with")


COUNTS = st.integers(0, 300_000)


@given(st.lists(st.tuples(st.sampled_from("mn"), st.builds(Usage, input=COUNTS, cached=COUNTS, output=COUNTS))))
def test_a_carried_cost_is_what_the_calls_would_have_cost_at_the_new_prices(calls):
    before, after = dict.fromkeys("mn", locked()), {"m": locked(above={200_000: LONG}), "n": locked(input=1)}
    carried, direct = at_new_prices(use_at(before, calls), before, after), use_at(after, calls)
    assert (carried.cost, carried.budget_cost) == pytest.approx((direct.cost, direct.budget_cost))


def test_what_probes_cost_stays_in_the_budget():
    before = {"m": locked(input=1)}
    use = use_at(before, [("m", Usage(input=10**6))]).model_copy(update={"probe_cost": 0.5, "budget_cost": 1.5})
    carried = at_new_prices(use, before, {"m": locked(input=2)})
    assert (carried.cost, carried.probe_cost, carried.budget_cost) == (2, 1, 3)


@pytest.mark.parametrize(("tokens", "cost"), [(100_000, 0.6), (100_001, None)])
def test_old_sums_are_priced_again_only_if_no_call_can_have_been_long(tokens, cost):
    before = {"m": locked(input=1)}
    use = use_at(before, [("m", Usage(input=tokens))] * 2).model_copy(update={"metered": None})
    assert at_new_prices(use, before, {"m": locked(above={200_000: LONG})}).cost == cost


def test_thinking_that_is_only_in_the_total_counts_as_output():
    counts = {"prompt_tokens": 30, "completion_tokens": 10, "total_tokens": 100}
    assert replied(ChatReply, {"choices": [{"message": {}}], "usage": counts}).usage == Usage(input=30, output=70)


def test_a_stream_with_no_finish_reason_is_whole_once_its_counts_have_come():
    counts = {"prompt_tokens": 30, "completion_tokens": 10}
    text, end = {"choices": [{"delta": {"content": "4"}}], "usage": counts}, {"choices": [], "usage": counts}
    assert [replied(ChatReply, *events).is_complete for events in ([text], [end], [text, end])] == [False, False, True]


@pytest.mark.parametrize(
    ("kind", "preamble", "output"),
    [
        (
            MessagesReply,
            [{"type": "message_start", "message": {"content": []}}, {"type": "ping"}],
            {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking"}},
        ),
        (
            ResponsesReply,
            [{"type": f"response.{kind}", "response": {"output": []}} for kind in ("created", "in_progress", "failed")],
            {"type": "response.output_item.added", "item": {"type": "reasoning"}},
        ),
        (
            ChatReply,
            [{"choices": []}, {"choices": [{"delta": {"role": "assistant", "content": "", "refusal": None}}]}],
            {"choices": [{"delta": {"reasoning_content": "Hm"}}]},
        ),
        (
            GenerateReply,
            [{"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]}],
            {"candidates": [{"content": {"parts": [{"text": "Hm", "thought": True}]}}]},
        ),
    ],
)
def test_output_begins_with_thinking_and_not_with_a_preamble(kind, preamble, output):
    assert not replied(kind, *preamble).has_output
    assert replied(kind, *preamble, output).has_output
