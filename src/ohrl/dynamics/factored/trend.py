"""A shift in a noisy variable's next value, which changes smoothly with the inputs.

Problem: a stock grows faster when it is larger, and each action takes another amount. A tree needs
many samples to see that, since each of its leaves must learn the noise afresh.
Model: next value = anchor + offset + shift, clipped to the range. Only noisy steps have a shift.
Its mean is a Gaussian process over the action and the inputs that `splines` selects, and it is
rounded up or down at random so as to keep that mean.
Method: merge the tree's noisy leaves. Find the offsets by EM, and regress what they leave over, in
turn; a value at an end of the range is censored. Then grow the tree again on the unshifted values.
It is kept if it beats the first tree and its `contexts` in marginal likelihood. The rounding blurs
every distribution a little, so the contexts win in the end unless the trend is right.
Source: Buckley and James 1979 (regression with censored data).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln, xlogy

from ohrl.arrays import Bools, Floats, Ints, group, spans, sum_by
from ohrl.dynamics.factored.inputs import RARE, Inputs, hashed
from ohrl.dynamics.factored.splines import Means, fit_terms
from ohrl.dynamics.factored.tree import Cells, Intended, Tree, log_evidence
from ohrl.dynamics.smooth.inputs import Encoding
from ohrl.dynamics.smooth.process import Process, regress_means

_SEVERAL = 4
"""A leaf is noisy if it has so many offsets."""
_EM_ROUNDS, _REGRESSIONS = 5, 2
_DEEPEST = 16
"""A censored value lies at most so many offsets past the end of the range."""


@dataclass(frozen=True)
class Trend:
    """The mean shift."""

    parents: Ints
    """The columns that it clearly depends on."""
    encoding: Encoding
    process: Process
    limits: Floats
    """The lowest and the highest mean that it gives any sample."""
    tree: Tree
    shifted: Bools
    """For each node of that tree, whether its steps are noisy."""

    def __call__(self, inputs: Inputs) -> tuple[Ints, Floats, Floats]:
        """Each row's shift rounded down, the chance of one more, and the samples behind it."""
        first, same = _distinct(inputs, self.encoding.column)
        mean, deviation = self.process(self.encoding(inputs[first].astype(np.float64)))
        shifted = self.shifted[self.tree.leaves(inputs)]
        mean = np.clip(mean[same], *self.limits) * shifted
        samples = np.where(shifted, (self.process.noise / deviation[same]) ** 2, np.inf)
        whole = np.floor(mean + RARE)
        return whole.astype(np.int64), (mean - whole) * (mean - whole > RARE), samples


@dataclass(frozen=True)
class TrendFit:
    """A trend, and the rows that it was fitted to."""

    trend: Trend
    inputs: Inputs
    count: Floats
    response: Floats
    """NaN in a row that has no shift."""

    def redrawn(self, count: Floats) -> Trend:
        """The trend if the rows had these counts, as in a bootstrap.

        Their mean stays as it was, since the offsets take up any change in it.
        """
        rows, trend = ~np.isnan(self.response), self.trend
        now, before = (
            np.average(self.response[rows], weights=n[rows]) for n in (count, self.count)
        )
        response = self.response - now + before
        process, limits, _ = _regressed(self.inputs, count, response, trend.encoding, trend.process)
        return replace(trend, process=process, limits=limits)


def find_trend(
    cells: Cells, count: Floats, tested: Ints, ordered: Bools, grow: Callable[[Intended], Tree]
) -> tuple[TrendFit, Tree, Intended, float] | None:
    """The trend over the tested columns, if any, and the tree and the values without it.

    The last result is its gain in log marginal likelihood over the tree of `cells`.
    """
    noisy = np.bincount(cells.leaf_of, minlength=len(cells.tree.child)) >= _SEVERAL
    if not cells.target.ordered or not (rows := noisy[cells.leaf]).any():
        return None
    tree, shifted = cells.tree.merged(noisy)
    merged = Cells(cells.target, tree, inputs := cells.inputs)
    offsets, process = _Offsets(merged, count, rows), None
    terms = fit_terms(_means(inputs, tested, count, offsets.response), tested, ordered)[0]
    if not len(parents := np.unique(terms.tests.column[1:])):
        return None
    encoding = _encoding(inputs[rows], np.union1d(parents, tested[tested == 0]), ordered)
    for _ in range(_REGRESSIONS):
        process, limits, parameters = _regressed(inputs, count, offsets.response, encoding, process)
        fit = TrendFit(
            Trend(parents, encoding, process, limits, tree, shifted),
            inputs,
            count,
            offsets.response,
        )
        offsets = _Offsets(merged, count, rows, fit.trend)
    tree = grow(offsets.intended)
    offsets = _Offsets(Cells(cells.target, tree, inputs), count, rows, fit.trend)
    gain = offsets.merit - parameters - _Offsets(cells, count, np.zeros_like(rows)).merit
    return fit, tree, offsets.intended, gain


