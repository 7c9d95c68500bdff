"""Recognising the rows that a policy was fitted on, however they were saved, ordered or added to.

Rows and episodes are hashed by their labels' spelling and their numbers' first three digits. Two
independent logs of a small problem share many rows by chance, so a match alone shows nothing. Logs
overlap if one holds the other whole, or if equal rows fall one in each log more often than two
independent samples would have it (the closeness statistic of Chan, Diakonikolas, Valiant and
Valiant 2014). A shuffled part of a log with only a handful of distinct rows goes unnoticed.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, fields
from hashlib import blake2b
from typing import Any

import numpy as np

from ohrl.arrays import (
    GOLDEN,
    Bools,
    Floats,
    Hashes,
    Ints,
    find,
    hash_in_place,
    run_numbers,
    spans,
    sum_by,
)
from ohrl.logs.counts import Counts
from ohrl.logs.log import Log
from ohrl.logs.sampling import episode_spans
from ohrl.logs.summary import LogSummary
from ohrl.options import Options
from ohrl.problem.labels import Labels, spelling
from ohrl.problem.problem import Problem

_MOST_HASHES = 100_000
_SURPRISE = 3.0
"""Logs overlap if the statistic is this many standard deviations below what chance gives."""
_HIGHEST = 2**64 - 1


def provenance(
    log: Log | Counts, options: Options, drawn_from: Counts | None = None
) -> dict[str, Any]:
    """What `Policy.fitted` keeps: the options, the features and a fingerprint, as plain data.

    A setting that is one of the user's own objects is named under `"own"` instead. If the log is a
    sample, the counts that it was `drawn_from` get a fingerprint too.
    """
    settings = {f.name: getattr(options, f.name) for f in fields(options)}
    plain = {name: value for name, value in settings.items() if _is_plain(value)}
    features = log.problem.features
    how = {
        "options": plain,
        "own": [name for name in settings if name not in plain],
        "features": dict(features) if isinstance(features, Mapping) else None,
    }
    how = json.loads(json.dumps(how, default=lambda array: np.asarray(array).tolist()))
    fingerprint = _of_log(log) if isinstance(log, Log) else _of_counts(log)
    return {**how, "log": fingerprint | ({"whole": _of_counts(drawn_from)} if drawn_from else {})}


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float | np.number | np.bool_ | None)


def _of_log(log: Log) -> dict[str, Any]:
    """Hashes of the rows as a set and in order, and sketches of the rows and the episodes."""
    moves, kept = _moves(log), {}
    if log.episode is not None:
        kept["episodes"] = _Sketch.of(
            *np.unique(_episodes(log, moves), return_counts=True)
        ).stored()
    rows = _with_rewards(moves, log)
    return {
        "transitions": len(log),
        "set": str(rows.sum()),
        "sequence": str(rows @ _powers(len(rows))),
        "rows": _Sketch.of(*np.unique(rows, return_counts=True)).stored(),
        **kept,
    }


def _of_counts(counts: Counts) -> dict[str, Any]:
    """Counts have lost the order and the single rewards, so their rows are only moves."""
    moves, times = _moves(counts), counts.rewards.rows
    distinct, place = np.unique(moves, return_inverse=True)
    return {
        "transitions": int(times.sum()),
        "set": str(moves @ times.astype(np.uint64)),
        "rows": _Sketch.of(distinct, sum_by(place, times, 0).astype(np.int64)).stored(),
    }


def is_of_counts(fingerprint: Mapping[str, Any]) -> bool:
    """Whether the policy was fitted on the counts of a log, and not on its rows."""
    return "sequence" not in fingerprint


def fitted_rows(fingerprint: Mapping[str, Any], log: Log) -> Bools:
    """The transitions that are, or may be, among those that the fingerprint was taken of."""
    moves = _moves(log)
    rows = moves if is_of_counts(fingerprint) else _with_rewards(moves.copy(), log)
    marked = np.zeros(len(log), dtype=bool)
    if (first := _whole(fingerprint, rows)) is not None:
        marked[first : first + fingerprint["transitions"]] = True
        return marked
    if log.episode is not None and "episodes" in fingerprint:
        episodes = _episodes(log, moves)
        marked = _Sketch.restore(fingerprint["episodes"]).shared(episodes)[
            run_numbers(log.first_steps())
        ]
    others = _Sketch.restore(fingerprint["rows"]).shared(rows[~marked])
    # In a log of the very same length, rows that do not match may only have been rounded.
    marked[~marked] = others | (others.any() and len(log) == fingerprint["transitions"])
    return marked


def fitted_on(fingerprint: Mapping[str, Any], summary: LogSummary, problem: Problem) -> Bools:
    """`fitted_rows` for a summary's sample. The fingerprint of a long log is judged by counts."""
    sample, size = summary.sample, fingerprint["transitions"]
    rows = fitted_rows(fingerprint, sample.under(problem))
    counted = fingerprint if is_of_counts(fingerprint) else fingerprint.get("whole")
    if summary.whole or (size <= len(sample) and not counted):
        return rows
    if counted is None or summary.counts is None:
        return np.asarray(rows | (size == summary.transitions))
    own = _of_counts(summary.counts.under(problem))
    old, new = (_Sketch.restore(each["rows"]) for each in (counted, own))
    if (same := own["set"] == counted["set"]) or counted is fingerprint or not rows.any():
        return np.full(len(sample), same or old.overlaps(new))
    return rows


