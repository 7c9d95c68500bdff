"""Numbers as people write them: with either decimal mark, grouped digits, and as money.

A column has one decimal mark, which its own cells usually show: `2.5` and `1,234.5` allow only the
point, `2,5` and `1.234,5` only the comma. Where every cell allows both, as `1.200` does, the rest
of the file decides, and failing that the way the column is written. Otherwise it is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from ohrl.arrays import Bools, Floats
from ohrl.tables.cells import distinct, is_text, missing, plain, refuse, sample, truths

_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}\s?%?$"
_HOLDS_EITHER = r"(^|[^\d.,:])[1-9]\d{0,2}[.,]\d{3}([^\d.,]|$)"
MONTH = r"^((19|20)\d\d\.\d\d?|\d\d?\.(19|20)\d\d)$"
_CODES = (
    "usd|eur|gbp|jpy|cny|rmb|chf|cad|aud|nzd|inr|brl|mxn|sek|nok|dkk|pln|czk|huf|rub|try|zar|krw|"
    "sgd|hkd|aed|ils|idr|thb|kr|zł|kč|fr|rs|rm|rp|ft|lei|元|円|원"
)
_CURRENCY = rf"\s?([a-z]{{0,2}}\p{{Sc}}|(?:{_CODES})\.?)\s?"
_POINT_CURRENCIES = (*"$£¥₹₩円元원", "us$", "usd", "gbp", "jpy", "cny", "inr", "krw")
"""The currencies of countries that write a decimal point."""
_NOT_A_NUMBER = "{} is not a number; correct it"
_AMBIGUOUS = (
    "{} is ambiguous: its separator could mark thousands or decimals, and no other cell of the "
    "file tells which; save the numbers with a decimal point and no thousands separators"
)
_MIXED = "{} has another decimal mark than the rest of its column; use one mark throughout"


@dataclass(frozen=True)
class Dialect:
    """What a whole file shows of the way its numbers are written."""

    separator: str
    decimal_mark: str | None
    """None unless some cell is sure to use one mark, and no cell the other."""

    @classmethod
    def of(cls, frame: pl.DataFrame, separator: str | None) -> "Dialect":
        """Find the decimal mark in a sample of the columns that hold numbers."""
        shown = set()
        for column in filter(is_text, frame):
            cells = sample(column).cast(pl.String)
            if cells.str.contains(r"\d[.,]\d").any() and not cells.str.contains(MONTH).all():
                text = _bare(plain(cells.filter(~missing(cells))))
                point, comma = _read(text, ".").is_not_null(), _read(text, ",").is_not_null()
                only = {".": point & ~comma, ",": comma & ~point}
                if 2 * (point | comma).sum() > len(text):
                    shown |= {mark for mark, sure in only.items() if sure.any()}
        return cls(separator or ",", shown.pop() if len(shown) == 1 else None)


def may_mark_thousands(frame: pl.DataFrame, separator: str | None) -> bool:
    """Whether the table has a cell such as `1.200`, whose meaning the other cells may change."""
    texts = [column for column in frame if column.dtype == pl.String]
    doubtful = [column.filter(column.str.contains(_HOLDS_EITHER)) for column in texts]
    if separator not in (None, ",") or any(c.str.contains(r"\d,\d").any() for c in texts):
        return any(map(len, doubtful))
    return any(column.cast(pl.Float64, strict=False).has_nulls() for column in doubtful)


FileDialect: TypeAlias = Callable[[], Dialect]
"""Finds the dialect of the file that a column is in, which is seldom needed."""


def numbers(cells: pl.Series, dialect: FileDialect, optional: Bools | bool = False) -> Floats:
    """Return finite numbers, with NaN for a missing cell in an optional row. Yes is 1."""
    if cells.dtype == pl.Duration:
        refuse(cells, cells.is_not_null(), "it is a length of time; divide it by INTERVAL '1 day'")
    values = parse(cells, dialect)
    if is_text(cells) and np.isnan(values).all() and (answers := truths(cells)) is not None:
        values = parse(answers, dialect)
    if (wrong := ~np.isfinite(values)).any():
        wrong[wrong] = ~(
            missing(cells.filter(wrong)) & np.broadcast_to(optional, len(wrong))[wrong]
        )
        infinite = np.isinf(values[np.argmax(wrong)])
        refuse(cells, wrong, "{} is infinite; give a finite number" if infinite else _NOT_A_NUMBER)
    return values


def parse(cells: pl.Series, dialect: FileDialect) -> Floats:
    """Return the number in each cell, or NaN."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return np.concatenate([part.to_numpy() for part in cells.cast(pl.Float64).get_chunks()])
    if cells.dtype == pl.String and (direct := _as_programs_write(cells)) is not None:
        return direct
    values, place = distinct(cells)

    def rows(chosen: pl.Series) -> Bools:
        return np.append(chosen.fill_null(False), False)[place]

    text = _bare(written := plain(values))
    point, comma = _read(text, "."), _read(text, ",")
    currency = written.str.extract(_CURRENCY).set(point.is_null() & comma.is_null(), None)
    if len(currencies := currency.drop_nulls().unique()) > 1:
        other = currency != currency.gather(place[rows(currency.is_not_null())][:1])[0]
        refuse(cells, rows(other), "{} is in another currency than the cells above; convert it")
    lead = comma.count() - point.count()
    mark: str | None = "," if lead > 0 else "."
    if (point.is_null() == comma.is_null()).all() and (either := text.str.contains(_EITHER)).any():
        mark = _likely_mark(text, next(iter(currencies), None), dialect())
        refuse(cells, rows(either & (mark is None)), _AMBIGUOUS)
    chosen, rejected = (comma, point) if mark == "," else (point, comma)
    refuse(cells, rows(chosen.is_null() & rejected.is_not_null()), _MIXED)
    return np.append(chosen.to_numpy(), np.nan)[place]


