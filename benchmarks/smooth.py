"""Control from few steps: the defaults on tasks whose states hold numbers."""

import logging
import tempfile
from functools import partial

import gymnasium as gym
import numpy as np

import ohrl
from benchmarks.control_tasks import PROBLEMS, STATED
from benchmarks.further_tasks import TASKS
from benchmarks.timing import fastest, header, row, timed

SEEDS = range(10)
EPISODES = 20
TARGETS = {
    "CartPole-v1": (475, 200, 600),
    "MountainCar-v0": (-130, 500, 2_000),
    "Acrobot-v1": (-110, 600, 2_500),
}
"""The total reward to reach, and the steps with the ending and reward stated, and without."""


def total_reward(env, choose, episodes=EPISODES):
    """The mean over fixed starts. `choose` takes the observations of the episodes that go on."""
    envs, totals = [env() for _ in range(episodes)], np.zeros(episodes)
    seen = np.array([np.hstack(e.reset(seed=10_000 + i)[0]) for i, e in enumerate(envs)], float)
    running = list(range(episodes))
    while running:
        for i, action in zip(running.copy(), choose(seen[running]), strict=True):
            observation, reward, ended, cut, _ = envs[i].step(int(action))
            seen[i], totals[i] = np.hstack(observation), totals[i] + reward
            if ended or cut:
                running.remove(i)
    return totals.mean()


def learned(problem, samples, seed, env=None, episodes=EPISODES):
    """The steps taken, the policy's total reward, and the CPU seconds to collect and fit."""
    run, seconds = timed(ohrl.run, problem, samples, seed=seed, episodes=0)

    def choose(states):
        return run.policy.decide(states, live=True).action

    env = env or partial(gym.make, problem.env.id)
    return len(run.log), total_reward(env, choose, episodes), seconds


def report(name, problem, samples, seeds):
    steps, totals, seconds = np.transpose([learned(problem, samples, seed) for seed in seeds])
    each = ", ".join(f"{total:.0f}" for total in np.sort(totals))
    row(name, f"{np.median(steps):,.0f}", f"{np.median(totals):.0f}", each, f"{seconds.mean():.0f}")


def start(title):
    header(title, "steps", "total reward, median", "each seed", "CPU s")


def classics(seeds=SEEDS):
    for column, title in enumerate(["ending and reward stated", "nothing stated"], 1):
        start(title)
        for name, target in TARGETS.items():
            problem = PROBLEMS[name].replace(**STATED[name] if column == 1 else {})
            report(f"{name}, {target[0]}", problem, target[column], seeds)


def scored(task, seed):
    """The steps, a score from 0 (random) to 1 (the task's own controller), and the CPU seconds."""
    problem = ohrl.Problem(gamma=task.gamma, state=task.state, actions=task.actions, env=task.make)
    steps, total, seconds = learned(problem, None, seed, task.make, 100)
    good = total_reward(task.make, lambda seen: [task.plant.control(*state) for state in seen], 100)
    return steps, (total - task.random) / (good - task.random), seconds


def further(seeds=range(3)):
    header("further tasks", "steps, median", "score of each seed", "CPU s")
    for name, task in TASKS.items():
        steps, scores, seconds = np.transpose([scored(task, seed) for seed in seeds])
        each = ", ".join(f"{score:.2f}" for score in scores)
        row(name, f"{np.median(steps):,.0f}", each, f"{seconds.mean():.0f}")


def speed():
    header("nothing stated", "steps", "`run` with its report, CPU s", "a decision, ms")
    for name, (*_, samples) in TARGETS.items():
        with tempfile.TemporaryDirectory() as folder:
            run, seconds = timed(ohrl.run, PROBLEMS[name], samples, out=folder)
        state = run.log.problem.space.decode(run.log.states[0])
        _, spent = fastest(lambda p=run.policy, s=state: [p.act(s) for _ in range(100)])
        row(name, f"{samples:,}", f"{seconds:.0f}", f"{10 * spent:.2f}")


def lander(seeds=range(3)):
    """This needs Box2D, from the peers' group."""
    start("nothing stated")
    report("LunarLander-v3", PROBLEMS["LunarLander-v3"], 20_000, seeds)


def main(quick: bool = False) -> None:
    logging.getLogger("ohrl").setLevel(logging.ERROR)
    classics(SEEDS[: 1 if quick else None])
    if not quick:
        further()
        speed()
