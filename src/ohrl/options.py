"""The options and defaults that are shared by the Python API and the command line."""

from dataclasses import dataclass, fields
from math import inf
from numbers import Real
from typing import Any, ClassVar, Literal

from ohrl.errors import InputError, unknown
from ohrl.registry import LEARNERS

SAMPLER = "directed"
"""The default sampler."""

SAMPLES = 20_000
"""The most samples that `run` takes by default."""

LEAVES = 8
"""The most cases that a short rule tells apart by default."""

EPISODES = 100
"""How many episodes an evaluation in the simulator takes by default."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """How a policy is learned.

    Args:
        learner: `auto` chooses one of `lspi`, `model` and `trees`; `ralp` is the other.
        untried: `avoid` never recommends an action without evidence; `zero` values it at 0.
        shrink: The correction for small samples: `auto`, or pseudo-samples; 0 turns it all off.
        inhibited: Keep the policy to the rules and the hierarchy. Turn off only for ablations.
        abstract: Share samples across the variables that tasks call irrelevant.
        psi: RALP's bound on the L1 norm of the weights: `auto` or a number.
        relevance: Where RALP must be accurate: `uniform`, `hierarchy`, `occupancy`, an expression.
        reweight: Make RALP's relevance count per volume of the state space, not per sample.
        smoothing: Nearest samples that RALP averages: `auto` or a number; 0 is the paper's LP.
        seed: Seeds everything random.
    """

    learner: Any = "auto"
    untried: Literal["avoid", "zero"] = "avoid"
    shrink: Literal["auto"] | float = "auto"
    inhibited: bool = True
    abstract: bool = True
    psi: Literal["auto"] | float = "auto"
    relevance: Any = "uniform"
    reweight: bool = False
    smoothing: Literal["auto"] | int = "auto"
    seed: int = 0
    draft: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.learner) and str(self.learner) not in LEARNERS:
            raise unknown("learner", self.learner, LEARNERS)
        if self.untried not in ("avoid", "zero"):
            raise unknown("value of `untried`", self.untried, ["avoid", "zero"])
        for name, value in (("shrink", self.shrink), ("psi", self.psi)):
            if value != "auto" and not (isinstance(value, Real) and 0 <= float(value) < inf):
                raise InputError(f'`{name}` is "auto" or a finite number from 0 up, not {value!r}')
        if self.smoothing != "auto":
            check_count("smoothing", self.smoothing, 0)
        check_count("seed", self.seed, 0)

    @classmethod
    def of(cls, **options: Any) -> "Options":
        """Options from keyword arguments, naming any unknown one."""
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise unknown("option", name, known)
        return cls(**options)

    def require_used(self) -> "Options":
        """These options, or an error if one was set that only another learner reads."""
        others = [] if callable(self.learner) else LEARNERS.keys() - {self.learner}
        for learner in others:
            for name in LEARNERS[learner].options:
                value, default = getattr(self, name), getattr(Options, name)
                if not isinstance(value, type(default)) or value != default:
                    raise InputError(f"`{name}` has no effect without --learner {learner}")
        return self


class Draft(Options):
    """The options for a fold of a cross-fit, in which a slow learner may do less work.

    One that does so sets `fitted["draft"]`, and the intervals then allow for a better policy.
    """

    draft = True


def check_count(name: str, value: Any, least: int) -> None:
    """Refuse an argument that is not a whole number of at least `least`."""
    if not hasattr(value, "__index__") or value < least:
        raise InputError(f"`{name}` is a whole number from {least} up, not {value!r}")
