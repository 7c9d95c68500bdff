"""The sampler's model, solved exactly if its outcomes can be listed, and otherwise additively."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from ohrl.arrays import Bools, Floats, Ints, States, group, sum_by
from ohrl.dynamics.factored.additive import AdditiveQ, plan_additively, visited_states
from ohrl.dynamics.factored.listing import Listing
from ohrl.dynamics.factored.model import FactoredModel
from ohrl.dynamics.model import MOST_GAMMA
from ohrl.dynamics.reachable import ReachableModel, reachable_model
from ohrl.logs.log import Log
from ohrl.model.chain import policy_values
from ohrl.model.mdp import MDP
from ohrl.model.solution import Solution
from ohrl.model.solve import solve

MOST_STATES = 15_000
"""About the most states that a plan follows."""
MOST_OUTCOMES = 400_000
"""The most joint outcomes that it lists."""
_ADDITIVE_STATES = 1_000


class _Solved(ABC):
    """A model with its best policy. Losses are shares of what that policy gains."""

    def loss_of(self, other: FactoredModel) -> float:
        """What the best policy of another model loses in this one."""
        return self._loss(self._likewise(other))

    def loss_in(self, other: FactoredModel) -> float:
        """What the best policy of this model loses in another."""
        return self._likewise(other)._loss(self)

    @abstractmethod
    def _likewise(self, other: FactoredModel) -> Self:
        """Another model, solved from the same states."""

    @abstractmethod
    def _loss(self, rival: Self) -> float:
        """What the rival's best policy loses in this model."""


