"""Reading a log: from files, folders or tables in memory to transitions.

Every log goes through one pipeline, a chunk of rows at a time:

1. `Fields` finds each field's column in a chunk.
2. `reader_for` learns the log's layout and labels from all the chunks.
3. `read_rows` checks and codes a chunk's cells.
4. `Reader.link` sorts rows that hold whole episodes, and joins them into transitions.
5. `link_log` judges what only the whole log shows, and tells the user.

`read_log` links all the rows at once. `stream.py` links and summarises a few episodes at a time.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeVar

import numpy as np
import polars as pl

from ohrl.errors import InputError, notes
from ohrl.logs.coding import Undeclared, undeclared, with_labels
from ohrl.logs.endings import mark_unflagged_ends
from ohrl.logs.episodes import Reader
from ohrl.logs.fields import Fields, expected_columns, uses_other_rows
from ohrl.logs.gaps import Gaps
from ohrl.logs.layout import Head, LogLayout
from ohrl.logs.log import Log
from ohrl.logs.minari import is_minari, minari_table
from ohrl.logs.order import row_ids
from ohrl.logs.read_rows import read_rows
from ohrl.logs.rows import Rows
from ohrl.logs.stages import check_stages, stage_table
from ohrl.logs.tally import FATES, Tally
from ohrl.logs.unmapped import FEWEST_UNRELATED, HEAD_ROWS, SINGLE_DECISIONS
from ohrl.problem.problem import Problem
from ohrl.tables.numbers import may_mark_thousands
from ohrl.tables.sources import Source, names_of, sources
from ohrl.tables.table import Table, read_table
from ohrl.words import plural

Result = TypeVar("Result")

_FEW_EPISODES = 4
_SMALL_TABLE = 20_000


@dataclass(frozen=True)
class ReadReport:
    """How a log was read. It is kept as `Log.reading`."""

    layout: LogLayout
    tally: Tally
    gaps: str
    """A sentence on the gaps and what became of them; empty if there are none."""

    def where(self, row: int) -> str:
        """The row with this id as the user sees it."""
        return self.layout.where(row)

    def fate(self, key: str) -> str:
        """A sentence on the rows that met this one of the `FATES`."""
        count, first = self.tally.fates[key]
        place = "first at " * (count > 1) + self.where(first)
        return f"{plural(count, 'row')} {FATES[key]} ({place})"


def read_log(source: Source, problem: Problem) -> Log:
    """The transitions in a file, a folder, a data frame or arrays, or in a list of those."""
    return linked(*_read_rows(sources(source, expected=expected_columns(problem)), problem))


def linked(reader: Reader, rows: Rows) -> Log:
    """The transitions in all the rows of a log."""
    log, report = link_log(reader, lambda reader: reader.link(rows))
    log = replace(log, reading=report)
    if log.probability is not None and (lacking := np.isnan(log.probability)).any():
        if not lacking.all():
            notes.warning(f"{log.where(int(lacking.argmax()))} has no probability, so none is used")
        log = replace(log, probability=None)
    return log if reader.layout.episodic else mark_unflagged_ends(log, reader.layout)


def _read_rows(parts: list[Source], problem: Problem) -> tuple[Reader, Rows]:
    """The reader and all the rows. The cells, which take the most memory, are not kept."""
    tables = [_fields(*named, problem) for named in zip(parts, names_of(parts), strict=True)]
    longest = max(tables, key=lambda fields: min(len(fields.table), HEAD_ROWS))
    guide = Head.of(longest)
    heads = [guide if fields is longest else Head.of(fields, guide) for fields in tables]
    layout = LogLayout.of(heads, problem.horizon)
    if len(tables) > 1 and uses_other_rows(tables[0].problem):
        return _coded({0: _used_columns(tables, layout)}, problem, layout)
    if len(stacks := _stacks(tables, layout)) < len(tables):
        with suppress(InputError):  # files may differ in their decimal mark or currency
            return _coded(stacks, problem, layout)
    return _coded(dict(enumerate(tables)), problem, layout)


def _coded(
    tables: Mapping[int, Fields], problem: Problem, layout: LogLayout
) -> tuple[Reader, Rows]:
    """The reader and the rows of some tables, each under its position among the log's files."""
    reader = reader_for(problem, layout, list(map(undeclared, tables.values())))
    chunks = [read_rows(t, reader.problem, layout, i) for i, t in tables.items() if len(t.table)]
    if not chunks:
        raise InputError(f"{layout.names[0]}: the log has no rows")
    return reader, Rows.joined(chunks)


