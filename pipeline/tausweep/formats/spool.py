"""Sorts the rows of a run on disk, so that an export needs no more memory for a larger run."""

import contextlib
import pickle
import sqlite3
from collections.abc import Iterator

import polars as pl

from tausweep.errors import RunError
from tausweep.formats.scrubbing import scrub_selection
from tausweep.job.cells import Cell, TrialKey
from tausweep.store.records import EpisodeRecord, FailureRecord, Row
from tausweep.store.run import reader_of
from tausweep.store.schema import CELL_TASK
from tausweep.store.selection import Selection


class Spool:
    """The rows that a selection picks, which can be read by cell, in order of trial and task.

    They hold no credential, even if an earlier release stored one.
    """

    def __init__(self, selection: Selection, database: sqlite3.Connection) -> None:
        self.selection, self._database = selection, database
        self._scrubber = scrub_selection(selection)
        self._cells = {cell: number for number, cell in enumerate(selection.cells)}
        database.execute("CREATE TABLE rows (kind, cell, trial, task_id, row)")
        database.execute("CREATE INDEX ordered ON rows (kind, cell, trial, task_id)")
        self._add("episodes", selection.condition)
        if not selection.picks_outcomes:
            self._add("failures", pl.col("imported").is_not_null())

    def episodes(self, cell: Cell) -> Iterator[EpisodeRecord]:
        rows = self._rows("episodes", cell)
        return (self._scrubber.attempt(EpisodeRecord.from_row(row)) for row in rows)

    def imported_failures(self, cell: Cell) -> Iterator[FailureRecord]:
        """Yield the ungraded attempts that came from a file, at trials that are still missing."""
        query = "SELECT 1 FROM rows WHERE (kind, cell, trial, task_id) = ('episodes', ?, ?, ?)"
        for row in self._rows("failures", cell):
            key = self._cells[cell], row["trial"], row["task_id"]
            if not self._database.execute(query, key).fetchone():
                yield self._scrubber.attempt(FailureRecord.from_row(row))

    def _rows(self, kind: str, cell: Cell) -> Iterator[Row]:
        query = "SELECT row FROM rows WHERE kind = ? AND cell = ? ORDER BY trial, task_id"
        found = self._database.execute(query, (kind, self._cells.get(cell)))
        return (pickle.loads(row) for (row,) in found)

    def _add(self, kind: str, condition: pl.Expr) -> None:
        reader, plan = reader_of(self.selection.run), self.selection.plan.select(CELL_TASK).lazy()
        for part in reader.parts(kind):
            rows = reader.scan(kind, [part]).filter(condition).join(plan, CELL_TASK, "semi")
            for row in rows.collect().iter_rows(named=True, buffer_size=16):
                cell, task_id, trial = TrialKey.of(row)
                values = kind, self._cells.get(cell), trial, task_id, pickle.dumps(row)
                self._database.execute("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", values)


@contextlib.contextmanager
def spooled(selection: Selection) -> Iterator[Spool]:
    """Copy a selection to a temporary database, which SQLite deletes however the process ends."""
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            yield Spool(selection, database)
    except sqlite3.OperationalError as error:
        raise RunError(
            f"Cannot sort the episodes in a temporary file: {error}. "
            "Set TMPDIR to a directory with room for the export."
        ) from None
