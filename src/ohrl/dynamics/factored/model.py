"""The model of a whole step: each variable's next value in turn, then the ending and the reward.

    P(s′ | s, a) = Π over variables j of P(s′ⱼ | s, a, noise, the next values before j)

So variables that move together may do so. A variable follows its equation, if it has one, and stays
as it is where the hierarchy calls it irrelevant.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ohrl.abstraction.relevance import Abstractions
from ohrl.arrays import Bools, Floats, Ints, States, sum_by
from ohrl.dynamics.factored.conditional import Conditional
from ohrl.dynamics.factored.coverage import Coverage
from ohrl.dynamics.factored.inputs import Columns, Inputs, pair_keys
from ohrl.dynamics.factored.reward import RewardModel
from ohrl.problem.problem import Problem


@dataclass
class Outcomes:
    """What may come of some pairs of a state and an action, sorted by pair.

    A pair has none if an equation leads to a value that its variable cannot have.
    """

    pair: Ints
    probability: Floats
    inputs: Inputs
    after: States
    samples: Floats
    """Those behind the least certain of the outcome's parts."""
    reward: Floats
    reward_variance: Floats
    """That of the estimated mean reward."""

    def __getitem__(self, rows: Ints | Bools) -> "Outcomes":
        return Outcomes(*(array[rows] for array in vars(self).values()))

    @property
    def ended(self) -> Bools:
        """The episode ends whatever the `terminal` condition says of the next state."""
        return self.inputs[:, -1] > 0


