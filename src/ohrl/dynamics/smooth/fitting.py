"""Fitting a `SmoothModel` to a log, and checking the problem's lists of parents on the way."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ohrl.abstraction.relevance import find_abstractions
from ohrl.arrays import Bools, Floats, Ints
from ohrl.dynamics.smooth.density import Density
from ohrl.dynamics.smooth.inputs import Encoding
from ohrl.dynamics.smooth.model import ENDING, LAST_REWARD, REWARD, Learned, SmoothModel
from ohrl.dynamics.smooth.surface import Surface
from ohrl.dynamics.smooth.table import StepTable
from ohrl.dynamics.smooth.targets import MOST_CLASSIFIERS, Choice, Number
from ohrl.dynamics.stated import check_equations, code_noise, noise_in_use, parents_refuted
from ohrl.errors import InputError
from ohrl.logs.folds import thinned
from ohrl.logs.log import Log

MOST_ROWS = 30_000
"""A longer log is thinned to about so many transitions."""
MOST_MIXED_VARIABLES = 40
_REACH = 10
"""A number strays no farther from its logged range than so many times that range."""
_SIGNIFICANT, _NOTABLE = 4.0, 0.05
"""Other inputs must lower the held-out error by so many standard errors, and by this share."""


def obstacle(log: Log) -> str:
    """Why the log cannot be modelled, or nothing."""
    reasons = {
        f"at most {MOST_MIXED_VARIABLES} variables": len(log.problem.space) > MOST_MIXED_VARIABLES,
        "every number to be known": np.isnan(log.states).any(),
        "steps of equal length": log.duration is not None,
        "samples of equal weight": log.weight is not None and np.ptp(log.weight) > 0,
        "a known reward": np.isnan(log.reward).all(),
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def fit_model(
    log: Log, rng: np.random.Generator, abstract: bool = True, earlier: SmoothModel | None = None
) -> tuple[SmoothModel, list[str]]:
    """The model, and a sentence on each statement that the log contradicts.

    `earlier` was fitted to a beginning of the log, and speeds up the search.
    """
    if reason := obstacle(log):
        raise InputError(f"with numbers, the model learner needs {reason}; use --learner trees")
    log = thinned(log, MOST_ROWS, 0)
    abstractions, abstraction, contradictions = find_abstractions(log, abstract)
    steps = _Learning(log, abstractions.relevant[abstraction], earlier)
    columns, results, table = steps.columns(), steps.results(), steps.table
    states = log.states[np.union1d(log.source, log.target)]
    encoding, numbers = steps.encoding(table.state, states), table.sizes[table.state] == 0
    model = SmoothModel(
        table,
        abstractions,
        steps.statements.variables,
        steps.statements.reward,
        columns,
        results,
        steps.offers(),
        states,
        log.states[log.source[log.first_steps()]],
        _bounds(log),
        Surface.of(states, np.flatnonzero(np.isin(table.after, list(columns)) & numbers)),
        Density.of(encoding, log),
        Density.of(encoding, log[log.terminated]),
        rng,
    )
    return model, [c.describe(log.problem) for c in contradictions] + steps.notes


def _bounds(log: Log) -> Floats:
    """How far each variable can go. An extreme at which arrivals pile up is a wall."""
    bounds = []
    for size, logged in zip(log.problem.space.sizes, log.states.T, strict=True):
        values = np.r_[logged[np.unique(log.source)], logged[log.target]]
        ends, reach = np.array([values.min(), values.max()]), _REACH * np.ptp(values)
        found, counts = np.unique(logged[log.target], return_counts=True)
        beside = np.r_[0, counts, 0][[2, -3]]
        walls = (found[[0, -1]] == ends) & (counts[[0, -1]] >= 2 * beside)
        bounds.append([0, size - 1] if size else ends + ~walls * [-reach, reach])
    return np.array(bounds, dtype=np.float64).T


class _Learning:
    """A log as the rows of a `StepTable`, from which each part of the model is learned."""

    def __init__(self, log: Log, relevant: Bools, earlier: SmoothModel | None) -> None:
        self._log, self._relevant = log, relevant
        self._earlier: dict[Any, Learned] = (
            {**earlier.columns, **earlier.results} if earlier else {}
        )
        self._encodings: dict[tuple[bytes, bytes], Encoding] = {}
        """Parts with the same inputs share them, so that a step computes them once."""
        self.statements = stated = check_equations(log)
        self.notes = list(stated.objections)
        self._noise = [column for column in noise_in_use(log) if column.count()]
        noise = {c.name: code_noise(c.fill_null(c.drop_nulls().mode().min())) for c in self._noise}
        self.table = table = StepTable(log.problem, {k: coded[0] for k, coded in noise.items()})
        self._rows = table.opening(log.states[log.source], log.action, relevant)
        for j, (_, codes) in zip(table.noise, noise.values(), strict=True):
            self._rows[:, j] = codes
        table.record(self._rows, stated.after, relevant)
        self._shown = ~log.terminated | (log.source != log.target)
        """The next state was logged."""
        self._opening = np.r_[table.state, table.action, table.noise]
        self._arrival = np.r_[table.after, table.action] if self._shown.all() else self._opening

    def columns(self) -> dict[int, Learned]:
        """The noise, the numbers that have no equation, and then such labels."""
        table, problem, found = self.table, self._log.problem, {}
        for j, noise in zip(table.noise.tolist(), self._noise, strict=True):
            name, known = noise.name, noise.is_not_null().to_numpy()
            parents = problem.equations.noise_parents.get(name)
            inputs = self._opening[self._opening < j]
            found[j] = self._given(j, f"[noise] {name}", parents, inputs, known)
        observed = np.setdiff1d(range(len(problem.space.observed)), self.statements.variables)
        numbers = table.sizes[table.state] == 0
        for j in sorted(observed.tolist(), key=lambda j: not numbers[j]):
            name, column = problem.space.names[j], int(table.after[j])
            inputs = np.r_[self._opening, table.after[numbers & ~numbers[j]]]
            if (rows := self._shown & self._relevant[:, j]).any():
                parents = problem.equations.parents.get(name)
                found[column] = self._given(column, f"[dynamics] {name}", parents, inputs, rows)
        return found

    def _given(
        self, column: int, place: str, parents: Sequence[str] | None, inputs: Ints, rows: Bools
    ) -> Learned:
        """A column's distribution given its stated parents, unless the log shows more."""
        free = self._column(column, inputs, rows)
        if parents is None:
            return free
        named = np.isin(np.array(self.table.names)[inputs], parents)
        stated = self._column(column, inputs[named], rows)
        if not _better(free, stated):
            return stated
        worst = int(np.flatnonzero(rows)[np.argmax(stated.errors - free.errors)])
        self.notes.append(
            parents_refuted(self._log, place, worst, "other inputs predict it better")
        )
        return free

    def _column(self, column: int, inputs: Ints, rows: Bools) -> Learned:
        """A column's distribution, as a number or as a choice among a few outcomes.

        If the variable is among the inputs its change is learned: always for a number, and for a
        choice if the change has fewer outcomes.
        """
        table, values = self.table, self._rows[:, column]
        size, own = table.sizes[column], column - table.after[0]
        change = values - self._rows[:, own] if own in inputs else values
        outcomes = [len(np.unique(y[rows] % size)) if size else np.inf for y in (values, change)]
        if table.ordered[column] and min(outcomes) > MOST_CLASSIFIERS + 1:
            return self._learned(column, Number, change, inputs, rows, own in inputs)
        relative = outcomes[1] < outcomes[0]
        values = change % size if relative else values
        return self._learned(column, Choice, values, inputs, rows, relative)

    def results(self) -> dict[str, Learned]:
        """The endings that `terminal` does not explain, and the reward unless it is stated."""
        log, table, found = self._log, self.table, {}
        if (ended := log.unexplained_endings()).any():
            rows = ended | ~log.terminated
            found[ENDING] = self._best(
                ENDING, Choice, ended.astype(float), rows, self._arrival, self._opening
            )
        paid = ~np.isnan(log.reward) & (not self.statements.reward)
        if (rows := paid & ~log.terminated).any():
            arrival = np.r_[table.after, table.action, table.noise]
            choices = self._opening, arrival, np.r_[self._opening, table.change]
            found[REWARD] = self._best(REWARD, Number, log.reward, rows, *choices)
        if (rows := paid & log.terminated).any():
            found[LAST_REWARD] = self._learned(LAST_REWARD, Number, log.reward, self._arrival, rows)
        return found

    def _best(
        self,
        key: str,
        family: type[Number] | type[Choice],
        values: Floats,
        rows: Bools,
        *choices: Ints,
    ) -> Learned:
        """The fit to the first set of inputs, unless a later one is clearly better."""
        best = self._learned(key, family, values, choices[0], rows)
        for inputs in choices[1:]:
            if inputs is not choices[0] and best.errors.mean() > 0.01 * best.logged.std():
                other = self._learned(key, family, values, inputs, rows)
                best = other if _better(other, best) else best
        return best

    def offers(self) -> dict[int, Learned]:
        """Whether the simulator's mask offers each action that it has ever withheld."""
        if (mask := self._log.mask) is None:
            return {}
        states = self._log.states[self._log.source]
        encoding = self.encoding(self.table.state, states)
        return {
            action: Learned(encoding, Choice.fit(encoding(states), offered), offered)
            for action, offered in enumerate(mask.T * 1.0)
            if not offered.all()
        }

    def encoding(self, columns: Ints, rows: Floats) -> Encoding:
        """The inputs that some columns of these rows give."""
        found = Encoding.of(
            rows[:, columns], self.table.sizes[columns], self.table.ordered[columns]
        )
        return replace(found, column=columns[found.column])

    def _learned(
        self,
        key: int | str,
        family: type[Number] | type[Choice],
        values: Floats,
        inputs: Ints,
        rows: Bools,
        relative: bool = False,
    ) -> Learned:
        """Fit `values` to the `inputs` columns on these rows, warm-started from an earlier fit."""
        encoding, start = self.encoding(inputs, self._rows[rows]), {}
        encoding = self._encodings.setdefault((inputs.tobytes(), rows.tobytes()), encoding)
        if (earlier := self._earlier.get(key)) and np.array_equal(
            earlier.encoding.column, encoding.column
        ):
            start = earlier.distribution.scales()
        distribution = family.fit(encoding(self._rows[rows]), values[rows], start)
        return Learned(encoding, distribution, values[rows], relative)


def _better(one: Learned, other: Learned) -> bool:
    """Whether the first predicts held-out rows clearly better."""
    gain = other.errors - one.errors
    chance = _SIGNIFICANT * gain.std() / np.sqrt(len(gain))
    return bool(gain.mean() > max(chance, _NOTABLE * other.errors.mean(), 0.003 * one.logged.std()))
