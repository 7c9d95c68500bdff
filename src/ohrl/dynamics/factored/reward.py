"""The learned mean reward of a step, given the action, the state and what came of them.

Model: a sum of a few terms, each a product of up to three factors: a test on one input, or a hinge
max(0, ±(input − knot)). So it can say "9 if machine 2 has wear 1" or "−price × change in charge".
What the terms leave over has a normal random effect for each context (see `contexts`), so the
prediction tends to the plain mean as samples grow. Noisier steps count for less.
Method: add the term that most lowers the squared error, while it pays for its choice among so many
(the risk inflation criterion). Then drop each term that no longer does.
Source: multivariate adaptive regression splines (Friedman 1991).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from ohrl.arrays import Bools, Floats, Ints, find, group, sum_by
from ohrl.dynamics.factored import contexts
from ohrl.dynamics.factored.inputs import (
    BELOW_ALL,
    Inputs,
    Tests,
    design_weights,
    hashed,
)

MOST_TERMS = 80
MOST_SEARCHED = 4_000
"""Terms are chosen on about this many distinct rows at most. Their weights use them all."""
_DEGREE = 3
_SHORTLIST = 24
"""The candidates that are scored exactly in each round."""
_PATIENCE = 3
"""The search goes on for this many terms that do not pay, in case later ones make up for them."""
_UNEXPLAINED = 1 / 3
"""The outcome is used if it leaves less than this share of the squared error."""
_REFINEMENT = 1.5
"""The price of one more knot in a curve, which is thought likely to be smooth."""
_MOST_POOLED = 200
"""The most κ of an abstract pair, so that its own mean soon prevails."""
_QUIETEST = 0.3
"""No step's noise is taken to be less than this share of the mean."""
_ROUNDING = 1e-9
_TEST, _NOT, _ABOVE, _BELOW, _ONE = range(5)


@dataclass(frozen=True)
class RewardRows:
    """Distinct steps, with the count, the mean and the squared deviations of their rewards."""

    inputs: Inputs
    count: Floats
    mean: Floats
    spread: Floats
    precision: Floats
    """1 over the variance of the step's noise, up to a factor. It is 1 on average."""

    def __getitem__(self, rows: slice) -> "RewardRows":
        return RewardRows(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Terms:
    """Factors, each a test with a shape, and the products of them. Factor 0 is the constant 1."""

    tests: Tests
    shape: Ints
    """The test itself, its negation, or the hinge above or below the test's upper end."""
    product: Ints
    """A row for each term, of its factors."""

    def factors(self, inputs: Inputs) -> Floats:
        """The value of each factor (row) in each step."""
        passed = self.tests.passed(inputs).T
        past = inputs.T[self.tests.column] - self.tests.high[:, None]
        factors = np.ones(passed.shape)
        for shape, values in enumerate((passed, ~passed, past, -past)):
            factors[self.shape == shape] = np.maximum(values[self.shape == shape], 0)
        return factors

    def values(self, inputs: Inputs) -> Floats:
        """The value of each term (row) in each step."""
        first, *others = self.product.T
        values = (factors := self.factors(inputs))[first]
        for factor in others:
            values[factor > 0] *= factors[factor[factor > 0]]
        return np.asarray(values)

    def only(self, product: Ints) -> "Terms":
        """These products, with no factor that they do not use."""
        used, place = np.unique(np.append(0, product), return_inverse=True)
        return Terms(self.tests[used], self.shape[used], place[1:].reshape(product.shape))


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


def _fit(rows: RewardRows, tested: Ints, ordered: Bools) -> tuple[Terms, Floats]:
    """The terms over the tested columns, and the residuals; all 0 if they are only rounding."""
    some = rows[:MOST_SEARCHED]
    terms = _Selection(some, _candidates(some, tested, ordered)).terms()
    values = terms.values(rows.inputs)
    residual = rows.mean - _solve(values, rows.count * rows.precision, rows.mean) @ values
    return terms, residual * (np.abs(residual).max() > 1e-6 * np.abs(rows.mean).max())


def learn_structure(
    rows: RewardRows, before: Ints, starts: list[Bools], ordered: Bools
) -> tuple[RewardStructure, Floats]:
    """The terms, contexts from among one of `starts`, and each row's precision.

    The terms use only the columns `before` a step, unless its outcome explains most of the rest,
    or gives an exact fit with no more terms. Ties go to the action and then to the ending, so that
    a prize that was seen once, at an ending, is not expected anywhere on the way.
    """
    terms, residual = _fit(rows, np.r_[0, np.roll(np.arange(1, len(ordered)), 2)], ordered)
    if residual.any() or terms.tests.column.max() > before[-1]:
        plain, left = _fit(rows, before, ordered)
        explains = _squares(rows, residual) < _UNEXPLAINED * _squares(rows, left)
        shorter = not residual.any() and len(terms.product) <= len(plain.product)
        if not (explains and left.any()) and not shorter:
            terms, residual = plain, left
            starts = [starts[0] & np.isin(np.arange(len(ordered)), before)]
            if np.ptp(precision := _precision(rows, residual, before, ordered)) > 1 / 2:
                terms, residual = _fit(rows := replace(rows, precision=precision), before, ordered)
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
    rows: RewardRows, residual: Floats, outer: Ints | None = None, strength: float = 1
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
    keys: Ints, rows: RewardRows, residual: Floats, strength: float
) -> tuple[Ints, Ints, Floats, Floats]:
    """The distinct keys, each row's, and each key's effect and samples, with a last entry of 0."""
    (first, place), weight = group(keys), rows.count * rows.precision
    n, summed = (sum_by(place, x, len(first) + 1) for x in (weight, weight * residual))
    return keys[first], place, summed / (n + strength), n


