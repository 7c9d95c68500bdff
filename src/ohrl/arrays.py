"""Array types, and the few array operations that several layers share."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Hashes: TypeAlias = NDArray[np.uint64]

States: TypeAlias = NDArray[np.float64]
"""A row per state and a column per variable: a number itself, or the position of a label.

An unknown number is NaN, and any other unknown value the position of the label None.
"""

Keys: TypeAlias = NDArray[Any]
"""One sortable item per row of a table; equal rows have equal keys."""

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def pack(columns: Sequence[NDArray[Any]], sizes: Sequence[int]) -> Keys:
    """Keys for rows whose column j holds whole numbers below `sizes[j]`, or any number if 0.

    Keys are integers where they fit in 63 bits, and otherwise the bytes of the row.
    """
    if not 0 < prod(sizes) < 2**63:
        rows = np.stack(columns, axis=1).astype(np.float64) + 0.0  # adding 0 turns −0 into 0
        rows[np.isnan(rows)] = np.nan  # NaN has many bit patterns
        return np.ascontiguousarray(rows, dtype=">f8").view(f"V{8 * len(sizes)}").ravel()
    keys: Keys = columns[0].astype(np.int32 if prod(sizes) < 2**31 else np.int64)
    for column, size in zip(columns[1:], sizes[1:], strict=True):
        keys *= size
        np.add(keys, column, out=keys, dtype=keys.dtype, casting="unsafe")
    return keys.astype(np.int64, copy=False)


def row_keys(table: NDArray[Any], sizes: Sequence[int]) -> Keys:
    """The keys that `pack` gives a table's rows. Without columns, all rows are equal."""
    return pack(list(table.T), sizes) if len(sizes) else np.zeros(len(table), dtype=np.int64)


def group(keys: Keys) -> tuple[Ints, Ints]:
    """Group equal keys: one row from each group, in key order, and each row's group number."""
    widest = 8 * len(keys)  # for which a table beats sorting
    if keys.dtype == np.int64 and len(keys) and (span := int(keys.max()) + 1) <= widest:
        slot, place = np.full(span, -1), np.arange(len(keys))
        slot[keys] = place
        member = slot[distinct := np.flatnonzero(slot >= 0)]
        slot[distinct] = np.arange(len(distinct))
        return member, slot.take(keys, out=place, mode="wrap")  # `raise` would fill a copy
    order, ordered = _sorted(keys)
    opens = np.ones(len(keys), dtype=bool)
    opens[1:] = ordered[1:] != ordered[:-1]
    place = ordered if ordered.dtype == np.int64 else np.empty(len(keys), dtype=np.int64)
    place[order] = run_numbers(opens)
    return order.compress(opens), place


def run_numbers(starts: Bools) -> Ints:
    """Each row's run, counted from 0, given the rows that start one."""
    numbers = starts.astype(np.int64)
    numbers[:1] -= 1
    return numbers.cumsum(out=numbers)


def _sorted(keys: Keys) -> tuple[Ints, Keys]:
    """The order of the keys, and the sorted keys. Small integers avoid the slower `argsort`."""
    bits = len(keys).bit_length()
    if keys.dtype != np.int64 or keys.min(initial=0) < 0 or keys.max(initial=0) >> (63 - bits):
        order = np.argsort(keys)
        return order, keys[order]
    both, order = keys << bits, np.arange(len(keys))
    both |= order
    both.sort()
    np.bitwise_and(both, (1 << bits) - 1, out=order)
    both >>= bits
    return order, both


def hash_in_place(x: NDArray[Any]) -> Hashes:
    """Replace each unsigned integer by its hash: the output function of SplitMix64."""
    x += GOLDEN
    x ^= (shifted := x >> 30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= np.right_shift(x, 27, out=shifted)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= np.right_shift(x, 31, out=shifted)
    return np.asarray(x)


def find(ordered: Keys, keys: Keys) -> Ints:
    """Where each key stands among the sorted keys, or −1."""
    if not len(ordered):
        return np.full(len(keys), -1)
    place = np.minimum(np.searchsorted(ordered, keys), len(ordered) - 1)
    return np.where(ordered[place] == keys, place, -1)


def sum_by(place: Ints, values: NDArray[Any], size: int) -> Floats:
    """The sum of the values in each of `size` groups, given each value's group."""
    return np.bincount(place, weights=values, minlength=size).astype(np.float64, copy=False)


def column_sums(place: Ints, table: Floats, size: int) -> Floats:
    """`sum_by` for each column of a table: a row for each group."""
    return np.column_stack([sum_by(place, column, size) for column in table.T])


def batches(count: int, size: int) -> list[slice]:
    """Slices that cut `count` items into runs of at most `size`."""
    return [slice(start, start + size) for start in range(0, count, size)]


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The ranges `start, …, start + length − 1`, one after another."""
    offsets = np.cumsum(lengths) - lengths
    places: Ints = np.arange(lengths.sum())
    places += np.repeat(starts - offsets, lengths)
    return places


def differs(first: Floats, second: Floats) -> Bools:
    """Where two arrays differ. One unknown number equals another."""
    return np.asarray((first != second) & ~(np.isnan(first) & np.isnan(second)))
