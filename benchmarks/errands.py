"""Random errand problems: fetch things from their sites and carry them to a depot.

The generator's seed decides the size of the map, the sites, how slippery the floor is, the
discount, and which of these the map has: walls, hazards, and patches with effects of their own.
"""

import itertools

import gymnasium as gym
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import ohrl

MOVES = {"north": (0, 1), "east": (1, 0), "south": (0, -1), "west": (-1, 0)}
STEPS = list(MOVES.values())


class Errands(gym.Env):
    """State: x, y, and for each thing whether it waits (0), is carried (1) or is delivered (2)."""

    def __init__(self, seed):
        rng = np.random.default_rng([seed, 6])
        self.width, self.height = rng.integers(5, 10, size=2).tolist()
        self.cells = list(itertools.product(range(self.width), range(self.height)))
        self.things = int(rng.integers(2, 4))
        self.depot, *self.sites = self._some(rng, self.cells, self.things + 1)
        self.gamma = float(rng.choice([0.9, 0.95, 0.99]))
        self.pay = rng.uniform(20, 60, self.things)
        walls, hazards, patches = rng.random(3) < 0.6
        self.walls = self._walls(rng, rng.uniform(0.1, 0.25) * walls)
        free = [cell for cell in self.cells if cell not in (self.depot, *self.sites)]
        risky = self._some(rng, free, int(len(free) * rng.uniform(0.05, 0.12)) * hazards)
        self.cost = {cell: rng.uniform(3, 10) for cell in risky}
        self.floor = dict.fromkeys(self.cells, (rng.uniform(0.05, 0.3), 0.0, 0.0, 0))
        for _ in range(int(rng.integers(2, 5)) * patches):
            self._patch(rng)
        self.shape = (self.width, self.height, *[3] * self.things)
        self.observation_space = gym.spaces.Discrete(int(np.prod(self.shape)))
        self.action_space = gym.spaces.Discrete(4 + 2 * self.things)
        moves = {(cell, a): self._move(cell, a) for cell in self.cells for a in range(4)}
        self.number = {state: i for i, state in enumerate(np.ndindex(self.shape))}
        self.P = {
            i: {a: self._outcomes(state, a, moves) for a in range(self.action_space.n)}
            for state, i in self.number.items()
        }
        starts = np.array([not any(state[2:]) for state in self.number])
        self.initial_state_distrib = starts / starts.sum()

    @staticmethod
    def _some(rng, items, count):
        return [items[i] for i in rng.choice(len(items), count, replace=False)]

    def _walls(self, rng, share):
        """Walls between neighbouring cells, which leave the map in one piece."""
        place = {cell: i for i, cell in enumerate(self.cells)}
        edges = [
            ((x, y), to) for x, y in self.cells for to in ((x + 1, y), (x, y + 1)) if to in place
        ]
        while True:
            walls = set(self._some(rng, edges, int(share * len(edges))))
            ends = np.array([(place[a], place[b]) for a, b in edges if (a, b) not in walls]).T
            links = coo_array((np.ones(ends.shape[1]), tuple(ends)), (len(place),) * 2)
            if connected_components(links, directed=False)[0] == 1:
                return walls | {(b, a) for a, b in walls}

    def _patch(self, rng):
        """A rectangle of ice, mud or wind: the chances to slip, stick and drift, and where to."""
        (x, y), (width, height) = self._some(rng, self.cells, 1)[0], rng.integers(2, 5, size=2)
        chances = np.eye(3)[rng.integers(3)] * rng.uniform(0.3, 0.6)
        floor = (*chances.tolist(), int(rng.integers(4)))
        for cell in itertools.product(range(x - 1, x - 1 + width), range(y - 1, y - 1 + height)):
            if cell in self.floor:
                self.floor[cell] = floor

    def _move(self, cell, action):
        slip, stick, drift, wind = self.floor[cell]
        ways = [
            (1 - slip - stick - drift, STEPS[action]),
            (slip / 2, STEPS[action - 1]),
            (slip / 2, STEPS[(action + 1) % 4]),
            (stick, (0, 0)),
            (drift, STEPS[wind]),
        ]
        aims = [(p, (cell[0] + dx, cell[1] + dy)) for p, (dx, dy) in ways if p]
        return [
            (p, to if to in self.floor and (cell, to) not in self.walls else cell) for p, to in aims
        ]

    def _outcomes(self, state, action, moves):
        cell, things = state[:2], list(state[2:])
        if action < 4:
            return [
                (p, self.number[*to, *things], -1 - self.cost.get(to, 0), False)
                for p, to in moves[cell, action]
            ]
        thing, stage = divmod(action - 4, 2)
        there = cell == (self.depot if stage else self.sites[thing])
        if not (there and things[thing] == stage and (stage or 1 not in things)):
            return [(1.0, self.number[state], -10, False)]
        things[thing] += 1
        return [(1.0, self.number[*cell, *things], stage * self.pay[thing] - 1, min(things) == 2)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        start = self.initial_state_distrib
        self.state, self.time = int(self.np_random.choice(len(start), p=start)), 0
        return self.state, {}

    def step(self, action):
        draw = self.np_random.random()
        for p, self.state, reward, ended in self.P[self.state][action]:  # noqa: B007, B020
            if (draw := draw - p) < 0:
                break
        self.time += 1
        return self.state, reward, ended, self.time >= 1000, {}


def errands(seed):
    """The problem that this seed generates, with a task for each thing."""
    env = Errands(seed)
    things = [f"thing{i}" for i in range(env.things)]
    idle = " AND ".join(f"{thing} != 1" for thing in things)
    allow, tasks = {}, {"root": ohrl.Task([f"errand_{thing}" for thing in things])}
    for thing, site in zip(things, env.sites, strict=True):
        allow[f"take_{thing}"] = f"x = {site[0]} AND y = {site[1]} AND {thing} = 0 AND {idle}"
        allow[f"give_{thing}"] = f"x = {env.depot[0]} AND y = {env.depot[1]} AND {thing} = 1"
        children = ["go", f"take_{thing}", f"give_{thing}"]
        tasks[f"errand_{thing}"] = ohrl.Task(children, f"{thing} = 2", ["x", "y", thing])
    targets = [{"tx": x, "ty": y} for x, y in (env.depot, *env.sites)]
    tasks["go"] = ohrl.Task(list(MOVES), "x = tx AND y = ty", ["x", "y"], targets)
    return ohrl.Problem(
        name=f"errands {seed}",
        gamma=env.gamma,
        state={"x": range(env.width), "y": range(env.height)} | dict.fromkeys(things, range(3)),
        actions=[*MOVES, *allow],
        terminal=" AND ".join(f"{thing} = 2" for thing in things),
        allow=allow,
        tasks=tasks,
        env=env,
    )
