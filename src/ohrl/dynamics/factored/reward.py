"""The learned mean reward of a step, given the action, the state and what came of them.

Model: a sum of a few terms (`splines`). What they leave over has a normal random effect for each
context (see `contexts`), so the prediction tends to the plain mean as samples grow. Noisier steps
count for less.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ohrl.arrays import Bools, Floats, Ints, find, group, sum_by
from ohrl.dynamics.factored import contexts
from ohrl.dynamics.factored.inputs import (
    Inputs,
    design_weights,
    hashed,
)
from ohrl.dynamics.factored.splines import (
    MOST_SEARCHED,
    ROUNDING,
    Means,
    Terms,
    fit_terms,
    least_squares,
)

_UNEXPLAINED = 1 / 3
"""The outcome is used if it leaves less than this share of the squared error."""
_MOST_POOLED = 200
"""The most κ of an abstract pair, so that its own mean soon prevails."""
_QUIETEST = 0.3
"""No step's noise is taken to be less than this share of the mean."""


@dataclass(frozen=True)
class RewardStructure:
    """What the reward depends on."""

    terms: Terms
    kept: Bools
    """The columns that make a context."""
    strength: float
    """κ: the variance within a context over that between contexts."""
    paired: Bools
    """Those columns and all from before a step, which part a context into its abstract pairs."""
    pair_strength: float


