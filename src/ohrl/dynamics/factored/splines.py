"""Regression on whole-number inputs by a sum of a few simple terms.

Model: each term is a product of up to three factors: a test on one input, or a hinge
max(0, ±(input − knot)). So it can say "9 if machine 2 has wear 1" or "−price × change in charge".
Method: add the term that most lowers the squared error, while it pays for its choice among so many
(the risk inflation criterion). Then drop each term that no longer does.
Source: multivariate adaptive regression splines (Friedman 1991).
"""

from dataclasses import dataclass

import numpy as np

from ohrl.arrays import Bools, Floats, Ints, group, sum_by
from ohrl.dynamics.factored.inputs import BELOW_ALL, Inputs, Tests, design_weights

MOST_TERMS = 80
MOST_SEARCHED = 4_000
"""Terms are chosen on about this many distinct rows at most. Their weights use them all."""
_DEGREE = 3
_SHORTLIST = 24
"""The candidates that are scored exactly in each round."""
_PATIENCE = 3
"""The search goes on for this many terms that do not pay, in case later ones make up for them."""
_REFINEMENT = 1.5
"""The price of one more knot in a curve, which is thought likely to be smooth."""
ROUNDING = 1e-9
_TEST, _NOT, _ABOVE, _BELOW, _ONE = range(5)


@dataclass(frozen=True)
class Means:
    """Distinct rows of inputs, with the count, mean and squared deviations of their responses."""

    inputs: Inputs
    count: Floats
    mean: Floats
    spread: Floats
    precision: Floats
    """1 over the variance of the step's noise, up to a factor. It is 1 on average."""

    @classmethod
    def of(cls, inputs: Inputs, place: Ints, weight: Floats, response: Floats) -> "Means":
        """From weighted responses, each with the position of its row of inputs."""
        first, same = group(place)
        count = sum_by(same, weight, 0)
        mean = sum_by(same, weight * response, 0) / count
        spread = sum_by(same, weight * (response - mean[same]) ** 2, 0)
        return cls(inputs[place[first]], count, mean, spread, np.ones(len(count)))

    def __getitem__(self, rows: slice) -> "Means":
        return Means(*(array[rows] for array in vars(self).values()))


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


def fit_terms(rows: Means, tested: Ints, ordered: Bools) -> tuple[Terms, Floats]:
    """The terms over the tested columns, and the residuals; all 0 if they are only rounding."""
    some = rows[:MOST_SEARCHED]
    terms = _Selection(some, _candidates(some, tested, ordered)).terms()
    values = terms.values(rows.inputs)
    residual = rows.mean - least_squares(values, rows.count * rows.precision, rows.mean) @ values
    return terms, residual * (np.abs(residual).max() > 1e-6 * np.abs(rows.mean).max())


def least_squares(values: Floats, weight: Floats, mean: Floats) -> Floats:
    """The coefficients of the terms (rows of `values`), by weighted least squares."""
    weighted = values * weight
    return np.asarray(np.linalg.lstsq(weighted @ values.T, weighted @ mean, rcond=1e-12)[0])


def _candidates(rows: Means, tested: Ints, ordered: Bools) -> Terms:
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

    def __init__(self, rows: Means, candidates: Terms) -> None:
        count = design_weights(rows.count, rows.count, _correlation(rows))
        weight = count * rows.precision
        self._samples, self._root = count.sum(), np.sqrt(weight)
        self._wanted = self._root * (rows.mean - np.average(rows.mean, weights=weight))
        self._noise = rows.spread @ (weight / rows.count) + ROUNDING * weight @ rows.mean**2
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
            and residual @ residual > ROUNDING * self._noise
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


def _correlation(rows: Means) -> float:
    """The share of the responses' variance that lies between distinct steps."""
    within = rows.spread.sum() / max(np.maximum(rows.count - 1, 0).sum(), 1)
    return float(np.clip(1 - within / (np.var(rows.mean) or 1), 0, 1))
