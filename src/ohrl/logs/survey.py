"""What must be known of a whole log before any shard is linked: its layout, labels and episodes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints
from ohrl.logs.coding import Undeclared, undeclared
from ohrl.logs.episodes import Reader
from ohrl.logs.fields import LABELLED, Fields, expected_columns
from ohrl.logs.layout import Head, LogLayout
from ohrl.logs.order import read_ids, read_times
from ohrl.logs.read import reader_for
from ohrl.logs.unmapped import HEAD_ROWS
from ohrl.parallel import Workers
from ohrl.problem.problem import Problem
from ohrl.tables.cells import is_text
from ohrl.tables.shards import Shard

_MOST_KEYS, _SLOTS = 1 << 24, 1 << 27


@dataclass(frozen=True)
class Presumed:
    """What is taken to hold, so that the shards between the first and the last go unsurveyed."""

    labels: bool = True
    """They have no label that those two lack, nor a date that settles how dates are read."""
    together: bool = True
    """Only a shard's first and last episode may go on in another."""


@dataclass(frozen=True)
class Survey:
    """What the survey found."""

    presumed: Presumed
    reader: Reader
    sizes: list[int]
    """The rows of each shard."""
    spellings: dict[str | None, frozenset[str]]
    """The texts of the undeclared labels that were met, if some shard's cells are all text."""
    date_orders: frozenset[str] | None
    """The orders of day and month that fit the times; None if they are not text."""
    split: Ints
    """The sorted keys of the episodes that lie in several shards."""
    key_mask: int

    def splits(self, keys: Ints) -> Bools:
        """Whether each of a shard's runs of rows may have an episode that goes on in another."""
        if self.presumed.together:
            return np.asarray((keys == keys[0]) | (keys == keys[-1]))
        return pl.Series(keys & self.key_mask).is_in(pl.Series(self.split).implode()).to_numpy()


def survey(parts: list[Shard], problem: Problem, presumed: Presumed, workers: Workers) -> Survey:
    """Survey as much as is not presumed. The first and the last shard may refute some of that."""

    def surveyed(shards: list[Shard], presumed: Presumed) -> Iterator["_ShardSurvey"]:
        for each in workers.map(partial(_survey, problem=problem, presumed=presumed), shards):
            repeats.add(each.episodes)
            yield replace(each, episodes=each.episodes[:0])

    repeats = Repeats()
    (first,) = surveyed(parts[:1], Presumed(labels=False, together=False))
    together = presumed.together and not first.mixed
    (last,) = surveyed(parts[-1:], Presumed(labels=False, together=together))
    presumed = Presumed(presumed.labels and not (first.ambiguous and last.ambiguous), together)
    found = [first, *surveyed(parts[1:-1], presumed), last]
    layout = LogLayout.of([each.head for each in found if each.head], problem.horizon)
    labels = [each.labels for each in found if each.labels is not None]
    spellings = {
        name: frozenset(text for each in labels for c in each[name] for text in c.present())
        for name in labels[0]
        if presumed.labels and any(part.lines or part.rows is None for part in parts)
    }
    reader, sizes = reader_for(problem, layout, labels), [each.rows for each in found]
    fitting = [each.date_orders for each in found if each.date_orders is not None]
    orders = frozenset.intersection(*fitting) if fitting else None
    return Survey(presumed, reader, sizes, spellings, orders, *repeats.found())


class Repeats:
    """Finds the episodes that lie in several shards, in bounded memory.

    Keys are kept whole while they are few. Beyond that, a table counts them by their last bits.
    Two episodes that then share a key cost time, never accuracy.
    """

    def __init__(self) -> None:
        self._held: list[Ints] = []
        self._seen: NDArray[np.uint8] | None = None
        self._twice: list[Ints] = []

    def add(self, keys: Ints) -> None:
        """Take the distinct keys of one more shard."""
        self._held.append(keys)
        if self._seen is None and sum(map(len, self._held)) > _MOST_KEYS:
            self._seen = np.zeros(_SLOTS, dtype=np.uint8)
        while self._seen is not None and self._held:
            slots = self._held.pop() & (_SLOTS - 1)
            self._twice.append(slots[self._seen[slots] == 1])
            self._seen[slots] = np.minimum(self._seen[slots] + 1, 2)

    def found(self) -> tuple[Ints, int]:
        """The sorted keys that came more than once, and the mask of the bits that they keep."""
        if self._seen is not None:
            return np.sort(np.concatenate(self._twice)), _SLOTS - 1
        keys = np.concatenate(self._held)
        keys.sort()
        return distinct_keys(keys[1:][keys[1:] == keys[:-1]]), -1


