"""The writer, killed between any two of its file operations."""

import contextlib
import itertools
import tempfile
from pathlib import Path
from unittest import mock

import polars as pl
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

import tausweep
from tausweep.store.manifest import Manifest
from tausweep.store.schema import REPLIES
from tausweep.store.writer import RunWriter


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(operations, stored):
    """Die in place of a rename or a deletion. `stored` collects the calls that were journaled."""
    left = itertools.count(operations, -1)

    def guarded(real):
        def operate(path, *arguments):
            if next(left) <= 0:
                raise Killed
            if arguments and path.parent.name == "journal":
                stored.update(pl.read_parquet(path)["trial"])
            return real(path, *arguments)

        return operate

    patches = {name: guarded(getattr(Path, name)) for name in ("replace", "unlink")}
    with mock.patch.multiple(Path, **patches), contextlib.suppress(Killed):
        yield


lives = st.lists(st.tuples(st.integers(0, 12), st.lists(st.booleans(), max_size=6)), max_size=4)


@given(lives)
def test_each_journaled_call_is_once_in_the_ledger_and_in_the_cache(lives):
    with tempfile.TemporaryDirectory() as scratch:
        folder, numbers, stored = Path(scratch), itertools.count(), set()
        Manifest(name="x").save(folder)
        for operations, flushes in lives:
            writer = RunWriter(folder)
            with contextlib.closing(writer._hold), killed_after(operations, stored):
                writer.recover()
                for flush in flushes:
                    number = next(numbers)
                    row = {"trial": number, "episode": number, "key": b"k", "reply": "{}"}
                    writer.add("replies", pa.RecordBatch.from_pylist([row], REPLIES))
                    writer.flush() if flush else writer._write_journal()
            assert sorted(tausweep.load(folder).spend.collect()["trial"]) == sorted(stored)
        with RunWriter(folder) as writer:
            writer.recover()
            writer.upgrade(Manifest(name="x"))
            assert writer.replies(range(30)).keys() == stored
        assert sorted(pl.read_parquet(folder / "spend/*.parquet")["trial"]) == sorted(stored)
