"""Speaks the Gemini API's generateContent."""

import base64
import json
import re
from collections.abc import Sequence

import orjson

from tausweep.episode.faults import Reason
from tausweep.episode.transcript import Json, ToolCall
from tausweep.models.endpoint import Dialect
from tausweep.models.faults import ProviderFault, finish_reason
from tausweep.models.replies import Reply, usage_of
from tausweep.models.wires.gemini_schema import parameters_of
from tausweep.models.wires.history import ItemHistory, arguments_of, plain_text
from tausweep.models.wires.http import HttpWire, functions_of, renamed, settings_of, take_reasoning
from tausweep.models.wires.wire import Request, Untranslatable

SIGNATURE = "thoughtSignature"
IN_ID = "__thought__"  # LiteLLM appends this and a call's signature to its id
# Google's documented signature for a call that the model did not write.
_UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
_BEFORE_GEMINI_3 = re.compile(r"gemini-(?:[12]\b|exp)")
_NAMES = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "stop": "stopSequences",
    "max_tokens": "maxOutputTokens",
    "max_completion_tokens": "maxOutputTokens",
}
_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}
_TIERS = ("flex", "priority", "standard")


class GeminiHistory(ItemHistory):
    api = "gemini"

    def __init__(self, dialect: Dialect, opening: Json | None) -> None:
        super().__init__(dialect, opening)
        self._checks_signatures = not _BEFORE_GEMINI_3.match(dialect.name)
        self._calls: dict[str, Json] = {}  # how a result names each call, by our id for it
        self._last_role = ""

    def add(self, message: Json) -> None:
        role = message["role"]
        if role == "assistant":
            parts = self._reply(message)
        elif role == "tool":
            if message["tool_call_id"] not in self._calls:
                raise Untranslatable
            result = {"response": _as_object(plain_text(message))}
            parts = [{"functionResponse": self._calls[message["tool_call_id"]] | result}]
        else:
            parts = [{"text": plain_text(message) or " "}]
        if role in ("system", "developer"):
            if self.turns:
                raise Untranslatable
            self.system += parts
        elif parts:
            if role != self._last_role:
                self.turns.append({"role": "model" if role == "assistant" else "user", "parts": []})
            self.turns[-1]["parts"] += parts
            self._last_role = role

    def _reply(self, message: Json) -> list[Json]:
        parts = self.items_of(message)
        places = [n for n, part in enumerate(parts) if self.call_of(part)]
        for call, place in zip(message.get("tool_calls") or [], places, strict=True):
            written = parts[place]["functionCall"]
            self._calls[call["id"]] = {n: written[n] for n in ("name", "id") if n in written}
        if not any(SIGNATURE in part for part in parts):
            litellms = (message.get("provider_specific_fields") or {}).get("thought_signatures")
            if litellms and parts:
                place = places[0] if places else -1
                parts[place] = parts[place] | {SIGNATURE: litellms[0]}
            elif places and self._checks_signatures:
                parts[places[0]] = parts[places[0]] | {SIGNATURE: _UNSIGNED}
        return parts

    @staticmethod
    def text_of(item: Json) -> str | None:
        return None if item.get("thought") else item.get("text")

    @staticmethod
    def thought_of(item: Json) -> str:
        return item.get("text", "") if item.get("thought") else ""

    @staticmethod
    def call_of(item: Json) -> ToolCall | None:
        if not (call := item.get("functionCall")):
            return None
        arguments = json.dumps(call.get("args") or {}, default=lambda _: {})
        return ToolCall(call.get("id") or "", call["name"], arguments)

    def text_item(self, text: str, old: Json) -> Json:
        return old | {"text": text}

    def call_item(self, call: ToolCall, old: Json) -> Json:
        call_id, _, signature = call.id.partition(IN_ID)
        fields = {"name": call.name, "args": arguments_of(call)}
        if "id" in old["functionCall"] if old else self._checks_signatures:
            fields["id"] = call_id
        litellms = call.carry.get("provider_specific_fields") or {}
        signature = litellms.get("thought_signature") or signature
        return ({SIGNATURE: signature} if signature else {}) | old | {"functionCall": fields}

    def litellm_items(self, message: Json) -> list[Json]:
        return []  # LiteLLM keeps signatures with the calls and the message, and not apart


