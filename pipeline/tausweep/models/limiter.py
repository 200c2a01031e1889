"""Gives each call of a run a time to start, so that quotas hold over all workers together."""

import fnmatch
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

from tausweep.job.schema import Limit
from tausweep.models.adaptive_rate import AdaptiveRate
from tausweep.models.endpoint import Endpoint
from tausweep.models.permits import Grant, PermitBatch, PermitRequest

HORIZON = 0.3  # permits are given this many seconds early, to cover their delivery to the worker
MARGIN = 0.985  # the share of a quota that is used: the rest absorbs network jitter

_Queued = tuple[bool, int, int, PermitRequest]  # opens an episode, arrival order, worker, request


def matches(pattern: str, model: str) -> bool:
    """Say whether a pattern matches a model's name, with or without its provider."""
    names = model, model.partition("/")[2]
    return any(fnmatch.fnmatchcase(name, pattern) for name in names if name)


class Quota:
    """A quota that spaces calls evenly, since providers enforce limits over short windows."""

    def __init__(self, limit: Limit) -> None:
        self.request_gap = 60 / (limit.rpm * MARGIN) if limit.rpm else 0.0
        self.token_gap = 60 / (limit.tpm * MARGIN) if limit.tpm else 0.0
        self.slots = limit.concurrency or float("inf")
        self.next_request = self.next_token = 0.0

    def opens_at(self) -> float:
        return max(self.next_request, self.next_token) if self.slots > 0 else float("inf")

    def enter(self, at: float, tokens: int) -> None:
        self.slots -= 1
        self.next_request = at + self.request_gap
        self.next_token = at + tokens * self.token_gap

    def leave(self, now: float, excess: int) -> None:
        """Settle the tokens that a call used beyond, or short of, those reserved for it."""
        self.slots += 1
        owed_from = max(self.next_token, now) if excess > 0 else self.next_token
        self.next_token = owed_from + excess * self.token_gap


class Limiter:
    def __init__(self, limits: Mapping[str, Limit], endpoints: Iterable[Endpoint]) -> None:
        shared = {pattern: Quota(limit) for pattern, limit in limits.items()}
        self._limited: set[str] = set()
        self._learned: dict[str, AdaptiveRate] = {}
        self._quotas: dict[str, list[Quota]] = {}
        for pool, model in {endpoint.pool: endpoint.model for endpoint in endpoints}.items():
            own = [pattern for pattern in limits if matches(pattern, model)]
            if own:
                self._limited.add(pool)
            self._learned[pool] = AdaptiveRate(any(limits[p].rpm or limits[p].tpm for p in own))
            # Each pool's last quota is its own, and follows the learned rate.
            self._quotas[pool] = [*(shared[pattern] for pattern in own), Quota(Limit())]
        self._queues: dict[str, list[_Queued]] = {pool: [] for pool in self._quotas}
        self._order = itertools.count()
        self._waiting: set[tuple[int, int]] = set()
        self._granted: dict[tuple[int, int], PermitRequest] = {}

    def paced(self, now: float) -> frozenset[str]:
        """Return the pools whose calls need a permit. Other calls are sent at once."""
        learned = self._learned.items()
        slowed = {pool for pool, known in learned if known.rate(now) or now < known.resume_at}
        return frozenset(self._limited | slowed)

    def receive(self, worker: int, batch: PermitBatch, now: float) -> None:
        for ask in batch.asks:
            self._waiting.add((worker, ask.id))
            queued = ask.opens_episode, next(self._order), worker, ask
            heapq.heappush(self._queues[ask.pool], queued)
        for permit, tokens in batch.settled:
            self._waiting.discard((worker, permit))
            if granted := self._granted.pop((worker, permit), None):
                for quota in self._quotas[granted.pool]:
                    quota.leave(now, tokens - granted.tokens)
        for pool, traffic in batch.traffic.items():
            self._learned[pool].observe(now, traffic)

    def forget(self, worker: int, now: float) -> None:
        """Take back what a dead worker held. Its reserved tokens count as used."""
        self._waiting = {key for key in self._waiting if key[0] != worker}
        held = [(ask.id, ask.tokens) for (w, _), ask in self._granted.items() if w == worker]
        self.receive(worker, PermitBatch(settled=held), now)

    def grant(self, now: float) -> dict[int, list[Grant]]:
        """Return new permits by worker. Running episodes go first, then the earliest requests."""
        grants = defaultdict(list)
        queues = {pool: queue for pool, queue in self._queues.items() if queue}
        for pool in queues:
            rate = self._learned[pool].rate(now)
            self._quotas[pool][-1].request_gap = 1 / rate if rate else 0.0
        while queues:
            pool = min(queues, key=lambda name: queues[name][0][:2])
            _, _, worker, ask = queues[pool][0]
            if (worker, ask.id) in self._waiting:
                quotas = self._quotas[pool]
                at = max(now, self._learned[pool].resume_at, *map(Quota.opens_at, quotas))
                if at > now + HORIZON:
                    del queues[pool]
                    continue
                for quota in quotas:
                    quota.enter(at, ask.tokens)
                self._waiting.remove((worker, ask.id))
                self._granted[worker, ask.id] = ask
                grants[worker].append(Grant(ask.id, at - now))
            heapq.heappop(queues[pool])
            if not queues[pool]:
                del queues[pool]
        return grants
