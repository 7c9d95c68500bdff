"""How often the verdict on a log is right, and how wide its intervals are."""

import logging
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np

import benchmarks.hard_families  # noqa: F401  (registers its families)
import ohrl
from benchmarks import families
from benchmarks.timing import header, row, timed
from ohrl.logs.summary import Wanted

SEEDS = 100
COLUMNS = ("covered", "wrongly better", "better", "true gain", "mean error", "half-width", "ratio")
LONG = {"thin trial": 500, "rare clicks": 500, "random model": 3_000, "ties": 500, "wear": 1_000,
        "ICU-Sepsis": 4_500, "rainy Taxi": 3_000}  # fmt: skip
"""Families that are also treated as long logs, with a sample of so many rows: about a quarter."""


def tally(family, seeds, **sizes):
    """The entries of `COLUMNS`. The ratio is of the median width to what the errors need."""
    found = []
    for seed in seeds:
        trial = family(seed, **sizes)
        result = ohrl.evaluate(trial.policy, trial.log, against=trial.against)
        found.append((trial.gain, result.gain, result.gain_low, result.gain_high))
    truth, gain, low, high = np.transpose(found)
    half_width = np.median(high - low) / 2
    counts = (low <= truth) & (truth <= high), (low > 0) & (truth <= 1e-9), low > 0
    means = truth.mean(), np.mean(gain - truth), half_width
    ratio = half_width / 1.96 / np.std(gain - truth, ddof=1)
    return dict(zip(COLUMNS, [*(int(x.sum()) for x in counts), *means, ratio], strict=True))


@contextmanager
def long_from(rows):
    """Within it, a log of more rows than this is summarised."""
    with (
        patch("ohrl.workflows.fit.SAMPLE_ROWS", rows),
        patch("ohrl.workflows.evaluate.Wanted", partial(Wanted, rows)),
    ):
        yield


def _show(name, found, overlaps=True):
    *counts, truth, error, half_width, ratio = found.values()
    sizes = (f"{x:.3f}" if abs(x) < 10 else f"{x:.0f}" for x in (truth, error, half_width))
    row(name, *counts, *sizes, f"{ratio:.2f}" if overlaps else f"({ratio:.2f})")


def main(quick: bool = False) -> None:
    logging.getLogger("ohrl").setLevel(logging.ERROR)
    header("family", "logs")
    for name, family in families.FAMILIES.items():
        row(name, family.__doc__)
    seeds = range(2 if quick else SEEDS)
    header("family", *COLUMNS)
    for name, family in families.FAMILIES.items():
        _show(name, tally(family, seeds), family.overlaps)
    header("as a long log", *COLUMNS)
    for name, rows in LONG.items():
        with long_from(rows):
            _show(name, tally(family := families.FAMILIES[name], seeds), family.overlaps)
    header("log", "rows", "columns", "verdict, s")
    for trial in (
        families.ill(0, 2000 if quick else 20_000, 30),
        families.clinic(0, 500 if quick else 5000),
    ):
        seconds = timed(ohrl.evaluate, trial.policy, trial.log)[1]
        problem = trial.log.problem
        row(problem.name, f"{len(trial.log):,}", len(problem.space.observed), f"{seconds:.1f}")
