"""Estimates the calls and tokens of one role in one episode, from a pilot run or assumptions."""

from typing import NamedTuple

import orjson
import polars as pl

from tausweep.analysis.outcomes import sum_by_task
from tausweep.job.cells import FACTORS
from tausweep.models.endpoint import Endpoint
from tausweep.models.prices import Usage
from tausweep.runtime.plan import PlannedCell
from tausweep.store.run import Run

CALLS = {"agent": 14, "user": 8}
HISTORY = {"agent": 2500, "user": 700}  # tokens, beside the prompt and the tools
OUTPUT = {"agent": 150, "user": 50}
THINKING = {"minimal": 50, "low": 200, "medium": 600, "high": 1500, "xhigh": 3000}
TRANSCRIPT, VERDICT = 6000, 300  # tokens of one call about a whole transcript
FIRST_TOKEN, TOKENS_A_SECOND = 1.0, 60
ASSUMED = (
    f"Assumed use: an episode has {CALLS['agent']} agent and {CALLS['user']} simulator calls. Each "
    f"reads its real prompt and tools, and {HISTORY['agent']:,} or {HISTORY['user']} tokens of "
    f"history, with no prompt cache, and writes {OUTPUT['agent']} or {OUTPUT['user']} tokens, and "
    f"{THINKING['low']} to {THINKING['high']:,} more for low to high reasoning effort. A judge or "
    f"reviewer reads {TRANSCRIPT:,}. A reply takes {FIRST_TOKEN:g} s, and 1 s more for each "
    f"{TOKENS_A_SECOND} tokens. Tools' own calls are left out. A pilot run gives better figures."
)
_AMOUNTS = (*Usage._fields, "latency_s")
# A cell is forecast from the pilot's cells that share the most levels with it, in this order.
_MATCHING_ORDER = ("domain", "mode", "agent", "reasoning", "user", "addendum", "benchmark")


class RoleUsage(NamedTuple):
    """The number of calls that one role makes in an episode, and their mean tokens and latency."""

    calls: float
    each: Usage  # the mean of one call
    latency: float


def assumed_use(role: str, cell: PlannedCell, endpoint: Endpoint) -> RoleUsage:
    calls, reads, writes = CALLS.get(role, 1.0), TRANSCRIPT, OUTPUT.get(role, VERDICT)
    if role in CALLS:
        samples = [cell.prompts(task_id) for task_id in cell.task_ids[:20]]
        if role == "agent":
            given: list[object] = [(sample.agent_prompt, sample.agent_tools) for sample in samples]
        else:
            given = [(sample.user_prompt, sample.user_tools) for sample in samples]
        reads = len(orjson.dumps(given)) // (4 * len(samples)) + HISTORY[role]
    elif role == "judge":
        calls = sum(cell.listing.tasks[t].needs_judge for t in cell.task_ids) / len(cell.task_ids)
    thinks = THINKING.get(str(endpoint.params.get("reasoning_effort")), 0)
    latency = FIRST_TOKEN + (writes + thinks) / TOKENS_A_SECOND
    return RoleUsage(calls, Usage(reads, 0, 0, writes + thinks, thinks), latency)


class Pilot:
    """The calls of an earlier run, summed by cell and role."""

    def __init__(self, run: Run) -> None:
        columns = ["reward", *(f"calls.{name}" for name in ("role", *_AMOUNTS))]
        sums = sum_by_task(run, [], columns, _by_role, ["role"])
        self.cells = sums.group_by(*FACTORS, "role").agg(pl.col("^_.*$").sum())

    def use(self, role: str, cell: PlannedCell, assumed: RoleUsage) -> RoleUsage | None:
        """Return a role's use in the most similar cells, or None if they have no token counts."""
        similar = self.cells
        for factor in _MATCHING_ORDER:
            closer = similar.filter(pl.col(factor) == getattr(cell.labels, factor))
            similar = closer if closer.filter(role=role)["_counted"].sum() else similar
        sums = similar.filter(role=role).select("^_.*$").sum().row(0, named=True)
        if not sums["_counted"]:
            return None
        each = Usage(*(round(sums[f"_{name}"] / sums["_counted"]) for name in Usage._fields))
        latency = sums["_latency_s"] / sums["_timed"] if sums["_timed"] else assumed.latency
        return RoleUsage(sums["_calls"] / similar["_episodes"].sum(), each, latency)


def _by_role(episodes: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each call, and a row without a role for each episode."""
    calls = episodes.filter(pl.col("calls").list.len() > 0).explode("calls").unnest("calls")
    calls = calls.with_columns(
        pl.col(_AMOUNTS).name.prefix("_"),
        _calls=pl.lit(1, pl.Int64),
        _counted=pl.col("input_tokens").is_not_null().cast(pl.Int64),
        _timed=pl.col("latency_s").is_not_null().cast(pl.Int64),
    )
    counted = episodes.drop("calls").with_columns(_episodes=pl.lit(1, pl.Int64))
    return pl.concat([calls, counted], how="diagonal")
