"""Runs a job into a directory, or resumes it."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from tausweep.analysis.status import status_of
from tausweep.cluster.metrics import serving_metrics
from tausweep.cluster.ray_instance import in_ray_job, ray_running
from tausweep.errors import InputError, RunError
from tausweep.job.cells import FACTORS, check_levels
from tausweep.job.load import anchored, load_job
from tausweep.job.schema import Job, Reviewer
from tausweep.models.budget import Budget
from tausweep.models.settings import check_key, check_revisions, rehearsal
from tausweep.operations.planning import log, plan_job
from tausweep.operations.prepare_run import register
from tausweep.operations.progress import showing_progress
from tausweep.operations.review import review_run
from tausweep.report.page import write_page
from tausweep.report.study import Study
from tausweep.runtime.backlog import Backlog
from tausweep.runtime.plan import Plan
from tausweep.runtime.stats import RunStats
from tausweep.store import manifest as manifests
from tausweep.store.manifest import Manifest, Stop
from tausweep.store.paths import StoragePath
from tausweep.store.run import Run
from tausweep.store.writer import RunWriter, run_folder


def run(
    job: str | os.PathLike[str] | Job,
    output: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    max_concurrency: int | None = None,
    address: str | None = None,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
    only: Mapping[str, str | Sequence[str]] | None = None,
    rehearse: bool = False,
    progress: bool = True,
    _show: Callable[[Study], None] = lambda _: None,  # lets the command print what the page holds
) -> Run:
    """Run a sweep into the directory `output`, by default runs/NAME. The same call resumes it.

    `only` picks the cells to run now, as in `{"agent": "gpt"}`. `rehearse` puts stand-ins in place
    of every model. A run that stops with trials missing logs why, and is returned all the same.
    Raises InputError for a bad job, before anything is written or spent.
    """
    for name, count in (("workers", workers), ("max_concurrency", max_concurrency)):
        if count is not None and count < 1:
            raise InputError(f"{name}: must be 1 or more.")
    with naming_the_file(job):
        job_read, folders = read_job(job)
        job_read.max_concurrency = max_concurrency or job_read.max_concurrency
        plan = plan_job(job_read, folders, rehearse)
        check_revisions(plan.gateway.endpoints if plan.job.cache else [])
    default = Path("runs", plan.job.name + "-rehearsal" * rehearse)
    folder = run_folder(output or default)
    wanted = _select(plan, only or {})
    if in_ray_job():
        address = address or os.environ.get("RAY_ADDRESS", "auto")
        _check_lasting(folder)
    if not (folder / manifests.FILE).exists():
        with naming_the_file(job):
            _check_keys(plan, wanted)

    tally = RunStats(plan.episodes, plan.job.budget_usd)
    with (
        serving_metrics(tally, metrics_host, metrics_port) as metrics,
        RunWriter(folder, plan.job.cache) as writer,
    ):
        with naming_the_file(job):
            manifest = register(plan, writer)
        result = Run(folder)
        backlog = Backlog(plan, result.episodes, wanted, writer.replies)
        tally.graded, tally.standins = backlog.graded, bool(manifest.standins)
        try:
            with naming_the_file(job):
                _check_keys(plan, backlog.cells_due())  # finished cells need none
            if backlog.unplayed:
                _play(plan, backlog, writer, tally, manifest, workers, address, progress)
        finally:
            writer.flush()
            manifest.status = "complete" if tally.graded == tally.planned else "incomplete"
            if manifest.status == "incomplete" and len(wanted) < len(plan.cells):
                manifest.stops.append(Stop(reason="only", message="Only some cells were chosen."))
            writer.save(manifest)
        if any(stop.reason == "interrupted" for stop in manifest.stops):
            raise KeyboardInterrupt(f"{folder} is saved. The same call resumes it.")
        metrics.wait_for_last_scrape()
    result = Run(folder)
    if plan.job.reviewer and manifest.status == "complete":
        reviewer = plan.job.reviewer
        if rehearse:
            reviewer = Reviewer(**dict(rehearsal(reviewer, "reviewer")), sample=reviewer.sample)
        review_run(result, reviewer, {}, folders)
    write_page(study := Study([result]), folder / "report.html")
    _show(study)
    if manifest.status != "complete":
        missing = status_of(result).missing_by_reason
        counts = ", ".join(f"{count:,} {reason}" for reason, count in missing.items())
        how = ", without `--only`," * (len(wanted) < len(plan.cells))
        log.warning("Trials are missing (%s). The same command%s resumes the run.", counts, how)
    return result


@contextlib.contextmanager
def naming_the_file(job: str | os.PathLike[str] | Job) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if isinstance(job, Job) else f"{job}: {error}") from None


def read_job(job: str | os.PathLike[str] | Job) -> tuple[Job, list[Path]]:
    """The job with its paths made whole, and the folders where its .env file may be."""
    if isinstance(job, Job):
        return anchored(job, Path.cwd()), [Path.cwd()]
    return load_job(Path(job)), [Path(job).parent, Path.cwd()]


def _check_keys(plan: Plan, cells: Sequence[int]) -> None:
    used = {number for cell in cells for number in plan.cells[cell].endpoints.values()}
    for number in sorted(used | ({plan.reviewer} if used and plan.reviewer is not None else set())):
        check_key(plan.gateway.endpoints[number], plan.gateway.variables)


def _check_lasting(folder: StoragePath) -> None:
    if isinstance(folder, Path) and "runtime_resources" in folder.resolve().parts:
        raise InputError(
            f"-o {folder}: lies in the Ray job's working directory, which Ray deletes. Give an "
            "absolute path on the head node, or an s3:// address."
        )


def _select(plan: Plan, only: Mapping[str, str | Sequence[str]]) -> list[int]:
    levels = {
        name: [labels] if isinstance(labels, str) else labels for name, labels in only.items()
    }
    check_levels(levels, [cell.labels for cell in plan.cells], "--only")
    wanted = [number for number, cell in enumerate(plan.cells) if cell.labels.matches(levels)]
    if not wanted:
        raise InputError("--only: no cell has all these levels. Remove one.")
    return wanted


def _play(
    plan: Plan,
    backlog: Backlog,
    writer: RunWriter,
    tally: RunStats,
    manifest: Manifest,
    workers: int | None,
    address: str | None,
    progress: bool,
) -> None:
    stored = Run(writer.folder)
    costs = stored.spend.select(pl.col("cost_usd").sum(), unpriced=pl.col("cost_usd").null_count())
    tally.spent, tally.unpriced = costs.collect().row(0)
    sources = list(dict.fromkeys(plan.cells[cell].listing.source for cell in backlog.cells_due()))
    most = min(backlog.unplayed, plan.job.max_concurrency)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = max(min(workers or cores or 1, most), len(sources))
    with ray_running(count, address), _catching_interrupts() as interrupt:
        from tausweep.cluster.executor import Crew
        from tausweep.runtime.scheduler import Coordinator

        coordinator = Coordinator(plan, backlog, _budget(plan, stored), writer, tally, manifest)
        crew = Crew(plan, sources, workers, most, cluster=bool(address))
        try:
            with showing_progress(progress) as show:
                coordinator.run(crew, interrupt, show)
        except RunError as error:
            manifest.stops.append(Stop(reason="error", message=str(error)))
            raise
        finally:
            for member in list(crew.members.values()):
                crew.dismiss(member)


def _budget(plan: Plan, stored: Run) -> Budget:
    budget = Budget(plan.job.budget_usd)
    if plan.job.budget_usd:
        numbers = {tuple(cell.labels): number for number, cell in enumerate(plan.cells)}
        for *labels, cost in stored.episodes.select(*FACTORS, "cost_usd").collect().iter_rows():
            if cost is not None and tuple(labels) in numbers:
                budget.learn(numbers[tuple(labels)], cost)
    return budget


@contextlib.contextmanager
def _catching_interrupts() -> Iterator[threading.Event]:
    """Turn Ctrl-C and a scheduler's SIGTERM into a flag, so that neither lands inside a write."""
    interrupt = threading.Event()
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = {number: signal.signal(number, lambda *_: interrupt.set()) for number in numbers}
    try:
        yield interrupt
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
