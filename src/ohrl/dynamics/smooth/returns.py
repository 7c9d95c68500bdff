"""What policies are worth in a `SmoothModel`, by simulating it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, States, sum_by
from ohrl.dynamics.model import MOST_GAMMA
from ohrl.dynamics.smooth.model import SmoothModel
from ohrl.problem.problem import Problem

Chooser: TypeAlias = Callable[[States, Bools], Ints]
"""An action for each state, given the actions (columns) that may be taken there."""

_PATHS, _HORIZONS, _MOST_STEPS = 100, 3, 600


def discount(problem: Problem) -> float:
    """γ, or a little less where nothing else would keep the values finite."""
    return problem.gamma if problem.horizon else min(problem.gamma, MOST_GAMMA)


def effective_horizon(problem: Problem) -> float:
    """The most that the discounts of an episode can add up to."""
    return min(problem.horizon or np.inf, 1 / max(1 - discount(problem), 1e-9))


def mean_returns(model: SmoothModel, policies: Sequence[Chooser | None]) -> Floats:
    """Each policy's mean discounted return from the logged starts. None acts at random."""
    rng, problem = np.random.default_rng(0), model.problem
    starts = model.starts[np.linspace(0, len(model.starts) - 1, _PATHS).round().astype(np.int64)]
    states = np.tile(starts, (len(policies), 1))
    model, owner = replace(model, rng=rng), np.repeat(np.arange(len(policies)), _PATHS)
    totals, weight = np.zeros(len(policies)), np.full(len(states), 1 / _PATHS)
    for _ in range(min(round(_HORIZONS * effective_horizon(problem)), _MOST_STEPS)):
        availability = model.availability(states)
        allowed = availability.candidates() & model.known
        action = (rng.random(allowed.shape) * allowed).argmax(axis=1)
        for k, policy in enumerate(policies):
            if policy and (own := owner == k).any():
                action[own] = policy(states[own], allowed[own])
        asked = allowed & (action[:, None] == np.arange(allowed.shape[1]))
        found = model.successors(problem, states, availability, asked)
        share, row = weight[found.row] * found.probability, found.row[on := ~found.terminated]
        totals += sum_by(owner[found.row], share * found.reward, len(policies))
        states, owner, weight = found.after[on], owner[row], discount(problem) * share[on]
        if not len(states):
            break
    return totals
