"""A learning curve: the value of the policies learned from ever longer beginnings of a log."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ohrl.arrays import Bools, Ints, States
from ohrl.dynamics.reachable import reachable_model
from ohrl.dynamics.smooth.fitting import fit_model
from ohrl.dynamics.smooth.returns import mean_returns
from ohrl.errors import InputError
from ohrl.evaluation.candidates import choices_of
from ohrl.evaluation.judge import Judge
from ohrl.evaluation.offline import FEW_FOLDS
from ohrl.evaluation.sample import Sample, assign_folds
from ohrl.logs.log import Log
from ohrl.model.chain import policy_values
from ohrl.policy.network import NetworkValues
from ohrl.policy.policy import Policy
from ohrl.policy.tabular import TabularValues

_FIRST = 20
_MANY_POINTS, _FEW_POINTS, _FEWEST_POINTS, _FEW_STATES = 20, 6, 4, 20_000


@dataclass(frozen=True)
class Curve:
    """The value of the policy after each number of samples."""

    samples: list[int]
    values: list[float]


def learning_curve(
    log: Log, learn: Callable[[Log], Policy], last: Policy, worth: Callable[[Policy], float]
) -> Curve:
    """Values at budgets evenly spaced on a log scale. `last` was learned from the whole log."""
    first = min(max(_FIRST, len(log) // 300), len(log))
    cheap = isinstance(last.values, TabularValues) and len(last.values.states) <= _FEW_STATES
    points = _FEWEST_POINTS if isinstance(last.values, NetworkValues) else _FEW_POINTS
    budgets = np.geomspace(first, len(log), _MANY_POINTS if cheap else points)
    curve = Curve([], [])
    for samples in np.unique(budgets.round().astype(int)).tolist():
        with suppress(InputError):  # few samples may hold an endless loop that later ones break
            curve.values.append(
                worth(last if samples == len(log) else learn(log.beginning(samples)))
            )
            curve.samples.append(samples)
    return curve


def _chosen(policy: Policy, states: States, allowed: Bools) -> Ints:
    return policy.decide(states, allowed | ~allowed.any(axis=1, keepdims=True), live=True).action


def in_sample(last: Policy, log: Log) -> Callable[[Policy], float]:
    """A function that estimates a policy's value from the log. It is biased toward `last`."""
    if isinstance(last.values, NetworkValues):
        model = fit_model(log, np.random.default_rng(0))[0]
        return lambda policy: float(mean_returns(model, [partial(_chosen, policy)])[0])
    if not isinstance(last.values, TabularValues):
        judge = Judge.of(Sample.of(log, assign_folds(log, FEW_FOLDS, 0)), "auto", 0)
        return lambda policy: judge.value(judge.scored(choices_of(policy, judge.sample)))
    assert log.episode is not None
    starts, times = np.unique(log.source[log.first_steps()], return_counts=True)
    reach = reachable_model(last.values.model, log.states[starts], inhibited=last.inhibited)
    mdp, gamma, cautious = reach.mdp, log.problem.gamma, last.values.cautious

    def worth(policy: Policy) -> float:
        action = policy.decide(reach.states[mdp.live], live=True).action
        taken = mdp.take(np.flatnonzero(mdp.action == action[np.searchsorted(mdp.live, mdp.state)]))
        beyond = np.where(reach.terminal | ~taken.actionless, 0, cautious)
        taken = replace(taken, reward=taken.backup(beyond, gamma))
        values = beyond + policy_values(taken, gamma, np.ones(len(taken.state)))
        return float(np.average(values[: len(starts)], weights=times))

    return worth