class GeminiWire(HttpWire):
    history = GeminiHistory

    def url(self, base: str, request: Request) -> str:
        return f"{base}/models/{request.endpoint.dialect.name}:generateContent"

    def headers(self, request: Request) -> dict[str, str]:
        return {"x-goog-api-key": request.api_key} if request.api_key else {}

    def body(self, request: Request) -> Json:
        settings, history = settings_of(request), self.translated(request)
        if "extra_body" in request.body:  # LiteLLM merges it into the nested settings
            raise Untranslatable
        body: Json = {"contents": history.turns}
        if history.system:
            body["systemInstruction"] = {"parts": history.system}
        if "tools" in request.body:
            body["tools"] = self.tools(request, _declarations)
        if isinstance(choice := settings.get("tool_choice"), str) and choice in _MODES:
            mode = _MODES[settings.pop("tool_choice")]
            body["toolConfig"] = {"functionCallingConfig": {"mode": mode}}
        if settings.get("service_tier") in _TIERS:
            body["serviceTier"] = settings.pop("service_tier")
        if isinstance(settings.get("stop"), str):
            settings["stop"] = [settings["stop"]]
        reasoning = take_reasoning(request, settings) or {}
        if config := renamed(settings, _NAMES) | reasoning:
            body["generationConfig"] = config
        return body

    @staticmethod
    def read_bill(answer: Json, request: Request, reply: Reply) -> None:
        usage = answer["usageMetadata"]  # it leaves out any count that is 0
        prompt, output = usage.get("promptTokenCount"), usage.get("candidatesTokenCount", 0)
        thoughts = usage.get("thoughtsTokenCount", 0)
        if (
            usage.get("totalTokenCount") != prompt + output
        ):  # counted beside the output, as is usual
            output += thoughts
        reply.usage = usage_of(prompt, usage.get("cachedContentTokenCount"), 0, output, thoughts)
        tier = usage.get("serviceTier") or reply.headers.get("x-gemini-service-tier")
        reply.tier = tier and tier.lower()

    @staticmethod
    def read_content(answer: Json, request: Request, reply: Reply) -> None:
        if blocked := (answer.get("promptFeedback") or {}).get("blockReason"):
            said = f"the prompt was blocked as `{blocked}`"
            raise ProviderFault(Reason.CONTENT_FILTER, said, reply.headers)
        if not answer.get("candidates"):
            raise ProviderFault(Reason.OUTAGE, "the reply has no candidates", reply.headers)
        candidate = answer["candidates"][0]
        ending = finish_reason(candidate.get("finishReason"), reply.headers)
        reply.body = GeminiHistory.as_chat((candidate.get("content") or {}).get("parts") or [])
        for place, call in enumerate(calls := reply.body.get("tool_calls", [])):
            call["id"] = call["id"] or f"call_{len(request.body['messages'])}_{place}"
        reply.finish_reason = "tool_calls" if calls and ending == "stop" else ending


def _as_object(result: str) -> object:
    """A tool's result must be an object. One that is JSON goes as it is, and any other as text."""
    try:
        is_object = result.lstrip().startswith("{") and isinstance(orjson.loads(result), dict)
    except ValueError:
        is_object = False
    return orjson.Fragment(result) if is_object else {"content": result}


def _declarations(tools: Sequence[Json]) -> list[Json]:
    declared = []
    for function in functions_of(tools):
        named = {name: function[name] for name in ("name", "description") if name in function}
        declared.append(named | parameters_of(function.get("parameters")))
    return [{"functionDeclarations": declared}]
