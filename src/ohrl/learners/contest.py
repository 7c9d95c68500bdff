"""Whether boosted trees predict what steps pay better than Gaussian processes do.

Where steps are mostly noise, a policy rests on weak effects on the reward and on endings, and those
may switch at thresholds. So the two are compared on held-out rows, by their squared errors.
"""

import numpy as np
from scipy.special import expit

from ohrl.arrays import Floats
from ohrl.boosting.bins import Bins
from ohrl.boosting.booster import Booster
from ohrl.boosting.contrasts import action_contrasts, centred_design
from ohrl.boosting.losses import SquaredLoss
from ohrl.dynamics.smooth.inputs import Encoding
from ohrl.dynamics.smooth.process import Singles, classify, regress
from ohrl.dynamics.smooth.table import StepTable
from ohrl.logs.folds import folds, thinned
from ohrl.logs.log import Log

_MOST_ROWS, _BINS, _FOLDS = 15_000, 32, 5
_SIGNIFICANT, _NOTABLE = 2.0, 0.03
"""Trees must gain so many standard errors, and this share of the variance that they explain."""


def trees_predict_better(log: Log) -> bool:
    """Whether they clearly do, for the reward of the steps that go on or for the endings."""
    log = thinned(log[~np.isnan(log.reward)], _MOST_ROWS, 0)
    going_on = log[~log.terminated]
    if _beaten(going_on, going_on.reward, regress(_inputs(going_on), going_on.reward).mean):
        return True
    chance = expit(classify(_inputs(log), log.terminated).mean)
    return _beaten(log, log.terminated.astype(np.float64), chance)


def _inputs(log: Log) -> Singles:
    """Each step's state and action, as a process reads them."""
    table, states = StepTable(log.problem, {}), log.states[log.source]
    rows, used = (
        table.opening(states, log.action, np.ones(1, bool)),
        np.r_[table.state, table.action],
    )
    return Encoding.of(rows[:, used], table.sizes[used], table.ordered[used])(rows[:, used])


def _beaten(log: Log, target: Floats, smooth: Floats) -> bool:
    """Whether cross-validated trees clearly improve on these held-out predictions."""
    if not np.ptp(target):
        return False
    problem, states = log.problem, log.states[log.source]
    shares = np.bincount(log.action, minlength=len(problem.actions))[None] / len(log)
    design = centred_design(action_contrasts(problem), log.action, shares)
    loss = SquaredLoss(target, np.ones(len(log)), folds(log, _FOLDS, 0), design)
    bins = Bins.of(problem.space, states, _BINS)
    booster = Booster(bins, bins.encode(problem.space, states), loss, np.random.default_rng(0))
    booster.run()
    errors = loss.by_row(booster.held_out())
    gain = (target - smooth) ** 2 - errors
    chance = _SIGNIFICANT * gain.std() / np.sqrt(len(gain))
    return bool(gain.mean() > max(chance, _NOTABLE * (target.var() - errors.mean())))
