"""A model as the user gives it, in whatever form, and the checks that make it an `MDP`."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from ohrl.arrays import Bools, Floats, Ints, sum_by
from ohrl.errors import InputError, notes
from ohrl.model.mdp import MDP
from ohrl.model.policy_iteration import ROUNDING

_FLOAT_ERROR = 1e-6
_MOST_ROUNDING = 0.02


class LabelledModel(NamedTuple):
    """A model, with the labels of its states and of its actions."""

    mdp: MDP
    states: pl.Series
    actions: pl.Series

    def describe(self, pair: int) -> str:
        """A pair by its labels."""
        state, action = int(self.mdp.state[pair]), int(self.mdp.action[pair])
        return f"state {self.states[state]!r}, action {self.actions[action]!r}"


def checked(
    given: LabelledModel,
    where: Callable[[int], str],
    fix: str = "correct them, or add those missing",
) -> LabelledModel:
    """The model without the pairs whose reward is −inf, and with each row a distribution.

    Repeated entries add. A row must total 1 up to the rounding of its decimals, as three times
    0.333 does, and is then scaled to 1. `where` names the place of an entry of the matrix.
    """
    mdp, rows = given.mdp, given.mdp.transition
    mass, feasible = _totals(rows), mdp.reward > -np.inf
    if not (least := rows.data.min(initial=1)) >= 0:
        pairs = entry_rows(rows)
        if len(faulty := np.flatnonzero(~(rows.data >= 0) & feasible[pairs])):
            pair = given.describe(pairs[entry := faulty[0]])
            fault = "negative" if rows.data[entry] < 0 else "NaN"
            raise InputError(f"{where(int(entry))}: a probability of {pair} is {fault}")
    if (wrong := _total_is_off(rows, mass, feasible)).any():
        first = int(np.argmax(wrong))
        raise InputError(
            f"{where(rows.indptr[first])}: the probabilities of {given.describe(first)} total "
            f"{mass[first]:.10g}, not 1; {fix}"
        )
    if not feasible.all():
        if (stuck := np.isneginf(mdp.best(mdp.reward))).any():
            state = int(np.argmax(stuck))
            raise InputError(
                f"{where(rows.indptr[mdp.bounds[state]])}: every action of the state "
                f"{given.states[state]!r} has the reward -inf"
            )
        mdp, mass = mdp.take(np.flatnonzero(feasible)), mass[feasible]
    if (miss := max(mass.max() - 1, 1 - mass.min())) > _FLOAT_ERROR:
        notes.warning(f"rounded probabilities miss 1 by up to {miss:.2g}, and are scaled to it")
    if miss > ROUNDING or not least > 0 or not mdp.transition.has_canonical_format:
        rows = mdp.transition.copy()  # it may be the user's own
        rows.data /= np.repeat(mass, np.diff(rows.indptr))
        rows.sum_duplicates()
        rows.eliminate_zeros()
        mdp = replace(mdp, transition=rows)
    return given._replace(mdp=mdp)


def mean_rewards(rows: csr_array, reward: Floats) -> Floats:
    """Each row's mean of its entries' rewards; −inf if that has a chance, or is all it has."""
    pair, size, barred = entry_rows(rows), rows.shape[0], np.isneginf(reward)
    mass = _totals(rows)
    mean = sum_by(
        pair, rows.data / np.where(mass, mass, 1)[pair] * np.where(barred, 0, reward), size
    )
    if barred.any():
        mean[pair[barred & ((rows.data > 0) | ~(mass[pair] > 0))]] = -np.inf
    return mean


def entry_rows(rows: csr_array) -> Ints:
    """The row of each entry."""
    return np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))


def _totals(rows: csr_array) -> Floats:
    """The sum of each row, as if all entries stood in one column, which spares scattered reads."""
    layout = rows.data, np.zeros(rows.nnz, rows.indices.dtype), rows.indptr
    return np.asarray(csr_array(layout, shape=(rows.shape[0], 1)) @ np.ones(1))


def _total_is_off(rows: csr_array, mass: Floats, feasible: Bools) -> Bools:
    """Where a feasible row's total is further from 1 than rounding to its last decimal explains."""
    if not (off := (np.abs(mass - 1) > _FLOAT_ERROR) & feasible).any():
        return off
    unit, pair = np.ones(len(mass)), entry_rows(rows)
    for decimals in range(2, 8):  # a single decimal, as in 0.3 + 0.3 + 0.3, is not rounding
        unit[unit == 1] = 10.0**-decimals
        unit[pair[~np.isclose(np.round(rows.data, decimals), rows.data, rtol=0, atol=1e-12)]] = 1
    slack = np.minimum(np.where(unit == 1, 0, unit) / 2 * np.diff(rows.indptr), _MOST_ROUNDING)
    return off & (np.abs(mass - 1) > slack + _FLOAT_ERROR)
