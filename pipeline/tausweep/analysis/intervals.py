"""Computes the 95% interval of a mean over tasks, or of a mean of such means over strata.

Each expression aggregates one row a stratum: `_m` and `_s2`, the mean and variance of its `_t`
tasks' scores; `_v`, the sum of their rerun variances; and `_step`, their mean k/n.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import special

from tausweep.errors import InputError, suggest

Array = NDArray[np.float64]
Scope = Literal["population", "fixed"]
Method = Literal["default", "t", "bootstrap"]
SCOPES = {"population": "tasks like these", "fixed": "these very tasks"}
Z = 1.959964
Z_POWER = 0.8416  # for 80% power
ALPHA = 0.05
RESAMPLES = 10_000

_TASKS = pl.col("_t").cast(pl.Float64)
_STRATA = pl.col("_m").count().cast(pl.Float64)
_MEAN = pl.col("_m").mean()
_MEAN_VARIANCES = pl.col("_s2") / _TASKS
_SEVERAL_TASKS = (_TASKS > 1).all()
_VARIANCE = pl.when(_SEVERAL_TASKS).then(_MEAN_VARIANCES.sum() / _STRATA**2)


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{name}: unknown {name} {value!r}. {suggest(str(value), choices)}")


def t_quantile(degrees: pl.Expr, tail: pl.Expr | float = ALPHA / 2) -> pl.Expr:
    """Return Student's t with this upper tail, or null where there is no degree of freedom."""

    def quantile(pair: Sequence[pl.Series]) -> pl.Series:
        found = special.stdtrit(*(series.cast(pl.Float64).to_numpy() for series in pair))
        return pl.Series(found, nan_to_null=True)

    level = 1 - tail if isinstance(tail, pl.Expr) else pl.lit(1 - tail)
    return pl.map_batches([degrees, level], quantile, pl.Float64)


def intervals(
    strata: pl.DataFrame, keys: Sequence[str], scope: Scope, method: Method
) -> pl.DataFrame:
    """Return *keys, low and high for each group that has a score.

    `pass_k` gives the formulas for one stratum. Over several, the method "t" takes the
    Welch-Satterthwaite degrees of freedom: (Σs²/T)² / Σ((s²/T)²/(T-1)).
    """
    groups = strata.filter(pl.col("_t") > 0).group_by(keys)
    if scope == "fixed":
        noise = (pl.col("_v") / _TASKS**2).sum() + 2 * (pl.col("_step") / _TASKS).max() ** 2
        found = groups.agg(centre=_MEAN, half=Z * noise.sqrt() / _STRATA)
    elif method == "default":
        centre, shrink = pl.col("_m") + Z**2 / (2 * _TASKS), 1 + Z**2 / _TASKS
        half = Z * (_MEAN_VARIANCES + Z**2 / (2 * _TASKS**2)).sqrt()
        # The distances from each stratum's mean to its own limits add in squares.
        below, above = (
            ((((centre + side) / shrink).clip(0, 1) - pl.col("_m")) ** 2).sum().sqrt() / _STRATA
            for side in (-half, half)
        )
        half = pl.when(_SEVERAL_TASKS).then((below + above) / 2)
        found = groups.agg(centre=_MEAN + (above - below) / 2, half=half)
    elif method == "t":
        welch = _MEAN_VARIANCES.sum() ** 2 / (_MEAN_VARIANCES**2 / (_TASKS - 1)).sum()
        found = groups.agg(centre=_MEAN, error=_VARIANCE.sqrt(), degrees=welch.fill_nan(1))
        found = found.with_columns(half=t_quantile(pl.col("degrees")) * pl.col("error"))
    else:
        found = groups.agg("_scores")
        drawn = [_bootstrap(scores) for scores in found["_scores"].to_list()]
        columns = {"centre": pl.Float64, "half": pl.Float64}
        found = found.hstack(pl.DataFrame(drawn, columns, orient="row"))
    ends = {"low": pl.col("centre") - pl.col("half"), "high": pl.col("centre") + pl.col("half")}
    return found.select(*keys, **{name: end.round(14).clip(0, 1) for name, end in ends.items()})


def _bootstrap(strata: list[list[float]]) -> tuple[float | None, float | None]:
    """Return the centre and half-width of the percentile interval, drawn with a fixed seed."""
    if min(map(len, strata)) < 2:
        return None, None
    draws, means = np.random.default_rng(0), np.zeros(RESAMPLES)
    # Rounded, since equal scores that were summed in another order differ in their last bit.
    for scores in sorted(sorted(np.round(scores, 12)) for scores in strata):
        values, times = np.unique(scores, return_counts=True)
        resampled = draws.multinomial(len(scores), times / len(scores), RESAMPLES)
        means += resampled @ values / len(scores)
    low, high = np.quantile(means / len(strata), [ALPHA / 2, 1 - ALPHA / 2])
    return (low + high) / 2, (high - low) / 2
