"""Plays one assigned episode, and writes its row."""

import contextlib
import copy
import functools
import time
import traceback
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from tausweep.benchmarks.protocol import HostedDomain, Services
from tausweep.benchmarks.sources import open_source
from tausweep.cluster.worker_bundle import SOURCE
from tausweep.episode.grading import grade
from tausweep.episode.loop import Conversation
from tausweep.episode.ports import Environment, EpisodeFault
from tausweep.episode.transcript import Json, Message, storable
from tausweep.job.cells import episode_id, trial_seeds
from tausweep.models.calls import EpisodeCalls
from tausweep.models.gateway import CallFailed, CallState, Gateway
from tausweep.plugins.loader import relocated
from tausweep.plugins.participant import Plugged
from tausweep.runtime.messages import Assignment, Ended, Ticket
from tausweep.runtime.plan import Plan, PlannedCell
from tausweep.store import rows


def trial_columns(plan: Plan, ticket: Ticket) -> Json:
    labels = plan.cells[ticket.cell].labels._asdict()
    return labels | {"task_id": ticket.task_id, "trial": ticket.trial}


class Player:
    """What the episodes of one worker share."""

    def __init__(self, plan: Plan, source: str, gateway: Gateway, root: Path) -> None:
        """`root` is where the luggage was unpacked."""
        self.plan = plan
        self.gateway = gateway
        self.seeds = trial_seeds(plan.job.seed, plan.job.trials)
        self.prompts = rows.PromptTable()
        self.rows: defaultdict[str, list[Json]] = defaultdict(list)  # by table, until collected
        self.setups: dict[int, Mapping[bytes, Json]] = {}  # cached replies that build indexes
        moved = relocated(plan.bundles, root)
        used = {plugin for cell in plan.cells for plugin, _ in cell.plugins.values()}
        self.classes = {plugin: moved[plugin].load() for plugin in used}
        here = {str(was): str(now) for was, now in moved.items()}.get(source, source)
        benchmark = open_source(str(root / SOURCE) if (root / SOURCE).exists() else here)
        self.domains: dict[tuple[str, str], HostedDomain] = {}
        for cell in plan.cells:
            if cell.listing.source == source and cell.labels[:2] not in self.domains:
                domain = benchmark.domain(cell.labels.domain, cell.listing.options)
                self.domains[cell.labels.benchmark, cell.labels.domain] = domain

    async def warm_up(self) -> None:
        """Load each database now: a stall among the first episodes would bunch their calls."""
        for place, domain in self.domains.items():
            cell = next(cell for cell in self.plan.cells if cell.labels[:2] == place)
            task = cell.listing.tasks[cell.task_ids[0]]
            (await domain.open(task, cell.labels.mode, Services())).close()


class Episode:
    def __init__(self, player: Player, assignment: Assignment) -> None:
        self.player = player
        self.ticket = ticket = assignment.ticket
        self.cell: PlannedCell = player.plan.cells[ticket.cell]
        self.task = self.cell.listing.tasks[ticket.task_id]
        self.seed = player.seeds[ticket.trial]
        self.key = trial_columns(player.plan, ticket)
        self.messages: list[Message] = []
        self.started_at, self.start = time.time(), time.monotonic()
        number = episode_id(self.cell.labels, ticket.task_id, ticket.trial)
        self.calls = self._calls(number, f"{number} {self.seed}", self.key, assignment.cached)

    def _calls(
        self, number: int, seed: str, key: Json, cached: Mapping[bytes, Json]
    ) -> EpisodeCalls:
        player, filed = self.player, key | {"episode": number}
        caller = CallState(number, self.task, seed, player.plan.job.timeouts.episode)

        def record(call: Json, cache_key: bytes, reply: str | None) -> None:
            player.rows["replies"].append({**call, **filed, "key": cache_key, "reply": reply})

        return EpisodeCalls(player.gateway, self.cell.endpoints, caller, self.seed, cached, record)

    def _setup_calls(self) -> EpisodeCalls:
        """Calls that belong to the domain, and to no trial."""
        number, labels = self.cell.setup_id or 0, self.cell.labels
        key = {"benchmark": labels.benchmark, "domain": labels.domain}
        return self._calls(number, str(number), key, self.player.setups.get(number, {}))

    async def play(self) -> Json:
        """Return the columns that a graded episode has."""
        player, cell = self.player, self.cell
        setup = None if cell.setup_id is None else self._setup_calls
        timeout = player.plan.job.timeouts.tool
        services = Services(self.calls, setup, timeout, player.gateway.redact.known)
        domain = player.domains[cell.labels.benchmark, cell.labels.domain]
        try:
            with contextlib.closing(
                await domain.open(self.task, cell.labels.mode, services)
            ) as world:
                return await self._converse(world)
        except SystemExit as leaving:  # it would end the worker, and every episode in it
            raise RuntimeError("a plug-in or a tool called sys.exit") from leaving

    async def _converse(self, environment: Environment) -> Json:
        cell, scene = self.cell, self.cell.scene(self.task.id)
        makers = {
            role: functools.partial(self.player.classes[plugin], **copy.deepcopy(options))
            for role, (plugin, options) in cell.plugins.items()
        }
        models = Plugged(self.calls, makers) if makers else self.calls
        conversation = Conversation(scene, cell.rules, environment, models)
        self.messages = conversation.messages
        ending = await conversation.play()
        result = await grade(self.task, cell.rules, self.messages, ending, environment, self.calls)
        return {
            "termination_reason": ending,
            **rows.grade_columns(self.task, result),
            **self.player.prompts.ids(scene),
            "settings_id": rows.digest(cell.settings),
        }

    def record(self, outcome: Json | BaseException) -> Ended:
        row = {
            **self.key,
            "seed": self.seed,
            "started_at": int(self.started_at * 1e6),
            "duration_s": time.monotonic() - self.start,
            **rows.transcript_columns(self.messages, self.calls.calls),
        }
        if isinstance(outcome, dict):
            self.player.rows["episodes"].append(row | outcome)
            return Ended(self.ticket, row["cost_usd"], outcome["success"])
        if isinstance(outcome, EpisodeFault):
            reason, detail = outcome.reason, outcome.detail
        else:
            reason, detail = "error", "".join(traceback.format_exception(outcome))
        detail = storable(self.player.gateway.redact(detail))
        self.player.rows["failures"].append(row | {"reason": reason, "detail": detail})
        endpoint = outcome.endpoint if isinstance(outcome, CallFailed) else None
        return Ended(self.ticket, row["cost_usd"], False, reason, detail, endpoint)
