"""The whole numbers from which a step's parts are predicted, and yes-or-no tests on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Bools, Floats, Ints, States
from ohrl.problem.actions import ACTION
from ohrl.problem.problem import Problem

Inputs: TypeAlias = NDArray[np.int32]
"""A row per step, and the columns that `Columns` lays out. Labels appear as their positions."""

BELOW_ALL = np.iinfo(np.int32).min
RARE = 0.01
"""A smaller chance that no sample backs counts as none."""
_MOST_TESTS = 32
"""The most values of one column that are tested for equality, and the most thresholds."""


@dataclass(frozen=True)
class Columns:
    """The layout of `Inputs`: action, its parts, state, noise, changes, next state, endings.

    The properties named for these give the positions of their columns.
    """

    problem: Problem
    noise_values: Mapping[str, Sequence[Any]]
    """For each noise input in use, the values that its codes stand for, in order."""

    @cached_property
    def _actions(self) -> Ints:
        """The first columns, for each action."""
        return np.column_stack([range(len(self.problem.actions)), self.problem.actions.part_codes])

    @cached_property
    def _groups(self) -> list[Ints]:
        """The positions of the columns, in the six groups of the layout."""
        actions, variables = self._actions.shape[1], len(self.problem.space)
        widths = np.cumsum([actions, variables, len(self.noise_values), variables, variables, 2])
        return np.split(np.arange(widths[-1]), widths[:-1])

    @property
    def action(self) -> Ints:
        """The action, and then its parts."""
        return self._groups[0]

    @property
    def state(self) -> Ints:
        """The variables before the step."""
        return self._groups[1]

    @property
    def noise(self) -> Ints:
        """The random inputs that the step revealed."""
        return self._groups[2]

    @property
    def change(self) -> Ints:
        """How each variable changed; see `record`."""
        return self._groups[3]

    @property
    def after(self) -> Ints:
        """The variables after the step."""
        return self._groups[4]

    @property
    def ended(self) -> int:
        """The last column. It is 1 if the episode ended though `terminal` does not say so."""
        return int(self._groups[5][1])

    @cached_property
    def ordered(self) -> Bools:
        """Whether each column's values have an order."""
        ordered = np.ones(self.ended + 1, dtype=bool)
        lists = [v.type == "list" and v.labels.get(None) is None for v in self.problem.space]
        ordered[[self.state, self.change, self.after]] = lists
        numbers = self.noise_values.values()
        ordered[self.noise] = [all(isinstance(x, Real) for x in values) for values in numbers]
        return ordered

    @cached_property
    def names(self) -> list[str]:
        """What an equation would call each column. A change goes by its next value's name."""
        space = self.problem.space
        following = [f"next_{name}" for name in space.names]
        actions = [ACTION, *self.problem.actions.parts]
        return [
            *actions,
            *space.names,
            *self.noise_values,
            *following,
            *following,
            "terminal",
            "the ending",
        ]

    def variable(self, column: int) -> int:
        """The variable whose next value a column holds, or −1."""
        return int(column - self.after[0]) if self.after[0] <= column <= self.after[-1] else -1

    def starts(self, parents: Bools, arrival: bool) -> list[Bools]:
        """The sets of parents from which the search for contexts starts.

        One has those that are not next values. With `arrival`, a second has those that are.
        """
        after = np.isin(np.arange(len(parents)), self.after)
        return [parents & ~after, parents & after] if arrival else [parents & ~after]

    def opening(self, states: States, action: Ints, relevant: Bools) -> Inputs:
        """The inputs before a step. Irrelevant variables, and all that is yet to come, are 0."""
        inputs = np.zeros((len(states), self.ended + 1), dtype=np.int32)
        inputs[:, self.action], inputs[:, self.state] = self._actions[action], states * relevant
        return inputs

    def record(self, inputs: Inputs, variable: int, after: NDArray[Any]) -> None:
        """Enter a variable's next values, and its changes.

        A change is the difference in position. Without an order it is 0, or the new code plus 1.
        """
        before = inputs[:, self.state[variable]]
        ordered = self.ordered[self.state[variable]]
        inputs[:, self.after[variable]] = after
        inputs[:, self.change[variable]] = (
            after - before if ordered else np.where(after == before, 0, after + 1)
        )

    def record_terminal(self, inputs: Inputs, after: States, relevant: Bools) -> None:
        """Enter whether `terminal` holds next, in the steps where its variables are relevant."""
        read = [self.problem.space.index(name) for name in self.problem.terminal_reads]
        if read and (shown := relevant[:, read].all(axis=1)).any():
            inputs[shown, self.ended - 1] = self.problem.is_terminal((after * relevant)[shown])

    def noise_frame(self, inputs: Inputs) -> pl.DataFrame | None:
        """The noise in these steps, as equations take it."""
        named = zip(self.noise_values.items(), self.noise, strict=True)
        columns = [pl.Series(name, values)[inputs[:, j]] for (name, values), j in named]
        return pl.DataFrame(columns) if columns else None


