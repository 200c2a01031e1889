"""Reads a chat completion in OpenAI's form, which every wire returns."""

import base64
import json
import re
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from tausweep.episode.faults import Reason
from tausweep.episode.transcript import Json, Message, ToolCall, storable
from tausweep.models.faults import ProviderFault, classify
from tausweep.models.prices import Usage

# These fields hold signed or encrypted thinking, which a provider needs back unchanged.
_SIGNED = ("thinking_blocks", "reasoning_items", "reasoning_details", "extra_content")
_SIGNED_INSIDE = ("thought_signatures", "thought_signature", "reasoning_details")
_MAY_BE_SIGNED = frozenset((*_SIGNED, "provider_specific_fields"))
_PLAIN_REASONING = ("reasoning_content", "reasoning")
# Some chat templates open the block themselves, and a reply may end before it closes.
_THINK = re.compile(r"(?:\s*<think>)?(.*?)</think>|\s*<think>(.*)", re.DOTALL)


class Reply(NamedTuple):
    """A provider's answer to one request."""

    body: Json  # the message or the embeddings, as the cache keeps them
    usage: Usage | None
    finish_reason: str | None = None
    headers: Mapping[str, str] = {}
    message: Message | None = None  # the reply, where it has been read already


def read_completion(body: Any, headers: Mapping[str, str], keep_reasoning: bool) -> Reply:
    if isinstance(body, dict) and isinstance(error := body.get("error"), dict):
        code = error.get("code")  # some gateways report a failure under status 200
        raise classify(code if isinstance(code, int) else 502, json.dumps(error), headers)
    try:
        usage = read_usage(body.get("usage"))
        if "choices" not in body:
            return Reply({"embeddings": _packed(body["data"])}, usage, None, headers)
        choice = (body["choices"] or [{"message": {}}])[0]  # no choice is billed, as an empty reply
        reply = {name: value for name, value in choice["message"].items() if value is not None}
        message = read_message(reply, keep_reasoning)
    except (KeyError, TypeError, AttributeError, ValueError, struct.error):
        raise ProviderFault(Reason.OUTAGE, f"not a chat completion: {body!r}") from None
    finish_reason = choice.get("finish_reason")
    return Reply(reply, usage, finish_reason and str(finish_reason), headers, message)


def _packed(data: list[Json]) -> list[str]:
    """Return vectors as base64 of 32-bit floats, which is the form that some servers send."""
    vectors = (entry["embedding"] for entry in sorted(data, key=lambda e: e.get("index") or 0))
    return [
        v if isinstance(v, str) else base64.b64encode(struct.pack(f"<{len(v)}f", *v)).decode()
        for v in vectors
    ]


def read_usage(usage: Json | None) -> Usage | None:
    if not usage or not usage.get("prompt_tokens"):  # LiteLLM fills a missing count with 0
        return None
    read = usage.get("prompt_tokens_details") or {}
    reasoning = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
    prompt, output = int(usage["prompt_tokens"]), int(usage.get("completion_tokens") or 0)
    if usage.get("total_tokens") == prompt + output + reasoning:  # counted beside the output
        output += reasoning
    cached = int(read.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0)
    written = int(read.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0)
    return Usage(prompt, cached, written, output, reasoning)


def read_message(reply: Json, keep_reasoning: bool) -> Message:
    content = reply.get("content") or reply.get("refusal") or reply.get("content")
    if isinstance(content, list):
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    plain: Json = {}
    if not reply.keys().isdisjoint(_PLAIN_REASONING):
        plain = {name: storable(reply[name]) for name in _PLAIN_REASONING if reply.get(name)}
    if content and "think>" in content and (thought := _THINK.match(content)):
        content = content[thought.end() :]
        plain = plain or {"reasoning_content": storable(thought[1] or thought[2] or "")}
    return Message(
        "assistant",
        content and storable(content),
        [_read_call(call) for call in reply.get("tool_calls") or []],
        reasoning=next(iter(plain.values()), None) or None,
        carry=_signed(reply) | (plain if keep_reasoning else {}),
    )


def _read_call(call: Json) -> ToolCall:
    function = call.get("function") or {}
    arguments = function.get("arguments")
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else json.dumps(arguments)
    texts = (str(call.get("id") or ""), str(function.get("name") or ""), arguments)
    return ToolCall(storable(texts[0]), storable(texts[1]), storable(texts[2]), _signed(call))


def _signed(fields: Json) -> Json:
    if _MAY_BE_SIGNED.isdisjoint(fields):
        return {}
    carry = {name: fields[name] for name in _SIGNED if fields.get(name)}
    special = fields.get("provider_specific_fields") or {}
    if inner := {name: special[name] for name in _SIGNED_INSIDE if special.get(name)}:
        carry["provider_specific_fields"] = inner
    return carry
