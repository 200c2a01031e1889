"""What a job will cost, how long it will take, and how sure its results will be."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from tausweep.analysis.precision import precision_of, spread_of
from tausweep.episode.transcript import Json
from tausweep.job.load import naming_the_file, read_job
from tausweep.job.schema import Job
from tausweep.models.endpoint import STANDIN, Endpoint
from tausweep.models.limiter import MARGIN, matches
from tausweep.models.prices import cost_of
from tausweep.operations.planning import plan_job
from tausweep.operations.usage import ASSUMED, Pilot, Use, assumed_use
from tausweep.report.forecast import Forecast
from tausweep.runtime.plan import Plan, PlannedCell
from tausweep.store.run import Run

_CONVERSING = ("agent", "user", "judge")


class _Load(NamedTuple):
    """One role's work in one cell."""

    endpoint: Endpoint
    use: Use
    episodes: float
    from_pilot: bool

    @property
    def calls(self) -> float:
        return self.use.calls * self.episodes

    @property
    def cost(self) -> float | None:
        each = cost_of(self.use.each, self.endpoint.tariff)
        return each and each * self.calls


def plan(
    job: str | os.PathLike[str] | Job,
    pilot: Run | None = None,
    *,
    target: float | None = 0.05,
    pass_rate: float = 0.5,
) -> Forecast:
    """Validate a job, and forecast it. No model is called, and nothing is written.

    Tokens, latency and variances are the pilot's, or else those that `assumptions` states. The
    job's own prices and limits apply. `target` and `pass_rate` are as in `precision`.
    """
    with naming_the_file(job):
        planned = plan_job(*read_job(job))
    spread, trials = spread_of(pilot, pass_rate), planned.job.trials
    seen = Pilot(pilot) if pilot else None
    by_cell = [list(_loads(planned, cell, seen)) for cell in planned.cells]
    loads = [load for own in by_cell for load in own] + list(_review_load(planned, seen))
    sizes = _task_counts(planned)
    precision = precision_of(spread, [(tasks, trials) for tasks in sizes.values()], target)
    places = pl.DataFrame(list(sizes), ["benchmark", "domain"], orient="row")
    seconds, limited_by = _duration(planned, loads, by_cell)
    sources = {load.from_pilot for load in loads}
    assumptions = [
        f"Calls, tokens and latency are those of the most similar cells in {pilot and pilot.path}."
    ] * (True in sources) + [ASSUMED] * (False in sources)
    models = {endpoint.model for endpoint in planned.gateway.endpoints}
    return Forecast(
        planned.job.name,
        planned.episodes,
        round(sum(load.calls for load in loads)),
        _total(loads),
        planned.job.budget_usd,
        seconds,
        limited_by,
        pl.DataFrame(
            [
                _cell_row(cell, own, trials)
                for cell, own in zip(planned.cells, by_cell, strict=True)
            ],
            schema_overrides=dict.fromkeys(("cost_per_trial_usd", "cost_usd"), pl.Float64),
        ),
        places.hstack(precision),
        sorted({load.endpoint.model for load in loads if load.cost is None}),
        sorted({m for m in models if m.startswith(STANDIN)} | {*(pilot.standins if pilot else ())}),
        [
            *assumptions,
            "Time leaves out CPU, retries, and quotas that the job does not state.",
            spread.basis,
        ],
    )


def _load(
    role: str, cell: PlannedCell, endpoint: Endpoint, episodes: float, pilot: Pilot | None
) -> _Load:
    assumed = assumed_use(role, cell, endpoint)
    seen = pilot and pilot.use(role, cell, assumed)
    return _Load(endpoint, seen or assumed, episodes, seen is not None)


def _loads(planned: Plan, cell: PlannedCell, pilot: Pilot | None) -> Iterator[_Load]:
    episodes = len(cell.task_ids) * planned.job.trials
    for role, number in cell.endpoints.items():
        if role in _CONVERSING:
            yield _load(role, cell, planned.gateway.endpoints[number], episodes, pilot)


def _review_load(planned: Plan, pilot: Pilot | None) -> Iterator[_Load]:
    if (reviewer := planned.job.reviewer) and planned.reviewer is not None:
        episodes = min(reviewer.sample or planned.episodes, planned.episodes)
        yield _load(
            "reviewer",
            planned.cells[0],
            planned.gateway.endpoints[planned.reviewer],
            episodes,
            pilot,
        )


def _total(loads: list[_Load]) -> float | None:
    costs = [load.cost for load in loads]
    return None if None in costs else sum(filter(None, costs), 0.0)


def _cell_row(cell: PlannedCell, loads: list[_Load], trials: int) -> Json:
    tasks, cost = len(cell.task_ids), _total(loads)
    return cell.labels._asdict() | {
        "tasks": tasks,
        "episodes": tasks * trials,
        "cost_per_trial_usd": cost and cost / (tasks * trials),
        "cost_usd": cost,
        "settings": cell.settings.to_json(),
    }


def _task_counts(planned: Plan) -> dict[tuple[str, str], int]:
    """Of each domain; and of each benchmark as a whole, where it has several."""
    sizes: Counter[tuple[str, str]] = Counter()
    for cell in planned.cells:
        sizes |= {cell.labels[:2]: len(cell.task_ids)}
    for benchmark, domains in Counter(benchmark for benchmark, _ in sizes).items():
        if domains > 1:
            sizes[benchmark, "all"] = sum(n for (own, _), n in sizes.items() if own == benchmark)
    return sizes


def _duration(planned: Plan, loads: list[_Load], by_cell: list[list[_Load]]) -> tuple[float, str]:
    """The time that the tightest limit allows, and that limit."""
    job = planned.job
    longest = max(sum(load.use.calls * load.use.latency for load in own) for own in by_cell)
    waiting = sum(load.calls * load.use.latency for load in loads)
    times = {"the length of one episode": longest, "max_concurrency": waiting / job.max_concurrency}
    for pattern, limit in job.limits.items():
        own = [load for load in loads if matches(pattern, load.endpoint.model)]
        tokens = sum(x.calls * (x.use.each.input_tokens + x.use.each.output_tokens) for x in own)
        needs = {
            "rpm": 60 * sum(load.calls for load in own) / MARGIN,
            "tpm": 60 * tokens / MARGIN,
            "concurrency": sum(load.calls * load.use.latency for load in own),
        }
        times |= {f"limits.{pattern}.{name}": needs[name] / most for name, most in limit if most}
    tightest = max(times, key=lambda name: times[name])
    return times[tightest], tightest
