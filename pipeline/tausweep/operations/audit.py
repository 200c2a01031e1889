"""What a job's tasks reward without any skill, and whether their own solutions pass."""

import functools

from tausweep.benchmarks.catalog import select_tasks
from tausweep.benchmarks.probes import AuditFindings, probe
from tausweep.benchmarks.protocol import HostedDomain
from tausweep.benchmarks.sources import call_with_source, open_source
from tausweep.benchmarks.tool_execution import run_to_end
from tausweep.episode.task import Task
from tausweep.errors import InputError
from tausweep.job.schema import BenchmarkConfig, Job


def audit_job(job: Job) -> list[AuditFindings]:
    findings = []
    for label, entry in job.benchmarks.items():
        try:
            findings += call_with_source(
                entry.source, functools.partial(_audit_benchmark, label, entry)
            )
        except InputError as error:
            raise InputError(f"benchmarks.{label}.{error}") from None
    return findings


def _audit_benchmark(label: str, entry: BenchmarkConfig) -> list[AuditFindings]:
    selected = select_tasks(open_source(entry.source), entry, grading_only=True)
    return [
        run_to_end(_audit(AuditFindings(label, name, len(tasks)), domain, tasks))
        for name, domain, tasks in selected
    ]


async def _audit(found: AuditFindings, domain: HostedDomain, tasks: list[Task]) -> AuditFindings:
    for task in tasks:
        idle, _ = await probe(domain, task)
        recited = idle or (
            bool(task.facts) and (await probe(domain, task, says=domain.database_text(task)))[0]
        )
        solved, errors = await probe(domain, task, task.actions, " ".join(task.facts))
        if task.needs_judge:
            lists = [(found.only_the_judge_decides, idle)]
        else:
            lists = [(found.do_nothing_passes, idle), (found.recite_passes, recited)]
        for ids, belongs in (*lists, (found.oracle_fails, not solved)):
            if belongs:
                ids.append(task.id)
        if errors:
            found.raising_actions[task.id] = errors
    found.do_nothing = len(found.do_nothing_passes) / found.tasks
    found.recite = len(found.recite_passes) / found.tasks
    found.oracle = 1 - len(found.oracle_fails) / found.tasks
    return found
