"""Action values from two small networks: Q(s, a) = V(s) + A(s, a)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ohrl.arrays import Bools, Floats, States
from ohrl.dynamics.behaviour import BehaviourTree
from ohrl.dynamics.smooth.density import Density
from ohrl.dynamics.smooth.inputs import Encoding
from ohrl.dynamics.smooth.network import Network
from ohrl.policy.linear import LoggedStates
from ohrl.policy.values import Estimates
from ohrl.problem.problem import Problem
from ohrl.storage import Layout, Stored, split

_BLOCK = 4_096
_ENCODING = Layout("inputs", "column", "label", "centre", "spread")
_DENSITY = Layout("density", "centres", "counts")
_LOGGED = Layout("logged", "states", "taken", "offered", terminal="final")
_REST = Layout("network", "known", "bounds", "stated", pessimistic_value="cautious")
_NEAR = 1e-7
"""An action with a smaller pseudo-count in a state is beyond the log."""


@dataclass(frozen=True, eq=False)
class NetworkValues:
    """The networks that a planner trained in a model, and where the log backs that model."""

    kind: ClassVar[str] = "network"

    critic: Network
    actor: Network
    density: Density
    logged: LoggedStates
    behaviour: BehaviourTree
    known: Bools
    """The actions of which the model can speak."""
    bounds: Floats
    """V is kept between these two."""
    stated: bool
    """The whole model is stated, so it holds beyond the log."""
    cautious: float

    @property
    def states(self) -> States:
        return self.logged.states

    def estimate(self, problem: Problem, states: States) -> Estimates:
        blocks = [
            self._block(part) for part in np.split(states, range(_BLOCK, len(states), _BLOCK))
        ]
        q, near = (np.concatenate(part) for part in zip(*blocks, strict=True))
        backed = ((near > _NEAR) | self.stated) & self.known
        samples = np.where(backed, np.maximum(near.round(), 1), 0)
        logged, place = self.logged, self.logged.places(states)
        return Estimates(
            np.where(backed, q, np.nan),
            samples.astype(np.int64),
            seen=logged.taken[place] & (place >= 0)[:, None],
            behaviour=None if backed.all() else self.behaviour(problem.space, states),
        )

    def _block(self, states: States) -> tuple[Floats, Floats]:
        x = self.density.encoding(states)
        value = self.critic(x).astype(np.float64).clip(*self.bounds)
        return value + self.actor(x), self.density(states).astype(np.float64)

    def stored(self) -> tuple[dict[str, Any], Stored]:
        parts = _ENCODING.dump(self.density.encoding) | _DENSITY.dump(self.density)
        parts |= _LOGGED.dump(self.logged) | self.behaviour.stored() | _REST.dump(self)
        return split(parts | {"critic": self.critic.weights, "actor": self.actor.weights})

    @classmethod
    def restore(cls, problem: Problem, settings: Mapping[str, Any], arrays: Stored) -> Self:
        stored = {**settings, **arrays}
        encoding, behaviour = Encoding(**_ENCODING.load(stored)), BehaviourTree.restore(stored)
        if behaviour is None:
            raise ValueError("it lacks the logged behaviour")
        return cls(
            Network(len(encoding), 1, stored["critic"]),
            Network(len(encoding), len(problem.actions), stored["actor"]),
            Density(encoding, **_DENSITY.load(stored)),
            LoggedStates(**_LOGGED.load(stored)),
            behaviour,
            **_REST.load(stored),
        )
