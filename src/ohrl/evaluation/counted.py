"""The estimator for states that recur: each state is a cell, and the behaviour policy is counted.

No model of the outcomes is needed, so the value is that of the maximum-likelihood model. Where the
policy's action has no sample, it is valued as logged. In a thin log that happens by chance, about
as often as it has exactly one (Good 1953); beyond that, the outcome is unknown. What the policy
gains in a typical state is what those chance gaps may gain or lose. If the log chose its actions
without regard to the state, the gaps are typical states, and it is added to the estimate.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from ohrl.arrays import Bools, Floats, Ints, group, sum_by
from ohrl.evaluation.choices import Choices
from ohrl.evaluation.doubly_robust import Flow, doubly_robust, unknown_visits
from ohrl.evaluation.estimator import Score, Shrink
from ohrl.evaluation.sample import Sample

_MOST_ALONE = 0.05
"""States recur if no more than this share of the rows is alone in its state."""
_TOO_FEW_TO_MODEL = 30
_BORROWED = 20
"""A state's variance is taken with so many residuals of the size that all states show."""
_MOST_BY_CHANCE = 3
"""Chance explains up to so many times as many visits without a sample as have exactly one."""


class Counted:
    """The counts of a sample."""

    def __init__(self, sample: Sample, shrink: Shrink, seed: int = 0) -> None:
        self.sample, self._shrink, self._cell, log = sample, shrink, sample.distinct, sample.log
        self._shape = int(self._cell.max()) + 1, len(log.problem.actions)
        self._pair = self._cell[sample.source] * self._shape[1] + log.action
        counts, self._seen = self._by_pair(sample.weight), sample.weight * ~np.isnan(log.reward)
        self._randomised = _independent(counts)
        self._member = group(self._cell)[0]
        self.behaviour = (counts / counts.sum(axis=1, keepdims=True).clip(1e-300))[self._cell]
        self._overlap: Bools = self._by_pair(self._seen)[self._cell] > 0
        self.mean_reward = self._means(np.nan_to_num(log.reward), self._seen).take(self._pair)
        self._scale = self._seen / sample.weight / self._seen_share()
        self.reward = self.mean_reward + self._scale * np.nan_to_num(log.reward - self.mean_reward)
        self._beyond, self._logged_weight = 0.0, np.zeros(len(log))
        self.logged = self._logged()

    @staticmethod
    def suits(sample: Sample) -> bool:
        """Whether states recur, or else have too little in common for a model to use."""
        cell, space, log = sample.distinct[sample.source], sample.space, sample.log
        repeats = np.ones(len(log)) if sample.first is None else sample.weight
        varying = np.count_nonzero(np.ptp(log.states, axis=0)) + len(sample.added)
        if space.discrete and (varying <= 1 or repeats.sum() < _TOO_FEW_TO_MODEL):
            return True
        if sample.added or (log.problem.horizon or 0) > 1:  # a model can pool neighbouring times
            return _alone(cell * len(log.problem.actions) + log.action, repeats) <= _MOST_ALONE / 5
        return (sample.tabular and bool(sample.discount.any())) or _alone(
            cell, repeats
        ) <= _MOST_ALONE

    def score(self, choices: Choices) -> Score:
        """The score of acting in this way."""
        sample, known, weight = self.sample, choices.within(self._overlap), self.sample.weight
        ratio = known.ratio(sample, self.behaviour, sample.log.probability)
        # The other folds' outcomes chose a fold's policy, so they must not stand in for its rows.
        alike = np.array_equal(choices.chance, choices.chance[self._member[self._cell]])
        part = self._cell if alike else np.arange(len(self._cell))
        rows, samples, total = (
            sum_by(part[sample.source], weight * x, len(part))[part] for x in (1, ratio > 0, ratio)
        )
        shares = np.where(
            samples[sample.source] > 0, ratio * (rows / total.clip(1e-300))[sample.source], 1
        )
        score = self._scored(Flow(sample, self._cell, shares, self._shrink), known, samples > 0)
        lacking = ~self._overlap | (samples == 0)[:, None]
        missing = unknown_visits(score, sample, choices.departures(self.behaviour) * lacking)
        departures = sum_by(sample.source, (score.weight - score.visits).clip(0), len(part))
        by_chance = _share_by_chance(missing.sum(axis=1), departures * (samples == 1), rows)
        return self._completed(replace(score, ratio=ratio), missing, part, by_chance)

    def _logged(self) -> Score:
        """The logged behaviour's score. A state that is never left is worth its mean value."""
        sample, choices = self.sample, Choices.outright(0 * self.behaviour)
        flow = Flow(sample, self._cell, np.ones(len(sample.log)), "auto")
        if flow.stranded.any():
            amounts = flow.total(flow.share * self.reward) * ~flow.stranded, 1.0 * flow.stranded
            within, stranding = (np.average(flow.returns(x), weights=flow.rows) for x in amounts)
            self._beyond = float(within / (1 - stranding)) if stranding < 1 - 1e-9 else 0.0
        self._logged_weight = flow.visits[flow.source] * flow.share
        return self._scored(flow, choices, np.ones(len(self._cell), dtype=bool))

    def _scored(self, flow: Flow, choices: Choices, sampled: Bools) -> Score:
        """The score, with residuals about each state and action's own mean outcome."""
        sample, nothing = self.sample, 0 * self.behaviour
        score = doubly_robust(flow, choices, self.behaviour, nothing, self.reward, self._beyond)
        q = self._means(score.outcome, sample.weight)
        expected, advantage = q.take(self._pair), q[self._cell] - score.values[:, None]
        chosen = choices.given_logged(sample, advantage)
        chosen -= np.einsum("ca,ca->c", choices.marginal(self.behaviour), advantage)[sample.source]
        if self._shrink in ("auto", 0):  # otherwise the mean over all actions matters too
            moved = score.weight * (expected - score.expected) - score.visits * chosen
            score = replace(score, influence=score.influence - moved * sampled[sample.source])
        excess = (score.weight - self._logged_weight).clip(0)
        hidden = excess**2 * self._hidden(score.outcome, expected) / sample.repeats[sample.unit]
        return replace(
            score, weight=score.weight * self._scale, expected=expected, hidden_variance=hidden
        )

    def _hidden(self, outcome: Floats, expected: Floats) -> Floats:
        """What each squared residual lacks of its variance. A lone sample gets its state's."""
        repeats = self.sample.repeats[self.sample.unit]
        others, squares = self._by_pair(repeats).take(self._pair) - 1, (outcome - expected) ** 2
        cell, freedom = self._cell[self.sample.source], repeats * others / (others + 1)
        pooled = (repeats @ squares + outcome.var()) / (freedom.sum() + 1)
        own = sum_by(cell, repeats * squares, 0) + _BORROWED * pooled
        own /= sum_by(cell, freedom, 0) + _BORROWED
        return np.asarray(np.where(others > 0, squares / others.clip(1), own[cell]))

    def _completed(self, score: Score, missing: Floats, part: Ints, by_chance: float) -> Score:
        """The score, allowing for the `missing` visits, of which this share is so by chance."""
        source, shift = self.sample.source, score.weight - score.visits
        score = replace(score, unknown=score.unknown + (1 - by_chance) * missing)
        if not by_chance:
            return score
        departures = sum_by(part[source], shift.clip(0), len(part))
        cap = np.median(departures[departures > 1e-12])  # so that each state counts about alike
        times = (cap / np.maximum(departures, cap))[part[source]]
        times *= by_chance * missing.sum() / (times @ shift.clip(0))
        missed = float(times * shift @ (score.outcome - score.values[source]))
        score = replace(score, unsampled=by_chance * float(missing[~self._overlap].sum()))
        if not self._randomised:
            noise = np.sum((times * shift * (score.outcome - score.values[source])) ** 2)
            clear = np.sqrt(max(missed**2 - 2 * noise, 0))
            return replace(score, slack=clear * missing.sum(axis=1) / missing.sum())
        return replace(
            score,
            value=score.value + missed,
            weight=score.weight + times * shift,
            influence=score.influence + times * shift * (score.outcome - score.expected),
            hidden_variance=score.hidden_variance * (1 + times) ** 2,
        )

    def _by_pair(self, amounts: Floats) -> Floats:
        """The sum over the transitions of each state (row) and action (column)."""
        return sum_by(self._pair, amounts, self._shape[0] * self._shape[1]).reshape(self._shape)

    def _means(self, amounts: Floats, weight: Floats) -> Floats:
        """The mean by state and action; for a pair without samples, the mean of all."""
        totals = self._by_pair(weight)
        means = self._by_pair(weight * amounts) / totals.clip(1e-300)
        return np.where(totals > 0, means, np.average(amounts, weights=weight))

    def _seen_share(self) -> Floats:
        """By transition: the share of its pair whose outcome is known."""
        weight = self.sample.weight
        return self._means(self._seen / weight, weight).take(self._pair).clip(1e-300)


def _alone(keys: Ints, repeats: Floats) -> float:
    """The share of the transitions whose key occurs once."""
    return float(np.sum(np.bincount(keys, repeats) == 1) / repeats.sum())


def _independent(counts: Floats) -> bool:
    """Whether Pearson's test finds no link between states (rows) and actions."""
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return bool(chdtrc(freedom, np.sum((counts - expected) ** 2 / expected)) > 0.01)


def _share_by_chance(missing: Floats, single: Floats, rows: Floats) -> float:
    """The share of the visits without a sample that those with one explain. All are by context.

    They speak only for states with up to about twice their rows, since absence says more there.
    """
    octave = np.log2(rows.clip(1)).astype(np.int64)
    excess = sum_by(octave, missing, octave.max() + 2)
    excess -= _MOST_BY_CHANCE * sum_by(octave + 1, single, 0)
    return round(1 - max(excess[::-1].cumsum().max(), 0) / missing.sum(), 9) if missing.any() else 0
