"""Applying a policy to a table of states."""

import polars as pl

from ohrl.arrays import group, pack
from ohrl.errors import InputError, at
from ohrl.files import PathLike
from ohrl.logs.log import side_by_side
from ohrl.logs.states import read_states
from ohrl.policy.policy import Policy, load_policy
from ohrl.policy.rule import Rule
from ohrl.problem.labels import spelling
from ohrl.tables.sources import Source

MOST_VALUES = 200_000_000
_ADDED = ("action", "value", "basis")


def act(policy: Policy | PathLike, states: Source, *, all: bool = False) -> pl.DataFrame:
    """The table of states, in its own order, with `action`, `value` and `basis` added.

    Args:
        policy: A policy, or the path of its file.
        states: A file, a data frame or arrays, with a column for each variable and optionally
            `mask_<action>`. Another column that has an added name is kept as `given_<name>`.
        all: Add each action's value as `value_<action>`: empty where the action is not allowed, or
            has no evidence.
    """
    if isinstance(policy, Rule) or str(policy).lower().endswith(".sql"):
        raise InputError(
            "a rule has no values to show; give policy.npz, or run its SQL on the table, as with "
            "`table.with_columns(action=pl.sql_expr(str(rule)))`"
        )
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    read = read_states(states, policy.problem)
    if all and (cells := len(read.table) * len(policy.problem.actions)) > MOST_VALUES:
        raise InputError(
            f"{read.table.name}: its rows times the actions are {cells:,}, and the limit of --all "
            f"is {MOST_VALUES:,}; give the table in parts"
        )
    distinct, place, mask = read.states, read.place, read.mask
    if mask is not None:
        first, place = group(pack([place, *mask.T], [len(distinct)] + [2] * mask.shape[1]))
        distinct, mask = distinct[read.place[first]], mask[first]
    with at(read.table.name):
        decisions = policy.decide(distinct, mask, problem=read.problem)
    actions = policy.problem.actions
    wanted = [*_ADDED, *actions.parts]
    added = [c.gather(place) for c in decisions.columns(actions) if c.name in wanted]
    if all:
        pairs = zip(actions, decisions.q[place].T + 0.0, strict=True)
        added += [pl.Series(f"value_{spelling(a)}", q, nan_to_null=True) for a, q in pairs]
    clashing = {c.name for c in added} - set(policy.problem.space.names)
    own = [c.alias(f"given_{c.name}") if c.name in clashing else c for c in read.table.frame]
    return side_by_side([*own, *added])
