"""Whose fault each answer is, alike on every wire."""

import itertools
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tausweep.models import gateway
from tausweep.models.endpoint import Endpoint
from tausweep.models.faults import MalformedCall, ProviderFault, classify
from tausweep.models.wires.chat import ChatWire
from tausweep.models.wires.gemini import GeminiWire
from tausweep.models.wires.messages import MessagesWire
from tausweep.models.wires.responses import ResponsesWire
from tausweep.models.wires.wire import Request
from tests.support import native
from tests.support.native import agent, gemini, message_item, messages, responses, saying
from tests.support.provider import Http, completion, error, script
from tests.support.sweeps import play, sweep

PRICE = {"input": 2, "output": 10}  # a call of these servers costs $0.003
HALF = {"type": "text", "text": "Certainly, I"}


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(gateway, "LONGEST_BACKOFF", 0.01)


@pytest.fixture(params=[None, "litellm"], ids=["own", "litellm"])
def transport(request):
    return request.param


def played(provider, wire, answer, transport=None, params=None):
    level = agent(provider, wire, answer, params, transport=transport, price=PRICE)
    rows = play(provider.job(agents={"a": level}, attempts=2))
    rows["paid"] = [row["cost_usd"] for row in rows["replies"] if row["role"] == "agent"]
    return rows


def chat(text="Certainly, I", usage=None, **choice):
    reply = completion(text, *[usage] if usage else [])
    reply.body["choices"][0].update(choice)
    return reply


def said(text, **fields):
    return json.dumps({"error": {"message": text, **fields}})


@pytest.mark.parametrize(
    "text",
    [
        "You passed 9001 input tokens. However, the model's context length is only 9000 tokens",
        "The decoder prompt (length 9500) is longer than the maximum model length of 9000.",
        "max_tokens must be at least 1, got -186.",
        "Input length (9500 tokens) exceeds the maximum allowed length (8994 tokens).",
        "The input (9500 tokens) is longer than the model's context length (9000 tokens).",
        "prompt too long; exceeded max context length by 500 tokens",
        "the input length exceeds the context length",
        "Invalid request: Your request exceeded model token limit: 9000 (requested: 9500)",
        "This model's maximum prompt length is 9000 but the request contains 9500 tokens.",
        "Range of input length should be [1, 9000]",
        "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 9000.",
        "The input token count (9500) exceeds the maximum number of tokens allowed (9000).",
        "Your input exceeds the context window of this model.",
        "input length and `max_tokens` exceed context limit: 8000 + 2000 > 9000",
        "Please reduce the length of the messages or completion.",
        "Prompt contains 9500 tokens, too large for model with 9000 maximum context length",
        "The number of tokens to keep from the initial prompt is greater than the context length",
        "invalid params, context window exceeds limit",
        "Prompt exceeds max length",
        "prompt token count of 9500 exceeds the limit of 9000",
        "Input is too long for requested model.",
        "Current length is 9500 while limit is 9000",
    ],
)
def test_an_overflow_in_any_servers_words(text):
    assert classify(400, said(text), {}).reason == "context_overflow"


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (429, said("No.", code="credit_balance_exhausted"), "no_credit"),
        (429, said("No.", code="project_spend_limit_exceeded"), "no_credit"),
        (429, said("No.", type="organization_spend_limit_exceeded"), "no_credit"),
        (
            429,
            said(
                "No.",
                type="rate_limit_error",
                details={"error_code": "enforced_spend_limit_reached"},
            ),
            "no_credit",
        ),
        (429, said(said("No.", code="insufficient_quota")), "no_credit"),
        (400, said("You have reached your specified workspace API usage limits."), "no_credit"),
        (402, "", "no_credit"),
        (429, said("Slow down, or risk insufficient_quota. Prompt is too long?"), "rate_limited"),
        (429, said("Too many tokens, please wait before trying again."), "rate_limited"),
        (400, said("Invalid content: 'Error: insufficient balance on the card'"), "rejected"),
        (500, said("Crashed on 'your credit balance is too low'"), "outage"),
        (422, '{"detail": [{"msg": "Bad.", "input": "the prompt is too long"}]}', "rejected"),
        (400, said("max_tokens: 200000 > 128000, which is the maximum allowed"), "rejected"),
        (
            413,
            said("Request too large on tokens per minute", code="rate_limit_exceeded"),
            "rejected",
        ),
        (400, said("Bad.", details=[{"reason": "API_KEY_INVALID"}]), "unauthorized"),
        (400, said("Filtered.", code="content_filter"), "content_filter"),
        (529, said("Overloaded", type="overloaded_error"), "outage"),
    ],
)
def test_a_status_and_a_code_outrank_the_words_that_a_body_quotes(status, body, reason):
    fault = classify(status, body, {})
    assert (fault.reason, isinstance(fault, MalformedCall)) == (reason, False)


