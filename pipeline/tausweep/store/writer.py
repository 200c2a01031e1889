"""Writes a run directory, so that a kill at any moment loses no paid reply and counts none twice.

Paid calls go to a small journal file twice a second. Now and then the journal's rows become one
part of the cache and one of the ledger, under the journal's stem, and the journal is deleted.
Recovery writes whichever of the two is missing for a stem.
"""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Self

import pyarrow as pa

from tausweep.errors import InputError
from tausweep.store import lock, manifest, parts
from tausweep.store.cache import Replies, ReplyCache
from tausweep.store.paths import RemotePath, StoragePath
from tausweep.store.schema import PARTED, REPLIES, SPEND, WHOLE

JOURNAL_EVERY = 0.5
PART_EVERY = (2.0, 60.0)  # seconds: the first interval, which doubles up to the second
PART_BYTES = 32 << 20
EMPTY = "0"  # the stem of the part that each table starts with


def run_folder(location: str | os.PathLike[str] | StoragePath) -> StoragePath:
    if isinstance(location, RemotePath):
        return location
    text = os.fspath(location).removeprefix("file://")
    return RemotePath.of(text) if "://" in text else Path(text).expanduser()


def check_unused(folder: StoragePath) -> None:
    if folder.is_file() or any(not file.name.startswith(".") for file in folder.glob("*")):
        raise InputError(f"{folder}: exists, and holds something else. Choose a new directory.")


class RunWriter:
    def __init__(self, folder: StoragePath, cache: StoragePath | None = None) -> None:
        if not (folder / manifest.FILE).exists():
            check_unused(folder)
        self.folder = folder
        self.cache = ReplyCache(cache or folder / "cache")
        self._hold = lock.hold(folder)
        self._rows: defaultdict[str, list[pa.RecordBatch]] = defaultdict(list)
        self._bytes = self._journaled = 0
        self._stem = parts.new_stem()
        self._interval = PART_EVERY[0]
        self._last_journal = self._last_part = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        with contextlib.closing(self._hold):
            self.flush()

    def recover(self) -> None:
        """Set damaged parts aside, and finish what a killed driver left half done."""
        for table, schema in PARTED.items():
            for draft in (self.folder / table).glob(".*.tmp"):
                draft.unlink()
            if EMPTY not in map(parts.stem_of, parts.intact_parts(self.folder / table)):
                parts.write_part(self.folder / table, EMPTY, schema.empty_table())
        ledger = {parts.stem_of(part) for part in parts.list_parts(self.folder / "spend")}
        cached = {parts.stem_of(part): part for part in parts.list_parts(self.cache.folder)}
        for stem, files in journal_files(parts.intact_parts(self.folder / "journal")).items():
            replies = pa.concat_tables(parts.open_part(file).read() for file in files)
            if stem not in cached:
                self.cache.add(stem, replies)
            if stem not in ledger:
                self._write_ledger(stem, replies)
                ledger.add(stem)
            for file in files:
                file.unlink()
        for stem in {
            parts.stem_of(part) for part in (self.folder / "spend/damaged").glob("*")
        } - ledger:
            if stem in cached and parts.is_intact(cached[stem], thorough=True):
                self._write_ledger(stem, parts.open_part(cached[stem]).read())
            elif stem != EMPTY:
                parts.log.warning("The ledger lacks the calls of its damaged part %s.", stem)

    def save(self, described: manifest.Manifest) -> None:
        self._hold.check()
        described.save(self.folder)

    def replace(self, table: str, rows: pa.Table) -> None:
        """Write one of the tables that describe the run."""
        data = parts.encode(rows.select(WHOLE[table].names).cast(WHOLE[table]))
        parts.write_whole(self.folder / f"{table}.parquet", data)

    def add(self, table: str, rows: pa.RecordBatch) -> None:
        """`table` is episodes, failures or replies."""
        self._rows[table].append(rows)
        self._bytes += rows.nbytes

    def replies(self, episodes: Sequence[int]) -> dict[int, Replies]:
        return self.cache.find(episodes, pa.Table.from_batches(self._rows["replies"], REPLIES))

    def tick(self) -> None:
        """Write what is due."""
        now = time.monotonic()
        if self._bytes > PART_BYTES or now - self._last_part > self._interval:
            if self._bytes:
                self._interval = min(2 * self._interval, PART_EVERY[1])
            self.flush()
        elif now - self._last_journal > JOURNAL_EVERY:
            self._write_journal()

    def flush(self) -> None:
        # Replies come first: from them the episodes can be played again at no cost.
        self._write_journal()
        stem, rows = self._stem, self._rows
        self._stem, self._rows = parts.new_stem(), defaultdict(list)
        self._bytes = self._journaled = 0
        if rows["replies"]:
            replies = pa.Table.from_batches(rows["replies"])
            self.cache.add(stem, replies)
            self._write_ledger(stem, replies)
            for file in (self.folder / "journal").glob(f"{stem}.*"):
                file.unlink()
        for table in ("episodes", "failures"):
            if rows[table]:
                parts.write_part(self.folder / table, stem, pa.Table.from_batches(rows[table]))
        self._last_part = time.monotonic()

    def _write_journal(self) -> None:
        self._hold.check()
        if fresh := self._rows["replies"][self._journaled :]:
            stem = f"{self._stem}.{self._journaled:06d}"
            parts.write_part(self.folder / "journal", stem, pa.Table.from_batches(fresh), False)
            self._journaled += len(fresh)
        self._last_journal = time.monotonic()

    def _write_ledger(self, stem: str, replies: pa.Table) -> None:
        parts.write_part(self.folder / "spend", stem, replies.select(SPEND.names))


def journal_files(files: Sequence[StoragePath]) -> dict[str, list[StoragePath]]:
    by_stem = defaultdict(list)
    for file in files:
        by_stem[parts.stem_of(file)].append(file)
    return by_stem