def _squares(rows: RewardRows, residual: Floats) -> float:
    """The precision-weighted sum of all samples' squared errors."""
    return float(rows.precision @ (rows.spread + rows.count * residual**2))


def _noiseless(rows: RewardRows) -> bool:
    """Whether equal steps always paid the same."""
    return bool(np.sqrt(rows.spread.max()) <= _ROUNDING * np.abs(rows.mean).max())


def _precision(rows: RewardRows, residual: Floats, before: Ints, ordered: Bools) -> Floats:
    """Each row's inverse noise variance, scaled to a mean of 1, from a fit of residuals' sizes."""
    size = np.sqrt(residual**2 + rows.spread / rows.count)
    if not size.any() or (_noiseless(rows) and (rows.count > 1).mean() > 1 / 4):
        return rows.precision  # repeated steps agree, so the residuals are not noise
    size -= _fit(replace(rows, mean=size, spread=0 * size), before, ordered)[1]
    inverse = 1 / np.maximum(size, _QUIETEST * np.average(size, weights=rows.count)) ** 2
    return np.asarray(inverse / np.average(inverse, weights=rows.count))


def estimate(structure: RewardStructure, rows: RewardRows) -> RewardModel:
    """The weights and the effects, by generalised least squares."""
    keys, strength = hashed(rows.inputs, structure.kept), structure.strength
    values, (_, context, _, n) = (
        structure.terms.values(rows.inputs),
        _effects(keys, rows, rows.mean, 1),
    )
    weight = design_weights(rows.count * rows.precision, n[context], 1 / (1 + strength))
    residual = rows.mean - (weights := _solve(values, weight, rows.mean)) @ values
    distinct, _, effect, _ = _effects(keys, rows, residual, strength)
    noise = max(_squares(rows, residual) - (n + strength) @ effect**2, 0) / n.sum()
    covariance = noise * np.linalg.pinv(values * weight @ values.T, 1e-12, hermitian=True)
    keys, residual = hashed(rows.inputs, structure.paired), residual - effect[context]
    by_pair, _, further, tries = _effects(keys, rows, residual, structure.pair_strength)
    ceilings = np.where(structure.terms.product[:, 1] > 0, values.max(axis=1), np.inf)
    wide = distinct, effect, noise / (n + strength)
    narrow = by_pair, further, noise / (tries + structure.pair_strength)
    return RewardModel(structure, weights, covariance, *wide, *narrow, rows.mean.max(), ceilings)


def _solve(values: Floats, weight: Floats, mean: Floats) -> Floats:
    """The coefficients of the terms (rows of `values`), by weighted least squares."""
    weighted = values * weight
    return np.asarray(np.linalg.lstsq(weighted @ values.T, weighted @ mean, rcond=1e-12)[0])


def _candidates(rows: RewardRows, tested: Ints, ordered: Bools) -> Terms:
    """Every factor, in no product yet."""
    tests = Tests.on(rows.inputs, tested, ordered, rows.mean - rows.mean.mean())
    factors = [(0, 0, 0, _ONE)]
    several = np.bincount(tests.column) > 1
    for column, low, high in zip(*(array.tolist() for array in vars(tests).values()), strict=True):
        hinges = (_ABOVE, _BELOW) if ordered[column] and several[column] else ()
        shapes = (_TEST, _NOT) if low == BELOW_ALL else (_TEST, _NOT, *hinges)
        factors += [(column, low, high, shape) for shape in shapes]
    column, low, high, shape = np.array(factors).T
    return Terms(Tests(column, low, high), shape, np.zeros((1, _DEGREE), dtype=np.int64))


