"""A log: transitions as arrays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import polars as pl

from ohrl.arrays import Bools, Floats, Ints, Keys, States, find, group
from ohrl.problem.problem import Problem

DEFAULT_COLUMNS = {"group": "episode_group", "weight": "sample_weight", "duration": "step_duration"}
"""The default columns of the fields whose own names often mean something else in a table."""


class Reading(Protocol):
    """What the reader remembers of the tables that a log came from."""

    def where(self, row: int) -> str:
        """The file and the row number, as the user sees them, for an entry of `Log.row`."""
        ...


class Transitions(ABC):
    """What a log and its counts share: rows that lead from one of `states` to another."""

    problem: Problem
    states: States
    source: Ints
    action: Ints
    target: Ints
    terminated: Bools

    @abstractmethod
    def offered(self) -> Bools | None:
        """For each of `states`, the actions that a simulator's mask ever offered there."""

    @property
    @abstractmethod
    def rows(self) -> Ints:
        """The number of transitions that each row holds, whatever their weights."""

    def rows_by_pair(self) -> Ints:
        """The number of transitions in each of `states` (row) with each action (column)."""
        states, actions = len(self.states), len(self.problem.actions)
        rows = np.bincount(self.source * actions + self.action, self.rows, states * actions)
        return rows.astype(np.int64).reshape(states, actions)

    def find(self, states: States) -> Ints:
        """Each state's position in `self.states`, or −1. It may hold labels that are new."""
        space = self.problem.space
        known = ~(states >= np.where(space.sizes, space.sizes, np.inf)).any(axis=1)
        return np.where(known, find(self._keys, space.keys(states)), -1)

    @cached_property
    def _keys(self) -> Keys:
        return self.problem.space.keys(self.states)

    def offered_at(self, states: States) -> Bools | None:
        """The actions that the mask offered in any states; all, in one that was never logged."""
        if (offered := self.offered()) is None:
            return None
        place = self.find(states)
        return np.asarray(offered[place] | (place < 0)[:, None])

    @cached_property
    def ongoing(self) -> Bools:
        """For each of `states`, whether an episode went on from it, or could have."""
        ongoing = np.zeros(len(self.states), dtype=bool)
        ongoing[self.source] = ongoing[self.target[~self.terminated]] = True
        return ongoing

    @cached_property
    def final(self) -> Bools:
        """The states that end episodes, if the rows show that the state alone decides that."""
        final, ends = np.zeros(len(self.states), dtype=bool), self.target[self.terminated]
        final[ends] = not self.ongoing[ends].any()
        return final

    def unexplained_endings(self) -> Bools:
        """Whether each row ends its episode though `terminal` does not hold in its next state."""
        return self.terminated & ~self.problem.is_terminal(self.states)[self.target]


def return_bounds(
    reward: Floats, terminated: Bools, gamma: float, horizon: int | None = None
) -> tuple[float, float]:
    """The lowest and the highest discounted return that these steps' rewards can add up to."""

    def highest(reward: Floats) -> float:
        recurring, last = reward[~terminated].max(initial=0), reward[terminated].max(initial=0)
        steps = min(1 / (1 - gamma) if gamma < 1 else np.inf, horizon or np.inf)
        return float((recurring and recurring * steps) + last)

    return -highest(-reward), highest(reward)


