"""A random sample of a long log's episodes, drawn a chunk at a time (bottom-k sampling).

Each episode gets a *draw*: a hash of its first row's place in the files, or of its group. The
sample is the episodes with the lowest draws, so it does not depend on how the log was cut up.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import polars as pl

from ohrl.arrays import Hashes, Ints, group, hash_in_place, run_numbers, spans
from ohrl.logs.log import Log
from ohrl.problem.problem import Problem

FOLDS = 3


def episode_spans(log: Log) -> tuple[Ints, Ints]:
    """Each episode's first transition and its length. Without episodes, each row is one."""
    if log.episode is None:
        return np.arange(len(log)), np.broadcast_to(np.int64(1), len(log))
    starts = np.flatnonzero(np.append(len(log) > 0, log.episode[1:] != log.episode[:-1]))
    return starts, np.diff(starts, append=len(log))


def in_stretches(log: Log, sample_rows: int) -> Log:
    """The log itself, unless an episode would fill over a tenth of the sample.

    Each such episode is then cut into stretches of a hundredth, which count as episodes.
    """
    starts, lengths = episode_spans(log)
    if log.episode is None or not (long := lengths > max(sample_rows // 10, 1)).any():
        return log
    step = spans(0 * starts, lengths)
    first = (step == 0) | (np.repeat(long, lengths) & (step % (sample_rows // 100 + 1) == 0))
    cut = np.append(first[1:], True) & ~log.terminated
    return replace(log, episode=run_numbers(first), truncated=log.truncated | cut)


def drawn_folds(log: Log) -> Ints:
    """Each transition's fold, which its group or its episode decides, in whatever chunk."""
    starts, lengths = episode_spans(log)
    low_bits = _draws(log, starts, log.group is not None).astype(np.uint16)
    folds = (low_bits % FOLDS).astype(np.int8)
    return np.asarray(folds if len(folds) == len(log) else np.repeat(folds, lengths))


def _draws(log: Log, starts: Ints, by_group: bool) -> Hashes:
    keys = log.group if by_group else log.row
    assert keys is not None
    return hash_in_place((keys if len(starts) == len(keys) else keys[starts]).astype(np.uint64))


@dataclass
class Reservoir:
    """The episodes with the lowest draws so far, up to about `most` transitions."""

    most: int
    by_group: bool
    parts: list[Log] = field(default_factory=list)

    @classmethod
    def of(cls, chunk: Log, most: int, share: float, by_group: bool) -> "Reservoir":
        """A chunk's episodes that may be in the sample, which is at most this share of the log."""
        if not most:  # a slice would be a view, which keeps the whole chunk
            return cls(most, by_group, [_compact(chunk[np.arange(0)])])
        starts, lengths = episode_spans(chunk)
        draws, highest = _draws(chunk, starts, by_group), min(int(share * 2**64), 2**64 - 1)
        kept = np.flatnonzero(draws <= (highest if by_group else max(highest, draws.min())))
        rows = spans(starts[kept], lengths[kept])
        return cls(most, by_group, [_compact(chunk[rows])])

    def add(self, other: "Reservoir") -> None:
        """Take in the episodes of more chunks."""
        self.parts += other.parts
        if sum(map(len, self.parts)) > 2 * self.most:
            self.parts = [_compact(self._lowest(final=False))]

    def sample(self, problem: Problem) -> Log:
        """The sample, with its episodes in the order of the files."""
        log = _compact(self._lowest(final=True))
        first, place = group(problem.space.keys(log.states))
        ends: dict[str, Any] = {"source": place[log.source], "target": place[log.target]}
        return replace(log, problem=problem, states=log.states[first], **ends)

    def _lowest(self, final: bool) -> Log:
        """The episodes up to the first that does not fit; with that one, unless `final`."""
        log = _joined(self.parts)
        starts, lengths = episode_spans(log)
        assert log.row is not None
        order = np.argsort(_draws(log, starts, self.by_group))
        room = self.most - (np.cumsum(lengths[order]) - lengths[order])
        kept = order[room >= (lengths[order] if final else 1)]
        kept = kept[np.argsort(log.row[starts[kept]], kind="stable")]
        log = log[spans(starts[kept], lengths[kept])]
        episode = np.repeat(np.arange(len(kept)), lengths[kept])
        return log if log.episode is None else replace(log, episode=episode)


def _compact(log: Log) -> Log:
    """The log with just the states that it uses."""
    used = np.zeros(len(log.states), dtype=bool)
    used[log.source] = used[log.target] = True
    place = np.cumsum(used) - 1
    return replace(log, states=log.states[used], source=place[log.source], target=place[log.target])


def _joined(parts: Sequence[Log]) -> Log:
    """The parts one after another, whose states may repeat. A column stays only if all have it."""
    shifted, states, episodes = [], 0, 0
    masks_next = any(part.next_mask is not None for part in parts)
    for part in parts:
        episode = None if part.episode is None else part.episode + episodes
        ends: dict[str, Any] = {"source": part.source + states, "target": part.target + states}
        if masks_next and part.next_mask is None and part.mask is not None:  # all its rows end
            ends["next_mask"] = np.zeros_like(part.mask)
        shifted.append(replace(part, episode=episode, **ends))
        states += len(part.states)
        episodes += 0 if part.episode is None else int(part.episode.max(initial=0)) + 1
    columns: dict[str, Any] = {}
    for name in {f.name for f in fields(Log)} - {"problem", "reading"}:
        held = [getattr(part, name) for part in shifted]
        if any(column is None for column in held):
            columns[name] = None
        elif name == "noise":
            columns[name] = pl.concat(held, how="vertical_relaxed")
        else:
            columns[name] = np.concatenate(held)
    return replace(parts[0], **columns)
