"""The learned distribution of one quantity: a number, or a label.

A *number* is a smooth function plus noise. Where a few steps break that pattern, as at a wall, they
get a function of their own, and a classifier says when it applies: a mixture of two experts
(Jacobs, Jordan, Nowlan and Hinton 1991). The noise is drawn from the logged residuals, so it need
not be normal. A *label* comes from a chain of classifiers: is it the commonest outcome; if not, the
next?
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit

from ohrl.arrays import Bools, Floats, Ints
from ohrl.dynamics.smooth.process import (
    LEAST_NOISE,
    Fit,
    Process,
    Singles,
    Unevenness,
    classify,
    regress,
)

_OUTLYING, _SLIGHT = 4.0, 0.3
"""A jump misses by so many standard errors, and by this share of the target's deviation."""
_ROUNDS, _RARE = 4, 0.25
_WORTHWHILE = 0.1
"""Jumps must raise the held-out log density by so much a row."""
MOST_CLASSIFIERS = 8

Scales: TypeAlias = dict[tuple[str, int], Floats]


class Drawn(NamedTuple):
    """A value for each row, and the model's error there as a share of the target's deviation."""

    value: Floats
    doubt: Singles


@dataclass(frozen=True)
class Expert:
    """A process, and a residual for each logged row."""

    process: Process
    unevenness: Unevenness | None
    residuals: Floats
    bounds: tuple[float, float]
    """The range of its own rows."""

    @classmethod
    def of(cls, fit: Fit, y: Floats, rows: Bools) -> "Expert":
        """From a fit to some rows. Each held-out error is scaled to the part that is noise."""
        own = (y[rows] - fit.mean) * fit.process.noise / np.sqrt(fit.variance + 1e-300)
        residuals = np.resize(own, len(y))
        residuals[rows] = own
        bounds = y[rows].min(), y[rows].max()
        return cls(fit.process, fit.unevenness, residuals - residuals.mean(), bounds)

    def draw(self, x: Singles, uniform: Floats) -> tuple[Floats, Singles]:
        """Values with their noise, and the standard error of their mean."""
        mean, deviation = self.process(x)
        noise = self.residuals[(uniform * len(self.residuals)).astype(np.int64)]
        return mean + (noise * self.unevenness(x) if self.unevenness else noise), deviation


@dataclass(frozen=True)
class Choice:
    """The distribution of a whole number with few values."""

    outcomes: Ints
    """The commonest first."""
    classifiers: list[Process]
    rest: Ints
    """The logged outcomes that come after those with a classifier."""
    chances: Floats
    """Each outcome's (row), or the rest's, for each logged row when that is left out."""

    @classmethod
    def fit(cls, x: Singles, y: Floats, start: Scales | None = None) -> "Choice":
        """`start` has the `scales` of a fit to fewer rows, which speed up the search."""
        values, counts = np.unique(y.astype(np.int64), return_counts=True)
        outcomes = values[np.argsort(-counts, kind="stable")]
        rows, classifiers, left, chances = np.ones(len(y), dtype=bool), [], np.ones(len(y)), []
        for outcome in outcomes[:-1][:MOST_CLASSIFIERS]:
            fit = classify(x[rows], y[rows] == outcome, (start or {}).get(("is", outcome)))
            share = expit(fit.process(x).mean).astype(np.float64)
            share[rows] = expit(fit.mean)
            classifiers.append(fit.process)
            chances.append(left * share)
            rows, left = rows & (y != outcome), left * (1 - share)
        return cls(
            outcomes, classifiers, np.sort(y[rows]).astype(np.int64), np.array([*chances, left])
        )

    def scales(self) -> Scales:
        """Those of each process."""
        return {("is", k): p.scales for k, p in zip(self.outcomes, self.classifiers, strict=False)}

    def errors(self, y: Floats) -> Floats:
        """For each logged row, the held-out chance of drawing another outcome than its own."""
        place = np.minimum((y[:, None] == self.outcomes).argmax(axis=1), len(self.classifiers))
        return np.asarray(1 - self.chances[place, np.arange(len(y))])

    def shares(self, x: Singles) -> Floats:
        """The probability of each outcome (row) that has a classifier, and then of the rest."""
        shares = np.ones((len(self.classifiers) + 1, len(x)))
        for k, classifier in enumerate(self.classifiers):
            share = shares[k] * expit(classifier(x).mean)
            shares[k + 1], shares[k] = shares[k] - share, share
        return shares

    def chance_of_one(self, x: Singles) -> Floats:
        """The probability of a 1, where the outcomes are 0 and 1."""
        return np.asarray(self.outcomes @ self.shares(x))

    def draw(self, x: Singles, uniforms: Floats) -> Drawn:
        """A value for each row, from its two random numbers."""
        place = (self.shares(x)[:-1].cumsum(axis=0) <= uniforms[:, 0]).sum(axis=0)
        rest = self.rest[(uniforms[:, 1] * len(self.rest)).astype(np.int64)]
        value = np.where(place < len(self.classifiers), self.outcomes[place], rest)
        return Drawn(value.astype(np.float64), np.zeros(len(x), np.float32))


