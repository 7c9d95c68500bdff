"""Running a policy in a Gymnasium environment, in that environment's own terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ohrl.errors import InputError, at
from ohrl.files import PathLike
from ohrl.policy.policy import Policy, load_policy
from ohrl.problem.problem import Problem
from ohrl.problem.sections import Env
from ohrl.simulate.simulator import Simulator
from ohrl.workflows.problems import load_problem


class Agent:
    """A policy that takes an environment's observations, and gives actions for its `step`.

    Args:
        policy: A `Policy` or its file.
        problem: A problem, a built-in name or a problem file; it says how observations are read.
        env: The environment that you step. The agent only reads it.
    """

    def __init__(self, policy: Policy | PathLike, problem: Problem | PathLike, env: Any) -> None:
        self._policy = policy if isinstance(policy, Policy) else load_policy(policy)
        problem = load_problem(problem)
        spec = replace(problem.env, id=env, kwargs={}) if problem.env else Env(env)
        self._simulator = Simulator(problem.replace(env=spec))

    def __call__(
        self, observation: Any, info: Mapping[str, Any] | None = None, step: int | None = None
    ) -> Any:
        """The action; None in a terminal state. With a horizon, `step` counts decisions from 0."""
        simulator, problem = self._simulator, self._simulator.problem
        if step is None and (problem.horizon or 1) > 1:
            raise InputError("the problem has a horizon, so give `step`, counted from 0")
        with at("the observation"):
            state = simulator.shown(observation, info or {}, step or 0)
        named = dict(zip(problem.space.names, state.values, strict=True))
        action = self._policy.act(named, state.mask)
        return None if action is None else simulator.space_action(problem.actions.code(action))
