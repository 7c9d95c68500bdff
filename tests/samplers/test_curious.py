"""The directed sampler where states hold numbers."""

import gymnasium as gym
import numpy as np
import pytest

import ohrl
from ohrl.dynamics.smooth import planner
from ohrl.samplers import curious as module
from ohrl.samplers.curious import POLLED


class Slope(gym.Env):
    """Action 1 climbs half as fast as action 0 slides back. Only the top, at 20 steps up, pays."""

    observation_space = gym.spaces.Box(0, 2, (1,), np.float64)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0, 0.05, 1)
        return self.x, {}

    def step(self, action):
        self.x = np.maximum(self.x + (0.05 if action else -0.1), 0)
        return self.x, float(self.x[0] > 1), bool(self.x[0] > 1), False, {}


def slope(**stated):
    return ohrl.Problem(**{"gamma": 0.95, "state": {"x": "number"}, "env": Slope} | stated)


@pytest.fixture(autouse=True)
def few_paths(monkeypatch):
    monkeypatch.setattr(planner, "_PATHS", 64)


def test_it_finds_a_reward_that_chance_would_not_and_stops_by_itself():
    assert not ohrl.collect(slope(), 2000, sampler="polled").terminated.any()
    log = ohrl.collect(slope())
    assert log.terminated.sum() > 5
    assert 400 <= len(log) < 2000
    assert set(log.probability[:30]) == {0.5}
    assert set(log.probability[31:].round(9)) == {POLLED / 2, 1 - POLLED / 2}
    assert (log.probability[31:] < 0.5).mean() == pytest.approx(POLLED / 2, abs=0.03)


def test_it_begins_with_the_baseline_and_keeps_the_rules():
    log = ohrl.collect(slope(baseline="1", allow={1: "x < 0.5"}), 90)
    x = log.states[log.source, 0]
    assert log.action[:30][x[:30] < 0.5].mean() > 0.8
    assert (x >= 0.5).any()
    assert not log.action[x >= 0.5].any()


def test_drawn_states_take_over_where_no_step_differs(monkeypatch):
    monkeypatch.setattr(module, "_PATIENCE", 30)
    log = ohrl.collect("mountaincar", 500)
    assert len(set(log.episode[30:])) == 470
    assert log.terminated.any()


def test_at_the_limit_it_says_that_it_had_not_settled(monkeypatch, caplog):
    monkeypatch.setattr("ohrl.workflows.collect.SAMPLES", 60)
    assert len(ohrl.collect("cartpole")) == 60
    assert "sampling reached its limit before it had settled" in caplog.text
