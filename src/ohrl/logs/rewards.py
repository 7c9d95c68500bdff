"""Summaries of the rewards in groups of samples, with row weights and unknown outcomes.

A weight that is a whole number in every row counts as so many repeats. Other weights, such as a
survey's, change means and probabilities, and each row is still one sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, sum_by
from ohrl.logs.log import Log


@dataclass(frozen=True)
class Rewards:
    """Each array has an entry per group. Where no reward is known, the mean is 0."""

    rows: Ints
    weight: Floats
    known: Floats
    """The weight of the rows whose reward is known."""
    mean: Floats
    squares: Floats
    """The weighted sum of squared deviations from the mean."""
    low: Floats
    high: Floats
    extra_discount: Floats
    """The mean of γ^(duration − 1), by which a step discounts more than one of length 1."""
    repeats: bool = True
    """Whether the weights count as repeats."""

    @classmethod
    def single(cls, reward: Floats) -> "Rewards":
        """A group for each reward."""
        ones, known = np.ones(len(reward)), ~np.isnan(reward)
        mean, low, high = (np.where(known, reward, other) for other in (0, np.inf, -np.inf))
        return cls(ones.astype(np.int64), ones, 1.0 * known, mean, 0 * ones, low, high, ones)

    @classmethod
    def of_rows(cls, log: Log) -> "Rewards":
        """A group for each transition."""
        each = replace(cls.single(log.reward), extra_discount=extra_discount(log))
        if log.weight is None:
            return each
        return replace(
            each, weight=log.weight, known=each.known * log.weight, repeats=_repeats(log)
        )

    @classmethod
    def of(cls, reward: Floats, place: Ints, size: int) -> "Rewards":
        """The summary of the rewards at each place."""
        weight = known = (rows := np.bincount(place, minlength=size)).astype(np.float64)
        if (unknown := np.isnan(reward)).any():
            reward, place = reward[~unknown], place[~unknown]
            known = np.bincount(place, minlength=size).astype(np.float64)
        low, high = _extremes(place, reward, reward, size)
        mean, squares = np.where(known > 0, low, 0), np.zeros(size)
        if (varied := low < high).any():
            mean = np.where(
                varied, (sum_by(place, reward, size) / known.clip(1)).clip(low, high), mean
            )
            deviation = reward - mean.take(place)
            squares = sum_by(place, np.square(deviation, out=deviation), size)
        return cls(rows, weight, known, mean, squares, low, high, np.ones(size))

    @classmethod
    def of_log(cls, log: Log, place: Ints, size: int) -> "Rewards":
        """The same for a log's transitions, with their weights and durations."""
        if log.weight is None and log.duration is None:
            return cls.of(log.reward, place, size)
        return cls.of_rows(log).pooled(place, size)

    @classmethod
    def stacked(cls, parts: Sequence["Rewards"]) -> "Rewards":
        """The parts' groups, one after another."""
        *arrays, repeats = zip(*(vars(part).values() for part in parts), strict=True)
        return replace(cls(*map(np.concatenate, arrays)), repeats=all(repeats))  # type: ignore[arg-type]

    def __getitem__(self, groups: Ints | Bools) -> "Rewards":
        *arrays, repeats = vars(self).values()
        return replace(Rewards(*(array[groups] for array in arrays)), repeats=repeats)

    @property
    def count(self) -> Ints:
        """How many samples of the reward each group has."""
        count = self.known if self.repeats else self.rows * self.known / self.weight
        return np.ceil(count - 1e-6).astype(np.int64)

    def pooled(self, place: Ints, size: int) -> "Rewards":
        """The summaries of `size` larger groups, where group i joins group `place[i]`."""
        low, high = _extremes(place, self.low, self.high, size)
        rows, weight, known = (sum_by(place, x, size) for x in (self.rows, self.weight, self.known))
        mean, squares, extra = np.where(known > 0, low, 0), np.zeros(size), np.ones(size)
        if (low < high).any():
            total = sum_by(place, self.known * self.mean, size)
            some = known > 0
            mean[some] = np.clip(total[some] / known[some], low[some], high[some])
            squares = sum_by(
                place, self.squares + self.known * (self.mean - mean[place]) ** 2, size
            )
        if (self.extra_discount != 1).any():
            extra = sum_by(place, self.weight * self.extra_discount, size) / weight
        summary = weight, known, mean, squares, low, high, extra
        return Rewards(rows.astype(np.int64), *summary, self.repeats)

    def as_samples(self) -> "Rewards":
        """The same means and variances, with each group weighing just its number of samples."""
        count = self.count.astype(np.float64)
        squares = self.squares * count / np.where(self.known > 0, self.known, 1)
        return replace(self, weight=count, known=count, squares=squares, repeats=True)

    def apportioned(self, place: Ints) -> Floats:
        """Each group's part, by weight, of the samples of the larger group at its place."""
        samples, weight = sum_by(place, self.count, 0), sum_by(place, self.weight, 0)
        return np.asarray(self.weight * (samples / weight)[place])


def _extremes(place: Ints, lows: Floats, highs: Floats, size: int) -> tuple[Floats, Floats]:
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(low, place, lows)
    np.maximum.at(high, place, highs)
    return low, high


def extra_discount(log: Log) -> Floats:
    """γ^(duration − 1) for each transition; 1 at γ = 0."""
    if log.duration is None or not log.problem.gamma:
        return np.ones(len(log))
    return np.asarray(log.problem.gamma ** (log.duration - 1))


def sample_weights(log: Log) -> Floats:
    """How many samples each transition counts for: its repeats, or its weight over the mean."""
    if log.weight is None:
        return np.ones(len(log))
    return np.asarray(log.weight / (1 if _repeats(log) else log.weight.mean()))


def complete_cases(log: Log) -> Log:
    """The transitions whose reward is known, weighted to stand for the others too.

    The weights are inverse probabilities, by action and by whether the episode ends.
    """
    if (known := ~np.isnan(log.reward)).all():
        return log
    stratum, weight = 2 * log.action + log.terminated, sample_weights(log)
    whole, seen = (sum_by(stratum, x, 0)[stratum[known]] for x in (weight, weight * known))
    return replace(log[known], weight=weight[known] * whole / seen)


def _repeats(log: Log) -> bool:
    return log.weight is None or not (log.weight % 1).any()


def has_signal(log: Log) -> bool:
    """Whether the log can favour a policy: rewards differ, or are not 0 and episodes end."""
    return bool(np.ptp(log.reward) or (log.reward[0] and log.terminated.any()))
