"""Results as rows of text, for the terminal and the page alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from tausweep.analysis.causes import CAUSES
from tausweep.analysis.labels import MEANINGS
from tausweep.analysis.leaderboard import Beside
from tausweep.analysis.outcomes import RUN, present, varying
from tausweep.episode.transcript import Json
from tausweep.job.cells import FACTORS
from tausweep.models.endpoint import STANDIN
from tausweep.report.wording import (
    MODEL_LABELLED,
    component,
    dollars,
    label,
    p_value,
    percent,
    points,
    span,
    standin_note,
    with_span,
)
from tausweep.store.schema import COST_COLUMNS

MOST_COLUMNS = 8
Columns = Mapping[str, Callable[[Json], str]]


@dataclass
class Table:
    title: str
    heading: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    labels: int = 1  # the first columns, which hold words and not numbers


def tabulate(
    title: str, frame: pl.DataFrame, names: Sequence[str], columns: Columns, *notes: str
) -> Table:
    """The columns in `names` as they are, then the `columns` that are worked out from each row."""
    rows = [
        [*(label(row[name]) for name in names), *(write(row) for write in columns.values())]
        for row in frame.iter_rows(named=True)
    ]
    return Table(title, [*names, *columns], rows, list(notes) if rows else [], len(names))


def count(name: str) -> Callable[[Json], str]:
    return lambda row: "-" if row[name] is None else f"{row[name]:,.0f}"


def groups_of(frame: pl.DataFrame, first_result: str) -> list[str]:
    return frame.columns[: frame.columns.index(first_result)] if frame.width else []


def shown_ks(curve: pl.DataFrame) -> list[int]:
    every = sorted(curve["k"].unique()) if curve.width else []
    doubling = [k for k in every if k.bit_count() == 1 or k == every[-1]]
    return every if len(every) <= MOST_COLUMNS else doubling


def curve_table(
    title: str,
    curve: pl.DataFrame,
    costs: pl.DataFrame | None = None,
    ks: Sequence[int] | None = None,
    stacked: bool = False,
) -> Table:
    """A row for each group, and a column for each k."""
    by, ks = groups_of(curve, "k"), shown_ks(curve) if ks is None else ks
    name, sign = ("pass_at_k", "@") if "pass_at_k" in curve.columns else ("estimate", "^")
    priced = (
        {}
        if costs is None
        else {r[:-1]: r[-1] for r in costs.select(*by, "cost_per_trial_usd").rows()}
    )
    groups: dict[tuple[object, ...], dict[int, Json]] = {}
    for point in curve.iter_rows(named=True):
        groups.setdefault(tuple(point[group] for group in by), {})[point["k"]] = point
    rows = []
    for key, at in groups.items():
        graded, planned = at[1]["graded"], at[1]["planned"]
        rows.append(
            [
                *map(label, key),
                *(_point(at.get(k), name, stacked) for k in ks),
                f"{at[1]['tasks']:,}",
                f"{graded:,}" if graded == planned else f"{graded:,} of {planned:,}",
                *[dollars(priced.get(key))] * (costs is not None),
            ]
        )
    heading = [
        *by,
        *(f"pass{sign}{k}" for k in ks),
        "tasks",
        "graded",
        *["$/trial"] * (costs is not None),
    ]
    return Table(title, heading, rows, labels=len(by))


def _point(point: Json | None, name: str, stacked: bool) -> str:
    if point is None:
        return "-"
    estimate, low, high = point[name], point["low"], point["high"]
    lines = []
    if estimate is not None:
        interval = "no interval" if low is None else f"{low:.2f}–{high:.2f}"
        lines.append(f"{estimate:.3f}\n{interval}" if stacked else f"{estimate:.3f} ({interval})")
    if point["graded"] < point["planned"] and point["worst"] is not None:
        gap = "\n" if stacked else " "
        lines.append(f"bounds{gap}{point['worst']:.3f}–{point['best']:.3f}")
    return "\n".join(lines)


def effects_table(title: str, effects: pl.DataFrame) -> Table:
    columns = {
        "difference": lambda row: points(row["difference"]),
        "interval": lambda row: span(row["low"], row["high"], points),
        "p": lambda row: p_value(row["p"]),
        "p (Holm)": lambda row: p_value(row["p_holm"]),
        "tasks": count("tasks"),
    }
    if "dropped" in effects.columns:
        columns["smallest drop seen"] = lambda row: points(row["detectable"] and -row["detectable"])
        columns["gate"] = lambda row: "FAILED" if row["dropped"] else "passed"
    names = list(
        dict.fromkeys([*groups_of(effects, "difference"), *present(effects, ["scenario"])])
    )
    note = (
        "A difference is the level minus the baseline, in points, paired by task. The p-values "
        "are Holm-adjusted over this table. The intervals are not adjusted."
    )
    return tabulate(title, effects, names, columns, note)


def variance_table(components: pl.DataFrame) -> Table:
    columns = {
        "share": lambda row: percent(row["share"]),
        "variance": lambda row: component(row["variance"], 4),
        "interval": lambda row: span(row["low"], row["high"], "{:.4f}".format),
    }
    note = "Tasks are taken as random, and levels as fixed: the shares hold among these levels."
    ordered = components.sort("variance", descending=True) if components.width else components
    return tabulate("Variance components", ordered, ["term"], columns, note)


def ranking_table(pairs: pl.DataFrame) -> Table:
    def tau(name: str) -> Callable[[Json], str]:
        return lambda row: "-" if row[name] is None else f"{row[name]:.2f}"

    columns = {
        "tau": tau("tau"),
        "tau on halves": tau("tau_halves"),
        "noise ceiling": lambda row: with_span(row, "ceiling", "{:.2f}".format, "ceiling_"),
        "pairs reversed": lambda row: str(len(row["reversals"])),
    }
    note = (
        "Kendall's tau alone misleads, since reruns reorder close agents too. The ceiling is tau "
        "between random halves of one simulator's trials. A pair is reversed if both differences "
        "are significant."
    )
    return tabulate("Do simulators reorder the agents?", pairs, ["user", "other"], columns, note)


def split_table(split: pl.DataFrame) -> Table:
    columns = {
        "share of trials": lambda r: with_span(r, "estimate", percent),
        "tasks": count("tasks"),
    }
    note = (
        "Without a user, what still fails is reasoning. Given the plan, what still fails is "
        "communication. The other part is what the mode gains over the default."
    )
    return tabulate(
        "Failure by reasoning and communication", split, groups_of(split, "estimate"), columns, note
    )


def costs_table(costs: pl.DataFrame) -> Table:
    def amount(name: str) -> Callable[[Json], str]:
        return lambda row: dollars(row[name])

    def success(row: Json) -> str:
        cost = with_span(row, "cost_per_success_usd", dollars, "success_")
        return cost if row["successes"] else "no success"

    roles = {role: name for role, name in COST_COLUMNS.items() if costs[name].sum()}
    tokens = ("input", "cached", "output", "reasoning")
    columns = {
        "a trial": lambda row: with_span(row, "cost_per_trial_usd", dollars),
        "a success": success,
        **{f"{role} $": amount(name) for role, name in roles.items()},
        **{
            f"{kind} tokens": count(f"{kind}_tokens")
            for kind in tokens
            if costs[f"{kind}_tokens"].sum()
        },
        **({"cache saved": amount("cache_saved_usd")} if costs["cache_saved_usd"].sum() else {}),
    }
    note = (
        "Roles and tokens are per trial. A trial's calls count whether they were paid for or "
        f"replayed, and replays saved {dollars(float(costs['cache_saved_usd'].sum()))} in all. "
        "Intervals of cost are for tasks like these."
    )
    if not roles and costs["cost_per_trial_usd"].is_null().all():
        return Table(
            "Cost",
            [],
            [],
            ["No cost is known: calls lack a price or token counts."] * bool(costs.height),
        )
    return tabulate("Cost", costs, groups_of(costs, "trials"), columns, note)


def spend_table(spend: pl.DataFrame) -> Table:
    columns = {
        "spend": lambda row: (
            dollars(row["cost_usd"]) + " (partial)" * (0 < row["unpriced_calls"] < row["calls"])
        ),
        "calls": count("calls"),
        "unpriced": count("unpriced_calls"),
        **{
            f"{kind} tokens": count(f"{kind}_tokens")
            for kind in ("input", "cached", "output", "reasoning")
        },
    }
    unpriced, calls = int(spend["unpriced_calls"].sum()), int(spend["calls"].sum())
    total = dollars(None if 0 < unpriced == calls else float(spend["cost_usd"].sum()))
    table = tabulate("Spend", spend, groups_of(spend, "cost_usd"), columns)
    partial = f" Partial: {unpriced:,} calls have no price." * bool(unpriced)
    table.notes.append(f"In all: {total} on {calls:,} calls.{partial}")
    return table


def frontier_table(frontier: pl.DataFrame) -> Table:
    columns = {
        "pass^k": lambda row: with_span(row, "estimate", percent),
        "agent's cost a trial": lambda row: with_span(row, "cost_usd", dollars, "cost_"),
    }
    best = frontier.filter("on_frontier") if frontier.width else frontier
    note = "By the estimates, nothing else is both as cheap and as reliable."
    return tabulate(
        "The frontier of cost against pass^k", best, groups_of(best, "estimate"), columns, note
    )


def causes_table(causes: pl.DataFrame) -> Table:
    columns = {
        "episodes": count("episodes"),
        "of failures": lambda row: percent(row["share_of_failures"]),
        "of trials": lambda row: with_span(row, "rate", percent),
    }
    worded = causes.with_columns(pl.col("cause").replace(CAUSES))
    return tabulate(
        "Why episodes fail", worded, ["cause"], columns, "An episode may have several causes."
    )


def tasks_table(title: str, tasks: pl.DataFrame) -> Table:
    columns = {
        "passed": lambda row: f"{row['successes']:,} of {row['trials']:,}",
        "cells with both outcomes": lambda row: f"{row['flaky_cells']:,} of {row['cells']:,}",
    }
    if not tasks["flaky_cells"].sum():
        del columns["cells with both outcomes"]
    names = [*varying(tasks, ["benchmark"]), "domain", "task_id"]
    return tabulate(f"{title}: {tasks.height:,}", tasks, names, columns)


def review_table(rates: pl.DataFrame) -> Table:
    columns = {
        "rate": lambda row: with_span(row, "rate", percent),
        "episodes": lambda row: f"{row['episodes']:,} of {row['reviewed']:,}",
    }
    worded = rates.with_columns(pl.col("label").replace(MEANINGS))
    names = ["reviewer", "label", "user"]
    notes = [f"{MODEL_LABELLED} Rates weigh tasks equally."]
    notes += standin_note(name for name in rates["reviewer"] if name.startswith(STANDIN))
    return tabulate("Review (model-labelled)", worded, names, columns, *notes)


def beside_table(beside: Beside) -> Table:
    columns = {
        "this run": lambda row: with_span(row, "estimate", percent),
        "published": lambda row: percent(row["published"]),
        "difference": lambda row: points(row["difference"]),
    }
    names = [*dict.fromkeys([*varying(beside.scores, [RUN, *FACTORS]), "domain"]), "k"]
    notes = [
        "The entry gives no interval, and has noise of its own, so the difference is not a test.",
        "Differences in protocol:"
        if beside.differences
        else "No difference in protocol was found.",
        *(f"  {line}" for line in beside.differences),
        *([f"The entry's notes: {beside.notes}"] if beside.notes else []),
    ]
    return tabulate(
        f"pass^k beside {beside.entry} on the leaderboard", beside.scores, names, columns, *notes
    )
