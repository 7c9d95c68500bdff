"""What is kept of a log of any length. A short log is kept whole.

Of a long one there are three things, each of which adds across chunks: a sample of whole episodes,
the counts of all transitions if the states are discrete, and the findings of the audit.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ohrl.errors import InputError
from ohrl.logs.coding import with_unknowns
from ohrl.logs.counts import Counts
from ohrl.logs.endings import unflagged_ends
from ohrl.logs.findings import Findings
from ohrl.logs.layout import LogLayout
from ohrl.logs.log import Log, Reading
from ohrl.logs.sampling import Reservoir, drawn_folds, in_stretches
from ohrl.problem.problem import Problem
from ohrl.words import plural

SAMPLE_ROWS = 1_000_000
MOST_CELLS = 2_000_000
_MOST_NEEDED_CELLS = 25_000_000
_MANY_GROUPS = 1_000
"""The sample is of whole groups if it then holds so many, and otherwise of whole episodes."""
_SPARE = 1.25


@dataclass(frozen=True)
class Wanted:
    """What a job needs of a log."""

    rows: float = SAMPLE_ROWS
    """A log of up to so many transitions is kept whole. Of a longer one, the sample has so many."""
    sampled: bool = True
    """False if a long log's counts alone are needed. Its sample is then empty."""
    all_counts: bool = False
    """The counts, even if they have more than `MOST_CELLS` cells."""
    marks: bool = False
    """Counts that keep apart what the verdict needs: see `marks_of`."""
    findings: bool = False


@dataclass(frozen=True)
class LogSummary:
    """A log, or what is kept of a long one."""

    sample: Log
    transitions: int
    marked: Counts | None = None
    """The counts of a long log, with any marks."""
    findings: Findings | None = None
    stretched: bool = False
    """In the sample and the marks, very long episodes are cut into stretches."""

    @classmethod
    def of(cls, log: Log, wanted: Wanted = Wanted()) -> "LogSummary":
        """The summary of a log in memory, which is one chunk."""
        if len(log) <= wanted.rows:
            return cls(log, len(log), findings=Findings.of(log) if wanted.findings else None)
        if log.row is None:
            log = replace(log, row=np.arange(len(log)), reading=_Positions())
        totals = Totals.of(log, Gathering(wanted, len(log), log.problem.space.discrete))
        return totals.summary(log.problem, log.reading)

    @property
    def whole(self) -> bool:
        """Whether the sample is the whole log."""
        return len(self.sample) == self.transitions

    @cached_property
    def counts(self) -> Counts | None:
        """The counts of a long log, unless it has numbers or too many cells."""
        return self.marked and self.marked.keeping()

    @property
    def moves(self) -> Log | Counts:
        """All the transitions if possible, and otherwise the sample."""
        return self.counts or self.sample

    def sampled(self) -> str:
        """What the sample is, in words."""
        unit = "rows" if self.sample.episode is None else "whole episodes"
        unit = "stretches of steps, each taken as an episode" if self.stretched else unit
        return (
            f"a random sample of {unit}: {len(self.sample):,} of the log's "
            f"{plural(self.transitions, 'transition')}"
        )


class _Positions:
    """Names the transitions of a log that was read from no table."""

    def where(self, row: int) -> str:
        return f"transition {row + 1}"


def marks_of(log: Log) -> dict[str, NDArray[Any]]:
    """What the verdict tells apart in transitions with the same state, action and next state."""
    given = {"probability": log.probability, "duration": log.duration}
    marks = {name: column for name, column in given.items() if column is not None}
    return {"fold": drawn_folds(log), "first": log.first_steps(), **marks}


@dataclass(frozen=True)
class Gathering:
    """What is gathered from each chunk of a log that has about so many `rows`."""

    wanted: Wanted
    rows: int
    counting: bool
    open_ends: bool = False
    """Only the whole log shows where episodes end, so the counts must keep truncations apart."""


