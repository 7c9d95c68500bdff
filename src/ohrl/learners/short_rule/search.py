"""A decision tree of few leaves and little regret: cost-sensitive classification.

Each state has a regret for each action, and a tree costs the total regret of its leaves' actions.
A larger tree is grown greedily, and dynamic programming finds its best subtree of the size allowed.
A split that lowers no regret may still prepare one that does, so growth also rewards purity, as
CART does. Several mixes of the two aims are tried. The result need not be the best of its size.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, product
from types import MappingProxyType
from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from ohrl.arrays import Bools, Floats, Ints
from ohrl.learners.short_rule.partition import Partition

Region: TypeAlias = Mapping[int, Bools]
"""The states that pass a test of each of some variables."""

_NEARLY = 0.98
"""A rounder threshold is taken if it gains this share of what the best one does."""
_OVERGROWTH = 4
_PURITY_WEIGHTS = (0.01, 0.3, 10.0)
_LEAF_PRICE = 0.005
"""The share of the best single action's regret that a leaf must save, in a tree of few leaves."""


@dataclass(eq=False)
class Subtree:
    """A leaf, or a test of one variable with a subtree for each answer."""

    rows: Ints
    action: int
    cost: float
    variable: int = -1
    test: Bools = field(default_factory=lambda: np.zeros(0, dtype=bool))
    """The cells that lead to the first child."""
    children: Sequence["Subtree"] = ()

    def walk(
        self, region: Region = MappingProxyType({}), path: tuple[int, ...] = ()
    ) -> Iterator[tuple["Subtree", Region, tuple[int, ...]]]:
        """Each node, depth first, with its region and the variables tested on the way to it."""
        yield self, region, path
        for child, test in zip(self.children, (self.test, ~self.test), strict=False):
            narrower = {**region, self.variable: test & region.get(self.variable, True)}
            yield from child.walk(narrower, (*path, self.variable))


def best_tree(partitions: Sequence[Partition], regret: Floats, leaves: int) -> Subtree:
    """A tree of at most this many leaves. `regret` has a row per state and a column per action."""
    search = _Grower(partitions, regret)
    grown = [search.grown(_OVERGROWTH * leaves, purity) for purity in _PURITY_WEIGHTS]
    price = grown[0].cost * min(_LEAF_PRICE, 1 / leaves**2)
    found = [
        (tree.cost + price * size, tree)
        for root in grown
        for size, tree in _pruned(root, leaves).items()
    ]
    return min(found, key=lambda pair: pair[0])[1]


def _pruned(root: Subtree, most: int) -> dict[int, Subtree]:
    """The cheapest subtree with each number of leaves."""
    best = {1: replace(root, children=())}
    if root.children:
        first, second = (
            (_pruned(child, most - 1) for child in root.children) if most > 1 else ({}, {})
        )
        for (m, a), (n, b) in product(first.items(), second.items()):
            if m + n <= most and (m + n not in best or a.cost + b.cost < best[m + n].cost):
                best[m + n] = replace(root, cost=a.cost + b.cost, children=(a, b))
    return best


class _Grower:
    """Greedy growth, from each cell's sums of the regrets and of the stakes on the best action."""

    def __init__(self, partitions: Sequence[Partition], regret: Floats) -> None:
        self._partitions, self._regret = partitions, regret
        self._starts = np.cumsum([0, *(len(own.filled) for own in partitions)])
        places = (
            np.reshape([c.codes for c in partitions], (len(partitions), len(regret))).T
            + self._starts[:-1]
        )
        rows, shape = len(partitions) * np.arange(len(regret) + 1), (len(regret), self._starts[-1])
        self._member = csr_array((np.ones(places.size), places.ravel(), rows), shape)
        best = regret.argmin(axis=1)[:, None] == np.arange(regret.shape[1])
        self._terms = np.hstack([regret, best * regret.mean(axis=1, keepdims=True)])

    def grown(self, leaves: int, purity: float) -> Subtree:
        """A tree that has always split the leaf where that gained most."""
        root, order = self._leaf(np.arange(len(self._regret))), count()
        waiting = [(-self._plan(root, purity), next(order), root)]
        for _ in range(leaves - 1):
            if (best := heapq.heappop(waiting))[0] >= 0:
                break
            node = best[2]
            passes = node.test[self._partitions[node.variable].codes[node.rows]]
            node.children = self._leaf(node.rows[passes]), self._leaf(node.rows[~passes])
            for child in node.children:
                heapq.heappush(waiting, (-self._plan(child, purity), next(order), child))
        return root

    def _leaf(self, rows: Ints) -> Subtree:
        costs = self._regret[rows].sum(axis=0)
        return Subtree(rows, int(costs.argmin()), float(costs.min()))

    def _plan(self, leaf: Subtree, purity: float) -> float:
        """Give a leaf its best test. Returns what that gains."""
        member, best = self._member[leaf.rows].T, 1e-9 * leaf.cost
        sums, filled = member @ self._terms[leaf.rows], member @ np.ones(len(leaf.rows))
        for j, own in enumerate(self._partitions if leaf.cost else ()):
            totals, present = (x[self._starts[j] : self._starts[j + 1]] for x in (sums, filled))
            tests, digits = own.tests(totals[:, : self._regret.shape[1]])
            inside, whole, passing = (
                tests @ totals,
                totals.sum(axis=0, keepdims=True),
                tests @ present,
            )
            gain = _merit(inside, purity) + _merit(whole - inside, purity) - _merit(whole, purity)
            gain *= (passing > 0) & (passing < present.sum())
            if gain.max() > best:
                chosen = np.lexsort((-gain, digits, gain < _NEARLY * gain.max()))[0]
                best, leaf.variable, leaf.test = gain.max(), j, tests[chosen] > 0
        return best if leaf.variable >= 0 else 0.0


def _merit(sums: Floats, purity: float) -> Floats:
    regret, stakes = np.ascontiguousarray(sums.T).reshape(2, -1, len(sums))
    gini = (stakes**2).sum(axis=0) / np.maximum(stakes.sum(axis=0), 1e-300)
    return np.asarray(purity * gini - regret.min(axis=0))
