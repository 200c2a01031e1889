"""Packs a job's plug-ins for the workers, and checks that they load from what was packed."""

import tempfile
from pathlib import Path

from tausweep.benchmarks.apart import apart
from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.job.parcel import Parcel
from tausweep.job.plugins import REFERENCE, Plugin, blame, relocated
from tausweep.job.schema import Job

# By the key that names it in the job. A domain's options are not its constructor's.
Wanted = dict[str, tuple[Plugin, Json | None]]


def pack_plugins(job: Job) -> dict[Plugin, Parcel]:
    wanted: Wanted = {}
    for section, levels in (("agents", job.agents), ("users", job.users)):
        for label, level in levels.items():
            if level.plugin:
                wanted[f"{section}.{label}.plugin"] = Plugin.read(level.plugin), level.options
    for label, benchmark in job.benchmarks.items():
        if REFERENCE.fullmatch(benchmark.source):
            wanted[f"benchmarks.{label}.source"] = Plugin.read(benchmark.source), None
    parcels = {}
    for key, (plugin, _) in wanted.items():
        try:
            parcels[plugin] = plugin.parcel()
        except (InputError, OSError) as error:
            raise InputError(f"{key}: {error}") from None
    if wanted:
        apart(_check, wanted, parcels)
    return parcels


def _check(wanted: Wanted, parcels: dict[Plugin, Parcel]) -> None:
    with tempfile.TemporaryDirectory(prefix="tausweep-") as scratch:
        moved = relocated(parcels, Path(scratch).resolve())
        for plugin, parcel in parcels.items():
            parcel.unpack(moved[plugin].folder)
        for key, (plugin, options) in wanted.items():
            try:
                _check_class(moved[plugin], options)
            except InputError as error:
                said = str(error).replace(str(moved[plugin].folder), str(plugin.folder))
                raise InputError(f"{key}: {said}") from None


def _check_class(plugin: Plugin, options: Json | None) -> None:
    kind = plugin.load()
    if options is None:
        return
    if not callable(getattr(kind, "reply", None)):
        raise InputError(f"{plugin.name} has no method `reply(self, turn)`. Give it one.")
    try:
        kind(**options)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{plugin.name} cannot be made from its `options`: {blame(error, plugin.folder)}"
        ) from None
