"""Where a factored model may speak for an action that has no samples of its own.

It may not in these cases:

- A simulator's mask may withhold it there, by a model of the mask learned like any other.
- A variable whose values are numbers lies outside the range in which actions were logged.
- The logged behaviour *shuns* it there: it probably takes the action less than a fifth as often as
  a uniform choice among the allowed ones would. A behaviour that knows the task avoids the actions
  that fail, so its log makes them look as if they worked anywhere.
- It has a *precondition*: it often does nothing, and never by chance, as picking up does. It then
  needs a sample in a state that differs only in variables which the log clears of mattering.

Each state's behaviour has a Dirichlet prior, centred on its leaf of the behaviour tree and worth κ
samples. κ follows from how often two rows of one state agree. It is near 0 if the behaviour has a
fixed habit in each state, and the model then speaks only for logged actions.

Source: batch-constrained Q-learning (Fujimoto, Conti, Ghavamzadeh and Pineau 2019).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ohrl.arrays import Bools, Floats, Ints, States, column_sums, find, group, sum_by
from ohrl.dynamics.behaviour import BehaviourTree, behaviour_of
from ohrl.dynamics.factored.conditional import Conditional
from ohrl.dynamics.factored.estimation import ConditionalFit
from ohrl.dynamics.factored.inputs import Columns, Inputs, hashed
from ohrl.dynamics.factored.tree import Target
from ohrl.logs.log import Log
from ohrl.problem.space import StateSpace

_SHUNNED = 1 / 5
_SURE = 0.8
"""The chance of being offered at which a mask is trusted to offer an action."""
_LEAST_AGREEMENT = 1e-6
"""It keeps κ finite."""
_OFTEN, _REPEATS = 1 / 3, 8
"""An action has a precondition if it is idle in this share of its pairs, and so many repeats of a
pair all agreed on whether it worked."""


@dataclass(frozen=True)
class Coverage:
    """Where actions need samples of their own, and the abstract pairs that have such."""

    behaviour: BehaviourTree
    preference: Floats
    """For each node of that tree (row): how often each action is taken, over a uniform choice."""
    strength: float
    """κ."""
    visited: Ints
    """The keys of the logged states, sorted."""
    visits: Floats
    """Their rows, and a last entry of 0."""
    sampled: Ints
    """The keys of the pairs, sorted."""
    limits: States
    """The lowest and the highest state, variable by variable."""
    needed: Bools
    """For each action (row), the variables that its precondition may depend on."""
    proven: Ints
    """A key for each logged action with the values of those variables, sorted."""
    mask: Conditional | None
    """Whether the simulator offers an action, in the column of the ending."""

    @classmethod
    def of(cls, log: Log, columns: Columns, weight: Floats, keys: Ints, stated: bool) -> "Coverage":
        """From each transition's weight and key. A `stated` model is held back only by a mask."""
        tree, space, acted = behaviour_of(log), log.problem.space, log.states[log.source]
        allowed, leaf = (
            log.problem.allowed(log.states, log.offered()),
            _leaves(tree, space, log.states),
        )
        taken = np.zeros(allowed.shape)
        np.add.at(taken, (log.source, log.action), weight * (not stated))
        visits = taken.sum(axis=1)
        uniform = allowed * (visits / np.maximum(allowed.sum(axis=1), 1))[:, None]
        chosen, expected = (column_sums(leaf, x, len(tree.left)) for x in (taken, uniform))
        preference = (chosen + 1) / (expected + 1)
        strength = 1 / _agreement(taken, _normalised(preference[leaf] * allowed)) - 1
        order = np.argsort(visited := _state_keys(log.states))
        visited, visits = visited[order], np.append(visits[order], 0)
        bounded = [
            not stated and v.type == "list" and v.labels.series.dtype.is_numeric()
            for v in space.observed
        ]
        bounded += [False] * bool(space.horizon)
        limits = np.where(bounded, [acted.min(axis=0), acted.max(axis=0)], [[-np.inf], [np.inf]])
        needed = _preconditions(log, keys) & (not stated)
        proven = np.unique(hashed(acted.astype(np.int32), needed[log.action], log.action))
        mask = _mask_model(log, columns)
        return cls(
            tree,
            preference,
            strength,
            visited,
            visits,
            np.unique(keys),
            limits,
            needed,
            proven,
            mask,
        )

    def covers(self, columns: Columns, states: States, allowed: Bools, keys: Ints) -> Bools:
        """Whether the model may speak for each state (row) and action, whose `keys` are given."""
        covered = ~self._shuns(columns.problem.space, states, allowed)
        if self.mask:
            offered = self.mask.chance_of(_pairs(columns, states, np.ones_like(covered)))
            covered &= offered.reshape(covered.shape) > _SURE
        for action in np.flatnonzero(self.needed.any(axis=1)):
            alike = hashed(states.astype(np.int32), self.needed[action], int(action))
            covered[:, action] &= find(self.proven, alike) >= 0
        covered[((states < self.limits[0]) | (states > self.limits[1])).any(axis=1)] = False
        covered[~covered] = find(self.sampled, keys[~covered]) >= 0
        return covered

    def _shuns(self, space: StateSpace, states: States, allowed: Bools) -> Bools:
        """Whether the posterior median of each action's chance is low, if no row has it there.

        The median of a Beta(a, b) is close to (a − ⅓) / (a + b − ⅔).
        """
        prior = _normalised(self.preference[_leaves(self.behaviour, space, states)] * allowed)
        whole = self.strength + self.visits[find(self.visited, _state_keys(states))]
        least = _SHUNNED / np.maximum(allowed.sum(axis=1), 1) * (whole - 2 / 3)
        return np.asarray(self.strength * prior - 1 / 3 < least[:, None])


