"""Parquet parts: written whole and then renamed, with a checksum in the name."""

import contextlib
import logging
import os
import re
import secrets
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from tausweep.errors import RunError
from tausweep.store.paths import RemotePath, StoragePath
from tausweep.store.schema import FEW_VALUES

log = logging.getLogger("tausweep")
_NAME = re.compile(r".+\.([0-9a-f]{8})\.parquet")


def new_stem() -> str:
    """Sorts by time, and is unique among the drivers that share a cache."""
    return f"{time.time_ns() // 1000:x}-{secrets.token_hex(3)}"


def stem_of(part: StoragePath) -> str:
    return part.name.partition(".")[0]


def list_parts(folder: StoragePath) -> list[StoragePath]:
    return sorted(part for part in folder.glob("*.parquet") if not part.name.startswith("."))


@contextlib.contextmanager
def writing_whole(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A reader sees the old file or the new one, whenever the writer dies."""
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
    return pq.ParquetFile(
        part.store.open_input_file(part.key) if isinstance(part, RemotePath) else part
    )


def scan_parts(files: Sequence[StoragePath], schema: pa.Schema) -> pl.LazyFrame:
    if remote := [file for file in files if isinstance(file, RemotePath)]:
        import pyarrow.dataset as ds

        keys = [file.key for file in remote]
        return pl.scan_pyarrow_dataset(ds.dataset(keys, schema, filesystem=remote[0].store))
    if not files:
        return pl.DataFrame(schema.empty_table()).lazy()
    return pl.scan_parquet(list(map(str, files)), glob=False, hive_partitioning=False)


def encode(table: pa.Table, level: int = 7) -> bytes:
    """Statistics are left out: a part holds a mix of all cells, so none would be skipped."""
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
    """A part that is not `lasting` is written the quickest way."""
    data = encode(table) if lasting else encode(table, level=1)
    path = folder / f"{stem}.{zlib.crc32(data):08x}.parquet"
    write_whole(path, data, durable=lasting)
    return path


def is_intact(part: StoragePath, thorough: bool) -> bool:
    """Read the footer; and, if `thorough`, check every byte against the checksum.

    An object store checks its own bytes, and a failure to reach it is no damage.
    """
    local = isinstance(part, Path)
    try:
        open_part(part).close()
        named = thorough and local and _NAME.fullmatch(part.name)
        return not named or zlib.crc32(part.read_bytes()) == int(named[1], 16)
    except (FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        if not local and not isinstance(error, pa.ArrowInvalid) and "thrift" not in str(error):
            raise
        return False


def set_aside(part: StoragePath) -> None:
    """Move a damaged part to where no reader's glob finds it. Nothing is deleted."""
    folder = part.parent / "damaged"
    write_whole(folder / f"{part.name}.damaged", part.read_bytes())
    part.unlink()
    log.warning("%s is damaged, and was moved to %s. What it held is redone.", part, folder)


def intact_parts(folder: StoragePath) -> list[StoragePath]:
    """The folder's parts, once the damaged ones are set aside."""
    for part in list_parts(folder):
        if not is_intact(part, thorough=True):
            set_aside(part)
    return list_parts(folder)
