"""The chance that a state and an action hold something that the samples have missed.

A model generalises, so it cannot foresee a prize or a door that belongs to one place. Such a
*surprise* may be tied to an action at one value of a variable, and then shows in 3 tries of 10.
So its chance of being still hidden falls by 0.7 with each try there. One try settles it if the
action is deterministic. So does one whose reward obeys an exact formula and is not the commonest
reward, since a prize hides behind the usual one. Variables and actions do not count where the
problem says that nothing which is learned depends on them.

A surprise may also be tied to one abstract pair. Only pairs that nothing else vouches for count:
the action seems to do nothing there, the model is guessing, or no reward has yet differed.
"""

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, States, find, group, sum_by
from ohrl.dynamics.factored.coverage import is_steady
from ohrl.dynamics.factored.fitting import Steps
from ohrl.samplers.directed.solved import SolvedModel

_MISSED = 0.7
_IDLE = 0.1
"""An action seems to do nothing if it changes the state less often."""
_GUESS = 0.6
"""A prediction that is more uncertain has clearly less than one sample behind it."""
_VOUCHED = 0.3
"""In exploring, the weight of a pair's own tries where other samples vouch for it."""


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
            listing.uncertainty > _GUESS,
        )
        self._alone = idle | guessed | (np.ptp(log.reward) == 0)
        self._learned = not listing.model.stated
        self._missed = _missed(steps, listing.action, listing.mean(listing.reward))
        self._cells = _cells(steps, listing.state, listing.action, listing.relevant)
        every = np.ones((len(log), len(log.problem.space)), dtype=bool)
        logged = _cells(steps, log.states[log.source], log.action, every)
        self._hidden = np.append(np.ones(max(logged.max(), self._cells.max(initial=0)) + 1), 0)
        np.multiply.at(self._hidden, logged, _missed(steps, log.action, log.reward)[:, None])

    def add(self, pair: int) -> None:
        """Count one more try."""
        self.tries[pair] += 1
        self._hidden[self._cells[pair]] *= self._missed[pair]

    def hidden(self, pairs: Ints) -> Floats:
        """The chance that a surprise in each pair would not have shown yet."""
        untried = self._learned & self._alone[pairs] & (self.tries[pairs] == 0)
        return np.where(untried, 1.0, self._hidden[self._cells[pairs]].max(axis=1))

    def novelty(self, pairs: Ints) -> Floats:
        """The chance that a try of each pair teaches something: the mean over three ways.

        The model may be wrong, or a surprise be tied to a value, or one to this very pair. The
        first and the last fall as 1 / (1 + n)³, with the model's samples and with the pair's own.
        """
        own = self.tries[pairs]
        modelled, paired = 1 / (1 + np.array([self._borrowed[pairs] + own, own])) ** 3
        paired *= self._learned * np.where(self._alone[pairs], 1, _VOUCHED)
        return np.asarray((modelled + self._hidden[self._cells[pairs]].max(axis=1) + paired) / 3)


def _missed(steps: Steps, action: Ints, reward: Floats) -> Floats:
    """The chance that a try of each action, which paid so much, would miss a surprise."""
    log, formula = steps.log, steps.structures.reward
    settled = is_steady(log, steps.pairs, steps.step, log.reward)[action]
    if formula is None or formula.exact:
        paid, times = np.unique(log.reward[group(steps.step)[0]], return_counts=True)
        settled |= ~np.isclose(reward, paid[times.argmax()])
    return np.where(settled, 0, _MISSED)


def _cells(steps: Steps, states: States, action: Ints, relevant: Bools) -> Ints:
    """A number for each row's action at the value of each variable; −1 if that cannot matter."""
    sizes, columns = np.array(steps.log.problem.space.observed.sizes), steps.columns
    read = np.full(columns.ended + 1, not steps.statements.reward)
    for family in steps.families:
        read[family.parents] = True
    first = np.cumsum(sizes) - sizes + sizes.sum() * (action * read[columns.action].any())[:, None]
    cells = first + states[:, : len(sizes)].astype(np.int64)
    return np.where((relevant & read[columns.state])[:, : len(sizes)], cells, -1)