def _whole(fingerprint: Mapping[str, Any], rows: Hashes) -> int | None:
    """Where all the rows stand together: anywhere in their own order, or at an end in any."""
    count = fingerprint["transitions"]
    if (spare := len(rows) - count) < 0:
        return None
    if not is_of_counts(fingerprint):
        powers = _powers(len(rows))
        sums = np.cumsum(np.append(np.uint64(0), rows * powers))
        wanted = powers[: spare + 1] * np.uint64(fingerprint["sequence"])
        if (found := sums[count:] - sums[:-count] == wanted).any():
            return int(np.argmax(found))
    ends = [i for i in (0, spare) if rows[i : i + count].sum() == np.uint64(fingerprint["set"])]
    return ends[0] if ends else None


def row_hashes(log: Log) -> Hashes:
    """A hash of each transition's state, action, reward and next state."""
    return _with_rewards(_moves(log), log)


def _with_rewards(moves: Hashes, log: Log) -> Hashes:
    """Turn the hashes of the log's moves into those of its rows, in place."""
    moves += _of_numbers(log.reward)
    return hash_in_place(moves)


def _episodes(log: Log, moves: Hashes) -> Hashes:
    """A hash of each episode.

    One of several steps is hashed without its rewards, which the user may have redefined.
    """
    starts, lengths = episode_spans(log)
    steps, single = spans(0 * starts, lengths).view(np.uint64), starts[lengths == 1]
    steps += moves
    steps[single] += _of_numbers(log.reward[single])
    return np.add.reduceat(hash_in_place(steps), starts)


def _moves(log: Log | Counts) -> Hashes:
    """A hash of each transition's state, action and, unless it ends the episode, next state."""
    states = np.zeros(len(log.states), dtype=np.uint64)
    for variable, column in zip(log.problem.space, log.states.T, strict=True):
        numbers = variable.type == "number"
        values = _of_numbers(column) if numbers else _of_labels(variable.labels)[column.astype(int)]
        states += hash_in_place(values + _of_labels(Labels([variable.name])))
    moves = states.take(log.source)
    moves += _of_labels(log.problem.actions).take(log.action)
    return hash_in_place(
        np.add(hash_in_place(moves), states.take(log.target), out=moves, where=~log.terminated)
    )


def _of_labels(labels: Labels) -> Hashes:
    digests = [blake2b(spelling(label).casefold().encode(), digest_size=8) for label in labels]
    return np.frombuffer(b"".join(digest.digest() for digest in digests), dtype="<u8")


def _of_numbers(numbers: Floats) -> Hashes:
    """Rounded to 11 binary digits, so that a number outlasts being printed."""
    bits = np.add(numbers, 0.0, dtype=np.float64).view(np.uint64)
    bits += 1 << 41
    bits >>= 42
    return hash_in_place(bits)


def _powers(count: int) -> Hashes:
    powers = np.full(count, GOLDEN)
    powers[0] = 1
    return powers.cumprod(out=powers)


@dataclass(frozen=True)
class _Sketch:
    """Every distinct hash up to `limit`, sorted, with how often it occurs."""

    hashes: Hashes
    counts: Ints
    limit: int

    @classmethod
    def of(cls, distinct: Hashes, counts: Ints) -> "_Sketch":
        limit = int(distinct[_MOST_HASHES - 1]) if len(distinct) > _MOST_HASHES else _HIGHEST
        return cls(distinct[:_MOST_HASHES], counts[:_MOST_HASHES], limit)

    def stored(self) -> dict[str, str]:
        arrays = {"hashes": self.hashes.astype("<u8"), "counts": self.counts.astype("<u4")}
        texts = {name: b64encode(array.tobytes()).decode() for name, array in arrays.items()}
        return texts | {"limit": str(self.limit)}

    @classmethod
    def restore(cls, stored: Mapping[str, str]) -> "_Sketch":
        hashes = np.frombuffer(b64decode(stored["hashes"]), "<u8")
        counts = np.frombuffer(b64decode(stored["counts"]), "<u4").astype(np.int64)
        return cls(hashes, counts, int(stored["limit"]))

    def shared(self, hashes: Hashes) -> Bools:
        """Whether each of these hashes may be among the sketched ones.

        All are false unless they overlap the sketch. Then each is true that it holds or cannot
        judge.
        """
        judged = hashes <= np.uint64(self.limit)
        if not self.overlaps(_Sketch(*np.unique(hashes[judged], return_counts=True), self.limit)):
            return np.zeros(len(hashes), dtype=bool)
        order = np.argsort(hashes, kind="stable")
        repeat = np.empty(len(hashes), dtype=np.int64)
        repeat[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
        return ~judged | (repeat < np.append(self.counts, 0)[find(self.hashes, hashes)])

    def overlaps(self, other: "_Sketch") -> bool:
        """Whether the two match more often than independent samples would."""
        both = np.union1d(self.hashes, other.hashes)
        both = both[both <= np.uint64(min(self.limit, other.limit))]
        old, new = (np.append(x.counts, 0.0)[find(x.hashes, both)] for x in (self, other))
        if not (old.any() and new.any()):
            return False
        odds, size = new.sum() / old.sum(), old + new
        pairs = old * (old - 1) * odds + new * (new - 1) / odds - 2 * old * new
        return bool((pairs / size).sum() < -_SURPRISE * np.sqrt(2 * (1 - 1 / size).sum()))
