"""A column of labels: the values that it holds, and the position of each row among them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints, group
from ohrl.errors import listed
from ohrl.problem.labels import Label, in_order, spelling
from ohrl.tables import cells, labels
from ohrl.tables.sheets import Sheet
from ohrl.tables.table import Column, Table

_NARROW = 4096
_COMMA = r"^\s*(-?\d+),(\d+)\s*$"


@dataclass(frozen=True)
class LabelColumn:
    """A column of labels: its distinct texts, and each row's place among them (−1 if empty).

    There may be texts that no row has.
    """

    table: Table
    cells: pl.Series
    written: list[str]
    texts: list[str]
    """As written, but with a decimal point in place of a decimal comma."""
    place: NDArray[Any]
    optional: Bools | bool

    @classmethod
    def of(cls, table: Table, column: Column, optional: Bools | bool = False) -> "LabelColumn":
        """Find a column's distinct texts. `optional` says in which rows a cell may be missing."""
        with table.reading(column) as series:
            values, place = cells.value_range(series, _NARROW) or cells.distinct(series)
            written = texts = values.cast(pl.String)
            if cells.is_text(series):
                cells.refuse_errors(series, written, place)
        commas = table.sheet.separator not in (None, ",") and written.str.contains(_COMMA).any()
        if commas and table.dialect().decimal_mark == ",":
            texts = written.str.replace(_COMMA, "$1.$2")
        spelled = written.to_list()
        same = texts is written
        return cls(table, series, spelled, spelled if same else texts.to_list(), place, optional)

    def present(self) -> list[str]:
        """The texts that stand for a value. `NA` does, unless it is only in optional rows."""
        absent = set(np.flatnonzero(self._says_missing[:-1]).tolist())
        if absent and self.optional is not True:
            needed = set(np.unique(self.place[~np.broadcast_to(self.optional, len(self.place))]))
            absent = {i for i in absent if i not in needed or not labels.clean(self.texts[i])}
        used = np.zeros(len(self.texts) + 1, dtype=bool)
        used[self.place] = True
        used[list(absent)] = False
        return list(compress(self.texts, used.tolist()))

    def sample(self) -> "LabelColumn":
        """The same texts in a few of the rows, small enough to send to another process."""
        optional = np.broadcast_to(self.optional, len(self.place))
        keys = np.add(self.place, 1, dtype=np.int64)
        rows = np.sort(group(keys if isinstance(self.optional, bool) else 2 * keys + optional)[0])
        held = self.table.sheet.rows
        numbers = rows + held.start if isinstance(held, range) else held[rows]
        table = Table(self.table.name, Sheet(self.table.frame[rows], numbers))
        some = self.optional if isinstance(self.optional, bool) else optional[rows]
        return replace(
            self, table=table, cells=self.cells[rows], place=self.place[rows], optional=some
        )

    def missing(self) -> Bools:
        """Where a cell is empty or says that it has no value."""
        says = self._says_missing
        return says.take(self.place) if says[:-1].any() else self.place < 0

    def has_blanks(self) -> bool:
        """Whether a cell is empty in a row that is not optional."""
        needed = np.flatnonzero(self.missing() & np.logical_not(self.optional))
        return bool(cells.blank(self.cells[needed]).any())

    @cached_property
    def _says_missing(self) -> Bools:
        if not cells.is_text(self.cells):
            return np.append(np.zeros(len(self.texts), dtype=bool), True)
        return cells.says_missing(pl.Series(self.texts, dtype=pl.String))

    def positions(self, values: Sequence[Label]) -> Ints:
        """Each distinct text's position among the values, or −1."""
        place = np.array(labels.match(self.written, values), dtype=np.int64)
        if self.texts == self.written:
            return place
        return np.where(place >= 0, place, labels.match(self.texts, values))

    def among(self, values: Sequence[Label]) -> Ints:
        """Each row's position among the values; −1 where it is optional and missing."""
        return self.codes(values).astype(np.int64, copy=False)

    def codes(self, values: Sequence[Label]) -> NDArray[Any]:
        """Return what `among` does, in the narrowest integer type."""
        known = np.append(self.positions(values), -1).astype(np.min_scalar_type(-len(values) - 1))
        as_they_are = np.array_equal(known[:-1], np.arange(len(self.texts)))
        position = self.place if as_they_are else known.take(self.place)
        if position.min(initial=0) < 0:
            absent = self.missing()
            complaint = f"{{}} is not among the values {listed(values)}; correct it, or declare it"
            with self.table.reading(self.cells):
                cells.refuse(self.cells, (position < 0) & ~(absent & self.optional), complaint)
        return position


def found_labels(
    columns: Sequence[LabelColumn], known: Sequence[Label] = (), unknowns: bool = False
) -> tuple[Label, ...]:
    """Return the known values, then in sorted order the others that these columns hold.

    With `unknowns`, words such as `NaN` are not labels, and None is among the values if such a
    word or an empty cell stands in a row that is not optional.
    """
    strays: set[str] = set()
    for column in columns:
        texts = column.present()
        if known:
            unmatched = {column.texts[i] for i in np.flatnonzero(column.positions(known) < 0)}
            texts = [text for text in texts if text in unmatched]
        strays.update(texts)
    given, known = known, [label for label in known if label is not None]
    words = labels.unknowns_among([*strays, *map(spelling, known)]) & strays if unknowns else set()
    strays -= words
    label = labels.found([*strays, *map(spelling, known)])
    new = {label[text] for text in strays}
    if known and any(type(value) is not type(known[0]) for value in new):
        new = {labels.found([text])[text] for text in strays}
        new = set(map(spelling, new)) if isinstance(known[0], str) else new
    values = in_order(new)
    if pair := labels.lookalikes(values):
        _refuse_lookalikes(columns, pair)
    if unknowns and None not in given and (words or any(c.has_blanks() for c in columns)):
        values.append(None)
    return (*given, *values)


def _refuse_lookalikes(columns: Sequence[LabelColumn], pair: tuple[str, str]) -> None:
    """Raise an error that names a row with the rarer of two spellings."""
    rows = {
        label: [
            np.isin(c.place, [i for i, text in enumerate(c.texts) if labels.clean(text) == label])
            for c in columns
        ]
        for label in pair
    }
    rare, usual = sorted(pair, key=lambda label: sum(map(np.count_nonzero, rows[label])))
    complaint = (
        f"{{}} differs from {usual!r} only in letter case or typing; spell them alike, "
        "or declare the values in the problem file"
    )
    for column, wrong in zip(columns, rows[rare], strict=True):
        with column.table.reading(column.cells):
            cells.refuse(column.cells, wrong, complaint)
