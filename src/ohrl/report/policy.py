"""The parts of a report that describe a policy, whatever its samples came from."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ohrl.arrays import Ints
from ohrl.learners.learner import learner_sections
from ohrl.logs.summary import LogSummary
from ohrl.pages.blocks import Section
from ohrl.pages.mpl import Canvas
from ohrl.pages.plots import COLOURS, figure, plain_ticks, short
from ohrl.policy.policy import BASES, Policy
from ohrl.problem.labels import spelling
from ohrl.report.hierarchy import hierarchy_section
from ohrl.report.maps import map_sections
from ohrl.words import plural

_MOST_BARS = 30
_MEANINGS = {
    "seen": "The action has samples from this very state.",
    "derived": "Its value comes from other states, through an abstraction or features.",
    "fallback": "No evidence: what the baseline or the log would do, or an untried action.",
    "terminal": "The episode is over, so there is no action.",
}


def policy_sections(
    policy: Policy, log: LogSummary, axes: Sequence[str] | None = None
) -> list[Section]:
    """The hierarchy, the coverage and the policy, which is drawn over the variables `axes`."""
    table = policy.table()
    about = (
        "value is the learner's own estimate for the state, and flatters the policy where samples "
        "are few; margin is the lead over the next best action. policy.csv has every row."
    )
    return [
        hierarchy_section(policy.problem),
        _coverage(policy, log, table),
        *map_sections(policy, log.sample, axes),
        *learner_sections(policy),
        Section("Policy", [about, table]),
    ]


def _coverage(policy: Policy, log: LogSummary, table: pl.DataFrame) -> Section:
    samples, basis = table.to_series(-2), table.to_series(-1)
    states = [int((basis == name).sum()) for name in BASES]
    bases = {"basis": list(BASES), "states": states, "meaning": list(_MEANINGS.values())}
    visited = int(np.count_nonzero(np.bincount(log.moves.source)))
    least = "at least " * (not (log.whole or log.counts))
    summary = (
        f"The log has {plural(log.transitions, 'sample')} from {least}{plural(visited, 'state')}. "
        f"The policy lists {plural(len(table), 'state')}, by why each action was chosen:"
    )

    def draw(canvas: Canvas) -> None:
        left, right = canvas.subplots(1, 2)
        shown = np.sort(np.argsort(-policy.logged, kind="stable")[:_MOST_BARS])
        names = [short(spelling(policy.problem.actions[action])) for action in shown]
        left.barh(range(len(shown)), policy.logged[shown], tick_label=names, color=COLOURS[0])
        left.invert_yaxis()
        left.set(title="Samples of each action", xlabel="samples")
        left.locator_params(axis="x", nbins=4, integer=True)
        plain_ticks(left.xaxis)
        right.bar(*_by_size(samples.filter(basis != "terminal").to_numpy()), color=COLOURS[2])
        right.set(title="Samples behind the chosen action", xlabel="samples", ylabel="states")
        right.locator_params(axis="y", integer=True)
        right.tick_params(axis="x", labelsize=8.5)

    height = max(2.8, 0.2 * min(len(policy.logged), _MOST_BARS) + 0.8)
    plot = figure(draw, "On the right, samples shared from other states count too.", (8.5, height))
    return Section("Coverage", [summary, pl.DataFrame(bases), plot])


def _by_size(samples: Ints) -> tuple[list[str], Ints]:
    names = ["0", "1", "2–9", "10–99", "100–999", "1,000+"]
    return names, np.bincount(np.digitize(samples, [1, 2, 10, 100, 1000]), minlength=len(names))
