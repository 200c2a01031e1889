"""Splits failure into reasoning and communication, by modes that take one of them away."""

from collections.abc import Sequence

import polars as pl

from tausweep.analysis.contrasts import summarise_pairs
from tausweep.analysis.intervals import Scope
from tausweep.analysis.outcomes import By, Outcomes, count_outcomes, names
from tausweep.analysis.pairing import across, other_factors, paired, task_key
from tausweep.analysis.passk import curve_of
from tausweep.errors import InputError
from tausweep.job.modes import SOLO_MODE

# What a mode takes away, and so what its gain is put down to; and what its failures are left with.
_PARTS = {SOLO_MODE: ("communication", "reasoning"), "oracle-plan": ("reasoning", "communication")}


def failure_split(data: Outcomes, by: By = None, scope: Scope = "population") -> pl.DataFrame:
    """The share of default-mode trials that fail by reasoning, and by communication.

    The columns are *by, mode, part, estimate, low, high and tasks. Each other mode gives its own
    split, and its two parts add up to 1 - pass^1 on the tasks that both modes have. Without a user,
    what still fails is reasoning, and the gain is communication. Given the plan, what still fails
    is communication, and the gain is reasoning. A gain is a paired difference, and may be negative.
    """
    groups = names(by)
    return split_of(count_outcomes(data, ["mode", *groups]), groups, scope)


def split_of(counts: pl.DataFrame, groups: Sequence[str], scope: Scope) -> pl.DataFrame:
    counts = across(counts, ["mode"]).filter(pl.col("mode").is_in(["default", *_PARTS]))
    rows = paired(counts, "mode", "default", groups, 1)
    if rows.is_empty():
        raise InputError(
            "The split needs tasks graded in default mode, and in no-user or oracle-plan."
        )
    keys, others = [*groups, "level"], other_factors(counts, "mode", groups)
    gain = summarise_pairs(rows, keys, task_key(counts, "mode"), others, scope)
    failures = rows.filter(pl.col("_w") > 0).with_columns(_c=pl.col("_n") - pl.col("_c"))
    tables = gain.rename({"difference": "estimate"}), curve_of(failures, keys, scope, 1)
    return pl.concat(
        table.select(
            *groups,
            pl.col("level").alias("mode"),
            pl.col("level")
            .replace_strict({m: parts[n] for m, parts in _PARTS.items()})
            .alias("part"),
            *("estimate", "low", "high", "tasks"),
        )
        for n, table in enumerate(tables)
    ).sort(*groups, "mode", "part")
