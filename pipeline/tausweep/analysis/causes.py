"""Why episodes fail, from their stored checks; and which tasks do."""

from collections.abc import Sequence

import polars as pl

from tausweep.analysis.intervals import Scope
from tausweep.analysis.outcomes import (
    RUN,
    SUCCESS,
    By,
    Frame,
    Outcomes,
    count_outcomes,
    gather,
    names,
    present,
)
from tausweep.analysis.passk import curve_of
from tausweep.episode.grading import GRADED_ENDINGS
from tausweep.episode.records import Flag
from tausweep.errors import InputError
from tausweep.store.schema import CELL_TASK, TASK

CAUSES = {
    "missing_write": "a write was left out",
    "wrong_write": "a write had the wrong arguments",
    "extra_write": "an extra write was made",
    "order_only": "only the order of a list differs",
    "database": "the database differs",
    "assertion": "the end state was not reached",
    "fact_not_told": "a fact was not told",
    "action": "a required action was not taken",
    "judge": "the judge found an assertion unmet",
    "hung_up_early": "the customer hung up early",
    "max_steps": "the step limit was reached",
    "too_many_errors": "too many tool calls failed",
    "agent_error": "the agent gave no usable reply",
    "context_window_exceeded": "the agent's context overflowed",
    "unexplained": "no stored check says why",
}
_NEEDED = ("termination_reason", "flags", "checks")
COLUMNS = (
    "reward",
    "termination_reason",
    "flags",
    *(f"checks.{name}" for name in ("kind", "passed", "counted", "detail")),
)


def causes_of_episode() -> pl.Expr:
    """The list of an episode's causes: empty if it passed, and often more than one if not."""
    kind, detail, counted, passed = map(
        pl.element().struct.field, ("kind", "detail", "counted", "passed")
    )
    named = pl.when(kind == "write").then(detail + "_write").when(counted & ~passed).then(kind)
    failed = pl.col("checks").list.eval(named.replace("communicate", "fact_not_told")).fill_null([])
    flags, ending = pl.col("flags").fill_null([]), pl.col("termination_reason")
    hung_up = flags.list.contains(Flag.CONFIRMED_AND_HUNG_UP) | flags.list.contains(
        Flag.LEFT_UNANSWERED
    )
    found = (
        pl.concat_list(
            failed,
            pl.when(~ending.is_in(GRADED_ENDINGS)).then(ending),
            pl.when(flags.list.contains(Flag.ORDER_ONLY)).then(pl.lit("order_only")),
            pl.when(hung_up).then(pl.lit("hung_up_early")),
        )
        .list.drop_nulls()
        .list.unique()
        .list.sort()
    )
    # A write that is named says more than the end state that it spoilt.
    precise = found.list.eval(pl.element().str.contains("_write$|order_only")).list.any()
    found = (
        pl.when(precise)
        .then(found.list.filter(~pl.element().is_in(["database", "assertion"])))
        .otherwise(found)
    )
    return (
        pl.when(SUCCESS)
        .then(pl.lit([], pl.List(pl.String)))
        .when(found.list.len() == 0)
        .then(pl.lit(["unexplained"]))
        .otherwise(found)
        .alias("cause")
    )


def failure_causes(data: Outcomes, by: By = None, scope: Scope = "population") -> pl.DataFrame:
    """How often episodes fail for each cause. One episode may have several.

    The columns are *by, cause, episodes, share_of_failures, rate, low and high. `rate` is the share
    of graded trials, with tasks weighted equally and the interval of pass^1.
    """
    groups = names(by)
    return causes_of(count_outcomes(data, groups), count_causes(data, groups), groups, scope)


def count_causes(data: Outcomes, by: Sequence[str]) -> pl.DataFrame:
    for name in _NEEDED:
        if isinstance(data, Frame) and name not in data.collect_schema():
            raise InputError(f"The frame has no column {name!r}. Give a run, or its episodes.")

    def describe(episodes: pl.DataFrame) -> pl.DataFrame:
        failed = episodes.filter(~SUCCESS).with_columns(causes_of_episode(), _c=pl.lit(1, pl.Int64))
        return failed.drop(_NEEDED).explode("cause")

    return gather(data, by, COLUMNS, describe, ["cause"])


def causes_of(
    counts: pl.DataFrame, found: pl.DataFrame, groups: list[str], scope: Scope
) -> pl.DataFrame:
    cell = present(counts, [RUN, *CELL_TASK, *groups])
    counts = counts.select(*cell, "_n", "_planned", _failed=pl.col("_n") - pl.col("_c"), _all=True)
    tables = []
    for cause in found["cause"].unique().to_list() or [""]:
        own = found.filter(cause=cause).group_by(cell).agg(pl.col("_c").sum())
        having = counts.join(own, cell, "left", nulls_equal=True).with_columns(
            pl.col("_c").fill_null(0)
        )
        totals = having.group_by("_all", *groups).agg(
            cause=pl.lit(cause),
            episodes=pl.col("_c").sum(),
            share_of_failures=pl.col("_c").sum() / pl.col("_failed").sum(),
        )
        rates = curve_of(having, groups, scope, 1).select(
            *groups, pl.col("estimate").alias("rate"), "low", "high", _all=True
        )
        tables.append(totals.join(rates, ["_all", *groups], nulls_equal=True).drop("_all"))
    return (
        pl.concat(tables).filter(pl.col("episodes") > 0).sort(*groups, -pl.col("episodes"), "cause")
    )


def task_rates(data: Outcomes, by: By = None) -> pl.DataFrame:
    """Each task's share of successes, averaged over its cells, hardest first.

    The columns are *by, the task, rate, successes, trials, cells and flaky_cells: those in which it
    both passed and failed. A task that every cell fails has no successes.
    """
    groups = names(by)
    return rates_of(count_outcomes(data, groups), groups)


def rates_of(counts: pl.DataFrame, groups: Sequence[str]) -> pl.DataFrame:
    c, n, keys = pl.col("_c"), pl.col("_n"), present(counts, [*groups, *TASK])
    return (
        counts.filter(n > 0)
        .group_by(keys)
        .agg(
            rate=(c / n).mean(),
            successes=c.sum(),
            trials=n.sum(),
            cells=pl.len().cast(pl.Int64),
            flaky_cells=((c > 0) & (c < n)).sum().cast(pl.Int64),
        )
        .sort(*groups, pl.col("rate").round(12), *keys[len(groups) :])
    )
