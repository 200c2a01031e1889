"""Reads a run directory of any format, finished or not. Other packages read through here."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl
import pyarrow as pa

from tausweep.errors import InputError
from tausweep.job.cells import TrialKey
from tausweep.store import parts
from tausweep.store.manifest import read_manifest
from tausweep.store.migrations import conform
from tausweep.store.paths import StoragePath, artifact_folder
from tausweep.store.schema import CELL_TASK, DEFAULTS, PARTED, SPEND, TABLES

SLICE = 16_384  # episodes


class TrialCounts(NamedTuple):
    """How many trials a run should have, and how many of them are graded."""

    planned: int
    graded: int

    @property
    def complete(self) -> bool:
        return 0 < self.planned == self.graded


class RunReader:
    """Gives each table in the current schema, from the parts that exist when it is asked for."""

    def __init__(self, path: StoragePath) -> None:
        self.path = path
        self.manifest = read_manifest(path)
        self._schemas: dict[StoragePath, pa.Schema | None] = {}  # None for a damaged part

    def table(self, name: str) -> pl.LazyFrame:
        """Return a table by its name. The ledger includes the calls that are still journaled."""
        if name not in PARTED:
            return self._read_single_file(name).lazy()
        # The journal is read first: whatever has left it by then is in the ledger.
        journal = list(self._journal()) if name == "spend" else []
        files = self.parts(name)
        written = set(map(parts.stem_of, files))
        recent = (rows.lazy() for stem, rows in journal if stem not in written)
        return pl.concat([self.scan(name, files), *recent])

    def prompts(self) -> dict[str, str]:
        """Return the stored prompts, tool lists and settings, by id."""
        return dict(self._read_single_file("prompts").iter_rows())

    def artifacts(self, key: TrialKey) -> list[StoragePath]:
        """Return the files that were kept with a trial's episode."""
        return sorted(artifact_folder(self.path, key.episode_id()).glob("[!.]*"))

    def count_trials(self, plan: pl.LazyFrame | None = None) -> TrialCounts:
        """Count the trials of the stored plan, or of another. Only this decides what is complete.

        A job may plan fewer trials than it once did. Those that were graded still count.
        """
        plan = (self.table("plan") if plan is None else plan).select(*CELL_TASK, "trials")
        episodes = self.table("episodes").select(*CELL_TASK, "trial").join(plan, CELL_TASK, "left")
        beyond = pl.col("trial") >= pl.col("trials").fill_null(0)
        graded, unplanned = episodes.select(pl.len(), beyond.sum()).collect().row(0)
        return TrialCounts(plan.select(pl.sum("trials")).collect().item() + unplanned, graded)

    def parts(self, table: str) -> list[StoragePath]:
        """List the parts of a table. A damaged one is named in a warning, and left out."""
        return [part for part in parts.list_parts(self.path / table) if self._schema_of(part)]

    def scan(self, table: str, files: Sequence[StoragePath]) -> pl.LazyFrame:
        """Return the rows of some of a table's parts, which `parts` has listed."""
        schema = TABLES[table]

        def lacking(part: StoragePath) -> dict[str, str]:
            stored = (self._schema_of(part) or schema).names
            return {n: DEFAULTS[n] for n in DEFAULTS.keys() & schema.names if n not in stored}

        scans = [
            parts.scan_parts(list(group), schema).with_columns(
                pl.lit(level).alias(name) for name, level in defaults.items()
            )
            for defaults, group in itertools.groupby(files, lacking)
        ]
        return pl.concat(scans) if scans else pl.DataFrame(schema.empty_table()).lazy()

    def slices(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield the episodes some at a time, and at least once. `calls.role` names a subfield."""
        schema = parts.narrowed(TABLES["episodes"], columns)
        held, rows = [schema.empty_table()], 0
        for part in self.parts("episodes"):
            for batch in parts.open_part(part).iter_batches(SLICE, columns=parts.leaves(columns)):
                held.append(conform(pa.table(batch), schema))
                if (rows := rows + batch.num_rows) >= SLICE:
                    yield pl.DataFrame(pa.concat_tables(held))
                    held, rows = [schema.empty_table()], 0
        yield pl.DataFrame(pa.concat_tables(held))

    def _read_single_file(self, table: str) -> pl.DataFrame:
        path = self.path / f"{table}.parquet"
        if not path.exists():
            return pl.DataFrame(TABLES[table].empty_table())
        if not parts.stored_schema(path):
            again = "review" if table == "review" else "job"
            raise InputError(f"{path}: damaged. Run the {again} again, which writes it anew.")
        return pl.DataFrame(parts.read_file(path, TABLES[table]))

    def _journal(self) -> Iterator[tuple[str, pl.DataFrame]]:
        for file in parts.list_parts(self.path / "journal"):
            try:
                if self._schema_of(file):
                    yield parts.stem_of(file), pl.DataFrame(parts.read_part(file, SPEND))
            except OSError:  # a journal file can go at any moment, even while it is being read
                if file.exists():
                    raise

    def _schema_of(self, part: StoragePath) -> pa.Schema | None:
        if part not in self._schemas:
            self._schemas[part] = parts.stored_schema(part)
            if not self._schemas[part]:
                message = "%s is damaged, and left out. Run the job again to redo it."
                parts.log.warning(message, part)
        return self._schemas[part]
