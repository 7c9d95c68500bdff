"""What one column of an unknown table holds."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ohrl.arrays import Floats, Ints, group
from ohrl.errors import InputError, listed
from ohrl.logs.column_names import is_id, named_as
from ohrl.problem.labels import in_order
from ohrl.tables import cells, labels, numbers
from ohrl.tables.dates import Readings
from ohrl.tables.table import Table
from ohrl.tables.times import are_dates

MOST_LEVELS = 100
_NUMBERED = re.compile(r"(?i)\w[ _.-](no|nr|number)\.?$")
_RARE = 0.02
_SHORTEST_RUN = 3
_TELLING_ROWS = 20
"""Cells that never repeat in this many rows are ids; numbers only if they rise or are dense."""


@dataclass(frozen=True, eq=False)
class Profile:
    """What one column holds."""

    table: Table
    name: str
    values: pl.Series
    """Its distinct cells."""
    place: Ints
    """Each row's place among them; −1 where it is empty."""

    @classmethod
    def of(cls, table: Table, name: str) -> "Profile":
        """The profile of a column. Cells that are not simple values count as empty."""
        if not cells.is_simple(column := table.column(name)):
            return cls(table, name, pl.Series(dtype=pl.String), np.full(len(table), -1))
        values, place = cells.distinct(column)
        filled = ~cells.blank(values)
        place = np.append(np.where(filled, np.cumsum(filled) - 1, -1), -1)[place]
        return cls(table, name, values.filter(filled), place)

    @cached_property
    def levels(self) -> int:
        """How many different cells it has, the empty one included."""
        return len(self.values) + bool(self.place.min() < 0)

    @cached_property
    def numbers(self) -> Floats | None:
        """Each row's number, or NaN where it is unknown; None unless all cells are numbers."""
        try:
            parsed = numbers.parse(self.values, self.table.dialect)
        except cells.CellError:
            return None
        known = parsed[~cells.missing(self.values)]
        numeric = len(known) and np.isfinite(known).all()
        return np.append(parsed, np.nan)[self.place] if numeric else None

    @cached_property
    def whole(self) -> bool:
        """Whether it holds whole numbers."""
        return self.numbers is not None and not np.nansum(self.numbers % 1)

    @property
    def tails_off(self) -> bool:
        """Whether it seems to be a count: it starts at 0, and its largest value is rare."""
        if (counts := self.numbers) is None or not self.whole or self.levels < 4:
            return False
        return bool(np.nanmin(counts) == 0 and np.mean(counts == np.nanmax(counts)) < _RARE)

    @cached_property
    def times(self) -> Readings:
        """Its cells as times; no reading, if they are not."""
        try:
            return self.table.times(self.name)
        except InputError:
            return {}

    @cached_property
    def dated(self) -> bool:
        """Whether it holds dates."""
        return len(self.values) > 1 and are_dates(self.values[:MOST_LEVELS])

    @property
    def marks(self) -> bool:
        """Whether it holds one mark in some rows, and nothing in the others."""
        return len(self.values) == 1 and self.levels == 2

    @property
    def unique(self) -> bool:
        """Whether no cell comes twice."""
        return self.levels == len(self.place)

    @cached_property
    def identifies(self) -> bool:
        """Whether it seems to be an id, by its name or by its cells."""
        if is_id(self.name) or named_as("episode", [self.name]):
            return True
        if self.levels > MOST_LEVELS and _NUMBERED.search(self.name):
            return True
        if not self.unique or self.levels < _TELLING_ROWS:
            return False
        if self.numbers is None:
            return not self.dated
        dense = np.ptp(self.numbers) < 2 * self.levels
        return self.whole and bool(dense or (np.diff(self.numbers) > 0).all())

    @cached_property
    def flaw(self) -> str:
        """Why it is unlikely to be a variable; empty if it may be one."""
        if not len(self.values):
            return "it is empty, or its cells are not simple values"
        rare = self.numbers is None and self.levels > max(MOST_LEVELS, len(self.place) // 2)
        reasons = {
            "it never varies": self.levels < 2,
            "it seems to be an id": self.identifies,
            "it holds dates": self.dated or self.name.casefold() == "year",
            "its values hardly repeat": rare,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def summary(self) -> str:
        """Its range or its first values, for a comment."""
        empty = ", or empty" * (self.levels > len(self.values))
        if self.numbers is not None and len(self.values) > 6:
            return f"{np.nanmin(self.numbers):g} to {np.nanmax(self.numbers):g}{empty}"
        shown = in_order(labels.found(self.values.cast(pl.String)[:MOST_LEVELS]).values())[:6]
        return listed(shown) + f", … ({len(self.values):,} values)" * (len(self.values) > 6) + empty

    def separates(self, time: "Profile") -> bool:
        """Whether no time occurs twice among the rows that share a value of this column."""
        rows = len(self.place)
        if self.levels * time.levels < rows:
            return False
        return len(group((self.place + 1) * (time.levels + 1) + time.place + 1)[0]) == rows

    def contains(self, finer: "Profile") -> bool:
        """Whether all rows that share a value of the other column share one of this one."""
        return len(group((finer.place + 1) * (self.levels + 1) + self.place + 1)[0]) == finer.levels

    def in_runs(self) -> bool:
        """Whether the rows of each value stand together, several at a time."""
        runs = np.count_nonzero(np.diff(self.place)) + 1
        return bool(1 < runs == self.levels <= len(self.place) // _SHORTEST_RUN)

    def persists(self) -> bool:
        """Whether a row's cell clearly says something about the next row's."""
        if self.numbers is not None and self.levels > 2:
            score = np.nan_to_num(self.numbers - np.nanmean(self.numbers))
        else:
            score = self.place == np.bincount(self.place + 1).argmax() - 1
            score = score - score.mean()
        return bool(abs(score[1:] @ score[:-1]) * np.sqrt(len(score)) > 4 * (score @ score))
