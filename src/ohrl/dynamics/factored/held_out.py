"""Whether the factored model predicts held-out transitions better than plain counts do.

Each is scored by the log of the chance that it gives a step's outcome, plus the normal log density
of the reward about its prediction. Both get the same small allowance for what they rule out.
"""

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, sum_by
from ohrl.dynamics.factored.fitting import Steps

_FOLDS = 4
_ENOUGH = 1_000
"""No further fold is fitted once this many transitions have been held out."""
_ALLOWANCE = 0.02
_ROUNDING = 1e-9


def beats_counts(steps: Steps, seed: int) -> bool:
    """Whether the factored model predicts held-out steps better, by a standard error or more.

    In a long log a tie will do if an allowed action lacks samples, since counts cannot value it.
    """
    fold = np.random.default_rng(seed).permutation(len(steps.log)) % _FOLDS
    scored, found = np.zeros(len(fold), dtype=bool), np.zeros((2, 2, len(fold)))
    for held in (fold == k for k in range(_FOLDS)):
        if scored.sum() < _ENOUGH and _can_learn(steps, weight := steps.weight * ~held):
            both = np.array([_by_model(steps, weight, held), _by_counts(steps, weight, held)])
            found[:, :, held], scored = both, scored | held
    if scored.sum() < _FOLDS:
        return False
    model, counts = _scores(steps, found[:, 0, scored], found[:, 1, scored], scored)
    gain = np.average(model - counts, weights=steps.weight[scored])
    error = np.std(model - counts) / np.sqrt(len(model)) + _ROUNDING
    wins_ties = len(model) >= _ENOUGH and not steps.samples_every_pair()
    return bool(gain > (-error if wins_ties else error))


def _can_learn(steps: Steps, weight: Floats) -> bool:
    """Whether the rows with weight hold a known reward, and a sample of every family."""
    count = sum_by(steps.step, weight, 0)
    rewarded = weight[~np.isnan(steps.log.reward)].any()
    return bool(rewarded) and all(count[family.steps].any() for family in steps.families)


def _by_model(steps: Steps, weight: Floats, held: Bools) -> tuple[Floats, Floats]:
    """The chance of each held-out outcome, and its predicted reward."""
    model, step = steps.model(weight), steps.step[held]
    chance, inputs = np.ones(len(step)), steps.inputs[step]
    for family, conditional in zip(steps.families, model.learned, strict=True):
        shown = np.isin(step, family.steps)
        chance[shown] *= conditional.chance_of(inputs[shown])
    return chance, model.reward.predict(inputs)[0] if model.reward else steps.log.reward[held]


def _by_counts(steps: Steps, weight: Floats, held: Bools) -> tuple[Floats, Floats]:
    """The chance of each held-out outcome by counting, and its predicted reward.

    A reward is the mean over the narrowest class of steps that has samples.
    """
    log, pair = steps.log, steps.pairs

    def total(place: Ints, numbers: Floats) -> Floats:
        return sum_by(place, numbers, 0)[place[held]]

    chance = total(steps.step, weight) / np.maximum(total(pair, weight), 1e-300)
    weight, paid = weight * ~np.isnan(log.reward), np.nan_to_num(log.reward)
    reward = np.zeros(len(chance))
    for place in (0 * pair, log.action, pair, steps.step):
        samples = total(place, weight)
        np.divide(total(place, weight * paid), samples, out=reward, where=samples > 0)
    return chance, reward


def _scores(steps: Steps, chance: Floats, reward: Floats, scored: Bools) -> Floats:
    """Each model's (row) log-likelihood of each scored step, given its chance and reward.

    The rewards' variance is the same for both, so that one rare miss does not count in every step.
    """
    squares = np.nan_to_num(steps.log.reward[scored] - reward) ** 2
    variance = squares.mean() + _ALLOWANCE * (np.nanvar(steps.log.reward) or 1)
    outcome = np.log((1 - _ALLOWANCE) * chance + _ALLOWANCE / len(steps.inputs))
    return np.asarray(outcome - squares / variance / 2)
