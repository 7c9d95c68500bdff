"""What the audit finds in a log's rows, counted so that the findings of its chunks add up."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ohrl.arrays import Bools, Ints
from ohrl.logs.log import Log
from ohrl.logs.sampling import episode_spans

_EXAMPLES = 5
CAUSES = (
    "in a terminal state",
    "against its rule under [allow]",
    "where no live task offers it",
    "where its mask is false",
)
"""The ways to break a rule. A transition counts under the first that holds."""


@dataclass(frozen=True)
class Examples:
    """A number of transitions, and the first few rows of theirs."""

    count: int = 0
    rows: tuple[int, ...] = ()
    """Entries of `Log.row`, or positions if there is none."""

    @classmethod
    def of(cls, log: Log, transitions: Ints) -> "Examples":
        """These transitions of the log."""
        rows = transitions if log.row is None else log.row[transitions]
        return cls(len(rows), tuple(np.sort(rows)[:_EXAMPLES].tolist()))

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(self.count + other.count, tuple(sorted(self.rows + other.rows)[:_EXAMPLES]))


@dataclass(frozen=True)
class Findings:
    """The findings in some whole episodes."""

    lowest: float
    highest: float
    paid: float
    """The sum of the `known` rewards."""
    known: int
    lengths: Counter[int]
    """The number of episodes of each length."""
    ended: int
    cut: int
    jumps: Examples
    """The transitions that start elsewhere than the one before them arrived."""
    first_jump: tuple[int, str] | None
    """Its row, and a sentence on the two states."""
    breaks: dict[tuple[int, int], Examples]
    """By the cause's position and the action."""

    @classmethod
    def of(cls, log: Log) -> "Findings":
        """Go through the rows."""
        unknown = np.isnan(log.reward)
        known = log.reward[~unknown] if unknown.any() else log.reward
        lengths = np.zeros(0, dtype=np.int64) if log.episode is None else episode_spans(log)[1]
        distinct, times = np.unique(lengths, return_counts=True)
        return cls(
            float(known.min(initial=np.inf)),
            float(known.max(initial=-np.inf)),
            float(known.sum()),
            len(known),
            Counter(dict(zip(distinct.tolist(), times.tolist(), strict=True))),
            int(np.count_nonzero(log.terminated)),
            int(np.count_nonzero(log.truncated & ~log.terminated)),
            *_jumps(log),
            _breaks(log),
        )

    def __add__(self, other: "Findings") -> "Findings":
        none = Examples()
        return Findings(
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
            self.paid + other.paid,
            self.known + other.known,
            self.lengths + other.lengths,
            self.ended + other.ended,
            self.cut + other.cut,
            self.jumps + other.jumps,
            min(filter(None, [self.first_jump, other.first_jump]), default=None),
            {
                key: self.breaks.get(key, none) + other.breaks.get(key, none)
                for key in self.breaks | other.breaks
            },
        )


def _jumps(log: Log) -> tuple[Examples, tuple[int, str] | None]:
    if log.episode is None:
        return Examples(), None
    jumps = (log.episode[1:] == log.episode[:-1]) & (log.target[:-1] != log.source[1:])
    if not len(broken := np.flatnonzero(jumps) + 1):
        return Examples(), None
    examples = Examples.of(log, broken)
    first = broken[0 if log.row is None else log.row[broken].argmin()]
    arrived, starts = map(
        log.problem.space.describe, log.states[[log.target[first - 1], log.source[first]]]
    )
    return examples, (
        examples.rows[0],
        f"The first starts in {starts} after a step into {arrived}.",
    )


def _breaks(log: Log) -> dict[tuple[int, int], Examples]:
    if not len(log.problem.conditions) and log.mask is None:
        return {}
    by = log.problem.availability(log.states)
    faults: list[Bools] = [by.terminal[:, None], ~by.permitted, ~by.allowed]
    none = len(CAUSES)
    by_pair = np.select(faults, np.arange(len(faults), dtype=np.int8), np.int8(none))[by.regime]
    cause = by_pair.take(log.source * by_pair.shape[1] + log.action)
    if log.mask is not None:
        cause[(cause == none) & ~log.mask[np.arange(len(log)), log.action]] = none - 1
    rows = np.flatnonzero(cause < none)
    keys = log.action[rows] * none + cause[rows]
    return {
        (key % none, key // none): Examples.of(log, rows[keys == key])
        for key in np.flatnonzero(np.bincount(keys)).tolist()
    }
