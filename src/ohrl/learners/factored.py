"""The model learner: fit a model of each variable, and plan in it.

Planning is exact, by policy iteration over the states that the model reaches from the logged ones,
unless their outcomes are too many to list. Then the values are taken to add over the variables.
"""

from contextlib import suppress
from dataclasses import asdict

import numpy as np

from ohrl.dynamics.factored.additive import plan_additively
from ohrl.dynamics.factored.fitting import Steps, can_model
from ohrl.dynamics.factored.held_out import beats_counts
from ohrl.dynamics.factored.listing import Listing
from ohrl.dynamics.factored.model import FactoredModel
from ohrl.dynamics.factored.summary import dependences, dynamics_lines
from ohrl.dynamics.model import TooLarge
from ohrl.dynamics.planning import Plan, Planner
from ohrl.dynamics.reachable import reachable_model
from ohrl.errors import InputError
from ohrl.learners.learner import Learner
from ohrl.learners.trees.suits import holds_records
from ohrl.logs.counts import Counts
from ohrl.logs.log import Log
from ohrl.model.solution import Status
from ohrl.options import Options
from ohrl.pages.blocks import Section
from ohrl.policy.factored import AdditiveValues, ListedValues
from ohrl.policy.policy import Policy
from ohrl.problem.problem import Problem

MOST_CELLS = 24_000_000
"""The most joint outcomes of abstract pairs that are listed, times 2 more than the variables."""
_ADDITIVE_STATES = 6_000


def suits(log: Log, options: Options) -> str | None:
    """Why the model learner is the one for this log, if it is."""
    if not (space := log.problem.space.observed).discrete:
        from ohrl.learners.smooth import suits_numbers

        return suits_numbers(log, options)
    shares = len(space) > 1 or space.variables[0].type == "list"  # a lone category has no parts
    if not can_model(log) or not (shares or log.problem.dynamics):
        return None
    steps = Steps(log, options.abstract)
    if steps.statements.variables or log.problem.equations.parents:
        return "the problem states its dynamics"
    if shares and not holds_records(log) and beats_counts(steps, options.seed):
        return "a model of each variable predicts held-out steps better than counts do"
    return None


class ModelLearner(Learner):
    """Model-based learning in a factored MDP."""

    def sample_suffices(self, problem: Problem) -> bool:
        return True

    def fit(self, log: Log) -> Policy:
        if not log.problem.space.discrete:
            from ohrl.learners.smooth import fit_numbers

            return fit_numbers(log, self.options)
        if log.duration is not None:
            raise InputError("the model learner needs steps of equal length; use --learner lspi")
        if np.isnan(log.reward).all():
            raise InputError("the log has no known reward")
        steps, counts = Steps(log, self.options.abstract), Counts.of(log)
        model, status, notes = steps.cautious_model(), Status.CONVERGED, steps.notes
        values: ListedValues | AdditiveValues | None = None
        with suppress(TooLarge):
            values, status = self._listed(model, counts)
        if values is None:
            values = self._additive(model, counts)
            notes.append("the outcomes are too many to list, so values are approximated as sums")
        logged = counts.samples.sum(axis=0)
        shown = {"model": list(map(asdict, dependences(model))), "dynamics": dynamics_lines(model)}
        inhibited = self.options.inhibited
        return Policy(log.problem, values, logged, status, inhibited, notes, shown)

    @staticmethod
    def sections(policy: Policy) -> list[Section]:
        from ohrl.learners.model_section import model_section

        return [model_section(policy.fitted["model"], policy.fitted.get("dynamics", ""))]

    def _listed(self, model: FactoredModel, counts: Counts) -> tuple[ListedValues, Status]:
        """Plan exactly over the states that the model reaches, or raise `TooLarge`."""
        problem, inhibited, untried = counts.problem, self.options.inhibited, self.options.untried
        states = counts.states[counts.ongoing]
        most = MOST_CELLS // (2 + len(problem.space))
        listing, mask = Listing(model, problem, most), counts.offered_at(states)
        reach = reachable_model(listing, states, inhibited=inhibited, mask=mask)
        stuck = ~reach.terminal & ~reach.candidates.any(axis=1)
        if stuck[: len(states)].any():
            raise problem.stuck(reach.states[stuck][0])
        planner = Planner(reach, untried, 0.0)
        plan, status = planner.plan(pessimistic := planner.pessimistic_value())
        final = counts.states[counts.final]
        plan = plan[~stuck] + Plan.ended(final[reach.rows(final) < 0], len(problem.actions))
        seen = counts.samples[counts.ongoing] > 0
        behaviour = model.coverage.behaviour if model.coverage else None
        settings = untried, 0.0, inhibited, pessimistic
        return ListedValues(model, plan, seen, mask, *settings, behaviour), status

    def _additive(self, model: FactoredModel, counts: Counts) -> AdditiveValues:
        """Plan approximately, with values that add over the variables."""
        states, rng = counts.states[counts.ongoing], np.random.default_rng(self.options.seed)
        q, seen = plan_additively(model, states, _ADDITIVE_STATES, rng), counts.samples > 0
        return AdditiveValues(model, q, states, seen[counts.ongoing], float(np.nanmin(q(states))))
