"""A known model as a table with a row for each state, action and next state, or as matrices."""

from itertools import chain

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from ohrl.arrays import Floats, Ints, group
from ohrl.errors import InputError, listed, notes
from ohrl.model.given import LabelledModel, checked, mean_rewards
from ohrl.model.matrices import read_matrices
from ohrl.model.mdp import MDP
from ohrl.problem.labels import Labels
from ohrl.tables.cells import refuse
from ohrl.tables.label_column import LabelColumn, found_labels
from ohrl.tables.numbers import parse
from ohrl.tables.sources import Source
from ohrl.tables.table import Table, read_table

COLUMNS = ("idstatefrom", "idaction", "idstateto", "probability", "reward")
"""The columns of a model, as CRAAM names them."""
_OTHER_NAMES = (
    ("state", "from_state", "state_from", "start_state", "current_state", "from", "s"),
    ("action", "a"),
    ("next_state", "to_state", "state_to", "end_state", "to", "next_s", "s_next", "s'"),
    ("probability", "prob", "p"),
    ("reward", "r", "cost"),
)

_DENOMINATOR = r"/\s*([1-9][0-9]*)\s*$"
_MOST_SUSPECTS = 30


def read_model(source: Source) -> LabelledModel:
    """The checked model in a table, or in matrices.

    A state without rows is terminal, and a reward of −inf rules its pair out. Without a column for
    the probabilities, each is 1.
    """
    if (matrices := read_matrices(source)) is not None:
        return matrices
    table = read_table(source, [*COLUMNS, *chain(*_OTHER_NAMES)])
    if not len(table):
        raise InputError(f"{table.name}: the model has no rows")
    names = _column_names(table)
    states, (state, target) = _coded(table, names[0], names[2])
    actions, (action,) = _coded(table, names[1])
    probability, reward = _probabilities(table, names[3]), _rewards(table, names[4])
    order = np.argsort(keys := state * len(actions) + action, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1, append=-1))
    rows = csr_array((probability[order], target[order], starts), (len(starts) - 1, len(states)))
    first = order[starts[:-1]]
    mdp = MDP(state[first], action[first], mean_rewards(rows, reward[order]), rows)
    fix = ["keep the rows of one idoutcome"] * (table.find("idoutcome") is not None)
    model = checked(LabelledModel(mdp, states, actions), lambda i: table.where(order[i]), *fix)
    _refuse_misspelt(table, states, state, target)
    return model


def _column_names(table: Table) -> list[str]:
    """The names under which the table has each of the `COLUMNS`. It may lack probabilities."""
    names = [
        next(filter(table.find, (name, *others)), others[0])
        for name, others in zip(COLUMNS, _OTHER_NAMES, strict=True)
    ]
    if lacking := [name for name in names if name != "probability" and not table.find(name)]:
        raise InputError(
            f"{table.name}: unknown column {lacking[0]!r}; give that name to the one of "
            f"{listed(table.frame.columns)} that holds it"
        )
    return names


def _probabilities(table: Table, name: str) -> Floats:
    """Return a column's numbers or fractions, such as 1/3; without the column, ones."""
    if not table.find(name):
        return np.ones(len(table))
    if (cells := table.column(name)).dtype != pl.String or not cells.str.contains("/").any():
        return table.numbers(cells)
    below = cells.str.extract(_DENOMINATOR).cast(pl.Float64).fill_null(1).to_numpy()
    return np.asarray(table.numbers(cells.str.replace(_DENOMINATOR, "")) / below)


def _rewards(table: Table, name: str) -> Floats:
    """Return a column's rewards, which are finite or −inf. A cost is a negative reward."""
    sign, barred = (-1, "inf") if name == "cost" else (1, "-inf")
    with table.reading(name) as cells:
        reward = sign * parse(cells, table.dialect)
        refuse(cells, ~(reward < np.inf), f"{{}} is not a number, or {barred}; correct it")
    if sign < 0:
        notes.info("costs are minimised, and each value is minus the expected cost")
    return reward


def _refuse_misspelt(table: Table, states: pl.Series, state: Ints, target: Ints) -> None:
    """Refuse a state that is only entered, or only left, and is one keystroke from one no rarer.

    Names that are that close by design, as `bin_a`, `bin_b` and `bin_c` are, show no mistake.
    """
    if states.dtype != pl.String:
        return
    left, entered = (np.bincount(codes, minlength=len(states)) for codes in (state, target))
    suspects = np.flatnonzero((left == 0) | (entered == 0))
    count = left + entered
    for i in suspects.tolist() if len(suspects) <= _MOST_SUSPECTS else ():
        twins = _lookalikes(states, i)
        if len(twins) != 1 or not left[j := twins[0]] or count[j] < count[i] or len(states[j]) < 3:
            continue
        if _lookalikes(states, j) == [i]:
            fault = "is never entered" if left[i] else "has no rows, so it would be terminal"
            fix = "to it with probability 0" if left[i] else "from it to itself with reward 0"
            raise InputError(
                f"{table.where(int(np.argmax((state == i) | (target == i))))}: the state "
                f"{states[i]!r} {fault}; did you mean {states[j]!r}? If not, add a row {fix}"
            )


def _lookalikes(names: pl.Series, i: int) -> list[int]:
    """Find the names that differ from one by a letter added, dropped, changed or swapped."""
    name, escape = names[i], pl.escape_regex
    edits = [escape(name) + r"\D"]
    for k, letter in enumerate(name[:100]):
        before, after = escape(name[:k]), name[k + 1 :]
        edits.append(rf"{before}\D{escape(letter + after)}")
        if not letter.isdigit():
            swapped = after[:1] + letter + after[1:]
            edits += [rf"{before}\D?{escape(after)}", before + escape(swapped)]
    near = names.str.contains(f"^({'|'.join(edits)})$") & (names != name)
    return list(near.arg_true())


def _coded(table: Table, *names: str) -> tuple[pl.Series, list[Ints]]:
    """Return the labels in these columns together, and for each column its rows' indices."""
    numbers = [ids for name in names if (ids := _plain_ids(table.column(name))) is not None]
    if len(numbers) == len(names):  # a million numbered states are not worth spelling out
        ids = np.concatenate(numbers)
        first, place = group(ids)
        return pl.Series(ids[first]), np.split(place, len(names))
    columns = [LabelColumn.of(table, name) for name in names]
    labels = found_labels(columns)
    return Labels(labels).series, [column.among(labels) for column in columns]


def _plain_ids(cells: pl.Series) -> Ints | None:
    """The cells as numbers, if all are whole, from 0 up, and without padding, sign or leading 0."""
    if cells.dtype == pl.String and cells.str.contains(r"^(0|[1-9][0-9]{0,17})$").all():
        cells = cells.cast(pl.Int64)
    if not cells.dtype.is_integer() or cells.has_nulls():
        return None
    ids = cells.to_numpy()
    return ids.astype(np.int64) if ids.min() >= 0 and ids.max() < 10**18 else None
