"""What must be known of a whole log before any shard is linked: its layout, labels and episodes."""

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
    rows: int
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

    def surveyed(
        shards: list[Shard], presumed: Presumed, repeats: "Repeats"
    ) -> list["_ShardSurvey"]:
        found = []
        for each in workers.map(partial(_survey, problem=problem, presumed=presumed), shards):
            repeats.add(each.episodes)
            found.append(replace(each, episodes=each.episodes[:0]))
        return found

    repeats = Repeats()
    first, last = surveyed([parts[0], parts[-1]], Presumed(False, False), repeats)
    ambiguous = len(_date_orders([first, last]) or ()) > 1
    presumed = Presumed(presumed.labels and not ambiguous, presumed.together and not first.mixed)
    found = [first, *surveyed(parts[1:-1], presumed, repeats), last]
    layout = LogLayout.of([each.head for each in found if each.head], problem.horizon)
    labels = [each.labels for each in found if each.labels is not None]
    spellings = {
        name: frozenset(text for each in labels for c in each[name] for text in c.present())
        for name in labels[0]
        if presumed.labels and any(part.lines or part.rows is None for part in parts)
    }
    reader, rows = reader_for(problem, layout, labels), sum(each.rows for each in found)
    return Survey(presumed, reader, rows, spellings, _date_orders(found), *repeats.found())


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


def _survey(shard: Shard, problem: Problem, presumed: Presumed) -> _ShardSurvey:
    """Survey what is not presumed, from as few columns as will do."""
    starts, none = not (shard.rows and shard.rows.start), np.zeros(0, dtype=np.int64)
    if presumed == Presumed() and not starts:
        return _ShardSurvey(None, shard.size, none)
    fields = Fields(shard.top(HEAD_ROWS if starts else 1).table(expected_columns(problem)), problem)
    head = Head.of(fields) if starts else None
    dated = "time" in fields.optional and is_text(fields.optional["time"]) and not presumed.labels
    dated &= "episode" in fields.optional or not (fields.next_state or problem.horizon == 1)
    if shard.rows is not None:
        keys = ["episode"] * ("episode" in fields.optional and not presumed.together)
        closing = dated or not (problem.actions_declared or presumed.labels)
        keys += ["time"] * dated + ["action", "reward", "state"] * closing
        categories = any(variable.type == "category" for variable in problem.space)
        keys += ["state", "next_state"] * (categories and not presumed.labels)
        if not keys:
            labels: Undeclared | None = None if presumed.labels else {}
            return _ShardSurvey(head, shard.size, np.array([shard.file]), labels=labels)
        fields = shard_fields(shard, problem, expected_columns(problem, keys))
    table, orders, labels = fields.table, None, None
    if dated and len(table) and (time := fields.get("time")) is not None:
        orders = frozenset(read_times(table, time, fields.closing & table.missing(time)))
    if not presumed.labels or shard.rows is None:
        labels = {name: [c.sample() for c in held] for name, held in undeclared(fields).items()}
    runs = none
    if not presumed.together:
        ids = None if (episode := fields.get("episode")) is None else read_ids(table, episode)
        runs = id_keys(ids, shard.file, len(table))[0]
    episodes = distinct_keys(runs)
    return _ShardSurvey(head, len(table), episodes, len(episodes) < len(runs), labels, orders)


def _date_orders(found: list[_ShardSurvey]) -> frozenset[str] | None:
    fitting = [each.date_orders for each in found if each.date_orders is not None]
    return frozenset.intersection(*fitting) if fitting else None
