"""What an estimator gives. Intervals and the verdict are a later stage, the same for all."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from ohrl.arrays import Floats
from ohrl.evaluation.choices import Choices
from ohrl.evaluation.sample import Sample

Shrink: TypeAlias = Literal["auto"] | float


@dataclass(frozen=True, eq=False)
class Score:
    """The value of one way of acting, and what each transition contributed to it."""

    value: float
    values: Floats
    """By context: V(s)."""
    visits: Floats
    """By transition: the policy's discounted visits to its state, shared among the rows there."""
    ratio: Floats
    """By transition: π(a | s) / b(a | s)."""
    weight: Floats
    """By transition: how far the value rises with its outcome."""
    outcome: Floats
    """By transition: r + γV(s′)."""
    expected: Floats
    """By transition: Q(s, a)."""
    influence: Floats
    """By transition: how far the value falls, to first order, when it is left out."""
    hidden_variance: Floats
    """By transition: the variance that its residual hides, since it helped to fit Q(s, a)."""
    unknown: Floats
    """By context and action: the visits on which the log is silent. They were valued as logged."""
    unsampled: float = 0.0
    """The visits with no sample by chance."""
    slack: Floats | float = 0.0
    """By context: how much those may gain or lose, beyond being valued as logged."""
    fringe: Floats | float = 0.0
    """By transition: the visits to states so thinly sampled that only the model speaks for them."""
    adrift: bool = False
    """The policy moves on to states unlike any that were logged, so the value is a guess."""


class Models(Protocol):
    """What an estimator has learned of the logged behaviour."""

    @property
    def sample(self) -> Sample: ...

    @property
    def behaviour(self) -> Floats:
        """By context and action: the logged behaviour's probabilities."""

    @property
    def reward(self) -> Floats:
        """By transition: the reward, with unknown ones made up for."""

    @property
    def mean_reward(self) -> Floats:
        """By transition: the reward that was to be expected."""

    @property
    def logged(self) -> Score:
        """The score of the logged behaviour."""


class Estimator(Models, Protocol):
    """Models of one sample, which score any number of ways of acting."""

    def __init__(self, sample: Sample, shrink: Shrink, seed: int) -> None: ...

    @staticmethod
    def suits(sample: Sample) -> bool:
        """Whether it is the estimator for this sample, unless an earlier one is."""
        ...

    def score(self, choices: Choices) -> Score:
        """The score of acting in this way."""
        ...