@dataclass(frozen=True)
class Number:
    """The distribution of a number."""

    experts: dict[int, Expert]
    """Under 0 the usual one; under −1 and 1 any for jumps down and up."""
    gate: Choice
    spread: float
    held_out: Floats
    """The mean that is predicted for each logged row when it is left out."""
    surprise: float
    """Minus the mean log density of the rows when they are left out, but for a constant."""

    @classmethod
    def fit(cls, x: Singles, y: Floats, start: Scales | None = None) -> "Number":
        """`start` has the `scales` of a fit to fewer rows, which speed up the search."""
        starts = {k: scales for (role, k), scales in (start or {}).items() if role == "size"}
        smooth, none = regress(x, y, starts.get(0)), np.zeros(len(y))
        whole = cls._mixed(x, y, none, {0: smooth}, None)
        jump, usual = _jumps(x, y, smooth, starts.get(0))
        if not jump.any():
            return whole
        fits = {k: regress(x[jump == k], y[jump == k], starts.get(k)) for k in (-1, 1) if k in jump}
        fits[0] = regress(x[jump == 0], y[jump == 0], usual.process.scales)
        mixed = cls._mixed(x, y, jump, fits, start)
        return mixed if mixed.surprise < whole.surprise - _WORTHWHILE else whole

    @classmethod
    def _mixed(
        cls, x: Singles, y: Floats, jump: Floats, fits: dict[int, Fit], start: Scales | None
    ) -> "Number":
        """The mixture of experts, where `jump` says which of `fits` each row belongs to."""
        gate, held_out = Choice.fit(x, jump, start), np.zeros(len(y))
        experts = {k: Expert.of(fit, y, jump == k) for k, fit in fits.items()}
        surprise, spread = 0.0, float(y.std()) or np.inf
        for k, share in zip(gate.outcomes, gate.chances, strict=True):
            mean = fits[k].process(x).mean.astype(np.float64)
            mean[jump == k] = fits[k].mean
            held_out += share * (mean.clip(*experts[k].bounds) if k else mean)
            variance = fits[k].variance / spread**2 + LEAST_NOISE**2
            misfit = ((y - mean)[jump == k] / spread) ** 2 / variance
            surprise += np.sum((misfit + np.log(variance)) / 2 - np.log(share[jump == k] + 1e-9))
        return cls(experts, gate, spread, held_out, surprise / len(y))

    def scales(self) -> Scales:
        """Those of each process."""
        return self.gate.scales() | {
            ("size", k): e.process.scales for k, e in self.experts.items() if e.process.waves
        }

    def errors(self, y: Floats) -> Floats:
        """The size of each logged row's held-out error."""
        return np.abs(y - self.held_out)

    def mean(self, x: Singles) -> Drawn:
        """The mean for each row."""
        value, error = np.zeros((2, len(x)), np.float64)
        for k, share in zip(self.gate.outcomes, self.gate.shares(x), strict=True):
            mean, deviation = self.experts[k].process(x)
            value += share * (mean.clip(*self.experts[k].bounds) if k else mean)
            error += share * deviation
        return Drawn(value, (error / self.spread).astype(np.float32))

    def draw(self, x: Singles, uniforms: Floats) -> Drawn:
        """A value for each row, from its two random numbers."""
        value, error = self.experts[0].draw(x, uniforms[:, 0])
        if len(self.experts) > 1:
            jump = self.gate.draw(x, uniforms[:, ::-1]).value
            for k in self.experts.keys() - {0}:
                if (rows := jump == k).any():
                    found, error[rows] = self.experts[k].draw(x[rows], uniforms[rows, 0])
                    value[rows] = found.clip(*self.experts[k].bounds)
        return Drawn(value, error / self.spread)


def _jumps(x: Singles, y: Floats, fit: Fit, start: Floats | None) -> tuple[Floats, Fit]:
    """The sign by which a smooth function misses each row, or 0; and its fit to the other rows.

    A fit to all rows bends toward the jumps, so values far from the median are left out as well.
    """
    jump, mean = np.zeros(len(y)), fit.mean.copy()
    if not (out := _outlying(y - mean, y)).any():
        return jump, fit
    out |= (far := _outlying(y - np.median(y), y, _OUTLYING / 2)) & (far.mean() < _RARE)
    for _ in range(_ROUNDS):
        fit = regress(x[~out], y[~out], start, rough=True)
        mean[~out], mean[out], start = fit.mean, fit.process(x[out]).mean, fit.process.scales
        jump, before, out = np.where(y > mean, 1.0, -1.0) * out, out, _outlying(y - mean, y)
        if (out == before).all() or not out.any():
            return jump * out.any(), fit
    return jump, fit


def _outlying(errors: Floats, y: Floats, times: float = _OUTLYING) -> Bools:
    """Whether each error is large beside both the robust deviation of the errors and that of y."""
    typical = 1.48 * np.median(np.abs(errors))
    return np.asarray(np.abs(errors) > max(times * typical, _SLIGHT * y.std()))
