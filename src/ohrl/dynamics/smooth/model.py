"""The model of a whole step where states hold numbers.

A step fills a row of a `StepTable` from left to right: the noise, the next numbers, the next
labels, and then the chance of an ending and the reward. A part follows its equation if it has one,
and a variable stays as it is where the hierarchy calls it irrelevant.

The *samples* behind an outcome are the lesser of two counts: the logged steps near its own, and
the n for which 1 / √(1 + n) is the largest standard error of any part, over that part's own
deviation.
"""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from ohrl.abstraction.relevance import Abstractions
from ohrl.arrays import Bools, Floats, Ints, States
from ohrl.dynamics.model import DynamicsModel, Successors
from ohrl.dynamics.smooth.density import Density
from ohrl.dynamics.smooth.inputs import Encoding
from ohrl.dynamics.smooth.process import Singles
from ohrl.dynamics.smooth.surface import Surface
from ohrl.dynamics.smooth.table import StepTable
from ohrl.dynamics.smooth.targets import Choice, Number
from ohrl.problem.problem import Availability, Problem

REWARD, LAST_REWARD, ENDING = "reward", "reward at an ending", "ending"
FEW = 0.002
"""An outcome with fewer samples behind it lies beyond the log."""
_NEGLIGIBLE = 1e-4
_ALIKE = 1 / 30
"""The chance that two endings are of one kind, however far apart they lie."""


@dataclass(frozen=True)
class Learned:
    """The distribution of one quantity, given some columns of a `StepTable`."""

    encoding: Encoding
    distribution: Number | Choice
    logged: Floats
    """The values that it was fitted to."""
    relative: bool = False
    """They are the changes in a variable, and not its next values."""

    @property
    def errors(self) -> Floats:
        """Each logged value's held-out error; for a label, the chance of drawing another."""
        return self.distribution.errors(self.logged)

    def chance(self, rows: Floats) -> Floats:
        """The probability that an event happens."""
        assert isinstance(self.distribution, Choice)
        return self.distribution.chance_of_one(self.encoding(rows))


@dataclass(frozen=True)
class SmoothModel(DynamicsModel):
    """Equations, and learned distributions for all else. It is a `DynamicsModel`."""

    table: StepTable
    abstractions: Abstractions
    equations: list[int]
    """The variables that follow their equations."""
    reward_stated: bool
    columns: dict[int, Learned]
    """The noise and the next values that are learned, by their column, in the order of drawing."""
    results: dict[str, Learned]
    """`REWARD`, `LAST_REWARD` and `ENDING`, where they are learned."""
    offers: dict[int, Learned]
    """For an action that a simulator's mask has withheld, whether it is offered."""
    states: States
    """The logged ones."""
    starts: States
    """Those in which episodes began."""
    bounds: Floats
    """Each variable's least value, and in a second row its greatest."""
    surface: Surface
    density: Density
    endings: Density
    """That of the states from which an episode ended."""
    rng: np.random.Generator
    by_action: bool = True
    """Only the nearby steps of the same action count as samples."""

    @property
    def problem(self) -> Problem:
        """The problem, with every label that the samples had."""
        return self.table.problem

    @cached_property
    def stated(self) -> bool:
        """Whether equations say all that an action does, so that it need not be tried."""
        noise = [self.columns[j].encoding.column for j in self.table.noise]
        steered = any(np.isin(inputs, self.table.action).any() for inputs in noise)
        return not self.results and len(self.columns) == len(noise) and not steered

    @cached_property
    def known(self) -> Bools:
        """The actions of which it can speak."""
        return np.asarray(self.density.counts.any(axis=0) | self.stated)

    def ending_novelty(self, states: States) -> Singles:
        """The chance that no logged ending was like one from each state. Any of them may be."""
        return np.asarray(
            np.exp(-self.endings(states).sum(axis=1) - _ALIKE * self.endings.counts.sum())
        )

    def availability(self, states: States) -> Availability:
        """What the rules allow in these states, under the mask that the simulator would show."""
        mask = np.ones((len(states), len(self.known)), dtype=bool) if self.offers else None
        for action, offered in self.offers.items():
            assert mask is not None
            mask[:, action] = offered.chance(states) > 0.5
        return self.problem.availability(states, mask)

    def successors(
        self, problem: Problem, states: States, availability: Availability, asked: Bools
    ) -> Successors:
        """One random next state of each pair, as an outcome that goes on, one that ends, or both.

        The actions of a state share their random numbers, so their differences are less noisy.
        """
        row, action = np.nonzero(asked & self.known)
        relevant = self.abstractions.relevance(problem, availability)
        uniforms = self._uniforms(len(states))[row]
        step = _DrawnStep(
            self, states[row], action, relevant[availability.regime[row], action], uniforms
        )
        chances, rewards = step.endings(), step.rewards()
        near = np.inf if self.stated else self._near(states, row, action)
        samples: Floats = np.minimum(near, np.maximum(1 / (step.doubt**2 + 1e-12) - 1, 0))
        defined = np.isfinite(step.after).all(axis=1, keepdims=True) & np.isfinite(rewards)
        pair, ended = np.nonzero((chances > 0) & defined)
        return Successors(
            row[pair],
            action[pair],
            chances[pair, ended],
            samples[pair],
            states[row[pair]],
            step.after[pair],
            rewards[pair, ended],
            ended > 0,
        )

    def _near(self, states: States, row: Ints, action: Ints) -> Singles:
        """The logged steps near each pair's state, were every action as common there as its own."""
        counts = self.density(states)
        own = counts[row, action] * self.known.sum()
        return np.asarray(own if self.by_action else counts.sum(axis=1)[row])

    def _uniforms(self, count: int) -> Floats:
        """Random numbers for `count` steps: two for each learned column.

        The next numbers share their first, so that their noise comes from one logged step, and
        keeps its correlation.
        """
        uniforms = self.rng.random((count, len(self.columns), 2))
        numbers = np.flatnonzero(self.table.sizes[list(self.columns)] == 0)
        uniforms[:, numbers, 0] = self.rng.random((count, 1))
        return uniforms


