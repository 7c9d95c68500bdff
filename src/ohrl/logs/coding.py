"""From cells to codes: the labels that a table adds to its problem, and the states in it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints, States, group, pack
from ohrl.logs.fields import Fields
from ohrl.problem.labels import Label, Labels
from ohrl.problem.problem import Problem
from ohrl.problem.space import StateSpace, Variable
from ohrl.tables import labels
from ohrl.tables.label_column import LabelColumn, found_labels

Undeclared: TypeAlias = dict[str | None, list[LabelColumn]]
"""The columns whose labels are not declared: by variable, and the action's under None."""


def undeclared(fields: Fields) -> Undeclared:
    """The columns whose labels must be found."""
    columns: Undeclared = {
        variable.name: [
            fields.label_column(fields.state[j]),
            *(fields.label_column(column, True) for column in fields.next_state[j : j + 1]),
        ]
        for j, variable in enumerate(fields.problem.space)
        if variable.type == "category"
    }
    if not fields.problem.actions_declared:
        columns[None] = [fields.label_column(fields.action, fields.closing)]
    return columns


def variable_codes(fields: Fields, variable: Variable, column: pl.Series) -> NDArray[Any]:
    """A variable's numbers or its labels' codes; NaN or −1 where it is unknown."""
    if variable.type == "number":
        return fields.table.numbers(column, optional=True)
    codes = fields.exact_codes(column, variable.labels)
    if codes is None:
        codes = fields.label_column(column, True).codes(list(variable.labels))
    unknown = variable.labels.get(None)
    return codes if unknown is None else np.where(codes == unknown, -1, codes)


def all_unknown(columns: Sequence[NDArray[Any]]) -> Bools:
    """The rows in which no variable has a value."""
    unknown = np.ones(len(columns[0]), dtype=bool)
    for codes in columns:
        unknown &= np.isnan(codes) if codes.dtype.kind == "f" else codes < 0
        if not unknown.any():
            break
    return unknown


def has_only_labels_of(fields: Fields, known: Problem) -> bool:
    """Whether every category and action here is spelled exactly as a label of `known`."""
    columns: list[tuple[pl.Series, Labels]] = []
    columns += [] if fields.problem.actions_declared else [(fields.action, known.actions)]
    for j, variable in enumerate(known.space):
        if variable.type == "category":
            columns += [
                (c, variable.labels) for c in (fields.state[j], *fields.next_state[j : j + 1])
            ]
    return all(fields.exact_codes(*pair) is not None for pair in columns)


def with_labels(
    problem: Problem, parts: Sequence[Undeclared], masked: Sequence[str] = ()
) -> Problem:
    """The problem extended by the labels in these columns, and by actions that only have masks."""
    found: dict[str | None, tuple[Label, ...]] = {}
    for name in parts[0]:
        known = (
            problem.actions
            if name is None
            else problem.space.variables[problem.space.index(name)].labels
        )
        columns = [column for part in parts for column in part[name]]
        values = found_labels(columns, list(known), unknowns=name is not None)
        found[name] = tuple(value for value in values if value is not None)
    actions = found.pop(None, ())
    if actions and set(map(str, actions)) < set(masked):
        actions = tuple(labels.found(masked).values())
    return problem.extended({str(name): values for name, values in found.items()}, actions)


def distinct_states(space: StateSpace, *parts: list[NDArray[Any]]) -> tuple[States, Ints]:
    """The states in equally long parts with a column per variable, and each row's place there.

    A code of −1 becomes that of the unknown, which `with_unknowns` adds to the problem. States
    with a number seldom repeat, so they are left as they come.
    """
    columns, sizes = list(map(np.concatenate, zip(*parts, strict=True))), list(space.sizes)
    for j, variable in enumerate(space):
        if variable.type != "number" and columns[j].min(initial=0) < 0:
            code = variable.labels.get(None)
            code, sizes[j] = sizes[j] if code is None else code, sizes[j] + 1
            columns[j] = np.where(columns[j] < 0, np.int64(code), columns[j])
    if not space.discrete:
        return np.stack(columns, axis=1, dtype=np.float64), np.arange(len(columns[0]))
    first, place = group(pack(columns, sizes))
    return np.stack([column[first] for column in columns], axis=1, dtype=np.float64), place


def with_unknowns(problem: Problem, states: States) -> Problem:
    """The problem with the label None for each variable that has a code beyond its labels here."""
    highest = zip(problem.space, states.max(axis=0, initial=0), strict=False)
    lacking = [v.name for v, code in highest if v.type != "number" and code >= len(v.labels)]
    return problem.extended({name: [None] for name in lacking if len(states)})
