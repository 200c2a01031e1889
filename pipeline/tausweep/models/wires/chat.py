"""Posts requests directly to an OpenAI-compatible server."""

import functools
import json

import aiohttp

from tausweep.episode.faults import Reason
from tausweep.models.encoding import UNSORTED
from tausweep.models.faults import ProviderFault, classify
from tausweep.models.replies import Reply, read_completion
from tausweep.models.wires.wire import Request, Wire

PREFIXES = {"openai/": "OPENAI_API_KEY", "hosted_vllm/": "HOSTED_VLLM_API_KEY"}


def served_name(model: str) -> str:
    return model.partition("/")[2] if model.startswith(tuple(PREFIXES)) else model


@functools.lru_cache(maxsize=8)
def _client_timeout(seconds: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=seconds, sock_connect=30)


class ChatWire(Wire):
    """Speaks OpenAI's Chat and Embeddings APIs. A job selects it with `transport: direct`."""

    def __init__(self) -> None:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def send(self, request: Request) -> Reply:
        body = {"model": served_name(request.endpoint.model), **request.body}
        headers = {"Content-Type": "application/json", **body.pop("extra_headers", {})}
        body.update(body.pop("extra_body", {}))
        if request.api_key:
            headers["Authorization"] = f"Bearer {request.api_key}"
        url = f"{request.api_base}/{'chat/completions' if 'messages' in body else 'embeddings'}"
        # With a second piece, `join` always copies, which frees orjson's oversized buffer.
        data = b"".join([*request.encoder.pieces(body, UNSORTED), b""])
        timeout = _client_timeout(request.timeout)
        try:
            response = await self.session.post(
                url, data=data, headers=headers, allow_redirects=False, timeout=timeout
            )
            text = (await response.read()).decode(errors="replace")  # it releases the connection
        except (aiohttp.ClientError, OSError) as error:
            if type(error) is TimeoutError and error.errno is None:  # ours, and not the system's
                raise
            raise ProviderFault(Reason.OUTAGE, f"{type(error).__name__}: {error}") from None
        if response.status != 200:
            raise classify(response.status, text, response.headers)
        try:
            answer = json.loads(text)
        except ValueError:
            raise ProviderFault(Reason.OUTAGE, f"not JSON: {text}") from None
        return read_completion(answer, response.headers, request.endpoint.keep_reasoning)

    async def close(self) -> None:
        await self.session.close()