class _Selection:
    """Forward selection by Gram-Schmidt. Rows are scaled by the roots of their weights."""

    def __init__(self, rows: RewardRows, candidates: Terms) -> None:
        count = design_weights(rows.count, rows.count, _correlation(rows))
        weight = count * rows.precision
        self._samples, self._root = count.sum(), np.sqrt(weight)
        self._wanted = self._root * (rows.mean - np.average(rows.mean, weights=weight))
        self._noise = rows.spread @ (weight / rows.count) + _ROUNDING * weight @ rows.mean**2
        self._candidates, self._factors = candidates, candidates.factors(rows.inputs)
        self._squares, self._rough = self._factors**2, self._factors.T.astype(np.float32)
        self._parents: dict[tuple[int, ...], tuple[Floats, Floats, Floats]] = {}
        self._products, self._basis = [(0,) * _DEGREE], self._root[None] / np.sqrt(weight.sum())
        self._adopt(())

    def terms(self) -> Terms:
        """The terms that are worth their penalty, by forward selection and then pruning."""
        residual, profits = self._wanted, [0.0]
        while (
            len(profits) < min(MOST_TERMS, len(residual), int(np.argmax(profits)) + _PATIENCE + 1)
            and residual @ residual > _ROUNDING * self._noise
        ):
            product, direction, profit = self._next(residual)
            if not direction.any():
                break
            residual = residual - (direction @ residual) * direction
            profits.append(profits[-1] + profit)
            self._basis = np.vstack([self._basis, direction])
            self._products.append(product)
            factors = [factor for factor in product if factor]
            for parent in (factors, *([factor] for factor in factors)):
                self._adopt(tuple(parent))
        del self._products[np.argmax(profits) + 1 :]
        return self._candidates.only(np.array(self._pruned()))

    def _profits(self, gain: Floats, left: Floats | float, degree: Ints, refines: Bools) -> Floats:
        """The log odds for terms that each take `gain` from the squares and leave `left`."""
        price = np.where(
            refines & (degree == 1), _REFINEMENT, degree * np.log(len(self._factors) / 2)
        )
        fit = np.log1p(gain / (np.maximum(left, 0) + self._noise))
        return np.asarray((self._samples - len(self._products)) * fit / 2 - price)

    def _refines(self, least: int) -> Bools:
        """Whether each factor is a hinge on a column that so many terms are plain hinges on."""
        column, shape = self._candidates.tests.column, self._candidates.shape
        hinge = (shape == _ABOVE) | (shape == _BELOW)
        alone = [first for first, second, _ in self._products if hinge[first] and not second]
        hinges = np.bincount(column[alone], minlength=column.max() + 1)
        return np.asarray(hinge & (hinges[column] >= least))

    def _value(self, product: tuple[int, ...]) -> Floats:
        return np.asarray(self._root * self._factors[list(product)].prod(axis=0))

    def _adopt(self, parent: tuple[int, ...]) -> None:
        """Let further terms be this product times a factor."""
        if len(parent) < _DEGREE and parent not in self._parents:
            value = self._value(parent)
            along = self._factors @ value**2 / (value @ value)
            length = self._squares @ value**2
            self._parents[parent] = value, length, length - along**2 * (value @ value)

    def _next(self, residual: Floats) -> tuple[tuple[int, ...], Floats, float]:
        """The best further term, the unit vector that it adds to the basis, and its profit."""
        parents = list(self._parents)
        values, length, centred = map(np.array, zip(*self._parents.values(), strict=True))
        scaled = residual / np.abs(residual).max()
        dots = ((values * scaled).astype(np.float32) @ self._rough) ** 2
        promise = dots / np.where(centred > 1e-9 * length + 1e-12, centred, np.inf)
        promise[:, 0] = dots[:, 0] / length[:, 0]
        refines = self._refines(least=1)
        listed = np.union1d(np.argsort(-promise, axis=None)[:_SHORTLIST], np.flatnonzero(refines))
        parent, factor = np.divmod(listed, promise.shape[1])
        whole = values[parent] * self._factors[factor]
        new = whole - whole @ self._basis.T @ self._basis
        norm = np.linalg.norm(new, axis=1)
        new /= np.where(norm > 1e-6 * np.linalg.norm(whole, axis=1), norm, np.inf)[:, None]
        gain, left = (new @ residual) ** 2, residual @ residual
        degree = np.array([len(parents[k]) for k in parent]) + (factor > 0)
        profit = self._profits(gain, left - gain, degree, refines[factor])
        best = int(np.argmax(profit >= profit.max() - 1e-6))
        product = sorted([*parents[parent[best]], int(factor[best])], reverse=True)
        return (*product, *[0] * (_DEGREE - len(product))), new[best], profit[best]

    def _pruned(self) -> list[tuple[int, ...]]:
        """Backward elimination: drop the least useful term until each is worth its penalty."""
        products = self._products
        while len(products) > 1:
            values = np.array([self._value(product) for product in products])
            inverse = np.linalg.pinv(values @ values.T, hermitian=True)
            weights = inverse @ (values @ self._wanted)
            loss, left = (
                weights**2 / np.diag(inverse),
                np.sum((self._wanted - weights @ values) ** 2),
            )
            table = np.array(products)
            degree, refines = np.count_nonzero(table, axis=1), self._refines(least=2)[table[:, 0]]
            if (profit := self._profits(loss, left, degree, refines)[1:]).min() > 0:
                break
            del products[1 + profit.argmin()]
        return products


def _correlation(rows: RewardRows) -> float:
    """The share of the rewards' variance that lies between distinct steps."""
    within = rows.spread.sum() / max(np.maximum(rows.count - 1, 0).sum(), 1)
    return float(np.clip(1 - within / (np.var(rows.mean) or 1), 0, 1))
