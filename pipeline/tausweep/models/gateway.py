"""Sends one request to its provider: within the limits, with retries, and with failover."""

import functools
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

import tenacity

from tausweep.episode.faults import Blame, EpisodeFault, Reason
from tausweep.episode.task import Task
from tausweep.episode.transcript import Json, Role, storable
from tausweep.job.schema import Limit, Timeouts
from tausweep.models.encoding import Encoder
from tausweep.models.endpoint import Endpoint
from tausweep.models.faults import TRANSIENT, ProviderFault
from tausweep.models.keys import Redactor
from tausweep.models.limiter import matches
from tausweep.models.permits import Permits
from tausweep.models.quirks import Quirks
from tausweep.models.replies import Reply
from tausweep.models.wires.chat import ChatWire
from tausweep.models.wires.litellm import LiteLLMWire
from tausweep.models.wires.standin import StandinWire
from tausweep.models.wires.wire import Request, Wire

LONGEST_BACKOFF = 60.0
REPLICA_COOLDOWN = 30.0  # seconds for which new episodes avoid a replica that failed
OUTPUT_GUESS = 250  # tokens reserved for a reply, unless the request sets its own maximum
_WIRES: dict[str, Callable[[], Wire]] = {
    "direct": ChatWire,
    "litellm": LiteLLMWire,
    "standin": StandinWire,
}


@dataclass(frozen=True)
class GatewaySettings:
    """The settings that all workers' gateways share. `variables` holds the providers' keys."""

    endpoints: Sequence[Endpoint]
    limits: Mapping[str, Limit]
    attempts: int
    timeouts: Timeouts
    variables: Mapping[str, str] = field(repr=False)
    former_headers: Sequence[Json] = field(default=(), repr=False)  # see Manifest

    def redactor(self) -> Redactor:
        return Redactor(self.variables, (endpoint.key_variable for endpoint in self.endpoints))


@dataclass(slots=True)
class CallState:
    """The state that the gateway keeps for one episode between its calls."""

    episode: int
    seed: str
    time_left: float
    task: Task | None = None  # for the stand-ins
    trial_seed: int | None = None
    replicas: dict[str, int] = field(default_factory=dict)
    encoder: Encoder = field(default_factory=Encoder)
    has_reply: bool = False
    halt: EpisodeFault | None = None  # raised in place of the next request
    sending: int = 0  # requests on the wire, which a stop should let finish


@dataclass(slots=True)
class Answer:
    """A reply, with the time and the retries that it took."""

    reply: Reply
    started_at: float
    latency: float
    retries: int


