"""Least-squares policy iteration (Lagoudakis and Parr 2003).

Q(s, a) = φ(s)·wₐ. Each iteration solves LSTDQ's equation for the policy that is greedy in the last
weights, starting from the policy that takes the actions in their logged shares:

    (G + R − γ[(1 − ε) C_greedy + ε C_logged]) w = b

The textbook has R = 0 and ε = 0. Otherwise R pulls each action's weights toward their mean over
the actions, and that mean toward a constant function, and ε blends the logged shares into the next
step. Without R, the solution is sought in the span of each action's samples, so features that
repeat or that an action never touches add no bias.

It stops when no sample's next action changes, and the weights then have no projected Bellman
error; with R, also once that error is below 10⁻⁴ of a typical reward. Unlike a table, features
guarantee neither. If a policy recurs, or the iterations run out, the result says so and holds the
iterate whose projected Bellman error is least.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ohrl.arrays import Floats
from ohrl.features.custom import Custom
from ohrl.learners.linear.sums import Sums
from ohrl.model.solution import Status

_RANK = 1e-13
"""A direction counts as empty below this share of the largest eigenvalue of G."""
_SINGULAR = 1e-14
_NUDGE = 1e-7
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Regularisation:
    """The corrections for small samples. `pull` and `ridge` are in pseudo-samples a feature."""

    pull: float = 0.0
    """Of each action toward the mean over actions."""
    ridge: float = 0.0
    """Of that mean toward a constant. It is positive whenever `pull` is."""
    blend: float = 0.0
    """ε."""

    def times(self, factor: float) -> "Regularisation":
        """This regularisation with `factor` times the pseudo-samples."""
        return replace(self, pull=factor * self.pull, ridge=factor * self.ridge)


@dataclass(frozen=True)
class Iterate:
    """An iterate of LSPI, and how the iteration ended."""

    regularisation: Regularisation
    weights: Floats
    """A row per feature and a column per action."""
    pessimistic_value: float
    """The value of a next state without evidence."""
    singular: bool
    """Its equation was singular, and was solved for a discount smaller by one part in 10⁷."""
    error: float = np.inf
    """The root mean square of the projected Bellman error."""
    changed_share: float = 1.0
    """The share of the samples whose next action it would change."""
    status: Status = Status.OUT_OF_ITERATIONS
    iterations: int = 0


class LSPI:
    """Policy iteration on one set of sums, under any regularisation."""

    def __init__(self, sums: Sums) -> None:
        self.sums, self._gamma = sums, sums.rows.log.problem.gamma
        self._actions, self._width = sums.rewards.shape
        self._count = float(sums.rows.weight.sum())

    @property
    def samples_per_weight(self) -> float:
        """How much evidence a weight has on average."""
        return float(self._count / (np.count_nonzero(self.sums.shares) * self._width))

    def noise_to_signal(self) -> float:
        """The rewards' variance that the features leave, over that which they explain.

        It is the pull of empirical Bayes, and at most the samples of a weight.
        """
        rows, spans = self.sums.rows, zip(self._spans, self.sums.rewards, strict=True)
        fitted = np.concatenate([rewards @ span for span, rewards in spans])
        squares, total = rows.weight @ rows.log.reward**2, rows.weight @ rows.log.reward
        noise = max(squares - fitted @ fitted, 0) / max(self._count - len(fitted), 1)
        signal = (squares - total**2 / self._count) / self._count - noise
        least = noise / self.samples_per_weight + 1e-6 * squares / self._count + 1e-300
        return float(noise / max(signal, least))

    def __call__(self, regularisation: Regularisation, most: int) -> Iterate:
        """At most `most` iterations."""
        sums = self.sums
        penalised = self._penalised_gram(regularisation) if regularisation.ridge else None
        rewarded, exits, singular = self._solved(penalised, blend=1.0)
        pessimistic = self._pessimistic_value(rewarded, exits)
        sums.improve(rewarded + pessimistic * exits, pessimistic)
        reward = np.sqrt(np.average(sums.rows.log.reward**2, weights=sums.rows.weight))
        tolerance = _TOLERANCE * reward if regularisation.ridge else 0
        tried, best = set(), None
        for iteration in range(1, most + 1):
            tried.add(hash(sums.choice.tobytes()))
            rewarded, exits, singular = self._solved(penalised, regularisation.blend)
            weights = rewarded + pessimistic * exits
            before = self._flow(weights, pessimistic)
            changed = sums.improve(weights, pessimistic)
            error = self._norm(
                (1 - regularisation.blend) * (self._flow(weights, pessimistic) - before)
            )
            iterate = Iterate(
                regularisation, weights, pessimistic, singular, error, changed / len(sums.rows)
            )
            if not changed or error < tolerance:
                return replace(iterate, status=Status.CONVERGED, iterations=iteration)
            best = iterate if best is None or error < best.error else best
            if hash(sums.choice.tobytes()) in tried:
                return replace(best, status=Status.CYCLING, iterations=iteration)
        assert best is not None
        return replace(best, iterations=most)

    def _solved(self, penalised: Floats | None, blend: float) -> tuple[Floats, Floats, bool]:
        """LSTDQ's weights if an exit is worth 0, what each unit of its worth adds, and `singular`.

        An *exit* is a step to a next state that is valued without the features.
        """
        sums, size = self.sums, self._actions * self._width
        flow = self._gamma * (1 - blend) * sums.greedy.matrix
        exits = (1 - blend) * sums.greedy.exits + blend * sums.logged.exits
        if blend:
            flow += self._gamma * blend * sums.logged.matrix
        right = np.stack([sums.rewards, self._gamma * exits], axis=2)
        if penalised is not None:
            square = (size, size)
            solution, singular = _solve(
                penalised.reshape(square), flow.reshape(square), right.reshape(size, 2)
            )
        else:
            spans = self._spans
            left = np.concatenate(
                [s.T @ f.reshape(-1, size) for s, f in zip(spans, flow, strict=True)]
            )
            parts = zip(np.split(left, self._actions, axis=1), spans, strict=True)
            reduced = np.hstack([part @ span for part, span in parts])
            known = np.concatenate([span.T @ b for span, b in zip(spans, right, strict=True)])
            inner, singular = _solve(np.eye(len(reduced)), reduced, known)
            pieces = np.split(inner, np.cumsum([span.shape[1] for span in spans])[:-1])
            solution = np.concatenate([s @ piece for s, piece in zip(spans, pieces, strict=True)])
        rewarded, exits = solution.reshape(self._actions, self._width, 2).T
        return rewarded, exits, singular

    @cached_property
    def _spans(self) -> list[Floats]:
        """For each action, weights whose values on its samples are orthonormal."""
        squares = np.einsum("ajj->j", self.sums.gram)
        scale = 1 / np.sqrt(np.where(squares > 0, squares, 1))
        spans = []
        for gram in self.sums.gram:
            sizes, axes = np.linalg.eigh(gram * np.outer(scale, scale))
            kept = sizes > _RANK * sizes[-1]
            spans.append(scale[:, None] * axes[:, kept] / np.sqrt(sizes[kept]))
        return spans

    def _penalised_gram(self, regularisation: Regularisation) -> Floats:
        """G + R, with the axes of C."""
        penalty, beside_constant = self._penalties
        shares, each = self.sums.shares, np.arange(self._actions)
        apart = np.eye(self._actions) - shares
        common = regularisation.ridge * self._actions * np.outer(shares, shares)
        penalised: Floats = common[:, None, :, None] * beside_constant[:, None, :]
        penalised[each, :, each] += self.sums.gram
        diagonal = np.arange(self._width)
        penalised[:, diagonal, :, diagonal] += (
            penalty[:, None, None] * regularisation.pull * (apart.T @ apart)
        )
        return penalised

    @cached_property
    def _penalties(self) -> tuple[Floats, Floats]:
        """One pseudo-sample's penalty on each weight; and the same with constant functions free.

        Built-in features all reach about 1. A user's own are measured by their mean squares.
        """
        gram, mean = (
            self.sums.gram.sum(axis=0) / self._count,
            self.sums.totals.sum(axis=0) / self._count,
        )
        squares, units = np.diag(gram), np.ones(self._width)
        if isinstance(self.sums.features, Custom):
            units = np.where(squares > 0, squares, 1)
        penalty = units * max(((squares - mean**2) / units).sum(), 1e-6)
        constant = penalty * np.linalg.solve(gram + np.diag(1e-9 * units), mean)
        freed = np.outer(constant, constant) / max(constant @ (constant / penalty), 1e-300)
        return penalty, np.diag(penalty) - freed

    def _pessimistic_value(self, rewarded: Floats, exits: Floats) -> float:
        """The lowest value of a sample under the logged shares, if exits are worth just that."""
        if self.sums.untried == "zero":
            return 0.0
        log, lowest = self.sums.rows.log, np.inf
        for values in self.sums.values(np.stack([rewarded, exits], axis=2)):
            staying = np.maximum(1 - values[:, 1], max(1 - self._gamma, 1 / self._count))
            lowest = min(lowest, (values[:, 0] / staying).min())
        ending = log.terminated.any()
        return float(max(min(lowest, 0 if ending else np.inf), self.sums.rows.return_bounds[0]))

    def _flow(self, weights: Floats, pessimistic: float) -> Floats:
        """γ Σφ(s) Q(s′, the greedy action), for each action."""
        greedy, size = self.sums.greedy, weights.size
        flow = greedy.matrix.reshape(size, size) @ weights.T.ravel()
        return self._gamma * (flow.reshape(greedy.exits.shape) + pessimistic * greedy.exits)

    def _norm(self, moments: Floats) -> float:
        """The root mean square of a function's projection, given its sums with the features."""
        parts = [span.T @ part for span, part in zip(self._spans, moments, strict=True)]
        return float(np.linalg.norm(np.concatenate(parts)) / np.sqrt(self._count))


def _solve(penalised: Floats, flow: Floats, right: Floats) -> tuple[Floats, bool]:
    """(penalised − flow)⁻¹ right. Such a matrix is singular only at isolated discounts."""
    if not len(penalised):
        return right, False
    scale = 1 / np.sqrt(np.diag(penalised))[:, None]
    for singular in (False, True):
        matrix = penalised - (1 - _NUDGE) * flow if singular else penalised - flow
        matrix *= scale
        matrix *= scale.T
        factors, pivots, zero = lapack.dgetrf(matrix.T, overwrite_a=True)
        if not zero and lapack.dgecon(factors, 1.0)[0] > _SINGULAR:
            break
    return scale * lapack.dgetrs(factors, pivots, scale * right, trans=1)[0], singular
