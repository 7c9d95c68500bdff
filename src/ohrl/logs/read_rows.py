"""Checking the cells of a log's table, and turning them into arrays."""

import numpy as np
import polars as pl

from ohrl.arrays import Bools, Floats, Ints, States
from ohrl.errors import InputError
from ohrl.logs.coding import all_unknown, distinct_states, variable_codes
from ohrl.logs.fields import Fields
from ohrl.logs.layout import LogLayout
from ohrl.logs.order import read_ids, read_times, row_ids
from ohrl.logs.rows import Rows
from ohrl.problem.expressions import quoted
from ohrl.problem.problem import Problem
from ohrl.problem.space import STEP
from ohrl.problem.toml import toml_text
from ohrl.tables import cells, numbers
from ohrl.tables.dates import Readings
from ohrl.tables.table import MissingValue

_ROUNDING = 1e-6


def read_rows(fields: Fields, problem: Problem, layout: LogLayout, file: int) -> Rows:
    """Check and code every cell. `problem` knows all the labels; `file` is the table's position."""
    table, optional, closing = fields.table, fields.optional, fields.closing
    action = _actions(fields, problem)
    nowhere = np.zeros(len(table), dtype=bool)
    terminated, truncated = (
        table.flags(optional[key], closing) if key in optional else nowhere
        for key in ("terminated", "truncated")
    )
    states, source, target = _states(fields, problem, terminated, truncated)
    groups = optional.get(
        "group", table.frame.get_column(layout.guessed.get("group", ""), default=None)
    )
    times, untimed = _times(fields, layout)
    return Rows(
        states=states,
        id=row_ids(table, file),
        source=source,
        target=target,
        action=action,
        reward=np.zeros(len(table))
        if fields.reward is None
        else table.numbers(fields.reward, True),
        terminated=terminated,
        truncated=truncated,
        episode=read_ids(table, optional["episode"]) if "episode" in optional else None,
        times=times,
        untimed=untimed,
        step=_steps(fields),
        probability=_probability(fields, action, len(problem.actions)),
        mask=fields.mask("mask", problem.actions, closing),
        next_mask=fields.mask("next_mask", problem.actions, closing | terminated | (target < 0)),
        group=None if groups is None else read_ids(table, groups, "group"),
        weight=_amounts(fields, "weight", closing),
        duration=_amounts(fields, "duration", True),
        noise=_noise(fields),
    )


def _actions(fields: Fields, problem: Problem) -> Ints:
    """Each row's action. The refusal of an empty one gives the entry that would fill it in."""
    table, column = fields.table, fields.action
    if (codes := fields.exact_actions(problem)) is not None:
        return codes.astype(np.int64)
    try:
        return fields.label_column(column, fields.closing).among(list(problem.actions))
    except MissingValue as error:
        values, value = column.filter(~cells.missing(column)).head(100), "'none'"
        if len(values) and cells.plain(values).is_in(list(cells.TRUTH)).all():
            value = "false"
        elif np.isfinite(numbers.parse(values, table.dialect)).all():
            value = "0"
        name = column.name if table.find(column.name) is None else quoted(column.name)
        entry = f"action = {toml_text(f'coalesce({name}, {value})')}"
        advice = f"if such a cell is the action {value}, write under [log]: {entry}"
        raise InputError(f"{error}, or {advice}") from None


