"""A log in independent *units*, which resampling and cross-validation keep whole."""

from math import ceil

import numpy as np

from ohrl.arrays import Ints, group
from ohrl.logs.log import Log

FEWEST_UNITS = 10
_STRETCHES = 100


def units(log: Log) -> Ints:
    """Each transition's unit, numbered from 0: its group, or else its episode, or else itself.

    Where there are too few episodes, the log is cut into stretches, which the Markov property makes
    nearly independent.
    """
    for labels in (log.group, np.arange(len(log)) if log.episode is None else log.episode):
        if labels is not None and len(labels):
            distinct, unit = group(labels - labels.min())
            if len(distinct) >= FEWEST_UNITS:
                return unit
    return np.arange(len(log)) // ceil(len(log) / _STRETCHES)


def folds(log: Log, count: int, seed: int) -> Ints:
    """Each transition's fold, of at most `count`. The units are dealt at random."""
    return dealt(units(log), count, seed)


def dealt(unit: Ints, count: int, seed: int) -> Ints:
    """The fold of each of these units, which are numbered from 0. The folds get equally many."""
    order: Ints = np.random.default_rng([seed, count]).permutation(unit.max() + 1)
    return order[unit] % count


def thinned(log: Log, most: int, seed: int) -> Log:
    """The log, or if it is longer than `most`, random units of about that many transitions."""
    if len(log) <= most:
        return log
    unit = units(log)
    place = np.random.default_rng(seed).permutation(unit.max() + 1)[unit]
    return log[place <= np.partition(place, most)[most]]
