"""Holds a job's forecast, and prints it."""

import json
from dataclasses import dataclass, field
from datetime import timedelta

import polars as pl

from tausweep.analysis.outcomes import cell_factors
from tausweep.episode.records import CellSettings
from tausweep.episode.transcript import Json
from tausweep.report.console import print_lines
from tausweep.report.tables import Column, column, tabulate
from tausweep.report.terminal import show_table
from tausweep.report.wording import counted, dollars, standin_note


@dataclass(frozen=True)
class FlexSaving:
    """What the calls to one model cost as the job stands, and how much of it flex would save."""

    model: str
    keys: list[str]  # where the job names it, such as agents.gpt
    cost_usd: float
    saving_usd: float


@dataclass(frozen=True)
class Forecast:
    """The expected size, cost, duration and precision of a job, as `tausweep plan` shows them."""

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
    flex: list[FlexSaving] = field(default_factory=list)


def forecast_json(forecast: Forecast) -> Json:
    cells = [row | {"settings": json.loads(row["settings"])} for row in forecast.cells.to_dicts()]
    precision, flex = forecast.precision.to_dicts(), list(map(vars, forecast.flex))
    return vars(forecast) | {"cells": cells, "precision": precision, "flex": flex}


def print_forecast(forecast: Forecast, target: float) -> None:
    columns = {
        "episodes": column("episodes"),
        "$/trial": lambda row: dollars(row["cost_per_trial_usd"]),
        "cost": lambda row: dollars(row["cost_usd"]),
        "effective parameters": _settings,
    }
    show_table(tabulate("Cells", forecast.cells, cell_factors(forecast.cells), columns))

    def width(name: str, sign: str = "±") -> Column:
        return column(name, lambda share: f"{sign}{100 * share:.1f}")

    def needed(name: str) -> Column:
        return column(name, null="no number")

    goal = f"±{100 * target:g}"
    columns = {
        "tasks": column("tasks"),
        "trials": column("trials"),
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
        for row in forecast.precision.filter(pl.col("floor") > target).to_dicts()
    ]
    title = "Expected 95% interval of one cell's pass^1, in points"
    show_table(tabulate(title, forecast.precision, ["benchmark", "domain"], columns, *notes))
    print_lines(
        ["", *_totals(forecast), "", *forecast.assumptions, *standin_note(forecast.standins)]
    )


def _settings(row: Json) -> str:
    """Return a cell's effective settings: a line for each model, and one for the rest."""
    settings = CellSettings.from_json(row["settings"])
    lines = [
        " ".join([f"{role}: {m.model}", *(f"{k}={json.dumps(v)}" for k, v in m.params.items())])
        for role, m in settings.models.items()
    ]
    others = {n: getattr(settings, n) for n in ("max_steps", "max_errors", "options", "scaffold")}
    others["addenda"] = list(settings.addenda)
    others["own"] = list(settings.own_files or ())
    return "\n".join([*lines, " ".join(f"{k}={json.dumps(v)}" for k, v in others.items() if v)])


def _totals(forecast: Forecast) -> list[str]:
    time = timedelta(seconds=round(forecast.seconds))
    cost = f"about {dollars(forecast.cost_usd)}"
    if forecast.cost_usd is None:
        cost = f"unknown, since no price is known for {', '.join(forecast.unpriced)}"
    elif forecast.budget_usd and forecast.cost_usd > forecast.budget_usd:
        cost += f", which is over the budget of {dollars(forecast.budget_usd)}"
    return [
        f"{forecast.name}: {counted(forecast.cells.height, 'cell')}, "
        f"{counted(forecast.episodes, 'episode')}, about {forecast.calls:,} calls.",
        f"Cost: {cost}.",
        f"Time: at least {time}, set by {forecast.limited_by}.",
        *_flex_lines(forecast.flex),
    ]


def _flex_lines(savings: list[FlexSaving]) -> list[str]:
    if not savings:
        return []
    return [
        f"The flex tier would save about {dollars(sum(s.saving_usd for s in savings))}, with "
        "slower replies. To use it, put `service_tier: flex` in the `params` of:",
        *(
            f"  {', '.join(s.keys)}: {s.model} would save {dollars(s.saving_usd)} of "
            f"{dollars(s.cost_usd)}."
            for s in savings
        ),
    ]
