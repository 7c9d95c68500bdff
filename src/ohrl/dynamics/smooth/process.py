"""Gaussian-process regression and classification, on a fixed number of features.

Model: f(x) = φ(x)·w with w ~ N(0, I). φ has a constant, each input, and the sine and cosine of
random projections of the inputs, which stand for a Matérn kernel. Each input has a length scale and
a linear scale of its own, so one that does not matter drops out.
Method: the scales maximise the marginal likelihood, by L-BFGS on a bounded number of rows. For
yes-or-no outcomes it is Laplace's approximation. The weights then come from all rows.
Source: Rasmussen and Williams 2006, chapters 2, 3 and 5; Rahimi and Recht 2007.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, cho_factor, cho_solve, lapack
from scipy.optimize import minimize
from scipy.special import expit

from ohrl.arrays import Floats

Singles: TypeAlias = NDArray[np.float32]

LEAST_NOISE = 0.003
"""As a share of the target's standard deviation."""
_SEARCH_WAVES, _MOST_WAVES = 48, 192
_SEARCH_ROWS, _SEARCH_STEPS = 500, 24
_DRAWS = 7
_CONSTANT = 10.0
"""The standard deviation of the prior on the constant."""
_EVEN, _MOST_UNEVEN = 30.0, 100
"""The penalty on uneven noise, in samples; and the most that one noise may be times another."""
_CLEARLY = 0.8
"""More waves must cut the mean held-out error to this share."""
_PRIOR_SPREAD = 2.0
"""The standard deviation of the prior on each logarithm of a scale."""


class Prediction(NamedTuple):
    """The posterior of f at some inputs."""

    mean: Singles
    deviation: Singles


