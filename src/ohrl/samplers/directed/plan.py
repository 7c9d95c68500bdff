"""The exploration rule: follow the policy that is best in an optimistic model.

    Q⁺(s, a) = ν H + (1 − ν) [√(2 ln m) (σ − σ*) − Δ + λ Σ P(s′ | s, a) V⁺(s′)]

ν is the chance that the pair holds a surprise (`surprise`), which is taken to be worth H: the range
of the values, times a tenth of the number of samples. Δ = V − Q is the pair's gap in the estimated
model, σ the standard error of its Q, σ* that of the best action, and m the mean tries of a tried
pair. That is the upper confidence bound, so close races get samples. An episode's end leads to a
start, which may be a surprise too, and λ discounts the way.

Guarantee: H grows without bound, so no pair is given up for good.
Source: the optimistic initial model (Szita and Lőrincz 2008), with a bonus for variance as in
UCBVI (Azar, Osband and Munos 2017).
"""

import numpy as np

from ohrl.dynamics.factored.fitting import Steps
from ohrl.logs.log import Log
from ohrl.problem.labels import Label
from ohrl.samplers.directed.solved import MOST_OUTCOMES, AdditiveSolution, SolvedModel
from ohrl.samplers.directed.surprise import Surprises, ValueTries
from ohrl.simulate.simulator import State

_DISCOUNT, _SWEEPS = 0.97, 100
"""λ, and how many steps ahead the plan looks."""


class OptimisticPlan:
    """A solved model, and the optimistic values of its pairs given the tries made since."""

    def __init__(self, solved: SolvedModel, steps: Steps) -> None:
        self.solved, self.surprises, reach = solved, Surprises(solved, steps), solved.reach
        self.size = len(reach.target)
        """A measure of what planning costs."""
        self._enough = 2 * self.surprises.tries + 2
        """The tries after which a pair calls for a new fit."""
        self._new_start = _chance_of_new_start(solved.log)
        self._prize = solved.range * (1 + len(solved.log) / 10)
        self._rows, self._untried = _rows(solved), reach.candidates & (reach.abstract_pairs < 0)
        self.update()

    def update(self) -> None:
        """Find V⁺ by value iteration, given the tries that were made since the model was fitted."""
        solved, mdp = self.solved, self.solved.reach.mdp
        self._counted, self.stale = self.surprises.tries.copy(), False
        novelty = self.surprises.novelty(solved.reach.abstract_pair)
        doubt = solved.errors - solved.errors[solved.solution.choice[mdp.state]]
        usual = self._counted.sum() / max(np.count_nonzero(self._counted), 1)
        reward = np.sqrt(2 * np.log(max(usual, 1))) * doubt - solved.gaps
        ending = 1 - mdp.mass + mdp.expected(solved.reach.terminal.astype(np.float64))
        floor = np.where(solved.unknown, self._prize / 3, -np.inf)
        floor[self._untried.any(axis=1)] = self._prize
        values, live, firsts = np.maximum(floor, 0), mdp.live, mdp.bounds[mdp.live]
        for _ in range(_SWEEPS):
            start = solved.starts @ values
            onward = mdp.transition @ values + ending * (
                start + self._new_start * (self._prize - start)
            )
            self._unsurprised = reward + _DISCOUNT * onward
            q = self._unsurprised + novelty * (self._prize - self._unsurprised)
            values[live] = np.maximum(np.maximum.reduceat(q, firsts), floor[live])

    def hidden_prize(self, enough: float) -> float:
        """The best chance, discounted from the start, of coming to a pair that hides a surprise.

        This is optimal stopping. Value iteration rises to it, and returns once it passes `enough`.
        """
        solved, mdp = self.solved, self.solved.reach.mdp
        if solved.partial:
            return 1
        values = (solved.unknown | self._untried.any(axis=1)).astype(np.float64)
        np.maximum.at(values, mdp.state, self.surprises.hidden(solved.reach.abstract_pair))
        live, rise = mdp.live, 1.0
        while (found := float(solved.starts @ values)) <= enough and rise > enough / _SWEEPS**2:
            onward = solved.gamma * np.maximum.reduceat(mdp.transition @ values, mdp.bounds[live])
            rise = np.max(onward - values[live], initial=0)
            values[live] = np.maximum(values[live], onward)
        return found

    def choices(self, state: State) -> list[int]:
        """The allowed actions with the highest Q⁺; all of them in a state that the plan lacks."""
        q = np.where(state.allowed, 0.0, -np.inf)
        if (row := self._rows.get(state.values)) is not None:
            mdp, reach = self.solved.reach.mdp, self.solved.reach
            pairs = slice(*mdp.bounds[row : row + 2])
            novelty = self.surprises.novelty(reach.abstract_pair[pairs])
            usual = self._unsurprised[pairs]
            q[mdp.action[pairs]] += usual + novelty * (self._prize - usual)
            if (untried := self._untried[row] & state.allowed).any():
                q[~untried] = -np.inf
        return list(np.flatnonzero(q >= q.max() - 1e-9 * self._prize).tolist())

    def took(self, state: State, action: int) -> bool:
        """Count a step. Returns false if it had no prediction, or its pair's count has doubled."""
        if (row := self._rows.get(state.values)) is None:
            return False
        if (pair := self.solved.reach.abstract_pairs[row, action]) >= 0:
            self.stale |= self.surprises.tries[pair] > self._counted[pair]
            self.surprises.add(pair)
        rows = row if self.solved.listing.model.known[action] else slice(None)
        self._untried[rows, action] = False
        return bool(pair >= 0 and self.surprises.tries[pair] <= self._enough[pair])


