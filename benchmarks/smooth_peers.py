"""Stable-Baselines3's DQN and PPO on the tasks of the `smooth` benchmark, and ohrl on LunarLander.

The settings are RL Baselines3 Zoo's: hyperparams/dqn.yml at commit ce95481, and ppo.yml at 208b6fd.
A peer is tested each time its steps have grown by a quarter, and stops when it first meets the aim.
"""

from functools import partial

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.smooth import TARGETS, lander, total_reward
from benchmarks.timing import header, row, timed

SEEDS = range(1)
AIMS = {name: target[0] for name, target in TARGETS.items()} | {"LunarLander-v3": 200}
FIRST_TEST = 2_500

DQN_KEYS = [
    "learning_rate",
    "batch_size",
    "buffer_size",
    "learning_starts",
    "gamma",
    "target_update_interval",
    "train_freq",
    "gradient_steps",
    "exploration_fraction",
    "exploration_final_eps",
]
DQN_SETTINGS = {  # the steps, and then those keys
    "CartPole-v1": (50_000, 2.3e-3, 64, 100_000, 1_000, 0.99, 10, 256, 128, 0.16, 0.04),
    "MountainCar-v0": (120_000, 4e-3, 128, 10_000, 1_000, 0.98, 600, 16, 8, 0.2, 0.07),
    "Acrobot-v1": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    "LunarLander-v3": (100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
}
PPO_KEYS = [
    "n_steps",
    "batch_size",
    "gae_lambda",
    "gamma",
    "n_epochs",
    "ent_coef",
    "learning_rate",
    "clip_range",
]
PPO_SETTINGS = {  # the steps, the copies of the task, whether to normalise, and then those keys
    "CartPole-v1": (1e5, 8, False, 32, 256, 0.8, 0.98, 20, 0, lambda p: p / 1e3, lambda p: p / 5),
    "MountainCar-v0": (1e6, 16, True, 16, 64, 0.98, 0.99, 4, 0, 3e-4, 0.2),
    "Acrobot-v1": (1e6, 16, True, 256, 64, 0.94, 0.99, 4, 0, 3e-4, 0.2),
    "LunarLander-v3": (1e6, 16, False, 1_024, 64, 0.98, 0.999, 4, 0.01, 3e-4, 0.2),
}


def dqn(name, seed):
    """The agent, and the steps that its schedules are for."""
    steps, *values = DQN_SETTINGS[name]
    settings = dict(zip(DQN_KEYS, values, strict=True), policy_kwargs={"net_arch": [256, 256]})
    return DQN("MlpPolicy", gym.make(name), seed=seed, device="cpu", **settings), steps


def ppo(name, seed):
    """The same for PPO."""
    steps, copies, normalise, *values = PPO_SETTINGS[name]
    settings, env = dict(zip(PPO_KEYS, values, strict=True)), make_vec_env(name, copies, seed)
    env = VecNormalize(env, gamma=settings["gamma"]) if normalise else env
    return PPO("MlpPolicy", env, seed=seed, device="cpu", **settings), int(steps)


def tests(make, name, seed):
    """The steps and the greedy policy's total reward at each test of one run."""
    (agent, planned), found = make(name, seed), []
    scale = agent.get_vec_normalize_env()

    def greedy(seen):
        return agent.predict(scale.normalize_obs(seen) if scale else seen, deterministic=True)[0]

    def going_on(*_):
        if agent.num_timesteps >= (min(1.25 * found[-1][0], planned) if found else FIRST_TEST):
            found.append((agent.num_timesteps, total_reward(partial(gym.make, name), greedy)))
        return not found or (found[-1][1] < AIMS[name] and found[-1][0] < planned)

    agent.learn(planned, callback=going_on)
    return found


def peer(make, name, seeds):
    """Print a row: each seed's steps to the aim, or its best test if it never met that."""
    runs, seconds = zip(*(timed(tests, make, name, seed) for seed in seeds), strict=True)
    each = [
        f"{steps:,}" if total >= AIMS[name] else f"best {max(t for _, t in run):.0f} in {steps:,}"
        for run in runs
        for steps, total in run[-1:]
    ]
    row(name, make.__name__.upper(), "; ".join(each), f"{np.mean(seconds):.0f}")


def main(quick: bool = False) -> None:
    torch.set_num_threads(1)
    header("task", "peer", "steps to the aim, each seed", "CPU s")
    for name in list(AIMS)[: 1 if quick else None]:
        for make in dqn, ppo:
            peer(make, name, SEEDS)
    if not quick:
        lander()
