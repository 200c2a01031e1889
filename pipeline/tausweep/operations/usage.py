"""What one role of one episode is expected to use: from a pilot run, or from assumptions."""

from typing import NamedTuple

import orjson
import polars as pl

from tausweep.analysis.outcomes import gather
from tausweep.job.cells import FACTORS
from tausweep.models.endpoint import Endpoint
from tausweep.models.prices import Usage
from tausweep.runtime.plan import PlannedCell
from tausweep.store.run import Run

CALLS = {"agent": 14, "user": 8}
HISTORY = {"agent": 2500, "user": 700}  # tokens, beside the prompt and the tools
OUTPUT = {"agent": 150, "user": 50}
THINKING = {"minimal": 50, "low": 200, "medium": 600, "high": 1500, "xhigh": 3000}
READING, VERDICT = 6000, 300  # tokens of one call about a whole transcript
FIRST_TOKEN, TOKENS_A_SECOND = 1.0, 60
ASSUMED = (
    f"Assumed use: an episode has {CALLS['agent']} agent and {CALLS['user']} simulator calls. Each "
    f"reads its real prompt and tools, and {HISTORY['agent']:,} or {HISTORY['user']} tokens of "
    f"history, with no prompt cache, and writes {OUTPUT['agent']} or {OUTPUT['user']} tokens, and "
    f"{THINKING['low']} to {THINKING['high']:,} more for low to high reasoning effort. A judge or "
    f"reviewer reads {READING:,}. A reply takes {FIRST_TOKEN:g} s, and 1 s more for each "
    f"{TOKENS_A_SECOND} tokens. Tools' own calls are left out. A pilot run gives better figures."
)
_AMOUNTS = (*Usage._fields, "latency_s")
# A cell takes after the pilot's cells that share the most with it, in this order of importance.
_LIKENESS = ("domain", "mode", "agent", "reasoning", "user", "addendum", "benchmark")


class Use(NamedTuple):
    calls: float
    each: Usage  # the mean of one call
    latency: float


def assumed_use(role: str, cell: PlannedCell, endpoint: Endpoint) -> Use:
    calls, reads, writes = CALLS.get(role, 1.0), READING, OUTPUT.get(role, VERDICT)
    if role in CALLS:
        samples = [cell.prompts(task_id) for task_id in cell.task_ids[:20]]
        given = [
            (s.agent_prompt, s.agent_tools) if role == "agent" else (s.user_prompt, s.user_tools)
            for s in samples
        ]
        reads = len(orjson.dumps(given)) // (4 * len(samples)) + HISTORY[role]
    elif role == "judge":
        calls = sum(cell.listing.tasks[t].needs_judge for t in cell.task_ids) / len(cell.task_ids)
    thinks = THINKING.get(str(endpoint.params.get("reasoning_effort")), 0)
    latency = FIRST_TOKEN + (writes + thinks) / TOKENS_A_SECOND
    return Use(calls, Usage(reads, 0, 0, writes + thinks, thinks), latency)


class Pilot:
    def __init__(self, run: Run) -> None:
        columns = ["reward", *(f"calls.{name}" for name in ("role", *_AMOUNTS))]
        sums = gather(run, [], columns, _by_role, ["role"])
        self.cells = sums.group_by(*FACTORS, "role").agg(pl.col("^_.*$").sum())

    def use(self, role: str, cell: PlannedCell, assumed: Use) -> Use | None:
        """None if the pilot counted no tokens of this role."""
        like = self.cells
        for factor in _LIKENESS:
            closer = like.filter(pl.col(factor) == getattr(cell.labels, factor))
            like = closer if closer.filter(role=role)["_counted"].sum() else like
        sums = like.filter(role=role).select("^_.*$").sum().row(0, named=True)
        if not sums["_counted"]:
            return None
        each = Usage(*(round(sums[f"_{name}"] / sums["_counted"]) for name in Usage._fields))
        latency = sums["_latency_s"] / sums["_timed"] if sums["_timed"] else assumed.latency
        return Use(sums["_calls"] / like["_episodes"].sum(), each, latency)


def _by_role(episodes: pl.DataFrame) -> pl.DataFrame:
    """A row for each call, and one without a role for each episode."""
    calls = episodes.filter(pl.col("calls").list.len() > 0).explode("calls").unnest("calls")
    calls = calls.with_columns(
        pl.col(_AMOUNTS).name.prefix("_"),
        _calls=pl.lit(1, pl.Int64),
        _counted=pl.col("input_tokens").is_not_null().cast(pl.Int64),
        _timed=pl.col("latency_s").is_not_null().cast(pl.Int64),
    )
    counted = episodes.drop("calls").with_columns(_episodes=pl.lit(1, pl.Int64))
    return pl.concat([calls, counted], how="diagonal")
