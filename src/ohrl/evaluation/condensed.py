"""A long log as a short one with weights, on which the counted estimator scores every transition.

The estimate is linear in the transitions, and its variance needs just each cell's count, mean and
spread. So each cell of the counts becomes two rows whose weights are repeats. What counts cannot
show is judged on a sample of whole episodes, each row of which is traced to its cell: the design
effect of episodes and groups (Kish 1965), the estimates that weight episodes, and time.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ohrl.arrays import Bools, Floats, Ints
from ohrl.evaluation.estimator import Models, Score
from ohrl.evaluation.sample import Sample
from ohrl.logs.counts import Counts, cells_of
from ohrl.logs.log import Log
from ohrl.logs.rewards import Rewards
from ohrl.logs.sampling import drawn_folds
from ohrl.logs.summary import LogSummary, marks_of
from ohrl.problem.problem import Problem

_MOST_ROWS = 1_500_000
"""Of a longer condensed log one fold is scored, since each score holds several arrays by row."""


@dataclass(frozen=True, eq=False)
class Trace:
    """Some whole episodes of a long log, in the contexts of its `condensed` sample."""

    condensed: Sample
    sample: Sample
    place: Ints
    """By transition: a row of the condensed sample that stands for it, but for its reward."""
    summary: LogSummary
    scored: Literal["all", "a third"]

    @classmethod
    def of(cls, summary: LogSummary, problem: Problem, tabular: bool) -> "Trace | None":
        """Both samples under this problem. None unless the counts have their marks and repeats."""
        counts = summary.marked
        if counts is None or "fold" not in counts.marks or not counts.rewards.repeats:
            return None
        log, cell = _as_log(counts)
        rows, state = summary.sample, counts.find(summary.sample.states)
        rows = replace(
            rows, states=log.states, source=state[rows.source], target=state[rows.target]
        )
        if many := len(log) > _MOST_ROWS:
            kept = counts.marks["fold"][cell] == 0
            log, cell, rows = log[kept], cell[kept], rows[drawn_folds(rows) == 0]
        place = _places(rows, counts, cell, np.isnan(log.reward))
        condensed = Sample.of(log.under(problem), counts.marks["fold"][cell].astype(np.int64))
        condensed = replace(condensed, first=counts.marks["first"][cell], tabular=tabular)
        sample = replace(
            condensed,
            log=rows.under(problem),
            fold=condensed.fold[place],
            first=None,
            source=condensed.source[place],
            target=condensed.target[place],
        )
        return cls(condensed, sample, place, summary, "a third" if many else "all")

    def training(self, counted: bool) -> tuple[Log, Ints]:
        """The rows of every fold that a policy is learned from, with weights if `counted`."""
        if counted and (counts := self.summary.marked):
            log, cell = _as_log(counts)
            return log, counts.marks["fold"][cell]
        return self.summary.sample, drawn_folds(self.summary.sample)

    def score(self, score: Score) -> Score:
        """A score of the condensed sample, by transition of the episodes."""
        place, share = self.place, self.sample.weight / self.condensed.weight[self.place]
        weight, surprise = score.weight[place] * share, self._surprise()
        return replace(
            score,
            visits=score.visits[place] * share,
            ratio=score.ratio[place],
            weight=weight,
            outcome=score.outcome[place] + surprise,
            expected=score.expected[place],
            influence=score.influence[place] * share + weight * surprise,
            hidden_variance=np.zeros(len(place)),
            fringe=0.0,
        )

    def models(self, estimator: Models) -> "TracedModels":
        """What an estimator of the condensed sample expects of the episodes."""
        return TracedModels(
            self.sample,
            estimator.behaviour,
            estimator.reward[self.place] + self._surprise(),
            estimator.mean_reward[self.place],
            self.score(estimator.logged),
        )

    def design_effect(self, influence: Floats) -> float:
        """The variance from whole units, over what it would be were the transitions independent."""
        sample = self.sample
        apart = float(np.sum(influence**2 / sample.weight))
        return (
            float(np.sum(sample.by_unit(influence) ** 2 / sample.repeats)) / apart if apart else 1
        )

    def _surprise(self) -> Floats:
        return np.nan_to_num(self.sample.log.reward - self.condensed.log.reward[self.place])


@dataclass(frozen=True, eq=False)
class TracedModels:
    """The fields of `Models`, for a trace's episodes."""

    sample: Sample
    behaviour: Floats
    reward: Floats
    mean_reward: Floats
    logged: Score


def _two_points(rewards: Rewards) -> tuple[Ints, Floats, Floats]:
    """Rows with a cell, a reward and a whole weight, which keep each cell's mean and variance.

    One row lies near the further of the cell's extremes, so that a rare event stays one; rewards of
    two values are kept exactly. A third row stands for those that are unknown.
    """
    count, mean = rewards.known, rewards.mean
    varied = np.flatnonzero((rewards.low < rewards.high) & (rewards.squares > 0) & (count > 1))
    n, variance = count[varied], rewards.squares[varied] / count[varied]
    above, below = (rewards.high - mean)[varied], (rewards.low - mean)[varied]
    furthest = np.where(above >= -below, above, below)
    far = np.rint(n * variance / (variance + furthest**2)).clip(1, n - 1)
    spread = np.sign(furthest) * np.sqrt(variance)
    near, weight = mean.copy(), count.copy()
    near[varied] -= spread * np.sqrt(far / (n - far))
    weight[varied] -= far
    known, unknown = np.flatnonzero(count), np.flatnonzero(rewards.weight > count)
    outer = mean[varied] + spread * np.sqrt((n - far) / far)
    return (
        np.concatenate([known, varied, unknown]),
        np.concatenate([near[known], outer, np.full(len(unknown), np.nan)]),
        np.concatenate([weight[known], far, (rewards.weight - count)[unknown]]),
    )


def _as_log(counts: Counts) -> tuple[Log, Ints]:
    """The counts as a log with weights, and each row's cell."""
    cell, reward, weight = _two_points(counts.rewards)
    source, target, mask = counts.source[cell], counts.target[cell], counts.mask
    given = {name: counts.marks[name][cell] for name in counts.marks.keys() - {"fold", "first"}}
    given |= {} if mask is None else {"mask": mask[source], "next_mask": mask[target]}
    moves = source, counts.action[cell], reward, target, counts.terminated[cell]
    never = np.zeros(len(cell), dtype=bool)
    return Log(counts.problem, counts.states, *moves, never, weight=weight, **given), cell  # type: ignore[arg-type]


def _places(log: Log, counts: Counts, cell: Ints, unknown: Bools) -> Ints:
    """For each transition, a row of its cell whose reward is known if its own is."""
    own = marks_of(log)
    names = ("source", "action", "target", "terminated")
    columns = [np.append(getattr(counts, name), getattr(log, name)) for name in names]
    marks = [np.append(mark, own[name]) for name, mark in counts.marks.items()]
    joined = cells_of(counts, columns, marks)[1]
    keys = np.append(
        2 * joined[cell] + unknown, 2 * joined[len(counts.source) :] + np.isnan(log.reward)
    )
    rows = np.empty(2 * len(counts.source), dtype=np.int64)
    rows[keys[: len(cell)]] = np.arange(len(cell))
    return rows[keys[len(cell) :]]
