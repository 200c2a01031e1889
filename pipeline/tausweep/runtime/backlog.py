"""The trials still to play, handed out on demand."""

import itertools
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from tausweep.episode.transcript import Json
from tausweep.job.cells import FACTORS, episode_id
from tausweep.runtime.messages import Assignment, Ticket
from tausweep.runtime.plan import Plan
from tausweep.store.cache import Replies
from tausweep.store.schema import CELL_TASK

CHUNK = 4096  # episodes whose cached replies are read at once


def plan_frame(plan: Plan) -> pl.DataFrame:
    """One row for each task of each cell, with the cell's number in `cell`."""
    cells = [(*cell.labels, cell.task_ids) for cell in plan.cells]
    schema: Json = {**dict.fromkeys(FACTORS, pl.String), "task_id": pl.List(pl.String)}
    frame = pl.DataFrame(cells, schema, orient="row").with_row_index("cell").explode("task_id")
    return frame.with_columns(trials=pl.lit(plan.job.trials, pl.Int64))


class Backlog:
    """Goes trial by trial, shuffled inside each round, so a run stopped early is a fair sample."""

    def __init__(
        self,
        plan: Plan,
        graded: pl.LazyFrame,
        wanted: Collection[int],
        find_replies: Callable[[Sequence[int]], dict[int, Replies]],
    ) -> None:
        self.plan = plan
        self.find_replies = find_replies
        self.open_cells = set(wanted)
        self._pairs = plan_frame(plan)
        done = (
            graded.filter(pl.col("trial") < plan.job.trials)
            .join(self._pairs.lazy().with_row_index("pair"), on=CELL_TASK)
            .select("trial", "pair")
            .collect()
        )
        self._due = np.ones((plan.job.trials, self._pairs.height), bool)
        self._due[done["trial"].to_numpy(), done["pair"].to_numpy()] = False
        self.graded = done.height
        self._due &= np.isin(self._pairs["cell"].to_numpy(), list(wanted))
        self.unplayed = int(self._due.sum())
        self._tickets = self._rounds()
        self._ready: deque[Assignment] = deque()

    def cells_due(self) -> list[int]:
        return list(map(int, np.unique(self._pairs["cell"].to_numpy()[self._due.any(axis=0)])))

    def peek(self) -> Assignment | None:
        while self.open_cells:
            if not self._ready:
                self._ready.extend(self.assign(itertools.islice(self._tickets, CHUNK)))
            if not self._ready:
                break
            if self._ready[0].ticket.cell in self.open_cells:
                return self._ready[0]
            self._ready.popleft()
        return None

    def pop(self) -> Assignment:
        return self._ready.popleft()

    def put_back(self, tickets: Iterable[Ticket]) -> None:
        self._ready.extendleft(self.assign(tickets))

    def assign(self, tickets: Iterable[Ticket]) -> list[Assignment]:
        cells = self.plan.cells
        ids = {t: episode_id(cells[t.cell].labels, t.task_id, t.trial) for t in tickets}
        cached = self.find_replies(list(ids.values())) if ids else {}
        return [Assignment(ticket, cached.get(number, {})) for ticket, number in ids.items()]

    def _rounds(self) -> Iterator[Ticket]:
        cells, task_ids = self._pairs["cell"].to_numpy(), self._pairs["task_id"]
        for trial, due in enumerate(self._due):
            order = np.random.default_rng([abs(self.plan.job.seed), trial]).permutation(len(due))
            for pair in map(int, order[due[order]]):
                if cells[pair] in self.open_cells:
                    yield Ticket(int(cells[pair]), task_ids[pair], trial)
