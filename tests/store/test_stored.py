"""What earlier releases stored still opens. See also test_migration.py."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import tausweep
from tausweep.analysis.status import status_of
from tausweep.store.writer import RunWriter
from tests.support.sweeps import command


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("format-*")), ids=lambda p: p.name
)
def test_a_stored_run_and_its_cache_open_whole(stored):
    run = tausweep.load(shutil.copytree(stored, "run"))
    status = status_of(run)
    assert (status.status, status.graded, status.calls) == (
        "complete",
        4,
        run.calls.collect().height,
    )
    assert run.messages.filter(turn=0).collect().height == 4
    assert command("report", "run").returncode == 0
    with RunWriter(run.path) as writer:
        episodes = pl.read_parquet("run/cache/*.parquet")["episode"].to_list()
        assert sum(map(len, writer.replies(episodes).values())) == status.calls


def test_a_newer_format_is_refused():
    Path("manifest.json").write_text('{"format_version": 999}')
    with pytest.raises(tausweep.InputError, match="Upgrade tausweep"):
        tausweep.load(".")
