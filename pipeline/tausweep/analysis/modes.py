"""Splits failure into reasoning and communication, by modes that take one of them away."""

from collections.abc import Sequence

import polars as pl

from tausweep.analysis.contrasts import summarise_pairs
from tausweep.analysis.intervals import Scope
from tausweep.analysis.outcomes import By, Outcomes, count_outcomes, name_list
from tausweep.analysis.pairing import other_factors, pairable_counts, paired_rows, task_key
from tausweep.analysis.passk import pass_k_curve
from tausweep.errors import InputError
from tausweep.job.modes import SOLO_MODE

# Each mode removes the first difficulty, which explains its gain. The second explains its failures.
_PARTS = {SOLO_MODE: ("communication", "reasoning"), "oracle-plan": ("reasoning", "communication")}


def failure_split(data: Outcomes, by: By = None, scope: Scope = "population") -> pl.DataFrame:
    """Return the share of default-mode trials that fail by reasoning, and by communication.

    The columns are *by, mode, part, estimate, low, high and tasks. Each other mode gives its own
    split, and its two parts add up to 1 - pass^1 on the tasks that both modes have. Without a user,
    what still fails is reasoning, and the gain is communication. Given the plan, what still fails
    is communication, and the gain is reasoning. A gain is a paired difference, and may be negative.
    """
    groups = name_list(by)
    return split_of(count_outcomes(data, ["mode", *groups]), groups, scope)


def split_of(counts: pl.DataFrame, groups: Sequence[str], scope: Scope) -> pl.DataFrame:
    """Return the table of `failure_split`, given the counts of outcomes."""
    counts = pairable_counts(counts, ["mode"]).filter(pl.col("mode").is_in(["default", *_PARTS]))
    rows = paired_rows(counts, "mode", "default", groups, 1)
    if rows.is_empty():
        raise InputError(
            "The split needs tasks graded in default mode, and in no-user or oracle-plan."
        )
    keys, others = [*groups, "level"], other_factors(counts, "mode", groups)
    gain = summarise_pairs(rows, keys, task_key(counts, "mode"), others, scope)
    failures = rows.filter(pl.col("_w") > 0).with_columns(_c=pl.col("_n") - pl.col("_c"))
    tables = gain.rename({"difference": "estimate"}), pass_k_curve(failures, keys, scope, 1)
    labelled = []
    for index, table in enumerate(tables):
        part = pl.col("level").replace_strict({m: parts[index] for m, parts in _PARTS.items()})
        columns = pl.col("level").alias("mode"), part.alias("part")
        labelled.append(table.select(*groups, *columns, "estimate", "low", "high", "tasks"))
    return pl.concat(labelled).sort(*groups, "mode", "part")
