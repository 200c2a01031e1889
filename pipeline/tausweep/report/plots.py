"""Plots of the frames that the analysis returns. Each is a matplotlib Figure that shows inline."""

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from tausweep.analysis.intervals import ALPHA
from tausweep.analysis.outcomes import present, varying
from tausweep.report.figure import COLORS, GREY, INK, Plot, blank, check, name_of, start, styled
from tausweep.report.tables import groups_of
from tausweep.store.schema import TASK

MOST_EFFECTS, MOST_TERMS, MOST_NAMES, MOST_ROWS = 40, 10, 8, 250


@styled
def plot_pass_k(curve: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """Curves with their bands, from `pass_k` or `pass_at_k`. Of many, the ends are named."""
    check(curve, "pass_k", "k", "low", "high")
    name, metric = (
        ("pass_at_k", "pass@k") if "pass_at_k" in curve.columns else ("estimate", "pass^k")
    )
    by, curve = groups_of(curve, "k"), curve.drop_nulls(name)
    if curve.is_empty():
        return blank("No trial is graded.")
    lines = sorted(curve.partition_by(by) if by else [curve], key=lambda line: -line[name][0])
    named = lines if len(lines) <= len(COLORS) else [*lines[:3], *lines[-3:]]
    figure, [axes] = start(5.2, 3.3 + 0.19 * len(named) * bool(by), title, note)
    single = curve["k"].n_unique() == 1
    for line in lines[3:-3] if named is not lines else ():
        axes.plot(line["k"], line[name], color=GREY, linewidth=0.7, marker="o" * single, alpha=0.6)
    handles = []
    for place, (line, color) in enumerate(zip(named, COLORS, strict=False)):
        k = line["k"].to_numpy() + single * 0.1 * (place - (len(named) - 1) / 2)
        low, high = line["low"].to_numpy(), line["high"].to_numpy()
        handles += axes.plot(k, line[name], color=color, marker="o", markersize=4, linewidth=1.8)
        if line.height == 1:
            axes.vlines(k, low, high, color=color, linewidth=6, alpha=0.25)
        else:
            axes.fill_between(k, low, high, color=color, alpha=0.13, linewidth=0)
    axes.set(xlabel="k", ylabel=f"{metric}, with 95% bands", ylim=(0, 1.02))
    if single:
        axes.set(xlim=(curve["k"][0] - 0.6, curve["k"][0] + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if by:
        texts = [name_of(line.row(0, named=True), by) for line in named]
        rest = f"{len(lines) - len(named)} more in grey" if named is not lines else None
        axes.legend(
            handles,
            texts,
            title=rest,
            borderaxespad=0,
            loc="upper left",
            bbox_to_anchor=(0, -0.16),
            alignment="left",
        )
    return figure


@styled
def plot_effects(effects: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """A forest plot of `compare`. A filled point has a Holm-adjusted p below 0.05."""
    check(effects, "compare", "difference", "p_holm")
    by = [*dict.fromkeys([*groups_of(effects, "level"), *present(effects, ["scenario"])])]
    # Of too many rows, each factor keeps its largest.
    rank = (-pl.col("difference").abs()).rank("ordinal").over(present(effects, ["factor"]) or 1)
    rows = effects.filter(rank.rank("ordinal") <= MOST_EFFECTS).to_dicts()
    if len(rows) < effects.height:
        note = f"The {len(rows)} largest of {effects.height:,} differences. {note}"
    figure, [axes] = start(8.6, 1.1 + 0.3 * len(rows), title, note)
    for y, row in enumerate(rows):
        clear = row["p_holm"] is not None and row["p_holm"] < ALPHA
        color = COLORS[0 if row["difference"] > 0 else 1] if clear else "#6b7280"
        if row["low"] is not None:
            axes.hlines(y, row["low"], row["high"], color=color, linewidth=2)
        axes.plot(
            row["difference"], y, "o", color=color, markerfacecolor=color if clear else "white"
        )
    texts = [
        f"{name_of(row, [n for n in by if row[n] is not None], 30)}{': ' * bool(by)}"
        f"{name_of(row, ['level'], 26)} − {name_of(row, ['baseline'], 26)}"
        for row in rows
    ]
    axes.axvline(0, color=INK, linewidth=0.8)
    _rows(axes, texts)
    axes.set(xlabel="difference in points, with 95% interval (filled: Holm-adjusted p < 0.05)")
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda x, _: f"{round(100 * x, 6) + 0.0:g}".replace("-", "−"))
    )
    return figure


@styled
def plot_variance(components: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """The shares that `variance` gives. A whisker is a term's interval, over the total."""
    check(components, "variance", "term", "share")
    if components["share"].is_null().all():
        return blank("Every trial had the same outcome, so there is no variance to share.")
    ordered = components.sort("variance", descending=True)
    rows, rest = ordered.head(MOST_TERMS).to_dicts(), ordered.slice(MOST_TERMS)
    if rest.height:
        rows.append({"term": f"{rest.height} others", "share": rest["share"].sum(), "low": None})
    total = float(components["variance"].clip(0).sum())
    figure, [axes] = start(8.6, 1.0 + 0.3 * len(rows), title, note)
    for y, row in enumerate(rows):
        axes.barh(y, row["share"], 0.66, color=GREY if row["term"] == "rerun" else "#7fb0dc")
        end = row["share"]
        if row["low"] is not None:
            axes.hlines(
                y, row["low"] / total, end := min(row["high"] / total, 1), color=INK, linewidth=1
            )
        text = f"{row['share']:.1%}" if row["share"] >= 0.0005 else "about 0"
        axes.annotate(
            text, (max(end, row["share"]), y), (5, 0), textcoords="offset points", va="center"
        )
    _rows(axes, [name_of(row, ["term"]) for row in rows])
    axes.margins(x=0.1)
    axes.set(xlabel="share of the variance of one trial's outcome, with 95% interval")
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def _rows(axes: Axes, texts: list[str]) -> None:
    axes.set_yticks(range(len(texts)), texts)
    axes.set_ylim(max(len(texts), 1) - 0.4, -0.6)
    axes.grid(False, axis="y")


@styled
def plot_frontier(frontier: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """Cost against pass^k from `frontier`, with a panel for each k."""
    check(frontier, "frontier", "cost_usd", "on_frontier")
    by, priced = groups_of(frontier, "k"), frontier.drop_nulls("cost_usd")
    if priced.is_empty():
        return blank("No cost is known.")
    if priced.height < frontier.height:
        note = f"Groups whose cost is unknown are left out. {note}"
    panels = priced.sort("k", "cost_usd").partition_by("k")
    named = min(max(int(panel["on_frontier"].sum()) for panel in panels), MOST_NAMES)
    figure, grid = start(4.6 * len(panels) + 0.6, 3.6 + 0.19 * named, title, note, len(panels))
    for axes, panel in zip(grid, panels, strict=True):
        best = panel.filter("on_frontier")
        for part, color in ((panel.filter(~pl.col("on_frontier")), GREY), (best, COLORS[0])):
            axes.vlines(
                part["cost_usd"],
                part["low"].to_numpy(),
                part["high"].to_numpy(),
                color=color,
                alpha=0.45,
                linewidth=1,
            )
            axes.plot(part["cost_usd"], part["estimate"], "o", color=color, markersize=5)
        axes.step(best["cost_usd"], best["estimate"], where="post", color=COLORS[0], linewidth=1.2)
        spread = np.unique(np.linspace(0, best.height - 1, MOST_NAMES).round().astype(int))
        keys = []
        for number, row in enumerate(best[spread].to_dicts(), 1):
            at = row["cost_usd"], row["estimate"]
            axes.annotate(
                str(number), at, (-9, 4), textcoords="offset points", color=COLORS[0], weight="bold"
            )
            keys.append(f"{number}  {name_of(row, by)}")
        axes.annotate(
            "\n".join(keys),
            (0, 0),
            (0, -40),
            "axes fraction",
            "offset points",
            va="top",
            linespacing=1.45,
        )
        cheapest, dearest = panel["cost_usd"][0], panel["cost_usd"][-1]
        if dearest > 20 * cheapest > 0:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(
                LogLocator(subs=(1, 3) if dearest < 300 * cheapest else (1,))
            )
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"${x:g}"))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        whose = "the agent's " * (panel["cost"][0] == "agent")
        axes.set(xlabel=f"{whose}cost per trial", ylabel=f"pass^{panel['k'][0]}", ylim=(0, 1.05))
    return figure


@styled
def plot_tasks(rates: pl.DataFrame, *, title: str = "", note: str = "") -> Plot:
    """A heat map of `task_rates`: a row for each group, and a column for each task."""
    check(rates, "task_rates", "rate", "flaky_cells")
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
    # Past what a picture can show, neighbours share a square.
    width, height = min(tasks.height, 600), min(groups.height, MOST_ROWS)
    squares = placed.group_by(
        pl.col("_y").cast(pl.Int64) * height // groups.height,
        pl.col("_x").cast(pl.Int64) * width // tasks.height,
    ).agg(pl.col("rate").mean())
    image = np.full((height, width), np.nan)
    image[squares["_y"].to_numpy(), squares["_x"].to_numpy()] = squares["rate"].to_numpy()

    ids = [
        name_of(row, [*varying(tasks, task[:-1]), "task_id"], 22)
        for row in tasks.head(width).to_dicts()
    ] * (width <= 60)
    below = 0.055 * max(map(len, ids), default=0)
    inches = 0.15 + height * (0.24 if height < 30 else 0.125)
    figure, _ = start(10.4, 1.0 + below + inches, title, note, panels=0)
    places = ".K;MM"
    panels = figure.subplot_mosaic(places, height_ratios=[0.1, inches], width_ratios=[2, 1])
    axes, key = panels["M"], panels["K"]
    figure.set_layout_engine("constrained", hspace=0, h_pad=0.05)
    colors = LinearSegmentedColormap.from_list("", ["#b5341f", "#f6e8c3", "#1f63a8"]).with_extremes(
        bad="white"
    )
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
