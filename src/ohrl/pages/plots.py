"""The look that every plot shares, and turning a plot into part of a page."""

import io
import warnings
from collections.abc import Callable
from typing import Any

from ohrl.pages.blocks import Figure
from ohrl.pages.mpl import Canvas, style

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#6b7280", "#000000")
"""Okabe and Ito's colours, which stay apart for colour-blind readers."""
GREY = "#6b7280"

_STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 10,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "ohrl",
    "text.parse_math": False,  # a label such as "$5 to $9" is text
}


def figure(
    draw: Callable[[Canvas], object], caption: str, size: tuple[float, float] = (8.5, 3.4)
) -> Figure:
    """What `draw` puts on a canvas of this many inches. Use `plain_ticks` on a log axis."""
    svg = io.StringIO()
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        canvas = Canvas(figsize=size, layout="constrained")
        draw(canvas)
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        canvas.savefig(svg, format="svg", metadata=blank)
    return Figure(svg.getvalue()[svg.getvalue().index("<svg") :], caption)


def plain_ticks(axis: Any) -> None:
    """Label an axis as 1,000 rather than as a power of ten, and a short one also at 200 and 500."""

    def minor(value: float, _: int) -> str:
        low, high = axis.get_view_interval()
        return f"{value:,.10g}" if high < 50 * low and f"{value:e}"[0] in "25" else ""

    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    axis.set_minor_formatter(minor)


def short(label: object, most: int = 24) -> str:
    """A label that fits in a plot."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return text if len(text) <= most else text[: most - 1] + "…"
