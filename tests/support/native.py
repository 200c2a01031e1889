"""Replies in the form of each provider's API, and a way to send one request over any wire."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tausweep.job.schema import Model, Timeouts
from tausweep.models.calls import EpisodeCalls
from tausweep.models.gateway import CallState, Gateway, GatewaySettings
from tausweep.models.keys import find_variables
from tausweep.models.permits import Permits
from tausweep.models.settings import resolve
from tests.support import shared
from tests.support.provider import Http, calls, completion

# As a job would name it: only its requests with tools go to the Responses API.
MODELS = shared.MODELS | {"responses": ("gpt-5.5", {"reasoning_effort": "high"})}


def responses(*items, **fields):
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    head = {"id": "resp_1", "object": "response", "created_at": 0, "model": "gpt-5.5"}
    echo = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "error": None}
    return Http(
        200, head | echo | {"status": "completed", "output": items, "usage": usage} | fields
    )


def message_item(text, phase="final_answer"):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"type": "message", "id": f"msg_{phase}", "role": "assistant", "status": "completed"}
    return item | {"content": [part], "phase": phase}


def messages(*blocks, **fields):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-opus-5"}
    usage = {"input_tokens": 1000, "output_tokens": 100}
    return Http(200, head | {"content": blocks, "stop_reason": "end_turn", "usage": usage} | fields)


def gemini(*parts, finish="STOP", **fields):
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100}
    content = {"content": {"role": "model", "parts": parts}} if parts else {}
    candidates = [{"finishReason": finish, **content}]
    return Http(200, {"candidates": candidates, "usageMetadata": usage} | fields)


def answer(wire, *items):
    return {"responses": responses, "messages": messages, "gemini": gemini}[wire](*items)


def saying(wire, text):
    """A reply that is this text alone."""
    return {
        "chat": completion(text),
        "responses": responses(message_item(text)),
        "messages": messages({"type": "text", "text": text}),
        "gemini": gemini({"text": text}),
    }[wire]


def wire_of(path):
    ends = {"completions": "chat", "responses": "responses", "messages": "messages"}
    return ends.get(path.rpartition("/")[2], "gemini")


def agent(provider, wire, answer, params=None, **fields):
    """Return a job's agent on this wire, whose server gives `answer(body)`."""
    model, needed = MODELS[wire]
    provider.models[model.rpartition("/")[2]] = answer
    base = provider.root if wire in ("messages", "gemini") else provider.url
    return {"model": model, "api_base": base, "params": needed | (params or {})} | fields


PRIVATE = "cHJpdmF0ZQ=="  # stands for signed or encrypted reasoning
_RESET, _FIND = {"account_id": "A7154"}, {"phone": "555"}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


def _reasoning(number, text):
    summary = [{"type": "summary_text", "text": text}]
    return {
        "type": "reasoning",
        "id": f"rs_{number}",
        "summary": summary,
        "encrypted_content": PRIVATE,
    }


def _function_call(number, name, arguments):
    ids = {"id": f"fc_{number}", "call_id": f"call_{number}", "status": "completed"}
    return {"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)}


# A reply that reasons, speaks, calls a tool, reasons again and calls another.
CALLING = {
    "responses": [
        _reasoning(1, "First this."),
        message_item("One moment.", "commentary"),
        _function_call(1, "reset_port", _RESET),
        _reasoning(2, "Then that."),
        _function_call(2, "find_account", _FIND),
    ],
    "messages": [
        {"type": "thinking", "thinking": "First this.", "signature": PRIVATE},
        {"type": "text", "text": "One moment."},
        {"type": "tool_use", "id": "toolu_1", "name": "reset_port", "input": _RESET},
        {"type": "redacted_thinking", "data": PRIVATE},
        {"type": "thinking", "thinking": "Then that.", "signature": PRIVATE},
        {"type": "tool_use", "id": "toolu_2", "name": "find_account", "input": _FIND},
    ],
    "gemini": [
        {"text": "First this.", "thought": True},
        {"text": "One moment."},
        {"functionCall": {"name": "reset_port", "args": _RESET}, "thoughtSignature": PRIVATE},
        {"text": "Then that.", "thought": True},
        {"functionCall": {"name": "find_account", "args": _FIND}},
    ],
}
SPEAKING = {
    "responses": [_reasoning(1, "Hm."), message_item("Help.")],
    "messages": [CALLING["messages"][0], {"type": "text", "text": "Help."}],
    "gemini": [{"text": "Help.", "thoughtSignature": PRIVATE}],
}


def resetting(provider, wire, items=None):
    """Return an agent that resets the port with the reply in CALLING, and then says so."""

    def reply(body):
        if _has_result(body):
            return saying(wire, "Fixed.")
        if wire == "chat":
            return calls(("call_1", "reset_port", _RESET))
        return answer(wire, *items or CALLING[wire])

    return agent(provider, wire, reply)


def _has_result(body):
    marks = ("tool_call_id", "function_call_output", "tool_result", "unctionResponse", "n_response")
    return any(mark in json.dumps(body) for mark in marks)


def returned(wire, body):
    """Return the items of a request that are the model's first reply."""
    if wire == "responses":
        kinds = [item["type"] for item in body["input"]]
        start = 1 + [item.get("role") for item in body["input"]].index("user")
        return body["input"][start : kinds.index("function_call_output")]
    turns = body.get("messages") or body.get("contents") or []
    own = next(turn for turn in turns[1:] if turn["role"] != "user")
    return own.get("content") or own.get("parts")


def sent_to_agent(provider):
    return [seen.body for seen in provider.seen if seen.body.get("model") != "user"]


def complete(model, history, tools=(), choice=None, defaults=None, **params):
    """Make one call as an agent's, and return the reply with the records of what was paid."""
    endpoint = resolve("agents.a", "agent", Model(**model), defaults or {}, True, bool(tools))
    settings = GatewaySettings([endpoint], {}, 1, Timeouts(), find_variables([Path()], []))

    async def call():
        gateway = Gateway(settings, Permits(lambda: None))
        state = CallState(1, "1", time.time(), trial_seed=7)
        calls = EpisodeCalls(gateway, {"agent": 0}, state, {}, lambda *_: None)
        try:
            said = await calls.complete("agent", history, tools, choice, params=params or None)
        finally:
            await gateway.close()
        return said, calls.records

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, call()).result()
