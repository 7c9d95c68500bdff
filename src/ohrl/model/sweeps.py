"""Modified policy iteration, for models too large to factor again and again.

Problem: V = maxₐ (r + γPV), for γ < 1.
Method: a round picks the best actions, and then sweeps over that policy's rows alone.

- While the policy mixes fast, all states soon drift by one amount d per sweep. Sweeps take the
  drift out, and its whole series, d/(1 − γ), is added at once. They wait on memory, so they find a
  correction to the values in single precision (iterative refinement).
- Otherwise sweeps update in place (Gauss-Seidel), upward from a lower bound, and take first the
  states nearest to where value arises. A slow evaluation is extrapolated from its last moves
  (reduced rank extrapolation). Whenever the rounds have cost as much as factoring would, one policy
  is evaluated exactly.

Stopping rule: the bound below is within the tolerance, or as small as rounding lets it be.
Guarantee: |TV − V*| ≤ (γ|TV − V| + rounding)/(1 − γ) for any V. One plain backup of the last values
gives this bound, so it rests on none of the shortcuts.
Source: Puterman 1994, sections 6.3, 6.5 and 6.6.
"""

from dataclasses import replace
from math import inf

import numpy as np

from ohrl.arrays import Floats, Ints, spans
from ohrl.model import sweep_kernels as kernels
from ohrl.model.graph import nearest_first
from ohrl.model.linear_system import System
from ohrl.model.mdp import LEAK, MDP, of_choice
from ohrl.model.policy_iteration import ROUNDING, break_ties_toward_goal
from ohrl.model.solution import Solution, Status

_MIXING = 0.85
"""A policy mixes fast if each sweep narrows the range of the changes by this, besides γ."""
_ROUGH_ROUNDING = 4e-6
"""In single precision, the changes of an evaluation can fall to this share of the first."""
_ENOUGH_MIXED = 0.4
_ENOUGH_IN_PLACE = 0.03
"""An evaluation ends once its changes are this share of those that the new actions made."""
_MOVES, _SWEEPS_PER_MOVE = 5, 4
_LEAST_ROUNDS_BETWEEN = 8
"""The fewest rounds between two exact evaluations, or two estimates of their cost."""
_PATIENCE = 100
"""After this many rounds without a smaller change, extrapolation is given up."""
_NOISE = 100 * ROUNDING
"""Changes that stall at this share of the values are rounding, as that of very long rows."""


def solve_by_sweeps(
    mdp: MDP, gamma: float, tolerance: float, start: Floats | None, rounds: int
) -> Solution:
    """Values within the tolerance of the optimum, and the actions that are best by them."""
    run = _SweepSolver(
        mdp, gamma, tolerance, mdp.best(mdp.reward) if start is None else start.copy()
    )
    while (change := run.back_up()) > run.attainable():
        if run.rounds >= rounds:
            return run.solution(change, Status.OUT_OF_ITERATIONS)
        if not run.evaluate_mixing():
            break
    else:
        if change <= run.goal():
            return run.solution(change, Status.CONVERGED)
        start = run.values  # the largest values are at their rounding, but small ones may not be
    status = _solve_in_place(run, start, rounds)
    return run.solution(run.back_up(), status)


