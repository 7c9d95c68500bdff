import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import ohrl


class Lamp(gym.Env):
    """It is day and night in turn, and the lamp should be on at night."""

    observation_space = spaces.Dict(phase=spaces.Discrete(2))
    action_space = spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.phase = 0
        return {"phase": 0}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.phase = -abs(action[0] - self.phase), 1 - self.phase
        return {"phase": self.phase}, reward, False, False, {}


def test_an_agent_takes_observations_and_gives_the_environments_actions():
    state = {"phase": ["day", "night"]}
    problem = ohrl.Problem(horizon=4, state=state, actions=[1.0, 0.0], env=Lamp)
    env = Lamp()
    agent = ohrl.Agent(ohrl.fit(ohrl.collect(problem, 80, sampler="flat")), problem, env)
    observation, info = env.reset()
    for step in range(4):
        observation, reward, *_, info = env.step(agent(observation, info, step))
        assert reward == 0
    assert agent(observation, info, 4) is None
    with pytest.raises(ohrl.InputError, match="give `step`"):
        agent(observation)


def test_an_agent_unravels_an_observation_and_keeps_to_the_mask():
    env, taxi = gym.make("Taxi-v4"), ohrl.load_problem("taxi").flat()
    problem = taxi.replace(env=ohrl.Env("Taxi-v4", action_mask=True))
    agent = ohrl.Agent(ohrl.fit(ohrl.collect(problem, 50, sampler="flat")), problem, env)
    observation, _ = env.reset(seed=0)
    only = [agent(observation, {"action_mask": mask}) for mask in np.eye(6, dtype=np.int8)]
    assert only == list(range(6))
