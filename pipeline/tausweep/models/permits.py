"""Makes a worker's calls wait for the limiter's permits, which it asks for in batches."""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tausweep.models.faults import ProviderFault, number

# After a 429, calls need permits for this many seconds, by when the limiter has heard of it.
PACE_AFTER_429 = 2.0
_NEARLY_SPENT = 0.2
_SHORTEST_DELAY = 0.001  # in seconds: the event loop cannot time a shorter one
# OpenAI's and Anthropic's headers: a limit a minute, what is left of it, and if it is in tokens.
_LIMIT_HEADERS = [
    (form.format("limit", unit), form.format("remaining", unit), unit == "tokens")
    for form in ("x-ratelimit-{0}-{1}", "anthropic-ratelimit-{1}-{0}")
    for unit in ("requests", "tokens")
]


class PermitRequest(NamedTuple):
    id: int
    pool: str
    tokens: int
    opens_episode: bool


class Grant(NamedTuple):
    id: int
    delay: float


@dataclass(slots=True)
class Traffic:
    """The requests sent to one pool's provider since the last batch, and how it answered them."""

    sent: int = 0
    throttled: int = 0
    retry_after: float | None = None
    advertised: float | None = None  # requests a second, from headers, when they show little left
    waits: list[float] = field(default_factory=list)  # seconds, for each permit


@dataclass
class PermitBatch:
    asks: list[PermitRequest] = field(default_factory=list)
    settled: list[tuple[int, int]] = field(default_factory=list)  # an ask's id, and tokens used
    traffic: defaultdict[str, Traffic] = field(default_factory=lambda: defaultdict(Traffic))


class Permits:
    def __init__(self, notify: Callable[[], None]) -> None:
        self.paced: frozenset[str] = frozenset()
        self.notify = notify
        self.batch = PermitBatch()
        self.held = 0
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._paced_until: dict[str, float] = {}

    def needed(self, pool: str) -> bool:
        return pool in self.paced or self._paced_until.get(pool, 0) > time.monotonic()

    async def acquire(self, pool: str, tokens: int, opens_episode: bool) -> int:
        """Wait for a turn, and return the id to settle."""
        ask = PermitRequest(next(self._ids), pool, tokens, opens_episode)
        self._waiting[ask.id] = turn = asyncio.get_running_loop().create_future()
        self.batch.asks.append(ask)
        asked_at = time.monotonic()
        self.notify()
        try:
            await turn
        except asyncio.CancelledError:
            self.batch.settled.append((ask.id, 0))
            raise
        finally:
            del self._waiting[ask.id]
        self.held += 1
        self.batch.traffic[pool].waits.append(time.monotonic() - asked_at)
        return ask.id

    def settle(self, permit: int, tokens: int) -> None:
        self.held -= 1
        self.batch.settled.append((permit, tokens))
        self.notify()

    def grant(self, grants: Iterable[Grant]) -> None:
        for permit, delay in grants:
            if delay < _SHORTEST_DELAY:
                self._release(permit)
            else:
                asyncio.get_running_loop().call_later(delay, self._release, permit)

    def _release(self, permit: int) -> None:
        if (turn := self._waiting.get(permit)) and not turn.done():
            turn.set_result(None)

    def note_sent(self, pool: str) -> None:
        self.batch.traffic[pool].sent += 1

    def note_throttled(self, pool: str, fault: ProviderFault) -> None:
        traffic = self.batch.traffic[pool]
        traffic.throttled += 1
        if fault.retry_after is not None:
            traffic.retry_after = max(traffic.retry_after or 0, fault.retry_after)
        self._paced_until[pool] = time.monotonic() + PACE_AFTER_429

    def note_headers(self, pool: str, headers: Mapping[str, str], tokens_a_call: float) -> None:
        for whole, remaining, in_tokens in _LIMIT_HEADERS:
            if whole not in headers:
                continue
            limit, left = number(headers, whole), number(headers, remaining)
            if limit and left is not None and left < _NEARLY_SPENT * limit:
                rate = limit / (tokens_a_call if in_tokens else 1) / 60
                traffic = self.batch.traffic[pool]
                traffic.advertised = min(traffic.advertised or rate, rate)

    def take(self) -> PermitBatch:
        batch, self.batch = self.batch, PermitBatch()
        return batch
