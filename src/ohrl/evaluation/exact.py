"""A policy's exact value in a known model, and its score.

The score is (V − V₀) / (V* − V₀), from the start distribution. V* is the optimum over all
actions, whatever the rules say. V₀ is the value of wandering forever: the median reward of a step,
over all pairs, divided by 1 − γ. No time limit applies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ohrl.arrays import Floats
from ohrl.errors import InputError
from ohrl.files import PathLike
from ohrl.logs.log import Log
from ohrl.model.chain import policy_values
from ohrl.model.solve import solve
from ohrl.policy.policy import Policy
from ohrl.policy.rule import Chooser, Rule, action_chances
from ohrl.problem.file import load_problem
from ohrl.problem.problem import Problem
from ohrl.simulate.known import NoModel, known_model
from ohrl.simulate.published import KnownModel
from ohrl.words import number


@dataclass(frozen=True)
class Exact:
    """A policy's true value beside the optimum. There is no score if wandering has no value."""

    value: float
    optimum: float
    score: float | None
    wandering: float | None
    """The value that scores 0."""

    def __str__(self) -> str:
        score = "" if self.score is None else f", a score of {shown_score(self.score)}"
        return f"exactly {number(self.value)} against an optimum of {number(self.optimum)}{score}"


def shown_score(score: float) -> str:
    """A score as text, rounded down so that only the optimum shows as 1."""
    return f"{np.floor(score * 1000 + 1e-6) / 1000:.3f}"


class Yardstick:
    """Scores policies in a known model, which it solves once."""

    def __init__(self, model: KnownModel | Problem | PathLike) -> None:
        if not isinstance(model, KnownModel):
            model = known_model(load_problem(model))
        self.model = model
        if model.start is None:
            raise NoModel("the simulator has no `initial_state_distrib` to take the value from")
        self._start, gamma = model.start, model.problem.gamma
        self.optimum = self.from_start(solve(model.mdp, gamma).values)
        step = float(np.median(model.mdp.reward))
        self.wandering = step / (1 - gamma) if gamma < 1 else 0.0 if step == 0 else None

    def from_start(self, values: Floats) -> float:
        """The mean of the states' values under the start distribution."""
        return float(self._start[self._start > 0] @ values[self._start > 0])

    def score(self, value: float) -> float | None:
        """A value on the scale from wandering (0) to the optimum (1)."""
        if self.wandering is None or self.optimum <= self.wandering:
            return None
        return (value - self.wandering) / (self.optimum - self.wandering)

    def __call__(self, policy: Chooser | Callable[[dict[str, Any]], Any]) -> Exact:
        """The exact value of a policy, or of a function from `{variable: value}` to an action."""
        model, mdp = self.model, self.model.mdp
        if callable(policy):
            policy = Rule.calling(model.problem, policy)
        if not isinstance(policy, Policy | Rule):
            raise InputError(f"a yardstick takes a Policy or a function of a state, not {policy!r}")
        problem, states = policy.problem.recode(model.problem, model.states)
        mask = None if model.mask is None else model.mask[:, model.problem.action_codes(problem)]
        live = ~mdp.actionless
        acts = live & problem.availability(states, mask).candidates(policy.inhibited).any(axis=1)
        chances = np.zeros((mdp.size, len(model.problem.actions)))
        offered = None if model.mask is None else model.mask[acts]
        chances[acts] = action_chances(policy, model.problem, model.states[acts], offered)
        weights = chances[mdp.state, mdp.action]
        model.refuse_stuck(mdp.take(np.flatnonzero(weights)))
        value = self.from_start(policy_values(mdp, model.problem.gamma, weights))
        return Exact(value, self.optimum, self.score(value), self.wandering)


def trusted_yardstick(problem: Problem, log: Callable[[], Log]) -> Yardstick | None:
    """A yardstick, if the simulator publishes a model in which every step of a log is possible.

    `log` is called only if there is a model, since its steps may have a cost.
    """
    try:
        yardstick = Yardstick(problem)
    except NoModel:
        return None
    return yardstick if yardstick.model.explains(log()) else None
