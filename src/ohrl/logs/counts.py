"""A log's transitions, counted: all that a tabular learner needs. Counts add across logs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints, States, group, pack, sum_by
from ohrl.logs.coding import with_unknowns
from ohrl.logs.log import Log, Transitions
from ohrl.logs.rewards import Rewards
from ohrl.problem.problem import Problem


@dataclass(frozen=True)
class Counts(Transitions):
    """One *cell* per distinct (s, a, s′, terminated), in that order, with its rewards.

    `states` holds just the states that the cells use, sorted. `mask` holds, for each of
    them, every action that a simulator ever offered there.
    """

    problem: Problem
    states: States
    source: Ints
    action: Ints
    target: Ints
    terminated: Bools
    rewards: Rewards
    mask: Bools | None = None
    marks: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Further columns. Transitions that differ in one have cells of their own."""

    @classmethod
    def of(cls, log: Log, marks: Mapping[str, NDArray[Any]] = {}) -> "Counts":
        """Count a log. Each of the `marks` has an entry per transition."""
        if log.weight is not None and not log.weight.all():
            kept = np.flatnonzero(log.weight)
            log, marks = log[kept], _some(marks, kept)
        mask = None if log.mask is None else _any(log.source, log.mask, len(log.states))
        if mask is not None and log.next_mask is not None:
            mask |= _any(log.target, log.next_mask & ~log.terminated[:, None], len(log.states))
        columns: list[NDArray[Any]] = [log.source, log.action, log.target, log.terminated]
        one, cell = cells_of(log, columns, marks.values())
        source, action, target, terminated = (column[one] for column in columns)
        rest = Rewards.of_log(log, cell, len(one)), mask, _some(marks, one)
        counts = cls(log.problem, log.states, source, action, target, terminated, *rest)
        keys = log.problem.space.keys(log.states)
        tidy = keys.dtype == np.int64 and (keys[1:] > keys[:-1]).all() and counts._used().all()
        return counts if tidy else counts.tidied()

    @classmethod
    def merged(cls, parts: Sequence["Counts"]) -> "Counts":
        """The sum of counts that were made under one problem, but for its unknowns."""
        return cls.stacked(parts).tidied()

    @classmethod
    def stacked(cls, parts: Sequence["Counts"]) -> "Counts":
        """The parts' cells one after another, over one list of states, and yet to be tidied.

        A mark stays only if all the parts have it.
        """
        states = np.concatenate([part.states for part in parts])
        problem = with_unknowns(parts[0].problem, states)
        first, place = group(problem.space.keys(states))
        places = np.split(place, np.cumsum([len(part.states) for part in parts[:-1]], dtype=int))
        masks = [part.mask for part in parts if part.mask is not None]
        return cls(
            problem,
            states[first],
            np.concatenate([own[part.source] for part, own in zip(parts, places, strict=True)]),
            np.concatenate([part.action for part in parts]),
            np.concatenate([own[part.target] for part, own in zip(parts, places, strict=True)]),
            np.concatenate([part.terminated for part in parts]),
            Rewards.stacked([part.rewards for part in parts]),
            _any(place, np.concatenate(masks), len(first)) if len(masks) == len(parts) else None,
            {
                name: np.concatenate([part.marks[name] for part in parts])
                for name in parts[0].marks
                if all(name in part.marks for part in parts)
            },
        )

    def tidied(self) -> "Counts":
        """These counts with unused states dropped, and repeated states and cells joined."""
        used = self._used()
        first, place = group(self.problem.space.keys(self.states[used]))
        renumbered = np.full(len(self.states), -1)
        renumbered[used] = place
        columns = [renumbered[self.source], self.action, renumbered[self.target], self.terminated]
        mask = None if self.mask is None else _any(place, self.mask[used], len(first))
        tidy = replace(self, states=self.states[used][first], mask=mask)
        one, cell = cells_of(tidy, columns, self.marks.values())
        source, action, target, terminated = (column[one] for column in columns)
        rest = self.rewards.pooled(cell, len(one)), mask, _some(self.marks, one)
        return Counts(self.problem, tidy.states, source, action, target, terminated, *rest)

    def keeping(self, *names: str) -> "Counts":
        """These counts with no marks but those named."""
        marks = {name: mark for name, mark in self.marks.items() if name in names}
        return self if len(marks) == len(self.marks) else replace(self, marks=marks).tidied()

    def under(self, problem: Problem) -> "Counts":
        """The same counts without their mask, coded for another problem with the same variables."""
        problem, states = problem.recode(self.problem, self.states)
        problem = problem.extended({}, self.problem.actions)
        action = problem.action_codes(self.problem)[self.action]
        return replace(self, problem=problem, states=states, action=action, mask=None).tidied()

    @property
    def rows(self) -> Ints:
        """The number of transitions in each cell."""
        return self.rewards.rows

    def _used(self) -> Bools:
        used = np.zeros(len(self.states), dtype=bool)
        used[self.source] = used[self.target] = True
        return used

    def offered(self) -> Bools | None:
        """For each state, the actions that a simulator ever offered; all, where it is silent."""
        return self._offered

    @cached_property
    def _offered(self) -> Bools | None:
        return None if self.mask is None else self.mask | ~self.mask.any(axis=1, keepdims=True)

    @cached_property
    def samples(self) -> Ints:
        """The number of samples of each state (row) and action (column)."""
        shape = len(self.states), len(self.problem.actions)
        flat = sum_by(self.source * shape[1] + self.action, self.rewards.count, shape[0] * shape[1])
        return flat.astype(np.int64).reshape(shape)


def cells_of(
    moves: Transitions, columns: list[NDArray[Any]], marks: Iterable[NDArray[Any]]
) -> tuple[Ints, Ints]:
    """`group` by source, action, target and ending, in the terms of `moves`, and by marks."""
    states, actions = len(moves.states), len(moves.problem.actions)
    one, cell = group(pack(columns, [states, actions, states, 2]))
    small = []
    for mark in marks:
        if mark.dtype.kind != "f":
            small.append(mark)
        elif (mark != mark[one].take(cell)).any():
            distinct, place = np.unique(mark, return_inverse=True)
            one, cell = group(cell * len(distinct) + place)
    sizes = [len(one), *(int(mark.max(initial=0)) + 1 for mark in small)]
    return group(pack([cell, *small], sizes)) if small else (one, cell)


def _some(marks: Mapping[str, NDArray[Any]], rows: Ints) -> dict[str, NDArray[Any]]:
    return {name: mark[rows] for name, mark in marks.items()}


def _any(place: Ints, facts: Bools, size: int) -> Bools:
    """For each place and column, whether it is true in any of that place's rows."""
    found = np.zeros((size, facts.shape[1]), dtype=bool)
    for j, column in enumerate(facts.T):
        found[place[column], j] = True
    return found
