"""A log as the estimators see it: in independent units, in folds, and with further variables.

A *context* is all that a model or a policy may depend on in a step: the state, any variable that
evaluation added to it, and the fold, since each fold is scored by models learned without it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ohrl.arrays import Bools, Floats, Ints, States, group, sum_by
from ohrl.evaluation.fingerprint import row_hashes
from ohrl.logs.folds import dealt, units
from ohrl.logs.log import Log
from ohrl.problem.labels import Labels
from ohrl.problem.space import StateSpace, Variable

Added = Mapping[Variable, tuple[Floats, Floats]]
"""Variables that the problem lacks, each with its value before and after every transition."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Transitions from one context to another. Build one with `Sample.of`."""

    log: Log
    fold: Ints
    """By transition."""
    added: Added
    source: Ints
    target: Ints
    """A transition that ends its episode has its source as its target."""
    state: Ints
    """By context: its place in `log.states`."""
    context_fold: Ints
    extra: Floats
    """By context: the added variables."""
    tabular: bool = False
    """The policy is a table, whose action in one state says nothing of its action in the next."""
    first: Bools | None = None
    """In a condensed log, which has no episodes, the rows that start one."""

    @classmethod
    def of(
        cls, log: Log, fold: Ints, added: Mapping[Variable, tuple[Floats, Floats]] = {}
    ) -> "Sample":
        """The sample of a log whose transitions are dealt into these folds."""

        def both(before: Floats | Ints, after: Floats | Ints) -> Floats:
            return np.append(before, np.where(log.terminated, before, after))

        state, folds = both(log.source, log.target).astype(np.int64), np.tile(fold, 2)
        extra = np.reshape([both(*ends) for ends in added.values()], (len(added), len(state))).T
        first, context = group(_joined(state, extra) * (fold.max() + 1) + folds)
        source, target = context.reshape(2, -1)
        return cls(log, fold, added, source, target, state[first], folds[first], extra[first])

    def adding(self, added: Added) -> "Sample":
        """This sample with further variables."""
        return replace(
            Sample.of(self.log, self.fold, {**self.added, **added}), tabular=self.tabular
        )

    @cached_property
    def space(self) -> StateSpace:
        """The problem's variables, and then the added ones."""
        return StateSpace((*self.log.problem.space, *self.added))

    @cached_property
    def points(self) -> States:
        """By context: the value of each variable of `space`."""
        return np.hstack([self.log.states[self.state], self.extra])

    @cached_property
    def distinct(self) -> Ints:
        """By context: a number that it shares with those that differ only in their fold."""
        return group(_joined(self.state, self.extra))[1]

    @cached_property
    def weight(self) -> Floats:
        """By transition: how much it counts."""
        return np.ones(len(self.log)) if self.log.weight is None else self.log.weight

    @cached_property
    def discount(self) -> Floats:
        """By transition: the factor on what follows."""
        return self.log.discount

    @cached_property
    def start(self) -> Floats:
        """By transition: its share of the start distribution."""
        first = self.weight * (self.log.first_steps() if self.first is None else self.first)
        return np.asarray(first / first.sum())

    @cached_property
    def step(self) -> Ints:
        """By transition: its place in its episode, from 0."""
        rows = np.arange(len(self.log))
        return np.asarray(rows - np.maximum.accumulate(rows * self.log.first_steps()))

    @cached_property
    def goes_on(self) -> Bools:
        """By transition: whether the next row continues it."""
        return np.asarray(np.append(~self.log.first_steps()[1:], False) & ~self.log.terminated)

    @cached_property
    def unit(self) -> Ints:
        """By transition: its independent unit, which is its group if the log has groups."""
        return units(self.log) if self.log.group is None else group(self.log.group)[1]

    @cached_property
    def repeats(self) -> Floats:
        """By unit: how many alike it stands for. Weights that are not whole numbers add none."""
        log, ones = self.log, np.ones(self.unit.max() + 1)
        if log.weight is None or log.group is not None or (log.weight % 1).any():
            return ones
        return np.maximum(self.by_unit(log.weight) / np.bincount(self.unit), 1)

    def by_unit(self, amounts: Floats) -> Floats:
        """The sum over each unit's transitions."""
        return sum_by(self.unit, amounts, 0)

    def action_shares(self, label: Ints, name: str) -> Added:
        """As variables, each action's share among the transitions with the same label.

        Given these, a single decision does not depend on whatever its label's rows have in common,
        however few they are (Arkhangelsky and Imbens 2024).
        """
        action, rows = self.log.action, sum_by(label, self.weight, 0).clip(1e-300)
        shares = [
            (sum_by(label, self.weight * (action == a), 0) / rows)[label] for a in np.unique(action)
        ]
        return {
            added_number(f"{name} {k}"): (x, x) for k, x in enumerate(shares[len(shares) == 2 :])
        }

    def outcomes(self, reward: Floats, values: Floats) -> Floats:
        """Each transition's r + γV(s′), given V by context."""
        return np.asarray(reward + self.discount * values[self.target])

    def following(self, values: NDArray[Any], otherwise: NDArray[Any]) -> NDArray[Any]:
        """By transition: the next row's entry if that continues it."""
        return np.where(self.goes_on, np.roll(values, -1), otherwise)


def added_number(name: str) -> Variable:
    """A variable to add to a sample."""
    return Variable(name, "number", Labels())


def assign_folds(log: Log, count: int, seed: int) -> Ints:
    """Each transition's fold. Units are dealt by their content, so their order does not matter.

    Groups stay whole unless the state names them, since a model must then have seen each one.
    """
    unit = units(replace(log, group=None) if _names_groups(log) else log)
    content = np.zeros(unit.max() + 1, dtype=np.uint64)
    np.add.at(content, unit, row_hashes(log))
    rank = np.argsort(np.argsort(content, kind="stable"))
    return dealt(rank[unit], count, seed)


def _names_groups(log: Log) -> bool:
    """Whether some variable has a label of its own for each group."""
    if log.group is None:
        return False
    member, place = group(log.group)
    columns = log.states[:, np.flatnonzero(log.problem.space.sizes)][log.source].T
    return any(
        np.array_equal(column, column[member][place]) and len(set(column[member])) == len(member)
        for column in columns
    )


def _joined(state: Ints, extra: Floats) -> Ints:
    """A key that is equal where the state and all the added variables are."""
    for column in extra.T:
        distinct, place = np.unique(column, return_inverse=True)
        state = group(state * len(distinct) + place)[1]
    return state
