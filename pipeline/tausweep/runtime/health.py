"""Decides, from failed episodes, when to try one again and when to stop calling a model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tausweep.models.endpoint import Endpoint
from tausweep.models.faults import FATAL, TRANSIENT
from tausweep.runtime.messages import Ended, Ticket
from tausweep.store.manifest import Stop

SECOND_CHANCES = 3
# Failed episodes in a row that stop a model: one that has never answered, and one that has.
STREAK_UNPROVEN, STREAK_PROVEN = 3, 25


class Health:
    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        self.endpoints = endpoints
        self._proven: set[int] = set()
        self._due: list[Ticket] = []
        self._streak: Counter[int] = Counter()
        self._chances_used: Counter[Ticket] = Counter()
        self._waiting: defaultdict[int, list[Ticket]] = defaultdict(list)

    def answered(self, endpoints: Iterable[int]) -> None:
        """Note which endpoints work, and so which outages are over."""
        for endpoint in endpoints:
            self._proven.add(endpoint)
            self._streak.pop(endpoint, None)
            self._due += self._waiting.pop(endpoint, [])

    def take_retries(self) -> list[Ticket]:
        due, self._due = self._due, []
        return due

    def failed(self, ended: Ended) -> Stop | None:
        """A Stop if the cells that use the endpoint at fault should go no further."""
        index, reason = ended.endpoint, ended.reason
        if index is None or reason is None:
            return None
        self._streak[index] += 1
        proven = index in self._proven
        if reason in TRANSIENT:
            self._chances_used[ended.ticket] += 1
            chance = self._chances_used[ended.ticket]
            if chance == 1 and proven:  # perhaps bad luck, with no other episode left to tell
                self._due.append(ended.ticket)
            elif chance <= SECOND_CHANCES:
                self._waiting[index].append(ended.ticket)
            if proven:
                return None  # it may come back
        if reason in FATAL or self._streak[index] >= (STREAK_PROVEN if proven else STREAK_UNPROVEN):
            return Stop(
                reason=reason, message=f"{ended.detail} {_fix(self.endpoints[index], reason)}"
            )
        return None


def _fix(endpoint: Endpoint, reason: str) -> str:
    provider = endpoint.model.partition("/")[0].upper()
    key = endpoint.key_variable or f"the provider's credentials (often {provider}_API_KEY)"
    checks = {
        "unauthorized": key,
        "no_credit": f"the credit of the account behind {key}",
        "unknown_model": f"{endpoint.key}.model, its api_base, and that {key} may use it",
        "rejected": f"{endpoint.key}.params, and {key}",
        "outage": f"that the server of {endpoint.key} is up",
        "rate_limited": f"the quota of {key}",
    }
    return f"Its cells were stopped. Check {checks.get(reason, 'the job')}."
