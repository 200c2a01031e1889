"""Has one model work on a run's stored episodes, as a reviewer or a judge does."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from tausweep.episode.task import Rules
from tausweep.episode.transcript import Role
from tausweep.job.schema import Model
from tausweep.models.budget import Budget
from tausweep.models.gateway import GatewaySettings
from tausweep.models.keys import find_variables
from tausweep.models.settings import check_key, resolve
from tausweep.runtime.backlog import Backlog
from tausweep.runtime.in_process import in_process
from tausweep.runtime.scheduler import Scheduler
from tausweep.runtime.stats import RunStats
from tausweep.runtime.work import Group, Work, Workload
from tausweep.store.manifest import Manifest
from tausweep.store.writer import RunWriter

AT_ONCE = 32


def workload_for(
    key: str, role: Role, model: Model, manifest: Manifest, folders: Sequence[Path]
) -> Workload:
    """Set a model up under the limits of the run's job. `folders` are where `.env` may be."""
    endpoint = resolve(key, role, model, Rules().params["judge"], seeded=False)
    variables = find_variables(folders, endpoint.variables)
    check_key(endpoint, variables)
    job, headers = manifest.stored_job, manifest.former_headers
    gateway = GatewaySettings(
        [endpoint], job.limits, job.attempts, job.timeouts, variables, headers
    )
    return Workload(gateway, [Group("", {role: 0})], AT_ONCE)


def run_work(
    workload: Workload, work: Iterable[Work], writer: RunWriter, budget: Budget
) -> Scheduler:
    """Run units in this process, and return their scheduler, with its `stats` and `stops`."""
    backlog, stats = Backlog(work, [0], writer), RunStats(0)
    scheduler = Scheduler(workload, backlog, writer, budget, stats, failure_margin=AT_ONCE)
    with in_process(workload, [""]) as executor:
        scheduler.run(executor)
    return scheduler
