"""The driver's loop: hands out episodes and quota, and stores what comes back."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

import pyarrow as pa

from tausweep.cluster.executor import Crew, Member
from tausweep.models.budget import Budget
from tausweep.models.limiter import Limiter
from tausweep.runtime.backlog import Backlog
from tausweep.runtime.bisection import Suspects
from tausweep.runtime.episode import trial_columns
from tausweep.runtime.health import Health
from tausweep.runtime.indexes import Indexes
from tausweep.runtime.messages import Assignment, Ended, Report, Ticket
from tausweep.runtime.plan import Plan
from tausweep.runtime.stats import RunStats
from tausweep.runtime.worker import LINGER, SCHEMAS
from tausweep.store.manifest import Manifest, Stop
from tausweep.store.schema import FAILURES
from tausweep.store.writer import RunWriter

log = logging.getLogger("tausweep")

TICK = 0.1
# Episodes in flight start here and double each second, so that a wrong key or an unknown quota is
# met by few calls.
FIRST_WAVE = 64
GRACE = 2.0  # seconds that an interrupt waits for the replies on their way
INTERRUPTED = Stop(reason="interrupted", message="The run was interrupted.")


class Coordinator:
    def __init__(
        self,
        plan: Plan,
        backlog: Backlog,
        budget: Budget,
        writer: RunWriter,
        tally: RunStats,
        manifest: Manifest,
    ) -> None:
        self.plan = plan
        self.backlog = backlog
        self.budget = budget
        self.writer = writer
        self.tally = tally
        self.limiter = Limiter(plan.gateway.limits, plan.gateway.endpoints)
        self.health = Health(plan.gateway.endpoints)
        self.suspects = Suspects()
        self.indexes = Indexes(writer.replies)
        self.manifest = manifest
        self._unpriced_before = tally.unpriced
        self._wave_began: float | None = None
        self._reports = 0.0  # from each worker, since then
        self._models = {endpoint.pool: endpoint.model for endpoint in plan.gateway.endpoints}

    def run(self, crew: Crew, interrupt: threading.Event, show: Callable[[RunStats], None]) -> None:
        self.crew = crew
        while not interrupt.is_set():
            crew.fill()
            self.tally.workers = sum(member.ready for member in crew.members.values())
            self._start_episodes()
            if not self.tally.running and not self.backlog.peek():
                return
            self._exchange()
            show(self.tally)
        self._halt(range(len(self.plan.cells)), INTERRUPTED)
        self._drain(GRACE)
        for member in crew.members.values():
            member.actor.abandon.remote()
        self._drain(GRACE)

    def _drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.tally.running and time.monotonic() < deadline:
            self._exchange()

    def _exchange(self) -> None:
        now = time.monotonic()
        for number, grants in self.limiter.grant(now).items():
            self.crew.members[number].outbox.grants += grants
        self.crew.send(self.limiter.paced(now))
        for member, news in self.crew.listen(TICK):
            if isinstance(news, Report):
                self._receive(member, news)
            else:
                self._mourn(member, news)
        self.writer.tick()

    def _start_episodes(self) -> None:
        now = time.monotonic()
        if self._wave_began is None:
            if not 0 < self.tally.workers == len(self.crew.members):
                return
            self._wave_began = self.tally.began = now
        self._isolate_suspects()
        # A stalled worker has sent nothing yet, so time counts only as far as workers report.
        doublings = min(now - self._wave_began, self._reports * LINGER, 30)
        room = min(self.plan.job.max_concurrency, FIRST_WAVE * 2**doublings)
        while self.tally.running < room and (assignment := self.backlog.peek()):
            cell = assignment.ticket.cell
            member = self.crew.least_busy(self.plan.cells[cell].listing.source)
            if member is None:
                return
            blind = self.plan.job.budget_usd and self.tally.unpriced > self._unpriced_before
            if blind or not self.budget.admit(cell, self.tally.spent):
                if not self.tally.running:
                    self._stop_for_budget()
                return
            self.tally.running += 1
            self._assign(member, [self.backlog.pop()])

    def _assign(self, member: Member, assignments: list[Assignment]) -> None:
        for assignment in assignments:
            host = self.indexes.host(self.plan.cells[assignment.ticket.cell], member)
            host.tickets.add(assignment.ticket)
            host.outbox.assignments.append(assignment)

    def _stop_for_budget(self) -> None:
        message = (
            f"${self.tally.spent:,.2f} of the ${self.plan.job.budget_usd:,.2f} budget is spent, "
            "and the rest is too little for another episode. Raise budget_usd to go on."
        )
        if self.tally.unpriced > self._unpriced_before:
            message = "A reply came without token counts, so budget_usd cannot be kept. Remove it."
        self.backlog.open_cells.clear()
        self.manifest.stops.append(Stop(reason="budget", message=message))

    def _isolate_suspects(self) -> None:
        """One more worker plays the groups of suspects, one group at a time."""
        for member in [m for m in self.crew.members.values() if m.solitary]:
            if member.tickets:
                return
            self.crew.dismiss(member)
        if self.suspects.groups and self.crew.can_hire:
            group = self.suspects.groups.popleft()
            source = self.plan.cells[group[0].cell].listing.source
            self._assign(self.crew.hire(source, solitary=True), self.backlog.assign(group))

    def _receive(self, member: Member, report: Report) -> None:
        self._reports += (self._wave_began is not None) / len(self.crew.members)
        for table, data in report.tables.items():
            rows = pa.ipc.read_record_batch(pa.py_buffer(data), SCHEMAS[table])
            self.writer.add(table, rows)
            if table == "replies":
                self.tally.charge(rows)
                if rows["trial"].null_count:
                    self.indexes.look_for(
                        rows.filter(rows["trial"].is_null())["episode"].to_pylist()
                    )
        for key, name in sorted(report.left_out):
            if name not in self.manifest.left_out.setdefault(key, []):
                log.warning("%s: its server refuses the default %s: left out.", key, name)
                self.manifest.left_out[key].append(name)
                self.writer.save(self.manifest)
        for pool, traffic in report.permits.traffic.items():
            if traffic.waits:
                self.tally.waits.add((self._models[pool],), traffic.waits)
        self.tally.retries += report.retries
        self.tally.replayed += report.replayed
        self.limiter.receive(member.number, report.permits, time.monotonic())
        self.health.answered(report.answered)
        for ended in report.ended:
            member.tickets.remove(ended.ticket)
            self._end(ended)
        self.backlog.put_back(self.health.take_retries())

    def _end(self, ended: Ended) -> None:
        self._release([ended.ticket])
        self.tally.outcomes[ended.reason or ("pass" if ended.success else "fail")] += 1
        if ended.reason is None:
            self.tally.graded += 1
            self.budget.learn(ended.ticket.cell, ended.cost or 0.0)
        elif ended.ticket.cell in self.backlog.open_cells and (stop := self.health.failed(ended)):
            cells = self.plan.cells
            using = [
                n for n in self.backlog.open_cells if ended.endpoint in cells[n].endpoints.values()
            ]
            log.warning(stop.message)
            self._halt(using, stop)

    def _release(self, tickets: Iterable[Ticket]) -> None:
        for ticket in tickets:
            self.tally.running -= 1
            self.budget.ended(ticket.cell)

    def _halt(self, cells: Iterable[int], stop: Stop) -> None:
        halts = dict.fromkeys(cells, stop)
        self.manifest.stops.append(stop)
        self.backlog.open_cells -= halts.keys()
        for member in self.crew.members.values():
            member.outbox.halts |= halts

    def _mourn(self, member: Member, why: str) -> None:
        why = self.plan.gateway.redactor()(why)
        log.warning("A worker was lost (%s). Its %d episodes go on.", why, len(member.tickets))
        self.limiter.forget(member.number, time.monotonic())
        # Suspects stay counted as running, and keep their share of the budget.
        again, set_aside = self.suspects.died(member.tickets, member.solitary)
        self._release(again + set_aside)
        self.backlog.put_back(again)
        rows = [
            trial_columns(self.plan, ticket)
            | {
                "reason": "kills_worker" if ticket in set_aside else "worker_lost",
                "detail": why,
                "started_at": int(time.time() * 1e6),
            }
            for ticket in member.tickets
        ]
        if rows:
            self.writer.add("failures", pa.RecordBatch.from_pylist(rows, FAILURES))
        self.tally.outcomes.update(str(row["reason"]) for row in rows)
