"""The learning curves of several methods, and what is read from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import stdtrit

from ohrl.arrays import Floats
from ohrl.evaluation.exact import shown_score
from ohrl.evaluation.intervals import interval
from ohrl.words import number, plural

GOOD = 0.95
"""The score that counts as having learned the task."""


def difference(first: Floats, second: Floats) -> tuple[float, float, float]:
    """The difference of two samples' means, with Welch's 95% interval."""
    gap = float(first.mean() - second.mean())
    errors = [(float(x.var(ddof=1)) / len(x), len(x) - 1) for x in (first, second)]
    if not (variance := sum(error for error, _ in errors)):
        return gap, gap, gap
    freedom = variance**2 / sum(error**2 / degrees for error, degrees in errors)
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return gap, gap - reach, gap + reach


@dataclass(frozen=True, eq=False)
class Curves:
    """One method's runs. The arrays have a row per seed and a column per budget."""

    budgets: Sequence[int]
    values: Floats
    """NaN where the method gave no policy."""
    scores: Floats | None
    seconds: Floats
    """The CPU time that the method took after the previous budget. It alone varies by machine."""

    @property
    def current(self) -> Floats:
        """The scores or, without those, the values."""
        return self.values if self.scores is None else self.scores

    @property
    def best(self) -> Floats:
        """The best so far, which is what Schwab and Ray plot."""
        return np.fmax.accumulate(self.current, axis=1)

    def means(self, best: bool = False) -> tuple[Floats, Floats, Floats]:
        """At each budget, the mean over the seeds and its 95% interval."""
        return interval(self.best if best else self.current, np.inf if self.scores is None else 1)

    def reached(self) -> Floats:
        """For each seed, the first budget at which it scores `GOOD`; inf if it never does."""
        return np.asarray(np.where(self.current >= GOOD, self.budgets, np.inf).min(axis=1))

    def needs(self) -> float:
        """The budget by which half of the seeds have scored `GOOD`; inf if there is none."""
        return float(np.quantile(self.reached(), 0.5, method="lower"))


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each method's curves, by its name. Print it for a summary."""

    problem: str
    seeds: Sequence[int]
    curves: dict[str, Curves]
    optimum: float | None
    """Known only where the values are exact."""
    episodes: int | None
    """Behind each value, where the values are simulated."""
    steps: int
    """The simulator steps that were spent on anything but learning."""

    @property
    def measure(self) -> str:
        """`score` or `value`."""
        return "value" if any(c.scores is None for c in self.curves.values()) else "score"

    def __or__(self, other: "Comparison") -> "Comparison":
        """The methods of both, for the same problem and seeds."""
        return replace(self, curves=self.curves | other.curves, steps=self.steps + other.steps)

    def runs(self) -> pl.DataFrame:
        """A row for each method, seed and budget."""
        return pl.concat(
            pl.DataFrame(
                {
                    "method": name,
                    "seed": np.repeat(self.seeds, len(curves.budgets)),
                    "samples": np.tile(curves.budgets, len(self.seeds)),
                    "value": curves.values.ravel(),
                    **({} if curves.scores is None else {"score": curves.scores.ravel()}),
                }
            ).fill_nan(None)
            for name, curves in self.curves.items()
        )

    def table(self) -> pl.DataFrame:
        """A row for each method and budget: the mean and its 95% interval, current and best."""
        columns = (self.measure, "low", "high", "best", "best_low", "best_high")
        return pl.concat(
            pl.DataFrame(
                {"method": name, "samples": c.budgets}
                | dict(zip(columns, (*c.means(), *c.means(best=True)), strict=True))
            ).fill_nan(None)
            for name, c in self.curves.items()
        )

    def summary(self) -> pl.DataFrame:
        """A row for each method, in words: where it ends, and what it needs to get near the top."""
        scored, rows = self.measure == "score", []
        for name, curves in self.curves.items():
            mean, low, high = (float(x[-1]) for x in curves.means())
            shown = shown_score if scored else number
            row = {
                "method": name,
                "samples": f"{curves.budgets[-1]:,}",
                self.measure: "no policy" if np.isnan(mean) else shown(mean),
                "95% interval": "" if np.isnan(low) else f"{shown(low)} to {shown(high)}",
            }
            needs = f"{n:,.0f}" if np.isfinite(n := curves.needs()) else f"over {row['samples']}"
            rows.append(row | ({f"samples to {GOOD}": needs} if scored else {}))
        return pl.DataFrame(rows)

    def basis(self) -> str:
        """A sentence on how the values were measured."""
        seeds = f"Means over {plural(len(self.seeds), 'seed')}."
        if self.optimum is None:
            return (
                f"{seeds} Each value is the mean discounted return of "
                f"{plural(self.episodes or 0, 'episode')}, which took "
                f"{plural(self.steps, 'further simulator step')} in all."
            )
        exact = f"{seeds} Values are exact, and the optimum is {number(self.optimum)}."
        if self.measure == "value":
            endless = any(np.isinf(curves.values).any() for curves in self.curves.values())
            return exact + " An infinite value is that of a policy that may never end." * endless
        return (
            f"{exact} A score is 1 for that, and 0 for earning a step's median reward forever. "
            f"Samples to {GOOD} is the budget by which half of the seeds have got there."
        )

    def __str__(self) -> str:
        plain: dict[str, object] = dict.fromkeys(("tbl_rows", "tbl_cols", "tbl_width_chars"), -1)
        hidden = ("tbl_hide_column_data_types", "tbl_hide_dataframe_shape")
        plain |= dict.fromkeys(hidden, True) | {"fmt_str_lengths": 100}
        with pl.Config(tbl_formatting="MARKDOWN", **plain):  # type: ignore[arg-type]
            return f"{self.summary()}\n{self.basis()}"
