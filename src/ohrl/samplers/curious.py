"""The directed sampler for states that hold numbers.

Method: after a few polled steps, or an effective horizon of the `baseline`'s, fit a model, and plan
in it with `Optimism`. Follow that policy, with a share of polled actions, until the samples have
grown by a third; then carry on from the same model and policy, or afresh while no step has done
better than another, so that a search cannot stay in a local optimum. An action that has never been
taken comes first. Every allowed action keeps a positive probability, which is recorded exactly.
Stopping rule, if the walk allows it: some steps have done better than others; the later half of the
samples fell where the earlier half had; and the earlier half's model gives the optimistic policy
nearly the value that today's does, as it roughly did at the last look. An optimistic policy that
holds no surprise is nearly optimal. This is no guarantee: a far-off reward can be missed.
Source: exploration by pseudo-counts (Bellemare et al. 2016), planned for in a model.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ohrl.arrays import Bools
from ohrl.dynamics.smooth.fitting import fit_model, obstacle
from ohrl.dynamics.smooth.model import SmoothModel
from ohrl.dynamics.smooth.optimism import Optimism
from ohrl.dynamics.smooth.planner import ActorCritic
from ohrl.dynamics.smooth.returns import Chooser, effective_horizon, mean_returns
from ohrl.errors import notes
from ohrl.logs.log import Log
from ohrl.logs.rewards import has_signal
from ohrl.problem.problem import Problem
from ohrl.samplers.blind import polled
from ohrl.samplers.states import states
from ohrl.simulate.simulator import State
from ohrl.simulate.walk import Walk

POLLED = 0.1
"""The chance of a polled action."""
DISAGREEMENT, NOVELTY = 0.1, 0.25
"""To stop: the most that the two models may differ at 1,000 samples, as a share of the gain on
random actions; and the most `_novelty`. The first grows with the root of the samples, as
each doubling costs more."""

_FIRST, _LEAST_STAGE, _GROWTH = 30, 25, 4 / 3
_LEAST_TO_STOP = 400
_PATIENCE = 2_000
"""If so many steps are all alike, and the state can be set, the `states` sampler takes over."""
_PLANNING = 1 / 6
"""A stage plans for this share of the time that planning from scratch takes."""
_HORIZONS, _SHORTEST = 5, 200
"""An episode is cut after so many times 1 / (1 − γ) steps, so that its start is sampled again."""


def curious(walk: Walk, rng: np.random.Generator) -> None:
    """Take the samples that a model of the dynamics lacks most."""
    explorer, due, problem = _Curiosity(walk.log(), rng), _FIRST, walk.problem
    if problem.baseline is not None:
        due = int(np.clip(effective_horizon(problem), _FIRST, max(_FIRST, walk.left / 2)))
    longest = problem.horizon or max(_HORIZONS * effective_horizon(problem), _SHORTEST)
    for taken, state in enumerate(walk, len(walk.log())):
        if taken >= due and 2 * walk.left >= _LEAST_STAGE:
            log, due = walk.log(), max(taken + _LEAST_STAGE, round(_GROWTH * taken))
            if taken >= _PATIENCE and not has_signal(log) and problem.env and problem.env.set_state:
                notes.info("no step so far did better than another; the rest start in drawn states")
                states(walk, rng)
                return
            if reason := obstacle(log):
                notes.warning(f"directed sampling needs {reason}; the rest are polled")
                polled(walk, rng)
                return
            explorer.learn(log)
            if walk.may_stop and explorer.settled(log):
                return
        state = walk.begin(walk.reset()) if walk.time >= longest else state
        chances, wanted = state.availability.projection[0], explorer.choices(state)
        if wanted.any():
            chances = POLLED * chances + (1 - POLLED) * wanted / wanted.sum()
        action = int(np.argmax(chances / rng.exponential(size=len(chances))))
        walk.take(action, float(chances[action]))
        explorer.untried[action] = False
    if walk.may_stop and not walk.left:
        notes.warning(explorer.doubt())


class _Look(NamedTuple):
    """The model of the first so many samples."""

    samples: int
    model: SmoothModel


class _Curiosity:
    """A model and an optimistic policy, which are kept up with the samples."""

    _planner: ActorCritic
    _policy: Chooser

    def __init__(self, log: Log, rng: np.random.Generator) -> None:
        self._problem: Problem = log.problem
        self._rng, self._looks = rng, list[_Look]()
        self._disagreement, self._novelty = np.inf, 1.0
        self.untried = np.bincount(log.action, minlength=len(log.problem.actions)) == 0

    def choices(self, state: State) -> Bools:
        """The actions that are equally worth taking; none if it has no preference."""
        allowed, (problem, here) = state.availability.allowed, self._problem.encode([state.values])
        actions = np.arange(len(problem.actions))
        if not self._looks:
            usual = -1 if problem.baseline is None else problem.equations.baseline_actions(here)
            return np.asarray(allowed[0] & (actions == usual))
        if (untried := allowed[0] & self.untried).any():
            return np.asarray(untried)
        return np.asarray(allowed[0] & (actions == self._policy(here, allowed)))

    def learn(self, log: Log) -> None:
        """Fit the model to a longer log, and improve the policy in it."""
        earlier = self._looks[-1].model if self._looks and has_signal(log) else None
        share = _PLANNING
        model = replace(fit_model(log, self._rng, earlier=earlier)[0], by_action=False)
        if earlier and earlier.density.encoding.like(model.density.encoding):
            self._planner.move_to(model)
        else:
            self._planner, share = ActorCritic(model), 1.5 * share
        self._planner.optimism = Optimism.of(log)
        self._planner.improve(share, settle=False)
        self._problem, self._policy = log.problem, self._planner.greedy()
        self._looks.append(_Look(len(log), model))

    def settled(self, log: Log) -> bool:
        """Whether more samples are unlikely to help."""
        now, earlier = (
            self._looks[-1].model,
            [s for s in self._looks if 2 * s.samples <= len(log)],
        )
        before, self._disagreement = self._disagreement, np.inf
        if not earlier or not has_signal(log) or _GROWTH * len(log) < _LEAST_TO_STOP:
            return False
        samples, then = earlier[-1]
        if then.problem.space == now.problem.space:
            new, random = mean_returns(now, [self._policy, None])
            old = mean_returns(then, [self._policy])[0]
            self._disagreement = abs(new - old) / (abs(new - random) + 1e-300)
            self._novelty = _novelty(then, log[np.arange(samples, len(log))])
        tolerance = DISAGREEMENT * (len(log) / 1_000) ** 0.5
        return bool(max(self._disagreement, before / 2) <= tolerance) and self._novelty <= NOVELTY

    def doubt(self) -> str:
        """The warning that the limit on samples came first, with how unsettled it still was."""
        said = "sampling reached its limit before it had settled"
        if np.isfinite(self._disagreement):
            said += (
                f": the later half of the samples moved the policy's value by "
                f"{self._disagreement:.0%} of its gain on random actions, and {self._novelty:.0%} "
                "of them were unlike the earlier ones"
            )
        return f"{said}; more may help, with --samples and --extend"


def _novelty(model: SmoothModel, later: Log) -> float:
    """How new some later steps are to a model, from 0 to 1.

    That is their mean of 1 / (1 + n) or, if it is more, the share of their losses that came from
    novel endings.
    """
    before, loss = later.states[later.source], (later.reward.mean() - later.reward).clip(0)
    novel = model.ending_novelty(before[later.terminated]) @ loss[later.terminated]
    new = np.mean(1 / (1 + model.density(before).sum(axis=1)))
    return float(max(new, novel / (loss.sum() + 1e-300)))
