"""What boosting minimises. A loss keeps each fold's current fit to every row.

A model has several *components*, each a sum of trees. Arrays by fold have a row per fold and a
column per row of the data.
"""

from typing import Protocol

import numpy as np
from scipy.special import expit, logit

from ohrl.arrays import Bools, Floats, Ints

_LONGEST_STEP = 4
"""In log-odds. Newton's step has no bound where a class was thought impossible."""


class Loss(Protocol):
    """A loss over rows that are dealt into folds. Fold k's model never learns from fold k."""

    fold: Ints
    offset: Floats
    """Each component's value before any tree."""

    def derivatives(self, component: int) -> tuple[Floats, Floats]:
        """By fold: minus the gradient with respect to the component, and the curvature."""
        ...

    def held_out(self, component: int, step: Floats | float = 0) -> float:
        """The loss of each row under its own fold's model, were this step added; summed."""
        ...

    def move(self, component: int, steps: Floats) -> None:
        """Add each fold's step to the component."""
        ...

    def by_row(self, components: Floats) -> Floats:
        """Each row's loss, if these were its components (columns)."""
        ...


def own_fold(by_fold: Floats, fold: Ints) -> Floats:
    """Each row's entry for the fold that holds it out."""
    return by_fold.take(fold * len(fold) + np.arange(len(fold)))


class SquaredLoss:
    """Σ weight · (target − Σ designᶜ · fᶜ(s))², over components c: a varying-coefficient model.

    `design` has a row per component. Without one, this is plain regression. Only the first `free`
    components, or else all, have an offset.
    """

    def __init__(
        self,
        target: Floats,
        weight: Floats,
        fold: Ints,
        design: Floats | None = None,
        free: int | None = None,
    ) -> None:
        self.fold, self.weight, self.target = fold, weight, target
        self.design = np.ones((1, len(target))) if design is None else design
        self.offset = np.zeros(len(self.design))
        self._residuals = np.tile(target, (fold.max() + 1, 1))
        self.residuals = target
        """The target less its held-out prediction."""
        self._free = self.design[:free]
        self._inverse = np.linalg.pinv((self._free * weight) @ self._free.T, 1e-9, hermitian=True)
        self.centre()

    @property
    def noise(self) -> float:
        """The standard deviation of the residuals."""
        return float(np.sqrt(np.cov(self.residuals, aweights=self.weight, ddof=0)))

    def retarget(self, target: Floats) -> None:
        """Change the target, and keep the fit so far."""
        self._lower(self.target - target)
        self.target = target

    def centre(self) -> None:
        """Refit the offsets by least squares, with no shrinkage."""
        shift = self._inverse @ (self._free @ (self.weight * self.residuals))
        self.offset = self.offset + np.pad(shift, (0, len(self.offset) - len(shift)))
        self._lower(shift @ self._free)

    def _lower(self, amounts: Floats) -> None:
        """Take something out of the residuals: the same in all folds, or a row for each."""
        self._residuals -= amounts
        self.residuals = own_fold(self._residuals, self.fold)

    def derivatives(self, component: int) -> tuple[Floats, Floats]:
        weighted = self.weight * self.design[component]
        curvature = weighted * self.design[component]
        return weighted * self._residuals, np.broadcast_to(curvature, self._residuals.shape)

    def held_out(self, component: int, step: Floats | float = 0) -> float:
        return float(self.weight @ (self.residuals - self.design[component] * step) ** 2)

    def move(self, component: int, steps: Floats) -> None:
        self._lower(self.design[component] * steps)

    def by_row(self, components: Floats) -> Floats:
        return np.asarray(self.weight * (self.target - (components.T * self.design).sum(0)) ** 2)


class LogisticLoss:
    """The deviance of several events, one a component. `events` has a row for each."""

    def __init__(self, events: Bools, weight: Floats, fold: Ints) -> None:
        self.fold, self.weight, self.events = fold, weight, events
        self.offset = logit(np.clip(events @ weight / weight.sum(), 1e-12, 1 - 1e-12))
        self._log_odds = np.tile(self.offset[:, None, None], (1, fold.max() + 1, len(fold)))

    def derivatives(self, component: int) -> tuple[Floats, Floats]:
        chance = expit(self._log_odds[component])
        error = self.events[component] - chance
        curvature = np.maximum(chance * (1 - chance), abs(error) / _LONGEST_STEP)
        return self.weight * error, self.weight * curvature

    def held_out(self, component: int, step: Floats | float = 0) -> float:
        odds = own_fold(self._log_odds[component], self.fold) + step
        return float(self.weight @ _deviance(self.events[component], odds))

    def move(self, component: int, steps: Floats) -> None:
        self._log_odds[component] += steps

    def by_row(self, components: Floats) -> Floats:
        return np.asarray(self.weight * _deviance(self.events.T, components).sum(axis=1))


def _deviance(event: Bools, log_odds: Floats) -> Floats:
    return 2 * np.logaddexp(0, np.where(event, -log_odds, log_odds))


def class_chances(log_odds: Floats) -> Floats:
    """Probabilities that sum to 1 in each row, from each class's log-odds against the rest."""
    chances: Floats = expit(log_odds.clip(-100))
    chances /= chances.sum(axis=1, keepdims=True)
    return chances
