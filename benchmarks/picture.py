"""Draw the README's learning curves on Taxi, into docs/results/figures/taxi.svg."""

from pathlib import Path

import numpy as np

import ohrl
from ohrl.pages.plots import COLOURS, GREY, figure, plain_ticks
from ohrl.research.comparison_page import band

METHODS = {
    "directed": ("ohrl", 2000),
    "hs-lspi": ("HS-LSPI, as published", 10_000),
    "maxq-tuned": ("MAXQ, tuned", 50_000),
    "q-learning-tuned": ("Q-learning, tuned", 200_000),
    "lspi": ("LSPI", 200_000),
}
PICTURE = Path(__file__).parent.parent / "docs/results/figures/taxi.svg"


def main(quick=False):
    curves = {}
    for method, (name, most) in METHODS.items():
        budgets = np.geomspace(most / 100, most, 4 if quick else 13).round().astype(int).tolist()
        curves[name] = ohrl.compare("taxi", method, budgets, seeds=2 if quick else 10).curves[
            method
        ]

    def draw(canvas):
        axes = canvas.subplots()
        for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
            band(axes, curve.budgets, curve.means(best=False), ("-", colour))
            axes.lines[-1].set_label(name)
        axes.axhline(1, color=GREY, linestyle=":", linewidth=1)
        axes.set(
            xscale="log",
            xlabel="simulator steps",
            ylabel="score (1 is optimal)",
            ylim=(-0.02, 1.05),
        )
        axes.set_title("Rainy Taxi: means over 10 seeds, with 95% intervals")
        plain_ticks(axes.xaxis)
        canvas.legend(loc="outside right center")

    drawing = figure(draw, "", (8.5, 3))
    if not quick:
        PICTURE.write_text(drawing.svg, encoding="utf-8")
        print(f"wrote {PICTURE}")
