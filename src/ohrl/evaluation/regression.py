"""Cross-fitted regressions on a sample's contexts: ridge regression, and then boosted trees.

Trees find thresholds and interactions, but are slow to find many small effects, which a linear
model finds at once. Every step of either kind is kept only if it lowers the held-out loss.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from ohrl.arrays import Bools, Floats, Ints, sum_by
from ohrl.boosting.bins import MOST_BINS, UNKNOWN, Bins
from ohrl.boosting.booster import Booster, Schedule
from ohrl.boosting.contrasts import action_contrasts
from ohrl.boosting.losses import LogisticLoss, Loss, SquaredLoss, class_chances, own_fold
from ohrl.evaluation.sample import Sample
from ohrl.evaluation.thresholds import at_thresholds

_SCHEDULE = Schedule(rate=0.4, patience=3, subsample=0.8)
_MOST_ROWS = 100_000
_ROWS_PER_BIN = 8
_MOST_INDICATORS = 32
"""A variable with more labels gets a step of its own."""
_PSEUDO_ROWS = np.logspace(-1, 3, 9)
_CLEAR_INTERACTION = 4.5
"""In standard errors."""
_MOST_TERMS = 200
_PENALTIES = np.logspace(-4, 1, 6)
"""As shares of the rows."""
_NEWTON_STEPS = 8


class Regressions:
    """Predictions for every context, each by models that never saw its fold."""

    def __init__(self, sample: Sample, seed: int) -> None:
        self._sample, self._rng, log = sample, np.random.default_rng([seed, 5]), sample.log
        rows = self._rows = np.sort(self._rng.permutation(len(log))[:_MOST_ROWS])
        self._source, self._action, self._fold = (
            sample.source[rows],
            log.action[rows],
            sample.fold[rows],
        )
        self._folds = [np.flatnonzero(self._fold == k) for k in range(self._fold.max() + 1)]
        most = min(max(len(rows) // _ROWS_PER_BIN, 16, max(sample.space.sizes) + 1), MOST_BINS)
        space, points = sample.space, sample.points[self._source]
        self._bins = at_thresholds(Bins.of(space, points, most), space, points, self._action)
        self._codes = self._bins.encode(sample.space, sample.points)
        self._terms, self._owner = self._linear_terms()
        self._many_labels = [
            j for j, size in enumerate(sample.space.sizes) if size > _MOST_INDICATORS
        ]
        self.telling: set[int] = set()
        """Those of them that some regression so far has needed."""
        self._contrasts = action_contrasts(log.problem)

    def behaviour(self) -> Floats:
        """By context and action: the probability that the log takes it."""
        taken, weight = np.unique(self._action), self._weight(self._sample.weight)
        events = self._action == taken[: len(taken) if len(taken) > 2 else -1, None]
        odds = self._fit(LogisticLoss(events, weight, self._fold), _NEWTON_STEPS, probes=True)
        for column, event in zip(odds.T, events, strict=True):
            column[:] = _recalibrated(column, column[self._source], event, weight)
        if len(taken) <= 2:
            odds = np.column_stack([odds, -odds.sum(axis=1)])
        chances = np.zeros((len(odds), len(self._sample.log.problem.actions)))
        chances[:, taken] = class_chances(odds)
        return chances

    def outcome(
        self, target: Floats, weight: Floats, *, probes: bool = True, needed: Bools | None = None
    ) -> Floats:
        """By context and action: the mean of `target`, which has an entry per transition.

        If only a few actions are `needed`, the others are not told apart.
        """
        contrasts = self._contrasts
        if needed is not None and needed.sum() < len(contrasts):
            contrasts = np.eye(len(needed))[needed]
        own = contrasts[:, self._action]
        centred = (contrasts - own.mean(axis=1, keepdims=True))[np.ptp(own, axis=1) > 0]
        loadings = np.vstack([np.ones(contrasts.shape[1]), centred])
        design = loadings[:, self._action]
        loss = SquaredLoss(target[self._rows], self._weight(weight), self._fold, design)
        return np.asarray(self._fit(loss, 1, probes) @ loadings)

    def mean(self, target: Floats) -> Floats:
        """By context: the mean of `target`, whatever the action."""
        loss = SquaredLoss(target[self._rows], self._weight(self._sample.weight), self._fold)
        return self._fit(loss, 1, probes=False)[:, 0]

    def linear(self, variables: Bools) -> Floats:
        """By context: those of the variables that have an order, in standard deviations."""
        ordered = np.flatnonzero(variables & self._bins.ordered)
        return self._bins.centres[ordered, self._codes[:, ordered]]

    def _weight(self, weight: Floats) -> Floats:
        return np.asarray(weight[self._rows] / weight[self._rows].mean())

    def _fit(self, loss: Loss, steps: int, probes: bool) -> Floats:
        """By context: each component of the model that minimises the loss."""
        sample, fitted = self._sample, np.zeros((len(self._codes), len(loss.offset)))
        if len(self._folds) < 2 or not len(loss.offset):
            return fitted + loss.offset
        booster = Booster(self._bins, self._codes[self._source], loss, self._rng)
        for component, column in enumerate(fitted.T):
            for _ in range(steps):
                moved = self._ridge_step(loss, component, column)
                for j in self._many_labels:
                    if self._label_step(
                        loss, component, column, sample.points[:, j].astype(np.int64)
                    ):
                        moved = True
                        self.telling.add(j)
                if not moved:
                    break
            if probes:
                booster.used |= self._interacting(
                    own_fold(loss.derivatives(component)[0], self._fold)
                )
        booster.run(_SCHEDULE._replace(probes=probes))
        for k in range(len(self._folds)):
            own = sample.context_fold == k
            fitted[own] += booster.ensemble(k).predict(self._bins, self._codes[own])
        return fitted

    def _ridge_step(self, loss: Loss, component: int, fitted: Floats) -> bool:
        """Take a penalised Newton step in the linear terms and add it to `fitted`, if it helps."""
        sample, (g, h) = self._sample, loss.derivatives(component)
        terms, rows = self._terms, self._terms[self._source]
        if terms.shape[1] > _MOST_TERMS:
            pull = np.abs(own_fold(g, self._fold) @ rows)
            kept = np.append(0, 1 + np.argsort(-pull[1:])[:_MOST_TERMS])
            terms, rows = terms[:, kept], rows[:, kept]
        curvature = h.mean(axis=0)
        grams = np.array([(rows[own].T * curvature[own]) @ rows[own] for own in self._folds])
        slopes = (g * (self._fold != np.arange(len(g))[:, None])) @ rows
        sizes, axes = np.linalg.eigh(grams.sum(axis=0) - grams)
        penalties = _PENALTIES * max(curvature.sum(), 1e-300)
        paths = axes @ ((slopes[:, None] @ axes).mT / (sizes[:, :, None] + penalties))
        held_out = np.empty((len(rows), len(penalties)))
        for own, path in zip(self._folds, paths, strict=True):
            held_out[own] = rows[own] @ path
        if (best := _best(loss, component, held_out.T)) is None:
            return False
        coefficients = paths[:, :, best]
        loss.move(component, coefficients @ rows.T)
        fitted += own_fold(coefficients @ terms.T, sample.context_fold)
        return True

    def _label_step(self, loss: Loss, component: int, fitted: Floats, labels: Ints) -> bool:
        """The same with a term for each of a variable's many labels, as random effects."""
        (g, h), own, size = loss.derivatives(component), labels[self._source], labels.max() + 1
        training = self._fold != np.arange(len(g))[:, None]
        slopes, sizes = (np.array([sum_by(own, row, size) for row in x * training]) for x in (g, h))
        paths = slopes / (sizes + _PSEUDO_ROWS[:, None, None] * max(h.mean(), 1e-300))
        if (best := _best(loss, component, paths[:, self._fold, own])) is None:
            return False
        loss.move(component, paths[best][:, own])
        fitted += paths[best][self._sample.context_fold, labels]
        return True

    def _interacting(self, gradient: Floats) -> Bools:
        """The variables whose product with another clearly bears on the gradient.

        A greedy tree overlooks two that matter only together, unless it is told to try them.
        """
        terms = self._terms[self._source, 1:]
        weighted = terms.T * (gradient - gradient.mean())
        squares = (weighted @ terms) ** 2 / (weighted**2 @ terms**2).clip(1e-300)
        clear = (squares > _CLEAR_INTERACTION**2).any(axis=1)
        return np.isin(np.arange(len(self._sample.space)), self._owner[clear])

    def _linear_terms(self) -> tuple[Floats, Ints]:
        """By context: a constant, each ordered variable, and indicators of the other values.

        Also the variable that each term after the constant comes from.
        """
        bins, columns, owner = self._bins, [], list[int]()
        for k, codes in enumerate(self._codes.T):
            if bins.ordered[k]:
                columns += [bins.centres[k, codes], codes == UNKNOWN]
            elif bins.sizes[k] <= _MOST_INDICATORS + 1:
                columns += [codes == code for code in range(bins.sizes[k])]
            owner += [k] * (len(columns) - len(owner))
        terms = np.reshape(columns, (len(columns), len(self._codes))).T.astype(np.float64)
        terms -= terms.mean(axis=0)
        varied = terms.any(axis=0)
        return np.column_stack([np.ones(len(terms)), terms[:, varied]]), np.array(owner, int)[
            varied
        ]


