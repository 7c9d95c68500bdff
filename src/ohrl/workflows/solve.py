"""Solving a known model exactly."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ohrl.arrays import Floats, Ints
from ohrl.errors import InputError, check_gamma, notes
from ohrl.model.finite_horizon import backward_induction
from ohrl.model.mdp import MDP
from ohrl.model.solution import EndlessReward, Status
from ohrl.model.solve import solve as solve_mdp
from ohrl.model.table import read_model
from ohrl.problem.file import built_in
from ohrl.problem.problem import Problem, checked_horizon
from ohrl.problem.space import STEP
from ohrl.workflows.problems import load_problem


def solve(model: Any, gamma: float | None = None, *, horizon: int | None = None) -> pl.DataFrame:
    """The optimal action and value of every state, as the columns `state`, `action`, `value`.

    With a horizon there is a row for each step too, in the column `step`, from step 0 up.

    Args:
        model: A table with the columns `state`, `action`, `next_state`, `probability` and `reward`;
            matrices `(P, R)`; or a problem whose simulator publishes `P`, whose rules then apply.
        gamma: The discount. Default: the problem's own; for a table with a horizon, 1.
        horizon: The most decisions in an episode. Default: the problem's own, or no limit.
    """
    if gamma is not None:
        check_gamma(gamma)
    horizon = None if horizon is None else checked_horizon(horizon)
    if is_problem(model):
        return _solve_problem(load_problem(model), gamma, horizon)
    if gamma is None and horizon is None:
        raise InputError(
            "a table holds no discount; give one, such as --gamma 0.95, or a --horizon"
        )
    mdp, states, actions = read_model(model)
    gamma = 1 if gamma is None else gamma
    if horizon is None:
        values, choice = _optimum(mdp, gamma, states)
    else:
        values, choice = backward_induction(mdp, gamma, horizon)
        values, choice = values.ravel(), choice.ravel()
    return _table(states, actions, np.append(mdp.action, -1)[choice], values, horizon)


def _solve_problem(problem: Problem, gamma: float | None, horizon: int | None) -> pl.DataFrame:
    """The optimal action and value of each state, by the environment's own transition table."""
    from ohrl.simulate.known import known_model

    known = known_model(problem if horizon is None else problem.replace(horizon=horizon))
    mdp, problem = known.allowed, known.problem
    ids = pl.Series(np.arange(mdp.size) if known.observations is None else known.observations)
    values, choice = _optimum(mdp, problem.gamma if gamma is None else gamma, ids)
    states, action = ids[: mdp.size // (1 + (problem.horizon or 0))], np.append(mdp.action, -1)
    return _table(states, problem.actions.series, action[choice], values, problem.horizon)


def is_problem(model: Any) -> bool:
    """Whether a MODEL argument names a problem, and not a table."""
    if not isinstance(model, str | Path):
        return isinstance(model, Problem)
    return Path(model).suffix.lower() == ".toml" or (
        str(model) in built_in() or not (Path(model).suffix or Path(model).exists())
    )


def _optimum(mdp: MDP, gamma: float, states: pl.Series) -> tuple[Floats, Ints]:
    """Each state's optimal value and pair. A note gives the bound on their error."""
    try:
        solution = solve_mdp(mdp, gamma)
    except EndlessReward as error:
        raise EndlessReward(error.state, repr(states[error.state])) from None
    bound = f"every value is within {solution.error:.1e} of the optimum"
    if np.isneginf(solution.values).any():
        bound += "; -inf is a state from which every policy may go on losing forever"
    if solution.status == Status.CONVERGED:
        notes.info(bound)
    else:
        notes.warning(f"solving did not converge ({solution.status}); {bound}")
    return solution.values, solution.choice


def _table(
    states: pl.Series, actions: pl.Series, action: Ints, values: Floats, horizon: int | None
) -> pl.DataFrame:
    """A row for each step and state. The action −1 of a terminal state is an empty cell."""
    steps, size = horizon or 1, len(states) * (horizon or 1)
    columns = {
        "state": states[np.tile(np.arange(len(states)), steps)],
        **({STEP: np.repeat(np.arange(steps), len(states))} if horizon else {}),
        "action": actions.extend_constant(None, 1).gather(action[:size]),
        "value": values[:size] + 0.0,
    }
    return pl.DataFrame(columns)
