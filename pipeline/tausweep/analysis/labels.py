"""Rates of what a reviewing model labelled."""

from collections.abc import Sequence

import polars as pl

from tausweep.analysis.intervals import Scope
from tausweep.analysis.passk import curve_of
from tausweep.store.schema import CELL_TASK, REVIEW_LABELS

MEANINGS = {
    "simulator_error": "the simulator erred",
    "simulator_decided": "a simulator's error decided the outcome",
    "agent_error": "the agent erred",
    "agent_decided": "an agent's error decided the outcome",
    "pass_broke_policy": "a pass broke the policy",
    "loophole_failure": "a failure only used a loophole in the policy",
}


def label_rates(review: pl.DataFrame, by: Sequence[str], scope: Scope) -> pl.DataFrame:
    """reviewer, *by, label, episodes, reviewed, rate, low and high; with the interval of pass^1.

    A label that does not apply is null, so that `pass_broke_policy` is a share of passes,
    `loophole_failure` one of failures, and the simulator's of episodes that have one.
    """
    groups = ["reviewer", *by, "label"]
    value = pl.col("value")
    counts = (
        review.unpivot(REVIEW_LABELS, index=["reviewer", *CELL_TASK], variable_name="label")
        .drop_nulls("value")
        .group_by("reviewer", *CELL_TASK, "label")
        .agg(_c=value.sum().cast(pl.Int64), _n=pl.len().cast(pl.Int64))
        .with_columns(_planned="_n")
    )
    totals = counts.group_by(groups).agg(episodes=pl.col("_c").sum(), reviewed=pl.col("_n").sum())
    rates = curve_of(counts, groups, scope, 1).select(
        *groups, pl.col("estimate").alias("rate"), "low", "high"
    )
    return totals.join(rates, groups).sort(
        "reviewer", pl.col("label").cast(pl.Enum(list(MEANINGS))), *by
    )
