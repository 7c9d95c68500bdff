"""Tables of states: to be decided by a policy, or with the actions of a rule of the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints, States, group
from ohrl.errors import InputError
from ohrl.logs.coding import (
    all_unknown,
    distinct_states,
    variable_codes,
    with_labels,
    with_unknowns,
)
from ohrl.logs.fields import Fields, expected_columns
from ohrl.logs.order import positions
from ohrl.problem.problem import Problem
from ohrl.problem.space import STEP, Variable
from ohrl.tables import cells, labels
from ohrl.tables.computed import mentioned, reads_other_rows
from ohrl.tables.label_column import LabelColumn
from ohrl.tables.sources import Source
from ohrl.tables.table import Table, read_table


@dataclass(frozen=True)
class StateTable:
    """A table with a state in each row."""

    table: Table
    problem: Problem
    """It knows any label that only this table has."""
    states: States
    place: Ints
    """Each row's position in `states`."""
    mask: Bools | None
    """For each row, the actions that the columns `mask_<action>` offer."""


def read_states(source: Source, problem: Problem) -> StateTable:
    """Read each variable as a log would give it, or else from the column of its name."""
    return _states(Fields(read_table(source, expected_columns(problem)), problem), rule=False)


def _has_parts(fields: Fields) -> bool:
    """Whether the table gives the action part by part, under the parts' own names."""
    parts = fields.problem.actions.parts
    return bool(parts) and not fields.problem.log.action and all(map(fields.table.find, parts))


def read_rule(source: Source, problem: Problem) -> tuple[Problem, States, Ints]:
    """A table of states and actions: the problem with its labels, each state once, and its action.

    A row with an empty action, as a terminal state has in `policy.csv`, says nothing.
    """
    fields = Fields(read_table(source, expected_columns(problem)), problem)
    read, table = _states(fields, rule=True), fields.table
    if (column := fields.default("action")) is None or _has_parts(fields):
        column = fields.action
    written = fields.label_column(column, cells.missing_label(column))
    problem = read.problem
    if not problem.actions_declared:
        problem = with_labels(problem, [{None: [written]}])
    action = written.among(list(problem.actions))
    if not len(rows := np.flatnonzero(action >= 0)):
        raise InputError(f"{table.name}: the rule has no row with an action")
    states = read.states[read.place[rows]]
    one, place = group(problem.space.keys(states))
    if (clash := action[rows] != action[rows[one]][place]).any():
        i = int(np.argmax(clash))
        first, second = sorted([int(rows[i]), int(rows[one[place[i]]])])
        raise InputError(
            f"{table.where(first)} and {table.where(second)} give different actions for the state "
            f"{problem.space.describe(states[i])}; keep one"
        )
    return problem, states[one], action[rows[one]]


def _states(fields: Fields, rule: bool) -> StateTable:
    """The table's distinct states, each row's place among them, and the mask.

    `rule` says that the table gives a rule's actions, and is not one to act on.
    """
    space = fields.problem.space
    columns = {variable.name: _column(fields, variable, rule) for variable in space.observed}
    categories = [variable.name for variable in space if variable.type == "category"]
    problem = with_labels(
        fields.problem, [{n: [fields.label_column(columns[n])] for n in categories}]
    )
    codes = [
        variable_codes(fields, variable, columns[variable.name])
        for variable in problem.space.observed
    ]
    _refuse_units(fields.table, codes)
    if space.horizon:
        codes.append(_steps(fields, rule))
    states, place = distinct_states(problem.space, codes)
    mask = fields.mask("mask", problem.actions, False)
    return StateTable(fields.table, with_unknowns(problem, states), states, place, mask)


def _refuse_units(table: Table, codes: Sequence[NDArray[Any]]) -> None:
    """Refuse a first row that alone has no known variable, and holds only dashes for "no unit"."""
    if len(table) > 1 and np.flatnonzero(all_unknown(codes)).tolist() == [0]:
        written = {str(cell).strip() for cell in table.frame.row(0) if cell is not None} - {""}
        if written and written <= set("-–—"):
            raise InputError(
                f"{table.where(0)} seems to be a row of units; delete it, or if it is a state in "
                "which nothing is known, write NA in its cells"
            )


