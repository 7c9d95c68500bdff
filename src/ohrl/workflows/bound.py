"""Lyapunov functions and RALP's error bound, for a problem or a model that a user names."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from ohrl.arrays import Floats, States
from ohrl.errors import InputError, at
from ohrl.features import Matrix, make_features
from ohrl.learners.ralp.program import Program, needs_discount
from ohrl.learners.ralp.relevance import of_states
from ohrl.learners.ralp.solver import Solver
from ohrl.logs.log import side_by_side
from ohrl.model.lyapunov import contraction, error_bound, highest_next
from ohrl.model.mdp import MDP
from ohrl.model.solve import solve
from ohrl.model.table import read_model
from ohrl.problem.problem import Problem
from ohrl.words import number
from ohrl.workflows.problems import load_problem
from ohrl.workflows.solve import is_problem

MOST_ENTRIES = 5_000_000
"""The most non-zero features, over all states, that the bound's own program may hold."""


@dataclass(frozen=True)
class Lyapunov:
    """β, the least number with γHL ≤ βL; and a table of the states with `L` and `HL`."""

    beta: float
    table: pl.DataFrame

    @property
    def qualifies(self) -> bool:
        """Whether L is a Lyapunov function."""
        return self.beta < 1


@dataclass(frozen=True)
class Bound:
    """Theorem 1's bound, beside the error that RALP really makes with every constraint."""

    bound: float
    """Infinite if ψ is too small for this L."""
    error: float
    """The ρ-weighted mean of |V* − Ṽ|."""
    beta: float
    approximation: float
    """How near the features come to V*, in the maximum norm weighted by 1/L."""
    table: pl.DataFrame
    """The states, with `optimal` (V*) and `ralp` (Ṽ)."""

    def __str__(self) -> str:
        return (
            f"RALP's weighted mean error is {number(self.error)}, and the bound is "
            f"{number(self.bound)} (β = {number(self.beta)})."
        )


def lyapunov(
    model: Any, function: Any, *, gamma: float | None = None, exempt: Any = None
) -> Lyapunov:
    """Test a function L ≥ 0 on a known model, where (HL)(s) = maxₐ E[L(s′) | s, a].

    Args:
        model: What `solve` takes. A problem's rules apply; a table's one variable is `state`.
        function: L: an expression, a function of a table of states, or an array over the states.
        gamma: The discount. Default: the problem's own.
        exempt: The states that β leaves out (the paper's set B), given in the same way.
    """
    known = _ExplicitModel.of(model, gamma)
    heights = known.numbers("function", function)
    left_out = None if exempt is None else known.numbers("exempt", exempt) > 0
    beta = contraction(known.mdp, known.problem.gamma, heights, left_out)
    return Lyapunov(beta, known.table(L=heights, HL=highest_next(known.mdp, heights)))


def ralp_bound(
    model: Any,
    psi: float,
    *,
    gamma: float | None = None,
    features: Any = None,
    relevance: Any = "1",
    function: Any = "1",
    sampling: float = 0.0,
) -> Bound:
    """Solve RALP on a known model, and bound its error by Theorem 1 of Taylor et al. (2014).

    Args:
        model: What `solve` takes. A problem's rules apply; a table's one variable is `state`.
        psi: The bound on the L1 norm of the weights.
        gamma: The discount. Default: the problem's own.
        features: As `[features]`, or a matrix with a row per state. Default: the problem's own.
        relevance: ρ: an expression, a function of a table of states, or an array over the states.
        function: The Lyapunov function L, given in the same way. It must be above 0.
        sampling: εₚ = δφ·ψ + δR + δP·ψ, if the model is what samples within those distances imply.
    """
    known = _ExplicitModel.of(model, gamma)
    mdp, gamma = known.mdp, known.problem.gamma
    if gamma >= 1:
        raise needs_discount()
    if not 0 <= sampling < np.inf:
        raise InputError(f"`sampling` is a finite number from 0 up, not {sampling!r}")
    rho, heights = known.numbers("relevance", relevance), known.numbers("function", function)
    matrix = known.features(features)
    found = Solver(Program.of_model(mdp, gamma, matrix, rho)).solve(psi)
    bound = error_bound(mdp, gamma, matrix, psi, relevance=rho, function=heights, sampling=sampling)
    fitted, optimal = np.zeros(mdp.size), solve(mdp, gamma).values
    fitted[mdp.live] = (matrix[:, found.columns] @ found.weights + found.bias)[mdp.live]
    error = float(np.average(np.abs(optimal - fitted)[mdp.live], weights=rho[mdp.live]))
    table = known.table(optimal=optimal, ralp=fitted)
    return Bound(bound.value, error, bound.beta, bound.approximation, table)


@dataclass(frozen=True)
class _ExplicitModel:
    problem: Problem
    mdp: MDP
    states: States

    @classmethod
    def of(cls, model: Any, gamma: float | None) -> "_ExplicitModel":
        if is_problem(model):
            from ohrl.simulate.known import known_model

            problem = load_problem(model)
            known = known_model(problem if gamma is None else problem.replace(gamma=gamma))
            return cls(known.problem, known.allowed, known.states)
        if gamma is None:
            raise InputError("a table holds no discount; give one, such as gamma=0.95")
        mdp, named, _ = read_model(model)
        labels = named.to_list()
        problem, states = Problem(gamma=gamma, state={"state": labels}).encode(
            [[s] for s in labels]
        )
        return cls(problem, mdp, states)

    def numbers(self, name: str, given: Any) -> Floats:
        """The argument `name` as a number for each state, from an expression, function or array."""
        with at(name):
            return of_states(self.problem, given, self.states)

    def features(self, given: Any) -> Matrix:
        matrix: Matrix
        if hasattr(given, "shape"):
            if given.ndim != 2 or given.shape[0] != self.mdp.size:
                raise InputError(f"`features` needs a row for each of {self.mdp.size:,} states")
            matrix = (
                np.asarray(given, np.float64) if isinstance(given, np.ndarray) else csr_array(given)
            )
        else:
            settings = self.problem.features if given is None else given
            basis = make_features(self.problem.space, settings, self.states[self.mdp.live])
            _require_small(basis.transform(self.states[:1]).size * self.mdp.size)
            matrix = basis.transform(self.states)
        _require_small(matrix.size)
        return matrix

    def table(self, **columns: Floats) -> pl.DataFrame:
        return side_by_side([*self.problem.space.frame(self.states), *pl.DataFrame(columns)])


def _require_small(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise InputError(
            f"the states have {entries:,} features in all, and the bound's limit is "
            f"{MOST_ENTRIES:,}; use fewer features"
        )