def _fields(source: Source, name: str, problem: Problem) -> Fields:
    """The fields of one source. Minari's and stages are first rewritten with default columns."""
    if is_minari(source):
        table = minari_table(source, problem)
    else:
        fields = Fields(read_table(source, expected_columns(problem), name), problem)
        if not problem.log.stages:
            return fields
        check_stages(problem)
        table = stage_table(fields)
    return Fields(table, problem.replace(log={"noise": dict.fromkeys(problem.noise, "")}))


@dataclass(frozen=True, kw_only=True)
class _Stacked(Table):
    """Several of a log's tables as one. Its rows are numbered from the first one's file."""

    layout: LogLayout
    file: int

    def where(self, row: int) -> str:
        return self.layout.where(row_ids(self, self.file)[row])


def _stacked(parts: Sequence[Fields], frame: pl.DataFrame, layout: LogLayout, file: int) -> Fields:
    """The fields of a frame that holds the rows of these tables, from number `file` on."""
    first = parts[0].table
    rows = np.concatenate([row_ids(part.table, i) for i, part in enumerate(parts)])
    sheet = replace(first.sheet, frame=frame, rows=rows)
    table = _Stacked(first.name, sheet, first.expected, layout=layout, file=file)
    return Fields(table, parts[0].problem, layout.numbering)


def _used_columns(parts: Sequence[Fields], layout: LogLayout) -> Fields:
    """All the tables as one, so that `LEAD` and `LAG` follow an episode from file to file."""
    tables, first = [part.table for part in parts], parts[0].table
    names = {first.find(name) for name in sorted(first.expected)} & {*first.frame.columns}
    names |= {*layout.guessed.values(), *(c for c in first.frame.columns if "mask_" in c)}
    frames = [pl.DataFrame({str(n): table.column(str(n)) for n in names}) for table in tables]
    return _stacked(parts, pl.concat(frames, how="vertical_relaxed"), layout, 0)


def _stacks(parts: Sequence[Fields], layout: LogLayout) -> dict[int, Fields]:
    """Join each run of small tables that are written alike: a table costs milliseconds to code."""

    def style(file: int) -> object:
        sheet = parts[file].table.sheet
        if len(parts) == 1 or len(sheet.rows) > _SMALL_TABLE or sheet.errors:
            return file
        return sheet.frame.columns, sheet.frame.dtypes, sheet.separator

    tables = dict(enumerate(parts))
    for _, run in groupby(range(len(parts)), style):
        first, *others = run
        alike = parts[first : first + 1 + len(others)]
        frame = pl.concat([part.table.frame for part in alike], rechunk=bool(others))
        if others and not may_mark_thousands(frame, alike[0].table.sheet.separator):
            tables[first] = _stacked(alike, frame, layout, first)
            for file in others:
                del tables[file]
    return tables


def reader_for(problem: Problem, layout: LogLayout, labels: Sequence[Undeclared]) -> Reader:
    """The reader for a log with this layout and these columns of undeclared labels."""
    if problem.log.gaps == "cut" and layout.stepwise and layout.clock is None:
        raise InputError(f'{layout.names[0]}: gaps = "cut" needs times; set time under [log]')
    return Reader(with_labels(problem, labels, layout.masked_actions), layout)


