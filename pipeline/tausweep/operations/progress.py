"""Shows how a run is going: a live line on a terminal, and plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from tausweep.runtime.stats import RunStats

LINE_EVERY = (2.0, 30.0)  # seconds between plain lines: at first, and at most


def describe(tally: RunStats) -> str:
    left = tally.planned - tally.graded
    remaining = timedelta(seconds=round(left / tally.rate)) if tally.rate else "?"
    spend = (
        f"${tally.spent:,.2f}"
        + " (partial)" * bool(tally.unpriced)
        + " (stand-ins)" * tally.standins
    )
    rate = f"{tally.rate:,.1f}/s" if tally.rate >= 1 else f"{60 * tally.rate:.1f}/min"
    return (
        f"{tally.graded:,}/{tally.planned:,} episodes, {tally.running:,} running, {rate}, "
        f"spend {spend}, {tally.errors:,} errors, {tally.retries:,} retries, {remaining} left"
    )


@contextlib.contextmanager
def showing_progress(wanted: bool) -> Iterator[Callable[[RunStats], None]]:
    if not wanted:
        yield lambda _: None
    elif sys.stderr.isatty():
        with Live(console=Console(stderr=True), refresh_per_second=4) as live:
            yield lambda tally: live.update(
                Group(
                    ProgressBar(tally.planned, tally.graded, width=60), Text(f"\n{describe(tally)}")
                )
            )
    else:
        yield _Lines()


class _Lines:
    def __init__(self) -> None:
        self.due = 0.0
        self.interval = LINE_EVERY[0]

    def __call__(self, tally: RunStats) -> None:
        if time.monotonic() >= self.due or tally.graded == tally.planned:
            print(describe(tally), file=sys.stderr, flush=True)
            self.due = time.monotonic() + self.interval
            self.interval = min(1.2 * self.interval, LINE_EVERY[1])
