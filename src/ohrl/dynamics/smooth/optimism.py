"""What a planner hopes of the steps that few samples back, so that its policy goes to try them.

A step with a pseudo-count of n earns a bonus that grows as log(1 / n), as in maximum-entropy
exploration (Hazan et al. 2019). Beyond the log a path halts, and is worth the mean reward and the
bonus for ever, as in R-max (Brafman and Tennenholtz 2002). While no step has done better than
another, paths go much farther, so that the policy keeps going once it has left the log.
"""

from dataclasses import dataclass

import numpy as np

from ohrl.arrays import Floats
from ohrl.dynamics.model import Successors
from ohrl.dynamics.smooth.model import FEW, LAST_REWARD, SmoothModel
from ohrl.dynamics.smooth.returns import effective_horizon
from ohrl.logs.log import Log
from ohrl.logs.rewards import has_signal

_FAINT, _PLENTY = 1e-10, 100
"""The counts at which the bonus would reach a typical reward, and past which it fades out."""


@dataclass(frozen=True)
class Optimism:
    """The terms on which a planner explores."""

    typical: float
    """The rewards' mean size; about their mean, unless an ending may cut them short."""
    half_count: float
    """The pseudo-count at which half the paths halt."""
    halted_value: float
    """What those are worth."""

    @classmethod
    def of(cls, log: Log) -> "Optimism":
        """The terms after these samples."""
        mean, few = log.reward.mean(), FEW if has_signal(log) else _FAINT
        ends = log.problem.terminal is not None or log.terminated.any() or not np.ptp(log.reward)
        typical = float(np.abs(log.reward - (not ends) * mean).mean()) or 1.0
        hoped = mean + typical * float(_bonus(np.zeros(()), few))
        return cls(typical, few, hoped * effective_horizon(log.problem))

    def rewards(self, model: SmoothModel, found: Successors) -> Floats:
        """With the bonus. A novel ending may pay the most that any ending has paid or cost."""
        reward = found.reward + self.typical * _bonus(found.samples, self.half_count)
        if last := model.results.get(LAST_REWARD):
            ended, most = found.terminated, np.abs(last.logged).max()
            reward[ended] += (most - found.reward[ended]) * model.ending_novelty(
                found.before[ended]
            )
        return reward


def _bonus(samples: Floats, few: float) -> Floats:
    return np.asarray(np.log1p(_PLENTY / (samples + few)) / np.log(_PLENTY / _FAINT))
