"""Fitting one variable's `Conditional` to its samples.

Each leaf of its tree is refined three times: into its contexts, those into their actions, and those
into single abstract pairs. A group with n samples, of which nₑ had the offset e, gets

    P(e) = (nₑ + κ θ(e)) / (n + κ)

where θ is the distribution of the rest of the wider group, and κ is the group's own (`contexts`).
So an action's slight effect, or a single exception, shows though it won no place in the contexts.
Once a group's own samples outweigh κ, it drops the rare offsets that none of them showed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import gammaln

from ohrl.arrays import Bools, Floats, Ints, group, spans, sum_by
from ohrl.dynamics.factored import contexts
from ohrl.dynamics.factored.barriers import Barriers, BarrierSearch
from ohrl.dynamics.factored.conditional import Conditional, Structure
from ohrl.dynamics.factored.inputs import RARE, Columns, Inputs, design_weights, hashed
from ohrl.dynamics.factored.tree import Cells, Intended, Target, Tree, TreeRows, grow
from ohrl.dynamics.factored.trend import Trend, TrendFit, find_trend

_ENDLESS = 1e12
"""The samples that a leaf counts for, so that none of a context's own are taken out of it."""
MOST_OFFSETS = 256
"""A leaf lends only its likeliest offsets."""
MOST_SEARCHED = 20_000
"""A tree is grown on about this many distinct rows at most. Everything else uses them all."""


class ConditionalFit:
    """What a target depends on, and the rows from which to estimate its distributions.

    Each row of `inputs` has `count` samples. `parents` marks the columns that it may depend on.
    `mechanism` has a number for each action, equal where actions have the same relevant variables.
    """

    def __init__(
        self,
        columns: Columns,
        target: Target,
        parents: Bools,
        inputs: Inputs,
        count: Floats,
        mechanism: Ints,
    ) -> None:
        self._columns, self._target, self._parents = columns, target, parents
        starts = columns.starts(parents, arrival=target.column == columns.ended)
        context = group(hashed(inputs, starts[0]))[1]
        one, row = group(context * target.size + inputs[:, target.column])
        self._shares = csr_array((np.ones(len(row)), (row, np.arange(len(row)))))
        """How much of each given row (column) is in each of `_rows`."""
        inputs, count, context = inputs[one], sum_by(row, count, 0), context[one]
        self._rows = TreeRows(inputs, count, _totals(context, count), mechanism[inputs[:, 0]])
        self._cells, self._weight = self._grown(self._rows)
        self._barriers: Barriers | None = None
        self._trend_fit: tuple[TrendFit, csr_array] | None = None
        """With the `_shares` of its rows."""
        if len(one) > context.max() + 1:  # contexts are exact if none of them is random
            self._allow_for_barriers()
            self._allow_for_a_trend(starts[0])
        self._structure = _refinements(self._cells, self._rows.count, self._weight, starts)

    def _allow_for_barriers(self) -> None:
        """Grow the tree again on the intended values, if there are barriers.

        A context's samples may agree for other reasons, so the evidence must hold for as many
        independent samples as the new tree finds them to be worth.
        """
        if self._target.own < 0:
            return
        cells = Cells(self._target, self._cells.tree, self._rows.inputs, by_action=True)
        search = BarrierSearch(cells, self._rows.count, self._weight)
        state = np.isin(np.arange(len(self._parents)), self._columns.state)
        if (kept := search.columns(state & self._parents)).any():
            barriers, intended = search.explained(kept)
            cells, weight = self._grown(intended.applied(self._rows, self._target))
            if search.shown(kept, sum_by(intended.origin, weight, 0)):
                self._adopt(intended)
                self._barriers, self._cells, self._weight = barriers, cells, weight

    def _allow_for_a_trend(self, given: Bools) -> None:
        """Take the shift out of the values, if there is one. The `given` columns make contexts."""

        def regrown(intended: Intended) -> Tree:
            return self._grown(intended.applied(self._rows, self._target))[0].tree

        tested, ordered = np.flatnonzero(self._parents), self._columns.ordered
        if not (found := find_trend(self._cells, self._rows.count, tested, ordered, regrown)):
            return
        fit, tree, intended, gain = found
        if gain > _gain_from_contexts(self._cells, self._rows.count, given):
            self._trend_fit = fit, self._shares
            self._adopt(intended)
            self._cells = Cells(self._target, tree, self._rows.inputs)
            self._weight = self._weight[intended.origin] * intended.share

    def _trend(self, drawn: Floats | None) -> Trend | None:
        if self._trend_fit is None:
            return None
        fit, shares = self._trend_fit
        return fit.trend if drawn is None else fit.redrawn(shares @ drawn)

    def _adopt(self, intended: Intended) -> None:
        self._rows = intended.applied(self._rows, self._target)
        self._shares = csr_array(diags_array(intended.share) @ self._shares[intended.origin])

    def _grown(self, rows: TreeRows) -> tuple[Cells, Floats]:
        """The rows in their tree, and their weights as independent samples of its leaves."""
        some, tested = rows[:MOST_SEARCHED], np.flatnonzero(self._parents)  # in their hashes' order
        tree, weight = grow(self._target, some, tested, self._columns.ordered)
        cells = Cells(self._target, tree, rows.inputs)
        return cells, weight if len(weight) == len(rows.count) else rows.count

    def estimate(self, drawn: Floats | None = None) -> Conditional:
        """The distributions. A bootstrap's counts stand in, but not in the choice of any κ."""
        cells, structure, own = self._cells, self._structure, self._rows.count
        counts = [own] if drawn is None else [own, np.asarray(self._shares @ drawn)]
        levels = [structure.keys(k, cells.inputs, cells.leaf) for k in range(len(structure.kept))]
        (rows, keys), whole = levels[0], np.ones(len(own))
        whole[rows] = _totals(group(keys)[1], own[rows])
        worth = design_weights(np.ones(len(whole)), whole, 1 / (1 + structure.strength[cells.leaf]))
        strengths: dict[int, Floats] = {}
        for count in counts:
            groups = _Groups(cells, count, count * worth, structure.strength)
            for level, (rows, keys) in enumerate(levels):
                if len(rows):
                    strengths[level] = groups.refine(rows, keys, level > 0, strengths.get(level))
        table, order = groups.table, np.argsort(groups.keys)
        found = groups.keys[order], len(structure.strength) + order, 1 / (1 - groups.certainty) - 1
        entries = table.bounds, cells.offset_of[table.outcome], table.chance
        trend = self._trend(drawn)
        return Conditional(self._target, structure, trend, self._barriers, *found, *entries)