def _regressed(
    inputs: Inputs, count: Floats, response: Floats, encoding: Encoding, earlier: Process | None
) -> tuple[Process, Floats, float]:
    """The process, the range of its means in these rows, and its effective number of parameters."""
    means = _means(inputs, encoding.column, count, response)
    x = encoding(means.inputs.astype(np.float64))
    process, parameters = regress_means(x, means.mean, means.count, means.spread.sum(), earlier)
    return process, np.quantile(process(x).mean.astype(np.float64), [0, 1]), parameters


def _distinct(inputs: Inputs, columns: Ints) -> tuple[Ints, Ints]:
    """The rows grouped by their values in some columns."""
    return group(hashed(inputs, np.isin(np.arange(inputs.shape[1]), columns)))


def _means(inputs: Inputs, columns: Ints, count: Floats, response: Floats) -> Means:
    """The mean response for each combination of values in these columns."""
    (first, place), rows = _distinct(inputs, columns), ~np.isnan(response)
    return Means.of(inputs[first], place[rows], count[rows], response[rows])


def _encoding(inputs: Inputs, columns: Ints, ordered: Bools) -> Encoding:
    """The process's inputs. Actions have indicators too, since their order may mean nothing."""
    table = inputs[:, columns].astype(np.float64)
    sizes = inputs[:, columns].max(axis=0) + 1 + 2 * ~ordered[columns]  # room for unseen labels
    sizes[ordered[columns] & (columns > 0)] = 0
    found = Encoding.of(table, sizes, ordered[columns])
    return replace(found, column=columns[found.column])


class _Offsets:
    """Each leaf's offsets under a trend, by EM over the shifts and offsets that fit each row."""

    def __init__(
        self, cells: Cells, count: Floats, noisy: Bools, trend: Trend | None = None
    ) -> None:
        least, more = trend(cells.inputs)[:2] if trend else (0 * cells.leaf, 0 * count)
        row, up = np.nonzero(prior := np.column_stack([1 - more, more]))
        prior, shift, leaf = prior[row, up], least[row] + up, cells.leaf[row]
        offset = cells.offset_of[cells.outcome[row]] - shift
        one, exact = group(leaf * (np.ptp(offset) + 1) + offset - offset.min())
        leaf_of, offset_of, value = leaf[one], offset[one], cells.inputs[row, cells.target.column]
        below, above = (
            _DEEPEST * (noisy[row] & (value == end)) for end in (0, cells.target.size - 1)
        )
        low = np.maximum(exact - below, np.searchsorted(leaf_of, leaf))
        ways = np.minimum(exact + above + 1, np.searchsorted(leaf_of, leaf, "right")) - low
        row, prior, shift, exact = (np.repeat(x, ways) for x in (row, prior, shift, exact))
        share = prior * (exact == (outcome := spans(low, ways)))
        for _ in range(_EM_ROUNDS):
            drawn = sum_by(outcome, count[row] * share, 0)
            usual = drawn / (whole := sum_by(leaf_of, drawn, 0))[leaf_of]
            chance = sum_by(row, joint := prior * usual[outcome], 0)
            share = joint / chance[row]
        marginal = log_evidence(drawn, cells.target.size).sum() - gammaln(1 + whole).sum()
        self.merit = float(count @ np.log(chance) + marginal - xlogy(drawn, usual).sum())
        """The log likelihood, less the price of the offsets' chances by the tree's own measure."""
        self.intended = Intended.of(row, cells.anchor[row] + offset_of[outcome], share)
        moved = sum_by(row, share * (offset_of[outcome] + shift), 0)
        moved -= sum_by(leaf_of, usual * offset_of, 0)[cells.leaf]
        self.response = np.where(noisy, moved, np.nan)
        """Each unclipped value, less its anchor and the mean offset; NaN if it is not noisy."""
