"""What a simulator can tell about a freshly learned policy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ohrl.arrays import Floats, States
from ohrl.evaluation.curve import Curve, in_sample, learning_curve
from ohrl.evaluation.exact import Exact, trusted_yardstick
from ohrl.evaluation.simulated import Simulated, simulate
from ohrl.evaluation.verdict import Gain, headline, verdict_of
from ohrl.logs.log import Log
from ohrl.logs.rewards import has_signal
from ohrl.options import EPISODES
from ohrl.policy.policy import Policy
from ohrl.policy.rule import Rule, certain
from ohrl.problem.problem import Problem
from ohrl.words import number, plural

_STEPS_PER_SAMPLE = 2
"""The most steps of evaluation for each step of learning, unless episodes are asked for."""
_FEWEST_EPISODES = 10
"""If that limit leaves fewer episodes, their mean is too rough to lead the result."""
_RULE_SHARE = 0.25
"""Of those, the share that is kept for a short rule which cannot be valued exactly."""
_NO_SIGNAL = (
    "No reward signal was seen: every sample paid the same, so the policy is arbitrary. "
    "Give more samples, a `baseline` that earns something, or a reward for progress."
)


@dataclass(frozen=True)
class Trial:
    """A policy's exact value, simulated value and learning curve; None where not measured."""

    samples: int
    exact: Exact | None
    simulated: Simulated | None
    curve: Curve | None
    limited: bool = False
    """The default limit on steps ended the evaluation."""
    rule: Exact | Simulated | None = None
    """The short rule's value: exact if possible; simulated, unless episodes were asked for."""
    baseline: Gain | None = None
    """The gain over the problem's `baseline`: exact if possible, and otherwise simulated."""
    signal: bool = True
    """Whether the samples' rewards could tell one policy from another."""

    @property
    def steps(self) -> int:
        """The simulator steps that evaluation cost, apart from the samples."""
        return sum(
            each.steps for each in (self.simulated, self.rule) if isinstance(each, Simulated)
        )

    def sentences(self) -> list[str]:
        """The result in words, the main one first."""
        opening = f"From {plural(self.samples, 'sample')}, the policy"
        if self.exact:
            said = [f"{opening} is worth {self.exact}."]
        elif self.simulated and self.limited and self.simulated.episodes < _FEWEST_EPISODES:
            few = plural(self.simulated.episodes, "episode")
            said = [f"{opening} was learned, but {few} cannot show its worth."]
        elif self.simulated:
            horizon = self.simulated.horizon
            within = f" in the first {plural(horizon, 'step')}" if horizon else ""
            by = f"judged by {plural(self.simulated.episodes, 'episode')}"
            said = [f"{opening} is worth about {number(self.simulated.value)}{within}, {by}."]
        else:
            said = [f"{opening} was learned but not evaluated."]
        if gain := self.baseline:
            equal = self.exact and not gain.gain
            verdict = "It equals the baseline." if equal else headline(gain.verdict, "the baseline")
            lead = f"exactly {number(gain.gain)}" if self.exact else str(gain)
            worth = f"The baseline is worth {number(gain.against_value)}, and the gain is {lead}."
            said.append(f"{verdict} {worth}")
        if self.simulated:
            cost = f"Evaluation took {plural(self.steps, 'further simulator step')}."
            more = " For a closer estimate, give --episodes." * (self.limited and not self.exact)
            said += [str(self.simulated), cost + more]
        if not self.signal:
            said.insert(0, _NO_SIGNAL)
        return said


def trial(
    policy: Policy,
    problem: Problem,
    log: Log,
    learn: Callable[[Log], Policy] | None,
    episodes: int | None,
    seed: int,
    rule: Rule | None = None,
) -> Trial:
    """Evaluate in the simulator, and exactly if its model is known. `learn` asks for a curve."""
    yardstick = trusted_yardstick(problem, lambda: log)
    exact = yardstick(policy) if yardstick else None
    short: Exact | Simulated | None = yardstick(rule) if yardstick and rule else None
    baseline = None if problem.baseline is None else Rule(policy.problem, _baseline_chances, "")
    against = None if yardstick else baseline
    simulated: Simulated | None
    if episodes is None:
        most, reserved = _STEPS_PER_SAMPLE * len(log), _RULE_SHARE * bool(rule and not short)
        simulated = simulate(
            policy, problem, EPISODES, seed, most * (1 - reserved) / (1 + bool(against)), against
        )
        if rule and reserved and most > simulated.steps:
            short = simulate(rule, problem, simulated.episodes, seed, most - simulated.steps)
    else:
        simulated = simulate(policy, problem, episodes, seed, against=against) if episodes else None
    gain = simulated.against if simulated else None
    if yardstick and exact and baseline:
        gain = _exact_gain(exact.value, yardstick(baseline).value)
    simulated, curve = simulated and replace(simulated, against=None), None
    if learn and yardstick:
        curve = learning_curve(log, learn, policy, lambda early: yardstick(early).value)
    elif learn:
        curve = learning_curve(log, learn, policy, in_sample(policy, log))
    limited = episodes is None and simulated is not None and simulated.episodes < EPISODES
    return Trial(len(log), exact, simulated, curve, limited, short, gain, has_signal(log))


def _baseline_chances(problem: Problem, states: States) -> Floats:
    """The baseline's action probabilities; uniform over the allowed ones where it gives none."""
    action, allowed = problem.equations.baseline_actions(states), problem.allowed(states)
    chances = np.where(action[:, None] < 0, allowed, certain(problem, action))
    return np.asarray(chances / np.maximum(chances.sum(axis=1, keepdims=True), 1))


def _exact_gain(value: float, other: float) -> Gain:
    """The gain between two exact values: its interval has no width, and rounding is no gain."""
    gain = 0.0 if np.isclose(value, other, rtol=1e-9) else value - other
    return Gain("", value, other, gain, gain, gain, verdict_of(gain, gain))
