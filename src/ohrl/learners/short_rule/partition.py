"""The tests that a short rule may make of a variable, and how they read in SQL.

A variable's values fall into *cells*, and a test is a set of cells. The last holds the unknown.
"""

from abc import ABC, abstractmethod
from decimal import ROUND_FLOOR, Decimal
from functools import cached_property
from itertools import count, pairwise

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, find
from ohrl.boosting.bins import MOST_BINS, commonest, is_ordered, magnitudes
from ohrl.problem.expressions import sql_literal, sql_name
from ohrl.problem.permissions import ALWAYS, all_of, any_of
from ohrl.problem.space import Variable

_FEW_VALUES = 12
"""Among so few whole numbers, a range that holds one is written with `=`."""


class Partition(ABC):
    """One variable's cells, and the cell of each of some states."""

    def __init__(self, variable: Variable, codes: Ints, size: int) -> None:
        self.name, self.codes = sql_name(variable.name), codes
        self.filled: Bools = np.bincount(codes, minlength=size) > 0
        """Whether any of the states is in each cell."""

    def sql(self, test: Bools) -> str:
        """The condition that the value is in one of these cells. It is silent on empty cells."""
        if not (test & self.filled)[:-1].any():
            return f"{self.name} IS NULL"
        known = self._known(test[:-1])
        if test[-1] and self.filled[-1]:
            return any_of([known, f"{self.name} IS NULL"])
        return f"{self.name} IS NOT NULL" if known == ALWAYS and self.filled[-1] else known

    @abstractmethod
    def tests(self, regret: Floats) -> tuple[Floats, Floats]:
        """The tests (rows of 0 and 1), and the digits in each. `regret` has each cell's totals."""

    def widenings(self, test: Bools) -> list[Bools]:
        """Tests that hold wherever this one does, and are shorter to write."""
        return [np.ones_like(test)]

    @abstractmethod
    def _known(self, test: Bools) -> str:
        """The condition for some cells of known values."""


def partition(variable: Variable, column: Floats) -> Partition:
    """The cells for these values of a variable."""
    return (_Ranges if is_ordered(variable) else _LabelSets)(variable, column)


class _Ranges(Partition):
    """Numbers, cut at the roundest number between neighbouring values or quantiles."""

    def __init__(self, variable: Variable, column: Floats) -> None:
        values = magnitudes(variable, column)
        points = np.unique(known := values[~np.isnan(values)])
        if len(points) > MOST_BINS:
            points = np.unique(np.quantile(known, np.linspace(0, 1, MOST_BINS), method="lower"))
        self._cuts = [roundest(low, high) for low, high in pairwise(points.tolist())]
        self._digits = np.array([*map(_digits, self._cuts), 0, 0])
        self._values = (
            points.tolist() if len(points) <= _FEW_VALUES and not (points % 1).any() else []
        )
        codes = np.searchsorted(self._cuts, values, "right") + np.isnan(values)
        super().__init__(variable, codes, len(self._cuts) + 2)

    def tests(self, regret: Floats) -> tuple[Floats, Floats]:
        return self._tests

    @cached_property
    def _tests(self) -> tuple[Floats, Floats]:
        """The cells before each cut, without and with the unknown."""
        before = np.tri(len(self.filled))
        if not self.filled[-1]:
            return before, self._digits
        return np.vstack([before, np.maximum(before, 1 - before[-2])]), np.tile(self._digits, 2)

    def widenings(self, test: Bools) -> list[Bools]:
        known = test[:-1]
        opened = np.maximum.accumulate(known), np.maximum.accumulate(known[::-1])[::-1]
        return [*super().widenings(test), *(np.append(side, test[-1]) for side in opened)]

    def _known(self, test: Bools) -> str:
        first, last = np.flatnonzero(test)[[0, -1]]
        low, high = [None, *self._cuts][first], [*self._cuts, None][last]
        if self._values and first == last and (len(self._values) == 2 or None not in (low, high)):
            return f"{self.name} = {sql_literal(self._values[first])}"
        bounds = ((">=", low), ("<", high))
        return all_of(f"{self.name} {sign} {sql_literal(x)}" for sign, x in bounds if x is not None)


class _LabelSets(Partition):
    """A cell for each of the commonest labels, and one for all the others."""

    def __init__(self, variable: Variable, column: Floats) -> None:
        unknown = column == variable.labels.get(None)
        common = commonest(*np.unique(column[~unknown], return_counts=True), MOST_BINS)
        self._labels = np.array(
            [sql_literal(variable.labels.series[int(k)]) for k in common], object
        )
        codes = np.where(unknown, len(common) + 1, find(common, column) % (len(common) + 1))
        super().__init__(variable, codes, len(common) + 2)

    def tests(self, regret: Floats) -> tuple[Floats, Floats]:
        """Single labels, and runs along the direction in which the labels' regrets differ most."""
        present = regret.any(axis=1)
        shares = regret / np.maximum(regret.sum(axis=1, keepdims=True), 1e-300)
        shares -= shares[present].mean(axis=0)
        direction = np.linalg.svd(shares[present], full_matrices=False)[2][0]
        rank, size = np.argsort(np.argsort(shares @ direction)), len(regret)
        tests = np.vstack([np.eye(size), np.tri(size)[:, rank]])
        return tests, np.zeros(len(tests))

    def _known(self, test: Bools) -> str:
        inside, outside = self._labels[test[:-1]], self._labels[~test[:-1]]
        negated = test[-1] if self.filled[-2] else len(inside) > len(outside)
        named, (one, many) = (outside, ("<>", "NOT IN")) if negated else (inside, ("=", "IN"))
        if len(named) > 1:
            return f"{self.name} {many} ({', '.join(named)})"
        return f"{self.name} {one} {named[0]}" if len(named) else ALWAYS


def roundest(low: float, high: float) -> float:
    """The number of fewest digits in (low, high]. A last 5 counts as half a digit."""
    if low < 0 <= high:
        return 0.0
    below, top = Decimal(repr(low)), Decimal(repr(high))
    middle = (below + top) / 2
    for power in count(max(abs(below), abs(top)).adjusted(), -1):
        for unit in (Decimal(5).scaleb(power), Decimal(1).scaleb(power)):
            under = (middle / unit).to_integral_value(ROUND_FLOOR) * unit
            if fitting := [x for x in (under, under + unit) if below < x <= top]:
                return float(min(fitting, key=lambda x: abs(x - middle)))
    raise AssertionError("`high` itself has finitely many digits")


def _digits(number: float) -> float:
    digits = Decimal(repr(number)).normalize().as_tuple().digits
    return len(digits) - 0.5 * (digits[-1] == 5) if number else 0
