"""Where each action is allowed, as SQL that needs no problem file.

An action is allowed where `[allow]` permits it and a path of unfinished tasks leads to it.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import prod

import numpy as np
import polars as pl

from ohrl.arrays import Bools, States
from ohrl.errors import InputError
from ohrl.problem.expressions import MOST_TOKENS
from ohrl.problem.labels import Label, Labels, spelling
from ohrl.problem.problem import Problem

ALWAYS = "TRUE"
_MOST_CHARACTERS = 10 * MOST_TOKENS
_MOST_LISTED = 100
_MOST_STATES = 100_000


def permissions(problem: Problem) -> list[str]:
    """A condition for each action, with every defined name written out; `ALWAYS` if it needs none.

    They say nothing of states in which no action is allowed. Where some action needs none, they
    withhold the others for text that is not spelled as a label is, such as `public` for `Public`.
    """
    if ALWAYS not in (plain := _permissions(problem, {})):
        return plain
    return _permissions(
        problem, {n: v for n, v in _texts(problem).items() if len(v) <= _MOST_LISTED}
    )


def _texts(problem: Problem) -> dict[str, Labels]:
    """The labels of each variable that holds text."""
    return {
        v.name: v.labels for v in problem.space if v.labels and v.labels.series.dtype == pl.String
    }


def _permissions(problem: Problem, spelled: Mapping[str, Labels]) -> list[str]:
    nodes, tasks = problem.hierarchy.nodes, [(ALWAYS, ALWAYS)]
    for i, node in enumerate(nodes[1:], 1):
        until = None if node.until is None else _written(problem, node.until, node.parameters, {})
        called = _any_live(
            task for task, own in zip(tasks, nodes, strict=False) if i in own.subtasks
        )
        tasks.append((called, f"NOT COALESCE({until}, FALSE)" if until else ALWAYS))
    rules = [
        (rule.actions, _written(problem, rule.text, rule.parts, spelled)) for rule in problem.rules
    ]

    def permission(action: int) -> str:
        own = [
            f"({text})" if " OR " in text else text
            for governed, text in rules
            if action in governed
        ]
        offering = (task for task, node in zip(tasks, nodes, strict=True) if action in node.actions)
        return all_of([*own, _any_live(offering)])

    return [ALWAYS if free else permission(a) for a, free in enumerate(_always_allowed(problem))]


def all_of(conditions: Iterable[str]) -> str:
    """The condition that all of these hold."""
    text = " AND ".join(dict.fromkeys(c for c in conditions if c != ALWAYS)) or ALWAYS
    if len(text) > _MOST_CHARACTERS:
        raise InputError("the hierarchy has too many paths to be written as one SQL expression")
    return text


def any_of(conditions: Iterable[str]) -> str:
    """The condition that one of these holds."""
    distinct = list(dict.fromkeys(conditions))
    if ALWAYS in distinct:
        return ALWAYS
    return distinct[0] if len(distinct) == 1 else f"({' OR '.join(distinct)})"


def _written(
    problem: Problem, text: Label, parameters: Mapping[str, Label], spelled: Mapping[str, Labels]
) -> str:
    """A condition that holds where it does for ohrl, even if NaN stands for an unknown number."""
    nan_columns = frozenset(
        v.name
        for v in problem.space
        if v.type == "number" or (None in v.labels and v.labels.series.dtype.is_numeric())
    )
    scope = replace(problem.scope, parameters=parameters, nan_columns=nan_columns, spelled=spelled)
    return scope.written_out(spelling(text))


def _any_live(tasks: Iterable[tuple[str, str]]) -> str:
    """That one of some tasks is live. Each is given as where it is called, and where unfinished."""
    siblings: dict[str, list[str]] = {}
    for called, unfinished in tasks:
        siblings.setdefault(called, []).append(unfinished)
    return any_of(all_of([called, any_of(each)]) for called, each in siblings.items())


def implies_permission(problem: Problem, conditions: Iterable[str], action: int) -> bool:
    """Whether these SQL conditions, by what they say of text labels, ensure that it is allowed."""
    texts = _texts(problem).keys() & problem.conditions.reads
    naming = (c for c in conditions if " <> " not in c and " NOT " not in c)  # others pass any text
    tests = [test for test in map(pl.sql_expr, naming) if {*test.meta.root_names()} <= texts]
    if not tests or (listed := _rule_states(problem)) is None:
        return False
    problem, states = listed
    frame = problem.space.frame(states).select(holds=pl.all_horizontal(tests))
    holds = np.broadcast_to(frame["holds"].fill_null(False).to_numpy(), len(states))
    return bool(problem.allowed(states[holds])[:, action].all())


def _always_allowed(problem: Problem) -> Bools:
    """The actions that are allowed in every state, where the rules read few enough to try all."""
    if (listed := _rule_states(problem)) is None:
        return np.zeros(len(problem.actions), dtype=bool)
    allowed = listed[0].allowed(listed[1])
    return np.asarray(allowed[allowed.any(axis=1)].all(axis=0))


def _rule_states(problem: Problem) -> tuple[Problem, States] | None:
    """The problem with unknowns, and a state for each case that its rules can tell apart."""
    reads = problem.conditions.reads
    problem = problem.extended({name: [None] for name in reads})
    sizes = [len(v.labels) * (v.type == "list") if v.name in reads else 1 for v in problem.space]
    if not 0 < prod(sizes) <= _MOST_STATES:
        return None
    return problem, np.indices(sizes, dtype=np.float64).reshape(len(sizes), -1).T
