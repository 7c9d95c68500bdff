"""Confounders that a log holds though the state leaves them out: time, and the group.

Each is added to the state if decisions depend on it, given the state. Outcomes cannot settle that,
since an action that was rolled out takes the credit for whatever else changed. The step number is
also added if only outcomes depend on it, because a value from the first step depends on that.
The tests are chi-squared tests of the residuals' sums over periods.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

from ohrl.arrays import Floats, Ints, sum_by
from ohrl.evaluation.estimator import Models
from ohrl.evaluation.sample import Added, Sample, added_number

STEP_NUMBER, GROUP = "the step number", "the group"
_PERIODS = (2, 8, 64)
"""Time is divided into at most so many periods, in turn."""
_LEVEL = 1e-3
_HOUR, _EARLIEST_DATE = 3.6e12, 1e16
"""Dates are in nanoseconds."""


def next_confounder(estimator: Models, strict: bool = False) -> tuple[str, Added] | None:
    """The first thing that the sample should be adjusted for, and its variables.

    If `strict`, any clock counts on which only the outcomes depend.
    """
    sample, tested = estimator.sample, list[Floats]()
    residuals = cache(partial(_outcome_residuals, estimator))
    for name, times in _clocks(sample):
        if name in sample.space.names or not np.ptp(times):
            continue
        if any(np.ptp(times - other) == 0 for other in tested):
            continue
        tested.append(times)
        distinct, tick = np.unique(times, return_inverse=True)
        tests: list[Callable[[Ints], float]] = [partial(_decisions, estimator)]
        if strict or name == STEP_NUMBER:
            tests.append(lambda period: _outcomes(residuals(), period))
        if any(_over_periods(test, tick) < _LEVEL for test in tests) and not _in_state(
            sample, times
        ):
            after = sample.following(tick, np.minimum(tick + 1, len(distinct) - 1))
            return name, {added_number(name): (times, distinct[after])}
    shares = _group_shares(sample)
    return (GROUP, shares) if shares and _decisions(estimator, sample.unit) < _LEVEL else None


def _clocks(sample: Sample) -> Iterator[tuple[str, Floats]]:
    """Cycles come before the calendar, whose trend would not follow them."""
    yield STEP_NUMBER, sample.step.astype(np.float64)
    if (time := sample.log.time) is None:
        return
    if np.abs(time).max() > _EARLIEST_DATE:
        if np.ptp(time) > 3 * 24 * _HOUR:
            yield "the time of day", time // _HOUR % 24
        time = time / (24 * _HOUR)
    if np.ptp(time) > 3 * 7:
        yield "the day of the week", time // 1 % 7
    yield "the calendar", time


def _group_shares(sample: Sample) -> Added:
    """For single decisions, each action's share in the group.

    Where most groups take only one action, that is taken to have been assigned by group at random.
    """
    log = sample.log
    if log.group is None or sample.discount.any() or f"{GROUP} 0" in sample.space.names:
        return {}
    pairs = np.unique(sample.unit * len(log.problem.actions) + log.action)
    mixed = np.bincount(pairs // len(log.problem.actions))[sample.unit] > 1
    return sample.action_shares(sample.unit, GROUP) if mixed.mean() >= 0.5 else {}


def _in_state(sample: Sample, times: Floats) -> bool:
    """Whether some variable is this clock, in whatever unit."""
    points = sample.space.numbers(sample.points)
    with np.errstate(all="ignore"):
        return any(abs(np.corrcoef(x[sample.source], times)[0, 1]) > 1 - 1e-9 for x in points.T)


def _decisions(estimator: Models, period: Ints) -> float:
    """The p-value of the actions taken in each period, given the states."""
    sample, b = estimator.sample, estimator.behaviour
    repeats, periods = sample.repeats[sample.unit], period.max() + 1
    rows = csr_array((repeats, (period, sample.source)), (periods, len(b)))
    taken = csr_array((repeats, (period, sample.log.action)), (periods, b.shape[1]))
    expected, variance = np.asarray(rows @ b), np.asarray(rows @ (b * (1 - b)))
    enough = variance.sum(axis=0) > 0
    if b.shape[1] == 2:  # the second action tells the same as the first
        enough[1] = False
    return _p_value((taken.toarray() - expected)[:, enough], variance[:, enough] + 0.5)


def _outcome_residuals(estimator: Models) -> list[tuple[Floats, Floats, Floats, float]]:
    """For rewards and outcomes: the residuals, two estimates of their variances, and rounding."""
    sample, logged = estimator.sample, estimator.logged
    squares = sample.weight**2 / sample.repeats[sample.unit]
    rounding = len(squares) * (1e-9 * (np.ptp(logged.outcome) + abs(logged.value))) ** 2
    pairs = (estimator.reward, estimator.mean_reward), (logged.outcome, logged.expected)
    return [
        (sample.weight * residual, squares * residual**2, squares * variance, rounding)
        for residual, variance in (_residuals(*pair) for pair in pairs)
    ]


def _outcomes(residuals: list[tuple[Floats, Floats, Floats, float]], period: Ints) -> float:
    """The p-value of the outcomes in each period, given the states and actions."""
    p_values = []
    for *columns, rounding in residuals:
        sums, seen, usual = (sum_by(period, np.asarray(column), 0) for column in columns)
        # Rare outcomes make either estimate of a period's variance too small at times.
        p_values.append(_p_value(sums, np.maximum(seen, usual) + rounding))
    return 2 * min(p_values)


def _residuals(outcome: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """The residuals about their mean among like predictions, and their variance there."""
    edges = np.quantile(expected, np.linspace(0, 1, int(len(expected) ** 0.4) + 1))
    like = np.searchsorted(edges, expected)

    def mean(amounts: Floats) -> Floats:
        return np.asarray((sum_by(like, amounts, 0) / np.bincount(like).clip(1))[like])

    residual = outcome - expected - mean(outcome - expected)
    return residual, mean(residual**2)


def _over_periods(test: Callable[[Ints], float], tick: Ints) -> float:
    """The test's least p-value over the divisions into periods, with Bonferroni's correction."""
    counts = np.bincount(tick)
    middle = (counts.cumsum() - counts / 2) / len(tick)
    periods = [(middle * k).astype(np.int64) for k in _PERIODS if k < len(counts)]
    periods += [np.arange(len(counts))] * (len(counts) <= _PERIODS[-1])
    return len(periods) * min(test(period[tick]) for period in periods)


def _p_value(sums: Floats, variances: Floats) -> float:
    """The p-value of independent sums that should each be 0."""
    shown = variances > 0
    return float(chdtrc(max(shown.sum() - 1, 1), np.sum(sums[shown] ** 2 / variances[shown])))