@pytest.mark.parametrize("wire", native.MODELS)
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (error(429, "No.", "credit_balance_exhausted"), "no_credit"),
        (error(400, "The prompt was filtered.", "content_filter"), "content_filter"),
        (error(400, "Invalid content: 'Error: insufficient balance'"), "rejected"),
    ],
)
@pytest.mark.slow
def test_a_lasting_error_is_the_same_on_every_wire(provider, wire, transport, fault, reason):
    rows = played(provider, wire, lambda body: fault, transport)
    assert [row["reason"] for row in rows["failures"]] == [reason]
    assert (len(native.sent_to_agent(provider)), rows["paid"]) == (1, [])


@pytest.mark.parametrize(
    ("wire", "answer"),
    [
        ("chat", chat(finish_reason="abort")),
        ("chat", chat(finish_reason="error")),
        ("chat", chat("", finish_reason="insufficient_system_resource")),
        ("chat", chat(error={"code": 502, "message": "The backend went away."})),
        ("chat", Http(200, chat().body | {"choices": []})),
        ("chat", chat(message=None)),
        ("responses", responses(message_item("Certainly, I"), status="cancelled")),
        ("responses", responses(status="failed", error={"code": "server_error", "message": "Oh."})),
        ("responses", responses(output=None)),
        ("messages", messages(content=None)),
        ("gemini", gemini(candidates=[])),
        ("gemini", gemini({"text": "Certainly, I"}, finish="OTHER")),
    ],
)
def test_an_outage_under_status_200_is_billed_and_retried_and_never_graded(provider, wire, answer):
    rows = played(provider, wire, lambda body: answer)
    assert (rows["episodes"], [row["reason"] for row in rows["failures"]]) == ([], ["outage"])
    assert rows["paid"] == [pytest.approx(0.003)] * 2
    assert [row["reply"] for row in rows["replies"] if row["role"] == "agent"] == [None] * 2

    answers = iter([answer, saying(wire, "Hello.")])
    [row] = played(provider, wire, lambda body: next(answers))["episodes"]
    assert (row["messages"][2]["content"], row["agent_cost_usd"]) == (
        "Hello.",
        pytest.approx(0.006),
    )


@pytest.mark.parametrize(
    "answer",
    [
        chat(finish_reason="abort"),
        chat(finish_reason="insufficient_system_resource"),
        chat(finish_reason="error", error={"code": 502, "message": "The backend went away."}),
        Http(200, chat().body | {"choices": []}),
    ],
)
def test_litellm_cannot_pass_an_outage_off_as_speech(provider, answer):
    rows = played(provider, "chat", lambda body: answer, "litellm")
    assert (rows["episodes"], [row["reason"] for row in rows["failures"]]) == ([], ["outage"])


@pytest.mark.parametrize(
    ("wire", "answer"),
    [
        ("chat", chat(finish_reason="content_filter")),
        (
            "responses",
            responses(status="incomplete", incomplete_details={"reason": "content_filter"}),
        ),
        ("messages", messages(HALF, stop_reason="refusal")),
        ("gemini", gemini(finish="SAFETY")),
        ("gemini", gemini(candidates=[], promptFeedback={"blockReason": "PROHIBITED_CONTENT"})),
    ],
)
def test_a_content_filter_is_one_outcome_and_is_billed(provider, wire, transport, answer):
    rows = played(provider, wire, lambda body: answer, transport)
    assert [(row["reason"], row["blame"]) for row in rows["failures"]] == [
        ("content_filter", "provider")
    ]
    assert rows["paid"] == [pytest.approx(0.003)]


