"""The correction for small samples: pull each action toward its state's logged mean.

With k pseudo-samples, a pair that has n real ones is valued at

    Q̃(s, a) = [n Q(s, a) + k Σ_b π(b | s) Q(s, b)] / (n + k)

where π is the logged share of each action among those with evidence that the state allows. This
is the posterior mean if the true Qs of a state scatter about their mean with variance τ², single
returns about their Q with variance σ², and k = σ²/τ² (Efron and Morris 1975).

Both are estimated by the method of moments, from r + γV(s′) under the logged behaviour. σ² is
each state's own. τ² is pooled, but may differ between usual and rare actions where the data show
that. A pair whose lead is far beyond chance gets a τ² to match, so one large gap among many small
ones survives. Without noise k is 0, and wherever actions differ the pull vanishes as n grows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ohrl.arrays import Floats, Ints, sum_by
from ohrl.dynamics.reachable import ReachableModel
from ohrl.model.chain import policy_values
from ohrl.model.mdp import MDP

_POOLED_RESIDUALS = 20
_MOST_PULL = 10
"""Where no difference shows, k is this many times the mean n."""
_OCTAVES = 6
_OCTAVE_PRIOR_SD = 0.5
"""Before the data speak, an octave of logged shares has the pooled τ², give or take this much."""
_ROUNDING = 1e-24


def logged_shares(mdp: MDP, samples: Ints) -> Floats:
    """Each pair's share of the samples of its state."""
    return samples / sum_by(mdp.state, samples, mdp.size)[mdp.state]


def blend(mdp: MDP, samples: Ints, shrink: Floats | float) -> MDP:
    """The model in which every pair has `shrink` further samples of its state's logged mean."""
    if not np.any(shrink):
        return mdp
    share, pull = logged_shares(mdp, samples), shrink / (samples + shrink)
    mean = sum_by(mdp.state, share * mdp.reward, mdp.size)[mdp.state]
    own, usual = mdp.transition.copy(), mdp.mix(share)[mdp.state]
    for rows, factor in (own, 1 - pull), (usual, pull):
        rows.data *= np.repeat(factor, np.diff(rows.indptr))
    return replace(mdp, reward=mdp.reward + pull * (mean - mdp.reward), transition=own + usual)


def estimated_shrinkage(reach: ReachableModel) -> Floats | float:
    """The number of pseudo-samples, σ²/τ², for each pair."""
    mdp, n, gamma = reach.mdp, reach.samples, reach.counted.problem.gamma
    if (np.diff(reach.counted.bounds) <= 1).all() and not reach.counted.squares.any():
        return 0.0
    values = policy_values(mdp, reach.gamma, logged_shares(mdp, n))
    scatter = Scatter(mdp.state, n, *reach.returns(np.where(np.isfinite(values), values, 0), gamma))
    return scatter.ratios() if scatter.noise else 0.0


def smoothed(squares: Floats, freedom: Floats, pooled: float) -> Floats:
    """Variances, each from its own squared residuals and a few of the pooled size."""
    return (squares + _POOLED_RESIDUALS * pooled) / (freedom + _POOLED_RESIDUALS)


@dataclass(frozen=True)
class Scatter:
    """A one-way analysis of variance in each state. Every array has an entry per pair."""

    state: Ints
    n: Ints
    mean: Floats
    squares: Floats
    """The sum of the squared deviations of the pair's returns from their mean."""

    @cached_property
    def noise(self) -> float:
        """The pooled σ²; 0 if it is only rounding."""
        noise = float(self.squares.sum() / max((self.n - 1).sum(), 1))
        return noise if noise > _ROUNDING * np.max(self.mean**2, initial=0) else 0.0

    @cached_property
    def signal(self) -> float:
        """The pooled τ²."""
        excess, scale = self._moments
        return float(
            max(excess.sum() / (scale.sum() or 1), self.noise / self.n.mean() / _MOST_PULL)
        )

    def ratios(self) -> Floats:
        """σ²/τ² for each pair, given some noise."""
        noise = smoothed(self._state_total(self.squares), self._state_total(self.n - 1), self.noise)
        error = np.maximum(noise, self.squares / np.maximum(self.n - 1, 1)) / self.n
        clear = (self.n > 1) * (self._advantage**2 - 2 * np.log(len(self.n) + 1) * error)
        return np.asarray(noise / np.maximum(self._by_octave(), clear))

    def _state_total(self, numbers: Floats | Ints) -> Floats:
        return sum_by(self.state, numbers, 0)[self.state]

    @cached_property
    def _logged_share(self) -> Floats:
        return self.n / self._state_total(self.n)

    @cached_property
    def _advantage(self) -> Floats:
        return self.mean - self._state_total(self._logged_share * self.mean)

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """Each pair's squared advantage beyond noise, and what τ² = 1 would make of it."""
        share, freedom = self._logged_share, self._state_total(self.n - 1)
        own = self._state_total(self.squares) / np.maximum(freedom, 1)
        excess = self.n * self._advantage**2 - (1 - share) * np.where(freedom > 0, own, self.noise)
        return excess, self.n * (1 - 2 * share + self._state_total(share**2))

    def _by_octave(self) -> Floats:
        """τ² for pairs whose logged shares are within a factor of 2, drawn to the pooled one."""
        (excess, scale), pooled = self._moments, self.signal
        octave = np.minimum(-np.log2(self._logged_share), _OCTAVES).astype(np.int64)
        residual, rivalled = (excess - scale * pooled) / pooled, self._logged_share < 1
        typical = (residual @ residual) / max(rivalled.sum(), 1)
        variance = np.maximum(sum_by(octave, residual**2, 0), typical * sum_by(octave, rivalled, 0))
        weight = _OCTAVE_PRIOR_SD**2 * sum_by(octave, scale, 0)
        spread = weight * sum_by(octave, scale, 0) + variance
        change = weight * sum_by(octave, residual, 0) / np.where(spread > 0, spread, 1)
        return np.asarray(pooled * np.maximum(1 + change, 1 - _OCTAVE_PRIOR_SD)[octave])
