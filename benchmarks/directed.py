"""The directed sampler against polled sampling, MAXQ and Q-learning, and on a million states."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np

import ohrl
from benchmarks.errands import errands
from benchmarks.timing import apart, header, row, timed
from ohrl.domains.resources import resources_problem
from ohrl.evaluation.exact import shown_score
from ohrl.research.methods import PAPER, Offline, built_in
from ohrl.research.scoring import Scorer

LEVELS = (0.95, 0.99)
FRESH = 1_000
"""The first seed to report on, for runs and errands. The sampler was tuned on lower ones."""


class Judge(Scorer):
    """Exact scores in one problem."""

    def __call__(self, policy):
        return self.yardstick.score(self.value(policy)[0])

    def needed(self, method, seed, budgets, levels=LEVELS):
        """The first of the budgets at which one run scores each level; inf if none does."""
        found = []
        for budget, policy in zip(budgets, method.curve(self.problem, budgets, seed), strict=True):
            reached = sum(self(policy) >= np.array(levels))
            found += [budget] * (reached - len(found))
            if len(found) == len(levels):
                break
        return found + [np.inf] * (len(levels) - len(found))


def ladder(least, most, ratio=1.12):
    rungs = np.arange(int(np.log(most / least) / np.log(ratio)) + 1)
    return (least * ratio**rungs).astype(int).tolist()


def shown(number, digits=0):
    return f"{number:,.{digits}f}" if np.isfinite(number) else "not reached"


def against_polled(judge, seed):
    """Steps to each level, for each sampler. One seed gives one log, so a longer run extends it."""
    for most in (700, 2_000, 20_000):
        if np.isfinite(ours := judge.needed(Offline("directed"), seed, ladder(150, most))).all():
            break
    return [*ours, *judge.needed(Offline("polled", **PAPER), seed, ladder(150, 50_000))]


def steps(seeds):
    header("problem", *(f"{w} to {x}" for x in LEVELS for w in ("directed", "polled", "ratio")))

    def report(name, runs):
        ours, theirs = np.median(runs, axis=0).reshape(2, -1)
        cells = [(shown(a), shown(b), shown(b / a, 1)) for a, b in zip(ours, theirs, strict=True)]
        row(name, *cells[0], *cells[1])

    for name in ("taxi", "resources", "resources-two-halls", "resources-parallel"):
        judge = Judge(ohrl.load_problem(name))
        report(name, [against_polled(judge, seed) for seed in seeds])
    runs = [against_polled(Judge(errands(seed)), 0) for seed in seeds]
    report(f"{len(runs)} random errands", runs)


def seconds(seeds):
    """Each method runs afresh for just the steps that it needs on that seed, in turn."""
    judge, methods = Judge(ohrl.load_problem("resources")), built_in()
    online = ladder(2_000, 200_000, 1.2)
    budgets = {"directed": ladder(150, 2_000)} | dict.fromkeys(
        ["maxq", "maxq-tuned", "maxq-tuned-polled", "q-learning", "q-learning-tuned"], online
    )
    runs = {name: [] for name in budgets}
    for seed in seeds:
        for name, rungs in budgets.items():
            [needed] = judge.needed(methods[name], seed, rungs, LEVELS[:1])
            if np.isfinite(needed):
                runs[name].append((needed, timed(methods[name], judge.problem, needed, seed)[1]))
            else:
                runs[name].append((np.inf, np.inf))
    header("method on `resources`", "steps to 0.95", "CPU seconds")
    for name, (needed, cpu) in ((name, np.median(run, axis=0)) for name, run in runs.items()):
        row(name, shown(needed), shown(cpu, 2))


def large_problem(size):
    return resources_problem(size=size, stock=4, quotas=(4, 4), gamma=0.99)


def _learn(size, samples, seed, path):
    log = ohrl.collect(large_problem(size), samples, seed=seed)
    (policy := ohrl.fit(log)).save(path)
    return len(policy.values.plan.states), len(log)


def _score(size, path):
    judge = Judge(large_problem(size))
    return len(judge.yardstick.model.states), judge(ohrl.load_policy(path))


def large(size, budgets, seeds):
    """Learning and scoring each get a process, since scoring holds the whole true model."""
    header("nominal states", "reachable", "planned", "steps", "score", "CPU s", "MB", "MB to score")
    for samples, seed in product(budgets, seeds):
        with tempfile.TemporaryDirectory() as folder:
            learned, cpu, megabytes = apart(
                _learn, size, samples, seed, path := Path(folder) / "policy.npz"
            )
            (reachable, score), _, scoring = apart(_score, size, path)
        counts = map(shown, (np.prod(large_problem(size).space.sizes), reachable, *learned))
        row(*counts, shown_score(score), *map(shown, (cpu, megabytes, scoring)))


def main(quick: bool = False) -> None:
    seeds = range(FRESH, FRESH + (2 if quick else 20))
    steps(seeds)
    seconds(seeds[: 1 if quick else 5])
    large(*((8, [2_000], seeds[:1]) if quick else (32, [None], seeds[:5])))
