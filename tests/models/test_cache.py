from dataclasses import replace

import orjson
from hypothesis import given
from hypothesis import strategies as st

from tausweep.job.cells import Cell, TrialKey
from tausweep.models.calls import cache_key
from tausweep.models.encoding import Encoder
from tausweep.models.endpoint import Endpoint
from tests.support.sweeps import play, standin_job

ENDPOINT = Endpoint("agents.a", "m", "direct", {})
short = st.text('ab"1', max_size=2)
calls = st.fixed_dictionaries(
    {
        "cell": st.builds(Cell, *[short] * 7),
        "task": short,
        "trial": st.integers(0, 3),
        "ordinal": st.integers(0, 12),
        "model": short,
        "revision": st.none() | short,
        "body": st.dictionaries(st.sampled_from(["messages", "tools", "seed"]), short | st.none()),
    }
)


def key(cell, task, trial, ordinal, model, revision, body, **elsewhere):
    endpoint = replace(ENDPOINT, model=model, revision=revision, **elsewhere)
    request = Encoder().pieces(body)
    return cache_key(f"{TrialKey(cell, task, trial).episode_id()} 7", ordinal, endpoint, request)


@given(calls, calls)
def test_a_change_to_any_one_part_is_a_miss(first, second):
    for part in first:
        assert (key(**first) == key(**first | {part: second[part]})) == (
            first[part] == second[part]
        )


@given(calls)
def test_the_endpoint_and_the_order_of_settings_are_not_in_the_key(call):
    turned = dict(reversed(call["body"].items()))
    assert key(**call) == key(**call | {"body": turned}, api_bases=("x",), transport="litellm")


def test_keys_stay_as_users_have_stored_them():
    assert (
        key(Cell(*"abcdefg"), "7", 1, 2, "m", "r", {"messages": []}).hex()
        == "8dd2d706c978bb649ddff2128f9c3cd6"
    )


texts = st.text('mt"\\\0é', max_size=3)
objects = st.recursive(st.none() | texts, lambda inner: st.dictionaries(texts, inner), max_leaves=4)


@given(texts, st.lists(objects, max_size=2), st.lists(st.lists(objects, max_size=2), max_size=4))
def test_a_growing_conversation_is_encoded_as_if_anew(prompt, tools, turns):
    messages, encoder = [{"role": "system", "content": prompt}], Encoder()
    for added in turns:
        messages += added
        encoder.follow(messages, tools)
        body = {"messages": messages, "tools": tools, "a": 1}
        for sent in (body, body | {"tools": [*tools, 1]}, body | {"messages": messages[::-1]}):
            whole = orjson.dumps(sent, option=orjson.OPT_SORT_KEYS)
            assert b"".join(encoder.pieces(sent)) == whole


@given(st.randoms(), st.floats(0, 1))
def test_a_resume_from_any_replies_pays_for_exactly_the_rest(chance, share):
    job = standin_job(tasks=3, trials=2)
    whole = play(job)
    kept = [row for row in whole["replies"] if chance.random() < share]
    resumed = play(job, kept)
    assert sorted(row["key"] for row in kept + resumed["replies"]) == sorted(
        row["key"] for row in whole["replies"]
    )
    for column in ("messages", "reward", "cost_usd"):
        assert [row[column] for row in resumed["episodes"]] == [
            row[column] for row in whole["episodes"]
        ]