def _best(loss: Loss, component: int, steps: Floats) -> int | None:
    """The step (row) with the least held-out loss, if it clearly lowers it."""
    losses = [loss.held_out(component, step) for step in steps]
    return int(np.argmin(losses)) if min(losses) < loss.held_out(component) * (1 - 1e-3) else None


def _recalibrated(odds: Floats, held_out: Floats, event: Floats, weight: Floats) -> Floats:
    """Platt's scaling of log-odds, since boosting stops early and leaves them too mild."""
    if event.all() or not event.any():
        return odds
    design, weight = np.stack([held_out, np.ones(len(event))]), weight / weight.mean()
    ridge = np.diag([1.0, 0.0])  # a standard normal prior on the slope

    def loss(line: Floats) -> tuple[float, Floats]:
        z = line @ design
        total = weight @ (np.logaddexp(0, z) - event * z) + line @ ridge @ line / 2
        return total, design @ (weight * (expit(z) - event)) + ridge @ line

    def curvature(line: Floats) -> Floats:
        chance = expit(line @ design)
        return np.asarray(design * (weight * chance * (1 - chance)) @ design.T + ridge)

    slope, level = minimize(
        loss, np.array([1.0, 0.0]), jac=True, hess=curvature, method="trust-exact"
    ).x
    # Held-out predictions of mere noise run against the events, and must not be turned around.
    return np.asarray(slope * odds + level) if slope > 1 else odds
