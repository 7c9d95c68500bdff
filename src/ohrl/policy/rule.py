"""Ways of choosing actions that have no values behind them: tables, expressions and functions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import cycle, islice
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import polars as pl

from ohrl.arrays import Bools, Floats, Ints, States, find
from ohrl.blame import user_code
from ohrl.errors import InputError, at, notes
from ohrl.policy.policy import Policy
from ohrl.problem.actions import ACTION
from ohrl.problem.conditions import evaluate
from ohrl.problem.equations import with_inputs
from ohrl.problem.expressions import sql_literal, sql_name
from ohrl.problem.labels import is_unknown
from ohrl.problem.problem import Problem


@dataclass(frozen=True, eq=False)
class Rule:
    """A user's own way of acting. It is taken as written, whatever `[allow]` says."""

    inhibited: ClassVar[bool] = False

    problem: Problem
    written: Callable[[Problem, States], Floats]
    """Each action's chance (column) in each state (row); a row of zeros where it gives none."""
    mend: str
    """What to do about a state for which it gives none."""
    name: str = "the rule"
    _said: set[str] = field(default_factory=set)

    @classmethod
    def listing(cls, problem: Problem, states: States, action: Ints) -> Self:
        """The rule that takes these actions in these distinct states."""
        mend = "add the missing states, or"
        if numbers := [v.name for v in problem.space if v.type == "number"]:
            mend = f"a table matches only exact values of the number {numbers[0]!r}, so"
        mend += f" give the rule as an expression, such as {example(problem)}"
        order = np.argsort(problem.space.keys(states))
        return cls(problem, partial(_listed, states[order], action[order]), mend)

    @classmethod
    def calling(cls, problem: Problem, function: Callable[[dict[str, Any]], Any]) -> Self:
        """The rule of a function from `{variable: value}` to an action or `{action: chance}`."""
        return cls(problem, _Asked(function), "return an action there too")

    @classmethod
    def mixing(cls, problem: Problem, shares: Mapping[Any, float]) -> Self:
        """The rule that draws its action with the same chances in every state."""
        row = _row(problem, shares)
        return cls(problem, lambda _, states: np.tile(row, (len(states), 1)), "")

    def gap(self, problem: Problem, state: States, extent: str) -> InputError:
        """The error for a rule that is silent in `extent`, of which this state is an example."""
        where = problem.space.describe(state)
        return InputError(f"the rule has no action for {extent} {where}; {self.mend}")

    def chances(self, problem: Problem, states: States, mask: Bools | None) -> Floats:
        """As `written`, but kept to a simulator's mask. It says once what is unusual."""
        chances = self.written(problem, states)
        if mask is not None and (barred := (chances * ~mask).any(axis=1)).any():
            self._say(f"the mask overrules {self.name}'s action", problem, states[barred])
            left = (chances * mask)[barred]
            left[np.arange(len(left)), mask[barred].argmax(axis=1)] += ~left.any(axis=1)
            chances[barred] = left / left.sum(axis=1, keepdims=True)
        broken = states[(chances * ~problem.allowed(states)).any(axis=1)]
        self._say(
            f"{self.name} is scored as written, but its action is not allowed", problem, broken
        )
        return chances

    def _say(self, what: str, problem: Problem, states: States) -> None:
        if len(states) and what not in self._said:
            self._said.add(what)
            notes.warning(f"{what} in states such as {problem.space.describe(states[0])}")


@dataclass(frozen=True, eq=False)
class Override:
    """An expression that reads the logged `action`, so that it can change only part of a log."""

    problem: Problem
    expression: str

    def instead(self, problem: Problem, states: States) -> Ints:
        """Its action in each state (row), for each logged action (column); that one, for null."""
        frame, columns = problem.space.frame(states), []
        for logged in range(len(problem.actions)):
            codes = np.full(len(states), logged)
            taken = [problem.actions.column(ACTION, codes), *problem.actions.part_columns(codes)]
            action = _computed(self.expression, problem, frame.with_columns(taken))
            columns.append(np.where(action < 0, logged, action))
        return np.column_stack(columns)


Chooser: TypeAlias = Policy | Rule
"""Anything that can act on its own."""


def from_expression(problem: Problem, expression: str) -> Rule | Override:
    """The rule that takes the action which an SQL expression yields."""
    if set(_compiled(problem, expression).meta.root_names()) - set(problem.space.names):
        return Override(problem, expression)
    return Rule(problem, partial(_yielded, expression), "add an ELSE to its CASE")