def _state_keys(states: States) -> Ints:
    return hashed(states.astype(np.int32), np.ones(states.shape[1], dtype=bool))


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300))


def _agreement(taken: Floats, expected: Floats) -> float:
    """How far beyond the `expected` chances two rows of one state agree, as by Fleiss's kappa."""
    rows, chance = taken.sum(axis=1), (expected**2).sum(axis=1)
    taken, rows, chance = (array[rows >= 2] for array in (taken, rows, chance))
    agree = (taken * (taken - 1)).sum(axis=1) / (rows * (rows - 1))
    return float(np.clip((agree - chance).sum() / (1 + (1 - chance).sum()), _LEAST_AGREEMENT, 1))


def _preconditions(log: Log, keys: Ints) -> Bools:
    """For each action (row), the variables that its precondition, if any, may depend on.

    A variable is cleared if the action has worked at two of its values with all else equal, twice,
    and has never worked at one value but not at another.
    """
    (one, pair), actions = group(keys), len(log.problem.actions)
    shown = log.states[:, : len(log.problem.space.observed)].astype(np.int32)
    steady = is_steady(log, pair, _REPEATS, works := ~is_idle(log))
    states, action, works = shown[log.source[one]], log.action[one], sum_by(pair, works, 0) > 0
    needed = np.zeros((actions, len(log.problem.space)), dtype=bool)
    for j in range(shown.shape[1]):
        first, alike = group(hashed(states, np.arange(shown.shape[1]) != j, action))
        worked, failed = sum_by(alike, works, 0), sum_by(alike, ~works, 0)
        agreed = sum_by(action[first], np.maximum(worked - 1, 0), actions) >= 2
        needed[:, j] = ~agreed | (sum_by(action[first], worked * failed, actions) > 0)
    idle = sum_by(action, ~works - _OFTEN, actions) > 0
    return np.asarray(needed & (idle & steady)[:, None])


def is_idle(log: Log) -> Bools:
    """Whether each transition left the state as it was, and the episode going."""
    shown = log.states[:, : len(log.problem.space.observed)]
    return np.asarray((shown[log.source] == shown[log.target]).all(axis=1) & ~log.terminated)


def is_steady(log: Log, pair: Ints, least: int, *results: NDArray[Any]) -> Bools:
    """Whether each action always gave the same results in one pair, in `least` repeats or more."""
    twin, actions = group(pair)[0][pair], len(log.problem.actions)
    differs = np.any([result != result[twin] for result in results], axis=0)
    repeats = sum_by(log.action, twin != np.arange(len(log)), actions)
    return np.asarray((repeats >= least) & (sum_by(log.action, differs, actions) == 0))


def _mask_model(log: Log, columns: Columns) -> Conditional | None:
    """The chance that the mask offers an action in a state; None if it never withheld one."""
    if (offered := log.offered()) is None or offered.all():
        return None
    acted = np.unique(log.source)
    inputs, target = (
        _pairs(columns, log.states[acted], offered[acted]),
        Target(columns.ended, -1, 2, True),
    )
    before, apart = np.arange(inputs.shape[1]) <= columns.state[-1], np.arange(offered.shape[1])
    return ConditionalFit(columns, target, before, inputs, np.ones(len(inputs)), apart).estimate()


def _pairs(columns: Columns, states: States, offered: Bools) -> Inputs:
    """The inputs of every action in each state, with whether it is offered."""
    row, action = np.indices(offered.shape).reshape(2, -1)
    inputs = columns.opening(states[row], action, np.ones(states.shape[1], dtype=bool))
    inputs[:, columns.ended] = offered.ravel()
    return inputs


def _leaves(tree: BehaviourTree, space: StateSpace, states: States) -> Ints:
    numbered = replace(tree, probability=np.arange(len(tree.left), dtype=np.float64))
    return numbered(space, states).astype(np.int64)
