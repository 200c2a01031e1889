"""Each wire's requests are valid for the provider's SDK, and nearly the same as LiteLLM's."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from tausweep import InputError
from tausweep.job.load import validate_job
from tausweep.models.wires.gemini_schema import parameters_of
from tausweep.operations.planning import plan_job
from tests.support import native
from tests.support.provider import calls
from tests.support.shared import MODELS, replaying, source
from tests.support.sweeps import play

PERSON = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
SCHEMA = {
    "$defs": {"Person": PERSON},
    "title": "parameters",
    "type": "object",
    "properties": {
        "people": {"type": "array", "items": {"anyOf": [{"$ref": "#/$defs/Person"}, {}]}},
        "bags": {
            "title": "Bags",
            "default": None,
            "anyOf": [{"type": "integer"}, {"type": "null"}],
        },
        "cabin": {"type": "string", "enum": ["first", "second"], "description": "Where to sit."},
        "day": {"type": "string", "format": "date"},
    },
    "required": ["people"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Do it.", "parameters": schema}}
    for name, schema in (("book", SCHEMA), ("done", {"type": "object", "properties": {}}))
]
HISTORY = [
    {"role": "system", "content": "Be kind."},
    {"role": "assistant", "content": "Hello."},
    {"role": "user", "content": "Book it."},
    {"role": "assistant", **calls(("c1", "book", {"bags": 1}), ("c2", "done", {}))},
    {"role": "tool", "content": '{"seat": 4}', "tool_call_id": "c1"},
    {"role": "tool", "content": "Error: too soon.", "tool_call_id": "c2"},
    {"role": "assistant", **calls(("c3", "done", {}), content="One moment.")},
    {"role": "tool", "content": "[1]", "tool_call_id": "c3"},
    {"role": "assistant", "content": "Booked."},
    {"role": "user", "content": "Thanks."},
]
HIGH = {"reasoning_effort": "high"}
CASES = [
    ("gpt-5.2", {"max_tokens": 500, "service_tier": "flex"}),
    ("gpt-5.2", HIGH),
    ("gpt-5.5", {"reasoning_effort": "none"}),
    ("gpt-5.5", HIGH | {"max_tokens": 500, "verbosity": "low", "parallel_tool_calls": False}),
    ("gpt-5.5", {"reasoning_effort": {"effort": "low", "summary": "auto"}}),
    ("gpt-5.5-pro", {}),
    ("claude-opus-5", HIGH | {"speed": "fast", "parallel_tool_calls": False}),
    ("claude-opus-5", {"reasoning_effort": "none"}),
    ("claude-opus-5", {"thinking": {"type": "enabled", "budget_tokens": 3000}}),
    ("claude-opus-latest", {}),
    ("claude-haiku-4-5", HIGH),
    ("claude-haiku-4-5", {"stop": "END", "max_tokens": 500}),
    ("gemini/gemini-3.1-pro-preview", HIGH | {"service_tier": "flex", "max_tokens": 500}),
    ("gemini/gemini-3.6-flash", {"reasoning_effort": "minimal"}),
    ("gemini/gemini-2.5-flash-lite", {"reasoning_effort": "none", "top_p": 0.5, "stop": "END"}),
    ("deepseek/deepseek-v4-pro", HIGH),
    ("moonshot/kimi-k3", HIGH | {"max_completion_tokens": 500}),
    ("openrouter/anthropic/claude-opus-5", HIGH),
    ("openrouter/acme/big", {"top_k": 5, "extra_body": {"provider": {"sort": "price"}}}),
    ("xai/grok-4", {"max_tokens": 500}),
    ("groq/openai/gpt-oss-120b", HIGH),
    ("cerebras/gpt-oss-120b", {}),
    ("together_ai/moonshotai/Kimi-K2.5", {}),
]


def as_ours(wire, body):
    """Make in LiteLLM's request each of the changes that docs/models.md lists."""
    if wire == "gemini":  # Google takes either spelling, and sends this one
        names = "function_call function_response function_declarations system_instruction"
        names += " top_p top_k stop_sequences max_output_tokens"
        text = json.dumps(body)
        for name in names.split():
            camel = re.sub(r"_(\w)", lambda found: found[1].upper(), name)
            text = text.replace(f'"{name}":', f'"{camel}":')
        return json.loads(text)
    if wire == "responses":
        for tool in body.get("tools", []):
            tool["strict"] = False
        for item in body["input"]:  # the SDK's type for a message without an id
            if item.get("role") == "assistant":
                item["content"] = item["content"][0]["text"]
    return body


