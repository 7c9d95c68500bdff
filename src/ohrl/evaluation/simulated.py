"""A policy's value in the simulator: the mean discounted return of independent episodes."""

from bisect import bisect
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import ceil, inf, log
from random import Random

import numpy as np

from ohrl.evaluation.intervals import mean_interval
from ohrl.evaluation.verdict import Gain, headline, verdict_of
from ohrl.policy.baselines import HierarchicalPolicy
from ohrl.policy.rule import Chooser, action_chances
from ohrl.problem.problem import Problem
from ohrl.progress import progress
from ohrl.simulate.simulator import Simulator, State
from ohrl.simulate.walk import STEP_CAP
from ohrl.words import number, plural

_NEGLIGIBLE, _NOTICEABLE = 1e-6, 0.01
_MOST_COPIES = 100


@dataclass(frozen=True)
class Simulated:
    """The value from the simulator's start distribution, and a 95% interval for it."""

    value: float
    low: float | None
    high: float | None
    """There is no interval from a single episode."""
    episodes: int
    steps: int
    """The simulator steps that this evaluation cost."""
    total_reward: float
    """An episode's mean reward without discounting."""
    cut: int
    """The episodes that a time limit or the step cap stopped before they ended."""
    horizon: int | None
    """The steps after which they were stopped, if what would have followed is not negligible."""
    rarest: float
    """An outcome with this chance in an episode is missed by one such evaluation in twenty."""
    against: Gain | None = None
    """The gain over another policy."""

    def __str__(self) -> str:
        bounds = ""
        if self.low is not None and self.high is not None:
            bounds = f" (95% interval {number(self.low)} to {number(self.high)})"
        cut = f" A step limit cut {self.cut:,} of them." if self.cut else ""
        if self.horizon:
            cut += f" The return leaves out whatever would have followed step {self.horizon:,}."
        if self.low is not None:
            cut += (
                f" So few episodes can miss an outcome whose chance is {100 * self.rarest:.2g}%, "
                "and the interval allows for none worse than those seen."
            )
        if gain := self.against:
            cut += (
                f"\n{headline(gain.verdict, 'the other policy')} That one is worth "
                f"{number(gain.against_value)} from the same seeds, and the gain is {gain}."
            )
        return (
            f"Over {plural(self.episodes, 'episode')} from the simulator's start distribution, "
            f"the mean discounted return is {number(self.value)}{bounds}, and the mean total "
            f"reward {number(self.total_reward)}.{cut}"
        )


@dataclass
class _Episode:
    simulator: Simulator
    state: State
    value: float = 0.0
    total_reward: float = 0.0
    steps: int = 0
    ended: bool = False
    cut: bool = False

    def advance(self, action: int, cap: int) -> None:
        self.state, reward, self.ended, cut = self.simulator.step(action)
        self.value += self.simulator.problem.gamma**self.steps * reward
        self.total_reward += reward
        self.steps += 1
        self.cut = not self.ended and bool(cut or self.steps >= cap)


class _Actor:
    """A policy's actions in a simulator's states. Where states recur, its chances are kept."""

    def __init__(self, chooser: Chooser, problem: Problem, seed: int) -> None:
        self._chooser, self._problem, self._random = chooser, problem, Random(seed)
        self._memory: dict[State, list[float]] | None = {} if problem.space.discrete else None

    def __call__(self, states: list[State]) -> list[int]:
        if self._memory is None:
            sums = self._cumulative(states)
        else:
            if new := [state for state in states if state not in self._memory]:
                self._memory.update(zip(new, self._cumulative(new), strict=True))
            sums = [self._memory[state] for state in states]
        return [bisect(each, self._random.random() * each[-1]) for each in sums]

    def _cumulative(self, states: list[State]) -> list[list[float]]:
        """The cumulative probabilities of the actions in each state."""
        problem, coded = self._problem.encode([state.values for state in states])
        masks = [state.mask for state in states]
        mask = None if masks[0] is None else np.array(masks)
        return list(action_chances(self._chooser, problem, coded, mask).cumsum(axis=1).tolist())


class _StackActor:
    """The same for a policy that keeps a call stack, and so runs one episode at a time."""

    def __init__(self, policy: HierarchicalPolicy, problem: Problem) -> None:
        self._policy, self._problem = policy, problem

    def __call__(self, states: list[State]) -> list[int]:
        named = dict(zip(self._problem.space.names, states[0].values, strict=True))
        return [self._problem.actions.code(self._policy.act(named, states[0].mask))]


