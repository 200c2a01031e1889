"""Writes upstream's results format: one file for each cell."""

import json
import re
from pathlib import Path

from tausweep.benchmarks.tau2.banking import retrieval_variant
from tausweep.episode.records import CellSettings, Ending
from tausweep.episode.task import Rules
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.formats.tau2.decode import OURS, why_ungraded
from tausweep.formats.tau2.encode import as_simulation, as_tau2_task, to_microseconds
from tausweep.job.cells import Cell
from tausweep.job.flags import MODE_OF_AGENT
from tausweep.job.modes import has_user
from tausweep.store.parts import log, write_whole
from tausweep.store.records import AttemptRecord, EpisodeRecord, digest
from tausweep.store.selection import Selection

_AGENT_OF_MODE = {mode: agent for agent, mode in MODE_OF_AGENT.items()}


def export_results(selection: Selection, path: Path) -> list[Path]:
    """Write one cell to a .json file, or each cell to a file in a directory. Return the files."""
    cells = selection.cells
    if path.suffix == ".json" and len(cells) > 1:
        raise InputError(
            f"-o {path}: one file holds one cell, and there are {len(cells)}. Name a directory, "
            f"or pick one with --where {varying(cells)[0]}=LABEL."
        )
    written = []
    for cell in cells:
        written.append(path if path.suffix == ".json" else path / _file_name(cell))
        write_json(written[-1], results_of(selection, cell, selection.episodes(cell)))
    return written


def varying(cells: list[Cell]) -> list[str]:
    """Return the factors in which these cells differ."""
    return [factor for factor in Cell._fields if len({getattr(c, factor) for c in cells}) > 1]


def _file_name(cell: Cell) -> str:
    words = "_".join(label for label in cell if label != "default")
    safe = re.sub(r"[^A-Za-z0-9._-]+", "-", words).lstrip(".-")
    return f"{safe[:150]}_{digest(repr(cell))[:6]}.json"


def write_json(path: Path, value: Json) -> None:
    write_whole(path, json.dumps(value, default=to_microseconds).encode())


def results_of(selection: Selection, cell: Cell, episodes: list[EpisodeRecord]) -> Json:
    """Return the contents of one cell's result file."""
    manifest, planned = selection.manifest, selection.planned(cell)
    source = manifest.sources[cell.benchmark]
    if (missing := sum(planned.values()) - len(episodes)) > 0 and not selection.picks_outcomes:
        warning = "%s: %d planned trials are missing, and upstream's tools will not say so."
        log.warning(warning, " ".join(cell), missing)
    definitions = {t: json.loads(selection.task(cell, t).definition or "null") for t in planned}
    definitions |= {e.key.task_id: selection.definition(e) for e in episodes}
    tasks = {t: as_tau2_task(source.family, t, known) for t, known in definitions.items() if known}
    # τ²-bench has no word for an overflow, and would not load the file.
    tau3 = source.family == "tau2" and (source.version or "").startswith("1.")
    endings = {} if tau3 else {Ending.CONTEXT_WINDOW_EXCEEDED.value: Ending.AGENT_ERROR.value}
    # An imported outage is exported unchanged.
    graded, attempts = {episode.key for episode in episodes}, list[AttemptRecord](episodes)
    for failure in selection.failures(cell):
        kept = failure.imported.get("simulation")
        if kept and why_ungraded(kept) and failure.key not in graded:
            attempts.append(failure)
    headers = list(dict.fromkeys(attempt.imported.get("header") for attempt in attempts))
    trials = max(*planned.values(), *(attempt.key.trial + 1 for attempt in attempts))
    stored = selection.prompts[headers[0]] if headers[0] else None
    header: Json = json.loads(stored) if stored else _build_header(selection, episodes[0])
    header["info"]["num_trials"] = trials
    header.pop("simulation_index", None)
    header.pop("format_version", None)
    listed = [str(task["id"]) for task in header.get("tasks", [])]
    in_order = dict.fromkeys(listed) | tasks
    used = {*headers, *(i for e in episodes for i in (*vars(e.prompts).values(), e.settings_id))}
    return header | {
        "tasks": list(filter(None, in_order.values())),
        "simulations": [as_simulation(a, tasks.get(a.key.task_id), endings) for a in attempts],
        OURS: {
            "labels": cell._asdict(),
            "family": source.family,
            "source": source.model_dump(),
            "standins": manifest.standins,
            "made_up_header": not headers[0],
            "tasks": [vars(selection.task(cell, task_id)) for task_id in planned],
            "prompts": {key: selection.prompts[key] for key in sorted(filter(None, used))},
        },
    }


def _build_header(selection: Selection, episode: EpisodeRecord) -> Json:
    """Return a header for episodes that did not come from an imported file with one."""
    manifest, cell, known = selection.manifest, episode.key.cell, selection.settings(episode)
    settings = known or CellSettings({}, None, None, None, {}, {})

    def party(role: str, implementation: str) -> Json:
        model = settings.models.get(role)
        name, params = (model.model, model.params) if model else (getattr(cell, role), None)
        return {"implementation": implementation, "llm": name, "llm_args": params}

    info = {
        "git_commit": manifest.sources[cell.benchmark].commit or "unknown",
        "max_steps": settings.max_steps or Rules.max_steps,
        "max_errors": settings.max_errors or Rules.max_errors,
        "seed": settings.seed,
        "agent_info": party("agent", _AGENT_OF_MODE.get(cell.mode, "llm_agent")),
        "user_info": party("user", "user_simulator" if has_user(cell.mode) else "dummy_user"),
        "environment_info": {
            "domain_name": cell.domain,
            "policy": selection.prompts.get(episode.prompts.policy_id or "", ""),
        },
    }
    if variant := retrieval_variant(cell.domain, known):
        info["retrieval_config"] = variant
        info["retrieval_config_kwargs"] = settings.options.get("retrieval_kwargs")
    return {"timestamp": manifest.created_at.replace(tzinfo=None).isoformat(), "info": info}
