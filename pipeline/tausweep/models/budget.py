"""Decides whether another episode may start, so that all that are running finish within budget.

Cutting episodes off would bias the scores, since long episodes fail more often.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

SAFETY_FACTOR = 1.5  # covers costly episodes that have not finished, and so are not in the averages
AMPLE_FACTOR = 30  # a budget is ample if running episodes could cost this multiple of the costliest


@dataclass
class _Costs:
    running: int = 0
    finished: int = 0
    total: float = 0.0
    squares: float = 0.0


class Budget:
    def __init__(self, dollars: float | None) -> None:
        self.dollars = dollars
        self._cells: defaultdict[Hashable, _Costs] = defaultdict(_Costs)
        self._max_cost: float | None = None
        self._running = 0

    def learn(self, cell: Hashable, cost: float) -> None:
        """Note what a finished episode cost."""
        costs = self._cells[cell]
        costs.finished += 1
        costs.total += cost
        costs.squares += cost**2
        self._max_cost = max(self._max_cost or 0.0, cost)

    def ended(self, cell: Hashable) -> None:
        self._cells[cell].running -= 1
        self._running -= 1

    def admit(self, cell: Hashable, spent: float) -> bool:
        """Count an episode of this cell as running, if there is money for it."""
        costs = self._cells[cell]
        costs.running += 1
        self._running += 1
        if self.dollars is None or self._affordable(costs, self.dollars - spent):
            return True
        self.ended(cell)
        return False

    def _affordable(self, joined: _Costs, left: float) -> bool:
        if self._max_cost is None:
            return self._running == 1 and left > 0
        # The first to finish are the cheap ones, so the number of a cell's running episodes may
        # only triple with each round that finishes, unless the budget is ample.
        ample = AMPLE_FACTOR * self._running * self._max_cost < left
        if joined.running > 1 + 2 * joined.finished and not ample:
            return False
        # A running episode is reserved for in full, whatever it has spent so far.
        expected = variance = 0.0
        for costs in self._cells.values():
            if not costs.running:
                continue
            if costs.finished:
                mean = costs.total / costs.finished
                spread = max(costs.squares / costs.finished - mean**2, 0) + mean**2 / costs.finished
            else:
                mean, spread = self._max_cost, self._max_cost**2
            expected += costs.running * mean
            variance += spread * costs.running * (1 + costs.running / max(costs.finished, 1))
        need = expected + 2 * math.sqrt(variance)
        # The last episodes go one by one and without the safety factor, to leave little unspent.
        return (need if self._running == 1 else SAFETY_FACTOR * need + self._max_cost) <= left
