"""Whether simulators reorder the agents, by more than reruns do."""

from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from tausweep.analysis.contrasts import two_sided, with_holm
from tausweep.analysis.design import Design, lay_out
from tausweep.analysis.intervals import ALPHA
from tausweep.analysis.outcomes import Outcomes, count_outcomes
from tausweep.analysis.variance import Array
from tausweep.errors import InputError

FACTORS = ["user", "agent"]
SPLITS = 200
_MOST_DRAWS = 5_000_000  # large runs get fewer splits, and their halves differ least
_COLUMNS: dict[str, Any] = {
    "user": pl.String,
    "other": pl.String,
    **dict.fromkeys(("tau", "tau_halves", "ceiling", "ceiling_low", "ceiling_high"), pl.Float64),
    "reversals": pl.List(pl.List(pl.String)),
    "tasks": pl.Int64,
}


def rank_agreement(data: Outcomes) -> pl.DataFrame:
    """For each two simulators, `user` and `other`, Kendall's tau-b between their orders of agents.

    `ceiling` is the mean tau between random halves of one simulator's trials, and `ceiling_low` and
    `ceiling_high` hold 95% of those splits. `tau_halves` is the mean between halves of the two
    simulators, and so on the ceiling's footing. These are null with one trial a task.

    `reversals` lists the pairs of agents, the better under `user` first, that differ in one
    direction under one simulator and in the other under the other: both by the paired test of
    `compare`, with the larger p-value Holm-adjusted over all pairs of the table.
    """
    return agreement_of(lay_out(count_outcomes(data, FACTORS), FACTORS))


def agreement_of(design: Design) -> pl.DataFrame:
    if list(design.levels) != FACTORS:
        raise InputError("An order can change only with two simulators and two agents, or more.")
    users, tasks = design.levels["user"], len(design.trials)
    rates = (design.successes / design.trials).mean(-1)
    halves, reversed_pairs = _halves(design), _reversals(design, rates)
    rows = []
    for one, other in combinations(range(len(users)), 2):
        scores = rates.mean(0)
        between = _tau(halves[:, 0, one], halves[:, 1, other])
        own = np.concatenate([_tau(halves[:, 0, u], halves[:, 1, u]) for u in (one, other)])
        rows.append(
            (
                users[one],
                users[other],
                *(_mean(taus) for taus in (_tau(scores[[one]], scores[[other]]), between, own)),
                *(np.quantile(own, [ALPHA / 2, 1 - ALPHA / 2]) if len(own) else (None, None)),
                reversed_pairs.filter(one=one, other=other)["agents"].to_list(),
                tasks,
            )
        )
    return pl.DataFrame(rows, _COLUMNS, orient="row")


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _tau(first: Array, second: Array) -> Array:
    """Of each row of scores with its match. Rows in which all agents tie have no order."""
    x, y = (np.sign((s[:, :, None] - s[:, None]).round(12)) for s in (first, second))
    scale = np.sqrt((x**2).sum((1, 2)) * (y**2).sum((1, 2)))
    return np.asarray((x * y).sum((1, 2))[scale > 0] / scale[scale > 0])


def _halves(design: Design) -> Array:
    """Scores by split, half, simulator and agent, on the tasks that have two trials everywhere."""
    usable = (design.trials > 1).reshape(len(design.trials), -1).all(1)
    c, n = design.successes[usable].astype(int), design.trials[usable].astype(int)
    splits = min(max(_MOST_DRAWS // c.size, 20), SPLITS) if c.size else 0
    draws, scores = np.random.default_rng(0), np.empty((splits, 2, *c.shape[1:3]))
    for split in scores:
        drawn = draws.hypergeometric(c, n - c, n // 2)
        split[:] = (drawn / (n // 2)).mean((0, 3)), ((c - drawn) / (n - n // 2)).mean((0, 3))
    return scores


def _reversals(design: Design, rates: Array) -> pl.DataFrame:
    tasks, depth, agents = len(rates), design.trials.shape[-1], design.levels["agent"]
    first, second = np.triu_indices(len(agents), 1)
    gaps, ps = [], []
    for scores in rates.transpose(1, 0, 2):
        covariance, mean = np.cov(scores.T), scores.mean(0)
        spread = (
            covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
        )
        square = np.maximum(spread / tasks + 1 / (depth * tasks) ** 2, 1 / tasks**2)
        gaps.append(mean[first] - mean[second])
        ps.append(two_sided(gaps[-1] / np.sqrt(square), tasks - 1))
    rows = [
        {
            "one": one,
            "other": other,
            "agents": [agents[a], agents[b]][:: 1 if gaps[one][pair] > 0 else -1],
            "p": max(ps[one][pair], ps[other][pair])
            if gaps[one][pair] * gaps[other][pair] < 0
            else 1.0,
        }
        for one, other in combinations(range(len(gaps)), 2)
        for pair, (a, b) in enumerate(zip(first, second, strict=True))
    ]
    return with_holm(pl.DataFrame(rows)).filter(pl.col("p_holm") < ALPHA)
