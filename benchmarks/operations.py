"""Discrete simulators from few steps, beside R-max and posterior sampling; and when `run` stops."""

from functools import cache, partial

import numpy as np

import ohrl
from benchmarks.held_out import HELD_OUT
from benchmarks.simulators import Battery, DeepSea, ExactScore, RiverSwim
from benchmarks.timing import apart, header, row

FRESH = 1_000
"""The first seed to report on. The methods were developed on lower ones."""
LADDER = (100 * 1.4 ** np.arange(16)).astype(int).tolist()

STOCK = "least(20, greatest(stock - demand, 0) + pipe)"
INVENTORY = {
    "noise": {"demand": []},
    "dynamics": {"stock": STOCK, "pipe": "action"},
    "reward": "-greatest(stock - demand, 0) - 9 * greatest(demand - stock, 0)",
}
BATTERY = {
    "dynamics": {
        "charge": "charge + CASE action WHEN 'buy' THEN 1 WHEN 'sell' THEN -1 ELSE 0 END",
        "price": ["price"],
    },
    "reward": "(charge - next_charge) * (10 + 5 * price) * if(action = 'sell', 0.9, 1)",
}


def _over_random(problem):
    """Scores a built-in problem from 0 for uniformly random actions."""
    from ohrl.model.chain import policy_values

    yardstick = ohrl.Yardstick(problem)
    mdp = yardstick.model.mdp
    uniform = 1 / np.diff(mdp.bounds)[mdp.state]
    random = yardstick.from_start(policy_values(mdp, problem.gamma, uniform))
    return lambda policy: (yardstick(policy).value - random) / (yardstick.optimum - random)


@cache
def task(name):
    """A problem and its score. `+` states its equations, and `-` takes away its hierarchy."""
    base = name.rstrip("+-")
    own = {"battery": Battery, "deep_sea": DeepSea, "river_swim": RiverSwim} | HELD_OUT
    if base in own:
        env = own[base]()
        return env.problem(**BATTERY if name == "battery+" else {}), ExactScore(env)
    if base == "frozen_lake_8x8":
        problem = ohrl.Problem(gamma=0.99, state={"cell": range(64)}, env="FrozenLake8x8-v1")
    else:
        problem = ohrl.load_problem(base)
    if base in ("inventory", "fleet"):
        return problem.replace(**INVENTORY if name == "inventory+" else {}), _over_random(problem)
    yardstick = ohrl.Yardstick(problem)
    return problem.flat() if name.endswith("-") else problem, lambda p: yardstick(p).score


def methods():
    """Each method's settings to try: a sampler, and the options of its fit."""
    from benchmarks.rivals import posterior_sampling, r_max

    counted = {"learner": "lspi"}
    return {
        "ohrl": [("directed", {})],
        "R-max": [(r_max(known), counted) for known in (1, 3, 10)],
        "posterior sampling": [(posterior_sampling, counted)],
    }


def best_runs(run, ways, seeds, best=max):
    """A run for each seed, in the way that does best on the first three."""
    first = [[run(seed, *way) for seed in seeds[:3]] for way in ways]
    chosen = best(range(len(ways)), key=lambda k: np.median(first[k]))
    return first[chosen] + [run(seed, *ways[chosen]) for seed in seeds[3:]]


def scored(name, steps, seed, sampler, options):
    problem, score = task(name)
    return score(ohrl.fit(ohrl.collect(problem, steps, seed=seed, sampler=sampler), **options))


def needed(name, level, seed, sampler, options, runs=(800, 3_000, LADDER[-1])):
    """The first rung at which a run scores so much. A longer run extends a shorter one."""
    (problem, score), done = task(name), 0
    for most in runs:
        log = ohrl.collect(problem, most, seed=seed, sampler=sampler)
        for n in (n for n in LADDER if done < n <= most):
            if score(ohrl.fit(log.beginning(n), **options)) >= level:
                return n
        done = most
    return np.inf


TARGETS = [
    ("fleet", 300, 0.95),
    ("battery", 1_000, 0.97),
    ("inventory", 2_000, 0.9),
    ("deep_sea", 15_000, 0.95),
    ("taxi-", 2_500, 0.95),
    ("inventory+", 300, 0.99),
    ("battery+", 300, 0.97),
    ("taxi", 235, 0.95),
]


def targets(seeds, chosen):
    header("problem", "steps", "target", *(f"{name}: median (least)" for name in chosen))
    for name, steps, target in TARGETS:
        found = (best_runs(partial(scored, name, steps), ways, seeds) for ways in chosen.values())
        row(name, f"{steps:,}", target, *(f"{np.median(x):.3f} ({min(x):.2f})" for x in found))


def held_out(seeds, chosen):
    header("steps to 0.9", *chosen)
    for name in HELD_OUT:
        found = (best_runs(partial(needed, name, 0.9), way, seeds, min) for way in chosen.values())
        row(name, *(f"{np.median(x):,.0f}".replace("inf", f"over {LADDER[-1]:,}") for x in found))


