"""The result of evaluating a policy on a log, and how it reads in words."""

from dataclasses import dataclass
from math import isfinite
from typing import Literal, TypeAlias

from ohrl.evaluation.weighted import Weighted
from ohrl.words import number, plural

Verdict: TypeAlias = Literal["better", "worse", "cannot tell"]

ASSUMPTION = (
    "This assumes that the logged state held all that drove the decisions. If those who decided "
    "saw more than the log records, no amount of data makes the comparison fair."
)

DISAGREEMENT = (
    "The estimates disagree by more than chance explains, so the intervals were widened to hold "
    "both. The state may leave out something that bears on what follows, such as the kind of unit "
    "or its age; adding it may reconcile them."
)

_MUCH_LACKING = 0.1
_GUESSED = (
    "The policy often takes actions where the log does not. Their worth is only guessed from what "
    "was logged, so go by the intervals."
)

_HEADLINES = {
    "better": "Better: the policy beats {}.",
    "worse": "Worse: the policy does less well than {}.",
    "cannot tell": "Cannot tell whether the policy is better than {}.",
}
_PERSONALISING = {
    "better": "Choosing by the state helps.",
    "worse": "That single action is better than the policy.",
    "cannot tell": "The log does not show that choosing by the state helps.",
}


def verdict_of(low: float, high: float) -> Verdict:
    """The verdict on a gain with this interval."""
    return "better" if low > 0 else "worse" if high < 0 else "cannot tell"


def headline(verdict: Verdict, against: str = "the logged behaviour") -> str:
    """A verdict as a sentence."""
    return _HEADLINES[verdict].format(against)


@dataclass(frozen=True)
class Gain:
    """One way of acting beside another, with the 95% interval of the difference."""

    name: str
    value: float
    against_value: float
    gain: float
    low: float
    high: float
    verdict: Verdict

    def __str__(self) -> str:
        return f"{number(self.gain)} ({interval(self.low, self.high)})"


