"""The learned distribution of one variable's next value, given the inputs before it.

Each leaf of its tree is refined three times: into its contexts, those into their actions, and those
into single abstract pairs. A group with n samples, of which nₑ had the offset e, gets

    P(e) = (nₑ + κ θ(e)) / (n + κ)

where θ is the distribution of the rest of the wider group, and κ is the group's own (`contexts`).
So an action's slight effect, or a single exception, shows though it won no place in the contexts.
Once a group's own samples outweigh κ, it drops the rare offsets that none of them showed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from ohrl.arrays import Bools, Floats, Ints, find, group, spans, sum_by
from ohrl.dynamics.factored import contexts
from ohrl.dynamics.factored.barriers import Barriers, BarrierSearch, Intended
from ohrl.dynamics.factored.inputs import RARE, Columns, Inputs, design_weights, hashed
from ohrl.dynamics.factored.tree import Cells, Target, Tree, TreeRows, grow
from ohrl.dynamics.model import TooLarge

_ENDLESS = 1e12
"""The samples that a leaf counts for, so that none of a context's own are taken out of it."""
MOST_OFFSETS = 256
"""A leaf lends only its likeliest offsets."""
MOST_SEARCHED = 20_000
"""A tree is grown on about this many distinct rows at most. Everything else uses them all."""


@dataclass(frozen=True)
class Structure:
    """What a conditional distribution depends on."""

    tree: Tree
    kept: Bools
    """For each level and node, the columns that make its groups; none if it is not refined so."""
    strength: Floats
    """For each node, the κ of a context that has no samples."""

    def keys(self, level: int, inputs: Inputs, leaf: Ints) -> tuple[Ints, Ints]:
        """The rows whose leaves are refined at a level, and the keys of their groups."""
        rows = np.flatnonzero(self.kept[level].any(axis=1)[leaf])
        inputs, leaf = inputs if len(rows) == len(leaf) else inputs[rows], leaf[rows]
        return rows, hashed(inputs, self.kept[level, leaf], level * len(self.strength) + leaf)


