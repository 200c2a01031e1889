"""Lists what a job's benchmarks hold: the selected tasks, with their prompts and tools."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tausweep.benchmarks.probes import with_triviality
from tausweep.benchmarks.protocol import Benchmark, HostedDomain, Release
from tausweep.benchmarks.sources import call_with_source, open_source
from tausweep.benchmarks.tool_execution import run_to_end
from tausweep.episode.runner import EpisodeRunner
from tausweep.episode.task import PromptSet, Rules, Task
from tausweep.episode.transcript import Json
from tausweep.errors import InputError, suggest
from tausweep.job import schema


@dataclass
class DomainListing:
    """The facts about one domain that planning uses, so that it need not import the source."""

    source: str
    options: Json
    release: Release
    content_hash: str
    rules: Rules
    tool_models: Mapping[str, schema.Model]
    needs_setup: bool
    runners: dict[str, EpisodeRunner]  # by mode
    tasks: dict[str, Task]
    prompts: dict[str, dict[str, PromptSet]]  # by mode, then by the tasks that have that mode


Catalog = dict[str, dict[str, DomainListing]]  # by benchmark, then by domain


def read_catalog(benchmarks: Mapping[str, schema.BenchmarkConfig], modes: Sequence[str]) -> Catalog:
    """List the selected tasks of every benchmark, opening each source once."""
    catalog: Catalog = {}
    for source in dict.fromkeys(benchmark.source for benchmark in benchmarks.values()):
        own = {label: entry for label, entry in benchmarks.items() if entry.source == source}
        try:
            catalog |= call_with_source(source, functools.partial(_read_source, own, modes))
        except InputError as error:
            if str(error).startswith("benchmarks."):
                raise
            raise InputError(f"benchmarks.{next(iter(own))}.{error}") from None
    return catalog


def _read_source(benchmarks: Mapping[str, schema.BenchmarkConfig], modes: Sequence[str]) -> Catalog:
    """List the selected tasks of benchmarks that all have the same source."""
    catalog: Catalog = {}
    source = None
    for label, entry in benchmarks.items():
        try:
            source = source or open_source(entry.source)
            catalog[label] = run_to_end(_list_domains(source, entry, modes))
        except InputError as error:
            raise InputError(f"benchmarks.{label}.{error}") from None
    return catalog


def select_tasks(
    source: Benchmark, entry: schema.BenchmarkConfig, grading_only: bool = False
) -> Iterator[tuple[str, HostedDomain, list[Task]]]:
    """Yield each domain of a job's benchmark by name, with the tasks that the job chose."""
    names = entry.domains or source.default_domains
    if not names:
        raise InputError(f"domains: missing. Add a list from: {', '.join(source.domains())}.")
    domains = {name: open_domain(source, name, entry.options, grading_only) for name in names}
    offered = {name: domain.offer(entry) for name, domain in domains.items()}
    ids = dict.fromkeys(task.id for tasks in offered.values() for task in tasks)
    for wanted in entry.task_ids or []:
        if wanted not in ids:
            split = f"split {entry.split!r}" if entry.split else "the default split"
            known = ids or [t.id for d in domains.values() for t in d.tasks(entry.split)]
            raise InputError(f"task_ids: no task {wanted!r} in {split}. {suggest(wanted, known)}")
    chosen = set(entry.task_ids or ids)
    for name, domain in domains.items():
        tasks = [task for task in offered[name] if task.id in chosen][: entry.num_tasks]
        if not tasks:
            raise InputError(f"domains: no selected task is in {name}. Remove that domain.")
        if len({task.id for task in tasks}) < len(tasks):
            raise InputError(f"domains: two tasks of {name} have one id. Rename one in the source.")
        yield name, domain, tasks


def open_domain(source: Benchmark, name: str, options: Json, grading_only: bool) -> HostedDomain:
    if name not in source.domains():
        raise InputError(f"domains: no domain {name!r}. {suggest(name, source.domains())}")
    return source.domain(name, options, grading_only)


async def _list_domains(
    source: Benchmark, entry: schema.BenchmarkConfig, modes: Sequence[str]
) -> dict[str, DomainListing]:
    listings = {}
    for name, domain, chosen in select_tasks(source, entry):
        tasks = [await with_triviality(domain, task) for task in chosen]
        listings[name] = DomainListing(
            entry.source,
            entry.options,
            source.release(),
            domain.content_hash(),
            domain.rules,
            domain.tool_models(),
            domain.needs_setup,
            {mode: domain.runner(mode) for mode in modes},
            {task.id: task for task in tasks},
            {
                mode: {task.id: given for task in tasks if (given := domain.prompts(task, mode))}
                for mode in modes
            },
        )
    return listings
