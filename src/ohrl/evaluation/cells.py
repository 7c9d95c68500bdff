"""Cells of similar contexts: the leaves of a regression tree with several outputs.

Method: always split the leaf where that most lowers the weighted squared error, halfway between
two values of one variable. An unknown value counts as the greatest, or as the least.
Source: Breiman, Friedman, Olshen and Stone 1984. scikit-learn grows the same tree, but takes far
longer to load than a verdict takes to grow one.
"""

import heapq
from itertools import count
from typing import NamedTuple

import numpy as np

from ohrl.arrays import Bools, Floats, Ints

_LEAST_IN_A_CELL, _MOST_ROWS = 10, 50_000
_NOTABLE, _ROUNDING = 0.01, 1e-12
"""The least gain of a variable, as a share of the tree's; and of a split, per unit of weight."""


class _Leaf(NamedTuple):
    """A leaf and its best split. The best of several sorts first."""

    change: float
    """In the squared error."""
    number: int
    column: int
    cut: float
    rows: Ints
    """For each column, the followed contexts here in its order."""
    contexts: Ints


def cells(
    variables: Floats, summaries: Floats, followed: Ints, visits: Floats
) -> tuple[Ints, Bools]:
    """Each context's leaf in a tree of the standardised summaries, and the variables that matter.

    The tree is grown on the `followed` contexts, so that every leaf has some.
    """
    stride, cell = len(followed) // _MOST_ROWS + 1, np.zeros(len(variables), dtype=np.int64)
    followed, visits = followed[::stride], visits[::stride]
    if (most := int(np.sqrt(len(followed)) / 2)) < 2:
        return cell, np.ones(variables.shape[1], dtype=bool)
    (columns, owner), numbers = _columns(variables), count()
    x, terms = columns[:, followed], np.vstack([visits, visits * summaries[followed].T])
    least = max(_LEAST_IN_A_CELL, len(followed) // (4 * most))

    def leaf(rows: Ints, contexts: Ints) -> _Leaf:
        splits = [(*_best_cut(x[j], terms, own, least), j) for j, own in enumerate(rows)]
        gain, cut, column = max(splits, key=lambda split: split[0])
        return _Leaf(-gain, next(numbers), column, cut, rows, contexts)

    leaves, gains = [leaf(np.argsort(x), np.arange(len(cell)))], np.zeros(variables.shape[1])
    while len(leaves) < most and -leaves[0].change > _ROUNDING * visits.sum():
        change, _, j, cut, rows, contexts = heapq.heappop(leaves)
        gains[owner[j]] -= change
        own, every = x[j].take(rows) <= cut, columns[j, contexts] <= cut
        for side, some in (own, every), (~own, ~every):
            heapq.heappush(leaves, leaf(rows[side].reshape(len(x), -1), contexts[some]))
    for k, each in enumerate(sorted(leaves, key=lambda each: each.number)):
        cell[each.contexts] = k
    return cell, gains > _NOTABLE * gains.sum()


def _columns(variables: Floats) -> tuple[Floats, Ints]:
    """A row for each variable, another for each that is ever unknown, and the variable of each.

    Values are rounded to single precision, so that no cut parts two that differ by rounding.
    """
    gappy, far = np.flatnonzero(np.isnan(variables).any(axis=0)), float(np.finfo(np.float32).max)
    rounded = variables.T.clip(-far, far).astype(np.float32).astype(np.float64)
    columns = np.vstack([np.fmin(rounded, far), np.fmax(rounded[gappy], -far)])
    return columns, np.append(np.arange(len(rounded)), gappy)


def _best_cut(x: Floats, terms: Floats, rows: Ints, least: int) -> tuple[float, float]:
    """The most that cutting these rows, which are sorted by x, lowers the error; and where.

    `terms` holds each row's weight, and then its weighted summaries.
    """
    x, last = x.take(rows), len(rows) - least
    if last < least or not len(at := np.flatnonzero(x[least - 1 : last] < x[least : last + 1])):
        return 0.0, 0.0
    sums, at = terms.take(rows, axis=1).cumsum(axis=1), at + least - 1
    left, whole = sums.take(at, axis=1), sums[:, -1:]
    excess = left[1:] - whole[1:] / whole[0] * left[0]
    gain = np.einsum("ij,ij->j", excess, excess) * whole[0] / (left[0] * (whole[0] - left[0]))
    best = gain.argmax()
    return gain[best], (x[at[best]] + x[at[best] + 1]) / 2
