"""Dates and times of day in their usual spellings, as nanoseconds since 1970.

`03/04/2024` can be read with the day or the month first, so a column may have several readings.
Whoever sorts by it must find that they all give one order.
"""

import re
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.tables.cells import distinct, plain, refuse

Readings: TypeAlias = dict[str, NDArray[Any]]
"""The times under each way to read them that fits every cell."""
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"
PERIODS = "as two counts, such as year.month"
_DATE_FORMATS = {
    DAY_FIRST: ("%d-%m-%y", "%d-%m-%Y"),
    MONTH_FIRST: ("%m-%d-%y", "%m-%d-%Y"),
    YEAR_FIRST: ("%y-%m-%d",),
}
_PLAIN_FORMATS = ("%Y-%m-%d", "%Y-%b-%d", "%d-%b-%y", "%d-%b-%Y", "%b-%d-%y", "%b-%d-%Y",
                  "%G-w%V-%u", "%d.%m.%y", "%d.%m.%Y", "%Y%m%d")  # fmt: skip
_CLOCK_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p", "%H%M%S%.f")
_ISO = re.compile(r"\d{4}-\d\d-\d\d((?P<t>[T ])\d\d:\d\d:\d\d(\.\d+)?(?P<zone>Z|[+-][\d:]+)?)?")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MONTH_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_OTHER_LANGUAGES = {
    "jan": "jän|ene|gen", "feb": "f[eé]v", "mar": "mär|mrz|mrt|maa", "apr": "abr|avr",
    "may": "mai|mag|mei", "jun": "juin|giu", "jul": "juil|lug", "aug": "ago|ao[uû]", "sep": "set",
    "oct": "okt|out|ott", "dec": "d[eé][cz]|dic",
}  # fmt: skip
"""How months begin in Dutch, French, German, Italian, Portuguese and Spanish."""
_ZONES = {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
          "bst": 1, "cet": 1, "cest": 2, "jst": 9}  # fmt: skip
_CLOCK_REWRITES = {
    r"(\d{4}):(\d\d:\d\d)": "$1 $2",  # SAS, and web servers
    r"(\d) (\d\d?)\.(\d\d)\.(\d\d)(\.\d+)?( [ap]m)?$": "$1 $2:$3:$4$5$6",  # Oracle
    r"([ap])\. ?m\.": "${1}m",
    r" uhr$| \([a-z ]+\)$": "",
    r"(gmt|utc)([+-])(\d)\b": "${2}0$3",
    **{f" {name}$": f"{hours:+03}" for name, hours in _ZONES.items()},
}
"""Replacements that give a time of day the form in `_MOMENT`."""
_MOMENT = (
    r"^(?<date>.*?)(?:(?:^|[t,_ ]+|,? at )(?<clock>\d{1,2}:\d\d[\d:.,]*|\d{1,2} ?[ap]m|\d{6})"
    r" ?(?<half>[ap]m)? ?(?:z|utc|gmt)? ?(?<zone>[+-]\d\d(?::?\d\d)?)?)?$"
)
_REWRITES = {
    r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$": "$1",  # a week, as pandas prints it
    rf"^({'|'.join(_WEEKDAYS)})[a-z]*\.?,? ": "",
    " de ": " ",
    r"^[\pL-]+\.?,? (\d\d?[-/. ]+\w+[-/. ]+\d{4})$": "$1",  # a weekday in any language
    r"^(?:week|wk|kw|cw) ?(\d)": "w$1",
    **{rf"(^|\PL)({start})\pL*": f"${{1}}{month}" for month, start in _OTHER_LANGUAGES.items()},
    rf"({MONTH_NAMES})\pL*": "-$1-",
    r"(\d)(st|nd|rd|th)\b": "$1",
    r"^(\d{1,2})\. ?(\d{1,2})\. ?(\d{2,4})$": "${1}_${2}_$3",  # the day is first between points
    r"[-/.,' 年月日년월일]+": "-",
    "^-|-$": "",
    "_": ".",
    r"^([qhw]\d{1,2})-?(\d{4})$": "$2-$1",
    r"^(q\d)-?(\d\d)$": "20$2-$1",
    r"^(\d{4})-?w(\d{1,2})$": "$1-w$2-1",
    r"^(\d{4})-?m(\d{1,2})$": "$1-$2",
    **{rf"^(\d{{4}})-?q{q}$": f"$1-{3 * q - 2}" for q in (1, 2, 3, 4)},
    **{rf"^(\d{{4}})-?h{h}$": f"$1-{6 * h - 5}" for h in (1, 2)},
    r"^(\d{1,2}|[a-z]{3})-(\d{4})$": "$2-$1",
    r"^(\d{4})-(\d{1,2}|[a-z]{3})$": "$1-$2-1",
    r"^([a-z]{3})$": "1904-$1-1",  # a leap year stands in where there is none
    r"^(\d{1,2})-([a-z]{3})$": "1904-$2-$1",
    "^$": "1970-1-1",
}
"""Replacements, in order, that turn a date or a period into one of the formats."""
HOUR = 3600 * 10**9
DAY = 24 * HOUR
"""In nanoseconds."""
UNREADABLE = "{} is not a time like the others; write numbers, or dates such as 2024-01-31 14:05"


