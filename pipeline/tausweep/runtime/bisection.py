"""Finds the episode that kills its worker, among the many that die with it."""

from collections import Counter, deque
from collections.abc import Collection

from tausweep.runtime.messages import Ticket

SPLIT = 4
LONE_DEATHS = 2  # of a worker that played nothing else, before the episode is set aside


class Suspects:
    """One death is bad luck. After a second, episodes play apart in ever smaller groups."""

    def __init__(self) -> None:
        self.groups: deque[list[Ticket]] = deque()
        self._deaths: Counter[Ticket] = Counter()
        self._lone_deaths: Counter[Ticket] = Counter()

    def died(self, tickets: Collection[Ticket], apart: bool) -> tuple[list[Ticket], list[Ticket]]:
        """Returns the episodes to play again as usual, and those to set aside."""
        self._deaths.update(tickets)
        unlucky = sorted(ticket for ticket in tickets if self._deaths[ticket] == 1)
        suspects = sorted(ticket for ticket in tickets if self._deaths[ticket] > 1)
        if apart and len(suspects) == 1:
            self._lone_deaths.update(suspects)
            if self._lone_deaths[suspects[0]] >= LONE_DEATHS:
                return unlucky, suspects
        ways = min(SPLIT if apart else 1, len(suspects))
        self.groups.extend(suspects[start::ways] for start in range(ways))
        return unlucky, []
