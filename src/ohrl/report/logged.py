"""The report of a fit to a log: the verdict, where the policy differs, and the audit."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from ohrl.errors import notes
from ohrl.evaluation.candidates import Candidate, Training, learn_fold
from ohrl.evaluation.estimator import Shrink
from ohrl.evaluation.fingerprint import is_of_counts
from ohrl.evaluation.offline import estimate
from ohrl.evaluation.verdict import OffPolicy, headline, interval
from ohrl.learners.short_rule.shorten import shorten
from ohrl.logs.summary import LogSummary
from ohrl.options import Options
from ohrl.pages.blocks import Block, Facts, Notes, Section
from ohrl.pages.mpl import Canvas
from ohrl.pages.page import Page
from ohrl.pages.plots import COLOURS, GREY, figure
from ohrl.parallel import Workers
from ohrl.policy.policy import Policy
from ohrl.policy.short_rule import ShortRule
from ohrl.report.differences import differences_section
from ohrl.report.policy import policy_sections
from ohrl.report.short_rule import rule_section
from ohrl.words import number

_RULE = "the short rule"
_Rows = dict[str, tuple[float, float | None, float | None]]


def log_page(
    policy: Policy,
    summary: LogSummary,
    options: Options,
    workers: Workers,
    audit: Sequence[tuple[str, Sequence[str]]] = (),
    axes: Sequence[str] | None = None,
    rule: ShortRule | None = None,
) -> Page:
    """The page for a policy fitted on this log. `audit` holds headings with their sentences.

    The short `rule` is valued as the policy is: it is made again from each fold's policy.
    """
    log, fingerprint = summary.sample, policy.fitted["log"]
    counted = is_of_counts(fingerprint)
    relearn = partial(learn_fold, options, counted)
    training = Training(np.ones(len(log), dtype=bool), fingerprint["transitions"], relearn, counted)
    shrink: Shrink = 0 if options.shrink == 0 else "auto"
    opening: list[Block]
    worth: list[Block] = []
    try:
        result = estimate(
            Candidate(policy, training),
            summary,
            derived={_RULE: shorten} if rule else {},
            shrink=shrink,
            seed=options.seed,
            workers=workers,
        )
    except Exception as error:  # any learner may fail on part of a log; the policy itself stands
        notes.warning(reason := f"the policy's value could not be estimated: {error}")
        title = headline("cannot tell")
        opening, estimates = [Notes([reason, *policy.notes])], []
    else:
        title, estimates = result.headline(), [_gains(result), _estimates(result)]
        worth = _rule_worth(result) if rule else []
        opening = [
            _facts(result),
            " ".join(result.result()),
            Notes([result.assumption(), *policy.notes]),
        ]
    audited = [Section(f"Audit: {heading.lower()}", said) for heading, said in audit]
    sections = [rule_section(rule, worth)] if rule else []
    sections += [differences_section(policy, summary), *estimates, *audited]
    sections += policy_sections(policy, summary, axes)
    return Page(f"ohrl fit: {policy.problem.name}", title, opening, sections)


def _facts(result: OffPolicy) -> Facts:
    return Facts(
        [
            ("verdict", result.verdict),
            ("policy", number(result.value)),
            ("logged behaviour", number(result.logged_value)),
            ("effective samples", f"{result.effective_samples:,.0f}"),
            ("visits without evidence", f"{result.without_evidence:.1%}"),
        ]
    )


def _rule_worth(result: OffPolicy) -> list[Block]:
    own = result.derived[_RULE]
    values = {
        "short rule": own.value,
        "full policy": result.value,
        "logged behaviour": result.logged_value,
    }
    said = (
        f"On rows that it was not made from, the short rule gains {own} over the logged behaviour: "
        f"{own.verdict}. The full policy gains {number(result.gain)}."
    )
    return [Facts([(name, number(value)) for name, value in values.items()]), said]


def _gains(result: OffPolicy) -> Section:
    single = result.over_single_action
    rows: _Rows = {
        "policy over the logged behaviour": (result.gain, result.gain_low, result.gain_high)
    }
    gains = {
        f"policy over always {single.name}": single,
        "policy over the baseline rule": result.over_baseline,
        **{f"{name} over the logged behaviour": gain for name, gain in result.derived.items()},
    }
    rows |= {name: (gain.gain, gain.low, gain.high) for name, gain in gains.items() if gain}
    about = (
        f"Always {single.name} is the best of the policies that take one action wherever it is "
        "allowed. Only a gain over that shows that it pays to choose by the state."
    )
    return Section("The gains", [*_intervals(rows, "gain", 0, "no gain"), about])


def _estimates(result: OffPolicy) -> Section:
    rows: _Rows = {"By state visits": (result.value, result.low, result.high)}
    rows |= {name: (e.value, e.low, e.high) for name, e in result.checks().items()}
    about = (
        "The verdict rests on the first estimate, which is doubly robust and weights each step by "
        "the policy's visits to its state. The others weight whole episodes, so they do not need "
        "the state to hold all that bears on what follows, but they are noisy in long episodes."
    )
    shown = [*_intervals(rows, "value", result.logged_value, "the logged behaviour"), about]
    return Section("The estimate", [" ".join(result.basis()), *(shown if result.checks() else [])])


def _intervals(rows: _Rows, quantity: str, line: float, meaning: str) -> list[Block]:
    """A plot and a table of estimates. A bar without an end runs to the edge, in grey."""

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        axes.axvline(line, color=GREY, linestyle="--", linewidth=1)
        ends = np.array(list(rows.values()), dtype=float)
        axes.plot(np.where(np.isfinite(ends), ends, line), np.zeros(ends.shape), alpha=0)
        edges = axes.get_xlim()
        for place, (value, *bar) in enumerate(ends):
            colour = COLOURS[0] if np.isfinite(bar).all() else GREY
            axes.plot(np.clip(bar, *edges), [place, place], color=colour, linewidth=2)
            axes.plot(value, place, "o", color=COLOURS[0])
        axes.set_yticks(range(len(rows)), list(rows), parse_math=False)
        axes.set(xlim=edges, ylim=(len(rows) - 0.5, -0.5), xlabel=quantity)

    caption = f"Bars are 95% intervals. The dashed line is {meaning}."
    table = pl.DataFrame(
        [(name, value, interval(low, high)) for name, (value, low, high) in rows.items()],
        schema=["estimate", quantity, "uncertainty"],
        orient="row",
    )
    return [figure(draw, caption, (8.5, 0.9 + 0.4 * len(rows))), table]
