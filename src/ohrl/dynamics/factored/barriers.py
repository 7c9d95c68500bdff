"""Changes that cannot happen: a wall, a full buffer, a door that is locked.

Problem: "right" slips up a third of the time, and so does "left", but neither does under a wall.
A Dirichlet prior never rules an outcome out, and a planner gladly waits for one that cannot come.
Model: a step first draws an intended value for the variable. A *passage* is a move to that value
from given values of some state variables, whatever the action. Each passage is shut for good with
chance ρ, and the variable then stays as it was.
Method: the variables are found by backward elimination on the marginal likelihood, which must
favour barriers by 20 to 1. Mean-field EM then gives ρ, each passage's chance of being shut, and the
intended values of the steps that changed nothing.
Guarantee: a passage that any sample took is open, so a wrong barrier does not last.
Source: structural zeros, as in the sparse multinomial prior of Friedman and Singer 1998.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, logsumexp

from ohrl.arrays import Bools, Floats, Ints, find, group, spans, sum_by
from ohrl.dynamics.factored.inputs import RARE, Inputs, hashed
from ohrl.dynamics.factored.tree import Cells, Intended

_SHARES = np.array([0.02, 0.05, 0.15, 0.4, 0.8])
"""The grid of ρ."""
_ODDS = 20
_ROUNDS = 15


@dataclass(frozen=True)
class Barriers:
    """The chance that each passage of one variable is shut."""

    kept: Bools
    """The columns that say where a passage starts."""
    keys: Ints
    """Those of the passages with evidence, sorted."""
    shut: Floats
    """Their chances, and last ρ, for any other."""

    def chance(self, inputs: Inputs, own: Inputs, values: Ints) -> Floats:
        """The chance that each row's passage from its `own` value to another is shut."""
        shut = self.shut[find(self.keys, hashed(inputs, self.kept, values))]
        return np.where(values == own, 0, shut)


class BarrierSearch:
    """Explains the rows that changed nothing by barriers.

    An *entry* is such a row with another outcome of its leaf, which it may have intended.
    """

    def __init__(self, cells: Cells, count: Floats, weight: Floats) -> None:
        """Each row has `count` samples, which are worth `weight` independent ones of its leaf."""
        self._cells, self._count, self._weight = cells, count, weight
        inputs, target, self._chances = cells.inputs, cells.target, cells.shares(weight)
        self._moved = np.flatnonzero(inputs[:, target.column] != inputs[:, target.own])
        stayed = np.flatnonzero(inputs[:, target.column] == inputs[:, target.own])
        likely = np.flatnonzero(self._chances >= RARE)
        bounds = np.searchsorted(cells.leaf_of[likely], cells.leaf[stayed] + [[0], [1]])
        lengths = bounds[1] - bounds[0]
        row, outcome = np.repeat(stayed, lengths), likely[spans(bounds[0], lengths)]
        other = outcome != cells.outcome[row]
        self._row, self._outcome = row[other], outcome[other]
        self._value = target.values(cells.offset_of[self._outcome], cells.anchor[self._row])
        self._clipped = self._value == inputs[self._row, target.own]

    def _passages(self, kept: Bools) -> tuple[Ints, Ints, Bools]:
        """The passages' keys, each entry's passage, and which ones a sample took.

        Entries that the variable's range stops have a last passage, which has no key.
        """
        inputs, free = self._cells.inputs, ~self._clipped
        rows = np.append(self._row[free], self._moved)
        values = np.append(self._value[free], inputs[self._moved, self._cells.target.column])
        first, place = group(keys := hashed(inputs[rows], kept, values))
        passage = np.full(len(free), len(first))
        passage[free] = place[: free.sum()]
        return keys[first], passage, np.bincount(place[free.sum() :], minlength=len(first)) > 0

    def _staying(self, chances: Floats, held: Floats) -> Floats:
        """Each row's chance of its outcome, if so much of each entry is held back."""
        return chances[self._cells.outcome] + sum_by(self._row, held, len(self._count))

    def _odds(self, chances: Floats, held: Floats) -> Floats:
        """What a sample of each entry says for its passage being shut, in log odds."""
        otherwise = self._staying(chances, held)[self._row] - held + 1 / (2 + self._weight.sum())
        return np.asarray(np.log1p(chances[self._outcome] / otherwise))

    def columns(self, state: Bools) -> Bools:
        """Those of the `state` columns that barriers depend on; none if the rows show none."""
        inputs, own = self._cells.inputs, self._cells.target.own
        kept = state & (inputs != inputs[0]).any(axis=0) & bool(len(self._row))
        best = self._evidence(kept, self._count)
        for column in np.flatnonzero(kept):
            fewer = kept & (np.arange(len(kept)) != column)
            if column != own and (evidence := self._evidence(fewer, self._count)) >= best:
                kept, best = fewer, evidence
        return np.asarray(kept & self.shown(kept, self._count))

    def shown(self, kept: Bools, samples: Floats) -> bool:
        """Whether so many independent samples of each row show barriers on these columns."""
        return bool(self._evidence(kept, samples) > np.log(_ODDS))

    def _evidence(self, kept: Bools, samples: Floats) -> float:
        """The log Bayes factor for barriers."""
        _, passage, taken = self._passages(kept)
        held = self._chances[self._outcome] * self._clipped
        each = samples[self._row] * self._odds(self._chances, held)
        odds = sum_by(passage, each, len(taken) + 1)[:-1][~taken, None]
        untaken = np.logaddexp(np.log1p(-_SHARES), np.log(_SHARES) + odds).sum(axis=0)
        return float(logsumexp(untaken + taken.sum() * np.log1p(-_SHARES), b=1 / len(_SHARES)))

    def explained(self, kept: Bools) -> tuple[Barriers, Intended]:
        """Run EM. Each round moves halfway, since passages compete to explain one row."""
        (keys, passage, taken), cells, chances = self._passages(kept), self._cells, self._chances
        shut, share = np.append(np.zeros(len(keys)), 1), 1 / 2
        rows, outcomes = (
            np.append(range(len(cells.leaf)), self._row),
            [cells.outcome, self._outcome],
        )
        for _ in range(_ROUNDS):
            each = self._odds(chances, shut[passage] * chances[self._outcome])
            odds = sum_by(passage, self._count[self._row] * each, len(shut))[:-1]
            shut[:-1] += (expit(logit(share) + odds) * ~taken - shut[:-1]) / 2
            share, held = shut.sum() / (len(keys) + 2), shut[passage] * chances[self._outcome]
            parts = np.append(chances[cells.outcome], held) / self._staying(chances, held)[rows]
            chances = cells.shares(self._weight[rows] * parts, np.concatenate(outcomes))
        shut = np.where(np.minimum(shut, 1 - shut) < RARE, shut.round(), shut)
        offset = cells.offset_of[np.concatenate(outcomes)]
        value = cells.target.values(offset, cells.anchor[rows], clip=False)
        return Barriers(kept, keys, np.append(shut[:-1], share)), Intended.of(rows, value, parts)
