"""Summarising a log of any length in bounded memory, in this process or on workers.

The pipeline is that of `read.py`, run over shards. Each shard's own episodes are linked and added
to the summary. The other rows are dealt by episode into temporary files, which are then treated in
the same way. So time is linear in the rows, in any order, and memory is that of one shard, of the
longest episode and of the summary.

One pass does if the first and the last shard hold every label, and each episode's rows stand
together. Where either proves false, it all starts again after a survey of every shard.
"""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from ohrl.arrays import Ints, batches
from ohrl.errors import InputError, notes
from ohrl.files import writing
from ohrl.logs.coding import has_only_labels_of, undeclared
from ohrl.logs.endings import must_ask
from ohrl.logs.episodes import Reader
from ohrl.logs.fields import expected_columns, uses_other_rows
from ohrl.logs.log import Log
from ohrl.logs.minari import is_minari
from ohrl.logs.order import FILE_BITS
from ohrl.logs.read import link_log, linked, read_log
from ohrl.logs.read_rows import read_rows
from ohrl.logs.rows import Rows
from ohrl.logs.summary import Gathering, LogSummary, Totals, Wanted
from ohrl.logs.survey import Presumed, Repeats, Survey, distinct_keys, id_keys, shard_fields, survey
from ohrl.logs.tally import Tally
from ohrl.parallel import Workers
from ohrl.problem.problem import Problem
from ohrl.problem.space import STEP
from ohrl.progress import progress
from ohrl.tables.shards import Miscut, Shard, shards, unpacked
from ohrl.tables.sources import Source, names_of, sources
from ohrl.tables.table import note_skipped
from ohrl.words import plural

SHARD_ROWS = 1 << 20
_FEW_SHARDS = 3
"""A log of no more rows than so many shards hold is linked at once, as one chunk."""
_MOST_WAITING = 12
"""Workers may get so many shards ahead of the process that writes their rows to the piles."""
_NO_KEYS = np.zeros(0, dtype=np.int64)


def summarise(
    source: Source,
    problem: Problem,
    wanted: Wanted = Wanted(),  # noqa: B008
    workers: Workers = Workers(),  # noqa: B008
) -> LogSummary:
    """`LogSummary.of(read_log(source, problem))`, with the same checks, whatever the workers."""
    tables, alone = sources(source, expected=expected_columns(problem)), workers == Workers()
    uncut = any(map(is_minari, tables)) or problem.log.stages or uses_other_rows(problem)
    if alone and wanted.rows == inf:
        return LogSummary.of(read_log(tables, problem), wanted)
    with ExitStack() as stack:
        parts, packed = list[Shard](), False
        for file, (table, name) in enumerate(zip(tables, names_of(tables), strict=True)):
            plain = table if workers.scheduler or uncut else unpacked(table, stack)
            parts += shards(plain, name, file, SHARD_ROWS)
            packed |= plain is not table
        short = sum(part.size for part in parts) <= _FEW_SHARDS * SHARD_ROWS
        for part in parts:
            if part.rows is None and part.size > _FEW_SHARDS * SHARD_ROWS:
                notes.info(f"{part.name} cannot be read in parts, so it is held in memory")
        if uncut and not short:
            notes.info("a log with stages, LEAD or LAG is held in memory")
        if uncut or len(parts) == 1 or (alone and short and not packed):
            return LogSummary.of(read_log(tables, problem), wanted)
        try:
            return _streamed(parts, problem, wanted, workers, short)
        except Miscut as miscut:
            notes.info(f"{miscut} cannot be read in parts, so the log is held in memory")
            return LogSummary.of(read_log(tables, problem), wanted)


