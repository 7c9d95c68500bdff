"""The report of a run in a simulator."""

from collections.abc import Sequence
from math import isfinite

import numpy as np

from ohrl.evaluation.curve import Curve
from ohrl.evaluation.exact import shown_score
from ohrl.evaluation.simulated import Simulated
from ohrl.evaluation.trial import Trial
from ohrl.logs.log import Log
from ohrl.logs.summary import LogSummary
from ohrl.pages.blocks import Block, Facts, Notes, Section
from ohrl.pages.mpl import Canvas
from ohrl.pages.page import Page
from ohrl.pages.plots import GREY, figure, plain_ticks
from ohrl.policy.policy import Policy
from ohrl.policy.short_rule import ShortRule
from ohrl.report.policy import policy_sections
from ohrl.report.short_rule import rule_section
from ohrl.words import number

_IN_SAMPLE = (
    "Values are estimated from the whole log, from the states in which its episodes begin, at no "
    "cost in simulator steps. They are rough, and may flatter the later policies."
)


def trial_page(
    policy: Policy,
    log: Log,
    trial: Trial,
    sampler: str,
    axes: Sequence[str] | None,
    rule: ShortRule | None,
) -> Page:
    """The result, the short rule, the learning curve, the hierarchy, and the policy."""
    headline, *rest = trial.sentences()
    facts = [("samples", f"{len(log):,}"), ("sampler", sampler), ("γ", str(policy.problem.gamma))]
    if (exact := trial.exact) and exact.score is not None and exact.wandering is not None:
        facts.insert(0, ("score", shown_score(exact.score)))
        rest.append(
            f"The score is 1 for the optimum, and 0 for a value of {number(exact.wandering)}: a "
            "step's median reward forever. Exact values come from the model that the simulator "
            "publishes, which learning never sees."
        )
    curve = [_curve(trial.curve, trial)] if trial.curve else []
    opening: list[Block] = [Facts(facts), " ".join(rest), Notes(policy.notes)]
    title = f"ohrl run: {policy.problem.name}"
    short = [rule_section(rule, _rule_worth(trial))] if rule else []
    return Page(
        title,
        headline,
        opening,
        [*short, *curve, *policy_sections(policy, LogSummary(log, len(log)), axes)],
    )


def _rule_worth(trial: Trial) -> list[Block]:
    """The short rule's value beside the full policy's, or a warning that it was not measured."""
    own, full = trial.rule, trial.exact or trial.simulated
    if own is None or full is None:
        return [
            "No simulator step was spent on the short rule, which may be much worse than the full "
            "policy. To see its value, give policy.sql to `ohrl evaluate`."
        ]
    said = str(own) if isinstance(own, Simulated) else f"The short rule is worth {own}."
    return [Facts([("short rule", number(own.value)), ("full policy", number(full.value))]), said]


def _curve(curve: Curve, trial: Trial) -> Section:
    exact, simulated = trial.exact, trial.simulated

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        axes.plot(
            curve.samples,
            curve.values,
            marker="o",
            markersize=4,
            label="policy" if exact else "estimate",
        )
        if exact and isfinite(exact.optimum):
            axes.axhline(exact.optimum, color=GREY, linestyle="--", linewidth=1, label="optimum")
        elif simulated:
            reach = simulated.value - (simulated.value if simulated.low is None else simulated.low)
            axes.errorbar(
                trial.samples, simulated.value, reach, fmt="s", capsize=4, label="simulator"
            )
        axes.legend()
        axes.set(xscale="log", xlabel="samples", ylabel="value")
        plain_ticks(axes.xaxis)

    how = "Values are exact." if exact else _IN_SAMPLE
    gaps = "" if np.isfinite(curve.values).all() else " A gap is a policy that may never end."
    caption = f"The policy learned from the first samples of this log. {how}{gaps}"
    return Section("Learning curve", [figure(draw, caption)])