@dataclass(frozen=True)
class RewardModel:
    """The terms' weights, and each context's effect."""

    structure: RewardStructure
    weights: Floats
    covariance: Floats
    keys: Ints
    """Those of the contexts, sorted."""
    effect: Floats
    variance: Floats
    """That of the effect. Both have a last entry for any other context."""
    pair_keys: Ints
    pair_effect: Floats
    pair_variance: Floats
    """What each abstract pair adds within a context, likewise."""
    highest: float
    """No prediction passes the highest mean that any step had."""
    ceilings: Floats
    """Nor does a product of factors pass the highest value that it had."""

    def predict(self, inputs: Inputs) -> tuple[Floats, Floats, Floats]:
        """Each step's mean reward, that estimate's variance, and the samples behind a guess.

        The last is infinite where the step's own context has samples.
        """
        context = find(self.keys, hashed(inputs, self.structure.kept))
        pair = find(self.pair_keys, hashed(inputs, self.structure.paired))
        samples = np.where(pair < 0, self.structure.pair_strength, np.inf)
        samples[context < 0] = min(self.structure.strength, self.structure.pair_strength)
        parts = np.array_split(inputs, 1 + len(inputs) // MOST_SEARCHED)
        summed, variance = np.hstack([self._by_terms(part) for part in parts])
        mean = np.minimum(summed + self.effect[context] + self.pair_effect[pair], self.highest)
        return mean, variance + self.variance[context] + self.pair_variance[pair], samples

    def _by_terms(self, inputs: Inputs) -> Floats:
        """Two rows: each step's sum of the terms, and the variance of that sum."""
        values = np.minimum(self.structure.terms.values(inputs), self.ceilings[:, None])
        return np.array([self.weights @ values, (self.covariance @ values * values).sum(axis=0)])


def learn_structure(
    rows: Means, before: Ints, starts: list[Bools], ordered: Bools
) -> tuple[RewardStructure, Floats]:
    """The terms, contexts from among one of `starts`, and each row's precision.

    The terms use only the columns `before` a step, unless its outcome explains most of the rest,
    or gives an exact fit with no more terms. Ties go to the action and then to the ending, so that
    a prize that was seen once, at an ending, is not expected anywhere on the way.
    """
    terms, residual = fit_terms(rows, np.r_[0, np.roll(np.arange(1, len(ordered)), 2)], ordered)
    if residual.any() or terms.tests.column.max() > before[-1]:
        plain, left = fit_terms(rows, before, ordered)
        explains = _squares(rows, residual) < _UNEXPLAINED * _squares(rows, left)
        shorter = not residual.any() and len(terms.product) <= len(plain.product)
        if not (explains and left.any()) and not shorter:
            terms, residual = plain, left
            starts = [starts[0] & np.isin(np.arange(len(ordered)), before)]
            if np.ptp(precision := _precision(rows, residual, before, ordered)) > 1 / 2:
                rows = replace(rows, precision=precision)
                terms, residual = fit_terms(rows, before, ordered)
    if not residual.any() and _noiseless(rows):
        none, endless = np.zeros_like(ordered), float(contexts.STRENGTHS[-1])
        return RewardStructure(terms, none, endless, none, endless), rows.precision
    leaf = np.zeros(len(residual), dtype=np.int64)
    [kept], [strength] = contexts.select(rows.inputs, leaf, starts, _likelihood(rows, residual))
    paired = kept | np.isin(np.arange(len(ordered)), before)
    first, pair = group(hashed(rows.inputs, paired))
    outer = group(hashed(rows.inputs[first], kept))[1]
    [further] = contexts.typical_strength(_likelihood(rows, residual, outer, strength)(first, pair))
    further = _MOST_POOLED if (paired == kept).all() else min(further, _MOST_POOLED)
    return RewardStructure(terms, kept, float(strength), paired, float(further)), rows.precision


def _likelihood(
    rows: Means, residual: Floats, outer: Ints | None = None, strength: float = 1
) -> contexts.Likelihood:
    """A function that gives, for each κ, the log likelihood of a split into contexts.

    Each context has a normal random effect, and the variance of the noise is at its best value.
    `outer` puts each group within a wider one, which has an effect too, with the κ `strength`.
    """
    weight, total = rows.count * rows.precision, _squares(rows, residual)

    def likelihood(first: Ints, context: Ints) -> Floats:
        n, summed = (sum_by(context, x, 0)[:, None] for x in (weight, weight * residual))
        levels = [(n, summed, contexts.STRENGTHS)]
        if outer is not None:
            wide = csr_array((np.ones(len(outer)), (outer, np.arange(len(outer)))))
            worth = contexts.STRENGTHS / (n + contexts.STRENGTHS)
            levels.append((wide @ (n * worth), wide @ (summed * worth), np.array(strength)))
        explained = sum((summed**2 / (n + k)).sum(axis=0) for n, summed, k in levels)
        price = sum(np.log1p(n / k).sum(axis=0) for n, _, k in levels)
        fit = rows.count.sum() * np.log(np.maximum(total - explained, 1e-300)) + price
        return np.asarray(-fit[None] / 2)

    return likelihood


def _effects(
    keys: Ints, rows: Means, residual: Floats, strength: float
) -> tuple[Ints, Ints, Floats, Floats]:
    """The distinct keys, each row's, and each key's effect and samples, with a last entry of 0."""
    (first, place), weight = group(keys), rows.count * rows.precision
    n, summed = (sum_by(place, x, len(first) + 1) for x in (weight, weight * residual))
    return keys[first], place, summed / (n + strength), n


def _squares(rows: Means, residual: Floats) -> float:
    """The precision-weighted sum of all samples' squared errors."""
    return float(rows.precision @ (rows.spread + rows.count * residual**2))


def _noiseless(rows: Means) -> bool:
    """Whether equal steps always paid the same."""
    return bool(np.sqrt(rows.spread.max()) <= ROUNDING * np.abs(rows.mean).max())


def _precision(rows: Means, residual: Floats, before: Ints, ordered: Bools) -> Floats:
    """Each row's inverse noise variance, scaled to a mean of 1, from a fit of residuals' sizes."""
    size = np.sqrt(residual**2 + rows.spread / rows.count)
    if not size.any() or (_noiseless(rows) and (rows.count > 1).mean() > 1 / 4):
        return rows.precision  # repeated steps agree, so the residuals are not noise
    size -= fit_terms(replace(rows, mean=size, spread=0 * size), before, ordered)[1]
    inverse = 1 / np.maximum(size, _QUIETEST * np.average(size, weights=rows.count)) ** 2
    return np.asarray(inverse / np.average(inverse, weights=rows.count))


def estimate(structure: RewardStructure, rows: Means) -> RewardModel:
    """The weights and the effects, by generalised least squares."""
    keys, strength = hashed(rows.inputs, structure.kept), structure.strength
    values, (_, context, _, n) = (
        structure.terms.values(rows.inputs),
        _effects(keys, rows, rows.mean, 1),
    )
    weight = design_weights(rows.count * rows.precision, n[context], 1 / (1 + strength))
    residual = rows.mean - (weights := least_squares(values, weight, rows.mean)) @ values
    distinct, _, effect, _ = _effects(keys, rows, residual, strength)
    noise = max(_squares(rows, residual) - (n + strength) @ effect**2, 0) / n.sum()
    covariance = noise * np.linalg.pinv(values * weight @ values.T, 1e-12, hermitian=True)
    keys, residual = hashed(rows.inputs, structure.paired), residual - effect[context]
    by_pair, _, further, tries = _effects(keys, rows, residual, structure.pair_strength)
    ceilings = np.where(structure.terms.product[:, 1] > 0, values.max(axis=1), np.inf)
    wide = distinct, effect, noise / (n + strength)
    narrow = by_pair, further, noise / (tries + structure.pair_strength)
    return RewardModel(structure, weights, covariance, *wide, *narrow, rows.mean.max(), ceilings)
