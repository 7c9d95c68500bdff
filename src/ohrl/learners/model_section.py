"""The model learner's part of a report: what depends on what."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from ohrl.pages.blocks import Block, Code, Section
from ohrl.pages.mpl import Canvas
from ohrl.pages.plots import COLOURS, GREY, figure, short

_MOST_DRAWN = 24


def model_section(rows: Sequence[Mapping[str, Any]], lines: str) -> Section:
    """The report's table and graph of what depends on what, with any `lines` to paste.

    Each of `rows` has a `variable`, its `source` and its `parents`.
    """
    table = pl.DataFrame(
        {
            "next value of": [row["variable"] for row in rows],
            "source": [row["source"] for row in rows],
            "depends on": [", ".join(row["parents"]) or "nothing" for row in rows],
        }
    )
    if "error" in rows[0]:
        table = table.with_columns(pl.Series("mean held-out error", [row["error"] for row in rows]))
    parents = list(dict.fromkeys(name for row in rows for name in row["parents"]))
    blocks: list[Block] = [table, Code(lines)] if lines else [table]
    if (tallest := max(len(parents), len(rows))) <= _MOST_DRAWN:
        caption = "Each part of a step (right) and what it depends on. Orange lines are stated."
        size = (6, 0.4 + 0.32 * tallest)
        blocks.insert(0, figure(lambda canvas: _draw(canvas, rows, parents), caption, size))
    return Section("Model", blocks)


def _draw(canvas: Canvas, rows: Sequence[Mapping[str, Any]], parents: list[str]) -> None:
    """Draw the dependency graph: parents on the left, and what they predict on the right."""
    axes = canvas.subplots()
    axes.set(xlim=(-0.7, 1.7), ylim=(1, 0))
    axes.set_axis_off()
    left = {name: (k + 0.5) / len(parents) for k, name in enumerate(parents)}
    for name, height in left.items():
        axes.text(-0.03, height, short(name), ha="right", va="center")
    for k, row in enumerate(rows):
        height, colour = (k + 0.5) / len(rows), COLOURS[1] if row["source"] == "equation" else GREY
        axes.text(1.03, height, short(row["variable"]), va="center")
        for name in row["parents"]:
            axes.plot([0, 1], [left[name], height], "-o", color=colour, linewidth=1, markersize=3)
