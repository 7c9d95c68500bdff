"""What the online baselines share: decaying rates, ε-greedy choice, and a walk in stages."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from ohrl.errors import InputError
from ohrl.options import check_count
from ohrl.problem.file import load_problem
from ohrl.problem.problem import Problem
from ohrl.samplers.blind import uniforms
from ohrl.simulate.buffer import TransitionBuffer
from ohrl.simulate.simulator import Simulator
from ohrl.simulate.walk import Walk

Learned_co = TypeVar("Learned_co", covariant=True)

_BUFFERED_STEPS = 10_000


@dataclass(frozen=True)
class Decay:
    """A rate that is `start × factor ** n` after n events, but never below `least`."""

    start: float
    factor: float
    least: float

    def __post_init__(self) -> None:
        if not all(isinstance(x, int | float) and 0 <= x <= 1 for x in vars(self).values()):
            raise InputError(f"each number of a decay lies from 0 to 1, unlike in {self}")

    def __call__(self, events: int) -> float:
        """The rate after this many events."""
        rate = self.start * self.factor**events
        return rate if rate > self.least else self.least


class OnlineAgent(Protocol[Learned_co]):
    """One run of an online method."""

    def spend(self, walk: Walk) -> None:
        """Act and learn for as many steps as the walk has left."""

    def policy(self) -> Learned_co:
        """The greedy policy, frozen as it is now."""


@dataclass(frozen=True, kw_only=True)
class Online(ABC, Generic[Learned_co]):
    """The settings of an online method. Call it as `method(problem, samples, seed)` to learn."""

    epsilon: Decay
    alpha: Decay
    per_update: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.epsilon, Decay) or not isinstance(self.alpha, Decay):
            raise InputError("`epsilon` and `alpha` are each a Decay(start, factor, least)")

    @abstractmethod
    def agent(self, problem: Problem, draws: Iterator[float]) -> OnlineAgent[Learned_co]:
        """A learner that knows nothing yet."""

    def rates(self, episodes: int) -> tuple[float, float]:
        """ε and α, once this many episodes have begun."""
        return self.epsilon(max(episodes - 1, 0)), self.alpha(max(episodes - 1, 0))

    def visible_problem(self, problem: Problem) -> Problem:
        """The problem as this method sees it."""
        return problem

    def __call__(self, problem: Problem, samples: int, seed: int = 0) -> Learned_co:
        """The greedy policy after exactly `samples` steps in the problem's simulator."""
        [policy] = self.curve(problem, [samples], seed)
        return policy

    def curve(self, problem: Problem, budgets: Sequence[int], seed: int) -> Iterator[Learned_co]:
        """The greedy policy after each of the rising budgets, from a single run."""
        problem = load_problem(problem)
        if not problem.space.discrete:
            raise InputError(f"{type(self).__name__} keeps a table, so no variable may be a number")
        check_count("seed", seed, 0)
        rng, buffer, spent = np.random.default_rng([seed, 3]), TransitionBuffer(), 0
        with Simulator(self.visible_problem(problem)) as simulator:
            walk = Walk(simulator, buffer, 0, seed=int(rng.integers(2**31)))
            agent = self.agent(simulator.problem, uniforms(rng))
            for budget in budgets:
                check_count("samples", budget, spent + 1)
                while spent < budget:
                    walk.left = min(budget - spent, _BUFFERED_STEPS)
                    spent += walk.left
                    agent.spend(walk)
                    del buffer.steps[:], buffer.noise[:]
                yield agent.policy()


def epsilon_greedy_choice(values: list[float], epsilon: float, draw: float) -> tuple[int, float]:
    """An ε-greedy position, with ties broken at random, and its chance, from one uniform draw."""
    top, count = max(values), len(values)
    ties = values.count(top)
    if draw < epsilon:
        position = int(draw / epsilon * count)
    elif ties == 1:
        position = values.index(top)
    else:
        best = [k for k, value in enumerate(values) if value == top]
        position = best[int((draw - epsilon) / (1 - epsilon) * ties)]
    return position, epsilon / count + (values[position] == top) * (1 - epsilon) / ties
