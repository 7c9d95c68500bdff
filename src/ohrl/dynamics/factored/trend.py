"""A shift in a noisy variable's next value, which changes smoothly with the inputs.

Problem: a stock grows faster when it is larger, and each action takes another amount. A tree needs
many samples to see that, since each of its leaves must learn the noise afresh.
Model: next value = anchor + offset + shift. The shift's mean is a sum of a few terms (`splines`),
and it is rounded up or down at random so as to keep that mean. Only leaves with several offsets
have one.
Method: regress what the tree leaves unexplained, and find the offsets by EM. The shift is kept if
it raises the log likelihood by more than its number of terms (Akaike's criterion).
"""

from dataclasses import dataclass

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, group, sum_by
from ohrl.dynamics.factored.inputs import RARE, Inputs
from ohrl.dynamics.factored.splines import Means, Terms, fit_terms, least_squares
from ohrl.dynamics.factored.tree import Cells, Intended

_SEVERAL = 4
_ROUNDS = 5


@dataclass(frozen=True)
class Trend:
    """The mean shift."""

    terms: Terms
    weights: Floats
    limits: Floats
    """The lowest and the highest that any sample had."""
    shifted: Bools
    """For each node of the tree, whether it applies there."""

    def __call__(self, inputs: Inputs, leaf: Ints) -> tuple[Ints, Floats]:
        """Each row's shift rounded down, and the chance that it is one more."""
        mean = np.clip(self.weights @ self.terms.values(inputs), *self.limits) * self.shifted[leaf]
        whole = np.floor(mean + RARE)
        return whole.astype(np.int64), (mean - whole) * (mean - whole > RARE)


def find_trend(
    cells: Cells, context: Ints, count: Floats, tested: Ints, ordered: Bools
) -> tuple[Trend, Intended] | None:
    """The trend over the tested columns, if the rows show one, and their values without it."""
    leaf, offset = cells.leaf, cells.offset_of[cells.outcome]
    shifted = np.bincount(cells.leaf_of, minlength=len(cells.tree.child)) >= _SEVERAL
    if not cells.target.ordered or not (rows := shifted[leaf]).any():
        return None
    residual = offset - sum_by(leaf, count * offset, 0)[leaf] / sum_by(leaf, count, 0)[leaf]
    first, place = group(context)
    means = Means.of(cells.inputs[first], place[rows], count[rows], residual[rows])
    if len((terms := fit_terms(means, tested, ordered)[0]).product) == 1:
        return None
    weights = least_squares(values := terms.values(means.inputs), means.count, means.mean)
    weights[0] = 0  # the offsets have the constant
    trend = Trend(terms, weights, np.quantile(weights @ values, [0, 1]), shifted)
    chance, intended = _unshifted(cells, count, *trend(cells.inputs, leaf))
    gain = count @ np.log(chance / cells.shares(count)[cells.outcome])
    return (trend, intended) if gain > len(weights) else None


def _unshifted(cells: Cells, count: Floats, whole: Ints, more: Floats) -> tuple[Floats, Intended]:
    """Each row's chance under these shifts, and the two values that it may have had before."""
    row, prior = np.repeat(np.arange(len(count)), 2), np.column_stack([1 - more, more]).ravel()
    shift = (whole[:, None] + [0, 1]).ravel()
    leaf, offset = cells.leaf[row], cells.offset_of[cells.outcome[row]] - shift
    outcome, share = group(leaf * (np.ptp(offset) + 1) + offset - offset.min())[1], prior
    for _ in range(_ROUNDS):
        weight = count[row] * share
        joint = prior * sum_by(outcome, weight, 0)[outcome] / sum_by(leaf, weight, 0)[leaf]
        share = joint / (chance := sum_by(row, joint, 0))[row]
    return chance, Intended.of(row, cells.inputs[row, cells.target.column] - shift, share)
