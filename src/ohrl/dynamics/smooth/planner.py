"""Approximate policy iteration on rollouts of a `SmoothModel`.

Problem: a policy for states with numbers, which may be far from linear.
Model: two small networks, the critic for V(s) and the actor for each action's advantage A(s, a).
Method: each round follows about a hundred paths for a few steps, from the logged starts and from
around the other logged states, the rare ones first, by a softmax of A. At each step the model is
asked about all actions, and the networks are then trained toward

    Q(s, a) = r + γ V(s′),    A(s, a) ← Q(s, a) − Σ π(b | s) Q(s, b),    V(s) ← the λ-return

Caution: an outcome with n samples behind it *halts* with probability ε / (ε + n), and is then worth
as little as the worst states on the paths. A planner that explores has `Optimism` instead.
Stopping rule: a fixed number of rounds, with a learning rate that falls to 0.
Guarantee: none; it finds a local optimum of the model. V stays within what the rewards allow.
Source: expected Sarsa(λ) (Sutton and Barto 2018); the pessimistic MDP of MOReL (Kidambi et al.
2020), with a chance of halting in place of its threshold.
"""

from typing import NamedTuple

import numpy as np

from ohrl.arrays import Bools, Floats, States
from ohrl.dynamics.model import Successors
from ohrl.dynamics.smooth.model import FEW, SmoothModel
from ohrl.dynamics.smooth.network import Network
from ohrl.dynamics.smooth.optimism import Optimism
from ohrl.dynamics.smooth.process import Singles
from ohrl.dynamics.smooth.returns import Chooser, discount, effective_horizon

ROUNDS = 64
"""Enough to plan from scratch."""
_SHORT_LOG = 2_500
"""A longer log gives a finer model, which repays up to three times the rounds."""
_PATHS, _STEPS, _LAMBDA = 160, 16, 0.85
_EPOCHS, _BATCH, _CRITIC_RATE, _ACTOR_RATE = 2, 160, 6e-3, 4e-3
_TEMPERATURE, _RANDOM = 0.5, 0.05
"""That of the softmax, in typical advantages; and the share of random actions, which
makes the policy keep a margin from any cliff."""
_CLOSE = 0.3
"""Actions are close if none lies farther from their mean than this share of a mean advantage."""
_FROM_STARTS, _JITTER = 0.3, 0.1
"""The share of the paths that begin in a logged start; and how many standard deviations from a
logged state the others do."""
_LONGEST = 200
"""A path lasts as long as the effective horizon on average, and at most this long."""
_FADING = 0.9
"""The paths follow the `baseline` at first, with a chance that each round multiplies by this."""
_MOST_ACTIONS = 6


class _Visit(NamedTuple):
    """One step of every path."""

    x: Singles
    asked: Bools
    advantage: Floats
    value: Floats
    """The policy's mean of Q."""
    trace: Floats
    """The weight with which the next visit's error passes back to this one."""
    following: Floats
    """V in the state of the next visit."""


