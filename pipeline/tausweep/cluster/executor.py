"""Runs work on Ray actors: it starts them, hears from them, and notices when one is lost."""

import logging
import math
import os
import pickle
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tausweep.cluster import actor
from tausweep.cluster.worker_bundle import worker_bundle
from tausweep.errors import RunError
from tausweep.plugins.bundle import FileBundle
from tausweep.runtime.executor import Executor, WorkerHandle
from tausweep.runtime.messages import WorkerUpdate
from tausweep.runtime.plan import Plan

log = logging.getLogger("tausweep")
START_TIMEOUT = 300.0
FAILED_STARTS = 8  # in a row on one node, after which no worker is expected to start there
LOOK_EVERY = 2.0  # seconds between looks at the cluster's nodes


@dataclass
class _Actor:
    """The Ray side of one worker."""

    node: str
    handle: Any
    awaited: Any  # its start, and after that its next update
    heard_at: float


def _living_nodes() -> dict[str, int]:
    """Return the number of CPUs of each living node."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return {n["NodeID"]: math.ceil(n["Resources"].get("CPU", 0)) for n in nodes if n["Alive"]}


class RayExecutor(Executor):
    """Keeps one worker for each CPU of each node, or the number `wanted`, and at most `most`."""

    def __init__(
        self, plan: Plan, sources: Sequence[str], wanted: int | None, most: int, cluster: bool
    ) -> None:
        super().__init__()
        self._sources, self._wanted, self._most = sources, wanted, most
        self._actors: dict[WorkerHandle, _Actor] = {}
        self._nodes: dict[str, int] | None = None  # the CPUs of those where workers can start
        self._failed_starts: Counter[str] = Counter()  # by node
        self._looked_at, self._listened_at = -math.inf, time.monotonic()
        self._timeout = plan.job.timeouts.worker

        remote = cluster or len(_living_nodes()) > 1
        self._home = None if remote else os.environ.get("HOME")
        self._bundles = {source: ray.put(worker_bundle(plan, source, remote)) for source in sources}
        without_files = replace(plan, bundles=dict.fromkeys(plan.bundles, FileBundle({})))
        self._plan = ray.put(pickle.dumps(without_files))
        ray.cloudpickle.register_pickle_by_value(actor)  # type: ignore[no-untyped-call]
        # Next to no CPU is asked for, so that a small cluster still hosts every source.
        self._actor_class: Any = ray.remote(num_cpus=0.01)(actor.Worker)

    def exchange(self, timeout: float) -> Iterator[tuple[WorkerHandle, WorkerUpdate | str]]:
        if time.monotonic() - self._looked_at > LOOK_EVERY:
            self._add_workers()
        for worker, remote in self._actors.items():
            if worker.capacity and worker.outbox:
                remote.handle.deliver.remote(pickle.dumps(worker.take_outbox()))
        if not (awaited := [remote.awaited for remote in self._actors.values()]):
            time.sleep(timeout)
            return
        ray.wait(awaited, timeout=timeout)
        arrived = set(ray.wait(awaited, num_returns=len(awaited), timeout=0)[0])
        now = time.monotonic()
        # Time in which nobody listened, as while a laptop slept, is no worker's silence.
        unheard, self._listened_at = max(now - self._listened_at - 1, 0), now
        for worker, remote in list(self._actors.items()):
            remote.heard_at += unheard
            allowed = self._timeout if worker.capacity else max(self._timeout, START_TIMEOUT)
            if remote.awaited in arrived:
                try:
                    answer = ray.get(remote.awaited)
                except RayError as error:
                    yield self._lose(worker, str(error).strip().rpartition("\n")[2])
                    continue
                remote.awaited, remote.heard_at = remote.handle.collect.remote(), now
                if worker.capacity:
                    yield worker, pickle.loads(answer)
                else:
                    worker.capacity, self._failed_starts[remote.node] = answer, 0
            elif now - remote.heard_at > allowed:
                yield self._lose(worker, f"no answer for {allowed:g} s")

    def quarantine(self, source: str) -> WorkerHandle | None:
        worker = WorkerHandle(source, quarantined=True)
        return self._start(worker, self._nodes) if self._nodes else None

    def stop(self, worker: WorkerHandle) -> None:
        super().stop(worker)
        ray.kill(self._actors.pop(worker).handle)

    def close(self) -> None:
        for worker in list(self._actors):
            self.stop(worker)

    def _add_workers(self) -> None:
        """Start workers on the nodes that have joined, and in place of those that were lost."""
        failed, had_none = self._failed_starts, self._nodes == {}
        self._looked_at = time.monotonic()
        living = _living_nodes().items()
        self._nodes = {node: cpus for node, cpus in living if cpus and failed[node] < FAILED_STARTS}
        if not self._nodes:
            if not had_none:
                log.warning("No node of the cluster has a CPU. Waiting for one to join.")
            return
        hosting = Counter(dict.fromkeys(self._sources, 0))
        hosting.update(worker.source for worker in self._actors if not worker.quarantined)
        size = min(self._wanted or sum(self._nodes.values()), self._most)
        while hosting.total() < size or not all(hosting.values()):
            source = min(self._sources, key=hosting.__getitem__)
            self._start(WorkerHandle(source), self._nodes)
            hosting[source] += 1

    def _start(self, worker: WorkerHandle, nodes: dict[str, int]) -> WorkerHandle:
        load = Counter(remote.node for remote in self._actors.values())
        node, source = min(nodes, key=lambda node: load[node] / nodes[node]), worker.source
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        handle = self._actor_class.options(scheduling_strategy=there).remote()
        started = handle.start.remote(self._bundles[source], self._plan, source, self._home)
        self._actors[worker] = _Actor(node, handle, started, time.monotonic())
        self.workers[worker.number] = worker
        return worker

    def _lose(self, worker: WorkerHandle, why: str) -> tuple[WorkerHandle, str]:
        node = self._actors[worker].node
        self.stop(worker)
        self._failed_starts[node] += not worker.capacity
        if self._nodes and self._failed_starts[node] == FAILED_STARTS:
            self._nodes.pop(node, None)
            if not self._nodes:
                raise RunError(f"Workers for source {worker.source} cannot start: {why}")
            log.warning("Workers cannot start on the node %s, which is left out.", node[:8])
        self._looked_at = -math.inf
        return worker, why
