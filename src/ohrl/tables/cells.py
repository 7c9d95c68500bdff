"""Operations on a column of any type: find its distinct or empty cells, and reject a cell."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints

PADDING = " \t\r\n\0\u00a0\u2007\u200b\u202f\u3000\ufeff"
NO_VALUE = ("", "na", "n/a", "n.a.", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", *"-–—.?")
"""How programs and people write a cell without a value, in lower case."""

SPREADSHEET_ERROR = r"^#(REF!|NAME\?|DIV/0!|VALUE!|NUM!|NULL!|SPILL!|CALC!|UNCALCULATED!|####+)$"
"""What a spreadsheet shows for a value that it could not work out."""
FAILED_FORMULA = "{} is a formula's error, and not a number or a label; correct it"

_TRUE = ("true", "t", "yes", "y", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "sim")
_FALSE = ("false", "f", "no", "n", "falsch", "nein", "faux", "non", "falso", "não")
TRUTH = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
"""The words for true and false, in lower case."""

_LIST = r"^\s*(\[[-+\d\s.,;eEnaN]*\]|\([-+\d\s.,;eEnaN]*\))\s*$"
_SAMPLE = 4000
_TOP, _LONG_RUN = 400, 8


class CellError(Exception):
    """A cell that cannot be read. Its table turns this into an error that names the place."""

    def __init__(self, row: int, complaint: str) -> None:
        super().__init__(complaint)
        self.row = row


def refuse(cells: pl.Series, wrong: Bools | pl.Series, complaint: str) -> None:
    """Raise a `CellError` for the first wrong cell, if any. Its text replaces `{}`."""
    if wrong.any():
        row = int(np.argmax(wrong.fill_null(False) if isinstance(wrong, pl.Series) else wrong))
        if blank(cells[row : row + 1])[0]:
            gap = "NaN" if cells.dtype.is_float() and cells[row] is not None else "empty"
            raise CellError(row, f"the cell is {gap}; fill it in")
        raise CellError(row, complaint.replace("{}", repr(cells[row]), 1))


def refuse_errors(cells: pl.Series, texts: pl.Series, place: NDArray[Any]) -> None:
    """Refuse a cell such as `#REF!`, given the column's distinct texts and each row's index."""
    if (errors := texts.str.contains(SPREADSHEET_ERROR)).any():
        refuse(cells, np.append(errors, False)[place], FAILED_FORMULA)


def is_simple(cells: pl.Series) -> bool:
    """Whether each cell is one value that can be written as text."""
    return not (cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary, pl.Duration))


def is_coded(cells: pl.Series) -> bool:
    """Whether the cells are text that is stored as codes."""
    return isinstance(cells.dtype, pl.Enum | pl.Categorical)


def is_text(cells: pl.Series) -> bool:
    """Whether the cells are text, stored as such or as codes."""
    return cells.dtype == pl.String or is_coded(cells)


def sample(cells: pl.Series) -> pl.Series:
    """Return a few thousand cells, evenly spaced."""
    return cells.gather_every(len(cells) // _SAMPLE + 1) if len(cells) >= _SAMPLE else cells


def distinct(cells: pl.Series) -> tuple[pl.Series, Ints]:
    """Return the distinct cells, and each row's index among them (−1 for a null)."""
    if not is_simple(cells):
        what = "several values" if cells.dtype.is_nested() else "neither text nor a number,"
        refuse(cells, cells.is_not_null(), f"the cell holds {what} where one is needed")
        return pl.Series(dtype=pl.String), np.full(len(cells), -1)
    if found := value_range(cells, len(cells)):
        values, place = found
        used = np.bincount(place + 1, minlength=len(values) + 1)[1:] > 0
        return values.filter(used), np.append(np.cumsum(used) - 1, -1).take(place)
    if is_text(cells):
        return _distinct_texts(cells.cast(pl.String))
    cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
    ranks = cells.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return cells.unique().drop_nulls().sort(), ranks - 1


def _distinct_texts(texts: pl.Series) -> tuple[pl.Series, Ints]:
    """Return the distinct texts and each row's index, in one pass if a sample holds them all."""
    values = sample(texts).unique().drop_nulls().sort()
    place = text_codes(texts, values)
    if np.count_nonzero(place < 0) > texts.null_count():
        place = text_codes(texts, values := texts.unique().drop_nulls().sort())
    return values, place.astype(np.int64)


