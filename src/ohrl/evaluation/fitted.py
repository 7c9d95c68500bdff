"""The estimator for states that do not recur: b and Q̂ are regressions, and a tree makes the cells.

Q̂ comes from fitted Q evaluation. It starts from a model of the rewards, and each round adds a
regression of what Retrace's returns (Munos et al. 2016) leave unexplained. Between rounds the cells
correct V̂ over the whole horizon, so a few rounds do for episodes of any length. A policy's Q̂ starts
from the logged behaviour's, so that their errors cancel in the gain. Within a cell, states are
weighted by a regression of the visits that arrive there, and then balanced.

An action is outside the overlap where it is far rarer than in the log as a whole, which is the
trimming of Crump et al. (2009), at the level of Gruber et al. (2022).
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import solve_banded

from ohrl.arrays import Floats
from ohrl.evaluation.balance import Balance
from ohrl.evaluation.cells import cells
from ohrl.evaluation.choices import Choices
from ohrl.evaluation.doubly_robust import Flow, doubly_robust, unknown_visits
from ohrl.evaluation.estimator import Score, Shrink
from ohrl.evaluation.regression import Regressions
from ohrl.evaluation.sample import Sample

_TRACES = (0.9, 0.5)
"""Retrace's λ in each round."""
_LEAST_ARRIVALS = 0.05
_ROWS_PER_FUNCTION = 20


class Fitted:
    """The cross-fitted models of a sample."""

    def __init__(self, sample: Sample, shrink: Shrink, seed: int) -> None:
        self.sample, self._shrink, log = sample, shrink, sample.log
        self._models, self._taken = Regressions(sample, seed), (sample.source, log.action)
        self.behaviour, seen = self._models.behaviour(), ~np.isnan(log.reward)
        if self._models.telling and not sample.discount.any():
            self._models = Regressions(_with_shares(sample, self._models.telling), seed)
            self.behaviour = self._models.behaviour()
        self._rewards = self._models.outcome(np.nan_to_num(log.reward), sample.weight * seen)
        self.mean_reward, rows = self._rewards[self._taken], max(len(log), 10)
        rare = min(5 / np.sqrt(rows) / np.log(rows), 0.2)
        reported = np.ones(self.behaviour.shape)
        if not seen.all():
            reported = self._models.outcome(1.0 * seen, sample.weight).clip(0, 1)
        shares = np.bincount(log.action, sample.weight * seen, len(log.problem.actions))
        shares = np.where(shares > 0, shares / sample.weight.sum(), np.inf)
        self._overlap = self.behaviour * reported > rare * shares
        self._scale = seen / reported[self._taken].clip(rare * seen.mean())
        self.reward = self.mean_reward + self._scale * np.nan_to_num(log.reward - self.mean_reward)
        self._q, self.logged = self._evaluated(Choices.outright(0 * self.behaviour), self._rewards)

    @staticmethod
    def suits(sample: Sample) -> bool:
        """It suits any sample."""
        return True

    def score(self, choices: Choices) -> Score:
        """The score of acting in this way."""
        sample = self.sample
        score = self._evaluated(known := choices.within(self._overlap), self._q)[1]
        logged = np.zeros(self.behaviour.shape)
        np.add.at(logged, self._taken, 1)
        logged /= logged.sum(axis=1, keepdims=True).clip(1)
        missing = unknown_visits(score, sample, choices.departures(logged) * ~self._overlap)
        return replace(score, unknown=score.unknown + missing, fringe=self._fringe(score, known))

    def _fringe(self, score: Score, choices: Choices) -> Floats:
        """By transition: the visits on which a sample would weigh more than any that there is."""
        chance, source = choices.chance, self.sample.source
        ratio = np.sum(chance**2 / self.behaviour.clip(1e-12), axis=1)[source]
        weight = score.visits / self.sample.weight * ratio
        return np.asarray(score.visits * (weight > weight[score.ratio > 0].max(initial=0)))

    def _evaluated(self, choices: Choices, q: Floats) -> tuple[Floats, Score]:
        """Q̂ of these choices, fitted from `q` on, and their score."""
        sample = self.sample
        ratio = choices.ratio(sample, self.behaviour, sample.log.probability)
        score = self._scored(choices, ratio, q, np.ones(len(q)))
        needed = choices.chance.sum(axis=0) > 0 if choices.chance.any() else None
        for trace in _TRACES if sample.discount.any() else ():
            unexplained = self._returns(score, trace) - q[self._taken]
            q = q + self._models.outcome(unexplained, sample.weight, probes=False, needed=needed)
            score = self._scored(choices, ratio, q, self._arrivals(score))
        return q, replace(score, weight=score.weight * self._scale)

    def _arrivals(self, score: Score) -> Floats:
        """By context: how much more often the policy arrives there than the log does."""
        sample = self.sample
        arriving = sample.start + np.roll(score.weight * sample.discount * sample.goes_on, 1)
        relative = arriving / sample.weight.clip(1e-300) * sample.weight.sum() / arriving.sum()
        return self._models.mean(relative).clip(_LEAST_ARRIVALS)

    def _returns(self, score: Score, trace: float) -> Floats:
        """By transition: its outcome, plus later residuals while the steps follow the policy."""
        sample, carried = self.sample, trace * np.minimum(score.ratio, 1)
        links = sample.discount * sample.following(carried, np.zeros(len(carried)))
        bands = [np.roll(-links, 1), np.ones(len(links))]
        return np.asarray(
            score.expected + solve_banded((0, 1), bands, score.outcome - score.expected)
        )

    def _scored(self, choices: Choices, ratio: Floats, q: Floats, arrivals: Floats) -> Score:
        """The score with this Q̂. Within a cell, states are weighted by their `arrivals`."""
        sample, policy = self.sample, choices.marginal(self.behaviour)
        followed, sequential = sample.source[ratio > 0], sample.discount.any()
        tables = q, self._rewards, q - (self.behaviour * q).sum(axis=1, keepdims=True)
        means = [(policy * x).sum(axis=1) for x in (tables if sequential else (q, self.behaviour))]
        summaries = _standardised(np.column_stack(means))
        variables = sample.points if sequential else summaries
        cell, read = cells(variables, summaries, followed, 1 + arrivals[followed])
        functions = summaries[:, :1]
        if sequential:
            functions = np.hstack([summaries[:, :2], self._models.linear(read)])
        balance = Balance.solve(
            lambda tilt: Flow(sample, cell, ratio, self._shrink, tilt * arrivals),
            functions[:, : len(followed) // _ROWS_PER_FUNCTION],
        )
        scored = partial(doubly_robust, balance.flow, choices, self.behaviour, reward=self.reward)
        score = scored(q)
        score = scored(q + balance.correction(score.outcome - score.expected)[:, None])
        untested = len(followed) < _ROWS_PER_FUNCTION
        return replace(score, adrift=bool(sequential and (untested or not balance.reached)))


def _with_shares(sample: Sample, variables: set[int]) -> Sample:
    """The same contexts, with each action's share by the label of these variables.

    A label's few rows leave both models too unsure of it, which these shares make up for.
    """
    for j in sorted(variables):
        label = sample.points[sample.source, j].astype(np.int64)
        sample = sample.adding(sample.action_shares(label, f"share by {sample.space.names[j]}"))
    return sample


def _standardised(columns: Floats) -> Floats:
    spread = columns.std(axis=0) + 1e-6 * np.abs(columns).max(axis=0) + 1e-300
    return np.asarray((columns - columns.mean(axis=0)) / spread)