def _states(
    fields: Fields, problem: Problem, terminated: Bools, truncated: Bools
) -> tuple[States, Ints, Ints]:
    """The states, and each row's source and target there; −1 for a row without a next state."""
    space, size = problem.space.observed, len(fields.table)
    before = [
        variable_codes(fields, v, column) for v, column in zip(space, fields.state, strict=True)
    ]
    after = [
        variable_codes(fields, v, column)
        for v, column in zip(space, fields.next_state, strict=False)
    ]
    if not after:
        return *distinct_states(space, before), np.full(size, -1)
    if (absent := all_unknown(after)).any():
        excused = fields.closing | terminated
        if all_unknown(before)[~fields.closing].any():  # so that is a state, too
            absent &= excused
        elif not ("episode" in fields.optional or problem.log.ends or problem.horizon == 1):
            complaint = "{} gives no next state, though the row is not marked as an ending"
            with fields.table.reading(first := fields.next_state[0]):
                cells.refuse(first, absent & ~(excused | truncated), complaint)
        after = [np.where(absent, a, b) for a, b in zip(before, after, strict=True)]
    if fields.step is not None and fields.table.find(name := f"next_{STEP}"):
        # `Log.frame` repeats the state, and so its step, where an ending has no next state.
        absent |= terminated & (fields.table.numbers(name, True) == _steps(fields))
    states, place = distinct_states(space, before, after)
    place[size:][absent] = -1
    return states, place[:size], place[size:]


def _times(fields: Fields, layout: LogLayout) -> tuple[Readings | None, Bools]:
    """The times, and the rows without one. Only times that sort the rows must be readable."""
    table, column = fields.table, fields.optional.get("time")
    sorting, untimed = column is not None and layout.ordered, np.zeros(len(table), dtype=bool)
    if column is None:
        column = table.frame.get_column(layout.guessed.get("time", ""), default=None)
    if column is None:
        return None, untimed
    if not sorting or fields.closing.any():
        untimed = table.missing(column) & (fields.closing | (not sorting))
    try:
        return read_times(table, column, untimed), untimed
    except InputError:
        if sorting:
            raise
        return None, untimed


def _steps(fields: Fields) -> Ints | None:
    """Each row's `step`, where a column gives it."""
    if fields.step is None:
        return None
    step, horizon = fields.table.numbers(fields.step), fields.problem.horizon or 0
    with fields.table.reading(fields.step):
        wrong = (step % 1 != 0) | (step < 0) | (step > horizon - 1 + fields.closing)
        complaint = (
            f"{{}} is not a step from 0 to {horizon - 1}; if the column counts from 1, write "
            'state.step = "step - 1" under [log]'
        )
        cells.refuse(fields.step, wrong, complaint)
    return step.astype(np.int64)


def _amounts(fields: Fields, key: str, optional: Bools | bool) -> Floats | None:
    """The weights or the durations, if the log has them. A difference of dates is in days."""
    if (column := fields.optional.get(key)) is None:
        return None
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 86_400e6
    amounts = fields.table.numbers(column, optional)
    with fields.table.reading(column):
        cells.refuse(column, amounts < 0, f"{{}} is negative, so it cannot be a {key}")
    return amounts


def _noise(fields: Fields) -> pl.DataFrame | None:
    """The noise inputs, as numbers, truth values or text; null where the log lacks one."""
    if not fields.problem.noise:
        return None
    table, columns = fields.table, {}
    for name in fields.problem.noise:
        column = fields.noise.get(name, pl.Series([None] * len(table), dtype=pl.Float64))
        named = name in fields.noise and table.find(column.name) is not None
        columns[name] = fields.entry(f"noise.{name}", quoted(column.name)) if named else column
    return pl.DataFrame(columns)


def _probability(fields: Fields, action: Ints, actions: int) -> Floats | None:
    """The logged action's chance, from a number or from a list over all actions; NaN if missing."""
    if (column := fields.optional.get("probability")) is None:
        return None
    with fields.table.reading(column):
        if (lists := cells.as_lists(column)) is not None:
            complaint = f"{{}} does not give one probability for each of the {actions} actions"
            cells.refuse(column, (lists.list.len() != actions) & pl.Series(action >= 0), complaint)
            column = lists.list.get(pl.Series(action), null_on_oob=True).alias(column.name)
    chance = fields.table.numbers(column, optional=True)
    with fields.table.reading(column):
        complaint = "{} is not the probability of an action that was taken: above 0, and at most 1"
        cells.refuse(column, ((chance <= 0) | (chance > 1 + _ROUNDING)) & (action >= 0), complaint)
    return np.minimum(chance, 1) if (chance > 1).any() else chance