def _column(fields: Fields, variable: Variable, rule: bool) -> pl.Series:
    """A variable's values: computed as `[log]` says if the table has the inputs, else by name."""
    table, name = fields.table, variable.name
    text, own = fields.state_entries.get(name, name), table.find(name)
    inputs = fields.inputs(text)
    if text != name and own is None and not mentioned(text, {})[0]:  # a constant
        return fields.entry(f"state.{name}", text)
    if reads_other_rows(text, fields.problem.define):
        inputs = inputs if _has_episodes(fields) and (own is None or own in inputs) else set()
    if text == name or not inputs or (own in inputs and _is_computed(fields, variable, rule)):
        return table.column(name)
    return fields.entry(f"state.{name}", text)


def _is_computed(fields: Fields, variable: Variable, rule: bool) -> bool:
    """Whether a column that has both a variable's name and its input's holds the variable.

    It does in a policy's own table, and where all its cells are the variable's labels, unless
    those are numbers in a table to act on: these could just as well be inputs.
    """
    if {"margin", "samples", "basis"} <= set(fields.table.frame.columns):
        return True
    if variable.type == "number" or not variable.labels:
        return rule
    written = fields.label_column(fields.table.column(variable.name), True)
    labelled = min(labels.match(written.present(), list(variable.labels)), default=0) >= 0
    return labelled and (rule or not variable.labels.series.dtype.is_numeric())


def _has_episodes(fields: Fields) -> bool:
    """Whether the table has the columns that put a log's rows in order."""
    mapping = fields.problem.log
    texts = [mapping.episode or "episode", *filter(None, [mapping.time])]
    return all(map(fields.inputs, texts))


def _steps(fields: Fields, rule: bool) -> Ints:
    """Each row's `step`: from its column, or by counting the rows of each episode."""
    table, variable = fields.table, fields.problem.space.variables[-1]
    if table.find(STEP) is None and not fields.inputs(fields.state_entries.get(STEP, STEP)):
        if fields.problem.horizon == 1:
            return np.zeros(len(table), dtype=np.int64)
        if (counted := _counted_steps(fields)) is None:
            raise InputError(
                f"{table.name}: with a horizon the table needs a column {STEP!r}, with the number "
                "of decisions already taken, from 0; or each episode's rows from its first"
            )
        return LabelColumn.of(table, pl.Series(STEP, counted)).among(list(variable.labels))
    step = LabelColumn.of(table, column := _column(fields, variable, rule)).among(
        list(variable.labels)
    )
    if column.name == table.find(STEP) and _counts_from_one(fields, step):
        raise InputError(
            f"{table.name}: {column.name!r} seems to count from 1, and must count from 0; subtract "
            f'1, or write state.{STEP} = "{STEP} - 1" under [log] and fit again'
        )
    return step


def _counted_steps(fields: Fields) -> Ints | None:
    """Each row's position in its episode; None unless episodes seem to be there from the start.

    They do not if each has just one row, or if the clock counts decisions and some start late.
    """
    if not _has_episodes(fields):
        return None
    episode, order = fields.sequence()
    step = positions(np.diff(episode[order], prepend=-1) != 0)[np.argsort(order)]
    if (time := fields.get("time")) is not None and not fields.table.missing(time).any():
        times = next(iter(fields.table.times(time).values()), step)
        counts = times.max(initial=0) <= (fields.problem.horizon or 0) + 1
        if counts and not any(np.array_equal(times, step + first) for first in (0, 1)):
            return None
    return step if step.any() or not len(step) else None


def _counts_from_one(fields: Fields, step: Ints) -> bool:
    """Whether the steps lack 0, and either run from 1 in every episode or span 1 to the horizon."""
    if not len(step) or step.min() != 1:
        return False
    counted = _counted_steps(fields)
    whole = counted is not None and np.array_equal(step, counted + 1)
    return bool(whole or step.max() == fields.problem.horizon)