def drained(value):
    """Pydantic checks a field of the type Iterable only when it is iterated."""
    if isinstance(value, dict):
        return {name: drained(inner) for name, inner in value.items()}
    return [drained(inner) for inner in value] if isinstance(value, list | Iterator) else value


def validate(wire, body, adapters={}):  # noqa: B006
    """Raise if the provider's SDK has no type for a request, or for any field in it."""
    if wire == "gemini":
        from google.genai import types

        rest = {name: value for name, value in body.items() if name != "contents"}
        types.GenerateContentConfig.model_validate_json(
            json.dumps(rest.pop("generationConfig", {}) | rest)
        )
        for content in body["contents"]:
            types.Content.model_validate_json(json.dumps(content))
        return
    if not adapters:
        from anthropic.types import message_create_params as messages
        from openai.types.chat import completion_create_params as chat
        from openai.types.responses import response_create_params as responses

        adapters["chat"] = TypeAdapter(chat.CompletionCreateParamsNonStreaming)
        adapters["responses"] = TypeAdapter(responses.ResponseCreateParamsNonStreaming)
        adapters["messages"] = TypeAdapter(messages.MessageCreateParamsNonStreaming)
    if wire == "messages":  # models that take a temperature are older than the SDK's types
        body = {name: value for name, value in body.items() if name != "temperature"}
    assert drained(adapters[wire].validate_python(body)) == body  # unknown fields are left out


def both_requests(provider, model, params, history, tools):
    """Return the wire, our request and LiteLLM's."""

    class Answering(dict):
        def get(self, name, default):
            return lambda body: native.saying(native.wire_of(provider.seen[-1].path), "Hi.")

    provider.models, provider.seen[:] = Answering(), []
    for transport in (None, "litellm"):
        level = {
            "model": model,
            "api_base": provider.root,
            "params": params,
            "transport": transport,
        }
        native.complete(level, history, tools, "auto" if tools else None, {"temperature": 0})
    ours, theirs = provider.seen
    assert "aiohttp" in ours.headers["user-agent"]
    assert ours.path == theirs.path
    assert ours.headers.get("anthropic-beta") == theirs.headers.get("anthropic-beta")
    return native.wire_of(ours.path), ours.body, theirs.body


@pytest.mark.parametrize(("model", "params"), CASES)
def test_a_request_is_litellms_but_for_the_listed_changes(provider, model, params):
    wire, ours, theirs = both_requests(provider, model, params, HISTORY, TOOLS)
    assert ours == as_ours(wire, theirs)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "params"), CASES[:15])
def test_a_request_is_valid_for_the_providers_sdk(provider, model, params):
    wire, ours, _ = both_requests(provider, model, params, HISTORY, TOOLS)
    validate(wire, ours)
    with pytest.raises((AssertionError, ValueError)):
        validate(wire, json.loads(json.dumps(ours).replace('"name"', '"label"')))


@pytest.mark.slow
@pytest.mark.parametrize("wire", MODELS)
@pytest.mark.parametrize("domain", ["airline", "retail", "telecom"])
def test_the_requests_of_real_episodes_are_valid_and_have_litellms_tools(tmp_path, wire, domain):
    benchmark = {"source": source("installed"), "domains": [domain], "num_tasks": 2}
    recorded = f"results/{domain}_gpt-{5.4 if domain == 'airline' else 4.1}.json.gz"
    tools = []
    for transport in (None, "litellm"):
        with replaying(recorded, native=True, log=tmp_path / f"{transport}.log") as server:
            job = server.job({"b": benchmark}, wire, max_steps=30)
            for level in (job["agents"]["a"], job["users"]["u"]):
                level["transport"] = transport
            assert play(job)["failures"] == []
        bodies = [entry["request"] for entry in server.requests()]
        if transport:
            bodies = [as_ours(wire, body) for body in bodies]
        else:
            for body in bodies:
                validate(wire, body)
        tools.append({json.dumps(body.get("tools"), sort_keys=True) for body in bodies})
    assert tools[0] == tools[1]