class _SweepSolver:
    """A model in the kernels' layout, with values and a policy that change as it is solved."""

    def __init__(self, mdp: MDP, gamma: float, tolerance: float, values: Floats) -> None:
        self.mdp, self.gamma, self.tolerance, self.values = mdp, gamma, tolerance, values
        self.rows = kernels.SparseRows.of(mdp)
        self.chain = kernels.SparseRows.room_for_a_policy(mdp, np.float64)
        self._rough_chain = kernels.SparseRows.room_for_a_policy(mdp, np.float32)
        self.choice, self.rounds = np.full(mdp.size, -1), 0
        self._q, self._spare = np.empty(len(mdp.state)), np.empty(mdp.size)
        self._switched, self._held, self._repeats = 0, np.full(mdp.size, -1), False

    def goal(self) -> float:
        """The Bellman residual at which to stop. Values below 1 get a finer tolerance."""
        size = _max_norm(self.values)
        allowed = self.tolerance * min(size, 1) * (1 - self.gamma)
        return max(allowed - 3 * ROUNDING * size, allowed / 10)

    def attainable(self) -> float:
        """The goal, or what rounding leaves if that is more."""
        return max(self.goal(), ROUNDING * _max_norm(self.values))

    def back_up(self) -> float:
        """One plain backup, and its largest change. The changes are left in `_spare`."""
        before, self.values, self.rounds = self.values, self._spare, self.rounds + 1
        kernels.back_up(self.rows, self.gamma, before, self._q)
        self._switched = kernels.choose(self.mdp.bounds, self._q, self.values, self.choice)
        self._spare = np.subtract(self.values, before, out=before)
        return _max_norm(self._spare)

    def solution(self, change: float, status: Status) -> Solution:
        """The result, right after a plain backup that made this change."""
        error = (self.gamma * change + ROUNDING * _max_norm(self.values)) / (1 - self.gamma)
        return Solution(self.values, self._q, self.choice, status, error, self.rounds)

    def _follow(self, chain: kernels.SparseRows, *, repeat: bool) -> float:
        """Copy the chosen rows into a chain. Returns the new rows' top chance of ending."""
        if kernels.make_room(self.rows, self.choice, chain) or repeat != self._repeats:
            self._held[:], self._repeats = -1, repeat
        return kernels.follow(self.rows, self.gamma, self.choice, self._held, repeat, chain)

    def evaluate_mixing(self) -> bool:
        """Evaluate the last backup's policy if it never ends and mixes fast; say whether it did.

        Sweeps find the correction u = Δ + γPu to the values before the backup, which changed by Δ.
        """
        chain = self._rough_chain
        if self.rounds > _PATIENCE or self._follow(chain, repeat=False) > LEAK:
            return False
        width, mean = float(np.ptp(self._spare)), float(self._spare.mean())
        share = np.clip(self._switched / self.mdp.size, _ROUGH_ROUNDING, _ENOUGH_MIXED)
        enough, scale = max(width * share, self.attainable()), width or 1.0
        chain.reward[:] = (self._spare - mean) / scale
        correction, drift = chain.reward.copy(), 0.0
        while True:
            change, drift = kernels.relative_sweep(chain, correction, drift)
            if change * scale <= enough / 2:
                self.values -= self._spare
                self.values += np.multiply(correction, scale, dtype=np.float64, out=self._spare)
                self.values += (mean + scale * drift) / (1 - self.gamma)
                return True
            if not change * scale <= (width := width * self.gamma * _MIXING) * 1.5:
                return False

    def improve(self, step: int) -> float:
        """One backup in place, and its largest change."""
        self.rounds += 1
        return kernels.improve(
            self.rows, self.mdp.bounds, self.gamma, self.values, self.values, self.choice, step
        )

    def evaluate_in_place(self, enough: float, steps: tuple[int, int], max_ratio: float) -> None:
        """Sweep over the policy's rows until no change is more than enough, or for a while."""
        self._follow(self.chain, repeat=True)
        moves = np.empty((_MOVES, self.mdp.size))
        for move in moves:
            move[:] = self.values
            for count in range(_SWEEPS_PER_MOVE):
                if kernels.sweep(self.chain, self.values, steps[count % 2]) <= enough:
                    return
            np.subtract(self.values, move, out=move)
        if max_ratio:
            self.values += _extrapolation(moves, max_ratio)

    def factoring_cost(self) -> float:
        """About how many rounds cost as much as factoring the policy's system."""
        work = System(self.mdp.follow(self.choice), self.gamma).work
        return work / (10 * self.mdp.transition.nnz + 1)

    def evaluate_exactly(self) -> None:
        """Take the values of the best actions, by factoring."""
        self.back_up()
        choice = break_ties_toward_goal(self.mdp, self._q, self.choice)
        system = System(self.mdp.follow(choice), self.gamma, factor=True)
        self.values = system.totals(of_choice(self.mdp.reward, choice))


