"""Where a policy departs from the logged behaviour, and on how much evidence."""

from collections.abc import Container

import numpy as np
import polars as pl

from ohrl.arrays import Floats, Ints, group, sum_by
from ohrl.evaluation.candidates import chances_in
from ohrl.logs.log import Transitions, side_by_side
from ohrl.logs.summary import LogSummary
from ohrl.pages.blocks import Block, Section
from ohrl.policy.policy import BASES, Policy
from ohrl.words import number, plural

_TITLE = "Where the policy differs"
_FEW = 10


def differences_section(policy: Policy, summary: LogSummary) -> Section:
    """The changed decisions by pair of actions and, where states recur, by state."""
    action = chances_in(policy, log := summary.moves).argmax(axis=1)
    changed = np.flatnonzero(action[log.source] != log.action)
    sampled = [f"This is from {summary.sampled()}."] * (not (summary.whole or summary.counts))
    if not len(changed):
        return Section(_TITLE, ["The policy takes the logged action in every row.", *sampled])
    rows, other = int(log.rows.sum()), int(log.rows[changed].sum())
    said = (
        f"The policy would have decided otherwise in {other:,} of {plural(rows, 'row')} "
        f"({other / rows:.1%})."
    )
    blocks: list[Block] = [said, *sampled, _by_actions(log, action, changed, policy.reads)]
    if np.sum(np.bincount(log.source, log.rows) ** 2) >= 2 * rows:
        blocks += _by_state(policy, log, action)
    return Section(_TITLE, blocks)


def _by_actions(
    log: Transitions, action: Ints, changed: Ints, read: Container[str]
) -> pl.DataFrame:
    """Each change of one action for another, with the middle half of every number that is read."""
    labels, source = log.problem.actions, log.source[changed]
    one, pair = group(log.action[changed] * len(labels) + action[source])
    rows = np.bincount(pair, log.rows[changed]).astype(np.int64)
    columns = [
        labels.column("logged action", log.action[changed][one]),
        labels.column("policy's action", action[source][one]),
        pl.Series("rows", rows),
    ]
    for j, variable in enumerate(log.problem.space):
        if variable.type == "number" and variable.name in read:
            spans = _middle_halves(log.states[source, j], pair)
            columns.append(pl.Series(f"{variable.name}, middle half", spans))
    return side_by_side(columns)[np.argsort(-rows, kind="stable")]


def _middle_halves(values: Floats, pair: Ints) -> list[str]:
    """The range between the quartiles of the known values, for each pair of actions."""
    rows, known = np.bincount(pair), sum_by(pair, ~np.isnan(values), 0).astype(np.int64)
    values = values[np.lexsort((values, pair))]
    ends = [values[np.cumsum(rows) - rows + np.maximum(known - 1, 0) * k // 4] for k in (1, 3)]
    spans = zip(*ends, strict=True)
    return ["unknown" if np.isnan(a) else f"{number(a)} to {number(b)}" for a, b in spans]


def _by_state(policy: Policy, log: Transitions, action: Ints) -> list[Block]:
    """The states with changed decisions, first those where the policy's action is not usual."""
    labels, size = log.problem.actions, len(log.states)
    counts = log.rows_by_pair()
    own = counts[np.arange(size), action]
    changed, unusual = counts.sum(axis=1) - own, own < counts.max(axis=1)
    shown = np.lexsort((-changed, ~unusual))[: np.count_nonzero(changed)]
    offered = log.offered()
    mask = None if offered is None else offered[shown]
    problem, states = policy.problem.recode(log.problem, log.states[shown])
    decisions = policy.decide(states, mask, problem=problem, live=True)
    columns = [
        *log.problem.space.frame(log.states[shown]),
        pl.Series("rows", counts[shown].sum(axis=1)),
        labels.column("usual action", counts[shown].argmax(axis=1)),
        pl.Series("its samples", counts[shown].max(axis=1)),
        labels.column("policy's action", action[shown]),
        pl.Series("its samples here", own[shown]),
        pl.Series("margin", decisions.margin, nan_to_null=True),
        BASES.column("basis", decisions.basis),
    ]
    about = (
        f"Those rows lie in {plural(len(shown), 'state')}: {unusual.sum():,} where the policy's "
        f"action is not the usual one, listed first, and {np.count_nonzero(own[shown] < _FEW):,} "
        f"where it has fewer than {_FEW} samples. The margin is the lead that the learner saw over "
        "the next best action. The verdict is about the whole policy, not any single state."
    )
    return [about, side_by_side(columns)]
