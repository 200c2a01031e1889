"""How near its budget a run ends, over drawn mixes of prices, lengths and latencies.

python -m tests.bench.budget [MIXES]
"""

import contextlib
import statistics
import sys
import tempfile

import tausweep
from tests.runtime.test_budget import drawn_mix, schedule


def measure(seed, spread):
    """Return the share spent, the excess in costliest episodes, and the stopped and graded."""
    work, prices, dollars = drawn_mix(seed, spread)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        spent, done = schedule(work, prices, dollars)
        stopped = tausweep.load("run").failures.collect().height
    costliest = max(unit.cost for unit in work if unit.started)
    return spent / dollars, (spent - dollars) / costliest, stopped, done.stats.graded


def main(mixes=50):
    for spread in (0.2, 0.6, 1.2):
        runs = [measure(seed, spread) for seed in range(mixes)]
        shares, excesses, stopped, graded = zip(*runs, strict=True)
        print(
            f"spread {spread}: median {statistics.median(shares):.0%} spent, at most "
            f"{max(excesses):+.2f} episodes over; {sum(map(bool, stopped))} of {mixes} runs "
            f"stopped {sum(stopped)} episodes midway, beside {sum(graded):,} graded"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
