"""Prints text and tables. Labels and providers' messages are printed as text, never as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tausweep.episode.transcript import printable


def terminal_width() -> int:
    """Return the number of columns that output must fit in. A pipe takes any number."""
    return Console().width if sys.stdout.isatty() else 10_000


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    for name in heading:
        table.add_column(Text(printable(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=terminal_width()).print(table)