@dataclass(frozen=True, eq=False, repr=False)
class Log(Transitions):
    """Transitions (s, a, r, s′). Every array but `states` has one entry per transition.

    `problem` knows every label in the log. `states` holds each state once, and `source` and
    `target` point into it. A terminated transition whose next state is unknown has its own state
    as its target. Build a log with `Log.of`.
    """

    problem: Problem
    states: States
    source: Ints
    action: Ints
    reward: Floats
    """NaN where the outcome is unknown."""
    target: Ints
    terminated: Bools
    """Nothing follows: by the log's own flag, or by the problem's `terminal` condition."""
    truncated: Bools
    """The record stops here, though the process would have gone on."""
    episode: Ints | None = None
    """Rising from 0. An episode's transitions stand together, in time order."""
    probability: Floats | None = None
    """The chance with which the logged action was chosen."""
    mask: Bools | None = None
    """The actions that the simulator offered, in columns `mask_<action>`."""
    next_mask: Bools | None = None
    """The same in the next state, in columns `next_mask_<action>`."""
    group: Ints | None = None
    """Episodes with the same group, such as those of one patient, are not independent."""
    weight: Floats | None = None
    """How many transitions each stands for."""
    duration: Floats | None = None
    """The length of each step, in the unit of time that `gamma` is for."""
    time: Floats | None = None
    """When each step was taken, by the log's own clock or calendar."""
    noise: pl.DataFrame | None = None
    """A column for each of the problem's noise inputs."""
    row: Ints | None = None
    """The row that each transition came from, in the terms of `reading`."""
    reading: Reading | None = None

    @classmethod
    def of(
        cls, problem: Problem, states: States, *, source: Ints, target: Ints, **columns: Any
    ) -> "Log":
        """A log from `states`, which may repeat, and the other fields by name.

        `terminated` and `truncated` default to false. The `terminal` condition is applied.
        """
        first, place = group(problem.space.keys(states))
        states, source, target = states[first], place[source], place[target]
        columns["terminated"] = (
            columns.get("terminated", False) | problem.is_terminal(states)[target]
        )
        columns.setdefault("truncated", np.zeros(len(source), dtype=bool))
        return cls(problem, states, source=source, target=target, **columns)

    def __len__(self) -> int:
        return len(self.source)

    def __repr__(self) -> str:
        return f"<Log of {len(self):,} transitions for {self.problem.name!r}>"

    @property
    def discount(self) -> Floats:
        """The factor on the value of each transition's next state; 0 where the episode ends."""
        steps = 1 if self.duration is None else self.duration
        return np.where(self.terminated, 0, self.problem.gamma**steps)

    def _columns(self) -> dict[str, Any]:
        """The arrays that have an entry per transition."""
        held = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "states"}
        return {name: array for name, array in held.items() if isinstance(array, np.ndarray)}

    def __getitem__(self, rows: slice | Ints | Bools) -> "Log":
        """Some of the transitions. `states` stays whole, so it may hold states that none uses."""
        columns = {name: array[rows] for name, array in self._columns().items()}
        noise = None if self.noise is None else self.noise[np.arange(len(self))[rows]]
        return replace(self, noise=noise, **columns)

    def beginning(self, samples: int) -> "Log":
        """The first samples, without a trace of the states that only later ones met."""
        log, used = self[:samples], np.zeros(len(self.states), dtype=bool)
        used[log.source] = used[log.target] = True
        place, cut = np.cumsum(used) - 1, log.truncated.copy()
        cut[-1] = not log.terminated[-1]
        ends = {"source": place[log.source], "target": place[log.target]}
        return replace(log, states=log.states[used], truncated=cut, **ends)

    def first_steps(self) -> Bools:
        """Whether each transition starts an episode. In a log without episodes, every one does."""
        if self.episode is None:
            return np.ones(len(self), dtype=bool)
        return np.append(True, self.episode[1:] != self.episode[:-1])[: len(self)]

    @property
    def rows(self) -> Ints:
        """Each row is one transition."""
        return np.ones(len(self), dtype=np.int64)

    def where(self, transition: int) -> str:
        """The place of a transition, for a message."""
        if self.reading is None or self.row is None:
            return f"transition {transition + 1}"
        return self.reading.where(int(self.row[transition]))

    def offered(self) -> Bools | None:
        """For each of `states`, the actions a simulator ever offered; all, if it is silent."""
        if self.mask is None:
            return None
        offered = np.zeros((len(self.states), len(self.problem.actions)), dtype=bool)
        np.logical_or.at(offered, self.source, self.mask)
        if self.next_mask is not None:
            going_on = ~self.terminated
            np.logical_or.at(offered, self.target[going_on], self.next_mask[going_on])
        offered[~offered.any(axis=1)] = True
        return offered

    def under(self, problem: Problem) -> "Log":
        """The same transitions, coded for another problem with the same variables."""
        if problem is self.problem:
            return self
        problem, states = problem.recode(self.problem, self.states)
        problem = problem.extended({}, self.problem.actions)
        codes = problem.action_codes(self.problem)
        columns = self._columns() | {"action": codes[self.action]}
        for name in {"mask", "next_mask"} & columns.keys():
            columns[name] = columns[name] @ np.eye(len(problem.actions), dtype=np.bool_)[codes]
        return Log.of(problem, states, reading=self.reading, noise=self.noise, **columns)

    def frame(self) -> pl.DataFrame:
        """The log as a table with the default columns, in the user's labels."""
        states, actions = self.problem.space.frame(self.states), self.problem.actions
        columns = [
            *states[self.source],
            actions.column("action", self.action),
            *actions.part_columns(self.action),
            pl.Series("reward", self.reward, nan_to_null=True),
            *(column.alias(f"next_{column.name}") for column in states[self.target]),
            pl.Series("terminated", self.terminated),
            pl.Series("truncated", self.truncated),
        ]
        if self.episode is not None:
            time = np.arange(len(self)) - np.searchsorted(self.episode, self.episode)
            columns += [pl.Series("episode", self.episode), pl.Series("time", time)]
        for name in ("probability", "group", "weight", "duration"):
            if (array := getattr(self, name)) is not None:
                columns.append(pl.Series(DEFAULT_COLUMNS.get(name, name), array))
        columns += [] if self.noise is None else self.noise.get_columns()
        for name, mask in (("mask", self.mask), ("next_mask", self.next_mask)):
            if mask is not None:
                columns += [pl.Series(f"{name}_{a}", mask[:, j]) for j, a in enumerate(actions)]
        return side_by_side(columns)


def side_by_side(columns: list[pl.Series]) -> pl.DataFrame:
    """The columns as one table. Where a name is taken, the later column gets a `_` in front."""
    named: dict[str, pl.Series] = {}
    for column in columns:
        name = column.name
        while name in named:
            name = "_" + name
        named[name] = column
    return pl.DataFrame(named)