def _streamed(
    parts: list[Shard], problem: Problem, wanted: Wanted, workers: Workers, short: bool
) -> LogSummary:
    """Pass over the shards, presuming less each time that something is refuted."""
    presumed = Presumed()
    while True:
        found = survey(parts, problem, presumed, workers)
        try:
            run = _Pass(problem, found, found.reader, sum(found.sizes) // SHARD_ROWS + 1)
            return run.summary(parts, wanted, workers, short)
        except _Refuted as refuted:
            presumed = replace(found.presumed, **{refuted.presumption: False})


class _Refuted(Exception):
    """A field of `Presumed` does not hold, or may not."""

    def __init__(self, presumption: Literal["labels", "together"]) -> None:
        super().__init__(presumption)
        self.presumption: str = presumption


@dataclass(frozen=True)
class _Result:
    """What comes back from some shards, or from a pile."""

    totals: Totals
    tally: Tally
    piles: dict[int, Rows] = field(default_factory=dict)
    """The rows whose episodes may go on in other shards."""
    own: Ints = field(default_factory=_NO_KEYS.copy)
    """The keys of the episodes that were presumed to lie in these shards alone."""
    edges: Ints = field(default_factory=_NO_KEYS.copy)
    """Those of their first and last."""
    skipped: Sequence[tuple[str, ...]] = ()
    """What each shard holds besides its rows."""


@dataclass(frozen=True)
class _Pass:
    """A pass over the shards, with all that a worker needs to know of the whole log."""

    declared: Problem
    survey: Survey
    reader: Reader
    piles: int
    """The number of temporary files."""

    def summary(
        self, parts: list[Shard], wanted: Wanted, workers: Workers, short: bool
    ) -> LogSummary:
        """The summary. All the rows are brought together if they are `short`, or are needed."""
        problem, layout, rows = self.reader.problem, self.reader.layout, sum(self.survey.sizes)
        open_ends = not layout.episodic and bool(problem.log.ends or must_ask(problem, layout))
        ends_need_all = open_ends and problem.log.ends != "cut" and not problem.space.discrete
        if ends_need_all and not short:
            notes.info("only the whole log shows where its episodes end, so it is held in memory")
        if short or ends_need_all or rows <= wanted.rows:
            return LogSummary.of(self._whole(parts, workers), wanted)
        counting = problem.space.discrete
        gathering = Gathering(wanted, rows, counting, open_ends and counting)
        (totals, skipped), report = link_log(
            self.reader, lambda reader: replace(self, reader=reader)._run(parts, gathering, workers)
        )
        _note_skipped(parts, skipped)
        if (
            0
            < (lacking := report.tally.totals["lacking_probability"])
            < report.tally.totals["transitions"]
        ):
            notes.warning(
                f"the probability is missing in {plural(lacking, 'row')}, so none is used"
            )
        return totals.summary(problem, report, layout)

    def _whole(self, parts: list[Shard], workers: Workers) -> Log:
        read, skipped = zip(*workers.map(self._rows, parts), strict=True)
        _note_skipped(parts, skipped)
        if not (held := [rows for rows in read if rows is not None]):
            raise InputError(f"{self.reader.layout.names[0]}: the log has no rows")
        return linked(self.reader, Rows.joined(held))

    def _run(
        self, parts: list[Shard], gathering: Gathering, workers: Workers
    ) -> tuple[tuple[Totals, list[tuple[str, ...]]], Tally]:
        """Take in every shard, and then every pile. Also gives what each shard left out."""
        totals, tally, skipped = Totals(gathering), Tally(), list[tuple[str, ...]]()
        together, tasks = self.survey.presumed.together, _gathered(parts, self.survey.sizes)
        with (
            TemporaryDirectory(prefix="ohrl-") as folder,
            progress("parts read", len(parts), skipped.__len__),
        ):
            # Each task is told what the totals still gather at the time that it is sent.
            chunks = (
                chunk
                for some in batches(len(tasks), len(tasks) if together else _MOST_WAITING)
                for chunk in workers.map(self._task, ((t, totals.gathering) for t in tasks[some]))
            )
            for chunk in _verified(chunks) if together and self.reader.layout.ordered else chunks:
                totals.add(chunk.totals)
                tally += chunk.tally
                skipped += chunk.skipped
                for pile, rows in chunk.piles.items():
                    with writing(path := Path(folder, f"{pile:09}")), path.open("ab") as file:
                        pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)
            piles = ((rows, totals.gathering) for rows in _take_piles(Path(folder)))
            for chunk in workers.map(self._pile, piles):
                totals.add(chunk.totals)
                tally += chunk.tally
        return (totals, skipped), tally

    def _rows(self, shard: Shard) -> tuple[Rows | None, tuple[str, ...]]:
        """The shard's rows, if it has any, and what it holds besides."""
        problem, layout = self.reader.problem, self.reader.layout
        columns = [*expected_columns(self.declared), *layout.guessed.values(), STEP, "mask"]
        fields = shard_fields(shard, self.declared, columns)
        if not len(fields.table):
            return None, fields.table.sheet.skipped
        if self.survey.presumed.labels and not has_only_labels_of(fields, problem):
            for name, held in undeclared(fields).items():
                known = self.survey.spellings.get(name, frozenset())
                if not all(known.issuperset(column.present()) for column in held):
                    raise _Refuted("labels")
        rows = read_rows(fields, problem, layout, shard.file)
        if rows.times is not None and (orders := self.survey.date_orders) is not None:
            rows = replace(rows, times={k: t for k, t in rows.times.items() if k in orders})
        return rows, fields.table.sheet.skipped

    def _task(self, task: tuple[list[Shard], Gathering]) -> _Result:
        """The totals of some shards' own episodes, and their other rows by pile."""
        (parts, gathering), found, layout = task, self.survey, self.reader.layout
        read, skipped = zip(*map(self._rows, parts), strict=True)
        held = [(part.file, rows) for part, rows in zip(parts, read, strict=True) if rows]
        rows = Rows.joined([rows for _, rows in held]) if held else None
        if rows is None or not layout.ordered:
            return replace(self._linked(rows, gathering), skipped=skipped)
        runs = [self._runs(some, file) for file, some in held]
        keys, lengths = map(np.concatenate, zip(*runs, strict=True))
        if found.presumed.together and rows.episode is not None:  # files may number afresh
            numbering = [layout.numbering[file] for file, _ in held]
            keys = keys + (np.repeat(numbering, [len(run[0]) for run in runs]) << FILE_BITS)
        split = found.splits(keys)
        aside = np.repeat(split, lengths)
        spread = keys[split] * 2654435761 >> 16  # even if the ids have a stride
        pile = np.repeat(
            (spread % self.piles).astype(np.min_scalar_type(self.piles)), lengths[split]
        )
        dealt = rows[np.flatnonzero(aside)[np.argsort(pile, kind="stable")]]
        bounds = enumerate(pairwise([0, *np.cumsum(np.bincount(pile)).tolist()]))
        return replace(
            self._linked(rows.filter(~aside), gathering),
            piles={p: dealt[a:b].compact() for p, (a, b) in bounds if a < b},
            own=distinct_keys(keys[~split]) if found.presumed.together else _NO_KEYS,
            edges=keys[[0, -1]],
            skipped=skipped,
        )

    def _runs(self, rows: Rows, file: int) -> tuple[Ints, Ints]:
        """`id_keys`. Without ids or times, the rows between flagged endings need no others."""
        in_order = rows.episode is None and "time" not in self.reader.layout.columns
        if in_order and len(starts := self.reader.fresh_starts(rows)) > 1:
            keys = np.array([file, ~rows.id[starts[0]], file])
            return keys, np.diff([0, starts[0], starts[-1], len(rows)])
        return id_keys(rows.episode, file, len(rows))

    def _pile(self, task: tuple[Rows, Gathering]) -> _Result:
        return self._linked(*task)

    def _linked(self, rows: Rows | None, gathering: Gathering) -> _Result:
        """The totals of rows that hold whole episodes."""
        if rows is None or not len(rows):
            return _Result(Totals(gathering), Tally())
        chances = rows.probability
        lacking = 0 if chances is None else np.count_nonzero(np.isnan(chances) & (rows.action >= 0))
        log, tally = self.reader.link(replace(rows, probability=None) if lacking else rows, False)
        tally.totals.update(lacking_probability=int(lacking))
        log = replace(log, group=self._groups(log, rows))
        return _Result(Totals.of(log, gathering), tally)

    def _groups(self, log: Log, rows: Rows) -> Ints | None:
        """A key for each transition's group that is the same in every chunk."""
        if rows.group is not None:
            keys = id_keys(rows.group.unique().sort(), 0, 0)[0] & np.iinfo(np.int64).max
            return np.asarray(keys[log.group])
        if self.reader.cuts is None or log.row is None or log.episode is None:
            return None
        pieces = log.episode if log.group is None else log.group  # those of one episode with gaps
        starts = np.flatnonzero(np.diff(pieces, prepend=-1))
        return np.repeat(log.row[starts], np.diff(starts, append=len(log)))


