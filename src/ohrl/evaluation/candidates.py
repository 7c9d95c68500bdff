"""The ways of acting that are scored on a log, each kept from the rows that it was fitted on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from ohrl.arrays import Bools, Floats, Ints
from ohrl.errors import InputError
from ohrl.evaluation.choices import Choices
from ohrl.evaluation.sample import Added, Sample
from ohrl.learners.learner import learn
from ohrl.logs.counts import Counts
from ohrl.logs.folds import thinned
from ohrl.logs.log import Log, Transitions
from ohrl.options import Draft, Options
from ohrl.parallel import Workers
from ohrl.policy.policy import Policy
from ohrl.policy.rule import Chooser, Override, action_chances, certain
from ohrl.problem.labels import Labels
from ohrl.problem.problem import Problem
from ohrl.problem.space import Variable
from ohrl.progress import progress

Derive: TypeAlias = Callable[[Policy, Log], Chooser]
"""Makes another way of acting from a policy and its log, as `simplify` does."""

_ENOUGH_NEW = 1 / 3
"""If this share of the log is new to the policies, they are scored on that part alone."""


@dataclass(frozen=True)
class Training:
    """What a policy had to do with the log that is to score it."""

    rows: Bools
    """The transitions that it was fitted on."""
    size: int
    """All the transitions that it was fitted on, in this log or not."""
    learn: Callable[[Log], Chooser]
    counted: bool = False
    """It was learned from the counts of a long log, so rows with weights can stand in for those."""


@dataclass(frozen=True, eq=False)
class Recommendations:
    """An action for each transition of a log; −1 leaves it as logged.

    They join the state, since those who decided may have seen them, or what they came from.
    """

    problem: Problem
    action: Ints

    def added(self, sample: Sample, name: str) -> Added:
        """The recommendations as a variable."""
        log = sample.log
        action = np.append(log.problem.action_codes(self.problem), -1)[self.action]
        by_state = np.full(len(log.states), -1)
        by_state[log.source] = action
        variable = Variable(name, "category", Labels([None, *map(repr, log.problem.actions)]))
        return {variable: (action + 1.0, sample.following(action, by_state[log.target]) + 1.0)}


@dataclass(frozen=True)
class Candidate:
    """A way of acting, and its training if that used rows of the log."""

    way: Chooser | Override | Recommendations
    training: Training | None = None

    def on(self, rows: Bools) -> "Candidate":
        """The candidate for these rows of the log, none of which it was fitted on."""
        way = self.way
        return Candidate(
            replace(way, action=way.action[rows]) if isinstance(way, Recommendations) else way
        )


def unseen_rows(log: Log, candidates: Sequence[Candidate]) -> Bools | None:
    """The rows in episodes and groups that no candidate saw, if they saw some but left enough."""
    seen = np.zeros(len(log), dtype=bool)
    for candidate in candidates:
        seen |= candidate.training is not None and candidate.training.rows
    for labels in (log.episode, log.group):
        seen = seen if labels is None else np.isin(labels, labels[seen])
    return ~seen if 0 < seen.mean() <= 1 - _ENOUGH_NEW else None


def chances_in(chooser: Chooser, log: Transitions) -> Floats:
    """Each action's chance in each of the log's states. It is 0 where none is given, or needed."""
    needed, offered = np.zeros(len(log.states), dtype=bool), log.offered()
    needed[log.target[~log.terminated]] = True
    needed &= log.problem.availability(log.states, offered).candidates().any(axis=1)
    needed[log.source] = True
    chances = np.zeros((len(log.states), len(log.problem.actions)))
    mask = None if offered is None else offered[needed]
    chances[needed] = action_chances(chooser, log.problem, log.states[needed], mask, gaps=True)
    return chances


def choices_of(
    way: Chooser | Override | Recommendations, sample: Sample, name: str = ""
) -> Choices:
    """The choices in each context. Recommendations must have been added under this name."""
    log = sample.log
    if isinstance(way, Recommendations):
        action = sample.points[:, sample.space.index(name)].astype(np.int64) - 1
        return Choices.outright(certain(log.problem, action))
    if isinstance(way, Override):
        instead = way.instead(log.problem, log.states)[sample.state]
        outright = np.where(np.ptp(instead, axis=1) == 0, instead[:, 0], -1)
        return Choices(certain(log.problem, outright), instead)
    return Choices.outright(chances_in(way, log)[sample.state])


def learn_fold(options: Options, counted: bool, log: Log) -> Policy:
    """The policy of some folds: from their counts, if the policy itself was learned from counts."""
    return learn(Counts.of(log) if counted else log, Draft(**vars(options)))


def refitted(
    training: Training,
    log: Log,
    fold: Ints,
    sample: Sample,
    derived: Mapping[str, Derive],
    seed: int,
    workers: Workers,
) -> tuple[list[Floats], bool]:
    """For the policy, and then for each one derived from it: chances by fold, state and action.

    The folds and the states are the sample's. Each fold's are learned from the other folds of the
    log, on no more rows than the policy itself had. Also gives whether these policies fall short of
    it: they are drafts, or had under half its rows.
    """
    log, count = replace(log, reading=None), int(sample.fold.max()) + 1
    if not fold.any():
        raise InputError("the policy was fitted on this log's only row; give another log")

    learned: list[tuple[list[Floats], bool]] = []
    with progress("folds fitted", count, learned.__len__):
        job = partial(
            _learned, training.learn, list(derived.values()), replace(sample.log, reading=None)
        )
        parts = (thinned(log[fold != k], training.size, seed) for k in range(count))
        learned.extend(workers.map(job, parts))
    chances, drafts = zip(*learned, strict=True)
    fewer = training.size > 2 * len(log)
    return [np.array(each) for each in zip(*chances, strict=True)], fewer or any(drafts)


def _learned(
    learn: Callable[[Log], Chooser], derived: list[Derive], states: Log, part: Log
) -> tuple[list[Floats], bool]:
    """The chances of the part's policy and of each derived from it, and whether it is a draft."""
    policy = learn(part)
    others = [derive(policy, part) for derive in derived if isinstance(policy, Policy)]
    draft = bool(getattr(policy, "fitted", {}).get("draft"))
    return [chances_in(chooser, states) for chooser in (policy, *others)], draft
