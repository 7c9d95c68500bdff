"""The model learner where states hold numbers: a process for each variable, and a planner."""

import numpy as np

from ohrl.dynamics.behaviour import behaviour_of
from ohrl.dynamics.factored.stated import check_equations
from ohrl.dynamics.smooth.fitting import fit_model, obstacle
from ohrl.dynamics.smooth.planner import ActorCritic
from ohrl.dynamics.smooth.summary import model_rows
from ohrl.logs.folds import folds, thinned
from ohrl.logs.log import Log
from ohrl.options import Options
from ohrl.policy.linear import LoggedStates
from ohrl.policy.network import NetworkValues
from ohrl.policy.policy import Policy

FEW_VARIABLES = 12
_FEWEST_ROWS, _PROBED_ROWS = 20, 5_000
_DRAFT = 1 / 4
"""The share of the planning that a draft gets."""
_PREDICTABLE = 0.5
"""The share of the next numbers' variance, on average, that the present ones must explain."""


def suits_numbers(log: Log, options: Options) -> str | None:
    """Why the model learner is the one for a log whose states hold numbers, if it is."""
    if obstacle(log) or np.count_nonzero(log.discount) < _FEWEST_ROWS:
        return None
    if log.problem.equations.parents or check_equations(log).variables:
        return "the problem states its dynamics"
    if len(log.problem.space.observed) <= FEW_VARIABLES and _explained(log) >= _PREDICTABLE:
        return "the variables are few, and each state predicts the next in held-out steps"
    return None


def _explained(log: Log) -> float:
    """The held-out R² of each next number that varies, by a linear fit; their mean."""
    log = thinned(log[log.discount > 0], _PROBED_ROWS, 0)
    after = log.states[log.target][:, np.array(log.problem.space.sizes) == 0]
    after, held = after[:, np.ptp(after, axis=0) > 0], folds(log, 4, 0) == 0
    before = log.states[log.source] - log.states[log.source].mean(axis=0)
    terms = np.c_[before / (before.std(axis=0) + 1e-300), np.ones(len(log))]
    error = after[held] - terms[held] @ np.linalg.lstsq(terms[~held], after[~held])[0]
    explained = (1 - np.mean(error**2, axis=0) / after.var(axis=0)).clip(0)
    return float(explained.mean()) if len(explained) else 0.0


def fit_numbers(log: Log, options: Options) -> Policy:
    """The policy that is best in the log's model, as far as the log backs that model."""
    model, notes = fit_model(log, np.random.default_rng(options.seed), options.abstract)
    planner = ActorCritic(model, options.inhibited)
    planner.improve(_DRAFT if options.draft else 1)
    logged = np.bincount(log.action, minlength=len(log.problem.actions))
    values = NetworkValues(
        planner.critic.scaled(planner.scale, planner.level),
        planner.actor.scaled(planner.unit, 0),
        model.density,
        LoggedStates.of(log),
        behaviour_of(log),
        model.known,
        planner.bounds,
        model.stated,
        float(planner.worst),
    )
    shown, inhibited = {"model": model_rows(model), "draft": options.draft}, options.inhibited
    return Policy(log.problem, values, logged, inhibited=inhibited, notes=notes, fitted=shown)
