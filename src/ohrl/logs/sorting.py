"""Sorting a log's rows by episode and time, and refusing an order that is in doubt."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints
from ohrl.errors import InputError
from ohrl.logs.layout import LogLayout
from ohrl.logs.order import episode_numbers, sort_order
from ohrl.logs.rows import Rows
from ohrl.logs.unmapped import SINGLE_DECISIONS
from ohrl.tables.turnover import turnover


def sorted_rows(rows: Rows, layout: LogLayout, by_id: bool) -> tuple[Rows, Bools, Bools]:
    """The rows in order; whether each has the next one's id; and whether they had stood apart."""
    nowhere = np.zeros(len(rows), dtype=bool)
    if not layout.ordered:
        return rows, nowhere, nowhere
    episode = episode_numbers(rows.episode, rows.id, layout.numbering)
    clocks = _distinct_times(rows, layout)
    closing = rows.action < 0
    orders = {k: sort_order(episode, t, closing, rows.untimed, by_id) for k, t in clocks.items()}
    _refuse_two_orders(rows, layout, orders)
    if (order := next(iter(orders.values()))) is not None:
        _refuse_turnover(rows, layout, episode, next(iter(clocks.values())))
        rows, episode = rows[order], episode[order]
    together = np.append(episode[1:] == episode[:-1], False)
    if "time" in layout.columns:
        _refuse_ties(rows, layout, together)
    return rows, together, nowhere if order is None else np.diff(order, append=0) != 1


def check_guessed_clock(rows: Rows, layout: LogLayout, joined: Bools) -> None:
    """Refuse to join a row to an earlier one by a clock that `[log]` does not name."""
    if "time" not in layout.guessed or not rows.times:
        return
    steps = joined[:-1] & (rows.action[1:] >= 0) & ~rows.untimed[:-1] & ~rows.untimed[1:]
    backwards = [steps & (times[1:] < times[:-1]) for times in rows.times.values()]
    if all(wrong.any() for wrong in backwards):
        i = int(min(backwards, key=np.count_nonzero).argmax())
        raise InputError(
            f"{layout.where(rows.id[i + 1])} would follow {layout.where(rows.id[i])}, but is "
            f'earlier by {layout.clock!r}. Under [log] write time = "{layout.clock}" to sort by '
            'it (or an expression such as "12 * year + month", if it starts again), or time = "" '
            "to keep the order of the rows"
            + f". If a new episode starts there, set episode. {SINGLE_DECISIONS}"
            * (rows.episode is None)
        )


def _distinct_times(rows: Rows, layout: LogLayout) -> dict[str, NDArray[Any] | None]:
    """The rows' times under each reading of the dates, less readings that equal the first.

    Without a time column there is one reading, None.
    """
    if "time" not in layout.columns:
        return {"": None}
    if not rows.times:
        raise InputError(
            f"{layout.names[0]} and the other files write their times in different ways; "
            "write all dates as 2024-01-31"
        )
    (name, first), *others = rows.times.items()
    differing = {k: t for k, t in others if not (t is first or np.array_equal(t, first))}
    return {name: first, **differing}


def _refuse_two_orders(rows: Rows, layout: LogLayout, orders: dict[str, Ints | None]) -> None:
    if len(orders) == 1:
        return
    (name, one), *others = (
        (name, np.arange(len(rows)) if order is None else order) for name, order in orders.items()
    )
    for other_name, other in others:
        if (differ := one != other).any():
            places = [layout.where(rows.id[order[np.argmax(differ)]]) for order in (one, other)]
            raise InputError(
                f"{places[0]} and {places[1]}: which comes first depends on whether the times in "
                f"{layout.clock!r} are read as '{name}' or as '{other_name}'; write them in full, "
                'as 2024-01-31 14:05, or write time = "" under [log] if the rows are in order'
            )


def _refuse_turnover(
    rows: Rows, layout: LogLayout, episode: Ints, times: NDArray[Any] | None
) -> None:
    """Refuse to sort by times that start again, as they do at midnight."""
    steps = rows.action >= 0
    if times is not None and (row := turnover(times[steps], episode[steps])) is not None:
        raise InputError(
            f"{layout.where(rows.id[steps][row])}: the times in {layout.clock!r} seem to start "
            "again here (midnight, a new year or the end of summer time), so they do not give the "
            'order; write full dates with a zone, or time = "" under [log] if the rows are in order'
        )


def _refuse_ties(rows: Rows, layout: LogLayout, together: Bools) -> None:
    """Refuse two steps of one episode at one time."""
    assert rows.times
    times, step = next(iter(rows.times.values())), rows.action >= 0
    if (tied := together[:-1] & (times[1:] == times[:-1]) & step[1:] & step[:-1]).any():
        i = int(np.argmax(tied))
        if rows.episode is None:
            fix = f"; set episode under [log], or correct it. {SINGLE_DECISIONS}"
        else:
            fix = f" (episode {rows.episode[i]!r}); remove one if it is a copy, or correct it"
        raise InputError(
            f"{layout.where(rows.id[i])} and {layout.where(rows.id[i + 1])} have the same episode "
            f"and time{fix}"
        )
