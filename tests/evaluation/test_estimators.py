from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pytest

from benchmarks.worlds import garnet, machine
from ohrl.boosting.bins import Bins
from ohrl.evaluation.choices import Choices
from ohrl.evaluation.counted import Counted
from ohrl.evaluation.fitted import Fitted
from ohrl.evaluation.sample import Sample, added_number, assign_folds
from ohrl.evaluation.thresholds import at_thresholds
from ohrl.evaluation.weighted import weighted
from ohrl.problem.space import StateSpace
from ohrl.registry import ESTIMATORS

WORLD = garnet(size=6, actions=3)
ACTION = WORLD.behaviour.argmax(axis=1)
SURE = np.eye(3)[ACTION]
MIXED = np.tile([0.6, 0.3, 0.1], (6, 1)) * (WORLD.behaviour > 0.1)
MIXED /= MIXED.sum(axis=1, keepdims=True)
REDIRECTED = np.where(np.arange(3) == 0, ACTION[:, None], np.arange(3))
WAYS = {
    "sure": Choices.outright(SURE),
    "mixed": Choices.outright(MIXED),
    "in part": Choices.outright(SURE * (np.arange(6) < 3)[:, None]),
    "redirected": Choices(0 * SURE, REDIRECTED),
}


def scored(log, choices, estimator=Counted):
    sample = Sample.of(log, assign_folds(log, 3, 0))
    return sample, estimator(sample, "auto", 0).score(choices[sample.state])


def test_the_counted_value_is_that_of_the_maximum_likelihood_model():
    log = WORLD.log(100, 0)
    counts, rewards = np.zeros((6, 6)), np.zeros(6)
    for row in np.flatnonzero(log.action == ACTION[log.source]):
        counts[log.source[row], log.target[row]] += 1
        rewards[log.source[row]] += log.reward[row]
    values = np.linalg.solve(np.diag(counts.sum(axis=1)) - 0.9 * counts, rewards)
    assert scored(log, WAYS["sure"])[1].value == pytest.approx(values[log.source[::25]].mean())


@pytest.mark.parametrize("estimator", [resolve_name(x) for x in ESTIMATORS.values()])
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_every_estimator_finds_the_true_value(estimator, way):
    truth = replace(WORLD, behaviour=way.marginal(WORLD.behaviour)).worth()
    sample, score = scored(WORLD.log(300, 1), way, estimator)
    error = np.linalg.norm(sample.by_unit(score.influence))
    assert abs(score.value - truth) < 3 * error < 0.6


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_influence_is_the_effect_of_leaving_an_episode_out(way):
    sample, whole = scored(log := WORLD.log(300, 0), way)
    falls = [whole.value - scored(log[log.episode != k], way)[1].value for k in range(12)]
    error = falls - sample.by_unit(whole.influence)[:12]
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(falls)


def test_weights_are_the_effect_of_each_reward():
    score = scored(log := WORLD.log(300, 0), WAYS["sure"])[1]
    assert score.weight @ log.reward == pytest.approx(score.value)


def test_the_linearised_spread_is_that_of_a_bootstrap_over_episodes():
    log, rng = WORLD.log(200, 0), np.random.default_rng(0)
    drawn = [(25 * rng.integers(200, size=(200, 1)) + np.arange(25)).ravel() for _ in range(150)]
    logs = [replace(log[rows], episode=log.episode) for rows in drawn]
    spread = np.std([scored(each, WAYS["sure"])[1].value for each in logs])
    sample, score = scored(log, WAYS["sure"])
    assert np.linalg.norm(sample.by_unit(score.influence)) == pytest.approx(spread, rel=0.15)


def test_fitted_weights_give_the_policys_visits():
    """The discounted sum of the wear, by the weights and by the model."""
    world = machine()
    log = world.log(150, 0)
    score = scored(log, Choices.outright(np.eye(2)[1 * (log.states[:, 0] >= 5)]), Fitted)[1]
    wear = np.broadcast_to(world.states[:, :1, None] + 0.5, world.moves.shape)
    truth = replace(world, behaviour=np.eye(2)[1 * (world.states[:, 0] >= 5)], rewards=wear).worth()
    assert truth < 0.7 * replace(world, rewards=wear).worth()
    assert score.weight @ log.states[log.source, 0] == pytest.approx(truth, rel=0.05)


def test_a_bins_edge_moves_to_where_the_behaviour_jumps():
    rng, space = np.random.default_rng(0), StateSpace((added_number("x"), added_number("y")))
    states = rng.normal(size=(20_000, 2))
    action = 1 * (rng.random(len(states)) < np.where(states[:, 0] > 0.37, 0.9, 0.1))
    states[::50, 0] = np.nan
    moved = at_thresholds(bins := Bins.of(space, states, 32), space, states, action)
    assert np.abs(moved.edges[0] - 0.37).min() < 0.002 < np.abs(bins.edges[0] - 0.37).min()
    assert np.array_equal(moved.edges[1], bins.edges[1])
    assert (np.diff(moved.edges[0, 1:]) > 0).all()


def test_the_weighted_estimates_match_their_definitions():
    log = replace(WORLD, limit=3).log(3000, 0)
    log = replace(log, probability=WORLD.behaviour[log.source, log.action])
    sample, score = scored(log, WAYS["sure"])
    plain, robust = weighted(sample, score)

    before, after = score.values[sample.source], score.values[sample.target]
    ratios = np.cumprod(
        ((log.action == ACTION[log.source]) / log.probability).reshape(-1, 3), axis=1
    )
    weights, discount = ratios / ratios.sum(axis=0), 0.9 ** np.arange(3)
    rewards = log.reward.reshape(-1, 3) * discount
    rewards[:, -1] += 0.9**3 * after[2::3]
    residuals = (log.reward + 0.9 * after - before).reshape(-1, 3) * discount
    assert plain.value == pytest.approx((weights * rewards).sum())
    assert robust.value == pytest.approx(before[::3].mean() + (weights * residuals).sum())
    assert plain.effective_episodes == pytest.approx(1 / (weights[:, -1] ** 2).sum())
    assert plain.low < robust.value < plain.high