def _chance_of_new_start(log: Log) -> float:
    """The share of the starts that alone have some value of a variable (Good and Turing)."""
    starts = log.states[log.source[log.first_steps()]].astype(np.int64)
    return float(np.any([np.bincount(column)[column] == 1 for column in starts.T], axis=0).mean())


def _rows(solved: SolvedModel) -> dict[tuple[Label, ...], int]:
    """The position of each state that has candidates, by its labels."""
    rows = np.flatnonzero(solved.reach.candidates.any(axis=1))
    columns = zip(solved.log.problem.space, solved.reach.states[rows].T.astype(int), strict=True)
    labels = [np.array(list(v.labels), dtype=object)[codes].tolist() for v, codes in columns]
    return dict(zip(zip(*labels, strict=True), rows.tolist(), strict=True))


class RandomisedPlan:
    """For a model too large to list: the best action half of the time, and otherwise any."""

    size, stale = MOST_OUTCOMES, False

    def __init__(self, solved: AdditiveSolution, steps: Steps) -> None:
        self.solved, self._steps = solved, steps

    def update(self) -> None:
        """Nothing changes between fits."""

    def hidden_prize(self, enough: float) -> float:
        """The highest chance of a hidden surprise, over the allowed actions of logged states."""
        log, tries = self._steps.log, ValueTries(self._steps)
        states = log.states[acted := np.unique(log.source)]
        row, action = np.nonzero(log.problem.allowed(log.states, log.offered())[acted])
        cells = tries.cells(states[row], action, self.solved.model.options(states)[1][row, action])
        return float(tries.hidden[cells].max())

    def choices(self, state: State) -> list[int]:
        """Each allowed action once, and the best as often again."""
        allowed = np.flatnonzero(state.allowed).tolist()
        states = self.solved.model.problem.encode([state.values])[1]
        best = int(self.solved.q.greedy(states, np.array([state.allowed]))[0])
        return [*allowed, *[best] * len(allowed)]

    def took(self, state: State, action: int) -> bool:
        """Whether the model had a prediction for this step."""
        return bool(self.solved.model.known[action])