@pytest.mark.parametrize(
    ("wire", "answer", "cost"),
    [
        ("gemini", gemini(finish="MALFORMED_FUNCTION_CALL"), 0.003),
        ("responses", responses(native.CALLING["responses"][0]), 0.003),
        ("messages", messages(), 0.003),
        ("chat", error(400, "Failed to call a function.", "tool_use_failed"), None),
        ("chat", error(500, "error parsing tool call: raw='insufficient balance'"), None),
        ("chat", error(500, 'unexpected tokens remaining in message header: ["to=f"]'), None),
    ],
)
def test_a_reply_that_the_model_spoiled_is_its_failure(provider, wire, transport, answer, cost):
    rows = played(provider, wire, lambda body: answer, transport)
    if transport and wire in ("responses", "gemini"):
        cost = None  # LiteLLM raises an error in place of the reply, and that has no counts
    assert [(r["termination_reason"], r["reward"]) for r in rows["episodes"]] == [
        ("agent_error", 0)
    ]
    assert rows["paid"] == [cost and pytest.approx(cost)] * 3


@pytest.mark.parametrize(
    ("wire", "answer"),
    [
        ("chat", chat(finish_reason="length")),
        (
            "responses",
            responses(
                message_item("Certainly, I"),
                status="incomplete",
                incomplete_details={"reason": "max_output_tokens"},
            ),
        ),
        ("messages", messages(HALF, stop_reason="max_tokens")),
        ("gemini", gemini({"text": "Certainly, I"}, finish="MAX_TOKENS")),
    ],
)
def test_a_reply_that_was_cut_off_is_speech_that_ended_as_length(provider, wire, transport, answer):
    [row] = played(provider, wire, lambda body: answer, transport)["episodes"]
    assert (row["messages"][2]["content"], row["calls"][1]["finish_reason"]) == (
        "Certainly, I",
        "length",
    )


def test_a_refusal_on_responses_is_speech(provider):
    item = message_item("") | {"content": [{"type": "refusal", "refusal": "I cannot."}]}
    [row] = played(provider, "responses", lambda body: responses(item))["episodes"]
    assert row["messages"][2]["content"] == "I cannot."


@pytest.mark.parametrize(
    "counts",
    [
        {"completion_tokens": math.nan},
        {"completion_tokens": math.inf},
        {"completion_tokens": None},
        {"completion_tokens": "many"},
        {"prompt_tokens": -1000},
        {"prompt_tokens": 10**400},
        {"prompt_tokens": 10**12},
        {"prompt_tokens_details": {"cached_tokens": 5000}},
        {"prompt_tokens_details": 7},
    ],
)
def test_counts_that_cannot_be_right_make_the_cost_null_and_keep_the_reply(provider, counts):
    answer = chat("Hello.", {"prompt_tokens": 1000, "completion_tokens": 100} | counts)
    rows = played(provider, "chat", lambda body: answer)
    assert (rows["episodes"][0]["messages"][2]["content"], rows["paid"]) == ("Hello.", [None])


def test_reasoning_that_is_an_object_is_kept_as_text(provider):
    rows = played(provider, "chat", lambda body: {"content": "Hi.", "reasoning": {"summary": "x"}})
    assert rows["episodes"][0]["messages"][2]["reasoning"] == '{"summary": "x"}'


@pytest.mark.parametrize(
    "params",
    [{"max_tokens": 9000}, {"max_completion_tokens": 9000}, {"extra_body": {"max_tokens": 9000}}],
)
def test_a_token_limit_that_fills_the_window_is_a_bad_setting_and_no_zero(provider, params):
    overflow = error(400, "This model's maximum context length is 9000 tokens.")
    rows = played(provider, "chat", lambda body: overflow, params=params)
    [failure] = rows["failures"]
    assert (rows["episodes"], failure["reason"]) == ([], "rejected")
    assert "tokens`: lower that" in failure["detail"]

    provider.models["user"] = lambda body: "Help."
    [row] = played(provider, "chat", script("Hi.", overflow, start=1), params=params)["episodes"]
    assert row["termination_reason"] == "context_window_exceeded"