@dataclass(frozen=True, kw_only=True)
class OffPolicy:
    """A policy's expected discounted return, estimated from a log. Intervals are at 95%."""

    value: float
    low: float
    high: float
    logged_value: float
    """The same estimator, applied to the logged behaviour."""
    against_value: float | None
    """The same for the other policy, if the gain is over one."""
    verdict: Verdict
    """`better` or `worse` if the interval of the gain leaves out 0."""
    gain: float
    """`value` less `against_value`, or else less `logged_value`."""
    gain_low: float
    gain_high: float
    over_single_action: Gain
    """The gain over the best policy that takes one action wherever it is allowed."""
    over_baseline: Gain | None
    """The gain over the problem's `baseline` rule."""
    derived: dict[str, Gain]
    """In a report, the gain over the log of a rule made from the policy, by its name."""
    confounding: float | None
    """For a verdict on single decisions: the share of the unexplained variance, of both decisions
    and outcomes, that an unlogged cause would need to explain to overturn it."""
    effective_samples: float
    """The number of equally weighted transitions that would be as informative."""
    without_evidence: float
    """The share of the policy's discounted visits where its action has no sample to score it."""
    importance_sampling: Weighted | None
    doubly_robust: Weighted | None
    estimates_disagree: bool
    """`doubly_robust` clearly contradicts `value`, so the intervals were widened toward it."""
    adjusted_for: list[str]
    """What had to be added to the state, such as `the step number` or `the calendar`."""
    model: str
    """`counts`, or `features` where states do not recur."""
    start: Literal["first states", "all rows"]
    """The start distribution: the episodes' first states, or the states of all the rows."""
    transitions: int
    """Those that were scored."""
    scored: Literal["all", "a third", "sample"]
    """How much of a long log was scored: all of it, a third of its episodes, or its `sample`."""
    sample: str | None
    """What the sample of a long log is, in words."""
    episodes: int | None
    groups: int | None
    unknown_outcomes: int
    cross_fitted: bool
    """The log holds the policy's own rows, so each part scored a policy learned without it."""
    history_known: bool
    """The policy keeps a record of the rows that it was fitted on."""
    left_out: int
    """The transitions set aside because the policy was fitted on them, or on their episodes."""

    def __str__(self) -> str:
        checks = [f"{name}: {_weighted(estimate)}." for name, estimate in self.checks().items()]
        return "\n".join(
            [self.headline(), *self.result(), *self.basis(), *checks, self.assumption()]
        )

    def headline(self) -> str:
        """The verdict, as a sentence."""
        if self.against_value is None:
            return headline(self.verdict)
        return headline(self.verdict, "the other policy")

    def result(self) -> list[str]:
        """The values and the gains."""
        single, other = self.over_single_action, self.against_value
        said = [
            f"The policy is worth {number(self.value)} ({interval(self.low, self.high)}), "
            + ("" if other is None else f"the other policy {number(other)}, ")
            + f"and the logged behaviour {number(self.logged_value)}.",
            f"The gain is {number(self.gain)} ({interval(self.gain_low, self.gain_high)}).",
            f"Over the best single action, {single.name} wherever it is allowed, it is {single}. "
            + _PERSONALISING[single.verdict]
            if single.gain
            else f"It is worth the same as the best single action, {single.name}.",
        ]
        if self.over_baseline:
            said.append(f"Over the problem's baseline rule it is {self.over_baseline}.")
        if self.adjusted_for:
            said.append(
                f"The log changes with {' and '.join(self.adjusted_for)}, which the state leaves "
                "out, so the estimate is adjusted for that."
            )
        said += [_GUESSED] * (self.without_evidence > _MUCH_LACKING)
        return said + [DISAGREEMENT] * self.estimates_disagree

    def basis(self) -> list[str]:
        """What the values mean, and what they rest on."""
        start = f"the states of all {plural(self.transitions, 'row')}"
        if self.episodes is not None:
            start = f"the first states of {plural(self.episodes, 'episode')}"
        if self.groups is not None:
            start += f" in {plural(self.groups, 'group')}"
        said = [
            f"Values are expected discounted returns from {start}.",
            f"The effective sample size is {self.effective_samples:,.0f} of "
            f"{plural(self.transitions, 'transition')}, and {self.without_evidence:.1%} of the "
            "policy's visits lack evidence for its action. The intervals allow for no outcome "
            "worse than those in the log.",
        ]
        if self.scored == "sample":
            said.append(f"The estimate rests on {self.sample}.")
        elif self.sample:
            part = "Every transition" if self.scored == "all" else "A random third of the log"
            said.append(
                f"{part} was scored. The checks on time, on what the steps of an episode share, "
                f"and by weighted episodes used {self.sample}."
            )
        if self.unknown_outcomes:
            said.append(
                f"The outcome of {plural(self.unknown_outcomes, 'transition')} is unknown, and is "
                "taken to be like the known ones with the same state and action."
            )
        if self.cross_fitted:
            said.append(
                "The policy was fitted on rows of this log, so the estimate is cross-fitted: each "
                "part of the log scored a policy learned in the same way from the other parts."
            )
        if self.left_out:
            said.append(
                f"Another {plural(self.left_out, 'transition')} went unused, because the policy "
                "was fitted on them or on their episodes."
            )
        if self.model == "features":
            said.append("Few states recur, so outcomes and decisions are modelled by regression.")
        return said

    def checks(self) -> dict[str, Weighted]:
        """The estimates that stand beside the main one and apply to this log, by name."""
        named = {
            "Weighted importance sampling": self.importance_sampling,
            "Doubly robust": self.doubly_robust,
        }
        return {
            name: each for name, each in named.items() if each and self.episodes != self.transitions
        }

    def assumption(self) -> str:
        """What no log can test, and how far it would have to fail."""
        said = [ASSUMPTION]
        if self.confounding is not None:
            share = f"{100 * self.confounding:.2g}%" if self.confounding < 0.99 else "nearly all"
            said.append(
                f"To overturn this verdict, an unlogged cause would have to explain {share} of "
                "what the state leaves unexplained, of both the decisions and the outcomes."
            )
        if not self.history_known:
            said.append("It also assumes that the policy was not chosen by studying these rows.")
        return " ".join(said)


def interval(low: float | None, high: float | None) -> str:
    """A 95% interval, which may lack either end."""
    if low is None or high is None or not (isfinite(low) or isfinite(high)):
        return "too little evidence for an interval"
    if not isfinite(low) or not isfinite(high):
        return f"at least {number(low)}" if isfinite(low) else f"at most {number(high)}"
    return f"95% interval {number(low)} to {number(high)}"


def _weighted(estimate: Weighted) -> str:
    support = plural(round(estimate.effective_episodes), "effective episode")
    return f"{number(estimate.value)} ({interval(estimate.low, estimate.high)}; {support})"
