"""The logged behaviour policy, cloned as one classification tree.

A policy falls back on it where it lacks evidence. Each split is the one that most raises the
Dirichlet-multinomial marginal likelihood of the logged actions, less the nats that it takes to
describe. Growth stops where none does, so a behaviour that ignores the state gives a single leaf.

Every logged state counts alike, as in Kneser-Ney smoothing: a state without evidence resembles the
rare ones, and a much-visited state would otherwise speak for all its neighbours.

It does not use `ohrl.boosting`'s compiled trees, because every fit grows one, and loading them
takes longer than a tabular fit.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from ohrl.arrays import Bools, Floats, Ints, States, sum_by
from ohrl.boosting.bins import MOST_BINS, UNKNOWN, Bins, Codes
from ohrl.logs.counts import Counts
from ohrl.logs.log import Log
from ohrl.logs.rewards import sample_weights
from ohrl.problem.space import StateSpace
from ohrl.storage import Layout

_MOST_ROWS = 20_000
_MOST_NODES = 127
_FEW_STATES = 200
"""Fewer states share this many samples, so that a clear split among them still pays."""
_PRIOR = 0.5
"""Jeffreys's pseudo-count for each action."""

_SECTION = "behaviour"
_LAYOUT = Layout(_SECTION, "variable", "goes_right", "left", "probability")


@dataclass(frozen=True, eq=False)
class BehaviourTree:
    """Each array has a row per node, and a node's children come after it."""

    bins: Bins
    variable: Ints
    goes_right: Bools
    """Per bin of the variable."""
    left: Ints
    """The left child, which the right one follows; 0 in a leaf."""
    probability: Floats
    """Per action."""

    def __call__(self, space: StateSpace, states: States) -> Floats:
        """The probability of each action (column) in each state (row)."""
        node = np.zeros(len(states), dtype=np.int64)
        if self.left[0]:
            codes = self.bins.encode(space, states)
            while len(rows := np.flatnonzero(self.left[node] > node)):
                at = node[rows]
                node[rows] = self.left[at] + self.goes_right[at, codes[rows, self.variable[at]]]
        return self.probability[node]

    def stored(self) -> dict[str, Any]:
        """Its entries in a policy file."""
        return _LAYOUT.dump(self) | {f"{_SECTION}.{k}": v for k, v in self.bins.dump().items()}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self | None:
        """The tree that `stored` gave these entries. A policy of format 1 has none."""
        own = {k.removeprefix(f"{_SECTION}."): v for k, v in stored.items() if _SECTION in k}
        return cls(Bins.load(own), **_LAYOUT.load(stored)) if own else None


def behaviour_of(log: Log | Counts) -> BehaviourTree:
    """The tree of a log's actions, grown breadth first."""
    if isinstance(log, Log):
        weight = sample_weights(log)
    else:
        weight = log.rewards.weight if log.rewards.repeats else log.rewards.rows.astype(np.float64)
    weight, some = _evened(log.source, weight), np.arange(len(weight))
    if len(some) > _MOST_ROWS:
        some = np.random.default_rng(0).choice(some, _MOST_ROWS, replace=False)
    space, actions = log.problem.space, len(log.problem.actions)
    states, action, weight = log.states[log.source[some]], log.action[some], weight[some]
    codes = (bins := Bins.of(space, states)).encode(space, states)
    nodes, waiting = [], [(np.arange(len(some)), np.full(actions, 1 / actions))]
    for rows, parent in waiting:
        counts = sum_by(action[rows], weight[rows], actions)
        probability, split = (counts + parent) / (counts.sum() + 1), None
        if len(waiting) < _MOST_NODES and np.count_nonzero(counts) > 1:
            split = _best_split(bins, codes[rows], action[rows], weight[rows])
        if split is None:
            nodes.append((0, np.zeros(MOST_BINS, dtype=bool), 0, probability))
        else:
            nodes.append((*split, len(waiting), probability))
            right = split[1][codes[rows, split[0]]]
            waiting += [(rows[~right], probability), (rows[right], probability)]
    return BehaviourTree(bins, *map(np.array, zip(*nodes, strict=True)))


def _evened(state: Ints, weight: Floats) -> Floats:
    """Row weights under which each state counts as one sample; as several, if states are few."""
    visits = sum_by(state, weight, 0)
    most = max(_FEW_STATES / np.count_nonzero(visits), 1)
    return np.asarray(weight * most / np.maximum(visits, most)[state])


def _best_split(bins: Bins, codes: Codes, action: Ints, weight: Floats) -> tuple[int, Bools] | None:
    """The variable and the bins that go right, if any split is worth its description."""
    present, action = np.unique(action, return_inverse=True)
    best, split = np.log(len(bins.sizes)), None
    for j, size in enumerate(bins.sizes):
        cell = codes[:, j].astype(np.int64) * len(present) + action
        counts = sum_by(cell, weight, size * len(present)).reshape(size, -1)
        sides, nats = _candidates(counts, bins.ordered[j])
        right, whole = sides @ counts, counts.sum(axis=0)
        gain = _evidence(right) + _evidence((whole - right).clip(0)) - _evidence(whole) - nats
        if gain.max() > best:
            best, side = gain.max(), np.zeros(MOST_BINS, dtype=bool)
            side[:size] = sides[gain.argmax()]
            unseen = np.append(~counts.any(axis=1), np.ones(MOST_BINS - size, dtype=bool))
            unseen[UNKNOWN + 1 :] &= not bins.ordered[j]
            side[unseen] = 2 * right[gain.argmax()].sum() > whole.sum()
            split = j, side
    return split


def _candidates(counts: Floats, ordered: bool) -> tuple[Bools, Floats]:
    """Sets of bins (rows) that may go right, and the nats that it takes to name each."""
    every, used = np.arange(len(counts)), np.flatnonzero(counts.any(axis=1))
    if ordered:
        above = every > used[:, None]
        sides = np.vstack([above, above | (every == UNKNOWN)]) if used[0] == UNKNOWN else above
        return sides, np.full(len(sides), np.log(len(sides)))
    by_usual_action = counts.argmax(axis=1) == np.arange(counts.shape[1])[:, None]
    nats = np.repeat([np.log(len(used)), len(used) * np.log(2)], [len(used), counts.shape[1]])
    return np.vstack([every == used[:, None], by_usual_action]), nats


def _evidence(counts: Floats) -> Floats:
    """The log marginal likelihood of the actions that are counted along the last axis."""
    prior = _PRIOR * counts.shape[-1]
    each = (gammaln(counts + _PRIOR) - gammaln(_PRIOR)).sum(axis=-1)
    return np.asarray(each + gammaln(prior) - gammaln(counts.sum(axis=-1) + prior))
