"""The CPU an episode of two runs that play the same conversations at the same time.

    python -m tests.bench.paired wires
    python -m tests.bench.paired release PYTHON_OF_THE_OTHER_RELEASE

A shared machine changes speed from minute to minute, and this way both runs meet the same changes.
Each has one worker and its own server. Start-up is over before the first of the timed windows.
"""

import argparse
import contextlib
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.bench.speed import REPLAYED, job_for
from tests.support.ports import free_port
from tests.support.shared import MODELS, replaying
from tests.support.sweeps import write_job

WARM_UP, WINDOW, WINDOWS = 15, 20, 3  # seconds, seconds, and a count


@contextlib.contextmanager
def playing(python, domain, wire, native):
    """Start a run that does not end. Provides a function for its CPU seconds and calls so far."""
    with replaying(REPLAYED[domain], native=native) as server, tempfile.TemporaryDirectory() as at:
        tasks = None if domain == "airline" else 24
        job = job_for(server, domain, tasks, wire, trials=2000, max_concurrency=200)
        command = [python, "-m", "tausweep", "run", write_job(job, Path(at, "job.yaml"))]
        command += ["-o", Path(at, "run"), "--workers", "1", "--metrics-port", str(free_port())]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            driver = psutil.Process(run.pid)

            def totals():
                assert run.poll() is None
                tree = [driver, *driver.children(recursive=True)]
                return sum(sum(one.cpu_times()[:4]) for one in tree), server.stats()["served"]

            try:
                while not server.stats()["served"]:
                    assert run.poll() is None
                    time.sleep(0.5)
                yield totals
            finally:
                run.send_signal(signal.SIGINT)


def compare(name, first, second):
    """Both runs' episodes make the same calls, so the ratio for a call is that for an episode."""
    with playing(*first) as one, playing(*second) as other:
        time.sleep(WARM_UP)
        costs, before = [], (one(), other())
        for _ in range(WINDOWS):
            time.sleep(WINDOW)
            after = one(), other()
            pairs = zip(before, after, strict=True)
            costs.append([(end[0] - start[0]) / (end[1] - start[1]) for start, end in pairs])
            before = after
    ratios = [this / that for this, that in costs]
    this, that = (1000 * statistics.median(each) for each in zip(*costs, strict=True))
    print(
        f"RATIO {name}: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), "
        f"at {this:.2f} and {that:.2f} ms a call",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["wires", "release"])
    parser.add_argument("python", nargs="?")
    given, ours = parser.parse_args(), sys.executable
    for wire in MODELS if given.part == "wires" else ():
        direct = (ours, "airline", "direct", True)
        compare(f"{wire} / direct on airline", (ours, "airline", wire, True), direct)
    for domain in REPLAYED if given.part == "release" else ():
        runs = [(python, domain, "direct", False) for python in (ours, given.python)]
        compare(f"this / other on {domain}", *runs)


if __name__ == "__main__":
    main()