def knowledge(seeds):
    """What each further statement about the inventory saves."""
    problem, score = task("inventory")
    parents = {"dynamics": {"stock": ["stock", "pipe"], "pipe": "action"}}
    stages = {"nothing": {}, "parents": parents, "equations": INVENTORY | {"reward": None}}
    header("stated", *(f"{n:,} steps" for n in (100, 300, 1_000)))
    for name, stated in (stages | {"equations and reward": INVENTORY}).items():
        logs = [ohrl.collect(problem.replace(**stated), 1_000, seed=seed) for seed in seeds]
        found = [[score(ohrl.fit(log.beginning(n))) for n in (100, 300, 1_000)] for log in logs]
        row(name, *(f"{x:.3f}" for x in np.median(found, axis=0)))


UNBUDGETED = [
    *("taxi", "taxi-", "resources", "frozen_lake_8x8", "river_swim", "deep_sea"),
    *("fleet", "battery", "battery+", "inventory", "inventory+"),
]


def stopping(seeds, names=UNBUDGETED):
    header("without a budget", "median steps", "most", "runs at 0.95", "median steps to 0.99")
    for name in names:
        (problem, score), runs = task(name), []
        for log in (ohrl.collect(problem, seed=seed) for seed in seeds):
            rungs = [n for n in LADDER if n < len(log)]
            early = (n for n in rungs if score(ohrl.fit(log.beginning(n))) >= 0.99)
            final = score(ohrl.fit(log))
            runs.append((len(log), final, next(early, len(log) if final >= 0.99 else np.inf)))
        steps, final, enough = np.transpose(runs)
        good = f"{np.sum(final >= 0.95)} of {len(runs)}"
        row(
            name,
            f"{np.median(steps):,.0f}",
            f"{steps.max():,.0f}",
            good,
            f"{np.median(enough):,.0f}",
        )


def _fleet(machines):
    env = {"id": "ohrl.domains.operations:ohrl/Fleet-v0", "kwargs": {"machines": machines}}
    return ohrl.Problem(
        gamma=0.95,
        state={f"m{i}": "0..3" for i in range(machines)},
        actions=["none", *(f"fix{i}" for i in range(machines))],
        allow={f"fix{i}": f"m{i} > 0" for i in range(machines)},
        env=env,
    )


def _learn_fleet(machines, seed):
    return ohrl.fit(ohrl.collect(_fleet(machines), 1_000, seed=seed))


def _fleet_value(machines, choose, episodes=1_000):
    """The mean return of 150 steps, with the same wear for every policy."""
    from ohrl.domains.operations import Fleet

    env, rng, value = Fleet(machines), np.random.default_rng(0), 0
    states = np.zeros((machines, episodes), dtype=np.int64)
    for time in range(150):
        states, reward = env.outcomes(states, choose(states.T), rng.random(states.shape) < 0.15)
        value += 0.95**time * reward.mean()
    return value


def _best_repairs(machines):
    """The optimal action in every state, by value iteration one machine at a time."""
    wear = 0.85 * np.eye(4) + 0.15 * np.eye(4)[[1, 2, 3, 3]]
    levels = np.indices([4] * machines, sparse=True)
    earned = [np.array([10.0, 9, 6, -5])[x] for x in levels]
    total, values = sum(earned), np.zeros([4] * machines)

    def worn(values):
        for axis in np.flatnonzero(np.array(values.shape) > 1):
            values = np.moveaxis(np.tensordot(wear, values, (1, axis)), 0, axis)
        return 0.95 * values

    for _ in range(40):  # the policy settles long before the values do
        repairs = (
            total - earned[i] - np.where(x == 3, 25, 8) + worn(values.take([0], i))
            for i, x in enumerate(levels)
        )
        values = (q := np.array([total + worn(values), *repairs])).max(axis=0)
    return q.argmax(axis=0)


def large_fleet(machines, seeds):
    best, rng = _best_repairs(machines), np.random.default_rng(1)
    optimum = _fleet_value(machines, lambda states: best[tuple(states.T)])
    random = _fleet_value(machines, lambda states: rng.integers(machines + 1, size=len(states)))
    header(f"{machines} machines, 1,000 steps: seed", "score", "CPU s", "peak MB")
    for seed in seeds:
        policy, seconds, megabytes = apart(_learn_fleet, machines, seed)
        value = _fleet_value(machines, lambda states, p=policy: p.decide(states * 1.0).action)
        row(
            seed,
            f"{(value - random) / (optimum - random):.3f}",
            f"{seconds:.0f}",
            f"{megabytes:.0f}",
        )


def main(quick: bool = False) -> None:
    seeds = range(FRESH, FRESH + (1 if quick else 20))
    targets(seeds, methods())
    knowledge(seeds[:10])
    stopping(seeds)
    large_fleet(6 if quick else 10, seeds)
    held_out(seeds, methods())
    stopping(seeds[:5], HELD_OUT)
