"""States as small whole numbers, which is what the trees split on.

Numbers, and labels that are numbers, are cut at their quantiles. Other labels get a bin each.
Bin 0 holds unknown values, and labels that are too rare or that the log lacked.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ohrl.arrays import Bools, Floats, Ints, States, find, sum_by
from ohrl.problem.space import StateSpace, Variable
from ohrl.storage import Layout

Codes: TypeAlias = NDArray[np.uint8]
"""A row per state, and the bin of each variable."""

UNKNOWN = 0
MOST_BINS = 256

_LAYOUT = Layout("bins", "variables", "ordered", "sizes", "edges", "centres", "limits", "gappy")


@dataclass(frozen=True, eq=False)
class Bins:
    """The bins of some variables. Each array has a row per variable."""

    variables: Ints
    """Their columns in the state."""
    ordered: Bools
    sizes: Ints
    """How many bins each has, with that of unknown values."""
    edges: Floats
    """From bin 1 on: the largest value in it if the variable is ordered, else its label's code."""
    centres: Floats
    """Each bin's mean in standard deviations; 0 if it is unknown or has no order."""
    limits: Floats
    """One standard deviation below the least value, and one above the greatest."""
    gappy: Bools
    """Whether any of the states fell in bin 0."""

    @classmethod
    def of(cls, space: StateSpace, states: States, most: int = MOST_BINS) -> Self:
        """At most `most` bins for each variable, with about equally many of these states."""
        each = [_binned(variable, states[:, j], most) for j, variable in enumerate(space)]
        return cls(np.arange(len(space)), *map(np.array, zip(*each, strict=True)))

    def __getitem__(self, kept: Bools | Ints) -> "Bins":
        """The bins of some of the variables."""
        return Bins(**{name: array[kept] for name, array in vars(self).items()})

    def encode(self, space: StateSpace, states: States) -> Codes:
        """The bins of any states. `space` may know more labels than the log had."""
        codes = np.empty((len(states), len(self.variables)), dtype=np.uint8)
        for k, (values, edges) in enumerate(self._columns(space, states)):
            codes[:, k] = _codes(self.ordered[k], edges, values)
        return codes

    def covers(self, space: StateSpace, states: States) -> Bools:
        """Whether each state's values are within the limits, with no new label or new gap."""
        covered = np.ones(len(states), dtype=bool)
        for k, (values, edges) in enumerate(self._columns(space, states)):
            covered &= self.gappy[k] | (_codes(self.ordered[k], edges, values) != UNKNOWN)
            covered &= ~((values < self.limits[k, 0]) | (values > self.limits[k, 1]))
        return covered

    def _columns(self, space: StateSpace, states: States) -> Iterator[tuple[Floats, Floats]]:
        """Each variable's values and its edges."""
        for k, j in enumerate(self.variables):
            values = (
                magnitudes(space.variables[j], states[:, j]) if self.ordered[k] else states[:, j]
            )
            yield values, self.edges[k, 1 : self.sizes[k]]

    def dump(self) -> dict[str, Any]:
        """Its arrays, by their names in a policy file."""
        return _LAYOUT.dump(self)

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `dump`."""
        bins = cls(**_LAYOUT.load(stored))
        if bins.centres.shape != bins.edges.shape or len(bins.variables) != len(bins.centres):
            raise ValueError("its bins do not hold together")
        return bins


def is_ordered(variable: Variable) -> bool:
    """Whether the variable is a number, or all its labels are."""
    return variable.type == "number" or variable.labels.series.dtype.is_numeric()


def magnitudes(variable: Variable, column: Floats) -> Floats:
    """An ordered variable's values as numbers, NaN if unknown. Other labels keep their codes."""
    if variable.type == "number" or not is_ordered(variable):
        return column
    return StateSpace((variable,)).numbers(column[:, None])[:, 0]


def _binned(variable: Variable, column: Floats, most: int) -> tuple[Any, ...]:
    """One variable's row of each array of `Bins`, from `ordered` on."""
    ordered, values = is_ordered(variable), magnitudes(variable, column)
    known = values[~np.isnan(values)]
    distinct, counts = np.unique(known, return_counts=True)
    edges = _cuts(distinct, counts, most - 1) if ordered else commonest(distinct, counts, most - 1)
    codes, centres, limits = _codes(ordered, edges, values), np.zeros(most), (-np.inf, np.inf)
    if ordered and len(distinct) > 1:
        scaled = (known - distinct[0]) / np.ptp(distinct)  # so that no square overflows
        place, deviation = codes[codes != UNKNOWN], scaled.std() * np.ptp(distinct)
        scores = (scaled - scaled.mean()) / scaled.std()
        centres = sum_by(place, scores, most) / np.bincount(place, minlength=most).clip(1)
        limits = distinct[0] - deviation, distinct[-1] + deviation
    padded = np.zeros(most)
    padded[1 : len(edges) + 1] = edges
    return ordered, len(edges) + 1, padded, centres, limits, UNKNOWN in codes


def _cuts(distinct: Floats, counts: Ints, most: int) -> Floats:
    """Points halfway between values. The last is the largest value."""
    cuts = np.append(distinct[:-1] / 2 + distinct[1:] / 2, distinct[-1:])
    if len(distinct) > most:
        cuts = cuts[np.searchsorted(counts.cumsum(), np.arange(1, most + 1) * counts.sum() // most)]
    return np.unique(cuts)


def commonest(labels: Floats, counts: Ints, most: int) -> Floats:
    """The labels with the highest counts, sorted."""
    return np.sort(labels[np.argsort(-counts, kind="stable")[:most]])


def _codes(ordered: bool, edges: Floats, values: Floats) -> Ints:
    """The bin of each value. `edges` are the bins' upper ends if `ordered`, or else the labels."""
    if not ordered or not len(edges):
        return find(edges, values) + 1
    return np.where(np.isnan(values), UNKNOWN, np.searchsorted(edges[:-1], values) + 1)
