"""Estimating what a policy is worth, from a log or in the simulator."""

from math import inf
from pathlib import Path
from typing import Any

from ohrl.errors import InputError, at
from ohrl.evaluation.estimator import Shrink
from ohrl.evaluation.offline import estimate
from ohrl.evaluation.simulated import Simulated, simulate
from ohrl.evaluation.verdict import OffPolicy
from ohrl.logs.log import Log
from ohrl.logs.summary import Wanted
from ohrl.options import EPISODES, Options, check_count
from ohrl.parallel import Workers
from ohrl.policy.policy import Policy
from ohrl.policy.rule import Chooser, Override, Rule
from ohrl.problem.file import built_in
from ohrl.problem.problem import Problem
from ohrl.tables.sources import is_path
from ohrl.workflows.problems import as_summary, load_problem
from ohrl.workflows.ways import candidate_of, is_column, is_table, opened, way_of


def evaluate(
    policy: Any,
    problem: Any = None,
    log: Any = None,
    *,
    against: Any = None,
    episodes: int = EPISODES,
    seed: int = 0,
    shrink: Shrink = "auto",
    jobs: int = 1,
    scheduler: str | None = None,
    refit: Options | None = None,
) -> OffPolicy | Simulated:
    """A policy's value from a log, with a verdict; without a log, its value in the simulator.

    The problem and the log may come in either order, and a `Log` brings its own problem.

    Args:
        policy: A `Policy` or its file; a table of states and actions; an SQL expression for the
            action, in which `action` is the logged one; a function of `{variable: value}` that
            returns an action or `{action: chance}`; such chances for every state; or
            recommendations, as a column with an entry for each row of the log, or as its name.
        problem: A problem, a built-in name or a problem file. Default: the log's or the policy's.
        log: A `Log`, or anything that `read_log` reads.
        against: Another such policy. The gain is then over it, not over the logged behaviour.
        episodes: How many to run in the simulator; unused with a log.
        seed: Seeds the simulator, or the folds of a cross-fit.
        shrink: Pseudo-samples of the logged behaviour beside each of the policy's actions.
        jobs: Local processes that read the files and fit the folds of a cross-fit.
        scheduler: A Dask scheduler whose workers do that instead.
        refit: How the policy was learned, if that took objects which its file cannot hold.
    """
    check_count("episodes", episodes, 0)
    Options(shrink=shrink, seed=seed)
    workers = Workers(jobs=jobs, scheduler=scheduler)
    if _is_log(problem) and (log is None or not _is_log(log)):
        problem, log = log, problem
    policy, against = opened(policy), opened(against)
    if problem is None and not isinstance(log, Log):
        if not isinstance(policy, Policy | Rule):
            raise InputError("give the problem too; it says what the rule's names mean")
        problem = policy.problem
    if log is None or (isinstance(log, list | tuple) and not log):
        if not episodes:
            raise InputError(
                "with no log the policy is valued in the simulator, and 0 episodes give no value; "
                "ask for at least 1, or give a log"
            )
        problem = load_problem(problem)
        with at("against"):
            rival = None if against is None else _chooser(against, problem)
        return simulate(_chooser(policy, problem), problem, episodes, seed, against=rival)
    wanted = Wanted(inf) if is_column(policy) or is_column(against) else Wanted(marks=True)
    summary = as_summary(log, problem, wanted, workers)
    own = candidate_of(policy, summary, log, refit, workers)
    with at("against"):
        other = None if against is None else candidate_of(against, summary, log, None, workers)
    return estimate(own, summary, against=other, shrink=shrink, seed=seed, workers=workers)


def _is_log(given: Any) -> bool:
    """Whether this can only be meant as a log, not as a problem."""
    if is_path(given):
        return is_table(given) or (Path(given).is_dir() and str(given) not in built_in())
    return not isinstance(given, Problem | None)


def _chooser(given: Any, problem: Problem) -> Chooser:
    if isinstance(way := way_of(given, problem), Override):
        raise InputError("the rule reads the logged `action`, so it needs a log")
    return way
