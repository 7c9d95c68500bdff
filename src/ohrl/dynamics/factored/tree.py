"""A decision tree whose leaves each hold one distribution of a variable's next value.

Problem: group the steps in which a variable behaves alike.
Model: in a leaf, next value = anchor + offset, clipped to the variable's range, and the offset has
one categorical distribution. The *anchor* is 0, the variable or a share of it, another input, or
the variable plus or minus another input. So a leaf can say "is reset to 0", "drifts to its mean"
or "stock + pipe − something", and values need no order unless the data show one.
Method: split greedily while the Dirichlet-multinomial marginal likelihood, times a prior over tests
and anchors, rises.
Source: Chickering, Heckerman and Meek 1997 (Bayesian networks with local structure).
Departures: the anchors; and samples of one state and action are weighted down by their intraclass
correlation, so that a much-sampled exception is left to `contexts` rather than grown a branch.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array
from scipy.special import gammaln

from ohrl.arrays import Bools, Floats, Ints, group, sum_by
from ohrl.dynamics.factored.inputs import RARE, Inputs, Tests, design_weights

MOST_LEAVES = 64
_ACTION_WEIGHT = 3
"""A test is thought this many times as likely to ask about the action as about another input."""
_SHARES, _FEW_VALUES = (0.5, 0.75), 5
"""A variable with more than a few values may keep such a share of itself, as a price does."""
_ANCHORS_TRIED = 2
"""Besides 0 and the variable itself, a split tries this many of its node's best anchors."""


@dataclass(frozen=True)
class Anchors:
    """Sums `own × the variable + sign × another column`, rounded."""

    own: Floats
    sign: Ints
    other: Ints

    def __getitem__(self, anchors: Ints) -> "Anchors":
        return Anchors(self.own[anchors], self.sign[anchors], self.other[anchors])

    def values(self, variable: Inputs, other: Inputs) -> Ints:
        """The sums, given the variable's values and those of the other columns."""
        return np.asarray((self.own * variable + 1 / 2).astype(np.int64) + self.sign * other)


@dataclass(frozen=True)
class Target:
    """A column to predict."""

    column: int
    own: int
    """The column of its value before the step, or −1."""
    size: int
    ordered: bool

    def anchors(self, others: Ints) -> tuple[Anchors, Floats]:
        """The candidates, with the variable itself and 0 first, and the log of each one's prior."""
        others = others[others != self.own] if self.ordered and self.size > 2 else others[:0]
        families: list[list[tuple[float, int, int]]] = [
            [(1, 0, 0)],
            [(0, 0, 0)],
            [(0, 1, j) for j in others],
            [(1, sign, j) for j in others for sign in (1, -1)],
            [(share, 0, 0) for share in _SHARES if self.ordered and self.size > _FEW_VALUES],
        ]
        families = [f for f in families if f and (self.own >= 0 or not f[0][0])]
        prior = [-np.log(len(families) * len(family)) for family in families for _ in family]
        own, *rest = np.concatenate(families).T
        return Anchors(own, *np.array(rest, dtype=np.int64)), np.array(prior)

    def offsets(self, value: Inputs, anchor: Ints, relative: Bools) -> Ints:
        """How values differ from their anchors. `relative` marks anchors that hold the variable."""
        if self.ordered:
            return value - anchor
        return np.where(relative & (value == anchor), -1, value)

    def values(self, offset: Ints, anchor: Ints, clip: bool = True) -> Ints:
        """The next values that these offsets from their anchors give, clipped to the range."""
        if self.ordered:
            return np.clip(anchor + offset, 0, self.size - 1) if clip else anchor + offset
        return np.where(offset < 0, anchor, offset)


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root. Node i passes a row that meets test i to `child[i]`, others to the next.

    A leaf has the child −1, and is known by its number among the nodes.
    """

    tests: Tests
    child: Ints
    anchors: Anchors

    def leaves(self, inputs: Inputs) -> Ints:
        """The leaf of each row."""
        leaf, waiting = np.zeros(len(inputs), dtype=np.int64), [(0, np.arange(len(inputs)))]
        while waiting:
            node, rows = waiting.pop()
            if (child := self.child[node]) < 0:
                leaf[rows] = node
            elif len(rows):
                values = inputs[rows, self.tests.column[node]]
                passed = (values >= self.tests.low[node]) & (values <= self.tests.high[node])
                waiting += [(child, rows[passed]), (child + 1, rows[~passed])]
        return leaf

    def merged(self, marked: Bools) -> tuple["Tree", Bools]:
        """The tree with one leaf for each branch whose leaves are all marked, and its new marks.

        Its anchor holds the whole variable or none of it, since a rounded share is jagged.
        """
        marked, kept = marked.copy(), np.ones(len(marked), dtype=bool)
        for node in np.flatnonzero(self.child >= 0)[::-1]:
            marked[node] = marked[children := self.child[node] + np.arange(2)].all()
            kept[children] = not marked[node]
        child = np.where(marked | (self.child < 0), -1, np.cumsum(kept)[self.child] - 1)
        own = np.where(marked, np.ceil(self.anchors.own), self.anchors.own)
        anchors = replace(self.anchors, own=own)[np.flatnonzero(kept)]
        return Tree(self.tests[kept], child[kept], anchors), marked[kept]

    def anchor(self, target: Target, inputs: Inputs, leaf: Ints) -> Ints:
        """The value of each row's anchor."""
        anchors = self.anchors[leaf]
        return anchors.values(inputs[:, target.own], inputs[np.arange(len(inputs)), anchors.other])


