"""Has a model review a run's episodes, and stores its labels beside them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import pyarrow as pa

from tausweep.analysis.labels import label_rates
from tausweep.benchmarks.tool_execution import run_to_end
from tausweep.episode.ports import EpisodeFault
from tausweep.episode.reviewer import ask_reviewer
from tausweep.episode.task import Task
from tausweep.episode.transcript import Json
from tausweep.errors import InputError, RunError
from tausweep.job.load import validate
from tausweep.job.schema import Reviewer
from tausweep.models.budget import Budget
from tausweep.models.faults import FATAL
from tausweep.models.gateway import Gateway, GatewaySettings
from tausweep.models.local import local_gateway
from tausweep.models.settings import check_revisions
from tausweep.operations.calling import AT_ONCE, calls_about, number_of, settings_for
from tausweep.store import parts
from tausweep.store.rows import stored_messages
from tausweep.store.run import Run
from tausweep.store.schema import CELL_TASK, REVIEW, TRIAL_KEY
from tausweep.store.selection import Selection
from tausweep.store.writer import RunWriter

log = logging.getLogger("tausweep")
CHUNK = 1024  # episodes whose cached replies are read at once
Where = Mapping[str, str | Sequence[str]]


def review(
    run: Run, model: str | Mapping[str, object] | None = None, *, where: Where | None = None
) -> pl.DataFrame:
    """Have a model label who erred in each episode. The labels are model-labelled.

    `model` is a name, or a mapping like the job's `reviewer`, which is the default. The labels go
    to `run.review`. This returns their rates for each simulator: reviewer, user, label, episodes,
    reviewed, rate, low and high. The calls are cached, limited, and paid from the run's budget.
    """
    return review_run(run, reviewer_of(run, model), where or {}, [Path.cwd()]).rates


def reviewer_of(run: Run, model: str | Mapping[str, object] | None) -> Reviewer:
    fields = {"model": model} if isinstance(model, str) else model
    if not (fields := fields or run._manifest.job.get("reviewer")):
        raise InputError("model: missing, and the run's job has no `reviewer`. Name one.")
    return validate(Reviewer, dict(fields))


@dataclass
class Outcome:
    wanted: int
    labelled: list[Json] = field(default_factory=list)
    failures: Counter[str] = field(default_factory=Counter)
    stop: str | None = None  # why the rest was not tried
    rates: pl.DataFrame = field(default_factory=pl.DataFrame)

    @property
    def missing(self) -> int:
        return self.wanted - len(self.labelled)


def review_run(run: Run, reviewer: Reviewer, where: Where, folders: Sequence[Path]) -> Outcome:
    picks = {name: [v] if isinstance(v, str) else list(map(str, v)) for name, v in where.items()}
    selection, job = Selection(run, picks), run._manifest.job
    settings = settings_for("reviewer", "reviewer", reviewer, job, folders)
    if job.get("budget_usd") and settings.endpoints[0].tariff is None:
        raise InputError(
            f"reviewer.price: no price is known for {reviewer.model}, so budget_usd cannot be "
            "kept. Add `price: {input: X, output: Y}`, in USD a million tokens."
        )
    check_revisions(settings.endpoints if job.get("cache") else [])
    chosen = _sample(selection, reviewer.sample)
    outcome = Outcome(chosen.height)
    name = "@".join(filter(None, [reviewer.model, reviewer.revision]))
    with RunWriter(run.path, job.get("cache") and Path(job["cache"])) as writer:
        writer.recover()
        try:
            run_to_end(_Reviewing(selection, writer, outcome).review(chosen, settings))
        except* RunError as errors:
            raise errors.exceptions[0] from None
        finally:
            stored = _store(run, [row | {"reviewer": name} for row in outcome.labelled])
    outcome.rates = label_rates(stored.filter(reviewer=name), ["user"], "population")
    if outcome.missing:
        reasons = "".join(f" {count:,}: {reason}." for reason, count in outcome.failures.items())
        log.warning(
            "%s of %s episodes are not reviewed.%s %sThe same command goes on.",
            *(f"{n:,}" for n in (outcome.missing, outcome.wanted)),
            reasons,
            f"{outcome.stop} " * bool(outcome.stop),
        )
    return outcome


def _sample(selection: Selection, size: int | None) -> pl.DataFrame:
    """In the order of the episodes' hashes: at random, and the same each time."""
    picked = selection.run.episodes.filter(selection.condition).select(TRIAL_KEY)
    keys = picked.join(selection.plan.lazy(), CELL_TASK, how="semi").collect()
    numbers = pl.Series([number_of(row) for row in keys.iter_rows(named=True)])
    return keys.sort(numbers).slice(0, size)


