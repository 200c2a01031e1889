"""Checks a job against its sources and providers, before anything is started, written or spent."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import orjson

from tausweep.benchmarks.catalog import Catalog, DomainListing, read_catalog
from tausweep.episode.ports import Role
from tausweep.episode.scaffold import Scaffold
from tausweep.episode.task import Rules
from tausweep.errors import InputError, suggest
from tausweep.job.cells import Cell, list_cells
from tausweep.job.schema import Agent, Job, Model, Price, User
from tausweep.models.endpoint import STANDIN, Endpoint
from tausweep.models.gateway import GatewaySettings
from tausweep.models.keys import find_variables
from tausweep.models.limiter import matches
from tausweep.models.settings import merged, rehearsal, resolve
from tausweep.plugins.loader import PluginReference
from tausweep.plugins.validate import pack_plugins
from tausweep.runtime.plan import Plan, PlannedCell

log = logging.getLogger("tausweep")

MAX_EPISODES = 20_000_000
MAX_TRIALS = 100_000


def plan_job(job: Job, folders: Sequence[Path], rehearse: bool = False) -> Plan:
    """`folders` are where a .env file may be."""
    if job.trials > MAX_TRIALS:
        raise InputError(f"trials: more than the limit of {MAX_TRIALS:,}. Lower it.")
    _check_size(_fewest_episodes(job))
    bundles = pack_plugins(job)
    catalog = read_catalog(job.benchmarks, job.modes)
    _check_references(job, catalog)
    registry = EndpointRegistry(job, rehearse)
    cells = [
        _plan_cell(job, cell, catalog[cell.benchmark][cell.domain], registry)
        for cell in list_cells(job, {label: list(domains) for label, domains in catalog.items()})
    ]
    reviewer = registry.add("reviewer", "reviewer", job.reviewer, Rules()) if job.reviewer else None
    plan = Plan(job, cells, registry.settings(folders), reviewer, bundles)
    _check_size(plan.episodes)
    return plan


def _fewest_episodes(job: Job) -> int:
    """What the job file alone shows, before the seconds that it takes to list or make the tasks."""
    tasks = sum(
        (entry.source == "builtin" and not (entry.split or entry.task_ids) and entry.num_tasks) or 1
        for entry in job.benchmarks.values()
    )
    users = 1 if job.modes == ["no-user"] else len(job.users)
    cells = 1 if job.exclude else len(job.agents) * users * len(job.addenda) * len(job.reasoning)
    return tasks * cells * job.trials


def _check_size(episodes: int) -> None:
    if episodes > MAX_EPISODES:
        raise InputError(
            f"trials: {episodes:,} episodes are more than the limit of {MAX_EPISODES:,}. "
            "Lower it, or split the job."
        )


def _plan_cell(
    job: Job, cell: Cell, listing: DomainListing, registry: "EndpointRegistry"
) -> PlannedCell:
    scenes = listing.scenes[cell.mode]
    if not scenes:
        raise InputError(
            f"modes: no selected task of {cell.domain} has the mode {cell.mode}. Remove the mode, "
            f"or add `exclude: [{{domain: {cell.domain}, mode: {cell.mode}}}]`."
        )
    agent, rules = job.agents[cell.agent], listing.rules
    effort = agent.reasoning.get(cell.reasoning, job.reasoning[cell.reasoning])
    thinking = agent.model_copy(update={"params": merged(agent.params, effort)})
    forced = {"tool_choice": "required"} if cell.mode == "no-user" else {}
    endpoints = {"agent": registry.add(f"agents.{cell.agent}", "agent", thinking, rules, **forced)}
    levels: dict[Role, Agent | User] = {"agent": agent}
    if cell.mode != "no-user":
        levels["user"] = user = job.users[cell.user]
        if user.same_as:
            own = agent.model_copy(update={"params": merged(agent.params, user.params)})
            endpoints["user"] = registry.add(f"users.{cell.user}", "user", own, rules)
        elif user.model:
            simulator = Model.model_validate(user.model_dump(include=set(Model.model_fields)))
            endpoints["user"] = registry.add(f"users.{cell.user}", "user", simulator, rules)
    plugins = {
        r: (PluginReference.read(x.plugin), x.options) for r, x in levels.items() if x.plugin
    }
    scaffold = Scaffold(agent.think_tool, agent.policy)
    if judged := next((t for t in scenes if listing.tasks[t].needs_judge), None):
        endpoints["judge"] = registry.add_judge(f"task {judged} of {cell.domain}", rules)
    replaced = job.benchmarks[cell.benchmark].tool_models
    for use, usual in {} if registry.rehearse else listing.tool_models.items():
        model = next((m for name, m in replaced.items() if name == use), Model(**usual))
        key = f"benchmarks.{cell.benchmark}.tool_models.{use}"
        endpoints[use] = registry.add(key, use, model, rules, **usual.get("params", {}))
    rules = replace(
        rules,
        max_steps=agent.max_steps or job.max_steps or rules.max_steps,
        max_errors=job.max_errors or rules.max_errors,
        thinks=bool(agent.think_tool),
    )
    addenda = job.addenda[cell.addendum].for_domain(cell.domain)
    settings = {
        "models": {role: registry.endpoints[n].described() for role, n in endpoints.items()},
        "seed": job.seed,
        "max_steps": rules.max_steps,
        "max_errors": rules.max_errors,
        "addenda": addenda,
        "options": listing.options,
        "own_tool_models": any(
            registry.endpoints[endpoints[use]].model != usual["model"]
            for use, usual in listing.tool_models.items()
            if use in endpoints
        ),
    }
    changes = [f"{name}: {json.dumps(value)}" for name, value in scaffold.changes().items()]
    changes += [
        f"{role} plug-in {p.short} {json.dumps(o) if o else ''}".strip()
        for role, (p, o) in plugins.items()
    ]
    if changes:
        settings["scaffold"] = ", ".join(changes)
    described = json.dumps(settings, sort_keys=True)
    return PlannedCell(cell, listing, rules, addenda, endpoints, described, scaffold, plugins)


def _check_references(job: Job, catalog: Catalog) -> None:
    """A misspelt name here would otherwise leave a level without effect, and nobody the wiser."""
    domains = dict.fromkeys(domain for listings in catalog.values() for domain in listings)
    for label, addendum in job.addenda.items():
        for place, text in addendum:
            for domain in text if isinstance(text, dict) else ():
                if domain not in domains:
                    key = f"addenda.{label}.{place}.{domain}"
                    raise InputError(
                        f"{key}: the job has no such domain. {suggest(domain, domains)}"
                    )
    for label, benchmark in job.benchmarks.items():
        used = {use for listing in catalog[label].values() for use in listing.tool_models}
        for use in benchmark.tool_models.keys() - used:
            raise InputError(f"benchmarks.{label}.tool_models.{use}: no tool calls one. Remove it.")
    for label, agent in job.agents.items():
        for level in agent.reasoning:
            if level not in job.reasoning:
                raise InputError(
                    f"agents.{label}.reasoning.{level}: the job's `reasoning` has no such level. "
                    + suggest(level, job.reasoning)
                )


class EndpointRegistry:
    """Collects the distinct endpoints that a job calls."""

    def __init__(self, job: Job, rehearse: bool = False) -> None:
        self.job = job
        self.rehearse = rehearse
        self.endpoints: list[Endpoint] = []
        self._numbers: dict[bytes, int] = {}

    def add(self, key: str, role: str, model: Model, rules: Rules, **also: str) -> int:
        defaults = rules.params.get(role, {}) | also
        seeded = rules.sends_seed and role in ("agent", "user")
        identity = orjson.dumps([key, model.model_dump_json(), defaults, seeded])
        if identity not in self._numbers:
            self._numbers[identity] = len(self.endpoints)
            played = rehearsal(model, role) if self.rehearse else model
            self.endpoints.append(resolve(key, role, played, defaults, seeded))
        return self._numbers[identity]

    def add_judge(self, needed_by: str, rules: Rules) -> int:
        """Stand-in agents need no judge in the job: a stand-in judges them."""
        real = any(not agent.model.startswith(STANDIN) for agent in self.job.agents.values())
        if not self.job.judge and real and not self.rehearse:
            raise InputError(
                f"judge: missing, and the reward of {needed_by} rests on judged assertions. "
                "Add one, such as `judge: {model: gpt-4.1}`."
            )
        free = Model(model=f"{STANDIN}judge", price=Price(input=0, output=0))
        return self.add("judge", "judge", self.job.judge or free, rules)

    def settings(self, folders: Sequence[Path]) -> GatewaySettings:
        job = self.job
        for endpoint in self.endpoints:
            if job.budget_usd and endpoint.tariff is None:
                raise InputError(
                    f"{endpoint.key}.price: no price is known for {endpoint.model}, so budget_usd "
                    "cannot be kept. Add `price: {input: X, output: Y}`, in USD a million tokens."
                )
        for key, model, names in dict.fromkeys(
            (e.key, e.model, e.left_out) for e in self.endpoints
        ):
            if names:
                log.warning(
                    "%s: %s cannot take the default %s: left out.", key, model, " or ".join(names)
                )
        for pattern in job.limits:
            if not self.rehearse and not any(matches(pattern, e.model) for e in self.endpoints):
                log.warning("limits.%s matches no model of the job.", pattern)
        named = [name for endpoint in self.endpoints if (name := endpoint.key_variable)]
        variables = find_variables(folders, named)
        return GatewaySettings(self.endpoints, job.limits, job.attempts, job.timeouts, variables)
