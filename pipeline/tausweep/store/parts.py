"""Parquet parts: written whole and then renamed, with a checksum in the name."""

import contextlib
import logging
import os
import re
import secrets
import time
import zlib
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tausweep.errors import RunError
from tausweep.store.migrations import conform
from tausweep.store.paths import RemotePath, StoragePath
from tausweep.store.schema import FEW_VALUES

log = logging.getLogger("tausweep")
PLACEHOLDER = "0"  # the stem of the empty part that a table has until it gets its first rows
_CHECKSUM = re.compile(r"\.([0-9a-f]{8})\.parquet$")


def new_stem() -> str:
    """Make a name that sorts by time, and is unique among the drivers that share a cache."""
    return f"{time.time_ns() // 1000:x}-{secrets.token_hex(3)}"


def stem_of(part: StoragePath) -> str:
    return part.name.partition(".")[0]


def list_parts(folder: StoragePath) -> list[StoragePath]:
    """List the parts that hold rows. One that a stopped migration left twice is listed once."""
    files: list[StoragePath] = list(folder.glob("[!.]*.parquet"))
    found = (part for part in sorted(files, key=str) if stem_of(part) != PLACEHOLDER)
    return list({_CHECKSUM.sub("", part.name): part for part in found}.values())


@contextlib.contextmanager
def writing_whole(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Write a file so that a reader sees the old one or the new one, whenever the writer dies."""
    draft = path.parent / f".{path.name}.tmp"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if not isinstance(error, OSError):
            raise
        raise _unwritable(path, error) from None


def write_whole(path: StoragePath, data: bytes, durable: bool = True) -> None:
    if isinstance(path, RemotePath):
        try:
            path.write_bytes(data)
        except OSError as error:
            raise _unwritable(path, error) from None
    else:
        with writing_whole(path, durable) as file:
            file.write(data)


def _unwritable(path: StoragePath, error: OSError) -> RunError:
    return RunError(
        f"Cannot write {path}: {error.strerror or error}. What was stored before is intact. "
        "Put that right, and run the same command again."
    )


def open_part(part: StoragePath) -> pq.ParquetFile:
    source = part.store.open_input_file(part.key) if isinstance(part, RemotePath) else part
    return pq.ParquetFile(source)


def read_part(
    part: StoragePath, schema: pa.Schema, columns: Sequence[str] | None = None
) -> pa.Table:
    """Read a part of any format in this schema, or in some of its columns and nested fields."""
    rows = open_part(part).read(leaves(columns) if columns else schema.names)
    return conform(rows, narrowed(schema, columns) if columns else schema)


def read_file(path: StoragePath, schema: pa.Schema) -> pa.Table:
    """Read a table's single file in one go, since a writer may replace it at any moment."""
    return conform(pq.ParquetFile(pa.BufferReader(path.read_bytes())).read(), schema)


def leaves(columns: Sequence[str]) -> list[str]:
    """Return Parquet's names for columns, of which `calls.role` is that field of each call."""
    return [name.replace(".", ".list.element.") for name in columns]


def narrowed(fields: pa.Schema | pa.StructType, columns: Sequence[str]) -> pa.Schema:
    """Return the part of a schema that these columns and nested fields make up."""
    kept = []
    for top in dict.fromkeys(name.partition(".")[0] for name in columns):
        inner = [name.partition(".")[2] for name in columns if name.startswith(f"{top}.")]
        kind = fields.field(top).type
        kept.append((top, pa.list_(pa.struct(narrowed(kind.value_type, inner))) if inner else kind))
    return pa.schema(kept)


def scan_parts(files: Sequence[StoragePath], schema: pa.Schema) -> pl.LazyFrame:
    """Scan one or more parts. Columns and nested fields that a part lacks are null."""
    if remote := [file for file in files if isinstance(file, RemotePath)]:
        import pyarrow.dataset as ds

        keys = [file.key for file in remote]
        return pl.scan_pyarrow_dataset(ds.dataset(keys, schema, filesystem=remote[0].store))
    return pl.scan_parquet(
        list(map(str, files)),
        glob=False,
        hive_partitioning=False,
        schema=pl.DataFrame(schema.empty_table()).schema,
        missing_columns="insert",
        cast_options=pl.ScanCastOptions(missing_struct_fields="insert"),
    )


def encode(table: pa.Table, level: int = 7) -> bytes:
    """Return a Parquet file without statistics: a part mixes all cells, so none can be skipped."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="zstd",
        compression_level=level,
        data_page_size=8 << 20,
        use_dictionary=FEW_VALUES,
        write_statistics=False,
    )
    return bytes(sink.getvalue())


def write_part(
    folder: StoragePath, stem: str, table: pa.Table, lasting: bool = True
) -> StoragePath:
    """Add a part to a folder. One that is not `lasting` is written the quickest way."""
    data = encode(table) if lasting else encode(table, level=1)
    path = folder / f"{stem}.{zlib.crc32(data):08x}.parquet"
    write_whole(path, data, durable=lasting)
    return path


def stored_schema(part: StoragePath) -> pa.Schema | None:
    """Return the schema in a part's footer, or None if the footer is damaged."""
    try:
        with open_part(part) as file:
            return file.schema_arrow
    except (FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        damaged = isinstance(error, pa.ArrowInvalid) or "thrift" in str(error)
        if isinstance(part, RemotePath) and not damaged:  # a failure to reach it is no damage
            raise
        return None


def is_intact(part: StoragePath) -> bool:
    """Check the footer, and every byte against the checksum. An object store checks its own."""
    named = isinstance(part, Path) and _CHECKSUM.search(part.name)
    same = not named or zlib.crc32(part.read_bytes()) == int(named[1], 16)
    return same and stored_schema(part) is not None


def set_aside(part: StoragePath) -> None:
    """Move a damaged part to where no reader's glob finds it. Nothing is deleted."""
    folder = part.parent / "damaged"
    write_whole(folder / f"{part.name}.damaged", part.read_bytes())
    part.unlink()
    log.warning("%s is damaged, and was moved to %s. What it held is redone.", part, folder)


def intact_parts(folder: StoragePath, skip: Container[StoragePath] = ()) -> list[StoragePath]:
    """List the folder's parts that are not in `skip`, once the damaged ones are set aside."""
    for part in list_parts(folder):
        if part not in skip and not is_intact(part):
            set_aside(part)
    return [part for part in list_parts(folder) if part not in skip]
