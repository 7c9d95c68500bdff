"""Off-policy evaluation: a policy's value from a log, and its gain over other ways of acting.

No policy is scored on rows that it was fitted on. If the log has enough other episodes, only those
are used. Otherwise it is cross-fitted: each fold scores the policy that the same learner finds
without it. Every way of acting is scored with the same folds and models, so that gains are paired.

Of a long log, the counts of all transitions are scored if they suffice, and otherwise its sample.
Counts do not show which rows a policy saw, so one that was fitted on some of them is cross-fitted.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ohrl.errors import InputError
from ohrl.evaluation.candidates import (
    Candidate,
    Derive,
    Recommendations,
    choices_of,
    refitted,
    unseen_rows,
)
from ohrl.evaluation.condensed import Trace
from ohrl.evaluation.estimator import Shrink
from ohrl.evaluation.intervals import kish
from ohrl.evaluation.judge import Judge, Scored
from ohrl.evaluation.sample import Sample, assign_folds
from ohrl.evaluation.verdict import OffPolicy
from ohrl.logs.log import Log
from ohrl.logs.summary import LogSummary
from ohrl.parallel import Workers
from ohrl.policy.policy import Policy
from ohrl.policy.rule import Rule
from ohrl.policy.tabular import TabularValues

FOLDS, FEW_FOLDS = 5, 3
"""The smaller number is for long logs, and for policies that are slow to learn again."""
_MANY_ROWS = 10_000
_POLICY, _RIVAL = "the policy", "the other policy"


def estimate(
    policy: Candidate,
    summary: LogSummary,
    *,
    against: Candidate | None = None,
    derived: Mapping[str, Derive] = {},
    shrink: Shrink = "auto",
    seed: int = 0,
    workers: Workers = Workers(),  # noqa: B008
) -> OffPolicy:
    """The policy's value, its gain over the logged behaviour or `against`, and the verdict.

    Each of `derived` is made again from every fold's policy, and gets its own gain over the log.
    """
    candidates = {_POLICY: policy} | ({} if against is None else {_RIVAL: against})
    _require_a_value(log := summary.sample)
    for candidate in candidates.values():
        log = log.under(log.problem.extended({}, candidate.way.problem.actions))
    rows = len(log)
    judge = None
    if (unseen := unseen_rows(log, list(candidates.values()))) is None:
        judge = _judge_of_counts(summary, log, candidates, shrink)
    else:
        log, candidates = log[unseen], {name: c.on(unseen) for name, c in candidates.items()}
    judge = judge or Judge.of(_sample(log, candidates, seed), shrink, seed)
    scored: dict[str, Scored] = {}
    for name, candidate in candidates.items():
        more = derived if name == _POLICY else {}
        scored |= _scored(judge, name, candidate, more, seed, workers)
    own, rival = scored.pop(_POLICY), scored.pop(_RIVAL, judge.logged)
    value, gain, sample = judge.gain("", own, None), judge.gain("", own, rival), judge.sample
    others = {name: judge.gain(name, each, judge.logged) for name, each in scored.items()}
    return OffPolicy(
        value=value.gain,
        low=value.low,
        high=value.high,
        logged_value=judge.value(judge.logged),
        against_value=None if against is None else gain.against_value,
        verdict=gain.verdict,
        gain=gain.gain,
        gain_low=gain.low,
        gain_high=gain.high,
        over_single_action=judge.over_single_action(own),
        over_baseline=judge.over_baseline(own),
        derived=others,
        confounding=judge.robustness(own, rival, gain),
        effective_samples=kish(own.score.weight.clip(0), sample.repeats[sample.unit]),
        without_evidence=own.lacking / float(own.score.visits.sum() or 1),
        importance_sampling=own.checks[0],
        doubly_robust=own.checks[1],
        estimates_disagree=own.disagrees or rival.disagrees,
        adjusted_for=judge.adjusted_for,
        model=judge.model,
        start="all rows" if log.episode is None else "first states",
        **_extent(judge, log, summary),
        cross_fitted=any(each.training for each in candidates.values()),
        history_known=bool(getattr(policy.way, "fitted", None)),
        left_out=rows - len(log),
    )


def _judge_of_counts(
    summary: LogSummary, log: Log, candidates: Mapping[str, Candidate], shrink: Shrink
) -> Judge | None:
    """The judge of all of a long log's transitions, if their counts suffice."""
    if any(isinstance(each.way, Recommendations) for each in candidates.values()):
        return None
    trace = Trace.of(summary, log.problem, _is_table(candidates[_POLICY]))
    return Judge.of_counts(trace, shrink) if trace else None


