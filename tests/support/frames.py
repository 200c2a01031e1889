"""Frames of outcomes."""

import numpy as np
import polars as pl


def frame(*tasks, **labels):
    """Each task is the list of its rewards."""
    rows = [{"task_id": str(i), "reward": r} for i, rewards in enumerate(tasks) for r in rewards]
    table = pl.DataFrame(rows, {"task_id": pl.String, "reward": pl.Float64})
    return table.with_columns(**{name: pl.lit(label) for name, label in labels.items()})


def drawn(rates, trials, axes, seed=0):
    """Trials drawn at an array of rates, whose axes become the columns named in `axes`."""
    rewards = np.random.default_rng(seed).random((*rates.shape, trials)) < rates[..., None]
    places = np.indices(rewards.shape).reshape(rewards.ndim, -1)
    return pl.DataFrame(dict(zip(axes, places, strict=False)) | {"reward": rewards.ravel()})
