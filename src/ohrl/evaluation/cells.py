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

from ohrl.arrays import Bools, Floats, Ints, batches

_LEAST_IN_A_CELL, _MOST_ROWS = 10, 50_000
_BATCH = 1 << 14
"""About so many values are searched at once, so that their sums stay in the cache."""
_NOTABLE, _ROUNDING = 0.01, 1e-12
"""The least gain of a variable, as a share of the tree's; and of a split, per unit of weight."""


class _Leaf(NamedTuple):
    """A leaf and its best split. The best of several sorts first."""

    change: float
    """In the squared error."""
    number: int
    column: int
    place: int
    values: Floats
    """For each column, the sorted values of the followed contexts here."""
    rows: Ints
    """Which of those contexts has each value."""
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
    x, terms = columns.take(followed, axis=1), np.vstack([visits, visits * summaries[followed].T])
    least = max(_LEAST_IN_A_CELL, len(followed) // (4 * most))

    def leaf(x: Floats, rows: Ints, contexts: Ints) -> _Leaf:
        gain, column, place = 0.0, 0, 0
        for some in batches(len(x), _BATCH // x.shape[1] + 1):
            if (found := _best_cut(x[some], terms, rows[some], least))[0] > gain:
                gain, column, place = found[0], some.start + found[1], found[2]
        return _Leaf(-gain, next(numbers), column, place, x, rows, contexts)

    order, gains = np.argsort(x), np.zeros(variables.shape[1])
    leaves = [leaf(np.take_along_axis(x, order, axis=1), order, np.arange(len(cell)))]
    while len(leaves) < most and -leaves[0].change > _ROUNDING * visits.sum():
        change, _, j, place, values, rows, contexts = heapq.heappop(leaves)
        gains[owner[j]] -= change
        cut = values[j, place : place + 2].mean()
        own, every = (x[j] <= cut).take(rows), columns[j].take(contexts) <= cut
        for side, some in (own, every), (~own, ~every):
            kept = np.flatnonzero(side).reshape(len(x), -1)
            heapq.heappush(leaves, leaf(values.take(kept), rows.take(kept), contexts[some]))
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


def _best_cut(x: Floats, terms: Floats, rows: Ints, least: int) -> tuple[float, int, int]:
    """The most that a cut lowers the error, its column, and the place of the last row before it.

    `x` has some columns' sorted values, and `rows` the rows that hold them. `terms` has each row's
    weight, and then its weighted summaries.
    """
    size, possible = x.shape[1], np.zeros(x.shape, dtype=bool)
    possible[:, :-1] = x[:, :-1] < x[:, 1:]
    possible[:, : least - 1] = possible[:, -least:] = False
    if not len(at := np.flatnonzero(possible)):
        return 0.0, 0, 0
    sums = terms.take(rows, axis=1)
    sums.cumsum(axis=2, out=sums)
    left, whole = sums.reshape(len(terms), -1).take(at, axis=1), sums[:, 0, -1:]
    excess = left[1:] - whole[1:] / whole[0] * left[0]
    gain = np.einsum("ij,ij->j", excess, excess) * whole[0] / (left[0] * (whole[0] - left[0]))
    return gain.max(), *divmod(int(at[gain.argmax()]), size)
