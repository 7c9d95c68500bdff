"""The model learner where states hold numbers: a process for each variable, and a planner."""

import numpy as np

from ohrl.arrays import Floats
from ohrl.dynamics.behaviour import behaviour_of
from ohrl.dynamics.smooth.fitting import fit_model, obstacle
from ohrl.dynamics.smooth.planner import ActorCritic
from ohrl.dynamics.smooth.summary import model_rows
from ohrl.dynamics.stated import check_equations
from ohrl.logs.folds import folds, thinned
from ohrl.logs.log import Log
from ohrl.options import Options
from ohrl.policy.linear import LoggedStates
from ohrl.policy.network import NetworkValues
from ohrl.policy.policy import Policy

FEW_VARIABLES = 12
_FEWEST_ROWS, _ROWS_FOR_TREES, _PROBED_ROWS = 20, 3_000, 5_000
_DRAFT = 1 / 4
"""The share of the planning that a draft gets."""
_CERTAIN = 0.97
"""Steps are exact above this R², and a behaviour is a rule above this chance of one action."""
_PREDICTABLE = 0.5
"""The share of the next numbers' variance, on average, that the present ones must explain. If they
explain less of every change, steps are mostly noise, and trees may do better.
"""


def suits_numbers(log: Log, options: Options) -> str | None:
    """Why the model learner is the one for a log whose states hold numbers, if it is."""
    if obstacle(log) or np.count_nonzero(log.discount) < _FEWEST_ROWS:
        return None
    if log.problem.equations.parents or check_equations(log).variables:
        return "the problem states its dynamics"
    if len(log.problem.space.observed) > FEW_VARIABLES:
        return None
    values, changes = _explained(log)
    if not len(values) or values.mean() < _PREDICTABLE:
        return None
    if values.min() < _CERTAIN and _follows_a_rule(log):
        return None
    if len(log) >= _ROWS_FOR_TREES and changes.max() < _PREDICTABLE:
        from ohrl.learners.contest import trees_predict_better

        if trees_predict_better(log):
            return None
    return "the variables are few, and a smooth model predicts held-out steps well"


def _follows_a_rule(log: Log) -> bool:
    """Whether the state settles the logged action, so that other actions must be extrapolated."""
    if log.probability is not None and (log.probability < 1).any():
        return False
    chances = behaviour_of(log)(log.problem.space, log.states[log.source])
    return bool(chances.max(axis=1).mean() > _CERTAIN)


def _explained(log: Log) -> tuple[Floats, Floats]:
    """By a linear fit, the held-out R² of each next number that varies, and of its change."""
    log = thinned(log[log.discount > 0], _PROBED_ROWS, 0)
    before, after, held = log.states[log.source], log.states[log.target], folds(log, 4, 0) == 0
    terms = np.c_[before, log.action] - np.r_[before.mean(axis=0), 0]
    terms = np.c_[terms / np.where(spread := terms.std(axis=0), spread, 1), np.ones(len(log))]
    varied = (np.array(log.problem.space.sizes) == 0) & (np.ptp(after, axis=0) > 0)
    after, change = after[:, varied], (after - before)[:, varied]
    misses = after[held] - terms[held] @ np.linalg.lstsq(terms[~held], after[~held])[0]
    error = np.mean(misses**2, axis=0) / after.var(axis=0)
    moved = change.var(axis=0) / after.var(axis=0)
    return (1 - error).clip(0), 1 - (error + 1e-12) / (moved + 1e-12)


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
    shown = {"model": model_rows(model)} | ({"draft": True} if options.draft else {})
    return Policy(
        log.problem, values, logged, inhibited=options.inhibited, notes=notes, fitted=shown
    )
