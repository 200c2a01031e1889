"""What a worker does: thousands of episodes as coroutines in one process."""

import asyncio
import contextlib
import gc
import os
import resource
from collections import Counter, defaultdict
from pathlib import Path

from tausweep.episode.ports import EpisodeFault
from tausweep.episode.transcript import Json
from tausweep.models.gateway import Gateway
from tausweep.models.permits import Permits
from tausweep.runtime.episode import Episode, Player
from tausweep.runtime.messages import Delivery, Ended, Report
from tausweep.runtime.plan import Plan
from tausweep.store.rows import batch_of
from tausweep.store.schema import EPISODES, FAILURES, REPLIES

SCHEMAS = {"replies": REPLIES, "episodes": EPISODES, "failures": FAILURES}
# The longest that news waits here. It goes sooner when it holds up a good share of the work.
LINGER, LINGER_WHEN_PACED = 0.25, 0.1
MOST_FILES = 1 << 20


def raise_file_limit() -> int:
    """Each call in flight is an open file. Returns the limit that the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    ceiling = MOST_FILES if hard == resource.RLIM_INFINITY else hard
    for wanted in (ceiling, min(ceiling, 24_576)):  # macOS refuses more, whatever it says
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft


class Shift:
    def __init__(self, plan: Plan, source: str, home: str | None, root: Path) -> None:
        os.environ.update(plan.gateway.variables)
        if home:
            os.environ["HOME"] = home
        self.has_slots = any(limit.concurrency for limit in plan.job.limits.values())
        self.urgent = asyncio.Event()
        self.permits = Permits(self._weigh_news)
        self.gateway = Gateway(plan.gateway, self.permits)
        self.player = Player(plan, source, self.gateway, root.resolve())
        self.running: dict[asyncio.Task[Json], Episode] = {}
        self.ended: list[Ended] = []
        self.replayed = 0

    async def prepare(self) -> None:
        await self.player.warm_up()
        # The databases never become garbage, and the collector would keep walking them.
        gc.freeze()
        # An episode leaves few cycles, while a collection walks every call in flight.
        gc.set_threshold(300_000, 3, 3)

    def deliver(self, delivery: Delivery) -> None:
        if delivery.paced is not None:
            self.permits.paced = delivery.paced
        self.player.setups |= delivery.setups
        self.permits.grant(delivery.grants)
        for assignment in delivery.assignments:
            episode = Episode(self.player, assignment)
            task = asyncio.create_task(episode.play())
            self.running[task] = episode
            task.add_done_callback(self._finish)
        if delivery.halts:
            for task, episode in self.running.items():
                if stop := delivery.halts.get(episode.ticket.cell):
                    caller = episode.calls.caller
                    caller.halt = EpisodeFault(stop.reason, stop.message)
                    if not caller.sending:  # a reply on its way is paid for: wait, and keep it
                        task.cancel()

    async def collect(self) -> Report:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LINGER_WHEN_PACED if self.permits.paced else LINGER):
                await self.urgent.wait()
        self.urgent.clear()
        tables = {
            table: batch_of(rows, SCHEMAS[table]).serialize().to_pybytes()
            for table, rows in self.player.rows.items()
        }
        gateway = self.gateway
        report = Report(
            tables,
            self.ended,
            self.permits.take(),
            gateway.answered,
            gateway.retries,
            self.replayed,
            {(q.endpoint.key, name) for q in gateway.quirks for name in q.left_out},
        )
        self.player.rows, self.ended, self.replayed = defaultdict(list), [], 0
        gateway.answered, gateway.retries = Counter(), 0
        return report

    def abandon(self) -> None:
        """Give up the calls in flight too."""
        for task in self.running:
            task.cancel()

    def _finish(self, task: asyncio.Task[Json]) -> None:
        episode = self.running.pop(task)
        if task.cancelled():
            outcome: Json | BaseException = episode.calls.caller.halt or EpisodeFault(
                "interrupted", ""
            )
        else:
            outcome = task.exception() or task.result()
        self.ended.append(episode.record(outcome))
        self.replayed += sum(call["replayed"] for call in episode.calls.calls)
        self._weigh_news()

    def _weigh_news(self) -> None:
        batch = self.permits.batch
        stalled = len(self.ended) + len(batch.asks)
        freed = len(batch.settled) if self.has_slots else 0
        if 4 * stalled > len(self.running) or 4 * freed > self.permits.held:
            self.urgent.set()
