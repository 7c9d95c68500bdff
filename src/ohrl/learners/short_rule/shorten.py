"""The short rule that loses least against a policy, by that policy's own action values.

The loss is Σ (Q(s, π(s)) − Q(s, rule(s))) over the log's rows. Each leaf names one action. Where
that is not allowed, the rule takes the first allowed action of a fixed order, which ends the SQL.
The search knows this, so no leaf is spent on what the rules already say.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, States
from ohrl.errors import InputError
from ohrl.learners.short_rule.partition import Partition, partition
from ohrl.learners.short_rule.search import Subtree, best_tree
from ohrl.learners.short_rule.spelling import case_expression
from ohrl.logs.folds import thinned
from ohrl.logs.log import Log
from ohrl.logs.rewards import sample_weights
from ohrl.options import LEAVES
from ohrl.policy.policy import Decisions, Policy
from ohrl.policy.short_rule import Branch, ShortRule, Taken
from ohrl.problem.permissions import ALWAYS
from ohrl.problem.problem import Problem

_MOST_ROWS = 30_000
_TIE = 1e-3
"""An action that ties with the policy's has this share of the mean regret. At γ = 1 it may loop."""


class _WeightedStates(NamedTuple):
    """The states in which the rule is to do well, coded for `problem`."""

    problem: Problem
    states: States
    taken: Floats
    """The weight of the rows that took each action (column) there."""
    offered: Bools | None


def shorten(policy: Policy, log: Log | None = None, leaves: int = LEAVES) -> ShortRule:
    """The rule for the log's rows or, without a log, for the states that the policy lists."""
    problem, states, taken, offered = _listed(policy) if log is None else _logged(policy, log)
    decisions = policy.decide(states, offered, problem=problem)
    if not (acting := (decisions.action >= 0) & taken.any(axis=1)).any():
        raise InputError("there is no state in which the policy acts; give a log of its task")
    regret, allowed = _regrets(decisions)[acting], problem.allowed(states, offered)[acting]
    states, taken = states[acting], taken[acting]
    weight = taken.sum(axis=1, keepdims=True)
    order = _fallback_order(regret, weight * allowed)
    instead = order[allowed[:, order].argmax(axis=1)]
    outcome = np.where(allowed, np.arange(len(order)), instead[:, None])  # of naming each action
    cost = weight * np.take_along_axis(regret, outcome, axis=1)

    columns = zip(problem.space, states.T, strict=True)
    partitions = [partition(v, column) for v, column in columns if v.name in policy.reads]
    tree = best_tree(partitions, cost, leaves)
    _name_allowed_actions(tree, cost, weight * allowed)
    gains = 0 * cost if log is None else (taken * regret).sum(axis=1, keepdims=True) - cost
    branches = _branches(tree, partitions, weight[:, 0] / weight.sum(), gains, outcome, order)
    sql = case_expression(problem, tree, partitions, order)
    return ShortRule.of(problem, sql, leaves=leaves, fitted=policy.fitted, branches=branches)


def _logged(policy: Policy, log: Log) -> _WeightedStates:
    log = thinned(log, _MOST_ROWS, 0)
    visited, place = np.unique(log.source, return_inverse=True)
    problem, states = policy.problem.recode(log.problem, log.states[visited])
    actions = log.problem.actions.extended(problem.actions)
    own = [actions.code(label) for label in problem.actions]
    taken = np.zeros((len(visited), len(actions)))
    np.add.at(taken, (place, log.action), sample_weights(log))
    mask = log.offered() if len(log.problem.actions) == len(actions) else None
    offered = None if mask is None else mask[visited][:, own]
    return _WeightedStates(problem, states, taken[:, own], offered)


def _listed(policy: Policy) -> _WeightedStates:
    states = policy.values.states[:: len(policy.values.states) // _MOST_ROWS + 1]
    taken = np.ones((len(states), len(policy.problem.actions)))
    return _WeightedStates(policy.problem, states, taken, None)


def _regrets(decisions: Decisions) -> Floats:
    """What each action loses against the policy's. One without a value is among the worst."""
    regret = np.maximum(decisions.value[:, None] - decisions.q, 0)
    losses = regret[np.isfinite(regret) & (regret > 0)]
    usual, bad = (losses.mean(), np.quantile(losses, 0.9)) if len(losses) else (1, 1)
    regret = np.where(np.isfinite(regret), regret, np.nan)
    worst = np.fmax.reduce(regret, axis=1, initial=bad, keepdims=True)
    regret = np.where(np.isnan(regret), worst, regret + _TIE * usual)
    regret[np.arange(len(regret)), decisions.action] = 0
    return regret


def _fallback_order(regret: Floats, weight: Floats) -> Ints:
    """The actions by their mean regret where they are allowed; those never allowed come last."""
    total = weight.sum(axis=0)
    return np.lexsort(((weight * regret).sum(axis=0) / np.maximum(total, 1e-300), total == 0))


def _name_allowed_actions(tree: Subtree, cost: Floats, allowed: Floats) -> None:
    """Among the actions that do equally well in a leaf, name the one that is most often allowed."""
    for leaf in (node for node, _, _ in tree.walk() if not node.children):
        costs = cost[leaf.rows].sum(axis=0)
        leaf.action = int(np.lexsort((-allowed[leaf.rows].sum(axis=0), costs))[0])


def _branches(
    tree: Subtree,
    partitions: Sequence[Partition],
    rows: Floats,
    gains: Floats,
    outcome: Ints,
    order: Ints,
) -> list[Branch]:
    """The tree as it is drawn. `gains` and `outcome` have a column for each action named."""
    gain, branches = np.zeros(len(gains)), []
    for node, _, _ in tree.walk():  # a leaf comes after its ancestors, so its own action stays
        gain[node.rows] = gains[node.rows, node.action]

    def shares(some: Ints) -> tuple[float, float | None]:
        return float(rows[some].sum()), float(gain[some].sum() / total) if total > 0 else None

    total = gain.sum()
    for node, region, path in tree.walk():
        condition = partitions[path[-1]].sql(region[path[-1]]) if path else ALWAYS
        taken = outcome[node.rows, node.action]
        actions = [] if node.children else dict.fromkeys([node.action, *order.tolist()])
        parts = [Taken(a, *shares(node.rows[taken == a])) for a in actions if a in taken]
        action = None if node.children else node.action
        branches.append(Branch(len(path), condition, action, *shares(node.rows), parts))
    return branches