def test_a_window_too_small_for_the_first_request_is_flagged(provider):
    overflow = error(400, "This model's maximum context length is 900 tokens.")
    [row] = played(provider, "chat", lambda body: overflow)["episodes"]
    assert (row["reward"], row["flags"]) == (0, ["agent_prompt_too_long"])
    provider.models["user"] = lambda body: "Help."
    [row] = played(provider, "chat", script("Hi.", overflow, start=1))["episodes"]
    assert (row["reward"], row["flags"]) == (0, [])


def test_a_budget_outlasts_calls_that_the_server_could_not_parse(provider):
    answers = itertools.cycle([error(400, "Failed to call a function.", "tool_use_failed"), "Hi."])
    provider.models["agent"] = lambda body: next(answers)
    run = sweep(provider.job(trials=40, budget_usd=0.1, max_concurrency=1))
    spend = run.spend.collect()["cost_usd"]
    assert 5 < run.episodes.collect().height < 40
    assert spend.fill_null(0.003).sum() <= 0.1 + 0.012  # each call costs $0.003
    provider.models["agent"] = lambda body: completion("Hi.", None)
    assert sweep(provider.job(trials=40, budget_usd=0.1), "blind").episodes.collect().height == 1


def test_a_cached_reply_that_is_no_longer_usable_is_replaced_once(provider):
    first = play(job := provider.job())["replies"]
    first[1]["reply"] = json.dumps({"content": "[THINK]never finished"})
    second = play(job, first)
    assert [row["role"] for row in second["replies"]] == ["agent"]
    third = play(job, first + second["replies"])
    assert third["replies"] == []
    assert [call["rejected"] for call in third["episodes"][0]["calls"]] == [
        False,
        True,
        False,
        False,
    ]


def test_geminis_delay_is_read_from_its_body(provider, transport):
    retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.4s"}
    busy = {"code": 429, "message": "Busy.", "status": "RESOURCE_EXHAUSTED", "details": [retry]}
    played(provider, "gemini", lambda body: Http(429, {"error": busy}), transport)
    first, second = (seen.at for seen in provider.seen if "generateContent" in seen.path)
    assert second - first >= 0.4


NAMES = (
    "choices message content tool_calls function usage prompt_tokens completion_tokens error code "
    "output type text input_tokens output_tokens candidates parts functionCall name args input id "
    "usageMetadata promptTokenCount finish_reason stop_reason status reasoning reasoning_details"
)
leaves = st.none() | st.floats() | st.integers() | st.sampled_from(["text", "\ud83d", "message"])
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES.split()), inner)
    ),
    max_leaves=6,
)


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, key))


@pytest.mark.parametrize(
    ("wire", "whole"),
    [
        (ChatWire, completion(native.calls(("1", "f", {})) | {"reasoning_details": [1]})),
        (ResponsesWire, responses(*native.CALLING["responses"])),
        (MessagesWire, messages(*native.CALLING["messages"])),
        (GeminiWire, gemini(*native.CALLING["gemini"])),
    ],
)
@given(st.data(), values)
def test_any_damaged_answer_is_a_reply_that_can_be_stored_or_a_fault(wire, whole, data, damage):
    holder = [json.loads(json.dumps(whole.body))]
    *way, last = (0, *data.draw(st.sampled_from(list(paths_in(holder[0])))))
    place = holder
    for step in way:
        place = place[step]
    place[last] = damage
    endpoint = Endpoint("agents.a", "m", "direct", {})
    request = Request(endpoint, None, None, {"messages": []}, None, None, 1, None, "")
    try:
        reply = wire.read(holder[0], {}, request)
    except ProviderFault as fault:
        assert fault.reason
        return
    texts = [reply.message.content, reply.message.reasoning, reply.finish_reason]
    texts += [text for c in reply.message.tool_calls for text in (c.id, c.name, c.arguments)]
    assert all(text is None or isinstance(text.encode(), bytes) for text in texts)
    assert reply.usage is None or all(0 <= count < 2**63 for count in reply.usage)
