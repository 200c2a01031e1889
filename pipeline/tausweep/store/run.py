"""Reads a run directory, finished or not."""

from collections.abc import Iterator, Sequence

import polars as pl
import pyarrow as pa

from tausweep.errors import InputError
from tausweep.store import parts
from tausweep.store.manifest import read_manifest
from tausweep.store.paths import StoragePath
from tausweep.store.schema import PARTED, REVIEW, SPEND, TRIAL_KEY, WHOLE
from tausweep.store.writer import run_folder

SLICE = 16_384  # episodes


class Run:
    """A run directory. Each table is a LazyFrame over the parts that exist when it is named."""

    def __init__(self, path: str | StoragePath) -> None:
        self.path = run_folder(path)
        self._manifest = read_manifest(self.path)
        self._intact: dict[StoragePath, bool] = {}  # parts are never rewritten

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def standins(self) -> list[str]:
        """The stand-ins that its results rest on. They are scripts, and not language models."""
        return self._manifest.standins

    @property
    def episodes(self) -> pl.LazyFrame:
        """One row for each graded trial."""
        return self._scan("episodes")

    @property
    def failures(self) -> pl.LazyFrame:
        """One row for each attempt that ended ungraded."""
        return self._scan("failures")

    @property
    def spend(self) -> pl.LazyFrame:
        """One row for each call that this run paid for."""
        # The journal is read first: whatever has left it by then is in the ledger.
        journal = []
        for file in parts.list_parts(self.path / "journal"):
            try:
                if self._usable(file):
                    rows = pl.DataFrame(parts.open_part(file).read(SPEND.names))
                    journal.append((parts.stem_of(file), rows.lazy()))
            except OSError:  # in object storage a file can also go while it is being read
                if file.exists():
                    raise
        files = parts.list_parts(self.path / "spend")
        written = set(map(parts.stem_of, files))
        recent = [rows for stem, rows in journal if stem not in written]
        return pl.concat([self._scan("spend", files), *recent])

    @property
    def messages(self) -> pl.LazyFrame:
        """One row for each message of a graded trial, numbered by `turn`.

        `reasoning` is the factor here, so a message's own is in `reasoning_text`.
        """
        return self._unnest("messages", "turn", reasoning="reasoning_text")

    @property
    def calls(self) -> pl.LazyFrame:
        """One row for each model call of a graded trial, numbered by `call`."""
        return self._unnest("calls", "call")

    @property
    def tasks(self) -> pl.LazyFrame:
        """Each task once, with its definition."""
        return self._whole("tasks")

    @property
    def review(self) -> pl.LazyFrame:
        """One row for each episode and reviewer. It is model-labelled."""
        return self._whole("review")

    def _whole(self, table: str) -> pl.LazyFrame:
        path = self.path / f"{table}.parquet"
        if not path.exists():
            return pl.DataFrame((WHOLE | {"review": REVIEW})[table].empty_table()).lazy()
        if not parts.is_intact(path, thorough=False):
            again = "review" if table == "review" else "job"
            raise InputError(f"{path}: damaged. Run the {again} again, which writes it anew.")
        return pl.read_parquet(path.read_bytes()).lazy()

    def _parts(self, table: str) -> list[StoragePath]:
        return [file for file in parts.list_parts(self.path / table) if self._usable(file)]

    def _slices(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The episodes, some at a time, in the columns that `leaves` takes."""
        held: list[pa.RecordBatch] = []
        rows = 0
        for part in self._parts("episodes"):
            for batch in parts.open_part(part).iter_batches(SLICE, columns=leaves(columns)):
                held.append(batch)
                if (rows := rows + batch.num_rows) >= SLICE:
                    yield pl.DataFrame(pa.Table.from_batches(held))
                    held, rows = [], 0
        # With no episode at all, callers still get the columns.
        top = list(dict.fromkeys(name.partition(".")[0] for name in columns))
        none = PARTED["episodes"].empty_table().select(top)
        yield pl.DataFrame(pa.Table.from_batches(held) if held else none)

    def _scan(self, table: str, files: list[StoragePath] | None = None) -> pl.LazyFrame:
        listed = parts.list_parts(self.path / table) if files is None else files
        return parts.scan_parts([file for file in listed if self._usable(file)], PARTED[table])

    def _usable(self, part: StoragePath) -> bool:
        if part not in self._intact:
            self._intact[part] = parts.is_intact(part, thorough=False)
            if not self._intact[part]:
                parts.log.warning(
                    "%s is damaged, and left out. Run the job again to redo it.", part
                )
        return self._intact[part]

    def _unnest(self, column: str, place: str, **renamed: str) -> pl.LazyFrame:
        length = pl.col(column).list.len()
        numbered = self.episodes.filter(length > 0).select(
            *TRIAL_KEY, pl.int_ranges(length).alias(place), column
        )
        fields = pl.col(column).name.map_fields(lambda name: renamed.get(name, name))
        return numbered.explode(place, column).with_columns(fields).unnest(column)


def leaves(columns: Sequence[str]) -> list[str]:
    """Parquet's names for columns, of which `calls.role` is that one field of each call."""
    return [name.replace(".", ".list.element.") for name in columns]


def load(path: str | StoragePath) -> Run:
    """Open a run directory."""
    return Run(path)
