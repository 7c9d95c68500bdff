"""Scoring ways of acting on one sample, and turning the scores into gains and verdicts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name

import numpy as np

from ohrl.arrays import Bools, Floats, Ints
from ohrl.errors import InputError
from ohrl.evaluation.candidates import choices_of
from ohrl.evaluation.choices import Choices
from ohrl.evaluation.condensed import Trace
from ohrl.evaluation.confounders import next_confounder
from ohrl.evaluation.counted import Counted
from ohrl.evaluation.difference import Difference
from ohrl.evaluation.estimator import Estimator, Score, Shrink
from ohrl.evaluation.limits import Limits
from ohrl.evaluation.sample import Sample
from ohrl.evaluation.verdict import Gain, verdict_of
from ohrl.evaluation.weighted import Weighted, weighted
from ohrl.policy.rule import Rule, certain, from_expression
from ohrl.problem.expressions import sql_literal
from ohrl.registry import ESTIMATORS

_MOST_INSTABILITY = 2 / np.pi
"""What choosing between two tied actions adds to the variance of a cross-validated gain."""
_CONTENDERS = 3
_MOST_PAIRS = 100_000_000


@dataclass(frozen=True, eq=False)
class Scored:
    """A score, with what the intervals need to know besides."""

    sample: Sample
    score: Score
    trace: Trace | None
    instability: float = 0.0
    """The variance that comes from the folds' policies differing from each other."""
    in_sample: "Scored | None" = None
    """For a cross-fit, the score of the policy itself, which flatters it."""
    understated: bool = False
    """The folds' policies had far fewer rows, or less work, than the policy itself."""
    silent: Floats | None = None
    """By context: 1 where a rule gives no action, so that it was valued as logged."""

    @property
    def lacking(self) -> float:
        """The visits on which the policy's action has no sample."""
        score, source = self.score, self.sample.source
        gaps = 0 if self.silent is None else score.visits @ self.silent[source]
        return float(score.unknown.sum() + score.unsampled + gaps)

    @cached_property
    def by_episode(self) -> tuple[Sample, Score]:
        """The score on rows that form episodes: of a condensed log, on its sample."""
        if self.trace is None:
            return self.sample, self.score
        return self.trace.sample, self.trace.score(self.score)

    @cached_property
    def checks(self) -> tuple[Weighted | None, Weighted | None]:
        """The estimates that weight whole episodes."""
        return weighted(*self.by_episode)

    @cached_property
    def disagrees(self) -> bool:
        """Whether the estimate that weights whole episodes contradicts the score."""
        if (check := self.checks[1]) is None or check.high is None:
            return False
        sample, score = self.by_episode
        value = float(sample.start @ score.values[sample.source])
        shortfall = self.sample.weight.sum() / sample.weight.sum()
        return check.contradicts(value, Difference.of(self.sample, self.score).variance * shortfall)


