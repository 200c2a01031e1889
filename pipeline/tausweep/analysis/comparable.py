"""Warns where several runs give one label different meanings."""

import json
from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from tausweep.store.run import Run, reader_of
from tausweep.store.schema import TASK


def differences_between(runs: Mapping[str, Run]) -> list[str]:
    """Return a sentence for each thing that has one label in these runs, and yet differs."""
    if len(runs) < 2:
        return []
    values = defaultdict(set)
    for run in runs.values():
        for binding in reader_of(run).manifest.meanings:
            if binding.key not in ("seed", "regrade"):
                where = json.dumps(binding.where, sort_keys=True)
                values[binding.key, where].add(json.dumps(binding.value, sort_keys=True))
    keys = sorted({key for (key, _), held in values.items() if len(held) > 1})
    tasks = pl.concat(run.tasks.select(*TASK, "scenario_hash") for run in runs.values())
    reworded = tasks.drop_nulls().unique().group_by(TASK).len().filter(pl.col("len") > 1).collect()
    found = [f"The runs differ in {', '.join(keys)}, under the same labels."] if keys else []
    if reworded.height:
        found.append(f"The scenario differs between the runs in {reworded.height:,} of the tasks.")
    return found