@dataclass(frozen=True)
class Process:
    """A fitted process. For yes-or-no outcomes, f is the log odds."""

    scales: Floats
    """Logarithms: each input's frequency, each input's slope, the waves' height, the noise."""
    waves: int
    weights: Floats
    """A row per feature: the posterior mean, then some draws of the error in it."""
    noise: float = 0.0
    """The standard deviation of an observation around f, where its `Unevenness` is 1."""

    def __call__(self, x: Singles) -> Prediction:
        frequencies, constant, slopes, sines, cosines = self._parts
        f = x @ slopes + constant
        if self.waves:
            phase = x @ frequencies
            f += np.sin(phase) @ sines
            f += np.cos(phase, out=phase) @ cosines
        return Prediction(f[:, 0], np.sqrt(np.einsum("ij,ij->i", f[:, 1:], f[:, 1:]) / _DRAWS))

    def slopes(self) -> Floats:
        """How far f typically moves with one unit of each input, among standard normal inputs."""
        x = np.random.default_rng(0).normal(size=(64, inputs := len(self.scales) // 2 - 1))
        nudged = [x + unit / 2 for unit in np.vstack([np.zeros(inputs), np.eye(inputs)])]
        f = np.array([self(each.astype(np.float32)).mean for each in nudged], dtype=np.float64)
        return np.asarray(2 * np.abs(f[1:] - f[0]).mean(axis=1))

    @cached_property
    def _parts(self) -> list[Singles]:
        """The frequencies, then the scaled weights of the constant, inputs, sines and cosines."""
        inputs = len(self.scales) // 2 - 1
        weights = self.weights * _heights(self.scales, self.waves)[:, None]
        parts = np.split(weights, np.cumsum([1, inputs, self.waves]))
        return [p.astype(np.float32) for p in (_frequencies(self.scales, self.waves), *parts)]


@dataclass(frozen=True)
class Unevenness:
    """The factor on the noise. Its logarithm is linear in the inputs and their sizes."""

    weights: Floats
    least: float
    most: float

    @classmethod
    def of(cls, x: Singles, errors: Floats) -> "Unevenness":
        """By a gamma regression of the errors' sizes, with a ridge penalty."""
        design = np.c_[x, np.abs(x)].astype(np.float64)
        design = np.c_[design - design.mean(axis=0), np.ones(len(x))]
        sizes = np.abs(errors) / (np.abs(errors).mean() + 1e-300) + 0.01
        weights, penalty = np.zeros(design.shape[1]), np.r_[[_EVEN] * 2 * x.shape[1], 1e-6]
        for _ in range(8):
            ratio = sizes * np.exp(-design @ weights)
            curvature = design.T * np.maximum(ratio, 1) @ design + np.diag(penalty)
            weights += np.linalg.solve(curvature, (ratio - 1) @ design - penalty * weights)
        level = np.c_[x, np.abs(x)] @ weights[:-1]
        return cls(weights[:-1], max(level.min(), level.max() - np.log(_MOST_UNEVEN)), level.max())

    def __call__(self, x: Singles) -> Floats:
        level = x @ self.weights[: x.shape[1]] + np.abs(x) @ self.weights[x.shape[1] :]
        return np.asarray(np.exp(level.clip(self.least, self.most) - self.most))


class Fit(NamedTuple):
    """A process, and what it predicts for each row when that row is left out."""

    process: Process
    mean: Floats
    variance: Floats
    unevenness: Unevenness | None = None


def regress(x: Singles, y: Floats, start: Floats | None = None, rough: bool = False) -> Fit:
    """The process for numbers. `start` has the scales of an earlier fit, to search from.

    A `rough` one has even noise and few waves.
    """
    centre, spread = y.mean(), y.std()
    if spread <= 1e-9 * abs(centre):
        return _constant(x, centre)
    fit = _standard_fit(x, (y - centre) / spread, start, rough)
    found, weights = fit.process, fit.process.weights * spread
    weights[0, 0] += centre / _CONSTANT
    process = Process(found.scales, found.waves, weights, found.noise * spread)
    return Fit(process, centre + spread * fit.mean, spread**2 * fit.variance, fit.unevenness)


def _standard_fit(x: Singles, y: Floats, start: Floats | None, rough: bool) -> Fit:
    """For a standardised target: a line, or waves; with even noise or not; with more waves."""
    prior, trust, unevenness = _first_scales(x.shape[1], 1.0), np.ones(len(y)), None
    line = _regressed(x, y, trust, prior, 0)
    if np.std(y - line.mean) <= LEAST_NOISE:
        return line
    scales = _search(x, y, trust, prior, start, _gaussian) if rough or start is None else start
    fit = _regressed(x, y, trust, scales, _SEARCH_WAVES)
    if rough or np.std(y - fit.mean) <= 3 * LEAST_NOISE:
        return fit
    if (factor := (found := Unevenness.of(x, y - fit.mean))(x)).min() < 1 / 3:
        trust, unevenness = factor.mean() / factor, found
    elif len(y) > _SEARCH_ROWS:
        line = _regressed(x, y, trust, scales, 0)
        gain = (y - line.mean) ** 2 - (y - fit.mean) ** 2
        if gain.mean() < gain.std() / np.sqrt(len(y)):  # the one-standard-error rule
            return line
    scales = _search(x, y, trust, prior, scales, _gaussian)
    fit = _regressed(x, y, trust, scales, _SEARCH_WAVES)
    if len(y) > 2 * _SEARCH_WAVES and (error := np.abs(y - fit.mean).mean()) > 5 * LEAST_NOISE:
        finer = _regressed(x, y, trust, scales, _MOST_WAVES)
        fit = finer if np.abs(y - finer.mean).mean() < _CLEARLY * error else fit
    return fit._replace(unevenness=unevenness)


def regress_means(
    x: Singles, y: Floats, count: Floats, squares: float, earlier: Process | None
) -> tuple[Process, float]:
    """The process for means of `count` numbers each, and its effective number of parameters.

    `squares` is the sum of the numbers' squared deviations from their means, which bounds the noise
    from below. The scales of an `earlier` process are kept.
    """
    spread, trust = np.sqrt((squares + count @ y**2) / count.sum()), np.sqrt(count)
    least = max(np.sqrt(squares / (np.maximum(count - 1, 0).sum() + 1)) / spread, LEAST_NOISE)
    y, prior = y / spread, _first_scales(x.shape[1], 1.0, noise=0.7)
    scales = earlier.scales if earlier else _search(x, y, trust, prior, None, _gaussian, least)
    found, _, variance, _ = _regressed(x, y, trust, scales, _SEARCH_WAVES, least)
    noise = found.noise * trust.min()
    parameters = float(np.sum(1 - noise**2 / count / variance))
    return Process(scales, found.waves, found.weights * spread, noise * spread), parameters


def classify(x: Singles, happened: NDArray[np.bool_], start: Floats | None = None) -> Fit:
    """The process for the log odds of an event."""
    if happened.all() or not happened.any():
        return _constant(x, 30.0 if happened.any() else -30.0)
    y = happened.astype(np.float64)
    commonness = np.where(happened, y.mean(), 1 - y.mean())  # the search keeps the rare outcome
    some = np.argsort(np.random.default_rng(0).random(len(y)) * commonness)[: 2 * _SEARCH_ROWS]
    prior = _first_scales(x.shape[1], 5.0)
    scales = _search(x[some], y[some], np.ones(len(some)), prior, start, _Logistic())
    features = _features(x, scales, _SEARCH_WAVES)
    mean, covariance, _ = _mode(features, y, np.zeros(features.shape[1]))
    f, variance = features @ mean, np.einsum("ij,ij->i", features @ covariance, features)
    kept = np.maximum(1 - variance * expit(f) * expit(-f), 1e-6)
    process = Process(scales, _SEARCH_WAVES, _with_draws(mean, *np.linalg.eigh(covariance)))
    return Fit(process, f - variance / kept * (y - expit(f)), variance / kept)


def _constant(x: Singles, value: float) -> Fit:
    scales, weights = _first_scales(x.shape[1], 1.0), np.zeros((1 + x.shape[1], 1 + _DRAWS))
    weights[0, 0] = value / _CONSTANT
    return Fit(Process(scales, 0, weights), np.full(len(x), value), np.zeros(len(x)))


def _first_scales(inputs: int, height: float, noise: float = 0.1) -> Floats:
    """The prior's centre."""
    frequency, slope = 0.5 / np.sqrt(inputs + 1), height / 3
    return np.asarray(np.log([*[frequency] * inputs, *[slope] * inputs, height, noise]))


@cache
def _directions(inputs: int) -> Floats:
    """Draws from the spectrum of the Matérn kernel with ν = 7/2."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(inputs, _MOST_WAVES)) / np.sqrt(rng.chisquare(7, _MOST_WAVES) / 7)


def _frequencies(scales: Floats, waves: int) -> Floats:
    inputs = len(scales) // 2 - 1
    return np.asarray(np.exp(scales[:inputs, None]) * _directions(inputs)[:, :waves])


def _heights(scales: Floats, waves: int) -> Floats:
    """The prior's standard deviation for the weight of each feature of unit size."""
    slopes, height = np.exp(scales[len(scales) // 2 - 1 : -2]), np.exp(scales[-2])
    return np.hstack([_CONSTANT, slopes, np.full(2 * waves, height / np.sqrt(max(waves, 1)))])


def _features(x: Singles, scales: Floats, waves: int, trust: Floats | float = 1.0) -> Floats:
    """φ(x) for each row, times its `trust`: a constant, the inputs, random sines and cosines."""
    phase = _frequencies(scales, waves).T.astype(np.float32) @ x.T
    features = np.vstack([np.ones((1, len(x)), np.float32), x.T, np.sin(phase), np.cos(phase)])
    features *= np.asarray(trust, np.float32)
    return np.asarray(features * _heights(scales, waves)[:, None]).T


def _inverse(precision: Floats) -> tuple[Floats, float]:
    """The inverse of I + `precision`, and half the logarithm of that sum's determinant."""
    rounding = 1e-12 * precision.diagonal()  # which could otherwise outweigh the I
    factor = np.linalg.cholesky(precision + np.diag(1 + rounding))
    root = lapack.dtrtri(factor, lower=True)[0]
    return root.T @ root, float(np.log(factor.diagonal()).sum())


def _with_draws(mean: Floats, variances: Floats, directions: Floats) -> Floats:
    """The mean, and draws of its error, given the covariance's eigenvalues and eigenvectors."""
    normal = directions.T @ np.random.default_rng(0).normal(size=(len(mean), _DRAWS))
    return np.column_stack([mean, directions @ (np.sqrt(variances.clip(0))[:, None] * normal)])


def _regressed(
    x: Singles, y: Floats, trust: Floats, scales: Floats, waves: int, least: float = LEAST_NOISE
) -> Fit:
    """The posterior under these scales, with the noise set by MacKay's fixed point.

    That is at least `least`, and a row's noise is that over its `trust`.
    """
    features, y = _features(x, scales, waves, trust), y * trust
    values, vectors = np.linalg.eigh(features.T @ features)
    values, turned, noise = np.maximum(values, 0), features @ vectors, np.exp(2 * scales[-1])
    projected = y @ turned
    for _ in range(8):
        misfit = y @ y - projected**2 @ ((values + 2 * noise) / (values + noise) ** 2)
        free = len(y) - (values / (values + noise)).sum()
        noise = max(misfit / max(free, 1e-3), least**2)
    residual = y - turned @ (mean := projected / (values + noise))
    kept = np.maximum(1 - np.square(turned, out=turned) @ (1 / (values + noise)), 1e-9)
    weights = _with_draws(vectors @ mean, noise / (values + noise), vectors)
    process = Process(scales, waves, weights, float(np.sqrt(noise) / trust.min()))
    return Fit(process, (y - residual / kept) / trust, noise / kept / trust**2)


def _gaussian(features: Floats, y: Floats, log_noise: float) -> tuple[float, Floats, float]:
    """Minus the log marginal likelihood, and its gradients in the features and in `log_noise`."""
    noise = np.exp(2 * log_noise)
    covariance, half_log_det = _inverse(features.T @ features / noise)
    mean = covariance @ (y @ features) / noise
    residual = y - features @ mean
    misfit = residual @ residual / noise
    loss = (misfit + mean @ mean) / 2 + half_log_det + len(y) * log_noise
    gradient = ((covariance + np.outer(mean, mean)) / noise @ features.T).T
    gradient = blas.dger(-1 / noise, y, mean, a=gradient, overwrite_a=True)
    return loss, gradient, len(y) - len(mean) + covariance.trace() - misfit


class _Logistic:
    """The same for yes-or-no outcomes. Each call starts from the last one's mode."""

    def __init__(self) -> None:
        self._mean: Floats | None = None

    def __call__(self, features: Floats, y: Floats, _: float) -> tuple[float, Floats, float]:
        start = np.zeros(features.shape[1]) if self._mean is None else self._mean
        mean, covariance, loss = _mode(features, y, start)
        self._mean, chance, spread = mean, expit(features @ mean), features @ covariance
        curvature, residual = chance * (1 - chance), y - chance
        pull = np.einsum("ij,ij->i", spread, features) * curvature * (0.5 - chance)
        shift = pull @ spread  # the mode moves with the features, and the curvature with it
        along = pull - curvature * (features @ shift) - residual
        return loss, curvature[:, None] * spread + np.c_[along, residual] @ [mean, shift], 0.0


def _mode(features: Floats, y: Floats, mean: Floats) -> tuple[Floats, Floats, float]:
    """By Newton's method: the posterior's mode and covariance, and minus the log evidence."""

    def loss(weights: Floats) -> float:
        return float(
            np.logaddexp(0, (1 - 2 * y) * (features @ weights)).sum() + weights @ weights / 2
        )

    mean = min(mean, 0 * mean, key=loss)
    for _ in range(50):
        chance = expit(features @ mean)
        curvature = chance * (1 - chance)
        weighted = features[curvature > 1e-7] * np.sqrt(curvature[curvature > 1e-7, None])
        precision, slope = weighted.T @ weighted, (y - chance) @ features - mean
        step = cho_solve(cho_factor(precision + np.eye(len(mean))), slope)
        if step @ slope < 1e-4:
            break
        before = loss(mean)
        while loss(mean + step) > before:
            step /= 2
        mean = mean + step
    covariance, half_log_det = _inverse(precision)
    return mean, covariance, loss(mean) + half_log_det


def _search(
    x: Singles,
    y: Floats,
    trust: Floats,
    centre: Floats,
    start: Floats | None,
    likelihood: Callable[[Floats, Floats, float], tuple[float, Floats, float]],
    least: float = LEAST_NOISE,
) -> Floats:
    """The scales of highest posterior density, with the noise at `least` or more."""
    rows = np.random.default_rng(0).permutation(len(y))[
        : _SEARCH_ROWS if likelihood is _gaussian else None
    ]
    x, y, trust = x[rows], (y * trust)[rows], trust[rows]
    inputs, waves = x.shape[1], _SEARCH_WAVES

    def objective(scales: Floats) -> tuple[float, Floats]:
        features = _features(x, scales, waves, trust)
        loss, gradient, by_noise = likelihood(features, y, scales[-1])
        sines, cosines = slice(-2 * waves, -waves), slice(-waves, None)
        by_phase = (
            gradient[:, sines] * features[:, cosines] - gradient[:, cosines] * features[:, sines]
        )
        by_frequency = (x.T @ by_phase * _frequencies(scales, waves)).sum(axis=1)
        by_height = np.einsum("ij,ij->j", gradient, features)
        slope = np.r_[
            by_frequency, by_height[1 : 1 + inputs], by_height[1 + inputs :].sum(), by_noise
        ]
        away = (scales - centre) / _PRIOR_SPREAD
        return float(loss + away @ away / 2) / len(y), (slope + away / _PRIOR_SPREAD) / len(y)

    bounds = (
        [(-9.0, 2.5)] * inputs + [(-9.0, 5.0)] * (inputs + 1) + [(min(np.log(least), 0.5), 0.5)]
    )
    first, steps = (centre, _SEARCH_STEPS) if start is None else (start, _SEARCH_STEPS // 3)
    found = minimize(objective, first, jac=True, bounds=bounds, tol=1e-5, options={"maxfun": steps})
    return np.asarray(found.x)