class Judge:
    """Scores ways of acting on one sample, and compares them. `of` and `of_counts` build one."""

    def __init__(
        self, model: str, estimator: Estimator, adjusted_for: list[str], trace: Trace | None = None
    ) -> None:
        self.model, self._estimator, self.adjusted_for, self.trace = (
            model,
            estimator,
            adjusted_for,
            trace,
        )
        self.sample, self.limits = estimator.sample, Limits(estimator.sample)
        self.logged = Scored(self.sample, estimator.logged, trace)

    @classmethod
    def of(cls, sample: Sample, shrink: Shrink, seed: int) -> "Judge":
        """The judge of a sample, adjusted for any confounders that it holds."""
        adjusted_for: list[str] = []
        while True:
            _check_size(sample)
            model, kind = next(_suited(sample))
            if (found := next_confounder(estimator := kind(sample, shrink, seed))) is None:
                return cls(model, estimator, adjusted_for)
            adjusted_for.append(found[0])
            sample = sample.adding(found[1])

    @classmethod
    def of_counts(cls, trace: Trace, shrink: Shrink) -> "Judge | None":
        """The judge of a condensed log; None unless states recur, and time and groups do not count.

        A bias needs a clock that bears on both decisions and outcomes. If the sample shows neither,
        their product is as small as the standard error of all the rows.
        """
        if not Counted.suits(sample := trace.condensed):
            return None
        _check_size(sample)
        estimator = Counted(sample, shrink)
        clear = next_confounder(trace.models(estimator), strict=True) is None
        return cls("counts", estimator, [], trace) if clear else None

    def scored(self, choices: Choices) -> Scored:
        """The score of these choices."""
        if choices.follow_log(self.sample):
            return self.logged
        return Scored(self.sample, self._estimator.score(choices), self.trace)

    def value(self, one: Scored) -> float:
        """The value, kept to the returns that the logged rewards can add up to."""
        return self.limits.clip(one.score.value)

    def cross_fitted(self, chances: Floats) -> Scored:
        """The score of a policy for each fold, given by fold, state and action.

        Each fold's noise shapes the other folds' policies, so the part of the variance that is due
        to their differences counts twice (Bengio and Grandvalet 2004). The jackknife estimates it.
        """
        sample, behaviour = self.sample, self._estimator.behaviour
        score = self.scored(Choices.outright(chances[sample.context_fold, sample.state])).score
        taken = chances[:, sample.log.source, sample.log.action]
        probability = behaviour[sample.source, sample.log.action]
        shift = (
            score.visits * (score.outcome - score.values[sample.source]) / probability.clip(1e-3)
        )
        spread = (len(chances) - 1) * taken.var(axis=0)
        instability = float(spread @ (shift**2 / sample.repeats[sample.unit]))
        return Scored(sample, score, self.trace, instability)

    def gain(self, name: str, one: Scored, other: Scored | None) -> Gain:
        """How much more one way of acting is worth than another, or than nothing."""
        low, high = self._interval(one, other)
        # The folds speak for the method. This very policy is worth no more than it seems in sample.
        if one.in_sample is not None:
            own = self._interval(one.in_sample, other)
            low, high = min(low, own[0]), max(high, own[1]) if one.understated else high
        if other is not None and other.in_sample is not None:
            own = self._interval(one, other.in_sample)
            low, high = min(low, own[0]) if other.understated else low, max(high, own[1])
        value, base = self.value(one), 0.0 if other is None else self.value(other)
        gain = 0.0 if np.isclose(value, base, rtol=1e-9, atol=0) else value - base
        low, high = min(low, gain), max(high, gain)
        return Gain(name, value, base, gain, low, high, verdict_of(low, high))

    def _interval(self, one: Scored, other: Scored | None) -> tuple[float, float]:
        """The interval of one's value, or of its gain over the other, within the possible returns.

        It is widened for instability, and toward a check's value where that disagrees.
        """
        both = [one] if other is None else [one, other]
        difference = Difference.of(self.sample, *(each.score for each in both))
        least, most = self.limits.returns(difference)
        if other is not None:
            least, most = least - most, most - least
        if self.limits.unbounded(difference):
            return least, most
        further = min(sum(x.instability for x in both), _MOST_INSTABILITY * difference.variance)
        further += self._clustered(both) * difference.variance
        ends = np.vstack([self.limits.outcomes(x.score) for x in (one, other or self.logged)])
        extremes = np.array([ends.min(axis=0), ends.max(axis=0)])
        low, high = difference.interval(extremes, further)
        if any(each.disagrees for each in both):
            checked = [(each.checks[1] or each.score).value for each in both]
            shift = checked[0] - sum(checked[1:]) - difference.value
            low, high = low + min(shift, 0), high + max(shift, 0)
        return max(low, least), min(high, most)

    def _clustered(self, both: list[Scored]) -> float:
        """The share that a condensed log's variance lacks, since its rows come in episodes."""
        if self.trace is None:
            return 0.0
        first, *second = (each.by_episode[1].influence for each in both)
        return max(self.trace.design_effect(first - sum(second)) - 1, 0)

    def over_single_action(self, one: Scored) -> Gain:
        """The gain over the best of the policies that take one action wherever it is allowed.

        The most promising few are scored, and the interval is that of the best of them. To beat
        the best is to beat each, so while it shows a gain the others are scored too, and it starts
        at the least of their lower ends.
        """
        log, state = self.sample.log, self.sample.state
        allowed = log.problem.allowed(log.states, log.offered())[state]

        def over(action: int) -> Gain:
            always = certain(log.problem, np.where(allowed[:, action], action, -1))
            name = sql_literal(log.problem.actions[action])
            return self.gain(name, one, self.scored(Choices.outright(always)))

        promising, rows = self._by_promise(allowed), np.bincount(log.action, self.sample.weight)
        gains = [over(action) for action in np.sort(promising[:_CONTENDERS])]
        for action in sorted(promising[_CONTENDERS:], key=rows.__getitem__):  # the hardest first
            if min(gain.low for gain in gains) <= 0:
                break
            gains.append(over(action))
        best, low = max(gains, key=lambda gain: gain.against_value), min(g.low for g in gains)
        return replace(best, low=low, verdict=verdict_of(low, best.high))

    def _by_promise(self, allowed: Bools) -> Ints:
        """The logged actions, by their advantage over the logged behaviour in its own states.

        That is the gain of always taking one, to first order; for single decisions, exactly.
        """
        sample, logged = self.sample, self.logged.score
        taken = sample.source, sample.log.action
        weight = logged.visits * allowed[taken] / self._estimator.behaviour[taken].clip(1e-3)
        advantage = np.bincount(taken[1], weight * (logged.outcome - logged.values[taken[0]]))
        actions = np.flatnonzero(np.bincount(taken[1]))
        return actions[np.argsort(-advantage[actions], kind="stable")]

    def over_baseline(self, one: Scored) -> Gain | None:
        """The gain over the problem's `baseline` rule, if it has one."""
        if (text := (problem := self.sample.log.problem).baseline) is None:
            return None
        rule = from_expression(problem, text)
        rule = replace(rule, name="the baseline") if isinstance(rule, Rule) else rule
        return self.gain(text, one, self.scored(choices_of(rule, self.sample)))

    def robustness(self, one: Scored, other: Scored, gain: Gain) -> float | None:
        """For a verdict on single decisions, how strong a confounder would overturn it."""
        if self.sample.discount.any() or gain.verdict == "cannot tell":
            return None
        lead = gain.low if gain.verdict == "better" else gain.high
        return Difference.of(self.sample, one.score, other.score).robustness(lead) if lead else 0.0


def _check_size(sample: Sample) -> None:
    if (pairs := len(sample.state) * len(sample.log.problem.actions)) > _MOST_PAIRS:
        raise InputError(
            f"the log's states, counted in each fold, times its actions are {pairs:,}, and the "
            f"limit of a verdict is {_MOST_PAIRS:,}; merge actions, or use fewer rows"
        )


def _suited(sample: Sample) -> Iterator[tuple[str, type[Estimator]]]:
    """The registered estimators that suit the sample, with their names, in order of preference."""
    for name, location in ESTIMATORS.items():
        if (estimator := resolve_name(location)).suits(sample):
            yield name, estimator
