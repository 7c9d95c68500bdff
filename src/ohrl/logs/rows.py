"""A log's rows as checked arrays, before they are put in order and joined into transitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ohrl.arrays import Bools, Floats, Ints, States, group, run_numbers
from ohrl.problem.space import StateSpace
from ohrl.tables.dates import Readings


@dataclass(frozen=True)
class Rows:
    """An entry per row in every field but `states`, into which `source` and `target` point."""

    states: States
    id: Ints
    source: Ints
    target: Ints
    """−1 where the row gives no next state."""
    action: Ints
    """−1 in a closing row."""
    reward: Floats
    terminated: Bools
    truncated: Bools
    episode: pl.Series | None
    times: Readings | None
    untimed: Bools
    """The row's time is missing, and `times` holds a placeholder."""
    step: Ints | None
    """None unless a column gives a horizon's `step`, which `states` never holds."""
    probability: Floats | None
    mask: Bools | None
    next_mask: Bools | None
    group: pl.Series | None
    weight: Floats | None
    duration: Floats | None
    noise: pl.DataFrame | None

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Ints | slice) -> "Rows":
        def some(held: Any) -> Any:
            if isinstance(held, dict):
                return _combine_times([held], lambda times: some(times[0]))
            if isinstance(held, np.ndarray) and not isinstance(rows, slice):
                return held.take(rows, axis=0)
            return None if held is None else held[rows]

        return replace(self, **{k: some(held) for k, held in vars(self).items() if k != "states"})

    def filter(self, chosen: Bools) -> "Rows":
        """The chosen rows, without a copy if they stand together."""
        start, count = int(np.argmax(chosen)), int(np.count_nonzero(chosen))
        together = chosen[start : start + count].all()
        return self[slice(start, start + count) if together else np.flatnonzero(chosen)]

    def with_distinct_states(self, space: StateSpace) -> "Rows":
        """These rows with each state held once, in sorted order."""
        first, place = group(space.keys(self.states))
        return self._renumbered(self.states[first], place)

    def compact(self) -> "Rows":
        """These rows with just the states that they use."""
        used = np.zeros(len(self.states) + 1, dtype=bool)
        used[self.source] = used[self.target] = True
        return self._renumbered(self.states[used[:-1]], run_numbers(used[:-1]))

    def _renumbered(self, states: States, place: Ints) -> "Rows":
        """These rows over other states, given the place there of each of theirs."""
        if np.array_equal(place, np.arange(len(place))):
            return replace(self, states=states)
        place = np.append(place, -1)
        source, target = place.take(self.source), place.take(self.target)
        return replace(self, states=states, source=source, target=target)

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        """The parts one after another. An optional field stays only if all have it."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.states) for part in parts)])
        shifted = [
            replace(
                part, source=part.source + n, target=np.where(part.target < 0, -1, part.target + n)
            )
            for part, n in zip(parts, starts, strict=False)
        ]
        return cls(*(_joined([getattr(part, name) for part in shifted]) for name in vars(parts[0])))


def _joined(held: list[Any]) -> Any:
    if any(part is None for part in held):
        return None
    if isinstance(held[0], dict):
        return _combine_times(held, np.concatenate)
    if isinstance(held[0], pl.DataFrame):
        return pl.concat(held, how="vertical_relaxed")
    if isinstance(held[0], pl.Series):
        alike = len({part.dtype for part in held}) == 1
        return pl.concat(held if alike else [part.cast(pl.String) for part in held])
    return np.concatenate(held)


def _combine_times(parts: list[Readings], combine: Callable[[list[Any]], Any]) -> Readings:
    """Combine the parts' times under each date order that all fit. Shared arrays stay shared."""
    shared = {n: [part[n] for part in parts] for n in parts[0] if all(n in part for part in parts)}
    ids = {name: tuple(map(id, arrays)) for name, arrays in shared.items()}
    done = {key: combine(shared[name]) for key, name in {v: k for k, v in ids.items()}.items()}
    return {name: done[key] for name, key in ids.items()}