def _solve_in_place(run: _SweepSolver, start: Floats | None, rounds: int) -> Status:
    """Bring the run's values within the tolerance, under the numbering that suits sweeps."""
    mdp, gamma = run.mdp, run.gamma
    floor = np.full(mdp.size, mdp.best(mdp.reward).min(initial=0) / (1 - gamma))
    floor[mdp.actionless] = 0
    values, order = floor if start is None else start.copy(), _sweep_order(run, floor)
    if order is None:
        run.values = values
        return _iterate(run, rounds, (1, -1), max_ratio=1)
    inner = _SweepSolver(_renumbered(mdp, order), gamma, run.tolerance, values[order])
    inner.rounds = run.rounds
    status = _iterate(inner, rounds, (1, 1), max_ratio=0.1)
    run.values[order], run.rounds = inner.values, inner.rounds
    return status


def _iterate(run: _SweepSolver, rounds: int, steps: tuple[int, int], max_ratio: float) -> Status:
    """Improve and evaluate in place until done, sweeping in the directions `steps` by turns.

    Extrapolation can overshoot, so it ends with the first exact evaluation, or when progress does.
    The values then lie below their own backup, and can only rise to V*.
    """
    least, waited, milestone, spent = inf, 0, inf, 0
    while (change := run.improve(steps[run.rounds % 2])) > (goal := run.goal()):
        least, waited = (change, 0) if change < least else (least, waited + 1)
        milestone, spent = (change, 0) if change < milestone / 100 else (milestone, spent + 1)
        if waited >= _PATIENCE / 10 and change <= _NOISE * _max_norm(run.values):
            break
        if run.rounds >= rounds:
            return Status.OUT_OF_ITERATIONS
        if spent and spent % _LEAST_ROUNDS_BETWEEN == 0 and spent >= run.factoring_cost():
            run.evaluate_exactly()
            spent, max_ratio = 0, 0
        elif waited >= _PATIENCE and max_ratio:
            run.values -= change / (1 - run.gamma)
            max_ratio = 0
        else:
            run.evaluate_in_place(max(_ENOUGH_IN_PLACE * change, goal / 2), steps, max_ratio)
    return Status.CONVERGED


def _sweep_order(run: _SweepSolver, floor: Floats) -> Ints | None:
    """The states by their distance from the few where value arises; None if it does everywhere."""
    mdp, gain = run.mdp, np.empty(run.mdp.size)
    kernels.improve(run.rows, mdp.bounds, run.gamma, floor, gain, run.choice, 1)
    gain -= floor
    if gain.max() <= 20 * abs(np.median(gain)):
        return None
    order = nearest_first(mdp.links, gain >= gain.max() / 2)
    return np.append(order, np.flatnonzero(np.bincount(order, minlength=mdp.size) == 0))


def _renumbered(mdp: MDP, order: Ints) -> MDP:
    """The model whose state i is `order[i]`."""
    lengths = np.diff(mdp.bounds)[order]
    taken = mdp.take(spans(mdp.bounds[order], lengths))
    rank = np.empty(mdp.size, dtype=taken.transition.indices.dtype)
    rank[order] = np.arange(mdp.size)
    taken.transition.indices = rank[taken.transition.indices]
    return replace(taken, state=np.repeat(np.arange(mdp.size), lengths))


def _extrapolation(moves: Floats, max_ratio: float) -> Floats | float:
    """What reduced rank extrapolation adds to the last iterate, given the last few changes.

    It is 0 unless the change that would follow is shorter than `max_ratio` times the last.
    """
    scale = _max_norm(moves)
    moves /= scale
    products = moves @ moves.T
    ridge = 1e-13 * products.max() * np.eye(len(moves))
    weights = np.linalg.solve(products + ridge, np.ones(len(moves)))
    weights /= weights.sum()
    if weights @ products @ weights > max_ratio**2 * products[-1, -1]:
        return 0.0
    return np.asarray(-scale * np.cumsum(weights)[:-1] @ moves[1:])


def _max_norm(numbers: Floats) -> float:
    return float(max(numbers.max(), -numbers.min()))
