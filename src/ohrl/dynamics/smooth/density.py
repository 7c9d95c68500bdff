"""Pseudo-counts: how often each action was taken near a state, by a Gaussian kernel."""

from dataclasses import dataclass

import numpy as np

from ohrl.arrays import States
from ohrl.dynamics.smooth.inputs import Encoding
from ohrl.dynamics.smooth.process import Singles
from ohrl.logs.log import Log

_MOST_CENTRES = 200
_WIDTH = 0.25
"""The kernel's width along each input, in standard deviations, over the root of their number."""


@dataclass(frozen=True)
class Density:
    """Logged states, each the farthest from those before it, and the steps that each stands for."""

    encoding: Encoding
    centres: Singles
    """In units of the kernel's width."""
    counts: Singles
    """A row per centre, and a column per action."""

    @classmethod
    def of(cls, encoding: Encoding, log: Log) -> "Density":
        """The density of these steps."""
        points = _scaled(encoding, log.states[log.source])
        distance, nearest = np.full(len(points), np.inf), np.zeros(len(points), dtype=np.int64)
        chosen: list[int] = []
        while len(chosen) < _MOST_CENTRES and distance.max(initial=0) > 0.1:
            chosen.append(int(distance.argmax()))
            apart = np.square(points - points[chosen[-1]]).sum(axis=1)
            nearest[apart < distance], distance = len(chosen) - 1, np.minimum(apart, distance)
        counts = np.zeros((len(chosen), len(log.problem.actions)), np.float32)
        np.add.at(counts, (nearest, log.action), 1)
        return cls(encoding, points[chosen], counts)

    def __call__(self, states: States) -> Singles:
        """The pseudo-count of each action (column) in each state (row)."""
        points = _scaled(self.encoding, states)
        exponent = points @ self.centres.T
        exponent -= np.square(points).sum(axis=1, keepdims=True) / 2
        exponent -= np.square(self.centres).sum(axis=1) / 2
        return np.asarray(
            np.exp(exponent.clip(-50, np.inf, out=exponent), out=exponent) @ self.counts
        )


def _scaled(encoding: Encoding, states: States) -> Singles:
    return encoding(states) / np.float32(_WIDTH * np.sqrt(max(len(encoding), 1)))