def id_keys(ids: pl.Series | None, file: int, rows: int) -> tuple[Ints, Ints]:
    """The key and the length of each run of equal ids. Without ids, a file's rows are one run."""
    if ids is None:
        return np.array([file]), np.array([rows])
    values, lengths = ids.rle().struct.unnest()["value", "len"]
    if values.dtype != pl.Int64:  # "7" must get the key of 7
        hashes = values.hash().reinterpret(signed=True)
        values = values.cast(pl.Int64, strict=False).fill_null(hashes)
    return values.to_numpy(), lengths.to_numpy()


def distinct_keys(keys: Ints) -> Ints:
    """Each key once, in any order."""
    return keys if (keys[1:] > keys[:-1]).all() else pl.Series(keys).unique().to_numpy()


def shard_fields(shard: Shard, problem: Problem, columns: list[str]) -> Fields:
    """A shard's fields. Of Parquet, only these columns are read."""
    labelled = expected_columns(problem, LABELLED)
    return Fields(shard.table(expected_columns(problem), columns, labelled), problem)


@dataclass(frozen=True)
class _ShardSurvey:
    """What one shard shows."""

    head: Head | None
    """None unless the shard starts a table."""
    rows: int
    episodes: Ints
    mixed: bool = False
    """The rows of some episode stand apart."""
    labels: Undeclared | None = None
    date_orders: frozenset[str] | None = None
    ambiguous: bool = False
    """Those orders give different dates."""


def _survey(shard: Shard, problem: Problem, presumed: Presumed) -> _ShardSurvey:
    """Survey what is not presumed, from as few rows and columns as will do."""
    starts, none = not (shard.rows and shard.rows.start), np.zeros(0, dtype=np.int64)
    if presumed == Presumed() and not starts:
        return _ShardSurvey(None, shard.size, none)
    fields = Fields(shard.top(HEAD_ROWS).table(expected_columns(problem)), problem)
    head, (orders, ambiguous) = Head.of(fields) if starts else None, _date_orders(fields)
    if shard.rows is not None:
        keys = ["episode"] * ("episode" in fields.optional and not presumed.together)
        if not presumed.labels:
            keys += ["time", "episode", "next_state"] * ambiguous
            keys += ["action", "reward", "state"] * (ambiguous or not problem.actions_declared)
            keys += ["state", "next_state"] * any(v.type == "category" for v in problem.space)
        if not keys:
            unneeded: Undeclared | None = None if presumed.labels else {}
            runs = np.array([shard.file])
            return _ShardSurvey(head, shard.size, runs, False, unneeded, orders, ambiguous)
        fields = shard_fields(shard, problem, expected_columns(problem, keys))
        orders, ambiguous = _date_orders(fields) if "time" in keys else (orders, ambiguous)
    table, labels, runs = fields.table, None, none
    if not presumed.labels or shard.rows is None:
        labels = {name: [c.sample() for c in held] for name, held in undeclared(fields).items()}
    if not presumed.together:
        ids = None if (episode := fields.get("episode")) is None else read_ids(table, episode)
        runs = id_keys(ids, shard.file, len(table))[0]
    mixed = len(episodes := distinct_keys(runs)) < len(runs)
    return _ShardSurvey(head, len(table), episodes, mixed, labels, orders, ambiguous)


def _date_orders(fields: Fields) -> tuple[frozenset[str] | None, bool]:
    """The orders that fit the times, if they are text that sorts the rows; and if they differ."""
    table, problem, time = fields.table, fields.problem, fields.get("time")
    if time is None or not is_text(time) or not len(table):
        return None, False
    if fields.get("episode") is None and (fields.next_state or problem.horizon == 1):
        return None, False
    readings = read_times(table, time, fields.closing & table.missing(time))
    return frozenset(readings), len(set(map(id, readings.values()))) > 1
