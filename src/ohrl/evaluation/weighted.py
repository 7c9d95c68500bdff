"""Estimates that reweight the steps of episodes, as a check on the model.

With ρₜ the product of π(a | s) / b(a | s) up to step t, and wₜ = ρₜ / Σρₜ over the episodes,

    importance sampling   Σ γᵗ wₜ rₜ, step by step                    (Thomas and Brunskill 2016)
    doubly robust         V̂(s₀) + Σ γᵗ wₜ (rₜ + γV̂(sₜ₊₁) − V̂(sₜ))    (the same)

An episode counts for as long as it follows the policy. Weighting whole returns instead would keep
only those that follow it to their end, which are mostly the short ones. An episode that is over
keeps its last ρ in the sum. One that was cut, or has run until rewards hardly count, is completed
by the model's V̂. The mean ρ should be 1. Where it is not, the episodes that follow the policy are
not typical of it, and neither estimate gets an interval.
"""

from dataclasses import dataclass
from math import hypot

import numpy as np
from scipy.special import softmax, stdtrit

from ohrl.arrays import Bools, Floats, Ints, run_numbers, sum_by
from ohrl.evaluation.estimator import Score
from ohrl.evaluation.sample import Sample
from ohrl.logs.folds import FEWEST_UNITS

_NEGLIGIBLE = 1e-3
_MEAN_RATIO = 1.2
"""The mean ρ must be within this factor of 1."""


@dataclass(frozen=True)
class Weighted:
    """An estimate, with a 95% interval if enough episodes carry it."""

    value: float
    low: float | None
    high: float | None
    effective_episodes: float
    """Kish's effective number of the episodes that follow the policy throughout."""

    def contradicts(self, value: float, variance: float) -> bool:
        """Whether another estimate lies further off than two independent ones would by chance."""
        if self.high is None:
            return False
        reach = hypot(self.high - self.value, 2 * np.sqrt(variance))
        return bool(abs(self.value - value) > reach + _NEGLIGIBLE * abs(value) + 1e-12)


def weighted(sample: Sample, score: Score) -> tuple[Weighted | None, Weighted | None]:
    """Importance sampling and doubly robust, if the log has an episode that follows the policy."""
    log, first = sample.log, sample.log.first_steps()
    if log.episode is None or log.weight is not None:
        return None, None
    episode, starts = run_numbers(first), np.flatnonzero(first)

    def so_far(steps: Floats) -> Floats:
        sums = np.cumsum(steps)
        return np.asarray(sums - (sums - steps)[starts][episode])

    decay = np.log(sample.discount.clip(_NEGLIGIBLE**2))
    discount = np.exp(so_far(decay) - decay)
    alive = (so_far(1.0 * (score.ratio == 0)) == 0) & (discount >= _NEGLIGIBLE)
    last = alive & (~sample.goes_on | (discount * sample.discount < _NEGLIGIBLE))
    if not last.any():
        return None, None
    ratio = so_far(np.log(np.where(score.ratio > 0, score.ratio, 1)))  # log ρ
    effective = float(1 / np.sum(softmax(ratio[last]) ** 2))
    typical = abs(np.logaddexp.reduce(ratio[last]) - np.log(len(starts))) < np.log(_MEAN_RATIO)
    steps = _WeightedSteps(
        episode[alive], sample.step[alive], last[alive], ratio[alive], len(starts)
    )
    unit = sample.unit[starts] if log.group is not None else np.arange(len(starts))

    def estimate(start: Floats, gains: Floats) -> Weighted:
        value, influence = steps.total((discount * gains)[alive])
        value += float(start.mean())
        if effective < FEWEST_UNITS or not typical or not sample.discount.any():
            return Weighted(value, None, None, effective)
        spread = np.linalg.norm(sum_by(unit, influence + (start - start.mean()) / len(start), 0))
        reach = float(stdtrit(effective - 1, 0.975) * spread)
        return Weighted(value, value - reach, value + reach, effective)

    before, after = score.values[sample.source], sample.discount * score.values[sample.target]
    plain = estimate(np.zeros(len(starts)), score.outcome - ~last * after)
    return plain, estimate(before[first], score.outcome - before)


class _WeightedSteps:
    """The steps that have followed the policy, each with its episode, time and log ρ."""

    def __init__(self, episode: Ints, time: Ints, last: Bools, ratio: Floats, count: int) -> None:
        self._episode, self._time, self._last, self._count = episode, time, last, count
        running, over = np.full((2, time.max() + 2), -np.inf)
        np.logaddexp.at(running, time, ratio)
        np.logaddexp.at(over, time[last] + 1, ratio[last])
        self._ratio, self._sums = ratio, np.logaddexp(running, np.logaddexp.accumulate(over))
        self._weight = np.exp(ratio - self._sums[time])

    def total(self, amounts: Floats) -> tuple[float, Floats]:
        """The sum over time of the weighted mean amount, and each episode's influence on it."""
        time, last = self._time, self._last
        means = sum_by(time, self._weight * amounts, len(self._sums))
        moved = self._weight * (amounts - means[time])
        for sign in (1, -1):  # an episode that is over dilutes every later mean
            with np.errstate(divide="ignore"):
                shares = np.log(np.maximum(sign * means, 0)) - self._sums
            later = np.logaddexp.accumulate(shares[::-1])[::-1]
            moved[last] -= sign * np.exp(self._ratio[last] + later[time[last] + 1])
        return float(means.sum()), sum_by(self._episode, moved, self._count)
