"""Calls a model about stored episodes: through the gateway, the run's cache and its ledger."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from tausweep.episode.task import Rules, Task
from tausweep.episode.transcript import Json
from tausweep.job.cells import FACTORS, Cell, episode_id
from tausweep.job.schema import Job, Limit, Model, Timeouts
from tausweep.models.calls import EpisodeCalls
from tausweep.models.gateway import CallState, Gateway, GatewaySettings
from tausweep.models.keys import find_variables
from tausweep.models.settings import check_key, resolve
from tausweep.store.schema import REPLIES, TRIAL_KEY
from tausweep.store.writer import RunWriter

AT_ONCE = 32


def settings_for(
    key: str, role: str, model: Model, job: Json, folders: Sequence[Path]
) -> GatewaySettings:
    """`job` is the run's own, whose limits still apply. `folders` are where a .env file may be."""
    endpoint = resolve(key, role, model, Rules().params["judge"], seeded=False)
    variables = find_variables(folders, filter(None, [endpoint.key_variable]))
    check_key(endpoint, variables)
    os.environ.update(variables)  # where LiteLLM looks for some providers' credentials
    limits = {pattern: Limit(**limit) for pattern, limit in job.get("limits", {}).items()}
    attempts = job.get("attempts", Job.model_fields["attempts"].default)
    return GatewaySettings(
        [endpoint], limits, attempts, Timeouts(**job.get("timeouts", {})), variables
    )


def number_of(row: Json) -> int:
    return episode_id(Cell(*(row[factor] for factor in FACTORS)), row["task_id"], row["trial"])


def calls_about(
    row: Json,
    task: Task,
    role: str,
    gateway: Gateway,
    writer: RunWriter,
    cached: Mapping[int, Mapping[bytes, Json]],
) -> EpisodeCalls:
    number = number_of(row)

    def record(call: Json, key: bytes, reply: str | None) -> None:
        filed = call | {name: row[name] for name in TRIAL_KEY} | {"episode": number}
        filed |= {"key": key, "reply": reply}
        writer.add("replies", pa.RecordBatch.from_pylist([filed], REPLIES))
        writer.tick()

    caller = CallState(number, task, str(number), gateway.settings.timeouts.episode)
    return EpisodeCalls(gateway, {role: 0}, caller, 0, cached.get(number, {}), record)
