"""This checkout's CPU an episode beside another release's, on the same replayed conversations.

    python -m tests.bench.releases PYTHON_OF_THE_OTHER_RELEASE [ROUNDS]

Which of the two goes first alternates, since a shared machine changes speed from minute to minute.
"""

import statistics
import sys

from tests.bench.speed import REPLAYED, TASKS, each, job_for, ours
from tests.support.shared import replaying

TRIALS = (5, 85)  # two sizes take start-up out


def main(other, rounds=3):
    for domain, (_, tasks) in TASKS.items():
        costs = {sys.executable: [], other: []}
        with replaying(REPLAYED[domain]) as server:
            jobs = [job_for(server, domain, tasks, trials=trials) for trials in TRIALS]
            for number in range(int(rounds)):
                for python in sorted(costs, reverse=bool(number % 2)):
                    played = (ours(job, [python, "-m", "tausweep"]) for job in jobs)
                    costs[python].append(1000 * each(*played))
        ratios = [this / that for this, that in zip(*costs.values(), strict=True)]
        this, that = map(statistics.median, costs.values())
        print(
            f"RATIO this / other on {domain}: {statistics.median(ratios):.2f} "
            f"({min(ratios):.2f} to {max(ratios):.2f}), at {this:.1f} and {that:.1f} ms an episode",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
