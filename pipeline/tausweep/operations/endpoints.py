"""Works out which model each role of each cell calls."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import orjson

from tausweep.benchmarks.catalog import DomainListing
from tausweep.episode.task import Rules
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.job.cells import Cell
from tausweep.job.schema import Job, Model, Price
from tausweep.models.effort import check_levels_differ
from tausweep.models.endpoint import STANDIN, Endpoint
from tausweep.models.gateway import GatewaySettings
from tausweep.models.keys import find_variables
from tausweep.models.limiter import matches
from tausweep.models.settings import check_price, merged, rehearsal, resolve

log = logging.getLogger("tausweep")


class EndpointRegistry:
    """Collects the distinct endpoints that a job calls."""

    def __init__(self, job: Job, rehearse: bool = False) -> None:
        self.job = job
        self.rehearse = rehearse
        self.endpoints: list[Endpoint] = []
        self._numbers: dict[bytes, int] = {}
        self._levels: defaultdict[Cell, dict[str, Endpoint]] = defaultdict(dict)

    def add_cell(self, cell: Cell, listing: DomainListing) -> dict[str, int]:
        """Return the numbers of a cell's endpoints, by role or by what a tool uses them for."""
        job, rules, runner = self.job, listing.rules, listing.runners[cell.mode]
        agent = job.agents[cell.agent]
        user = job.users[cell.user] if "user" in runner.roles else None
        effort = agent.reasoning.get(cell.reasoning, job.reasoning[cell.reasoning])
        thinking = agent.model_copy(update={"params": merged(agent.params, effort)})
        # As one of our defaults, it is left out for a provider that cannot require a tool call.
        forced = {"tool_choice": "required"} if runner.tool_choice == "required" else {}
        key = f"agents.{cell.agent}"
        numbers = {"agent": self.add(key, "agent", thinking, rules, forced, has_tools=True)}
        # Levels can only be compared where all else is the same.
        levels = self._levels[cell._replace(reasoning="")]
        levels[cell.reasoning] = self.endpoints[numbers["agent"]]
        tools = any(prompts.user_tools for prompts in listing.prompts[cell.mode].values())
        if user and user.same_as:
            own = agent.model_copy(update={"params": merged(agent.params, user.params)})
            numbers["user"] = self.add(f"users.{cell.user}", "user", own, rules, has_tools=tools)
        elif user and user.model:
            simulator = Model.model_validate(user.model_dump(include=set(Model.model_fields)))
            numbers["user"] = self.add(
                f"users.{cell.user}", "user", simulator, rules, has_tools=tools
            )
        if judged := [t for t in listing.prompts[cell.mode] if listing.tasks[t].needs_judge]:
            numbers["judge"] = self._add_judge(f"task {judged[0]} of {cell.domain}", rules)
        replaced = job.benchmarks[cell.benchmark].tool_models
        for use, usual in {} if self.rehearse else listing.tool_models.items():
            model = next((m for name, m in replaced.items() if name == use), usual)
            key = f"benchmarks.{cell.benchmark}.tool_models.{use}"
            numbers[use] = self.add(key, use, model, rules, usual.params)
        return numbers

    def add(
        self,
        key: str,
        role: str,
        model: Model,
        rules: Rules,
        also: Json | None = None,
        has_tools: bool = False,
    ) -> int:
        """Return the number of an endpoint. `also` adds to the source's default parameters."""
        defaults = rules.params.get(role, {}) | (also or {})
        seeded = rules.sends_seed and role in ("agent", "user")
        identity = orjson.dumps([key, model.model_dump_json(), defaults, seeded, has_tools])
        if identity not in self._numbers:
            self._numbers[identity] = len(self.endpoints)
            played = rehearsal(model, role) if self.rehearse else model
            self.endpoints.append(resolve(key, role, played, defaults, seeded, has_tools))
        return self._numbers[identity]

    def _add_judge(self, needed_by: str, rules: Rules) -> int:
        """Stand-in agents need no judge in the job: a stand-in judges them."""
        real = any(not agent.model.startswith(STANDIN) for agent in self.job.agents.values())
        if not self.job.judge and real and not self.rehearse:
            raise InputError(
                f"judge: missing, and the reward of {needed_by} rests on judged assertions. "
                "Add one, such as `judge: {model: gpt-5.5}`."
            )
        free = Model(model=f"{STANDIN}judge", price=Price(input=0, output=0))
        return self.add("judge", "judge", self.job.judge or free, rules)

    def settings(self, folders: Sequence[Path]) -> GatewaySettings:
        """Check the endpoints together, and find their keys. `folders` are where `.env` may be."""
        job = self.job
        for levels in self._levels.values():
            check_levels_differ(levels)
        for endpoint in self.endpoints if job.budget_usd else ():
            check_price(endpoint)
        refused = ((e.key, e.model, " or ".join(e.left_out)) for e in self.endpoints if e.left_out)
        for key, model, names in dict.fromkeys(refused):
            log.warning("%s: %s cannot take the default %s: left out.", key, model, names)
        for pattern in job.limits:
            if not self.rehearse and not any(matches(pattern, e.model) for e in self.endpoints):
                log.warning("limits.%s matches no model of the job.", pattern)
        named = [name for endpoint in self.endpoints for name in endpoint.variables]
        variables = find_variables(folders, named)
        return GatewaySettings(self.endpoints, job.limits, job.attempts, job.timeouts, variables)
