"""A known model as matrices, in the layouts of pymdptoolbox and QuantEcon.

    (P, R)        P[a][s, s'], with R[s], R[s, a] or R[a][s, s']; dense or sparse
    (R, Q)        R[s, a] and Q[s, a, s']
    (R, Q, s, a)  R[i] and Q[i, s'] for the pairs (s[i], a[i]); dense or sparse

Where the numbers of states and actions differ, the shape of P tells its layout, whatever its place.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array, issparse, vstack

from ohrl.arrays import Floats, Ints, group
from ohrl.errors import InputError, at
from ohrl.model.given import LabelledModel, checked, entry_rows, mean_rewards
from ohrl.model.mdp import MDP
from ohrl.tables.formats import is_path, read_arrays

_LAYOUTS = "give (P, R) as P[action][state, next state] and R[state, action]"


def read_matrices(source: Any) -> LabelledModel | None:
    """The model in some matrices, or in a file or a dict of them; None for any other source."""
    if is_path(source) and Path(source).suffix.lower() == ".npz":
        with at(source):
            source = read_arrays(Path(source))
    if isinstance(source, Mapping):
        layouts = (("P", "R"), ("R", "Q", "s_indices", "a_indices"), ("R", "Q"))
        source = next(
            ([source[n] for n in names] for names in layouts if {*names} <= {*source}), None
        )
    if (
        not isinstance(source, tuple | list)
        or len(source) not in (2, 4)
        or isinstance(source[0], Mapping)
    ):
        return None
    try:
        given = _by_pair(*source) if len(source) == 4 else _by_action(*map(_Array.of, source))
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"the matrices do not fit together ({error}); {_LAYOUTS}") from error
    if not (finite := given.mdp.reward < np.inf).all():
        pair = int(np.argmin(finite))
        raise InputError(f"the matrices, at {given.describe(pair)}: the reward is NaN or inf")
    return checked(given, lambda _: "the matrices")


class _Array(NamedTuple):
    """An array, or a list of sparse matrices. With three axes, the first two are merged."""

    shape: tuple[int, ...]
    rows: Any

    @classmethod
    def of(cls, given: Any) -> "_Array":
        if not issparse(given) and any(map(issparse, given)):
            (shape,) = {matrix.shape for matrix in given}
            return cls((len(given), *shape), csr_array(vstack(list(map(csr_array, given)))))
        array = _dense(given)
        return cls(array.shape, array.reshape(-1, array.shape[2]) if array.ndim == 3 else array)


def _by_action(first: _Array, second: _Array) -> LabelledModel:
    """The model in which every state has every action."""
    transition, reward = (first, second) if len(first.shape) == 3 else (second, first)
    if len(transition.shape) != 3:
        raise ValueError("neither has three dimensions")
    one, two, size = transition.shape
    by_state = two != size or (one == size and transition is second)
    sources, actions = (one, two) if by_state else (two, one)
    if sources != size or reward.shape not in (
        (size,), (size, actions), (actions, size), transition.shape
    ):  # fmt: skip
        raise ValueError(f"their shapes are {first.shape} and {second.shape}")
    state, action = np.divmod(np.arange(size * actions), actions)
    order = slice(None) if by_state else action * size + state
    if len(reward.shape) == 3:
        paid = reward.rows[order]
    elif len(reward.shape) == 2:
        paid = (reward.rows if reward.shape == (size, actions) else reward.rows.T).ravel()
    else:
        paid = reward.rows[state]
    return _by_pair(paid, csr_array(transition.rows)[order], state, action)


def _by_pair(reward: Any, transition: Any, state: Any, action: Any) -> LabelledModel:
    """The model with a row of each matrix for each state-action pair, in any order."""
    rows, state = csr_array(transition, dtype=np.float64), np.asarray(state)
    if not rows.shape[0] == len(state) == len(action) == np.shape(reward)[0] > 0:
        raise ValueError("they have different numbers of rows, or none")
    if _has_fractions(state) or not 0 <= state.min() <= state.max() < rows.shape[1]:
        raise ValueError("a pair's state is not one of the columns")
    state, (actions, action) = state.astype(np.int64, copy=False), _coded(np.asarray(action))
    mdp = MDP(state, action, _pair_rewards(reward, rows), rows)
    if not (np.diff(keys := state * len(actions) + action) > 0).all():
        if len(order := group(keys)[0]) < len(keys):
            raise ValueError("a pair of a state and an action is listed twice")
        mdp = mdp.take(order)
    return LabelledModel(mdp, pl.Series(np.arange(mdp.size)), actions)


def _coded(labels: np.ndarray) -> tuple[pl.Series, Ints]:
    """The distinct labels in order, and each one's place among them."""
    if labels.dtype.kind in "iuf" and not _has_fractions(labels):
        labels = labels.astype(np.int64, copy=False)
    first, place = group(labels - labels.min() if labels.dtype == np.int64 else labels)
    return pl.Series(labels[first].tolist()), place


def _has_fractions(numbers: np.ndarray) -> bool:
    return numbers.dtype.kind not in "iu" and bool(np.any(numbers % 1))


def _pair_rewards(reward: Any, rows: csr_array) -> Floats:
    """A reward for each row, given one for each row or for each row and next state."""
    if np.shape(reward) != rows.shape:
        return _dense(reward).reshape(rows.shape[0])
    each = csr_array(reward, dtype=np.float64)
    mean = mean_rewards(rows, _dense(each[entry_rows(rows), rows.indices]))
    return np.where(np.diff(rows.indptr), mean, each.sum(axis=1))  # −inf may bar an empty row


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, dtype=np.float64)
