"""A tree as an SQL `CASE` that keeps to the problem's rules.

There is a line for each leaf, without the tests that earlier lines have settled. The last lines try
the actions in a fixed order, so the first action of that order needs no line for its leaves.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np

from ohrl.arrays import Bools, Ints
from ohrl.learners.short_rule.partition import Partition
from ohrl.learners.short_rule.search import Region, Subtree
from ohrl.problem.expressions import sql_literal
from ohrl.problem.permissions import ALWAYS, all_of, implies_permission, permissions
from ohrl.problem.problem import Problem
from ohrl.problem.syntax import SyntaxNode, parse


def case_expression(
    problem: Problem, tree: Subtree, partitions: Sequence[Partition], order: Ints
) -> str:
    """The SQL that takes each leaf's action or, if that is barred, the first allowed one."""
    allowed, leaves = permissions(problem), _Leaves(tree, partitions)
    lines = []
    for action in order[:0:-1]:
        paths, permission = list(leaves.paths(action)), allowed[action]
        if permission == ALWAYS or all(implies_permission(problem, p, action) for p in paths):
            leaves.settle(action)
            permission = ALWAYS
        said = _conjuncts(parse(permission))
        whens = [all_of(c for c in path if not _conjuncts(parse(c)) <= said) for path in paths]
        if permission != ALWAYS and len(whens) > 1:  # so that it is written once
            whens = ["(" + "\n     OR ".join(whens) + ")"]
        lines += [(all_of([when, permission]), action) for when in whens]
    lines += [(allowed[action], action) for action in order]
    last = len(list(takewhile(lambda line: line[0] != ALWAYS, lines[:-1])))
    label = [sql_literal(action) for action in problem.actions.series]
    whens = [f"  WHEN {when} THEN {label[action]}" for when, action in lines[: max(last, 1)]]
    return "\n".join(["CASE", *whens, f"  ELSE {label[lines[last][1]]}", "END"])


def _conjuncts(node: SyntaxNode) -> set[SyntaxNode]:
    """The tests that a condition joins with AND."""
    if node.form != "logic" or {"or", "not"} & {*node.parts}:
        return {node}
    return {part for part in node.parts if isinstance(part, SyntaxNode)}


class _Leaves:
    """The leaves of a tree, and which of them earlier lines have dealt with."""

    def __init__(self, tree: Subtree, partitions: Sequence[Partition]) -> None:
        ends = [(node.action, region) for node, region, _ in tree.walk() if not node.children]
        self._partitions, self._regions = partitions, [region for _, region in ends]
        self._action = np.array([action for action, _ in ends])
        self._cells = [
            np.array([region.get(j, True) & own.filled for region in self._regions])
            for j, own in enumerate(partitions)
        ]
        self._settled = np.zeros(len(ends), dtype=bool)

    def settle(self, action: int) -> None:
        """Note that no state of this action's leaves gets past its lines."""
        self._settled |= self._action == action

    def paths(self, action: int) -> Iterator[list[str]]:
        """Lists of conditions that cover the action's leaves, and no other unsettled leaf."""
        waiting = self._action == action
        others = ~waiting & ~self._settled
        while waiting.any():
            region = dict(self._regions[int(waiting.argmax())])
            for j in list(region):
                for wider in self._partitions[j].widenings(region[j]):
                    if not (self._meeting({**region, j: wider}) & others).any():
                        region[j] = wider | region[j]
                        break
            yield [self._partitions[j].sql(test) for j, test in region.items()]
            waiting &= np.any(
                [(self._cells[j] & ~test).any(axis=1) for j, test in region.items()], axis=0
            )

    def _meeting(self, region: Region) -> Bools:
        return np.asarray(np.all([self._cells[j] @ test for j, test in region.items()], axis=0))
