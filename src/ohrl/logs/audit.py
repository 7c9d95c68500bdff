"""What a log shows about itself and about its problem, in sentences that name the rows."""

from dataclasses import dataclass, replace

import numpy as np

from ohrl.arrays import Floats, group, sum_by
from ohrl.errors import listed
from ohrl.logs.counts import Counts
from ohrl.logs.findings import CAUSES, Examples, Findings
from ohrl.logs.log import Log, Transitions
from ohrl.logs.read import ReadReport
from ohrl.logs.rewards import sample_weights
from ohrl.problem.space import Variable
from ohrl.words import number, plural

_FEW = 5
_MOST_SENTENCES = 12
_NEVER_LEFT = "{states} reached, not terminal and never left: {rows}."
_STUCK = (
    "{transitions} into a state that is not terminal and allows no action, which `fit` refuses: "
    "{rows}."
)


@dataclass(frozen=True)
class Finding:
    """How many faults of one sort there are, and what to say about them."""

    count: int
    sentences: list[str]


def contents(log: Log, transitions: int, found: Findings) -> list[str]:
    """The tables, their columns, and what became of their rows. `log` may be a sample."""
    rewards = (
        f"Rewards run from {number(found.lowest)} to {number(found.highest)}, with mean "
        f"{number(found.paid / found.known)}."
    )
    if not isinstance(report := log.reading, ReadReport):
        return [f"{plural(transitions, 'transition')}.", rewards]
    layout = report.layout
    files = layout.names[0] if len(layout.names) == 1 else plural(len(layout.names), "table")
    shape = "step, whose next state is in the next row" if layout.stepwise else "transition"
    shape = "decision of its own" if layout.single else shape
    mapped = {k: " ".join(text.split()) for k, text in {**layout.columns, **layout.guessed}.items()}
    columns = [
        text if text == key.removeprefix("state.").replace("state.", "") else f"{key} = {text}"
        for key, text in mapped.items()
    ]
    order = "by time" if layout.clock else "in the order of the rows"
    rows = plural(report.tally.totals["rows"], "row")
    if stages := log.problem.log.stages:
        rows, shape = plural(report.tally.totals["episodes"], "row"), "whole episode"
        columns = [f"action {k} = {stage.action}" for k, stage in enumerate(stages, 1)]
        order = "by stage"
    return [
        f"{rows} of {files} gave {plural(transitions, 'transition')}. Each row is a {shape}."
        + f" Steps are taken {order}." * layout.ordered,
        f"Columns: {'; '.join(columns)}.",
        *(report.fate(key) + "." for key in report.tally.fates),
        *[report.gaps + "."] * bool(report.gaps),
        rewards,
    ]


