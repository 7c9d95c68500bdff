"""A tabular fit of 100,000 Taxi rows in memory, beside MushroomRL's FQI with a table."""

from functools import partial

import numpy as np

import ohrl
from benchmarks.timing import by_turns

TOLERANCE = 1e-6


class MeanTable:
    """A regressor for FQI: the mean target of each state and action, and 0 where there is none.

    MushroomRL's own `Table` takes one sample at a time, so its FQI cannot use it.
    """

    def __init__(self, states, input_shape, output_shape):
        self.table, self.history = np.zeros((states, *output_shape)), []

    def fit(self, state, action, target):
        cell = state[:, 0].astype(np.int64) * self.table.shape[1] + action[:, 0].astype(np.int64)
        sums, counts = (np.bincount(cell, weights, self.table.size) for weights in (target, None))
        self.table = (sums / np.maximum(counts, 1)).reshape(self.table.shape)
        self.history.append(self.table)

    def predict(self, state):
        return self.table.take(state[:, 0].astype(np.int64), axis=0)


def mushroom_dataset(log):
    """The log as MushroomRL's list of steps, with each state as its number."""
    number = log.problem.space.keys(log.states)[:, None]
    fields = (number[log.source], log.action[:, None], log.reward, number[log.target])
    return list(zip(*fields, log.terminated, log.terminated | log.truncated, strict=True))


def fqi(dataset, problem, iterations):
    """The table of Q after each iteration."""
    from mushroom_rl.algorithms.value import FQI
    from mushroom_rl.core import MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.spaces import Discrete

    states, actions = int(np.prod(problem.space.sizes)), len(problem.actions)
    info = MDPInfo(Discrete(states), Discrete(actions), problem.gamma, 200)
    shapes = {"states": states, "input_shape": (1,), "output_shape": (actions,)}
    settings = shapes | {"n_actions": actions}
    agent = FQI(info, EpsGreedy(0.0), MeanTable, iterations, settings, quiet=True)
    agent.fit(dataset)
    return agent.approximator.model.history


def iterations_needed(log, dataset):
    """How many iterations FQI takes to agree with ohrl, when both value an untried action at 0."""
    states = log.states[np.unique(log.source)]
    policy = ohrl.fit(log, shrink=0, untried="zero")
    ours = ohrl.act(policy, log.problem.space.frame(states))["value"].to_numpy()
    theirs = np.array(fqi(dataset, log.problem, 200))[:, log.problem.space.keys(states)].max(axis=2)
    agrees = np.abs(theirs - ours).max(axis=1) <= TOLERANCE
    assert agrees[-1], "the answers differ"
    return int(agrees.argmax()) + 1


def headline(quick):
    import pandas as pd

    flat = ohrl.load_problem("taxi").flat()
    log = ohrl.collect(flat, 10_000 if quick else 100_000, sampler="flat")
    dataset, frame = mushroom_dataset(log), log.frame()
    frames = {"Polars": frame, "pandas": pd.DataFrame(frame.to_dict(as_series=False))}
    peer = partial(fqi, dataset, flat, iterations_needed(log, dataset))
    theirs, *ours = by_turns([peer, *(partial(ohrl.fit, f, flat) for f in frames.values())], 15)
    for name, seconds in zip(frames, ours, strict=True):
        job = f"tabular fit, {len(log):,} rows from {name}"
        times = f"{seconds * 1e3:.1f} ms", f"MushroomRL's FQI, {theirs * 1e3:.0f} ms"
        yield job, *times, f"{theirs / seconds:.1f}× faster", "20×"
