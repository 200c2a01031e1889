"""Plots the frames that the analysis returns, as matplotlib Figures that show inline."""

from typing import Any

import numpy as np
import polars as pl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from tausweep.analysis.intervals import ALPHA
from tausweep.analysis.outcomes import present, varying
from tausweep.errors import InputError
from tausweep.report.figure import COLORS, GREY, INK, Plot, blank, name_of, new_figure, styled
from tausweep.report.tables import groups_of, metric_of
from tausweep.store.schema import TASK

MAX_EFFECTS, MAX_TERMS, MAX_NAMES, MAX_ROWS = 40, 10, 8, 250
_LEGEND_BELOW: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (0, -0.16)}


@styled
def plot_pass_k(curve: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """Plot `pass_k` or `pass_at_k` with bands. Of many curves, the best and worst are named."""
    _check_frame(curve, "pass_k", "k", "low", "high")
    name, metric = metric_of(curve)
    by, curve = groups_of(curve, "k"), curve.drop_nulls(name)
    if curve.is_empty():
        return blank("No trial is graded.")
    lines = sorted(curve.partition_by(by) if by else [curve], key=lambda line: -line[name][0])
    named = lines if len(lines) <= len(COLORS) else [*lines[:3], *lines[-3:]]
    figure, [axes] = new_figure(5.2, 3.3 + (0.19 * len(named) if by else 0), title, note)
    single = curve["k"].n_unique() == 1
    marker, stagger = ("o", 0.1) if single else ("", 0.0)
    for line in lines[3:-3] if named is not lines else ():
        axes.plot(line["k"], line[name], color=GREY, linewidth=0.7, marker=marker, alpha=0.6)
    handles = []
    for place, (line, color) in enumerate(zip(named, COLORS, strict=False)):
        k = line["k"].to_numpy() + stagger * (place - (len(named) - 1) / 2)
        low, high = line["low"].to_numpy(), line["high"].to_numpy()
        handles += axes.plot(k, line[name], color=color, marker="o", markersize=4, linewidth=1.8)
        if line.height == 1:
            axes.vlines(k, low, high, color=color, linewidth=6, alpha=0.25)
        else:
            axes.fill_between(k, low, high, color=color, alpha=0.13, linewidth=0)
    axes.set(xlabel="k", ylabel=f"{metric}k, with 95% bands", ylim=(0, 1.02))
    if single:
        axes.set(xlim=(curve["k"][0] - 0.6, curve["k"][0] + 0.6))
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    if by:
        texts = [name_of(line.row(0, named=True), by) for line in named]
        rest = f"{len(lines) - len(named)} more in grey" if named is not lines else None
        axes.legend(handles, texts, title=rest, borderaxespad=0, alignment="left", **_LEGEND_BELOW)
    return figure


@styled
def plot_effects(effects: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """Draw a forest plot of `compare`. A filled point has a Holm-adjusted p below 0.05."""
    _check_frame(effects, "compare", "difference", "p_holm")
    by = [*dict.fromkeys([*groups_of(effects, "level"), *present(effects, ["scenario"])])]
    # If there are too many rows, each factor keeps its largest differences.
    rank = (-pl.col("difference").abs()).rank("ordinal").over(present(effects, ["factor"]) or 1)
    rows = effects.filter(rank.rank("ordinal") <= MAX_EFFECTS).to_dicts()
    if len(rows) < effects.height:
        note = f"The {len(rows)} largest of {effects.height:,} differences. {note}"
    figure, [axes] = new_figure(8.6, 1.1 + 0.3 * len(rows), title, note)
    for y, row in enumerate(rows):
        significant = row["p_holm"] is not None and row["p_holm"] < ALPHA
        color = COLORS[0 if row["difference"] > 0 else 1] if significant else "#6b7280"
        if row["low"] is not None:
            axes.hlines(y, row["low"], row["high"], color=color, linewidth=2)
        face = color if significant else "white"
        axes.plot(row["difference"], y, "o", color=color, markerfacecolor=face)
    texts = [
        f"{name_of(row, [n for n in by if row[n] is not None], 30)}{': ' if by else ''}"
        f"{name_of(row, ['level'], 26)} − {name_of(row, ['baseline'], 26)}"
        for row in rows
    ]
    axes.axvline(0, color=INK, linewidth=0.8)
    _label_rows(axes, texts)
    axes.set(xlabel="difference in points, with 95% interval (filled: Holm-adjusted p < 0.05)")
    axes.xaxis.set_major_formatter(lambda x, _: f"{round(100 * x, 6) + 0.0:g}".replace("-", "−"))
    return figure


@styled
def plot_variance(components: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """Plot the shares from `variance`. A whisker is a term's interval, divided by the total."""
    _check_frame(components, "variance", "term", "share")
    if components["share"].is_null().all():
        return blank("Every trial had the same outcome, so there is no variance to share.")
    ordered = components.sort("variance", descending=True)
    rows, rest = ordered.head(MAX_TERMS).to_dicts(), ordered.slice(MAX_TERMS)
    if rest.height:
        rows.append({"term": f"{rest.height} others", "share": rest["share"].sum(), "low": None})
    total = float(components["variance"].clip(0).sum())
    figure, [axes] = new_figure(8.6, 1.0 + 0.3 * len(rows), title, note)
    for y, row in enumerate(rows):
        axes.barh(y, row["share"], 0.66, color=GREY if row["term"] == "rerun" else "#7fb0dc")
        end = row["share"]
        if row["low"] is not None:
            end = min(row["high"] / total, 1)
            axes.hlines(y, row["low"] / total, end, color=INK, linewidth=1)
        text = f"{row['share']:.1%}" if row["share"] >= 0.0005 else "about 0"
        at = max(end, row["share"]), y
        axes.annotate(text, at, (5, 0), textcoords="offset points", va="center")
    _label_rows(axes, [name_of(row, ["term"]) for row in rows])
    axes.margins(x=0.1)
    axes.set(xlabel="share of the variance of one trial's outcome, with 95% interval")
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1, 0))
    return figure


def _check_frame(frame: object, maker: str, *columns: str) -> None:
    """Refuse a frame that lacks these columns, and name the function that returns a right one."""
    if not isinstance(frame, pl.DataFrame) or not set(columns) <= set(frame.columns):
        raise InputError(f"This plot takes the frame that `tausweep.{maker}` returns.")


def _label_rows(axes: Axes, texts: list[str]) -> None:
    axes.set_yticks(range(len(texts)), texts)
    axes.set_ylim(max(len(texts), 1) - 0.4, -0.6)
    axes.grid(False, axis="y")


@styled
def plot_frontier(frontier: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """Plot cost against pass^k from `frontier`, with a panel for each k."""
    _check_frame(frontier, "frontier", "cost_usd", "on_frontier")
    by, priced = groups_of(frontier, "k"), frontier.drop_nulls("cost_usd")
    if priced.is_empty():
        return blank("No cost is known.")
    if priced.height < frontier.height:
        note = f"Groups whose cost is unknown are left out. {note}"
    panels = priced.sort("k", "cost_usd").partition_by("k")
    named = min(max(int(panel["on_frontier"].sum()) for panel in panels), MAX_NAMES)
    figure, grid = new_figure(4.6 * len(panels) + 0.6, 3.6 + 0.19 * named, title, note, len(panels))
    for axes, panel in zip(grid, panels, strict=True):
        best = panel.filter("on_frontier")
        for part, color in ((panel.filter(~pl.col("on_frontier")), GREY), (best, COLORS[0])):
            low, high = part["low"].to_numpy(), part["high"].to_numpy()
            axes.vlines(part["cost_usd"], low, high, color=color, alpha=0.45, linewidth=1)
            axes.plot(part["cost_usd"], part["estimate"], "o", color=color, markersize=5)
        axes.step(best["cost_usd"], best["estimate"], where="post", color=COLORS[0], linewidth=1.2)
        numbered = np.unique(np.linspace(0, best.height - 1, MAX_NAMES).round().astype(int))
        keys = []
        for number, row in enumerate(best[numbered].to_dicts(), 1):
            at = row["cost_usd"], row["estimate"]
            axes.annotate(
                str(number), at, (-9, 4), textcoords="offset points", color=COLORS[0], weight="bold"
            )
            keys.append(f"{number}  {name_of(row, by)}")
        legend = "\n".join(keys)
        axes.annotate(
            legend, (0, 0), (0, -40), "axes fraction", "offset points", va="top", linespacing=1.45
        )
        cheapest, costliest = panel["cost_usd"][0], panel["cost_usd"][-1]
        if costliest > 20 * cheapest > 0:
            axes.set_xscale("log")
            multiples = (1, 3) if costliest < 300 * cheapest else (1,)
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=multiples))
            axes.xaxis.set_minor_formatter(ticker.NullFormatter())
        else:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5))
        axes.xaxis.set_major_formatter(lambda x, _: f"${x:g}")
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        whose = "the agent's " if panel["cost"][0] == "agent" else ""
        axes.set(xlabel=f"{whose}cost per trial", ylabel=f"pass^{panel['k'][0]}", ylim=(0, 1.05))
    return figure