def text_codes(texts: pl.Series, values: pl.Series) -> NDArray[Any]:
    """Return each text's index among some distinct values, or −1. A run is looked up once."""
    if len(texts) > _SAMPLE and len(texts.head(_TOP).rle()) < _TOP // _LONG_RUN:
        runs = texts.rle().struct.unnest()
        return np.repeat(text_codes(runs["value"], values), runs["len"].to_numpy())
    codes = texts.cast(pl.Enum(values), strict=False).to_physical()
    codes = codes.cast(pl.Int32).fill_null(-1) if codes.has_nulls() else codes
    return codes.to_numpy().astype(np.int16 if len(values) < 1 << 15 else np.int64)


def value_range(cells: pl.Series, widest: int) -> tuple[pl.Series, NDArray[Any]] | None:
    """Return the range that integers or coded texts span, and each row's index in it.

    This is faster than `distinct`, but the range may hold values that no row has. The result is
    None for other types, and for a range of more than `widest` values.
    """
    if not (cells.dtype.is_integer() or is_coded(cells)) or not cells.count():
        return None
    codes = cells.to_physical() if is_coded(cells) else cells
    low, high = int(codes.min()), int(codes.max())  # type: ignore[arg-type]
    if high - low >= widest or max(high, -low) > 2**62 or codes.dtype == pl.Int128:
        return None
    values = pl.Series(np.arange(low, high + 1)).cast(codes.dtype)
    codes = codes.cast(pl.Int64).fill_null(low - 1) if codes.has_nulls() else codes
    narrow = np.int16 if max(high, -low) < 1 << 13 else np.int64  # fresh memory is what costs most
    parts = [part.to_numpy() for part in codes.get_chunks()]
    place: NDArray[Any] = np.concatenate(parts, dtype=narrow, casting="unsafe")
    if low:
        place -= low
    return values.cat.to(cells.dtype).cast(pl.String) if is_coded(cells) else values, place


def as_lists(cells: pl.Series) -> pl.Series | None:
    """Return arrays, lists or text such as `[0.5, 1]` as lists; None for others, as `(0, 5]`."""
    if cells.dtype in (pl.List, pl.Array):
        return cells.arr.to_list() if cells.dtype == pl.Array else cells
    if cells.dtype != pl.String:
        return None
    some = (top := cells.head(100)).filter(~missing(top))
    listed = len(some) and some.str.contains(_LIST).all()
    return cells.str.extract_all(r"[^\s\[\](),;'\"]+") if listed else None


def plain(cells: pl.Series) -> pl.Series:
    """The cells as lower-case text, with no padding or typographic forms."""
    return cells.cast(pl.String).str.normalize("NFKC").str.strip_chars(PADDING).str.to_lowercase()


def blank(cells: pl.Series) -> Bools:
    """Where a cell holds nothing, padding alone, or a float that is not a number."""
    if is_text(cells):
        return (cells.cast(pl.String).str.strip_chars(PADDING) == "").fill_null(True).to_numpy()
    return (
        cells.is_nan().fill_null(True) if cells.dtype.is_float() else cells.is_null()
    ).to_numpy()


def missing(cells: pl.Series) -> Bools:
    """Where a cell is blank or says that it has no value, as `NA` and `null` do."""
    if not is_text(cells):
        return blank(cells)
    values, place = distinct(cells)
    return says_missing(values).take(place)


def says_missing(values: pl.Series) -> Bools:
    """Whether each of a column's distinct cells means "no value", and a last entry for a null."""
    return np.append(plain(values).is_in(NO_VALUE).to_numpy(), True)


def missing_label(cells: pl.Series) -> Bools:
    """Where a cell is `missing`, but for the word `none`, which often names an action."""
    return np.asarray(missing(cells) & (plain(cells) != "none").fill_null(True).to_numpy())


def truths(cells: pl.Series) -> pl.Series | None:
    """Return a column of words for true and false as such, with nulls; None for any other."""
    if not plain(cells.head(1)).is_in([*TRUTH, *NO_VALUE]).all():
        return None
    values, place = distinct(cells)
    known = plain(values).replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)
    worded = 0 < known.count() == np.count_nonzero(~says_missing(values))
    return known.extend_constant(None, 1).gather(place) if worded else None


def flags(cells: pl.Series, optional: Bools | bool = False) -> Bools:
    """Read true and false in their usual spellings.

    An empty cell is false in an optional row, or if the column marks only what is true.
    """
    if cells.dtype == pl.Boolean and not cells.has_nulls():
        return cells.to_numpy()
    values, place = distinct(cells)
    words = plain(values).str.replace(r"^([01])[.,]0+(e\+?0+)?$", "$1")
    true, false = words.is_in([*_TRUE, "1", "x"]).to_numpy(), words.is_in([*_FALSE, "0"]).to_numpy()
    excused = says_missing(values)[place] & (optional | (not false.any()))
    known = np.append(true | false, False)[place]
    refuse(cells, ~known & ~excused, "{} is neither true nor false; write true/false or 1/0")
    return np.append(true, False)[place]