@dataclass(frozen=True)
class Tests:
    """Conditions `low ≤ column ≤ high`: equalities, and thresholds on ordered columns."""

    column: Ints
    low: Ints
    high: Ints

    @classmethod
    def on(
        cls, inputs: Inputs, columns: Ints, ordered: Bools, score: Floats | None = None
    ) -> "Tests":
        """The tests of these columns that tell some of these rows from others.

        Of too many values, those are tested whose rows' mean `score` lies the most standard errors
        from 0. Without scores, the commonest are.
        """
        found = [(j, *span) for j in columns for span in _spans(inputs[:, j], ordered[j], score)]
        return cls(*np.array(found, dtype=np.int64).reshape(-1, 3).T)

    def __getitem__(self, tests: Ints | Bools) -> "Tests":
        return Tests(self.column[tests], self.low[tests], self.high[tests])

    def passed(self, inputs: Inputs) -> Bools:
        """Whether each row passes each test (column)."""
        values = inputs[:, self.column]
        return (values >= self.low) & (values <= self.high)


def _spans(column: Inputs, ordered: bool, score: Floats | None) -> list[tuple[int, int]]:
    """The tests on one column, as inclusive ranges: single values, and thresholds if `ordered`."""
    least = int(column.min())
    counts = np.bincount(column - least)
    values = np.flatnonzero(counts)
    if len(values) <= 2:
        return [(value + least, value + least) for value in values[1:].tolist()]
    if len(values) > _MOST_TESTS:
        merit = np.bincount(column - least, score)[values] ** 2 / counts[values]
        common = values[np.argsort(-merit, kind="stable")[:_MOST_TESTS]]
        cuts = np.unique(np.quantile(column, np.arange(1, _MOST_TESTS) / _MOST_TESTS).astype(int))
    else:
        common, cuts = values, values[1:-2] + least
    equal = [(value, value) for value in (common + least).tolist()]
    return equal + [(BELOW_ALL, cut) for cut in cuts.tolist() if ordered]


def hashed(values: Inputs, kept: Bools, group: Ints | int = 0) -> Ints:
    """A 63-bit key for each row: its group, and its values in the kept columns."""
    multipliers, used = _multipliers(values.shape[1] + 1), np.atleast_2d(kept).any(axis=0)
    keys = (values[:, used] * kept[..., used]) @ multipliers[1:][used]
    keys += np.multiply(group, multipliers[0])
    return np.asarray(keys & np.iinfo(np.int64).max)


def without(keys: Ints, values: Inputs, column: Ints | np.integer) -> Ints:
    """The keys that `hashed` would have given without a column, in which rows had these values."""
    multipliers = _multipliers(int(np.max(column)) + 2)
    return np.asarray(
        (keys - values.astype(np.int64) * multipliers[1 + column]) & np.iinfo(np.int64).max
    )


def pair_keys(states: States, relevant: Bools, regime: Ints, also: Bools) -> Ints:
    """A key for each state and action, from the variables that are relevant or marked in `also`."""
    _, actions, variables = relevant.shape
    multipliers = _multipliers(2 * variables + 1)
    weights = (relevant | also) * multipliers[:variables]
    base = relevant @ multipliers[variables:-1] + np.arange(actions) * multipliers[-1]
    keys = np.einsum("sav,sv->sa", weights[regime], states.astype(np.int64)) + base[regime]
    return np.asarray(keys & np.iinfo(np.int64).max)


@cache
def _multipliers(count: int) -> Ints:
    """Odd numbers from the SplitMix64 generator. Policy files hold keys made with these."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((mixed ^ (mixed >> np.uint64(31))).view(np.int64) | 1)


def design_weights(count: Floats, context_count: Floats, correlation: Floats | float) -> Floats:
    """What samples are worth as independent ones, if those of one context are so correlated."""
    return count / (1 + np.maximum(context_count - 1, 0) * correlation)
