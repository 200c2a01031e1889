"""Scores a run with and without the episodes that its simulator spoiled."""

from collections.abc import Sequence

import polars as pl

from tausweep.analysis.intervals import Scope
from tausweep.analysis.outcomes import RUN, SUCCESS, present, sum_by_task
from tausweep.analysis.passk import pass_k_curve
from tausweep.episode.records import Flag
from tausweep.episode.symptoms import SYMPTOMS
from tausweep.store.run import Run
from tausweep.store.schema import CELL_TASK

# `left_unanswered` is not among these. Only a failure can have it, so it would raise any score.
SPOILING = [Flag.CONFIRMED_AND_HUNG_UP.value, *(f for f, s in SYMPTOMS.items() if s.role == "user")]
_ESTIMATE = ("estimate", "low", "high", "tasks")


def scores_without_spoiled(
    runs: Sequence[Run], counts: pl.DataFrame, groups: list[str], scope: Scope
) -> pl.DataFrame:
    """Return pass^k with and without the spoiled episodes, or an empty frame if there is none.

    The columns are *groups, k, graded, spoiled, estimate, low, high and tasks, and the last four
    again with the prefix `unspoiled_`. Those are null where some task has fewer than k unspoiled
    trials. A task whose every trial is spoiled drops out.
    """
    cell = present(counts, [RUN, *CELL_TASK])
    sums = sum_by_task(runs, [], ["reward", "flags"], _mark_spoiled)
    sums = sums.group_by(cell).agg(pl.sum("_spoiled", "_spoiled_passes"))
    counts = counts.join(sums, cell, "left").with_columns(pl.col("^_spoiled.*$").fill_null(0))
    if not counts["_spoiled"].sum():
        return pl.DataFrame()
    left = pl.col("_n") - pl.col("_spoiled")
    kept = counts.with_columns(_c=pl.col("_c") - pl.col("_spoiled_passes"), _n=left, _planned=left)
    with_all, without = (
        pass_k_curve(each, groups, scope, thin=True).drop_nulls("estimate")
        for each in (counts, kept.filter(pl.col("_n") > 0))
    )
    without = without.select(*groups, "k", pl.col(_ESTIMATE).name.prefix("unspoiled_"))
    spoiled = counts.group_by(groups).agg(spoiled=pl.sum("_spoiled"))
    return (
        with_all.join(spoiled, groups, nulls_equal=True)
        .select(*groups, "k", "graded", "spoiled", *_ESTIMATE)
        .join(without, [*groups, "k"], "left", nulls_equal=True)
        .sort(*groups, "k")
    )


def _mark_spoiled(episodes: pl.DataFrame) -> pl.DataFrame:
    spoiled = pl.col("flags").list.eval(pl.element().is_in(SPOILING)).list.any().fill_null(False)
    return episodes.with_columns(
        _spoiled=spoiled.cast(pl.Int64), _spoiled_passes=(spoiled & SUCCESS).cast(pl.Int64)
    )
