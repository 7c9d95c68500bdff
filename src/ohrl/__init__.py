"""Offline reinforcement learning from few samples, using what you know about the task.

Each name is imported on first use, so that `import ohrl` and `ohrl --help` are quick.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ohrl.domains.resources import resources_problem as resources_problem
    from ohrl.errors import InputError as InputError
    from ohrl.evaluation.exact import Yardstick as Yardstick
    from ohrl.evaluation.simulated import Simulated as Simulated
    from ohrl.evaluation.verdict import OffPolicy as OffPolicy
    from ohrl.logs.init import init as init
    from ohrl.logs.log import Log as Log
    from ohrl.options import Options as Options
    from ohrl.policy.policy import Policy as Policy
    from ohrl.policy.policy import load_policy as load_policy
    from ohrl.problem.hierarchy import Task as Task
    from ohrl.problem.problem import Problem as Problem
    from ohrl.problem.sections import Env as Env
    from ohrl.problem.sections import LogColumns as LogColumns
    from ohrl.research.call_stacks import optima as optima
    from ohrl.research.compare import compare as compare
    from ohrl.research.learning_curves import Comparison as Comparison
    from ohrl.research.maxq import MaxQ as MaxQ
    from ohrl.research.methods import Offline as Offline
    from ohrl.research.online import Decay as Decay
    from ohrl.research.qlearning import QLearning as QLearning
    from ohrl.research.studies.reproduce import reproduce as reproduce
    from ohrl.research.target_distribution import target_distribution as target_distribution
    from ohrl.samplers.states import Draw as Draw
    from ohrl.simulate.walk import Walk as Walk
    from ohrl.workflows.act import act as act
    from ohrl.workflows.agent import Agent as Agent
    from ohrl.workflows.bound import lyapunov as lyapunov
    from ohrl.workflows.bound import ralp_bound as ralp_bound
    from ohrl.workflows.check import Check as Check
    from ohrl.workflows.check import check as check
    from ohrl.workflows.collect import collect as collect
    from ohrl.workflows.evaluate import evaluate as evaluate
    from ohrl.workflows.expand import expand as expand
    from ohrl.workflows.fit import fit as fit
    from ohrl.workflows.problems import load_problem as load_problem
    from ohrl.workflows.problems import read_log as read_log
    from ohrl.workflows.run import Run as Run
    from ohrl.workflows.run import run as run
    from ohrl.workflows.simplify import simplify as simplify
    from ohrl.workflows.solve import solve as solve

_HOMES = {
    node.names[0].name: node.module
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("ohrl.")
}
"""The module of each public name, read from the imports above, which never run."""
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ohrl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
