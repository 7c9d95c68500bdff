"""Planning where the joint outcomes are too many to list: values that add over the variables.

Problem: ten machines have a million states, and each step a thousand outcomes.
Model: V(s) = Σⱼ wⱼ(sⱼ), and likewise Q(s, a) for each action.
Method: least-squares policy iteration on states that the model reaches under the policy so far. A
pair's expectation comes from a few drawn outcomes, and all actions of a state share their random
numbers. Q is then fitted to the backed-up values, with a free level for each state, so that only
the differences between actions count.
Stopping rule: the policy is stable on those states, or a fixed number of rounds have passed.
Guarantee: none. It suits loosely coupled parts, and not a maze.
Source: Koller and Parr 2000; Guestrin, Koller, Parr and Venkataraman 2003, with sampled states.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ohrl.arrays import Bools, Floats, Ints, States
from ohrl.dynamics.factored.inputs import Tests
from ohrl.dynamics.factored.model import FactoredModel, Outcomes
from ohrl.dynamics.model import MOST_GAMMA
from ohrl.problem.problem import Problem

_DRAWS, _ROLLOUT = 4, 20
"""The outcomes drawn for a pair, and the steps from a logged state in which states are found."""
_ROUNDS = 2
_RANDOM_SHARE = 0.2
_IMPROVEMENTS, _SWEEPS = 12, 20
_RIDGE = 1e-5


@dataclass(frozen=True)
class AdditiveQ:
    """A weight for each test on the state (row) and each action. The last row is the constant."""

    tests: Tests
    weights: Floats

    def __call__(self, states: States) -> Floats:
        """The value of each action (column); NaN for one that the model knows nothing of."""
        parts = np.array_split(states, 1 + len(states) // 10_000)
        return np.concatenate([_features(self.tests, part) @ self.weights for part in parts])

    def greedy(self, states: States, candidates: Bools) -> Ints:
        """The best candidate in each state."""
        q = np.where(candidates, np.nan_to_num(self(states), nan=-1e300), -np.inf)
        return np.asarray(q.argmax(axis=1))


def plan_additively(
    model: FactoredModel, seeds: States, size: int, rng: np.random.Generator
) -> AdditiveQ:
    """Q from about `size` states, which the model reaches from the seeds."""
    q = None
    for _ in range(_ROUNDS):
        q = _fitted(model, visited_states(model, seeds, q, size, rng), rng)
    assert q is not None
    return q


def visited_states(
    model: FactoredModel, seeds: States, q: AdditiveQ | None, size: int, rng: np.random.Generator
) -> States:
    """States on the way from some seeds, by actions that are mostly greedy if there is a Q."""
    states, found = seeds[rng.integers(len(seeds), size=-(-size // _ROLLOUT))], []
    for _ in range(_ROLLOUT):
        found.append(states)
        candidates, relevant = model.options(states)
        action = (rng.random(candidates.shape) * candidates).argmax(axis=1)
        if q is not None:
            keen = rng.random(len(states)) > _RANDOM_SHARE
            action = np.where(keen, q.greedy(states, candidates), action)
        uniforms = rng.random((len(states), len(model.learned)))
        relevant = relevant[np.arange(len(states)), action]
        drawn = model.outcomes(states, action, relevant, uniforms=uniforms)
        drawn = drawn[_goes_on(model.problem, drawn) & candidates[drawn.pair, action[drawn.pair]]]
        states = seeds[rng.integers(len(seeds), size=len(states))]
        states[drawn.pair] = drawn.after
    return np.concatenate(found)


def _goes_on(problem: Problem, drawn: Outcomes) -> Bools:
    return ~drawn.ended & ~problem.is_terminal(drawn.after)


def _features(tests: Tests, states: States) -> Floats:
    return np.column_stack([tests.passed(states.astype(np.int32)), np.ones(len(states))])


def _fitted(model: FactoredModel, states: States, rng: np.random.Generator) -> AdditiveQ:
    """Run LSPI on these states with the model's expectations, and fit Q to the last backup."""
    ordered = model.columns.ordered[model.columns.state]
    tests = Tests.on(states.astype(np.int32), np.arange(len(ordered)), ordered)
    reward, following = _expectations(model, states, tests, rng)
    live = np.isfinite(reward).any(axis=1)
    features, reward, following = _features(tests, states[live]), reward[live], following[live]
    rows, choice = np.arange(len(features)), reward.argmax(axis=1)
    for _ in range(_IMPROVEMENTS):
        system = features.T @ (features - following[rows, choice])
        weights = np.linalg.solve(_ridged(system, len(rows)), features.T @ reward[rows, choice])
        q, before = reward + following @ weights.astype(np.float32), choice
        if ((choice := q.argmax(axis=1)) == before).all():
            break
    return AdditiveQ(tests, _regressed(features, q))


def _expectations(
    model: FactoredModel, states: States, tests: Tests, rng: np.random.Generator
) -> tuple[Floats, NDArray[np.float32]]:
    """Each pair's mean reward, or −∞ if it is no option, and its discounted next features."""
    candidates, relevant = model.options(states)
    row, action = np.nonzero(candidates)
    reward = np.where(candidates, 0, -np.inf)
    following = np.zeros((*candidates.shape, len(tests.column) + 1), dtype=np.float32)
    gamma, shift = (
        min(model.problem.gamma, MOST_GAMMA),
        rng.random((len(states), len(model.learned))),
    )
    strata = rng.permuted(np.tile(np.arange(_DRAWS)[:, None, None], shift.shape), axis=0)
    for stratum in strata:
        uniforms = ((stratum + shift) / _DRAWS)[row]
        drawn = model.outcomes(states[row], action, relevant[row, action], uniforms=uniforms)
        paid = np.full(len(row), -np.inf)
        paid[drawn.pair] = drawn.reward / _DRAWS
        reward[row, action] += paid
        weight = gamma / _DRAWS * _goes_on(model.problem, drawn)[:, None]
        following[row[drawn.pair], action[drawn.pair]] += weight * _features(tests, drawn.after)
    return reward, following


def _ridged(system: Floats, rows: int) -> Floats:
    """The matrix with a small penalty on every weight but the constant's."""
    return system + np.diag(np.append(np.full(len(system) - 1, _RIDGE * rows), 1e-12))


def _regressed(features: Floats, q: Floats) -> Floats:
    """Weights for each action, by least squares with a level for each state (backfitting)."""
    known = np.isfinite(q)
    q, count = np.where(known, q, 0), known.sum(axis=1, keepdims=True)
    grams = [_ridged(features[rows].T @ features[rows], rows.sum() + 1) for rows in known.T]
    inverses, level = np.linalg.inv(grams), q.sum(axis=1, keepdims=True) / count
    for _ in range(_SWEEPS):
        weights = np.einsum("aij,ja->ia", inverses, features.T @ ((q - level) * known))
        level = ((q - features @ weights) * known).sum(axis=1, keepdims=True) / count
    weights += np.linalg.solve(_ridged(features.T @ features, len(q)), features.T @ level)
    return np.where(known.any(axis=0), weights, np.nan)