def _refinements(cells: Cells, count: Floats, weight: Floats, starts: list[Bools]) -> Structure:
    """The tree with the columns that split each leaf into contexts, chosen from one of `starts`."""
    tree, inputs, usual = cells.tree, cells.inputs, cells.shares(weight)[cells.outcome]
    kept = np.zeros((3, len(tree.child), inputs.shape[1]), dtype=bool)
    strength = np.full(len(tree.child), contexts.STRENGTHS[-1])
    if (mixed := usual < 1).any():
        one, leaf = group(cells.leaf[mixed])
        likelihood = _likelihood(leaf, cells.outcome[mixed], count[mixed], usual[mixed])
        nodes = cells.leaf[mixed][one]
        chosen, strength[nodes] = contexts.select(inputs[mixed], leaf, starts, likelihood)
        every = starts[0] & (inputs != inputs[0]).any(axis=0)
        acting = chosen | (every & (np.arange(len(every)) == 0))
        levels = np.array([chosen, acting, acting | every])
        levels[1:] &= (levels[1:] != levels[:-1]).any(axis=2, keepdims=True)
        kept[:, nodes] = levels
    return Structure(tree, kept, strength)


def _gain_from_contexts(cells: Cells, count: Floats, given: Bools) -> float:
    """How far the log marginal likelihood rises if the `given` columns split each leaf."""
    leaf, usual = group(cells.leaf)[1], cells.shares(count)[cells.outcome]
    likelihood = _likelihood(leaf, cells.outcome, count, usual)
    return float(
        contexts.evidence(likelihood(*group(hashed(cells.inputs, given, leaf)))).clip(0).sum()
    )


def _totals(place: Ints, numbers: Floats) -> Floats:
    """For each row, the sum of the numbers that share its place."""
    return sum_by(place, numbers, 0)[place]


def _likelihood(leaf: Ints, outcome: Ints, count: Floats, usual: Floats) -> contexts.Likelihood:
    """A function that scores a split into contexts, for each leaf and κ.

    The score is the log of the Dirichlet-multinomial likelihood over that of independent samples.
    """
    leaves, outcomes = int(leaf.max()) + 1, int(outcome.max()) + 1

    def excess(rows: Ints, n: Floats, share: Floats) -> Floats:
        many = np.flatnonzero(n != 1)  # a single sample has the same chance under every κ
        members = leaf[rows[many]] == np.arange(leaves)[:, None]
        return np.asarray(members @ _clustering(n[many], np.outer(share[many], contexts.STRENGTHS)))

    def likelihood(first: Ints, context: Ints) -> Floats:
        one, cell = group(context * outcomes + outcome)
        within = excess(one, sum_by(cell, count, 0), usual[one])
        return within - excess(first, sum_by(context, count, 0), np.ones(len(first)))

    return likelihood


def _clustering(n: Floats, prior: Floats) -> Floats:
    """The log of x (x + 1) … (x + n − 1) / xⁿ, for each x in the row of `prior` beside each n."""
    return np.asarray(gammaln(prior + n[:, None]) - gammaln(prior) - n[:, None] * np.log(prior))


