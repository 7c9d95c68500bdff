"""A policy that fits on a page: an SQL `CASE`, and the tree that it spells out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ohrl.policy.rule import Rule, from_expression
from ohrl.problem.labels import Label
from ohrl.problem.problem import Problem


class Taken(NamedTuple):
    """An action that some of a leaf's rows get, with their shares as in `Branch`."""

    action: int
    rows: float
    gain: float | None


@dataclass(frozen=True)
class Branch:
    """One answer to a test of the tree. Branches are listed depth first."""

    depth: int
    condition: str
    action: int | None
    """What a leaf does, wherever that is allowed; None for a branch that divides further."""
    rows: float
    """Its share of the log's rows, or without a log of the policy's states."""
    gain: float | None
    """Its share of the rule's gain over the logged actions, by the policy's values."""
    taken: Sequence[Taken] = ()
    """What a leaf's rows really get: the first of these that is allowed."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ShortRule(Rule):
    """A few if-then rules that keep to `[allow]` and the hierarchy. `str()` gives the SQL."""

    sql: str
    leaves: int
    """The most leaves that it was allowed."""
    fitted: Mapping[str, Any]
    """How the full policy was fitted, so that `evaluate` can recognise the rows and cross-fit."""
    branches: Sequence[Branch] = field(default=())

    @classmethod
    def of(cls, problem: Problem, sql: str, **rest: Any) -> "ShortRule":
        """The rule that does what the SQL says."""
        rule = from_expression(problem, sql)
        assert isinstance(rule, Rule)
        return cls(problem, rule.written, rule.mend, sql=sql, **rest)

    def __str__(self) -> str:
        return self.sql

    def __repr__(self) -> str:
        return f"<ShortRule for {self.problem.name!r}:\n{self.sql}>"

    def act(self, state: Mapping[str, Any]) -> Label | dict[str, Label] | None:
        """The action in a state given as `{variable: value}`; None if the state is terminal."""
        problem, states = self.problem.encode([self.problem.space.values_of(state)])
        if problem.is_terminal(states)[0]:
            return None
        return problem.actions.decode(np.argmax(self.written(problem, states)))
