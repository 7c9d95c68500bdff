"""The layout of a log: its tables, the column behind each field, and how episodes are numbered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ohrl.errors import InputError
from ohrl.logs.fields import Fields
from ohrl.logs.order import FILE_BITS, read_ids
from ohrl.logs.unmapped import HEAD_ROWS, check_unmapped
from ohrl.tables.cells import is_simple

_TELLING_ROWS = 20
"""Two tables without times that share this many first rows do not do so by chance."""


@dataclass(frozen=True)
class Head:
    """What the first rows of one table show."""

    name: str
    columns: dict[str, str]
    """For each field, the column or expression that gives it."""
    guessed: dict[str, str]
    """The same for the fields whose columns `[log]` does not name."""
    cells: pl.DataFrame
    """The first rows, by which a copy of the table is recognised."""
    start: tuple[str, str] | None
    """The first row's episode and time, if there are episodes."""
    masked_actions: list[str]
    logged_reward: bool
    """Whether the reward comes from columns of its own, and not from the state and action."""

    @classmethod
    def of(cls, fields: Fields, guide: "Head | None" = None) -> "Head":
        """The head of a table. Raises if an unused column may change what its rows mean."""
        table, columns = fields.table, fields.by_key()
        guessed, start = check_unmapped(fields, guide.guessed if guide else None), None
        shown = columns | {key: table.frame[name] for key, name in guessed.items()}
        if len(table) and "episode" in columns:
            time = str(shown["time"][0]) if "time" in shown else ""
            start = str(read_ids(table, columns["episode"][:1])[0]), time
        cells = pl.DataFrame({key: c[:HEAD_ROWS] for key, c in shown.items() if is_simple(c)})
        names = {key: column.name for key, column in columns.items()}
        logged = bool(fields.reward_inputs)
        return cls(table.name, names, guessed, cells, start, fields.masked_actions(), logged)

    @cached_property
    def text(self) -> pl.DataFrame:
        """The cells as a CSV copy would have them."""
        return _as_text(self.cells)


@dataclass(frozen=True)
class LogLayout:
    """What the tables of one log have in common."""

    names: tuple[str, ...]
    columns: Mapping[str, str]
    """For each field, the column or expression that gives it."""
    guessed: Mapping[str, str]
    """The same for the fields whose columns `[log]` does not name."""
    numbering: tuple[int, ...]
    """A number for each table. An id means one episode in all tables with the same number."""
    masked_actions: Sequence[str]
    logged_reward: bool
    horizon: int | None

    @classmethod
    def of(cls, heads: Sequence[Head], horizon: int | None) -> "LogLayout":
        """The layout of these tables. Raises if their fields differ, or one is a copy."""
        first = heads[0]
        for other in heads[1:]:
            if differing := sorted((first.columns.keys() ^ other.columns.keys()) - {"probability"}):
                has, lacks = (first, other) if differing[0] in first.columns else (other, first)
                raise InputError(
                    f"{has.name} has the column {has.columns[differing[0]]!r}, and {lacks.name} "
                    "does not; the files of one log need the same columns"
                )
        _refuse_copies([head for head in heads if len(head.cells)])
        guesses = [head.guessed.items() for head in heads if len(head.cells)] or [{}.items()]
        guessed = dict(set(guesses[0]).intersection(*guesses))
        if clock := max(heads, key=lambda head: len(head.cells)).guessed.get("time"):
            guessed["time"] = clock  # a short table may be unable to show it
        numbering = _numbering(heads) if "episode" in first.columns else range(len(heads))
        names = tuple(head.name for head in heads)
        shown = first.masked_actions, first.logged_reward
        return cls(names, first.columns, guessed, tuple(numbering), *shown, horizon)

    @property
    def clock(self) -> str | None:
        """The column of times."""
        return self.columns.get("time", self.guessed.get("time"))

    @property
    def single(self) -> bool:
        """Whether each row is an episode of its own."""
        return self.horizon == 1 and "episode" not in self.columns

    @property
    def stepwise(self) -> bool:
        """Whether each row's next state is in the next row."""
        return not any(key.startswith("next_state.") for key in self.columns)

    @property
    def counts_steps(self) -> bool:
        """Whether `step` comes from counting each episode's rows."""
        return self.horizon is not None and "state.step" not in self.columns

    @property
    def episodic(self) -> bool:
        """Whether the rows form episodes, and are not just a set of transitions."""
        return self.stepwise or self.single or self.counts_steps or "episode" in self.columns

    @property
    def ordered(self) -> bool:
        """Whether the order of the rows matters."""
        return self.episodic and not self.single

    def where(self, row: int) -> str:
        """The row with this id as the user sees it, such as `log.csv, row 7`."""
        file, number = divmod(int(row), 1 << FILE_BITS)
        return f"{self.names[file]}, row {number}"


def _refuse_copies(heads: Sequence[Head]) -> None:
    """Refuse a table that equals another, or that holds another's first rows and then more."""
    alike: dict[tuple[str, ...], list[Head]] = {}
    for head in heads if len(heads) > 1 else ():
        earlier = alike.setdefault(_as_text(head.cells.head(1)).row(0), [])
        for other in earlier:
            shared = min(lengths := {len(head.cells), len(other.cells)})
            telling = "time" in head.cells or shared >= _TELLING_ROWS or len(lengths) == 1
            if telling and head.text[:shared].equals(other.text[:shared]):
                raise InputError(
                    f"{other.name} and {head.name} begin with the same rows, so one seems to be a "
                    "copy; give just one of them, or put them in one file if both are to count"
                )
        earlier.append(head)


def _as_text(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.select(pl.all().cast(pl.String).str.strip_suffix(".0"))


def _numbering(heads: Sequence[Head]) -> list[int]:
    """A table that starts at the episode and time of an earlier one numbers its episodes afresh."""
    numbers: list[int] = []
    starts: dict[tuple[str, str] | None, int] = {}
    for head in heads:
        earlier = starts.get(head.start, 0) if head.start else 0
        numbers.append(earlier or (numbers[-1] if numbers else 0))
        starts[head.start] = earlier + 1
    return numbers
