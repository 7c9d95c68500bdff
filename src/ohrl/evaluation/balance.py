"""Weights that balance functions of the state, within cells that are too coarse to do so.

Under a policy's true visits, what flows into the states equals what flows out, for any function f:

    mean f(s₀) + Σᵢ wᵢ [γf(s′ᵢ) − f(sᵢ)] = 0

The cells meet this for their own indicators. To meet it for some further functions, each cell's
shares are tilted by exp(θ·f(s)), as in entropy balancing (Hainmueller 2012), with θ found by
Newton's method. If there is no such θ, the policy drifts to states unlike any that were logged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ohrl.arrays import Floats, sum_by
from ohrl.evaluation.doubly_robust import Flow

_MOST_STEPS = 8
_CLOSE_ENOUGH, _ADRIFT = 0.005, 0.25
"""Imbalances, in standard deviations of the functions."""
_LONGEST_STEP = 1.0
"""The standard deviation of one step's change in the log-weights."""


@dataclass(frozen=True, eq=False)
class Balance:
    """A flow, and how it treats some functions (columns) of the contexts (rows)."""

    flow: Flow
    functions: Floats

    @classmethod
    def solve(cls, tilted: Callable[[Floats], Flow], functions: Floats) -> "Balance":
        """The best balanced among the flows that have a given tilt by context."""
        tilt, best, functions = np.zeros(len(functions)), None, np.ascontiguousarray(functions)
        for _ in range(_MOST_STEPS):
            balance = cls(tilted(np.exp(tilt - tilt.max())), functions)
            if best is None or balance._gap < 0.9 * best._gap:
                best = balance
            if balance._gap < _CLOSE_ENOUGH:
                break
            step = balance._solved(balance._jacobian.T, balance._imbalance)
            length = float(np.sqrt(balance._weight @ (balance._centred @ step) ** 2))
            tilt = (tilt + functions @ step / max(length / _LONGEST_STEP, 1)).clip(-100, 100)
        assert best is not None
        return best

    @property
    def reached(self) -> bool:
        """Whether the log has states like those that the policy goes to."""
        return self._gap < _ADRIFT

    @cached_property
    def _gap(self) -> float:
        """The largest imbalance over a whole episode."""
        return float(np.abs(self._imbalance).max(initial=0) * self.flow.weight.sum())

    def correction(self, residual: Floats) -> Floats:
        """By context: the mix of the functions that, added to V̂, best explains these residuals."""
        return self.functions @ self._solved(
            self._jacobian, (self._weight * residual) @ self._centred
        )

    @cached_property
    def _weight(self) -> Floats:
        return np.asarray(self.flow.weight / self.flow.weight.sum())

    @cached_property
    def _steps(self) -> Floats:
        """By transition: γf(s′) − f(s)."""
        return self._change(self.functions)

    @cached_property
    def _imbalance(self) -> Floats:
        """The left side of the module's equation, for each function, at the present weights."""
        flow, sample = self.flow, self.flow.sample
        starts = sum_by(sample.source, sample.start, len(self.functions)) @ self.functions
        return np.asarray(starts / flow.weight.sum() + self._weight @ self._steps)

    @cached_property
    def _centred(self) -> Floats:
        """By transition: the functions less their means in its cell."""
        own = self.functions.take(self.flow.sample.source, axis=0)
        own -= (self.flow.averaging @ own).take(self.flow.source, axis=0)
        return own

    @cached_property
    def _jacobian(self) -> Floats:
        """How each part of θ (row) lowers each imbalance, once the flow between cells has moved."""
        flow = self.flow
        ahead = [flow.returns(column) for column in (flow.averaging @ self._steps).T]
        onward = np.reshape(ahead, (-1, flow.size)).T.take(flow.cell, axis=0)
        moves = self._change(onward)
        moves += self._steps
        moves *= self._weight[:, None]
        return -self._centred.T @ moves

    def _change(self, functions: Floats) -> Floats:
        sample = self.flow.sample
        change = functions.take(sample.target, axis=0)
        change *= sample.discount[:, None]
        change -= functions.take(sample.source, axis=0)
        return change

    def _solved(self, matrix: Floats, right: Floats) -> Floats:
        """The least-squares solution, in which nearly dependent functions count as one."""
        left, values, turned = np.linalg.svd(matrix.astype(np.float64))
        ridge = (_CLOSE_ENOUGH / self.flow.weight.sum()) ** 2
        return np.asarray((right @ left * values / (values**2 + ridge)) @ turned)
