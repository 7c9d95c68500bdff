"""What a learner is, and running the one that the options name."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from ohrl.blame import user_code
from ohrl.errors import InputError
from ohrl.logs.counts import Counts
from ohrl.logs.log import Log
from ohrl.options import Options
from ohrl.pages.blocks import Section
from ohrl.parallel import Workers
from ohrl.policy.baselines import AbstractTable, QValues
from ohrl.policy.policy import Policy
from ohrl.problem.problem import Problem
from ohrl.registry import LEARNERS

_TABLE = "an array of values with a row for each of `log.states` and a column for each action"


class Learner(ABC):
    """Turns transitions into a policy. It prints nothing: its remarks go in `Policy.notes`."""

    def __init__(self, options: Options, workers: Workers) -> None:
        self.options, self.workers = options, workers

    @abstractmethod
    def fit(self, log: Log) -> Policy:
        """The policy learned from a log that has at least one transition."""

    def check(self, problem: Problem) -> None:  # noqa: B027
        """Refuse a problem that it cannot learn. This runs before any sample is paid for."""

    def counts_suffice(self, problem: Problem, transitions: float = 0) -> bool:
        """Whether `fit_counts` serves a log of this size or more, which can then be streamed."""
        return False

    def sample_suffices(self, problem: Problem) -> bool:
        """Whether a sample of a long log's episodes serves. If neither does, all rows are held."""
        return False

    def fit_counts(self, counts: Counts) -> Policy:
        """The policy that `fit` would learn from the log with these counts."""
        raise NotImplementedError

    @staticmethod
    def sections(policy: Policy) -> list[Section]:
        """Its own part of the report on a policy that it learned."""
        return []


class _OwnFunction(Learner):
    """A user's function from a log and the options to a policy, or to a table of values."""

    def fit(self, log: Log) -> Policy:
        if not isinstance(policy := learn_own(log, self.options), Policy):
            raise InputError(
                "a function has no values to save or report, so only `Offline` takes one from a "
                f"learner; return {_TABLE}, or give the function to `evaluate`"
            )
        return policy


def learn_own(log: Log, options: Options) -> Policy | Callable[[dict[str, Any]], Any]:
    """What a user's learner gives: a policy, which a table of values becomes, or a function."""
    with user_code("your learner failed"):
        found: object = options.learner(log, options)
    if isinstance(found, Policy) or callable(found):
        return found
    counts = log.rows_by_pair()
    if not isinstance(found, np.ndarray) or found.shape != counts.shape:
        given = f"the shape {found.shape}" if isinstance(found, np.ndarray) else repr(found)
        raise InputError(
            f"a learner returns a Policy or {_TABLE}, here {counts.shape}; not {given}"
        )
    if not log.problem.space.discrete:
        raise InputError("a table of values serves only discrete states, and these hold numbers")
    table = AbstractTable(np.arange(len(log.problem.space)), log.states, np.hstack([found, counts]))
    return Policy(log.problem, QValues([table], log.states), counts.sum(axis=0))


def learner_for(options: Options, workers: Workers | None = None) -> Learner:
    """The learner that the options name."""
    chosen = options.learner
    made = _OwnFunction if callable(chosen) else resolve_name(LEARNERS[chosen].location)
    return made(options, workers or Workers())


def learn(data: Log | Counts, options: Options, workers: Workers | None = None) -> Policy:
    """Fit the learner that the options name. `fitted["learner"]` says which built-in one it was."""
    if not len(data.source):
        raise InputError("the log has no transitions")
    learner = learner_for(options, workers)
    learner.check(data.problem)
    policy = learner.fit(data) if isinstance(data, Log) else learner.fit_counts(data)
    if callable(options.learner):
        return policy
    return replace(policy, fitted={"learner": options.learner, **policy.fitted})


def learner_sections(policy: Policy) -> list[Section]:
    """The part of the report that belongs to the policy's learner."""
    if (entry := LEARNERS.get(policy.fitted.get("learner", ""))) is None:
        return []
    learner: type[Learner] = resolve_name(entry.location)
    chosen = [Section("Learner", [policy.fitted["choice"]])] if "choice" in policy.fitted else []
    return chosen + learner.sections(policy)