class _DrawnStep:
    """One draw for each of some pairs of a state and an action."""

    def __init__(
        self, model: SmoothModel, states: States, action: Ints, relevant: Bools, uniforms: Floats
    ) -> None:
        self._model, self.states, self._action, self._uniforms = model, states, action, uniforms
        self.after, self.doubt, table = states.copy(), np.zeros(len(states)), model.table
        self._rows, problem = table.opening(states, action, relevant), model.problem
        self._inputs = cache(partial(Encoding.__call__, table=self._rows))
        for j in table.noise:
            self._rows[:, j] = self._value(j, 0, (0, table.sizes[j] - 1))
        self._noise = table.noise_frame(self._rows)
        for j in model.equations:
            name = problem.space.names[j]
            self.after[:, j] = problem.equations.next_values(name, states, action, self._noise)
        if problem.horizon:
            self.after[:, -1] = np.minimum(states[:, -1] + 1, problem.horizon)
        for column in list(model.columns)[len(table.noise) :]:
            if table.sizes[j := column - table.after[0]]:
                table.record(self._rows, np.nan_to_num(self.after), relevant)
            value = self._value(column, states[:, j], model.bounds[:, j])
            self.after[:, j] = np.where(relevant[:, j], value, states[:, j])
        if len(model.surface.forms):
            moved = model.surface.project(self.after.copy()).clip(*model.bounds)
            on = relevant & np.isin(range(len(problem.space)), model.surface.variables)
            self.after = np.where(on, moved, self.after)
        self._filled = np.where(np.isfinite(self.after), self.after, states)
        table.record(self._rows, self._filled, relevant)

    def _value(
        self, column: int, before: Floats | float, bounds: Floats | tuple[int, int]
    ) -> Floats:
        """Draw a learned column in every row, and raise `doubt` to that of the draw."""
        learned, size = self._model.columns[column], self._model.table.sizes[column]
        uniforms = self._uniforms[:, list(self._model.columns).index(column)]
        value, doubt = learned.distribution.draw(self._inputs(learned.encoding), uniforms)
        self.doubt, value = np.maximum(self.doubt, doubt), value + learned.relative * before
        if isinstance(learned.distribution, Choice):
            return np.asarray(value % size)
        return np.clip(value.round() if size else value, *bounds)

    def endings(self) -> Floats:
        """The probabilities that the episode goes on and that it ends, in two columns."""
        ending = self._model.problem.is_terminal(self._filled).astype(np.float64)
        if learned := self._model.results.get(ENDING):
            chance = learned.chance(self._rows)
            ending = np.maximum(ending, np.where(chance > _NEGLIGIBLE, chance, 0))
        return np.column_stack([1 - ending, ending])

    def rewards(self) -> Floats:
        """The mean reward in those two cases. A learned one stays within its logged range."""
        model, found = self._model, []
        if model.reward_stated:
            steps = self.states, self._action, self._filled, self._noise
            found.append(model.problem.equations.rewards(*steps))
        for name in (REWARD, LAST_REWARD):
            if learned := model.results.get(name):
                assert isinstance(learned.distribution, Number)
                value, doubt = learned.distribution.mean(self._inputs(learned.encoding))
                self.doubt = self.doubt if found else np.maximum(self.doubt, doubt)
                found.append(value.clip(learned.logged.min(), learned.logged.max()))
        return np.column_stack([found[0], found[-1]])