def simulate(
    policy: Chooser | HierarchicalPolicy,
    problem: Problem,
    episodes: int,
    seed: int,
    most_steps: float = inf,
    against: Chooser | None = None,
) -> Simulated:
    """The policy's value, and its gain over another that is run from the same seeds."""
    done, steps = _episodes(policy, problem, episodes, seed, most_steps)
    result = _summary(done, steps, problem.gamma)
    if against is None:
        return result
    others, more = _episodes(against, problem, len(done), seed, most_steps)
    own, other = np.array([(a.value, b.value) for a, b in zip(done, others, strict=False)]).T
    gain, low, high = mean_interval(own - other)
    paired = Gain("", result.value, float(other.mean()), gain, low, high, verdict_of(low, high))
    return replace(result, steps=steps + more, against=paired)


def _episodes(
    policy: Chooser | HierarchicalPolicy,
    problem: Problem,
    episodes: int,
    seed: int,
    most_steps: float,
) -> tuple[list[_Episode], int]:
    """Episodes and the steps they cost. Each has a seed of its own, unrelated to `collect`'s.

    The episode in which `most_steps` run out is left out, unless it is the first. The mean of the
    finished ones is unbiased among episodes no longer than that, since their order is arbitrary.
    """
    seeds = np.random.default_rng([seed, 2]).integers(2**31, size=episodes).tolist()
    done: list[_Episode] = []
    steps = 0
    with ExitStack() as stack:
        first = stack.enter_context(Simulator(problem))
        copies = min(episodes, _MOST_COPIES) if _runs_side_by_side(first) else 1
        simulators = [first, *(stack.enter_context(Simulator(problem)) for _ in range(copies - 1))]
        stack.enter_context(progress("episodes evaluated", episodes, done.__len__))
        known, cap = first.problem, first.time_limit or _horizon(problem.gamma)
        act = (
            _StackActor(policy, known)
            if isinstance(policy, HierarchicalPolicy)
            else _Actor(policy, known, seed)
        )
        while len(done) < episodes and (left := most_steps - steps) > 0:
            if isinstance(policy, HierarchicalPolicy):
                policy.reset()
            at_once = max(1, int(min(copies, left / cap)))
            starts = zip(simulators[:at_once], seeds[len(done) :], strict=False)
            limit = ceil(min(cap, left))
            batch = _run([_Episode(sim, sim.reset(seed)) for sim, seed in starts], act, limit)
            steps += sum(episode.steps for episode in batch)
            if not (done and batch[0].cut and batch[0].steps == limit < cap):
                done += batch
    return done, steps


def _runs_side_by_side(simulator: Simulator) -> bool:
    """Whether to run episodes in batches, on copies of the simulator.

    Batches pay where states never recur. Only simulators known to share nothing are copied.
    """
    spec, package = simulator.problem.env, type(simulator.env.unwrapped).__module__.split(".")[0]
    named = spec is not None and isinstance(spec.id, str)
    return named and package in ("gymnasium", "ohrl") and not simulator.problem.space.discrete


def _horizon(gamma: float) -> int:
    """The steps after which no reward counts any more."""
    return STEP_CAP if gamma == 1 else ceil(log(_NEGLIGIBLE) / log(max(gamma, _NEGLIGIBLE)))


def _run(episodes: list[_Episode], act: _Actor | _StackActor, cap: int) -> list[_Episode]:
    """Advance the episodes side by side, until each ends or is cut off."""
    running = [episode for episode in episodes if not episode.state.terminal]
    while running:
        for episode, action in zip(running, act([e.state for e in running]), strict=True):
            episode.advance(action, cap)
        running = [episode for episode in running if not (episode.ended or episode.cut)]
    return episodes


def _summary(episodes: list[_Episode], steps: int, gamma: float) -> Simulated:
    values, n = np.array([episode.value for episode in episodes]), len(episodes)
    value, low, high = mean_interval(values)
    cuts = [episode.steps for episode in episodes if episode.cut]
    return Simulated(
        value,
        low=low if n > 1 else None,
        high=high if n > 1 else None,
        episodes=n,
        steps=steps,
        total_reward=sum(episode.total_reward for episode in episodes) / n,
        cut=len(cuts),
        horizon=max(cuts) if sum(gamma**length for length in cuts) > _NOTICEABLE * n else None,
        rarest=1 - 0.05 ** (1 / n),
    )
