"""What a job's tasks reward without any skill, and whether their own solutions pass."""

from dataclasses import dataclass, field

from tausweep.benchmarks.catalog import select_tasks
from tausweep.benchmarks.probes import probe
from tausweep.benchmarks.protocol import HostedDomain
from tausweep.benchmarks.sources import open_source
from tausweep.benchmarks.tool_execution import run_to_end
from tausweep.episode.task import Task
from tausweep.errors import InputError
from tausweep.job.schema import BenchmarkConfig, Job
from tausweep.plugins.subprocess_call import apart


@dataclass
class Findings:
    """Each list holds task ids. A task with judged assertions never counts as passed unjudged."""

    benchmark: str
    domain: str
    tasks: int
    do_nothing: float = 0.0
    recite: float = 0.0
    oracle: float = 0.0  # takes the judge's approval for granted
    do_nothing_passes: list[str] = field(default_factory=list)
    recite_passes: list[str] = field(default_factory=list)
    only_the_judge_decides: list[str] = field(default_factory=list)
    oracle_fails: list[str] = field(default_factory=list)
    raising_actions: dict[str, list[str]] = field(default_factory=dict)


def audit_job(job: Job) -> list[Findings]:
    findings = []
    for label, entry in job.benchmarks.items():
        try:
            findings += apart(_audit_benchmark, label, entry)
        except InputError as error:
            raise InputError(f"benchmarks.{label}.{error}") from None
    return findings


def _audit_benchmark(label: str, entry: BenchmarkConfig) -> list[Findings]:
    selected = select_tasks(open_source(entry.source), entry, grading_only=True)
    return [
        run_to_end(_audit(Findings(label, name, len(tasks)), domain, tasks))
        for name, domain, tasks in selected
    ]


async def _audit(found: Findings, domain: HostedDomain, tasks: list[Task]) -> Findings:
    for task in tasks:
        idle, _ = await probe(domain, task)
        recited = idle or (
            bool(task.facts) and (await probe(domain, task, says=domain.database_text(task)))[0]
        )
        solved, errors = await probe(domain, task, task.actions, " ".join(task.facts))
        if task.needs_judge:
            found.only_the_judge_decides += [task.id] * idle
        else:
            found.do_nothing_passes += [task.id] * idle
            found.recite_passes += [task.id] * recited
        found.oracle_fails += [task.id] * (not solved)
        if errors:
            found.raising_actions[task.id] = errors
    found.do_nothing = len(found.do_nothing_passes) / found.tasks
    found.recite = len(found.recite_passes) / found.tasks
    found.oracle = 1 - len(found.oracle_fails) / found.tasks
    return found
