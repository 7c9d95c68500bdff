"""Times that come round again, such as `23:00` or week 52, and so do not give an order."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Ints
from ohrl.tables.dates import DAY, HOUR

_CALENDAR_CYCLES = {"1970-01-01": 1, "1899-12-31": 1, "1900-01-01": 1, "1906": 7, "1904": 366}
"""The days in a cycle, by the date that stands in for its start here, in Excel or in pandas."""
_COUNTED_CYCLES = (12, 24, 31, 53, 60, 366, 2400)


def turnover(times: NDArray[Any], episode: Ints) -> int | None:
    """Return a row at which the times of an episode seem to start a new cycle, if any do.

    The rows are in the file's order. Sorting them would put 00:00 before 23:00, or week 1 before
    week 52. That is suspected where only such jumps break the order, forwards or backwards, or
    where the times keep to the two ends of their cycle.
    """
    if (times[1:] >= times[:-1]).all():
        return None
    rows = np.argsort(episode, kind="stable")
    within = np.diff(episode[rows]) == 0
    steps = np.diff(times[rows].astype(np.float64))[within]
    later = rows[1:][within]
    if not (back := steps < 0).any():
        return None
    first = int(later[np.argmax(back)])
    if (cycle := _cycle(times)) is None:
        return first if _clocks_go_back(times[later[back]], steps[back]) else None
    jumps = np.abs(steps) > cycle / 2
    newest_first = not jumps[back].all() and (steps > 0).any() and jumps[steps > 0].all()
    at_ends = np.diff(np.unique(times)).max() > 0.6 * cycle and not back.all()
    if jumps[back].all() or newest_first or at_ends:
        return int(later[np.argmax(jumps)]) if jumps.any() else first
    return None


def _cycle(times: NDArray[Any]) -> float | None:
    """Return the length of the day, week, year or count within which all the times lie."""
    low, high = times.min(), times.max()
    if low >= 0 and high <= _COUNTED_CYCLES[-1]:
        return next((length for length in _COUNTED_CYCLES if 0.9 * length <= high <= length), None)
    for date, days in _CALENDAR_CYCLES.items():
        start = int(np.datetime64(date, "ns").astype(np.int64))
        if start <= low and high <= start + days * DAY and high - low >= HOUR:
            return days * DAY
    return None


def _clocks_go_back(times: NDArray[Any], steps: NDArray[Any]) -> bool:
    """Whether each of these steps back is under an hour, on a night when summer time may end."""
    moments = pl.Series(times).cast(pl.Int64, strict=False).cast(pl.Datetime("ns")).dt
    night = (moments.weekday() == 7) & (moments.hour() < 4) & moments.month().is_in([4, 10, 11])
    return bool(night.all() and (steps > -HOUR).all())
