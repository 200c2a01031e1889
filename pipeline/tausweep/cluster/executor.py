"""The Ray actors of a run: starting them, hearing from them, and noticing when one is lost."""

import itertools
import logging
import math
import os
import pickle
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tausweep.cluster import actor
from tausweep.cluster.worker_bundle import pack
from tausweep.errors import RunError
from tausweep.plugins.bundle import FileBundle
from tausweep.runtime.messages import Delivery, Report, Ticket
from tausweep.runtime.plan import Plan

log = logging.getLogger("tausweep")
START_TIMEOUT = 300.0
FAILED_STARTS = 8  # in a row on one node, after which no worker is expected to start there
LOOK_EVERY = 2.0  # seconds between looks at the cluster's nodes
SPARE_FILES = 200  # for Ray, and for what a source opens


@dataclass(eq=False)
class Member:
    number: int
    source: str
    node: str
    actor: Any
    awaited: Any
    heard_at: float
    solitary: bool  # plays only episodes that are suspected of killing workers
    ready: bool = False
    room: int = 0  # the episodes that its open-file limit allows
    dismissed: bool = False
    setups: set[int] = field(default_factory=set)  # the indexes that it has
    paced: frozenset[str] = frozenset()
    tickets: set[Ticket] = field(default_factory=set)
    outbox: Delivery = field(default_factory=Delivery)


def _living_nodes() -> dict[str, int]:
    """The CPUs of each."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return {n["NodeID"]: math.ceil(n["Resources"].get("CPU", 0)) for n in nodes if n["Alive"]}


class Crew:
    """One worker for each CPU of each node, or the number `wanted`; and no more than `most`."""

    def __init__(
        self, plan: Plan, sources: Sequence[str], wanted: int | None, most: int, cluster: bool
    ) -> None:
        self.members: dict[int, Member] = {}
        self._sources, self._wanted, self._most = sources, wanted, most
        self._nodes: dict[str, int] = {}  # CPUs, where workers can start
        self._failed_starts: Counter[str] = Counter()  # by node
        self._looked_at = -math.inf
        self._listened_at = time.monotonic()
        self._numbers = itertools.count()
        self._said: set[str] = set()
        self._patience = plan.job.timeouts.worker
        # An episode may keep a connection open to its agent's server, and one to its simulator's.
        servers = {
            e.api_bases or e.model for e in plan.gateway.endpoints if e.transport != "standin"
        }
        self._files_each = min(len(servers), 2)

        remote = cluster or len(_living_nodes()) > 1
        self._home = None if remote else os.environ.get("HOME")
        self._luggage = {source: ray.put(pack(plan, source, remote)) for source in sources}
        light = replace(plan, bundles=dict.fromkeys(plan.bundles, FileBundle({})))
        self._plan = ray.put(pickle.dumps(light))
        ray.cloudpickle.register_pickle_by_value(actor)  # type: ignore[no-untyped-call]
        # Next to no CPU is asked for, so that a small cluster still hosts every source.
        self._actors: Any = ray.remote(num_cpus=0.01)(actor.Worker)

    def fill(self) -> None:
        """Hire for the nodes that have joined, and in place of the workers that were lost."""
        if time.monotonic() - self._looked_at < LOOK_EVERY:
            return
        self._look()
        if not self._nodes:
            self._say_once("No node of the cluster has a CPU. Waiting for one to join.")
            return
        staffed = Counter(dict.fromkeys(self._sources, 0))
        staffed.update(member.source for member in self.members.values() if not member.solitary)
        size = min(self._wanted or sum(self._nodes.values()), self._most)
        while staffed.total() < size or not all(staffed.values()):
            source = min(self._sources, key=staffed.__getitem__)
            staffed[self.hire(source).source] += 1

    def _look(self) -> None:
        self._looked_at = time.monotonic()
        cpus = _living_nodes()
        self._nodes = {
            node: count
            for node, count in cpus.items()
            if count and self._failed_starts[node] < FAILED_STARTS
        }

    @property
    def can_hire(self) -> bool:
        return bool(self._nodes)

    def hire(self, source: str, solitary: bool = False) -> Member:
        load = Counter(member.node for member in self.members.values())
        node = min(self._nodes, key=lambda node: load[node] / self._nodes[node])
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        hired = self._actors.options(scheduling_strategy=there).remote()
        started = hired.start.remote(self._luggage[source], self._plan, source, self._home)
        member = Member(
            next(self._numbers), source, node, hired, started, time.monotonic(), solitary
        )
        self.members[member.number] = member
        return member

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message)

    def dismiss(self, member: Member) -> None:
        ray.kill(member.actor)
        member.dismissed = True
        del self.members[member.number]

    def least_busy(self, source: str) -> Member | None:
        able = (
            m for m in self.members.values() if m.ready and m.source == source and not m.solitary
        )
        member = min(able, key=lambda m: (len(m.tickets) >= m.room, len(m.tickets)), default=None)
        if member and len(member.tickets) >= member.room:
            self._say_once(
                f"The system's limit on open files holds a worker to {member.room:,} episodes "
                "at once. For more, raise the hard limit (`ulimit -Hn`), or add --workers."
            )
            return None
        return member

    def send(self, paced: frozenset[str]) -> None:
        for member in self.members.values():
            if member.ready and member.paced != paced:
                member.paced = member.outbox.paced = paced
            if member.ready and member.outbox:
                member.actor.deliver.remote(pickle.dumps(member.outbox))
                member.outbox = Delivery()

    def listen(self, timeout: float) -> Iterator[tuple[Member, Report | str]]:
        """Each report that arrives, or the reason why a worker was dismissed."""
        awaited = {member.awaited: member for member in self.members.values()}
        if not awaited:
            time.sleep(timeout)
            return
        ray.wait(list(awaited), timeout=timeout)
        arrived = set(ray.wait(list(awaited), num_returns=len(awaited), timeout=0)[0])
        now = time.monotonic()
        # Time in which nobody listened, as while a laptop slept, is no worker's silence.
        deaf, self._listened_at = max(now - self._listened_at - 1, 0), now
        for reference, member in awaited.items():
            member.heard_at += deaf
            patience = self._patience if member.ready else max(self._patience, START_TIMEOUT)
            if reference in arrived:
                try:
                    report = ray.get(reference)
                except RayError as error:
                    yield self._lose(member, str(error).strip().rpartition("\n")[2])
                    continue
                member.awaited, member.heard_at = member.actor.collect.remote(), now
                if member.ready:
                    yield member, pickle.loads(report)
                else:  # its first answer is its limit on open files
                    member.ready, self._failed_starts[member.node] = True, 0
                    files = max(report - SPARE_FILES, 2)
                    member.room = files // self._files_each if self._files_each else sys.maxsize
            elif now - member.heard_at > patience:
                yield self._lose(member, f"no answer for {patience:g} s")

    def _lose(self, member: Member, why: str) -> tuple[Member, str]:
        self.dismiss(member)
        self._failed_starts[member.node] += not member.ready
        if self._failed_starts[member.node] == FAILED_STARTS:
            self._nodes.pop(member.node, None)
            if not self._nodes:
                raise RunError(f"Workers for source {member.source} cannot start: {why}")
            log.warning("Workers cannot start on the node %s, which is left out.", member.node[:8])
        self._looked_at = -math.inf
        return member, why
