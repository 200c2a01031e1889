"""Peak memory of an export in each format, for runs of several sizes.

python -m tests.bench.exporting [EPISODES...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

import tausweep
from tausweep.store.run import reader_of
from tausweep.store.schema import EPISODES
from tausweep.store.writer import RunWriter
from tests.support.results import imported
from tests.support.shared import results, source
from tests.support.sweeps import COMMAND, cli


def repeated(run, trials, folder):
    """Write a run that has the one trial of `run` many times."""
    reader, episodes = reader_of(run), run.episodes.collect()
    with RunWriter(folder) as writer:
        writer.upgrade(reader.manifest)
        for trial in range(trials):
            rows = episodes.with_columns(trial=pl.lit(trial)).to_arrow().cast(EPISODES)
            for batch in rows.to_batches():
                writer.add("episodes", batch)
            writer.tick()
        writer.replace(
            "plan", reader.table("plan").with_columns(trials=trials).collect().to_arrow()
        )
        for table in ("tasks", "prompts"):
            writer.replace(table, reader.table(table).collect().to_arrow())
        writer.finish(reader.manifest)


def measure(*arguments):
    """Run a command, and return its peak memory in MB."""
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        peak = 0
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = int(status.split()[0]) if status else peak
            time.sleep(0.05)
    assert process.returncode == 0
    return peak // 1024


def main(*sizes):
    imported(results("airline_gpt-5.4"))
    cli("regrade", "run", "--source", source("installed"), "-o", "again", check=True)
    Path("meta.yaml").write_text("submitting_organization: A\ncontact_info: {email: a@b.c}")
    for size in sizes or (400, 4000, 20_000):
        repeated(tausweep.load("again"), size // 50, Path(f"run{size}"))
        peaks = {
            form: measure(
                *("export", f"run{size}", "--format", form, "-o", form),
                *("--metadata", "meta.yaml", "--include-test"),
            )
            for form in ("tau2", "leaderboard", "chat")
        }
        print(f"{size:,} episodes, peak MB: {peaks}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*map(int, sys.argv[1:]))
