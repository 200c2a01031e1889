"""Reaches any provider through LiteLLM."""

import asyncio
import functools
import warnings
from typing import Any

import orjson

from tausweep.episode.transcript import Json
from tausweep.models.faults import ProviderFault, classify
from tausweep.models.prices import litellm_folder
from tausweep.models.replies import Reply, read_completion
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
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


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


def is_claude(model: str) -> bool:
    """Say whether the model is reached through one of Anthropic's own wire formats."""
    provider = model.partition("/")[0] if "/" in model else "anthropic"
    hosts = ("anthropic", "bedrock", "vertex_ai", "azure_ai", "openrouter")
    return provider in hosts and ("claude" in model or model.startswith("anthropic/"))


class LiteLLMWire(Wire):
    """Speaks any API that LiteLLM does. Some providers there read their keys from `os.environ`."""

    def __init__(self) -> None:
        self.litellm = load_litellm()

    async def send(self, request: Request) -> Reply:
        async with asyncio.timeout(request.timeout):  # LiteLLM's own is for each read
            return await self._send(request)

    async def _send(self, request: Request) -> Reply:
        model = request.endpoint.model
        body = orjson.loads(orjson.dumps(request.body))  # LiteLLM edits what it is given
        if is_claude(model):
            _ask_for_caching(body["messages"])
        # A provider's client insists on a key, which a server of one's own may not want.
        # Only such a server is ever called without OPENAI_API_KEY, as through OPENAI_BASE_URL.
        usual = request.endpoint.usual_key_env
        placeholder = "unset" if usual and (request.api_base or usual == "OPENAI_API_KEY") else None
        call = self.litellm.acompletion if "messages" in body else self.litellm.aembedding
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
            raise _fault_of(error) from None
        headers = _normalized(response._hidden_params.get("additional_headers"))
        return read_completion(response.model_dump(), headers, request.endpoint.keep_reasoning)

    async def close(self) -> None:
        await self.litellm.close_litellm_async_clients()


def _fault_of(error: Exception) -> ProviderFault:
    status = getattr(error, "status_code", None)
    body = getattr(error, "body", None)  # its message leaves out the provider's code
    code = (body.get("code") or "") if isinstance(body, dict) else ""
    response = getattr(error, "response", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(response, "headers", None)
    text = f"{error} {code}".strip()
    return classify(status if isinstance(status, int) else 500, text, _normalized(headers))


def _normalized(headers: Any) -> dict[str, str]:
    items = dict(headers or {}).items()
    return {name.lower().removeprefix("llm_provider-"): str(value) for name, value in items}


def _ask_for_caching(messages: list[Json]) -> None:
    """Mark the first and the last message, since Anthropic caches a prompt only up to a mark.

    The first mark covers what all episodes share, and the last covers this episode.
    """
    for message in (messages[0], messages[-1]):
        if message["content"]:
            message.update(_CACHE_MARK)
