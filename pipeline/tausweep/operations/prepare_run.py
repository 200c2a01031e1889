"""Records a plan in a run directory: a new one, or one that the plan extends."""

import json

import polars as pl

from tausweep.errors import InputError
from tausweep.job.cells import FACTORS
from tausweep.operations.label_bindings import extend_meanings, meanings_of, refuse
from tausweep.runtime.backlog import plan_frame
from tausweep.runtime.plan import Plan, PlannedCell
from tausweep.store import manifest as manifests
from tausweep.store import parts, rows
from tausweep.store.manifest import Manifest, Source
from tausweep.store.run import Run
from tausweep.store.schema import PROMPT_COLUMNS, TASK, WHOLE
from tausweep.store.writer import RunWriter

_SCENE = [*TASK, "mode", "addendum", "agent"]


def register(plan: Plan, writer: RunWriter) -> Manifest:
    """Refuses a plan that contradicts the graded episodes, and then has changed none of them."""
    if not (writer.folder / manifests.FILE).exists():
        Manifest(name=plan.job.name).save(writer.folder)
    run = Run(writer.folder)
    earlier = run._manifest
    if earlier.origin != "run":
        raise InputError(f"{run.path} was made by `{earlier.origin}`. Choose a new directory.")
    writer.recover()
    meanings = extend_meanings(earlier.meanings, meanings_of(plan), run.episodes)
    tasks, scenes, prompts = _describe(plan)
    old = {table: _stored(run, table) for table in WHOLE}
    _check_tasks(run, old["tasks"], tasks, scenes)

    # Cells that the job has dropped keep their plan, so that their missing trials stay in sight.
    planned = plan_frame(plan).drop("cell")
    graded_cells = run.episodes.select(FACTORS).unique().collect()
    retired = (
        old["plan"].join(graded_cells, on=FACTORS, how="semi").join(planned, on=FACTORS, how="anti")
    )
    tables = {
        "plan": pl.concat([planned, retired.select(planned.columns)]),
        "tasks": pl.concat([tasks, old["tasks"]]).unique(TASK, keep="first", maintain_order=True),
        "prompts": pl.concat([old["prompts"], prompts]).unique("id", maintain_order=True),
    }
    for table, frame in tables.items():
        writer.replace(table, frame.to_arrow())

    sources = dict(earlier.sources)
    for cell in plan.cells:
        label, listing = cell.labels.benchmark, cell.listing
        hashes = sources[label].content_hash if label in sources else {}
        hashes = hashes | {cell.labels.domain: listing.content_hash}
        sources[label] = Source(**listing.release, content_hash=hashes)
    left_out: dict[str, list[str]] = {}
    for endpoint in plan.gateway.endpoints:
        if endpoint.left_out:
            left_out[endpoint.key] = sorted({*left_out.get(endpoint.key, []), *endpoint.left_out})
    models = {str(m.value.get("model")) for m in meanings if isinstance(m.value, dict)}
    manifest = Manifest(
        name=plan.job.name,
        created_at=earlier.created_at,
        job=plan.job.model_dump(mode="json"),
        sources=sources,
        standins=sorted(model for model in models if model.startswith("standin/")),
        left_out=earlier.left_out | left_out,
        meanings=meanings,
    )
    manifest.plan_tasks(tables["plan"].select(TASK).iter_rows())
    manifest.save(writer.folder)
    return manifest


def _stored(run: Run, table: str) -> pl.DataFrame:
    path = run.path / f"{table}.parquet"
    if path.exists() and not parts.is_intact(path, thorough=False):
        parts.set_aside(path)
    return run._whole(table).collect()


def _describe(plan: Plan) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The plan's tasks, the prompt ids of its scenes, and the prompts."""
    prompts, tasks = rows.PromptTable(), {}
    # Agents with one scaffold have the same prompts, which are then worked out once.
    alike: dict[tuple[object, ...], tuple[PlannedCell, set[str]]] = {}
    for cell in plan.cells:
        prompts.add(cell.settings)
        key = (*cell.labels[:3], cell.labels.addendum, cell.scaffold)
        alike.setdefault(key, (cell, set()))[1].add(cell.labels.agent)
    scenes, columns = [], dict.fromkeys([*_SCENE[:-1], *PROMPT_COLUMNS], pl.String)
    for cell, agents in alike.values():
        labels, own = cell.labels, []
        for task_id in cell.task_ids:
            place = labels.benchmark, labels.domain, task_id
            tasks[place] = cell.listing.tasks[task_id]
            ids = prompts.ids(cell.scene(task_id))
            own.append([*place, labels.mode, labels.addendum, *ids.values()])
        frame = pl.DataFrame(own, columns, orient="row")
        scenes.append(frame.join(pl.DataFrame({"agent": list(agents)}), how="cross"))
    return (
        pl.DataFrame([rows.task_row(*key[:2], task) for key, task in tasks.items()]),
        pl.concat(scenes),
        pl.DataFrame(prompts.rows()),
    )


def _check_tasks(run: Run, old: pl.DataFrame, new: pl.DataFrame, scenes: pl.DataFrame) -> None:
    played = run.episodes.select(*_SCENE, *PROMPT_COLUMNS).unique().collect()
    both = old.join(played, on=TASK, how="semi").join(new, on=TASK, suffix="_now")
    changed = {
        (benchmark, domain, task_id): "task"
        for benchmark, domain, task_id, was, now in both.select(
            *TASK, "definition", "definition_now"
        ).rows()
        if json.loads(was) != json.loads(now)
    }
    reworded = played.join(scenes, on=_SCENE, how="semi").join(
        scenes, on=[*_SCENE, *PROMPT_COLUMNS], how="anti", nulls_equal=True
    )
    changed = dict.fromkeys(reworded.select(TASK).rows(), "the prompts of task") | changed
    if changed:
        refuse(
            [
                f"benchmarks.{b}.source ({what} {t} of {d})"
                for (b, d, t), what in sorted(changed.items())
            ]
        )
