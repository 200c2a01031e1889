"""The look that all plots share."""

import functools
import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tausweep.episode.transcript import Json
from tausweep.errors import InputError
from tausweep.report.wording import labels, plain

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
    """A Figure that a notebook shows without pyplot."""

    def _draw_as(self, form: str, **options: Any) -> bytes:
        file = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has its own fonts
            self.savefig(file, format=form, **options)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self._draw_as("png", dpi=110)

    def svg(self) -> str:
        """An element for a page."""
        text = self._draw_as("svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return text[text.index(b"<svg") :].decode()


def styled(draw: Callable[P, Plot]) -> Callable[P, Plot]:
    @functools.wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> Plot:
        with matplotlib.rc_context(_STYLE):
            return draw(*args, **kwargs)

    return in_style


def start(
    width: float, height: float, title: str, note: str, panels: int = 1
) -> tuple[Plot, list[Axes]]:
    """Sizes are in inches, and leave out the title and the note."""
    lines = textwrap.wrap(plain(note), int(16 * width))
    figure = Plot((width, height + 0.3 * bool(title) + 0.15 * len(lines)), layout="constrained")
    if title:
        figure.suptitle(plain(title), x=0.01, ha="left", fontsize=11, weight="bold")
    if lines:
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=7.5, color="#6b7280")
    return figure, [figure.add_subplot(1, panels, place + 1) for place in range(panels)]


def blank(reason: str) -> Plot:
    figure = Plot((6, 0.5))
    figure.text(0.01, 0.5, reason, va="center")
    return figure


def check(frame: object, maker: str, *columns: str) -> None:
    if not isinstance(frame, pl.DataFrame) or not set(columns) <= set(frame.columns):
        raise InputError(f"This plot takes the frame that `tausweep.{maker}` returns.")


def name_of(row: Json, names: Sequence[str], longest: int = 52) -> str:
    """A long name loses its middle, since names tend to differ at their ends."""
    text = plain(labels(row, names)).replace("\n", " ")
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