def one_reading(values: NDArray[Any]) -> Readings:
    """Return the readings of times that can be read in just one way."""
    return dict.fromkeys([*_DATE_FORMATS, PERIODS], values)


def dates(cells: pl.Series) -> Readings:
    """Read text as nanoseconds since 1970, in UTC where it has a zone. No cell may be empty."""
    if cells.dtype == pl.String and (standard := _as_iso(cells)) is not None:
        return one_reading(standard.to_numpy())
    values, place = distinct(cells)
    text = plain(values)
    if text.str.contains("|".join(_CLOCK_REWRITES)).any():
        text = _rewritten(text, _CLOCK_REWRITES)
    moment = text.str.extract_groups(_MOMENT).struct.unnest()
    days, day = distinct(moment["date"])
    clock = _clock(moment)
    read = {name: found.gather(day) + clock for name, found in _days(days).items()}
    failed = {name: np.append(found.is_null(), True)[place] for name, found in read.items()}
    refuse(cells, min(failed.values(), key=np.count_nonzero), UNREADABLE)
    fitting = [name for name in read if not failed[name].any()]
    if len(fitting) == len(read) and all(read[n].equals(read[DAY_FIRST]) for n in fitting):
        return one_reading(read[DAY_FIRST].to_numpy()[place])
    return {name: read[name].to_numpy()[place] for name in fitting}


def _as_iso(texts: pl.Series) -> pl.Series | None:
    """Return the nanoseconds if all texts have one ISO 8601 form, which needs no rewriting."""
    if not len(texts) or not (first := _ISO.fullmatch(texts[0] or "")):
        return None
    form = "%F" + (f"{first['t']}%T%.f" if first["t"] else "") + "%#z" * bool(first["zone"])
    found = _first_fit(texts, [form])
    return None if found.has_nulls() else found


def _rewritten(text: pl.Series, replacements: dict[str, str]) -> pl.Series:
    for pattern, replacement in replacements.items():
        text = text.str.replace_all(pattern, replacement)
    return text


def _days(written: pl.Series) -> dict[str, pl.Series]:
    """Return the start of each date under each order of day, month and year; null if it fails."""
    mondays = {day: f"1906-1-{i}" for i, day in enumerate(_WEEKDAYS, 1)}
    text = written.str.replace(rf"^({'|'.join(_WEEKDAYS)})[a-z]*\.?$", "$1").replace(mondays)
    text = _rewritten(text, _REWRITES)
    sure = _first_fit(_with_year(text), _PLAIN_FORMATS)
    # 24/01/31 is never year first, though 24-01-31 may be.
    texts = {YEAR_FIRST: text.set(~written.str.contains("-"), None)}
    return {
        name: sure.fill_null(_first_fit(texts.get(name, text), formats))
        for name, formats in _DATE_FORMATS.items()
    }


def _with_year(text: pl.Series) -> pl.Series:
    """Complete `nov-23`: a month of 2023 if such cells lie months apart, and otherwise a day."""
    pattern = r"^([a-z]{3})-(\d{1,2})$"
    if not (some := text.filter(text.str.contains(pattern))).len():
        return text
    months = _first_fit(some.str.replace(pattern, "1-$1-$2"), ["%d-%b-%y"]).drop_nulls()
    apart = np.diff(np.unique(months.to_numpy()))
    yearly = some.str.contains(r"-\d\d$").all() and (not len(apart) or np.median(apart) < 200 * DAY)
    yearly = yearly or some.str.contains(r"-(00|3[2-9]|[4-9]\d)$").any()
    return text.str.replace(pattern, "1-$1-$2" if yearly else "1904-$1-$2")


def _first_fit(text: pl.Series, formats: Any) -> pl.Series:
    """Parse each text by the first format that fits it, as nanoseconds; null if none does."""
    found = pl.Series(dtype=pl.Int64).extend_constant(None, len(text))
    for form in formats:
        if found.null_count() > text.null_count():
            parsed = text.str.to_datetime(form, strict=False, time_unit="us", cache=False)
            parsed = parsed.set(~parsed.dt.year().is_between(1678, 2261).fill_null(False), None)
            found = found.fill_null(parsed.dt.epoch("ns"))
    return found


def _clock(moment: pl.DataFrame) -> pl.Series:
    """Return the nanoseconds since midnight in UTC; 0 where there is no time of day."""
    clock = pl.col("clock").str.replace(",", ".").str.replace(r"^(\d+) ?([ap]m)$", "$1:00$2")
    text = pl.concat_str(clock.fill_null("0:00"), pl.col("half", "zone").fill_null(""))
    clocks, place = distinct(moment.select(text).to_series())
    # Hours past 23, as in a timetable or on a stopwatch, are added afterwards.
    hours = clocks.str.extract(r"^(2[4-9]|[3-9]\d):").cast(pl.Int64).fill_null(0)
    clocks = "1970-01-01 " + clocks.str.replace(r"^(2[4-9]|[3-9]\d):", "00:")
    formats = [f"%F {form}{zone}" for zone in ("", "%#z") for form in _CLOCK_FORMATS]
    return (_first_fit(clocks, formats) + hours * HOUR).gather(place)
