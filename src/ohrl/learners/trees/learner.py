"""The `trees` learner: select the variables, then run fitted Q-iteration on boosted trees."""

import numpy as np
import polars as pl

from ohrl.abstraction.derived import require_choices
from ohrl.abstraction.selection import select_variables
from ohrl.boosting.bins import MOST_BINS, Bins
from ohrl.errors import InputError
from ohrl.learners.learner import Learner
from ohrl.learners.trees.iteration import MOST_ROWS, FittedQIteration, fit_behaviour
from ohrl.learners.trees.suits import MOST_PAIRS
from ohrl.logs.folds import thinned
from ohrl.logs.log import Log
from ohrl.logs.rewards import complete_cases
from ohrl.model.solution import Status
from ohrl.pages.blocks import Block, Section
from ohrl.policy.linear import LoggedStates
from ohrl.policy.policy import Policy
from ohrl.policy.trees import TreeValues
from ohrl.problem.problem import Problem

_MOST_LISTED = 2_000
_UNFINISHED = "boosting was still gaining at its limit of steps, so the values may miss some detail"
_ROWS_A_BIN, _FEWEST_BINS = 50, 32


class TreesLearner(Learner):
    """For tables with many columns, and for states that hardly recur."""

    def sample_suffices(self, problem: Problem) -> bool:
        return True

    def fit(self, log: Log) -> Policy:
        problem, options = log.problem, self.options
        _check_size(log)
        require_choices(scored := complete_cases(log), options.inhibited)
        selection = select_variables(log, options.seed)
        some = thinned(scored, MOST_ROWS, options.seed)
        size = int(np.clip(len(some) // _ROWS_A_BIN, _FEWEST_BINS, MOST_BINS))
        bins = Bins.of(problem.space, some.states[some.source], size)[selection.kept]
        behaviour = fit_behaviour(some, bins, options.seed)
        ahead, status = None, Status.CONVERGED
        if some.discount.any():
            ahead, status = FittedQIteration(some, bins, behaviour, options).iterate()
        q, finished = FittedQIteration(scored, bins, behaviour, options).fit(ahead)

        means = q.outcomes.predict(bins, bins.encode(problem.space, some.states[some.source]))[:, 0]
        listed, lowest = LoggedStates.of(log, _MOST_LISTED), float(means.min())
        values = TreeValues(
            bins, q.outcomes, behaviour, q.pessimism, listed, options.untried, lowest
        )
        notes = [] if finished else [_UNFINISHED]
        logged = np.bincount(log.action, minlength=len(problem.actions))
        fitted = {"variables": selection.reasons}
        return Policy(problem, values, logged, status, options.inhibited, notes, fitted)

    @staticmethod
    def sections(policy: Policy) -> list[Section]:
        reasons, names = policy.fitted["variables"], policy.problem.space.names
        said = (
            f"The policy reads {len(reasons)} of the {len(names)} variables. A variable is kept if "
            "shuffling it makes predictions for held-out episodes worse. One whose effect is too "
            "weak for this log to show is dropped."
        )
        table = pl.DataFrame({"variable": list(reasons), "why it is kept": list(reasons.values())})
        blocks: list[Block] = [said, table] if reasons else [said]
        return [Section("Variables that matter", blocks)]


def _check_size(log: Log) -> None:
    if (pairs := len(log) * len(log.problem.actions)) > MOST_PAIRS:
        raise InputError(
            f"the log's rows times its actions are {pairs:,}, and the limit of --learner trees is "
            f"{MOST_PAIRS:,}; merge actions, or use fewer rows"
        )