class ActorCritic:
    """Improves a policy in a model, and can carry on in a newer model."""

    def __init__(self, model: SmoothModel, inhibited: bool = True) -> None:
        self._rng, self._inhibited, inputs = model.rng, inhibited, len(model.density.encoding)
        self.critic = Network.random(inputs, 1, self._rng)
        self.actor = Network.random(inputs, len(model.known), self._rng)
        self.level, self.scale, self.unit = 0.0, 0.0, 0.0
        """V is `level` + `scale` × the critic's output, and A is `unit` × the actor's."""
        self.worst, self._guidance = 0.0, float(model.problem.baseline is not None)
        self.optimism: Optimism | None = None
        self._rewards, self._temperature = np.zeros(2), 1.0
        self.move_to(model)

    def move_to(self, model: SmoothModel) -> None:
        """Carry on in a model with the same inputs. The policy stretches with their scales."""
        self.model, self._encoding = model, model.density.encoding
        self._logged = model.states[~model.problem.is_terminal(model.states)]
        self._spread = self._logged.std(axis=0) * (np.array(model.problem.space.sizes) == 0)
        rarity = 1 / (1 + model.density(self._logged).sum(axis=1, dtype=np.float64))
        self._rarity = np.cumsum(rarity) / rarity.sum()
        self._gamma, self._states = discount(model.problem), self._seeds(_PATHS)

    @property
    def bounds(self) -> Floats:
        """The least and the greatest V that the rewards met so far allow."""
        return self._rewards * effective_horizon(self.model.problem)

    def greedy(self) -> Chooser:
        """The policy as it stands."""
        actor, encoding = self.actor.scaled(1, 0), self._encoding
        return lambda states, allowed: np.where(allowed, actor(encoding(states)), -np.inf).argmax(1)

    def improve(self, share: float = 1.0, settle: bool = True) -> None:
        """Run a share of the usual rounds. Unless it is to `settle`, the learning rate stays up."""
        if self.optimism and not self.scale:
            self.level = self.optimism.halted_value
        length = np.clip(self.model.density.counts.sum() / _SHORT_LOG, 1, 9)
        for done in range(rounds := round(share * ROUNDS * length**0.5)):
            self._guidance *= _FADING
            seeds = self._seeds(_PATHS * _STEPS).reshape(_STEPS, _PATHS, -1)
            visits = _Visit(*map(np.array, zip(*map(self._visit, seeds), strict=True)))
            live, returns = np.asarray(visits.asked.any(axis=2)), visits.value.copy()
            for t in reversed(range(_STEPS - 1)):
                returns[t] += visits.trace[t] * live[t + 1] * (returns[t + 1] - visits.following[t])
            if live.any():
                targets = self._standardised(returns[live], visits.advantage[live])
                pace = min(1, 2 * (1 - done / rounds)) if settle else 0.7
                self._train(visits.x[live], visits.asked[live], *targets, pace)

    def _seeds(self, count: int) -> States:
        """States to begin paths in."""
        rng, starts = self._rng, self.model.starts
        states = self._logged[np.searchsorted(self._rarity[:-1], rng.random(count))]
        states += _JITTER * self._spread * rng.normal(size=states.shape)
        first = rng.random(count) < _FROM_STARTS
        states[first] = starts[rng.integers(len(starts), size=first.sum())]
        return self.model.surface.project(states).clip(*self.model.bounds)

    def _visit(self, seeds: States) -> _Visit:
        """Take a step on every path. One that ends begins again in its seed."""
        model, rng, states = self.model, self._rng, self._states
        x, availability = self._encoding(states), model.availability(states)
        preference = self.actor(x) / self._temperature
        asked = _some(availability.candidates(self._inhibited) & model.known, preference, rng)
        found = model.successors(model.problem, states, availability, asked)
        backup, following, halting = self._backups(found)
        q = found.total(found.probability * backup, asked.shape)
        asked = found.total(found.probability, asked.shape) > 0
        policy = (1 - _RANDOM) * _softmax(preference, asked) + _RANDOM * _softmax(0 * q, asked)
        policy = self._guided(policy, states, asked) if self._guidance > _RANDOM else policy
        taken = (policy / rng.exponential(size=asked.shape)).argmax(axis=1)

        drawn = found.drawn(rng.random(_PATHS))
        drawn = drawn[(found.action[drawn] == taken[found.row[drawn]]) & ~found.terminated[drawn]]
        restart = 1 / min(effective_horizon(model.problem), _LONGEST)
        drawn = drawn[rng.random(len(drawn)) > np.maximum(halting[drawn], restart)]
        path, trace, reached = found.row[drawn], np.zeros(_PATHS), np.zeros(_PATHS)
        trace[path], reached[path] = self._gamma * _LAMBDA, following[drawn]
        seeds[path], self._states = found.after[drawn], seeds
        value = (policy * q).sum(axis=1)
        return _Visit(x, asked, (q - value[:, None]) * asked, value, trace, reached)

    def _guided(self, policy: Floats, states: States, asked: Bools) -> Floats:
        """The policy, blended with the `baseline` where that names an asked action."""
        usual = self.model.problem.equations.baseline_actions(states)[:, None]
        followed = self._guidance * (asked & (usual == np.arange(asked.shape[1])))
        return np.asarray(followed + (1 - followed.sum(axis=1, keepdims=True)) * policy)

    def _backups(self, found: Successors) -> tuple[Floats, Floats, Floats]:
        """For each outcome: r + γ V(s′) with caution or optimism, V(s′), and its chance to halt."""
        optimism, (least, most) = self.optimism, self._rewards
        reward = optimism.rewards(self.model, found) if optimism else found.reward
        self._rewards = np.array([found.reward.min(initial=least), reward.max(initial=most)])
        output = self.critic(self._encoding(found.after))[:, 0].astype(np.float64)
        following = (self.level + self.scale * output).clip(*self.bounds)
        epsilon = optimism.half_count if optimism else FEW
        onward, halting = self._gamma * ~found.terminated, epsilon / (epsilon + found.samples)
        backup = reward + onward * following
        halted = (
            reward + onward * optimism.halted_value if optimism else backup.clip(None, self.worst)
        )
        return backup + halting * (halted - backup), following, halting

    def _standardised(self, returns: Floats, advantage: Floats) -> tuple[Singles, Singles]:
        """The networks' targets on a new scale, on which V stays as it is."""
        level, scale = returns.mean(), max(returns.std(), 1e-3 * abs(returns.mean()), 1e-12)
        last = self.critic.layers[-1]
        last *= self.scale / scale
        last[-1] += (self.level - level) / scale if self.scale else 0
        self.level, self.scale = level, scale
        self.worst = np.quantile(returns, 0.01)
        sizes = np.r_[np.abs(advantage[advantage != 0]), 1e-30]
        self.unit = sizes.mean()
        # a few large advantages, as beside a cliff, must not make the policy random elsewhere
        self._temperature = _TEMPERATURE * np.sqrt(sizes / self.unit).mean() ** 2
        values = (returns[:, None] - level) / scale
        return values.astype(np.float32), (advantage / self.unit).astype(np.float32)

    def _train(
        self, x: Singles, asked: Bools, values: Singles, gains: Singles, pace: float
    ) -> None:
        """Regress the critic on `values`, and the actor on the `gains` of the `asked` actions.

        A state counts for more with the actor the closer its actions are thought to be.
        """
        lead = np.abs(self.actor(x) * asked).max(axis=1, keepdims=True)
        weight = (asked / (_CLOSE + lead)).astype(np.float32)
        for _ in range(_EPOCHS):
            for rows in np.array_split(self._rng.permutation(len(x)), -(-len(x) // _BATCH)):
                layers = self.critic.activations(inputs := x[rows])
                slope = (layers[-1] - values[rows]) / len(rows)
                self.critic.descend(layers, slope, _CRITIC_RATE * pace)
                layers = self.actor.activations(inputs)
                slope = (layers[-1] - gains[rows]) * weight[rows] / len(rows)
                self.actor.descend(layers, slope, _ACTOR_RATE * pace)


def _softmax(preference: Singles | Floats, allowed: Bools) -> Floats:
    """A probability for each allowed action (column); 0 throughout a row that has none."""
    preference = np.where(allowed, preference, -1e30)
    weights = np.exp(np.maximum(preference - preference.max(axis=1, keepdims=True), -30)) * allowed
    return np.asarray(weights / (weights.sum(axis=1, keepdims=True) + 1e-30))


def _some(allowed: Bools, preference: Singles, rng: np.random.Generator) -> Bools:
    """The allowed actions or, if they are many, the best two of each row and some at random."""
    if allowed.shape[1] <= _MOST_ACTIONS:
        return allowed
    priority = rng.random(allowed.shape)
    np.put_along_axis(priority, np.argsort(np.where(allowed, preference, -np.inf))[:, -2:], 2, 1)
    priority *= allowed
    return np.asarray(allowed & (priority >= np.sort(priority)[:, -_MOST_ACTIONS, None]))
