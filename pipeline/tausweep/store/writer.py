"""Writes a run directory, so that a kill at any moment loses no paid reply and counts none twice.

Paid calls go to a small journal file twice a second. Now and then the journal's rows become one
part of the cache and one of the ledger, under the journal's stem, and the journal is deleted.
Recovery writes whichever of the two is missing for a stem.
"""

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self
from urllib.parse import quote

import polars as pl
import pyarrow as pa

from tausweep.episode.records import CachedReplies
from tausweep.errors import InputError
from tausweep.store import lock, manifest, parts
from tausweep.store.cache import ReplyCache
from tausweep.store.paths import StoragePath, artifact_folder
from tausweep.store.reader import RunReader
from tausweep.store.records import Record, Row, batches_of
from tausweep.store.schema import PARTED, REPLIES, SINGLE, SPEND, TRIAL_KEY

JOURNAL_EVERY = 0.5
PART_EVERY = (2.0, 60.0)  # seconds: the first interval, which doubles up to the second
PART_BYTES = 32 << 20


def check_unused(folder: StoragePath) -> None:
    """Refuse a place for a new run that already holds something."""
    if folder.is_file() or any(not file.name.startswith(".") for file in folder.glob("*")):
        raise InputError(f"{folder}: exists, and holds something else. Choose a new directory.")


