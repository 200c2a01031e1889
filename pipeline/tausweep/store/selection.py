"""The rows of a run that `--where` picks, cell by cell."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property

import polars as pl

from tausweep.episode.transcript import Json
from tausweep.errors import InputError, suggest
from tausweep.job.cells import FACTORS, Cell
from tausweep.store.run import Run
from tausweep.store.schema import CELL_TASK, TASK

_OF_EPISODES = ("trial", "reward", "success", "termination_reason")


class Selection:
    def __init__(self, run: Run, where: Mapping[str, Sequence[str]]) -> None:
        self.run = run
        self.tasks = {tuple(row[n] for n in TASK): row for row in run.tasks.collect().to_dicts()}
        attributes = {key: json.loads(row["attributes"]) for key, row in self.tasks.items()}
        known = [
            *CELL_TASK,
            *_OF_EPISODES,
            *{name: 0 for each in attributes.values() for name in each},
        ]
        # Tasks that the job has dropped are planned no more, and their episodes are still here.
        played = run.episodes.select(CELL_TASK).unique()
        plan = run._whole("plan").join(
            played, CELL_TASK, how="full", coalesce=True, maintain_order="left_right"
        )
        self.plan = plan.with_columns(pl.col("trials").fill_null(0)).collect()
        self.condition = pl.lit(True)
        for name, values in where.items():
            if name not in known:
                raise InputError(
                    f"--where: no column or attribute {name!r}. {suggest(name, known)}"
                )
            if name in _OF_EPISODES:
                self.condition &= pl.col(name).cast(pl.String).is_in(_spellings(values))
            elif name in CELL_TASK:
                for value in set(values) - set(self.plan[name]):
                    choices = suggest(value, self.plan[name].unique(maintain_order=True))
                    raise InputError(f"--where: no {name} {value!r}. {choices}")
                self.plan = self.plan.filter(pl.col(name).is_in(values))
            else:
                spelt = _spellings(values)
                keep = [
                    str(attributes[key].get(name)).lower() in spelt
                    for key in self.plan.select(TASK).rows()
                ]
                self.plan = self.plan.filter(pl.Series(keep, dtype=pl.Boolean))
        self.picks_outcomes = any(name in _OF_EPISODES for name in where)
        graded = run.episodes.filter(self.condition).join(self.plan.lazy(), CELL_TASK)
        self.cells = [
            Cell(*row) for row in graded.select(FACTORS).unique().sort(FACTORS).collect().rows()
        ]
        if not self.cells:
            raise InputError(
                f"{run.path}: has no graded episode{' that --where picks' * bool(where)}."
            )

    @cached_property
    def prompts(self) -> dict[str, str]:
        return dict(self.run._whole("prompts").collect().iter_rows())

    def planned(self, cell: Cell) -> dict[str, int]:
        """Trials by task."""
        return dict(self.plan.filter(**cell._asdict()).select("task_id", "trials").iter_rows())

    def rows(self, cell: Cell, table: str = "episodes") -> list[Json]:
        frame = self.run._scan(table).filter(
            pl.col("task_id").is_in(list(self.planned(cell))), **cell._asdict()
        )
        picked = frame.filter(self.condition if table == "episodes" else not self.picks_outcomes)
        return picked.sort("trial", "task_id").collect().to_dicts()

    def task(self, row: Json) -> Json:
        return self.tasks[row["benchmark"], row["domain"], row["task_id"]]

    def definition(self, row: Json) -> Json | None:
        """The task as this episode played it, if that is known."""
        own: Json | None = json.loads(row.get("imported") or "{}").get("task")
        return own or json.loads(self.task(row)["definition"] or "null")

    def settings(self, row: Json) -> Json:
        settings: Json = json.loads(self.prompts.get(row["settings_id"], "{}"))
        return settings


def _spellings(values: Sequence[str]) -> list[str]:
    """`1` also means the reward 1.0, and `True` the flag true."""
    return [spelling for value in values for spelling in (value.lower(), f"{value}.0")]
