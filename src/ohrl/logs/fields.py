"""Where a table keeps each field of a log: under its default name, or as `[log]` says."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ohrl.arrays import Bools, Ints
from ohrl.errors import InputError, at, listed
from ohrl.logs.column_names import OBSERVATIONS
from ohrl.logs.log import DEFAULT_COLUMNS
from ohrl.logs.order import episode_numbers, read_ids, read_times, row_ids, sort_order
from ohrl.problem.labels import Label, Labels
from ohrl.problem.problem import Problem
from ohrl.problem.space import STEP
from ohrl.problem.toml import toml_key, toml_text
from ohrl.tables import cells, labels
from ohrl.tables.computed import computed, mentioned, reads_other_rows
from ohrl.tables.label_column import LabelColumn
from ohrl.tables.table import Table

OPTIONAL = ("terminated", "truncated", "episode", "time", "probability", *DEFAULT_COLUMNS)
LABELLED = ("state", "next_state", "action")
_KEYS = (*LABELLED, "reward", "noise", *OPTIONAL)
_ORDERING = ("episode", "time")
_IDLE_ACTIONS = ("none", "-")
"""Words for an empty cell that are also ordinary names of an action."""
_LEAD_OF_COLUMN = re.compile(r'(?i)\s*lead\s*\(\s*(\w+|"[^"]+")\s*\)\s*')


def expected_columns(problem: Problem, keys: Collection[str] = _KEYS) -> list[str]:
    """Every name under which a log of this problem may keep these fields."""
    mapping = problem.log
    variables = (*problem.space.observed.names, *mapping.state.values())
    defaults = {
        "state": variables,
        "next_state": [f"next_{name}" for name in (*variables, *problem.space.names)],
        "noise": list(problem.noise),
        "action": ["action", *problem.actions.parts],
    }
    names = [name for key in keys for name in defaults.get(key, [DEFAULT_COLUMNS.get(key, key)])]
    define = {**mapping.state, **problem.define}
    texts = mapping.texts(keys)
    return names + [name for text in texts for name in (text, *mentioned(text, define)[0])]


def uses_other_rows(problem: Problem) -> bool:
    """Whether an entry under `[log]` calls `LEAD` or `LAG`."""
    define = {**problem.log.state, **problem.define}
    return any(reads_other_rows(text, define) for text in problem.log.texts(_KEYS))


@dataclass(frozen=True)
class Fields:
    """A table's columns by their meaning, as cells that are not yet checked."""

    table: Table
    problem: Problem
    numbering: Sequence[int] = ()
    """As in `LogLayout`, if the table is made of several."""
    _label_columns: dict[str, LabelColumn] = field(default_factory=dict, repr=False)
    _codes: dict[tuple[str, int], tuple[Labels, NDArray[Any] | None]] = field(
        default_factory=dict, repr=False
    )

    def entry(self, key: str, text: str) -> pl.Series:
        """The column that an entry under `[log]` names or computes."""
        with at(f"[log] {key}"):
            define = self._definitions
            if self.table.find(text) is not None or (
                text.isidentifier() and text not in define and text.lower() not in ("true", "false")
            ):
                return self.table.column(text)
            return computed(self.table, text, define, None if key in _ORDERING else self.sequence)

    @cached_property
    def _definitions(self) -> dict[str, str]:
        return {**self.problem.log.state, **self.problem.define}

    def sequence(self) -> tuple[Ints, Ints]:
        """Each row's episode, and the rows' positions in order, as `LEAD` and `LAG` need them."""
        return self._sequence

    @cached_property
    def _sequence(self) -> tuple[Ints, Ints]:
        table, column, time = self.table, self.get("episode"), self.get("time")
        ids = None if column is None else read_ids(table, column)
        if ids is None and self.problem.horizon == 1:
            ids = pl.Series(row_ids(table))
        episode = episode_numbers(ids, row_ids(table), self.numbering)
        untimed, times = np.zeros(len(table), dtype=bool), None
        if time is not None:
            untimed = table.missing(time)
            times = next(iter(read_times(table, time, untimed).values()))
        if (order := sort_order(episode, times, untimed, untimed)) is None:
            order = np.arange(len(table))
        ends = np.roll((self._ends("terminated") | self._ends("truncated"))[order], 1)
        pieces = np.empty(len(table), dtype=np.int64)
        pieces[order] = np.cumsum(ends | (np.diff(episode[order], prepend=0) != 0))
        return pieces, order

    def _ends(self, key: str) -> Bools:
        """The rows after which this flag starts a new episode, as far as each row alone shows."""
        text = getattr(self.problem.log, key) or ""
        if led := _LEAD_OF_COLUMN.fullmatch(text):
            return self.table.flags(led[1].strip('"'), optional=True)
        if reads_other_rows(text, self._definitions) or (column := self.get(key)) is None:
            return np.zeros(len(self.table), dtype=bool)
        return self.table.flags(column, optional=True)

    def default(self, name: str, also_taken: Collection[str] = ()) -> pl.Series | None:
        """A field's default column. Where a variable has that name, it starts with `_`."""
        if name not in (taken := {*self._taken, *also_taken}):
            return None if self.table.find(name) is None else self.table.column(name)
        while name in taken:
            name = "_" + name
        return self.table.frame[name] if name in self.table.frame.columns else None

    @cached_property
    def _taken(self) -> set[str]:
        return {self.problem.log.state.get(name, name) for name in self.problem.space.names}

    def required(self, name: str, entry: str) -> pl.Series:
        """The column of this name. If there is none, the error suggests the entry under `[log]`."""
        if self.table.find(name) is not None:
            return self.table.column(name)
        columns = self.table.frame.columns
        spare = {own.casefold(): own for own in columns if own not in self.table.expected}
        near = get_close_matches(name.casefold(), spare, n=1)
        guess = f"did you mean {spare[near[0]]!r}? If so, " if near else ""
        raise InputError(
            f"{self.table.name}: unknown column {name!r}; {guess}name the column that holds it "
            f"under [log], as {entry} = {toml_text(spare[near[0]] if near else '...')}. "
            f"The table has {listed(columns)}"
        )

    def get(self, key: str) -> pl.Series | None:
        """The column of an optional field."""
        if (text := getattr(self.problem.log, key)) is None:
            return self.default(DEFAULT_COLUMNS.get(key, key))
        return self.entry(key, text) if text else None

    def lacks(self, key: str) -> bool:
        """Whether neither the table nor `[log]` says anything of this optional field."""
        return key not in self.optional and getattr(self.problem.log, key) is None

    def field(self, key: str) -> pl.Series:
        """The column of a field that must be there."""
        if (column := self.get(key)) is None and key in self._taken:
            raise InputError(f"{self.table.name}: {key!r} is a variable; set {key} under [log]")
        return self.required(key, key) if column is None else column

    @cached_property
    def action(self) -> pl.Series:
        """The column of actions."""
        entry, parts = self.problem.log.action, self.problem.actions.parts
        absent = [name for name in parts if self.table.find(name) is None]
        labelled = entry is None and absent and self.default("action") is not None
        if not parts or isinstance(entry, str) or labelled:
            return self.field("action")
        return self._action_of_parts(entry or {})

    def _action_of_parts(self, entries: Mapping[str, str]) -> pl.Series:
        """The actions' labels, from a column for each part; empty where all of those are."""
        actions = self.problem.actions
        columns = [
            self.entry(f"action.{name}", entries[name])
            if name in entries
            else self.required(name, f"action.{name}")
            for name in actions.parts
        ]
        pairs = list(zip(columns, actions.parts.values(), strict=True))
        idle = np.logical_and.reduce(  # where `none` is a part's value, only a blank is empty
            [(cells.blank if cells.missing(v.series).any() else cells.missing)(c) for c, v in pairs]
        )
        combined = actions.combined(self.label_column(c, idle).among(list(v)) for c, v in pairs)
        action = actions.column("action of the parts", combined)
        if not entries and (own := self.default("action")) is not None:
            text = own.cast(pl.String)
            with self.table.reading(own):
                differs = (text.is_in(actions.series.implode()) & (text != action)).fill_null(False)
                cells.refuse(own, differs, "{} is not the action that the parts' columns give")
        return action

    @cached_property
    def reward(self) -> pl.Series | None:
        """The column of rewards; None if the problem's equation is to give them."""
        return self.field("reward") if self.problem.reward is None else self.get("reward")

    @cached_property
    def reward_inputs(self) -> list[str]:
        """The columns of its own row that the reward reads, but for those of state and action."""
        if self.reward is None or reads_other_rows(self.reward.name, self._definitions):
            return []
        if self.table.find(self.reward.name) is not None:
            return [self.reward.name]
        others = [self.action, *self.state]
        return sorted(
            self.inputs(self.reward.name).difference(*(self.inputs(c.name) for c in others))
        )

    def inputs(self, text: str) -> set[str]:
        """The table's columns that an entry names or reads."""
        if (own := self.table.find(text)) is not None:
            return {own}
        return set(filter(None, map(self.table.find, mentioned(text, self._definitions)[0])))

    @cached_property
    def optional(self) -> dict[str, pl.Series]:
        """The optional fields that the table has."""
        return {key: column for key in OPTIONAL if (column := self.get(key)) is not None}

    @cached_property
    def noise(self) -> dict[str, pl.Series]:
        """A column for each noise input, unless `[log]` says that the log lacks it."""
        entries = self.problem.log.noise
        return {
            name: self.entry(f"noise.{name}", entries[name])
            if name in entries
            else self.required(name, f"noise.{toml_key(name)}")
            for name in self.problem.noise
            if entries.get(name) != ""
        }

    @cached_property
    def state_entries(self) -> Mapping[str, str]:
        """The `state` under `[log]`; by default, the places in a column of whole observations."""
        names, entries = self.problem.space.observed.names, self.problem.log.state
        whole = [column for column in OBSERVATIONS if self.table.width(column) == len(names)]
        if entries.keys() - {STEP} or not whole or all(map(self.table.find, names)):
            return entries
        return {**entries, **{name: f"{whole[0]}_{j}" for j, name in enumerate(names)}}

    def variable(self, name: str) -> pl.Series:
        """The column of a state variable."""
        if name in self.state_entries:
            return self.entry(f"state.{name}", self.state_entries[name])
        return self.required(name, f"state.{toml_key(name)}")

    @cached_property
    def state(self) -> list[pl.Series]:
        """A column for each variable but a horizon's `step`."""
        return list(map(self.variable, self.problem.space.observed.names))

    @cached_property
    def step(self) -> pl.Series | None:
        """The column of a horizon's `step`; None if each episode's rows are to be counted."""
        if self.problem.horizon is None:
            return None
        if STEP in self.problem.log.state:
            return self.variable(STEP)
        uncountable = (
            self.next_state and "episode" not in self.optional and self.problem.horizon > 1
        )
        if self.table.find(STEP) and (uncountable or self.table.find(f"next_{STEP}")):
            return self.table.column(STEP)
        return None

    @cached_property
    def next_state(self) -> list[pl.Series]:
        """A column for each variable; none if the table has a row per step."""
        columns = {name: self._next_column(name) for name in self.problem.space.observed.names}
        present = [column for column in columns.values() if column is not None]
        if present and (lacking := [name for name in columns if columns[name] is None]):
            raise InputError(
                f"{self.table.name}: there is a column {present[0].name!r}, but no "
                f"'next_{lacking[0]}'; add it, or set next_state.{lacking[0]} under [log] "
                "(for a variable that never changes, to its own column)"
            )
        return present

    def _next_column(self, name: str) -> pl.Series | None:
        mapping = self.problem.log
        if (text := mapping.next_state.get(name)) is not None:
            return self.entry(f"next_state.{name}", text) if text else None
        source = self.state_entries.get(name, name)
        if (column := self.default(f"next_{source}")) is not None or source == name:
            return column
        column = self.default(f"next_{name}")
        if column is not None and self.table.find(name) is not None:
            raise InputError(
                f"{self.table.name}: [log] takes {name!r} from {source!r}, so {column.name!r} "
                f'may not match it; set next_state.{name} too, or to "" to use the next row'
            )
        return column

    def by_key(self) -> dict[str, pl.Series]:
        """Every field's column, under its key in `[log]`."""
        names = self.problem.space.observed.names
        columns = {
            **{f"state.{n}": column for n, column in zip(names, self.state, strict=True)},
            **({} if self.step is None else {f"state.{STEP}": self.step}),
            "action": self.action,
            "reward": self.reward,
            **{f"next_state.{n}": c for n, c in zip(names, self.next_state, strict=False)},
            **{f"noise.{name}": column for name, column in self.noise.items()},
            **self.optional,
        }
        return {key: column for key, column in columns.items() if column is not None}

    @cached_property
    def closing(self) -> Bools:
        """The rows that have neither an action nor a reward."""
        if self.exact_actions(self.problem) is not None:
            return np.zeros(len(self.table), dtype=bool)
        if not (idle := self.label_column(self.action).missing()).any():
            return idle
        worded = idle & ~cells.blank(self.action)
        words = self.action.filter(worded).cast(pl.String).unique()
        is_label = max(labels.match(words.to_list(), list(self.problem.actions)), default=-1) >= 0
        paid = np.zeros(len(idle), dtype=bool)
        if self.reward is not None and self.reward_inputs:
            paid = ~np.logical_or.reduce([self.table.missing(c) for c in self.reward_inputs])
        is_label = is_label or bool((worded & paid).any())
        if self.reward is None or self.reward_inputs != [self.reward.name]:  # it is computed
            is_label = is_label or cells.plain(words).is_in(_IDLE_ACTIONS).any()
            if self.reward is not None:
                paid &= np.nan_to_num(self.table.numbers(self.reward, optional=True)) != 0
        return idle & ~paid & ~(worded & is_label)

    def exact_actions(self, problem: Problem) -> NDArray[Any] | None:
        """Each row's action, if every cell is spelled as one of the problem's actions is."""
        return None if self.action.has_nulls() else self.exact_codes(self.action, problem.actions)

    def label_column(self, column: pl.Series, optional: Bools | bool = False) -> LabelColumn:
        """A column of labels, whose distinct cells are found just once."""
        if column.name not in self._label_columns:
            self._label_columns[column.name] = LabelColumn.of(self.table, column)
        return replace(self._label_columns[column.name], optional=optional)

    def exact_codes(self, column: pl.Series, known: Labels) -> NDArray[Any] | None:
        """Each cell's code, found just once; None unless all are spelled as these labels are."""
        if (key := (column.name, id(known))) not in self._codes:
            self._codes[key] = known, labels.exact_codes(column, known.series)
        return self._codes[key][1]

    def mask(self, prefix: str, actions: Iterable[Label], optional: Bools | bool) -> Bools | None:
        """The columns `<prefix>_<action>`, if any. An action without one is always offered."""
        following = [f"next_{name}" for name in self._taken]
        columns = [self.default(f"{prefix}_{action}", following) for action in actions]
        if all(column is None for column in columns):
            return None
        always = np.ones(len(self.table), dtype=bool)
        return np.column_stack(
            [always if column is None else self.table.flags(column, optional) for column in columns]
        )

    def masked_actions(self) -> list[str]:
        """The names that follow `mask_` in the table's columns."""
        names = (name for name in self.table.frame.columns if name not in self._taken)
        return [match[1] for name in names if (match := re.fullmatch("mask_(.+)", name))]
