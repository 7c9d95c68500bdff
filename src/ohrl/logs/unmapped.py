"""Columns that `[log]` does not mention, though they look like fields of the log.

An ending, a next state or an episode's id would change what the rows mean, so it is asked about.
A clock or a group's id leaves the rows as they are, so it is used.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ohrl.errors import InputError
from ohrl.logs.column_names import OBSERVATIONS, is_id, named_as, next_columns, with_word_for
from ohrl.logs.fields import Fields
from ohrl.problem.toml import toml_key, toml_text
from ohrl.tables import cells
from ohrl.tables.sheets import name_key
from ohrl.tables.table import Table
from ohrl.tables.times import are_dates

HEAD_ROWS = 1000
"""How many rows of a table are looked at to learn its layout."""
FEWEST_GROUPS = 30
"""With fewer values, an id is taken for a category, and not for a sample of units."""
FEWEST_UNRELATED = 10
"""Fewer rows are never suspected of being single decisions."""
SINGLE_DECISIONS = "If each row is a decision of its own, write horizon = 1 above the first [table]"


def check_unmapped(fields: Fields, guide: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ask about the columns that could change the transitions; return the others, by field.

    `guide` is the result for the log's longest table, which decides the clock for all.
    """
    _refuse_leaks(fields)
    used = set(map(name_key, fields.table.expected))
    spare = [name for name in fields.table.frame.columns if name_key(name) not in used]
    simple = [name for name in spare if cells.is_simple(fields.table.frame[name])]
    ids = list(dict.fromkeys([*named_as("episode", simple), *filter(is_id, simple)]))
    if guide is None:
        clock = _clock(fields.table, simple) if fields.lacks("time") else None
    else:
        clock = guide["time"] if guide.get("time") in simple else None
    if fields.problem.horizon != 1:
        questions = [*_episodes(fields, ids), *_endings(fields, simple), *_next(fields, spare)]
        if questions:
            raise InputError(f"{fields.table.name}: {'. '.join(questions)}")
        if clock is None:
            _check_related(fields, ids)
    found = {"time": clock, "group": _group(fields, ids) if fields.lacks("group") else None}
    return {field: name for field, name in found.items() if name is not None}


def _refuse_leaks(fields: Fields) -> None:
    """Refuse a variable that is the decision itself, or the outcome of a single decision."""
    later = {
        "action": fields.action,
        "reward": fields.reward if fields.problem.horizon == 1 else None,
    }
    for name, column in zip(fields.problem.space.names, fields.state, strict=False):
        for key, other in later.items():
            if other is not None and other.name == column.name:
                raise InputError(
                    f"{fields.table.name}: {column.name!r} is the {key}, which is not known before "
                    f"the decision; remove {name!r} from [state]"
                )


def _question(column: str, role: str, key: str) -> str:
    return (
        f"{column!r} seems to {role}; under [log] write {key} = {toml_text(column)}, "
        f'or {key} = "" if it does not'
    )


def _episodes(fields: Fields, ids: list[str]) -> list[str]:
    """A question about an id that repeats, in a log without episodes."""
    frame = fields.table.frame
    repeating = (name for name in ids if 1 < frame[name].n_unique() < len(frame))
    if not fields.lacks("episode") or (name := next(repeating, None)) is None:
        return []
    question = _question(name, "divide the rows into episodes", "episode")
    return [question] if fields.next_state else [question, SINGLE_DECISIONS]


def _endings(fields: Fields, names: list[str]) -> list[str]:
    """A question about each flag with a name such as `done` or `timeouts`."""
    roles = {"terminated": "mark where nothing can follow", "truncated": "mark cut-off episodes"}
    questions = []
    for key, role in roles.items():
        flags = [name for name in named_as(key, names) if _holds_flags(fields.table, name)]
        questions += [_question(name, role, key) for name in flags[:1] if fields.lacks(key)]
    return questions


def _holds_flags(table: Table, name: str) -> bool:
    try:
        table.flags(table.frame[name][:HEAD_ROWS], optional=True)
    except InputError:
        return False
    return True


def _next(fields: Fields, names: list[str]) -> list[str]:
    """A question about a column such as `s_next` or `new_state`, in a log of steps."""
    if fields.next_state or fields.problem.log.next_state:
        return []
    variables = fields.problem.space.observed.names
    stems = dict.fromkeys((*OBSERVATIONS, "s"), variables[0])
    stems |= {stem: v for v in variables for stem in (v, fields.state_entries.get(v, v))}
    return [
        _question(name + "_0" * bool(fields.table.width(name)), "hold the next state", key)
        for stem, name in next_columns(stems, names).items()
        for key in [f"next_state.{toml_key(stems[stem])}"]
    ]


def _check_related(fields: Fields, ids: list[str]) -> None:
    """Refuse to read as one unbroken sequence rows that each have an id of their own."""
    frame, chained = fields.table.frame, not (fields.next_state or fields.problem.horizon)
    unbroken = not {"time", "terminated", "truncated"} & fields.optional.keys()
    if chained and unbroken and fields.lacks("episode") and fields.problem.terminal is None:
        for name in ids:
            if frame[name].n_unique() == len(frame) >= FEWEST_UNRELATED:
                raise InputError(
                    f"{fields.table.name}: every row has its own {name!r}, yet each would be read "
                    f"as leading to the next. {SINGLE_DECISIONS}; if the rows are the steps of "
                    'one process, write episode = "" under [log]'
                )


def _clock(table: Table, names: list[str]) -> str | None:
    """The finest column of dates; or else one that is named as times are."""
    head = table.frame[:HEAD_ROWS]
    dated = [name for name in names if are_dates(head[name].drop_nulls()[:3])]
    dated.sort(key=lambda name: -head[name].n_unique())
    usual = named_as("time", names)
    for name in (*usual, *dated, *with_word_for("time", names)):
        known = head[name].filter(~cells.missing(head[name]))
        try:
            times = next(iter(table.times(known).values())) if len(known) > 1 else np.zeros(2)
        except InputError:
            continue
        rising = np.mean(times[1:] > times[:-1])
        if times.min() < times.max() and (name in usual or name in dated or rising > 0.75):
            return name
    return None


def _group(fields: Fields, ids: list[str]) -> str | None:
    """The coarsest id that has many values, each shared by whole episodes."""
    frame, episode = fields.table.frame, fields.optional.get("episode")
    if not ids or (episode is None and fields.problem.horizon != 1):
        return None
    episodes = len(frame) if episode is None else episode.n_unique()
    sizes = {name: frame[name].n_unique() for name in ids}
    for name in sorted(ids, key=sizes.__getitem__):
        if not FEWEST_GROUPS <= sizes[name] < episodes or fields.table.missing(name).any():
            continue
        if episode is None or pl.DataFrame([episode, frame[name]]).n_unique() == episodes:
            return name
    return None
