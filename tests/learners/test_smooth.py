"""The model learner on states with numbers."""

from dataclasses import replace

import numpy as np
import pytest

import ohrl
from ohrl.dynamics.smooth import planner
from ohrl.dynamics.smooth.fitting import fit_model
from ohrl.learners.auto import choose
from ohrl.logs.log import Log
from ohrl.policy.policy import FALLBACK

MOVES = np.array([-0.5, 0.5, 0])


def pay(x):
    """Two hills, so that the best action changes three times along the line."""
    return np.exp(-((x - 3) ** 2)) + 0.7 * np.exp(-((x + 3) ** 2))


def line(count=300, actions=2, **stated):
    """A noisy walk between two walls."""
    rng = np.random.default_rng(0)
    problem = ohrl.Problem(**{"gamma": 0.7, "state": {"x": "number"}, "actions": range(3)} | stated)
    x, action = rng.uniform(-5, 5, count), rng.integers(actions, size=count)
    states = np.r_[x, np.clip(x + MOVES[action] + rng.normal(0, 0.1, count), -5, 5)][:, None]
    if problem.horizon:
        step = rng.integers(problem.horizon, size=count)
        states = np.c_[states, np.r_[step, step + 1]]
    rows = np.arange(count)
    return Log.of(problem, states, source=rows, target=count + rows, action=action, reward=pay(x))


def best_q(grid, gamma, steps):
    """By value iteration on a fine grid."""
    noise, value = np.random.default_rng(1).normal(0, 0.1, 100), 0 * grid
    after = grid[:, None, None] + MOVES[:2, None] + noise
    for _ in range(steps):
        q = pay(grid)[:, None] + gamma * np.interp(after, grid, value).mean(axis=2)
        value = q.max(axis=1)
    return q


GRID = np.linspace(-5, 5, 201)


@pytest.fixture(scope="module")
def policy():
    return ohrl.fit(line())


@pytest.fixture
def hasty(monkeypatch):
    monkeypatch.setattr(planner, "ROUNDS", 16)


def test_the_default_learns_a_nonlinear_policy_and_its_values(policy):
    q, found = best_q(GRID, 0.7, 40), policy.decide(GRID[:, None])
    assert policy.fitted["learner"] == "model"
    assert np.count_nonzero(np.diff(q.argmax(axis=1))) == 3
    assert (q.max(axis=1) - q[np.arange(201), found.action]).mean() < 0.01 * np.ptp(q)
    assert found.value == pytest.approx(q.max(axis=1), abs=0.1 * np.ptp(q))
    assert np.abs(found.q[:, :2] - q).mean() < 0.05 * np.ptp(q)


def test_it_has_no_value_for_an_untried_action_nor_far_from_the_log(policy):
    found = policy.decide(np.array([[0.0], [1e9], [np.nan]]))
    assert np.isnan(found.q[:, 2]).all()
    assert (found.basis == FALLBACK).tolist() == [False, True, False]


def test_it_is_the_same_when_loaded(policy, tmp_path):
    policy.save(tmp_path / "policy.npz")
    assert ohrl.load_policy(tmp_path / "policy.npz").table().equals(policy.table())


def test_with_a_horizon_the_values_depend_on_the_step(hasty):
    policy = ohrl.fit(line(gamma=1, horizon=3))
    for step in range(3):
        found = policy.decide(np.c_[GRID, 0 * GRID + step])
        assert np.abs(found.value - best_q(GRID, 1, 3 - step).max(axis=1)).mean() < 0.2


def test_it_plans_for_the_rules(policy, hasty):
    free, ruled = policy, ohrl.fit(line(allow={1: "x < 1"}))
    assert [policy.act({"x": 2}) for policy in (free, ruled)] == [1, 0]
    values = [policy.decide(np.array([[0.9]])).value[0] for policy in (free, ruled)]
    assert values[1] < values[0] - 0.2


def test_it_learns_where_episodes_end_and_what_that_pays():
    log = line()
    fell = log.states[log.target, 0] > 2
    policy = ohrl.fit(replace(log, terminated=fell, reward=np.where(fell, -5, log.reward)))
    assert policy.act({"x": 1.8}) == 0
    assert policy.decide(np.array([[2.0]])).q[0, 1] == pytest.approx(-5, abs=1)


def test_it_does_not_follow_a_rising_reward_out_of_the_log():
    log = line()
    log = log[np.abs(log.states[log.target, 0]) < 4]
    problem = log.problem.replace(gamma=0.95, reward="x")
    policy = ohrl.fit(replace(log, problem=problem, reward=log.states[log.source, 0]))
    x = 0.0
    for _ in range(60):
        x += MOVES[policy.act({"x": x})]
    assert 3 < x < 7


def test_a_log_that_it_cannot_model_is_refused_and_auto_looks_elsewhere():
    log = replace(line(), duration=np.linspace(1, 2, 300))
    with pytest.raises(ohrl.InputError, match="steps of equal length"):
        ohrl.fit(log, learner="model")
    shuffled = replace(line(), target=np.random.default_rng(0).permutation(line().target))
    assert "model" not in [choose(each, ohrl.Options())[0] for each in (log, shuffled)]


def test_check_names_a_wrong_equation_for_a_number():
    assert "[dynamics] x is set aside" in str(ohrl.check(line(dynamics={"x": "x + 1"})))


def test_a_noisy_log_goes_to_trees_only_if_they_predict_its_rewards_better():
    rng, rows = np.random.default_rng(0), np.arange(3_000)
    x, action = rng.normal(size=(3_000, 2)), rng.integers(2, size=3_000)
    problem = ohrl.Problem(gamma=0.9, state={"x": "number", "y": "number"}, actions=[0, 1])
    states = np.vstack([x, 0.9 * x + 0.4 * rng.normal(size=x.shape)])
    chosen = []
    for effect in x[:, 0], np.floor(2 * x[:, 0]) % 2 * 3:
        reward = action * effect + rng.normal(size=3_000)
        log = Log.of(
            problem, states, source=rows, target=3_000 + rows, action=action, reward=reward
        )
        chosen.append(choose(log, ohrl.Options())[0])
    assert chosen == ["model", "trees"]


def test_planning_starts_from_the_baseline():
    model = fit_model(line(baseline="1", gamma=0.9), np.random.default_rng(0))[0]
    guided = planner.ActorCritic(model)
    before = guided._states.mean()
    guided.improve(1 / planner.ROUNDS)
    assert guided._states.mean() > before + 1


def test_noisy_steps_under_a_fixed_rule_are_left_to_another_learner():
    log = line()
    noisy = replace(
        log, states=log.states + np.random.default_rng(2).normal(0, 0.7, log.states.shape)
    )
    ruled = replace(noisy, action=(noisy.states[log.source, 0] < 0) * 1)
    assert [choose(each, ohrl.Options())[0] == "model" for each in (noisy, ruled)] == [True, False]
