"""Writes upstream's results format: one file for each cell."""

import json
import re
from pathlib import Path

from tausweep.episode.task import Rules
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.formats.tau2.decode import OURS, why_ungraded
from tausweep.formats.tau2.encode import as_simulation, as_tau2_task, plain
from tausweep.job.cells import Cell
from tausweep.job.flags import MODE_OF_AGENT
from tausweep.store.parts import log, write_whole
from tausweep.store.rows import digest
from tausweep.store.schema import PROMPT_COLUMNS
from tausweep.store.selection import Selection

_AGENT_OF_MODE = {mode: agent for agent, mode in MODE_OF_AGENT.items()}


def export_results(selection: Selection, path: Path) -> list[Path]:
    """`path` is a .json file, or a directory for a file a cell."""
    cells = selection.cells
    if path.suffix == ".json" and len(cells) > 1:
        raise InputError(
            f"-o {path}: one file holds one cell, and there are {len(cells)}. Name a directory, "
            f"or pick one with --where {varying(cells)[0]}=LABEL."
        )
    written = []
    for cell in cells:
        written.append(path if path.suffix == ".json" else path / file_name(cell))
        write_json(written[-1], results_of(selection, cell))
    return written


def varying(cells: list[Cell]) -> list[str]:
    return [factor for factor in Cell._fields if len({getattr(c, factor) for c in cells}) > 1]


def file_name(cell: Cell) -> str:
    words = "_".join(label for label in cell if label != "default")
    safe = re.sub(r"[^A-Za-z0-9._-]+", "-", words).lstrip(".-")
    return f"{safe[:150]}_{digest(repr(cell))[:6]}.json"


def write_json(path: Path, value: Json) -> None:
    write_whole(path, json.dumps(value, default=plain).encode())


def results_of(selection: Selection, cell: Cell) -> Json:
    manifest, planned = selection.run._manifest, selection.planned(cell)
    source = manifest.sources[cell.benchmark]
    rows = selection.rows(cell)
    if (missing := sum(planned.values()) - len(rows)) > 0 and not selection.picks_outcomes:
        log.warning(
            "%s: %d planned trials are missing, and upstream's tools will not say so.",
            " ".join(cell),
            missing,
        )
    tasks = {}
    for row in [*({**cell._asdict(), "task_id": task_id} for task_id in planned), *rows]:
        if definition := selection.definition(row):
            tasks[row["task_id"]] = as_tau2_task(source.family, row["task_id"], definition)
    # τ²-bench has no word for an overflow, and would not load the file.
    tau3 = source.family == "tau2" and (source.version or "").startswith("1.")
    endings = {} if tau3 else {"context_window_exceeded": "agent_error"}
    # An outage that came in with an import goes out as it came.
    graded = {(row["task_id"], row["trial"]) for row in rows}
    for row in selection.rows(cell, "failures"):
        kept = json.loads(row["imported"] or "{}").get("simulation")
        if kept and why_ungraded(kept) and (row["task_id"], row["trial"]) not in graded:
            rows.append(row)
    headers = list(dict.fromkeys(json.loads(row["imported"] or "{}").get("header") for row in rows))
    trials = max(*planned.values(), *(row["trial"] + 1 for row in rows))
    header = (
        json.loads(selection.prompts[headers[0]])
        if headers[0]
        else _header(selection, cell, rows[0])
    )
    header["info"]["num_trials"] = trials
    header.pop("simulation_index", None)
    header.pop("format_version", None)
    in_order = {
        str(task["id"]): tasks.get(str(task["id"])) for task in header.get("tasks", [])
    } | tasks
    used = {*headers, *(row.get(name) for row in rows for name in (*PROMPT_COLUMNS, "settings_id"))}
    return header | {
        "tasks": list(filter(None, in_order.values())),
        "simulations": [as_simulation(row, tasks.get(row["task_id"]), endings) for row in rows],
        OURS: {
            "labels": cell._asdict(),
            "family": source.family,
            "source": source.model_dump(),
            "standins": manifest.standins,
            "made_up_header": not headers[0],
            "tasks": [selection.tasks[cell.benchmark, cell.domain, task_id] for task_id in planned],
            "prompts": {key: selection.prompts[key] for key in sorted(filter(None, used))},
        },
    }


def _header(selection: Selection, cell: Cell, row: Json) -> Json:
    manifest, settings = selection.run._manifest, selection.settings(row)
    options = settings.get("options", {})

    def party(role: str, implementation: str) -> Json:
        model = settings.get("models", {}).get(role, {"model": getattr(cell, role), "params": None})
        return {
            "implementation": implementation,
            "llm": model["model"],
            "llm_args": model["params"],
        }

    info = {
        "git_commit": manifest.sources[cell.benchmark].commit or "unknown",
        "max_steps": settings.get("max_steps") or Rules.max_steps,
        "max_errors": settings.get("max_errors") or Rules.max_errors,
        "seed": settings.get("seed"),
        "agent_info": party("agent", _AGENT_OF_MODE.get(cell.mode, "llm_agent")),
        "user_info": party("user", "dummy_user" if cell.mode == "no-user" else "user_simulator"),
        "environment_info": {
            "domain_name": cell.domain,
            "policy": selection.prompts.get(row["policy_id"], ""),
        },
    }
    if cell.domain == "banking_knowledge":
        info["retrieval_config"] = options.get(
            "retrieval_variant", "alltools" if settings else None
        )
        info["retrieval_config_kwargs"] = options.get("retrieval_kwargs")
    return {"timestamp": manifest.created_at.replace(tzinfo=None).isoformat(), "info": info}
