"""Comparing methods on one problem, over budgets of samples and over seeds."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import ohrl
from ohrl.errors import InputError, at, unknown
from ohrl.files import PathLike, exclusive
from ohrl.options import EPISODES, SAMPLES, check_count
from ohrl.parallel import Workers
from ohrl.problem.problem import Problem
from ohrl.research.learning_curves import Comparison, Curves
from ohrl.research.methods import (
    ImportedMethod,
    Method,
    built_in,
    default_methods,
    from_scratch,
    learned_at_budgets,
)
from ohrl.research.run_cache import cached_runs, clear_cache
from ohrl.research.scoring import Scorer
from ohrl.simulate.loading import with_registration
from ohrl.tables.write import table_bytes
from ohrl.workflows.cache_key import cache_key
from ohrl.workflows.collect import name_of
from ohrl.workflows.problems import load_problem
from ohrl.workflows.results import require_no_edited_tables, write_tables
from ohrl.workflows.simulator_version import simulator_version


def compare(
    problem: Problem | PathLike,
    methods: str | Iterable[str | Method] | Mapping[str, str | Method] | None = None,
    budgets: int | Iterable[int] = SAMPLES,
    *,
    seeds: int = 10,
    seed: int = 0,
    out: PathLike | None = None,
    keep: PathLike | None = None,
    exact: bool = True,
    episodes: int = EPISODES,
    overwrite: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    **options: Any,
) -> Comparison:
    """Run each method with each seed, and value what it has learned at each budget.

    Args:
        problem: A problem with a simulator, a built-in name or a problem file.
        methods: Built-in names, `module:name`, or your own `method(problem, samples, seed)`;
            a dict gives them labels. Default: ohrl's own method and the baselines that suit.
        budgets: Numbers of samples; or only the largest, for 100, 200, 500, 1,000, … up to it.
        seeds: How many runs each method gets.
        seed: The first run's seed; the others count up from it.
        out: A folder for `report.html`, `curves.csv`, `runs.csv` and `runs/`.
        keep: The folder that keeps finished runs for the next call. Default: `runs/` in `out`.
        exact: Value policies in the simulator's published model, if there is one.
        episodes: Otherwise, the episodes to simulate for each value.
        overwrite: Make the saved runs again, and replace files that were edited.
        jobs: How many local processes to use; -1 means one for each core.
        scheduler: The address of a Dask scheduler, whose workers are used instead.
        **options: The fields of `Options`, for `ralp` and the methods named after a sampler.
    """
    problem, workers = load_problem(problem), Workers(jobs=jobs, scheduler=scheduler)
    chosen = _methods_by_label(default_methods(problem) if methods is None else methods, options)
    for name, count, least in (("seeds", seeds, 1), ("seed", seed, 0), ("episodes", episodes, 1)):
        check_count(name, count, least)
    sizes, folder = _sorted_budgets(budgets), None if out is None else Path(out)
    cache = folder and folder / "runs" if keep is None else Path(keep)
    if folder and not overwrite:
        require_no_edited_tables(folder, ["curves.csv", "runs.csv"])
    with exclusive(folder / "curves.csv") if folder else nullcontext():
        scorer = Scorer(problem, exact, episodes)
        if overwrite and cache:
            clear_cache(cache)
        result = _run_all(scorer, chosen, sizes, range(seed, seed + seeds), cache, workers)
        if folder:
            from ohrl.research.comparison_page import comparison_page

            tables = {"curves.csv": result.table(), "runs.csv": result.runs()}
            files = {name: table_bytes(table, name) for name, table in tables.items()}
            files["report.html"] = comparison_page(result).html().encode()
            write_tables(folder, files, overwrite)
    return result


def _methods_by_label(given: Any, options: Mapping[str, Any]) -> dict[str, Method | ImportedMethod]:
    known, chosen = built_in(options), dict[str, Method | ImportedMethod]()
    listed = [given] if isinstance(given, str) or callable(given) else given
    pairs = listed.items() if isinstance(listed, Mapping) else [(name_of(m), m) for m in listed]
    for name, method in pairs:
        if str(name) in chosen:
            raise InputError(f"two methods are called {name!r}; list each once, or label them")
        if isinstance(method, str) and ":" in method:
            method = ImportedMethod(method, Path.cwd())
            method.found()
        elif not callable(method):
            if str(method) not in known:
                raise unknown("method", method, known)
            method = known[method]
        chosen[str(name)] = method
    if not chosen:
        raise InputError("give at least one method")
    return chosen


def _sorted_budgets(budgets: int | Iterable[int]) -> list[int]:
    listed = list(budgets) if isinstance(budgets, Iterable) else [budgets]
    if not listed:
        raise InputError("give at least one budget")
    for budget in listed:
        check_count("budgets", budget, 1)
    if not isinstance(budgets, Iterable):
        steps = (lead * 10**zeros for zeros in range(2, len(str(budgets))) for lead in (1, 2, 5))
        listed += [step for step in steps if step < budgets]
    return sorted({int(budget) for budget in listed})


@dataclass(frozen=True)
class _MethodRun:
    """One method with one seed."""

    scorer: Scorer
    name: str
    method: Method | ImportedMethod
    budgets: Sequence[int]
    seed: int

    def __call__(self) -> list[tuple[float, int, float]]:
        """At each budget: the value, the steps that valuing took, and the seconds of learning."""
        problem, points = self.scorer.problem, []
        method = _imported(self.method)
        if problem.env and isinstance(problem.env.id, gym.Env):
            method = from_scratch(method)  # valuing would disturb a run in the one environment
        with at(f"{self.name}, seed {self.seed}"):
            start = time.process_time()
            for learned in learned_at_budgets(method, problem, self.budgets, self.seed):
                seconds = time.process_time() - start
                points.append((*self.scorer.value(learned, self.seed), seconds))
                start = time.process_time()
            if len(points) != len(self.budgets):
                raise InputError(
                    f"`curve` must yield once for each budget, not {len(points)} times"
                )
        return points


def _imported(method: Method | ImportedMethod) -> Method:
    return method.found() if isinstance(method, ImportedMethod) else method


def _shared_key(scorer: Scorer, budgets: list[int]) -> str | None:
    """A cache key for all that the runs have in common, ohrl's own source included."""
    problem = scorer.problem
    assert problem.env is not None
    if not (version := simulator_version(problem))["state"]:
        return None
    simulator = replace(problem.env, folder=None), version
    return cache_key(
        ohrl, problem.declared(), problem.features, simulator, scorer.episodes, budgets
    )


