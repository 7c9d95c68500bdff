"""A column of times, which orders rows and shows gaps: as counts, as periods or as dates."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.tables.cells import CellError, distinct, is_simple, is_text, plain, refuse, sample
from ohrl.tables.dates import (
    DAY_FIRST,
    MONTH_FIRST,
    MONTH_NAMES,
    PERIODS,
    UNREADABLE,
    YEAR_FIRST,
    Readings,
    dates,
    one_reading,
)
from ohrl.tables.numbers import MONTH, FileDialect, parse

_COUNT = r"^(\D*)(\d{1,9})([ _]?\pL{3}\D*\d?| ?[dh])?$"
_FRACTION = r"^[+-]?\d*\.\d+(e[+-]?\d+)?$"
_SEASON = r"^(\d{4})[-/–](?:\d\d)?(\d\d)$"


def times(cells: pl.Series, dialect: FileDialect) -> Readings:
    """Return numbers as they are, and dates as nanoseconds since 1970. No cell may be empty."""
    cells = cells.cast(pl.String) if is_text(cells) else cells
    if not (cells.dtype.is_temporal() or is_simple(cells)):
        refuse(cells, np.ones(len(cells), dtype=bool), UNREADABLE)
    if cells.dtype.is_temporal():
        refuse(cells, cells.is_null(), UNREADABLE)
        if cells.dtype in (pl.Date, pl.Datetime):
            return one_reading(cells.dt.epoch("ns").to_numpy())
        return one_reading(cells.cast(pl.Duration("ns")).to_physical().to_numpy())
    whole = cells.cast(pl.Int64, strict=False) if cells.dtype == pl.String else cells
    if whole.dtype.is_integer() and not whole.has_nulls():
        return _digits(whole, cells)
    some = plain(sample(cells))
    if some.str.contains(_COUNT).all() and (counts := _counts(cells)):
        return counts
    if some.str.contains(_SEASON).all() and (seasons := _seasons(cells)):
        return seasons
    months = some.str.contains(r"^(0?[1-9]|1[0-2])\.(19|20)\d\d$").all()  # 01.2024 is no number
    if not cells.dtype.is_numeric() and (
        months or some.str.contains(r"\d[-/:a-df-z]|\..*\.").all()
    ):
        return dates(cells)
    counted = parse(cells, dialect)
    if not cells.dtype.is_numeric() and np.isfinite(counted).mean() <= 0.5:
        return dates(cells)
    refuse(cells, ~np.isfinite(counted), UNREADABLE)
    return _decimals(cells, counted)


def are_dates(cells: pl.Series) -> bool:
    """Whether the cells are dates or times of day. Names alone, such as `Monday`, are not."""
    if not is_text(cells):
        return cells.dtype.is_temporal()
    text = plain(cells)
    fractions = text.str.contains(_FRACTION) & ~text.str.contains(MONTH)
    if fractions.any() or not text.str.contains(r"\d").all():
        return False
    try:
        return not _counts(cells) and bool(dates(cells))
    except CellError:
        return False


def _digits(whole: pl.Series, cells: pl.Series) -> Readings:
    """Read whole numbers as they are, but the dates 31012024 and 122023 as 20240131 and 202312."""
    values = whole.to_numpy()
    if not len(values) or values.min() < 10_100 or values.max() > 31_129_999:
        return one_reading(values)
    width = 8 if values.max() > 999_999 else 6

    def read(some: pl.Series, form: str) -> pl.Series:
        text = some.cast(pl.String).str.zfill(width) + ("" if "d" in form else "01")
        days = text.str.to_date(form if "d" in form else form + "%d", strict=False)
        return days.set(~days.dt.year().is_between(1950, 2069).fill_null(False), None)

    def span(form: str) -> float:
        if read(sample(whole), form).has_nulls() or (days := read(whole, form)).has_nulls():
            return np.inf
        return float(np.ptp(days.to_physical().to_numpy()))

    year = "%Y" if width == 8 else "%y"
    forms = {DAY_FIRST: f"%d%m{year}", MONTH_FIRST: f"%m%d{year}"}
    rising = min(map(span, ["%Y%m%d"] if width == 8 else ["%y%m%d", "%Y%m"]))
    if width == 6 and span("%m%Y") < rising:
        forms = dict.fromkeys(one_reading(values), "%m%Y")
    readings = {
        name: read(whole, form)
        .dt.to_string("%Y%m%d" if "d" in form else "%Y%m")
        .cast(int)
        .to_numpy()
        for name, form in forms.items()
        if span(form) < rising
    }
    padded = cells.dtype == pl.String and cells.str.starts_with("0").any()
    if readings and (width == 8 or padded):
        return readings
    return one_reading(values) | readings | {YEAR_FIRST: values}  # six digits may be a plain count


def _counts(cells: pl.Series) -> Readings:
    """Read `week 9` or `9 months` as 9; nothing unless all have the same words, and no month."""
    values, place = distinct(cells)
    before, count, after = plain(values).str.extract_groups(_COUNT).struct.unnest()
    words = before + " " + after.fill_null("").str.strip_suffix("s")
    if (place < 0).any() or words.has_nulls() or words.n_unique() != 1:
        return {}
    worded = (
        words.str.contains(r"\pL").all() and not words.str.contains(rf"\b({MONTH_NAMES})").any()
    )
    return one_reading(count.cast(pl.Int64).to_numpy()[place]) if worded else {}


def _seasons(cells: pl.Series) -> Readings:
    """Read `2015/16` as 2015; nothing unless each cell names two years in a row."""
    first, second = plain(cells).str.extract_groups(_SEASON).struct.unnest().cast(pl.Int64)
    return (
        one_reading(first.to_numpy())
        if ((first + 1) % 100).eq(second).fill_null(False).all()
        else {}
    )


def _decimals(cells: pl.Series, counted: NDArray[Any]) -> Readings:
    """Read decimals as they are, and `2024.9, 2024.10` as 202409 and 202410 too or instead."""
    pattern = r"^\s*(\d{1,9})[.,](\d{1,2})\s*$"
    years = counted.min() > 1900 and counted.max() < 2101
    zeros = cells.dtype == pl.String and cells.str.contains(r"[.,][1-9]0\s*$").any()
    if not ((years or zeros) and sample(cells).cast(pl.String).str.contains(pattern).all()):
        return one_reading(counted)
    first, second = cells.cast(pl.String).str.extract_groups(pattern).struct.unnest()
    if first.has_nulls():
        return one_reading(counted)
    major, minor, widths = first.cast(pl.Int64), second.cast(pl.Int64), second.str.len_chars()
    periods = (100 * major + minor).to_numpy()
    if zeros and (widths == 1).any():  # 0.9 would go with 0.90
        return {PERIODS: periods}
    if not (years and minor.is_between(1, 53).all()) or minor.is_in([5, 25, 50]).all():
        return one_reading(counted)
    return (
        one_reading(periods)
        if widths.n_unique() == 1
        else one_reading(counted) | {PERIODS: periods}
    )