def link_log(
    reader: Reader, link_all: Callable[[Reader], tuple[Result, Tally]]
) -> tuple[Result, ReadReport]:
    """Link every row through `link_all`, and tell the user what became of them.

    Only the whole log's tally shows gaps, or that rewards come at endings alone. A log with either
    is linked twice.
    """
    mapping = reader.problem.log
    result, tally = link_all(reader)
    gaps = tally.intervals.gaps()
    if gaps and not (gaps.regular or mapping.gaps == "cut"):
        gaps = None
    cutting = mapping.gaps == "cut" or (
        not mapping.gaps and "duration" not in reader.layout.columns
    )
    totals = tally.totals
    deferred = "unknown" in tally.fates and totals["known"] and not totals["midway"]
    deferred = bool(
        deferred and reader.layout.ordered and totals["episodes"] < totals["transitions"]
    )
    if deferred or (gaps and cutting):
        result, tally = link_all(replace(reader, cuts=gaps if cutting else None, deferred=deferred))
    report = ReadReport(reader.layout, tally, _describe(gaps, reader.layout, cutting))
    _ask(reader.problem, report)
    for fate in FATES:
        if fate in tally.fates.keys() - {"closing", "resumed", "weightless", mapping.ends}:
            notes.warning(report.fate(fate))
    if gaps and cutting and not mapping.gaps:
        notes.warning(f'{report.gaps}. If no step is missing, write gaps = "join" under [log]')
    if "episode" in reader.layout.columns and any(reader.layout.numbering) and not mapping.stages:
        again = reader.layout.names[reader.layout.numbering.index(1)]
        notes.warning(f"{again} numbers its episodes afresh, so they are read as new ones")
    return result, report


def _describe(gaps: Gaps | None, layout: LogLayout, cut: bool) -> str:
    if gaps is None:
        return ""
    fate = "Each gap is read as one step"
    if cut:
        fate = "The episode is cut at each gap, so the row before it serves only as a next state"
    return (
        f"{plural(gaps.count, 'gap')} in {layout.clock!r}, where the next row comes two or more "
        f"usual steps later ({'first ' * (gaps.count > 1)}after {layout.where(gaps.first)}). {fate}"
    )


def _ask(problem: Problem, report: ReadReport) -> None:
    """Refuse a log that is of no use, or whose shape is not the one that the problem states."""
    layout, tally, mapping = report.layout, report.tally, problem.log
    name, steps, episodes = layout.names[0], tally.totals["transitions"], tally.totals["episodes"]
    if not steps:
        why = "; ".join(map(report.fate, tally.fates)) or "it has no rows"
        hint = f". {SINGLE_DECISIONS}" * (layout.stepwise and not problem.horizon)
        raise InputError(f"{name}: the log has no transitions: {why}{hint}")
    if not tally.totals["known"]:
        hint = '. Last rows are left out; if they hold the outcomes, write ends = "terminal"'
        if "reward" not in layout.columns:
            raise InputError(f"{name}: no reward is known, as the log lacks what `reward` reads")
        raise InputError(f"{name}: no reward is known" + hint * ("cut" in tally.fates))
    if mapping.time is None and 0 < 3 * tally.fates.get("resumed", (0, 0))[0] <= steps - episodes:
        raise InputError(
            f"{report.where(tally.fates['resumed'][1])} has the id of an episode that stopped "
            "earlier, and the log has no times. If that episode goes on there, write "
            'time = "" under [log]; if it is another one, give it an id of its own'
        )
    if problem.horizon or problem.env is not None:
        return
    unflagged = mapping.episode is None and not {"episode", "terminated"} & layout.columns.keys()
    long = episodes <= min(_FEW_EPISODES, len(layout.names), steps // FEWEST_UNRELATED)
    if layout.stepwise and unflagged and long and mapping.ends == "terminal":
        raise InputError(
            f"{name}: the log has no episode column, so its {steps:,} rows would be read as "
            f"{plural(episodes, 'episode')}, each row leading to the next. {SINGLE_DECISIONS}; if "
            'they are the steps of one process, write episode = "" under [log]'
        )
    length, fixed = tally.longest
    if fixed:
        cut = 'ends = "cut"'
        if (flag := layout.columns.get("terminated")) is not None:
            cut = (
                f'{cut}, and set terminated to what is truly over (or to "") in place of {flag!r},'
            )
        raise InputError(
            f"{name}: episodes end after exactly {length} steps, and nothing in the state shows "
            f"that the end is near. If an episode has at most {length} decisions, write horizon = "
            f"{length} above the first [table]; if only the record stops, write {cut} under [log]"
        )
