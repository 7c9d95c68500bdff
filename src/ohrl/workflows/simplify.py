"""Shortening a policy to a few if-then rules."""

import json
from contextlib import nullcontext
from typing import Any

from ohrl.errors import InputError, at, listed, notes
from ohrl.files import PathLike
from ohrl.learners.short_rule.shorten import shorten
from ohrl.logs.log import Log
from ohrl.logs.summary import Wanted
from ohrl.options import LEAVES, check_count
from ohrl.parallel import Workers
from ohrl.policy.policy import Policy, load_policy
from ohrl.policy.short_rule import ShortRule
from ohrl.problem.file import load_problem
from ohrl.problem.problem import Problem
from ohrl.tables.sources import is_path
from ohrl.workflows.problems import as_summary

MOST_LEAVES = 200


def simplify(
    policy: Policy | PathLike,
    log: Any = None,
    leaves: int = LEAVES,
    *,
    problem: Problem | PathLike | None = None,
) -> ShortRule:
    """A short rule that loses little against a policy. `str()` of it is an SQL `CASE`.

    It keeps to `[allow]` and the hierarchy in every state. Give it to `evaluate` to see its worth.

    Args:
        policy: A policy, or the path of its file.
        log: The rows on which the rule is to do well: a `Log`, or anything that `read_log` reads.
            Default: the states that the policy lists, each counted once.
        leaves: The most cases that the rule tells apart.
        problem: Says how to read the log. Default: the log's own, or the policy's.
    """
    check_count("leaves", leaves, 1)
    if leaves > MOST_LEAVES:
        raise InputError(f"{leaves:,} leaves are more than the limit, {MOST_LEAVES}")
    policy = load_policy(policy) if is_path(policy) else policy  # type: ignore[arg-type]
    if not isinstance(policy, Policy):
        raise InputError(f"give a policy or the path of its file, not a {type(policy).__name__}")
    if problem is None and isinstance(log, Log):
        problem = log.problem
    if problem is not None:
        _require_same_task(policy, load_problem(problem))
    if log is None or (isinstance(log, list | tuple) and not log):
        return shorten(policy, None, leaves)
    with nullcontext() if problem else at("read without a problem file, which --problem gives"):
        rows = as_summary(log, problem or policy.problem, Wanted(), Workers()).sample
    return shorten(policy, rows, leaves)


def _require_same_task(policy: Policy, problem: Problem) -> None:
    """Refuse a problem with other variables, or with rules that the short rule would ignore."""
    if missing := sorted(set(policy.problem.space.names) - set(problem.space.names)):
        raise InputError(f"the policy reads {listed(missing)}, which the problem lacks")
    given, own = (each.declared() for each in (problem, policy.problem))
    for key in ("allow", "tasks", "define"):
        # JSON makes lists of tuples, as the policy's file did.
        if (
            given[key]
            and len({json.dumps(x[key], sort_keys=True, default=list) for x in (given, own)}) > 1
        ):
            raise InputError(
                "the problem's rules are not those that the policy was fitted under; fit it again"
            )


def default_rule(policy: Policy, log: Log | None) -> ShortRule | None:
    """The rule for `policy.sql`. If none can be written, the policy still stands."""
    try:
        return shorten(policy, log)
    except InputError as error:
        notes.warning(f"policy.sql is not written: {error}")
        return None