@dataclass
class Totals:
    """The parts of a summary, for the chunks so far."""

    gathering: Gathering
    transitions: int = 0
    reservoirs: dict[bool, Reservoir] = field(default_factory=dict)
    """By whether they keep groups whole."""
    counts: list[Counts] = field(default_factory=list)
    findings: Findings | None = None
    stretched: bool = False

    @classmethod
    def of(cls, chunk: Log, gathering: Gathering) -> "Totals":
        """The totals of some whole episodes."""
        totals, wanted = cls(gathering, len(chunk)), gathering.wanted
        if not len(chunk):
            return totals
        totals.findings = Findings.of(chunk) if wanted.findings else None
        most = int(wanted.rows) * wanted.sampled
        if most and (stretches := in_stretches(chunk, most)) is not chunk:
            chunk, totals.stretched = stretches, True
        share = _SPARE * most / gathering.rows
        for by_group in {False, chunk.group is not None}:
            totals.reservoirs[by_group] = Reservoir.of(chunk, most, share, by_group)
        if gathering.counting:
            marks = marks_of(chunk) if wanted.marks else {}
            marks |= {"truncated": chunk.truncated} if gathering.open_ends else {}
            totals.counts = [Counts.of(chunk, marks)]
        return totals

    def add(self, other: "Totals") -> None:
        """Take in more chunks. `gathering` then says what is still of use."""
        self.transitions += other.transitions
        self.stretched |= other.stretched
        for key, more in other.reservoirs.items():
            self.reservoirs.setdefault(key, replace(more, parts=[])).add(more)
        if other.findings:
            self.findings = self.findings + other.findings if self.findings else other.findings
        self.counts += other.counts * self.gathering.counting
        cells = [len(part.source) for part in self.counts]
        if sum(cells[1:]) > max(sum(cells[:1]), MOST_CELLS // 2):  # so that merging stays linear
            self._merge()

    def _merge(self) -> None:
        """Add up the counts. If their cells are too many, give up the marks, and then them."""
        gathering, wanted = self.gathering, self.gathering.wanted
        self.counts = [Counts.merged(self.counts)]
        if len(self.counts[0].source) > MOST_CELLS and wanted.marks:
            self.gathering = gathering = replace(gathering, wanted=replace(wanted, marks=False))
            self.counts = [self.counts[0].keeping("truncated")]
        needed = wanted.all_counts or gathering.open_ends
        if len(self.counts[0].source) > MOST_CELLS and not needed:
            self.gathering, self.counts = replace(gathering, counting=False), []
        elif len(self.counts[0].source) > _MOST_NEEDED_CELLS:
            raise InputError(
                f"the log has over {_MOST_NEEDED_CELLS:,} distinct transitions, which is the limit "
                "of a table; use fewer variables or values, or --learner trees"
            )

    def summary(
        self, problem: Problem, reading: Reading | None, layout: LogLayout | None = None
    ) -> LogSummary:
        """The summary of the whole log, under a problem that may yet lack the unknowns."""
        if self.counts:
            self._merge()
        counts = self.counts[0] if self.counts else None
        parts = [part for each in self.reservoirs.values() for part in each.parts]
        for moves in [counts] if counts else parts:
            problem = with_unknowns(problem, moves.states.max(axis=0, keepdims=True, initial=0))
        sample = self.reservoirs[max(self.reservoirs)].sample(problem)
        if sample.group is not None and len(np.unique(sample.group)) < _MANY_GROUPS:
            sample = self.reservoirs[False].sample(problem)
            counts = counts and counts.keeping("truncated")  # the sample cannot judge such groups
        counts = counts and replace(counts, problem=problem)
        sample = replace(sample, reading=reading)
        if self.stretched and sample.time is None:  # a stretch's steps no longer tell the time
            sample = replace(sample, time=np.arange(len(sample), dtype=np.float64))
        summary = LogSummary(sample, self.transitions, counts, self.findings, self.stretched)
        return _ended(summary, layout) if layout and self.gathering.open_ends else summary


def _ended(summary: LogSummary, layout: LogLayout) -> LogSummary:
    """The summary of a log without episodes, with its unflagged endings marked as `ends` says."""
    counts, log, findings = summary.marked, summary.sample, summary.findings
    assert counts is not None
    ends, terminal = unflagged_ends(counts, counts.terminated | counts.marks["truncated"], layout)
    own = np.isin(counts.find(log.states), counts.target[ends])[log.target]
    own &= ~(log.terminated | log.truncated)
    rows = int(counts.rewards.rows[ends].sum())
    if terminal:
        counts = replace(counts, terminated=counts.terminated | ends)
        log = replace(log, terminated=log.terminated | own)
        findings = findings and replace(findings, ended=findings.ended + rows)
    else:
        log = replace(log, truncated=log.truncated | own)
        findings = findings and replace(findings, cut=findings.cut + rows)
    counts = counts.keeping(*counts.marks.keys() - {"truncated"})
    return LogSummary(log, summary.transitions, counts, findings)
