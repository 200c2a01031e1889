"""A reply's items go back to its provider as they came, on every wire."""

import json
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import pytest
from fixture_domain.host import Broadband
from hypothesis import given
from hypothesis import strategies as st

from tausweep.benchmarks.tau1.runner import Tau1Runner
from tausweep.models.encoding import encode
from tausweep.models.endpoint import Dialect
from tausweep.models.wires.chat import ChatHistory
from tausweep.models.wires.gemini import GeminiHistory
from tausweep.models.wires.messages import MessagesHistory
from tausweep.models.wires.responses import ResponsesHistory
from tests.support import native, shared
from tests.support.native import CALLING, PRIVATE, agent, resetting, returned, sent_to_agent
from tests.support.provider import calls, script
from tests.support.sweeps import play, sweep

ITEM_WIRES = ["responses", "messages", "gemini"]


def job_on(provider, wire, agent_fields=None, **fields):
    return provider.job(agents={"a": resetting(provider, wire) | (agent_fields or {})}, **fields)


def only(rows):
    assert [row["detail"] for row in rows["failures"]] == []
    [row] = rows["episodes"]
    return row


@pytest.mark.parametrize("wire", ITEM_WIRES)
def test_items_go_back_untouched_live_and_after_a_resume(provider, wire):
    live = play(job := job_on(provider, wire))
    row, last = only(live), sent_to_agent(provider)[-1]
    assert (row["reward"], row["messages"][2]["content"]) == (1, "One moment.")
    assert row["messages"][2]["reasoning"] == "First this.\nThen that."
    assert json.dumps(returned(wire, last)) == json.dumps(CALLING[wire])
    assert not any(text in json.dumps(provider.bodies("user")) for text in (PRIVATE, "First this"))

    provider.seen.clear()
    assert only(play(job, live["replies"][:2]))["messages"] == row["messages"]
    assert sent_to_agent(provider) == [last]
    provider.seen.clear()
    assert only(play(job, live["replies"]))["cost_usd"] == row["cost_usd"]
    assert provider.seen == []


@pytest.mark.parametrize("wire", ITEM_WIRES)
def test_a_simulators_items_go_back_too(provider, wire):
    def customer(body):
        if PRIVATE in json.dumps(body):
            return native.saying(wire, "###STOP###")
        return native.answer(wire, *native.SPEAKING[wire])

    simulator = agent(provider, wire, customer) | {"model": shared.MODELS[wire][0]}
    row = only(play(provider.job(users={"u": simulator})))
    assert row["termination_reason"] == "user_stop"
    assert PRIVATE not in json.dumps(provider.bodies("agent"))


@pytest.mark.parametrize("wire", ITEM_WIRES)
@pytest.mark.parametrize("order", [(None, "litellm"), ("litellm", None)])
def test_a_resume_may_change_the_transport(provider, wire, order):
    first = play(job_on(provider, wire, {"transport": order[0]}))
    provider.seen.clear()
    assert only(play(job_on(provider, wire, {"transport": order[1]}), first["replies"][:2]))[
        "reward"
    ]
    [last] = sent_to_agent(provider)
    assert PRIVATE in json.dumps(last)
    assert "provider_items" not in json.dumps(last)


@pytest.mark.parametrize("wire", ["chat", *ITEM_WIRES])
def test_replies_that_format_1_cached_through_litellm_are_not_paid_again(provider, wire):
    stored = json.loads((Path(__file__).parent / "format_1_replies.json").read_text())[wire]
    for row in stored:
        row |= {"key": bytes.fromhex(row["key"]), "started_at": datetime(2026, 1, 1)}
    assert only(play(job_on(provider, wire), stored))["reward"] == 1
    assert provider.seen == []
    assert only(play(job_on(provider, wire), stored[:2]))["reward"] == 1
    [last] = sent_to_agent(provider)
    assert wire == "chat" or PRIVATE in json.dumps(returned(wire, last))
    assert "__thought__" not in json.dumps(last)


@pytest.mark.parametrize("wire", ["messages", "gemini"])
def test_no_user_mode_keeps_its_opening_from_first_to_last_and_after_a_resume(provider, wire):
    live = play(job := job_on(provider, wire, modes=["no-user"]))
    turns = [body.get("messages") or body["contents"] for body in sent_to_agent(provider)]
    provider.seen.clear()
    play(job, live["replies"][:1])
    turns += [body.get("messages") or body["contents"] for body in sent_to_agent(provider)]
    firsts = [(turn[0]["role"], turn[0].get("content") or turn[0]["parts"]) for turn in turns]
    openings = {(role, parts[0]["text"]) for role, parts in firsts}
    assert len(turns) == 3
    assert [role for role, _ in openings] == ["user"]


@pytest.mark.parametrize("wire", ITEM_WIRES)
def test_a_call_that_the_original_benchmark_drops_does_not_go_back(provider, monkeypatch, wire):
    monkeypatch.setattr(Broadband, "rules", replace(Broadband.rules, max_steps=3))
    monkeypatch.setattr(Broadband, "runner", lambda self, mode: Tau1Runner(()))
    only(play(job_on(provider, wire)))
    assert returned(wire, sent_to_agent(provider)[1]) == CALLING[wire][:-1]


EDITOR = """
import sys

class Agent:
    def __init__(self, edit=False, params={}):
        self.edit, self.params = edit, params

    async def reply(self, turn):
        reply = dict(await turn.model(turn.messages, turn.tools, **self.params))
        if self.edit and reply.get("tool_calls"):
            reply["content"] = "Edited."
            reply["tool_calls"][1]["function"]["arguments"] = '{"phone": "2"}'
        elif not reply.get("tool_calls"):
            reply["content"] += f" LiteLLM: {'litellm' in sys.modules}"
        return reply
"""


