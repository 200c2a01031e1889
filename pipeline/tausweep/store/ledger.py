"""Finds the paid calls that a ledger has lost, in the run's cache, episodes and failures.

A call is known by its trial, role, model and starting time, so it counts once however many files
hold it. Calls that were replayed, and those that another run put in the cache, were not paid here.
"""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tausweep.store import parts
from tausweep.store.inventory import Part
from tausweep.store.schema import CELL_TASK, SPEND, TABLES, TRIAL_KEY

if TYPE_CHECKING:
    from tausweep.store.reader import RunReader

REBUILT = "rebuilt"  # the stem of the one part that holds the calls which were found again
_IDENTITY = [*TRIAL_KEY, "role", "model", "started_at"]


class Ledger:
    """A run's paid calls: those in its ledger's parts and its journal, and those found elsewhere.

    The search is made only if the parts hold fewer calls than the manifest has counted, or if it
    has no count. A writer asks for it to be `thorough`, which also mistrusts a greater number.
    """

    def __init__(self, reader: "RunReader", thorough: bool = False) -> None:
        self._reader = reader
        # Each call reaches these in the reverse order, so none is taken for lost during a run.
        self._attempts = {table: reader.listed(table) for table in ("episodes", "failures")}
        self._cached = parts.list_parts(reader.path / "cache")
        journal = list(self._journal())
        listed = reader.listed("spend")
        self.rebuilt = [part for part in listed if part.stem == REBUILT]
        self.parts = [part for part in listed if part.stem != REBUILT]
        self._stems = {part.stem for part in self.parts}
        self.journaled = [rows for stem, rows in journal if stem not in self._stems]
        held, counted = sum(part.rows for part in self.parts), reader.manifest.contents.paid_calls
        whole = counted is not None and (held == counted if thorough else held >= counted)
        self.found = _rows(None) if whole and not self.rebuilt else self._search()
        kept = _identities(pl.concat(map(_rows, [None, *self.rebuilt])))
        self.newly_found = int((~np.isin(_identities(self.found), kept)).sum())  # in no part yet
        self.calls = held + self.found.height
        self.lost = max((counted or 0) - self.calls, 0)

    def table(self) -> pl.LazyFrame:
        stored = self._reader.scan("spend", [part.path for part in self.parts])
        return pl.concat([stored, *(rows.lazy() for rows in (self.found, *self.journaled))])

    def shortfall(self) -> str | None:
        """Say what the ledger lacks for good, if it lacks anything."""
        if not self.lost:
            return None
        return (
            f"The ledger has lost {self.lost:,} paid calls that nothing else in the run holds, so "
            f"its totals are too low. The run has paid "
            f"${self._reader.manifest.contents.paid_usd:,.4f} in all, and a budget counts that."
        )

    def _journal(self) -> Iterator[tuple[str, pl.DataFrame]]:
        for part in self._reader.listed("journal"):
            try:
                yield part.stem, _rows(part)
            except OSError:  # a journal file can go at any moment, even while it is being read
                if part.path.exists():
                    raise

    def _search(self) -> pl.DataFrame:
        """Return the calls that this run paid for, and that no ordinary part or journal holds."""
        known = [_identities(_rows(part)) for part in self.parts]
        held = np.sort(np.concatenate([*known, *map(_identities, [_rows(None), *self.journaled])]))
        found = [_rows(None)]
        for rows in self._records_of_calls():
            wanted = _identities(rows)
            is_held = np.searchsorted(held, wanted, "right") > np.searchsorted(held, wanted)
            found.append(rows.filter(~is_held))
        return pl.concat(found).unique(_IDENTITY, keep="first", maintain_order=True)

    def _records_of_calls(self) -> Iterator[pl.DataFrame]:
        yield from map(_rows, self.rebuilt)
        yield from self._cached_calls()
        manifest = self._reader.manifest
        paid_here = pl.col("replayed").not_()
        if manifest.origin == "regrade":  # it copies the calls of the run that it grades
            paid_here &= (pl.col("role") == "judge") & (pl.col("started_at") >= manifest.created_at)
        elif manifest.origin == "import":
            return
        fields = [f"calls.{name}" for name in (*SPEND.names, "replayed") if name not in TRIAL_KEY]
        for table, listed in self._attempts.items():
            for part in listed:
                rows = pl.DataFrame(
                    parts.read_part(part.path, TABLES[table], [*TRIAL_KEY, *fields])
                )
                calls = rows.filter(pl.col("calls").list.len() > 0).explode("calls").unnest("calls")
                yield calls.filter(paid_here).select(SPEND.names)

    def _cached_calls(self) -> Iterator[pl.DataFrame]:
        """Yield the rows of each part that this run wrote to a cache, and not to the ledger.

        A part of format 1 does not name its run. It is this run's if a part of episodes or failures
        was written with it, or else if it lies in the run's own cache and its trials are planned.
        """
        reader, manifest = self._reader, self._reader.manifest
        ours = {part.stem for listed in self._attempts.values() for part in listed}
        ours.update(map(parts.stem_of, (reader.path / "spend/damaged").glob("*")))
        shared = parts.list_parts(folder) if (folder := manifest.stored_job.cache) else []
        for path in (*self._cached, *shared):
            if parts.stem_of(path) in self._stems:
                continue
            with contextlib.suppress(FileNotFoundError):  # another run has set it aside
                part = reader.inventory.examine(path)
                if not (part and part.name and part.is_of("replies") and part.belongs_to(manifest)):
                    continue
                if part.run_id or part.stem in ours:
                    yield _rows(part)
                elif path in self._cached and self._is_planned(rows := _rows(part)):
                    yield rows

    def _is_planned(self, calls: pl.DataFrame) -> bool:
        plan = self._reader.single_or_empty("plan")
        trials = calls.drop_nulls("trial").join(plan, CELL_TASK, how="left")
        return bool((trials["trial"] < trials["trials"].fill_null(0)).all())


def _rows(part: Part | None) -> pl.DataFrame:
    return pl.DataFrame(parts.read_part(part.path, SPEND) if part else SPEND.empty_table())


def _identities(calls: pl.DataFrame) -> NDArray[np.uint64]:
    return calls.select(_IDENTITY).hash_rows().to_numpy()