def endings(log: Log, found: Findings) -> list[str]:
    """How many episodes end, and how many are only cut off."""
    ended, cut, total = found.ended, found.cut, found.lengths.total()
    if total:
        lengths, times = np.array(sorted(found.lengths.items())).T
        span = plural(int(lengths[-1]), "step")
        if len(lengths) > 1:
            middle = np.searchsorted(times.cumsum(), [(total - 1) // 2, total // 2], "right")
            span = f"{lengths[0]:,} to {span} (median {lengths[middle].mean():,g})"
        episodes = plural(total, "episode")
        sentences = [f"{episodes} of {span}: {ended:,} terminated and {cut:,} cut off."]
    else:
        sentences = [
            f"The log has no episodes. Of its transitions, {ended:,} are terminated and {cut:,} "
            "cut off. Values are averaged over the states of all its rows."
        ]
    if not ended and log.problem.gamma == 1 and not log.problem.horizon:
        sentences.append("Nothing terminates and gamma is 1, so returns may have no bound.")
    return sentences


def broken_chains(log: Log, found: Findings) -> Finding:
    """The transitions that start elsewhere than the one before them arrived."""
    if log.episode is None or (isinstance(log.reading, ReadReport) and log.reading.layout.stepwise):
        return Finding(0, [])
    if found.first_jump is None:
        return Finding(0, ["Every step starts where the one before it arrived."])
    sentence = (
        f"{plural(found.jumps.count, 'broken chain')}, where steps may be missing: "
        f"{name_rows(log, found.jumps)}. {found.first_jump[1]}"
    )
    return Finding(found.jumps.count, [sentence])


def rule_breaks(log: Log, found: Findings) -> Finding:
    """The transitions whose action was not allowed, by cause and action."""
    if not len(log.problem.conditions) and log.mask is None:
        return Finding(0, [])
    if not (count := sum(each.count for each in found.breaks.values())):
        return Finding(0, ["No row breaks a rule."])
    sentences = [
        f"{log.problem.actions[action]!r} is taken {plural(rows.count, 'time')} {CAUSES[cause]}: "
        f"{name_rows(log, rows)}."
        for (cause, action), rows in sorted(found.breaks.items())
    ]
    lead = f"{plural(count, 'rule break')}. The policy keeps to the rules whatever the log did."
    return Finding(count, [lead, *shortened(sentences)])


def baseline_breaks(log: Transitions) -> list[str]:
    """A sentence on the rows in which the problem's `baseline` would take an action not allowed."""
    if (problem := log.problem).baseline is None:
        return []
    rows = log.rows_by_pair().sum(axis=1)
    states, rows = log.states[rows > 0], rows[rows > 0]
    action = problem.equations.baseline_actions(states)
    barred = rows * ((action >= 0) & ~problem.allowed(states)[np.arange(len(states)), action])
    if not barred.any():
        return []
    first = int(np.argmax(barred))
    return [
        f"The baseline would break a rule in {barred.sum():,} of {plural(int(rows.sum()), 'row')}, "
        f"as with {problem.actions[action[first]]!r} in {problem.space.describe(states[first])}."
    ]


def coverage(log: Log | Counts, sample: Log) -> list[str]:
    """How much of the problem the log has seen. Rows are named from the sample."""
    problem = log.problem
    taken = np.bincount(log.action, _weights(log), len(problem.actions))
    often = np.argsort(-taken, kind="stable")[: np.count_nonzero(taken)]
    shares = [f"{problem.actions[a]!r} ({taken[a]:,.0f})" for a in often]
    sentences = [f"Actions taken: {', '.join(shortened(shares))}."]
    if never := [problem.actions[a] for a in np.flatnonzero(taken == 0)]:
        sentences.append(f"Never taken, so without evidence: {listed(never)}.")
    visited = np.zeros(len(log.states), dtype=bool)
    visited[log.source] = visited[log.target] = True
    values = [
        sentence
        for variable, column in zip(problem.space.observed, log.states[visited].T, strict=False)
        for sentence in _values(variable, column)
    ]
    return (
        sentences
        + _unknowns(log)
        + shortened(values)
        + (_pairs(log, sample) if problem.space.discrete else [])
    )


def _weights(log: Log | Counts) -> Floats:
    """How many samples each row or cell counts for."""
    if isinstance(log, Log):
        return sample_weights(log)
    weight = log.rewards.weight
    return weight if log.rewards.repeats else weight * log.rows.sum() / weight.sum()


def _values(variable: Variable, column: Floats) -> list[str]:
    """A sentence on a number's range, or on the labels that never occur."""
    if variable.type == "number":
        known = column[~np.isnan(column)]
        ends = [number(end(known)) for end in (np.min, np.max) if len(known)]
        return [f"{variable.name} runs from {' to '.join(ends)}."] * bool(ends)
    unseen = np.setdiff1d(np.arange(len(variable.labels)), column.astype(np.int64))
    return [f"{variable.name} is never {listed(variable.labels[i] for i in unseen)}."] * bool(
        len(unseen)
    )


def _unknowns(log: Transitions) -> list[str]:
    """A sentence on the variables that are unknown at some decisions."""
    decisions = sum_by(log.source, log.rows, len(log.states))
    counts = (
        (v.name, int(decisions[np.isnan(column) | (column == v.labels.get(None))].sum()))
        for v, column in zip(log.problem.space, log.states.T, strict=True)
        if v.type == "number" or None in v.labels
    )
    found = shortened([f"{name} ({count:,})" for name, count in counts if count])
    return [f"Unknown at some decisions, which is a value of its own: {', '.join(found)}."] * bool(
        found
    )


def _pairs(log: Log | Counts, sample: Log) -> list[str]:
    """Sentences on how many pairs of a discrete state and an action were tried."""
    actions = len(log.problem.actions)
    allowed = log.problem.allowed(log.states, log.offered())
    first, pair = group(log.source * actions + log.action)
    state, fair = log.source[first], allowed[log.source[first], log.action[first]]
    samples = np.bincount(pair, _weights(log))[fair]
    left = np.bincount(state, minlength=len(log.states)) > 0
    tried = sum_by(state, fair, len(log.states))
    sentences = [
        f"Decisions were logged in {plural(int(left.sum()), 'state')}. Of the "
        f"{allowed[left].sum():,} allowed choices there, {len(samples):,} were tried, "
        f"{(samples < _FEW).sum():,} of them fewer than {_FEW} times."
    ]
    if lone := int(((tried == 1) & (allowed.sum(axis=1) > 1)).sum()):
        sentences.append(f"In {plural(lone, 'state')} only one of the allowed actions was tried.")
    for states, sentence in (~left, _NEVER_LEFT), (allowed.sum(axis=1) == 0, _STUCK):
        if (into := states[log.target] & ~log.terminated).any():
            named = np.flatnonzero(
                states[log.find(sample.states)][sample.target] & ~sample.terminated
            )
            rows = replace(Examples.of(sample, named), count=int(log.rows[into].sum()))
            said = {
                "states": plural(len(np.unique(log.target[into])), "state"),
                "transitions": plural(rows.count, "transition"),
                "rows": name_rows(sample, rows),
            }
            sentences.append(sentence.format(**said))
    return sentences


def name_rows(log: Log, examples: Examples) -> str:
    """The first few places, such as `log.csv, row 7, row 9 and 12 more`."""
    text, file = "", ""
    for place in examples.rows:
        where = f"transition {place + 1}" if log.reading is None else log.reading.where(place)
        name, _, row = where.rpartition(", ")
        text += f", {row}" if name == file else f"; {name}, {row}"
        file = name
    more = examples.count - len(examples.rows)
    return text[2:] + f" and {more:,} more" * (more > 0) if text else "rows outside the sample"


def shortened(sentences: list[str]) -> list[str]:
    """The first dozen sentences, and the number of the others."""
    more = len(sentences) - _MOST_SENTENCES
    return sentences[:_MOST_SENTENCES] + [f"and {more:,} more"] * (more > 0)
