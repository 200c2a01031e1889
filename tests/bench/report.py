"""Time and peak memory of `tausweep report` on 100,000 and 1,000,000 episodes, and of `view`.

python -m tests.bench.report
"""

import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

from tests.bench.measure import measure
from tests.support.sweeps import COMMAND
from tests.support.synthetic import synthetic

CELLS = {"agent": 5, "user": 4, "addendum": 5, "reasoning": 2}


def view(run):
    with subprocess.Popen(
        [*COMMAND, "view", run.path], stdout=subprocess.PIPE, text=True
    ) as server:
        url, times = server.stdout.readline().split()[1], []
        part = max(run.path.glob("episodes/*")).name
        for page in ("", "?outcome=failed&page=9", f"pair?part=episodes/{part}&row=7"):
            start = time.monotonic()
            urllib.request.urlopen(url + page).read()
            times.append(f"{time.monotonic() - start:.2f} s")
        memory = psutil.Process(server.pid).memory_info().rss
        server.terminate()
    whole = run.episodes.collect().estimated_size()
    print(
        f"view: first page, a filter, a pair: {', '.join(times)}. Memory {memory / 1e6:,.0f} MB; "
        f"the episodes, loaded, take {whole / 1e6:,.0f} MB."
    )


def main():
    usages = []
    with tempfile.TemporaryDirectory() as scratch:
        for tasks in (125, 1250):
            run = synthetic(Path(scratch, f"run-{tasks}"), tasks, 4, **CELLS)
            usages.append(usage := measure([*COMMAND, "report", run.path]))
            assert usage.status == 0
            print(
                f"{800 * tasks:,} episodes: {usage.wall:.1f} s, peak {usage.memory / 1e6:,.0f} MB"
            )
        view(synthetic(Path(scratch, "long"), 125, 4, words=200, **CELLS))
    print(f"1,000,000 / 100,000 in time: {usages[1].wall / usages[0].wall:.1f}")


if __name__ == "__main__":
    main()
