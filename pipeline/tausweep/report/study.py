"""Everything that a report says of some runs, each part worked out when it is first wanted."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property

import polars as pl

from tausweep.analysis.causes import causes_of, count_causes, rates_of
from tausweep.analysis.comparable import differences_between
from tausweep.analysis.contrasts import contrast, with_holm
from tausweep.analysis.costs import costs_of, frontier_of, sum_costs
from tausweep.analysis.design import Design, complete_part, lay_out
from tausweep.analysis.intervals import Scope
from tausweep.analysis.labels import label_rates
from tausweep.analysis.leaderboard import Beside, Submission, set_beside
from tausweep.analysis.modes import split_of
from tausweep.analysis.outcomes import (
    RUN,
    cell_factors,
    count_outcomes,
    named_runs,
    varying,
    with_attributes,
)
from tausweep.analysis.pairing import without_user
from tausweep.analysis.passk import any_pass_curve, curve_of
from tausweep.analysis.ranking import FACTORS as RANKED
from tausweep.analysis.ranking import agreement_of
from tausweep.analysis.status import status_of
from tausweep.analysis.variance import variance_of
from tausweep.episode.records import Flag
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.store.run import Run
from tausweep.store.schema import TASK

HUNG_UP = Flag.CONFIRMED_AND_HUNG_UP.value
NOTHING = pl.DataFrame()
_CONTRASTED = ("agent", "user", "addendum", "reasoning", "mode", "benchmark", RUN)
_CHOSEN = (RUN, "agent", "addendum", "reasoning")  # what a lab can buy reliability with


class Study:
    """A part that the runs cannot give is an empty frame, and `remarks` may say why."""

    def __init__(
        self,
        runs: Sequence[Run],
        by: Sequence[str] = (),
        scope: Scope = "population",
        skip_trivial: bool = False,
        against: Submission | None = None,
    ) -> None:
        self.runs = named_runs(runs)
        self.scope = scope
        self.against = against
        self.statuses = [status_of(run) for run in self.runs.values()]
        self.remarks: dict[str, list[str]] = {}  # by part
        counts = count_outcomes(runs, by)
        self.cell = cell_factors(counts)
        self.by = list(dict.fromkeys(by)) or self.cell
        self.trivial_tasks_left_out = None
        if skip_trivial:
            if not counts["attributes"].str.contains('"trivial"').all():
                raise InputError(
                    "--skip-trivial: an import does not say which tasks doing nothing passes. "
                    "`tausweep regrade` finds that out: report on its directory."
                )
            counts = with_attributes(counts, ["trivial"]).cast({"trivial": pl.Boolean})
            self.trivial_tasks_left_out = counts.filter("trivial").select(TASK).n_unique()
            counts = counts.filter(~pl.col("trivial"))
        self.counts = counts
        self.graded = counts.filter(pl.col("_n") > 0)
        self.differences = differences_between(self.runs)

    @contextlib.contextmanager
    def _remarking(self, part: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            text = str(error).removeprefix("factor: ")
            self.remarks.setdefault(part, []).append(text[0].upper() + text[1:])

    def _kept(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of the tasks that are reported on."""
        if self.trivial_tasks_left_out is None:
            return rows
        return rows.join(self.counts.select(TASK).unique(), TASK, how="semi")

    def _usual(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The default mode's rows, where there is one: the other modes are diagnostics."""
        return rows.filter(mode="default") if "default" in self.graded["mode"] else rows

    @cached_property
    def factors(self) -> list[str]:
        """Those with levels to contrast. Benchmarks have them only if they share a domain."""
        talking = self.graded.filter(~without_user(self.graded))
        versions = (
            self.graded.select("benchmark", "domain").unique()["domain"].is_duplicated().any()
        )
        possible = {"user": talking["user"].n_unique() > 1, "benchmark": versions}
        return [name for name in varying(self.graded, _CONTRASTED) if possible.get(name, True)]

    @cached_property
    def pass_k(self) -> pl.DataFrame:
        return curve_of(self.counts, self.by, self.scope, thin=True)

    @cached_property
    def pass_at_k(self) -> pl.DataFrame:
        return any_pass_curve(self.counts, self.by, self.scope, thin=True)

    def curve_by(self, factor: str) -> pl.DataFrame:
        counts = self.counts if factor == "mode" else self._usual(self.counts)
        return curve_of(counts, [factor], self.scope, thin=True)

    @cached_property
    def agents(self) -> pl.DataFrame:
        """Each agent's curve over all its cells of the usual mode."""
        return self.curve_by("agent")

    @cached_property
    def overall(self) -> pl.DataFrame:
        """Over the domains, under both weightings."""
        if self.counts["domain"].n_unique() < 2:
            return NOTHING
        apart = {"domain", "task_id"} | ({"benchmark"} - set(self.factors))
        groups = [name for name in self.by if name not in apart]
        return pl.concat(
            curve_of(self.counts, groups, self.scope, weights=weights, thin=True).select(
                *groups, pl.lit(f"{weights}-weighted").alias("overall"), pl.exclude(groups)
            )
            for weights in ("task", "domain")
        ).sort(*groups, -pl.col("overall").rank("dense").cast(pl.Int64), "k")

    def _contrasts(self, part: str, factors: Sequence[str], groups: list[str]) -> pl.DataFrame:
        tables = []
        for factor in factors:
            with self._remarking(part):
                table = contrast(self.counts, factor, None, 1, groups, self.scope).drop("^_.*$")
                tables.append(table.select(pl.lit(factor).alias("factor"), pl.all()))
        return with_holm(pl.concat(tables, how="diagonal")) if tables else NOTHING

    @cached_property
    def effects(self) -> pl.DataFrame:
        return self._contrasts("effects", self.factors, [])

    @cached_property
    def effects_within_agents(self) -> pl.DataFrame:
        others = [factor for factor in self.factors if factor != "agent"]
        table = self._contrasts(
            "effects_within_agents", others * ("agent" in self.factors), ["agent"]
        )
        self.remarks.pop("effects_within_agents", None)  # those on the main effects say it
        return table

    def _on_full_design(
        self, part: str, factors: list[str], work: Callable[[Design], pl.DataFrame]
    ) -> pl.DataFrame:
        if self.graded.is_empty():
            return NOTHING
        with self._remarking(part):
            counts, dropped = complete_part(self.graded, factors)
            design = lay_out(counts, factors)
            table = work(design)
            left_out = f" Left out for their missing cells: {', '.join(dropped)}." * bool(dropped)
            self.remarks[part] = [f"From the {len(design.trials):,} tasks in every cell.{left_out}"]
            return table
        return NOTHING

    @cached_property
    def variance(self) -> pl.DataFrame:
        mixed = self.graded["_original"].n_unique() > 1
        factors = [name for name in self.factors if name != "benchmark" or not mixed]
        return self._on_full_design("variance", factors or ["agent"], variance_of)

    @cached_property
    def rank_agreement(self) -> pl.DataFrame:
        if not set(RANKED) <= set(self.factors):
            return NOTHING
        return self._on_full_design("rank_agreement", RANKED, agreement_of)

    @cached_property
    def failure_split(self) -> pl.DataFrame:
        if "mode" in self.factors:
            with self._remarking("failure_split"):
                return split_of(self.counts, ["agent"], self.scope)
        return NOTHING

    @cached_property
    def _cost_sums(self) -> pl.DataFrame:
        return self._kept(sum_costs(list(self.runs.values()), self.by))

    @cached_property
    def costs(self) -> pl.DataFrame:
        return costs_of(self._cost_sums, self.by)

    @cached_property
    def agent_costs(self) -> pl.DataFrame:
        return costs_of(self._usual(self._cost_sums), ["agent"])

    @cached_property
    def frontier(self) -> pl.DataFrame:
        """At k = 1, and at the largest k that every task has."""
        counts, sums = self._usual(self.graded), self._usual(self._cost_sums)
        groups = varying(counts, _CHOSEN)
        if not groups:
            return NOTHING
        curve = curve_of(counts, groups, self.scope, [1, counts.select(pl.min("_n")).item()])
        return frontier_of(curve, sums, groups, "agent")

    @cached_property
    def failure_causes(self) -> pl.DataFrame:
        found = count_causes(list(self.runs.values()), [])
        return causes_of(self.counts, found, [], self.scope)

    @cached_property
    def tasks(self) -> pl.DataFrame:
        return rates_of(self.counts, [])

    @cached_property
    def flaky_tasks(self) -> pl.DataFrame:
        share, rate = pl.col("flaky_cells") / pl.col("cells"), pl.col("rate").round(12)
        return self.tasks.filter(share > 0).sort(-share, (rate - 0.5).abs(), *TASK)

    @cached_property
    def tasks_never_passed(self) -> pl.DataFrame:
        return self.tasks.filter(successes=0)

    @cached_property
    def confirmed_and_hung_up(self) -> pl.DataFrame:
        """Each simulator's share of episodes that it left before the agent could act."""
        episodes = pl.concat(run.episodes for run in self.runs.values())
        flagged = episodes.select(
            *TASK, "mode", "user", share=pl.col("flags").list.contains(HUNG_UP)
        )
        kept = self._kept(flagged.collect())
        return kept.filter(~without_user(kept)).group_by("user").agg(pl.mean("share")).sort("user")

    @cached_property
    def model_labelled_review(self) -> pl.DataFrame:
        review = self._kept(pl.concat(run.review for run in self.runs.values()).collect())
        return label_rates(review, ["user"], self.scope)

    @cached_property
    def beside(self) -> Beside | None:
        if self.against is None:
            return None
        return set_beside(self.runs, self.counts, self.against, self.scope)

    def as_json(self) -> Json:
        paths = [str(run.path) for run in self.runs.values()]
        fields = {"path": paths[0], **asdict(self.statuses[0])}
        if len(paths) > 1:
            fields = {"paths": paths, "differences": self.differences}
        fields |= {"scope": self.scope, "by": self.by}
        fields["trivial_tasks_left_out"] = self.trivial_tasks_left_out
        fields |= {part: getattr(self, part).to_dicts() for part in _PARTS}
        if self.beside:
            fields["against"] = vars(self.beside) | {"scores": self.beside.scores.to_dicts()}
        return fields | {"remarks": self.remarks}


_PARTS = (
    "pass_k",
    "pass_at_k",
    "overall",
    "effects",
    "effects_within_agents",
    "variance",
    "rank_agreement",
    "failure_split",
    "costs",
    "frontier",
    "failure_causes",
    "flaky_tasks",
    "tasks_never_passed",
    HUNG_UP,
    "model_labelled_review",
)
