"""The 95% interval of a value, or of the difference between two values on one sample.

It has two parts. Sampling error comes from each independent unit's influence. Visits on which the
log is silent may have had the worst or the best outcome seen (Manski 1990).
"""

from dataclasses import dataclass

import numpy as np

from ohrl.arrays import Floats
from ohrl.evaluation.estimator import Score
from ohrl.evaluation.intervals import kish, margin, small_sample_factor
from ohrl.evaluation.sample import Sample

_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class Difference:
    """One score less another, or less nothing. The fields are the differences of a score's."""

    sample: Sample
    first: Score
    value: float
    weight: Floats
    influence: Floats
    unknown: Floats
    slack: Floats
    fringe: Floats
    hidden_variance: float
    adrift: bool

    @classmethod
    def of(cls, sample: Sample, first: Score, second: Score | None = None) -> "Difference":
        """The paired difference, in which all that the two share cancels."""

        def less(name: str) -> Floats:
            one, other = getattr(first, name), getattr(second, name, 0)
            return np.where(np.abs(one - other) > _ROUNDING * np.abs(one), one - other, 0)

        hidden = np.sqrt(first.hidden_variance) - np.sqrt(second.hidden_variance if second else 0)
        rest = float(hidden @ hidden), first.adrift or bool(second and second.adrift)
        arrays = less("weight"), less("influence"), less("unknown"), less("slack"), less("fringe")
        return cls(sample, first, float(less("value")), *arrays, *rest)

    @property
    def variance(self) -> float:
        """The sampling variance."""
        deviations = self.sample.by_unit(self.influence)
        return float(np.sum(deviations**2 / self.sample.repeats)) + self.hidden_variance

    def interval(self, extremes: Floats, further: float = 0) -> tuple[float, float]:
        """The interval, given each context's worst and best outcome, and a `further` variance."""
        sample, first = self.sample, self.first
        units = kish(sample.by_unit(np.abs(self.weight)), sample.repeats)
        if sample.log.group is not None:  # as in Welch's test, the side with fewer groups counts
            net = sample.by_unit(self.weight)
            if np.abs(net).sum() > np.abs(self.weight).sum() / 2:
                units = min(kish(side) for side in (net.clip(0), net.clip(None, 0)) if side.any())
        factor = small_sample_factor(units) if units else 1.0
        deviations, repeats = sample.by_unit(self.influence), sample.repeats[sample.unit]

        limits, values = extremes.take(sample.source, axis=1), first.values[sample.source]

        def reach(sign: int) -> float:
            events = _most(sign * self.weight, first.expected, limits)
            unseen = float(events**2 @ (1 / repeats) / max(events.sum(), 1e-300))
            error = margin(
                sign * deviations, sample.repeats, self.hidden_variance + further, unseen
            )
            fringe = _most(sign * self.fringe, values, limits).sum() if self.fringe.any() else 0
            unknown = _most(sign * self.unknown, first.values[:, None], extremes[:, :, None])
            sampling = np.inf if np.isinf(factor) else max(factor * error, fringe)
            return float(sampling + unknown.sum() + np.abs(self.slack).sum())

        return self.value - reach(-1), self.value + reach(1)

    def robustness(self, bias: float) -> float:
        """The share of unexplained variance that a confounder needs to cause such a bias.

        This is the robustness value of Cinelli and Hazlett (2020), in the general form of
        Chernozhukov et al. (2022). It holds for single decisions.
        """
        weight, first = self.sample.weight, self.first
        reach = np.sum(weight * (first.outcome - first.expected) ** 2)
        reach *= np.sum(self.weight**2 / weight)
        return float(2 / (1 + np.sqrt(1 + 4 * reach / bias**2)))


def _most(weight: Floats, expected: Floats, extremes: Floats) -> Floats:
    """The most that each weighted outcome can add to what was expected."""
    return np.asarray(
        (weight * (np.where(weight > 0, extremes[1], extremes[0]) - expected)).clip(0)
    )