@pytest.mark.parametrize("wire", ITEM_WIRES)
@pytest.mark.parametrize("edit", [False, True])
def test_a_plug_ins_edits_are_sent_and_the_rest_is_untouched(provider, wire, edit):
    Path("editor.py").write_text(EDITOR)
    plugin = {"plugin": f"{Path('editor').absolute()}:Agent", "options": {"edit": edit}}
    assert sweep(job_on(provider, wire, plugin)).episodes.collect()["reward"].to_list() == [1]
    expected = json.dumps(CALLING[wire])
    if edit:
        expected = expected.replace("One moment.", "Edited.").replace("555", "2")
    assert returned(wire, sent_to_agent(provider)[-1]) == json.loads(expected)


@pytest.mark.slow
def test_workers_do_not_import_litellm_for_tausweeps_own_wires(provider, ray):
    Path("editor.py").write_text(EDITOR)
    options = {"params": {"max_tokens": 9000, "reasoning_effort": "low"}}
    plugin = {"plugin": f"{Path('editor').absolute()}:Agent", "options": options}
    agents = {wire: resetting(provider, wire) | plugin for wire in native.MODELS}
    said = sweep(provider.job(agents=agents), workers=1).messages.collect()["content"].to_list()
    assert said.count("Fixed. LiteLLM: False") == 4


@pytest.mark.parametrize("wire", ITEM_WIRES)
def test_what_a_wire_cannot_say_goes_through_litellm(provider, wire):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGVsbG8="}}
    history = [{"role": "system", "content": "Look."}, {"role": "user", "content": [image]}]
    model = agent(provider, wire, lambda body: native.saying(wire, "A router."))
    said, _ = native.complete(model, history, native.TOOLS)
    assert said.content == "A router."
    assert ["aGVsbG8=" in json.dumps(seen.body) for seen in provider.seen] == [True]


@pytest.mark.parametrize("transport", [None, "litellm"])
@pytest.mark.parametrize("store", [None, True])
def test_reasoning_is_stored_at_the_provider_only_if_the_job_asks(provider, transport, store):
    params = {"reasoning_effort": "high", "store": store}
    only(play(job_on(provider, "responses", {"params": params, "transport": transport})))
    for body in sent_to_agent(provider):
        assert (body["store"], body["include"]) == (bool(store), ["reasoning.encrypted_content"])
    assert '"phase": "commentary"' in json.dumps(body)


@pytest.mark.parametrize("transport", [None, "litellm"])
@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("deepseek/deepseek-v4-pro", {"reasoning_content": PRIVATE}),
        ("moonshot/kimi-k3", {"reasoning_content": PRIVATE}),
        ("openai/Kimi-K3", {"reasoning_content": PRIVATE}),
        ("openrouter/acme/big", {"reasoning_details": [{"type": "x", "data": PRIVATE}]}),
    ],
)
def test_a_chat_host_gets_back_the_reasoning_that_it_needs(provider, transport, model, fields):
    reset = calls(("1", "reset_port", {"account_id": "A7154"})) | fields
    provider.models[model.partition("/")[2]] = script(reset, "Fixed.", start=1)
    level = {"model": model, "api_base": provider.url, "transport": transport}
    live = play(job := provider.job(agents={"a": level}))
    play(job, live["replies"][:2])
    for body in sent_to_agent(provider)[1:]:
        assert body["messages"][3].pop("content", None) is None
        assert body["messages"][3] == {
            "role": "assistant",
            "tool_calls": reset["tool_calls"],
            **fields,
        }
    assert len(sent_to_agent(provider)) == 3


@pytest.mark.parametrize("wire", ["messages", "gemini"])
@pytest.mark.parametrize("odd", ["\ud83d", 10**30], ids=["surrogate", "huge"])
def test_arguments_that_orjson_cannot_write_break_nothing(provider, wire, odd):
    items = json.loads(json.dumps(CALLING[wire]).replace('"555"', json.dumps(odd)))
    assert only(play(provider.job(agents={"a": resetting(provider, wire, items)})))["reward"] == 1


def _calling(number):
    call = {"id": f"c{number}", "function": {"name": "f", "arguments": "{}"}}
    result = {"role": "tool", "content": "{}", "tool_call_id": call["id"]}
    return [{"role": "assistant", "content": None, "tool_calls": [call]}, result]


turns = st.one_of(
    st.builds(
        lambda role, text: [{"role": role, "content": text}],
        st.sampled_from(["user", "assistant"]),
        st.text('a"\\\0é ', max_size=3),
    ),
    st.integers(0, 9).map(_calling),
)


@pytest.mark.parametrize("kind", [ChatHistory, ResponsesHistory, MessagesHistory, GeminiHistory])
@given(st.lists(turns, max_size=6))
def test_a_growing_conversation_is_translated_as_if_anew_and_is_left_as_it_was(kind, added):
    messages, growing = [{"role": "system", "content": "Be kind."}], kind(Dialect(), None)
    for turn in added:
        messages += turn
        before = json.dumps(messages)
        growing.catch_up(messages)
        (anew := kind(Dialect(), None)).catch_up(messages)
        assert encode([growing.system, growing.turns]) == encode([anew.system, anew.turns])
        assert json.dumps(messages) == before