def _as_programs_write(cells: pl.Series) -> Floats | None:
    """Return the numbers if Polars reads them all, and none of their points may mark thousands."""
    direct = cells.cast(pl.Float64, strict=False)
    if (
        direct.null_count() > cells.null_count()
        and not missing(cells.filter(direct.is_null())).all()
    ):
        return None
    some = sample(cells)
    settled = (some.str.contains(r"\d\.\d") & ~some.str.contains(_EITHER)).any()
    doubtful = not settled and cells.str.contains(".", literal=True).any()
    return None if doubtful and cells.str.contains(_EITHER).any() else direct.to_numpy()


def _likely_mark(text: pl.Series, currency: str | None, dialect: Dialect) -> str | None:
    """Choose the decimal mark of a column such as `1.200, 950`; None if nothing settles it."""
    either, whole = text.filter(text.str.contains(_EITHER)), text.str.extract(r"^-?(\d+)$")
    sign, other = (",", ".") if either.str.contains(",").any() else (".", ",")
    ragged, round_ = whole.count() > 0, either.str.ends_with("0")
    if dialect.decimal_mark:  # but "1,2" between commas may be a pair, and not a number
        doubt = dialect == Dialect(",", ",") and sign == "." and not (ragged or currency)
        return None if doubt else dialect.decimal_mark
    if currency in _POINT_CURRENCIES and dialect.separator != ";":
        return "."
    if currency:  # few prices have three decimals
        return other if ragged or round_.all() else None
    if dialect.separator == "," and sign == ",":
        return "." if ragged else None
    if round_.any() and (whole.str.len_chars() > 1).any():  # 1.200 would go with 950.000
        return None if dialect.separator == "," else other
    return "." if sign == "." and dialect.separator != ";" else None


def _bare(text: pl.Series) -> pl.Series:
    """Drop the currency, and write `−5`, `(5)` and `5-` as -5, `5,-` as 5 and `$-` as 0."""
    text = text.str.replace_all("[−–—]", "-")
    text = text.str.replace(rf"^({_CURRENCY}\s*-|-\s*{_CURRENCY})$", "0")
    text = text.str.replace(_CURRENCY, "").str.strip_chars().str.replace(r"(\d)[.,]-+$", "$1")
    return text.str.replace(r"^(?:\((.+)\)|([^-]+)-|-\s(.+))$", "-$1$2$3")


def _read(text: pl.Series, mark: str) -> pl.Series:
    """Return the numbers if `mark` is the decimal mark, and null for text that rules it out."""
    signs = ", '’" if mark == "." else ". '’"
    grouped = "|".join(rf"(?:[{sign}]\d{{2,3}})*[{sign}]\d{{3}}" for sign in signs)
    whole = rf"(\d*|[1-9]\d{{0,2}}({grouped}))"
    fits = text.str.contains(rf"^[+-]?({whole}([{mark}]\d*)?(e[+-]?\d+)?\s?%?|inf|infinity)$")
    digits = text.str.replace_all(f"[{signs}%]", "").str.replace(",", ".", literal=True)
    scale = np.where(text.str.ends_with("%"), 100.0, 1.0)
    return (digits.cast(pl.Float64, strict=False) / pl.Series(scale)).set(~fits, None)