class Cells:
    """Rows by their leaf, and by their *outcome*: the leaf with an offset."""

    def __init__(self, target: Target, tree: Tree, inputs: Inputs, by_action: bool = False) -> None:
        """With `by_action`, each action has leaves of its own, which are not the tree's numbers."""
        self.target, self.tree, self.inputs = target, tree, inputs
        self.leaf = leaf = tree.leaves(inputs)
        self.anchor, relative = tree.anchor(target, inputs, leaf), tree.anchors.own[leaf] > 0
        offset = target.offsets(inputs[:, target.column], self.anchor, relative)
        if by_action:
            self.leaf = leaf = leaf + len(tree.child) * inputs[:, 0]
        first, self.outcome = group(leaf * (np.ptp(offset) + 1) + offset - offset.min())
        self.leaf_of, self.offset_of = leaf[first], offset[first]

    def shares(self, weight: Floats, outcome: Ints | None = None) -> Floats:
        """Each outcome's share of its leaf's weight. The weights are the rows', by default."""
        each = sum_by(self.outcome if outcome is None else outcome, weight, 0)
        return each / sum_by(self.leaf_of, each, 0)[self.leaf_of]


@dataclass(frozen=True)
class TreeRows:
    """Distinct samples. Those of one *context* differ in nothing but the target."""

    inputs: Inputs
    count: Floats
    context_count: Floats
    mechanism: Ints
    """Equal where actions have the same relevant variables. Others are parted first."""

    def __getitem__(self, rows: Ints | slice) -> "TreeRows":
        return TreeRows(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Intended:
    """Rows with the values that they drew before a barrier or a shift. A row may have several."""

    origin: Ints
    value: Ints
    """It may lie outside the variable's range."""
    share: Floats

    @classmethod
    def of(cls, origin: Ints, value: Ints, share: Floats) -> "Intended":
        """In the order of the rows, and without the values that are very unlikely."""
        some = np.flatnonzero(share >= RARE / np.bincount(origin)[origin])
        some = some[np.argsort(origin[some], kind="stable")]
        origin, share = origin[some], share[some]
        return cls(origin, value[some], share / sum_by(origin, share, 0)[origin])

    def applied(self, rows: TreeRows, target: Target) -> TreeRows:
        """The rows with these values for the target."""
        rows = rows[self.origin]
        rows.inputs[:, target.column] = self.value
        return replace(rows, count=rows.count * self.share)


def grow(target: Target, rows: TreeRows, columns: Ints, ordered: Bools) -> tuple[Tree, Floats]:
    """The tree over these columns, and each row's weight as an independent sample of its leaf."""
    search = _Search(target, rows, columns, ordered)
    nodes, splits, weights = [np.arange(len(rows.count))], [], np.zeros(len(rows.count))
    for members in nodes:  # it grows on the way
        weights[members] = weight = search.weights(members)
        anchor, test = search.best(members, weight, may_split=len(nodes) < 2 * MOST_LEAVES - 1)
        splits.append((anchor, test, -1 if test < 0 else len(nodes)))
        if test >= 0:
            passed = search.passed[members, test] > 0
            nodes += [members[passed], members[~passed]]
    anchor, test, child = np.array(splits).T
    tests = Tests(*(np.append(array, 0)[test] for array in vars(search.tests).values()))
    return Tree(tests, child, search.anchors[anchor]), weights


class _Search:
    """Scores the anchors and the splits of a node, which is given as its rows' positions."""

    def __init__(self, target: Target, rows: TreeRows, columns: Ints, ordered: Bools) -> None:
        inputs, self._rows, self._size = rows.inputs, rows, max(target.size, 2)
        self.tests = Tests.on(inputs, columns, ordered)
        self.passed = self.tests.passed(inputs).astype(np.float64)
        varying = np.unique(self.tests.column)
        self.anchors, self._prior = anchors, _ = target.anchors(varying[ordered[varying]])
        values = anchors.values(inputs[:, [target.own]], inputs[:, anchors.other])
        offsets = target.offsets(inputs[:, [target.column]], values, anchors.own > 0)
        offsets -= offsets.min(axis=0)
        self._width = int(offsets.max()) + 1
        self._outcome = offsets + self._width * np.arange(len(self._prior))

    def weights(self, members: Ints) -> Floats:
        """The rows' weights, given the correlation within this node's contexts."""
        count, whole = self._rows.count[members], self._rows.context_count[members]
        share, repeated = count / whole, whole >= 2
        if not repeated.any():
            return count
        agree = (count[repeated] - 1) / (whole[repeated] - 1)
        within = share[repeated] @ agree / share[repeated].sum()
        between = (self._counts(members, share / share.sum()) ** 2).sum(axis=1).max()
        correlation = np.clip((within - between + 1e-9) / (1 - between + 1e-9), 0, 1)
        return design_weights(count, whole, correlation)

    def best(self, members: Ints, weight: Floats, may_split: bool) -> tuple[int, int]:
        """The node's best anchor, and the test to split it by, or −1 if it is better as a leaf."""
        counts = self._counts(members, weight)
        score = (
            log_evidence(counts, self._size).sum(axis=1) - gammaln(1 + weight.sum()) + self._prior
        )
        anchor = int(np.argmax(score >= score.max() - 1e-9))
        pure = np.count_nonzero(counts[anchor]) == 1 and not np.ptp(self._rows.mechanism[members])
        if pure or not may_split or not len(self.tests.column):
            return anchor, -1
        tried = np.union1d(np.argsort(-score)[:_ANCHORS_TRIED], np.arange(min(2, len(score))))
        split = self._split_scores(members, weight, tried)
        test = int(split.argmax())
        return anchor, test if split[test] > score[anchor] else -1

    def _counts(self, members: Ints, weight: Floats) -> Floats:
        """The weight of each offset (column) from each anchor (row)."""
        anchors = len(self._prior)
        flat = self._outcome[members].ravel()
        return sum_by(flat, np.repeat(weight, anchors), anchors * self._width).reshape(anchors, -1)

    def _split_scores(self, members: Ints, weight: Floats, anchors: Ints) -> Floats:
        """The log posterior of splitting by each test, each side taking its best anchor."""
        outcomes = self._outcome[np.ix_(members, anchors)].ravel()
        first, place = group(outcomes)
        entries = np.repeat(weight, len(anchors))
        by_outcome = csc_array((entries, place, np.arange(0, len(place) + 1, len(anchors))))
        passed = self.passed[members]
        passing = passed.sum(axis=0)
        useful = np.flatnonzero((passing > 0) & (passing < len(members)))
        scores = np.full(len(passing), -np.inf)
        if len(useful):
            yes = np.asarray(by_outcome @ passed[:, useful])
            no = np.maximum(sum_by(place, entries, 0)[:, None] - yes, 0)
            starts = np.searchsorted(outcomes[first], anchors * self._width)
            sides = np.hstack([yes, no])
            likelihood = (
                np.add.reduceat(log_evidence(sides, self._size), starts)
                + self._prior[anchors, None]
            )
            best = likelihood.max(axis=0) - gammaln(1 + sides.sum(axis=0) / len(anchors))
            scores[useful] = best.reshape(2, -1).sum(axis=0) + _prior(self.tests.column[useful])
        if np.ptp(mechanism := self._rows.mechanism[members]):
            tests = useful[self.tests.column[useful] == 0]
            each = np.array([passed[mechanism == k][:, tests].mean(axis=0) for k in set(mechanism)])
            if len(parting := tests[(each % 1 == 0).all(axis=0)]):
                scores[parting[scores[parting].argmax()]] = np.inf
        return scores


def log_evidence(counts: Floats, size: int) -> Floats:
    """Each offset's part of a leaf's log marginal likelihood, with one pseudo-count in all."""
    return np.asarray(gammaln(counts + 1 / size) - gammaln(1 / size))


def _prior(column: Ints) -> Floats:
    """The log prior odds of each split, if a column is drawn first and then one of its tests."""
    tests = np.bincount(column)
    weight = (tests > 0).astype(np.float64)
    weight[0] *= _ACTION_WEIGHT
    return np.asarray(np.log(weight[column] / weight.sum() / tests[column] / 2))
