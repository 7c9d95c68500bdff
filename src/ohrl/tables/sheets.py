"""Tables that people lay out by hand: delimited text and workbooks.

Neither says where its header is, so the header is the row near the top that holds the most of the
expected column names, or else the first row that is about as full as the rows below it.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, filterfalse, takewhile
from statistics import median_low
from typing import TypeAlias
from unicodedata import normalize

import numpy as np
import polars as pl

from ohrl.arrays import Ints
from ohrl.errors import InputError
from ohrl.tables.cells import PADDING, blank

TextRows: TypeAlias = Sequence[Sequence[str | None]]

TOP_ROWS = 200
_FOOTER_ROWS = 8
_NUMBER = re.compile(r"\s*-?[\d.,]+\s*")
_NOTE = re.compile(r"(?i)# |(source|note)s?: ")
_RULE_OR_ROW_COUNT = re.compile(r"(?=.*---)[-+: ]+|\(\d+ rows?\b.*|\d+ rows? (in set|selected).*")


@dataclass(frozen=True)
class Sheet:
    """Cells under their column names, with the number that the file gives each row."""

    frame: pl.DataFrame
    rows: Ints | range
    separator: str | None = None
    skipped: tuple[str, ...] = ()
    """What the file holds besides the table, in words."""
    errors: Mapping[str, int] = field(default_factory=dict)
    """For each column of a workbook that has a cell such as `#REF!`, the first one's position."""


@lru_cache(maxsize=1 << 14)
def name_key(name: str) -> str:
    """What is left of a column's name without letter case, padding and word separators."""
    return re.sub(
        rf"^['#]|[{PADDING}_.]|(?<=\w)-(?=[^\W\d])", "", normalize("NFKC", name).casefold()
    )


def filled(row: Sequence[str | None]) -> int:
    """Count the cells of a row that are not empty."""
    return sum(1 for cell in row if cell and cell.strip(PADDING))


def _is_number(cell: str | None) -> bool:
    return bool(cell and _NUMBER.fullmatch(cell))


def count_names(row: Sequence[str | None], keys: set[str]) -> int:
    """Count the expected names that a row holds."""
    return len(keys.intersection(name_key(cell) for cell in row if cell))


def header_row(top: TextRows, keys: set[str]) -> int:
    """Return the position of the header among the top rows.

    Data may look like names, as `t` for true does. So a cell that recurs in its column is no name,
    and each number in a row counts against it.
    """
    cells = set(filter(None, chain.from_iterable(top)))
    words = {*filterfalse(_NUMBER.fullmatch, cells), *(cells & keys)}
    named = {word for word in words if name_key(word) in keys}
    rows = {i: row for i, row in enumerate(top) if not named.isdisjoint(row)}
    uses = Counter(cell for row in set(map(tuple, rows.values())) for cell in enumerate(row))
    best, header = 0, 0
    for i, row in rows.items():
        numbers = sum(_is_number(cell) and cell not in keys for cell in row)
        names = count_names([cell for j, cell in enumerate(row) if uses[j, cell] == 1], keys)
        if names - numbers > best:
            best, header = names - numbers, i
        if names > 1 and names >= filled(row):
            break  # every cell is an expected name
    if best:
        return header
    # The first cell does not count: the name of a column of row numbers is often left empty.
    usual = median_low([count for row in top if (count := filled(row[1:]))] or [0])
    return next((i for i, row in enumerate(top) if filled(row) and filled(row[1:]) >= usual), 0)


def under_header(
    top: TextRows,
    header: int,
    body: pl.DataFrame,
    separator: str | None,
    others: Sequence[str] = (),
) -> Sheet:
    """Name the body's columns, and drop the rows and nameless columns that are empty."""
    names = [(cell or "").strip(PADDING) for cell in top[header]]
    columns = list(body) or [pl.Series(dtype=pl.String)] * len(names)
    frame = pl.DataFrame(
        [
            column.alias(unique)
            for name, unique, column in zip(names, unique_names(names), columns, strict=True)
            if name or not blank(column).all()
        ]
    )
    empty = np.arange(len(frame))
    for column in frame:
        empty = empty[blank(column if len(empty) == len(frame) else column.gather(empty))]
        if not len(empty):
            break
    kept = np.delete(np.arange(len(frame)), empty)
    remarks = _remarks(frame, kept)
    kept = np.setdiff1d(kept, remarks, assume_unique=True) if remarks else kept
    titles = [f"row {i + 1}, above the header" for i in range(header) if filled(top[i])]
    titles += [f"row {i + header + 2}, a remark or a ruled line" for i in remarks]
    _refuse_data_above(top, header)
    frame = frame[kept] if len(kept) < len(frame) else frame
    if len(frame) > 1 and _ends_in_totals(frame):
        raise InputError(f"row {kept[-1] + header + 2} seems to be a row of totals; delete it")
    return Sheet(frame, kept + header + 2, separator, (*titles, *others))


def _remarks(frame: pl.DataFrame, kept: Ints) -> list[int]:
    """Find the ruled lines and footnotes among the first and the last of the rows that are kept.

    A footnote fills its first cell alone, and either starts as notes do or follows an empty row.
    """
    ends = sorted({*kept[:1], *kept[-_FOOTER_ROWS:]}) if frame.width > 1 else []
    rows = {i: frame.row(i) for i in ends}
    texts = {i: " ".join(str(c) for c in rows[i] if c is not None).strip(PADDING) for i in ends}
    alone = [
        i for i in ends if isinstance(rows[i][0], str) and rows[i].count(None) == frame.width - 1
    ]
    footer = list(takewhile(alone.__contains__, kept[::-1]))
    apart = 0 < len(footer) < len(kept) and footer[-1] - kept[-len(footer) - 1] > 1
    notes = [i for i in alone if _NOTE.match(texts[i])]
    notes += footer if apart and any(" " in texts[i] for i in footer) else []
    return [i for i in ends if i in notes or _RULE_OR_ROW_COUNT.fullmatch(texts[i])]


def _ends_in_totals(frame: pl.DataFrame) -> bool:
    """Whether the last row alone starts with a word such as Total, and has it twice or a gap."""
    last = {name: cell for name, cell in frame.row(-1, named=True).items() if cell is not None}
    name, cell = next(iter(last.items()))
    worded = re.fullmatch(
        r"\s*((grand )?totals?|sum|summe|gesamt|average|mean|合计|合計):?\s*", str(cell).lower()
    )
    partial = 1 < len(last) < frame.width or list(last.values()).count(cell) > 1
    return bool(worded and partial and (frame[name] == cell).sum() == 1)


def _refuse_data_above(top: TextRows, header: int) -> None:
    """Refuse rows above the header that have numbers where the first row below it has them."""
    numeric = [list(map(_is_number, row)) for row in top[: header + 2]]
    for i in range(header if header + 1 < len(top) else 0):
        if (
            any(numeric[i])
            and numeric[i] == numeric[-1]
            and filled(top[i]) >= max(3, filled(top[header]))
        ):
            raise InputError(
                f"row {i + 1} looks like data, but stands above the header in row {header + 1}; "
                "put one header above all the rows"
            )


def unique_names(names: Sequence[str]) -> list[str]:
    """The names, with its position after each that is empty or repeats an earlier one."""
    first = {name: i for i, name in reversed(list(enumerate(names)))}
    return [
        name if name and first[name] == i else f"{name} (column {i + 1})".lstrip()
        for i, name in enumerate(names)
    ]


@lru_cache(maxsize=1 << 14)
def unnumbered(name: str) -> str:
    """The name without the position that `unique_names` put after it."""
    return re.sub(r" \(column \d+\)$", "", name)
