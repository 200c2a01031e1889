"""Speaks OpenAI's Responses API, on which a model keeps its reasoning between tool calls."""

from collections.abc import Sequence

from tausweep.episode.transcript import Json, ToolCall
from tausweep.models.endpoint import Dialect
from tausweep.models.faults import finish_reason
from tausweep.models.replies import Reply, read_call, usage_of
from tausweep.models.wires.history import ItemHistory, plain_text
from tausweep.models.wires.http import HttpWire, functions_of, renamed, settings_of
from tausweep.models.wires.wire import Request

_SAME_NAME = (
    "temperature top_p parallel_tool_calls service_tier store user safety_identifier "
    "prompt_cache_key prompt_cache_retention"
)
_NAMES = {name: name for name in _SAME_NAME.split()} | {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
}


class ResponsesHistory(ItemHistory):
    api = "responses"

    def add(self, message: Json) -> None:
        if (role := message["role"]) == "assistant":
            self.turns += self.items_of(message)
        elif role == "tool":
            result = {"call_id": message["tool_call_id"], "output": plain_text(message)}
            self.turns.append({"type": "function_call_output", **result})
        else:
            content = [{"type": "input_text", "text": plain_text(message)}]
            self.turns.append({"type": "message", "role": role, "content": content})

    @staticmethod
    def text_of(item: Json) -> str | None:
        if item["type"] != "message":
            return None
        if isinstance(parts := item["content"], str):
            return parts
        return "".join(part.get("text") or part.get("refusal") or "" for part in parts)

    @staticmethod
    def thought_of(item: Json) -> str:
        if item["type"] != "reasoning":
            return ""
        return "\n".join(part["text"] for part in item.get("summary") or item.get("content") or [])

    @staticmethod
    def call_of(item: Json) -> ToolCall | None:
        if item["type"] != "function_call":
            return None
        return read_call({"id": item["call_id"], "function": item})

    def text_item(self, text: str, old: Json) -> Json:
        if old:
            return old | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        return {"type": "message", "role": "assistant", "content": text}

    def call_item(self, call: ToolCall, old: Json) -> Json:
        fields = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        return {"type": "function_call", **old, **fields}

    def litellm_items(self, message: Json) -> list[Json]:
        return [
            {"summary": [], **{name: value for name, value in item.items() if value is not None}}
            for item in message.get("reasoning_items") or []
        ]


class ResponsesWire(HttpWire):
    history = ResponsesHistory

    def url(self, base: str, request: Request) -> str:
        return f"{base.removesuffix('/responses')}/responses"

    def body(self, request: Request) -> Json:
        dialect, settings = request.endpoint.dialect, settings_of(request)
        body: Json = {"model": dialect.name, "input": self.translated(request).turns}
        settings.pop("seed", None)
        if "tools" in request.body:
            body["tools"] = self.tools(request, _flat_tools)
        if choice := settings.pop("tool_choice", None):
            named = isinstance(choice, dict) and choice.get("function")
            body["tool_choice"] = {"type": "function", **named} if named else choice
        if effort := settings.pop("reasoning_effort", None):
            body["reasoning"] = effort if isinstance(effort, dict) else {"effort": effort}
        if verbosity := settings.pop("verbosity", None):
            body["text"] = {"verbosity": verbosity}
        if shape := settings.pop("response_format", None):
            flat = {"type": shape["type"], **shape.get("json_schema", {})}
            body.setdefault("text", {})["format"] = flat
        return body | unstored(dialect) | renamed(settings, _NAMES)

    @staticmethod
    def read_bill(answer: Json, request: Request, reply: Reply) -> None:
        usage = answer["usage"]
        read = usage.get("input_tokens_details") or {}
        reply.usage = usage_of(
            usage.get("input_tokens"),
            read.get("cached_tokens"),
            read.get("cache_write_tokens"),
            usage.get("output_tokens"),
            (usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        )
        if isinstance(tier := answer.get("service_tier"), str):
            reply.tier = tier

    @staticmethod
    def read_content(answer: Json, request: Request, reply: Reply) -> None:
        why = (answer.get("incomplete_details") or {}).get("reason")
        ending = finish_reason(why or answer.get("status"), reply.headers)
        reply.body = ResponsesHistory.as_chat(answer["output"])
        if answer.get("status") == "incomplete":
            ending = "length"
        elif "tool_calls" in reply.body:
            ending = "tool_calls"
        reply.finish_reason = ending


def unstored(dialect: Dialect) -> Json:
    """Return the settings under which the provider keeps nothing, and sends reasoning encrypted."""
    return {"store": False} | (
        {"include": ["reasoning.encrypted_content"]} if dialect.reasons else {}
    )


def _flat_tools(tools: Sequence[Json]) -> list[Json]:
    # Unless `strict` is false, the API may make optional arguments required.
    plain = {"type": "function", "parameters": None, "strict": False}
    return [plain | function for function in functions_of(tools)]