class Gateway:
    """The gateway through which one worker sends all its model calls."""

    def __init__(self, settings: GatewaySettings, permits: Permits) -> None:
        self.settings = settings
        self.endpoints = settings.endpoints
        self.permits = permits
        self.redact = settings.redactor()
        self.answered: Counter[int] = Counter()  # by endpoint, since the last batch
        self.retries = 0
        self._wires = {name: _WIRES[name]() for name in {e.transport for e in self.endpoints}}
        self._avoid_until: dict[str, float] = {}
        self.quirks = [Quirks(endpoint) for endpoint in self.endpoints]
        self._share_used = [1.0] * len(self.endpoints)  # of the tokens that a call might use

    async def close(self) -> None:
        for wire in self._wires.values():
            await wire.close()

    async def send(self, role: Role, index: int, body: Json, size: int, state: CallState) -> Answer:
        """Send a request of `size` bytes to an endpoint. Raises EpisodeFault if no reply comes."""
        endpoint = self.endpoints[index]
        guess = OUTPUT_GUESS if "messages" in body else 0
        output = body.get("max_completion_tokens") or body.get("max_tokens") or guess
        tokens = size // 4 + int(output)
        for pattern, limit in self.settings.limits.items():
            if limit.tpm and tokens > limit.tpm and matches(pattern, endpoint.model):
                detail = (
                    f"{endpoint.key}: one request of about {tokens:,} tokens is more than "
                    f"limits.{pattern}.tpm ({limit.tpm:,.0f}). Raise that limit."
                )
                raise EpisodeFault(Reason.OVER_TOKEN_LIMIT, Blame.HARNESS, detail, index)
        likely = round(tokens * self._share_used[index]) or 1
        attempt = functools.partial(self._attempt, self.quirks[index], body, likely, state)
        try:
            try:
                answer = await attempt()
            except ProviderFault as fault:
                answer = await self._retry(attempt, fault, state)
        except ProviderFault as fault:
            said = storable(" ".join(self.redact(str(fault)).split())[:500])
            detail = f"{endpoint.key}: {endpoint.model}: {said}"
            if fault.reason is Reason.CONTEXT_OVERFLOW:
                raise EpisodeFault(fault.reason, Blame.of(role), detail) from None
            raise EpisodeFault(fault.reason, Blame.PROVIDER, detail, index) from None
        self.answered[index] += 1
        self.quirks[index].has_answered = True
        if usage := answer.reply.usage:
            share = (usage.input_tokens + usage.output_tokens) / max(tokens, 1)
            self._share_used[index] += (share - self._share_used[index]) / 8
        return answer

    async def _retry(
        self, attempt: Callable[[], Awaitable[Answer]], first: ProviderFault, state: CallState
    ) -> Answer:
        """Retry a request after its first fault.

        The first attempt is made without tenacity, which on every call costs a seventh of the CPU.
        """
        retrying = tenacity.AsyncRetrying(
            stop=tenacity.stop_after_attempt(self.settings.attempts),
            retry=tenacity.retry_if_exception(lambda e: _is_transient(e) and not state.halt),
            wait=_backoff,
            reraise=True,
        )
        async for turn in retrying:
            with turn:
                if not (retries := turn.retry_state.attempt_number - 1):
                    raise first
                self.retries += 1
                answer = await attempt()
        answer.retries = retries
        return answer

    async def _attempt(self, quirks: Quirks, body: Json, tokens: int, state: CallState) -> Answer:
        """Send a request, and send it again for each new quirk that a refusal shows."""
        while True:
            sent = quirks.adapt(body)
            try:
                return await self._request(quirks.endpoint, sent, tokens, state)
            except ProviderFault as fault:
                if not quirks.learn(sent, fault):
                    raise

    async def _request(
        self, endpoint: Endpoint, body: Json, tokens: int, state: CallState
    ) -> Answer:
        pool, permit, used = endpoint.pool, None, tokens
        if state.halt:
            raise state.halt
        if state.time_left <= 0:
            detail = "the episode outlasted `timeouts.episode`"
            raise EpisodeFault(Reason.EPISODE_TIMEOUT, Blame.PROVIDER, detail)
        if self.permits.needed(pool):
            permit = await self.permits.acquire(pool, tokens, not state.has_reply)
        base = self._replica(endpoint, state)
        key = self.settings.variables.get(endpoint.key_variable or "")
        timeout = min(self.settings.timeouts.call, state.time_left)
        request = Request(endpoint, base, key, body, state.encoder, timeout, state.task, state.seed)
        self.permits.note_sent(pool)
        state.sending += 1
        started_at, start = time.time(), time.monotonic()
        try:
            try:
                reply = await self._wires[endpoint.transport].send(request)
            except TimeoutError:
                raise ProviderFault(Reason.OUTAGE, f"no reply in {timeout:g} s") from None
            if usage := reply.usage:
                used = usage.input_tokens + usage.output_tokens
            self.permits.note_headers(pool, reply.headers, used)
            state.has_reply = True
            return Answer(reply, started_at, time.monotonic() - start, 0)
        except ProviderFault as fault:
            self.permits.note_headers(pool, fault.headers, tokens)
            if fault.reason is Reason.RATE_LIMITED:
                used = 0
                self.permits.note_throttled(pool, fault)
            elif fault.reason is Reason.OUTAGE and base:
                self._avoid_until[base] = time.monotonic() + REPLICA_COOLDOWN
                state.replicas[pool] += 1
            raise
        finally:
            state.sending -= 1
            state.time_left -= time.monotonic() - start
            if permit is not None:
                self.permits.settle(permit, used)

    def _replica(self, endpoint: Endpoint, state: CallState) -> str | None:
        """Return the episode's server. It stays on one, whose prefix cache holds its messages."""
        bases = endpoint.api_bases
        if not bases:
            return None
        if endpoint.pool not in state.replicas:
            now = time.monotonic()
            healthy = [n for n, base in enumerate(bases) if self._avoid_until.get(base, 0) < now]
            state.replicas[endpoint.pool] = healthy[state.episode % len(healthy)] if healthy else 0
        return bases[state.replicas[endpoint.pool] % len(bases)]


def _is_transient(error: BaseException) -> bool:
    return isinstance(error, ProviderFault) and error.reason in TRANSIENT


def _backoff(state: tenacity.RetryCallState) -> float:
    fault = state.outcome and state.outcome.exception()
    asked = fault.retry_after if isinstance(fault, ProviderFault) else None
    ceiling = min(0.5 * 2.0 ** min(state.attempt_number - 1, 10), LONGEST_BACKOFF)
    return max(asked or 0.0, random.uniform(ceiling / 2, ceiling))