def _store(run: Run, labelled: list[Json]) -> pl.DataFrame:
    path = run.path / "review.parquet"
    if path.exists() and not parts.is_intact(path, thorough=False):
        parts.set_aside(path)
    key = [*TRIAL_KEY, "reviewer"]
    new = pl.DataFrame(pa.Table.from_pylist(labelled, REVIEW))
    merged = pl.concat([new, run.review.collect()]).unique(key, keep="first").sort(key)
    parts.write_whole(path, parts.encode(merged.to_arrow().cast(REVIEW)))
    return merged


class _Reviewing:
    def __init__(self, selection: Selection, writer: RunWriter, outcome: Outcome) -> None:
        self.selection = selection
        self.writer = writer
        self.outcome = outcome
        self.budget = Budget(selection.run._manifest.job.get("budget_usd"))
        self.spent: float = selection.run.spend.select(pl.sum("cost_usd")).collect().item()

    def _chunks(self, chosen: pl.DataFrame) -> Iterator[list[Json]]:
        """In the sample's order, so that a review that is stopped early is a fair sample too."""
        for keys in chosen.iter_slices(CHUNK):
            episodes = self.selection.run.episodes.drop("calls")
            rows = episodes.join(keys.lazy().with_row_index("place"), TRIAL_KEY).sort("place")
            yield rows.collect().to_dicts()

    async def review(self, chosen: pl.DataFrame, settings: GatewaySettings) -> None:
        running: set[asyncio.Task[None]] = set()
        async with local_gateway(settings) as gateway, asyncio.TaskGroup() as group:
            for rows in self._chunks(chosen):
                cached = self.writer.replies(list(map(number_of, rows)))
                for row in rows:
                    while len(running) >= AT_ONCE or not self.budget.admit(None, self.spent):
                        if not running:
                            self.outcome.stop = "The budget is spent: raise budget_usd."
                            return
                        _, running = await asyncio.wait(running, return_when="FIRST_COMPLETED")
                    if self.outcome.stop:
                        return
                    running.add(group.create_task(self._label(row, gateway, cached)))

    async def _label(
        self, row: Json, gateway: Gateway, cached: Mapping[int, Mapping[bytes, Json]]
    ) -> None:
        outcome, no_task = self.outcome, Task(row["task_id"], {}, "", frozenset())
        calls = calls_about(row, no_task, "reviewer", gateway, self.writer, cached)
        try:
            labels = await ask_reviewer(calls, self._case(row), stored_messages(row))
            outcome.labelled.append({name: row[name] for name in TRIAL_KEY} | labels)
        except EpisodeFault as failure:
            outcome.failures[failure.reason] += 1
            mostly_fails = outcome.failures.total() >= AT_ONCE + len(outcome.labelled)
            if failure.reason in FATAL or mostly_fails:
                outcome.stop = failure.detail
        self.spent += sum(call["cost_usd"] or 0 for call in calls.calls if not call["replayed"])
        self.budget.ended(None)
        self.budget.learn(None, sum(call["cost_usd"] or 0 for call in calls.calls))

    def _case(self, row: Json) -> Json:
        prompts = self.selection.prompts
        failed = [
            {name: check[name] for name in ("kind", "subject", "detail")}
            | {"differences": check["differences"][:10]}
            for check in row["checks"] or []
            if not check["passed"] and (check["counted"] or check["kind"] == "write")
        ]
        return {
            "policy": prompts.get(row["policy_id"]),
            "simulator_instructions": prompts.get(row["user_prompt_id"]),
            "task_with_reference_solution": self.selection.definition(row),
            "passed": row["success"],
            "ended_by": row["termination_reason"],
            "failed_checks": failed,
        }
