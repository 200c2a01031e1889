"""A job's forecast, and how it is printed."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from tausweep.analysis.outcomes import cell_factors
from tausweep.episode.records import CellSettings
from tausweep.episode.transcript import Json
from tausweep.report.console import print_lines
from tausweep.report.tables import count, tabulate
from tausweep.report.terminal import show
from tausweep.report.wording import counted, dollars, standin_note


@dataclass(frozen=True)
class Forecast:
    name: str
    episodes: int
    calls: int
    cost_usd: float | None  # None if a model has no price
    budget_usd: float | None
    seconds: float
    limited_by: str
    cells: pl.DataFrame  # the labels, tasks, episodes, cost_per_trial_usd, cost_usd, settings
    precision: pl.DataFrame  # benchmark, domain, and the columns of `tausweep.precision`
    unpriced: list[str]
    standins: list[str]
    assumptions: list[str]


def forecast_json(found: Forecast) -> Json:
    cells = [row | {"settings": json.loads(row["settings"])} for row in found.cells.to_dicts()]
    return vars(found) | {"cells": cells, "precision": found.precision.to_dicts()}


def print_forecast(found: Forecast, target: float) -> None:
    columns = {
        "episodes": count("episodes"),
        "$/trial": lambda row: dollars(row["cost_per_trial_usd"]),
        "cost": lambda row: dollars(row["cost_usd"]),
        "effective parameters": _settings,
    }
    show(tabulate("Cells", found.cells, cell_factors(found.cells), columns))

    def width(name: str, sign: str = "±") -> Callable[[Json], str]:
        return lambda row: "-" if row[name] is None else f"{sign}{100 * row[name]:.1f}"

    def needed(name: str) -> Callable[[Json], str]:
        return lambda row: "no number" if row[name] is None else f"{row[name]:,}"

    goal = f"±{100 * target:g}"
    columns = {
        "tasks": count("tasks"),
        "trials": count("trials"),
        "population": width("population"),
        "fixed": width("fixed"),
        "detectable": width("detectable", ""),
        f"trials for {goal}": needed("trials_needed"),
        f"trials for {goal}, fixed": needed("trials_needed_fixed"),
    }
    notes = ["`detectable` is the difference between two cells that is found 4 times in 5."] + [
        f"{row['domain']}: with {row['tasks']:,} tasks, no number of trials brings the population "
        f"interval below ±{100 * row['floor']:.1f}. For {goal} at "
        f"{counted(row['trials'], 'trial')} it takes {needed('tasks_needed')(row)} tasks."
        for row in found.precision.filter(pl.col("floor") > target).to_dicts()
    ]
    title = "Expected 95% interval of one cell's pass^1, in points"
    show(tabulate(title, found.precision, ["benchmark", "domain"], columns, *notes))
    print_lines(["", *_totals(found), "", *found.assumptions, *standin_note(found.standins)])


def _settings(row: Json) -> str:
    settings = CellSettings.from_json(row["settings"])
    lines = [
        " ".join([f"{role}: {m.model}", *(f"{k}={json.dumps(v)}" for k, v in m.params.items())])
        for role, m in settings.models.items()
    ]
    others = {n: getattr(settings, n) for n in ("max_steps", "max_errors", "options", "scaffold")}
    others["addenda"] = list(settings.addenda)
    return "\n".join([*lines, " ".join(f"{k}={json.dumps(v)}" for k, v in others.items() if v)])


def _totals(found: Forecast) -> list[str]:
    cost = f"about {dollars(found.cost_usd)}"
    if found.cost_usd is None:
        cost = f"unknown, since no price is known for {', '.join(found.unpriced)}"
    elif found.budget_usd and found.cost_usd > found.budget_usd:
        cost += f", which is over the budget of {dollars(found.budget_usd)}"
    return [
        f"{found.name}: {counted(found.cells.height, 'cell')}, "
        f"{counted(found.episodes, 'episode')}, about {found.calls:,} calls.",
        f"Cost: {cost}.",
        f"Time: at least {timedelta(seconds=round(found.seconds))}, set by {found.limited_by}.",
    ]