def action_chances(
    chooser: Chooser, problem: Problem, states: States, mask: Bools | None, *, gaps: bool = False
) -> Floats:
    """Each action's chance (column) in states (rows) in which the episode goes on.

    States, mask and actions are in the codes of `problem`, which may differ from the chooser's.
    Where a rule gives no action, the row is 0 if `gaps` are allowed, and otherwise it is an error.
    """
    own, coded = chooser.problem.recode(problem, states)
    codes = problem.action_codes(chooser.problem)
    mask = None if mask is None else mask[:, codes]
    chances = np.zeros((len(states), len(problem.actions)))
    if isinstance(chooser, Policy):
        action = chooser.decide(coded, mask, problem=own, live=True).action
        chances[np.arange(len(states)), codes[action]] = action >= 0
        return chances
    chances[:, codes] = chooser.chances(own, coded, mask)
    if not gaps and (silent := ~chances.any(axis=1)).any():
        raise chooser.gap(own, coded[silent][0], "the state")
    return chances


def example(problem: Problem) -> str:
    """A rule written as an expression, in the problem's own words."""
    variable = min(problem.space, key=lambda variable: variable.type != "number")
    test = "< 10" if variable.type == "number" else f"= {sql_literal([*variable.labels, 'a'][0])}"
    first, second = map(sql_literal, [*problem.actions, "this", "that"][:2])
    return f"CASE WHEN {sql_name(variable.name)} {test} THEN {first} ELSE {second} END"


def certain(problem: Problem, action: Ints) -> Floats:
    """The chances of taking these actions for sure; none for −1."""
    return np.asarray(action[:, None] == np.arange(len(problem.actions)), dtype=np.float64)


def _listed(listed: States, action: Ints, problem: Problem, states: States) -> Floats:
    """Each action's probability in `states`, by a table of `listed` states and their actions."""
    row = find(problem.space.keys(listed), problem.space.keys(states))
    return certain(problem, np.append(action, -1)[row])


def _yielded(expression: str, problem: Problem, states: States) -> Floats:
    return certain(problem, _computed(expression, problem, problem.space.frame(states)))


def _computed(expression: str, problem: Problem, frame: pl.DataFrame) -> Ints:
    with at("the rule"):
        return problem.actions.codes(evaluate(_compiled(problem, expression), frame), "action")


@lru_cache(maxsize=1)
def _compiled(problem: Problem, expression: str) -> pl.Expr:
    """Remembered, since a simulator asks on every step."""
    return with_inputs(problem.scope, problem.actions, {}).compile(expression)


@dataclass
class _Asked:
    """A function, as `Rule.written`."""

    function: Callable[[dict[str, Any]], Any]
    repeats: int = 300
    """How often it is still to be asked twice, to see that it gives one answer."""

    def __call__(self, problem: Problem, states: States) -> Floats:
        rows = problem.space.frame(states).to_dicts()
        with user_code("your function failed"):
            answers = [self.function(dict(row)) for row in rows]
        for row, answer in islice(cycle(zip(rows, answers, strict=True)), self.repeats):
            self.repeats -= 1
            if (again := self.function(dict(row))) != answer and not is_unknown(again):
                raise InputError(
                    f"the function gave {answer!r} and then {again!r} for {row}; only a policy "
                    "without chance can be valued, or one that returns {action: chance}"
                )
        with at("the function"):
            return np.reshape([_row(problem, x) for x in answers], (-1, len(problem.actions)))


def _row(problem: Problem, answer: Any) -> Floats:
    """Each action's chance, from an action, `{action: chance}` or None."""
    row = np.zeros(len(problem.actions))
    if not isinstance(answer, Mapping) or answer.keys() & problem.actions.parts.keys():
        if not is_unknown(answer):
            row[problem.actions.code(answer, "action")] = 1
        return row
    for action, chance in answer.items():
        number = isinstance(chance, int | float | np.number)
        row[problem.actions.code(action, "action")] += chance if number else np.nan
    if not (row.min() >= 0 and abs(row.sum() - 1) < 1e-3):
        raise InputError(f"chances are numbers from 0 up that add up to 1, not {dict(answer)!r}")
    return np.asarray(row / row.sum())