class RunWriter:
    """The one writer of a run directory, which it holds until it is closed."""

    def __init__(self, folder: StoragePath, cache: StoragePath | None = None) -> None:
        if not (folder / manifest.FILE).exists():
            check_unused(folder)
        self.folder = folder
        self.cache = ReplyCache(cache or folder / "cache")
        self.shares_cache = cache is not None
        self._hold = lock.hold(folder)
        self._rows: defaultdict[str, list[pa.RecordBatch]] = defaultdict(list)
        self._have_rows: set[str] = set()  # the tables whose placeholder this writer has removed
        self._bytes = self._journaled = 0
        self._stem = parts.new_stem()
        self._interval = PART_EVERY[0]
        self._last_journal = self._last_part = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.closing(self._hold):
            self.flush()

    def recover(self) -> None:
        """Set damaged files aside, and finish what a killed driver left half done."""
        for table in PARTED:
            for draft in (self.folder / table).glob(".*.tmp"):
                draft.unlink()
            parts.intact_parts(self.folder / table)
        for path in (self.folder / f"{table}.parquet" for table in SINGLE):
            if path.exists() and not parts.is_intact(path):
                parts.set_aside(path)
        ledger = {parts.stem_of(part) for part in parts.list_parts(self.folder / "spend")}
        cached = {parts.stem_of(part): part for part in parts.list_parts(self.cache.folder)}
        journal = parts.intact_parts(self.folder / "journal")
        for stem, group in itertools.groupby(journal, parts.stem_of):
            files = list(group)
            replies = pa.concat_tables(parts.read_part(file, REPLIES) for file in files)
            if stem not in cached:
                self.cache.add(stem, replies)
            if stem not in ledger:
                self._write_part("spend", stem, replies.select(SPEND.names))
                ledger.add(stem)
            for file in files:
                file.unlink()
        damaged = set(map(parts.stem_of, (self.folder / "spend/damaged").glob("*")))
        for stem in damaged - ledger - {parts.PLACEHOLDER}:
            if stem in cached and parts.is_intact(cached[stem]):
                self._write_part("spend", stem, parts.read_part(cached[stem], SPEND))
            else:
                parts.log.warning("The ledger lacks the calls of its damaged part %s.", stem)

    def upgrade(self, described: manifest.Manifest) -> None:
        """Save a manifest, and bring every table to the current format. Call it after `recover`.

        All parts of a table then have one schema, as other programs need. The manifest goes first,
        so that an older release keeps out, and a kill at any point is made good by the next call.
        """
        self.save(described)
        for table, schema in PARTED.items():
            folder, current = self.folder / table, set[StoragePath]()
            for part in parts.list_parts(folder):
                if parts.stored_schema(part) != schema:
                    rows = parts.read_part(part, schema)
                    part = parts.write_part(folder, parts.stem_of(part), rows)
                current.add(part)
            # Polars fails on a glob that matches nothing, and `datasets` on a part without rows.
            current = current or {parts.write_part(folder, parts.PLACEHOLDER, schema.empty_table())}
            for outdated in set[StoragePath](folder.glob("[!.]*.parquet")) - current:
                outdated.unlink()

    def save(self, described: manifest.Manifest) -> None:
        self._hold.check()
        described.save(self.folder)

    def finish(self, described: manifest.Manifest, plan: pl.LazyFrame | None = None) -> None:
        """Write what is left, and note in the manifest whether every planned trial is graded."""
        self.flush()
        described.status = "incomplete"
        if RunReader(self.folder).count_trials(plan).complete:
            described.status, described.stops, described.former_headers = "complete", [], []
        self.save(described)

    def replace(self, table: str, rows: pa.Table | list[Row]) -> None:
        """Write one of the tables that are a single file."""
        schema = SINGLE[table]
        whole = pa.Table.from_pylist(rows, schema) if isinstance(rows, list) else rows
        data = parts.encode(whole.select(schema.names).cast(schema))
        parts.write_whole(self.folder / f"{table}.parquet", data)

    def add(self, table: str, rows: pa.RecordBatch) -> None:
        """Hold rows until the next flush. Those of `replies` go to the cache and the ledger."""
        self._rows[table].append(rows)
        self._bytes += rows.nbytes

    def add_records(self, records: Iterable[Record]) -> None:
        for table, rows in batches_of(records).items():
            self.add(table, rows)

    def add_artifact(self, episode_id: int, name: str, data: bytes) -> None:
        """Write a file that belongs to an episode. Call it before adding that episode's row."""
        parts.write_whole(artifact_folder(self.folder, episode_id) / quote(name, safe=""), data)

    def replies(self, episodes: Sequence[int]) -> dict[int, CachedReplies]:
        """Return the cached replies of these episodes, including those not yet written."""
        return self.cache.find(episodes, pa.Table.from_batches(self._rows["replies"], REPLIES))

    def spent(self) -> tuple[float, int]:
        """Return the dollars in the ledger, and the number of its calls that have no price."""
        cost, ledger = pl.col("cost_usd"), RunReader(self.folder).table("spend")
        dollars, unpriced = ledger.select(cost.sum(), n=cost.null_count()).collect().row(0)
        return dollars, unpriced

    def tick(self) -> None:
        """Write the journal or the parts, if enough time has passed or enough rows are held."""
        now = time.monotonic()
        if self._bytes > PART_BYTES or now - self._last_part > self._interval:
            if self._bytes:
                self._interval = min(2 * self._interval, PART_EVERY[1])
            self.flush()
        elif now - self._last_journal > JOURNAL_EVERY:
            self._write_journal()

    def flush(self) -> None:
        """Write all the rows that are held."""
        # Replies come first: from them the episodes can be played again at no cost.
        self._write_journal()
        stem, rows = self._stem, self._rows
        self._stem, self._rows = parts.new_stem(), defaultdict(list)
        self._bytes = self._journaled = 0
        if batches := rows.pop("replies", None):
            self.cache.add(stem, replies := pa.Table.from_batches(batches))
            self._write_part("spend", stem, replies.select(SPEND.names))
            for file in (self.folder / "journal").glob(f"{stem}.*"):
                file.unlink()
        if batches := rows.pop("review", None):
            self._merge_review(pa.Table.from_batches(batches))
        for table, batches in rows.items():
            self._write_part(table, stem, pa.Table.from_batches(batches))
        self._last_part = time.monotonic()

    def _write_journal(self) -> None:
        self._hold.check()
        if fresh := self._rows["replies"][self._journaled :]:
            stem = f"{self._stem}.{self._journaled:06d}"
            parts.write_part(self.folder / "journal", stem, pa.Table.from_batches(fresh), False)
            self._journaled += len(fresh)
        self._last_journal = time.monotonic()

    def _write_part(self, table: str, stem: str, rows: pa.Table) -> None:
        parts.write_part(self.folder / table, stem, rows)
        if table not in self._have_rows:
            self._have_rows.add(table)
            for placeholder in (self.folder / table).glob(f"{parts.PLACEHOLDER}.*.parquet"):
                placeholder.unlink()

    def _merge_review(self, new: pa.Table) -> None:
        key, old = [*TRIAL_KEY, "reviewer"], RunReader(self.folder).table("review").collect()
        merged = pl.concat([pl.DataFrame(new), old]).unique(key, keep="first").sort(key)
        self.replace("review", merged.to_arrow())
