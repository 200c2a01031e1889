"""No reply, whatever its numbers or characters, is left unbilled or spoils the cache."""

import json
import random
import re

import pytest

from tests.support import native
from tests.support.provider import Http, calls, completion, turn
from tests.support.sweeps import play

WIRES = ["chat", "responses", "messages", "gemini"]
# Each is JSON text, since Python could not write all of them.
ODD = [
    *("null", "true", "-1", "0", "1.5", "NaN", "-Infinity", "1e999", str(2**63), "9" * 400),
    *("9" * 5000, '""', '"\\ud83d"', '"a\\u0000b"', '"\\u001b[2J"', '"\\ud83d\\ude00"', '"{"'),
    *("[]", "{}", "[null]", "[[1]]", '{"\\udc00": 1}', '{"a": NaN}', f'{{"a": {10**30}}}'),
    *("[" * n + "]" * n for n in (240, 600, 5000)),
    *('{"a":' * n + "1" + "}" * n for n in (250, 900)),
]
ODD += [json.dumps(f'{{"phone": {text}}}') for text in ODD]  # as the arguments of a call


def places(value, path=()):
    yield path
    inner = value if isinstance(value, dict) else {}
    for key, item in enumerate(value) if isinstance(value, list) else inner.items():
        yield from places(item, (*path, key))


def spoiled(reply, chance):
    """Put an odd value at one place in a reply."""
    body = json.loads(json.dumps({"": reply}))
    *path, last = chance.choice(list(places(body))[1:])
    inner = body
    for key in path:
        inner = inner[key]
    inner[last] = "@@"
    return json.dumps(body[""]).replace('"@@"', chance.choice(ODD))


def calling(wire):
    if wire != "chat":
        return native.answer(wire, *native.CALLING[wire]).body
    said = calls(("c1", "find_account", {"phone": "555"}), content="One moment.")
    reasons = {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]}
    return completion(said | reasons).body


def crashes(rows):
    return "".join({row["detail"][-450:] for row in rows["failures"] if row["reason"] == "error"})


def check(provider, wire, trials, **fields):
    met = set()

    def agent(body):
        [case] = set(re.findall(r"case (\d+)", json.dumps(body)))
        if case in met:
            return native.saying(wire, "Done.")
        met.add(case)
        return Http(200, spoiled(calling(wire), random.Random(case)))

    provider.models["user"] = lambda body: "###STOP###" if turn(body) else f"case {body['seed']}"
    level = native.agent(provider, wire, agent, price={"input": 1, "output": 1}, **fields)
    job = provider.job(agents={"a": level}, trials=trials, attempts=2)
    first, sent = play(job), len(provider.seen)
    assert len(met) == trials
    assert not crashes(first), crashes(first)
    assert len(first["replies"]) == sent
    assert all(0 <= (row["cost_usd"] or 0) < 1000 for row in first["replies"])

    again = play(job, first["replies"])
    assert not crashes(again), crashes(again)
    replayed = {row["trial"]: row for row in again["episodes"]}
    assert len(first["episodes"]) > 0.8 * trials
    for row in first["episodes"]:
        same = replayed[row["trial"]]
        assert all(call["replayed"] for call in same["calls"])
        assert [m["content"] for m in same["messages"]] == [m["content"] for m in row["messages"]]


@pytest.mark.parametrize("wire", WIRES)
def test_an_odd_value_anywhere_in_a_reply(provider, wire):
    check(provider, wire, 80)


@pytest.mark.slow
@pytest.mark.parametrize("wire", WIRES)
def test_an_odd_value_anywhere_in_a_reply_through_litellm(provider, wire):
    check(provider, wire, 60, transport="litellm")


@pytest.mark.slow
@pytest.mark.parametrize("wire", WIRES)
def test_many_more_odd_values(provider, wire):
    check(provider, wire, 500)