@dataclass(frozen=True)
class FactoredModel:
    """Equations, and learned distributions for all else."""

    columns: Columns
    abstractions: Abstractions
    equations: list[int]
    """The variables that follow their equations."""
    learned: list[Conditional]
    """The noise, then the other variables, and last the ending, if the log has such."""
    reward: RewardModel | None
    """None if it follows its equation."""
    tried: Floats
    """The samples of each action."""
    coverage: Coverage | None = None
    """Without one it guesses freely, as a sampler may, which can go and see."""

    @property
    def problem(self) -> Problem:
        """The problem, with every label that the samples had."""
        return self.columns.problem

    def under(self, problem: Problem) -> "FactoredModel":
        """This model for its problem with further labels."""
        if problem is self.problem:
            return self
        return replace(self, columns=replace(self.columns, problem=problem))

    @cached_property
    def stated(self) -> bool:
        """Whether equations say all that an action does, so that it need not be tried."""
        noise = self.learned[: len(self.columns.noise)]
        parents = [self.problem.equations.noise_parents[name] for name in self.columns.noise_values]
        steered = any(set(names) - set(self.problem.space.names) for names in parents)
        return self.reward is None and len(self.learned) == len(noise) and not steered

    @property
    def known(self) -> Bools:
        """The actions of which the model can speak."""
        return (self.tried > 0) | self.stated

    def keys(self, states: States, relevant: Bools, regime: Ints) -> Ints:
        """A key for each state (row) and action (column), equal where predictions must be.

        `relevant` has a row for each regime, as `Abstractions.relevance` gives it.
        """
        return pair_keys(states, relevant, regime, self.read)

    def covers(self, states: States, allowed: Bools, keys: Ints) -> Bools:
        """The `allowed` actions (columns) that it speaks for in each state, given their `keys`."""
        covered = (
            self.coverage.covers(self.columns, states, allowed, keys) if self.coverage else True
        )
        return allowed & self.known & covered

    def options(self, states: States) -> tuple[Bools, Bools]:
        """The allowed actions that it speaks for in each state, and their relevant variables."""
        availability = self.problem.availability(states)
        relevant = self.abstractions.relevance(self.problem, availability)
        keys = self.keys(states, relevant, availability.regime)
        return self.covers(states, availability.candidates(), keys), relevant[availability.regime]

    @cached_property
    def read(self) -> Bools:
        """The variables that an equation reads or sets, whatever the hierarchy says of them."""
        space, equations = self.problem.space, self.problem.equations
        names = equations.reads([space.names[j] for j in self.equations], self.reward is None)
        read = np.array([bool({name, f"next_{name}"} & names) for name in space.names])
        read[self.equations] = True
        return read

    def outcomes(
        self,
        states: States,
        action: Ints,
        relevant: Bools,
        *,
        most: float = np.inf,
        uniforms: Floats | None = None,
    ) -> Outcomes:
        """Every joint outcome of each action in its state, given the variables relevant to it.

        Args:
            states: A row for each pair.
            action: An entry for each pair.
            relevant: A row for each pair.
            most: Raise `TooLarge` rather than list more.
            uniforms: Draw one outcome of each pair instead, with a number for each of `learned`.
        """
        pairs, columns = len(states), self.columns
        inputs, unsure = columns.opening(states, action, relevant), np.full(pairs, np.inf)
        rest = states.copy(), unsure, np.zeros(pairs), np.zeros(pairs)
        found = Outcomes(np.arange(pairs), np.ones(pairs), inputs, *rest)
        for k, conditional in enumerate(self.learned[: len(columns.noise)]):
            found = self._branched(found, conditional, relevant, most, _column(uniforms, k))
        self._follow_equations(found, states, action, relevant)
        for k, conditional in list(enumerate(self.learned))[len(columns.noise) :]:
            found = self._branched(found, conditional, relevant, most, _column(uniforms, k))
        columns.record_terminal(found.inputs, found.after, relevant[found.pair])
        return self._rewarded(found, states, action)

    def _branched(
        self,
        found: Outcomes,
        conditional: Conditional,
        relevant: Bools,
        most: float,
        uniform: Floats | None,
    ) -> Outcomes:
        """The outcomes, each split by the values of one more learned part."""
        variable = self.columns.variable(conditional.target.column)
        open_ = np.ones(len(found.pair), bool) if variable < 0 else relevant[found.pair, variable]
        if not len(rows := np.flatnonzero(open_)):
            return found
        inputs = found.inputs if open_.all() else found.inputs[rows]
        if uniform is None:
            row, values, chance, samples = conditional.outcomes(inputs, most)
            if len(row) > len(rows):
                copies = np.maximum(np.bincount(rows[row], minlength=len(open_)), 1)
                found = found[np.repeat(np.arange(len(open_)), copies)]
                rows = np.flatnonzero(np.repeat(open_, copies))
            found.probability[rows] *= chance
        else:
            values, samples = conditional.quantiles(inputs, uniform[found.pair[rows]])
        found.samples[rows] = np.minimum(found.samples[rows], samples)
        found.inputs[rows, conditional.target.column] = values
        if variable >= 0:
            found.after[rows, variable] = values
            self.columns.record(found.inputs, variable, found.inputs[:, conditional.target.column])
        return found

    def _follow_equations(
        self, found: Outcomes, states: States, action: Ints, relevant: Bools
    ) -> None:
        """Fill in, in place, the next values that equations give, and advance the step count.

        An outcome for which an equation gives no value gets a probability of NaN.
        """
        space = self.problem.space
        steps = states[found.pair], action[found.pair], self.columns.noise_frame(found.inputs)
        for j in self.equations:
            found.after[:, j] = self.problem.equations.next_values(space.names[j], *steps)
        found.probability[np.isnan(found.after).any(axis=1)] = np.nan
        np.nan_to_num(found.after, copy=False)
        if space.horizon:
            found.after[:, -1] = np.minimum(found.after[:, -1] + 1, space.horizon)
        for j in [*self.equations, *([len(space) - 1] if space.horizon else [])]:
            self.columns.record(found.inputs, j, found.after[:, j] * relevant[found.pair, j])

    def _rewarded(self, found: Outcomes, states: States, action: Ints) -> Outcomes:
        """The outcomes with their rewards, less the pairs that the equations leave undefined."""
        if self.reward is None:
            steps = states[found.pair], action[found.pair], found.after
            noise = self.columns.noise_frame(found.inputs)
            found.reward = self.problem.equations.rewards(*steps, noise)
        else:
            found.reward, found.reward_variance, samples = self.reward.predict(found.inputs)
            found.samples = np.minimum(found.samples, samples)
        if (unknown := np.isnan(found.reward)).any():  # it reads a next value that is unknown
            weight = found.probability * ~unknown
            paid, share = (
                sum_by(found.pair, x, 0) for x in (weight * np.nan_to_num(found.reward), weight)
            )
            found.reward[unknown] = (paid / np.where(share > 0, share, np.nan))[found.pair[unknown]]
        undefined = found.pair[np.isnan(found.probability + found.reward)]
        return found[~np.isin(found.pair, undefined)] if len(undefined) else found


def _column(uniforms: Floats | None, k: int) -> Floats | None:
    return None if uniforms is None else uniforms[:, k]
