"""Counts, for each model of a run, the episodes that show each sign of a broken set-up."""

from dataclasses import dataclass

import polars as pl

from tausweep.episode.advice import ADVICE
from tausweep.episode.symptoms import PARTIES, SYMPTOMS
from tausweep.episode.transcript import Json, Role
from tausweep.store.run import Run, reader_of

_LEVELS = ("agent", "user")


@dataclass(frozen=True)
class FlagRate:
    """How often one model's episodes have one flag. A missing trial counts by its last attempt."""

    flag: str
    party: str  # agent, simulator or judge
    label: str | None  # the level of the factor `agent` or `user`
    model: str | None
    flagged: int
    missing: int  # those of the flagged that have no grade
    episodes: int
    rate: float
    fix: str


def flag_rates(run: Run, failed: pl.LazyFrame) -> list[FlagRate]:
    """Return a rate for each model and flag that occur together, highest first.

    `failed` holds the last attempt at each missing trial.
    """
    attempts = pl.concat(
        rows.select(*_LEVELS, "flags", missing=pl.lit(missing))
        for rows, missing in ((run.episodes, False), (failed, True))
    )
    flagged = (
        attempts.filter(pl.col("flags").list.len() > 0)
        .explode("flags")
        .filter(pl.col("flags").is_in(list(SYMPTOMS)))
        .group_by(*_LEVELS, "flags")
        .agg(pl.len(), pl.sum("missing"))
        .collect()
    )
    if flagged.is_empty():
        return []
    played, rates = attempts.group_by(_LEVELS).len().collect(), []
    for (flag,), rows in flagged.group_by("flags"):
        role, sign = SYMPTOMS[flag]
        level = pl.col(role) if role in _LEVELS else pl.lit(None, pl.String)
        sums = rows.with_columns(label=level).group_by("label").agg(pl.sum("len", "missing"))
        for label, count, missing in sums.iter_rows():
            if role in _LEVELS:
                total = int(played.filter(level == label)["len"].sum())
            else:
                total = max(_count_judged(run, failed), count)
            model, fix = _model_of(reader_of(run).manifest.job, role, label), ADVICE[sign].fix
            rates.append(
                FlagRate(
                    flag, PARTIES[role], label, model, count, missing, total, count / total, fix
                )
            )
    return sorted(rates, key=lambda each: (-each.rate, each.flag, each.label or ""))


def _count_judged(run: Run, failed: pl.LazyFrame) -> int:
    judged = pl.col("calls").list.eval(pl.element().struct.field("role") == "judge").list.any()
    graded = sum(rows.filter(judged).height for rows in reader_of(run).slices(["calls.role"]))
    unjudged = failed.filter(judged | (pl.col("blame") == "judge"))
    return graded + int(unjudged.select(pl.len()).collect().item())


def _model_of(job: Json, role: Role, label: str | None) -> str | None:
    """Return the model that the stored job names. An import has none, and is labelled by model."""
    level = job.get("judge") if role == "judge" else (job.get(f"{role}s") or {}).get(label)
    return level.get("model") if isinstance(level, dict) else None
