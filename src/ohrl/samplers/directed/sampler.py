"""The directed sampler: each step goes where a sample is most likely to change the policy.

Method: fit the factored model to the samples so far, and act optimistically in it (`plan`). A
`baseline` is followed at first, and later breaks ties.
Stopping rule: `stopping`, and only if the walk allows it.
Departures: the model is fitted again only when the steps since have paid for it. That price is
counted in the model's transitions and no clock is read, so one seed gives one log.

The recorded probability is that of the action given all that went before: 1 unless it was drawn.
With a "number" variable there is no such model, and `curious` takes over.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ohrl.arrays import States
from ohrl.dynamics.factored.fitting import Steps
from ohrl.dynamics.model import TooLarge
from ohrl.errors import notes
from ohrl.samplers.blind import uniforms
from ohrl.samplers.directed import stopping
from ohrl.samplers.directed.plan import OptimisticPlan, RandomisedPlan
from ohrl.samplers.directed.solved import AdditiveSolution, SolvedModel
from ohrl.simulate.simulator import State
from ohrl.simulate.walk import Walk

_FIRST_TESTS = 100
"""The guard's tests, and the first check on stopping, wait for this many samples."""
_AT_ONCE, _SOON, _LATER = 0.003, 0.04, 0.12
"""The least growth in samples between updates of a stale plan, between fits after a step that the
plan objects to, and between other fits."""
_LEAST_WAIT, _TRANSITIONS_PER_STEP = 3, 5_000


def directed(walk: Walk, rng: np.random.Generator) -> None:
    """Take the samples that are most likely to change the policy."""
    if not walk.problem.space.discrete:
        from ohrl.samplers.curious import curious

        curious(walk, rng)
        return
    explorer, draws = _Explorer(walk), uniforms(rng)
    for state in walk:
        if explorer.replanned(state) and walk.may_stop and explorer.settled():
            return
        actions = explorer.choices(state)
        action = actions[int(next(draws) * len(actions))]
        walk.take(action, actions.count(action) / len(actions))
        explorer.took(state, action)
    if walk.may_stop and not walk.left:
        notes.warning(explorer.doubt(state))


class _Explorer:
    """Chooses the actions, and decides when to fit and plan again. Times count samples."""

    _plan: OptimisticPlan | RandomisedPlan | None = None
    _steps: Steps

    def __init__(self, walk: Walk) -> None:
        self._walk, self._time = walk, len(walk.log())
        self._fitted = self._updated = 0
        self._surprised, self._tests_due = False, _FIRST_TESTS
        self._usual: dict[State, int] = {}

    def choices(self, state: State) -> list[int]:
        """The actions to draw from."""
        actions = np.flatnonzero(state.allowed).tolist()
        if self._plan and not self._following_baseline():
            if self._plan.stale and self._waited(self._updated, _AT_ONCE):
                self._plan.update()
                self._updated = self._time
            actions = self._plan.choices(state)
            if isinstance(self._plan, RandomisedPlan):
                return actions
        usual = self._baseline(state) if self._walk.problem.baseline and len(actions) > 1 else -1
        return [usual] if usual in actions else list(actions)

    def _following_baseline(self) -> bool:
        """Whether to follow the baseline: in the first episode, while rewards still count."""
        problem, first = self._walk.problem, self._walk.time == self._time
        return bool(problem.baseline) and first and problem.gamma**self._time > 1 / 4

    def _baseline(self, state: State) -> int:
        """The action that the problem's `baseline` takes in this state."""
        if state not in self._usual:
            problem, states = self._walk.problem.encode([state.values])
            self._usual[state] = int(problem.equations.baseline_actions(states)[0])
        return self._usual[state]

    def took(self, state: State, action: int) -> None:
        """Take note of a step."""
        self._time += 1
        self._surprised |= not (self._plan and self._plan.took(state, action))

    def _waited(self, since: int, growth: float) -> bool:
        """Whether the steps after `since` cover the price of planning, plus `growth` × `since`."""
        price = _LEAST_WAIT + (self._plan.size / _TRANSITIONS_PER_STEP if self._plan else 0)
        return self._time - since >= price * (1 + (growth > _SOON)) + growth * since

    def replanned(self, state: State) -> bool:
        """Fit and plan if that is due. Returns whether it was."""
        growth = _SOON if self._surprised else _LATER
        if due := self._waited(self._fitted, growth) if self._plan else self._time > 0:
            self._replan(state)
        return due

    def _replan(self, state: State) -> OptimisticPlan | RandomisedPlan:
        """Fit the model to all samples, and plan from here.

        As the steps double it retests the abstractions, and tries again to list the outcomes.
        """
        log, earlier = self._walk.log(), self._steps.abstractions if self._plan else None
        if self._time >= self._tests_due:
            earlier, self._tests_due = None, 2 * self._time
            self._plan = self._plan if isinstance(self._plan, OptimisticPlan) else None
        problem, here = log.problem.encode([state.values])
        self._steps = Steps(replace(log, problem=problem), earlier=earlier)
        self._plan = self._planned(self._steps, here)
        self._fitted, self._updated, self._surprised = self._time, self._time, False
        return self._plan

    def _planned(self, steps: Steps, here: States) -> OptimisticPlan | RandomisedPlan:
        """A plan from all visited states or, once those lead to too many, from the present one.

        It is optimistic if the model's outcomes can be listed, and otherwise randomised.
        """
        log = steps.log  # free guesses would promise actions that a simulator's mask withholds
        model = steps.model() if log.mask is None else steps.cautious_model()
        seeds = np.vstack([here, log.states[log.source]])
        if not isinstance(self._plan, RandomisedPlan):
            earlier = self._plan.solved if self._plan else None
            near = here if earlier and not earlier.whole else seeds
            with suppress(TooLarge):
                return OptimisticPlan(SolvedModel.of(model, log, near, earlier), steps)
        return RandomisedPlan(AdditiveSolution(model, seeds), steps)

    def settled(self) -> bool:
        """Whether to stop, just after a fit."""
        assert self._plan is not None
        return self._time >= _FIRST_TESTS and stopping.settled(self._plan, self._steps)

    def doubt(self, state: State) -> str:
        """What may still be lost, given all the samples."""
        return stopping.doubt(self._replan(state), self._steps)
