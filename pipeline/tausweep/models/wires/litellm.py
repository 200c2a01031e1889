"""Reaches any provider through LiteLLM."""

import asyncio
import contextlib
import functools
import json
import warnings
from collections.abc import Mapping
from typing import Any

import orjson

from tausweep.episode.faults import Reason
from tausweep.episode.transcript import Json
from tausweep.models.faults import ProviderFault, classify
from tausweep.models.hosts import is_claude
from tausweep.models.prices import litellm_folder
from tausweep.models.replies import ITEMS, Reply
from tausweep.models.wires.chat import CACHE_MARK, ChatWire, as_sent
from tausweep.models.wires.gemini import SIGNATURE
from tausweep.models.wires.litellm_logs import statuses, watching_logs
from tausweep.models.wires.responses import unstored
from tausweep.models.wires.wire import Request, Wire
from tausweep.variables import callers_variables, temporary_variables

_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
NO_DOWNLOADS = {f"LITELLM_LOCAL_{name}": "True" for name in _DOWNLOADS}


def litellm_variables() -> dict[str, str]:
    """Return the variables under which LiteLLM downloads nothing and caps no connections.

    It reads some at import and others at a later call, so they must be set whenever it is used.
    """
    defaults = {
        "LITELLM_MODE": "PRODUCTION",  # otherwise it loads whatever .env file it finds
        "AIOHTTP_CONNECTOR_LIMIT": "100000",
        "AIOHTTP_CONNECTOR_LIMIT_PER_HOST": "100000",
    }
    # LiteLLM sets this one itself. Naming it here has it removed afterwards.
    tokenizers = {"TIKTOKEN_CACHE_DIR": str(litellm_folder() / "litellm_core_utils/tokenizers")}
    own = callers_variables()
    return {name: own.get(name, v) for name, v in defaults.items()} | NO_DOWNLOADS | tokenizers


@functools.cache
def load_litellm() -> Any:
    """Import LiteLLM, which takes seconds."""
    with temporary_variables(litellm_variables()):
        import litellm

    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    warnings.filterwarnings("ignore", "Pydantic serializer warnings")
    warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier")
    return litellm


class LiteLLMWire(Wire):
    """Speaks any API that LiteLLM does. It reads `os.environ`, so it is lent the variables."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._lent = contextlib.ExitStack()
        self._lent.enter_context(temporary_variables({**variables, **litellm_variables()}))
        self.litellm = load_litellm()
        self._lent.enter_context(watching_logs())

    async def send(self, request: Request) -> Reply:
        async with asyncio.timeout(request.timeout):  # LiteLLM's own is for each read
            return await self._send(request)

    async def _send(self, request: Request) -> Reply:
        model = request.endpoint.model
        body = orjson.loads(orjson.dumps(request.body))  # LiteLLM edits what it is given
        if messages := body.get("messages"):
            messages[:] = map(_for_litellm, messages)
            if request.opening:
                messages.insert(1, dict(request.opening))
            if is_claude(model):
                _ask_for_caching(messages)
        if request.endpoint.on_responses(body):
            body = unstored(request.endpoint.dialect) | body
        # A provider's client insists on a key, which a server of one's own may not want.
        # Only such a server is ever called without OPENAI_API_KEY, as through OPENAI_BASE_URL.
        usual = request.endpoint.usual_key_env
        placeholder = "unset" if usual and (request.api_base or usual == "OPENAI_API_KEY") else None
        call = self.litellm.acompletion if "messages" in body else self.litellm.aembedding
        answered: list[object] = []
        statuses.set(answered)
        try:
            response = await call(
                model=model,
                api_base=request.api_base,
                api_key=request.api_key or placeholder,
                timeout=request.timeout,
                num_retries=0,
                max_retries=0,
                drop_params=False,
                **body,
            )
        except Exception as error:  # LiteLLM lets some errors of its providers' SDKs through
            fault = _fault_of(error)
            if answered[-1:] == [200]:
                fault.billed = Reply({}, None)
                if fault.reason is Reason.REJECTED:  # it is the reply that LiteLLM cannot take
                    fault.reason = Reason.OUTAGE
            raise fault from None
        headers = _normalized(response._hidden_params.get("additional_headers"))
        return ChatWire.read(response.model_dump(), headers, request)

    async def close(self) -> None:
        with self._lent:
            await self.litellm.close_litellm_async_clients()


def _for_litellm(message: Json) -> Json:
    """Move the signed reasoning that one of our wires kept to where LiteLLM looks for it."""
    own, sent = message.get(ITEMS) or {}, as_sent(message)
    api, items = own.get("api"), own.get("items", [])
    if api == "responses":
        sent["reasoning_items"] = [item for item in items if item["type"] == "reasoning"]
    elif api == "messages":
        sent["thinking_blocks"] = [item for item in items if item["type"].endswith("thinking")]
    elif api == "gemini" and (signed := [item[SIGNATURE] for item in items if SIGNATURE in item]):
        if calls := sent.get("tool_calls"):
            calls[0]["provider_specific_fields"] = {"thought_signature": signed[0]}
        else:
            sent["provider_specific_fields"] = {"thought_signatures": signed}
    return sent


def _fault_of(error: Exception) -> ProviderFault:
    status = getattr(error, "status_code", None)
    body = getattr(error, "body", None)  # its message leaves out the provider's code
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    text = f"{error} {json.dumps(body, default=str)}" if body else str(error)
    return classify(status if isinstance(status, int) else 500, text, _normalized(headers))


def _normalized(headers: Any) -> dict[str, str]:
    items = dict(headers or {}).items()
    return {name.lower().removeprefix("llm_provider-"): str(value) for name, value in items}


def _ask_for_caching(messages: list[Json]) -> None:
    """Mark the first and the last message, since Anthropic caches a prompt only up to a mark.

    The first mark covers what all episodes share, and the last covers this episode.
    """
    for message in (messages[0], messages[-1]):
        if message.get("content"):
            message.update(CACHE_MARK)
