"""The work that is still to be done, handed out with its cached replies."""

import itertools
import time
from collections import deque
from collections.abc import Iterable

from tausweep.runtime.messages import Assignment
from tausweep.runtime.work import Work
from tausweep.store.writer import RunWriter

CHUNK = 4096  # units whose cached replies are read at once
REFRESH_EVERY = 1.0  # seconds between looks at what other runs have added to a shared cache


class Backlog:
    """Takes units from `work` as they are wanted, and passes over those of closed groups."""

    def __init__(self, work: Iterable[Work], groups: Iterable[int], writer: RunWriter) -> None:
        self.open_groups = set(groups)
        self._writer = writer
        self._work = (unit for unit in work if unit.group in self.open_groups)
        self._ready: deque[Assignment] = deque()
        self._refreshed_at = time.monotonic()

    def peek(self) -> Assignment | None:
        """Return the next unit without taking it, or None if there is no more."""
        if self._writer.shares_cache and time.monotonic() - self._refreshed_at > REFRESH_EVERY:
            if self._writer.cache.refresh():
                self._ready = deque(self.with_replies(ready.work for ready in self._ready))
            self._refreshed_at = time.monotonic()
        while self.open_groups:
            if not self._ready:
                self._ready.extend(self.with_replies(itertools.islice(self._work, CHUNK)))
            if not self._ready:
                break
            if self._ready[0].work.group in self.open_groups:
                return self._ready[0]
            self._ready.popleft()
        return None

    def pop(self) -> Assignment:
        return self._ready.popleft()

    def put_back(self, work: Iterable[Work]) -> None:
        """Have these units run again, before any other."""
        self._ready.extendleft(self.with_replies(work))

    def with_replies(self, work: Iterable[Work]) -> list[Assignment]:
        """Pair each unit with what the cache holds for it now."""
        units = list(work)
        cached = self._writer.replies([unit.id for unit in units]) if units else {}
        return [Assignment(unit, cached.get(unit.id, {})) for unit in units]