def _scored(
    judge: Judge,
    name: str,
    candidate: Candidate,
    derived: Mapping[str, Derive],
    seed: int,
    workers: Workers,
) -> dict[str, Scored]:
    """The score of a candidate, and if it is cross-fitted those of the ways derived from it."""
    way, training, sample = candidate.way, candidate.training, judge.sample
    itself = judge.scored(choices := choices_of(way, sample, name))
    if training is None:
        return {name: replace(itself, silent=choices.rest * isinstance(way, Rule))}
    log, fold = judge.trace.training(training.counted) if judge.trace else (sample.log, sample.fold)
    if judge.trace and training.counted:  # rows with weights are not cut down
        training = replace(training, size=len(log))
    chances, understated = refitted(training, log, fold, sample, derived, seed, workers)
    own, *others = map(judge.cross_fitted, chances)
    own = replace(own, in_sample=itself, understated=understated)
    return dict(zip([name, *derived], [own, *others], strict=True))


def _extent(judge: Judge, log: Log, summary: LogSummary) -> dict[str, Any]:
    """The fields of the result that say what was scored."""
    sample, scored = judge.sample, judge.sample.log
    first = scored.first_steps() if sample.first is None else sample.first
    rows = np.ones(len(scored)) if sample.first is None else sample.weight
    return {
        "transitions": int(rows.sum()),
        "sample": None if summary.whole else summary.sampled(),
        "scored": judge.trace.scored if judge.trace else "all" if summary.whole else "sample",
        "episodes": None if log.episode is None else int(rows @ first),
        "groups": None if scored.group is None else len(sample.repeats),
        "unknown_outcomes": int(rows @ np.isnan(scored.reward)),
    }


def _require_a_value(log: Log) -> None:
    """Refuse a log that is empty, has no known reward, or is undiscounted and never ends."""
    if not len(log):
        raise InputError("the log has no transitions")
    if np.isnan(log.reward).all():
        raise InputError("the outcome of every transition is unknown")
    last = np.roll(log.first_steps(), -1)  # at rest in a state that pays nothing is ending enough
    if (
        log.discount.min() == 1
        and (log.reward.astype(bool) | (log.source != log.target))[last].all()
    ):
        raise InputError(
            "with gamma = 1 the log gives no finite value, since too few episodes end in it; use a "
            "gamma below 1, give a `horizon`, or mark where episodes end"
        )


def _sample(log: Log, candidates: Mapping[str, Candidate], seed: int) -> Sample:
    """The log with its folds (fewer where fits are costly) and the variables that ways add."""
    refits = [_is_table(c) for c in candidates.values() if c.training is not None]
    few = not all(refits) if refits else len(log) > _MANY_ROWS
    sample = Sample.of(log, assign_folds(log, FEW_FOLDS if few else FOLDS, seed))
    sample = replace(sample, tabular=_is_table(candidates[_POLICY]))
    for name, candidate in candidates.items():
        if isinstance(candidate.way, Recommendations):
            sample = sample.adding(candidate.way.added(sample, name))
    return sample


def _is_table(candidate: Candidate) -> bool:
    return isinstance(candidate.way, Policy) and isinstance(candidate.way.values, TabularValues)