@dataclass(frozen=True)
class SolvedModel(_Solved):
    """The model over the states that it reaches, discounted a little even at γ = 1."""

    log: Log
    listing: Listing
    reach: ReachableModel

    @classmethod
    def of(
        cls, model: FactoredModel, log: Log, seeds: States, earlier: "SolvedModel | None" = None
    ) -> "SolvedModel":
        """From seeds that may repeat. It raises `TooLarge` if the listing gets too long."""
        listing = Listing(model, log.problem, MOST_OUTCOMES)
        if earlier:
            listing.prepare(earlier.listing, np.unique(earlier.reach.abstract_pair))
        seeds = seeds[group(log.problem.space.keys(seeds))[0]]
        reach = reachable_model(listing, seeds, mask=log.offered_at(seeds), enough=MOST_STATES)
        return cls(log, listing, reach)

    @property
    def gamma(self) -> float:
        """The discount."""
        return min(self.log.problem.gamma, MOST_GAMMA)

    @property
    def whole(self) -> bool:
        """Whether every state that the model reaches was followed."""
        return len(self.reach.states) < MOST_STATES

    @property
    def partial(self) -> bool:
        """Whether it lacks a state that the model reaches from a start, or a start itself."""
        return not self.whole or not np.isclose(self.starts.sum(), 1)

    @cached_property
    def unknown(self) -> Bools:
        """The states in which the episode goes on, but no action has a prediction."""
        return np.asarray(~self.reach.terminal & (np.diff(self.reach.mdp.bounds) == 0))

    @cached_property
    def mdp(self) -> MDP:
        """The model in which a step into an unknown state counts as staying put."""
        mdp = self.reach.mdp
        rows = mdp.transition
        source = np.repeat(mdp.state.astype(np.int32), np.diff(rows.indptr))
        target = np.where(self.unknown[rows.indices], source, rows.indices)
        rows = csr_array((rows.data, target, rows.indptr), shape=rows.shape, copy=True)
        rows.sum_duplicates()
        return replace(mdp, transition=rows)

    @cached_property
    def solution(self) -> Solution:
        """Its optimal values."""
        return solve(self.mdp, self.gamma)

    @cached_property
    def gaps(self) -> Floats:
        """How far each pair's Q falls short of its state's best."""
        return np.asarray(self.solution.values[self.mdp.state] - self.solution.q)

    @property
    def range(self) -> float:
        """How far apart the pairs' values lie, that of an ending included; 1 if they are equal."""
        values = np.append(self.solution.q, [0] * bool(self.mdp.ends.any()))
        spread = float(np.ptp(values)) if len(values) else 0
        return spread if spread > 1e-9 * np.abs(values).max(initial=0) else 1

    @cached_property
    def errors(self) -> Floats:
        """The posterior standard deviation of each pair's r + γV(s′)."""
        listing, pairs, target = self.listing, self.reach.abstract_pair, self.reach.target
        pair, outcome = listing.outcomes(pairs)
        target = np.where(self.unknown[target] & (target >= 0), self.mdp.state[pair], target)
        each = listing.reward[outcome] + self.gamma * np.append(self.solution.values, 0)[target]
        squares = listing.probability[outcome] * (each - self.solution.q[pair]) ** 2
        variance = sum_by(pair, squares, len(pairs)) * listing.uncertainty[pairs]
        return np.asarray(np.sqrt(variance + listing.mean(listing.reward_variance)[pairs].clip(0)))

    @cached_property
    def starts(self) -> Floats:
        """The share of the episodes that began in each state."""
        rows = self.reach.rows(self.log.states[self.log.source[self.log.first_steps()]])
        return np.bincount(rows[rows >= 0], minlength=self.mdp.size) / len(rows)

    def greedy(self) -> Ints:
        """The best action in each state, or −1."""
        return np.append(self.mdp.action, -1)[self.solution.choice]

    def _likewise(self, other: FactoredModel) -> "SolvedModel":
        return SolvedModel.of(other, self.log, self.reach.states, self)

    def _loss(self, rival: "SolvedModel") -> float:
        """As a share of `_stake`."""
        mdp, states = self.mdp, self.reach.states
        taken = mdp.action == np.append(rival.greedy(), -1)[rival.reach.rows(states)][mdp.state]
        choice = mdp.greedy(np.where(taken, np.inf, self.gaps))  # lacking an action, the worst
        lost = self._best - self._value(np.isin(np.arange(len(taken)), choice).astype(np.float64))
        return lost / max(self._stake, lost) if lost > 1e-9 * np.abs(self.solution.q).max() else 0

    def _value(self, weights: Floats) -> float:
        return float(self.starts @ policy_values(self.mdp, self.gamma, weights))

    @cached_property
    def _best(self) -> float:
        return float(self.starts @ self.solution.values)

    @cached_property
    def _stake(self) -> float:
        """The gain over random actions or, if less, over earning the median reward forever."""
        mdp = self.mdp
        gain = self._best - self._value(1 / np.diff(mdp.bounds)[mdp.state])
        wandering = self._best - float(np.median(mdp.reward)) / (1 - self.gamma)
        return min(gain, wandering) if wandering > 0 else gain


@dataclass(frozen=True)
class AdditiveSolution(_Solved):
    """The stand-in for a `SolvedModel` whose outcomes are too many."""

    model: FactoredModel
    seeds: States

    @cached_property
    def q(self) -> AdditiveQ:
        """The action values. Every model gets the same random numbers."""
        return plan_additively(self.model, self.seeds, _ADDITIVE_STATES, np.random.default_rng(0))

    def _likewise(self, other: FactoredModel) -> "AdditiveSolution":
        return replace(self, model=other)

    def _loss(self, rival: "AdditiveSolution") -> float:
        """The mean gap of the rival's best actions, as a share of that of random ones."""
        rng = np.random.default_rng(1)
        states = visited_states(self.model, self.seeds, self.q, _ADDITIVE_STATES, rng)
        allowed = self.model.problem.allowed(states) & self.model.known
        q = np.ma.masked_array(self.q(states), ~allowed)
        gaps = q.max(axis=1, keepdims=True) - q
        taken = rival.q.greedy(states, allowed)
        return float(gaps[np.arange(len(q)), taken].mean() / (gaps.mean() or 1))
