"""The chance that a state and an action hold something that the samples have missed.

A model generalises, so it cannot foresee a prize or a door that belongs to one place. Such a
*surprise* may be tied to an action at one value of a variable, and then shows in 3 tries of 10.
So its chance of being still hidden falls by 0.7 with each try there. One try rules it out only if
the action is deterministic, and did something. Variables and actions do not count where the
problem says that nothing which is learned depends on them.

A surprise may also be tied to one abstract pair. Only pairs that nothing else vouches for count:
the action seems to do nothing there, the model is guessing, or no reward has yet differed.
"""

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, States, find, sum_by
from ohrl.dynamics.factored.coverage import is_idle, is_steady
from ohrl.dynamics.factored.fitting import Steps
from ohrl.dynamics.factored.listing import GUESS
from ohrl.samplers.directed.solved import SolvedModel

_MISSED = 0.7
_REPEATS = 15
"""An action counts as deterministic once it has repeated itself so often, and never differed."""
_IDLE = 0.1
"""An action seems to do nothing if it changes the state less often."""
_VOUCHED = 0.3
"""In exploring, the weight of a pair's own tries where other samples vouch for it."""


class ValueTries:
    """The tries of each action at each value of each variable. Such a pairing is a *cell*."""

    def __init__(self, steps: Steps) -> None:
        log, columns = steps.log, steps.columns
        read = np.full(columns.ended + 1, not steps.statements.reward)
        for family in steps.families:
            read[family.parents] = True
        sizes = np.array(log.problem.space.observed.sizes)
        self._read, self._first = read[columns.state][: len(sizes)], np.cumsum(sizes) - sizes
        self._stride = sizes.sum() * read[columns.action].any()
        self._steady = is_steady(log, steps.pairs, _REPEATS, steps.step, log.reward)
        self.hidden = np.append(np.ones(sizes.sum() * len(log.problem.actions)), 0)
        """For each cell, the chance that a surprise would not have shown; and a last entry of 0."""
        cells = self.cells(log.states[log.source], log.action, np.ones((1, len(sizes)), dtype=bool))
        np.multiply.at(self.hidden, cells, self.missed(log.action, is_idle(log))[:, None])

    def cells(self, states: States, action: Ints, relevant: Bools) -> Ints:
        """The cell of each row's action and each variable (column); −1 if that cannot matter."""
        shown = slice(len(self._first))
        cells = self._first + self._stride * action[:, None] + states[:, shown].astype(np.int64)
        return np.where(relevant[:, shown] & self._read, cells, -1)

    def missed(self, action: Ints, idle: Bools) -> Floats:
        """The chance that each of these tries would miss a surprise."""
        return np.where(self._steady[action] & ~idle, 0, _MISSED)


class Surprises:
    """The tries behind each abstract pair of a solved model, kept up between fits."""

    def __init__(self, solved: SolvedModel, steps: Steps) -> None:
        listing, log = solved.listing, solved.log
        order, keys = np.argsort(listing.keys), steps.keys(listing.model)
        pair = np.append(order, len(order))[find(listing.keys[order], keys)]
        self.tries = sum_by(pair, steps.weight, len(order) + 1)[:-1]
        """Those of each abstract pair."""
        self._borrowed = 1 / np.maximum(listing.uncertainty, 1e-12) - 1 - self.tries
        changes = listing.change[:, : len(log.problem.space.observed)].any(axis=1) | listing.ended
        idle, guessed = (
            listing.mean(changes.astype(np.float64)) < _IDLE,
            listing.uncertainty > GUESS,
        )
        self._alone = idle | guessed | (np.ptp(log.reward) == 0)
        self._learned = not listing.model.stated
        self._values = ValueTries(steps)
        self._missed = self._values.missed(listing.action, idle)
        self._cells = self._values.cells(listing.state, listing.action, listing.relevant)

    def add(self, pair: int) -> None:
        """Count one more try."""
        self.tries[pair] += 1
        self._values.hidden[self._cells[pair]] *= self._missed[pair]

    def _at_values(self, pairs: Ints) -> Floats:
        return np.asarray(self._values.hidden[self._cells[pairs]].max(axis=1))

    def hidden(self, pairs: Ints) -> Floats:
        """The chance that a surprise in each pair would not have shown yet."""
        untried = self._learned & self._alone[pairs] & (self.tries[pairs] == 0)
        return np.where(untried, 1.0, self._at_values(pairs))

    def novelty(self, pairs: Ints) -> Floats:
        """The chance that a try of each pair teaches something: the mean over three ways.

        The model may be wrong, or a surprise be tied to a value, or one to this very pair. The
        first and the last fall as 1 / (1 + n)³, with the model's samples and with the pair's own.
        """
        own = self.tries[pairs]
        modelled, paired = 1 / (1 + np.array([self._borrowed[pairs] + own, own])) ** 3
        paired *= self._learned * np.where(self._alone[pairs], 1, _VOUCHED)
        return np.asarray((modelled + self._at_values(pairs) + paired) / 3)