@styled
def plot_tasks(rates: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """Draw a heat map of `task_rates`, with a row for each group and a column for each task."""
    _check_frame(rates, "task_rates", "rate", "flaky_cells")
    if rates.is_empty():
        return blank("No trial is graded.")
    task = present(rates, TASK)
    by = [name for name in groups_of(rates, "rate") if name not in task]
    rates = rates.with_columns(_all=True)

    def order(keys: list[str], place: str) -> pl.DataFrame:
        means = rates.group_by(keys).agg(pl.col("rate").mean().round(12))
        return means.sort(-pl.col("rate"), *keys).drop("rate").with_row_index(place)

    tasks, groups = order(task, "_x"), order(["_all", *by], "_y")
    placed = rates.join(tasks, task, nulls_equal=True).join(groups, ["_all", *by], nulls_equal=True)
    # If there are more tasks or groups than a picture can show, neighbours share a square.
    width, height = min(tasks.height, 600), min(groups.height, MAX_ROWS)
    squares = placed.group_by(
        pl.col("_y").cast(pl.Int64) * height // groups.height,
        pl.col("_x").cast(pl.Int64) * width // tasks.height,
    ).agg(pl.col("rate").mean())
    image = np.full((height, width), np.nan)
    image[squares["_y"].to_numpy(), squares["_x"].to_numpy()] = squares["rate"].to_numpy()

    id_columns = [*varying(tasks, task[:-1]), "task_id"]
    ids = [name_of(row, id_columns, 22) for row in tasks.to_dicts()] if width <= 60 else []
    below = 0.055 * max(map(len, ids), default=0)
    inches = 0.15 + height * (0.24 if height < 30 else 0.125)
    figure, _ = new_figure(10.4, 1.0 + below + inches, title, note, panels=0)
    panels = figure.subplot_mosaic(".K;MM", height_ratios=[0.1, inches], width_ratios=[2, 1])
    axes, key = panels["M"], panels["K"]
    figure.set_layout_engine("constrained", hspace=0, h_pad=0.05)
    scale = LinearSegmentedColormap.from_list("", ["#b5341f", "#f6e8c3", "#1f63a8"])
    colors = scale.with_extremes(bad="white")
    drawn = axes.imshow(image, colors, vmin=0, vmax=1, aspect="auto", interpolation="none")
    names = [name_of(row, by) for row in groups.to_dicts()] if height == groups.height else []
    axes.set_yticks(range(len(names)), names, fontsize=9 if height < 30 else 7)
    axes.set_xticks(range(len(ids)), ids, rotation=90, fontsize=7)
    axes.set_xlabel(f"{tasks.height:,} tasks, from easiest to hardest (white: not graded)")
    axes.grid(False)
    bar = figure.colorbar(
        drawn, cax=key, orientation="horizontal", ticks=[0, 0.5, 1], ticklocation="top"
    )
    bar.set_ticklabels(["never passes", "half", "always"])
    return figure
