"""Estimates the rates of the labels that a reviewing model gave."""

from collections.abc import Sequence

import polars as pl

from tausweep.analysis.intervals import Scope
from tausweep.analysis.passk import pass_k_curve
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
    """Return how often each label was given, with the interval of pass^1.

    The columns are reviewer, *by, label, episodes, reviewed, rate, low and high.

    A label that does not apply is null. So `pass_broke_policy` is a share of passes,
    `loophole_failure` is a share of failures, and the simulator's labels are shares of the episodes
    that have a simulator.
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
    curve = pass_k_curve(counts, groups, scope, 1)
    rates = curve.select(*groups, rate="estimate", low="low", high="high")
    label_order = pl.col("label").cast(pl.Enum(list(MEANINGS)))
    return totals.join(rates, groups).sort("reviewer", label_order, *by)
