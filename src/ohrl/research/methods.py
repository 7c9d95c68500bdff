"""The methods that `compare` runs: the built-in ones by name, and what a user's own must do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from ohrl.blame import user_code
from ohrl.errors import InputError, unknown
from ohrl.learners.learner import learn, learn_own
from ohrl.model.solution import EndlessReward
from ohrl.options import SAMPLER, Options
from ohrl.policy.baselines import HierarchicalPolicy
from ohrl.policy.policy import Policy
from ohrl.policy.rule import Chooser, Rule
from ohrl.problem.labels import Label
from ohrl.problem.problem import Problem
from ohrl.registry import SAMPLERS
from ohrl.research.maxq import MaxQ
from ohrl.research.qlearning import QLearning
from ohrl.simulate.loading import function
from ohrl.simulate.walk import Sampler
from ohrl.workflows.collect import collect
from ohrl.workflows.problems import load_problem

Function: TypeAlias = Callable[[dict[str, Label]], Label]
Learned: TypeAlias = Policy | HierarchicalPolicy | Function | None
"""A policy, a function from `{variable: value}` to an action, or None if none was found."""

Method: TypeAlias = Callable[[Problem, int, int], Learned]
"""`method(problem, samples, seed)` learns from at most that many simulator steps.

If it also has `curve(problem, budgets, seed)`, which yields what it has learned at each of the
rising budgets, one run serves them all.
"""

PAPER: dict[str, Any] = {"untried": "zero", "shrink": 0}
"""LSPI as Schwab and Ray ran it."""


class Offline:
    """A method that collects samples and then fits, as `ohrl.run` does.

    Args:
        sampler: A name, or a `Sampler` of your own.
        flat: Ignore the problem's rules and tasks, as the paper's flat LSPI does.
        **options: The fields of `Options`; `learner` may be a function of your own.
    """

    def __init__(
        self, sampler: str | Sampler = SAMPLER, *, flat: bool = False, **options: Any
    ) -> None:
        if not callable(sampler) and sampler not in SAMPLERS:
            raise unknown("sampler", sampler, SAMPLERS)
        self.sampler, self.flat, self.options = sampler, flat, Options.of(**options)

    def __call__(self, problem: Problem, samples: int, seed: int = 0) -> Learned:
        """The policy from exactly `samples` steps."""
        [policy] = self.curve(problem, [samples], seed)
        return policy

    def curve(self, problem: Problem, budgets: Sequence[int], seed: int) -> Iterator[Learned]:
        """The policies from ever longer beginnings of one log."""
        problem = load_problem(problem).flat() if self.flat else problem
        log = collect(problem, budgets[-1], sampler=self.sampler, seed=seed, copies=1)
        fit = learn_own if callable(self.options.learner) else learn
        for budget in budgets:
            try:
                yield fit(log.beginning(budget), replace(self.options, seed=seed))
            except EndlessReward:  # few samples may hold a paying loop that later ones break
                yield None


def built_in(options: Mapping[str, Any] = {}) -> dict[str, Method]:
    """The methods by name. `options` are for `ralp` and for those named after a sampler."""
    return {
        **{sampler: Offline(sampler, **options) for sampler in SAMPLERS},
        "ralp": Offline(SAMPLER, **{**options, "learner": "ralp"}),
        "hs-lspi": Offline("polled", **PAPER),
        "lspi": Offline("flat", flat=True, **PAPER),
        "q-learning": QLearning(),
        "q-learning-tuned": QLearning.tuned(),
        "maxq": MaxQ(),
        "maxq-polled": MaxQ(polled=True),
        "maxq-tuned": MaxQ.tuned(),
        "maxq-tuned-polled": MaxQ.tuned(polled=True),
    }


def default_methods(problem: Problem) -> list[str]:
    """ohrl's default method, and the baselines that suit the problem."""
    if not problem.space.discrete:
        return [SAMPLER, *["ralp"] * (problem.gamma < 1)]
    guided = ["hs-lspi"] * bool(problem.tasks or problem.allow)
    return [SAMPLER, *guided, *["maxq-tuned"] * bool(problem.tasks), "lspi", "q-learning-tuned"]


@dataclass(frozen=True)
class ImportedMethod:
    """A user's method as `module:name`, which each worker looks for in the folder."""

    name: str
    folder: Path

    def found(self) -> Method:
        """Import the method."""
        return function(self.name, self.folder)


def learned_at_budgets(
    method: Method, problem: Problem, budgets: Sequence[int], seed: int
) -> Iterator[Learned]:
    """What the method has learned at each budget."""
    with user_code("your method failed"):
        if hasattr(method, "curve"):
            yield from method.curve(problem, budgets, seed)
        else:
            for budget in budgets:
                yield method(problem, budget, seed)


def from_scratch(method: Method) -> Method:
    """The method without its `curve`, so that each budget gets a run of its own."""
    return partial(method)


def as_policy(learned: object, problem: Problem) -> Chooser | HierarchicalPolicy:
    """A function becomes the policy that does what it says, whatever the rules."""
    if isinstance(learned, Policy | HierarchicalPolicy):
        return learned
    if not callable(learned):
        raise InputError(
            f"a method returns a policy, or a function from a state to an action; not {learned!r}"
        )
    return Rule.calling(problem, learned)
