"""A factored model's joint outcomes, listed once for each abstract pair that planning meets."""

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, States, find, group, sum_by
from ohrl.dynamics.factored.model import FactoredModel, Outcomes
from ohrl.dynamics.model import OutcomeTable
from ohrl.problem.problem import Availability, Problem

GUESS = 0.6
"""A prediction that is more uncertain has clearly less than one sample behind it."""
_PROBED = 200
"""So many pairs of a long list show sooner than all that their outcomes are far too many."""


class Listing(OutcomeTable):
    """A table that grows as it is asked. It raises `TooLarge` past `most`."""

    def __init__(self, model: FactoredModel, problem: Problem, most: float) -> None:
        """`problem` may know more labels than the model's."""
        self.model, self.problem, self._most = model.under(problem), problem, most
        none, no_states = np.zeros(0, dtype=np.int64), np.zeros((0, len(problem.space)))
        self._sorted, self._numbers = none, none

        # One entry per abstract pair.
        self.keys, self.action = none, none
        self.state, self.relevant = no_states, no_states > 0
        self.bounds = np.zeros(1, dtype=np.int64)
        self.uncertainty = np.zeros(0)
        """1 / (1 + n), where n independent samples would make the prediction as certain."""

        # One entry per outcome.
        self.pair, self.change, self.ended = none, no_states, none > 0
        self.probability = self.reward = self.reward_variance = np.zeros(0)

    def abstract_pairs(self, states: States, availability: Availability, asked: Bools) -> Ints:
        relevant = self.model.abstractions.relevance(self.problem, availability)
        keys = self.model.keys(states, relevant, availability.regime)
        row, action = np.nonzero(self.model.covers(states, asked, keys))
        keys = keys[row, action]
        if len(new := np.flatnonzero(find(self._sorted, keys) < 0)):
            new = new[group(keys[new])[0]]
            regime = availability.regime[row[new]]
            self._add(keys[new], states[row[new]], action[new], relevant[regime, action[new]])
        found = self._numbers[find(self._sorted, keys)]
        pairs = np.full(asked.shape, -1)
        known = self.bounds[found + 1] > self.bounds[found]
        if coverage := self.model.coverage:  # a planner would retry a guess until it came true
            known &= (self.uncertainty[found] <= GUESS) | (find(coverage.sampled, keys) >= 0)
        pairs[row, action] = np.where(known, found, -1)
        return pairs

    def prepare(self, earlier: "Listing", pairs: Ints) -> None:
        """List these pairs of an earlier model at once, which is quicker than as they turn up."""
        if earlier.problem.space == self.problem.space and not len(self.keys):
            keys, action = earlier.keys[pairs], earlier.action[pairs]
            self._add(keys, earlier.state[pairs], action, earlier.relevant[pairs])

    def _add(self, keys: Ints, states: States, action: Ints, relevant: Bools) -> None:
        """List new abstract pairs and their outcomes, or raise `TooLarge`."""
        most, stride = self._most - len(self.pair), len(keys) // _PROBED
        if stride > 10:
            some = states[::stride], action[::stride], relevant[::stride]
            self.model.outcomes(*some, most=2 * most / stride)
        found = self.model.outcomes(states, action, relevant, most=most)
        self._add_outcomes(found, states)
        self.keys, self.action = np.append(self.keys, keys), np.append(self.action, action)
        self.state = np.vstack([self.state, states])
        self.relevant = np.vstack([self.relevant, relevant])
        self._numbers = np.argsort(self.keys, kind="stable")
        self._sorted = self.keys[self._numbers]

    def _add_outcomes(self, found: Outcomes, states: States) -> None:
        ends = len(self.pair) + np.cumsum(np.bincount(found.pair, minlength=len(states)))
        self.bounds = np.append(self.bounds, ends)
        self.pair = np.append(self.pair, len(self.keys) + found.pair)
        self.change = np.vstack([self.change, found.after - states[found.pair]])
        self.ended = np.append(self.ended, found.ended)
        self.probability = np.append(self.probability, found.probability)
        self.reward = np.append(self.reward, found.reward)
        self.reward_variance = np.append(self.reward_variance, found.reward_variance)
        uncertainty = sum_by(found.pair, found.probability / (1 + found.samples), len(states))
        self.uncertainty = np.append(self.uncertainty, uncertainty)

    def under(self, problem: Problem) -> "Listing":
        return self if problem is self.problem else Listing(self.model, problem, self._most)

    def mean(self, numbers: Floats) -> Floats:
        """Each abstract pair's expectation of a number that every outcome has."""
        return sum_by(self.pair, self.probability * numbers, len(self.keys))

    @property
    def samples(self) -> Ints:
        """The n of `uncertainty`, from 1 up to the size of the log, then 0 for no pair (−1)."""
        least = 1 / (1 + self.model.tried.sum())
        samples = np.round(1 / np.clip(self.uncertainty, least, 1 / 2) - 1)
        return np.append(samples, 0).astype(np.int64)

    @property
    def count(self) -> Floats:
        """Each outcome's share of its pair's `samples`."""
        return np.asarray(self.probability * self.samples[self.pair])