def _run_all(
    scorer: Scorer,
    methods: Mapping[str, Method | ImportedMethod],
    budgets: list[int],
    seeds: range,
    cache: Path | None,
    workers: Workers,
) -> Comparison:
    problem = scorer.problem
    runs = [
        _MethodRun(scorer, name, m, budgets, seed) for seed in seeds for name, m in methods.items()
    ]
    shared = _shared_key(scorer, budgets) if cache else None
    method_keys = {name: shared and cache_key(shared, _imported(m)) for name, m in methods.items()}
    keys = [(key := method_keys[run.name]) and cache_key(key, run.seed) for run in runs]
    what = f"runs of {next(iter(methods)) if len(methods) == 1 else f'{len(methods)} methods'}"
    job = with_registration(problem.env, _MethodRun.__call__)
    done = cached_runs(job, runs, keys, cache, workers, f"{problem.name}, {what}")
    values, steps, seconds = np.reshape(done, (len(seeds), len(methods), -1, 3)).transpose(
        3, 1, 0, 2
    )
    yardstick, scores = scorer.yardstick, None
    if yardstick and yardstick.score(0) is not None:
        scores = np.vectorize(yardstick.score)(values).round(12) + 0.0
    curves = {
        name: Curves(budgets, values[k], None if scores is None else scores[k], seconds[k])
        for k, name in enumerate(methods)
    }
    optimum = yardstick.optimum if yardstick else None
    return Comparison(
        scorer.problem.name, seeds, curves, optimum, scorer.episodes, int(steps.sum())
    )