@pytest.mark.parametrize(
    "schema",
    [
        {"$defs": {"N": {"properties": {"next": {"$ref": "#/$defs/N"}}}}, "$ref": "#/$defs/N"},
        {"properties": {"a": {"type": ["string", "null"]}}},
        {"properties": {"a": {"type": "integer", "enum": [1, 2]}}},
        {"properties": {"a": {"const": "x"}}},
    ],
)
def test_a_schema_outside_geminis_subset_goes_as_it_is(schema):
    assert parameters_of(schema) == {"parametersJsonSchema": schema}


def test_claude_gets_a_tool_that_it_cannot_call_if_a_plug_in_leaves_the_tools_out(provider):
    _, ours, theirs = both_requests(provider, "claude-opus-5", {}, HISTORY, [])
    assert (len(ours["tools"]), ours["tool_choice"]) == (len(theirs["tools"]), {"type": "none"})
    assert ours["messages"] == theirs["messages"]


def planned(agent, **fields):
    job = {
        "benchmarks": {"b": {"source": "builtin", "num_tasks": 1}},
        "agents": {"mine": agent},
        "users": {"u": {"model": "standin/user"}},
    }
    return plan_job(validate_job(job | fields), [Path()]).gateway.endpoints[0]


@pytest.mark.parametrize(
    ("model", "params", "wire"),
    [
        ("gpt-5.2", HIGH, "direct"),
        ("gpt-5.5", {}, "direct"),
        ("gpt-5.5", HIGH, "responses"),
        ("openai/gpt-5.6", {}, "responses"),
        ("gpt-5.6", {"reasoning_effort": "none"}, "direct"),
        ("gpt-astra-latest", {}, "responses"),
        ("claude-opus-5", {}, "messages"),
        ("gemini/gemini-3.1-pro-preview", {}, "gemini"),
        ("openrouter/acme/big", {}, "direct"),
        ("deepseek/deepseek-v4-pro", {}, "direct"),
        ("gemini/gemma-3-27b-it", {}, "litellm"),
        ("azure/mine", {"api_version": "2025-04-01-preview"}, "litellm"),
        ("mistral/mistral-large-latest", {}, "litellm"),
    ],
)
@pytest.mark.parametrize("api_base", [[], "http://127.0.0.1:9/v1"])
def test_the_wire_that_an_agent_gets(model, params, wire, api_base):
    endpoint = planned({"model": model, "params": params, "api_base": api_base})
    assert endpoint.wire_for(endpoint.params | {"tools": TOOLS}) == wire
    assert wire != "responses" or "seed" in endpoint.left_out


@pytest.mark.parametrize(
    ("model", "level", "said"),
    [
        ("claude-opus-5-5", {"reasoning_effort": "none"}, "would still think"),
        ("claude-fable-5-2", {"thinking": {"type": "disabled"}}, "would still think"),
        ("bedrock/us.anthropic.claude-opus-5-5", {"reasoning_effort": "none"}, "would still think"),
        ("gemini/gemini-3.1-pro-preview", {"reasoning_effort": "none"}, "`low` in place of `none`"),
        ("gemini/gemini-3.1-pro-preview", {"thinking": {"type": "disabled"}}, "would still think"),
        ("claude-opus-5", {"reasoning_effort": "minimal"}, "`low` in place of `minimal`"),
        ("claude-haiku-4-5", {"speed": "fast"}, "speed"),
    ],
)
def test_a_level_that_cannot_mean_its_name_is_refused(model, level, said):
    with pytest.raises(InputError, match=f"agents.mine: .*{said}"):
        planned({"model": model}, reasoning={"x": level})


@pytest.mark.parametrize(
    ("agent", "levels"),
    [
        (
            {"model": "claude-haiku-4-5"},
            ({"reasoning_effort": "minimal"}, {"reasoning_effort": "low"}),
        ),
        ({"model": "gpt-5.5", "params": HIGH}, ({}, HIGH)),
        ({"model": "openai/own", "api_base": "http://127.0.0.1:9"}, (HIGH, {"extra_body": HIGH})),
    ],
)
def test_two_levels_that_send_the_same_request_are_refused(agent, levels):
    reasoning = dict(zip("xy", levels, strict=True))
    with pytest.raises(InputError, match=r"agents.mine: the reasoning levels x and y send"):
        planned(agent, reasoning=reasoning)
    planned(agent, reasoning=reasoning, exclude=[{"agent": "mine", "reasoning": "y"}])
