"""Delimited text, whatever its separator and whatever stands above its header."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from ohrl.errors import InputError
from ohrl.tables.cells import PADDING, blank
from ohrl.tables.sheets import (
    TOP_ROWS,
    Sheet,
    TextRows,
    count_names,
    filled,
    header_row,
    name_key,
    under_header,
)

_SEPARATORS = ",;\t|"
_ESCAPED_FORMULA = r"^'('*\s*[=+\-@]|'*[\t\r])"
"""The apostrophe that keeps a spreadsheet from running text as a formula, and what follows it."""
_TOP_CHARACTERS = 1 << 16


def read_delimited(text: str, expected: Collection[str]) -> Sheet:
    """Return the table in the text, with every cell as text."""
    told = re.match(r'"?sep=(.)"?[,;]*\n', text, re.IGNORECASE)
    text = "\n" + text[told.end() :] if told else text
    keys = set(map(name_key, expected))
    marks = told[1] if told else [m for m in _SEPARATORS if m == "," or m in text]
    split = max((_Split.of(_top(text, mark), mark, keys) for mark in marks), key=lambda s: s.score)
    if not told and _is_spaced(text, split, keys):
        text = _tab_separated(text)
        split = _Split.of(_top(text, "\t"), "\t", keys)
    top, separator, header, _ = split.with_row_names(keys)
    cells = _cells(text, separator, max(map(len, top)))
    width = len(top[header])
    _refuse_cut_off(text, separator, top[header:], len(cells))
    body = cells.slice(header + 1)
    for extra in body.get_columns()[width:]:
        if not (empty := blank(extra)).all():
            raise _too_wide(header + 2 + int(np.argmin(empty)), separator)
    body = body[:, :width] if body.width > width else body
    if "'" in text:
        body = body.select(pl.all().str.replace(_ESCAPED_FORMULA, "$1"))
        top = [[cell and re.sub(_ESCAPED_FORMULA, r"\1", cell) for cell in row] for row in top]
    return under_header(top, header, body, separator)


class _Split(NamedTuple):
    """The top rows as one separator splits them."""

    top: TextRows
    separator: str
    header: int
    score: tuple[int, bool, float, int]
    """How well it does so: by names found, then by rows of one width."""

    @classmethod
    def of(cls, top: TextRows, separator: str, keys: set[str]) -> "_Split":
        names, *body = top[(header := header_row(top, keys)) :]
        even = [len(row) == len(names) for row in body if row] or [True]
        matches = count_names(names, keys)
        score = matches, bool(matches) or len(names) > 1, sum(even) / len(even), len(names)
        return cls(top, separator, header, score)

    def with_row_names(self, keys: set[str]) -> "_Split":
        """With an empty first name if rows start with their number, as in R's tables."""
        top, separator, header, _ = self
        rows = [row for row in top[header + 1 :] if row] if separator == "\t" else []
        if rows and all(len(row) == len(top[header]) + 1 and row[-1] for row in rows):
            numbers = [str(row[0]) for row in rows]
            if all(map(str.isdigit, numbers)) and len(set(numbers)) == len(rows):
                return self.of([*top[:header], ["", *top[header]], *top[header + 1 :]], "\t", keys)
        return self


def _is_spaced(text: str, split: _Split, keys: set[str]) -> bool:
    """Whether spaces split the top rows evenly, where no other separator splits the header."""
    if len(split.top[split.header]) > 1 and split.score[0]:
        return False
    top = _top(_tab_separated(_start(text)), "\t")
    score = _Split.of(top, "\t", keys).with_row_names(keys).score
    return score[:3] > split.score[:3] and (score[0] > 1 or score[2] == 1)


def _tab_separated(text: str) -> str:
    """Put a tab for each run of spaces outside quotes, and drop the `#` of NumPy's header."""
    lines = pl.Series([text]).str.replace_all(r"(?m)^[ \t]*(# )?", "")
    lines = lines.str.replace_all(r'(?m)((?:"[^"]*")+|[^ \t\n"]+)(?:[ \t]+|$)', "$1\t")
    return str(lines.str.replace_all(r"(?m)\t$", "").item())


def _records(text: str, separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _start(text: str) -> str:
    """Return the first whole lines of the text: enough for a title, a header and some rows."""
    end = text.find("\n", _TOP_CHARACTERS + 8 * text.find("\n"))
    return text[:end] if end > 0 else text


def _top(text: str, separator: str) -> TextRows:
    """Return the first whole rows, as this separator splits them."""
    text = _start(text)
    try:
        return list(islice(_records(text, separator), TOP_ROWS))
    except csv.Error:  # a quote that this separator leaves open
        return [line.split(separator) for line in text.split("\n")[:TOP_ROWS]]


def _cells(text: str, separator: str, width: int) -> pl.DataFrame:
    """Every row of the text. Polars reads standard quoting; the slower reader takes the rest."""
    schema = {str(i): pl.String for i in range(width)}
    padded = '"' in text and ' "' in text and re.search(f'[{re.escape(separator)}\n] +"', text)
    if not padded:
        try:
            return pl.read_csv(
                text.encode(),
                has_header=False,
                separator=separator,
                schema=schema,
                missing_columns="insert",
            )
        except (pl.exceptions.PolarsError, ValueError):
            pass
    return pl.DataFrame(list(_even_rows(text, separator, width)), schema=schema, orient="row")


def _even_rows(text: str, separator: str, width: int) -> Iterator[list[str | None]]:
    """Yield each row padded to this width, allowing spaces around quoted cells."""
    unpadded = re.sub(f'" +(?=[{re.escape(separator)}\n]|$)', '"', text)
    number = 0
    try:
        for number, row in enumerate(_records(unpadded, separator, strict=True), 1):
            if filled(row[width:]):
                raise _too_wide(number, separator)
            yield [cell or None for cell in row[:width]] + [None] * (width - len(row))
    except csv.Error as error:
        raise InputError(
            f"row {number + 1} has a quotation mark that is not closed where its cell ends; "
            "close it, or check that the file is not cut off"
        ) from error


def _too_wide(row: int, separator: str) -> InputError:
    return InputError(
        f"row {row} has more cells than the header; "
        f"put quotes around any cell that holds {separator!r}, or name every column"
    )


def _refuse_cut_off(text: str, separator: str, top: TextRows, rows: int) -> None:
    """Refuse a file of even rows that stops in the middle of one."""
    last = text[text.rfind("\n") + 1 :]
    width = len(top[0])
    short = (
        last.strip(PADDING + separator) and '"' not in last and last.count(separator) + 1 < width
    )
    if short and all(len(row) >= width for row in top[1:-1] if filled(row)):
        raise InputError(f"row {rows} stops before its last cell: the file seems to be cut off")
