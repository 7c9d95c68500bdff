"""HS-LSPI's learner for states with numbers, or for any problem that names its features."""

from dataclasses import asdict, replace

import numpy as np

from ohrl.abstraction.derived import require_choices
from ohrl.abstraction.relevance import find_abstractions
from ohrl.features import features_for
from ohrl.features.gaussians import Peaks
from ohrl.learners.linear.lspi import LSPI, Regularisation
from ohrl.learners.linear.trainer import LinearFit, Trainer
from ohrl.logs.log import Log
from ohrl.logs.rewards import complete_cases
from ohrl.model.solution import Status
from ohrl.options import Options
from ohrl.parallel import Workers
from ohrl.policy.policy import Policy
from ohrl.words import number, plural

MOST_ITERATIONS = 50

_FOR_PEAKS = Regularisation(0.03, 0.001, 0.4)
"""Its pseudo-samples are shares of the real samples per weight."""
_MOST_COPIES = 100_000
_MOST_CENTRES = 150
_LEAST_CENTRES = 12
_AUTOMATIC_WEIGHTS = 750
_SAMPLES_PER_WEIGHT = 3


def linear_lspi(log: Log, options: Options, workers: Workers | None = None) -> Policy:
    """The policy that LSPI finds with the problem's features, or with ones chosen from the log."""
    problem = log.problem
    logged, log = np.bincount(log.action, minlength=len(problem.actions)), complete_cases(log)
    require_choices(log, options.inhibited)
    abstractions, _, contradictions = find_abstractions(log, options.abstract)
    trainer = Trainer(log, abstractions, options, _MOST_COPIES)

    weights = min(trainer.rows.weight.sum() // _SAMPLES_PER_WEIGHT, _AUTOMATIC_WEIGHTS)
    centres = int(np.clip(weights // len(problem.actions), _LEAST_CENTRES, _MOST_CENTRES))
    features = features_for(problem.space, problem.features, trainer.states, centres, options.seed)
    lspi = trainer.lspi(features, workers or Workers())
    fit = trainer.fit_of(lspi.sums, lspi(_regularisation(lspi, options), MOST_ITERATIONS))

    notes = [found.describe(problem) for found in contradictions] + _remarks(fit, trainer)
    fitted = {"lspi": asdict(fit.iterate.regularisation) | {"iterations": fit.iterate.iterations}}
    return Policy(problem, fit.values, logged, fit.iterate.status, options.inhibited, notes, fitted)


def _regularisation(lspi: LSPI, options: Options) -> Regularisation:
    """The pull that `shrink` gives. `auto` is 1, or more smoothing for the automatic features."""
    if not isinstance(options.shrink, str):
        return Regularisation(options.shrink, options.shrink / 100)
    if isinstance(lspi.sums.features, Peaks):
        smoothed = _FOR_PEAKS.times(lspi.samples_per_weight)
        return replace(smoothed, pull=smoothed.pull + lspi.noise_to_signal())
    return Regularisation(1.0, 0.01)


def _remarks(fit: LinearFit, trainer: Trainer) -> list[str]:
    """Warnings that LSPI did not converge, was singular, or gave impossible values."""
    iterate, said = fit.iterate, []
    if iterate.status != Status.CONVERGED:
        count = plural(iterate.iterations, "iteration")
        said.append(
            f"LSPI did not settle ({iterate.status} after {count}); "
            "this is the iterate with the least projected Bellman error, and the next would change "
            f"{number(100 * iterate.changed_share)}% of the choices"
        )
    if iterate.singular:
        said.append(
            "LSPI's equations are singular at this gamma, as when the policy can loop without end "
            "at gamma = 1; they were solved for a gamma smaller by one part in ten million"
        )
    low, high = trainer.rows.return_bounds
    values = fit.values.estimate(trainer.log.problem, fit.values.states).q
    outside = np.maximum(values - high, low - values) > (high - low) / 2 + 1e-9
    if outside.mean() > 0.05:
        said.append(
            f"many values lie far outside what the rewards allow ({number(low)} to {number(high)}),"
            " so LSPI is unstable with these features; change [features], or raise `shrink`"
        )
    return said
