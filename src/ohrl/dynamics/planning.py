"""Tabular LSPI (Lagoudakis and Parr 2003) on counts.

With one feature per (state, action), LSTDQ returns the Q of the maximum-likelihood model, so LSPI
is policy iteration on that model: sparse, and the size of the states rather than of the pairs.
It stops when the policy is stable, and is then exact for the model.

An allowed action without samples is either no candidate (`avoid`), or is worth 0 (`zero`, as in
textbook LSPI). Under `avoid` a state without evidence has a *pessimistic* value: the lowest among
the states with evidence, in the model without the steps that leave those states.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array, safely_cast_index_arrays
from scipy.sparse.csgraph import connected_components

from ohrl.arrays import Bools, Floats, Ints, States
from ohrl.dynamics.reachable import ReachableModel
from ohrl.dynamics.shrink import blend
from ohrl.model.graph import owners, reaches
from ohrl.model.mdp import LEAK, MDP
from ohrl.model.solution import EndlessReward, Solution, Status
from ohrl.model.solve import solve

Optimiser: TypeAlias = Callable[[MDP, float, States], Floats]
"""Another way to solve a model at a discount: a value for each state, 0 if it has no pairs."""


@dataclass(frozen=True)
class Plan:
    """The optimal action values and actions in some states."""

    states: States
    q: Floats
    """Per state and action; NaN where it is not a candidate."""
    samples: Ints
    """Per state and action: the real and the abstract samples behind it."""
    choice: Ints
    """The best action, or −1 where there is no candidate."""
    terminal: Bools

    @classmethod
    def ended(cls, states: States, actions: int) -> "Plan":
        """The plan for terminal states."""
        none = np.zeros((len(states), actions), dtype=np.int64)
        return cls(states, np.full(none.shape, np.nan), none, none[:, 0] - 1, none[:, 0] == 0)

    def __getitem__(self, rows: Ints | Bools) -> "Plan":
        return Plan(*(array[rows] for array in vars(self).values()))

    def __add__(self, other: "Plan") -> "Plan":
        arrays = zip(vars(self).values(), vars(other).values(), strict=True)
        return Plan(*map(np.concatenate, arrays))

    def values(self, pessimistic: float) -> Floats:
        """The value of each state; `pessimistic` for a live one without evidence."""
        chosen = self.q[np.arange(len(self.q)), self.choice]
        return np.where(self.choice >= 0, chosen, np.where(self.terminal, 0, pessimistic))


class Planner:
    """Solves the counted model of a `ReachableModel`."""

    def __init__(self, reach: ReachableModel, untried: str, shrink: Floats | float) -> None:
        self._reach, self._untried = reach, untried
        self._gamma = reach.gamma
        mdp = _compact(blend(reach.mdp, reach.samples, shrink))
        self._mdp = _with_untried(mdp, reach) if untried == "zero" else mdp
        self._known: MDP | None = None
        self._guess: Solution | None = None
        """The solution of `_known`, the model without the steps that leave the evidence."""

    def pessimistic_value(self) -> float:
        """The value of a live state without evidence."""
        mdp = self._mdp
        if self._untried == "zero" or not len(mdp.state):
            return 0.0
        ending = (mdp.mass < 1 - LEAK) | mdp.enters(self._reach.terminal)
        known = _censored(mdp, self._reach.terminal, ending)
        with suppress(EndlessReward):  # taking away a loop's exits can leave it paying forever
            self._known, self._guess = known, solve(known, self._gamma)
            values = self._guess.values[known.live]
            if np.isfinite(values).any():
                return float(values[np.isfinite(values)].min(initial=0 if ending.any() else np.inf))
        return float(mdp.reward.min(initial=0)) / (1 - self._gamma or 1 / mdp.size)

    def plan(
        self, elsewhere: Floats | float, optimiser: Optimiser | None = None
    ) -> tuple[Plan, Status]:
        """Q for every candidate. `elsewhere` is the value of each live state that has none."""
        reach = self._reach
        try:
            mdp, solution = self._solved(
                self._mdp, np.where(reach.terminal, 0, elsewhere), optimiser
            )
        except EndlessReward as error:
            name = reach.table.problem.space.describe(reach.states[error.state])
            raise EndlessReward(error.state, name) from None
        q = np.full(reach.abstract_pairs.shape, np.nan)
        q[mdp.state, mdp.action] = solution.q
        choice = np.append(mdp.action, -1)[solution.choice]
        samples = reach.table.samples[reach.abstract_pairs]
        return Plan(reach.states, q, samples, choice, reach.terminal), solution.status

    def _solved(
        self, mdp: MDP, elsewhere: Floats, optimiser: Optimiser | None = None
    ) -> tuple[MDP, Solution]:
        reward = mdp.backup(np.where(mdp.actionless, elsewhere, 0), self._gamma)
        model = replace(mdp, reward=reward)
        if optimiser:
            values = optimiser(model, self._gamma, self._reach.states)
            q = model.backup(values, self._gamma)
            return mdp, Solution(values, q, model.greedy(q), Status.CONVERGED, 0.0, 0)
        solution = self._guess
        if solution is None or mdp is not self._known or (reward != mdp.reward).any():
            solution = solve(model, self._gamma, start=solution.values if solution else None)
        if not np.isneginf(solution.values).any():
            return mdp, solution
        # At γ = 1, samples that only ever circle say nothing of how an episode goes on from there.
        way_out = owners(mdp, mdp.ends) | np.isfinite(solution.values)
        circling = ~reaches(mdp.mix(np.ones(len(mdp.state))), way_out)
        return self._solved(mdp.take(np.flatnonzero(~circling[mdp.state])), elsewhere)


def _compact(mdp: MDP) -> MDP:
    """The model with 32-bit indices, which `MOST_TRANSITIONS` keeps in range."""
    rows = mdp.transition
    layout = (rows.data, *safely_cast_index_arrays(rows))
    return replace(mdp, transition=csr_array(layout, shape=rows.shape))


def _with_untried(mdp: MDP, reach: ReachableModel) -> MDP:
    """The model in which each candidate without samples pays 0 and ends."""
    state, action = np.nonzero(reach.candidates)
    tried = reach.abstract_pairs[state, action] >= 0
    reward, lengths = np.zeros(len(state)), np.zeros(len(state) + 1, dtype=np.int64)
    reward[tried], lengths[1:][tried] = mdp.reward, np.diff(mdp.transition.indptr)
    layout = (mdp.transition.data, mdp.transition.indices, np.cumsum(lengths))
    return MDP(state, action, reward, csr_array(layout, shape=(len(state), mdp.size)))


def _censored(mdp: MDP, terminal: Bools, ending: Bools) -> MDP:
    """The model conditioned on never entering a state from which the evidence must run out."""
    if not mdp.enters(~terminal & mdp.actionless).any():
        return mdp
    lasting = terminal | _lasting(mdp, ending)
    kept = mdp.expected(lasting.astype(np.float64)) + np.where(mdp.mass < 1 - LEAK, 1 - mdp.mass, 0)
    known = mdp.take(pairs := np.flatnonzero(kept > 0))
    rows = known.transition  # a copy, so it may be changed in place
    rows.data *= lasting[rows.indices]
    rows.data /= np.repeat(kept[pairs], np.diff(rows.indptr))
    rows.eliminate_zeros()
    return known


def _lasting(mdp: MDP, ending: Bools) -> Bools:
    """Whether the evidence leads from each state to an ending or a cycle."""
    rows = mdp.transition
    links = csr_array(
        (rows.data, rows.indices, rows.indptr[mdp.bounds]), (mdp.size,) * 2, copy=True
    )
    links.sum_duplicates()
    component = connected_components(links, connection="strong")[1]
    cycles = (np.bincount(component)[component] > 1) | (links.diagonal() > 0)
    return reaches(links, cycles | owners(mdp, ending))
