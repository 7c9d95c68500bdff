"""Linear LSPI on 100,000 rows and 1,005 weights, beside MushroomRL's."""

import logging
from functools import partial

import numpy as np

import ohrl
from benchmarks.timing import apart, fastest, timed
from ohrl.features import make_features

MOVES = {"stay": (0, 0), "west": (-1, 0), "east": (1, 0), "south": (0, -1), "north": (0, 1)}
GRID = {"kind": "grid", "points": [20, 10], "variance": [0.0025, 0.01]}
PROBES = np.random.default_rng(1).random((1000, 2))


def walk(rows, features=GRID, variables=2):
    """Noisy steps in the unit cube, paying near one spot and costing along a ridge before it.

    Nothing terminates, because MushroomRL's LSPI bootstraps through terminal states.
    """
    rng = np.random.default_rng(0)
    before, action = rng.random((rows, variables)), rng.integers(len(MOVES), size=rows)
    after = before + rng.normal(0, 0.04, before.shape)
    after[:, :2] += 0.05 * np.array(list(MOVES.values()))[action]
    after = 1 - np.abs(1 - np.abs(after))  # the walls reflect
    x, y = after.T[:2]
    spot = np.exp(-((x - 0.85) ** 2 + (y - 0.2) ** 2) / 0.02)
    ridge = np.exp(-((x - 0.5) ** 2) / 0.005) * (y < 0.7)
    state = {f"x{j}": "number" for j in range(variables)}
    problem = ohrl.Problem(gamma=0.95, state=state, actions=list(MOVES), features=features)
    steps = {"source": np.arange(rows), "target": rows + np.arange(rows), "action": action}
    return ohrl.Log.of(problem, np.vstack([before, after]), **steps, reward=spot - 3 * ridge)


def ours(rows):
    """The default fit's CPU seconds from a data frame; and the textbook fit's Q at the probes."""
    logging.getLogger("ohrl").setLevel(logging.ERROR)
    log = walk(rows)
    seconds = fastest(partial(ohrl.fit, log.frame(), log.problem), 3)[1]
    return ohrl.fit(log, shrink=0).values.estimate(log.problem, PROBES).q, seconds


def mushroom(rows):
    """The peer's Q and seconds. It gets the features ready made, and their cost is not counted."""
    from mushroom_rl.algorithms.value import LSPI
    from mushroom_rl.core import MDPInfo
    from mushroom_rl.policy import EpsGreedy
    from mushroom_rl.utils.spaces import Box, Discrete

    log = walk(rows)
    features = make_features(log.problem.space, GRID, log.states[np.unique(log.source)])
    phi, never = features.transform(log.states), np.zeros(rows, dtype=bool)
    pairs = zip(log.source, log.action[:, None], log.reward, log.target, never, strict=True)
    dataset = [(phi[s], a, r, phi[t], ended, ended) for s, a, r, t, ended in pairs]
    info = MDPInfo(Box(0, 1, (features.width,)), Discrete(len(MOVES)), log.problem.gamma, 100)
    shapes = {"input_shape": (features.width,), "output_shape": (len(MOVES),)}
    agent = LSPI(info, EpsGreedy(0.0), shapes | {"n_actions": len(MOVES)})
    seconds = timed(agent.fit, dataset)[1]
    return agent.approximator.predict(features.transform(PROBES)), seconds


def headline(quick):
    rows = 10_000 if quick else 100_000
    ((q, seconds), _, memory), ((expected, slow), _, large) = (
        apart(fit, rows) for fit in (ours, mushroom)
    )
    assert (gap := np.abs(q - expected).max()) < 0.01, f"the answers differ by {gap}"
    times = f"{seconds:.1f} s, {memory:,.0f} MB", f"MushroomRL's, {slow:.0f} s, {large:,.0f} MB"
    yield (
        f"linear LSPI, {rows:,} rows, 1,005 weights",
        *times,
        f"{slow / seconds:.0f}× faster",
        "20×",
    )
