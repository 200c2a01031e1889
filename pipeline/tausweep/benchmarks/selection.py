"""Picks the tasks that a job's benchmark asks for, from its source or from the job's own file."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tausweep.benchmarks.own.tasks import read_own_tasks
from tausweep.benchmarks.protocol import Benchmark, HostedDomain
from tausweep.benchmarks.tau2.tasks import without_nulls
from tausweep.episode.task import Task
from tausweep.episode.transcript import Json
from tausweep.errors import InputError, suggest
from tausweep.job.schema import BenchmarkConfig
from tausweep.job.textfile import read_text

_IDS_SHOWN = 10


@dataclass
class SelectedDomain:
    """A domain, with the tasks and the policy that a job chose for it."""

    name: str
    domain: HostedDomain
    tasks: list[Task]
    policy: str | None = None  # the job's own
    own_files: dict[str, str] = field(default_factory=dict)  # digests, at `tasks` and `policy`
    warnings: list[str] = field(default_factory=list)  # each starts with a key of the benchmark


def select_tasks(
    source: Benchmark, entry: BenchmarkConfig, grading_only: bool = False
) -> Iterator[SelectedDomain]:
    """Yield each domain of a job's benchmark."""
    names = entry.domains or source.default_domains
    if not names:
        raise InputError(f"domains: missing. Add a list from: {', '.join(source.domains())}.")
    domains = {name: open_domain(source, name, entry.options, grading_only) for name in names}
    offers = [_offer(name, domain, entry) for name, domain in domains.items()]
    if entry.task_ids:
        _check_ids(entry, entry.task_ids, offers)
    wanted = set(entry.task_ids or ())
    for offer in offers:
        offer.tasks = [t for t in offer.tasks if not wanted or t.id in wanted][: entry.num_tasks]
        if not offer.tasks and wanted:
            raise InputError(f"domains: no selected task is in {offer.name}. Remove that domain.")
        if not offer.tasks:
            raise InputError(f"split: {offer.name} has no task in {_split(entry)}. Name another.")
        if len({task.id for task in offer.tasks}) < len(offer.tasks):
            raise InputError(
                f"domains: two tasks of {offer.name} have one id. Rename one in the source."
            )
        yield offer


def open_domain(source: Benchmark, name: str, options: Json, grading_only: bool) -> HostedDomain:
    if name not in source.domains():
        raise InputError(f"domains: no domain {name!r}. {suggest(name, source.domains())}")
    return source.domain(name, options, grading_only)


def task_finder(
    domain: HostedDomain, split: str | None, tasks_file: str | None
) -> Callable[[str], Task | None]:
    """Return a function that finds today's version of a stored task, in a job's file if given."""
    if tasks_file:
        return {task.id: task for task in read_own_tasks(domain, tasks_file)[0]}.get
    return domain.finder(split)


def some_of(ids: Sequence[str]) -> str:
    """List the first few of some ids, for a message."""
    more = f", and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
    return ", ".join(ids[:_IDS_SHOWN]) + more


def _offer(name: str, domain: HostedDomain, entry: BenchmarkConfig) -> SelectedDomain:
    """Return a domain with all the tasks that the job picks from."""
    offer = SelectedDomain(name, domain, [] if entry.tasks else domain.offer(entry))
    if entry.tasks:
        offer.tasks, notes = read_own_tasks(domain, entry.tasks)
        contents = [[task.id, without_nulls(task.definition)] for task in offer.tasks]
        offer.own_files["tasks"] = _digest(json.dumps(contents, sort_keys=True))
        if notes:
            offer.warnings.append(f"tasks: these keys are unknown, and ignored: {some_of(notes)}.")
    if entry.policy:
        offer.policy = read_text("policy", entry.policy)
        offer.own_files["policy"] = _digest(offer.policy)
    return offer


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _check_ids(entry: BenchmarkConfig, wanted: list[str], offers: list[SelectedDomain]) -> None:
    """Refuse an id that no domain offers, and say which ids a split keeps out of a domain."""
    ids = dict.fromkeys(task.id for offer in offers for task in offer.tasks)
    for offer in offers if not entry.tasks else ():
        own = {task.id for task in offer.tasks}
        if excluded := _known(offer.domain, [each for each in wanted if each not in own]):
            splits = {str(task.attributes.get("split", "")) for task in excluded}
            other = f"`split: {splits.pop()}`" if len(splits) == 1 and all(splits) else "`split`"
            problem = (
                f"task_ids: {_split(entry)} excludes these tasks of {offer.name}: "
                f"{some_of([task.id for task in excluded])}. Set {other}, or pick other ids."
            )
            if own.isdisjoint(wanted) or any(task.id not in ids for task in excluded):
                raise InputError(problem)
            offer.warnings.append(problem)
    for each in wanted:
        if each not in ids:
            known = ids or [t.id for offer in offers for t in offer.domain.tasks(entry.split)]
            place = entry.tasks or _split(entry)
            raise InputError(f"task_ids: no task {each!r} in {place}. {suggest(each, known)}")


def _known(domain: HostedDomain, ids: list[str]) -> list[Task]:
    """Return those of these tasks that the domain has, in whichever split."""
    return list(filter(None, map(domain.finder(None), ids))) if ids else []


def _split(entry: BenchmarkConfig) -> str:
    return f"split {entry.split!r}" if entry.split else "the default split"
