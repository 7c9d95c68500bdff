"""Episode ids and times, and the order of rows that follows from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints, spans
from ohrl.tables import cells
from ohrl.tables.dates import Readings
from ohrl.tables.labels import NEVER_LABELS
from ohrl.tables.table import Table

FILE_BITS = 40
"""A row's id is its file's position, shifted left by this many bits, plus its number there."""
_NO_ID = (*NEVER_LABELS, "", "NA", "N/A", "None")


def row_ids(table: Table, file: int = 0) -> Ints:
    """The id of each row of the log's table number `file`."""
    rows = table.sheet.rows
    base = file << FILE_BITS
    return (
        np.arange(base + rows.start, base + rows.stop) if isinstance(rows, range) else base + rows
    )


def read_ids(table: Table, column: pl.Series, what: str = "episode") -> pl.Series:
    """The ids as whole numbers if all of them are, and otherwise as text."""
    if column.dtype in (pl.Int64, pl.Int32, pl.UInt32) and not column.has_nulls():
        return column.cast(pl.Int64)
    with table.reading(column):
        if not cells.is_simple(column):
            cells.distinct(column)  # refuses them
        if column.dtype.is_float():
            cells.refuse(column, column.abs() > 2**53, "{} is too large to be exact; use concat")
        runs = column.cast(pl.String).rle().struct.unnest()
        lengths = runs["len"].to_numpy()
        if (whole := _whole_ids(runs["value"], lengths)) is not None:
            return whole
        text = runs["value"].str.strip_chars(cells.PADDING)
        if (lacking := text.is_in(_NO_ID).fill_null(True).to_numpy()).any():
            cells.refuse(column, np.repeat(lacking, lengths), f"{{}} names no {what}; fill it in")
    if text.str.contains_any([".0", ",0"]).any():
        text = text.str.replace(r"^(-?\d+)[.,]0{1,2}$", "$1")
    if (whole := _whole_ids(text, lengths)) is not None:
        return whole
    if text.equals(runs["value"]):
        return column.cast(pl.String)
    return text[np.repeat(np.arange(len(runs)), lengths)]


def _whole_ids(text: pl.Series, lengths: NDArray[Any]) -> pl.Series | None:
    """The ids of runs with these lengths, if each is written as a plain whole number."""
    whole = text.cast(pl.Int64, strict=False)
    plain = not whole.has_nulls() and whole.cast(pl.String).equals(text)
    return pl.Series(np.repeat(whole.to_numpy(), lengths)) if plain else None


def read_times(table: Table, column: pl.Series, untimed: Bools) -> Readings:
    """The column as times. The `untimed` rows get the time of the row before, as a placeholder."""
    if untimed.any():
        if untimed.all():
            return table.times(pl.Series(np.zeros(len(column), dtype=np.int64)))
        timed = np.where(untimed, np.argmin(untimed), np.arange(len(column)))
        column = column.gather(np.maximum.accumulate(timed))
    return table.times(column)


def ranks(ids: pl.Series) -> Ints:
    """Each id's position among the distinct ids."""
    runs = ids.rle().struct.unnest()
    dense = runs["value"].rank("dense").cast(pl.Int64).to_numpy() - 1
    return np.repeat(dense, runs["len"].to_numpy())


def episode_numbers(ids: pl.Series | None, row: Ints, numbering: Sequence[int]) -> Ints:
    """A number for each row's episode, rising with its table's `numbering` and then with its id."""
    if ids is None:
        number = np.zeros(len(row), dtype=np.int64)
    else:
        number = ids.to_numpy() if ids.dtype == pl.Int64 and not any(numbering) else ranks(ids)
    return number + np.array(numbering)[row >> FILE_BITS] * len(row) if any(numbering) else number


def sort_order(
    episode: Ints, times: NDArray[Any] | None, closing: Bools, untimed: Bools, by_id: bool = True
) -> Ints | None:
    """The positions of the rows sorted by episode and time; None if they are in that order.

    A `closing` row follows a step with the same time, and an `untimed` row follows all others.
    Without `by_id`, whole episodes may stay in any order.
    """
    same = episode[1:] == episode[:-1]
    rising = True if times is None else ~untimed[:-1] & (untimed[1:] | (times[1:] > times[:-1]))
    if (~same | rising).all():
        if (episode[1:] >= episode[:-1]).all():
            return None
        starts = np.flatnonzero(np.append(True, ~same))
        runs = np.argsort(episode[starts], kind="stable")
        unbroken = np.diff(episode[starts[runs]]).all()
        if unbroken and not by_id:
            return None
        if unbroken or times is None:
            return spans(starts[runs], np.diff(starts, append=len(episode))[runs])
    keys = {"episode": episode, "time": times}
    if times is not None and not untimed.any() and (times[1:] >= times[:-1]).all():
        del keys["time"]  # as in a log that is written while its episodes run side by side
    if closing.any():
        keys = {"episode": episode, "untimed": untimed, "time": times, "closing": closing}
    order = pl.DataFrame(keys).select(pl.arg_sort_by(list(keys), maintain_order=True))
    return order.to_series().to_numpy().astype(np.int64)


def positions(starts: Bools) -> Ints:
    """Each row's distance from the last row that starts a run. The first row must start one."""
    index = np.arange(len(starts))
    return index - np.maximum.accumulate(np.where(starts, index, 0))
