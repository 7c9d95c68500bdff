"""Checking what the problem states against a log. A statement that fails is set aside.

An equation fails on a single row that it gets wrong. Each model tests the lists of parents itself.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from ohrl.arrays import Bools, Floats, Ints, States, group
from ohrl.errors import listed
from ohrl.logs.log import Log
from ohrl.words import number, plural

REWARD_TOLERANCE = 1e-4
"""How far a reward may lie from its equation, as a share of the largest reward."""
_MOST_NOISE_VALUES = 256


@dataclass
class Statements:
    """The equations that a log bears out."""

    after: States
    """Each transition's next state. Where an ending hid it, the equations supply it."""
    variables: list[int] = field(default_factory=list)
    reward: bool = False
    objections: list[str] = field(default_factory=list)
    """A sentence on each statement that was set aside."""


def check_equations(log: Log) -> Statements:
    """Test the equations under `[dynamics]`, and that of the reward."""
    problem, before = log.problem, log.states[log.source]
    found = Statements(log.states[log.target])
    if problem.horizon:
        found.after[:, -1] = np.minimum(before[:, -1] + 1, problem.horizon)
    hidden = log.unexplained_endings() & (log.source == log.target)
    for name, equation in problem.equations.next.items():
        if objection := _lacks_noise(log, f"[dynamics] {name}", equation):
            found.objections.append(objection)
            continue
        variable = problem.space.variables[j := problem.space.index(name)]
        given = problem.equations.next_values(name, before, log.action, log.noise)
        slack = _slack(before[:, j], found.after[:, j]) if variable.type == "number" else 0
        unknown = _unknown(log, found.after, {*equation.meta.root_names(), f"next_{name}"})
        if (wrong := ~(np.abs(given - found.after[:, j]) <= slack) & ~hidden & ~unknown).any():
            row = int(wrong.argmax())
            shown = "no value of it" if np.isnan(given[row]) else repr(variable.decode(given[row]))
            logged = repr(variable.decode(found.after[row, j]))
            found.objections.append(_refuted(log, f"[dynamics] {name}", wrong, shown, logged))
        else:
            found.variables.append(j)
            found.after[:, j] = np.where(np.isnan(given), found.after[:, j], given)
    if problem.equations.reward is not None:
        objection = _lacks_noise(log, "reward", problem.equations.reward) or _wrong_reward(
            log, found.after
        )
        found.reward = not objection
        found.objections += [objection] if objection else []
    return found


def _slack(before: Floats, after: Floats) -> float:
    """How far a number may lie from its equation: a little of its changes, and single precision."""
    before, after = np.nan_to_num(before), np.nan_to_num(after)
    return float(0.01 * np.abs(after - before).mean() + 1e-6 * np.abs(after).max())


def _unknown(log: Log, after: States, names: set[str]) -> Bools:
    """Whether each transition lacks the value of one of these names, and so can refute nothing."""
    space = log.problem.space
    following = space.frame(after).select(pl.all().name.prefix("next_"))
    every = [
        *space.frame(log.states[log.source]),
        *following,
        *([] if log.noise is None else log.noise),
    ]
    lacking = [column.is_null().to_numpy() for column in every if column.name in names]
    return np.asarray(np.any([np.zeros(len(log), dtype=bool), *lacking], axis=0))


def _wrong_reward(log: Log, after: States) -> str:
    """The note that sets the reward's equation aside, or "" if every row agrees with it."""
    given = log.problem.equations.rewards(log.states[log.source], log.action, after, log.noise)
    known = ~np.isnan(log.reward) & ~_unknown(log, after, log.problem.equations.reads([], True))
    tolerance = REWARD_TOLERANCE * np.abs(log.reward[known]).max(initial=0)
    if not (wrong := known & ~(np.abs(given - log.reward) <= tolerance)).any():
        return ""
    row = int(wrong.argmax())
    return _refuted(log, "reward", wrong, number(given[row]), number(log.reward[row]))


def _lacks_noise(log: Log, place: str, equation: pl.Expr) -> str:
    """The note that sets an equation aside if it reads noise that the log lacks, or else ""."""
    revealed = [] if log.noise is None else [c.name for c in log.noise if c.count()]
    read = equation.meta.root_names()
    absent = [n for n in log.problem.equations.noise_parents if n in read and n not in revealed]
    return f"{place} is set aside and learned: the log lacks {listed(absent)}" if absent else ""


def _refuted(log: Log, place: str, wrong: Bools, given: str, logged: str) -> str:
    """The note that the statement at `place` fails on the `wrong` rows, quoting the first."""
    return (
        f"{place} is set aside and learned: {plural(int(wrong.sum()), 'sample')} of {len(log):,} "
        f"disagree. At {describe_step(log, int(wrong.argmax()))} it gives {given}, "
        f"but the sample has {logged}"
    )


def describe_step(log: Log, row: int) -> str:
    """A transition's place, action and state, for a message."""
    state, action = log.states[log.source[row]], log.problem.actions[log.action[row]]
    return f"{log.where(row)}, action {action!r} in {log.problem.space.describe(state)},"


def code_noise(values: pl.Series) -> tuple[list[Any], Ints]:
    """The distinct values in order, and each row's. Too many numbers are rounded to quantiles."""
    if values.dtype.is_numeric() and values.n_unique() > _MOST_NOISE_VALUES:
        ordered, rank = values.drop_nulls().sort(), values.rank("min") - 1
        width = len(ordered) / _MOST_NOISE_VALUES
        values = ordered.gather((((rank / width).floor() + 0.5) * width).cast(pl.Int64))
    codes = values.rank("dense").fill_null(0).to_numpy().astype(np.int64)
    first, place = group(codes)
    return values[first].to_list(), place


def noise_in_use(log: Log) -> list[pl.Series]:
    """The logged noise that any equation reads, even one set aside, or that is named a parent."""
    equations = log.problem.equations
    used = equations.reads(list(equations.next), reward=True).union(*equations.parents.values())
    return [] if log.noise is None else [column for column in log.noise if column.name in used]


def parents_refuted(log: Log, place: str, row: int, reason: str) -> str:
    """The note that sets the list of parents at `place` aside, quoting a row."""
    return f"{place} is set aside and learned: at {describe_step(log, row)} and elsewhere, {reason}"
