"""What every model of the dynamics answers: where an action leads, and what it pays."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, States, spans, sum_by
from ohrl.errors import InputError
from ohrl.problem.problem import Availability, Problem

MOST_GAMMA = 0.999
"""The discount that approximate planners use where nothing else keeps the values finite."""


class TooLarge(InputError):
    """A model has more states or outcomes than may be listed."""


@dataclass(frozen=True)
class Successors:
    """The outcomes of some actions in a batch of states. Every array has an entry per outcome.

    The outcomes of one state and action stand together. A pair without evidence has none.
    """

    row: Ints
    """The position of the state in the batch."""
    action: Ints
    probability: Floats
    samples: Floats
    """The number of samples behind the outcome."""
    before: States
    """The state in which those samples were taken, as nearly the asked one as the model allows."""
    after: States
    reward: Floats
    terminated: Bools
    extra_discount: Floats | float = 1.0
    """γ^(duration − 1), where steps differ in length."""

    def discount(self, gamma: float) -> Floats:
        """The factor on the value of each outcome's next state; 0 where the episode ends."""
        return np.where(self.terminated, 0, gamma * self.extra_discount)

    @cached_property
    def first(self) -> Ints:
        """The position of each pair's first outcome."""
        return np.flatnonzero(np.diff(self.row, prepend=-1) | np.diff(self.action, prepend=-1))

    def total(self, numbers: Floats, shape: tuple[int, ...]) -> Floats:
        """The sum of the outcomes' numbers for each state (row) and action (column)."""
        pair = self.row * shape[1] + self.action
        return sum_by(pair, numbers, shape[0] * shape[1]).reshape(shape)

    def drawn(self, uniform: Floats) -> Ints:
        """One outcome of each pair, drawn with a uniform number that is given for each state."""
        ends, first = np.cumsum(self.probability), self.first
        point = ends[first] - self.probability[first] + uniform[self.row[first]]
        return np.clip(np.searchsorted(ends, point), first, np.append(first, len(ends))[1:] - 1)


class DynamicsModel(Protocol):
    """A model of what happens next, estimated from samples."""

    def successors(
        self, problem: Problem, states: States, availability: Availability, asked: Bools
    ) -> Successors:
        """The outcomes of the `asked` actions (columns) in each state (row).

        `problem` may know more labels than the samples had; `availability` is that of `states`.
        """
        ...


class OutcomeTable(DynamicsModel, ABC):
    """A `DynamicsModel` that lists the outcomes of each abstract pair, as changes to the state."""

    problem: Problem
    state: States
    """One entry per abstract pair. The other arrays have one per outcome, sorted by `pair`."""
    pair: Ints
    change: States
    ended: Bools
    reward: Floats

    if TYPE_CHECKING:  # each is an attribute of one table, and computed by the other
        bounds: Any
        probability: Any
        count: Any
        samples: Any

    @abstractmethod
    def abstract_pairs(self, states: States, availability: Availability, asked: Bools) -> Ints:
        """The abstract pair of each state (row) and `asked` action; −1 if the table lacks it."""

    @abstractmethod
    def under(self, problem: Problem) -> "OutcomeTable":
        """This table for its problem with further labels."""

    def extra_discounts(self) -> Floats:
        """γ^(duration − 1) for each outcome."""
        return np.broadcast_to(1.0, len(self.pair))

    def outcomes(self, pairs: Ints) -> tuple[Ints, Ints]:
        """Every outcome of these abstract pairs: its pair's position in `pairs`, and its number."""
        lengths = self.bounds[pairs + 1] - self.bounds[pairs]
        return np.repeat(np.arange(len(pairs)), lengths), spans(self.bounds[pairs], lengths)

    def successors(
        self, problem: Problem, states: States, availability: Availability, asked: Bools
    ) -> Successors:
        """The outcomes of the `asked` actions (columns) in each state (row)."""
        table = self.under(problem)
        pairs = table.abstract_pairs(states, availability, asked)
        row, action = np.nonzero(pairs >= 0)
        which, outcome = table.outcomes(pairs[row, action])
        before = states[row[which]]
        after = before + table.change[outcome]
        return Successors(
            row[which],
            action[which],
            table.probability[outcome],
            table.count[outcome].astype(np.float64),
            before,
            after,
            table.reward[outcome],
            table.ended[outcome] | problem.is_terminal(after),
            table.extra_discounts()[outcome],
        )
