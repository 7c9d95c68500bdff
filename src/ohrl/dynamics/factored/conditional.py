"""The learned distribution of one variable's next value, given the inputs before it.

A tree leads to a leaf, and the leaf to the narrowest group of rows with a distribution of its own.
That gives an offset from the leaf's anchor. A `trend` may then shift the value, and one of the
`barriers` stop it. `estimation` fits all this.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ohrl.arrays import Bools, Floats, Ints, find, group, spans, sum_by
from ohrl.dynamics.factored.barriers import Barriers
from ohrl.dynamics.factored.inputs import Inputs, hashed
from ohrl.dynamics.factored.tree import Target, Tree
from ohrl.dynamics.factored.trend import Trend
from ohrl.dynamics.model import TooLarge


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
    trend: Trend | None
    barriers: Barriers | None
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

    def _locate(self, inputs: Inputs) -> tuple[Ints, Ints, Floats, Floats]:
        """Each row's distribution, shifted anchor, chance of one more shift, and samples."""
        tree = self.structure.tree
        place = (leaf := tree.leaves(inputs)).copy()
        for level in range(len(self.structure.kept)):
            rows, keys = self.structure.keys(level, inputs, leaf)
            found = find(self.keys, keys)
            place[rows[found >= 0]] = self.places[found[found >= 0]]
        shift, more, samples = (
            self.trend(inputs) if self.trend else (0, np.zeros(len(leaf)), np.inf)
        )
        anchor = tree.anchor(self.target, inputs, leaf) + shift
        return place, anchor, more, np.minimum(samples, self.samples[place])

    def outcomes(self, inputs: Inputs, most: float = np.inf) -> tuple[Ints, Ints, Floats, Floats]:
        """For every next value of every row: the row, the value, its chance and its samples."""
        place, anchor, more, samples = self._locate(inputs)
        lengths = self.bounds[place + 1] - self.bounds[place]
        if lengths.sum() > most:
            raise TooLarge("the model has too many joint outcomes to list")
        row, entry = np.repeat(np.arange(len(place)), lengths), spans(self.bounds[place], lengths)
        offset, chance = self.offset[entry], self.chance[entry]
        if self.trend:
            row, offset, chance = _forked(row, offset, chance, offset + 1, more[row])
        values = self.target.values(offset, anchor[row])
        if self.barriers:
            shut = self.barriers.chance(inputs[row], own := inputs[row, self.target.own], values)
            doubt = (shut > 0) * chance * (1 - shut) / np.maximum(1 - chance * shut, 1e-12)
            samples = np.minimum(samples, 1 / sum_by(row, doubt, 0).clip(1e-12, 1) - 1)
            row, values, chance = _forked(row, values, chance, own, shut)
        if len(row) > len(place):  # two offsets may have led to one value
            first, same = group(row * self.target.size + values)
            row, values, chance = row[first], values[first], sum_by(same, chance, 0)
        return row, values, chance, samples[row]

    def quantiles(self, inputs: Inputs, uniform: Floats) -> tuple[Ints, Floats]:
        """The value that each row draws with its number in [0, 1), and the samples behind it.

        Where that number falls within its offset's chance decides the shift and the barrier.
        """
        place, anchor, more, samples = self._locate(inputs)
        point = self._cumulative[self.bounds[place]] + uniform
        entry = np.searchsorted(self._cumulative, point) - 1
        entry = np.clip(entry, self.bounds[place], self.bounds[place + 1] - 1)
        within = ((point - self._cumulative[entry]) / self.chance[entry]).clip(0, 1)
        values = self.target.values(self.offset[entry] + (within > 1 - more), anchor)
        if self.barriers:
            shut = self.barriers.chance(inputs, own := inputs[:, self.target.own], values)
            values = np.where(within < shut, own, values)
        return values, samples

    @cached_property
    def _cumulative(self) -> Floats:
        return np.append(0, np.cumsum(self.chance))

    def chance_of(self, inputs: Inputs) -> Floats:
        """The chance of the value that each row holds."""
        row, values, chance, _ = self.outcomes(inputs)
        return sum_by(row, chance * (values == inputs[row, self.target.column]), len(inputs))


def _forked(
    row: Ints, value: Ints, chance: Floats, other: NDArray[Any], share: Floats
) -> tuple[Ints, Ints, Floats]:
    """The outcomes, with a share of each one's chance moved to another value."""
    possible = (chance := np.append(chance * (1 - share), chance * share)) > 0
    return np.tile(row, 2)[possible], np.append(value, other)[possible], chance[possible]
