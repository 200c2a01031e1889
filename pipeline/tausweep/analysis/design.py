"""Lays counts out as arrays over tasks and a full product of levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tausweep.analysis.outcomes import SETTINGS, present, varying
from tausweep.analysis.pairing import across, without_user
from tausweep.errors import InputError
from tausweep.store.schema import TASK

FEWEST_TASKS = 3


@dataclass(frozen=True)
class Design:
    """The axes are the tasks, then each factor, then the combinations of the factors not named."""

    levels: dict[str, list[str]]
    successes: NDArray[np.float64]
    trials: NDArray[np.float64]


def lay_out(counts: pl.DataFrame, factors: Sequence[str]) -> Design:
    """Drops one-level factors, and keeps the tasks that every cell has."""
    counts = across(crossable(counts), factors)
    factors = varying(counts, factors)
    levels = {name: counts[name].unique(maintain_order=True).to_list() for name in factors}
    if gap := missing_cell(counts, factors):
        raise InputError(
            f"No trial is graded for {gap}, and every combination of levels is needed. "
            "Finish the run, or name fewer factors."
        )
    cells = prod(map(len, levels.values()))
    rest = ["_all", *(name for name in varying(counts, SETTINGS) if name not in factors)]
    task = [name for name in present(counts, TASK) if name not in factors]
    counts = counts.with_columns(_all=True)
    if factors:
        counts = counts.filter(pl.struct(factors).n_unique().over(rest) == cells)
    depth = counts.select(rest).n_unique()
    counts = counts.filter(pl.len().over(task) == cells * depth)
    tasks = counts.height // max(cells * depth, 1)
    if tasks < FEWEST_TASKS:
        raise InputError(f"{FEWEST_TASKS} tasks must be graded in every cell, and {tasks} are.")
    order = [pl.col(name).cast(pl.Enum(labels)) for name, labels in levels.items()]
    ordered = counts.sort(*task, *order, *rest)
    shape = (tasks, *map(len, levels.values()), depth)
    successes, trials = (ordered[n].to_numpy().astype(float).reshape(shape) for n in ("_c", "_n"))
    return Design(levels, successes, trials)


def crossable(counts: pl.DataFrame) -> pl.DataFrame:
    """No-user cells cross with one simulator. Beside several, they are left out."""
    counts = counts.filter(pl.col("_n") > 0)
    talking = counts.filter(~without_user(counts))
    if talking.height in (0, counts.height):
        return counts
    if talking["user"].n_unique() > 1:
        return talking
    return counts.with_columns(user=pl.lit(talking["user"][0]))


def missing_cell(counts: pl.DataFrame, factors: Sequence[str]) -> str | None:
    if not factors:
        return None
    held = set(counts.select(factors).unique().rows())
    every = product(*(counts[name].unique(maintain_order=True) for name in factors))
    gap = next((cell for cell in every if cell not in held), None)
    if gap is None:
        return None
    return ", ".join(f"{name} {label!r}" for name, label in zip(factors, gap, strict=True))


def complete_part(counts: pl.DataFrame, factors: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """Leave out levels until every combination of the rest is there. Also says which went."""
    counts, dropped = crossable(counts), []
    cells = counts.select(factors).unique(maintain_order=True)
    while missing_cell(cells, factors):
        sizes = {name: cells[name].n_unique() for name in varying(cells, factors)}
        # The level with the smallest share of its cells goes, and of equals the one with fewest.
        *_, name, label = min(
            (held * sizes[name], held, -place, name, label)
            for name in sizes
            for place, (label, held) in enumerate(
                cells.group_by(name, maintain_order=True).len().rows()
            )
        )
        cells = cells.filter(pl.col(name) != label)
        dropped.append(f"{name} {label}")
    return (
        counts.join(cells, factors, how="semi", maintain_order="left") if dropped else counts
    ), dropped
