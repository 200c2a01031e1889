"""Grades a run's stored transcripts again, into a new directory."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl
import pyarrow as pa

from tausweep.benchmarks.tool_execution import run_to_end
from tausweep.episode.grading import GRADED_ENDINGS, Grade, score
from tausweep.episode.ports import Check, EpisodeFault
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.job.schema import Model
from tausweep.operations.calling import settings_for
from tausweep.operations.judging import Verdicts, judge_all
from tausweep.operations.recheck import Rechecked, Stored, describe_source, recheck
from tausweep.plugins.subprocess_call import apart
from tausweep.store import manifest as manifests
from tausweep.store import rows
from tausweep.store.manifest import LabelBinding, Manifest, Source
from tausweep.store.paths import StoragePath
from tausweep.store.run import Run
from tausweep.store.schema import CELL_TASK, COST_COLUMNS, PARTED, TRIAL_KEY, WHOLE
from tausweep.store.selection import Selection
from tausweep.store.writer import RunWriter, check_unused

CHUNK = 4000  # episodes for each process that hosts the source


def regrade_run(
    run: Run,
    folder: StoragePath,
    source: str | None,
    fresh_tasks: bool,
    judge: Model | None,
    where: Mapping[str, Sequence[str]],
) -> Run:
    """The same call finishes a re-grade that was stopped, or that lacked a judge."""
    selection = Selection(run, where)
    if selection.picks_outcomes:
        raise InputError(
            "--where: a re-grade takes whole tasks. Pick by factor, task or attribute."
        )
    regrader = Regrader(selection, source, fresh_tasks, judge)
    manifest = regrader.manifest()
    if not (folder / manifests.FILE).exists():
        check_unused(folder)
    elif manifests.read_manifest(folder).meanings != manifest.meanings:
        raise InputError(f"{folder}: holds another run. Choose a new directory.")
    with RunWriter(folder) as writer:
        manifest.save(folder)
        writer.recover()
        regrader.write(writer)
    graded = Run(folder).episodes.select(pl.len()).collect().item()
    manifest.status = "complete" if graded >= selection.plan["trials"].sum() else "incomplete"
    manifest.save(folder)
    return Run(folder)


class Regrader:
    def __init__(self, selection: Selection, source: str | None, fresh: bool, judge: Model | None):
        self.selection = selection
        self.fresh = fresh
        self.old = selection.run._manifest
        self.judge = judge and settings_for("--judge", "judge", judge, self.old.job, [Path.cwd()])
        self.prompts = rows.PromptTable()
        self.tasks: dict[tuple[str, ...], Json] = {}
        self.sources = {}
        for label in dict.fromkeys(cell.benchmark for cell in selection.cells):
            self.sources[label] = source or self.old.job.get("benchmarks", {}).get(label, {}).get(
                "source"
            )
            if not self.sources[label]:
                raise InputError(
                    "--source: missing. Give a checkout's path, `installed` or `builtin`."
                )

    def manifest(self) -> Manifest:
        described = {}
        for label, source in self.sources.items():
            domains: dict[str, Json] = {
                c.domain: {} for c in self.selection.cells if c.benchmark == label
            }
            try:
                described[label] = Source(**apart(describe_source, source, domains))
            except InputError as error:
                raise InputError(f"--source: {str(error).partition(': ')[2]}") from None
            if (was := self.old.sources[label].family) != described[label].family:
                raise InputError(
                    f"--source: {label} ran on {was}, and {source} is {described[label].family}. "
                    "Give a source of its kind, or pick episodes with --where benchmark=LABEL."
                )
        asked = {
            "run": self.old.created_at.isoformat(),
            "fresh_tasks": self.fresh,
            "sources": {label: source.content_hash for label, source in described.items()},
            "rows": rows.digest(self.selection.plan.sort(CELL_TASK).write_csv()),
        }
        manifest = Manifest(
            name=self.old.name,
            origin="regrade",
            job=self.old.job,
            sources=described,
            standins=self.old.standins,
            left_out=self.old.left_out,
            notes=self.old.notes,
            meanings=[LabelBinding.model_validate({"where": {}, "key": "regrade", "value": asked})],
        )
        if self.judge and self.judge.endpoints[0].transport == "standin":
            manifest.standins = sorted({*manifest.standins, self.judge.endpoints[0].model})
        manifest.plan_tasks(
            self.selection.plan.select("benchmark", "domain", "task_id").iter_rows()
        )
        return manifest

    def write(self, writer: RunWriter) -> None:
        selection, made = self.selection, Run(writer.folder)
        writer.replace("plan", selection.plan.to_arrow())
        self.prompts.texts = selection.prompts | dict(made._whole("prompts").collect().iter_rows())
        keys = selection.plan.select("benchmark", "domain", "task_id").unique(maintain_order=True)
        self.tasks = {key: selection.tasks[key] for key in keys.iter_rows()}
        self.tasks |= {tuple(row.values())[:3]: row for row in made.tasks.collect().to_dicts()}
        done = set(made.episodes.select(TRIAL_KEY).collect().iter_rows())
        if made.failures.select(pl.len()).collect().item() == 0:
            for cell in selection.cells:
                _add(writer, "failures", selection.rows(cell, "failures"))
        for label, source in self.sources.items():
            stored = (
                row for c in selection.cells if c.benchmark == label for row in selection.rows(c)
            )
            due = (row for row in stored if tuple(row[name] for name in TRIAL_KEY) not in done)
            while chunk := list(itertools.islice(due, CHUNK)):
                graded = list(self._grade(chunk, source, writer))
                for table, listed in (
                    ("tasks", list(self.tasks.values())),
                    ("prompts", self.prompts.rows()),
                ):
                    writer.replace(table, pa.Table.from_pylist(listed, WHOLE[table]))
                _add(writer, "episodes", [row for row in graded if "reason" not in row])
                _add(writer, "failures", [row for row in graded if "reason" in row])
                writer.flush()

    def _grade(self, chunk: list[Json], source: str, writer: RunWriter) -> Iterator[Json]:
        episodes = [self._stored(row) for row in chunk]
        found = apart(recheck, source, episodes, self.fresh)
        judged = {
            n: (chunk[n], f) for n, f in enumerate(found) if f and f.judge_request and self.judge
        }
        verdicts: dict[int, Verdicts | EpisodeFault] = {}
        if self.judge and judged:
            answers = run_to_end(judge_all(list(judged.values()), self.judge, writer))
            verdicts = dict(zip(judged, answers, strict=True))
        for number, (row, episode, each) in enumerate(zip(chunk, episodes, found, strict=True)):
            try:
                if each is None:
                    raise EpisodeFault("no_such_task", f"the source has no task {row['task_id']}")
                yield self._row(row, episode, each, verdicts.get(number))
            except EpisodeFault as failure:
                yield row | {"reason": failure.reason, "detail": failure.detail}

    def _stored(self, row: Json) -> Stored:
        options = self.selection.settings(row).get("options", {})
        return Stored(
            row["domain"],
            options,
            row["mode"],
            row["task_id"],
            self.selection.definition(row),
            json.loads(row["attributes"]),
            rows.stored_messages(row),
            row["termination_reason"],
        )

    def _row(
        self, row: Json, episode: Stored, found: Rechecked, verdicts: Verdicts | EpisodeFault | None
    ) -> Json:
        task, checks = found.task, found.checks
        if isinstance(verdicts, EpisodeFault):
            raise verdicts
        row = dict(row)
        if verdicts:
            checks = checks + verdicts[0]
            row["calls"] = [call for call in row["calls"] if call["role"] != "judge"] + verdicts[1]
            row["judge_cost_usd"] = rows.cost_columns(verdicts[1])["judge_cost_usd"]
            costs = [row[column] for column in COST_COLUMNS.values()]
            row["cost_usd"] = None if None in costs else sum(costs)
        elif found.judge_request:
            kept = [
                Check("judge", c["subject"], c["passed"], c["detail"])
                for c in row["checks"]
                if c["kind"] == "judge"
            ]
            if len(kept) < len(task.judged) or not found.same_assertions:
                raise EpisodeFault(
                    "no_judge", "no stored verdict fits its assertions: give --judge"
                )
            checks = checks + kept
        grade = Grade(0.0, [], [])
        if episode.ending in GRADED_ENDINGS:
            grade = score(task, found.rules, episode.messages, checks)
        grade.flags += found.flags
        row |= rows.grade_columns(task, grade)
        key = row["benchmark"], row["domain"], row["task_id"]
        imported = json.loads(row["imported"] or "{}")
        if self.fresh:
            imported.pop("task", None)
        if "task" not in imported:
            self.tasks[key] = rows.task_row(*key[:2], task)
        imported.get("simulation", {}).pop("reward_info", None)
        row["imported"] = json.dumps(imported) if imported else None
        # An import holds the policy, and not the prompt around it. Banking's tools are not known.
        if found.scene and row["agent_tools_id"] is None and row["domain"] != "banking_knowledge":
            scene, policy = (
                found.scene,
                self.prompts.texts.get(row["policy_id"], found.scene.policy),
            )
            prompt = scene.agent_prompt.replace(scene.policy, policy, 1)
            ids = self.prompts.ids(
                replace(scene, agent_prompt=prompt, policy=policy, user_prompt=None)
            )
            row |= ids
        return row


def _add(writer: RunWriter, table: str, listed: list[Json]) -> None:
    if listed:
        writer.add(table, pa.RecordBatch.from_pylist(listed, PARTED[table]))
