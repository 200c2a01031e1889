"""Holds the style and the helpers that all plots share."""

import functools
import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tausweep.episode.transcript import Json, printable
from tausweep.report.wording import label

P = ParamSpec("P")
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#444444")
INK, GREY = "#1f2937", "#b4bac4"
_STYLE: Any = {
    "text.parse_math": False,  # a label is text, whatever dollar signs it has
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tausweep",
    "font.size": 9,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e9ebef",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size", "xtick.minor.size"), 0),
}


class Plot(Figure):
    """A matplotlib Figure that a notebook shows without pyplot."""

    def _draw_as(self, form: str, **options: Any) -> bytes:
        file = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has its own fonts
            self.savefig(file, format=form, **options)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self._draw_as("png", dpi=110)

    def svg(self) -> str:
        """Return the plot as an `<svg>` element to put in a page."""
        text = self._draw_as("svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return text[text.index(b"<svg") :].decode()


def styled(draw: Callable[P, Plot]) -> Callable[P, Plot]:
    """Make a plotting function draw in the shared style, leaving the caller's settings alone."""

    @functools.wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> Plot:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return in_style


def new_figure(
    width: float, height: float, title: str, note: str, panels: int = 1
) -> tuple[Plot, list[Axes]]:
    """Return a new figure and its panels. Sizes are in inches, without the title and the note."""
    lines = textwrap.wrap(printable(note), int(16 * width))
    title_height = 0.3 if title else 0
    figure = Plot((width, height + title_height + 0.15 * len(lines)), layout="constrained")
    if title:
        figure.suptitle(printable(title), x=0.01, ha="left", fontsize=11, weight="bold")
    if lines:
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=7.5, color="#6b7280")
    return figure, [figure.add_subplot(1, panels, place + 1) for place in range(panels)]


def blank(reason: str) -> Plot:
    """Return a figure that only says why there is nothing to draw."""
    figure = Plot((6, 0.5))
    figure.text(0.01, 0.5, reason, va="center")
    return figure


def name_of(row: Json, names: Sequence[str], longest: int = 52) -> str:
    """Return a row's labels as one line. A long one loses its middle, as ends tend to differ."""
    text = printable(" · ".join(label(row[name]) for name in names)).replace("\n", " ")
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
