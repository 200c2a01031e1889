"""Finds the unit of work that kills its worker, among the many that die with it."""

from collections import Counter, deque
from collections.abc import Sequence

from tausweep.runtime.work import Work

SPLIT = 4
LONE_DEATHS = 2  # of a worker that ran nothing else, before the unit is given up


class CrashBisector:
    """Narrows down which unit crashes workers.

    A unit that has lost one worker just runs again. After a second it is a suspect. `groups` of
    suspects run on a worker of their own, and a group that kills that one too is split.
    """

    def __init__(self) -> None:
        self.groups: deque[list[Work]] = deque()
        self._deaths: Counter[int] = Counter()
        self._lone_deaths: Counter[int] = Counter()

    def died(self, lost: Sequence[Work], quarantined: bool) -> tuple[list[Work], list[Work]]:
        """Take the units of a lost worker. Return those to run as usual, and those to give up."""
        self._deaths.update(work.id for work in lost)
        again = [work for work in lost if self._deaths[work.id] == 1]
        suspects = [work for work in lost if self._deaths[work.id] > 1]
        if quarantined and len(suspects) == 1:
            self._lone_deaths[suspects[0].id] += 1
            if self._lone_deaths[suspects[0].id] >= LONE_DEATHS:
                return again, suspects
        ways = min(SPLIT if quarantined else 1, len(suspects))
        self.groups.extend(suspects[start::ways] for start in range(ways))
        return again, []
