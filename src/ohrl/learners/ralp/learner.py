"""RALP as a learner: from a log to a policy that acts without a simulator.

It finds the lowest state values V = Φw + b, on the mean under ρ, that meet the Bellman constraints
of the samples with ‖w‖₁ ≤ ψ. The bound picks a few features from many. `constraints` smooths the
samples, `relevance` gives ρ, `path` chooses ψ, and `solver` stops on a certified gap. The policy
looks one step ahead through the nearest samples.

Source: Petrik, Taylor, Parr and Zilberstein (2010); Taylor, Geer and Piekut (2014), who assume
samples without noise and choose no actions.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from ohrl.abstraction.derived import TrainingSet, require_choices
from ohrl.abstraction.relevance import Abstractions, find_abstractions
from ohrl.arrays import Bools, Floats, Ints, group, sum_by
from ohrl.dynamics.distance import Metric
from ohrl.dynamics.neighbours import NeighbourModel, sample_radius
from ohrl.dynamics.support import AnchorSupport
from ohrl.errors import InputError
from ohrl.features import check_features
from ohrl.features.settings import variables_read
from ohrl.learners.learner import Learner
from ohrl.learners.ralp.basis import features_for, is_one_hot
from ohrl.learners.ralp.constraints import ConstraintPairs, program_of
from ohrl.learners.ralp.occupancy import follow_occupancy
from ohrl.learners.ralp.path import PathPoint, best_psi, psi_path
from ohrl.learners.ralp.program import Program, needs_discount
from ohrl.learners.ralp.record import with_record
from ohrl.learners.ralp.relevance import StateRelevance, by_state, is_option
from ohrl.learners.ralp.solver import RALPSolution, Solver
from ohrl.learners.ralp.table import table_ralp
from ohrl.logs.counts import Counts
from ohrl.logs.folds import folds
from ohrl.logs.log import Log
from ohrl.logs.rewards import complete_cases
from ohrl.model.mdp import MDP
from ohrl.options import Options
from ohrl.pages.blocks import Section
from ohrl.policy.lookahead import LookaheadValues, StateValues
from ohrl.policy.policy import Policy
from ohrl.problem.problem import Problem

MOST_SMOOTHING = 1000

_FOLDS = 4
_FEWEST_TO_SPLIT = 40
_MOST_COPIES = 100_000
_MDP_NEIGHBOURS, _LANDINGS = 5, 4


class RALPLearner(Learner):
    """The regularised approximate linear program."""

    def check(self, problem: Problem) -> None:
        if problem.gamma >= 1 and not problem.horizon:
            raise needs_discount()
        if (smoothing := self.options.smoothing) != "auto" and smoothing > MOST_SMOOTHING:
            raise InputError(f"`smoothing` is at most {MOST_SMOOTHING:,}, not {smoothing:,}")
        check_features(problem)

    def fit(self, log: Log) -> Policy:
        problem, options = log.problem, self.options
        if is_one_hot(problem) and options.smoothing in ("auto", 1):
            return table_ralp(log, options)
        logged = np.bincount(log.action, minlength=len(problem.actions))
        options = replace(options, relevance=by_state(options.relevance, log))
        log = complete_cases(log)
        require_choices(log, options.inhibited)
        abstractions, _, contradictions = find_abstractions(log, options.abstract)
        policy = _SampledRALP(log, abstractions, options).policy(logged)
        notes = [*(c.describe(problem) for c in contradictions), *policy.notes]
        return replace(policy, notes=notes)

    @staticmethod
    def sections(policy: Policy) -> list[Section]:
        from ohrl.learners.ralp.sections import ralp_sections

        return ralp_sections(policy)


class _SampledRALP:
    """One fit: the nearest-neighbour model of a log, its constraints, and the features on offer."""

    def __init__(self, log: Log, abstractions: Abstractions, options: Options) -> None:
        self._log, self._options, space = log, options, log.problem.space
        counts, variables = Counts.of(log), variables_read(space, log.problem.features)
        metric = Metric.of(space, states := counts.states[counts.ongoing], variables)
        radius = sample_radius(metric, states)
        model = NeighbourModel(counts, abstractions, metric, options.inhibited, radius=radius)
        if options.smoothing != "auto":
            model = replace(model, neighbours=max(options.smoothing, 1))
        elif not space.discrete and options.shrink != 0:
            model = model.with_best_neighbours()
        self._model, self._smoothing = model, model.neighbours * (options.smoothing != 0)
        rows, self._pairs = self._pairs_of(log, counts)
        self._support = AnchorSupport.of(log, rows.log.states, rows.samples, variables)
        self._bounds = np.array(rows.return_bounds)
        self._features = features_for(model, self._pairs.states, options.seed)

    def policy(self, logged: Ints) -> Policy:
        """Choose ψ and solve the program. `logged` counts each action in the whole log."""
        options, pairs, log = self._options, self._pairs, self._log
        relevance = StateRelevance(log, self._model.metric, pairs.states, pairs.visits, self._mdp)
        rho = relevance.initial(options.relevance, options.reweight)
        program = self._program(self._model, pairs, rho)
        path, chosen = self._path(program, rho) if options.psi == "auto" else ([], "given")
        solver = Solver(program)
        found = solver.solve(best_psi(path) if options.psi == "auto" else options.psi)
        if is_option(options.relevance, "occupancy"):
            found = follow_occupancy(solver, found, partial(self._visited, relevance))
        policy = Policy(log.problem, self._values(found), logged, inhibited=options.inhibited)
        facts = {"chosen": chosen, "smoothing": int(self._smoothing)}
        return with_record(policy, program, found, self._features.describe, path, **facts)

    def _pairs_of(self, log: Log, counts: Counts) -> tuple[TrainingSet, ConstraintPairs]:
        """The training set with its abstract samples, and the pairs that give its constraints."""
        inhibited, seed = self._options.inhibited, self._options.seed
        rows = TrainingSet.expanded(log, self._model.abstractions, inhibited, _MOST_COPIES, seed)
        return rows, ConstraintPairs.of(rows, counts, self._smoothing, seed)

    def _program(self, model: NeighbourModel, pairs: ConstraintPairs, rho: Floats) -> Program:
        smoothed, untried = self._smoothing > 0, self._options.untried
        return program_of(model, pairs, self._features, rho, smoothed, untried)

    def _path(self, whole: Program, rho: Floats) -> tuple[list[PathPoint], str]:
        """The path of ψ on three quarters of the log; on all of it, if it cannot spare any."""
        held = folds(self._log, _FOLDS, self._options.seed) == 0
        fitted, scored = (self._part(rows, rho) for rows in (~held, held))
        if fitted is None or scored is None:
            return psi_path(whole, whole), "in sample"
        return psi_path(fitted, scored), "held out"

    def _part(self, rows: Bools, rho: Floats) -> Program | None:
        """The program of some transitions, with the relevance per sample that the whole has."""
        if len(self._log) < _FEWEST_TO_SPLIT or is_one_hot(self._log.problem):
            return None
        model = replace(self._model, counts=Counts.of(log := self._log[rows]))
        if not len((pairs := self._pairs_of(log, model.counts)[1]).states):
            return None
        nearest = model.metric.nearest(self._pairs.states, pairs.states)[:, 0]
        rho = (rho / self._pairs.visits)[nearest] * pairs.visits
        return self._program(model, pairs, rho) if rho.any() else None

    def _values(self, found: RALPSolution) -> LookaheadValues:
        """The action values that look one step ahead to the solution's V."""
        log, untried = self._log, self._options.untried
        value = StateValues(
            self._features, float(found.bias), found.columns, found.weights, log.problem.horizon
        )
        bounds = self._bounds
        lowest = value(self._pairs.states).min(initial=0 if log.terminated.any() else np.inf)
        pessimistic = 0.0 if untried == "zero" else float(np.clip(lowest, *bounds))
        return LookaheadValues(value, self._model, self._support, untried, pessimistic, bounds)

    def _visited(self, relevance: StateRelevance, found: RALPSolution) -> Floats:
        """The discounted visits of the solution's greedy policy."""
        q = self._values(found).estimate(self._log.problem, self._pairs.states).q
        mdp = relevance.mdp
        return relevance.of_policy(np.nan_to_num(q, nan=-np.inf)[mdp.state, mdp.action])

    def _mdp(self) -> MDP:
        """The model over the constraints' states, in which a step lands on the nearest of them."""
        states, problem = self._pairs.states, self._log.problem
        model = replace(self._model, neighbours=min(self._model.neighbours, _MDP_NEIGHBOURS))
        availability = problem.availability(states, model.counts.offered_at(states))
        asked = availability.candidates(model.inhibited)
        steps = model.successors(problem, states, availability, asked)
        first, pair = group(steps.row * asked.shape[1] + steps.action)
        on, share = ~steps.terminated, steps.probability
        spread = 1 if problem.space.discrete else _LANDINGS
        landings = model.metric.nearest(states, steps.after[on], spread)
        each = landings.shape[1]
        entries = (
            (share * steps.extra_discount).clip(0, share)[on].repeat(each) / each,
            (pair[on].repeat(each), landings.ravel()),
        )
        transition = csr_array(entries, shape=(len(first), len(states)))
        reward = sum_by(pair, share * steps.reward, len(first))
        return MDP(steps.row[first], steps.action[first], reward, transition)