@dataclass(frozen=True)
class Conditional:
    """A list of distributions: one for each node of the tree, then one for each group."""

    target: Target
    structure: Structure
    barriers: Barriers
    keys: Ints
    """Those of the groups, sorted."""
    places: Ints
    """Their distributions."""
    samples: Floats
    """For each distribution, the independent samples that would make it as certain."""
    bounds: Ints
    """The entries of distribution d are those from `bounds[d]` up to `bounds[d + 1]`."""
    offset: Ints
    chance: Floats

    def locate(self, inputs: Inputs) -> tuple[Ints, Ints]:
        """Each row's distribution, and the value of its anchor."""
        tree = self.structure.tree
        place = (leaf := tree.leaves(inputs)).copy()
        for level in range(len(self.structure.kept)):
            rows, keys = self.structure.keys(level, inputs, leaf)
            found = find(self.keys, keys)
            place[rows[found >= 0]] = self.places[found[found >= 0]]
        return place, tree.anchor(self.target, inputs, leaf)

    def outcomes(self, inputs: Inputs, most: float = np.inf) -> tuple[Ints, Ints, Floats, Floats]:
        """For every next value of every row: the row, the value, its chance and its samples."""
        place, anchor = self.locate(inputs)
        lengths = self.bounds[place + 1] - self.bounds[place]
        if lengths.sum() > most:
            raise TooLarge("the model has too many joint outcomes to list")
        row: Ints = np.repeat(np.arange(len(place)), lengths)
        entry = spans(self.bounds[place], lengths)
        values, chance = self.target.values(self.offset[entry], anchor[row]), self.chance[entry]
        samples = self.samples[place]
        if self.barriers:
            shut, own = self._shut(inputs[row], values), inputs[row, self.target.own]
            doubt = (shut > 0) * chance * (1 - shut) / np.maximum(1 - chance * shut, 1e-12)
            samples = np.minimum(samples, 1 / sum_by(row, doubt, 0).clip(1 / _ENDLESS, 1) - 1)
            row, values = np.tile(row, 2), np.append(values, own)
            chance = np.append(chance * (1 - shut), chance * shut)
            row, values, chance = row[chance > 0], values[chance > 0], chance[chance > 0]
        if len(row) > len(place):  # a barrier or the range can lead two offsets to one value
            first, same = group(row * self.target.size + values)
            row, values, chance = row[first], values[first], sum_by(same, chance, 0)
        return row, values, chance, samples[row]

    def _shut(self, inputs: Inputs, values: Ints) -> Floats:
        """The chance that a barrier keeps each row from its value."""
        return np.where(
            values == inputs[:, self.target.own], 0, self.barriers.chance(inputs, values)
        )

    def quantiles(self, inputs: Inputs, uniform: Floats) -> tuple[Ints, Floats]:
        """The value that each row draws with its number in [0, 1), and the samples behind it."""
        place, anchor = self.locate(inputs)
        point = self._cumulative[self.bounds[place]] + uniform
        entry = np.searchsorted(self._cumulative, point) - 1
        entry = np.clip(entry, self.bounds[place], self.bounds[place + 1] - 1)
        values = self.target.values(self.offset[entry], anchor)
        if self.barriers:  # the first part of each offset's chance is that of being stopped
            shut = point - self._cumulative[entry] < self.chance[entry] * self._shut(inputs, values)
            values = np.where(shut, inputs[:, self.target.own], values)
        return values, self.samples[place]

    @cached_property
    def _cumulative(self) -> Floats:
        return np.append(0, np.cumsum(self.chance))

    def chance_of(self, inputs: Inputs) -> Floats:
        """The chance of the value that each row holds."""
        row, values, chance, _ = self.outcomes(inputs)
        return sum_by(row, chance * (values == inputs[row, self.target.column]), len(inputs))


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
        one, self._row = group(context * target.size + inputs[:, target.column])
        inputs, count, context = inputs[one], sum_by(self._row, count, 0), context[one]
        rows = TreeRows(inputs, count, _totals(context, count), mechanism[inputs[:, 0]])
        self._barriers, self._intended = Barriers.none(len(parents)), Intended.same(inputs, target)
        self._cells, self._weight = self._grown(rows)
        self._count = count
        if target.own >= 0 and len(one) > context.max() + 1:  # contexts are exact if none is random
            self._allow_for_barriers(rows)
        self._structure = _refinements(self._cells, self._count, self._weight, starts)

    def _allow_for_barriers(self, rows: TreeRows) -> None:
        """Grow the tree again on the intended values, if there are barriers.

        A context's samples may agree for other reasons, so the evidence must hold for as many
        independent samples as the new tree finds them to be worth.
        """
        cells = Cells(self._target, self._cells.tree, rows.inputs, by_action=True)
        search = BarrierSearch(cells, rows.count, self._weight)
        state = np.isin(np.arange(len(self._parents)), self._columns.state)
        if (kept := search.columns(state & self._parents)).any():
            barriers, intended = search.explained(kept)
            rows = rows[intended.origin]
            rows.inputs[:, self._target.column] = intended.value
            rows.count[:] *= intended.share
            cells, weight = self._grown(rows)
            if search.shown(kept, sum_by(intended.origin, weight, 0)):
                self._barriers, self._intended = barriers, intended
                self._cells, self._count, self._weight = cells, rows.count, weight

    def _grown(self, rows: TreeRows) -> tuple[Cells, Floats]:
        """The rows in their tree, and their weights as independent samples of its leaves."""
        some, tested = rows[:MOST_SEARCHED], np.flatnonzero(self._parents)  # in their hashes' order
        tree, weight = grow(self._target, some, tested, self._columns.ordered)
        cells = Cells(self._target, tree, rows.inputs)
        return cells, weight if len(weight) == len(rows.count) else rows.count

    def estimate(self, drawn: Floats | None = None) -> Conditional:
        """The distributions. A bootstrap's counts stand in, but not in the choice of any κ."""
        cells, structure, counts = self._cells, self._structure, [self._count]
        if drawn is not None:
            drawn, intended = sum_by(self._row, drawn, 0), self._intended
            counts.append(drawn[intended.origin] * intended.share)
        levels = [structure.keys(k, cells.inputs, cells.leaf) for k in range(len(structure.kept))]
        (rows, keys), whole = levels[0], np.ones(len(self._count))
        whole[rows] = _totals(group(keys)[1], self._count[rows])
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
        return Conditional(self._target, structure, self._barriers, *found, *entries)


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
