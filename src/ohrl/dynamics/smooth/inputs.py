"""States and actions as the standardised numbers that processes and networks read."""

from dataclasses import dataclass

import numpy as np

from ohrl.arrays import Bools, Floats, Ints
from ohrl.dynamics.smooth.process import Singles

_FAR = 1e4
_FEW_LABELS, _MOST_LABELS = 8, 32
"""An ordered column with few labels also has an indicator for each. Rare labels have none."""


@dataclass(frozen=True, eq=False)
class Encoding:
    """Each input is a column's value, or an indicator of one of its labels."""

    column: Ints
    label: Floats
    """NaN for the value itself."""
    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, table: Floats, sizes: Ints, ordered: Bools) -> "Encoding":
        """The inputs for columns with so many labels each; a number has 0."""
        found = []
        for j, values in enumerate(table.T):
            if ordered[j] or sizes[j] <= 2:
                spread = values.std()
                found.append(
                    (j, np.nan, values.mean(), spread if spread > 1e-9 * abs(values[0]) else np.inf)
                )
            if sizes[j] > 2 and (sizes[j] <= _FEW_LABELS or not ordered[j]):
                counts = np.bincount(values.astype(np.int64))
                common = np.argsort(-counts, kind="stable")[
                    : min(_MOST_LABELS, np.count_nonzero(counts))
                ]
                found += [(j, label, counts[label] / len(values), 0.5) for label in np.sort(common)]
        column, *rest = np.array(found).reshape(-1, 4).T
        return cls(column.astype(np.int64), *rest)

    def __len__(self) -> int:
        return len(self.column)

    def like(self, other: "Encoding") -> bool:
        """Whether the two give the same inputs, but for their scales."""
        return np.array_equal(
            [self.column, self.label], [other.column, other.label], equal_nan=True
        )

    def __call__(self, table: Floats) -> Singles:
        values = table[:, self.column]
        if (labelled := ~np.isnan(self.label)).any():
            values[:, labelled] = values[:, labelled] == self.label[labelled]
        values = (values - self.centre) / self.spread
        values[np.isnan(values)] = 0  # an unknown number counts as the mean
        return np.asarray(values.clip(-_FAR, _FAR), dtype=np.float32)