class _Groups:
    """The distributions so far, and for each row the narrowest that it belongs to."""

    def __init__(self, cells: Cells, count: Floats, weight: Floats, strength: Floats) -> None:
        usual, nodes = cells.shares(weight), len(strength)
        self.table = _Mixtures.of(cells.leaf_of, np.arange(len(usual)), usual, nodes)
        self.keys, self._leaf = np.zeros(0, dtype=np.int64), np.arange(nodes)
        self._unsure = 1 / (1 + sum_by(cells.leaf, weight, nodes))
        self.certainty = (1 - self._unsure) * strength / (1 + strength)
        """For each distribution, n / (1 + n), where n independent samples would say as much."""
        self._cells, self._count = cells, count
        self._place, self._chance = cells.leaf.copy(), usual[cells.outcome]
        self._whole = np.full(nodes, _ENDLESS)
        """The samples and pseudo-samples of each distribution."""

    def refine(self, rows: Ints, keys: Ints, finer: bool, strength: Floats | None) -> Floats:
        """Give these rows a distribution for each key. Returns the κ of each, given or found."""
        (first, member), count, outcome = group(keys), self._count[rows], self._cells.outcome[rows]
        parent, n = self._place[rows[first]], sum_by(member, count, 0)
        one, cell = group(member * len(self._cells.leaf_of) + outcome)
        seen, wide, leaf = sum_by(cell, count, 0), self._whole[parent], self._leaf[parent]
        rest = np.maximum(wide - n, 1e-6)
        if strength is None:
            expected = np.maximum(wide[member[one]] * self._chance[rows[one]] - seen, 1e-9)
            strength = contexts.own_strengths(_fits(member[one], seen, expected, n, rest), leaf)
        worth = strength / (strength + rest)  # of a sample from the rest of the wider group
        prior, whole = worth * wide, worth * wide + (1 - worth) * n
        own = (1 - worth)[member]
        self.table += self.table.blend(parent, prior, member, outcome, own * count)
        self._chance[rows] = (prior[member] * self._chance[rows] + own * seen[cell]) / whole[member]
        self._place[rows] = len(self._leaf) + member
        if finer:
            self._allow_for_unseen(leaf, strength)
        certainty = whole / (1 + whole) * (1 - (1 - n / whole) ** 2 * self._unsure[leaf])
        self.certainty = np.append(self.certainty, certainty)
        self.keys, self._leaf = np.append(self.keys, keys[first]), np.append(self._leaf, leaf)
        self._whole = np.append(self._whole, whole)
        return strength

    def _allow_for_unseen(self, leaf: Ints, strength: Floats) -> None:
        """Lower the wider groups' certainty: a new group may stray as far as the seen ones do."""
        groups = np.bincount(leaf, minlength=len(self._unsure))
        strays = sum_by(leaf, 1 / (1 + strength), len(groups)) / np.maximum(groups, 1)
        self.certainty *= 1 - strays[self._leaf]


def _fits(owner: Ints, seen: Floats, expected: Floats, n: Floats, rest: Floats) -> Floats:
    """Each group's log likelihood under each κ, given the `rest` of the samples around it.

    The first three have an entry for each outcome of each group: its count there and in the rest.
    """
    worth = contexts.STRENGTHS / (contexts.STRENGTHS + rest[:, None])
    within = _clustering(seen, worth[owner] * expected[:, None])
    fits = np.add.reduceat(within, np.searchsorted(owner, np.arange(len(n))))
    return np.asarray(fits - _clustering(n, worth * rest[:, None]))


@dataclass(frozen=True)
class _Mixtures:
    """Distributions over outcomes, one after another, each with its likeliest first."""

    bounds: Ints
    outcome: Ints
    chance: Floats

    @classmethod
    def of(cls, place: Ints, outcome: Ints, weight: Floats, size: int) -> "_Mixtures":
        order = np.lexsort([-weight, place])
        bounds = np.searchsorted(place[order], np.arange(size + 1))
        return cls(bounds, outcome[order], (weight / _totals(place, weight))[order])

    def __add__(self, other: "_Mixtures") -> "_Mixtures":
        bounds = np.append(self.bounds, self.bounds[-1] + other.bounds[1:])
        outcome = np.append(self.outcome, other.outcome)
        return _Mixtures(bounds, outcome, np.append(self.chance, other.chance))

    def blend(
        self, parent: Ints, prior: Floats, place: Ints, outcome: Ints, count: Floats
    ) -> "_Mixtures":
        """New ones: each has `prior` pseudo-samples of its parent, and the samples at its place."""
        whole = prior + sum_by(place, count, len(parent))
        young, starts = prior >= whole / 2, self.bounds[parent]
        most = np.where(young, MOST_OFFSETS, int(1 / RARE))
        lengths = np.minimum(self.bounds[parent + 1] - starts, most)
        taker, lent = np.repeat(np.arange(len(parent)), lengths), spans(starts, lengths)
        weight = np.append(count, prior[taker] * self.chance[lent])
        place, outcome = np.append(place, taker), np.append(outcome, self.outcome[lent])
        one, entry = group(place * (outcome.max(initial=0) + 1) + outcome)
        place, weight = place[one], sum_by(entry, weight, 0)
        held = young[place] | (weight >= RARE * whole[place])
        held[entry[: len(count)]] = True
        return self.of(place[held], outcome[one][held], weight[held], len(parent))
