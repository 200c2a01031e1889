"""Decides, from failed units of work, when to try one again and when to stop calling a model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tausweep.episode.faults import EpisodeFault, Reason
from tausweep.models.endpoint import Endpoint
from tausweep.models.faults import FATAL, TRANSIENT
from tausweep.runtime.work import Work

SECOND_CHANCES = 3
# Failed units in a row that stop a model: one that has never answered, and one that has.
STREAK_UNPROVEN, STREAK_PROVEN = 3, 25


class EndpointHealth:
    """Follows which endpoints answer, and holds the units that wait for one to come back."""

    def __init__(self, endpoints: Sequence[Endpoint]) -> None:
        self.endpoints = endpoints
        self._proven: set[int] = set()
        self._due: list[Work] = []
        self._streak: Counter[int] = Counter()
        self._chances_used: Counter[int] = Counter()  # by a unit's id
        self._waiting: defaultdict[int, list[Work]] = defaultdict(list)

    def answered(self, endpoints: Iterable[int]) -> None:
        """Note which endpoints work, and so which outages are over."""
        for endpoint in endpoints:
            self._proven.add(endpoint)
            self._streak.pop(endpoint, None)
            self._due += self._waiting.pop(endpoint, [])

    def take_retries(self) -> list[Work]:
        """Return the units that should now be tried again."""
        due, self._due = self._due, []
        return due

    def failed(self, work: Work, fault: EpisodeFault) -> str | None:
        """Note a failed unit. If its endpoint should get no more calls, say what to check."""
        if (index := fault.endpoint) is None:
            return None
        self._streak[index] += 1
        proven = index in self._proven
        if fault.reason in TRANSIENT:
            self._chances_used[work.id] += 1
            chance = self._chances_used[work.id]
            if chance == 1 and proven:  # perhaps bad luck, with no other unit left to tell
                self._due.append(work)
            elif chance <= SECOND_CHANCES:
                self._waiting[index].append(work)
            if proven:
                return None  # it may come back
        too_many = self._streak[index] >= (STREAK_PROVEN if proven else STREAK_UNPROVEN)
        stops = fault.reason in FATAL or too_many
        return _advice(self.endpoints[index], fault.reason) if stops else None


def _advice(endpoint: Endpoint, reason: Reason) -> str:
    provider = endpoint.model.partition("/")[0].upper()
    key = endpoint.key_variable or f"the provider's credentials (often {provider}_API_KEY)"
    checks = {
        Reason.UNAUTHORIZED: key,
        Reason.NO_CREDIT: f"the credit of the account behind {key}",
        Reason.UNKNOWN_MODEL: f"{endpoint.key}.model, its api_base, and that {key} may use it",
        Reason.REJECTED: f"{endpoint.key}.params, and {key}",
        Reason.CONTENT_FILTER: f"the content filter of the account behind {key}",
        Reason.OUTAGE: f"that the server of {endpoint.key} is up",
        Reason.RATE_LIMITED: f"the quota of {key}",
    }
    return f"Its cells were stopped. Check {checks.get(reason, 'the job')}."