def _gathered(parts: list[Shard], sizes: list[int]) -> list[list[Shard]]:
    """The shards in runs, so that small files are linked together."""
    tasks, rows = list[list[Shard]](), inf
    for part, size in zip(parts, sizes, strict=True):
        if rows + size > SHARD_ROWS / 4:
            tasks.append([])
            rows = 0
        tasks[-1].append(part)
        rows += size
    return tasks


def _verified(chunks: Iterator[_Result]) -> Iterator[_Result]:
    """The chunks, for as long as no episode that one took for its own shows up in another."""
    repeats, edges, before = Repeats(), [_NO_KEYS], _NO_KEYS
    try:
        for chunk in chunks:
            if np.isin(chunk.own[:: len(chunk.own) // 100 + 1], before).any():  # an early sign
                raise _Refuted("together")
            repeats.add(before := chunk.own)
            edges.append(chunk.edges)
            yield chunk
    except InputError:  # the fault may lie in an episode that was taken to be whole
        raise _Refuted("together") from None
    repeats.add(distinct_keys(np.concatenate(edges)))
    if len(repeats.found()[0]):
        raise _Refuted("together")


def _take_piles(folder: Path) -> Iterator[Rows]:
    """Read and delete the temporary files, which this process wrote; small ones together."""
    parts: list[Rows] = []
    for path in (paths := sorted(folder.iterdir())):
        with path.open("rb") as file:
            while file.peek(1):
                parts.append(pickle.load(file))
        path.unlink()
        if path == paths[-1] or 2 * sum(map(len, parts)) >= SHARD_ROWS:
            rows, parts = Rows.joined(parts), []
            yield rows


def _note_skipped(parts: Sequence[Shard], skipped: Sequence[tuple[str, ...]]) -> None:
    by_table: dict[str, dict[str, None]] = {}
    for part, said in zip(parts, skipped, strict=True):
        by_table.setdefault(part.name, {}).update(dict.fromkeys(said))
    for name, all_said in by_table.items():
        note_skipped(name, list(all_said))
